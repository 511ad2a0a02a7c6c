//! A column's definition after its name.

use cdc_change::{Charset, ColumnKind, TableName};

use super::Parser;
use crate::{
    Result,
    lexer::Kind,
    syntax::{Changes, ColumnDefinition, DataType, Generated, KeyDefinition, KeyKind, KeyPart},
};

const IGNORED_FLAGS: &[&str] = &["VISIBLE", "INVISIBLE", "NOT SECONDARY", "WITHOUT SYSTEM VERSIONING", "ENABLE"];
const IGNORED_OPTIONS: &[&str] =
    &["COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID", "REF_SYSTEM_ID", "ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE"];

/// What a column's attributes say beyond the fields of its definition.
#[derive(Default)]
struct Attributes {
    said_null: bool,
    primary: bool,
    unique: bool,
    foreign: Option<KeyKind>,
}

impl Parser<'_> {
    /// Adds the column, and the keys that its attributes ask for, to `changes`.
    pub(super) fn column(
        &mut self,
        table: &TableName,
        name: String,
        conditional: bool,
        changes: &mut Changes,
    ) -> Result<()> {
        let serial = self.at("SERIAL");
        let (data_type, charset) = self.data_type()?;
        let mut column = ColumnDefinition {
            name,
            replaces: None,
            conditional,
            place: None,
            data_type,
            charset,
            nullable: !serial,
            said_not_null: false,
            has_default: false,
            auto_increment: serial,
            generated: None,
        };
        let mut attributes = Attributes { unique: serial, ..Attributes::default() };
        while self.value_attribute(&mut column, &mut attributes)?
            || self.charset_attribute(&mut column.charset)?
            || self.constraint_attribute(table, &mut attributes)?
            || self.other_attribute(changes)?
        {}
        self.imply_timestamp_default(&mut column, &attributes);
        column.nullable &= !attributes.primary;

        let unique = attributes.unique && !(attributes.primary && self.session.mariadb);
        let kinds =
            [attributes.primary.then_some(KeyKind::Primary), unique.then_some(KeyKind::Unique), attributes.foreign];
        for kind in kinds.into_iter().flatten() {
            let name = if let KeyKind::Foreign(reference) = &kind { reference.constraint.clone() } else { None };
            let key = KeyDefinition::new(kind, name, vec![KeyPart::whole(&column.name)]);
            changes.keys.push(KeyDefinition { if_not_exists: conditional, ..key });
        }
        changes.columns.push(column);
        Ok(())
    }

    fn imply_timestamp_default(&self, column: &mut ColumnDefinition, attributes: &Attributes) {
        let is_timestamp = matches!(column.data_type, DataType::Fixed { kind: ColumnKind::Timestamp { .. }, .. });
        let exempt = self.session.mariadb && column.generated.is_some();
        if is_timestamp && !self.session.explicit_defaults_for_timestamp && !exempt {
            column.nullable &= attributes.said_null;
            column.has_default |= !column.nullable && column.generated.is_none();
        }
    }

    fn value_attribute(&mut self, column: &mut ColumnDefinition, attributes: &mut Attributes) -> Result<bool> {
        if self.eat("NOT NULL") {
            (column.nullable, column.said_not_null) = (false, true);
        } else if self.eat("NULL") {
            (column.nullable, attributes.said_null) = (true, true);
        } else if self.eat("DEFAULT") {
            column.has_default = self.default_value()?;
        } else if self.eat("ON UPDATE") {
            self.default_value()?;
        } else if self.eat("AUTO_INCREMENT") {
            (column.auto_increment, column.nullable) = (true, false);
        } else if self.eat("SERIAL DEFAULT VALUE") {
            (column.auto_increment, column.nullable, attributes.unique) = (true, false, true);
        } else if self.eat_any(&["GENERATED ALWAYS AS", "AS"]) {
            let generated = self.generation()?;
            column.nullable &= matches!(generated, Generated::Virtual | Generated::Stored);
            column.generated = Some(generated);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn generation(&mut self) -> Result<Generated> {
        if self.eat("ROW START") {
            return Ok(Generated::RowStart);
        }
        if self.eat("ROW END") {
            return Ok(Generated::RowEnd);
        }
        self.skip_brackets()?;
        self.eat("VIRTUAL");
        Ok(if self.eat_any(&["STORED", "PERSISTENT"]) { Generated::Stored } else { Generated::Virtual })
    }

    fn charset_attribute(&mut self, charset: &mut Option<Charset>) -> Result<bool> {
        if self.eat_charset_keyword() || self.eat("COLLATE") {
            *charset = self.charset()?.or(*charset);
        } else if self.eat("ASCII") {
            *charset = Some(Charset::Latin1);
        } else if self.eat("UNICODE") {
            *charset = Some(Charset::Ucs2);
        } else if self.eat("BYTE") {
            *charset = Some(Charset::Binary);
        } else {
            // After a type, BINARY only picks a collation.
            return Ok(self.eat("BINARY"));
        }
        Ok(true)
    }

    fn constraint_attribute(&mut self, table: &TableName, attributes: &mut Attributes) -> Result<bool> {
        let is_constraint = self.eat("CONSTRAINT");
        let name = if is_constraint && !self.at_any(&["CHECK", "REFERENCES"]) { Some(self.name()?) } else { None };
        if self.eat("CHECK") {
            self.check()?;
        } else if self.eat("REFERENCES") {
            let reference = self.reference(table, name)?;
            // Older servers read it and do nothing.
            let server = self.session.server();
            if server.is_mysql_from(90000) || server.is_mariadb_from(100500) {
                attributes.foreign = Some(KeyKind::Foreign(reference));
            }
        } else if is_constraint {
            return self.expected("CHECK or REFERENCES");
        } else if self.eat_any(&["PRIMARY KEY", "KEY"]) {
            attributes.primary = true;
        } else if self.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
            attributes.unique = true;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn other_attribute(&mut self, changes: &mut Changes) -> Result<bool> {
        if self.eat("WITH SYSTEM VERSIONING") {
            changes.system_versioned.get_or_insert(true);
        } else if self.eat_any(IGNORED_OPTIONS) || self.eat("COMPRESSED =") {
            self.skip_option_value()?;
        } else if !self.eat_any(IGNORED_FLAGS) && !self.eat("COMPRESSED") {
            return self.engine_option();
        }
        Ok(true)
    }

    /// Passes over a value, which has no operator outside brackets. Tells whether it is other than NULL.
    pub(super) fn default_value(&mut self) -> Result<bool> {
        if self.eat_any(&["NULL", "\\ N"]) {
            return Ok(false);
        }
        while self.eat_any(&["-", "+", "@"]) {}
        if self.at("CASE") {
            return self.skip_nested("CASE", "END").map(|()| true);
        }
        if self.at("{") {
            return self.skip_nested("{", "}").map(|()| true);
        }
        if self.token.kind == Kind::Symbol {
            return self.skip_brackets().map(|()| true);
        }
        // A word is a function, a column, or the `DATE` or `_utf8mb4` before a literal.
        let is_word = self.at_name();
        self.skip()?;
        while self.eat(".") {
            self.skip()?;
        }
        if is_word && (self.at("(") || matches!(self.token.kind, Kind::Hex | Kind::Bits)) {
            self.skip()?;
        }
        while self.token.kind == Kind::Text {
            self.advance();
        }
        Ok(true)
    }

    fn skip_nested(&mut self, opening: &str, closing: &str) -> Result<()> {
        let mut open = 0;
        loop {
            open = open + usize::from(self.at(opening)) - usize::from(self.at(closing));
            self.skip()?;
            if open == 0 {
                return Ok(());
            }
        }
    }
}
