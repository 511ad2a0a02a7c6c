//! The definitions of indexes, foreign keys, checks and periods.

use cdc_change::TableName;

use super::Parser;
use crate::{
    Result,
    syntax::{Changes, KeyDefinition, KeyKind, KeyPart, Reference},
    table::{Extent, Period},
};

const KEY_PARTS_MAX: usize = 64;

impl Parser<'_> {
    /// Reads a definition that is not a column's, if one is next.
    pub(super) fn key_or_constraint(&mut self, table: &TableName, changes: &mut Changes) -> Result<bool> {
        if self.eat_any(&["PERIOD FOR", "PERIOD IF NOT EXISTS FOR"]) {
            return self.period(changes).map(|()| true);
        }
        let is_constraint = self.eat("CONSTRAINT");
        let mut constraint = None;
        if is_constraint {
            self.eat("IF NOT EXISTS");
            if !self.at_any(&["PRIMARY", "UNIQUE", "FOREIGN", "CHECK"]) {
                constraint = Some(self.name()?);
            }
        }
        if self.eat("CHECK") {
            self.check()?;
            changes.checks.extend(constraint);
        } else if self.eat("FOREIGN KEY") {
            changes.keys.push(self.foreign_key(table, constraint)?);
        } else if self.eat("PRIMARY KEY") {
            changes.keys.push(KeyDefinition { name: None, ..self.index(KeyKind::Primary, None)? });
        } else if let Some(kind) = self.index_kind() {
            self.eat_any(&["INDEX", "KEY"]);
            changes.keys.push(self.index(kind, constraint)?);
        } else if self.eat_any(&["INDEX", "KEY"]) {
            changes.keys.push(self.index(KeyKind::Plain, None)?);
        } else {
            return if is_constraint { self.expected("a constraint") } else { Ok(false) };
        }
        Ok(true)
    }

    pub(super) fn check(&mut self) -> Result<()> {
        self.skip_brackets()?;
        self.eat_any(&["ENFORCED", "NOT ENFORCED"]);
        Ok(())
    }

    fn period(&mut self, changes: &mut Changes) -> Result<()> {
        let of_system = self.at("SYSTEM_TIME");
        let name = self.name()?;
        let Ok([start, end]) = <[String; 2]>::try_from(self.list(2, Self::name)?) else {
            return self.expected("a period of two columns");
        };
        if !of_system {
            changes.period = Some(Period { name, start, end });
        }
        Ok(())
    }

    pub(super) fn index_kind(&mut self) -> Option<KeyKind> {
        let kinds = [("UNIQUE", KeyKind::Unique), ("FULLTEXT", KeyKind::FullText), ("SPATIAL", KeyKind::Spatial)];
        kinds.into_iter().find_map(|(word, kind)| self.eat(word).then_some(kind))
    }

    fn index(&mut self, kind: KeyKind, constraint: Option<String>) -> Result<KeyDefinition> {
        let mut key = KeyDefinition::new(kind, constraint, Vec::new());
        key.if_not_exists = self.eat("IF NOT EXISTS");
        if !self.at_any(&["(", "USING"]) {
            // An empty name asks for an automatic one.
            key.name = Some(self.name()?).filter(|name| !name.is_empty()).or(key.name);
        }
        self.index_algorithm(&mut key);
        self.index_parts_and_options(&mut key)?;
        Ok(key)
    }

    pub(super) fn index_algorithm(&mut self, key: &mut KeyDefinition) -> bool {
        let found = self.eat_any(&["USING", "TYPE"]);
        if found {
            key.using_hash = self.at("HASH");
            self.advance();
        }
        found
    }

    pub(super) fn index_parts_and_options(&mut self, key: &mut KeyDefinition) -> Result<()> {
        key.parts = self.list(KEY_PARTS_MAX, |parser| {
            let part = parser.key_part()?;
            key.without_overlaps = parser.eat("WITHOUT OVERLAPS");
            Ok(part)
        })?;
        self.skip_wait();
        loop {
            if self.eat_any(&["COMMENT", "KEY_BLOCK_SIZE", "WITH PARSER", "ENGINE_ATTRIBUTE"])
                || self.eat("SECONDARY_ENGINE_ATTRIBUTE")
            {
                self.skip_option_value()?;
            } else if !(self.index_algorithm(key)
                || self.eat_any(&["VISIBLE", "INVISIBLE", "IGNORED", "NOT IGNORED"])
                || self.engine_option()?)
            {
                return Ok(());
            }
        }
    }

    fn key_part(&mut self) -> Result<KeyPart> {
        let column = if self.at("(") { self.skip().map(|()| None)? } else { Some(self.name()?) };
        let prefix = self.length()?;
        self.eat("ASC");
        // Older servers read DESC and ignore it.
        let server = self.session.server();
        let descending = self.eat("DESC") && (server.is_mysql_from(80000) || server.is_mariadb_from(100800));
        Ok(KeyPart { column, extent: Extent { prefix, descending } })
    }

    fn foreign_key(&mut self, table: &TableName, constraint: Option<String>) -> Result<KeyDefinition> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let index_name = if self.at("(") { None } else { Some(self.name()?) };
        let parts = self.list(KEY_PARTS_MAX, Self::key_part)?;
        self.expect("REFERENCES")?;
        let kind = KeyKind::Foreign(self.reference(table, constraint.clone())?);
        Ok(KeyDefinition { if_not_exists, ..KeyDefinition::new(kind, constraint.or(index_name), parts) })
    }

    /// What follows REFERENCES.
    pub(super) fn reference(&mut self, child: &TableName, constraint: Option<String>) -> Result<Reference> {
        let parent = self.table_name_in(&child.database)?;
        let parent_columns = if self.at("(") { self.list(KEY_PARTS_MAX, Self::name)? } else { Vec::new() };
        let mut reference = Reference {
            constraint,
            makes_index: true,
            parent,
            parent_columns,
            acts_on_delete: false,
            acts_on_update: false,
            sets_null: false,
        };
        loop {
            if self.eat("MATCH") {
                self.advance();
            } else if self.eat("ON DELETE") {
                reference.acts_on_delete = self.action(&mut reference.sets_null)?;
            } else if self.eat("ON UPDATE") {
                reference.acts_on_update = self.action(&mut reference.sets_null)?;
            } else {
                return Ok(reference);
            }
        }
    }

    fn action(&mut self, sets_null: &mut bool) -> Result<bool> {
        if self.eat("SET NULL") {
            *sets_null = true;
            Ok(true)
        } else if self.eat_any(&["CASCADE", "SET DEFAULT"]) {
            Ok(true)
        } else if self.eat_any(&["RESTRICT", "NO ACTION"]) {
            Ok(false)
        } else {
            self.expected("a foreign key's action")
        }
    }
}
