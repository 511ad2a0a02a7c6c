//! From events to committed transactions.
//!
//! The only places to resume from are the gaps between transactions, as rows cannot be read without the table maps
//! before them. A transaction that was published in part is read again and its first events are left out. A prepared
//! XA transaction is held until its COMMIT, so reading resumes from the oldest one held, and passes over everything
//! else up to the place that was published.

mod assembler;
mod marks;
mod rows;
mod spool;
mod statements;

use std::{io, sync::Arc};

pub use assembler::{Assembler, Resume};
use cdc_change::{BatchBuilder, Entry, Op, Row, Rows, TableName, Transaction};
pub use spool::Piece;
use spool::Spool;

use crate::{
    binlog::{Unreadable, gtid::Gtid},
    schema::{Captured, Exposure, Unbound},
    source::Place,
};

/// Large enough to make a batch's fixed costs vanish, and small enough to stay in a processor's cache.
pub const BATCH_BYTES: usize = 256 << 10;

/// Why an event cannot be taken.
#[derive(Debug, Clone)]
pub enum Obstacle {
    Unbound(Unbound),
    Spool(Arc<io::Error>),
    /// Rows changed, and the log does not say which.
    Statement {
        tables: Vec<TableName>,
        why: &'static str,
    },
    UnreadableStatement(String),
    Exposure(Box<Exposure>),
    /// The rows of this XA transaction are before the place where reading began.
    MissingPrepare(String),
    Incident,
    /// The binlog is not the one that was read before.
    OtherBinlog,
}

impl<T: Into<Unbound>> From<T> for Obstacle {
    fn from(cause: T) -> Self {
        Self::Unbound(cause.into())
    }
}

impl Obstacle {
    fn malformed(what: &'static str) -> Self {
        Unreadable::Malformed(what).into()
    }

    fn spool(error: io::Error) -> Self {
        Self::Spool(Arc::new(error))
    }
}

/// The transaction being read. Its buffers serve one after another.
#[derive(Default)]
pub struct Current {
    gtid: Option<Gtid>,
    gtid_text: String,
    /// Its start in the binlog file.
    start: u64,
    commit_time_us: Option<i64>,
    pub server_id: u32,
    thread_id: u32,
    xid: u64,
    author: marks::Author,
    /// It has a BEGIN, so it does not end with its first statement.
    is_block: bool,
    is_xa: bool,
    /// It is before the place that was published.
    is_replayed: bool,
    /// What went wrong in a replayed XA transaction. It matters only if that one is still to be committed.
    obstacle: Option<Obstacle>,
    /// For an XA COMMIT: the age and the start of its prepared part.
    prepared_at: Option<(u64, Place)>,
    savepoints: Vec<(String, u64)>,
    maps: Vec<(u64, Option<Arc<Captured>>)>,
    pub spool: Spool,
    /// How many of its events have been packed, and how many had been by an earlier run.
    packed: u64,
    published: u64,
}

impl Current {
    fn events_packed(&self) -> u64 {
        self.packed.max(self.published)
    }

    /// Adds the committed transaction to a batch until that is full, and shows `observe` each piece. True once all of
    /// it is in.
    #[inline]
    pub fn pack(
        &mut self,
        batch: &mut BatchBuilder,
        origin: &str,
        file: &str,
        mut observe: impl FnMut(&Piece<'_>),
    ) -> Result<bool, Obstacle> {
        if self.spool.is_read() {
            return Ok(true);
        }
        let Self { server_id, thread_id, xid, start: position, .. } = *self;
        let time_us = self.commit_time_us.unwrap_or_default();
        batch.push(&Entry::Begin(Transaction {
            gtid: &self.gtid_text,
            file,
            position,
            time_us,
            origin: if self.author.origin.is_empty() { origin } else { &self.author.origin },
            link: &self.author.link,
            server_id,
            thread_id,
            xid,
        }));
        loop {
            let piece = self.spool.read().map_err(Obstacle::spool)?;
            observe(&piece);
            let to_skip = self.published.saturating_sub(self.packed);
            match piece {
                Piece::Rows(table, rows) => {
                    self.packed += u64::from(rows.count);
                    if marks::are_in(table) {
                        marks::entries(rows.bytes).skip(to_skip as usize).for_each(|mark| batch.push(&mark));
                    } else if to_skip < rows.count.into() {
                        let schema = batch.schema(&table.encoded);
                        batch.push(&Entry::Rows(Rows { schema, ..without_first(rows, to_skip as u32) }));
                    }
                }
                Piece::Ddl(ddl) => {
                    self.packed += 1;
                    if to_skip == 0 {
                        batch.push(&Entry::Ddl(Box::new(ddl.clone())));
                    }
                }
            }
            if self.spool.is_read() {
                batch.push(&Entry::Commit);
                return Ok(true);
            }
            if batch.size_bytes() >= BATCH_BYTES {
                return Ok(false);
            }
        }
    }
}

#[inline]
fn without_first(mut rows: Rows<'_>, changes: u32) -> Rows<'_> {
    for _ in 0..changes * if rows.op == Op::Update { 2 } else { 1 } {
        Row::take(&mut rows.bytes).expect("the decoder wrote whole rows");
    }
    Rows { count: rows.count - changes, ..rows }
}
