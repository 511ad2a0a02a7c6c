//! Otter's marks. Each transaction of otter's first updates a row of `_otter`.`marks`, which tells where it came from.
//!
//! That table is read whatever is captured, and by the places of its columns, so it needs no definition. Its changes
//! become [`Entry::Mark`]s and never rows.

use std::sync::Arc;

use cdc_change::{Cell, ColumnKind, Cursor, Entry, Op, Row, RowChange, RowWriter, Rows, TableName, TableSchema};

use crate::{
    binlog::{
        Parsed,
        bytes::Bytes,
        rows::{ColumnReader, RowsEvent},
        table_map::{Storage, TableMap},
    },
    schema::Captured,
    value::Scratch,
};

const TABLE: &str = "marks";
/// How its table map begins.
const MAPPED_NAME: &[u8] = b"\x06_otter\0\x05marks\0";
const LINK: usize = 0;
const COUNTER: usize = 4;
const NEXT_OFFSET: usize = 5;
const BATCH: usize = 6;
const ORIGIN: usize = 7;
const NOTE: usize = 8;

/// Who wrote a transaction. Both are empty unless otter did.
#[derive(Default)]
pub struct Author {
    pub link: String,
    pub origin: String,
}

/// `None` for any other table.
#[inline]
pub fn bind(table_map: &[u8], mariadb: bool) -> Parsed<Option<Arc<Captured>>> {
    let Some(rest) = table_map.strip_prefix(MAPPED_NAME) else { return Ok(None) };
    let reader = |storage| {
        let kind = match storage {
            Storage::Integer { bytes } => Some(ColumnKind::Integer { bytes, unsigned: true }),
            Storage::Variable { .. } => Some(ColumnKind::Binary { padded_to: 0 }),
            _ => None,
        };
        ColumnReader { storage, kind }
    };
    let readers = TableMap::read(Bytes(rest), mariadb)?.columns.iter().map(|column| reader(column.storage)).collect();
    let name = TableName::new(TableName::OTTER_DATABASE, TABLE);
    let schema = TableSchema { name, columns: Vec::new(), key: Vec::new() };
    Ok(Some(Arc::new(Captured { schema, encoded: Arc::default(), readers, is_versioned: false })))
}

#[inline]
pub fn are_in(table: &Captured) -> bool {
    table.encoded.is_empty()
}

fn value(row: Row<'_>, column: usize) -> &[u8] {
    if let Cell::Value(bytes) = row.cell(column) { bytes } else { &[] }
}

impl Author {
    #[inline]
    pub fn clear(&mut self) {
        self.link.clear();
        self.origin.clear();
    }

    /// Appends a row for each mark that the event writes, as [`entries`] reads them, and returns their number.
    pub fn take_marks(
        &mut self,
        event: RowsEvent<'_>,
        table: &Captured,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Parsed<u32> {
        let (op, mut bytes, mut marks) = (event.op, Vec::new(), 0);
        let count = if op == Op::Update { event.decode(&table.readers, scratch, &mut bytes)? } else { 0 };
        for change in (Rows { schema: 0, op, cascades: false, count, bytes: &bytes }).changes().flatten() {
            let RowChange::Update { before, after } = change else { continue };
            // Taking over a link updates its rows too, and must not repeat what they last said.
            if !change.alters(&[COUNTER]) {
                continue;
            }
            if self.link.is_empty() {
                self.link = String::from_utf8_lossy(value(before, LINK)).into_owned();
                self.origin = String::from_utf8_lossy(value(after, ORIGIN)).into_owned();
            }
            let mut row = RowWriter::new(out);
            let has_moved = change.alters(&[NEXT_OFFSET, BATCH]);
            for column in [NEXT_OFFSET, BATCH] {
                row.value(if has_moved { value(after, column) } else { &[] });
            }
            row.value(value(after, NOTE));
            marks += 1;
        }
        Ok(marks)
    }
}

pub fn entries(mut spooled: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || Row::take(&mut spooled).ok()).map(|row| {
        let number = |column| str::from_utf8(value(row, column)).ok()?.parse().ok();
        let applied = number(0).zip(number(1)).map(|(offset, batch)| Cursor { offset, batch });
        Entry::Mark { applied, note: value(row, 2) }
    })
}
