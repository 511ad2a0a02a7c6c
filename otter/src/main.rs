use std::{process::ExitCode, time::Duration};

use cdc_change::Patterns;
use cdc_config::{Config, ConfigOption};
use cdc_link::{Command as Order, Recopy};
use cdc_program::{Fault, Result, until_signal};
use clap::{Parser, Subcommand};
use otter::commands;

/// Applies change events to MySQL servers, exactly once.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    config: ConfigOption,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run every sync, or those named
    Run { syncs: Vec<String> },
    /// Exit once the first copy is done and all that was committed before the call is on the target
    Wait {
        sync: String,
        /// Exit with status 1 after this long
        #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    /// Show the state and lag of each sync, and why one has stopped
    Status {
        syncs: Vec<String>,
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Stop writing to a sync's target until `resume`
    Pause { sync: String },
    /// Go on with a sync that is paused or has stopped
    Resume { sync: String },
    /// Leave out the change at which a sync has stopped, keep it in `_otter`.`skipped`, and go on
    Skip { sync: String },
    /// Replace a sync's tables on the target with new copies
    Recopy {
        sync: String,
        /// Only these tables, such as 'shop.order*,shop.item'
        #[arg(long)]
        tables: Option<Patterns>,
    },
    /// List every setting, privilege or table that stands in the way, each with its fix
    Doctor { syncs: Vec<String> },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    cdc_program::main(async {
        let config = cli.config.load()?;
        match cli.command {
            Command::Run { syncs } => {
                let syncs = chosen(&config, syncs)?.into_iter().map(|name| otter::run_sync(config.clone(), name));
                until_signal(cdc_program::run_all(syncs)).await
            }
            Command::Wait { sync, timeout } => commands::wait(&config, &sync, timeout).await,
            Command::Status { syncs, json } => commands::status(&config, &chosen(&config, syncs)?, json).await,
            Command::Pause { sync } => commands::command(&config, &sync, Order::Pause).await,
            Command::Resume { sync } => commands::command(&config, &sync, Order::Resume).await,
            Command::Skip { sync } => commands::skip(&config, &sync).await,
            Command::Recopy { sync, tables } => {
                commands::command(&config, &sync, Order::Recopy(Recopy { id: fastrand::u64(..), tables })).await
            }
            Command::Doctor { syncs } => {
                let mut findings = Vec::new();
                for name in chosen(&config, syncs)? {
                    findings.push((format!("sync `{name}`"), commands::problems(&config, &name).await?));
                }
                cdc_program::print_findings(&findings)
            }
        }
    })
}

fn chosen(config: &Config, named: Vec<String>) -> Result<Vec<String>> {
    named.iter().try_for_each(|name| config.sync(name).map(drop))?;
    let syncs: Vec<_> = config.syncs.keys().filter(|name| named.is_empty() || named.contains(name)).cloned().collect();
    if syncs.is_empty() {
        return Err(Fault::reconfigure(
            "the configuration has no sync",
            "add a [syncs.NAME] section with `from`, `to` and `tables`",
        ));
    }
    Ok(syncs)
}
