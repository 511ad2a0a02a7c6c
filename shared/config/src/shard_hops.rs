//! The hops that a cluster's map gives rise to.

use std::collections::BTreeMap;

use cdc_change::{Patterns, TableName};
use cdc_program::Result;
use cdc_shard::{Place, Shard, ShardMap, Slice};

use crate::{Cluster, Config, Hop, Renames, Role, Sync};

impl Config {
    /// The cluster whose map decides the hops of a sync, or of a cluster's own standbys.
    pub fn deciding_cluster(&self, name: &str) -> Result<Option<String>> {
        let target = if self.clusters.contains_key(name) { name.to_owned() } else { self.hops(name)?.remove(0).to };
        Ok(self.clusters.contains_key(&target).then_some(target))
    }

    pub fn hops_by(&self, name: &str, cluster: &str, map: &ShardMap) -> Result<Vec<Hop>> {
        let settings = self.cluster(cluster)?;
        map.shards.iter().chain(map.standbys.values()).try_for_each(|shard| self.server(&shard.server).map(drop))?;
        Ok(if name == cluster {
            settings.standby_hops(cluster, map)
        } else {
            settings.split(&self.hops(name)?[0], map)
        })
    }
}

impl Cluster {
    pub fn slice(&self, places: Vec<Place>, has_copies: bool) -> Slice {
        Slice { layout: self.layout.clone(), places, has_copies }
    }

    /// Copies the cluster's tables from one shard to another. `cluster` is this one's name.
    pub fn hop(&self, cluster: &str, name: String, from: &Shard, to: &Shard) -> Hop {
        let mut settings = Sync::default();
        (settings.tables, settings.connections) = (self.tables_of(from), Sync::default_connections());
        if from.database != to.database {
            settings.rename = Renames::default().into_database(self.database_of(to));
        }
        let label = format!("cluster `{cluster}` from {from} to {to}");
        Hop { name, label, ..settings.hop(cluster, &from.server, &to.server, Role::OneWay) }
    }

    /// The hops that keep the standbys, if otter has seeded them.
    pub fn standby_hops(&self, cluster: &str, map: &ShardMap) -> Vec<Hop> {
        let hop = |(shard, standby): (&Shard, &Shard)| {
            let pair = crc32fast::hash(format!("{shard} {standby} {}", map.doubled.unwrap_or(0)).as_bytes());
            self.hop(cluster, format!("{cluster}.standby.{pair:08x}"), shard, standby)
        };
        map.standbys.iter().filter(|_| map.seeded).map(hop).collect()
    }

    /// Splits a hop to this cluster into one for each shard. A new map gives them new names, so that they copy anew.
    pub fn split(&self, hop: &Hop, map: &ShardMap) -> Vec<Hop> {
        let to_shard = |(index, shard): (usize, &Shard)| {
            let mut part = hop.clone();
            (part.name, part.to) = (format!("{}.v{}.{index}", hop.name, map.version), shard.server.clone());
            part.label = format!("{hop} to {shard}");
            part.slice = Some(self.slice(shard.place_in(&map.shards).into_iter().collect(), true));
            part.settings.rename = part.settings.rename.into_database(self.database_of(shard));
            part.settings.overwrite |= map.version > 1;
            part
        };
        map.shards.iter().enumerate().map(to_shard).collect()
    }
}

impl Hop {
    pub fn with_connections(mut self, connections: usize) -> Self {
        self.settings.connections = connections;
        self
    }

    /// For a hop from a cluster: what it does to these tables of one of the shards.
    pub fn for_shard(&self, cluster: &Cluster, shard: &Shard, tables: &[TableName]) -> Self {
        let target = |name: &TableName| self.rename.table(&TableName::new(&cluster.database, &name.table)).to_string();
        let rules: BTreeMap<_, _> = tables.iter().map(|name| (name.to_string(), target(name))).collect();
        let mut part = Self { from: shard.server.clone(), ..self.clone() };
        part.settings.tables = Patterns(rules.keys().filter_map(|name| name.parse().ok()).collect());
        part.settings.rename = rules.try_into().unwrap_or_default();
        part
    }
}
