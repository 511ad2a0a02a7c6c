//! What the binlog shows while a read is under way.

use std::borrow::Cow;

use cdc_change::{Cell, DdlEffect, Row, RowChange, RowWriter, TableName, TableSchema};
use cdc_ddl::{Catalog, ForeignKey};
use foldhash::HashMap;

use super::{
    order,
    read::Read,
    select::{Chunk, key_of},
};
use crate::transaction::Piece;

/// Past this the stream is far behind, and a later read will have a shorter window.
const CHANGES_BYTES_MAX: usize = 8 << 20;

pub struct Window {
    /// `None` watches DDL on every table.
    tables: Option<Vec<TableName>>,
    rows: RowPolicy,
    cascades: Vec<ForeignKey>,
    /// By key: `None` if the reader has the row from its changes, or else updates that lacked some columns.
    changed: HashMap<Vec<u8>, Option<Vec<u8>>>,
    changed_bytes: usize,
    saw_ddl: bool,
    is_upset: bool,
    calls_for_pin: bool,
}

#[derive(PartialEq)]
enum RowPolicy {
    Ignore,
    Patch,
    Upset,
}

impl Window {
    pub fn new(read: &Read, catalog: &Catalog, is_pinned: bool) -> Self {
        let tables = read.tables();
        let rows = match read {
            Read::Chunk { .. } if !is_pinned => RowPolicy::Patch,
            Read::View(_) if !is_pinned => RowPolicy::Upset,
            _ => RowPolicy::Ignore,
        };
        let cascades = tables.iter().flatten().flat_map(|table| order::cascades_to(table, catalog)).cloned().collect();
        let changed = HashMap::default();
        Self {
            tables,
            rows,
            cascades,
            changed,
            changed_bytes: 0,
            saw_ddl: false,
            is_upset: false,
            calls_for_pin: false,
        }
    }

    pub fn ancestors(&self) -> Vec<TableName> {
        self.cascades.iter().map(|key| key.parent.clone()).collect()
    }

    /// What is being read, for a message.
    pub fn subject(&self) -> String {
        let tables: Vec<_> = self.tables.iter().flatten().map(TableName::to_string).collect();
        if tables.is_empty() { "a snapshot".to_owned() } else { format!("a snapshot of {}", tables.join(", ")) }
    }

    pub fn is_calm(&self) -> bool {
        !self.is_upset
    }

    pub fn saw_ddl(&self) -> bool {
        self.saw_ddl
    }

    /// Whether ordinary writes upset it, which they may well do again.
    pub fn calls_for_pin(&self) -> bool {
        self.calls_for_pin
    }

    pub fn upset(&mut self) {
        self.is_upset = true;
        self.changed = HashMap::default();
    }

    pub fn observe(&mut self, piece: &Piece<'_>) {
        match piece {
            Piece::Ddl(ddl) => {
                let keeps_names =
                    matches!(ddl.effect, DdlEffect::TruncateTable(_) | DdlEffect::AlterTable { renamed_to: None, .. });
                if self
                    .tables
                    .as_ref()
                    .map_or(!keeps_names, |tables| tables.iter().any(|table| ddl.effect.touches(table)))
                {
                    self.saw_ddl = true;
                    self.upset();
                }
            }
            Piece::Rows(..) if self.is_upset || self.rows == RowPolicy::Ignore => {}
            Piece::Rows(table, rows) => {
                let is_watched = self.tables.iter().flatten().any(|name| *name == table.schema.name);
                let may_cascade = || self.cascades.iter().any(|key| order::sets_off(key, &table.schema, rows));
                if (is_watched && self.rows == RowPolicy::Upset) || may_cascade() {
                    self.calls_for_pin = true;
                    self.upset();
                } else if is_watched {
                    rows.changes().flatten().for_each(|change| self.note(&table.schema, change));
                }
            }
        }
    }

    fn note(&mut self, schema: &TableSchema, change: RowChange<'_>) {
        if change.after().is_some_and(|after| schema.has_edits(after)) {
            // The chunk may have them already, and they cannot be made twice.
            (self.is_upset, self.calls_for_pin) = (true, true);
        } else if let RowChange::Update { before, after } = change
            && !after.is_whole()
        {
            self.changed_bytes += after.size_bytes();
            self.changed
                .entry(key_of(schema, before))
                .or_insert(Some(Vec::new()))
                .iter_mut()
                .for_each(|updates| after.write(updates));
        } else {
            for row in [change.before(), change.after()].into_iter().flatten() {
                // An insert may leave its key to the column's default.
                self.is_upset |= schema.key.iter().any(|&column| row.cell(column) == Cell::Absent);
                let key = key_of(schema, row);
                self.changed_bytes += key.len() + size_of::<(Vec<u8>, Option<Vec<u8>>)>();
                self.changed.insert(key, None);
            }
        }
        if self.changed_bytes > CHANGES_BYTES_MAX {
            self.upset();
        }
    }

    /// The chunk's rows as they are at the window's end, without those that the reader has from their changes.
    pub fn patch<'a>(&self, schema: &TableSchema, chunk: &'a Chunk) -> (Cow<'a, [u8]>, u32) {
        if self.changed.is_empty() {
            return (Cow::Borrowed(&chunk.bytes), chunk.count);
        }
        let rows_of = |mut bytes| std::iter::from_fn(move || Row::take(&mut bytes).ok());
        let (mut kept, mut count) = (Vec::with_capacity(chunk.bytes.len()), 0);
        for row in rows_of(&chunk.bytes[..]) {
            match self.changed.get(&key_of(schema, row)) {
                None => row.write(&mut kept),
                Some(None) => continue,
                Some(Some(updates)) => {
                    let mut cells: Vec<_> = row.cells().collect();
                    for update in rows_of(&updates[..]) {
                        cells
                            .iter_mut()
                            .zip(update.cells())
                            .filter(|(_, new)| *new != Cell::Absent)
                            .for_each(|(cell, new)| *cell = new);
                    }
                    let mut patched = RowWriter::new(&mut kept);
                    cells.into_iter().for_each(|cell| patched.cell(cell));
                }
            }
            count += 1;
        }
        (Cow::Owned(kept), count)
    }
}
