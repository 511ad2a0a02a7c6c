//! The subcommands that are about syncs.

mod conflicts;
mod control;
mod status;

use std::time::Duration;

use cdc_change::Patterns;
use cdc_config::Config;
use cdc_link::{Command as Order, Recopy};
use cdc_program::{Fault, Result, until_signal};
use clap::Subcommand;
pub use conflicts::newest_conflicts;
pub use control::{wait, wait_for_hops};

use crate::{desk::Desk, reshard, sync};

#[derive(Subcommand)]
pub enum SyncCommand {
    /// Run every sync, or those named
    Run {
        syncs: Vec<String>,
        /// Only the links that write to this server
        #[arg(long, value_name = "SERVER")]
        site: Option<String>,
        #[command(flatten)]
        metrics: cdc_monitor::MetricsOption,
    },
    /// Exit once the first copy is done and all that was committed before the call is settled at every site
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
    /// List the writes that lost a conflict, print the SQL that restores one, or prune old ones
    Conflicts(conflicts::Options),
    /// Move a cluster to other shards while clients write
    #[command(subcommand)]
    Reshard(reshard::Command),
    /// List every setting, privilege or table that stands in the way, each with its fix
    Doctor {
        syncs: Vec<String>,
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
}

impl SyncCommand {
    pub async fn run(self, config: &Config) -> Result<()> {
        match self {
            Self::Run { syncs, site, metrics } => {
                let syncs = chosen(config, syncs)?;
                if let Some(site) = &site {
                    config.server(site)?;
                    let writes_there = |name: &String| {
                        config.hops(name).ok().is_none_or(|hops| {
                            hops.iter().any(|hop| hop.to == *site || config.clusters.contains_key(&hop.to))
                        })
                    };
                    if !syncs.iter().any(writes_there) {
                        return Err(Fault::reconfigure(format!("no sync writes to `{site}`"), "correct --site"));
                    }
                }
                metrics.serve().await?;
                let _desk = Desk::of_syncs(config, &syncs, site.as_deref());
                until_signal(cdc_program::run_all(
                    syncs.into_iter().map(|name| sync::run(config.clone(), name, site.clone())),
                ))
                .await
            }
            Self::Wait { sync, timeout } => control::wait(config, &sync, timeout).await,
            Self::Status { syncs, json } => status::status(config, &chosen(config, syncs)?, json).await,
            Self::Pause { sync } => control::command(config, &sync, Order::Pause).await,
            Self::Resume { sync } => control::command(config, &sync, Order::Resume).await,
            Self::Skip { sync } => control::skip(config, &sync).await,
            Self::Recopy { sync, tables } => {
                control::command(config, &sync, Order::Recopy(Recopy { id: fastrand::u64(..), tables })).await
            }
            Self::Conflicts(options) => options.run(config).await,
            Self::Reshard(command) => command.run(config).await,
            Self::Doctor { syncs, json } => {
                let mut findings = Vec::new();
                for name in chosen(config, syncs)? {
                    findings.push((format!("sync `{name}`"), control::problems(config, &name).await?));
                }
                cdc_program::print_findings(&findings, json)
            }
        }
    }
}

/// A cluster counts as the sync that keeps its standbys.
fn chosen(config: &Config, named: Vec<String>) -> Result<Vec<String>> {
    named
        .iter()
        .filter(|name| !config.clusters.contains_key(*name))
        .try_for_each(|name| config.sync(name).map(drop))?;
    let syncs: Vec<_> = config
        .syncs
        .keys()
        .chain(config.clusters.keys())
        .filter(|name| named.is_empty() || named.contains(name))
        .cloned()
        .collect();
    if syncs.is_empty() {
        return Err(Fault::reconfigure(
            "the configuration has no sync",
            "add a [syncs.NAME] section with `tables`, and `from` and `to` or else `sites`",
        ));
    }
    Ok(syncs)
}
