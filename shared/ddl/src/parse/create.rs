//! CREATE TABLE and CREATE SEQUENCE.

use std::ops::Range;

use cdc_change::{DdlEffect, TableName};

use super::Parser;
use crate::{
    Ddl, Result, Statement,
    syntax::{Body, Changes},
};

/// The table that MariaDB keeps a sequence in.
const SEQUENCE_COLUMNS: &[u8] = b"(next_not_cached_value BIGINT NOT NULL, minimum_value BIGINT NOT NULL,
    maximum_value BIGINT NOT NULL, start_value BIGINT NOT NULL, increment BIGINT NOT NULL,
    cache_size BIGINT UNSIGNED NOT NULL, cycle_option TINYINT UNSIGNED NOT NULL, cycle_count BIGINT NOT NULL)";

impl Parser<'_> {
    pub(super) fn create_table(&mut self, replaces: bool) -> Result<Statement> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let table = self.table_name()?;
        let (mut like, mut start_transaction) = (None, None);
        let body = if self.eat_any(&["LIKE", "( LIKE"]) {
            like = Some(self.table_name()?);
            self.eat(")");
            self.expect_end().map(|()| Body::Empty)
        } else if self.fork().has_query() {
            return Ok(Statement::Write { tables: vec![table], delete_all: false });
        } else {
            let mut changes = Changes::default();
            let definitions = self.definitions(&table, &mut changes);
            let options = self.create_options(&mut changes, &mut start_transaction);
            definitions.and(options).map(|()| Body::Table(changes))
        };
        let ddl = self.ddl(DdlEffect::CreateTable { table, like }, body);
        Ok(Statement::Ddl(Ddl { if_not_exists, start_transaction, discards_rows: replaces, ..ddl }))
    }

    pub(super) fn create_sequence(&mut self, replaces: bool) -> Result<Statement> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let table = self.table_name()?;
        let body = self.sequence(&table).map(Body::Table);
        let ddl = self.ddl(DdlEffect::CreateTable { table, like: None }, body);
        Ok(Statement::Ddl(Ddl { if_not_exists, discards_rows: replaces, ..ddl }))
    }

    fn sequence(&mut self, table: &TableName) -> Result<Changes> {
        let mut changes = Changes { sequence: Some(true), ..Changes::default() };
        Parser::new(SEQUENCE_COLUMNS, self.session).definitions(table, &mut changes)?;
        while !self.at_end() {
            if self.at("AS") {
                return Err("a sequence with a type of its own is not supported".to_owned());
            }
            if self.eat_any(&["START", "INCREMENT", "MINVALUE", "MAXVALUE", "CACHE"]) {
                continue;
            }
            if !self.table_option(&mut changes)? {
                self.skip()?;
            }
        }
        Ok(changes)
    }

    /// Whether a query fills the table. Its keywords are reserved, and no definition holds a subquery.
    fn has_query(&mut self) -> bool {
        let mut opens = true;
        while !self.at_end() {
            if self.at("SELECT") || opens && self.at_any(&["TABLE", "VALUES"]) {
                return true;
            }
            // In a partition's definition, VALUES is inside brackets and follows a name.
            let opened = self.at("(");
            self.advance();
            opens = opened || self.depth == 0;
        }
        false
    }

    /// The columns, keys and constraints in brackets.
    pub(super) fn definitions(&mut self, table: &TableName, changes: &mut Changes) -> Result<()> {
        self.expect("(")?;
        let depth = self.depth;
        let mut outcome = Ok(());
        let mut start = self.previous_end;
        loop {
            let keys_before = changes.keys.len();
            let read = match self.key_or_constraint(table, changes) {
                Ok(false) => self.column_name().and_then(|name| self.column(table, name, false, changes)),
                read => read.map(drop),
            };
            let read = read.and_then(|()| if self.at_any(&[",", ")"]) { Ok(()) } else { self.expected("`,` or `)`") });
            outcome = outcome.and(read);
            self.skip_clause(depth);
            let end = self.sql[..self.token.start].trim_ascii_end().len();
            changes.keys[keys_before..].iter_mut().for_each(|key| key.span = start..end);
            start = end;
            if !self.eat(",") {
                return outcome.and(self.expect(")"));
            }
        }
    }

    fn create_options(&mut self, changes: &mut Changes, start_transaction: &mut Option<Range<usize>>) -> Result<()> {
        let mut partitioned = false;
        while !self.at_end() {
            let start = self.token.start;
            if self.eat("START TRANSACTION") {
                *start_transaction = Some(start..self.previous_end);
            } else if partitioned || self.at("PARTITION BY") {
                partitioned = true;
                self.skip()?;
            } else if !self.eat(",") && !self.table_option(changes)? {
                return self.expected("a table option");
            }
        }
        self.expect_end()
    }
}
