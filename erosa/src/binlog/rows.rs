//! Row images to packed rows. Nothing is allocated for a value.

use cdc_change::{Cell, ColumnKind, Op, RowWriter};

use super::{
    Parsed, Unreadable,
    bytes::{Bytes, bit, inflate},
    event::kind,
    stream::Event,
    table_map::Storage,
};
use crate::value::{self, Scratch, decimal, json, temporal};

/// How to read one column of a table's row images.
pub struct ColumnReader {
    pub storage: Storage,
    /// `None` for a column that is hidden or excluded.
    pub kind: Option<ColumnKind>,
}

pub struct RowsEvent<'a> {
    pub table_id: u64,
    pub op: Op,
    pub ends_statement: bool,
    /// Foreign keys were in force, and the rows that they changed are not logged.
    pub cascades: bool,
    kind: u8,
    rest: Bytes<'a>,
}

impl<'a> RowsEvent<'a> {
    /// `None` if the event is of another kind.
    #[inline]
    pub fn read(event: &Event<'a>) -> Parsed<Option<Self>> {
        const ENDS_STATEMENT: u16 = 1;
        const NO_FOREIGN_KEY_CHECKS: u16 = 2;
        const CASCADES_ARE_LOGGED: u16 = 16;
        let kind = event.header.kind;
        let op = match kind {
            kind::WRITE_ROWS | kind::WRITE_ROWS_V1 | kind::MARIADB_COMPRESSED_WRITE_ROWS => Op::Insert,
            kind::UPDATE_ROWS
            | kind::UPDATE_ROWS_V1
            | kind::MARIADB_COMPRESSED_UPDATE_ROWS
            | kind::PARTIAL_UPDATE_ROWS => Op::Update,
            kind::DELETE_ROWS | kind::DELETE_ROWS_V1 | kind::MARIADB_COMPRESSED_DELETE_ROWS => Op::Delete,
            _ => return Ok(None),
        };
        let mut rest = Bytes(event.body);
        let (table_id, flags) = (rest.little_endian(6)?, rest.u16()?);
        if (kind::WRITE_ROWS..=kind::PARTIAL_UPDATE_ROWS).contains(&kind) {
            let extra_length = rest.u16()?;
            rest.take(usize::from(extra_length).wrapping_sub(2))?;
        }
        let are_logged = !event.format.mariadb && flags & CASCADES_ARE_LOGGED != 0;
        let cascades = flags & NO_FOREIGN_KEY_CHECKS == 0 && !are_logged;
        Ok(Some(Self { table_id, op, ends_statement: flags & ENDS_STATEMENT != 0, cascades, kind, rest }))
    }

    /// A server may end a statement with an event that has no table and no rows.
    pub fn only_ends_statement(&self) -> bool {
        self.ends_statement && matches!(self.table_id, 0xff_ffff | 0xffff_ffff | 0xffff_ffff_ffff)
    }

    /// Appends the rows to `out`, and returns the number of changes.
    pub fn decode(self, columns: &[ColumnReader], scratch: &mut Scratch, out: &mut Vec<u8>) -> Parsed<u32> {
        let mut rest = self.rest;
        if rest.packed()? != columns.len() as u64 {
            return Err(Unreadable::Malformed("number of columns"));
        }
        let first = Image::new(columns, &mut rest)?;
        let second = if self.op == Op::Update { Some(Image::new(columns, &mut rest)?) } else { None };
        let mut inflated = Vec::new();
        if self.kind >= kind::MARIADB_COMPRESSED_WRITE_ROWS {
            inflate(rest, &mut inflated)?;
            rest = Bytes(&inflated);
        }

        let mut count = 0;
        // An insert that names no column has an image of no bytes, and an event of its own.
        while !rest.is_empty() || (count == 0 && first.null_bytes == 0) {
            let before = rest;
            first.decode(&mut rest, None, scratch, out)?;
            if let Some(second) = &second {
                let diffs =
                    if self.kind == kind::PARTIAL_UPDATE_ROWS { Diffs::read(&mut rest, &first, before)? } else { None };
                second.decode(&mut rest, diffs.as_ref(), scratch, out)?;
            }
            if !rest.is_empty() && rest.0.len() == before.0.len() {
                return Err(Unreadable::Malformed("row"));
            }
            count += 1;
        }
        Ok(count)
    }
}

/// The layout of the rows before a change, or of those after it.
struct Image<'a> {
    columns: &'a [ColumnReader],
    present: &'a [u8],
    null_bytes: usize,
}

impl<'a> Image<'a> {
    #[inline]
    fn new(columns: &'a [ColumnReader], rest: &mut Bytes<'a>) -> Parsed<Self> {
        let present = rest.take(columns.len().div_ceil(8))?;
        let count = (0..columns.len()).filter(|&index| bit(present, index)).count();
        Ok(Self { columns, present, null_bytes: count.div_ceil(8) })
    }

    /// Calls `visit` with each column's index, reader and stored bytes.
    #[inline]
    fn walk<'b>(
        &self,
        rest: &mut Bytes<'b>,
        mut visit: impl FnMut(usize, &ColumnReader, Cell<'b>) -> Parsed<()>,
    ) -> Parsed<()> {
        let nulls = rest.take(self.null_bytes)?;
        let mut seen = 0;
        for (index, column) in self.columns.iter().enumerate() {
            let cell = if bit(self.present, index) {
                seen += 1;
                if bit(nulls, seen - 1) { Cell::Null } else { Cell::Value(take_value(rest, column.storage)?) }
            } else {
                Cell::Absent
            };
            visit(index, column, cell)?;
        }
        Ok(())
    }

    #[inline]
    fn decode(
        &self,
        rest: &mut Bytes<'_>,
        diffs: Option<&Diffs<'_>>,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Parsed<()> {
        let mut row = RowWriter::new(out);
        self.walk(rest, |index, column, cell| {
            let Some(kind) = &column.kind else { return Ok(()) };
            match (cell, diffs) {
                (Cell::Value(stored), Some(diffs)) if diffs.has(index) => {
                    row.value(match diffs.document_before(index)? {
                        Some(before) => json::from_diffs(before, Bytes(stored), scratch)?,
                        None => json::bare_diffs(Bytes(stored), scratch)?,
                    });
                }
                (Cell::Value(stored), _) => write_value(&mut row, column.storage, kind, stored, scratch)?,
                (cell, _) => row.cell(cell),
            }
            Ok(())
        })
    }
}

/// Which JSON columns of an update hold edits instead of a document.
struct Diffs<'a> {
    /// One bit for each JSON column of the table.
    bitmap: &'a [u8],
    image_before: &'a Image<'a>,
    row_before: Bytes<'a>,
}

impl<'a> Diffs<'a> {
    fn read(rest: &mut Bytes<'a>, image_before: &'a Image<'a>, row_before: Bytes<'a>) -> Parsed<Option<Self>> {
        if rest.packed()? & 1 == 0 {
            return Ok(None);
        }
        let bitmap = rest.take(json_columns(image_before.columns).div_ceil(8))?;
        Ok(Some(Self { bitmap, image_before, row_before }))
    }

    fn has(&self, index: usize) -> bool {
        let columns = self.image_before.columns;
        json_columns(&columns[index..=index]) == 1 && bit(self.bitmap, json_columns(&columns[..index]))
    }

    fn document_before(&self, wanted: usize) -> Parsed<Option<&'a [u8]>> {
        let mut document = None;
        self.image_before.walk(&mut { self.row_before }, |index, _, cell| {
            if let (true, Cell::Value(stored)) = (index == wanted, cell) {
                document = Some(stored);
            }
            Ok(())
        })?;
        Ok(document)
    }
}

fn json_columns(columns: &[ColumnReader]) -> usize {
    columns.iter().filter(|column| matches!(column.storage, Storage::Json { .. })).count()
}

#[inline]
fn take_value<'a>(rest: &mut Bytes<'a>, storage: Storage) -> Parsed<&'a [u8]> {
    let with_fraction = |whole: u8, fraction: u8| whole + fraction.div_ceil(2);
    let width = match storage {
        Storage::Fixed { bytes_max } => return rest.sized(if bytes_max > 255 { 2 } else { 1 }),
        Storage::Variable { prefix, .. }
        | Storage::Json { prefix }
        | Storage::Geometry { prefix }
        | Storage::Vector { prefix } => {
            return rest.sized(prefix.into());
        }
        Storage::Integer { bytes } | Storage::Enum { bytes } | Storage::Set { bytes } => bytes,
        Storage::Year => 1,
        Storage::Date | Storage::Time { fraction: None } => 3,
        Storage::Float | Storage::Timestamp { fraction: None } => 4,
        Storage::Double | Storage::DateTime { fraction: None } => 8,
        Storage::Bit { bits } => bits.div_ceil(8),
        Storage::Decimal { precision, scale } => decimal::stored_bytes(precision, scale),
        Storage::Time { fraction: Some(fraction) } => with_fraction(3, fraction),
        Storage::Timestamp { fraction: Some(fraction) } | Storage::MariadbTimestamp { fraction } => {
            with_fraction(4, fraction)
        }
        Storage::MariadbTime { fraction } => [3, 4, 4, 5, 5, 5, 6][usize::from(fraction)],
        Storage::MariadbDateTime { fraction } => [5, 6, 6, 7, 7, 7, 8][usize::from(fraction)],
        Storage::DateTime { fraction: Some(fraction) } => with_fraction(5, fraction),
    };
    rest.take(width.into())
}

#[inline]
fn write_value(
    row: &mut RowWriter<'_>,
    storage: Storage,
    kind: &ColumnKind,
    stored: &[u8],
    scratch: &mut Scratch,
) -> Parsed<()> {
    let mut digits = itoa::Buffer::new();
    let mut bytes = Bytes(stored);
    let text = &mut scratch.text;
    text.clear();
    match storage {
        Storage::Integer { .. } => {
            let (number, spare_bits) = (bytes.little_endian(stored.len())?, 64 - 8 * stored.len());
            row.value(match kind {
                ColumnKind::Integer { unsigned: true, .. } => digits.format(number).as_bytes(),
                _ => digits.format((number << spare_bits) as i64 >> spare_bits).as_bytes(),
            });
        }
        Storage::Variable { compressed: false, .. }
        | Storage::Float
        | Storage::Double
        | Storage::Geometry { .. }
        | Storage::Vector { .. } => {
            row.value(stored);
        }
        Storage::Fixed { .. } if matches!(kind, ColumnKind::Text { .. }) => row.value(stored),
        Storage::Fixed { bytes_max } => row.value(value::padded(kind, stored, bytes_max.into(), text)?),
        Storage::Variable { compressed: true, .. } => match stored {
            [] => row.value(stored),
            [0, plain @ ..] => row.value(plain),
            _ => inflate(bytes, text).map(|()| row.value(text))?,
        },
        Storage::Year => {
            row.value(digits.format(if stored[0] == 0 { 0 } else { 1900 + u16::from(stored[0]) }).as_bytes())
        }
        Storage::Bit { .. } => row.value(digits.format(bytes.big_endian(stored.len())?).as_bytes()),
        Storage::Enum { .. } | Storage::Set { .. } => {
            row.number(value::member_number(kind, bytes.little_endian(stored.len())?)?)
        }
        Storage::Decimal { precision, scale } => {
            decimal::write(text, stored, precision, scale).map(|()| row.value(text))?
        }
        Storage::Date => temporal::date(text, bytes).map(|()| row.value(text))?,
        Storage::Time { fraction } => temporal::time(text, bytes, fraction).map(|()| row.value(text))?,
        Storage::DateTime { fraction } => temporal::datetime(text, bytes, fraction).map(|()| row.value(text))?,
        Storage::Timestamp { fraction } => temporal::timestamp(text, bytes, fraction).map(|()| row.value(text))?,
        Storage::MariadbTime { fraction } => temporal::mariadb_time(text, bytes, fraction).map(|()| row.value(text))?,
        Storage::MariadbDateTime { fraction } => {
            temporal::mariadb_datetime(text, bytes, fraction).map(|()| row.value(text))?
        }
        Storage::MariadbTimestamp { fraction } => {
            temporal::mariadb_timestamp(text, bytes, fraction).map(|()| row.value(text))?
        }
        Storage::Json { .. } => row.value(json::from_binary(stored, scratch)?),
    }
    Ok(())
}
