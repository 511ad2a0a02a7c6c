//! Subscriptions as records.
//!
//! A subscription's settings are one record, synced before they take effect. Its cursor moves often, so it is another,
//! which a power cut can set back; that only delivers events again. The cursor's record counts only if it has the
//! settings' epoch, so a seek is one write.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use cdc_change::{Cursor, Patterns};
use cdc_format::{Format, Operation};
use cdc_link::{Controls, SnapshotRequest};
use cdc_program::{Fault, Result};
use serde::{Deserialize, Serialize};

use crate::{log::Place, records::Records, topic::Topic};

const SETTINGS_KEY: &str = "subscription/1/";
const CURSOR_KEY: &str = "cursor/1/";
const SUBSCRIPTIONS_MAX: usize = 10_000;
/// The pages of all subscriptions share this much, within the bounds below.
const ALL_PAGES_BYTES: usize = 12 << 20;
const PAGE_BYTES: (usize, usize) = (256 << 10, 2 << 20);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub topic: String,
    /// An otter reads it over a link.
    pub linked: bool,
    pub tables: Option<Patterns>,
    pub ops: Option<BTreeSet<Operation>>,
    /// By a pattern of tables.
    pub columns: BTreeMap<String, Vec<String>>,
    pub format: Format,
    pub bigint_as_string: bool,
    pub snapshot: bool,
    pub ack_timeout_ms: u64,
    pub shared: bool,
    pub may_expire: bool,
    pub push: Option<Push>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Push {
    pub destination: Destination,
    pub events_max: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Destination {
    Webhook { url: String, secret: String },
    Subjects { prefix: String },
}

impl Definition {
    pub fn plain(topic: &str) -> Self {
        Self {
            topic: topic.to_owned(),
            linked: false,
            tables: None,
            ops: None,
            columns: BTreeMap::new(),
            format: Format::Native,
            bigint_as_string: false,
            snapshot: false,
            ack_timeout_ms: 30_000,
            shared: false,
            may_expire: false,
            push: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub request: SnapshotRequest,
    /// The topic's end when it was asked for, and once it was all published.
    pub start: u64,
    pub end: Option<Cursor>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub definition: Definition,
    /// The token that created it, unless that is an admin's.
    pub creator: Option<String>,
    /// Random, and new with each seek. It tells these pages from all earlier ones.
    pub epoch: u32,
    /// Where the epoch began.
    pub start: Cursor,
    pub controls: Controls,
    /// The newest that was asked for.
    pub snapshot: Option<Snapshot>,
    /// As a Canal client last gave it.
    pub canal_filter: Option<String>,
    #[serde(skip)]
    pub is_deleted: bool,
}

impl Stored {
    /// Replaces any earlier snapshot. By default it is of all the subscription's tables.
    pub fn ask_for_snapshot(&mut self, tables: Option<Patterns>, topic: &Topic) {
        let tables = tables.or(self.definition.tables.clone()).unwrap_or_else(Patterns::all);
        let request = SnapshotRequest { id: fastrand::u64(..), tables, except: Vec::new(), slices: Vec::new() };
        self.snapshot = Some(Snapshot { request, start: topic.log.end().offset, end: None });
    }

    /// The snapshot, if a reader at this offset has not had all of it.
    pub fn snapshot_ahead(&self, offset: u64) -> Option<&Snapshot> {
        self.snapshot.as_ref().filter(|snapshot| snapshot.end.is_none_or(|end| offset < end.offset))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub epoch: u32,
    pub acknowledged: Cursor,
    /// Where its otter may start again.
    pub hold: Option<u64>,
}

/// What all subscriptions share.
pub struct Roster {
    pub records: Arc<Records>,
    /// Held to change settings, to move a cursor back, and to delete segments.
    pub editing: tokio::sync::Mutex<()>,
    pub count: AtomicUsize,
}

impl Roster {
    pub fn new(records: Arc<Records>) -> Arc<Self> {
        Arc::new(Self { records, editing: Default::default(), count: 0.into() })
    }

    /// A page stops growing here, whatever number of events was asked for.
    pub fn page_bytes(&self) -> usize {
        (ALL_PAGES_BYTES / self.count.load(Ordering::Relaxed).max(1)).clamp(PAGE_BYTES.0, PAGE_BYTES.1)
    }

    pub fn load(&self) -> Result<Vec<(String, Stored)>> {
        let read = |name: String| self.stored(&name).map(|stored| stored.map(|stored| (name, stored))).transpose();
        self.records.names(SETTINGS_KEY).into_iter().filter_map(read).collect()
    }

    fn stored(&self, name: &str) -> Result<Option<Stored>> {
        self.records.get(&format!("{SETTINGS_KEY}{name}"))
    }

    pub async fn create(
        &self,
        name: &str,
        definition: Definition,
        topic: &Topic,
        from: Place,
        creator: Option<String>,
    ) -> Result<Stored> {
        if self.count.load(Ordering::Relaxed) >= SUBSCRIPTIONS_MAX {
            return Err(Fault::reconfigure(format!("the broker has {SUBSCRIPTIONS_MAX} subscriptions"), "delete some"));
        }
        let (epoch, start, controls) = (fastrand::u32(..), topic.log.find(from).await?, Controls::default());
        let mut stored = Stored {
            definition,
            creator,
            epoch,
            start,
            controls,
            snapshot: None,
            canal_filter: None,
            is_deleted: false,
        };
        if stored.definition.snapshot {
            stored.ask_for_snapshot(None, topic);
        }
        self.save(name, None, Some(&stored)).await.map(|()| stored)
    }

    pub async fn save(&self, name: &str, old: Option<Stored>, new: Option<&Stored>) -> Result<()> {
        if self.records.swap(format!("{SETTINGS_KEY}{name}"), old, new).await? {
            return Ok(());
        }
        let error = format!("`{name}` exists for a topic that the configuration lacks");
        Err(Fault::reconfigure(error, format!("use another name, or run `eromanga subscription delete {name}`")))
    }

    /// False if there is none.
    pub async fn delete(&self, name: &str) -> Result<bool> {
        let Some(old) = self.stored(name)? else { return Ok(false) };
        self.save(name, Some(old), None).await.map(|()| true)
    }

    pub fn position(&self, name: &str, stored: &Stored) -> Result<Position> {
        let noted = self.records.get::<Position>(&format!("{CURSOR_KEY}{name}"))?;
        let start = Position { epoch: stored.epoch, acknowledged: stored.start, hold: None };
        Ok(noted.filter(|noted| noted.epoch == stored.epoch).unwrap_or(start))
    }

    pub fn note_position(&self, name: &str, position: Option<&Position>) {
        self.records.note(format!("{CURSOR_KEY}{name}"), position);
    }
}
