//! The configuration file that all three programs read.

mod broker;
mod cluster;
mod file;
mod key_template;
mod mysql_url;
mod rename;
mod router;
mod shard_hops;
mod sink;
mod start;
mod sync;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub use broker::{Broker, BrokerUrl};
use cdc_change::{Pattern, Patterns, TableName};
use cdc_program::{Fault, Result};
pub use cluster::Cluster;
pub use key_template::{KeyPart, KeyTemplate, Spelling};
pub use mysql_url::{MysqlUrl, Secret, TlsMode};
pub use rename::Renames;
pub use router::{Router, User};
use serde::Deserialize;
pub use sink::{OnReject, Sink, SinkKind};
pub use start::Start;
pub use sync::{ConflictUnit, Hop, Role, Sync};

/// The option that names the file, on any subcommand.
#[derive(Debug, clap::Args)]
pub struct ConfigOption {
    /// The configuration file
    #[arg(short, long, global = true, value_name = "FILE", default_value = "cdc.toml")]
    config: PathBuf,
}

impl ConfigOption {
    pub fn path(&self) -> &Path {
        &self.config
    }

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
    #[serde(default)]
    pub clusters: BTreeMap<String, Cluster>,
    #[serde(default)]
    pub sinks: BTreeMap<String, Sink>,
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

/// One of `wanted` that may hold a table which `covering` lacks.
pub fn uncovered<'a>(wanted: &'a Patterns, covering: &Patterns) -> Option<&'a Pattern> {
    // Taken as a name, a pattern is covered by one that is at least as wide.
    wanted.0.iter().find(|pattern| !pattern.to_string().parse().is_ok_and(|name| covering.covers(&name)))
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

fn require(holds: bool, error: impl Into<String>, fix: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(Fault::reconfigure(error, fix)) }
}

fn choose<'a, T>(kind: &str, all: &'a BTreeMap<String, T>, name: &str) -> Result<&'a T> {
    all.get(name).ok_or_else(|| {
        let fix = match file::nearest(name, all.keys().map(String::as_str)) {
            Some(nearest) => format!("did you mean `{nearest}`? If not, add [{kind}s.{name}]"),
            None if all.is_empty() => format!("add [{kind}s.{name}]"),
            None => format!("name one of [{}]", Vec::from_iter(all.keys().map(String::as_str)).join(", ")),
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

    pub fn sink(&self, name: &str) -> Result<&Sink> {
        choose("sink", &self.sinks, name)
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

    /// The tables in the topic of a server or a cluster.
    pub fn capture(&self, topic: &str) -> Result<Patterns> {
        let Some(cluster) = self.clusters.get(topic) else { return Ok(self.source(topic)?.capture.clone()) };
        require(
            self.has_stream(topic),
            format!("cluster `{topic}` has no stream"),
            "give the server of each shard a `capture` of its tables",
        )?;
        Ok(cluster.layout.patterns(&cluster.database))
    }

    /// Whether erosa keeps a column out of a topic.
    pub fn excludes(&self, topic: &str, table: &TableName, column: &str) -> bool {
        let on_server = |name: &str, table: &TableName| {
            self.servers.get(name).is_some_and(|server| server.exclude_columns.covers(table, column))
        };
        let Some(cluster) = self.clusters.get(topic) else { return on_server(topic, table) };
        let on_shard = |shard: &cdc_shard::Shard| {
            on_server(&shard.server, &TableName::new(cluster.database_of(shard), &table.table))
        };
        cluster.first_map().shards.iter().any(on_shard)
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
        require(!self.broker.data_dir.as_os_str().is_empty(), "[broker]: `data_dir` is empty", "name a folder")?;
        self.broker.data_dir = folder.join(&self.broker.data_dir);
        for (name, server) in &mut self.servers {
            check_name(name)?;
            server.complete(folder).map_err(|fault| fault.about(format_args!("[servers.{name}]")))?;
        }
        let about = |name: &str, fault: Fault| fault.about(format_args!("[clusters.{name}]"));
        for (name, cluster) in &mut self.clusters {
            check_name(name)?;
            cluster.complete(folder).map_err(|fault| about(name, fault))?;
        }
        self.clusters
            .iter()
            .try_for_each(|(name, cluster)| self.check_cluster(name, cluster).map_err(|fault| about(name, fault)))?;
        for (name, sync) in &self.syncs {
            check_name(name)?;
            self.check_sync(name, sync).map_err(|fault| fault.about(format_args!("[syncs.{name}]")))?;
        }
        for (name, mut sink) in std::mem::take(&mut self.sinks) {
            check_name(&name)?;
            sink.complete(&name, self, folder).map_err(|fault| fault.about(format_args!("[sinks.{name}]")))?;
            self.sinks.insert(name, sink);
        }
        Ok(())
    }
}

impl Server {
    fn complete(&mut self, folder: &Path) -> Result<()> {
        // Each would be taken for a name that is yet to come, and capture or exclude nothing.
        let tables = self.capture.0.iter().chain(self.exclude_columns.iter().map(|(tables, _)| tables));
        for pattern in tables.map(Pattern::to_string) {
            require(
                !pattern.contains(','),
                format!("`{pattern}` holds a comma"),
                "give each pattern its own quotes; `?` matches a comma in a name",
            )?;
            require(
                !pattern.contains('%'),
                format!("`{pattern}` holds a `%`"),
                "write `*` for any run of characters; `?` matches a `%` in a name",
            )?;
        }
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
