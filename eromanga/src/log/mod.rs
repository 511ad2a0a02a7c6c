//! A topic's durable log: a folder of segments, each a run of whole batches.
//!
//! Readers and the publisher hear of a batch only after the fsync that covers it, so a crash can lose only batches
//! that no one has seen. One fsync covers all the batches that were waiting.
//!
//! The publisher's state is the fold of the state changes in all batches. Before a segment is begun, the fold so far
//! is written to `state.json`, so opening a log reads one record and one segment however long the log is.

mod appender;
mod reader;
mod segment;

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

pub use appender::Appender;
use cdc_change::{Batch, Cursor};
use cdc_program::Result;
pub use reader::{Place, Reader};
use tokio::sync::watch;

/// The newest batches stay in memory for readers that keep up.
const RECENT_BYTES_MAX: usize = 8 << 20;

/// The reading side, which any number of tasks share.
pub struct Log {
    folder: PathBuf,
    /// The first offset of each segment, rising. Never empty.
    segments: Mutex<Vec<u64>>,
    recent: Mutex<Recent>,
    end: watch::Sender<Cursor>,
}

#[derive(Default)]
struct Recent {
    batches: VecDeque<Batch>,
    bytes: usize,
}

impl Log {
    /// Creates the log if the folder is new, and drops a torn tail.
    pub fn open(folder: &Path) -> Result<(Arc<Self>, Appender)> {
        appender::recover(folder)
    }

    /// Where the durable batches end.
    pub fn end(&self) -> Cursor {
        *self.end.borrow()
    }

    fn show(&self, batches: Vec<Batch>, end: Cursor) {
        let mut recent = self.recent.lock().expect("no holder panics");
        for batch in batches {
            recent.bytes += batch.bytes().len();
            recent.batches.push_back(batch);
        }
        while recent.bytes > RECENT_BYTES_MAX {
            recent.bytes -= recent.batches.pop_front().expect("its bytes are counted").bytes().len();
        }
        self.end.send_replace(end);
    }

    fn recent_holding(&self, offset: u64) -> Option<Batch> {
        let batches = &self.recent.lock().expect("no holder panics").batches;
        let index = batches.partition_point(|batch| batch.header().end().offset <= offset);
        batches.get(index).filter(|batch| batch.header().start.offset <= offset).cloned()
    }

    fn segment_holding(&self, offset: u64) -> u64 {
        let segments = self.segments.lock().expect("no holder panics");
        segments[segments.partition_point(|&first| first <= offset).saturating_sub(1)]
    }
}

#[cfg(test)]
mod tests;
