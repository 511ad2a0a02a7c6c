//! What the programs say to each other.

use std::collections::{BTreeMap, BTreeSet};

use cdc_change::{Cursor, Patterns, SnapshotId, TableName};
use cdc_program::Fault;
use serde::{Deserialize, Serialize};

/// Begins the name of each subscription that otter reads.
pub const OTTER_PREFIX: &str = "otter.";
/// Ends the name of the subscription by which an upward link keeps the higher site's changes.
pub const SEEN_SUFFIX: &str = ".seen";
const STANDBY_FIX: &str = "none if this one is a standby: it takes over when the other stops";

#[derive(Debug, Serialize, Deserialize)]
pub enum ToPublisher {
    /// The first message: where the topic ends, and the publisher's state there.
    Opened {
        end: Cursor,
        state: BTreeMap<String, String>,
    },
    /// Everything before this offset is on disk.
    Durable(u64),
    /// Every snapshot that is asked for and not finished.
    Snapshots(Vec<SnapshotJob>),
    /// Answer once all that the source has committed by now is published.
    Barrier(u64),
    /// The broker takes no more batches for now, and why.
    Held(Fault),
    Failed(Fault),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromPublisher {
    /// Answers this barrier and all before it.
    Reached(u64),
    SnapshotFinished(SnapshotId),
    /// What keeps it from capturing, or `None` once it does.
    Health(Option<Fault>),
    /// Its `capture` setting, which may be older than the configuration file.
    Setting(Patterns),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SnapshotRequest {
    pub id: SnapshotId,
    pub tables: Patterns,
    /// The reader has these already. One is sent all the same if a foreign key cascades to it from one that is sent.
    pub except: Vec<TableName>,
    /// Only the rows that are in all of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub slices: Vec<cdc_shard::Slice>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SnapshotJob {
    pub request: SnapshotRequest,
    /// How far its subscription has acknowledged.
    pub acknowledged: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToConsumer {
    /// The first message. The broker closes the link when the controls change.
    Opened(Controls),
    /// Batches follow, from the one that holds this cursor.
    Started(Cursor),
    Failed(Fault),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromConsumer {
    /// Asks for batches from this cursor, or else from the topic's end.
    Start(Option<Cursor>),
    /// Asks for batches from the oldest that the topic holds.
    StartAtEarliest,
    Snapshot(SnapshotRequest),
    /// Everything before the cursor is durable at the target, and the report describes it there.
    Progress(Option<Cursor>, Report),
    /// The consumer may start again from here, however far it has acknowledged, so the topic must keep this much.
    Hold(Cursor),
}

/// Why the broker closes a consumer's link after a command.
pub fn controls_changed() -> Fault {
    Fault::retry("an operator has given a command", "connect again")
}

/// Why the broker refuses a link that another process holds.
pub fn taken(error: String) -> Fault {
    Fault::retry(error, STANDBY_FIX)
}

pub fn is_taken(fault: &Fault) -> bool {
    fault.fix == STANDBY_FIX
}

/// What an operator has told a consumer.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Controls {
    pub paused: bool,
    /// Rises each time that it is told to go on.
    pub resumes: u64,
    /// The offsets of events to leave out. One transaction can hold several.
    pub skip: BTreeSet<u64>,
    /// The newest order to copy tables again. It is carried out once.
    pub recopy: Option<Recopy>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Recopy {
    pub id: u64,
    /// `None` starts the whole sync anew, at the topic's end.
    pub tables: Option<Patterns>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Pause,
    Resume,
    Skip(u64),
    Recopy(Recopy),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Report {
    Copying {
        tables_left: usize,
    },
    Following,
    Paused,
    Retrying {
        fault: Fault,
    },
    /// `offset` is the event at fault, if one is.
    Stopped {
        fault: Fault,
        offset: Option<u64>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TopicStatus {
    pub topic: String,
    /// The oldest offset that it still holds.
    pub start: u64,
    /// The offset that the next event will get.
    pub end: u64,
    pub bytes: u64,
    /// How far it is behind its source.
    pub lag_seconds: f64,
    /// Whether an erosa is connected.
    pub capturing: bool,
    /// The `capture` setting of the last erosa that connected.
    pub tables: Option<Patterns>,
    /// The subscription for whose sake erosa is held back.
    pub held_by: Option<String>,
    pub fault: Option<Fault>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SubscriptionStatus {
    pub name: String,
    /// Everything before this offset is acknowledged.
    pub acknowledged: u64,
    /// In offsets, of which a subscriber does not see every one.
    pub lag_events: u64,
    /// How far it is behind the source, with the topic's own lag. `None` if its next event cannot be read.
    pub lag_seconds: Option<f64>,
    pub paused: bool,
    /// It has not acknowledged the end of its snapshot.
    pub snapshotting: bool,
    /// Those that share it now.
    pub consumers: Vec<String>,
    /// What keeps its events from being delivered.
    pub fault: Option<Fault>,
    /// None for otter's.
    pub settings: Option<serde_json::Value>,
    /// The last word of the otter that reads it.
    pub report: Option<Report>,
    pub connected: bool,
    pub topic: TopicStatus,
}

/// The answer to a barrier: all that the source had committed is before this offset.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Barrier {
    pub offset: u64,
}
