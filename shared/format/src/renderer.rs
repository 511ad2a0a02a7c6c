//! Turns batches into one subscriber's events.

use std::{ops::ControlFlow, sync::Arc};

use cdc_change::{Batch, Cursor, Damage, Entry, Header, Rows, SchemaCache, SnapshotStep, TableName};

use crate::{
    Event, Format, Limit, Loss, Notice, Page, Route, Selection, Style, Writer,
    backlog::{Backlog, Facts},
    canal::Canal,
    canal_entries::CanalEntries,
    debezium::Debezium,
    maxwell::Maxwell,
    native::Native,
    selection::Chosen,
};

pub struct Renderer {
    walk: Box<dyn Walk>,
    backlog: Backlog,
}

impl Renderer {
    /// Events before `from` are left out.
    pub fn new(style: Style, selection: Selection, from: Cursor) -> Self {
        match style.format {
            Format::Native => Self::with(Native::new(style), style, selection, from),
            Format::Debezium => Self::with(Debezium::new(style), style, selection, from),
            Format::Canal => Self::with(Canal::new(style), style, selection, from),
            Format::Maxwell => Self::with(Maxwell::new(style), style, selection, from),
        }
    }

    /// Writes the entries of Canal's TCP protocol in place of JSON.
    pub fn canal_entries(selection: Selection, from: Cursor) -> Self {
        Self::with(CanalEntries::new(), Style::default(), selection, from)
    }

    fn with(writer: impl Writer, style: Style, selection: Selection, from: Cursor) -> Self {
        let walker = Walker { writer, style, selection, schemas: SchemaCache::default(), scratch: Vec::new() };
        Self { walk: Box::new(walker), backlog: Backlog::new(from) }
    }

    /// Reads the topic's next batch.
    pub fn feed(&mut self, batch: &Batch) -> Result<(), Damage> {
        self.feed_some(batch, usize::MAX).map(drop)
    }

    /// Stops at the first row after it has written `bytes`. It then returns false, and must get the same batch again.
    pub fn feed_some(&mut self, batch: &Batch, bytes: usize) -> Result<bool, Damage> {
        self.backlog.make_room(batch.bytes().len(), bytes);
        let end = self.walk.walk(batch, &mut self.backlog)?.break_value();
        self.backlog.scanned = end.map_or(batch.header().end(), |offset| batch.header().cursor_at(offset));
        Ok(end.is_none())
    }

    /// Takes the events that are ready, up to `limit`.
    pub fn take(&mut self, limit: Limit) -> Page<'_> {
        self.backlog.take(limit)
    }

    /// Takes one event, if one is ready.
    #[inline]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        self.backlog.next_event()
    }

    /// Gives back the memory of what was taken, for a reader that is one of many.
    pub fn shrink(&mut self) {
        self.backlog.shrink();
    }

    /// Where a reader that has all that was taken goes on.
    pub fn cursor(&self) -> Cursor {
        self.backlog.cursor()
    }
}

/// Breaks with the offset of the row at which the backlog was full.
type Walked = Result<ControlFlow<u64>, Damage>;

/// Hides the format once a batch, so that nothing is dispatched for each row.
trait Walk: Send + Sync {
    fn walk(&mut self, batch: &Batch, backlog: &mut Backlog) -> Walked;
}

struct Walker<W: Writer> {
    writer: W,
    style: Style,
    selection: Selection,
    /// `None` for a table that is not selected.
    schemas: SchemaCache<Option<Chosen<W::Table>>>,
    scratch: Vec<u8>,
}

impl<W: Writer> Walk for Walker<W> {
    fn walk(&mut self, batch: &Batch, backlog: &mut Backlog) -> Walked {
        let (header, from) = (batch.header(), backlog.scanned.offset);
        let (mut tables, mut begun_before) = (Vec::new(), None);
        for entry in batch.entries() {
            let (offset, entry) = entry?;
            match &entry {
                Entry::Schema(encoded) => {
                    let choose = |schema| self.selection.choose(schema, |schema| self.writer.table(schema));
                    tables.push(self.schemas.get(encoded, choose)?);
                    continue;
                }
                Entry::Begin(transaction) if offset < from => begun_before = Some(*transaction),
                _ => {}
            }
            if offset < from && offset + entry.offsets() <= from {
                continue;
            }
            begun_before.take().inspect(|transaction| self.writer.begin(transaction));
            let mut flow = ControlFlow::Continue(());
            match &entry {
                Entry::Begin(transaction) => self.writer.begin(transaction),
                Entry::Commit => backlog.release(|text| self.writer.mark_commit(text)),
                Entry::Rows(rows) => flow = self.rows(header, offset, *rows, &tables, true, backlog)?,
                Entry::Ddl(ddl) if self.selection.wants_ddl(&ddl.effect) => {
                    self.notice(header, offset, Notice::Ddl(ddl), backlog)?;
                }
                Entry::Snapshot(id, step) if self.selection.snapshot == Some(*id) => {
                    self.writer.begin_snapshot(header.time_us);
                    if matches!(step, SnapshotStep::End | SnapshotStep::Failed { .. }) {
                        self.selection.snapshot_offsets.end = offset;
                    }
                    match step {
                        SnapshotStep::Rows(rows) => flow = self.rows(header, offset, *rows, &tables, false, backlog)?,
                        SnapshotStep::TableBegin { table, .. } if self.selection.covers(table) => {
                            self.notice(header, offset, Notice::TableBegin(table), backlog)?;
                        }
                        SnapshotStep::TableEnd { table } if self.selection.covers(table) => {
                            self.notice(header, offset, Notice::TableEnd(table), backlog)?;
                        }
                        SnapshotStep::End => self.notice(header, offset, Notice::SnapshotEnd, backlog)?,
                        SnapshotStep::Failed { error, fix } => {
                            self.loss(header, offset, "snapshot_failed", &format!("{error}; fix: {fix}"), backlog)?;
                        }
                        SnapshotStep::Plan { .. } | SnapshotStep::TableBegin { .. } | SnapshotStep::TableEnd { .. } => {
                        }
                    }
                }
                Entry::Gap(reason) => self.loss(header, offset, "gap", reason, backlog)?,
                Entry::Schema(_) | Entry::Ddl(_) | Entry::Snapshot(..) | Entry::Captures(_) | Entry::Mark { .. } => {}
            }
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl<W: Writer> Walker<W> {
    fn notice(
        &mut self,
        header: &Header,
        offset: u64,
        notice: Notice<'_>,
        backlog: &mut Backlog,
    ) -> Result<(), Damage> {
        let route = self.selection.is_routed.then(|| {
            let table = match notice {
                Notice::Ddl(ddl) => {
                    let (database, table) = crate::subject(&ddl.effect);
                    Some(TableName::new(database, table.unwrap_or_default()))
                }
                Notice::TableBegin(table) | Notice::TableEnd(table) => Some(table.clone()),
                Notice::SnapshotEnd => None,
            };
            Box::new(Route { table: table.map(Arc::new), keys: None })
        });
        let facts = Facts { offset, is_row: false, in_transaction: matches!(notice, Notice::Ddl(_)), route };
        backlog.add(header, facts, |out| {
            self.writer.notice(out, offset, notice);
            Ok(())
        })
    }

    fn loss(
        &mut self,
        header: &Header,
        offset: u64,
        op: &str,
        reason: &str,
        backlog: &mut Backlog,
    ) -> Result<(), Damage> {
        backlog.add(header, Facts { offset, is_row: false, in_transaction: false, route: None }, |out| {
            self.writer.loss(out, self.style, Loss { offset, time_us: header.time_us, op, reason });
            Ok(())
        })
    }

    fn rows(
        &mut self,
        header: &Header,
        first_offset: u64,
        rows: Rows<'_>,
        tables: &[Arc<Option<Chosen<W::Table>>>],
        in_transaction: bool,
        backlog: &mut Backlog,
    ) -> Walked {
        let table = &**tables.get(rows.schema as usize).ok_or(Damage::Malformed("schema number"))?;
        let Some(table) =
            table.as_ref().filter(|_| !in_transaction || self.selection.wants_change(rows.op, first_offset))
        else {
            return Ok(ControlFlow::Continue(()));
        };
        let keeps_idle = self.selection.snapshot_offsets.contains(&first_offset);
        for (offset, change) in (first_offset..).zip(rows.changes()) {
            let change = change?;
            if backlog.is_full() {
                return Ok(ControlFlow::Break(offset));
            }
            if offset >= backlog.scanned.offset
                && let Some(change) = table.narrow(change, keeps_idle, &mut self.scratch)?
            {
                let route = self.selection.is_routed.then(|| Box::new(table.route(change)));
                let facts = Facts { offset, is_row: true, in_transaction, route };
                backlog.add(header, facts, |out| self.writer.row(out, offset, &table.written, change))?;
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
