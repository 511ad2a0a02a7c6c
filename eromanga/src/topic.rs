//! A topic: its log, and what its readers want of its publisher.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
};

use cdc_change::{Patterns, SnapshotId};
use cdc_link::{SnapshotJob, TopicStatus};
use cdc_program::Fault;
use tokio::sync::watch;

use crate::{lag::Freshness, log::Log};

const BARRIERS_REMEMBERED: usize = 1024;

/// Why erosa is held back, and the subscription that is to blame.
#[derive(Clone, PartialEq)]
pub struct Hold {
    pub subscription: Option<String>,
    pub fault: Fault,
}

pub struct Topic {
    pub name: String,
    pub log: Arc<Log>,
    /// Whoever holds it is the publisher.
    pub publishing: Arc<tokio::sync::Mutex<()>>,
    pub hold: Mutex<Option<Hold>>,
    pub fault: Mutex<Option<Fault>>,
    pub tables: Mutex<Option<Patterns>>,
    pub snapshots: watch::Sender<BTreeMap<SnapshotId, SnapshotJob>>,
    pub freshness: Mutex<Freshness>,
    /// The number of the newest barrier.
    pub barrier_asked: watch::Sender<u64>,
    /// The number of the newest barrier that the publisher has answered, and the topic's end then.
    pub barrier_reached: watch::Sender<(u64, u64)>,
    /// The clients' names for the newest barriers, with their numbers.
    barriers: Mutex<VecDeque<(u64, u64)>>,
}

impl Topic {
    pub fn new(name: &str, log: Arc<Log>, is_cluster: bool) -> Self {
        let freshness = Freshness::new(log.summary().newest_commit_us, !is_cluster).into();
        Self {
            freshness,
            name: name.to_owned(),
            log,
            publishing: Arc::default(),
            hold: Mutex::default(),
            fault: Mutex::default(),
            tables: Mutex::default(),
            snapshots: watch::Sender::default(),
            barrier_asked: watch::Sender::default(),
            barrier_reached: watch::Sender::default(),
            barriers: Mutex::default(),
        }
    }

    /// An offset after all that the source had committed when `name` was first asked for.
    pub async fn barrier(&self, name: u64) -> u64 {
        let number = {
            let mut barriers = self.barriers.lock().expect("no holder panics");
            barriers.iter().find(|(known, _)| *known == name).map(|(_, number)| *number).unwrap_or_else(|| {
                barriers.truncate(BARRIERS_REMEMBERED);
                barriers.push_front((name, self.ask_for_barrier()));
                barriers[0].1
            })
        };
        self.reaches(number).await
    }

    /// Returns the new barrier's number.
    pub fn ask_for_barrier(&self) -> u64 {
        let mut asked = 0;
        self.barrier_asked.send_modify(|number| {
            *number += 1;
            asked = *number;
        });
        asked
    }

    /// The topic's end once the publisher has answered this barrier.
    pub async fn reaches(&self, number: u64) -> u64 {
        let mut reached = self.barrier_reached.subscribe();
        reached.wait_for(|(reached, _)| *reached >= number).await.expect("the topic is held").1
    }

    pub fn hold(&self) -> Option<Hold> {
        self.hold.lock().expect("no holder panics").clone()
    }

    pub fn status(&self) -> TopicStatus {
        let (hold, lag_seconds) = (self.hold(), self.lag_seconds());
        let summary = self.log.summary();
        TopicStatus {
            topic: self.name.clone(),
            start: summary.start().offset,
            end: summary.end.offset,
            bytes: summary.bytes(),
            lag_seconds,
            capturing: self.publishing.try_lock().is_err(),
            tables: self.tables.lock().expect("no holder panics").clone(),
            held_by: hold.as_ref().and_then(|hold| hold.subscription.clone()),
            fault: hold.map(|hold| hold.fault).or(self.fault.lock().expect("no holder panics").clone()),
        }
    }
}

pub fn no_stream(cluster: &str) -> Fault {
    let fix = "give every shard's server a `capture` of the cluster's tables, and restart eromanga and erosa";
    Fault::reconfigure(format!("cluster `{cluster}` has no stream"), fix)
}
