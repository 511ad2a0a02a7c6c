//! The cell of a JSON column.
//!
//! MySQL's documents hold scalars that JSON text cannot tell apart: a DECIMAL from a double, a DATE from a string.
//! The cell is the text, which subscribers get as it is, and a list of those scalars, which otter needs.

use serde::{Deserialize, Serialize};

use crate::Damage;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JsonDocument<'a> {
    /// Compact JSON in UTF-8.
    #[serde(with = "serde_bytes")]
    pub text: &'a [u8],
    /// The scalars that MySQL would not read back from `text` as they were.
    pub typed: Vec<TypedScalar>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypedScalar {
    /// A MySQL path, such as `$."price"[0]`.
    pub path: String,
    pub scalar_type: ScalarType,
    /// The value as MySQL prints it, without quotes. For `Opaque`, its bytes.
    pub value: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ScalarType {
    /// One that MySQL's JSON parser may round.
    Double,
    Decimal,
    /// One large enough to be read back as unsigned.
    Signed,
    /// One small enough to be read back as signed.
    Unsigned,
    Date,
    Time,
    DateTime,
    Timestamp,
    /// Bytes, with MySQL's code for their column type.
    Opaque(u8),
}

impl<'a> JsonDocument<'a> {
    pub fn read(cell: &'a [u8]) -> Result<Self, Damage> {
        postcard::from_bytes(cell).map_err(|_| Damage::Malformed("JSON value"))
    }

    pub fn write(&self, cell: &mut Vec<u8>) {
        postcard::to_io(self, cell).expect("a vector takes any bytes");
    }
}
