//! MySQL's binary JSON.

use std::io;

use cdc_change::ScalarType;
use mysql_common::{
    binlog::jsonb::{ObjectKey, OpaqueValue, Value},
    constants::ColumnType,
    io::ParseBuf,
};

use super::{MALFORMED, Writer};
use crate::{
    binlog::{Parsed, bytes::Bytes},
    value::{Scratch, decimal, temporal},
};

pub fn from_binary<'a>(stored: &[u8], scratch: &'a mut Scratch) -> Parsed<&'a [u8]> {
    write(scratch.json.begin(stored.len()), &read(stored)?)?;
    Ok(scratch.json.finish(&mut scratch.text))
}

pub fn read(stored: &[u8]) -> Parsed<Value<'_>> {
    ParseBuf(stored).parse(()).map_err(|_| MALFORMED)
}

pub fn write(out: &mut Writer, value: &Value<'_>) -> Parsed<()> {
    let mut digits = itoa::Buffer::new();
    let mut signed = |number: i64| out.plain(digits.format(number).as_bytes());
    match value {
        Value::I16(number) => signed((*number).into()),
        Value::I32(number) => signed((*number).into()),
        Value::I64(number) => signed(*number),
        Value::U16(number) => unsigned(out, (*number).into())?,
        Value::U32(number) => unsigned(out, (*number).into())?,
        Value::U64(number) => unsigned(out, *number)?,
        Value::Null => out.plain(b"null"),
        Value::Bool(truth) => out.plain(if *truth { b"true" } else { b"false" }),
        Value::F64(number) => out.double(*number)?,
        Value::String(text) => out.string(text.str_raw())?,
        Value::SmallArray(elements) => array(out, elements.iter())?,
        Value::LargeArray(elements) => array(out, elements.iter())?,
        Value::SmallObject(members) => object(out, members.iter())?,
        Value::LargeObject(members) => object(out, members.iter())?,
        Value::Opaque(value) => opaque(out, value)?,
    }
    Ok(())
}

/// MySQL's parser is only sure to make a number unsigned if no signed one can hold it.
fn unsigned(out: &mut Writer, number: u64) -> Parsed<()> {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    if i64::try_from(number).is_ok() {
        return out.typed(ScalarType::Unsigned, digits);
    }
    out.plain(digits);
    Ok(())
}

fn array<'a>(out: &mut Writer, elements: impl Iterator<Item = io::Result<Value<'a>>>) -> Parsed<()> {
    out.open(b'[')?;
    for element in elements {
        write(out, &element.map_err(|_| MALFORMED)?)?;
        out.next()?;
    }
    out.close(b']');
    Ok(())
}

fn object<'a>(out: &mut Writer, members: impl Iterator<Item = io::Result<(ObjectKey<'a>, Value<'a>)>>) -> Parsed<()> {
    out.open(b'{')?;
    for member in members {
        let (key, value) = member.map_err(|_| MALFORMED)?;
        out.key(key.value_raw())?;
        write(out, &value)?;
        out.next()?;
    }
    out.close(b'}');
    Ok(())
}

fn opaque(out: &mut Writer, value: &OpaqueValue<'_>) -> Parsed<()> {
    let (mut data, mut text) = (Bytes(value.data_raw()), Vec::new());
    let scalar_type = match value.value_type() {
        ColumnType::MYSQL_TYPE_NEWDECIMAL => {
            let [precision, scale] = data.array()?;
            decimal::write(&mut text, data.0, precision, scale)?;
            ScalarType::Decimal
        }
        ColumnType::MYSQL_TYPE_DATE => {
            temporal::packed_date(&mut text, data.little_endian(8)?);
            ScalarType::Date
        }
        ColumnType::MYSQL_TYPE_TIME => {
            temporal::packed_time(&mut text, data.little_endian(8)? as i64, 6);
            ScalarType::Time
        }
        code @ (ColumnType::MYSQL_TYPE_DATETIME | ColumnType::MYSQL_TYPE_TIMESTAMP) => {
            temporal::packed_datetime(&mut text, data.little_endian(8)?, 6);
            if code == ColumnType::MYSQL_TYPE_DATETIME { ScalarType::DateTime } else { ScalarType::Timestamp }
        }
        code => return out.typed(ScalarType::Opaque(code as u8), data.0),
    };
    out.typed(scalar_type, &text)
}
