//! The change model that all three programs share, and its binary encoding.
//!
//! A topic is a chain of [`Batch`]es. A batch holds [`Entry`]s, an entry holds [`Row`]s, and a row holds one [`Cell`]
//! for each column of its [`TableSchema`]. Reading borrows from the batch all the way down.

mod batch;
mod charset;
mod ddl;
mod entry;
mod hex;
mod json;
mod name;
mod row;
mod schema;

pub use batch::{BATCH_BYTES_MAX, Batch, BatchBuilder, BatchId, Cursor, HEADER_BYTES, Header, StateChange};
pub use charset::Charset;
pub use ddl::{Ddl, DdlEffect, DdlSettings};
pub use entry::{Entry, Op, Rows, SchemaCache, SnapshotId, SnapshotStep, Transaction};
pub use hex::{hex, write_hex};
pub use json::{JsonAction, JsonDocument, JsonEdit, ScalarType, TypedScalar};
pub use name::{Pattern, Patterns, TableName};
pub use row::{Cell, Row, RowChange, RowWriter, number_from_cell};
pub use schema::{Column, ColumnKind, TableSchema};

/// Bytes that do not hold what they claim to.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("the bytes are not a batch")]
    NotABatch,
    #[error("the batch has format version {0}, which only a newer release reads")]
    NewerVersion(u16),
    #[error("the batch's checksum does not match its bytes")]
    Checksum,
    #[error("the batch holds a malformed {0}")]
    Malformed(&'static str),
    #[error(
        "the source logged edits to a JSON document without the document, which only a one-way sync can follow; \
         keep `binlog_row_image = FULL` wherever PARTIAL_JSON is on, and read on from a new snapshot"
    )]
    JsonEdits,
}
