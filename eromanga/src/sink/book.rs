//! What a sink remembers: which tables it holds, which of them are stale, and the snapshot that is under way.

use std::collections::{BTreeMap, BTreeSet};

use cdc_change::{Cursor, Pattern, Patterns, TableName};
use cdc_link::SnapshotRequest;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Sink;

/// The sink's record. The cursor may have passed it, if nothing has changed the book since.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// The subscription's. Offsets of another mean nothing.
    pub epoch: u32,
    /// Of the settings that say where and in what form rows go.
    pub fingerprint: u32,
    /// The place that the book is of.
    pub at: Cursor,
    /// The destination has nothing more to do for what is before this.
    pub finished: Cursor,
    /// The end of a page from `at` that the destination may have in part.
    pub pending: Option<Cursor>,
    pub book: Book,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Book {
    pub selection: Patterns,
    #[serde(serialize_with = "as_list", deserialize_with = "from_list")]
    pub tables: BTreeMap<TableName, Known>,
    /// The source may have selected tables that are not in `tables`.
    pub discovers: bool,
    pub reading: Option<Reading>,
    /// The last order to read again that it has taken.
    pub recopy: Option<u64>,
    /// Of the servers' `exclude_columns`.
    pub exclusions: u32,
    /// Random, and the sink's for as long as its broker has its records.
    pub owner: u64,
    /// Random, and new whenever offsets begin anew.
    pub run: u64,
    pub memory: Memory,
}

/// The destination's own. A rebuild forgets it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// Random. It is in the names of new search indices.
    pub generation: u32,
    /// By alias.
    pub indices: BTreeMap<String, Index>,
    pub refilled_us: i64,
    /// An operator's rebuild is under way, which may replace what a sink of this name has made.
    pub may_take_over: bool,
    /// The end of the last page in the warehouse, once it has claimed its folder.
    pub written_to: Option<u64>,
    /// The templates whose keys are all to be evicted.
    pub sweeps: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    /// The alias points to it.
    pub is_live: bool,
    pub first_table: TableName,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub request: SnapshotRequest,
    pub discovers: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Freshness {
    #[default]
    Fresh,
    /// By a cause that may come often, so it waits for `reread_every`.
    Drifted,
    Stale,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Known {
    pub freshness: Freshness,
    /// The snapshot under way is to bring it, and has not begun to.
    pub is_awaited: bool,
    pub begun: Option<Begun>,
    /// Fingerprints of what its last row had.
    pub key: Option<u32>,
    pub columns: Option<u32>,
    /// All changes before this offset were dealt with at once.
    pub swept_to: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Begun {
    pub offset: u64,
    /// The latest time among its rows since.
    pub time_us: i64,
}

impl Known {
    pub fn spoil(&mut self, freshness: Freshness) {
        self.freshness = self.freshness.max(freshness);
    }

    /// Whether the destination lacks some of it until a snapshot has come.
    pub fn is_unfinished(&self) -> bool {
        self.freshness == Freshness::Stale || self.is_awaited || self.begun.is_some()
    }
}

impl Book {
    pub fn has(&self, freshness: Freshness) -> bool {
        self.tables.values().any(|known| known.freshness == freshness)
    }

    pub fn spoil(&mut self, is_concerned: impl Fn(&TableName) -> bool) {
        let concerned = self.tables.iter_mut().filter(|(name, _)| is_concerned(name));
        concerned.for_each(|(_, known)| known.spoil(Freshness::Stale));
    }

    /// The next snapshot brings what this one has not.
    pub fn abandon_snapshot(&mut self) {
        self.reading = None;
        for known in self.tables.values_mut() {
            if std::mem::take(&mut known.is_awaited) | known.begun.take().is_some() {
                known.spoil(Freshness::Stale);
            }
        }
    }

    pub fn rebuild(&mut self) {
        self.abandon_snapshot();
        self.tables.values_mut().for_each(|known| *known = Known { freshness: Freshness::Stale, ..Known::default() });
        (self.discovers, self.memory) = (true, Memory { generation: fastrand::u32(..), ..Memory::default() });
    }

    /// A stale table that is no longer selected is in no snapshot, and so is taken for dropped.
    pub fn select(&mut self, selection: &Patterns, exclusions: u32) {
        if std::mem::replace(&mut self.exclusions, exclusions) != exclusions {
            self.spoil(|_| true);
        }
        if self.selection != *selection {
            self.abandon_snapshot();
            self.spoil(|name| !selection.covers(name));
            (self.selection, self.discovers) = (selection.clone(), true);
        }
    }

    /// Plans a snapshot of the stale tables, and of any that are unknown.
    pub fn begin_snapshot(&mut self) {
        self.tables.values_mut().for_each(|known| known.is_awaited = known.freshness == Freshness::Stale);
        let named = |is_awaited| {
            self.tables.iter().filter(move |(_, known)| known.is_awaited == is_awaited).map(|(name, _)| name)
        };
        let (tables, except) = match self.discovers {
            true => (self.selection.clone(), named(false).cloned().collect()),
            false => {
                let selected = named(true).filter(|name| self.selection.covers(name));
                (Patterns(selected.map(pattern_of).collect()), Vec::new())
            }
        };
        let request = SnapshotRequest { id: fastrand::u64(..), tables, except, slices: Vec::new() };
        self.reading = Some(Reading { request, discovers: self.discovers });
    }
}

/// It may cover other tables too, which does no harm.
pub fn pattern_of(name: &TableName) -> Pattern {
    let plain = |name: &str| name.replace(|c: char| c.is_whitespace() || "`\\.".contains(c), "?");
    format!("{}.{}", plain(&name.database), plain(&name.table)).parse().expect("names are short and not empty")
}

impl Sink {
    pub(super) fn record_key(&self) -> String {
        format!("sink/1/{}", self.name)
    }

    pub(super) fn saved(&self) -> cdc_program::Result<Option<Saved>> {
        self.broker.roster.records.get(&self.record_key())
    }
}

fn as_list<S: Serializer>(tables: &BTreeMap<TableName, Known>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(tables)
}

fn from_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<TableName, Known>, D::Error> {
    Vec::<(TableName, Known)>::deserialize(deserializer).map(BTreeMap::from_iter)
}
