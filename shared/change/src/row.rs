//! Rows, packed by column index.
//!
//! A row is its length as a little-endian `u32`, then one cell per column. A cell starts with one byte: a length up
//! to 252, or a marker for NULL, for absent, or for a `u32` length that follows.

use crate::Damage;

const SHORT_MAX: usize = 252;
const LONG: u8 = 253;
const NULL: u8 = 254;
const ABSENT: u8 = 255;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cell<'a> {
    /// The source did not log this column. It is not NULL.
    Absent,
    Null,
    /// Bytes whose meaning the column's [`crate::ColumnKind`] gives.
    Value(&'a [u8]),
}

/// An ENUM's number or a SET's bits: little-endian, without high zero bytes.
pub fn number_from_cell(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Row<'a>(&'a [u8]);

impl<'a> Row<'a> {
    /// Takes the row at the start of `bytes`.
    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Result<Self, Damage> {
        let (length, rest) = bytes.split_first_chunk().ok_or(Damage::Malformed("row"))?;
        let (row, rest) =
            rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or(Damage::Malformed("row"))?;
        *bytes = rest;
        Ok(Self(row))
    }

    #[inline]
    pub fn cells(self) -> impl Iterator<Item = Cell<'a>> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let (&marker, mut tail) = rest.split_first()?;
            let length = match marker {
                NULL | ABSENT => {
                    rest = tail;
                    return Some(if marker == NULL { Cell::Null } else { Cell::Absent });
                }
                LONG => {
                    let (length, after) = tail.split_first_chunk()?;
                    tail = after;
                    u32::from_le_bytes(*length) as usize
                }
                short => usize::from(short),
            };
            let (value, after) = tail.split_at_checked(length)?;
            rest = after;
            Some(Cell::Value(value))
        })
    }

    #[inline]
    pub fn cell(self, column: usize) -> Cell<'a> {
        self.cells().nth(column).unwrap_or(Cell::Absent)
    }

    /// Whether the source logged every column.
    pub fn is_whole(self) -> bool {
        self.cells().all(|cell| cell != Cell::Absent)
    }

    pub fn size_bytes(self) -> usize {
        self.0.len()
    }

    pub fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.0.len() as u32).to_le_bytes());
        out.extend_from_slice(self.0);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowChange<'a> {
    Insert { after: Row<'a> },
    Update { before: Row<'a>, after: Row<'a> },
    Delete { before: Row<'a> },
}

impl<'a> RowChange<'a> {
    pub fn before(self) -> Option<Row<'a>> {
        match self {
            Self::Insert { .. } => None,
            Self::Update { before, .. } | Self::Delete { before } => Some(before),
        }
    }

    pub fn after(self) -> Option<Row<'a>> {
        match self {
            Self::Insert { after } | Self::Update { after, .. } => Some(after),
            Self::Delete { .. } => None,
        }
    }

    /// Whether this is an update that gives any of `columns` other bytes, or may have.
    pub fn alters(self, columns: &[usize]) -> bool {
        let Self::Update { before, after } = self else { return false };
        columns.iter().any(|&column| {
            let new = after.cell(column);
            new != Cell::Absent && new != before.cell(column)
        })
    }
}

/// Appends one row to a buffer, a cell at a time.
pub struct RowWriter<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> RowWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        let start = out.len();
        out.extend_from_slice(&[0; 4]);
        Self { out, start }
    }

    #[inline]
    pub fn cell(&mut self, cell: Cell<'_>) {
        match cell {
            Cell::Absent => self.out.push(ABSENT),
            Cell::Null => self.out.push(NULL),
            Cell::Value(bytes) => self.value(bytes),
        }
    }

    #[inline]
    pub fn value(&mut self, bytes: &[u8]) {
        if bytes.len() <= SHORT_MAX {
            self.out.push(bytes.len() as u8);
        } else {
            self.out.push(LONG);
            self.out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        }
        self.out.extend_from_slice(bytes);
    }

    /// An ENUM's number or a SET's bits.
    pub fn number(&mut self, number: u64) {
        self.value(&number.to_le_bytes()[..8 - number.leading_zeros() as usize / 8]);
    }
}

impl Drop for RowWriter<'_> {
    #[inline]
    fn drop(&mut self) {
        let length = (self.out.len() - self.start - 4) as u32;
        self.out[self.start..self.start + 4].copy_from_slice(&length.to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_read_back_on_both_sides_of_the_short_length() {
        let long = [7; 300];
        let mut cells = vec![Cell::Null, Cell::Absent];
        cells.extend([0, 1, 252, 253, 254, 255, 300].map(|length| Cell::Value(&long[..length])));
        let mut bytes = Vec::new();
        let mut writer = RowWriter::new(&mut bytes);
        cells.iter().for_each(|&cell| writer.cell(cell));
        drop(writer);
        assert_eq!(Row::take(&mut &bytes[..]).unwrap().cells().collect::<Vec<_>>(), cells);
    }

    #[test]
    fn a_cut_row_is_damage() {
        assert_eq!(Row::take(&mut &[5, 0, 0, 0, 1][..]), Err(Damage::Malformed("row")));
    }
}
