//! The hops of a name, as the shard maps have them now.

use std::sync::Arc;

use cdc_config::{Config, Hop};
use cdc_link::BrokerClient;
use cdc_program::{Fault, Result, Retries};
use cdc_shard::ClusterRecord;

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

/// A cluster's name stands for the standbys that otter keeps, so it may have none.
pub async fn hops(config: &Config, name: &str) -> Result<Vec<Hop>> {
    match config.deciding_cluster(name)? {
        Some(cluster) => config.hops_by(name, &cluster, &BrokerClient::new(config, &cluster).cluster(None).await?.map),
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
    let Some(cluster) = config.deciding_cluster(&name)? else { return start(&config.hops(&name)?).await };
    let starting = cdc_monitor::Task::start("sync", &name);
    let mut record = cluster_record(&config, &cluster, None).await?;
    drop(starting);
    loop {
        let running = config.hops_by(&name, &cluster, &record.map)?;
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
        let kept = config.hops_by(&name, &cluster, &record.map)?;
        for hop in running.iter().filter(|hop| kept.iter().all(|other| other.name != hop.name)) {
            if let Err(fault) = BrokerClient::new(&config, &hop.from).unsubscribe(&subscription_name(&hop.name)).await {
                tracing::warn!("{hop}: {fault}");
            }
        }
    }
}
