//! Answers the broker's questions for its web page. The broker has no account on the databases, and otter does.
//!
//! Nothing is read until a page asks. The one order that is taken is to switch a job that holds, which leaves the same
//! request as the `switch` commands do.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use cdc_config::{BrokerUrl, Config, Role};
use cdc_link::{BrokerClient, Frame, FromDesk, Matter, Question};
use cdc_program::{Fault, Result};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{commands::newest_conflicts, migrate, reshard};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const ANSWERS_AT_ONCE_MAX: usize = 64;
const CONNECT_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// It answers until it is dropped.
pub struct Desk {
    _links: JoinSet<()>,
}

impl Desk {
    /// For `otter run`, at the brokers that its syncs read from.
    pub fn of_syncs(config: &Config, syncs: &[String], site: Option<&str>) -> Self {
        let is_ours = |server: &str| site.is_none_or(|site| site == server);
        let hops: Vec<_> = config.all_hops().filter(|hop| syncs.contains(&hop.sync)).collect();
        let logs = hops.iter().filter(|hop| hop.role == Role::Up && is_ours(&hop.to));
        let logs =
            logs.map(|hop| Matter::Conflicts { sync: hop.sync.clone(), from: hop.from.clone(), to: hop.to.clone() });
        let servers = config.servers.keys().filter(|server| is_ours(server));
        let matters = logs.chain(servers.map(|server| Matter::Migrations { server: server.clone() }));
        let clusters = syncs.iter().filter(|name| config.clusters.contains_key(*name));
        Self::open(config, hops.iter().map(|hop| &hop.from).chain(clusters), matters.collect())
    }

    /// For the otter that has a reshard's claim.
    pub fn of_reshard(config: &Config, cluster: &str) -> Self {
        Self::open(config, [cluster], [Matter::Reshard { cluster: cluster.to_owned() }].into())
    }

    fn open(config: &Config, topics: impl IntoIterator<Item: AsRef<str>>, matters: BTreeSet<Matter>) -> Self {
        let mut brokers = Vec::<&BrokerUrl>::new();
        for broker in topics.into_iter().map(|topic| config.broker_url(topic.as_ref())) {
            if !brokers.iter().any(|known| known.is_same_as(broker)) {
                brokers.push(broker);
            }
        }
        let shared = Arc::new(config.clone());
        let link = |broker| keep_attending(shared.clone(), BrokerClient::at(broker, ""), matters.clone());
        Self { _links: brokers.into_iter().map(link).collect() }
    }
}

async fn keep_attending(config: Arc<Config>, broker: BrokerClient, matters: BTreeSet<Matter>) {
    loop {
        // The work itself tells of a broker that is away.
        let Err(fault) = attend(&config, &broker, &matters).await;
        tracing::debug!("the web page cannot ask this otter: {fault}");
        sleep(CONNECT_AGAIN_AFTER).await;
    }
}

async fn attend(config: &Arc<Config>, broker: &BrokerClient, matters: &BTreeSet<Matter>) -> Result<Infallible> {
    let (mut link, mut answers) = (broker.desk().await?, JoinSet::new());
    link.send(&FromDesk::Offer(matters.clone()));
    loop {
        tokio::select! {
            Some(answer) = answers.join_next() => link.send(&answer.expect("a panic ends the program")),
            frame = link.receive(), if answers.len() < ANSWERS_AT_ONCE_MAX => {
                if let Frame::Message(question) = frame? && matters.contains(&question.matter) {
                    answers.spawn(answer_in_time(config.clone(), question));
                }
            }
        }
    }
}

async fn answer_in_time(config: Arc<Config>, Question { number, matter, switch }: Question) -> FromDesk {
    let slow = |_| Err(Fault::retry(format!("the server is slow to tell {matter}"), "see that otter reaches it"));
    FromDesk::Answer(number, timeout(ANSWER_WITHIN, answer(&config, &matter, switch)).await.unwrap_or_else(slow))
}

async fn answer(config: &Config, matter: &Matter, switch: Option<String>) -> Result<Box<RawValue>> {
    match (matter, switch) {
        (Matter::Conflicts { sync, to, .. }, None) => newest_conflicts(config, sync, to).await.map(json),
        (Matter::Migrations { server }, None) => migrate::jobs(config.server(server)?).await.map(json),
        (Matter::Migrations { server }, Some(id)) => migrate::release(config.server(server)?, &id).await.map(json),
        (Matter::Reshard { cluster }, Some(id)) => reshard::release(config, cluster, &id).await.map(json),
        (Matter::Conflicts { .. }, Some(_)) | (Matter::Reshard { .. }, None) => {
            Err(Fault::reconfigure(format!("otter takes no such request for {matter}"), "see /v1/openapi.json"))
        }
    }
}

fn json(answer: impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(&answer).expect("it is plain data")
}

/// Why an order to switch is refused.
pub fn not_holding() -> Fault {
    Fault::reconfigure("that job does not wait for a switch now", "look at its state again")
}
