//! A column's values as an Arrow array.

use std::sync::Arc;

use arrow_array::{
    ArrayRef,
    builder::{
        BinaryBuilder, Date32Builder, Decimal128Builder, Float32Builder, Float64Builder, Int32Builder, Int64Builder,
        ListBuilder, StringBuilder, TimestampMicrosecondBuilder, UInt64Builder,
    },
};
use cdc_change::{ColumnKind, Damage, JsonDocument};
use jiff::civil::{Date, date};

/// The most that common readers take.
const DECIMAL_DIGITS_MAX: u8 = 38;
/// Any two decimals within these have a common type.
const COMMON_DIGITS: (u8, u8) = (20, 18);
const MALFORMED: Damage = Damage::Malformed("value");

pub enum Builder {
    Int32(Int32Builder),
    Int64(Int64Builder),
    UInt64(UInt64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder),
    Date(Date32Builder),
    Time(TimestampMicrosecondBuilder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
    Labels(ListBuilder<StringBuilder>),
    Vector(ListBuilder<Float32Builder>),
}

/// Readers can join the types of one family without loss.
pub fn family(kind: &ColumnKind) -> String {
    let family = match (kind, Builder::new(kind)) {
        (&ColumnKind::Decimal { precision, scale }, Builder::Decimal(_))
            if precision.saturating_sub(scale) > COMMON_DIGITS.0 || scale > COMMON_DIGITS.1 =>
        {
            return format!("decimal of scale {scale}");
        }
        (ColumnKind::DateTime { .. }, _) => "datetime",
        (_, Builder::Int32(_) | Builder::Int64(_) | Builder::UInt64(_)) => "integer",
        (_, Builder::Float(_)) => "float",
        (_, Builder::Double(_)) => "double",
        (_, Builder::Decimal(_)) => "decimal",
        (_, Builder::Date(_)) => "date",
        (_, Builder::Time(_)) => "timestamp",
        (_, Builder::Text(_)) => "string",
        (_, Builder::Bytes(_)) => "binary",
        (_, Builder::Labels(_)) => "strings",
        (_, Builder::Vector(_)) => "floats",
    };
    family.to_owned()
}

macro_rules! with_each {
    ($builder:expr, $inner:ident => $body:expr) => {
        with_each!($builder, $inner => $body; Int32 Int64 UInt64 Float Double Decimal Date Time Text Bytes Labels Vector)
    };
    ($builder:expr, $inner:ident => $body:expr; $($variant:ident)*) => {
        match $builder { $(Builder::$variant($inner) => $body,)* }
    };
}

impl Builder {
    pub fn new(kind: &ColumnKind) -> Self {
        match *kind {
            ColumnKind::Integer { bytes: 8, unsigned: true } | ColumnKind::Bit { bits: 64.. } => {
                Self::UInt64(Default::default())
            }
            ColumnKind::Integer { bytes: 8, .. }
            | ColumnKind::Integer { bytes: 4, unsigned: true }
            | ColumnKind::Bit { bits: 32.. } => Self::Int64(Default::default()),
            ColumnKind::Integer { .. } | ColumnKind::Year | ColumnKind::Bit { .. } => Self::Int32(Default::default()),
            ColumnKind::Float => Self::Float(Default::default()),
            ColumnKind::Double => Self::Double(Default::default()),
            ColumnKind::Decimal { precision: precision @ ..=DECIMAL_DIGITS_MAX, scale } => {
                let builder = Decimal128Builder::new().with_precision_and_scale(precision.max(1), scale as i8);
                builder.map_or(Self::Text(Default::default()), Self::Decimal)
            }
            ColumnKind::Date => Self::Date(Default::default()),
            ColumnKind::DateTime { .. } => Self::Time(Default::default()),
            ColumnKind::Timestamp { .. } => Self::Time(TimestampMicrosecondBuilder::new().with_timezone("UTC")),
            ColumnKind::Binary { .. } | ColumnKind::Geometry => Self::Bytes(Default::default()),
            ColumnKind::Set { .. } => Self::Labels(Default::default()),
            ColumnKind::Vector => Self::Vector(Default::default()),
            ColumnKind::Decimal { .. }
            | ColumnKind::Time { .. }
            | ColumnKind::Text { .. }
            | ColumnKind::Enum { .. }
            | ColumnKind::Json
            | ColumnKind::Uuid
            | ColumnKind::Inet4
            | ColumnKind::Inet6 => Self::Text(Default::default()),
        }
    }

    #[inline]
    pub fn push_null(&mut self) {
        with_each!(self, builder => builder.append_null());
    }

    pub fn finish(&mut self) -> ArrayRef {
        with_each!(self, builder => Arc::new(builder.finish()))
    }

    /// False, with nothing pushed, if the type has no such value.
    #[inline]
    pub fn push(&mut self, kind: &ColumnKind, bytes: &[u8]) -> Result<bool, Damage> {
        let pushed = match self {
            Self::Int32(builder) => integer(bytes).map(|value| builder.append_value(value)),
            Self::Int64(builder) => integer(bytes).map(|value| builder.append_value(value)),
            Self::UInt64(builder) => integer(bytes).map(|value| builder.append_value(value)),
            Self::Decimal(builder) => integer(bytes).map(|value| builder.append_value(value)),
            Self::Date(builder) => days(bytes).map(|days| builder.append_value(days)),
            Self::Time(builder) => microseconds(bytes).map(|time| builder.append_value(time)),
            Self::Float(builder) => cdc_format::float_of(bytes).map(|value| builder.append_value(value)).map(Some)?,
            Self::Double(builder) => cdc_format::double_of(bytes).map(|value| builder.append_value(value)).map(Some)?,
            Self::Text(builder) => match kind {
                ColumnKind::Text { charset } => charset.decode(bytes),
                ColumnKind::Enum { labels } => Some(cdc_format::enum_label(labels, bytes)?.into()),
                ColumnKind::Json => str::from_utf8(JsonDocument::read(bytes)?.text).ok().map(Into::into),
                _ => Some(str::from_utf8(bytes).map_err(|_| MALFORMED)?.into()),
            }
            .map(|text| builder.append_value(text)),
            Self::Bytes(builder) => {
                builder.append_value(bytes);
                Some(())
            }
            Self::Labels(builder) => {
                let ColumnKind::Set { labels } = kind else { return Err(MALFORMED) };
                builder.append_value(cdc_format::set_labels(labels, bytes).map(Some));
                Some(())
            }
            Self::Vector(builder) => {
                builder.append_value(bytes.as_chunks().0.iter().map(|value| Some(f32::from_le_bytes(*value))));
                Some(())
            }
        };
        Ok(pushed.is_some())
    }
}

/// A decimal's point is passed over, which leaves its unscaled value.
#[inline]
fn integer<T: TryFrom<i128>>(text: &[u8]) -> Option<T> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    let append =
        |number: u128, digit: &u8| number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into());
    let magnitude = digits.iter().filter(|digit| **digit != b'.').try_fold(0, append)?;
    T::try_from(sign * i128::try_from(magnitude).ok()?).ok()
}

/// Since 1970. Readers would show the year 0 as 1 BC.
fn days(text: &[u8]) -> Option<i32> {
    let year = integer(text.get(..4)?).filter(|year| *year > 0)?;
    let day = Date::new(year, integer(text.get(5..7)?)?, integer(text.get(8..10)?)?).ok()?;
    Some((day.duration_since(date(1970, 1, 1)).as_hours() / 24) as i32)
}

fn microseconds(text: &[u8]) -> Option<i64> {
    let part = |at: usize| integer::<i64>(text.get(at..at + 2)?);
    let seconds = ((i64::from(days(text)?) * 24 + part(11)?) * 60 + part(14)?) * 60 + part(17)?;
    let fraction = text.get(20..).unwrap_or_default();
    Some(seconds * 1_000_000 + integer::<i64>(fraction)? * 10_i64.pow(6_u32.checked_sub(fraction.len() as u32)?))
}
