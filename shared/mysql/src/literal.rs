//! Cells as SQL literals that give the stored bytes back, on a [`crate::Connection`].

use cdc_change::{Cell, Charset, ColumnKind, Damage, JsonDocument, ScalarType, TypedScalar, number_from_cell};

const MALFORMED: Damage = Damage::Malformed("value");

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
        ColumnKind::Json => {
            let document = JsonDocument::read(bytes)?;
            write_json(sql, |sql| write_string(sql, document.text), &document.typed)?;
        }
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
fn double(sql: &mut Vec<u8>, value: f64) {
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

/// A document, whose text `write_text` gives as an expression.
pub fn write_json(
    sql: &mut Vec<u8>,
    write_text: impl FnOnce(&mut Vec<u8>),
    typed: &[TypedScalar],
) -> Result<(), Damage> {
    if typed.is_empty() {
        write_text(sql);
        return Ok(());
    }
    sql.extend_from_slice(b"JSON_REPLACE(");
    write_text(sql);
    for scalar in typed {
        sql.push(b',');
        write_string(sql, scalar.path.as_bytes());
        sql.push(b',');
        typed_scalar(sql, scalar)?;
    }
    sql.push(b')');
    Ok(())
}

fn typed_scalar(sql: &mut Vec<u8>, TypedScalar { scalar_type, value, .. }: &TypedScalar) -> Result<(), Damage> {
    let mut cast = |to: &str| {
        sql.extend_from_slice(b"CAST(");
        write_string(sql, value);
        sql.extend_from_slice(format!(" AS {to})").as_bytes());
    };
    match scalar_type {
        ScalarType::Double => {
            double(sql, str::from_utf8(value).ok().and_then(|text| text.parse().ok()).ok_or(MALFORMED)?)
        }
        ScalarType::Decimal => {
            let digits = |part: &[u8]| part.iter().filter(|byte| byte.is_ascii_digit()).count();
            let scale = value.split(|&byte| byte == b'.').nth(1).map_or(0, digits);
            cast(&format!("DECIMAL({},{scale})", digits(value).min(65)));
        }
        ScalarType::Unsigned => cast("UNSIGNED"),
        ScalarType::Date => cast("DATE"),
        ScalarType::Time => cast("TIME(6)"),
        ScalarType::DateTime => cast("DATETIME(6)"),
        ScalarType::Timestamp => {
            // Servers without JSON_TABLE pass over the comments, and get a DATETIME of the same text.
            sql.extend(format!("/*!80004 {THROUGH_COLUMN} */ CAST(").bytes());
            write_string(sql, value);
            sql.extend(format!(" AS DATETIME(6)) /*!80004 {} */", through_column_end("TIMESTAMP(6)")).bytes());
        }
        ScalarType::Opaque(code) => {
            let hex: String = value.iter().map(|byte| format!("{byte:02x}")).collect();
            let through = |column: &str| format!("{THROUGH_COLUMN}x'{hex}'{}", through_column_end(column));
            let expression = match code {
                // To a server without JSON_TABLE, such a literal is a BIT as it is.
                16 => {
                    let end = through_column_end(&format!("BIT({})", value.len() * 8));
                    format!("/*!80004 {THROUGH_COLUMN} 0 + */ x'{hex}' /*!80004 {end} */")
                }
                249 => through("TINYBLOB"),
                250 => through("MEDIUMBLOB"),
                251 => through("LONGBLOB"),
                252 => through("BLOB"),
                253 => format!("UNHEX('{hex}')"),
                254 => through(&format!("BINARY({})", value.len())),
                _ => format!("CAST(x'{hex}' AS BINARY)"),
            };
            sql.extend(expression.bytes());
        }
    }
    Ok(())
}

/// Some of JSON's types come only from a column and from no literal, so JSON_TABLE makes up a column.
const THROUGH_COLUMN: &str = "(SELECT CAST(v AS JSON) FROM JSON_TABLE(JSON_ARRAY(";

fn through_column_end(column_type: &str) -> String {
    format!("), '$[0]' COLUMNS (v {column_type} PATH '$')) t)")
}
