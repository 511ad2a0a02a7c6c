//! A cell as the native format writes it. The other formats do the same wherever they have no form of their own.

use cdc_change::{Charset, Column, ColumnKind, Damage, JsonDocument, Row, TableSchema, number_from_cell};

use crate::{image, text};

pub const MALFORMED: Damage = Damage::Malformed("value");

#[inline]
pub fn write(out: &mut Vec<u8>, kind: &ColumnKind, bytes: &[u8]) -> Result<(), Damage> {
    match kind {
        ColumnKind::Integer { .. } | ColumnKind::Year | ColumnKind::Bit { .. } => out.extend_from_slice(bytes),
        ColumnKind::Text { charset } => write_text(out, *charset, bytes),
        ColumnKind::Float => text::float(out, float_of(bytes)?),
        ColumnKind::Double => text::float(out, double_of(bytes)?),
        ColumnKind::Decimal { .. }
        | ColumnKind::Date
        | ColumnKind::Time { .. }
        | ColumnKind::DateTime { .. }
        | ColumnKind::Uuid
        | ColumnKind::Inet4
        | ColumnKind::Inet6 => text::quoted(out, bytes),
        ColumnKind::Timestamp { .. } => {
            let (date, time) = bytes.get(..10).zip(bytes.get(11..)).ok_or(MALFORMED)?;
            [b"\"", date, b"T", time, b"Z\""].iter().for_each(|part| out.extend_from_slice(part));
        }
        ColumnKind::Binary { .. } => text::base64(out, bytes),
        ColumnKind::Enum { labels } | ColumnKind::Set { labels } if labels.is_empty() => {
            text::integer(out, number_from_cell(bytes));
        }
        ColumnKind::Enum { labels } => text::string(out, enum_label(labels, bytes)?),
        ColumnKind::Set { labels } => text::array(out, set_labels(labels, bytes), text::string),
        ColumnKind::Json => out.extend_from_slice(JsonDocument::read(bytes)?.text),
        ColumnKind::Geometry => {
            let (srid, wkb) = geometry_of(bytes);
            out.extend_from_slice(b"{\"srid\":");
            text::integer(out, srid);
            out.extend_from_slice(b",\"wkb\":");
            text::base64(out, wkb);
            out.push(b'}');
        }
        ColumnKind::Vector => {
            text::array(out, bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes), text::float)
        }
    }
    Ok(())
}

/// Bytes that are not text in their character set become `{"base64": …}`, so that none is lost.
#[inline]
fn write_text(out: &mut Vec<u8>, charset: Charset, bytes: &[u8]) {
    let mostly_ascii = matches!(charset, Charset::Utf8mb4 | Charset::Utf8mb3 | Charset::Latin1 | Charset::Unknown);
    if mostly_ascii && text::is_plain_ascii(bytes) {
        text::quoted(out, bytes);
    } else if !text::string_in(out, charset, bytes) {
        out.extend_from_slice(b"{\"base64\":");
        text::base64(out, bytes);
        out.push(b'}');
    }
}

/// MySQL's error value, number 0, prints as the empty string.
pub fn enum_label<'a>(labels: &'a [String], cell: &[u8]) -> Result<&'a str, Damage> {
    let Some(index) = (number_from_cell(cell) as usize).checked_sub(1) else { return Ok("") };
    labels.get(index).map(String::as_str).ok_or(Damage::Malformed("ENUM value"))
}

pub fn set_labels<'a>(labels: &'a [String], cell: &[u8]) -> impl Iterator<Item = &'a str> + use<'a> {
    let bits = number_from_cell(cell);
    labels.iter().zip(0..64).filter(move |(_, bit)| bits >> bit & 1 == 1).map(|(label, _)| label.as_str())
}

pub fn float_of(cell: &[u8]) -> Result<f32, Damage> {
    Ok(f32::from_le_bytes(cell.try_into().map_err(|_| MALFORMED)?))
}

pub fn double_of(cell: &[u8]) -> Result<f64, Damage> {
    Ok(f64::from_le_bytes(cell.try_into().map_err(|_| MALFORMED)?))
}

/// Reads the digits of an integer cell, or of a part of a date.
pub fn unsigned_of(digits: &[u8]) -> Result<u64, Damage> {
    let append = |number: u64, &digit: &u8| number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?.into());
    digits.iter().try_fold(0, append).ok_or(MALFORMED)
}

/// The SRID and the WKB. A NOT NULL column that was added to existing rows holds no bytes at all.
pub fn geometry_of(cell: &[u8]) -> (u32, &[u8]) {
    cell.split_first_chunk().map_or((0, &[]), |(srid, wkb)| (u32::from_le_bytes(*srid), wkb))
}

/// A row as a native JSON object, for messages and records. With `key_only`, its key if it has one.
pub fn describe_row(schema: &TableSchema, row: Row<'_>, key_only: bool) -> String {
    let fields = image::fields(schema.columns.clone());
    let shown = |index: &usize| !key_only || schema.key.is_empty() || schema.key.contains(index);
    let cells = fields.iter().zip(row.cells()).enumerate().filter(|(index, _)| shown(index)).map(|(_, cell)| cell);
    let mut json = Vec::new();
    let write_leniently = |out: &mut Vec<u8>, column: &Column, bytes: &[u8]| {
        write(out, &column.kind, bytes).unwrap_or_else(|_| text::base64(out, bytes));
        Ok(())
    };
    image::object(&mut json, cells, write_leniently).expect("no value is refused");
    String::from_utf8_lossy_owned(json)
}
