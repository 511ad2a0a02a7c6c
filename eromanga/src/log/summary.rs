//! All that is known of a log without reading it: the fold of its batches. Stored, it is a checkpoint.

use std::collections::{BTreeMap, VecDeque};

use cdc_change::{Batch, Cursor, Damage, Entry};
use cdc_program::{Fault, Result, now_us};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    version: u32,
    crc32: u32,
    #[serde(borrow)]
    summary: &'a RawValue,
}

/// The unit of retention.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Segment {
    pub start: Cursor,
    pub bytes: u64,
    /// By the broker's clock.
    pub begun_us: i64,
    /// The latest time in its batches, by the source's clock.
    pub newest_us: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    pub end: Cursor,
    /// Where the transaction that is open at the end began, if one is.
    pub open_transaction: Option<u64>,
    pub state: BTreeMap<String, String>,
    /// Oldest first. Never empty.
    pub segments: VecDeque<Segment>,
    /// The latest time in the segments that were deleted.
    pub expired_us: Option<i64>,
    /// The time of the last transaction, but no later than it came here.
    #[serde(default)]
    pub newest_commit_us: Option<i64>,
}

impl Summary {
    /// Of an empty log with an identity of its own.
    pub fn new() -> Self {
        let end = Cursor { offset: 0, batch: fastrand::u64(..) };
        let empty = Self {
            end,
            open_transaction: None,
            state: BTreeMap::new(),
            segments: VecDeque::new(),
            expired_us: None,
            newest_commit_us: None,
        };
        empty.with_new_segment()
    }

    pub fn with_new_segment(mut self) -> Self {
        self.segments.push_back(Segment { start: self.end, bytes: 0, begun_us: now_us(), newest_us: i64::MIN });
        self
    }

    pub fn start(&self) -> Cursor {
        self.segments[0].start
    }

    pub fn last_segment(&self) -> Segment {
        *self.segments.back().expect("there is always one")
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    pub fn take_in(&mut self, batch: &Batch) -> Result<(), Damage> {
        let header = batch.header();
        if header.start != self.end {
            return Err(Damage::Malformed("link to the batch before"));
        }
        for (key, value) in batch.state_changes()? {
            match value {
                Some(value) => self.state.insert(key, value),
                None => self.state.remove(&key),
            };
        }
        let now_us = now_us();
        for (offset, entry) in batch.entries().flatten() {
            match entry {
                Entry::Begin(transaction) => {
                    self.open_transaction = self.open_transaction.or(Some(offset));
                    self.newest_commit_us = Some(transaction.time_us.min(now_us));
                }
                Entry::Commit | Entry::Gap(_) => self.open_transaction = None,
                _ => {}
            }
        }
        let segment = self.segments.back_mut().expect("there is always one");
        (segment.bytes, segment.newest_us) =
            (segment.bytes + header.length as u64, segment.newest_us.max(header.time_us));
        self.end = header.end();
        Ok(())
    }

    pub fn forget_before(&mut self, offset: u64) {
        while self.segments.len() > 1
            && let Some(old) = self.segments.pop_front_if(|segment| segment.start.offset < offset)
        {
            self.expired_us = self.expired_us.max(Some(old.newest_us));
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let summary = &serde_json::value::to_raw_value(self).expect("it is plain data");
        let envelope = Envelope { version: VERSION, crc32: crc32fast::hash(summary.get().as_bytes()), summary };
        serde_json::to_vec(&envelope).expect("it is plain data")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let damaged = || Fault::stop("the checkpoint is damaged", "restore it from a backup");
        let envelope: Envelope = serde_json::from_slice(bytes).map_err(|_| damaged())?;
        if envelope.version > VERSION {
            return Err(Fault::stop("the checkpoint is from a newer release", "upgrade eromanga"));
        }
        let is_sound = envelope.crc32 == crc32fast::hash(envelope.summary.get().as_bytes());
        serde_json::from_str(envelope.summary.get()).ok().filter(|_| is_sound).ok_or_else(damaged)
    }
}
