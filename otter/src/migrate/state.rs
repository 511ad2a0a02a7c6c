//! What a migration keeps in its record, and the names of what it keeps beside the table.

use cdc_change::TableName;
use erosa::Bookmark;
use serde::{Deserialize, Serialize};

use super::{carried::Trigger, spec::Spec};
use crate::{job::Progress, verify::Key};

/// Each is saved before anything of it is done.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// The new table and the triggers may be half made. A run begins by removing them.
    Preparing,
    Copying,
    /// A run that finds any step from here to `Switching` verifies again.
    Verifying,
    /// The application still misses writes.
    Auditing,
    Ready,
    /// Only the server knows whether the switch has happened.
    Switching,
    /// It has. The table's own triggers do not have their names back yet.
    Tidying,
    Switched,
    /// Writes may no longer reach the new table, so it can only be removed.
    Cancelling,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    pub spec: Spec,
    pub step: Step,
    /// The definition of the table that has the user's name: at the start, and once it has switched.
    pub definition: String,
    pub triggers: Vec<Trigger>,
    pub is_instant: bool,
    /// False once the table has refused what an empty one like it took.
    pub may_be_instant: bool,
    /// The table that `--to` names was not there before.
    pub owns_destination: bool,
    /// The indexes that are built once the rows are in, each as its name and its definition.
    pub deferred: Vec<(String, String)>,
    /// Every change before it has reached the new table, or is left for the copy or the verifier.
    pub bookmark: Option<Bookmark>,
    pub copied_through: Option<Key>,
    pub progress: Progress,
    /// Why it is throttled.
    pub pause: Option<String>,
    /// Rows that differed with no change under way.
    pub repaired_rows: u64,
    /// The application has been told that it may leave the old table, so a row that differs may be newer in the new one.
    pub was_safe: bool,
}

impl State {
    pub fn is_switched(&self) -> bool {
        matches!(self.step, Step::Tidying | Step::Switched)
    }
}

/// The name of a table or trigger that works for `table`.
///
/// It sorts after the table's own. A statement locks its tables in the order of their names, so RENAME and the
/// clients' triggers always ask for the user's table first.
pub fn working_name(table: &TableName, purpose: &str) -> TableName {
    /// These leave room for the names that a server derives from a table's.
    const WHOLE_CHARS_MAX: usize = 41;
    const KEPT_CHARS: usize = 32;
    let characters: Vec<char> = table.table.chars().collect();
    let stem = match characters.len() > WHOLE_CHARS_MAX {
        true => {
            let later = if characters[KEPT_CHARS] < 'z' { 'z' } else { '\u{ffee}' };
            let hash = crc32fast::hash(table.table.as_bytes());
            format!("{}{later}{hash:08x}", String::from_iter(&characters[..KEPT_CHARS]))
        }
        false => table.table.clone(),
    };
    TableName::new(&table.database, format!("{stem}{}{purpose}", TableName::WORKING_MARK))
}

pub struct Names {
    pub table: TableName,
    /// On the other server, after a move.
    pub new: TableName,
    /// The table's name after the switch.
    pub old: TableName,
    /// The keys that the triggers want otter to look at.
    pub doubts: TableName,
    /// Has a row once the table has moved.
    pub moved: TableName,
}

impl Names {
    pub fn new(table: &TableName, spec: &Spec) -> Self {
        let [new, old, doubts, moved] = ["new", "old", "doubts", "moved"].map(|purpose| working_name(table, purpose));
        Self { table: table.clone(), new: spec.to.as_ref().map_or(new, |to| to.table.clone()), old, doubts, moved }
    }

    /// The name that the new table has after the switch.
    pub fn result(&self, spec: &Spec) -> &TableName {
        if spec.to.is_some() { &self.new } else { &self.table }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_working_name_fits_and_sorts_after_its_table() {
        for table in ["a".into(), "a".repeat(64), "z".repeat(64), "獭".repeat(50), "_".repeat(42)] {
            let working = working_name(&TableName::new("db", &table), "doubts").table;
            assert!(working > table && working.chars().count() <= 64, "{working}");
        }
    }
}
