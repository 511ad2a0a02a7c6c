//! The batches that have arrived and are not yet applied.

use std::collections::{BTreeSet, VecDeque};

use cdc_change::{Batch, Cursor, Damage, Entry, SnapshotStep, TableName};

/// Merging gains little past this, and a group is held in memory once for each connection.
const GROUP_BYTES: usize = 4 << 20;

pub struct Intake {
    batches: VecDeque<Batch>,
    bytes: usize,
    /// The next event to apply.
    pub next: Cursor,
    /// The last gap between transactions among the batches.
    gap: Cursor,
    is_in_transaction: bool,
}

/// A stretch of the topic to apply.
pub struct Stretch {
    pub batches: Vec<Batch>,
    pub start: u64,
    pub end: Cursor,
    /// False if one transaction fills it and goes on.
    pub ends_in_gap: bool,
}

impl Stretch {
    /// The tables whose snapshot ends in it, so that little of them can be left.
    pub fn tables_ending(&self) -> BTreeSet<TableName> {
        let ending = |(_, entry)| {
            if let Entry::Snapshot(_, SnapshotStep::TableEnd { table }) = entry { Some(table) } else { None }
        };
        self.batches.iter().flat_map(|batch| batch.entries().flatten().filter_map(ending)).collect()
    }
}

impl Intake {
    pub fn new(next: Cursor) -> Self {
        Self { batches: VecDeque::new(), bytes: 0, next, gap: next, is_in_transaction: false }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= GROUP_BYTES
    }

    pub fn is_ready(&self) -> bool {
        self.gap.offset > self.next.offset || self.is_full()
    }

    pub fn add(&mut self, batch: Batch) -> Result<(), Damage> {
        for entry in batch.entries() {
            match entry? {
                (offset, Entry::Begin(_)) if !self.is_in_transaction => {
                    (self.gap, self.is_in_transaction) = (batch.header().cursor_at(offset), true);
                }
                (_, Entry::Commit | Entry::Gap(_)) => self.is_in_transaction = false,
                _ => {}
            }
        }
        if !self.is_in_transaction {
            self.gap = batch.header().end();
        }
        self.bytes += batch.bytes().len();
        self.batches.push_back(batch);
        Ok(())
    }

    /// Takes all whole transactions, or else all there is of one. It must be ready.
    pub fn take(&mut self) -> Stretch {
        let ends_in_gap = self.gap.offset > self.next.offset;
        let end = if ends_in_gap { self.gap } else { self.batches.back().expect("it is full").header().end() };
        let batches =
            self.batches.iter().take_while(|batch| batch.header().start.offset < end.offset).cloned().collect();
        while let Some(done) = self.batches.pop_front_if(|batch| batch.header().end().offset <= end.offset) {
            self.bytes -= done.bytes().len();
        }
        Stretch { batches, start: std::mem::replace(&mut self.next, end).offset, end, ends_in_gap }
    }
}
