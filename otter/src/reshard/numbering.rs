//! Whether the new shards would hand out AUTO_INCREMENT numbers that collide.

use std::collections::BTreeMap;

use cdc_change::TableName;
use cdc_program::{Fault, Result};
use cdc_shard::{Place, Shard, ShardKey};

use super::job::Job;
use crate::sync::preflight::overlap;

/// Each shard's increment and offset.
pub type Ranges = BTreeMap<Shard, (u64, u64)>;

/// `is_global` tells that the column is unique without the shard key, in which case no two shards may share a number.
pub fn check(
    job: &Job,
    ranges: &Ranges,
    table: &TableName,
    column: &str,
    key: &ShardKey,
    is_global: bool,
) -> Result<()> {
    let placed = |shards: &'_ [Shard]| {
        shards.iter().filter_map(|shard| Some((shard.clone(), shard.place_in(shards)?))).collect::<Vec<_>>()
    };
    let (old, new) = (placed(&job.from.shards), placed(&job.to));
    let count = job.to.len();
    if column.eq_ignore_ascii_case(&key.column) {
        // Where the clients choose the keys, the servers' settings do not matter.
        let numbers_own_keys = |(shard, place): &(Shard, Place)| {
            let (increment, offset) = ranges[shard];
            place.count == 1
                || key.divisor == 1 && increment.is_multiple_of(place.count.into()) && place.holds(offset.into())
        };
        let servers_choose = !key.local_ids && old.iter().all(numbers_own_keys);
        let stray = new.iter().find(|shard| servers_choose && !numbers_own_keys(shard));
        let Some((shard, place)) = stray else { return Ok(()) };
        let offset = if place.index == 0 { place.count } else { place.index };
        return Err(Fault::stop(
            format!("`{shard}` would number new rows of {table} with keys that it does not own"),
            format!(
                "set auto_increment_increment to {count} there and auto_increment_offset to {offset}, and likewise on \
                 the others; or, if clients always choose the key, give the table `local_ids = true`"
            ),
        ));
    }
    let shares_rows = |a: Place, b: Place| new.iter().any(|(_, place)| a.meets(*place) && b.meets(*place));
    let pairs = |shards: &[(Shard, Place)]| {
        (0..shards.len())
            .flat_map(|a| (0..a).map(move |b| (b, a)))
            .map(|(a, b)| (shards[a].clone(), shards[b].clone()))
            .collect::<Vec<_>>()
    };
    let merged = pairs(&old).into_iter().filter(|(a, b)| shares_rows(a.1, b.1));
    let apart = pairs(&new).into_iter().filter(|_| !key.local_ids);
    let mut clashes = merged.chain(apart).filter(|(a, b)| is_global && overlap(ranges[&a.0], ranges[&b.0]));
    let Some(((a, _), (b, _))) = clashes.next() else { return Ok(()) };
    Err(Fault::stop(
        format!("`{a}` and `{b}` hand out the same AUTO_INCREMENT numbers for `{column}` of {table}"),
        format!(
            "set auto_increment_increment to {} or more on every server, and another auto_increment_offset on each; or, if \
             the numbers need be unique only within a shard and no shards merge, give the table `local_ids = true`",
            count.max(old.len())
        ),
    ))
}
