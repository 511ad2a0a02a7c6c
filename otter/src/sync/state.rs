//! What a sync keeps on the target besides its marks. Changes to it go out with the next commit.

use std::collections::{BTreeMap, BTreeSet};

use cdc_change::{Patterns, TableName};
use cdc_link::SnapshotRequest;
use cdc_program::{Fault, Result};
use serde::{Deserialize, Serialize};

use super::sites::{Note, Standing};
use crate::{apply::Statement, target::marks::Marks};

pub const LINK_KEY: &str = "link";
const TABLE_KEY: &str = "table ";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkState {
    /// The `tables` setting that the list of tables was made for.
    pub tables: Patterns,
    /// Until the first plan, the sync has no tables and heeds no change.
    pub has_planned: bool,
    pub snapshot: Option<SnapshotRequest>,
    /// The source may have tables that the sync does not know of.
    pub needs_listing: bool,
    pub last_recopy: Option<u64>,
    /// The offset of DDL that may have run, and its tables' fingerprint from before.
    pub ddl: Option<(u64, u32)>,
    /// The newest ALTERs of shared targets: the CRC of each one's text, and the source tables that have had it.
    pub shared_alters: Vec<(u32, Vec<TableName>)>,
    /// Its target has become a shard of its own, so nothing more may be applied.
    #[serde(default)]
    pub is_retired: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    pub target: TableName,
    pub phase: Phase,
    pub claim: Claim,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// Its changes are passed over until a snapshot begins it.
    Wanted,
    /// `indexes` are to be added once its rows are in.
    Copying { indexes: Vec<String> },
    /// It holds the source's rows as of `since`. A change before that offset would mean that it does not.
    Live { since: u64 },
}

/// What otter may do to the table on the target.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Claim {
    /// Nothing: any rows in it are someone else's.
    None,
    /// Empty it. Its definition is the user's.
    Rows,
    /// Drop it and make it anew.
    Table,
}

#[derive(Default)]
pub struct State {
    pub link: LinkState,
    saved_link: LinkState,
    tables: BTreeMap<TableName, TableState>,
    unsaved: BTreeSet<TableName>,
    /// How many tables are not live.
    unfinished: usize,
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data")
}

pub fn damaged(why: serde_json::Error) -> Fault {
    Fault::stop(
        format!("the sync's state on the target is damaged: {why}"),
        "restore `_otter`.`state`; if you have changed the order of `sites`, docs/sites.md says how to go on",
    )
}

impl TableState {
    pub fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Live { .. })
    }

    fn standing(&self) -> Option<Standing> {
        match self.phase {
            Phase::Wanted => (self.claim != Claim::None).then_some(Standing::Doomed),
            Phase::Copying { .. } => Some(Standing::Filling),
            Phase::Live { .. } => Some(Standing::Live),
        }
    }
}

impl State {
    pub fn read(entries: Vec<(String, String)>) -> Result<Self> {
        let mut state = Self::default();
        let read_all = || {
            for (key, value) in entries {
                if let Some(name) = key.strip_prefix(TABLE_KEY) {
                    state.set(
                        &serde_json::from_str::<(String, String)>(name).map(|(a, b)| TableName::new(a, b))?,
                        Some(serde_json::from_str(&value)?),
                    );
                } else if key == LINK_KEY {
                    state.link = serde_json::from_str(&value)?;
                }
            }
            Ok::<_, serde_json::Error>(())
        };
        read_all().map_err(damaged)?;
        state.unsaved.clear();
        state.saved_link = state.link.clone();
        Ok(state)
    }

    pub fn table(&self, name: &TableName) -> Option<&TableState> {
        self.tables.get(name)
    }

    pub fn is_live(&self, name: &TableName) -> bool {
        self.table(name).is_some_and(TableState::is_live)
    }

    pub fn names(&self, wanted: impl Fn(&TableName, &TableState) -> bool) -> Vec<TableName> {
        self.tables.iter().filter(|(name, table)| wanted(name, table)).map(|(name, _)| name.clone()).collect()
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// `None` forgets the table, and leaves it on the target as it is.
    pub fn set(&mut self, name: &TableName, table: Option<TableState>) {
        self.unfinished += table.iter().filter(|table| !table.is_live()).count();
        let old = match table {
            Some(table) => self.tables.insert(name.clone(), table),
            None => self.tables.remove(name),
        };
        self.unfinished -= old.iter().filter(|table| !table.is_live()).count();
        self.unsaved.insert(name.clone());
    }

    /// Has the table copied again, or for the first time.
    pub fn want(&mut self, name: &TableName, target: TableName) {
        let claim = self.table(name).map_or(Claim::None, |table| table.claim);
        self.set(name, Some(TableState { target, phase: Phase::Wanted, claim }));
    }

    pub fn forget(&mut self, unwanted: impl Fn(&TableName, &TableState) -> bool) {
        self.names(unwanted).iter().for_each(|name| self.set(name, None));
    }

    pub fn has_changes(&self) -> bool {
        !self.unsaved.is_empty() || self.link != self.saved_link
    }

    pub fn take_statements(&mut self, marks: &Marks) -> Vec<Statement> {
        let save = |name: TableName| {
            let key = format!("{TABLE_KEY}{}", json(&(&name.database, &name.table)));
            marks.save_state(&key, self.tables.get(&name).map(json).as_deref())
        };
        let mut notes = Vec::new();
        if marks.carries_notes {
            let standing =
                |name: &TableName| Note::Stands(name.clone(), self.tables.get(name).and_then(TableState::standing));
            notes.extend(self.unsaved.iter().map(standing));
            notes.extend((self.link.has_planned && !self.saved_link.has_planned).then_some(Note::HasPlanned));
        }
        let mut statements: Vec<_> = std::mem::take(&mut self.unsaved).into_iter().map(save).collect();
        statements.extend(notes.iter().map(|note| note.statement(marks)));
        if self.link != self.saved_link {
            statements.push(marks.save_state(LINK_KEY, Some(&json(&self.link))));
            self.saved_link = self.link.clone();
        }
        statements
    }
}
