//! What the user asks for.

use std::time::Duration;

use cdc_change::TableName;
use cdc_config::MysqlUrl;
use cdc_mysql::quote;
use cdc_program::{Fault, Result};
use serde::{Deserialize, Serialize};

use super::words::{has_word, words};
use crate::job::Limits;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Follow the binlog
    #[default]
    Chase,
    /// Every write goes to both tables: by triggers, or with --to by your application
    DoubleWrite,
}

#[derive(clap::Args)]
pub struct Subject {
    /// The server, as mysql://USER:PASSWORD@HOST:PORT; the password may be in MYSQL_PWD
    #[arg(long)]
    pub url: String,
    #[arg(long, value_name = "DB.TABLE")]
    pub table: String,
    /// Move the table to this server, and to the database in the URL's path if it has one. Otter does not store the
    /// password, so the other commands need it again, here or in MYSQL_PWD
    #[arg(long, value_name = "URL")]
    pub to: Option<String>,
}

#[derive(clap::Args)]
pub struct Change {
    /// What would follow ALTER TABLE and the table's name
    #[arg(long, value_name = "CLAUSES", allow_hyphen_values = true)]
    alter: Option<String>,
    /// Fill a column from the old table's columns; repeat it for several
    #[arg(long = "set", value_name = "COLUMN=EXPRESSION")]
    sets: Vec<String>,
    /// How writes reach the new table [default: chase]
    #[arg(long, value_enum)]
    mode: Option<Mode>,
    /// The table's name after a move
    #[arg(long, value_name = "DB.TABLE", requires = "to")]
    to_table: Option<String>,
}

/// These may differ from one run of a job to the next.
#[derive(Clone, clap::Args)]
pub struct Pace {
    /// Connections that copy and verify
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=16))]
    pub threads: u8,
    #[command(flatten)]
    pub limits: Limits,
    /// How long clients may wait while otter waits for open transactions to end
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = humantime::parse_duration)]
    pub max_lock_wait: Duration,
    /// How long your application may take between its two writes
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration)]
    pub grace: Duration,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub alter: Option<String>,
    /// Each column with its expression.
    pub sets: Vec<(String, String)>,
    pub mode: Mode,
    pub to: Option<Destination>,
}

/// Holds no password.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub table: TableName,
    server: String,
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let host = self.server.rsplit_once('@').and_then(|(_, rest)| rest.split('?').next());
        write!(f, "{} on {}", self.table, host.unwrap_or_default())
    }
}

impl Destination {
    pub fn url(&self, given: Option<&str>) -> Result<MysqlUrl> {
        let url = MysqlUrl::from_argument(&self.server)?;
        let Some(given) = given.map(MysqlUrl::from_argument).transpose()? else { return Ok(url) };
        if (&given.host, given.port) != (&url.host, url.port) {
            return Err(Fault::reconfigure(
                format!("the table is being moved to {url}, not to {given}"),
                "correct --to",
            ));
        }
        Ok(given)
    }

    fn new(text: &str, table: TableName) -> Result<Self> {
        Ok(Self { table, server: MysqlUrl::from_argument(text)?.without_password() })
    }
}

/// A name, in backticks or as it is up to `end`, and what follows it.
fn take_name(text: &str, end: char) -> (String, &str) {
    let text = text.trim_start();
    match words(text).first().filter(|word| text.starts_with('`') && text[1..word.span.end].ends_with('`')) {
        Some(word) => (text[1..word.span.end - 1].replace("``", "`"), text[word.span.end..].trim_start()),
        None => {
            let (name, rest) = text.split_at(text.find(end).unwrap_or(text.len()));
            (name.trim_end().to_owned(), rest)
        }
    }
}

/// The database may be in `url` instead.
fn table_name(text: &str, url: &str) -> Result<TableName> {
    let (first, rest) = take_name(text, '.');
    let (database, table) = match rest.strip_prefix('.') {
        Some(rest) => (Some(first), take_name(rest, '\0').0),
        None => (MysqlUrl::database_in(url), first),
    };
    match database.filter(|database| !database.is_empty() && !table.is_empty()) {
        Some(database) => Ok(TableName { database, table }),
        None => Err(Fault::reconfigure(format!("`{text}` is not a table's full name"), "write it as DATABASE.TABLE")),
    }
}

impl Subject {
    pub fn table(&self) -> Result<TableName> {
        table_name(&self.table, &self.url)
    }
}

impl Change {
    /// `None` if nothing is asked for, which resumes whatever was begun.
    pub fn spec(&self, subject: &Subject) -> Result<Option<Spec>> {
        let table = subject.table()?;
        let destination = |url: &String| {
            let same_name =
                TableName::new(MysqlUrl::database_in(url).as_ref().unwrap_or(&table.database), &table.table);
            Destination::new(url, self.to_table.as_ref().map_or(Ok(same_name), |name| table_name(name, url))?)
        };
        let spec = Spec {
            alter: self.alter.as_deref().map(|alter| clauses(alter, &table)).transpose()?,
            sets: self.sets.iter().map(|set| assignment(set)).collect::<Result<_>>()?,
            mode: self.mode.unwrap_or_default(),
            to: subject.to.as_ref().map(destination).transpose()?,
        };
        let asks = spec.alter.is_some() || !spec.sets.is_empty() || spec.to.is_some();
        if !asks && self.mode.is_some() {
            return Err(Fault::reconfigure(
                "--mode is given, and no change",
                "add --alter, --set or --to; to resume a job, leave it out",
            ));
        }
        Ok(asks.then_some(spec))
    }
}

/// People paste whole statements.
fn clauses(alter: &str, table: &TableName) -> Result<String> {
    let mut alter = alter.trim().trim_end_matches(|c: char| c == ';' || c.is_whitespace());
    let (words, has_several) = (words(alter), has_word(alter, ";"));
    let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
    if texts.starts_with(&["alter", "table"]) {
        let (database, name) = (table.database.to_lowercase(), table.table.to_lowercase());
        let last = match texts[2..] {
            [first, ".", second, ..] if first == database && second == name => 4,
            [first, second, ..] if first == name && second != "." => 2,
            _ => {
                return Err(Fault::reconfigure(
                    format!("--alter names another table than {table}"),
                    "give only what follows the table's name",
                ));
            }
        };
        alter = alter[words[last].span.end..].trim_start();
    }
    if alter.is_empty() || has_several {
        return Err(Fault::reconfigure(
            "--alter must hold one statement's clauses",
            "join them with commas, as in `ADD a INT, DROP b`",
        ));
    }
    Ok(without_methods(alter))
}

/// ALGORITHM and LOCK say how the server is to go about a change, which is now otter's business.
fn without_methods(alter: &str) -> String {
    let (mut kept, mut start, mut depth) = (Vec::new(), 0, 0);
    for word in words(alter) {
        match &*word.text {
            "(" => depth += 1,
            ")" => depth -= 1,
            "," if depth == 0 => kept.push(&alter[std::mem::replace(&mut start, word.span.end)..word.span.start]),
            _ => {}
        }
    }
    kept.push(&alter[start..]);
    kept.retain(|clause| !matches!(&words(clause)[..], [first, _] | [first, _, _] if ["algorithm", "lock"].contains(&&*first.text)));
    if kept.is_empty() { "FORCE".to_owned() } else { kept.join(",").trim().to_owned() }
}

fn assignment(set: &str) -> Result<(String, String)> {
    let (column, rest) = take_name(set, '=');
    let expression = rest.strip_prefix('=').unwrap_or_default().trim().trim_end_matches(';');
    if column.is_empty() || expression.is_empty() || has_word(expression, ";") {
        return Err(Fault::reconfigure(format!("`{set}` is not one assignment"), "write --set 'COLUMN=EXPRESSION'"));
    }
    if has_word(expression, "select") {
        let error = format!("the expression for {} has a subquery, whose changes otter would not see", quote(&column));
        return Err(Fault::reconfigure(error, "use only the row's own columns"));
    }
    Ok((column, expression.to_owned()))
}

impl Spec {
    /// The application writes to both tables, and otter audits it.
    pub fn is_audited(&self) -> bool {
        self.mode == Mode::DoubleWrite && self.to.is_some()
    }

    /// Triggers write to both tables.
    pub fn is_mirrored(&self) -> bool {
        self.mode == Mode::DoubleWrite && self.to.is_none()
    }

    /// As the options that ask for it.
    pub fn show(&self) -> String {
        let alter = self.alter.iter().map(|alter| format!("--alter \"{alter}\""));
        let sets = self.sets.iter().map(|(column, expression)| format!("--set \"{column}={expression}\""));
        let mode = (self.mode == Mode::DoubleWrite).then(|| "--mode double-write".to_owned());
        let to = self
            .to
            .iter()
            .map(|to| format!("--to {} --to-table {}", to.server.trim_end_matches("?ssl-mode=DISABLED"), to.table));
        alter.chain(sets).chain(mode).chain(to).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_may_be_quoted_or_have_its_database_in_the_url() {
        assert_eq!(table_name("`a.b`.`c``d`", ""), Ok(TableName::new("a.b", "c`d")));
        assert_eq!(table_name("shop.order items", ""), Ok(TableName::new("shop", "order items")));
        assert_eq!(table_name("item", "mysql://me:p/w@db/shop?ssl-ca=a/b"), Ok(TableName::new("shop", "item")));
        assert!(table_name("item", "mysql://me@db?ssl-ca=a/b").is_err());
    }

    #[test]
    fn a_pasted_statement_gives_its_clauses() {
        let item = TableName::new("shop", "item");
        for alter in [
            "ADD a INT",
            "LOCK NONE, ADD a INT, ALGORITHM=INPLACE",
            "alter table `item` ADD a INT;\n",
            "ALTER TABLE shop.item\nADD a INT ; ",
        ] {
            assert_eq!(clauses(alter, &item).as_deref(), Ok("ADD a INT"));
        }
        assert!(clauses("ALTER TABLE other ADD a INT", &item).is_err());
        assert!(clauses("ADD a INT; DROP TABLE item", &item).is_err());
    }
}
