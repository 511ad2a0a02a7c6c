//! Seeding, comparing and waiting for a cluster's standbys.

use std::{sync::Arc, time::Duration};

use cdc_config::Config;
use cdc_program::{Fault, Result, print_line};
use cdc_shard::{Shard, ShardMap};

use super::{Subject, carriers::Carrier, job::State, list};
use crate::{commands::wait_for_hops, sync::run_hop};

/// A first copy may take days.
const SEED_WITHIN: Duration = Duration::from_hours(365 * 24);

/// Each standby is kept by a hop like any one-way sync's.
pub async fn seed(subject: Subject<'_>, standbys: &[Shard]) -> Result<()> {
    let Subject { config, name, cluster } = subject;
    let standbys: Vec<_> = standbys.iter().map(|standby| cluster.plain(standby)).collect();
    let record = |State { map, job, .. }: &mut State| {
        if job.is_some() {
            return Err(Fault::stop(format!("cluster `{name}` has a job"), "finish or cancel it first"));
        }
        if standbys.len() != map.shards.len() {
            return Err(Fault::reconfigure(
                format!("the cluster has {} shards", map.shards.len()),
                format!("give a standby for each of {}", list(&map.shards)),
            ));
        }
        map.shards.iter().try_for_each(|shard| subject.check_whole_topic(shard))?;
        config.check_shards(cluster, &[&map.shards[..], &standbys].concat())?;
        let pairs = map.shards.iter().cloned().zip(standbys.iter().cloned()).collect();
        map.version += u64::from(map.standbys != pairs || !map.seeded);
        (map.standbys, map.seeded) = (pairs, true);
        Ok(())
    };
    let hops = cluster.standby_hops(name, &subject.change(record).await?.map);
    let running = cdc_program::run_all(
        hops.iter().map(|hop| run_hop(config.clone(), hop.clone(), Arc::default())).collect::<Vec<_>>(),
    );
    tokio::select! {
        Err(fault) = running => return Err(fault),
        caught_up = wait_for_hops(config, &hops, SEED_WITHIN) => caught_up?,
    }
    print_line(format!("the standbys of `{name}` have caught up; keep `otter run` running, which keeps them so"))
}

/// `otter check CLUSTER`: compares each shard with its standby, however that is kept.
pub async fn standby_checks(config: &Config, name: &str, treatment: crate::check::Treatment) -> Result<Vec<Fault>> {
    let subject = Subject::new(config, name)?;
    let (map, mut problems) = (subject.state(None).await?.map, Vec::new());
    if map.standbys.is_empty() {
        return Err(Fault::reconfigure(format!("cluster `{name}` has no standbys to compare"), "name a sync"));
    }
    for shard in map.standbys.keys() {
        problems.extend(Carrier::of_standby(subject, &map, shard, false).await?.verify(subject, treatment).await?);
    }
    Ok(problems)
}

/// Tells a router how far the standbys are.
pub fn standby_watch<'a>(config: &'a Config, cluster: &'a str) -> Result<impl otter_route::Standbys> {
    Subject::new(config, cluster)
}

impl otter_route::Standbys for Subject<'_> {
    type Pair = Carrier;

    async fn pair(&self, map: &ShardMap, shard: &Shard) -> Result<Carrier> {
        Carrier::of_standby(*self, map, shard, false).await
    }

    async fn catch_up(&self, carrier: &Carrier, limit: Duration) -> Result<()> {
        carrier.catch_up(*self, limit).await
    }
}
