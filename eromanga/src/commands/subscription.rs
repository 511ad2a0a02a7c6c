//! `eromanga subscription`

use std::{collections::BTreeMap, path::PathBuf};

use cdc_config::Config;
use cdc_link::{BrokerClient, SubscriptionStatus};
use cdc_program::{Fault, Result};
use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Value, json};

use super::{call, print_all};

#[derive(Args)]
pub struct SubscriptionCommand {
    #[command(subcommand)]
    verb: Verb,
    /// The topic to subscribe to. For the other verbs, it picks that topic's broker
    #[arg(long, visible_alias = "cluster", global = true)]
    topic: Option<String>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Create a subscription, or replace its settings and keep its cursor
    Create {
        name: String,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// List the subscriptions, with the lag and any error of each
    List,
    /// Show one subscription's lag and any error
    Show { name: String },
    /// Deliver nothing until `resume`
    Pause { name: String },
    /// Go on after `pause`
    Resume { name: String },
    /// Move the cursor, back or forward
    Seek {
        name: String,
        /// `earliest`, `latest`, an offset, or a time such as 2027-01-02T08:00:00Z
        to: String,
        /// Also send the existing rows
        #[arg(long)]
        snapshot: bool,
    },
    /// Send the existing rows again
    Snapshot {
        name: String,
        /// Only these tables, such as 'shop.order*,shop.item'
        #[arg(long, value_delimiter = ',')]
        tables: Option<Vec<String>>,
    },
    /// Delete a subscription, so that retention no longer waits for it
    Delete { name: String },
}

#[derive(Args)]
struct Settings {
    /// Where a new one starts: `latest`, `earliest`, an offset or a time. Only `seek` moves one that exists
    #[arg(long, default_value = "latest")]
    from: String,
    /// Only these tables, such as 'shop.order*,shop.item'
    #[arg(long, value_delimiter = ',')]
    tables: Option<Vec<String>>,
    /// Only these of insert, update, delete and ddl
    #[arg(long, value_delimiter = ',')]
    ops: Option<Vec<String>>,
    /// Only these columns of their tables, and the key, such as 'shop.item.price,shop.item.name'
    #[arg(long, value_delimiter = ',')]
    columns: Vec<String>,
    /// native, debezium, canal or maxwell
    #[arg(long, default_value = "native")]
    format: String,
    /// Write 64-bit integers as strings
    #[arg(long)]
    bigint_as_string: bool,
    /// Send the existing rows first
    #[arg(long)]
    snapshot: bool,
    /// When a page that is not acknowledged comes again; 30s by default
    #[arg(long, value_name = "TIME")]
    ack_timeout: Option<String>,
    /// Split the events by key among several consumers
    #[arg(long)]
    shared: bool,
    /// Let retention delete what it has not acknowledged
    #[arg(long)]
    may_expire: bool,
    /// POST the events to this URL
    #[arg(long, value_name = "URL")]
    push_url: Option<String>,
    /// Sign them with the secret in this file, and not with a new one
    #[arg(long, value_name = "FILE", requires = "push_url")]
    push_secret_file: Option<PathBuf>,
    /// Publish the events to the NATS subjects PREFIX.DATABASE.TABLE
    #[arg(long, value_name = "PREFIX", conflicts_with = "push_url")]
    push_subject: Option<String>,
    /// The most events in one push; 1000 by default
    #[arg(long, value_name = "N")]
    push_max: Option<u64>,
}

impl Settings {
    fn body(self, topic: &str) -> Result<Value> {
        let mut columns: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for text in &self.columns {
            let unfit = || Fault::reconfigure(format!("`{text}` is not a column"), "write `database.table.column`");
            let (tables, column) = text.trim().rsplit_once('.').ok_or_else(unfit)?;
            columns.entry(tables).or_default().push(column);
        }
        let read = |file: &PathBuf| {
            let unreadable =
                |error| Fault::reconfigure(format!("cannot read {}: {error}", file.display()), "correct its name");
            std::fs::read_to_string(file)
                .map(|text| text.trim_start_matches('\u{feff}').trim().to_owned())
                .map_err(unreadable)
        };
        let secret = self.push_secret_file.as_ref().map(read).transpose()?;
        let is_pushed = self.push_url.is_some() || self.push_subject.is_some() || self.push_max.is_some();
        let push = json!({"url": self.push_url, "secret": secret, "subject": self.push_subject, "max": self.push_max});
        Ok(json!({
            "topic": topic, "from": self.from, "tables": self.tables, "ops": self.ops, "columns": columns,
            "format": self.format, "bigint_as_string": self.bigint_as_string, "snapshot": self.snapshot,
            "ack_timeout": self.ack_timeout, "shared": self.shared, "may_expire": self.may_expire,
            "push": is_pushed.then_some(push),
        }))
    }
}

impl SubscriptionCommand {
    pub async fn run(self, config: &Config) -> Result<()> {
        let home = || Ok(BrokerClient::at(&config.broker.url, ""));
        let broker = self.topic.as_ref().map_or_else(home, |topic| super::client(config, topic))?;
        let (method, name, verb, body) = match self.verb {
            Verb::List => {
                let mut all: Vec<Value> = call(&broker, Method::GET, &["subscriptions"], |request| request).await?;
                all.retain(|status| self.topic.as_ref().is_none_or(|topic| status["topic"]["topic"] == **topic));
                return print_all(&all, self.json, describe);
            }
            Verb::Create { name, settings } => {
                let unnamed = || Fault::reconfigure("a new subscription needs a topic", "add --topic NAME");
                (Method::PUT, name, None, Some(settings.body(self.topic.as_deref().ok_or_else(unnamed)?)?))
            }
            Verb::Show { name } => (Method::GET, name, None, None),
            Verb::Pause { name } => (Method::POST, name, Some("pause"), None),
            Verb::Resume { name } => (Method::POST, name, Some("resume"), None),
            Verb::Seek { name, to, snapshot } => {
                (Method::POST, name, Some("seek"), Some(json!({"to": to, "snapshot": snapshot})))
            }
            Verb::Snapshot { name, tables } => (Method::POST, name, Some("snapshot"), Some(json!({"tables": tables}))),
            Verb::Delete { name } => (Method::DELETE, name, None, None),
        };
        cdc_config::check_name(&name)?;
        let path: Vec<_> = ["subscriptions", &name].into_iter().chain(verb).collect();
        let status: Option<Value> =
            call(&broker, method, &path, |request| body.iter().fold(request, |request, body| request.json(body)))
                .await?;
        print_all(status.as_slice(), self.json, describe)
    }
}

fn describe(answer: &Value) -> String {
    let Ok(status) = serde_json::from_value::<SubscriptionStatus>(answer.clone()) else { return answer.to_string() };
    let SubscriptionStatus { name, acknowledged, lag_events, topic, .. } = &status;
    let mut line = format!("{name}: topic {}, at offset {acknowledged}, {lag_events} behind", topic.topic);
    line.extend(status.lag_seconds.map(|seconds| format!(", lag {seconds:.1} s")));
    let is_blamed = topic.held_by.as_ref() == Some(name);
    let states =
        [(status.paused, ", paused"), (status.snapshotting, ", in a snapshot"), (is_blamed, ", holds erosa back")];
    line.extend(states.into_iter().filter_map(|(holds, words)| holds.then_some(words)));
    line.extend((!status.consumers.is_empty()).then(|| format!(", shared by {}", status.consumers.join(" "))));
    line.extend(answer["secret"].as_str().map(|secret| format!("\n  signed with {secret}")));
    line.extend(status.fault.map(|fault| format!("\n  {fault}")));
    line
}
