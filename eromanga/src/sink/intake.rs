//! From batches to a page, and to what they mean for the book.
//!
//! The same batches and the same book give the same page, which is what lets a page be written again.

use std::{collections::BTreeSet, sync::Arc};

use bytes::{Bytes, BytesMut};
use cdc_change::{
    Batch, Cell, DdlEffect, Entry, Op, Patterns, Row, RowChange, SchemaCache, SnapshotStep, TableName, TableSchema,
};
use cdc_config::OnReject;
use cdc_program::{Fault, Result};
use cdc_shard::Spread;

use super::{
    Needs, Sink,
    book::{Begun, Book, Freshness, Known, pattern_of},
    cascades::Cascades,
    page::{Cause, Cleared, Item, Page, Rows, Table, damaged},
    statements,
};
use crate::schema;

/// A page ends with the batch that fills it.
const OVERRUN_BYTES: usize = 2 << 20;
const PARTIAL: &str = "the source logged only a part of the row";
const PARTIAL_FIX: &str = "set `binlog_row_image = FULL` on the source";

pub struct Intake<'a> {
    sink: &'a Sink,
    needs: Needs,
    skipped: &'a BTreeSet<u64>,
    schemas: SchemaCache<Table>,
    pub cascades: Cascades,
    /// Holds each page's rows in turn. Batches come from the heaps of many threads, which would each grow to a page.
    room: BytesMut,
    /// The book already has all before this offset, and only the rows there are wanted again.
    pub known_to: u64,
    /// The end of a page that is being made again.
    pub repeats_to: Option<u64>,
}

/// Where an entry stands.
#[derive(Clone, Copy)]
pub struct Moment {
    pub offset: u64,
    pub time_us: i64,
}

impl Page {
    pub(super) fn clear(&mut self, table: TableName, cause: Cause, since: u64, Moment { offset, time_us }: Moment) {
        self.items.push(Item::Cleared(Cleared { table, cause, since, offset, time_us }));
    }
}

impl<'a> Intake<'a> {
    pub fn new(sink: &'a Sink, needs: Needs, skipped: &'a BTreeSet<u64>) -> Self {
        let (schemas, cascades, room) = (SchemaCache::default(), Cascades::new(sink), BytesMut::new());
        Self { sink, needs, skipped, schemas, cascades, room, known_to: 0, repeats_to: None }
    }

    /// Adds the batch that holds the page's end, up to a halt or to the end of a page that is repeated.
    pub fn take(&mut self, batch: &Batch, page: &mut Page, book: &mut Book) -> Result<()> {
        let (header, from) = (batch.header(), page.end.offset);
        let mut until = self.repeats_to.unwrap_or(u64::MAX).min(header.end().offset);
        if page.items.is_empty() {
            self.room.reserve(self.needs.page_bytes + OVERRUN_BYTES);
        }
        let (mut tables, mut time_us) = (Vec::new(), header.time_us);
        for entry in batch.entries() {
            let (offset, entry) = entry.map_err(damaged)?;
            let is_ours = |id| book.reading.as_ref().is_some_and(|reading| reading.request.id == id);
            let (packed, are_snapshot) = match entry {
                Entry::Schema(encoded) => {
                    let derive = |schema| table(self.sink, schema, book);
                    tables.push(self.schemas.get(encoded, derive).map_err(damaged)?);
                    continue;
                }
                Entry::Begin(transaction) => {
                    time_us = transaction.time_us;
                    continue;
                }
                _ if offset >= until => break,
                _ if offset + entry.offsets() <= from => continue,
                Entry::Rows(packed) => (packed, false),
                // The book no longer says which snapshot was ours, and to evict another's rows does no harm.
                Entry::Snapshot(_, SnapshotStep::Rows(packed))
                    if offset < self.known_to && self.sink.settings().takes_snapshot() =>
                {
                    (packed, true)
                }
                _ if offset < self.known_to => continue,
                Entry::Snapshot(id, SnapshotStep::Rows(packed)) if is_ours(id) => (packed, true),
                Entry::Snapshot(id, step) if is_ours(id) => {
                    self.step(step, Moment { offset, time_us: header.time_us }, page, book);
                    until = if page.halt.is_some() { offset + 1 } else { until };
                    continue;
                }
                entry => {
                    self.other(entry, Moment { offset, time_us }, page, book)?;
                    continue;
                }
            };
            let number = || damaged(cdc_change::Damage::Malformed("schema number"));
            let table: &Arc<Table> = tables.get(packed.schema as usize).ok_or_else(number)?;
            if offset >= self.known_to {
                self.cascades.follow(self.sink, &table.schema, packed, book)?;
            }
            if table.is_selected {
                let time_us = if are_snapshot { header.time_us } else { time_us };
                let rows = Rows {
                    table: table.clone(),
                    op: packed.op,
                    are_snapshot,
                    are_superseded: offset < self.known_to || self.note(table, packed.op, offset, time_us, page, book),
                    first_offset: offset,
                    time_us,
                    count: 0,
                    bytes: Bytes::new(),
                };
                until = self.add(batch, rows, packed, from..until, page)?.unwrap_or(until);
            }
        }
        page.end = header.cursor_at(until);
        page.is_full = page.bytes >= self.needs.page_bytes;
        Ok(())
    }

    /// Notes that a table has rows. True if a snapshot supersedes them.
    fn note(&self, table: &Table, op: Op, offset: u64, time_us: i64, page: &mut Page, book: &mut Book) -> bool {
        let name = &table.schema.name;
        if !book.tables.contains_key(name) {
            let freshness = if book.discovers && self.needs.stores_rows { Freshness::Stale } else { Freshness::Fresh };
            book.tables.insert(name.clone(), Known { freshness, ..Known::default() });
        }
        let known = book.tables.get_mut(name).expect("it is there now");
        let has_new_key = known.key.replace(table.key_fingerprint).is_some_and(|old| old != table.key_fingerprint);
        if has_new_key && known.columns.is_none() {
            known.spoil(Freshness::Stale);
            page.is_urgent = true;
        }
        // With no DDL between, these are from a shard that has yet to run it, or has run it after it was read.
        let differs =
            known.columns.replace(table.columns_fingerprint).is_some_and(|old| old != table.columns_fingerprint);
        // MySQL 5.7 spells a JSON number in two ways, so a delete may not match the row that a snapshot brought.
        let is_untraceable =
            table.key.is_empty() && op != Op::Insert && (self.needs.keys || (self.needs.stores_rows && table.has_json));
        if differs || has_new_key || is_untraceable {
            known.spoil(Freshness::Drifted);
        }
        known.begun.iter_mut().for_each(|begun| begun.time_us = begun.time_us.max(time_us));
        known.freshness == Freshness::Stale || offset < known.swept_to
    }

    /// Adds the rows at these offsets, but for those that are not whole enough. Returns the offset of a halt.
    fn add(
        &mut self,
        batch: &Batch,
        like: Rows,
        packed: cdc_change::Rows<'_>,
        offsets: std::ops::Range<u64>,
        page: &mut Page,
    ) -> Result<Option<u64>> {
        let push = |room: &mut BytesMut, page: &mut Page, first_offset: u64, end: u64, bytes: &[u8]| {
            if first_offset < end {
                let bytes = if bytes.len() <= room.capacity() {
                    room.extend_from_slice(bytes);
                    room.split().freeze()
                } else {
                    batch.bytes().slice_ref(bytes)
                };
                page.bytes += bytes.len() + size_of::<Item>();
                let count = (end - first_offset) as u32;
                page.items.push(Item::Rows(Rows { first_offset, count, bytes, ..like.clone() }));
            }
        };
        let (mut run_offset, mut run_start, mut offset, mut at) = (like.first_offset, 0, like.first_offset, 0);
        let mut halt = None;
        for change in packed.changes().take((offsets.end - like.first_offset) as usize) {
            let change = change.map_err(damaged)?;
            let end = at + change.before().into_iter().chain(change.after()).map(packed_bytes).sum::<usize>();
            let is_wanted = offset >= offsets.start;
            if !is_wanted || (self.needs.stores_rows && !is_whole(&like.table, change)) {
                if let Some(letter) = like.reject(offset, change, PARTIAL, PARTIAL_FIX).filter(|_| is_wanted) {
                    if !self.lets_pass(offset) {
                        (page.halt, halt) = (Some(letter.halt(self.sink)), Some(offset));
                        break;
                    }
                    page.bytes += letter.row.len() + letter.key.len() + size_of_val(&letter);
                    page.rejected.push(letter);
                }
                push(&mut self.room, page, run_offset, offset, &packed.bytes[run_start..at]);
                (run_offset, run_start) = (offset + 1, end);
            }
            (offset, at) = (offset + 1, end);
        }
        push(&mut self.room, page, run_offset, offset, &packed.bytes[run_start..at]);
        Ok(halt)
    }

    /// Whether the sink goes on without a rejected row.
    pub fn lets_pass(&self, offset: u64) -> bool {
        self.sink.settings().on_reject == OnReject::DeadLetter
            || self.skipped.contains(&offset)
            || self.repeats_to.is_some()
    }

    fn step(&mut self, step: SnapshotStep<'_>, at: Moment, page: &mut Page, book: &mut Book) {
        let drop_awaited = |page: &mut Page, book: &mut Book| {
            for (name, _) in book.tables.extract_if(.., |_, known| known.is_awaited) {
                page.clear(name, Cause::Drop, at.offset, at);
            }
        };
        match step {
            SnapshotStep::Plan { mut tables, .. } => {
                tables.retain(|name| book.selection.covers(name));
                tables.iter().for_each(|name| book.tables.entry(name.clone()).or_default().is_awaited = false);
                drop_awaited(page, book);
                for name in tables {
                    let known = book.tables.entry(name).or_default();
                    known.is_awaited = true;
                    known.spoil(if self.needs.stores_rows { Freshness::Stale } else { Freshness::Fresh });
                }
                book.discovers &= !book.reading.as_ref().is_some_and(|reading| reading.discovers);
                self.cascades.forget();
            }
            SnapshotStep::TableBegin { table, .. } if book.selection.covers(&table) => {
                let begun = Some(Begun { offset: at.offset, time_us: at.time_us });
                let known = book.tables.entry(table).or_default();
                // A snapshot does not name the rows that are gone, whose keys a cache may have.
                let kept = if self.needs.stores_rows { Known::default() } else { known.clone() };
                *known = Known { begun, is_awaited: false, ..kept };
            }
            SnapshotStep::TableEnd { table } => {
                if let Some(begun) = book.tables.get_mut(&table).and_then(|known| known.begun.take()) {
                    // Whoever asks for a past time must not see this without the rows that it stands for.
                    let at = Moment { time_us: at.time_us.max(begun.time_us), ..at };
                    page.clear(table, Cause::Snapshot, begun.offset, at);
                }
            }
            SnapshotStep::End => {
                drop_awaited(page, book);
                book.abandon_snapshot();
                page.is_urgent = true;
                self.cascades.forget();
            }
            SnapshotStep::Failed { error, fix } => {
                book.abandon_snapshot();
                page.halt = Some(Fault::stop(error, format!("{fix}; then run {}", self.sink.command("resume"))).into());
            }
            SnapshotStep::TableBegin { .. } | SnapshotStep::Rows(_) => {}
        }
    }

    /// A unique index that comes or goes may be the key, which the statement alone does not tell.
    fn compare_key(&self, name: &TableName, book: &mut Book) -> Result<()> {
        let Some(old) = book.tables.get(name).and_then(|known| known.key) else { return Ok(()) };
        let (sink, wanted) = (self.sink, Patterns(vec![pattern_of(name)]));
        let current = schema::tables(&sink.broker, &sink.subscription.topic, Some(&wanted))?;
        if current.into_iter().any(|schema| schema.name == *name && table(sink, schema, book).key_fingerprint != old) {
            book.spoil(|other| other == name);
        }
        Ok(())
    }

    fn other(&mut self, entry: Entry<'_>, at: Moment, page: &mut Page, book: &mut Book) -> Result<()> {
        match entry {
            Entry::Ddl(ddl) => {
                self.cascades.forget();
                let changed = statements::follow(&ddl, at, page, book);
                self.cascades.doubt(self.sink, &changed, at.offset, book)?;
                if let DdlEffect::AlterTable { table, .. } = &ddl.effect {
                    self.compare_key(table, book)?;
                }
            }
            Entry::Gap(reason) => {
                tracing::warn!("sink `{}` takes all its tables for stale, as {reason}", self.sink.name);
                book.abandon_snapshot();
                book.spoil(|_| true);
                book.discovers = true;
            }
            Entry::Captures(captured) => {
                self.cascades.forget();
                book.spoil(|name| !captured.covers(name));
                book.discovers = true;
            }
            _ => return Ok(()),
        }
        page.is_urgent |=
            (book.reading.is_none() || !self.needs.stores_rows) && (book.discovers || book.has(Freshness::Stale));
        Ok(())
    }
}

fn table(sink: &Sink, schema: TableSchema, book: &Book) -> Table {
    let cluster = sink.broker.config.clusters.get(&sink.subscription.topic.name);
    let shard_key = match cluster.and_then(|cluster| cluster.layout.spread(&schema.name.table)) {
        Some(Spread::ByKey(key)) => key.position(&schema),
        _ => None,
    };
    let is_selected = book.selection.covers(&schema.name);
    Table::new(schema, shard_key, is_selected)
}

fn packed_bytes(row: Row<'_>) -> usize {
    size_of::<u32>() + row.size_bytes()
}

/// Whether the change says which row it was, and all that the row is now.
#[inline]
fn is_whole(table: &Table, change: RowChange<'_>) -> bool {
    let is_named = |before: Row| match table.key.is_empty() {
        true => before.is_whole(),
        false => table.key.iter().all(|&column| before.cell(column) != Cell::Absent),
    };
    let is_known = |after: Row| {
        (after.is_whole() || cdc_format::latest(change).all(|cell| cell != Cell::Absent))
            && !(table.has_json && table.schema.has_edits(after))
    };
    change.before().is_none_or(is_named) && change.after().is_none_or(is_known)
}
