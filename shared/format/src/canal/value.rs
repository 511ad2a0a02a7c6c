//! A cell as Canal writes it: always a string, with a JDBC type to read it by.

use std::{fmt, io::Write};

use cdc_change::{Column, ColumnKind, Damage, JsonDocument, number_from_cell};

use crate::{text, value};

#[inline]
pub fn write(out: &mut Vec<u8>, column: &Column, bytes: &[u8]) -> Result<(), Damage> {
    match &column.kind {
        ColumnKind::Year if bytes == b"0" => text::quoted(out, b"0000"),
        ColumnKind::Integer { .. } | ColumnKind::Year | ColumnKind::Bit { .. } | ColumnKind::Timestamp { .. } => {
            text::quoted(out, bytes);
        }
        ColumnKind::Float => java_float(out, value::float_of(bytes)?),
        ColumnKind::Double => java_float(out, value::double_of(bytes)?),
        ColumnKind::Binary { .. } | ColumnKind::Geometry => text::byte_string(out, bytes),
        ColumnKind::Enum { .. } | ColumnKind::Set { .. } => {
            text::quoted(out, itoa::Buffer::new().format(number_from_cell(bytes)).as_bytes());
        }
        ColumnKind::Json => text::utf8_string(out, JsonDocument::read(bytes)?.text),
        ColumnKind::Vector => {
            out.push(b'"');
            value::write(out, &column.kind, bytes)?;
            out.push(b'"');
        }
        kind => value::write(out, kind, bytes)?,
    }
    Ok(())
}

/// As Java's `toString`: always with a point, and with an exponent below 0.001 and from ten million on.
fn java_float(out: &mut Vec<u8>, number: impl Into<f64> + Copy + fmt::Debug + fmt::UpperExp) {
    let size = number.into().abs();
    let start = out.len();
    let plain = size == 0.0 || (1e-3..1e7).contains(&size);
    if plain { write!(out, "\"{number:?}\"") } else { write!(out, "\"{number:E}\"") }
        .expect("a vector takes any bytes");
    if let Some(place) = (start..out.len()).find(|&place| matches!(out[place], b'.' | b'E'))
        && out[place] == b'E'
    {
        out.splice(place..place, *b".0");
    }
}

/// The constants of `java.sql.Types`.
#[derive(Clone, Copy)]
pub enum JdbcType {
    Bit = -7,
    TinyInt = -6,
    BigInt = -5,
    Char = 1,
    Decimal = 3,
    Integer = 4,
    SmallInt = 5,
    Real = 7,
    Double = 8,
    VarChar = 12,
    Date = 91,
    Time = 92,
    Timestamp = 93,
    Blob = 2004,
    Clob = 2005,
}

/// An unsigned integer takes the next wider type only if this value needs it.
pub fn jdbc_type(column: &Column, cell: Option<&[u8]>) -> Result<JdbcType, Damage> {
    Ok(match column.kind {
        ColumnKind::Integer { bytes, unsigned } => {
            let (signed, wider, signed_max) = match bytes {
                1 => (JdbcType::TinyInt, JdbcType::SmallInt, i8::MAX as u64),
                2 => (JdbcType::SmallInt, JdbcType::Integer, i16::MAX as u64),
                3 | 4 => (JdbcType::Integer, JdbcType::BigInt, i32::MAX as u64),
                _ => (JdbcType::BigInt, JdbcType::Decimal, i64::MAX as u64),
            };
            if unsigned && value::unsigned_of(cell.unwrap_or_default())? > signed_max { wider } else { signed }
        }
        ColumnKind::Bit { .. } | ColumnKind::Set { .. } => JdbcType::Bit,
        ColumnKind::Float => JdbcType::Real,
        ColumnKind::Double => JdbcType::Double,
        ColumnKind::Decimal { .. } => JdbcType::Decimal,
        ColumnKind::Date => JdbcType::Date,
        ColumnKind::Time { .. } => JdbcType::Time,
        ColumnKind::DateTime { .. } | ColumnKind::Timestamp { .. } => JdbcType::Timestamp,
        ColumnKind::Text { .. } if column.declared.starts_with("char") => JdbcType::Char,
        ColumnKind::Text { .. } if column.declared.starts_with("varchar") => JdbcType::VarChar,
        ColumnKind::Text { .. } => JdbcType::Clob,
        ColumnKind::Binary { .. } | ColumnKind::Geometry => JdbcType::Blob,
        ColumnKind::Enum { .. } => JdbcType::Integer,
        ColumnKind::Year
        | ColumnKind::Json
        | ColumnKind::Vector
        | ColumnKind::Uuid
        | ColumnKind::Inet4
        | ColumnKind::Inet6 => JdbcType::VarChar,
    })
}
