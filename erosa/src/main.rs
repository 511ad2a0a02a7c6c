use std::{path::PathBuf, process::ExitCode};

use cdc_change::{Patterns, TableName};
use cdc_config::{Config, ConfigOption, MysqlUrl, Start};
use cdc_format::Format;
use cdc_program::{Fault, Result, print_line, until_signal};
use clap::{Parser, Subcommand};
use erosa::{DumpOptions, Until};
use futures_util::FutureExt;

/// Reads the MySQL binlog and publishes change events.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    config: ConfigOption,
    #[command(flatten)]
    logs: cdc_program::LogOption,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Look at a server, write a configuration for it, and list what stands in the way
    Init(erosa::Init),
    /// Capture every server that has `capture` and merge every cluster that has a stream, or those named
    Run {
        servers: Vec<String>,
        #[command(flatten)]
        metrics: cdc_monitor::MetricsOption,
    },
    /// Print the changes in binlog files, or on a live server, as JSON lines
    Dump {
        /// Binlog files, oldest first
        #[arg(required_unless_present = "url", conflicts_with = "url")]
        files: Vec<PathBuf>,
        /// mysql://USER@HOST:PORT; the password may be in MYSQL_PWD
        #[arg(long)]
        url: Option<String>,
        /// With --url: `now` (the default), `earliest`, FILE:POSITION, a GTID set or a time
        #[arg(long, requires = "url")]
        start: Option<Start>,
        /// With --url: exit at the binlog's end instead of waiting for more
        #[arg(long, requires = "url")]
        stop_at_end: bool,
        /// native, debezium, canal or maxwell
        #[arg(long, default_value = "native")]
        format: Format,
        /// Only these tables, such as 'shop.order*,shop.item'
        #[arg(long)]
        tables: Option<Patterns>,
    },
    /// List every setting, privilege or table that stands in the way, each with its fix
    Doctor {
        servers: Vec<String>,
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Leave out changes that cannot be read; the topic's readers are told of the gap
    Skip {
        server: String,
        /// Where to go on: `now`, `earliest`, FILE:POSITION, a GTID set or a time
        #[arg(long, default_value = "now")]
        to: Start,
    },
    /// Say what a table was like at the place where capture stopped
    Assume {
        server: String,
        /// DATABASE.TABLE
        table: TableName,
        /// Its CREATE TABLE statement at that place; by default, the one that the server has now
        #[arg(long)]
        create: Option<String>,
        /// Say instead that writes to this uncaptured table never reach a captured one
        #[arg(long, conflicts_with = "create")]
        isolated: bool,
    },
}

fn main() -> ExitCode {
    let Cli { config, logs, command } = cdc_program::command_line(include_str!("examples.txt"));
    cdc_program::main(logs, async {
        match command {
            Command::Init(init) => init.run(&config).await,
            Command::Run { servers, metrics } => {
                let config = config.load()?;
                metrics.serve().await?;
                let publish = |topic: String| match config.clusters.contains_key(&topic) {
                    true => erosa::merge(config.clone(), topic).left_future(),
                    false => erosa::capture(config.clone(), topic).right_future(),
                };
                until_signal(cdc_program::run_all(chosen(&config, servers)?.into_iter().map(publish))).await
            }
            Command::Dump { files, url: None, format, tables, .. } => {
                erosa::dump_files(&files, DumpOptions { format, tables }).await
            }
            Command::Dump { url: Some(url), start, stop_at_end, format, tables, .. } => {
                let (url, until) =
                    (MysqlUrl::from_argument(&url)?, if stop_at_end { Until::End } else { Until::Forever });
                until_signal(erosa::dump_server(
                    &url,
                    &start.unwrap_or_default(),
                    until,
                    DumpOptions { format, tables },
                ))
                .await
            }
            Command::Doctor { servers, json } => {
                let config = config.load()?;
                let mut findings = Vec::new();
                for topic in chosen(&config, servers)?.into_iter().filter(|topic| config.servers.contains_key(topic)) {
                    findings.push((format!("server `{topic}`"), erosa::doctor::problems(&config, &topic).await?));
                }
                cdc_program::print_findings(&findings, json)
            }
            Command::Skip { server, to } => {
                let config = config.load()?;
                let gap = match (config.has_stream(&server), to) {
                    (true, Start::Now) => erosa::skip_cluster(&config, &server).await?,
                    (true, _) => return Err(Fault::reconfigure("a cluster has no binlog", "leave out --to")),
                    (false, to) => erosa::skip(&config, &server, &to).await?,
                };
                print_line(gap)
            }
            Command::Assume { server, table, create, isolated } => {
                erosa::assume(&config.load()?, &server, &table, create, isolated).await
            }
        }
    })
}

fn chosen(config: &Config, named: Vec<String>) -> Result<Vec<String>> {
    named.iter().filter(|name| !config.has_stream(name)).try_for_each(|name| config.source(name).map(drop))?;
    let topics: Vec<_> = config
        .topics()
        .chain(config.streams())
        .filter(|topic| named.is_empty() || named.contains(topic))
        .cloned()
        .collect();
    if topics.is_empty() {
        return Err(Fault::reconfigure(
            "no server has `capture`",
            "add `capture = [\"DATABASE.*\"]` to a [servers.NAME] section",
        ));
    }
    Ok(topics)
}
