//! Column types and their synonyms.

use cdc_change::{Charset, ColumnKind};

use super::Parser;
use crate::{
    Result, encoding,
    lexer::Kind,
    session::Mode,
    syntax::{DataType, Label},
    table::{Shape, TextSize},
};

const LABELS_MAX: usize = 65535;

/// MariaDB reads some type names as another database would. MySQL did so for MaxDB until 8.0.
#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Native,
    Oracle,
    MaxDb,
}

impl Parser<'_> {
    /// The type, and the character set that its name implies.
    pub(super) fn data_type(&mut self) -> Result<(DataType, Option<Charset>)> {
        let dialect = self.dialect()?;
        if !self.at_name() {
            return self.expected("a type");
        }
        let start = self.fork();
        let name = self.name()?.to_ascii_lowercase();
        if let Some(string) = self.string_type(&name)? {
            return Ok(string);
        }
        let fixed = match self.number_type(&name)? {
            None => self.other_type(&name, dialect)?,
            number => number,
        };
        match fixed {
            Some((kind, declared)) => Ok((DataType::Fixed { kind, declared }, None)),
            None => start.expected("a known type"),
        }
    }

    fn dialect(&mut self) -> Result<Dialect> {
        if self.token.kind == Kind::DottedWord || self.token.kind == Kind::QuotedName {
            let schema = self.name()?;
            self.expect(".")?;
            return match schema.as_str() {
                "mariadb_schema" => Ok(Dialect::Native),
                "oracle_schema" => Ok(Dialect::Oracle),
                "maxdb_schema" => Ok(Dialect::MaxDb),
                _ => self.expected("a type of a known schema"),
            };
        }
        Ok(if self.in_oracle_mode() {
            Dialect::Oracle
        } else if self.session.has(Mode::MaxDb) && !self.session.server().is_mysql_from(80000) {
            Dialect::MaxDb
        } else {
            Dialect::Native
        })
    }

    fn in_oracle_mode(&self) -> bool {
        self.session.has(Mode::Oracle) && self.session.server().is_mariadb_from(100300)
    }

    fn string_type(&mut self, name: &str) -> Result<Option<(DataType, Option<Charset>)>> {
        const BINARY: Option<Charset> = Some(Charset::Binary);
        const NATIONAL: Option<Charset> = Some(Charset::Utf8mb3);
        let text = |size| DataType::String(Shape::Text(size));
        Ok(Some(match name {
            "char" | "character" => (self.char_type()?, None),
            "nchar" => (self.char_type()?, NATIONAL),
            "national" => {
                self.eat_any(&["CHAR", "CHARACTER"]);
                (self.char_type()?, NATIONAL)
            }
            "binary" => (self.char_type()?, BINARY),
            "varchar" | "varcharacter" | "varchar2" => (self.varchar_type()?, None),
            "nvarchar" => (self.varchar_type()?, NATIONAL),
            "varbinary" | "raw" => (self.varchar_type()?, BINARY),
            "tinytext" => (text(TextSize::Tiny), None),
            "tinyblob" => (text(TextSize::Tiny), BINARY),
            "text" => (self.sized_text()?, None),
            "blob" if self.in_oracle_mode() && !self.at("(") => (text(TextSize::Long), BINARY),
            "blob" => (self.sized_text()?, BINARY),
            "mediumtext" => (text(TextSize::Medium), None),
            "mediumblob" => (text(TextSize::Medium), BINARY),
            "long" if self.eat("VARBINARY") => (text(TextSize::Medium), BINARY),
            "long" => {
                self.eat_any(&["VARCHAR", "VARCHARACTER", "CHAR VARYING", "CHARACTER VARYING"]);
                (text(TextSize::Medium), None)
            }
            "longtext" | "clob" => (text(TextSize::Long), None),
            "longblob" => (text(TextSize::Long), BINARY),
            "json" if self.session.mariadb => (text(TextSize::Long), Some(Charset::Utf8mb4)),
            "enum" | "set" => {
                (DataType::Members { set: name == "set", labels: self.list(LABELS_MAX, Self::label)? }, None)
            }
            _ => return Ok(None),
        }))
    }

    fn char_type(&mut self) -> Result<DataType> {
        if self.eat_any(&["VARYING", "VARCHAR", "VARCHARACTER"]) {
            return self.varchar_type();
        }
        Ok(DataType::String(Shape::Char(small(self.length()?.unwrap_or(1))?)))
    }

    fn varchar_type(&mut self) -> Result<DataType> {
        match self.length()? {
            Some(length) => Ok(DataType::String(Shape::Varchar(length))),
            None => self.expected("a length"),
        }
    }

    fn sized_text(&mut self) -> Result<DataType> {
        Ok(match self.length()? {
            Some(0) if !self.session.server().is_mysql_from(80000) => DataType::String(Shape::Text(TextSize::Plain)),
            None => DataType::String(Shape::Text(TextSize::Plain)),
            Some(length) => DataType::TextFor(length),
        })
    }

    fn label(&mut self) -> Result<Label> {
        let is_text = self.token.kind == Kind::Text && self.session.charset != Charset::Binary;
        let start = self.fork();
        let bytes = self.literal()?;
        if !is_text {
            return Ok(Label::Bytes(bytes));
        }
        match encoding::decode(self.session.charset, &bytes) {
            Some(text) => Ok(Label::Text(text)),
            None => start.expected(&format!("a label in {}", self.session.charset.name())),
        }
    }

    fn number_type(&mut self, name: &str) -> Result<Option<(ColumnKind, String)>> {
        Ok(Some(match name {
            "bool" | "boolean" => (ColumnKind::Integer { bytes: 1, unsigned: false }, "tinyint(1)".to_owned()),
            "serial" => (ColumnKind::Integer { bytes: 8, unsigned: true }, "bigint unsigned".to_owned()),
            "tinyint" | "int1" => self.integer("tinyint", 1, 3)?,
            "smallint" | "int2" => self.integer("smallint", 2, 5)?,
            "mediumint" | "middleint" | "int3" => self.integer("mediumint", 3, 8)?,
            "int" | "integer" | "int4" => self.integer("int", 4, 10)?,
            "bigint" | "int8" => self.integer("bigint", 8, 20)?,
            "float" | "float4" => self.floating(false)?,
            "real" => self.floating(!self.session.has(Mode::RealAsFloat))?,
            "double" | "float8" => {
                self.eat("PRECISION");
                self.floating(true)?
            }
            "number" if !self.at("(") => self.floating(true)?,
            "decimal" | "dec" | "numeric" | "fixed" | "number" => {
                let (precision, scale) = match self.digits()? {
                    None | Some((0, None | Some(0))) => (10, 0),
                    Some((precision, scale)) => (precision, scale.unwrap_or(0)),
                };
                (ColumnKind::Decimal { precision, scale }, format!("decimal({precision},{scale}){}", self.sign()))
            }
            _ => return Ok(None),
        }))
    }

    fn integer(&mut self, name: &str, bytes: u8, digits_max: u64) -> Result<(ColumnKind, String)> {
        let width = self.length()?.filter(|&width| width > 0);
        let sign = self.sign();
        // MySQL 8 prints a width only where it still means something.
        let declared = match width {
            _ if sign.ends_with("zerofill") => format!("{name}({}){sign}", width.unwrap_or(digits_max)),
            Some(1) if bytes == 1 && sign.is_empty() => format!("{name}(1)"),
            _ => format!("{name}{sign}"),
        };
        Ok((ColumnKind::Integer { bytes, unsigned: !sign.is_empty() }, declared))
    }

    fn floating(&mut self, double: bool) -> Result<(ColumnKind, String)> {
        const FLOAT_BITS_MAX: u8 = 24;
        let (double, digits) = match self.digits()? {
            None => (double, String::new()),
            Some((bits, None)) => (double || bits > FLOAT_BITS_MAX, String::new()),
            Some((precision, Some(scale))) => (double, format!("({precision},{scale})")),
        };
        let (kind, name) = if double { (ColumnKind::Double, "double") } else { (ColumnKind::Float, "float") };
        Ok((kind, format!("{name}{digits}{}", self.sign())))
    }

    /// `(precision)` or `(precision, scale)`, if either is there.
    fn digits(&mut self) -> Result<Option<(u8, Option<u8>)>> {
        if !self.at("(") {
            return Ok(None);
        }
        let numbers = self.list(2, |parser| small(parser.number()?))?;
        Ok(numbers.first().map(|&precision| (precision, numbers.get(1).copied())))
    }

    /// What the declared type ends with.
    fn sign(&mut self) -> &'static str {
        let mut sign = "";
        loop {
            if self.eat("ZEROFILL") {
                sign = " unsigned zerofill";
            } else if self.eat("UNSIGNED") {
                sign = sign.max(" unsigned");
            } else if !self.eat("SIGNED") {
                return sign;
            }
        }
    }

    fn other_type(&mut self, name: &str, dialect: Dialect) -> Result<Option<(ColumnKind, String)>> {
        let plain = |kind| (kind, name.to_owned());
        Ok(Some(match name {
            "bit" => {
                let bits = small(self.length()?.unwrap_or(1).max(1))?;
                (ColumnKind::Bit { bits }, format!("bit({bits})"))
            }
            "year" | "sql_tsi_year" => {
                let two_digits = self.length()? == Some(2) && !self.session.server().is_mysql_from(50606);
                self.sign();
                (ColumnKind::Year, if two_digits { "year(2)" } else { "year" }.to_owned())
            }
            "date" if dialect == Dialect::Oracle => {
                self.clock("datetime", |fraction| ColumnKind::DateTime { fraction })?
            }
            "date" => plain(ColumnKind::Date),
            "time" => self.clock(name, |fraction| ColumnKind::Time { fraction })?,
            "timestamp" if dialect != Dialect::MaxDb => {
                self.clock(name, |fraction| ColumnKind::Timestamp { fraction })?
            }
            "datetime" | "timestamp" => self.clock("datetime", |fraction| ColumnKind::DateTime { fraction })?,
            "json" => plain(ColumnKind::Json),
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon" => {
                plain(ColumnKind::Geometry)
            }
            "geometrycollection" | "geomcollection" => (ColumnKind::Geometry, "geomcollection".to_owned()),
            "vector" => (ColumnKind::Vector, format!("vector({})", self.length()?.unwrap_or(2048))),
            "uuid" => plain(ColumnKind::Uuid),
            "inet4" => plain(ColumnKind::Inet4),
            "inet6" => plain(ColumnKind::Inet6),
            _ => return Ok(None),
        }))
    }

    fn clock(&mut self, name: &str, kind: fn(u8) -> ColumnKind) -> Result<(ColumnKind, String)> {
        match self.length()?.unwrap_or(0) {
            0 => Ok((kind(0), name.to_owned())),
            fraction @ 1..=6 => Ok((kind(fraction as u8), format!("{name}({fraction})"))),
            fraction => Err(format!("{name} cannot have {fraction} digits after the point")),
        }
    }
}

fn small(number: u64) -> Result<u8> {
    u8::try_from(number).map_err(|_| format!("{number} is too large for its type"))
}
