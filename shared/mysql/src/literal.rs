//! Cells as SQL literals that give the stored bytes back, on a [`crate::Connection`].

use cdc_change::{Cell, Charset, ColumnKind, Damage, JsonDocument, number_from_cell};

use crate::document::write_document;

pub const MALFORMED: Damage = Damage::Malformed("value");

/// The connection reads UTF-8, in which no other character holds a quote's or a backslash's byte. So any bytes are
/// safe between quotes once those two are escaped.
#[inline]
pub fn write_string(sql: &mut Vec<u8>, bytes: &[u8]) {
    sql.push(b'\'');
    let mut start = 0;
    for special in memchr::memchr2_iter(b'\'', b'\\', bytes) {
        sql.extend_from_slice(&bytes[start..special]);
        sql.push(b'\\');
        start = special;
    }
    sql.extend_from_slice(&bytes[start..]);
    sql.push(b'\'');
}

/// An absent cell is the column's default.
#[inline]
pub fn write_literal(sql: &mut Vec<u8>, kind: &ColumnKind, cell: Cell<'_>) -> Result<(), Damage> {
    let Cell::Value(bytes) = cell else {
        sql.extend_from_slice(if cell == Cell::Null { b"NULL" } else { b"DEFAULT" });
        return Ok(());
    };
    match kind {
        ColumnKind::Integer { .. } | ColumnKind::Year | ColumnKind::Bit { .. } | ColumnKind::Decimal { .. } => {
            number(sql, bytes)?
        }
        ColumnKind::Float => double(sql, f32::from_le_bytes(bytes.try_into().map_err(|_| MALFORMED)?).into()),
        ColumnKind::Double => double(sql, f64::from_le_bytes(bytes.try_into().map_err(|_| MALFORMED)?)),
        ColumnKind::Enum { .. } | ColumnKind::Set { .. } => {
            sql.extend_from_slice(itoa::Buffer::new().format(number_from_cell(bytes)).as_bytes());
        }
        ColumnKind::Date
        | ColumnKind::Time { .. }
        | ColumnKind::DateTime { .. }
        | ColumnKind::Timestamp { .. }
        | ColumnKind::Uuid
        | ColumnKind::Inet4
        | ColumnKind::Inet6
        | ColumnKind::Text { charset: Charset::Utf8mb4 } => write_string(sql, bytes),
        ColumnKind::Text { charset } => introduced(sql, *charset, bytes),
        ColumnKind::Binary { .. } | ColumnKind::Geometry | ColumnKind::Vector => {
            introduced(sql, Charset::Binary, bytes)
        }
        ColumnKind::Json => write_document(sql, &JsonDocument::read(bytes)?)?,
    }
    Ok(())
}

#[inline]
fn number(sql: &mut Vec<u8>, digits: &[u8]) -> Result<(), Damage> {
    let unsigned = digits.strip_prefix(b"-").unwrap_or(digits);
    if unsigned.is_empty() || !unsigned.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.') {
        return Err(MALFORMED);
    }
    sql.extend_from_slice(digits);
    Ok(())
}

/// With an exponent, or the server would read a DECIMAL.
pub fn double(sql: &mut Vec<u8>, value: f64) {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format(value);
    sql.extend_from_slice(text.as_bytes());
    if !text.contains('e') {
        sql.extend_from_slice(b"e0");
    }
}

fn introduced(sql: &mut Vec<u8>, charset: Charset, bytes: &[u8]) {
    sql.push(b'_');
    sql.extend_from_slice(charset.name().as_bytes());
    write_string(sql, bytes);
}
