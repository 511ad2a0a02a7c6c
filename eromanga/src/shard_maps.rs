//! Each cluster's shard map and job, as one record.

use cdc_program::{Fault, Result};
use cdc_shard::ClusterRecord;

use crate::broker::Broker;

fn key(cluster: &str) -> String {
    format!("cluster/1/{cluster}")
}

/// Until one is stored, it is made from the configuration.
pub fn get(broker: &Broker, cluster: &str) -> Result<ClusterRecord> {
    let first = ClusterRecord { revision: 0, map: broker.config.cluster(cluster)?.first_map(), job: None };
    Ok(broker.roster.records.get(&key(cluster))?.unwrap_or(first))
}

/// False, and nothing is changed, unless `new` has the next revision.
pub async fn swap(broker: &Broker, cluster: &str, new: &ClusterRecord) -> Result<bool> {
    let old = get(broker, cluster)?;
    if new.revision != old.revision + 1 {
        return Ok(false);
    }
    if new.map.version < old.map.version {
        let error = format!("the map of `{cluster}` has version {}, and cannot go back", old.map.version);
        return Err(Fault::reconfigure(error, "give the new map a higher version"));
    }
    broker.roster.records.swap(key(cluster), Some(old).filter(|old| old.revision > 0), Some(new)).await
}
