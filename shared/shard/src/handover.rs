//! What a reshard writes into the shards' topics, as notes in the marks of its housekeeping link.
//!
//! Every giver's release commits before any grant does. On a shard that both gives and takes, the release comes first.
//! A note may be repeated. The map is published after the last grant.

use cdc_change::Cursor;
use serde::{Deserialize, Serialize};

use crate::{Shard, ShardMap};

/// No name of a sync has a space.
const LINK_PREFIX: &str = "reshard ";
/// Tells these notes from otter's others, whose first byte is a version from 1 up. The second is their own version.
const LEAD: [u8; 2] = [0, 1];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Handover {
    /// The shard's writers are held, and all that they committed is before this.
    Fenced { id: u64 },
    /// The shard takes no more writes to the keys that it gives.
    Released {
        job: u64,
        shard: Shard,
        /// The map that is to come.
        map: ShardMap,
        /// For each server of that map, a place in its topic before its grants.
        starts: Vec<(String, Cursor)>,
    },
    /// The shard takes writes to its new keys from here on. That must come after the release of each giver.
    Granted { job: u64, shard: Shard, givers: Vec<Shard>, map: ShardMap },
    /// The job has ended before any grant, and the shard has its keys back.
    Cancelled { job: u64, shard: Shard },
}

/// The link of a reshard's notes and clean-up. The links that copy its rows have this, then a space and more.
pub fn housekeeping_link(cluster: &str) -> String {
    format!("{LINK_PREFIX}{cluster}")
}

/// Whether a transaction of this link moves rows between shards, and so is no business change.
pub fn is_housekeeping(link: &str) -> bool {
    link.starts_with(LINK_PREFIX)
}

impl Handover {
    pub fn encode(&self) -> Vec<u8> {
        [&LEAD[..], &serde_json::to_vec(self).expect("it is plain data")].concat()
    }

    pub fn is_one(note: &[u8]) -> bool {
        note.starts_with(&LEAD[..1])
    }

    /// `None` for a note of another kind. An error means that a newer otter wrote it.
    pub fn decode(note: &[u8]) -> Option<serde_json::Result<Self>> {
        Self::is_one(note).then(|| serde_json::from_slice(note.strip_prefix(&LEAD).unwrap_or_default()))
    }
}
