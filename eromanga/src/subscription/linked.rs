//! A subscription that an otter or a sink reads. The reader keeps its own cursor, and reports it.

use std::{sync::Arc, time::Instant};

use cdc_change::Cursor;
use cdc_link::{Report, SnapshotRequest};
use cdc_program::Result;

use super::{Ledger, Progress, Subscription, stored::Snapshot};
use crate::{backend::Durability, log::Place};

impl Subscription {
    pub fn is_sink(&self) -> bool {
        self.name.starts_with(crate::sink::SUBSCRIPTION_PREFIX)
    }

    /// Lets a snapshot go on for a reader that acknowledges only now and then.
    pub fn note_read(&self, offset: u64) {
        self.pace_snapshot(&self.stored(), offset);
    }

    /// Finds where the otter starts, and keeps the topic from there.
    pub async fn start_link(&self, from: Place) -> Result<Cursor> {
        let _editing = self.roster.editing.lock().await;
        let start = self.topic.log.find(from).await?;
        // An otter that starts anew needs nothing of what it held.
        let held = self.progress.borrow().hold.filter(|_| matches!(from, Place::Cursor(_)));
        self.hold(Cursor { offset: held.map_or(start.offset, |held| held.min(start.offset)), ..start }).await?;
        Ok(start)
    }

    /// The token that created it can no longer command the otter that reads it.
    pub async fn disown(self: &Arc<Self>) -> Result<()> {
        self.update(|_, stored| stored.creator = None).await
    }

    pub async fn hold(&self, from: Cursor) -> Result<()> {
        let before = self.with_progress(|progress| progress.hold.replace(from.offset));
        // To forget a hold that has risen only keeps more than is needed.
        if before.is_none_or(|before| from.offset < before) {
            self.roster.records.flush(Durability::Synced).await?;
        }
        Ok(())
    }

    pub fn note_progress(&self, cursor: Option<Cursor>, report: Report) {
        // One step, so that no one sees the new cursor beside the old report.
        self.with_progress(|progress| {
            progress.ledger = Ledger::new(cursor.unwrap_or(progress.ledger.acknowledged()));
            (progress.report, progress.reported_at) = (Some(report), Instant::now());
        });
    }

    pub async fn request_snapshot(self: &Arc<Self>, request: SnapshotRequest) -> Result<()> {
        self.update(|this, stored| {
            if stored.snapshot.as_ref().is_none_or(|known| known.request.id != request.id) {
                stored.snapshot = Some(Snapshot { request, start: this.topic.log.end().offset, end: None });
            }
        })
        .await
    }

    /// Waits until its otter has applied everything before `offset` and has no copy to make, or has stopped.
    pub async fn settled(&self, offset: u64) {
        let is_settled = |progress: &Progress| match progress.report {
            Some(Report::Following) => progress.ledger.acknowledged().offset >= offset,
            Some(Report::Stopped { .. }) => self.linking.try_lock().is_err(),
            _ => false,
        };
        self.progress.subscribe().wait_for(is_settled).await.expect("the subscription is held");
    }

    /// A new otter, or one that was told to go on, may fare better. Only why it retries is worth keeping.
    pub fn forget_stop(&self) {
        self.with_progress(Progress::forget_stop);
    }
}

impl Progress {
    pub(super) fn forget_stop(&mut self) {
        self.report.take_if(|report| !matches!(report, Report::Retrying { .. }));
    }
}
