//! The body of a subscription's PUT.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cdc_change::{Pattern, Patterns};
use cdc_format::{Format, Operation};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::{Answer, Refusal, delivery::events_max, extract::duration};
use crate::{
    broker::Broker,
    log::Place,
    push, schema,
    subscription::{Definition, Destination, Push},
    topic::Topic,
};

const ACK_TIMEOUT: (Duration, Duration) = (Duration::from_millis(10), Duration::from_hours(1));
const PATTERNS_MAX: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(alias = "cluster")]
    pub topic: String,
    pub from: Option<Value>,
    tables: Option<Patterns>,
    ops: Option<BTreeSet<Operation>>,
    #[serde(default)]
    columns: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    format: Format,
    #[serde(default)]
    bigint_as_string: bool,
    #[serde(default)]
    snapshot: bool,
    ack_timeout: Option<String>,
    #[serde(default)]
    shared: bool,
    #[serde(default)]
    may_expire: bool,
    pub push: Option<PushSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PushSettings {
    url: Option<String>,
    secret: Option<String>,
    subject: Option<String>,
    max: Option<u64>,
}

/// An offset may come as a number.
pub fn place(value: &Value) -> Answer<Place> {
    Ok(value.as_str().map_or_else(|| value.to_string().parse(), str::parse)?)
}

fn refuse_if(is_wrong: bool, error: &str) -> Answer<()> {
    if is_wrong { Err(Refusal::malformed(error)) } else { Ok(()) }
}

pub fn check_tables(tables: Option<&Patterns>) -> Answer<()> {
    refuse_if(tables.is_some_and(Patterns::is_empty), "`tables` is empty; leave it out to get every table")?;
    refuse_if(tables.is_some_and(|tables| tables.0.len() > PATTERNS_MAX), "`tables` has more than 10,000 patterns")
}

/// A snapshot of tables that cannot be in it would pass for one of empty tables.
pub fn check_snapshot(
    broker: &Broker,
    topic: &Topic,
    wanted: Option<&Patterns>,
    selected: Option<&Patterns>,
) -> Answer<()> {
    let mut captured = match broker.config.clusters.get(&topic.name) {
        Some(cluster) => cluster.layout.patterns(&cluster.database),
        None => broker.config.server(&topic.name)?.capture.clone(),
    };
    // Erosa may have read a newer configuration.
    captured.0.extend(topic.status().tables.unwrap_or_default().0);
    let meets = |patterns: &Patterns, wanted: &Pattern| patterns.0.iter().any(|pattern| pattern.overlaps(wanted));
    for wanted in wanted.iter().flat_map(|wanted| &wanted.0) {
        refuse_if(!meets(&captured, wanted), &format!("topic `{}` captures no table of `{wanted}`", topic.name))?;
        let is_left_out = selected.is_some_and(|selected| !meets(selected, wanted));
        refuse_if(is_left_out, &format!("the subscription's `tables` has no table of `{wanted}`"))?;
    }
    Ok(())
}

impl Settings {
    /// `old` is the definition that it replaces.
    pub fn define(self, broker: &Broker, topic: &Topic, old: Option<&Definition>) -> Answer<Definition> {
        check_tables(self.tables.as_ref())?;
        let is_new = old.is_none_or(|old| !old.snapshot || old.tables != self.tables);
        check_snapshot(broker, topic, self.tables.as_ref().filter(|_| self.snapshot && is_new), None)?;
        refuse_if(
            self.ops.as_ref().is_some_and(BTreeSet::is_empty),
            "`ops` is empty; leave it out to get every event",
        )?;
        refuse_if(self.shared && self.push.is_some(), "a subscription cannot be both `shared` and pushed")?;
        // A column that was dropped since must not make the subscriber's usual PUT fail.
        if !self.columns.is_empty() && old.is_none_or(|old| old.columns != self.columns) {
            check_columns(broker, topic, &self.columns)?;
        }
        let mut definition = Definition::plain(&self.topic);
        if let Some(text) = &self.ack_timeout {
            let timeout = duration("ack_timeout", text, ACK_TIMEOUT.1)?;
            refuse_if(timeout < ACK_TIMEOUT.0, "`ack_timeout` must be at least 10ms")?;
            definition.ack_timeout_ms = timeout.as_millis() as u64;
        }
        let push = self.push.map(|push| push.define(broker, old.and_then(|old| old.push.as_ref()))).transpose()?;
        let Self { tables, ops, columns, format, bigint_as_string, snapshot, shared, may_expire, .. } = self;
        Ok(Definition {
            tables,
            ops,
            columns,
            format,
            bigint_as_string,
            snapshot,
            shared,
            may_expire,
            push,
            ..definition
        })
    }
}

/// A misspelt column would silently hide every update. A pattern that covers no table yet cannot be checked.
fn check_columns(broker: &Broker, topic: &Topic, columns: &BTreeMap<String, Vec<String>>) -> Answer<()> {
    refuse_if(columns.len() > PATTERNS_MAX, "`columns` has more than 10,000 patterns")?;
    let tables = schema::tables(broker, topic, None)?;
    for (text, names) in columns {
        let pattern: Pattern = text.parse().map_err(Refusal::malformed)?;
        refuse_if(names.is_empty(), &format!("`columns` names none for `{text}`; to get only its key, name that"))?;
        let covered = tables.iter().filter(|table| pattern.covers(&table.name));
        let known: BTreeSet<_> =
            covered.flat_map(|table| &table.columns).map(|column| column.name.to_lowercase()).collect();
        if let Some(unknown) = names.iter().find(|name| !known.is_empty() && !known.contains(&name.to_lowercase())) {
            let fix = format!("use the names that GET /v1/topics/{}/schema lists", topic.name);
            return Err(cdc_program::Fault::reconfigure(format!("`{text}` has no column `{unknown}`"), fix).into());
        }
    }
    Ok(())
}

impl PushSettings {
    fn define(self, broker: &Broker, old: Option<&Push>) -> Answer<Push> {
        let destination = match (self.url, self.subject) {
            (Some(url), None) => {
                let url = Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
                let url = url.ok_or_else(|| Refusal::malformed("`url` of `push` must be an http or https URL"))?;
                let kept = old.and_then(|old| match &old.destination {
                    Destination::Webhook { secret, .. } => Some(secret.clone()),
                    Destination::Subjects { .. } => None,
                });
                let secret = self.secret.or(kept).unwrap_or_else(push::new_secret);
                refuse_if(push::signing_key(&secret).is_none(), "`secret` is empty, or has no base64 after `whsec_`")?;
                Destination::Webhook { url: url.into(), secret }
            }
            (None, Some(prefix)) => {
                refuse_if(broker.nats.is_none(), "`subject` needs a broker that has `nats` in [broker]")?;
                refuse_if(self.secret.is_some(), "only a push to a `url` has a `secret`")?;
                // Subjects that begin with `_` or `$` are the broker's and NATS's own.
                let is_plain = |token: &str| cdc_config::check_name(token).is_ok() && !prefix.starts_with('_');
                let advice =
                    "`subject` must be up to 100 letters, digits, `_`, `-` and single dots, and not begin with `_`";
                refuse_if(prefix.len() > 100 || !prefix.split('.').all(is_plain), advice)?;
                Destination::Subjects { prefix }
            }
            _ => return Err(Refusal::malformed("`push` must have either `url` or `subject`")),
        };
        Ok(Push { destination, events_max: events_max(self.max)? })
    }
}
