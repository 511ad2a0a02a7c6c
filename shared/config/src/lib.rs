//! The configuration file that all three programs read.

mod broker;
mod file;
mod mysql_url;
mod rename;
mod start;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub use broker::{Broker, BrokerUrl};
use cdc_change::{Pattern, Patterns, TableName};
use cdc_program::{Fault, Result};
pub use mysql_url::{MysqlUrl, Secret, TlsMode};
pub use rename::Renames;
use serde::Deserialize;
pub use start::Start;

/// The option that names the file, on any subcommand.
#[derive(Debug, clap::Args)]
pub struct ConfigOption {
    /// The configuration file
    #[arg(short, long, global = true, value_name = "FILE", default_value = "cdc.toml")]
    config: PathBuf,
}

impl ConfigOption {
    pub fn load(&self) -> Result<Config> {
        file::load(&self.config)
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default)]
    pub broker: Broker,
    #[serde(default)]
    pub servers: BTreeMap<String, Server>,
    #[serde(default)]
    pub syncs: BTreeMap<String, Sync>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Server {
    /// The candidates, in order. Never empty.
    #[serde(rename = "url", deserialize_with = "mysql_url::one_or_more")]
    pub urls: Vec<MysqlUrl>,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
    #[serde(default)]
    pub capture: Patterns,
    #[serde(default)]
    pub exclude_columns: ColumnPatterns,
    #[serde(default)]
    pub start: Start,
    broker: Option<BrokerUrl>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sync {
    pub from: String,
    pub to: String,
    pub tables: Patterns,
    /// The first copy may replace rows that the target already holds.
    #[serde(default)]
    pub overwrite: bool,
    #[serde(default)]
    pub rename: Renames,
    #[serde(default)]
    pub exclude_columns: ColumnPatterns,
    /// Stop before any statement that discards a table's rows.
    #[serde(default)]
    pub stop_at_drop: bool,
    /// How many connections write to the target at once.
    #[serde(default = "Sync::default_connections")]
    pub connections: usize,
}

impl Sync {
    const CONNECTIONS_MAX: usize = 16;

    fn default_connections() -> usize {
        4
    }
}

/// Columns, each as `database.table.column` with wildcards in the first two parts.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct ColumnPatterns(Vec<(Pattern, String)>);

impl ColumnPatterns {
    /// Each pattern of tables, with its column in lower case.
    pub fn iter(&self) -> impl Iterator<Item = &(Pattern, String)> {
        self.0.iter()
    }

    pub fn covers(&self, table: &TableName, column: &str) -> bool {
        self.0.iter().any(|(tables, name)| tables.covers(table) && *name == column.to_lowercase())
    }
}

impl TryFrom<Vec<String>> for ColumnPatterns {
    type Error = String;

    fn try_from(texts: Vec<String>) -> Result<Self, String> {
        let parse = |text: &String| {
            let (tables, column) = text.trim().rsplit_once('.').filter(|(_, column)| !column.contains(['*', '?']))?;
            Some((tables.parse().ok()?, column.to_lowercase()))
        };
        let advice = "is not a column; write `database.table.column`, with wildcards only in the first two parts";
        texts.iter().map(|text| parse(text).ok_or(format!("`{text}` {advice}"))).collect::<Result<_, _>>().map(Self)
    }
}

/// Names of servers, syncs and subscriptions become parts of paths and URLs.
pub fn check_name(name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if plain && (1..=100).contains(&name.len()) && !name.starts_with('.') {
        return Ok(());
    }
    let fix = "use 1 to 100 letters, digits, `_`, `-` and `.`, and no `.` at the start";
    Err(Fault::reconfigure(format!("`{}` cannot be a name", name.escape_debug()), fix))
}

fn choose<'a, T>(kind: &str, all: &'a BTreeMap<String, T>, name: &str) -> Result<&'a T> {
    all.get(name).ok_or_else(|| {
        let fix = match file::nearest(name, all.keys().map(String::as_str)) {
            Some(nearest) => format!("did you mean `{nearest}`? If not, add [{kind}s.{name}]"),
            None => format!("add [{kind}s.{name}]"),
        };
        Fault::reconfigure(format!("the configuration has no {kind} `{name}`"), fix)
    })
}

impl Config {
    pub fn server(&self, name: &str) -> Result<&Server> {
        choose("server", &self.servers, name)
    }

    pub fn sync(&self, name: &str) -> Result<&Sync> {
        choose("sync", &self.syncs, name)
    }

    /// A server that has a topic.
    pub fn source(&self, name: &str) -> Result<&Server> {
        let server = self.server(name)?;
        if server.capture.is_empty() {
            let fix = format!("add `capture = [\"DATABASE.*\"]` to [servers.{name}]");
            return Err(Fault::reconfigure(format!("server `{name}` captures nothing"), fix));
        }
        Ok(server)
    }

    pub fn topics(&self) -> impl Iterator<Item = &String> {
        self.servers.iter().filter(|(_, server)| !server.capture.is_empty()).map(|(name, _)| name)
    }

    /// The broker that holds a server's topic.
    pub fn broker_url(&self, topic: &str) -> &BrokerUrl {
        self.servers.get(topic).and_then(|server| server.broker.as_ref()).unwrap_or(&self.broker.url)
    }

    /// Reads the files that values name, and checks what spans sections.
    fn complete(&mut self, folder: &Path) -> Result<()> {
        self.broker.data_dir = folder.join(&self.broker.data_dir);
        for (name, server) in &mut self.servers {
            check_name(name)?;
            server.complete(folder).map_err(|fault| fault.about(format_args!("[servers.{name}]")))?;
        }
        for (name, sync) in &self.syncs {
            check_name(name)?;
            self.check_sync(name, sync).map_err(|fault| fault.about(format_args!("[syncs.{name}]")))?;
        }
        Ok(())
    }

    fn check_sync(&self, name: &str, sync: &Sync) -> Result<()> {
        let (source, _) = (self.source(&sync.from)?, self.server(&sync.to)?);
        if sync.tables.is_empty() {
            return Err(Fault::reconfigure("`tables` is empty", "list the tables, such as `tables = [\"shop.*\"]`"));
        }
        if !(1..=Sync::CONNECTIONS_MAX).contains(&sync.connections) {
            return Err(Fault::reconfigure(
                "`connections` is out of range",
                format!("give 1 to {}", Sync::CONNECTIONS_MAX),
            ));
        }
        if let Some(stray) = sync.tables.0.iter().find(|tables| !source.capture.0.iter().any(|c| c.overlaps(tables))) {
            let fix = format!("add \"{stray}\" to `capture` in [servers.{}]", sync.from);
            return Err(Fault::reconfigure(format!("server `{}` captures no table of `{stray}`", sync.from), fix));
        }
        if sync.from == sync.to && sync.rename.is_empty() {
            return Err(Fault::reconfigure("`from` and `to` are one server", "name another server, or add `rename`"));
        }
        let same_tables = |other: &Sync| other.tables.0.iter().any(|a| sync.tables.0.iter().any(|b| a.overlaps(b)));
        let mut reached = vec![&sync.to];
        for _ in &self.syncs {
            for (other_name, other) in self.syncs.iter().filter(|(other_name, _)| *other_name != name) {
                let unrenamed = sync.rename.is_empty() && other.rename.is_empty();
                if unrenamed && reached.contains(&&other.from) && same_tables(other) && !reached.contains(&&other.to) {
                    if other.to == sync.from {
                        let error =
                            format!("sync `{other_name}` would bring its rows back to `{}` for ever", sync.from);
                        return Err(Fault::reconfigure(error, "give the syncs different tables, or remove one"));
                    }
                    reached.push(&other.to);
                }
            }
        }
        Ok(())
    }
}

impl Server {
    fn complete(&mut self, folder: &Path) -> Result<()> {
        let from_file = self.password_file.as_ref().map(|file| Secret::read(&folder.join(file))).transpose()?;
        for url in &mut self.urls {
            let mut passwords = [url.password.take(), self.password.clone(), from_file.clone()].into_iter().flatten();
            url.password = passwords.next();
            if passwords.next().is_some() {
                let fix = "keep one of the password in `url`, `password` and `password_file`";
                return Err(Fault::reconfigure("it has two passwords", fix));
            }
            url.tls_ca = url.tls_ca.take().map(|file| folder.join(file));
        }
        Ok(())
    }
}
