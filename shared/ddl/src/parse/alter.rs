//! ALTER TABLE, and CREATE INDEX and DROP INDEX, which are short for it.

use cdc_change::{DdlEffect, TableName};

use super::Parser;
use crate::{
    Ddl, Result, Statement,
    syntax::{Body, Changes, ColumnEdit, Edit, KeyDefinition, KeyKind, KeyRename, Part, Place, Removal, TableCharset},
    table::PRIMARY,
};

/// Clauses that run to the end of the statement, and change no column or key.
const PARTITION_CLAUSES: &[&str] = &[
    "PARTITION BY",
    "REMOVE PARTITIONING",
    "UPGRADE PARTITIONING",
    "ADD PARTITION",
    "ANALYZE PARTITION",
    "CHECK PARTITION",
    "COALESCE PARTITION",
    "OPTIMIZE PARTITION",
    "REBUILD PARTITION",
    "REORGANIZE PARTITION",
    "REPAIR PARTITION",
    "SECONDARY_LOAD",
    "SECONDARY_UNLOAD",
];

#[derive(Default)]
struct Alteration {
    changes: Changes,
    /// Takes the place of `changes`.
    conversion: Option<Body>,
    renamed_to: Option<TableName>,
    exchanged_with: Option<TableName>,
    discards_rows: bool,
    swaps_tablespace: bool,
}

impl Parser<'_> {
    pub(super) fn alter_table(&mut self) -> Result<Statement> {
        let if_exists = self.eat("IF EXISTS");
        let table = self.table_name()?;
        self.skip_wait();
        let mut alteration = Alteration::default();
        let mut outcome = Ok(());
        while !self.at_end() {
            if let Err(reason) = self.clause(&table, &mut alteration) {
                outcome = outcome.and(Err(reason));
                self.skip_clause(0);
                self.eat(")");
            }
            self.eat(",");
        }
        let Alteration { changes, conversion, renamed_to, exchanged_with, discards_rows, swaps_tablespace } =
            alteration;
        let body = outcome.and(self.expect_end()).map(|()| conversion.unwrap_or(Body::Table(changes)));
        let ddl = self.ddl(DdlEffect::AlterTable { table, renamed_to, exchanged_with }, body);
        Ok(Statement::Ddl(Ddl { if_exists, discards_rows, swaps_tablespace, ..ddl }))
    }

    pub(super) fn create_index(&mut self, replaces: bool) -> Result<Statement> {
        self.eat_any(&["ONLINE", "OFFLINE"]);
        let kind = self.index_kind().unwrap_or(KeyKind::Plain);
        self.expect("INDEX")?;
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = self.name()?;
        let mut key = KeyDefinition { if_not_exists, ..KeyDefinition::new(kind, Some(name.clone()), Vec::new()) };
        self.index_algorithm(&mut key);
        self.expect("ON")?;
        let table = self.table_name()?;
        let read = self.index_parts_and_options(&mut key).and_then(|()| self.index_statement_end());
        let drops = Vec::from_iter(replaces.then_some(Removal { part: Part::Index, name, if_exists: true }));
        Ok(self.index_statement(table, read.map(|()| Changes { drops, keys: vec![key], ..Changes::default() })))
    }

    pub(super) fn drop_index(&mut self) -> Result<Statement> {
        self.eat_any(&["ONLINE", "OFFLINE"]);
        self.expect("INDEX")?;
        let drops = vec![self.removal(Part::Index)?];
        self.expect("ON")?;
        let table = self.table_name()?;
        let read = self.index_statement_end();
        Ok(self.index_statement(table, read.map(|()| Changes { drops, ..Changes::default() })))
    }

    fn index_statement_end(&mut self) -> Result<()> {
        self.skip_wait();
        while self.eat_any(&["ALGORITHM", "LOCK"]) {
            self.skip_option_value()?;
        }
        self.expect_end()
    }

    fn index_statement(&mut self, table: TableName, changes: Result<Changes>) -> Statement {
        let effect = DdlEffect::AlterTable { table, renamed_to: None, exchanged_with: None };
        Statement::Ddl(self.ddl(effect, changes.map(Body::Table)))
    }

    fn clause(&mut self, table: &TableName, alteration: &mut Alteration) -> Result<()> {
        if self.partition_clause(alteration)? {
            while !self.at_end() {
                self.skip()?;
            }
            return Ok(());
        }
        let changes = &mut alteration.changes;
        changes.rewrites |= !self.at_any(&["ADD", "DROP", "RENAME", "ALGORITHM", "LOCK", "ENABLE", "DISABLE"]);
        if self.eat("ADD") {
            self.add(table, changes)?;
        } else if self.eat("DROP") {
            self.drop_part(changes)?;
        } else if self.at_any(&["CHANGE", "MODIFY"]) {
            self.replace_column(table, changes)?;
        } else if self.eat("ALTER") {
            self.alter_part(changes)?;
        } else if self.eat("RENAME") {
            self.rename(table, alteration)?;
        } else if self.eat("CONVERT TO") {
            self.convert(changes)?;
        } else if self.eat_any(&["ALGORITHM", "LOCK"]) {
            changes.copies |= self.at_any(&["COPY", "= COPY"]);
            self.skip_option_value()?;
        } else if self.eat("ORDER BY") {
            self.order()?;
        } else if !self.eat_any(&["FORCE", "ENABLE KEYS", "DISABLE KEYS", "WITH VALIDATION", "WITHOUT VALIDATION"]) {
            if !self.table_option(changes)? {
                return self.expected("a clause of ALTER TABLE");
            }
            while self.table_option(changes)? {}
        }
        if self.at_end() || self.at(",") || self.at_any(PARTITION_CLAUSES) { Ok(()) } else { self.expected("`,`") }
    }

    /// Reads what matters of a clause about partitions or tablespaces, if one is next.
    fn partition_clause(&mut self, alteration: &mut Alteration) -> Result<bool> {
        if self.eat_any(&["DROP PARTITION", "TRUNCATE PARTITION"]) {
            alteration.discards_rows = true;
        } else if self.eat_any(&["DISCARD", "IMPORT"]) {
            alteration.swaps_tablespace = true;
        } else if self.eat("EXCHANGE PARTITION") {
            self.name()?;
            self.expect("WITH TABLE")?;
            alteration.exchanged_with = Some(self.table_name()?);
        } else if self.eat("CONVERT PARTITION") {
            self.name()?;
            self.expect("TO TABLE")?;
            alteration.exchanged_with = Some(self.table_name()?);
            alteration.conversion = Some(Body::PartitionToTable);
        } else if self.eat("CONVERT TABLE") {
            alteration.exchanged_with = Some(self.table_name()?);
            alteration.conversion = Some(Body::TableToPartition);
        } else {
            return Ok(self.eat_any(PARTITION_CLAUSES));
        }
        Ok(true)
    }

    fn add(&mut self, table: &TableName, changes: &mut Changes) -> Result<()> {
        if self.eat("SYSTEM VERSIONING") {
            changes.system_versioned = Some(true);
            return Ok(());
        }
        if self.key_or_constraint(table, changes)? {
            return Ok(());
        }
        self.eat("COLUMN");
        let conditional = self.eat("IF NOT EXISTS");
        if self.at("(") {
            let (columns_before, keys_before) = (changes.columns.len(), changes.keys.len());
            self.definitions(table, changes)?;
            changes.columns[columns_before..].iter_mut().for_each(|column| column.conditional = conditional);
            changes.keys[keys_before..].iter_mut().for_each(|key| key.if_not_exists |= conditional);
            return Ok(());
        }
        let name = self.column_name()?;
        self.column(table, name, conditional, changes)?;
        self.place_last_column(None, changes)
    }

    fn replace_column(&mut self, table: &TableName, changes: &mut Changes) -> Result<()> {
        let renames = self.at("CHANGE");
        self.advance();
        self.eat("COLUMN");
        let conditional = self.eat("IF EXISTS");
        let old_name = self.column_name()?;
        let name = if renames { self.column_name()? } else { old_name.clone() };
        self.column(table, name, conditional, changes)?;
        self.place_last_column(Some(old_name), changes)
    }

    fn place_last_column(&mut self, replaces: Option<String>, changes: &mut Changes) -> Result<()> {
        let place = if self.eat("AFTER") {
            Some(Place::After(self.name()?))
        } else {
            self.eat("FIRST").then_some(Place::First)
        };
        if let Some(column) = changes.columns.last_mut() {
            (column.replaces, column.place) = (replaces, place);
        }
        Ok(())
    }

    fn drop_part(&mut self, changes: &mut Changes) -> Result<()> {
        if self.eat("SYSTEM VERSIONING") {
            changes.system_versioned = Some(false);
            return Ok(());
        }
        let removal = if self.eat("PRIMARY KEY") {
            Removal { part: Part::Index, name: PRIMARY.to_owned(), if_exists: false }
        } else if self.eat_any(&["INDEX", "KEY"]) {
            self.removal(Part::Index)?
        } else if self.eat("FOREIGN KEY") {
            self.removal(Part::ForeignKey)?
        } else if self.eat("CONSTRAINT") {
            self.removal(Part::Constraint)?
        } else if self.eat("CHECK") {
            return self.name().map(drop);
        } else if self.eat_any(&["PERIOD FOR", "PERIOD IF EXISTS FOR"]) {
            self.removal(Part::Period)?
        } else {
            self.eat("COLUMN");
            self.removal(Part::Column)?
        };
        self.eat_any(&["RESTRICT", "CASCADE"]);
        changes.drops.push(removal);
        Ok(())
    }

    fn removal(&mut self, part: Part) -> Result<Removal> {
        Ok(Removal { part, if_exists: self.eat("IF EXISTS"), name: self.column_name()? })
    }

    fn alter_part(&mut self, changes: &mut Changes) -> Result<()> {
        if self.eat_any(&["INDEX", "KEY", "CHECK", "CONSTRAINT"]) {
            self.eat("IF EXISTS");
            self.name()?;
            self.eat("NOT");
            self.eat_any(&["VISIBLE", "INVISIBLE", "IGNORED", "ENFORCED"]);
            return Ok(());
        }
        self.eat("COLUMN");
        let if_exists = self.eat("IF EXISTS");
        let column = self.column_name()?;
        if self.eat_any(&["SET VISIBLE", "SET INVISIBLE"]) {
            return Ok(());
        }
        let has_default = !self.eat("DROP DEFAULT") && {
            self.expect("SET DEFAULT")?;
            self.default_value()?
        };
        changes.column_edits.push(ColumnEdit { column, if_exists, edit: Edit::HasDefault(has_default) });
        Ok(())
    }

    fn rename(&mut self, table: &TableName, alteration: &mut Alteration) -> Result<()> {
        let of_column = self.eat("COLUMN");
        if !of_column && !self.eat_any(&["INDEX", "KEY"]) {
            self.eat_any(&["TO", "AS", "="]);
            let database = if self.session.database.is_empty() { &table.database } else { self.session.database };
            alteration.renamed_to = Some(self.table_name_in(database)?).filter(|name| name != table);
            return Ok(());
        }
        let if_exists = self.eat("IF EXISTS");
        let from = self.name()?;
        self.expect("TO")?;
        let to = self.name()?;
        if of_column {
            alteration.changes.column_edits.push(ColumnEdit { column: from, if_exists, edit: Edit::Rename(to) });
        } else {
            alteration.changes.key_renames.push(KeyRename { from, to, if_exists });
        }
        Ok(())
    }

    fn convert(&mut self, changes: &mut Changes) -> Result<()> {
        if !self.eat_charset_keyword() {
            return self.expected("CHARACTER SET");
        }
        let mut charset = self.charset()?;
        if self.eat("COLLATE") {
            charset = charset.or(self.charset()?);
        }
        if !self.session.mariadb && !self.session.server().is_mysql_from(80000) {
            changes.charset = None;
        }
        changes.convert_to = Some(charset.map_or(TableCharset::OfDatabase, TableCharset::Named));
        Ok(())
    }

    /// ORDER BY takes all the commas after it.
    fn order(&mut self) -> Result<()> {
        loop {
            self.column_name()?;
            self.eat_any(&["ASC", "DESC"]);
            if !self.eat(",") {
                return Ok(());
            }
        }
    }
}
