//! The hops of a name, as the shard maps have them now.

use std::sync::Arc;

use cdc_config::{Config, Hop};
use cdc_link::BrokerClient;
use cdc_program::{Fault, Result, Retries};
use cdc_shard::{ClusterRecord, ShardMap};

use super::run_hop;
use crate::subscription_name;

/// Waits for the broker. With `after`, waits a while for a later revision.
pub async fn cluster_record(config: &Config, cluster: &str, after: Option<u64>) -> Result<ClusterRecord> {
    let (broker, mut retries) = (BrokerClient::new(config, cluster), Retries::default());
    loop {
        match broker.cluster(after).await {
            Ok(record) => return Ok(record),
            Err(fault) => retries.after(fault).await?,
        }
    }
}

/// The cluster whose map decides the hops of a sync, or of a cluster's own standbys.
fn deciding_cluster(config: &Config, name: &str) -> Result<Option<String>> {
    let target = if config.clusters.contains_key(name) { name.to_owned() } else { config.hops(name)?.remove(0).to };
    Ok(config.clusters.contains_key(&target).then_some(target))
}

fn hops_by(config: &Config, name: &str, cluster: &str, map: &ShardMap) -> Result<Vec<Hop>> {
    let settings = config.cluster(cluster)?;
    map.shards.iter().chain(map.standbys.values()).try_for_each(|shard| config.server(&shard.server).map(drop))?;
    Ok(if name == cluster { settings.standby_hops(cluster, map) } else { settings.split(&config.hops(name)?[0], map) })
}

/// A cluster's name stands for the standbys that otter keeps, so it may have none.
pub async fn hops(config: &Config, name: &str) -> Result<Vec<Hop>> {
    match deciding_cluster(config, name)? {
        Some(cluster) => hops_by(config, name, &cluster, &BrokerClient::new(config, &cluster).cluster(None).await?.map),
        None => config.hops(name),
    }
}

pub async fn some_hops(config: &Config, name: &str) -> Result<Vec<Hop>> {
    let none = || {
        Fault::reconfigure(
            format!("otter keeps no standbys for cluster `{name}`"),
            "name a sync, or see `otter reshard seed`",
        )
    };
    Some(hops(config, name).await?).filter(|hops| !hops.is_empty()).ok_or_else(none)
}

/// Runs the hops that write to `site`, or all. If a shard map decides them, they change with it.
pub async fn run(config: Config, name: String, site: Option<String>) -> Result<()> {
    let start = |hops: &[Hop]| {
        let wanted = hops.iter().filter(|hop| site.as_ref().is_none_or(|site| hop.to == *site));
        cdc_program::run_all(wanted.map(|hop| run_hop(config.clone(), hop.clone(), Arc::default())).collect::<Vec<_>>())
    };
    let Some(cluster) = deciding_cluster(&config, &name)? else { return start(&config.hops(&name)?).await };
    let mut record = cluster_record(&config, &cluster, None).await?;
    loop {
        let running = hops_by(&config, &name, &cluster, &record.map)?;
        let next_map = async {
            let mut newest = record.clone();
            while newest.map == record.map {
                newest = cluster_record(&config, &cluster, Some(newest.revision)).await?;
            }
            Ok::<_, Fault>(newest)
        };
        record = tokio::select! {
            newest = next_map => newest?,
            Err(fault) = start(&running) => return Err(fault),
        };
        // Their cursors would keep the topic for ever.
        let kept = hops_by(&config, &name, &cluster, &record.map)?;
        for hop in running.iter().filter(|hop| kept.iter().all(|other| other.name != hop.name)) {
            if let Err(fault) = BrokerClient::new(&config, &hop.from).unsubscribe(&subscription_name(&hop.name)).await {
                tracing::warn!("{hop}: {fault}");
            }
        }
    }
}
