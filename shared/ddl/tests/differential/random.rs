//! Seeded DDL over so few names that clauses often meet. The server refuses much of it.

use cdc_change::TableName;
use cdc_ddl::{Catalog, Table};
use fastrand::Rng;
use integration::Flavor;

const TABLES: &str = "t|u|e.t";
const COLUMNS: &str = "a|b|c|f|g|h|A|`B`|`é x`|first|1st";
const INDEXES: &str = "a|b|a_2|k|K|m";
const CHARSETS: &str = "latin1|utf8|utf8mb4|gbk|ascii";
const PLAIN_TYPES: &str = "INT|INT|INT|INT|INT|INT|INT|INT|INT|\
    INTEGER(4)|BIGINT UNSIGNED|TINYINT(1)|BOOL|MEDIUMINT ZEROFILL|\
    SMALLINT(3) SIGNED|FLOAT(30)|REAL|DOUBLE PRECISION(8,2)|DEC|NUMERIC(12,3) UNSIGNED|BIT(9)|YEAR|DATE|TIME(3)|\
    DATETIME(6)|TIMESTAMP|TIMESTAMP(2)|BINARY(4)|VARBINARY(9)|BLOB(300)|LONG VARBINARY|NCHAR(5)|JSON|POINT";
const TEXT_TYPES: &str = "CHAR|CHAR(3)|CHAR(9)|VARCHAR(3)|VARCHAR(9)|VARCHAR(9)|VARCHAR(900)|TINYTEXT|TEXT|TEXT(100)|\
    MEDIUMTEXT|LONG|ENUM('1','b ','it''s')|SET('1','\\\\')";

pub struct Generator {
    rng: Rng,
    flavor: Flavor,
    /// What the table being changed has, so that most names are found.
    columns: Vec<String>,
    indexes: Vec<String>,
    foreign_keys: Vec<String>,
}

impl Generator {
    pub fn new(seed: u64, flavor: Flavor) -> Self {
        Self { rng: Rng::with_seed(seed), flavor, columns: Vec::new(), indexes: Vec::new(), foreign_keys: Vec::new() }
    }

    pub fn statement(&mut self, catalog: &Catalog) -> String {
        let table = self.pick(TABLES);
        let (database, name) = table.split_once('.').unwrap_or(("d", &table));
        let known = catalog.tables.get(&TableName::new(database, name));
        self.look_at(known);
        let other = self.pick(TABLES);
        let pattern = match (known, self.rng.u8(..40)) {
            (None, 0..5) => format!("CREATE TABLE {table} LIKE {other}"),
            (None, 5..10) => format!("RENAME TABLE {other} TO {table}"),
            (None, 10..13) => format!("ALTER TABLE {other} RENAME {table}"),
            (None, _) => self.create(&table),
            (_, 0..3) => format!("DROP TABLE {table}"),
            (_, 3) => format!("RENAME TABLE {table} TO hop, {other} TO {table}, hop TO {other}"),
            (_, 4) => format!("ALTER DATABASE {database} CHARSET <charset>"),
            (_, 5) => format!("SET explicit_defaults_for_timestamp={}", self.rng.u8(..2)),
            (_, 6) => format!("CREATE {} INDEX <new?> <index+> ON {table} (<parts>)", self.pick("|UNIQUE")),
            (_, 7) => format!("DROP INDEX <old?> <index> ON {table}"),
            (Some(known), 8) if !known.indexes.iter().any(|index| index.hashed) => {
                format!("ALTER TABLE {table} DROP CONSTRAINT {}", self.pick("<index>|<foreign>"))
            }
            _ => format!("ALTER TABLE {table} {}", self.some(1..4, Self::clause)),
        };
        self.expand(&pattern)
    }

    fn look_at(&mut self, table: Option<&Table>) {
        let quoted = |name: &String| format!("`{name}`");
        self.columns = table.iter().flat_map(|table| &table.columns).map(|column| quoted(&column.name)).collect();
        self.indexes = table.iter().flat_map(|table| &table.indexes).map(|index| quoted(&index.name)).collect();
        self.foreign_keys = table.iter().flat_map(|table| &table.foreign_keys).map(|key| quoted(&key.name)).collect();
    }

    fn create(&mut self, table: &str) -> String {
        self.columns = ["a", "b", "c", "f"].map(String::from).to_vec();
        let keys = self.some(1..4, Self::key);
        let id = self.pick("PRIMARY KEY|UNIQUE|NOT NULL UNIQUE|AUTO_INCREMENT UNIQUE");
        let options =
            self.pick("|||CHARSET <charset>|DEFAULT CHARACTER SET = <charset>|COLLATE latin1_bin|ENGINE=MyISAM");
        format!("CREATE TABLE {table} (id INT {id}, a INT, b <type>, c <type>, f <type>, {keys}) {options}")
    }

    fn clause(&mut self) -> String {
        match self.rng.u8(..26) {
            0..4 => "ADD <COLUMN> <new?> <column+> <type> <place>",
            4 => "ADD <new?> (<column+> <type>, <column+> <type>)",
            5..7 => "DROP <COLUMN> <old?> <column>",
            7..10 => "MODIFY <COLUMN> <old?> <column> <type> <place>",
            10..12 => "CHANGE <old?> <column> <column+> <type> <place>",
            12 => "RENAME COLUMN <column> TO <column+>",
            13..18 => return format!("ADD {}", self.key()),
            18..20 => "DROP KEY <old?> <index>",
            20 => "RENAME INDEX <index> TO <index+>",
            21 => "DROP FOREIGN KEY <old?> <foreign>",
            // Among other clauses, what MariaDB does with DROP CONSTRAINT cannot be known.
            22 if self.flavor.is_mariadb() => "DROP PRIMARY KEY",
            22 => return self.pick("DROP PRIMARY KEY|DROP CONSTRAINT <index>|DROP CONSTRAINT <foreign>"),
            23 => return self.pick("ALTER <column> SET DEFAULT 1|ALTER COLUMN <column> DROP DEFAULT"),
            24 => return self.pick("CONVERT TO CHARACTER SET <charset>|DEFAULT CHARSET <charset>|CHARSET binary"),
            _ => return self.pick("FORCE|ALGORITHM=COPY|ENGINE=InnoDB|COMMENT 'x' ROW_FORMAT=DYNAMIC"),
        }
        .to_owned()
    }

    fn key(&mut self) -> String {
        self.pick(
            "PRIMARY KEY (<parts>)|UNIQUE (<parts>)|UNIQUE KEY <new?> (<parts>)|UNIQUE INDEX <new?> <index+> (<parts>)|\
            CONSTRAINT <index+> UNIQUE (<parts>)|KEY (<parts>)|INDEX <new?> <index+> (<parts>)|\
            FOREIGN KEY (<column>) <reference>|FOREIGN KEY <new?> <index+> (<column>) <reference>|\
            CONSTRAINT <index+> FOREIGN KEY (<column>) <reference>",
        )
    }

    /// Fills in each `<hole>`.
    fn expand(&mut self, pattern: &str) -> String {
        let Some((before, rest)) = pattern.split_once('<') else { return pattern.to_owned() };
        let (hole, after) = rest.split_once('>').unwrap();
        let filling = self.fill(hole);
        format!("{before}{}{}", self.expand(&filling), self.expand(after))
    }

    fn fill(&mut self, hole: &str) -> String {
        let mut existing = |names: &[String]| self.rng.choice(names).filter(|_| self.rng.u8(..10) > 0).cloned();
        match hole {
            "column" => existing(&self.columns).unwrap_or_else(|| self.pick(COLUMNS)),
            "index" => existing(&self.indexes).unwrap_or_else(|| self.pick(INDEXES)),
            "foreign" => existing(&self.foreign_keys).unwrap_or_else(|| self.pick(INDEXES)),
            "column+" => self.pick(COLUMNS),
            "index+" => self.pick(INDEXES),
            "charset" => self.pick(CHARSETS),
            "COLUMN" => self.pick("|COLUMN"),
            "new?" if self.flavor.is_mariadb() => self.pick("|IF NOT EXISTS"),
            "old?" if self.flavor.is_mariadb() => self.pick("|IF EXISTS"),
            "new?" | "old?" => String::new(),
            "place" => self.pick("||FIRST|AFTER <column>"),
            "parts" => {
                self.some(1..3, |this| this.pick("<column>|<column>|<column>|<column>|<column> DESC|<column>(3)"))
            }
            "reference" => format!("REFERENCES {} (id) <action>", self.pick("t|d.u|e.t")),
            "action" => self.pick("||ON DELETE CASCADE|ON UPDATE SET NULL ON DELETE RESTRICT"),
            "type" if self.rng.u8(..3) > 0 => self.pick(PLAIN_TYPES) + " <attributes>",
            "type" => self.pick(TEXT_TYPES) + " <collation> <attributes>",
            "collation" => self.pick("|||BINARY|CHARSET <charset>|COLLATE utf8mb4_bin|ASCII|CHARSET binary"),
            "attributes" if self.rng.u8(..20) == 0 => {
                self.pick("AS (NULL)|AS (1) NOT NULL UNIQUE|AS (NULL) STORED|KEY|DEFAULT '1' NOT NULL")
            }
            "attributes" => self.pick("|||NULL|NOT NULL|NOT NULL|NOT NULL|UNIQUE|NOT NULL UNIQUE KEY|COMMENT 'a, b'"),
            _ => panic!("no hole is called {hole}"),
        }
    }

    fn pick(&mut self, choices: &str) -> String {
        self.rng.choice(Vec::from_iter(choices.split('|'))).unwrap().to_owned()
    }

    fn some(&mut self, count: std::ops::Range<u8>, mut one: impl FnMut(&mut Self) -> String) -> String {
        (0..self.rng.u8(count)).map(|_| one(self)).collect::<Vec<_>>().join(", ")
    }
}
