//! A cell as the native format writes it.

use cdc_change::{Cell, Charset, ColumnKind, Damage, JsonDocument, Row, TableSchema, number_from_cell};

use crate::text;

#[inline]
pub fn write(out: &mut Vec<u8>, kind: &ColumnKind, bytes: &[u8]) -> Result<(), Damage> {
    let malformed = Damage::Malformed("value");
    match kind {
        ColumnKind::Integer { .. } | ColumnKind::Year | ColumnKind::Bit { .. } => out.extend_from_slice(bytes),
        ColumnKind::Text { charset } => write_text(out, *charset, bytes),
        ColumnKind::Float => text::float(out, f32::from_le_bytes(bytes.try_into().map_err(|_| malformed)?)),
        ColumnKind::Double => text::float(out, f64::from_le_bytes(bytes.try_into().map_err(|_| malformed)?)),
        ColumnKind::Decimal { .. }
        | ColumnKind::Date
        | ColumnKind::Time { .. }
        | ColumnKind::DateTime { .. }
        | ColumnKind::Uuid
        | ColumnKind::Inet4
        | ColumnKind::Inet6 => text::quoted(out, bytes),
        ColumnKind::Timestamp { .. } => {
            let (date, time) = bytes.get(..10).zip(bytes.get(11..)).ok_or(malformed)?;
            [b"\"", date, b"T", time, b"Z\""].iter().for_each(|part| out.extend_from_slice(part));
        }
        ColumnKind::Binary { .. } => text::base64(out, bytes),
        ColumnKind::Enum { labels } | ColumnKind::Set { labels } if labels.is_empty() => {
            text::integer(out, number_from_cell(bytes));
        }
        ColumnKind::Enum { labels } => text::string(out, enum_label(labels, bytes)?),
        ColumnKind::Set { labels } => array(out, set_labels(labels, bytes), text::string),
        ColumnKind::Json => out.extend_from_slice(JsonDocument::read(bytes)?.text),
        ColumnKind::Geometry => {
            // A NOT NULL column that was added to existing rows holds no bytes at all.
            let (srid, wkb) = bytes.split_first_chunk().unwrap_or((&[0; 4], &[]));
            out.extend_from_slice(b"{\"srid\":");
            text::integer(out, u32::from_le_bytes(*srid));
            out.extend_from_slice(b",\"wkb\":");
            text::base64(out, wkb);
            out.push(b'}');
        }
        ColumnKind::Vector => array(out, bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes), text::float),
    }
    Ok(())
}

/// Bytes that are not text in their character set become `{"base64": …}`, so that none is lost.
#[inline]
fn write_text(out: &mut Vec<u8>, charset: Charset, bytes: &[u8]) {
    let mostly_ascii = matches!(charset, Charset::Utf8mb4 | Charset::Utf8mb3 | Charset::Latin1 | Charset::Unknown);
    if mostly_ascii && text::is_plain_ascii(bytes) {
        text::quoted(out, bytes);
    } else if let Some(decoded) = charset.decode(bytes) {
        text::string(out, &decoded);
    } else {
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

pub fn array<T>(out: &mut Vec<u8>, items: impl Iterator<Item = T>, write_item: impl Fn(&mut Vec<u8>, T)) {
    out.push(b'[');
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_item(out, item);
    }
    out.push(b']');
}

/// A row as a native JSON object, for messages and records. With `key_only`, its key if it has one.
pub fn describe_row(schema: &TableSchema, row: Row<'_>, key_only: bool) -> String {
    let mut members = Vec::new();
    for (index, (column, cell)) in schema.columns.iter().zip(row.cells()).enumerate() {
        if cell == Cell::Absent || (key_only && !schema.key.is_empty() && !schema.key.contains(&index)) {
            continue;
        }
        let mut member = Vec::new();
        text::string(&mut member, &column.name);
        member.push(b':');
        match cell {
            Cell::Value(bytes) => {
                write(&mut member, &column.kind, bytes).unwrap_or_else(|_| text::base64(&mut member, bytes))
            }
            Cell::Null | Cell::Absent => member.extend_from_slice(b"null"),
        }
        members.push(String::from_utf8_lossy(&member).into_owned());
    }
    format!("{{{}}}", members.join(","))
}
