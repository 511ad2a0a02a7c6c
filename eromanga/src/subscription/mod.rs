//! A named cursor on a topic.

mod control;
mod ledger;
mod linked;
mod pull;
mod shares;
mod status;
mod stored;
mod stream;
mod tap;
mod token;

use std::{sync::Arc, time::Instant};

use cdc_change::Cursor;
use cdc_link::{Report, SnapshotJob};
use cdc_program::{Fault, Result};
use ledger::Ledger;
use stored::Position;
pub use stored::{Definition, Destination, Push, Roster, Stored};
pub use stream::Stream;
pub use tap::Encoding;
use tap::Tap;
pub use token::Token;
use tokio::sync::watch;

use crate::{backend::Durability, topic::Topic};

pub struct Subscription {
    pub name: String,
    pub topic: Arc<Topic>,
    /// Held by the otter that reads it.
    pub linking: Arc<tokio::sync::Mutex<()>>,
    roster: Arc<Roster>,
    stored: watch::Sender<Arc<Stored>>,
    progress: watch::Sender<Progress>,
    /// Held by the pull that is under way.
    pulling: tokio::sync::Mutex<Tap>,
    shares: shares::Shares,
    /// Each reader holds a clone.
    readers: Arc<()>,
}

struct Progress {
    epoch: u32,
    ledger: Ledger,
    hold: Option<u64>,
    report: Option<Report>,
    reported_at: Instant,
    /// Why the last delivery failed.
    fault: Option<Fault>,
}

impl Progress {
    fn position(&self) -> Position {
        Position { epoch: self.epoch, acknowledged: self.ledger.acknowledged(), hold: self.hold }
    }
}

/// What a subscription asks of retention.
pub struct Need {
    pub from: u64,
    pub acknowledged: u64,
}

impl Subscription {
    pub fn new(name: String, stored: Stored, topic: &Arc<Topic>, roster: &Arc<Roster>) -> Result<Arc<Self>> {
        let Position { epoch, acknowledged, hold } = roster.position(&name, &stored)?;
        let (ledger, reported_at) = (Ledger::new(acknowledged), Instant::now());
        let subscription = Self {
            name,
            topic: topic.clone(),
            linking: Arc::default(),
            roster: roster.clone(),
            stored: watch::Sender::new(Arc::new(stored)),
            progress: watch::Sender::new(Progress { epoch, ledger, hold, report: None, reported_at, fault: None }),
            pulling: Tap::new(Encoding::Array).into(),
            shares: shares::Shares::default(),
            readers: Arc::default(),
        };
        subscription.offer_snapshot(None, &subscription.stored());
        Ok(Arc::new(subscription))
    }

    pub fn stored(&self) -> Arc<Stored> {
        self.stored.borrow().clone()
    }

    /// Waits until the settings are such, or the subscription is deleted.
    pub async fn until(&self, holds: impl Fn(&Arc<Stored>) -> bool) {
        self.stored
            .subscribe()
            .wait_for(|stored| stored.is_deleted || holds(stored))
            .await
            .expect("we hold the sender");
    }

    pub fn acknowledged(&self) -> Cursor {
        self.progress.borrow().ledger.acknowledged()
    }

    /// `None` if it may expire, or has: the topic starts at `start`.
    pub fn need(&self, start: u64) -> Option<Need> {
        let Position { acknowledged, hold, .. } = self.progress.borrow().position();
        let from = hold.into_iter().chain([acknowledged.offset]).filter(|offset| *offset >= start).min()?;
        (!self.stored().definition.may_expire).then_some(Need { from, acknowledged: acknowledged.offset })
    }

    /// True if it is news.
    pub fn note_fault(&self, fault: Option<Fault>) -> bool {
        self.with_progress(|progress| std::mem::replace(&mut progress.fault, fault) != progress.fault)
    }

    /// After this, the cursor outlives the process.
    pub async fn keep_cursor(&self) -> Result<()> {
        Ok(self.roster.records.flush(Durability::Written).await?)
    }

    fn current(&self) -> Result<Arc<Stored>> {
        let deleted = || Fault::stop(format!("`{}` was deleted", self.name), "create it again");
        Some(self.stored()).filter(|stored| !stored.is_deleted).ok_or_else(deleted)
    }

    /// Waits for the deadline, for other settings than these, or for the topic to hold the offset.
    async fn wait(&self, stored: &Arc<Stored>, offset: Option<u64>, deadline: tokio::time::Instant) {
        tokio::select! {
            () = self.topic.log.holds(offset.unwrap_or(u64::MAX)) => {}
            () = self.until(|now| !Arc::ptr_eq(now, stored)) => {}
            () = tokio::time::sleep_until(deadline) => {}
        }
    }

    /// Moves the cursor forward to `end`. False if there was a seek since this epoch.
    fn advance(&self, epoch: u32, end: Cursor) -> bool {
        self.with_progress(|progress| (progress.epoch == epoch).then(|| progress.ledger.acknowledge(0, end)).is_some())
    }

    fn with_progress<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let mut outcome = None;
        self.progress.send_modify(|progress| {
            let before = progress.position();
            outcome = Some(change(progress));
            let (position, stored) = (progress.position(), self.stored());
            if position != before && !stored.is_deleted {
                self.roster.note_position(&self.name, Some(&position));
                self.pace_snapshot(&stored, position.acknowledged.offset);
            }
        });
        outcome.expect("the closure has run")
    }

    /// Erosa lets a snapshot run only so far ahead of this offset.
    fn pace_snapshot(&self, stored: &Stored, offset: u64) {
        if let Some(snapshot) = stored.snapshot.as_ref().filter(|snapshot| snapshot.end.is_none()) {
            self.topic.snapshots.send_if_modified(|jobs| {
                jobs.get_mut(&snapshot.request.id).map(|job| job.acknowledged = offset).is_some()
            });
        }
    }

    /// Keeps the topic's list of unfinished snapshots in step with this subscription.
    fn offer_snapshot(&self, old: Option<&Stored>, new: &Stored) {
        let acknowledged = self.acknowledged().offset;
        self.topic.snapshots.send_modify(|jobs| {
            if let Some(snapshot) = old.and_then(|old| old.snapshot.as_ref()) {
                jobs.remove(&snapshot.request.id);
            }
            if let Some(snapshot) = new.snapshot.as_ref().filter(|snapshot| snapshot.end.is_none() && !new.is_deleted) {
                jobs.insert(snapshot.request.id, SnapshotJob { request: snapshot.request.clone(), acknowledged });
            }
        });
    }
}
