//! A cell as Debezium writes it with `decimal.handling.mode=string`.

use cdc_change::{Column, ColumnKind, Damage, JsonDocument};
use jiff::civil::Date;

use crate::{
    text,
    value::{self, MALFORMED, unsigned_of},
};

const DAY_US: i64 = 86_400_000_000;
const ZERO_DATE: &[u8] = b"0000-00-00";

#[inline]
pub fn write(out: &mut Vec<u8>, column: &Column, bytes: &[u8]) -> Result<(), Damage> {
    match &column.kind {
        ColumnKind::Bit { bits: 1 } => out.extend_from_slice(if bytes == b"0" { b"false" } else { b"true" }),
        ColumnKind::Bit { bits } => {
            let little_endian = unsigned_of(bytes)?.to_le_bytes();
            text::base64(out, little_endian.get(..usize::from(bits.div_ceil(8))).ok_or(MALFORMED)?);
        }
        ColumnKind::Date => since_epoch(out, column, days(bytes)?),
        ColumnKind::Time { .. } => text::integer(out, time_us(bytes)?),
        ColumnKind::DateTime { fraction } => {
            let time_us = time_us(bytes.get(ZERO_DATE.len() + 1..).ok_or(MALFORMED)?)?;
            let unit_us = if *fraction <= 3 { 1000 } else { 1 };
            since_epoch(out, column, days(bytes)?.map(|days| (days * DAY_US + time_us) / unit_us));
        }
        ColumnKind::Timestamp { .. } if bytes.starts_with(ZERO_DATE) && column.nullable => {
            out.extend_from_slice(b"null")
        }
        ColumnKind::Timestamp { .. } if bytes.starts_with(ZERO_DATE) => {
            let year_place = out.len() + 1;
            value::write(out, &column.kind, bytes)?;
            out[year_place..][..ZERO_DATE.len()].copy_from_slice(b"1970-01-01");
        }
        ColumnKind::Set { labels } if !labels.is_empty() => {
            out.push(b'"');
            text::joined(out, value::set_labels(labels, bytes).map(str::as_bytes), text::escaped);
            out.push(b'"');
        }
        ColumnKind::Json => text::utf8_string(out, JsonDocument::read(bytes)?.text),
        ColumnKind::Geometry => geometry(out, column, bytes)?,
        kind => value::write(out, kind, bytes)?,
    }
    Ok(())
}

/// A day that the calendar lacks has no number. It becomes null, or the epoch in a NOT NULL column.
fn since_epoch(out: &mut Vec<u8>, column: &Column, count: Option<i64>) {
    match count {
        None if column.nullable => out.extend_from_slice(b"null"),
        count => text::integer(out, count.unwrap_or(0)),
    }
}

/// Days from 1970 to the date at the start of the cell, if there is such a day.
fn days(cell: &[u8]) -> Result<Option<i64>, Damage> {
    const EPOCH: Date = Date::constant(1970, 1, 1);
    let part = |range| unsigned_of(cell.get(range).ok_or(MALFORMED)?);
    let date = Date::new(part(0..4)? as i16, part(5..7)? as i8, part(8..10)? as i8);
    Ok(date.ok().map(|date| date.duration_since(EPOCH).as_hours() / 24))
}

fn time_us(time: &[u8]) -> Result<i64, Damage> {
    let (sign, time) = time.strip_prefix(b"-").map_or((1, time), |rest| (-1, rest));
    let mut parts = time.split(|byte| matches!(byte, b':' | b'.'));
    let mut seconds = 0;
    for _ in 0..3 {
        seconds = seconds * 60 + unsigned_of(parts.next().filter(|part| part.len() <= 3).ok_or(MALFORMED)?)?;
    }
    let fraction = parts.next().unwrap_or_default();
    let missing_digits = 6_usize.checked_sub(fraction.len()).ok_or(MALFORMED)?;
    Ok(sign * (seconds * 1_000_000 + unsigned_of(fraction)? * 10_u64.pow(missing_digits as u32)) as i64)
}

fn geometry(out: &mut Vec<u8>, column: &Column, cell: &[u8]) -> Result<(), Damage> {
    let (srid, wkb) = value::geometry_of(cell);
    out.push(b'{');
    // The servers store WKB little-endian. A point is a byte for that, four for its type, and two doubles.
    if column.declared == "point" && wkb.len() == 21 {
        out.extend_from_slice(b"\"x\":");
        text::float(out, value::double_of(&wkb[5..13])?);
        out.extend_from_slice(b",\"y\":");
        text::float(out, value::double_of(&wkb[13..])?);
        out.push(b',');
    }
    out.extend_from_slice(b"\"wkb\":");
    text::base64(out, wkb);
    out.extend_from_slice(b",\"srid\":");
    text::nonzero_or_null(out, srid.into());
    out.push(b'}');
    Ok(())
}
