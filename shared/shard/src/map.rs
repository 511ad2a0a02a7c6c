//! Where a cluster's shards are.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Place;

/// `SERVER`, or `SERVER/DATABASE` for another database than the cluster's.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    pub server: String,
    pub database: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ShardMap {
    pub version: u64,
    pub shards: Vec<Shard>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub standbys: BTreeMap<Shard, Shard>,
    /// Otter keeps the standbys itself, as it has seeded them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub seeded: bool,
    /// The version that was last doubled. That retires the standbys' hops for good, so later ones are named by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubled: Option<u64>,
}

/// What the broker stores of a cluster. It changes as a whole, and only from the revision before.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClusterRecord {
    /// 0 until it is first stored, while the map is the configuration's.
    pub revision: u64,
    pub map: ShardMap,
    /// Otter's, and opaque to the broker.
    pub job: Option<serde_json::Value>,
}

impl Shard {
    pub fn database<'a>(&'a self, of_cluster: &'a str) -> &'a str {
        self.database.as_deref().unwrap_or(of_cluster)
    }

    /// Its place among these shards, if it is one of them.
    pub fn place_in(&self, shards: &[Self]) -> Option<Place> {
        let index = shards.iter().position(|shard| shard == self)?;
        Some(Place { count: shards.len() as u32, index: index as u32 })
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (server, database) = text.trim().split_once('/').map_or((text.trim(), None), |(a, b)| (a, Some(b)));
        if server.is_empty()
            || database.is_some_and(|name| name.is_empty() || name.contains(['*', '?', '.', '`', '\\', ',']))
        {
            return Err(format!("`{text}` is not a shard; write `SERVER` or `SERVER/DATABASE`"));
        }
        Ok(Self { server: server.to_owned(), database: database.map(String::from) })
    }
}

impl TryFrom<String> for Shard {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> Self {
        shard.to_string()
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.server)?;
        self.database.iter().try_for_each(|database| write!(f, "/{database}"))
    }
}
