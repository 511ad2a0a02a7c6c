//! What the cells of a table's rows mean.

use serde::{Deserialize, Serialize};

use crate::{Cell, Charset, JsonEdit, Row, TableName};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSchema {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The columns of the primary key, or else of the first unique key without NULLs. Empty if there is neither.
    pub key: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: ColumnKind,
    /// The type as MySQL 8 prints it, such as `varchar(20)` or `int unsigned`.
    pub declared: String,
    pub nullable: bool,
    /// The server computes it, so it cannot be written.
    pub generated: bool,
}

/// Each variant says what a cell's bytes are. Equal values have equal bytes, from the binlog and from a snapshot.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnKind {
    /// Decimal digits after an optional `-`. `bytes` is the stored width: 1, 2, 3, 4 or 8.
    Integer { bytes: u8, unsigned: bool },
    /// Decimal digits; the zero year is `0`.
    Year,
    /// The unsigned number in decimal digits.
    Bit { bits: u8 },
    /// A little-endian `f32`.
    Float,
    /// A little-endian `f64`.
    Double,
    /// `-12.50`, with exactly `scale` digits after the point.
    Decimal { precision: u8, scale: u8 },
    /// `2027-01-02`; any part may be zero.
    Date,
    /// `-838:59:59.50`, with exactly `fraction` digits after the point.
    Time { fraction: u8 },
    /// `2027-01-02 03:04:05.60`, likewise.
    DateTime { fraction: u8 },
    /// As `DateTime`, in UTC.
    Timestamp { fraction: u8 },
    /// The source's bytes. CHAR has no trailing spaces.
    Text { charset: Charset },
    /// The bytes. BINARY(n) has all `padded_to` of them; the other types have 0 here.
    Binary { padded_to: u8 },
    /// The member's number, from 1, as [`crate::number_from_cell`] reads it; 0 is MySQL's error value.
    /// `labels` is empty if a binlog file does not reveal them.
    Enum { labels: Vec<String> },
    /// The members' bits, likewise.
    Set { labels: Vec<String> },
    /// A [`crate::JsonDocument`], or after an update some [`JsonEdit`]s.
    Json,
    /// A little-endian `u32` SRID, then WKB.
    Geometry,
    /// Little-endian `f32`s.
    Vector,
    /// MariaDB's UUID, as the server prints it.
    Uuid,
    /// MariaDB's INET4, as the server prints it.
    Inet4,
    /// MariaDB's INET6, as the server prints it.
    Inet6,
}

impl ColumnKind {
    /// Whether the cell says how a value changed, and not what it is.
    #[inline]
    pub fn is_edit(&self, cell: Cell<'_>) -> bool {
        matches!((self, cell), (Self::Json, Cell::Value(bytes)) if JsonEdit::are_in(bytes))
    }
}

impl TableSchema {
    pub fn has_edits(&self, row: Row<'_>) -> bool {
        self.columns.iter().zip(row.cells()).any(|(column, cell)| column.kind.is_edit(cell))
    }

    /// Column names ignore case.
    pub fn column(&self, name: &str) -> Option<usize> {
        let name = name.to_lowercase();
        self.columns.iter().position(|column| column.name.to_lowercase() == name)
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|&index| &self.columns[index])
    }

    /// The bytes that a batch carries for this schema.
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_vec(self).expect("a schema is plain data")
    }
}
