//! The number of a key that a statement gives as a value.
//!
//! It must be the number of what the column holds, and the server converts a value before it stores or compares it. The
//! plain cases are worked out here. For the others a server is asked to make the same conversion.

use cdc_change::{Cell, Charset, ColumnKind};
use cdc_shard::ShardKey;

use crate::{
    cluster::{Matching, Table, TableColumn},
    protocol::Column,
    sql::{Literal, Span, Sql, fill, text},
};

/// Past this, the integers that a floating-point number may equal are several.
const EXACT_IN_DOUBLE: u128 = 1 << 53;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Compared,
    Stored,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Located {
    /// After the divisor.
    Number(i128),
    Null,
    Unknown,
}

/// Asks a server for a value's number.
pub struct Question<'a> {
    pub table: &'a Table,
    pub column: usize,
    pub purpose: Purpose,
}

fn rule(table: &Table) -> &ShardKey {
    table.rule.as_ref().expect("it has a locator")
}

impl TableColumn {
    /// In characters or bytes.
    fn length(&self) -> Option<usize> {
        self.declared.split(['(', ')']).nth(1)?.parse().ok()
    }

    /// Without strict mode, a server stores the nearest value that fits.
    fn clamp(&self, number: i128) -> i128 {
        match self.kind {
            ColumnKind::Integer { bytes, unsigned: true } => number.clamp(0, (1 << (8 * bytes)) - 1),
            ColumnKind::Integer { bytes, .. } => number.clamp(-(1 << (8 * bytes - 1)), (1 << (8 * bytes - 1)) - 1),
            _ => number,
        }
    }
}

/// `None` if a server must be asked.
pub fn locate(sql: &Sql, value: Span, table: &Table, index: usize, purpose: Purpose) -> Option<Located> {
    let (column, is_stored) = (&table.columns[index], purpose == Purpose::Stored);
    let integer = |number| {
        Located::Number(if is_stored { column.clamp(number) } else { number } / i128::from(rule(table).divisor))
    };
    let hashed = |bytes: &[u8]| rule(table).number(&column.kind, Cell::Value(bytes)).map(Located::Number);
    let fits = |bytes: &[u8]| !is_stored || bytes.len() <= column.length().unwrap_or(255);
    match (sql.literal(value), &column.kind) {
        (Literal::Null, _) => Some(Located::Null),
        (Literal::Integer(number), ColumnKind::Integer { .. }) => Some(integer(number)),
        (Literal::Text(digits), ColumnKind::Integer { .. }) => {
            let number: i128 = str::from_utf8(&digits).ok()?.parse().ok()?;
            // Text is compared with a BIGINT as an integer if it is one, and no other integer is as large.
            (number.unsigned_abs() <= u64::MAX.into()).then(|| integer(number))
        }
        (Literal::Text(bytes), ColumnKind::Text { charset }) if !rule(table).by_collation => {
            let is_ascii = bytes.is_ascii()
                && !matches!(
                    charset,
                    Charset::Ucs2 | Charset::Utf16 | Charset::Utf16le | Charset::Utf32 | Charset::Swe7
                );
            let is_same = is_ascii || *charset == sql.dialect.charset && charset.decode(&bytes).is_some();
            hashed(&bytes).filter(|_| is_same && fits(&bytes) && !bytes.ends_with(b" "))
        }
        (Literal::Text(bytes) | Literal::Bytes(bytes), ColumnKind::Binary { padded_to }) => hashed(&bytes)
            .filter(|_| fits(&bytes) && (!is_stored || *padded_to == 0 || usize::from(*padded_to) == bytes.len())),
        _ => None,
    }
}

impl Question<'_> {
    /// How many columns [`Self::sql`] selects.
    pub const COLUMNS: usize = 3;

    /// The value itself, its number, and something that depends on the column's type.
    pub fn sql(&self, value: &[u8]) -> Vec<u8> {
        let (column, is_stored) = (&self.table.columns[self.column], self.purpose == Purpose::Stored);
        let cut = |sql: String| {
            column.length().filter(|_| is_stored).map_or(sql.clone(), |length| format!("LEFT({sql}, {length})"))
        };
        let converted = match column.kind {
            ColumnKind::Integer { .. } => "CAST(? AS DECIMAL(65, 0))".to_owned(),
            ColumnKind::Text { charset } => {
                let converted = cut(format!("CONVERT(? USING {}) COLLATE {}", charset.name(), column.collation));
                let is_trimmed = if is_stored { column.declared.starts_with("char") } else { self.is_padded() };
                if is_trimmed { format!("RTRIM({converted})") } else { converted }
            }
            ColumnKind::Binary { padded_to: length @ 1.. } if is_stored => format!("CAST(? AS BINARY({length}))"),
            ColumnKind::DateTime { fraction } => format!("CAST(? AS DATETIME({fraction}))"),
            ColumnKind::Date => "CAST(? AS DATE)".to_owned(),
            ColumnKind::Uuid => "CAST(? AS UUID)".to_owned(),
            _ => cut("CAST(? AS BINARY)".to_owned()),
        };
        let (number, detail) = match column.kind {
            // A floating-point number is rounded to the even neighbour.
            ColumnKind::Integer { .. } => (converted, "CAST(ROUND(?) AS DECIMAL(65, 0))".to_owned()),
            ColumnKind::Text { .. } if self.is_padded() && !is_stored => {
                (rule(self.table).number_sql(&column.kind, &converted), "? LIKE '% '".to_owned())
            }
            ColumnKind::Text { .. } if self.is_padded() => {
                (rule(self.table).number_sql(&column.kind, &converted), format!("{converted} LIKE '% '"))
            }
            _ => (rule(self.table).number_sql(&column.kind, &converted), format!("{converted} IS NULL")),
        };
        fill(&format!("?, {number}, {detail}"), &text!("(", value, ")"))
    }

    fn is_padded(&self) -> bool {
        self.table.matching(self.column) == Matching::Padded
    }

    pub fn read(&self, given: &Column, cells: &[Option<Vec<u8>>]) -> Located {
        let number = |cell: usize| str::from_utf8(cells.get(cell)?.as_ref()?).ok()?.parse::<i128>().ok();
        let (column, is_stored) = (&self.table.columns[self.column], self.purpose == Purpose::Stored);
        let number = match column.kind {
            _ if cells.first().is_some_and(Option::is_none) => return Located::Null,
            ColumnKind::Integer { .. } => {
                let is_exact = given.is_integer() || given.is_decimal();
                let number = number(if given.is_floating() { 2 } else { 1 });
                let number = number.filter(|number| is_exact || number.unsigned_abs() < EXACT_IN_DOUBLE);
                number.map(|number| if is_stored { column.clamp(number) } else { number } / i128::from(rule(self.table).divisor))
            }
            // A string is compared with a number as a number, which many strings equal.
            ColumnKind::Text { .. } | ColumnKind::Binary { .. } if !is_stored && !given.is_string() => None,
            _ => number(1).filter(|_| number(2) == Some(0)),
        };
        number.map_or(Located::Unknown, Located::Number)
    }
}
