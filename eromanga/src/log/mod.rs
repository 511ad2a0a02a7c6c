//! A durable chain of batches, on either back end.
//!
//! Readers and the writer hear of a batch only once the back end has made it durable. The writer's state is the fold
//! of the state changes in all batches. Each segment begins with a checkpoint of that fold, so opening a log reads one
//! segment however long the log is, and deleting older segments loses no state.

mod reader;
mod summary;

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard},
};

use cdc_change::{Batch, Cursor};
use cdc_program::{Fault, Result};
pub use reader::{Place, Reader};
pub use summary::Summary;
use tokio::sync::watch;

use crate::backend::{Durability, LogName, Opened, ReadLog, Storage, WriteError, WriteLog};

const SMALL_SEGMENT_BYTES: u64 = 1 << 20;

pub struct Log {
    storage: Arc<Storage>,
    may_spend_reserve: bool,
    segment_bytes_max: u64,
    store: Box<dyn ReadLog>,
    tail: tokio::sync::Mutex<Tail>,
    summary: Mutex<Summary>,
    recent: Mutex<Recent>,
    end: watch::Sender<Cursor>,
}

struct Tail {
    writer: Box<dyn WriteLog>,
    /// A segment was to begin, and may have.
    must_begin_segment: bool,
    checkpoint_bytes: u64,
}

/// The newest batches stay in memory for readers that keep up.
struct Recent {
    batches: VecDeque<Batch>,
    bytes: usize,
    bytes_max: usize,
}

impl Log {
    pub async fn open(
        storage: &Arc<Storage>,
        name: LogName<'_>,
        segment_bytes: u64,
        recent_bytes: usize,
    ) -> Result<Arc<Self>> {
        let Opened { summary, reader, writer } = storage.backend.open(name).await?;
        Ok(Arc::new(Self {
            storage: storage.clone(),
            may_spend_reserve: name == LogName::Records,
            segment_bytes_max: segment_bytes.min(storage.backend.segment_bytes_max()),
            store: reader,
            tail: Tail { writer, must_begin_segment: false, checkpoint_bytes: 0 }.into(),
            end: watch::Sender::new(summary.end),
            summary: summary.into(),
            recent: Recent { batches: VecDeque::new(), bytes: 0, bytes_max: recent_bytes }.into(),
        }))
    }

    /// Where the durable batches end.
    pub fn end(&self) -> Cursor {
        *self.end.borrow()
    }

    /// Waits until the log holds this offset.
    pub async fn holds(&self, offset: u64) {
        self.end.subscribe().wait_for(|end| end.offset > offset).await.expect("the log is held");
    }

    /// The size at which a segment is closed. The last one can seldom be deleted to make room, so it is kept to a small
    /// part of the log, however small the disk.
    pub fn segment_bytes(&self) -> u64 {
        (self.summary().bytes() / 4).max(SMALL_SEGMENT_BYTES).min(self.segment_bytes_max)
    }

    pub fn summary(&self) -> MutexGuard<'_, Summary> {
        self.summary.lock().expect("no holder panics")
    }

    /// Takes from `batches` those that it has made durable and visible. The future must not be dropped.
    pub async fn append(&self, batches: &mut Vec<Batch>, durability: Durability) -> Result<(), WriteError> {
        let mut tail = self.tail.lock().await;
        let mut end = self.end();
        for batch in batches.iter() {
            if batch.header().start != end || batch.state_changes().is_err() {
                let fix = "run one release of erosa and eromanga";
                return Err(Fault::retry("a batch does not follow the topic's end", fix).into());
            }
            end = batch.header().end();
        }
        let outcome = self.write(&mut tail, batches, durability).await;
        if let Err(WriteError::Full(_)) = outcome {
            self.storage.spend_reserve().await?;
            if self.may_spend_reserve {
                return self.write(&mut tail, batches, durability).await;
            }
        }
        outcome
    }

    async fn write(&self, tail: &mut Tail, batches: &mut Vec<Batch>, durability: Durability) -> Result<(), WriteError> {
        if !self.may_spend_reserve {
            self.storage.keep_reserve().await?;
        }
        while !batches.is_empty() {
            // A large state would else be written more than the batches are.
            let full_bytes = self.segment_bytes().max(tail.checkpoint_bytes);
            let is_full = self.summary().last_segment().bytes >= full_bytes;
            if is_full || tail.must_begin_segment {
                self.begin_segment(tail).await?;
            }
            let count = tail.writer.append(batches, durability).await?;
            self.show(batches.drain(..count));
        }
        Ok(())
    }

    fn show(&self, batches: impl Iterator<Item = Batch>) {
        let (mut summary, mut recent) = (self.summary(), self.recent.lock().expect("no holder panics"));
        for batch in batches {
            summary.take_in(&batch).expect("it was checked before it was written");
            recent.bytes += batch.bytes().len();
            recent.batches.push_back(batch);
        }
        while recent.bytes > recent.bytes_max {
            recent.bytes -= recent.batches.pop_front().expect("its bytes are counted").bytes().len();
        }
        self.end.send_replace(summary.end);
    }

    async fn begin_segment(&self, tail: &mut Tail) -> Result<(), WriteError> {
        let next = self.summary().clone().with_new_segment();
        let checkpoint = next.encode();
        (tail.must_begin_segment, tail.checkpoint_bytes) = (true, checkpoint.len() as u64);
        tail.writer.begin_segment(next.end.offset, checkpoint).await?;
        (tail.must_begin_segment, *self.summary()) = (false, next);
        Ok(())
    }

    /// Lets the batches so far be trimmed.
    pub async fn close_segment(&self) -> Result<(), WriteError> {
        let mut tail = self.tail.lock().await;
        let is_empty = self.summary().last_segment().bytes == 0;
        if is_empty { Ok(()) } else { self.begin_segment(&mut tail).await }
    }

    /// If the log is empty, deletes whatever failed appends have left in it.
    pub async fn clear_debris(&self) -> Result<(), WriteError> {
        let mut tail = self.tail.lock().await;
        let Some(empty) = Some(self.summary()).filter(|summary| summary.bytes() == 0).map(|summary| summary.clone())
        else {
            return Ok(());
        };
        tail.writer.begin_segment(empty.end.offset, empty.encode()).await?;
        Ok(tail.writer.trim(empty.end.offset).await?)
    }

    /// Deletes the segments before the one that starts at `offset`.
    pub async fn trim(&self, offset: u64) -> Result<()> {
        let mut tail = self.tail.lock().await;
        self.summary().forget_before(offset);
        tail.writer.trim(offset).await
    }

    /// Fails if another process has opened the log since.
    pub async fn confirm(&self) -> Result<()> {
        self.tail.lock().await.writer.confirm().await
    }

    fn recent_holding(&self, offset: u64) -> Option<Batch> {
        let batches = &self.recent.lock().expect("no holder panics").batches;
        let index = batches.partition_point(|batch| batch.header().end().offset <= offset);
        batches.get(index).filter(|batch| batch.header().start.offset <= offset).cloned()
    }
}

#[cfg(test)]
mod tests;
