//! The parts of a DDL statement that bear on columns and keys, as they were written.

use std::ops::Range;

use cdc_change::{Charset, ColumnKind, TableName};

use crate::table::{Extent, ForeignKey, Period, Shape};

#[derive(Debug, Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a `Ddl` boxes it whole")]
pub enum Body {
    /// The effect says it all.
    Empty,
    Database(Option<Charset>),
    /// CREATE TABLE is read as additions to a table that has nothing.
    Table(Changes),
    /// MariaDB's CONVERT PARTITION … TO TABLE.
    PartitionToTable,
    /// MariaDB's CONVERT TABLE … TO PARTITION.
    TableToPartition,
}

/// A statement's clauses, by kind: servers do not apply them in the order written.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Changes {
    pub drops: Vec<Removal>,
    pub columns: Vec<ColumnDefinition>,
    pub column_edits: Vec<ColumnEdit>,
    pub keys: Vec<KeyDefinition>,
    pub key_renames: Vec<KeyRename>,
    pub checks: Vec<String>,
    pub period: Option<Period>,
    pub charset: Option<TableCharset>,
    pub convert_to: Option<TableCharset>,
    pub engine: Option<String>,
    pub system_versioned: Option<bool>,
    pub sequence: Option<bool>,
    /// ALGORITHM=COPY.
    pub copies: bool,
    /// Some clause makes the server write the definition again, even if nothing here changes.
    pub rewrites: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum TableCharset {
    Named(Charset),
    OfDatabase,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Removal {
    pub part: Part,
    pub name: String,
    pub if_exists: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part {
    Column,
    Index,
    ForeignKey,
    /// A check, a foreign key or a unique key.
    Constraint,
    Period,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ColumnDefinition {
    pub name: String,
    /// The old name, for CHANGE and MODIFY.
    pub replaces: Option<String>,
    /// IF NOT EXISTS on an addition, IF EXISTS on a replacement.
    pub conditional: bool,
    pub place: Option<Place>,
    pub data_type: DataType,
    pub charset: Option<Charset>,
    pub nullable: bool,
    pub said_not_null: bool,
    pub has_default: bool,
    pub auto_increment: bool,
    pub generated: Option<Generated>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Place {
    First,
    After(String),
}

#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Generated {
    Virtual,
    Stored,
    RowStart,
    RowEnd,
}

#[derive(Debug, Clone, PartialEq)]
pub enum DataType {
    /// Owes nothing to a character set.
    Fixed {
        kind: ColumnKind,
        declared: String,
    },
    String(Shape),
    /// TEXT(n) or BLOB(n): the smallest that holds so many characters.
    TextFor(u64),
    Members {
        set: bool,
        labels: Vec<Label>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Label {
    Text(String),
    /// Already in the column's character set.
    Bytes(Vec<u8>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct ColumnEdit {
    pub column: String,
    pub if_exists: bool,
    pub edit: Edit,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Edit {
    Rename(String),
    HasDefault(bool),
}

#[derive(Debug, Clone, PartialEq)]
pub struct KeyDefinition {
    pub kind: KeyKind,
    pub name: Option<String>,
    pub parts: Vec<KeyPart>,
    pub if_not_exists: bool,
    pub using_hash: bool,
    /// The last part names a period.
    pub without_overlaps: bool,
    /// From the end of the definition before this one to the comma or bracket after it. Only in CREATE TABLE.
    pub span: Range<usize>,
}

impl KeyDefinition {
    pub fn new(kind: KeyKind, name: Option<String>, parts: Vec<KeyPart>) -> Self {
        Self { kind, name, parts, if_not_exists: false, using_hash: false, without_overlaps: false, span: 0..0 }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum KeyKind {
    Primary,
    Unique,
    Plain,
    FullText,
    Spatial,
    Foreign(Reference),
}

#[derive(Debug, Clone, PartialEq)]
pub struct KeyPart {
    /// `None` for an expression.
    pub column: Option<String>,
    pub extent: Extent,
}

impl KeyPart {
    pub fn whole(column: &str) -> Self {
        Self { column: Some(column.to_owned()), extent: Extent::default() }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reference {
    pub constraint: Option<String>,
    pub makes_index: bool,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub acts_on_delete: bool,
    pub acts_on_update: bool,
    pub sets_null: bool,
}

impl Reference {
    pub fn foreign_key(&self, name: String, columns: Vec<String>) -> ForeignKey {
        let Self { parent, parent_columns, acts_on_delete, acts_on_update, sets_null, .. } = self.clone();
        ForeignKey { name, columns, parent, parent_columns, acts_on_delete, acts_on_update, sets_null }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct KeyRename {
    pub from: String,
    pub to: String,
    pub if_exists: bool,
}
