//! Dates and times. A `fraction` of `None` is the layout from before MySQL 5.6.4, which has no fractions.
//!
//! MySQL's "packed" number has microseconds in its low 24 bits. Above them are 6 bits each for seconds and minutes,
//! then the hours; a date has 5 bits of hours, 5 of the day, then `year * 13 + month`.

use super::digits;
use crate::binlog::{Parsed, Unreadable, bytes::Bytes};

#[inline]
fn write_date(text: &mut Vec<u8>, year: u32, month: u32, day: u32) {
    digits(text, year, 4);
    text.push(b'-');
    digits(text, month, 2);
    text.push(b'-');
    digits(text, day, 2);
}

#[inline]
fn write_clock(text: &mut Vec<u8>, hour: u32, minute: u32, second: u32, micros: u32, fraction: u8) {
    digits(text, hour, if hour > 99 { 3 } else { 2 });
    text.push(b':');
    digits(text, minute, 2);
    text.push(b':');
    digits(text, second, 2);
    if fraction > 0 {
        text.push(b'.');
        digits(text, micros, 6);
        text.truncate(text.len() - usize::from(6 - fraction));
    }
}

/// The fraction takes one byte for every two digits.
#[inline]
fn fraction_layout(fraction: u8) -> (usize, u64) {
    let width = usize::from(fraction.div_ceil(2));
    (width, [0, 10_000, 100, 1][width])
}

#[inline]
fn read_micros(stored: &mut Bytes<'_>, fraction: u8) -> Parsed<u64> {
    let (width, unit) = fraction_layout(fraction);
    Ok(stored.big_endian(width)? * unit)
}

pub fn packed_date(text: &mut Vec<u8>, packed: u64) {
    let days = (packed >> 41) as u32;
    write_date(text, (days >> 5) / 13, (days >> 5) % 13, days & 31);
}

#[inline]
pub fn packed_datetime(text: &mut Vec<u8>, packed: u64, fraction: u8) {
    packed_date(text, packed);
    text.push(b' ');
    packed_time(text, (packed & ((1 << 41) - 1)) as i64, fraction);
}

#[inline]
pub fn packed_time(text: &mut Vec<u8>, packed: i64, fraction: u8) {
    if packed < 0 {
        text.push(b'-');
    }
    let (clock, micros) = ((packed.unsigned_abs() >> 24) as u32, packed.unsigned_abs() as u32 & 0xff_ffff);
    write_clock(text, clock >> 12 & 1023, clock >> 6 & 63, clock & 63, micros, fraction);
}

#[inline]
pub fn date(text: &mut Vec<u8>, mut stored: Bytes<'_>) -> Parsed<()> {
    let number = stored.little_endian(3)? as u32;
    write_date(text, number >> 9, number >> 5 & 15, number & 31);
    Ok(())
}

pub fn time(text: &mut Vec<u8>, mut stored: Bytes<'_>, fraction: Option<u8>) -> Parsed<()> {
    let Some(fraction) = fraction else {
        let signed = (stored.little_endian(3)? as i32) << 8 >> 8;
        let number = signed.unsigned_abs();
        text.extend((signed < 0).then_some(b'-'));
        write_clock(text, number / 10_000, number / 100 % 100, number % 100, 0, 0);
        return Ok(());
    };
    // The clock and the fraction are one number with an offset, so a negative fraction borrows from the clock.
    let (width, unit) = fraction_layout(fraction);
    let signed = stored.big_endian(3 + width)? as i64 - (0x80_0000 << (8 * width));
    let (clock, part) = (signed.unsigned_abs() >> (8 * width), signed.unsigned_abs() & ((1 << (8 * width)) - 1));
    packed_time(text, ((clock << 24) + part * unit) as i64 * signed.signum(), fraction);
    Ok(())
}

#[inline]
pub fn datetime(text: &mut Vec<u8>, mut stored: Bytes<'_>, fraction: Option<u8>) -> Parsed<()> {
    let Some(fraction) = fraction else {
        let number = stored.little_endian(8)?;
        let (day, clock) = ((number / 1_000_000) as u32, (number % 1_000_000) as u32);
        write_date(text, day / 10_000, day / 100 % 100, day % 100);
        text.push(b' ');
        write_clock(text, clock / 10_000, clock / 100 % 100, clock % 100, 0, 0);
        return Ok(());
    };
    let whole = stored.big_endian(5)?.checked_sub(1 << 39).ok_or(Unreadable::Malformed("DATETIME"))?;
    packed_datetime(text, (whole << 24) + read_micros(&mut stored, fraction)?, fraction);
    Ok(())
}

#[inline]
pub fn timestamp(text: &mut Vec<u8>, mut stored: Bytes<'_>, fraction: Option<u8>) -> Parsed<()> {
    let seconds = if fraction.is_some() { stored.big_endian(4)? } else { stored.little_endian(4)? };
    let fraction = fraction.unwrap_or(0);
    write_instant(text, seconds, read_micros(&mut stored, fraction)? as u32, fraction);
    Ok(())
}

#[inline]
fn write_instant(text: &mut Vec<u8>, seconds: u64, micros: u32, fraction: u8) {
    let instant = jiff::Timestamp::from_second(seconds as i64).expect("32 bits of seconds are in range");
    let utc = jiff::tz::Offset::UTC.to_datetime(instant);
    if seconds == 0 && micros == 0 {
        write_date(text, 0, 0, 0);
    } else {
        write_date(text, utc.year() as u32, utc.month() as u32, utc.day() as u32);
    }
    text.push(b' ');
    write_clock(text, utc.hour() as u32, utc.minute() as u32, utc.second() as u32, micros, fraction);
}

/// MariaDB 5.3 counts in the column's smallest unit.
fn mariadb_micros(mut stored: Bytes<'_>, fraction: u8) -> Parsed<u64> {
    Ok(stored.big_endian(stored.0.len())?.wrapping_mul(10_u64.pow((6 - fraction).into())))
}

fn write_span(text: &mut Vec<u8>, micros: u64, fraction: u8) {
    let seconds = (micros / 1_000_000) as u32;
    write_clock(text, seconds / 3600, seconds / 60 % 60, seconds % 60, (micros % 1_000_000) as u32, fraction);
}

pub fn mariadb_time(text: &mut Vec<u8>, stored: Bytes<'_>, fraction: u8) -> Parsed<()> {
    const ZERO_US: u64 = 839 * 3600 * 1_000_000;
    let micros = mariadb_micros(stored, fraction)?;
    text.extend((micros < ZERO_US).then_some(b'-'));
    write_span(text, micros.abs_diff(ZERO_US), fraction);
    Ok(())
}

pub fn mariadb_datetime(text: &mut Vec<u8>, stored: Bytes<'_>, fraction: u8) -> Parsed<()> {
    const DAY_US: u64 = 86_400 * 1_000_000;
    let micros = mariadb_micros(stored, fraction)?;
    packed_date(text, (micros / DAY_US) << 41);
    text.push(b' ');
    write_span(text, micros % DAY_US, fraction);
    Ok(())
}

pub fn mariadb_timestamp(text: &mut Vec<u8>, mut stored: Bytes<'_>, fraction: u8) -> Parsed<()> {
    let seconds = stored.big_endian(4)?;
    write_instant(text, seconds, mariadb_micros(stored, fraction)? as u32, fraction);
    Ok(())
}
