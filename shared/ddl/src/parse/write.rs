//! Statements that change rows, read only as far as the tables that they may write.

use cdc_change::TableName;

use super::Parser;
use crate::{Result, Statement};

const WRITES: &[&str] = &["INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "WITH", "SELECT", "DO", "CALL", "("];
const MODIFIERS: &[&str] = &["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE"];

impl Parser<'_> {
    pub(super) fn write(&mut self) -> Option<Statement> {
        // MariaDB's ANALYZE runs the statement that it explains.
        let mut ahead = self.fork();
        if ahead.eat("ANALYZE") && ahead.eat("FORMAT =") {
            ahead.advance();
        }
        if !ahead.at_any(WRITES) {
            return None;
        }
        let mut bare = ahead.fork();
        let delete_all = bare.eat("DELETE FROM") && bare.table_name().is_ok() && bare.expect_end().is_ok();
        let mut tables = ahead.targets().unwrap_or_default();
        let mut seen = std::collections::HashSet::new();
        tables.retain(|table| seen.insert(table.clone()));
        Some(Statement::Write { tables, delete_all })
    }

    fn targets(&mut self) -> Result<Vec<TableName>> {
        if self.at("WITH") {
            while !self.at_any(&["UPDATE", "DELETE", "SELECT"]) {
                self.skip()?;
            }
        }
        if self.eat_any(&["INSERT", "REPLACE"]) {
            while self.eat_any(MODIFIERS) {}
            self.eat("INTO");
            Ok(vec![self.table_name()?])
        } else if self.eat("LOAD") {
            while !self.eat("INTO TABLE") {
                self.skip()?;
            }
            Ok(vec![self.table_name()?])
        } else if self.eat("UPDATE") {
            while self.eat_any(MODIFIERS) {}
            self.table_references("SET")
        } else if self.eat("DELETE") {
            // A target before FROM is named again after it.
            while !self.eat("FROM") {
                self.skip()?;
            }
            self.table_references("WHERE")
        } else {
            Ok(Vec::new())
        }
    }

    /// Every name in a place where a table could stand, up to the keyword `last`.
    fn table_references(&mut self, last: &str) -> Result<Vec<TableName>> {
        let mut tables = Vec::new();
        let mut table_may_follow = true;
        while !(self.at_end() || self.depth == 0 && self.at(last)) {
            // Index hints, as in `FOR JOIN (k)`, need no care: a name too many does no harm.
            if self.eat_any(&[",", "(", "JOIN", "STRAIGHT_JOIN", "USING", "{ OJ"]) {
                table_may_follow = true;
            } else if std::mem::take(&mut table_may_follow) && (self.at_name() || self.at(".")) {
                let mut starred = self.fork();
                let is_starred = starred.name().is_ok() && starred.at(". *");
                if is_starred { self.advance() } else { tables.push(self.table_name()?) }
            } else {
                self.advance();
            }
        }
        Ok(tables)
    }
}
