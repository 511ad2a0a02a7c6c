//! What an upward hop knows of the low site at its mark. Changes to it go out with the next commit.

use std::collections::{BTreeMap, BTreeSet};

use cdc_change::{Cursor, TableName};
use cdc_program::Result;
use serde::{Deserialize, Serialize};

use crate::{
    apply::Statement,
    sync::{
        sites::Standing,
        state::{LINK_KEY, damaged, json},
    },
    target::marks::Marks,
};

const STANDING_KEY: &str = "standing ";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    /// How much of the high site's topic the low site has applied.
    pub seen: Cursor,
    /// The mark of the downward transaction being read, which counts once that commits.
    pub arriving: Option<Cursor>,
    /// The connection on which the downward hop runs DDL, and the end of the event that it ran there last.
    pub ddl_thread: Option<u32>,
    pub ddl_end: Option<Cursor>,
    pub has_planned: bool,
    /// The mark is inside a transaction that has lost.
    pub is_rejecting: bool,
    pub last_recopy: Option<u64>,
}

impl Memory {
    pub fn see(&mut self, cursor: Option<Cursor>) {
        self.seen = cursor.filter(|cursor| cursor.offset > self.seen.offset).unwrap_or(self.seen);
    }
}

pub struct State {
    pub memory: Memory,
    saved: Option<Memory>,
    /// Of the tables that are in the sync.
    pub standings: BTreeMap<TableName, Standing>,
    unsaved: BTreeSet<TableName>,
}

impl State {
    pub fn new(seen: Cursor, last_recopy: Option<u64>) -> Self {
        let (arriving, ddl_thread, ddl_end, has_planned, is_rejecting) = Default::default();
        let memory = Memory { seen, arriving, ddl_thread, ddl_end, has_planned, is_rejecting, last_recopy };
        Self { memory, saved: None, standings: BTreeMap::new(), unsaved: BTreeSet::new() }
    }

    /// `None` if the hop has not begun.
    pub fn read(entries: Vec<(String, String)>) -> Result<Option<Self>> {
        let (mut saved, mut standings) = (None::<Memory>, BTreeMap::new());
        for (key, value) in entries {
            if let Some(name) = key.strip_prefix(STANDING_KEY) {
                standings.insert(
                    serde_json::from_str(name).map_err(damaged)?,
                    serde_json::from_str(&value).map_err(damaged)?,
                );
            } else if key == LINK_KEY {
                saved = serde_json::from_str(&value).map_err(damaged)?;
            }
        }
        Ok(saved.clone().map(|memory| Self { memory, saved, standings, unsaved: BTreeSet::new() }))
    }

    pub fn set(&mut self, name: &TableName, standing: Option<Standing>) {
        let old = match standing {
            Some(standing) => self.standings.insert(name.clone(), standing),
            None => self.standings.remove(name),
        };
        self.unsaved.extend((old != standing).then(|| name.clone()));
    }

    pub fn has_changes(&self) -> bool {
        !self.unsaved.is_empty() || self.saved.as_ref() != Some(&self.memory)
    }

    pub fn take_statements(&mut self, marks: &Marks) -> Vec<Statement> {
        let save = |name: TableName| {
            marks.save_state(&format!("{STANDING_KEY}{}", json(&name)), self.standings.get(&name).map(json).as_deref())
        };
        let mut statements: Vec<_> = std::mem::take(&mut self.unsaved).into_iter().map(save).collect();
        if self.saved.replace(self.memory.clone()).as_ref() != Some(&self.memory) {
            statements.push(marks.save_state(LINK_KEY, Some(&json(&self.memory))));
        }
        statements
    }
}
