//! What a logged statement means to a reader of the log.

use std::ops::Range;

use cdc_change::{DdlEffect, TableName, hex};

use crate::{Result, Table, session::Server, syntax::Body};

#[derive(Debug, Clone, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a statement is matched at once, never kept in bulk")]
pub enum Statement {
    Begin,
    Commit,
    Rollback,
    /// The name is in lower case.
    Savepoint(String),
    /// The name is in lower case.
    RollbackTo(String),
    /// Every xid has the form `X'6162',X'',1`, with lower-case digits.
    XaStart(String),
    XaEnd,
    XaPrepare,
    XaCommit {
        xid: String,
        one_phase: bool,
    },
    XaRollback(String),
    /// Rows changed by a statement instead of row events, including a CREATE TABLE logged with its SELECT.
    Write {
        /// Every name that could be a target, or none if the text does not tell. What triggers, stored functions
        /// and views go on to write is not in the text.
        tables: Vec<TableName>,
        /// A bare `DELETE FROM t`, which servers log for MEMORY tables even in row format.
        delete_all: bool,
    },
    Ddl(Ddl),
    /// Known not to touch a base table's columns or rows.
    Other,
    /// Not understood at all, not even which tables it names. Holds the reason.
    Unreadable(String),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Ddl {
    pub effect: DdlEffect,
    /// Every table name with its bytes in the SQL, qualifier included, in the order written. A database
    /// statement's name has an empty `table`.
    pub names: Vec<(Range<usize>, TableName)>,
    /// The START TRANSACTION with which MySQL 8 ends a logged CREATE TABLE … SELECT.
    pub start_transaction: Option<Range<usize>>,
    pub if_not_exists: bool,
    /// DROP TABLE or DATABASE, TRUNCATE, CREATE OR REPLACE, DROP or TRUNCATE PARTITION.
    pub discards_rows: bool,
    /// DISCARD or IMPORT TABLESPACE: rows change with no trace in the log.
    pub swaps_tablespace: bool,
    /// The text is surely the server's own, so it must be run under [`crate::Session::as_printed`].
    pub printed_by_server: bool,
    pub(crate) if_exists: bool,
    pub(crate) server: Server,
    pub(crate) body: Result<Box<Body>>,
}

impl Ddl {
    /// `sql`, which this was read from, with each of its names spelt anew.
    pub fn respell(&self, sql: &[u8], spell: impl Fn(&TableName) -> String) -> Vec<u8> {
        let mut sql = sql.to_vec();
        let mut names = Vec::from_iter(&self.names);
        names.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
        for (range, name) in names {
            sql.splice(range.clone(), format!(" {} ", spell(name)).into_bytes());
        }
        sql
    }

    /// Whether this ALTER of `old` numbers its rows. The order of that depends on the engine, and without a key on chance.
    pub fn numbers_rows(&self, old: &Table) -> bool {
        let Ok(Body::Table(changes)) = self.body.as_deref() else { return false };
        let key = old.schema(&TableName::new("", "")).key;
        // A column that is the whole key has at most one zero to replace.
        let is_filled =
            |name: &String| old.column(name).is_some_and(|at| key == [at] || old.details[at].auto_increment);
        changes.columns.iter().any(|new| new.auto_increment && !new.replaces.as_ref().is_some_and(is_filled))
    }
}

/// The one spelling of an XA transaction's id, by which its commit is matched with its prepare.
pub fn xa_id(global: &[u8], branch: &[u8], format: u64) -> String {
    format!("X'{}',X'{}',{format}", hex(global), hex(branch))
}
