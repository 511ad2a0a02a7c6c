//! Table options, such as ENGINE and CHARSET.

use super::Parser;
use crate::{
    Result,
    lexer::Kind,
    syntax::{Changes, TableCharset},
};

/// Options with one value, and no bearing on columns or keys, that may leave out the `=`.
const IGNORED_OPTIONS: &[&str] = &[
    "AUTOEXTEND_SIZE",
    "AUTO_INCREMENT",
    "AVG_ROW_LENGTH",
    "CHECKSUM",
    "COMMENT",
    "COMPRESSION",
    "CONNECTION",
    "DATA DIRECTORY",
    "DELAY_KEY_WRITE",
    "ENCRYPTION",
    "ENGINE_ATTRIBUTE",
    "INDEX DIRECTORY",
    "INSERT_METHOD",
    "KEY_BLOCK_SIZE",
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "PAGE_CHECKSUM",
    "PASSWORD",
    "ROW_FORMAT",
    "SECONDARY_ENGINE",
    "SECONDARY_ENGINE_ATTRIBUTE",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
    "STORAGE",
    "TABLESPACE",
    "TABLE_CHECKSUM",
    "TRANSACTIONAL",
];

impl Parser<'_> {
    /// Reads one option, if one is next.
    pub(super) fn table_option(&mut self, changes: &mut Changes) -> Result<bool> {
        let defaulted = self.eat("DEFAULT");
        if self.eat_charset_keyword() {
            self.eat("=");
            let named = self.charset()?.map(TableCharset::Named);
            changes.charset = named.or(Some(TableCharset::OfDatabase));
        } else if self.eat("COLLATE") {
            self.eat("=");
            changes.charset = self.charset()?.map(TableCharset::Named).or(changes.charset);
        } else if defaulted {
            return self.expected("CHARSET or COLLATE");
        } else if self.eat_any(&["ENGINE", "STORAGE ENGINE"]) {
            self.eat("=");
            changes.engine = Some(engine_name(self.name_or_text()?));
        } else if self.eat("WITH SYSTEM VERSIONING") {
            changes.system_versioned = Some(true);
        } else if self.eat("SEQUENCE") {
            self.eat("=");
            changes.sequence = Some(!self.eat("DEFAULT") && self.number()? != 0);
        } else if self.eat_any(&["UNION ( )", "UNION = ( )"]) {
        } else if self.eat_any(&["UNION =", "UNION"]) {
            self.list(usize::MAX, Self::table_name)?;
        } else if self.eat_any(IGNORED_OPTIONS) {
            self.skip_option_value()?;
        } else {
            return self.engine_option();
        }
        Ok(true)
    }

    /// Passes over a `name=value`, if one is next: MariaDB's engines define their own options.
    pub(super) fn engine_option(&mut self) -> Result<bool> {
        let mut ahead = self.fork();
        let found = self.session.mariadb && self.at_name() && {
            ahead.advance();
            ahead.at("=")
        };
        if found {
            self.advance();
            self.skip_option_value()?;
        }
        Ok(found)
    }

    pub(super) fn skip_option_value(&mut self) -> Result<()> {
        self.eat("=");
        self.eat("+");
        if self.token.kind == Kind::Symbol { self.expected("a value") } else { self.skip() }
    }
}

fn engine_name(written: String) -> String {
    match written.to_ascii_lowercase().as_str() {
        "innobase" => "innodb",
        "heap" => "memory",
        "merge" => "mrg_myisam",
        "maria" => "aria",
        "ndb" => "ndbcluster",
        name => name,
    }
    .to_owned()
}
