//! MySQL's binary JSON.
//!
//! A value is a type and its bytes. An object or an array starts with its count and size, then has an entry for each key
//! (an offset and a length) and one for each value (a type, then an offset or a value that fits in its place). Counts,
//! sizes and offsets have two bytes, or four in a large one.

use cdc_change::ScalarType;

use super::{MALFORMED, Writer};
use crate::{
    binlog::{Parsed, bytes::Bytes},
    value::{Scratch, decimal, temporal},
};

const SMALL_OBJECT: u8 = 0;
const LARGE_OBJECT: u8 = 1;
const LARGE_ARRAY: u8 = 3;
const LITERAL: u8 = 4;
const INT16: u8 = 5;
const UINT16: u8 = 6;
const INT32: u8 = 7;
const UINT32: u8 = 8;
const INT64: u8 = 9;
const UINT64: u8 = 10;
const DOUBLE: u8 = 11;
const STRING: u8 = 12;
const OPAQUE: u8 = 15;

pub fn from_binary<'a>(stored: &[u8], scratch: &'a mut Scratch) -> Parsed<&'a [u8]> {
    Value::of_document(stored).write(scratch.json.begin(stored.len()))?;
    Ok(scratch.json.finish(&mut scratch.text))
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    kind: u8,
    /// These may go on past the value's end.
    bytes: &'a [u8],
}

/// The members of an object or the elements of an array.
pub struct Children<'a> {
    pub has_keys: bool,
    count: usize,
    width: usize,
    bytes: &'a [u8],
    keys: Bytes<'a>,
    values: Bytes<'a>,
}

impl<'a> Value<'a> {
    /// A NOT NULL column that was added to existing rows holds no bytes, which MySQL takes for `null`.
    pub fn of_document(stored: &'a [u8]) -> Self {
        stored.split_first().map_or(Self { kind: LITERAL, bytes: &[0] }, |(&kind, bytes)| Self { kind, bytes })
    }

    /// `None` for a scalar.
    #[inline]
    pub fn children(self) -> Parsed<Option<Children<'a>>> {
        if self.kind > LARGE_ARRAY {
            return Ok(None);
        }
        let has_keys = matches!(self.kind, SMALL_OBJECT | LARGE_OBJECT);
        let (width, mut rest) =
            (if matches!(self.kind, LARGE_OBJECT | LARGE_ARRAY) { 4 } else { 2 }, Bytes(self.bytes));
        let (count, size) = (number(&mut rest, width)?, number(&mut rest, width)?);
        let keys = Bytes(rest.take(if has_keys { count * (width + 2) } else { 0 })?);
        let bytes = self.bytes.get(..size).ok_or(MALFORMED)?;
        Ok(Some(Children { has_keys, count, width, bytes, keys, values: rest }))
    }

    pub fn write(self, out: &mut Writer) -> Parsed<()> {
        let Some(mut children) = self.children()? else { return self.write_scalar(out) };
        out.open(if children.has_keys { b'{' } else { b'[' })?;
        while let Some((key, value)) = children.take()? {
            if children.has_keys {
                out.key(key)?;
            }
            value.write(out)?;
            out.next()?;
        }
        out.close(if children.has_keys { b'}' } else { b']' });
        Ok(())
    }

    #[inline]
    fn write_scalar(self, out: &mut Writer) -> Parsed<()> {
        let mut bytes = Bytes(self.bytes);
        match self.kind {
            LITERAL => out.plain(["null", "true", "false"].get(usize::from(bytes.u8()?)).ok_or(MALFORMED)?.as_bytes()),
            INT16 => out.signed(i16::from_le_bytes(bytes.array()?).into()),
            INT32 => out.signed(i32::from_le_bytes(bytes.array()?).into()),
            INT64 => out.signed(i64::from_le_bytes(bytes.array()?)),
            UINT16 => out.unsigned(bytes.u16()?.into()),
            UINT32 => out.unsigned(bytes.u32()?.into()),
            UINT64 => out.unsigned(u64::from_le_bytes(bytes.array()?)),
            DOUBLE => out.double(f64::from_le_bytes(bytes.array()?))?,
            STRING => out.string(sized(&mut bytes)?)?,
            OPAQUE => opaque(out, bytes.u8()?, Bytes(sized(&mut bytes)?))?,
            _ => return Err(MALFORMED),
        }
        Ok(())
    }
}

impl<'a> Children<'a> {
    /// The next one, with an empty key in an array.
    #[inline]
    pub fn take(&mut self) -> Parsed<Option<(&'a [u8], Value<'a>)>> {
        let Some(left) = self.count.checked_sub(1) else { return Ok(None) };
        self.count = left;
        let mut key = &[][..];
        if self.has_keys {
            let (start, length) = (number(&mut self.keys, self.width)?, number(&mut self.keys, 2)?);
            key = self.bytes.get(start..start + length).ok_or(MALFORMED)?;
        }
        let value = match self.values.u8()? {
            kind @ (LITERAL | INT16 | UINT16) => Value { kind, bytes: self.values.take(self.width)? },
            kind @ (INT32 | UINT32) if self.width == 4 => Value { kind, bytes: self.values.take(4)? },
            kind => Value { kind, bytes: self.bytes.get(number(&mut self.values, self.width)?..).ok_or(MALFORMED)? },
        };
        Ok(Some((key, value)))
    }
}

#[inline]
fn number(bytes: &mut Bytes<'_>, width: usize) -> Parsed<usize> {
    Ok(if width == 2 { bytes.u16()?.into() } else { bytes.u32()? as usize })
}

/// Bytes after their length, which has seven bits in each byte.
#[inline]
fn sized<'a>(bytes: &mut Bytes<'a>) -> Parsed<&'a [u8]> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = bytes.u8()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return bytes.take(length);
        }
    }
    Err(MALFORMED)
}

fn opaque(out: &mut Writer, column_type: u8, mut data: Bytes<'_>) -> Parsed<()> {
    const TIMESTAMP: u8 = 7;
    const DATE: u8 = 10;
    const TIME: u8 = 11;
    const DATETIME: u8 = 12;
    const DECIMAL: u8 = 246;
    let mut text = Vec::new();
    let scalar_type = match column_type {
        DECIMAL => {
            let [precision, scale] = data.array()?;
            decimal::write(&mut text, data.0, precision, scale)?;
            ScalarType::Decimal
        }
        DATE => {
            temporal::packed_date(&mut text, data.little_endian(8)?);
            ScalarType::Date
        }
        TIME => {
            temporal::packed_time(&mut text, data.little_endian(8)? as i64, 6);
            ScalarType::Time
        }
        DATETIME | TIMESTAMP => {
            temporal::packed_datetime(&mut text, data.little_endian(8)?, 6);
            if column_type == DATETIME { ScalarType::DateTime } else { ScalarType::Timestamp }
        }
        _ => return out.typed(ScalarType::Opaque(column_type), data.0),
    };
    out.typed(scalar_type, &text)
}
