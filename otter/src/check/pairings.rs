//! What `otter check` compares for a sync.

use cdc_change::{TableName, TableSchema};
use cdc_config::{Config, Hop, Role};
use cdc_mysql::{list_tables, quote};
use cdc_program::Result;
use cdc_shard::Slice;

use super::Pairing;
use crate::{
    sync::{cluster_record, some_hops},
    target::connect_to_primary,
};

/// Each hop down or one way. One from a cluster is compared with each of its shards, by the rows that this owns.
pub async fn of_sync(config: &Config, sync: &str) -> Result<Vec<Pairing>> {
    let mut pairings = Vec::new();
    for hop in some_hops(config, sync).await?.into_iter().filter(|hop| hop.role != Role::Up) {
        let Some(cluster) = config.clusters.get(&hop.from) else {
            pairings.push(pairing(hop, None));
            continue;
        };
        let shards = cluster_record(config, &hop.from, None).await?.map.shards;
        for (index, shard) in shards.iter().enumerate() {
            let (mut source, own) =
                (connect_to_primary(&config.server(&shard.server)?.urls).await?, cluster.tables_of(shard));
            let is_synced = |name: &TableName| {
                own.covers(name) && hop.tables.covers(&TableName::new(&cluster.database, &name.table))
            };
            let part = hop.for_shard(cluster, shard, &list_tables(&mut source, is_synced).await?);
            pairings
                .push(pairing(part, Some(cluster.slice(shard.place_in(&shards).into_iter().collect(), index == 0))));
        }
    }
    Ok(pairings)
}

fn pairing(hop: Hop, owned: Option<Slice>) -> Pairing {
    let (taken, rename) = (hop.slice.clone(), hop.rename.clone());
    let is_whole = owned.is_none() && taken.is_none();
    let filter = move |schema: &TableSchema| {
        let renamed = TableSchema { name: rename.table(&schema.name), ..schema.clone() };
        let slices = owned.iter().map(|slice| (slice, schema)).chain(taken.iter().map(|slice| (slice, &renamed)));
        // Without its shard key a table is compared whole, and so found to differ.
        let conditions = slices.map(|(slice, schema)| slice.condition(schema, quote).unwrap_or("TRUE".to_owned()));
        Some(conditions.collect::<Vec<_>>().join(" AND "))
    };
    Pairing { sides: [hop.from.clone(), hop.to.clone()], hop, filter: (!is_whole).then(|| Box::new(filter) as _) }
}
