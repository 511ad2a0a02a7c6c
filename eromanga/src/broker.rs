//! The topics and subscriptions, for one term.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering},
};

use cdc_config::Config;
use cdc_program::Result;

use crate::{
    access::Access,
    backend::{LogName, Storage},
    cluster::Nats,
    desks::Desks,
    log::{Log, Place},
    push,
    records::Records,
    retention, sink,
    subscription::{Definition, Roster, Subscription},
    term::{Term, to_the_end},
    topic::Topic,
};

/// Of the newest batches of all topics together.
const RECENT_BYTES: usize = 8 << 20;

pub struct Broker {
    pub config: Arc<Config>,
    pub access: Access,
    pub term: Term,
    pub storage: Arc<Storage>,
    pub nats: Option<Nats>,
    pub topics: BTreeMap<String, Arc<Topic>>,
    pub roster: Arc<Roster>,
    pub desks: Desks,
    subscriptions: Mutex<BTreeMap<String, Arc<Subscription>>>,
}

impl Broker {
    pub async fn open(
        config: &Arc<Config>,
        storage: &Arc<Storage>,
        nats: Option<Nats>,
        term: Term,
    ) -> Result<Arc<Self>> {
        let records = Records::open(storage).await?;
        let names: Vec<_> = config
            .topics()
            .chain(config.streams())
            .filter(|name| config.broker_url(name).is_same_as(&config.broker.url))
            .collect();
        let (segment_bytes, mut topics) =
            (config.broker.retention_size / retention::SEGMENTS_PER_LIMIT, BTreeMap::new());
        for &name in &names {
            let log = Log::open(storage, LogName::Topic(name), segment_bytes, RECENT_BYTES / names.len()).await?;
            topics.insert(name.clone(), Arc::new(Topic::new(name, log, config.clusters.contains_key(name))));
        }
        let (access, roster) = (Access::new(&config.broker), Roster::new(records));
        let subscriptions = Mutex::default();
        let broker = Arc::new(Self {
            config: config.clone(),
            access,
            term,
            storage: storage.clone(),
            nats,
            topics,
            roster,
            desks: Desks::default(),
            subscriptions,
        });
        for (name, stored) in broker.roster.load()? {
            match broker.topics.get(&stored.definition.topic) {
                Some(topic) => {
                    let subscription = Subscription::new(name, stored, topic, &broker.roster)?;
                    subscription.reopen_lost_snapshot().await?;
                    broker.add(subscription);
                }
                None => tracing::warn!("subscription `{name}` waits for its topic `{}`", stored.definition.topic),
            }
        }
        if retention::room(&broker).is_none() {
            retention::measure_room(&broker).await?;
        }
        for (name, token) in &config.broker.tokens {
            let is_known = |topic: &&String| {
                *topic == "*" || config.servers.contains_key(*topic) || config.clusters.contains_key(*topic)
            };
            if let Some(topic) = token.publish.iter().chain(&token.subscribe).find(|topic| !is_known(topic)) {
                tracing::warn!("token `{name}` has a role for `{topic}`, which the configuration lacks");
            }
        }
        broker.term.spawn(retention::keep_measuring_room(broker.clone()));
        broker.term.spawn(broker.roster.records.clone().keep_up());
        broker.term.spawn(retention::sweep(broker.clone()));
        broker.topics.values().for_each(|topic| broker.term.spawn(topic.clone().keep_proving()));
        sink::start_all(&broker);
        Ok(broker)
    }

    pub fn settings(&self) -> &cdc_config::Broker {
        &self.config.broker
    }

    pub fn subscription(&self, name: &str) -> Option<Arc<Subscription>> {
        self.by_name().get(name).cloned()
    }

    pub fn subscriptions(&self) -> Vec<Arc<Subscription>> {
        self.by_name().values().cloned().collect()
    }

    /// Creates a subscription at `from`, or returns the one of this name as it is. True if it is new.
    /// `creator` is the name of the token, unless that is an admin's.
    pub async fn subscribe(
        self: &Arc<Self>,
        name: &str,
        definition: Definition,
        from: Place,
        creator: Option<String>,
    ) -> Result<(Arc<Subscription>, bool)> {
        cdc_config::check_name(name)?;
        let (broker, name) = (self.clone(), name.to_owned());
        to_the_end(async move {
            let _editing = broker.roster.editing.lock().await;
            if let Some(existing) = broker.subscription(&name) {
                return Ok((existing, false));
            }
            let topic = &broker.topics[&definition.topic];
            let stored = broker.roster.create(&name, definition, topic, from, creator).await?;
            Ok((broker.add(Subscription::new(name, stored, topic, &broker.roster)?), true))
        })
        .await
    }

    /// False if there is no such subscription, not even one that waits for its topic.
    pub async fn unsubscribe(self: &Arc<Self>, name: String) -> Result<bool> {
        let broker = self.clone();
        to_the_end(async move {
            let _editing = broker.roster.editing.lock().await;
            let existed = broker.roster.delete(&name).await?;
            let removed = broker.by_name().remove(&name);
            if let Some(subscription) = removed {
                broker.roster.count.fetch_sub(1, Ordering::Relaxed);
                subscription.end();
            }
            Ok(existed)
        })
        .await
    }

    fn add(self: &Arc<Self>, subscription: Arc<Subscription>) -> Arc<Subscription> {
        self.by_name().insert(subscription.name.clone(), subscription.clone());
        self.roster.count.fetch_add(1, Ordering::Relaxed);
        self.term.spawn(push::serve(self.clone(), subscription.clone()));
        subscription
    }

    fn by_name(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Subscription>>> {
        self.subscriptions.lock().expect("no holder panics")
    }
}
