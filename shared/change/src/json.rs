//! The cell of a JSON column.
//!
//! MySQL's documents hold scalars that JSON text cannot tell apart: a DECIMAL from a double, a DATE from a string.
//! The cell is the text, which subscribers get as it is, and a list of those scalars, which otter needs.
//!
//! A source may log edits to a document without the document. That cell is a zero byte, which no document starts with,
//! and the edits. Whoever reads it as a document gets an error.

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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JsonEdit {
    pub path: String,
    pub action: JsonAction,
}

/// Each value is the cell of a [`JsonDocument`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum JsonAction {
    Replace(Vec<u8>),
    /// Adds a member, or an element before the one at the path.
    Insert(Vec<u8>),
    Remove,
}

impl JsonEdit {
    #[inline]
    pub fn are_in(cell: &[u8]) -> bool {
        cell.first() == Some(&0)
    }

    pub fn read_all(cell: &[u8]) -> Result<Vec<Self>, Damage> {
        postcard::from_bytes(cell.get(1..).unwrap_or_default()).map_err(|_| Damage::Malformed("JSON value"))
    }

    pub fn write_all(edits: &[Self], cell: &mut Vec<u8>) {
        postcard::to_extend(&(0_u8, edits), cell).expect("a vector takes any bytes");
    }
}

impl<'a> JsonDocument<'a> {
    pub fn read(cell: &'a [u8]) -> Result<Self, Damage> {
        if JsonEdit::are_in(cell) {
            return Err(Damage::JsonEdits);
        }
        postcard::from_bytes(cell).map_err(|_| Damage::Malformed("JSON value"))
    }

    pub fn write(&self, cell: &mut Vec<u8>) {
        postcard::to_extend(self, cell).expect("a vector takes any bytes");
    }
}
