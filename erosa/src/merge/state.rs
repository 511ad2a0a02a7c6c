//! All that a cluster's stream needs to go on, which is stored in its topic.

use std::collections::BTreeMap;

use cdc_change::Patterns;
use cdc_program::Result;
use serde::{Deserialize, Serialize};

use super::{ddl::Repeats, roster::Roster, snapshots::Snapshots};
use crate::{
    capture::{Outlet, unreadable_state},
    transaction::Resume,
};

const KEY: &str = "merge";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct State {
    version: u32,
    /// Those that the topic has announced.
    pub tables: Patterns,
    pub roster: Roster,
    /// The member whose transaction is published in part.
    pub open: Option<usize>,
    pub repeats: Repeats,
    pub snapshots: Snapshots,
    #[serde(skip)]
    saved: String,
}

impl State {
    pub fn new(roster: Roster) -> Self {
        let (tables, repeats, snapshots, saved) = Default::default();
        Self { version: VERSION, tables, roster, open: None, repeats, snapshots, saved }
    }

    /// `None` for a new topic.
    pub fn read(stored: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let Some(text) = stored.get(KEY) else { return Ok(None) };
        let state: Self = serde_json::from_str(text).map_err(unreadable_state)?;
        if state.version > VERSION {
            return Err(unreadable_state(format_args!("it has version {}", state.version)));
        }
        Ok(Some(Self { saved: text.clone(), ..state }))
    }

    /// For use after a gap.
    pub fn begin_again(&mut self, roster: Roster) {
        self.roster.replace(roster);
        (self.open, self.repeats) = Default::default();
        self.snapshots.abandon_round();
    }

    /// Sends the batch with this state, unless neither holds anything new.
    pub async fn flush(&mut self, outlet: &mut Outlet) {
        let text = serde_json::to_string(self).expect("it is plain data");
        if text != self.saved {
            outlet.save([(KEY.to_owned(), Some(text.clone()))]);
            self.saved = text;
        }
        // A cluster has no binlog of its own to be placed in.
        outlet.flush(Resume::default()).await;
    }
}
