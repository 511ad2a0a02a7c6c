//! A schema change, with all that is needed to run it elsewhere.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{Charset, TableName};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ddl {
    /// The statement as it was logged, in `charset`.
    #[serde(with = "serde_bytes")]
    pub sql: Vec<u8>,
    pub charset: Charset,
    /// The connection's default database, or empty.
    pub database: String,
    pub effect: DdlEffect,
    pub settings: DdlSettings,
}

impl Ddl {
    /// The statement for people to read. A binary literal in it may be spoilt.
    pub fn text(&self) -> Cow<'_, str> {
        self.charset.decode_lossy(&self.sql)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum DdlEffect {
    CreateDatabase(String),
    AlterDatabase(String),
    DropDatabase(String),
    CreateTable {
        table: TableName,
        like: Option<TableName>,
    },
    /// Also CREATE INDEX and DROP INDEX.
    AlterTable {
        table: TableName,
        renamed_to: Option<TableName>,
        exchanged_with: Option<TableName>,
    },
    /// In the order in which the server ran them.
    RenameTables(Vec<(TableName, TableName)>),
    DropTables(Vec<TableName>),
    TruncateTable(TableName),
}

impl DdlEffect {
    /// The database, if the statement is about one.
    pub fn database(&self) -> Option<&str> {
        match self {
            Self::CreateDatabase(name) | Self::AlterDatabase(name) | Self::DropDatabase(name) => Some(name),
            _ => None,
        }
    }

    /// Every table name whose definition or rows the statement changes.
    pub fn tables(&self) -> Vec<&TableName> {
        match self {
            Self::CreateDatabase(_) | Self::AlterDatabase(_) | Self::DropDatabase(_) => Vec::new(),
            Self::CreateTable { table, .. } | Self::TruncateTable(table) => vec![table],
            Self::AlterTable { table, renamed_to, exchanged_with } => {
                [Some(table), renamed_to.as_ref(), exchanged_with.as_ref()].into_iter().flatten().collect()
            }
            Self::RenameTables(pairs) => pairs.iter().flat_map(|(from, to)| [from, to]).collect(),
            Self::DropTables(tables) => tables.iter().collect(),
        }
    }

    pub fn touches(&self, table: &TableName) -> bool {
        matches!(self, Self::DropDatabase(name) if *name == table.database) || self.tables().contains(&table)
    }

    pub fn is_covered_by(&self, patterns: &crate::Patterns) -> bool {
        self.database().is_some_and(|name| patterns.covers_database(name))
            || self.tables().into_iter().any(|table| patterns.covers(table))
    }
}

/// The source connection's settings. `None` means that the source did not log one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DdlSettings {
    pub mariadb: bool,
    /// Such as 80402.
    pub server_version: u32,
    pub lower_case_names: bool,
    /// When the statement began, in microseconds since 1970.
    pub time_us: i64,
    pub sql_mode: u64,
    /// Collation numbers of the client's character set, the connection and the server.
    pub collations: Option<[u16; 3]>,
    pub default_collation_for_utf8mb4: Option<u16>,
    pub explicit_defaults_for_timestamp: Option<bool>,
    pub auto_increment: Option<(u16, u16)>,
    /// The number of `lc_time_names`.
    pub locale: u16,
    pub time_zone: Option<String>,
    /// If `time_zone` is `SYSTEM`: the source's name for that zone, and its offset in seconds at `time_us`.
    pub system_zone: Option<(String, i32)>,
}
