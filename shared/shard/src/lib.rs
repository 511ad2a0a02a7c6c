//! Which shard a row lives on: a cluster's layout, its map, and what a reshard says in the shards' topics.

mod handover;
mod layout;
mod map;
mod ownership;

pub use handover::{Handover, housekeeping_link, is_housekeeping};
pub use layout::{Layout, Place, ShardKey, Slice, Spread};
pub use map::{ClusterRecord, Shard, ShardMap};
pub use ownership::{LEASE, MAPS_TABLE, NOT_OWNED, OWNERSHIP_TABLE};
