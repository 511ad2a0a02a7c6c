//! Tells statements apart by their first words, and hands each to its reader.

mod alter;
mod column;
mod create;
mod cursor;
mod data_type;
mod database;
mod key;
mod options;
mod settings;
mod transaction;
mod write;

use cdc_change::DdlEffect;
use cursor::Parser;

use crate::{Ddl, Result, Session, Statement, syntax::Body};

/// What CREATE, ALTER and DROP can make that is no base table, or the words that only such things begin with.
const OTHER_OBJECTS: &[&str] = &[
    "AGGREGATE",
    "ALGORITHM",
    "DEFINER",
    "EVENT",
    "FUNCTION",
    "INSTANCE",
    "JSON",
    "LIBRARY",
    "LOGFILE",
    "PACKAGE",
    "PROCEDURE",
    "RESOURCE GROUP",
    "ROLE",
    "SERVER",
    "SPATIAL REFERENCE",
    "SQL SECURITY",
    "TABLESPACE",
    "TEMPORARY",
    "TRIGGER",
    "UNDO TABLESPACE",
    "USER",
    "VIEW",
];

const OTHER_STATEMENTS: &[&str] = &[
    "ANALYZE",
    "FLUSH",
    "GRANT",
    "INSTALL",
    "OPTIMIZE",
    "RELEASE SAVEPOINT",
    "RENAME USER",
    "REPAIR",
    "REVOKE",
    "SET DEFAULT ROLE",
    "SET PASSWORD",
    "UNINSTALL",
];

/// Reads one statement, in time linear in its length.
pub fn parse(sql: &[u8], session: &Session) -> Statement {
    match read(sql, session) {
        (Statement::Ddl(mut ddl), true) => {
            settings::doubt_hidden_mode(&mut ddl, sql, session);
            Statement::Ddl(ddl)
        }
        (statement, _) => settings::reread_printed(statement, sql, session),
    }
}

/// Also tells whether the statement has an `sql_mode` of its own.
fn read(sql: &[u8], session: &Session) -> (Statement, bool) {
    let mut parser = Parser::new(sql, session);
    let sets_mode = parser.statement_settings();
    let statement = sets_mode.clone().and_then(|_| parser.statement());
    (statement.unwrap_or_else(Statement::Unreadable), sets_mode == Ok(true))
}

impl Parser<'_> {
    /// Passes over MariaDB's SET STATEMENT … FOR, and tells whether it sets `sql_mode`.
    fn statement_settings(&mut self) -> Result<bool> {
        let mut sets_mode = false;
        while self.eat("SET STATEMENT") {
            while !self.eat("FOR") {
                sets_mode |= self.fork().name().is_ok_and(|name| name.eq_ignore_ascii_case("sql_mode"));
                self.skip()?;
            }
        }
        Ok(sets_mode)
    }

    fn statement(&mut self) -> Result<Statement> {
        if let Some(statement) = self.transaction()? {
            Ok(statement)
        } else if let Some(statement) = self.write() {
            Ok(statement)
        } else if self.at_end() {
            self.expect_end().map(|()| Statement::Other)
        } else if self.at_any(OTHER_STATEMENTS) {
            Ok(Statement::Other)
        } else if self.eat("CREATE") {
            self.create()
        } else if self.eat("ALTER") {
            self.alter()
        } else if self.eat("DROP") {
            self.drop()
        } else if self.eat_any(&["RENAME TABLE", "RENAME TABLES"]) {
            self.rename_tables()
        } else if self.eat("TRUNCATE") {
            self.truncate()
        } else {
            self.expected("a known statement")
        }
    }

    fn create(&mut self) -> Result<Statement> {
        let replaces = self.eat("OR REPLACE");
        if self.at_any(OTHER_OBJECTS) {
            Ok(Statement::Other)
        } else if self.eat("TABLE") {
            self.create_table(replaces)
        } else if self.eat("SEQUENCE") {
            self.create_sequence(replaces)
        } else if self.eat_any(&["DATABASE", "SCHEMA"]) {
            self.create_database(replaces)
        } else {
            self.create_index(replaces)
        }
    }

    fn alter(&mut self) -> Result<Statement> {
        if self.at_any(OTHER_OBJECTS) || self.at("SEQUENCE") {
            return Ok(Statement::Other);
        }
        if self.eat_any(&["DATABASE", "SCHEMA"]) {
            return self.alter_database();
        }
        while self.eat_any(&["ONLINE", "OFFLINE", "IGNORE"]) {}
        self.expect("TABLE")?;
        self.alter_table()
    }

    fn drop(&mut self) -> Result<Statement> {
        if self.at_any(OTHER_OBJECTS) {
            return Ok(Statement::Other);
        }
        if self.eat_any(&["DATABASE", "SCHEMA"]) {
            return self.drop_database();
        }
        if !self.eat_any(&["TABLE", "TABLES", "SEQUENCE"]) {
            return self.drop_index();
        }
        self.eat("IF EXISTS");
        let mut tables = vec![self.table_name()?];
        while self.eat(",") {
            tables.push(self.table_name()?);
        }
        self.skip_wait();
        self.eat_any(&["RESTRICT", "CASCADE"]);
        self.expect_end()?;
        Ok(Statement::Ddl(Ddl { discards_rows: true, ..self.ddl(DdlEffect::DropTables(tables), Ok(Body::Empty)) }))
    }

    fn rename_tables(&mut self) -> Result<Statement> {
        let if_exists = self.eat("IF EXISTS");
        let mut pairs = Vec::new();
        while pairs.is_empty() || self.eat(",") {
            let from = self.table_name()?;
            self.skip_wait();
            self.expect("TO")?;
            pairs.push((from, self.table_name()?));
        }
        self.expect_end()?;
        Ok(Statement::Ddl(Ddl { if_exists, ..self.ddl(DdlEffect::RenameTables(pairs), Ok(Body::Empty)) }))
    }

    fn truncate(&mut self) -> Result<Statement> {
        self.eat("TABLE");
        let effect = DdlEffect::TruncateTable(self.table_name()?);
        self.skip_wait();
        self.eat_any(&["DROP STORAGE", "REUSE STORAGE"]);
        self.expect_end()?;
        Ok(Statement::Ddl(Ddl { discards_rows: true, ..self.ddl(effect, Ok(Body::Empty)) }))
    }

    fn ddl(&mut self, effect: DdlEffect, body: Result<Body>) -> Ddl {
        Ddl {
            effect,
            names: std::mem::take(&mut self.names),
            start_transaction: None,
            if_not_exists: false,
            discards_rows: false,
            swaps_tablespace: false,
            printed_by_server: false,
            if_exists: false,
            server: self.session.server(),
            body: body.map(Box::new),
        }
    }

    /// After a clause that could not be read, moves on to the next, which may still name a table.
    fn skip_clause(&mut self, depth: usize) {
        while !(self.at_end() || self.depth <= depth && self.at_any(&[",", ")"])) {
            self.advance();
        }
    }
}
