//! Turns batches into one subscriber's events.
//!
//! `commit` must be true on the last event of a transaction that this subscriber gets, and that is not known until
//! its next event or the transaction's end, perhaps batches later. So the newest event of an open transaction is
//! written but held back, and no page's cursor passes it.

use std::{collections::VecDeque, sync::Arc};

use cdc_change::{
    Batch, Cursor, Damage, Entry, Header, Patterns, Rows, SchemaCache, SnapshotId, SnapshotStep, TableName,
};

use crate::{Format, Notice, Style, Writer, canal::Canal, debezium::Debezium, maxwell::Maxwell, native::Native};

/// Which events a subscriber gets.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// `None` selects every table.
    pub tables: Option<Patterns>,
    pub snapshot: Option<SnapshotId>,
}

impl Selection {
    fn covers(&self, table: &TableName) -> bool {
        self.tables.as_ref().is_none_or(|patterns| patterns.covers(table))
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Limit {
    Events(u64),
    /// Counts row events only.
    Rows(u64),
}

#[derive(Debug)]
pub struct Page<'a> {
    /// JSON documents, each followed by a newline or a comma.
    pub json: &'a [u8],
    /// How much of the limit it used.
    pub count: u64,
    /// Where a reader that has this page goes on.
    pub end: Cursor,
}

struct Written {
    json_end: usize,
    after: Cursor,
    is_row: bool,
}

/// Events that are written and not yet taken.
struct Backlog {
    json: Vec<u8>,
    json_taken: usize,
    events: VecDeque<Written>,
    /// The newest event's transaction is still open.
    holding: bool,
    /// The end of what has been read.
    scanned: Cursor,
    /// The end of the last page.
    taken: Cursor,
}

impl Backlog {
    /// Runs `write`, and counts what it wrote, if anything, as the event at `offset`.
    #[inline]
    fn add(
        &mut self,
        header: &Header,
        offset: u64,
        event: EventKind,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Damage>,
    ) -> Result<(), Damage> {
        let start = self.json.len();
        write(&mut self.json).inspect_err(|_| self.json.truncate(start))?;
        if self.json.len() > start {
            let after = header.cursor_at(offset + 1);
            self.events.push_back(Written { json_end: self.json.len(), after, is_row: event.is_row });
            self.holding = event.in_transaction;
        }
        Ok(())
    }

    fn forget_taken(&mut self) {
        const SPARE_BYTES_MAX: usize = 4 << 20;
        self.json.drain(..self.json_taken);
        self.json.shrink_to(SPARE_BYTES_MAX);
        self.events.iter_mut().for_each(|event| event.json_end -= self.json_taken);
        self.json_taken = 0;
    }
}

#[derive(Clone, Copy)]
struct EventKind {
    is_row: bool,
    in_transaction: bool,
}

pub struct Renderer {
    walk: Box<dyn Walk>,
    backlog: Backlog,
}

impl Renderer {
    /// Events before `from` are left out.
    pub fn new(style: Style, selection: Selection, from: Cursor) -> Self {
        fn walk(writer: impl Writer, style: Style, selection: Selection) -> Box<dyn Walk> {
            Box::new(Walker { writer, style, selection, schemas: SchemaCache::default() })
        }
        let walk = match style.format {
            Format::Native => walk(Native::new(style), style, selection),
            Format::Debezium => walk(Debezium::new(style), style, selection),
            Format::Canal => walk(Canal::new(style), style, selection),
            Format::Maxwell => walk(Maxwell::new(style), style, selection),
        };
        let backlog = Backlog {
            json: Vec::new(),
            json_taken: 0,
            events: VecDeque::new(),
            holding: false,
            scanned: from,
            taken: from,
        };
        Self { walk, backlog }
    }

    /// Reads the topic's next batch.
    pub fn feed(&mut self, batch: &Batch) -> Result<(), Damage> {
        self.backlog.forget_taken();
        self.walk.walk(batch, &mut self.backlog)?;
        self.backlog.scanned = batch.header().end();
        Ok(())
    }

    /// Takes the events that are ready, up to `limit`.
    pub fn take(&mut self, limit: Limit) -> Page<'_> {
        let backlog = &mut self.backlog;
        let (start, mut count) = (backlog.json_taken, 0);
        let (Limit::Events(most) | Limit::Rows(most)) = limit;
        while count < most && backlog.events.len() > usize::from(backlog.holding) {
            let event = backlog.events.pop_front().expect("one is ready");
            count += u64::from(event.is_row || matches!(limit, Limit::Events(_)));
            (backlog.json_taken, backlog.taken) = (event.json_end, event.after);
        }
        if backlog.events.is_empty() {
            backlog.taken = backlog.scanned;
        }
        Page { json: &backlog.json[start..backlog.json_taken], count, end: backlog.taken }
    }
}

/// Hides the format once a batch, so that nothing is dispatched for each row.
trait Walk: Send {
    fn walk(&mut self, batch: &Batch, backlog: &mut Backlog) -> Result<(), Damage>;
}

struct Walker<W: Writer> {
    writer: W,
    style: Style,
    selection: Selection,
    /// `None` for a table that is not selected.
    schemas: SchemaCache<Option<W::Table>>,
}

impl<W: Writer> Walk for Walker<W> {
    fn walk(&mut self, batch: &Batch, backlog: &mut Backlog) -> Result<(), Damage> {
        let header = batch.header();
        let mut tables = Vec::new();
        for entry in batch.entries() {
            let (offset, entry) = entry?;
            let notice = match &entry {
                Entry::Schema(encoded) => {
                    let derive = |schema: cdc_change::TableSchema| {
                        self.selection.covers(&schema.name).then(|| self.writer.table(schema))
                    };
                    tables.push(self.schemas.get(encoded, derive)?);
                    continue;
                }
                Entry::Begin(transaction) => {
                    self.writer.begin(transaction);
                    continue;
                }
                Entry::Commit => {
                    if std::mem::take(&mut backlog.holding) {
                        self.writer.mark_commit(&mut backlog.json);
                        backlog.events.back_mut().expect("one is held").json_end = backlog.json.len();
                    }
                    continue;
                }
                Entry::Rows(rows) => {
                    self.rows(header, offset, *rows, &tables, true, backlog)?;
                    continue;
                }
                Entry::Ddl(ddl)
                    if self.selection.tables.as_ref().is_none_or(|tables| ddl.effect.is_covered_by(tables)) =>
                {
                    Notice::Ddl(ddl)
                }
                Entry::Snapshot(id, step) if self.selection.snapshot == Some(*id) => {
                    self.writer.begin_snapshot(header.time_us);
                    match step {
                        SnapshotStep::Plan { .. } => continue,
                        SnapshotStep::Rows(rows) => {
                            self.rows(header, offset, *rows, &tables, false, backlog)?;
                            continue;
                        }
                        SnapshotStep::TableBegin { table, .. } => Notice::TableBegin(table),
                        SnapshotStep::TableEnd { table } => Notice::TableEnd(table),
                        SnapshotStep::End => Notice::SnapshotEnd,
                        SnapshotStep::Failed { error, fix } => {
                            self.loss(header, offset, "snapshot_failed", &format!("{error}; fix: {fix}"), backlog)?;
                            continue;
                        }
                    }
                }
                Entry::Gap(reason) => {
                    self.loss(header, offset, "gap", reason, backlog)?;
                    continue;
                }
                Entry::Ddl(_) | Entry::Snapshot(..) | Entry::Captures(_) | Entry::Mark { .. } => {
                    continue;
                }
            };
            if offset >= backlog.scanned.offset {
                let kind = EventKind { is_row: false, in_transaction: matches!(notice, Notice::Ddl(_)) };
                backlog.add(header, offset, kind, |out| {
                    self.writer.notice(out, offset, notice);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }
}

impl<W: Writer> Walker<W> {
    /// No other format can say this, and silence would hide a loss, so all get the native event.
    fn loss(&self, header: &Header, offset: u64, op: &str, reason: &str, backlog: &mut Backlog) -> Result<(), Damage> {
        if offset < backlog.scanned.offset {
            return Ok(());
        }
        backlog.add(header, offset, EventKind { is_row: false, in_transaction: false }, |out| {
            Native::new(self.style).loss(out, offset, header.time_us, op, reason);
            Ok(())
        })
    }

    fn rows(
        &mut self,
        header: &Header,
        first_offset: u64,
        rows: Rows<'_>,
        tables: &[Arc<Option<W::Table>>],
        in_transaction: bool,
        backlog: &mut Backlog,
    ) -> Result<(), Damage> {
        let Some(table) = &**tables.get(rows.schema as usize).ok_or(Damage::Malformed("schema number"))? else {
            return Ok(());
        };
        for (offset, change) in (first_offset..).zip(rows.changes()) {
            let change = change?;
            if offset >= backlog.scanned.offset {
                let kind = EventKind { is_row: true, in_transaction };
                backlog.add(header, offset, kind, |out| self.writer.row(out, offset, table, change))?;
            }
        }
        Ok(())
    }
}
