//! Table names and the patterns that select them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    /// In the name of each table that a migration keeps beside the user's. No wildcard covers such a table.
    pub const WORKING_MARK: &str = "__otter_";
    /// Where otter keeps its marks on a target.
    pub const OTTER_DATABASE: &str = "_otter";

    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

impl FromStr for TableName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('.').map(|(database, table)| Self::new(database, table)).ok_or("write `database.table`")
    }
}

/// Databases that a wildcard never covers: copying them would replace a target's accounts or marks.
const RESERVED_DATABASES: [&str; 5] =
    ["mysql", "sys", "information_schema", "performance_schema", TableName::OTTER_DATABASE];

/// `database.table`, with `*` and `?`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    database: WildMatch,
    table: WildMatch,
}

impl Pattern {
    /// Every table of a database. A character that no pattern can spell there becomes `?`.
    pub fn of_database(name: &str) -> Self {
        let name = name.replace(|c: char| c.is_whitespace() || ".,%*\\`".contains(c), "?");
        Self { database: WildMatch::new(&name), table: WildMatch::new("*") }
    }

    pub fn covers(&self, name: &TableName) -> bool {
        let is_hidden =
            name.table.contains(TableName::WORKING_MARK) && !self.table.pattern().contains(TableName::WORKING_MARK);
        !is_hidden && self.covers_database(&name.database) && self.table.matches(&name.table)
    }

    pub fn covers_database(&self, database: &str) -> bool {
        if RESERVED_DATABASES.contains(&database) {
            return self.database.pattern() == database;
        }
        self.database.matches(database)
    }

    /// Its database, unless that has a wildcard.
    pub fn fixed_database(&self) -> Option<String> {
        Some(self.database.pattern()).filter(|name| !name.contains(['*', '?']))
    }

    /// Whether some table could match both.
    pub fn overlaps(&self, other: &Self) -> bool {
        globs_overlap(self.database.pattern_chars(), other.database.pattern_chars())
            && globs_overlap(self.table.pattern_chars(), other.table.pattern_chars())
    }
}

fn globs_overlap(a: &[char], b: &[char]) -> bool {
    // reachable[i][j]: some text matches both a[..i] and b[..j].
    let mut reachable = vec![vec![false; b.len() + 2]; a.len() + 2];
    reachable[0][0] = true;
    for i in 0..=a.len() {
        for j in 0..=b.len() {
            match (reachable[i][j], a.get(i), b.get(j)) {
                (true, Some('*'), _) | (true, _, Some('*')) => {
                    reachable[i + 1][j] = true;
                    reachable[i][j + 1] = true;
                }
                (true, Some(x), Some(y)) if x == y || *x == '?' || *y == '?' => reachable[i + 1][j + 1] = true,
                _ => {}
            }
        }
    }
    reachable[a.len()][b.len()]
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const CHARS_MAX: usize = 256;
        let text = text.trim();
        if text.chars().count() > CHARS_MAX {
            return Err(format!("a table pattern has at most {CHARS_MAX} characters"));
        }
        if text.contains('\\') || text.contains('`') {
            return Err(format!("`{text}` is not a table pattern; use plain names with `*` and `?`, such as `shop.*`"));
        }
        match text.split_once('.') {
            Some((database, table)) if !database.is_empty() && !table.is_empty() => {
                Ok(Self { database: WildMatch::new(database), table: WildMatch::new(table) })
            }
            _ => Err(format!("`{text}` is not a table pattern; write `database.table`, such as `shop.*`")),
        }
    }
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database.pattern(), self.table.pattern())
    }
}

/// The tables that any of some patterns cover.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Patterns(pub Vec<Pattern>);

impl Patterns {
    /// Every table outside the server's and otter's own databases.
    pub fn all() -> Self {
        Self(vec![Pattern { database: WildMatch::new("*"), table: WildMatch::new("*") }])
    }

    pub fn covers(&self, name: &TableName) -> bool {
        self.0.iter().any(|pattern| pattern.covers(name))
    }

    pub fn covers_database(&self, database: &str) -> bool {
        self.0.iter().any(|pattern| pattern.covers_database(database))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Reads a list with commas between the patterns.
impl FromStr for Patterns {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(',').map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Pattern::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Pattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_wildcard_stays_on_its_side_of_the_dot() {
        assert!(pattern("shop_?.order*").covers(&TableName::new("shop_1", "order.old")));
        assert!(!pattern("shop*.item").covers(&TableName::new("shop", "old.item")));
    }

    #[test]
    fn a_wildcard_leaves_out_the_servers_own_databases() {
        assert!(!pattern("*.*").covers(&TableName::new("mysql", "user")));
        assert!(pattern("mysql.*").covers(&TableName::new("mysql", "user")));
    }

    #[test]
    fn patterns_overlap_when_one_name_fits_both() {
        assert!(pattern("shop.a*").overlaps(&pattern("s*.*z")));
        assert!(!pattern("shop.a*").overlaps(&pattern("shop.b*")));
        assert!(!pattern("shop.*").overlaps(&pattern("shops.*")));
    }
}
