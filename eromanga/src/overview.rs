//! The state of all that a token may see. The web page shows it, and the metrics are made from it.

use std::{collections::BTreeMap, sync::Arc};

use cdc_change::Patterns;
use cdc_config::{Hop, SinkKind};
use cdc_link::{JobStatus, Matter, OTTER_PREFIX, SEEN_SUFFIX, State, SubscriptionStatus, TopicStatus};
use cdc_program::{Fault, Result};
use cdc_shard::{ShardMap, Spread};
use serde::Serialize;
use serde_json::Value;

use crate::{
    access::Grant,
    broker::Broker,
    shard_maps,
    sink::{self, Sink},
    subscription::Subscription,
};

#[derive(Serialize)]
pub struct Overview {
    is_admin: bool,
    pub topics: Vec<Source>,
    pub readers: Vec<Reader>,
    /// The links of syncs that read a topic of another broker.
    elsewhere: Vec<FarLink>,
    pub clusters: Vec<Cluster>,
}

#[derive(Serialize)]
pub struct Source {
    #[serde(flatten)]
    pub status: TopicStatus,
    pub obstacle: Option<Fault>,
    is_cluster: bool,
    may_read: bool,
}

#[derive(Serialize)]
pub struct Reader {
    pub subscription: String,
    /// `sync`, `sink`, `subscription`, `stream` or `reshard`.
    pub kind: &'static str,
    /// Of the sync, the sink, the subscription or the cluster.
    pub name: String,
    pub topic: String,
    /// Where its events go, as far as the broker knows.
    to: Option<String>,
    tables: Option<Patterns>,
    pub state: String,
    /// It has been told to pause, though it may not have yet.
    pub paused: bool,
    pub acknowledged: u64,
    pub lag_events: u64,
    pub lag_seconds: Option<f64>,
    tables_left: Option<usize>,
    pub fault: Option<Fault>,
    pub sink: Option<SinkDetails>,
    may_steer: bool,
}

#[derive(Serialize)]
pub struct SinkDetails {
    #[serde(rename = "type")]
    kind: SinkKind,
    pub dead_letters: usize,
    pub stale_tables: usize,
}

#[derive(Serialize)]
struct FarLink {
    sync: String,
    from: String,
    to: String,
    broker: String,
}

#[derive(Serialize)]
pub struct Cluster {
    pub name: String,
    database: String,
    /// By the pattern of tables. `None` for those that every shard has whole.
    shard_keys: BTreeMap<String, Option<String>>,
    pub map: ShardMap,
    pub job: Option<JobStatus>,
}

impl Overview {
    pub async fn of(broker: &Arc<Broker>, caller: &Grant) -> Result<Self> {
        let (config, sees) = (&broker.config, |name: &str| caller.monitors || caller.may_see(name));
        let source = |status: TopicStatus| Source {
            obstacle: status.obstacle(),
            is_cluster: config.clusters.contains_key(&status.topic),
            may_read: caller.may_subscribe(&status.topic),
            status,
        };
        let topics = broker.topics.values().map(|topic| topic.status()).filter(|status| sees(&status.topic));
        let clusters = config.clusters.keys().filter(|name| sees(name)).map(|name| Cluster::of(broker, name));
        let (near, far): (Vec<_>, Vec<_>) =
            hops(broker)?.into_iter().partition(|hop| broker.topics.contains_key(&hop.from));

        let mut readers = Vec::new();
        for subscription in broker.subscriptions() {
            let stored = subscription.stored();
            // One that only keeps the topic for a link is no reader of its own.
            let is_keeper = stored.definition.linked
                && !subscription.is_sink()
                && subscription.name.ends_with(SEEN_SUFFIX)
                && !near.iter().any(|hop| is_of(hop, &subscription.name));
            if !is_keeper && (caller.monitors || caller.may_use(&stored)) {
                readers.push(Reader::of(broker, &near, &subscription, caller).await?);
            }
        }
        let is_new =
            |hop: &&Hop| sees(&hop.from) && broker.subscription(&format!("{OTTER_PREFIX}{}", hop.name)).is_none();
        readers.extend(near.iter().filter(is_new).map(Reader::never_run));

        let far_link = |hop: Hop| {
            let broker = config.broker_url(&hop.from).urls[0].to_string();
            FarLink { sync: hop.sync, from: hop.from, to: hop.to, broker }
        };
        Ok(Self {
            is_admin: caller.is_admin(),
            topics: topics.map(source).collect(),
            readers,
            elsewhere: far.into_iter().filter(|hop| sees(&hop.from)).map(far_link).collect(),
            clusters: clusters.collect::<Result<_>>()?,
        })
    }
}

/// Of the syncs and the standbys that the broker's own configuration has.
fn hops(broker: &Broker) -> Result<Vec<Hop>> {
    let (config, mut hops) = (&broker.config, Vec::new());
    for name in config.syncs.keys().chain(config.clusters.keys()) {
        hops.extend(match config.deciding_cluster(name)? {
            // The map may have servers that this configuration lacks. Those links are still shown, by their names.
            Some(cluster) => {
                config.hops_by(name, &cluster, &shard_maps::get(broker, &cluster)?.map).unwrap_or_default()
            }
            None => config.hops(name)?,
        });
    }
    Ok(hops)
}

fn is_of(hop: &Hop, subscription: &str) -> bool {
    subscription.strip_prefix(OTTER_PREFIX) == Some(&hop.name)
}

impl Reader {
    async fn of(broker: &Arc<Broker>, hops: &[Hop], subscription: &Subscription, caller: &Grant) -> Result<Self> {
        let (stored, name) = (subscription.stored(), subscription.name.as_str());
        let mut reader = Self::of_subscriber(subscription.status().await, caller.may_change(&stored));
        reader.tables = stored.definition.tables.clone();
        let cluster_in = |rest: &str| {
            broker
                .config
                .clusters
                .keys()
                .rfind(|cluster| rest.strip_prefix(*cluster).is_some_and(|end| end.starts_with('.')))
        };
        if let Some(hop) = hops.iter().find(|hop| is_of(hop, name)) {
            reader = reader.for_link(hop);
        } else if let Some(sink) =
            name.strip_prefix(sink::SUBSCRIPTION_PREFIX).and_then(|sink| Sink::find(broker, sink))
        {
            reader = reader.for_sink(sink.status().await?, caller);
        } else if let Some(cluster) =
            name.strip_prefix("merge.").filter(|_| stored.definition.linked).and_then(cluster_in)
        {
            reader = Self { kind: "stream", name: cluster.clone(), may_steer: false, ..reader };
        } else if let Some(link) = name.strip_prefix(OTTER_PREFIX) {
            reader = match cluster_in(link) {
                Some(cluster) => Self { kind: "reshard", name: cluster.clone(), may_steer: false, ..reader },
                None => Self { kind: "sync", name: link.to_owned(), ..reader },
            };
        }
        Ok(reader)
    }

    fn of_subscriber(status: SubscriptionStatus, may_steer: bool) -> Self {
        let (state, fault) = status.state();
        let push = status.settings.as_ref().map_or(&Value::Null, |settings| &settings["push"]);
        Self {
            kind: "subscription",
            to: push["origin"].as_str().or(push["subject"].as_str()).map(String::from),
            tables: None,
            state: <&str>::from(state).to_owned(),
            tables_left: status.tables_left(),
            subscription: status.name.clone(),
            name: status.name,
            topic: status.topic.topic,
            paused: status.paused,
            acknowledged: status.acknowledged,
            lag_events: status.lag_events,
            lag_seconds: status.lag_seconds,
            fault,
            sink: None,
            may_steer,
        }
    }

    fn never_run(hop: &Hop) -> Self {
        Self {
            subscription: format!("{OTTER_PREFIX}{}", hop.name),
            kind: "sync",
            name: hop.sync.clone(),
            topic: hop.from.clone(),
            to: Some(hop.to.clone()),
            tables: Some(hop.tables.clone()),
            state: <&str>::from(State::NotRunning).to_owned(),
            paused: false,
            acknowledged: 0,
            lag_events: 0,
            lag_seconds: None,
            tables_left: None,
            fault: None,
            sink: None,
            may_steer: false,
        }
    }

    fn for_link(self, hop: &Hop) -> Self {
        Self {
            kind: "sync",
            name: hop.sync.clone(),
            to: Some(hop.to.clone()),
            tables: Some(hop.tables.clone()),
            ..self
        }
    }

    fn for_sink(self, status: sink::Status, caller: &Grant) -> Self {
        let sink::Status { name, kind, destination, state, stale_tables, dead_letters, fault, .. } = status;
        let sink = Some(SinkDetails { kind, dead_letters, stale_tables: stale_tables.len() });
        Self { kind: "sink", name, to: Some(destination), state, fault, sink, may_steer: caller.is_admin(), ..self }
    }
}

impl Cluster {
    fn of(broker: &Broker, name: &str) -> Result<Self> {
        let (settings, record) = (broker.config.cluster(name)?, shard_maps::get(broker, name)?);
        let shard_key = |(tables, spread): &(String, Spread)| match spread {
            Spread::ByKey(key) => (tables.clone(), Some(key.column.clone())),
            Spread::Everywhere => (tables.clone(), None),
        };
        let is_running = broker.desks.matters().contains(&Matter::Reshard { cluster: name.to_owned() });
        let status =
            record.job.and_then(|mut job| serde_json::from_value::<JobStatus>(job.get_mut("status")?.take()).ok());
        Ok(Self {
            name: name.to_owned(),
            database: settings.database.clone(),
            shard_keys: settings.layout.0.iter().map(shard_key).collect(),
            map: record.map,
            job: status.map(|status| status.with_runner(is_running)),
        })
    }
}
