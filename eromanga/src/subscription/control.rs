//! Changes to a subscription's settings. Each is durable before it takes effect.

use std::sync::Arc;

use cdc_change::{Cursor, Patterns, SnapshotId};
use cdc_link::Command;
use cdc_program::{Recovery, Result};

use super::{Definition, Ledger, Stored, Subscription};
use crate::{log::Place, term::to_the_end};

impl Subscription {
    pub async fn command(self: &Arc<Self>, command: Command) -> Result<()> {
        self.update(|_, Stored { controls, .. }| {
            controls.paused = command == Command::Pause;
            controls.resumes += u64::from(!controls.paused);
            match command {
                Command::Skip(offset) => drop(controls.skip.insert(offset)),
                Command::Recopy(recopy) => {
                    // A sync that starts anew may do so on a new topic, where these offsets are other events'.
                    controls.skip.retain(|_| recopy.tables.is_some());
                    controls.recopy = Some(recopy);
                }
                Command::Pause | Command::Resume => {}
            }
        })
        .await
    }

    /// Keeps the cursor. A snapshot is taken if one is newly asked for, or asked for other tables or columns.
    pub async fn redefine(self: &Arc<Self>, definition: Definition) -> Result<()> {
        self.update(|this, stored| {
            let old = std::mem::replace(&mut stored.definition, definition);
            let new = &stored.definition;
            if new.snapshot && (!old.snapshot || old.tables != new.tables || old.columns != new.columns) {
                stored.ask_for_snapshot(None, &this.topic);
            }
        })
        .await
    }

    pub async fn set_canal_filter(self: &Arc<Self>, filter: String) -> Result<()> {
        self.update(|_, stored| stored.canal_filter = Some(filter)).await
    }

    /// It replaces a snapshot that is under way, so it is then of that one's tables too.
    pub async fn snapshot_again(self: &Arc<Self>, tables: Option<Patterns>) -> Result<()> {
        self.update(|this, stored| {
            let unfinished = stored.snapshot_ahead(this.acknowledged().offset).map(|old| old.request.tables.0.clone());
            let tables = tables.map(|mut tables| {
                let more: Vec<_> = unfinished.into_iter().flatten().filter(|old| !tables.0.contains(old)).collect();
                tables.0.extend(more);
                tables
            });
            stored.ask_for_snapshot(tables, &this.topic);
        })
        .await
    }

    pub async fn finish_snapshot(self: &Arc<Self>, id: SnapshotId) -> Result<()> {
        if self.stored().snapshot.as_ref().is_none_or(|snapshot| snapshot.request.id != id) {
            return Ok(());
        }
        self.update(move |this, stored| {
            if let Some(snapshot) = stored.snapshot.as_mut().filter(|snapshot| snapshot.request.id == id) {
                snapshot.end.get_or_insert(this.topic.log.end());
            }
        })
        .await
    }

    /// If the topic has lost the end of a snapshot that is yet to be read, erosa must go on with that one.
    pub async fn reopen_lost_snapshot(self: &Arc<Self>) -> Result<()> {
        let (end, log) = (
            self.stored().snapshot_ahead(self.acknowledged().offset).and_then(|snapshot| snapshot.end),
            &self.topic.log,
        );
        let Some(end) = end.filter(|end| end.offset >= log.summary().start().offset) else { return Ok(()) };
        match log.find(Place::Cursor(end)).await {
            Err(fault) if fault.recovery == Recovery::Stop => {}
            found => return found.map(drop),
        }
        self.update(|this, stored| {
            if let Some(snapshot) = &mut stored.snapshot {
                (snapshot.start, snapshot.end) = (snapshot.start.min(this.topic.log.end().offset), None);
            }
        })
        .await
    }

    /// Takes back every page that is out. A snapshot that would come only in part, or not at all, begins again.
    pub async fn seek(self: &Arc<Self>, to: Place, wants_snapshot: bool) -> Result<()> {
        let this = self.clone();
        to_the_end(async move {
            let _editing = this.roster.editing.lock().await;
            let (mut stored, from) = (Stored::clone(&*this.current()?), this.acknowledged());
            (stored.epoch, stored.start) = (fastrand::u32(..), this.topic.log.find(to).await?);
            let is_same_topic = this.topic.log.find(Place::Cursor(from)).await.is_ok();
            let is_unread = |from: Cursor| stored.snapshot_ahead(from.offset).is_some();
            let spoilt = stored.snapshot.as_ref().filter(|snapshot| match is_same_topic {
                true => stored.start.offset > snapshot.start && (is_unread(from) || is_unread(stored.start)),
                false => is_unread(from),
            });
            if wants_snapshot || spoilt.is_some() {
                let tables = spoilt.filter(|_| !wants_snapshot).map(|snapshot| snapshot.request.tables.clone());
                stored.ask_for_snapshot(tables, &this.topic);
            } else if !is_same_topic {
                stored.snapshot = None;
            }
            this.replace(stored).await
        })
        .await
    }

    /// Ends its readers, once its record is deleted.
    pub fn end(&self) {
        self.take_effect(Stored { is_deleted: true, ..Stored::clone(&self.stored()) });
        self.roster.note_position(&self.name, None);
    }

    pub(super) async fn update(
        self: &Arc<Self>,
        change: impl FnOnce(&Self, &mut Stored) + Send + 'static,
    ) -> Result<()> {
        let this = self.clone();
        to_the_end(async move {
            let _editing = this.roster.editing.lock().await;
            let mut stored = Stored::clone(&this.stored());
            change(&this, &mut stored);
            this.replace(stored).await
        })
        .await
    }

    async fn replace(&self, new: Stored) -> Result<()> {
        let old = Stored::clone(&self.stored());
        if new != old && !old.is_deleted {
            self.roster.save(&self.name, Some(old), Some(&new)).await?;
            self.take_effect(new);
        }
        Ok(())
    }

    /// Readers see new settings before erosa hears of their snapshot, so none passes over its events.
    fn take_effect(&self, new: Stored) {
        let (old, new) = (self.stored(), Arc::new(new));
        self.with_progress(|progress| {
            if new.epoch != old.epoch {
                (progress.epoch, progress.ledger) = (new.epoch, Ledger::new(new.start));
            }
            if new.epoch != old.epoch || new.definition != old.definition {
                progress.ledger.rewind();
                progress.fault = None;
            }
            // In the same step, or a reader that stops again at once would lose its report.
            if new.controls != old.controls {
                progress.forget_stop();
            }
            self.stored.send_replace(new.clone());
        });
        self.offer_snapshot(Some(&old), &new);
    }
}
