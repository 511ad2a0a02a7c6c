//! The `[syncs.NAME]` sections.

use std::{fmt, ops::Deref};

use cdc_change::Patterns;
use cdc_program::Result;
use cdc_shard::Slice;
use serde::Deserialize;

use crate::{ColumnPatterns, Config, Renames, require};

const CONNECTIONS_MAX: usize = 16;
/// Leaves room for what otter adds to name a hop's subscriptions.
const HOP_NAME_CHARS_MAX: usize = 89;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sync {
    from: Option<String>,
    to: Option<String>,
    /// In the order of their priority. Empty for a one-way sync.
    #[serde(default)]
    pub sites: Vec<String>,
    pub tables: Patterns,
    conflict_unit: Option<ConflictUnit>,
    /// The first copy may replace rows that the target already holds.
    #[serde(default)]
    pub overwrite: bool,
    #[serde(default)]
    pub rename: Renames,
    #[serde(default)]
    pub exclude_columns: ColumnPatterns,
    /// Stop before any statement that discards a table's rows.
    #[serde(default)]
    pub stop_at_drop: bool,
    /// How many connections write to the target at once.
    #[serde(default = "Sync::default_connections")]
    pub connections: usize,
}

/// What a lower site loses in a conflict.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConflictUnit {
    #[default]
    Row,
    Transaction,
}

/// One direction of a sync, from one server's topic to another server.
#[derive(Debug, Clone)]
pub struct Hop {
    /// Names its marks and its subscription.
    pub name: String,
    pub sync: String,
    pub from: String,
    pub to: String,
    pub role: Role,
    /// The rows that it writes, by the names on the target. By default all.
    pub slice: Option<Slice>,
    /// It is a reshard's, and its target may hold other rows.
    pub is_move: bool,
    /// For messages.
    pub(crate) label: String,
    pub(crate) settings: Sync,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    OneWay,
    /// To the next lower site.
    Down,
    /// To the next higher site.
    Up,
}

impl Sync {
    pub(crate) fn default_connections() -> usize {
        4
    }

    pub fn conflict_unit(&self) -> ConflictUnit {
        self.conflict_unit.unwrap_or_default()
    }

    pub(crate) fn hop(&self, sync: &str, from: &str, to: &str, role: Role) -> Hop {
        let (name, label) = match role {
            Role::OneWay => (sync.to_owned(), format!("sync `{sync}`")),
            _ => (format!("{sync}.{from}.{to}"), format!("sync `{sync}` from {from} to {to}")),
        };
        let (sync, from, to) = (sync.to_owned(), from.to_owned(), to.to_owned());
        Hop { name, sync, from, to, role, slice: None, is_move: false, label, settings: self.clone() }
    }

    fn hops(&self, name: &str) -> Vec<Hop> {
        let one_way = self.from.iter().zip(&self.to).map(|(from, to)| self.hop(name, from, to, Role::OneWay));
        let up = self.sites.array_windows().rev().map(|[high, low]| self.hop(name, low, high, Role::Up));
        let down = self.sites.array_windows().map(|[high, low]| self.hop(name, high, low, Role::Down));
        one_way.chain(up).chain(down).collect()
    }

    fn shares_tables(&self, other: &Self) -> bool {
        let unrenamed = self.rename.is_empty() && other.rename.is_empty();
        unrenamed && other.tables.0.iter().any(|a| self.tables.0.iter().any(|b| a.overlaps(b)))
    }
}

impl Hop {
    /// The name of its marks, which tells subscribers whether its writes are housekeeping.
    pub fn link(&self) -> String {
        if self.is_move { cdc_shard::housekeeping_link(&self.name) } else { self.name.clone() }
    }

    /// The other direction between the same two sites.
    pub fn reverse(&self) -> Option<Self> {
        let role = match self.role {
            Role::OneWay => return None,
            Role::Down => Role::Up,
            Role::Up => Role::Down,
        };
        Some(self.settings.hop(&self.sync, &self.to, &self.from, role))
    }

    /// The hop that takes this one's writes further in the same direction.
    pub fn onward(&self) -> Option<Self> {
        self.settings
            .hops(&self.sync)
            .into_iter()
            .find(|hop| hop.role == self.role && hop.from == self.to && hop.role != Role::OneWay)
    }
}

impl Deref for Hop {
    type Target = Sync;

    fn deref(&self) -> &Sync {
        &self.settings
    }
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

impl Config {
    /// In the order in which a write at the lowest site goes up, and its outcome comes down. A hop to a cluster is
    /// yet to be split by its map.
    pub fn hops(&self, sync: &str) -> Result<Vec<Hop>> {
        Ok(self.sync(sync)?.hops(sync))
    }

    pub fn all_hops(&self) -> impl Iterator<Item = Hop> {
        self.syncs.iter().flat_map(|(name, sync)| sync.hops(name))
    }

    pub(crate) fn check_sync(&self, name: &str, sync: &Sync) -> Result<()> {
        let shapes = "give `from` and `to` for one way, or else two or more `sites` that all take writes";
        match (&sync.from, &sync.to, sync.sites.len()) {
            (Some(_), Some(_), 0) => {
                require(sync.conflict_unit.is_none(), "a one-way sync has no conflicts", "take out `conflict_unit`")?;
            }
            (None, None, 2..) => self.check_sites(sync)?,
            (None, None, 1) => return require(false, "`sites` has only one server", shapes),
            (_, _, 0) => return require(false, "it lacks `from` or `to`", shapes),
            _ => return require(false, "it has `sites`, and `from` or `to` as well", shapes),
        }
        require(!sync.tables.is_empty(), "`tables` is empty", "list the tables, such as `tables = [\"shop.*\"]`")?;
        let is_in_range = (1..=CONNECTIONS_MAX).contains(&sync.connections);
        require(is_in_range, "`connections` is out of range", format!("give 1 to {CONNECTIONS_MAX}"))?;
        sync.hops(name).iter().try_for_each(|hop| self.check_hop(hop))
    }

    fn check_sites(&self, sync: &Sync) -> Result<()> {
        let alike = "every site must hold the same tables and columns, so take it out";
        require(sync.rename.is_empty(), "`rename` does not go with `sites`", alike)?;
        require(sync.exclude_columns.iter().next().is_none(), "`exclude_columns` does not go with `sites`", alike)?;
        for (index, site) in sync.sites.iter().enumerate() {
            require(!sync.sites[..index].contains(site), format!("`sites` lists `{site}` twice"), "list it once")?;
            let server = self.source(site)?;
            let is_synced = |tables| sync.tables.0.iter().any(|synced| synced.overlaps(tables));
            let excludes = server.exclude_columns.iter().any(|(tables, _)| is_synced(tables));
            require(!excludes, format!("`exclude_columns` of server `{site}` covers its tables"), alike)?;
            if let Some(lacking) = crate::uncovered(&sync.tables, &server.capture) {
                let fix = format!("add \"{lacking}\" to `capture` in [servers.{site}]");
                return require(false, format!("server `{site}` does not capture all of `{lacking}`"), fix);
            }
        }
        Ok(())
    }

    fn check_hop(&self, hop: &Hop) -> Result<()> {
        let captured = self.capture(&hop.from)?;
        if !self.clusters.contains_key(&hop.to) {
            self.server(&hop.to)?;
        }
        if let Some(stray) = hop.tables.0.iter().find(|tables| !captured.0.iter().any(|c| c.overlaps(tables))) {
            let (kind, key) =
                if self.clusters.contains_key(&hop.from) { ("cluster", "tables") } else { ("server", "capture") };
            let fix = format!("add \"{stray}\" to `{key}` in [{kind}s.{}]", hop.from);
            return require(false, format!("{kind} `{}` captures no table of `{stray}`", hop.from), fix);
        }
        let is_apart = hop.from != hop.to || !hop.rename.is_empty();
        require(is_apart, "`from` and `to` are one server", "name another server, or add `rename`")?;
        let shorter =
            format!("keep the names of a sync and of two sites within {HOP_NAME_CHARS_MAX} characters in all");
        require(hop.name.len() <= HOP_NAME_CHARS_MAX, format!("`{}` is too long a name", hop.name), shorter)?;

        let all = self.syncs.iter().flat_map(|(name, sync)| sync.hops(name));
        let others: Vec<_> = all.filter(|other| other.name != hop.name || other.sync != hop.sync).collect();
        let is_unique = others.iter().all(|other| other.name != hop.name);
        require(is_unique, format!("otter would call two links `{}`", hop.name), "rename one of the syncs")?;
        // A hop does not send back what its reverse has brought.
        let mut reached = vec![hop];
        let mut index = 0;
        while let Some(&last) = reached.get(index) {
            let takes_over = |next: &&Hop| {
                next.from == last.to && next.shares_tables(hop) && (next.sync != last.sync || next.to != last.from)
            };
            for next in others.iter().filter(takes_over) {
                let error = format!("sync `{}` would bring its rows back to `{}` for ever", next.sync, hop.from);
                require(next.to != hop.from, error, "give the syncs different tables, or make them one with `sites`")?;
                if reached.iter().all(|known| known.name != next.name) {
                    reached.push(next);
                }
            }
            index += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(syncs: &str) -> Result<Config> {
        let server = |name| format!("[servers.{name}]\nurl = \"mysql://u@{name}\"\ncapture = [\"s.*\", \"part.a*\"]\n");
        let mut config: Config = toml::from_str(&(["a", "b", "c"].map(server).concat() + syncs)).unwrap();
        config.complete("".as_ref()).map(|()| config)
    }

    fn sync(name: &str, keys: &str) -> String {
        format!("[syncs.{name}]\ntables = [\"s.*\"]\n{keys}\n")
    }

    #[test]
    fn sites_form_a_chain_that_goes_up_and_then_down() {
        let hops = check(&sync("x", "sites = ['a', 'b', 'c']")).unwrap().hops("x").unwrap();
        assert_eq!(hops.iter().map(|hop| &hop.name).collect::<Vec<_>>(), ["x.c.b", "x.b.a", "x.a.b", "x.b.c"]);
        let onward: Vec<_> = hops.iter().map(|hop| hop.onward().map(|next| next.name)).collect();
        assert_eq!(onward, [Some("x.b.a".into()), None, Some("x.b.c".into()), None]);
    }

    #[test]
    fn a_site_may_feed_a_one_way_sync() {
        check(&(sync("x", "sites = ['a', 'b']") + &sync("y", "from = 'b'\nto = 'c'"))).unwrap();
    }

    #[test]
    fn sites_that_could_not_converge_are_refused() {
        let two = sync("x", "sites = ['a', 'b']");
        for (syncs, cause) in [
            (sync("x", "sites = ['a']"), "only one"),
            (sync("x", "sites = ['a', 'b', 'a']"), "twice"),
            (sync("x", "sites = ['a', 'b']\nfrom = 'a'"), "as well"),
            (sync("x", "from = 'a'\nto = 'b'\nconflict_unit = 'row'"), "no conflicts"),
            (sync("x", "sites = ['a', 'b']\nrename = { s = 't' }"), "`rename`"),
            (two.replace("s.*", "part.*"), "all of `part.*`"),
            (two.clone() + &sync("y", "from = 'b'\nto = 'a'"), "for ever"),
            (two.clone() + &sync("y", "sites = ['b', 'c', 'a']"), "for ever"),
        ] {
            let error = check(&syncs).unwrap_err().error;
            assert!(error.contains(cause), "{syncs}: {error}");
        }
    }
}
