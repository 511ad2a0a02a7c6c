//! A named cursor on a topic.

mod ledger;
mod pull;
mod store;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use cdc_change::{Cursor, SnapshotId};
use cdc_link::{Command, Controls, Report, SnapshotJob, SnapshotRequest, SubscriptionStatus};
use cdc_program::Result;
use ledger::Ledger;
pub use store::{Definition, Store, Stored};
use tokio::sync::watch;

use crate::topic::Topic;

/// An otter that retries lets go of its link for less than this.
const BETWEEN_TRIES_MAX: Duration = Duration::from_secs(5);

pub struct Subscription {
    pub name: String,
    pub topic: Arc<Topic>,
    pub linked: bool,
    pub controls: watch::Sender<Controls>,
    /// Held by the otter that reads it, or by the pull that is under way.
    pub reading: Arc<tokio::sync::Mutex<Option<pull::Pulling>>>,
    id: u64,
    /// `None` once it is deleted.
    stored: Mutex<Option<Stored>>,
    store: Arc<Store>,
    ledger: Mutex<Ledger>,
    progress: watch::Sender<Progress>,
}

#[derive(Clone)]
struct Progress {
    acknowledged: u64,
    report: Option<Report>,
    reported_at: Instant,
}

impl Subscription {
    pub fn new(name: String, stored: Stored, topic: &Arc<Topic>, store: &Arc<Store>) -> Result<Arc<Self>> {
        let cursor = store.cursor(&stored)?;
        let subscription = Self {
            name,
            topic: topic.clone(),
            linked: stored.definition.linked,
            controls: watch::Sender::new(stored.controls.clone()),
            reading: Arc::default(),
            id: stored.id,
            stored: Mutex::new(Some(stored.clone())),
            store: store.clone(),
            ledger: Mutex::new(Ledger::new(cursor)),
            progress: watch::Sender::new(Progress {
                acknowledged: cursor.offset,
                report: None,
                reported_at: Instant::now(),
            }),
        };
        subscription.offer_snapshot(None, Some(&stored));
        Ok(Arc::new(subscription))
    }

    pub fn status(&self) -> SubscriptionStatus {
        let Progress { acknowledged, report, reported_at } = self.progress.borrow().clone();
        let is_between_tries =
            matches!(report, Some(Report::Retrying { .. })) && reported_at.elapsed() < BETWEEN_TRIES_MAX;
        let (paused, connected) = (self.controls.borrow().paused, is_between_tries || self.reading.try_lock().is_err());
        SubscriptionStatus {
            name: self.name.clone(),
            acknowledged,
            paused,
            report,
            connected,
            topic: self.topic.status(),
        }
    }

    /// Waits until its otter has applied everything before `offset` and has no copy to make, or has stopped.
    pub async fn settled(&self, offset: u64) {
        let is_settled = |progress: &Progress| match progress.report {
            Some(Report::Following { .. }) => progress.acknowledged >= offset,
            Some(Report::Stopped { .. }) => self.reading.try_lock().is_err(),
            _ => false,
        };
        self.progress.subscribe().wait_for(is_settled).await.expect("the subscription is held");
    }

    pub fn note_progress(&self, cursor: Option<Cursor>, report: Report) -> Result<()> {
        // One step, so that no one sees the new cursor beside the old report.
        self.progress.send_modify(|progress| {
            progress.acknowledged = cursor.map_or(progress.acknowledged, |cursor| cursor.offset);
            (progress.report, progress.reported_at) = (Some(report), Instant::now());
        });
        cursor.map_or(Ok(()), |cursor| self.move_cursor(cursor))
    }

    /// A new otter, or one that was told to go on, may fare better. Only why it retries is worth keeping.
    pub fn forget_stop(&self) {
        self.progress
            .send_modify(|progress| drop(progress.report.take_if(|report| !matches!(report, Report::Retrying { .. }))));
    }

    fn move_cursor(&self, cursor: Cursor) -> Result<()> {
        self.progress
            .send_if_modified(|progress| std::mem::replace(&mut progress.acknowledged, cursor.offset) != cursor.offset);
        if let Some(Stored { snapshot: Some(request), snapshot_published: false, .. }) = &*self.stored() {
            self.topic.snapshots.send_if_modified(|jobs| {
                jobs.get_mut(&request.id).map(|job| job.acknowledged = cursor.offset).is_some()
            });
        }
        self.store.set_cursor(self.id, cursor)
    }

    pub fn command(&self, command: Command) -> Result<()> {
        self.update(|Stored { controls, .. }| {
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
    }

    /// Keeps the cursor. A snapshot is taken if one is newly asked for, or asked for other tables.
    pub fn redefine(&self, definition: Definition) -> Result<()> {
        self.update(|stored| {
            let wants_new = !stored.definition.snapshot || stored.definition.tables != definition.tables;
            if let Some(request) = definition.snapshot_request().filter(|_| wants_new) {
                (stored.snapshot, stored.snapshot_published) = (Some(request), false);
            }
            stored.definition = definition;
        })
    }

    pub fn request_snapshot(&self, request: SnapshotRequest) -> Result<()> {
        self.update(|stored| {
            if stored.snapshot.as_ref().is_none_or(|known| known.id != request.id) {
                (stored.snapshot, stored.snapshot_published) = (Some(request), false);
            }
        })
    }

    pub fn finish_snapshot(&self, id: SnapshotId) -> Result<()> {
        self.update(|stored| stored.snapshot_published |= stored.snapshot.as_ref().is_some_and(|known| known.id == id))
    }

    pub fn delete(&self) -> Result<()> {
        let mut stored = self.stored();
        self.store.delete(&self.name, self.id)?;
        self.offer_snapshot(stored.take().as_ref(), None);
        self.controls.send_modify(|_| {});
        Ok(())
    }

    fn stored(&self) -> std::sync::MutexGuard<'_, Option<Stored>> {
        self.stored.lock().expect("no holder panics")
    }

    /// Makes a change durable, then lets it take effect.
    fn update(&self, change: impl FnOnce(&mut Stored)) -> Result<()> {
        let Some(stored) = &mut *self.stored() else { return Ok(()) };
        let mut changed = stored.clone();
        change(&mut changed);
        if changed != *stored {
            self.store.save(&self.name, &changed)?;
            self.offer_snapshot(Some(stored), Some(&changed));
            if changed.controls != stored.controls {
                self.controls.send_replace(changed.controls.clone());
                self.forget_stop();
            }
            *stored = changed;
        }
        Ok(())
    }

    /// Keeps the topic's list of unfinished snapshots in step with this subscription.
    fn offer_snapshot(&self, old: Option<&Stored>, new: Option<&Stored>) {
        let acknowledged = self.progress.borrow().acknowledged;
        self.topic.snapshots.send_modify(|jobs| {
            if let Some(request) = old.and_then(|old| old.snapshot.as_ref()) {
                jobs.remove(&request.id);
            }
            if let Some(request) = new.filter(|new| !new.snapshot_published).and_then(|new| new.snapshot.clone()) {
                jobs.insert(request.id, SnapshotJob { request, acknowledged });
            }
        });
    }
}
