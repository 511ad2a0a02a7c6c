//! What a shard's own server records of its keys, which reshards write and routers read.

use std::time::Duration;

/// Has rows for a shard from the start of a job until its guards are removed.
pub const OWNERSHIP_TABLE: &str = "_otter.ownership";
/// The list of shards by which ownership last changed. It outlasts the guards, to show who has an old map.
pub const MAPS_TABLE: &str = "_otter.maps";
/// A shard that has no rows of ownership keeps its keys for at least this long.
pub const LEASE: Duration = Duration::from_millis(250);
/// How a guard refuses a write.
pub const NOT_OWNED: &str = "this shard does not own that key; roll back, and reload the shard map";
