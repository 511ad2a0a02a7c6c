//! The `[clusters.NAME]` sections.

use std::{collections::BTreeMap, path::Path};

use cdc_change::{Pattern, Patterns};
use cdc_program::{Fault, Result};
use cdc_shard::{Layout, Shard, ShardKey, ShardMap, Spread};
use serde::{Deserialize, Deserializer, de};

use crate::{Config, Router, User, require};

pub const SHARDS_MAX: usize = 256;
/// Leaves room for what otter and erosa add to name their subscriptions.
const NAME_CHARS_MAX: usize = 40;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cluster {
    pub database: String,
    shards: Vec<Shard>,
    #[serde(default)]
    standbys: BTreeMap<Shard, Shard>,
    tables: BTreeMap<String, KeySetting>,
    #[serde(default)]
    everywhere: Vec<String>,
    divisor: Option<u64>,
    #[serde(default)]
    hash: Hash,
    stream: Option<bool>,
    /// Who may sign in to a router.
    #[serde(default)]
    pub users: BTreeMap<String, User>,
    #[serde(default)]
    pub router: Router,
    #[serde(skip)]
    pub layout: Layout,
}

/// What the CRC32 of a text key is taken of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Hash {
    #[default]
    Bytes,
    Collation,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, remote = "Self")]
struct KeySetting {
    key: String,
    id: Option<String>,
    bits: Option<u32>,
    #[serde(default)]
    local_ids: bool,
}

/// By hand, so that a mistake inside the table is named.
impl<'de> Deserialize<'de> for KeySetting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = KeySetting;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("the shard key's column, or { key = COLUMN, … }")
            }

            fn visit_str<E>(self, key: &str) -> Result<KeySetting, E> {
                Ok(KeySetting { key: key.to_owned(), ..KeySetting::default() })
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<KeySetting, A::Error> {
                KeySetting::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl Cluster {
    /// The map until the broker has stored one.
    pub fn first_map(&self) -> ShardMap {
        let standbys = self.standbys.iter().map(|(shard, standby)| (self.plain(shard), self.plain(standby))).collect();
        ShardMap {
            version: 1,
            shards: self.shards.iter().map(|shard| self.plain(shard)).collect(),
            standbys,
            seeded: false,
            doubled: None,
        }
    }

    /// The one way to spell a shard.
    pub fn plain(&self, shard: &Shard) -> Shard {
        Shard { server: shard.server.clone(), database: shard.database.clone().filter(|name| *name != self.database) }
    }

    pub fn database_of<'a>(&'a self, shard: &'a Shard) -> &'a str {
        shard.database(&self.database)
    }

    pub fn tables_of(&self, shard: &Shard) -> Patterns {
        self.layout.patterns(self.database_of(shard))
    }

    pub(crate) fn complete(&mut self, folder: &Path) -> Result<()> {
        self.router.complete(folder)?;
        for (name, user) in &mut self.users {
            user.complete(folder).map_err(|fault| fault.about(format_args!("user `{name}`")))?;
        }
        let is_plain = format!("_/{}", self.database).parse::<Shard>().is_ok();
        require(is_plain, format!("`{}` cannot be a cluster's database", self.database), "name one database in full")?;
        require(
            !self.tables.is_empty(),
            "`tables` is empty",
            "give each table its shard key: `tables = { user = \"uid\" }`",
        )?;
        require(self.divisor != Some(0), "`divisor` is 0", "give 1 or more")?;
        let (divisor, by_collation) = (self.divisor.unwrap_or(1), self.hash == Hash::Collation);
        let mut rules: Vec<_> = self.everywhere.iter().map(|tables| (tables.clone(), Spread::Everywhere)).collect();
        for (tables, KeySetting { key, id, bits, local_ids }) in self.tables.clone() {
            require(
                !self.everywhere.contains(&tables),
                format!("`{tables}` has a shard key, and is `everywhere`"),
                "keep one",
            )?;
            let says_bits = bits.map_or(id.is_none(), |bits| (1..64).contains(&bits));
            require(
                says_bits,
                format!("`{tables}` lacks a number of `bits` from 1 to 63"),
                "say how many low bits of the id are its owner's",
            )?;
            rules.push((
                tables,
                Spread::ByKey(ShardKey { column: key, divisor, by_collation, id_column: id, bits, local_ids }),
            ));
        }
        for (tables, _) in &rules {
            let is_table =
                !tables.starts_with(&format!("{}.", self.database)) && format!("_.{tables}").parse::<Pattern>().is_ok();
            require(
                is_table,
                format!("`{tables}` is not a table's name"),
                "write it without the database, with `*` and `?` if need be",
            )?;
        }
        // The pattern with the most fixed characters is the most particular one.
        rules.sort_by_key(|(tables, _)| std::cmp::Reverse(tables.chars().filter(|c| !"*?".contains(*c)).count()));
        self.layout = Layout(rules);
        Ok(())
    }
}

impl Config {
    pub fn cluster(&self, name: &str) -> Result<&Cluster> {
        crate::choose("cluster", &self.clusters, name)
    }

    /// The clusters that have a topic, in which erosa merges those of their shards.
    pub fn streams(&self) -> impl Iterator<Item = &String> {
        let has_stream =
            |cluster: &Cluster| cluster.stream.unwrap_or_else(|| self.check_captured(cluster, &cluster.shards).is_ok());
        self.clusters.iter().filter(move |(_, cluster)| has_stream(cluster)).map(|(name, _)| name)
    }

    pub fn has_stream(&self, cluster: &str) -> bool {
        self.streams().any(|name| name == cluster)
    }

    /// Refuses a list that cannot be a cluster's shards.
    pub fn check_shards(&self, cluster: &Cluster, shards: &[Shard]) -> Result<()> {
        require(
            (1..=SHARDS_MAX).contains(&shards.len()),
            format!("there are {} shards", shards.len()),
            format!("list 1 to {SHARDS_MAX}"),
        )?;
        for (index, shard) in shards.iter().enumerate() {
            self.server(&shard.server)?;
            require(!shards[..index].contains(shard), format!("shard `{shard}` is listed twice"), "list it once")?;
        }
        for (tables, spread) in &cluster.layout.0 {
            if let Spread::ByKey(key @ ShardKey { bits: Some(bits), .. }) = spread {
                let error = format!(
                    "the ids of `{tables}` carry {bits} bits of their owner, which cannot locate one of {} shards",
                    shards.len()
                );
                require(
                    key.fits(shards.len()),
                    error,
                    format!("use a power of two, up to {}", (1_u64 << bits) / key.divisor),
                )?;
            }
        }
        Ok(())
    }

    /// Refuses shards whose topics lack any of the cluster's tables.
    pub fn check_captured(&self, cluster: &Cluster, shards: &[Shard]) -> Result<()> {
        for shard in shards {
            if let Some(lacking) = crate::uncovered(&cluster.tables_of(shard), &self.server(&shard.server)?.capture) {
                let fix = format!(
                    "add \"{}.*\" to `capture` in [servers.{}], and restart eromanga and erosa",
                    cluster.database_of(shard),
                    shard.server
                );
                return Err(Fault::reconfigure(format!("server `{}` does not capture `{lacking}`", shard.server), fix));
            }
        }
        Ok(())
    }

    pub(crate) fn check_cluster(&self, name: &str, cluster: &Cluster) -> Result<()> {
        require(
            name.len() <= NAME_CHARS_MAX,
            "its name is too long",
            format!("use at most {NAME_CHARS_MAX} characters"),
        )?;
        let is_taken = self.servers.contains_key(name) || self.syncs.contains_key(name);
        require(!is_taken, format!("a server or a sync is called `{name}` too"), "rename one")?;
        let map = cluster.first_map();
        self.check_shards(cluster, &map.shards)?;
        for (shard, standby) in &map.standbys {
            self.server(&standby.server)?;
            require(
                map.shards.contains(shard),
                format!("`{shard}` has a standby, and is not in `shards`"),
                "correct `standbys`",
            )?;
            let is_apart =
                !map.shards.contains(standby) && map.standbys.values().filter(|other| *other == standby).count() == 1;
            require(is_apart, format!("standby `{standby}` is listed twice"), "give each shard a standby of its own")?;
        }
        if cluster.stream == Some(true) { self.check_captured(cluster, &map.shards) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(keys: &str) -> Result<Config> {
        let servers = "[servers.a]\nurl = 'mysql://u@a'\ncapture = ['app*.*']\n[servers.b]\nurl = 'mysql://u@b'\n";
        let text = format!("{servers}[clusters.users]\ndatabase = 'app'\n{keys}");
        let mut config: Config = toml::from_str(&text).map_err(|error| Fault::stop(error.to_string(), ""))?;
        config.complete("".as_ref()).map(|()| config)
    }

    #[test]
    fn the_most_particular_pattern_gives_a_table_its_key() {
        let keys = "shards = ['a/app', 'a/app_1']\neverywhere = ['post_kind']\ntables = { 'post_*' = 'uid', post_tag = { key = 'post', bits = 4 } }";
        let config = load(keys).unwrap();
        let cluster = config.cluster("users").unwrap();
        let key = |table| match cluster.layout.spread(table)? {
            Spread::ByKey(key) => Some(&*key.column),
            Spread::Everywhere => Some("everywhere"),
        };
        assert_eq!(
            ["post_7", "post_tag", "post_kind", "user"].map(key),
            [Some("uid"), Some("post"), Some("everywhere"), None]
        );
        assert_eq!(cluster.first_map().shards.iter().map(Shard::to_string).collect::<Vec<_>>(), ["a", "a/app_1"]);
        assert_eq!(config.streams().count(), 1);
        assert_eq!(load("shards = ['a', 'b']\ntables = { t = 'k' }").unwrap().streams().count(), 0);
    }

    #[test]
    fn a_cluster_that_cannot_work_is_refused() {
        for (keys, cause) in [
            ("shards = []\ntables = { t = 'k' }", "0 shards"),
            ("shards = ['a', 'a/app']\ntables = { t = 'k' }", "twice"),
            ("shards = ['c']\ntables = { t = 'k' }", "no server `c`"),
            ("shards = ['a']\ntables = { 'app.t' = 'k' }", "not a table's name"),
            ("shards = ['a']\ntables = { t = { key = 'k', id = 'i' } }", "`bits`"),
            ("shards = ['a']\ntables = { t = { key = 'k', bit = 1 } }", "unknown field `bit`"),
            ("shards = ['a', 'b', 'a/x']\ntables = { t = { key = 'k', bits = 8 } }", "one of 3 shards"),
            ("shards = ['a']\nstandbys = { b = 'a' }\ntables = { t = 'k' }", "not in `shards`"),
            ("shards = ['b']\nstream = true\ntables = { t = 'k' }", "does not capture"),
        ] {
            let error = load(keys).unwrap_err().error;
            assert!(error.contains(cause), "{keys}: {error}");
        }
    }
}
