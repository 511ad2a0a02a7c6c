//! What is known of one table. It is stored as JSON.

use cdc_change::{Charset, Column, ColumnKind, DdlEffect, TableName, TableSchema};
use serde::{Deserialize, Serialize};

use crate::{
    Session, Statement, encoding, follow,
    syntax::{Body, Changes, Generated},
};

pub(crate) const PRIMARY: &str = "PRIMARY";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// With the invisible columns, but not those that the server adds for itself: see [`Index::hashed`],
    /// [`Index::columns`] and [`Self::system_versioned`].
    pub columns: Vec<Column>,
    /// In the server's order.
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    /// In lower case; empty if no statement named it.
    pub engine: String,
    /// Unless the table declares them, the server adds the columns `row_start` and `row_end`.
    pub system_versioned: bool,
    pub sequence: bool,
    /// The default for new columns.
    pub charset: Charset,
    /// One for each column.
    pub(crate) details: Vec<Detail>,
    /// The names given to checks, which DROP CONSTRAINT may mean instead of a key's.
    pub(crate) checks: Vec<String>,
    pub(crate) period: Option<Period>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub primary: bool,
    pub unique: bool,
    /// `None` for an expression, which MySQL keeps in a hidden column.
    pub columns: Vec<Option<String>>,
    pub has_prefix: bool,
    /// A unique key that MariaDB enforces through a hidden column of hashes.
    pub hashed: bool,
    /// One for each column.
    pub(crate) extents: Vec<Extent>,
    pub(crate) role: Role,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: TableName,
    /// Empty if the statement left them to a parent that is unknown.
    pub parent_columns: Vec<String>,
    /// ON DELETE is CASCADE, SET NULL or SET DEFAULT.
    pub acts_on_delete: bool,
    /// ON UPDATE is CASCADE, SET NULL or SET DEFAULT.
    pub acts_on_update: bool,
    /// One of those actions is SET NULL.
    pub sets_null: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    Declared,
    FullText,
    Spatial,
    /// Made by the server for a foreign key, and dropped by it once another index serves.
    ForForeignKey,
    /// SHOW CREATE TABLE does not tell whether it was declared or made for its foreign key.
    Either,
}

/// How an index holds one column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    /// In characters.
    pub prefix: Option<u64>,

    pub descending: bool,
}

/// What later statements depend on in a column, beyond what its rows mean.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Detail {
    pub has_default: bool,
    pub auto_increment: bool,
    pub generated: Option<Generated>,
    /// Of a string, an ENUM or a SET.
    pub charset: Option<Charset>,
    pub shape: Option<Shape>,
}

/// A string type apart from its character set. Lengths are in characters.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Shape {
    Char(u8),
    Varchar(u64),
    Text(TextSize),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum TextSize {
    Tiny,
    Plain,
    Medium,
    Long,
}

/// MariaDB's application-time period.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Period {
    pub name: String,
    pub start: String,
    pub end: String,
}

impl Table {
    /// Reads SHOW CREATE TABLE's output under `sql_mode=''` in utf8mb4. `session.database` is the table's.
    ///
    /// The servers print `?` for a character beyond U+FFFF in an ENUM or SET label, and so it is read: see
    /// [`Self::labels_may_be_spoilt`].
    pub fn from_create(sql: &[u8], session: &Session) -> Result<Table, String> {
        let (name, changes) = printed_definition(sql, session)?;
        follow::printed(&name, &changes, session.server())
    }

    /// The primary key, or else the first unique key of whole, stored columns that are NOT NULL.
    pub fn key_index(&self) -> Option<&Index> {
        let primary = self.indexes.iter().find(|index| index.primary && self.positions(index).is_some());
        let identifies = |&column: &usize| {
            !self.columns[column].nullable && self.detail(column).is_some_and(|detail| !detail.is_virtual())
        };
        let mut whole_keys = self.indexes.iter().filter(|index| index.unique && !index.has_prefix);
        primary.or_else(|| whole_keys.find(|index| self.positions(index).is_some_and(|key| key.iter().all(identifies))))
    }

    pub fn schema(&self, name: &TableName) -> TableSchema {
        let key = self.key_index().and_then(|index| self.positions(index)).unwrap_or_default();
        TableSchema { name: name.clone(), columns: self.columns.clone(), key }
    }

    /// Column names ignore case.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| same_name(&column.name, name))
    }

    /// Whether the column has a DEFAULT, can be NULL, or is AUTO_INCREMENT.
    pub fn has_default(&self, column: usize) -> bool {
        self.columns.get(column).is_some_and(|column| column.nullable)
            || self.detail(column).is_some_and(|detail| detail.has_default || detail.auto_increment)
    }

    pub fn has_auto_increment(&self) -> bool {
        self.details.iter().any(|detail| detail.auto_increment)
    }

    /// Whether it is system-versioned with columns of its own for the period.
    pub fn declares_system_time(&self) -> bool {
        self.details.iter().any(|detail| detail.generated == Some(Generated::RowEnd))
    }

    /// Whether its writes outlive a rollback.
    pub fn lacks_transactions(&self) -> bool {
        matches!(self.engine.as_str(), "myisam" | "mrg_myisam" | "aria" | "memory" | "csv" | "archive" | "blackhole")
    }

    /// Whether a `?` in the column's labels could stand for a character that SHOW CREATE TABLE cannot print.
    pub fn labels_may_be_spoilt(&self, column: usize) -> bool {
        let Some(ColumnKind::Enum { labels } | ColumnKind::Set { labels }) = self.columns.get(column).map(|c| &c.kind)
        else {
            return false;
        };
        let charset = self.detail(column).and_then(|detail| detail.charset);
        charset.is_some_and(|charset| encoding::holds(charset, char::MAX))
            && labels.iter().any(|label| label.contains('?'))
    }

    pub(crate) fn detail(&self, column: usize) -> Option<&Detail> {
        self.details.get(column)
    }

    pub(crate) fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| same_name(&index.name, name))
    }

    pub(crate) fn foreign_key(&self, name: &str) -> Option<&ForeignKey> {
        self.foreign_keys.iter().find(|key| same_name(&key.name, name))
    }

    /// The other engines read a foreign key, make its index, and forget it.
    pub(crate) fn keeps_foreign_keys(&self) -> bool {
        matches!(self.engine.as_str(), "" | "innodb" | "ndbcluster")
    }

    fn positions(&self, index: &Index) -> Option<Vec<usize>> {
        index.columns.iter().map(|name| self.column(name.as_ref()?)).collect()
    }
}

impl Index {
    /// For each column, whether the index holds it in descending order.
    pub fn descending(&self) -> Vec<bool> {
        self.extents.iter().map(|extent| extent.descending).collect()
    }
}

impl Detail {
    pub fn is_virtual(&self) -> bool {
        self.generated == Some(Generated::Virtual)
    }
}

pub(crate) fn printed_definition(sql: &[u8], session: &Session) -> crate::Result<(TableName, Changes)> {
    // What is printed is complete: no setting adds to it.
    let session = Session { explicit_defaults_for_timestamp: true, ..session.as_printed() };
    match crate::parse(sql, &session) {
        Statement::Ddl(ddl) => match (ddl.effect, *ddl.body?) {
            (DdlEffect::CreateTable { table, .. }, Body::Table(changes)) => Some((table, changes)),
            _ => None,
        },
        Statement::Unreadable(reason) => return Err(reason),
        _ => None,
    }
    .ok_or_else(|| "the statement does not define a base table".to_owned())
}

/// As the server compares the names of columns and keys: by case, one character at a time, but not by accent.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    a.chars().map(lower).eq(b.chars().map(lower))
}

pub(crate) fn lower_case(name: &str) -> String {
    name.chars().map(lower).collect()
}

fn lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}
