//! `eromanga sink`

use std::time::Duration;

use cdc_config::Config;
use cdc_link::BrokerClient;
use cdc_program::{Fault, Result, Retries};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::json;

use super::{call, print_all};
use crate::sink::{Letter, Status};

const ASK_EVERY: Duration = Duration::from_millis(20);
const TABLES_SHOWN_MAX: usize = 5;

#[derive(Args)]
pub struct SinkCommand {
    #[command(subcommand)]
    verb: Verb,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// List the sinks, with the state, the lag and any error of each
    #[command(visible_alias = "status")]
    List,
    /// Show one sink's state, lag and any error
    Show { name: String },
    /// Exit once the destination has all that was committed before the call
    Wait {
        name: String,
        /// Fail after this long, such as 60s
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Write nothing until `resume`
    Pause { name: String },
    /// Go on after `pause`, or try again after a stop
    Resume { name: String },
    /// Put the row that has stopped it among the dead letters, and go on
    Skip { name: String },
    /// List the rows that were rejected and left out
    DeadLetters { name: String },
    /// Read the tables of the dead letters again
    Replay { name: String },
    /// Read tables again, into the destination as it is
    Reread {
        name: String,
        /// Only these tables, such as 'shop.order*,shop.item'
        #[arg(long, value_delimiter = ',')]
        tables: Option<Vec<String>>,
    },
    /// Begin again: fill new indices and swap their aliases, take a new snapshot, or evict every key
    Rebuild { name: String },
}

impl SinkCommand {
    pub async fn run(self, config: &Config) -> Result<()> {
        let client = |name: &str| Ok::<_, Fault>(BrokerClient::new(config, &config.sink(name)?.from));
        let status = async |name: &str| call(&client(name)?, Method::GET, &["sinks", name], |request| request).await;
        let (name, verb, tables) = match self.verb {
            Verb::List => {
                let mut all = Vec::new();
                for name in config.sinks.keys() {
                    all.push(status(name).await?);
                }
                return print_all(&all, self.json, describe);
            }
            Verb::Show { name } => return print_all(&[status(&name).await?], self.json, describe),
            Verb::Wait { name, timeout } => return wait(&client(&name)?, &name, timeout).await,
            Verb::DeadLetters { name } => {
                let path = ["sinks", &name, "dead-letters"];
                let letters: Vec<Letter> = call(&client(&name)?, Method::GET, &path, |request| request).await?;
                return print_all(&letters, self.json, |Letter { offset, db, table, op, key, row, reason, .. }| {
                    format!("offset {offset}: {op} of {db}.{table} {key}: {reason}\n  row: {row}")
                });
            }
            Verb::Pause { name } => (name, "pause", None),
            Verb::Resume { name } => (name, "resume", None),
            Verb::Skip { name } => (name, "skip", None),
            Verb::Replay { name } => (name, "replay", None),
            Verb::Reread { name, tables } => (name, "reread", tables),
            Verb::Rebuild { name } => (name, "rebuild", None),
        };
        let (path, body) = (["sinks", &name, verb], json!({"tables": tables}));
        print_all(
            &[call(&client(&name)?, Method::POST, &path, |request| request.json(&body)).await?],
            self.json,
            describe,
        )
    }
}

async fn wait(broker: &BrokerClient, name: &str, timeout: Option<Duration>) -> Result<()> {
    let (barrier, mut offset, mut retries) = (fastrand::u64(..), None, Retries::default());
    let mut obstacle = Fault::retry("the broker does not answer", "see its log");
    let waiting = async {
        loop {
            let look = async {
                let status: Status = broker.call(Method::GET, &["sinks", name], |request| request).await?;
                if let Some(fault) = status.fault {
                    return Err(fault);
                }
                offset = Some(match offset {
                    Some(offset) => offset,
                    None => broker.barrier(barrier).await?.offset,
                });
                Ok(status)
            };
            match look.await {
                Ok(status)
                    if status.state == "following"
                        && status.stale_tables.is_empty()
                        && Some(status.acknowledged) >= offset =>
                {
                    status.unmatched_patterns.iter().for_each(|pattern| tracing::warn!("no table is `{pattern}`"));
                    return Ok(());
                }
                Ok(status) => {
                    obstacle = Fault::retry(describe(&status), "wait longer, or resume it if it is paused");
                    tokio::time::sleep(ASK_EVERY).await;
                }
                Err(fault) => {
                    obstacle = fault.clone();
                    retries.after(fault.about(format_args!("sink `{name}`"))).await?;
                }
            }
        }
    };
    let waited = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), waiting).await;
    waited.unwrap_or_else(|_| Err(obstacle.about("the time is up")))
}

fn describe(status: &Status) -> String {
    let Status { name, topic, destination, state, acknowledged, lag_events, stale_tables, dead_letters, .. } = status;
    let mut line = format!("{name}: {state}, {topic} to {destination}, at offset {acknowledged}, {lag_events} behind");
    line.extend(status.lag_seconds.map(|seconds| format!(", lag {seconds:.1} s")));
    line.extend((*dead_letters > 0).then(|| format!(", dead letters: {dead_letters}")));
    if !stale_tables.is_empty() {
        let (shown, more) = stale_tables.split_at(stale_tables.len().min(TABLES_SHOWN_MAX));
        line += &format!("\n  stale: {}", shown.join(", "));
        line.extend((!more.is_empty()).then(|| format!(" and {} more", more.len())));
    }
    line.extend(status.unmatched_patterns.iter().map(|pattern| format!("\n  no table is `{pattern}`")));
    line.extend(status.fault.as_ref().map(|fault| format!("\n  {fault}")));
    line
}
