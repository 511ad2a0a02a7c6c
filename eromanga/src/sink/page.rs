//! What a destination is given at once.

use std::sync::Arc;

use bytes::Bytes;
use cdc_change::{Cell, ColumnKind, Cursor, Damage, Op, RowChange, TableName, TableSchema, write_hex};
use cdc_program::Fault;
use foldhash::HashMap;

use super::{Halt, Letter};

const ROW_CHARS_MAX: usize = 1000;
const REASON_CHARS_MAX: usize = 500;

pub struct Page {
    pub start: Cursor,
    pub end: Cursor,
    pub items: Vec<Item>,
    pub bytes: usize,
    /// More follows at once.
    pub is_full: bool,
    /// It has ended a snapshot or called for one, so it does not wait for more.
    pub is_urgent: bool,
    /// Rows that were left out of `items`.
    pub rejected: Vec<Letter>,
    /// What stands at its end.
    pub(super) halt: Option<Halt>,
}

pub enum Item {
    Rows(Rows),
    Cleared(Cleared),
}

#[derive(Clone)]
pub struct Rows {
    pub table: Arc<Table>,
    pub op: Op,
    pub are_snapshot: bool,
    /// It does not matter if they are rejected: a snapshot or a sweep covers them, or they have been judged before.
    pub are_superseded: bool,
    pub first_offset: u64,
    pub time_us: i64,
    pub count: u32,
    pub bytes: Bytes,
}

/// The table has no row that was last written before `since`.
#[derive(Clone)]
pub struct Cleared {
    pub table: TableName,
    pub cause: Cause,
    pub since: u64,
    pub offset: u64,
    pub time_us: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Truncate,
    Drop,
    /// A snapshot from `since` on has brought all its rows.
    Snapshot,
}

pub struct Table {
    pub schema: TableSchema,
    /// The schema's key, and in a cluster the shard key: two shards may well have rows with one primary key.
    pub key: Vec<usize>,
    pub is_selected: bool,
    pub has_json: bool,
    pub key_fingerprint: u32,
    pub columns_fingerprint: u32,
}

impl Page {
    pub fn at(start: Cursor) -> Self {
        let (items, rejected) = Default::default();
        Self { start, end: start, items, bytes: 0, is_full: false, is_urgent: false, rejected, halt: None }
    }

    pub fn cleared(&self) -> impl Iterator<Item = &Cleared> {
        self.items.iter().filter_map(|item| if let Item::Cleared(cleared) = item { Some(cleared) } else { None })
    }

    pub fn rows(&self) -> impl Iterator<Item = &Rows> {
        self.items.iter().filter_map(|item| if let Item::Rows(rows) = item { Some(rows) } else { None })
    }
}

impl Rows {
    /// Each with its offset.
    #[inline]
    pub fn changes(&self) -> impl Iterator<Item = (u64, RowChange<'_>)> {
        let packed =
            cdc_change::Rows { schema: 0, op: self.op, cascades: false, count: self.count, bytes: &self.bytes };
        (self.first_offset..).zip(packed.changes().map(|change| change.expect("the intake has read each")))
    }

    /// `None` if the row's fate does not matter.
    pub fn reject(&self, offset: u64, change: RowChange<'_>, reason: &str, fix: &str) -> Option<Letter> {
        let (schema, row) = (&self.table.schema, change.after().or(change.before())?);
        let describe = |row, key_only| cut(&cdc_format::describe_row(schema, row, key_only), ROW_CHARS_MAX);
        (!self.are_superseded).then(|| Letter {
            offset,
            db: schema.name.database.clone(),
            table: schema.name.table.clone(),
            op: self.op_name().to_owned(),
            key: describe(change.before().unwrap_or(row), true),
            row: describe(row, false),
            reason: cut(reason, REASON_CHARS_MAX),
            fix: fix.to_owned(),
        })
    }

    pub fn op_name(&self) -> &'static str {
        match self.op {
            Op::Insert if self.are_snapshot => "snapshot",
            Op::Insert => "insert",
            Op::Update => "update",
            Op::Delete => "delete",
        }
    }
}

fn cut(text: &str, chars_max: usize) -> String {
    text.char_indices().nth(chars_max).map_or(text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

impl Table {
    pub fn new(schema: TableSchema, shard_key: Option<usize>, is_selected: bool) -> Self {
        let mut key = schema.key.clone();
        key.extend(shard_key.filter(|column| !schema.key.is_empty() && !schema.key.contains(column)));
        let key_names: Vec<_> = key.iter().map(|&column| &schema.columns[column].name).collect();
        let mut columns: Vec<_> =
            schema.columns.iter().map(|column| (&column.name, &column.declared, &column.kind)).collect();
        columns.sort_by_key(|(name, ..)| *name);
        let (key_fingerprint, columns_fingerprint) = (fingerprint(&key_names), fingerprint(&columns));
        let has_json = schema.columns.iter().any(|column| column.kind == ColumnKind::Json);
        Self { schema, key, is_selected, has_json, key_fingerprint, columns_fingerprint }
    }

    /// Appends the key as UTF-8 text that no other row of the table has: its values, with `|` between them.
    #[inline]
    pub fn write_key<'a>(&self, out: &mut Vec<u8>, cell: impl Fn(usize) -> Cell<'a>) -> Result<(), Damage> {
        for (place, &column) in self.key.iter().enumerate() {
            out.extend((place > 0).then_some(b'|'));
            let (start, kind) = (out.len(), &self.schema.columns[column].kind);
            match cell(column) {
                Cell::Value(bytes) if cdc_format::write_plain(out, kind, bytes)? => escape_key(out, start),
                Cell::Value(bytes) => {
                    out.extend_from_slice(if matches!(kind, ColumnKind::Text { .. }) { b"\\x" } else { b"" });
                    write_hex(out, bytes);
                }
                Cell::Null | Cell::Absent => out.extend_from_slice(b"\\N"),
            }
        }
        Ok(())
    }
}

/// Puts a backslash before each backslash and `|` from `start` on.
#[inline]
pub fn escape_key(out: &mut Vec<u8>, start: usize) {
    let is_special = |byte: &u8| matches!(byte, b'\\' | b'|');
    if out[start..].iter().any(is_special) {
        for byte in out.split_off(start) {
            out.extend(is_special(&byte).then_some(b'\\').into_iter().chain([byte]));
        }
    }
}

/// A column's value after the change; for a delete, before it.
#[inline]
pub fn latest_cell(change: RowChange<'_>, column: usize) -> Cell<'_> {
    cdc_format::latest(change).nth(column).unwrap_or(Cell::Absent)
}

pub fn fingerprint(value: &impl serde::Serialize) -> u32 {
    crc32fast::hash(&serde_json::to_vec(value).expect("it is plain data"))
}

pub fn damaged(damage: Damage) -> Fault {
    Fault::stop(damage.to_string(), "run the same release of erosa and eromanga")
}

/// What a destination works out once for each schema.
pub struct PerTable<T>(HashMap<usize, (Arc<Table>, Arc<T>)>);

impl<T> Default for PerTable<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> PerTable<T> {
    const TABLES_MAX: usize = 20_000;

    pub fn get(&self, table: &Arc<Table>) -> Option<Arc<T>> {
        self.0.get(&(Arc::as_ptr(table) as usize)).map(|(_, derived)| derived.clone())
    }

    /// It keeps the table, and so its address.
    pub fn insert(&mut self, table: &Arc<Table>, derived: T) -> Arc<T> {
        if self.0.len() >= Self::TABLES_MAX {
            self.0.clear();
        }
        let derived = Arc::new(derived);
        self.0.insert(Arc::as_ptr(table) as usize, (table.clone(), derived.clone()));
        derived
    }
}
