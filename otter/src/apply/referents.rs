//! Whether a delete that cascades may run before another table's waiting changes.
//!
//! It may if the target reads and changes none of their rows for it, neither as they were nor as they will be. The
//! delete then finds the same rows as at the source. It reads the rows that refer to the deleted one, which are told by
//! their integers, as equal integers have equal bytes. Of the rows that refer to those in turn, nothing is known.

use std::hash::{BuildHasher, Hash, Hasher};

use cdc_change::{Cell, Row, RowChange, TableName};
use foldhash::{HashSet, fast::FixedState};

use crate::target::{Reference, TargetTable};

/// The parents that some rows of one table refer to.
#[derive(Default)]
pub struct Referents {
    /// Hashes, so a collision only costs a statement.
    known: HashSet<u64>,
    pub has_unknown: bool,
}

impl Referents {
    #[inline]
    pub fn add(&mut self, table: &TargetTable, change: RowChange<'_>) {
        for reference in &table.references {
            for row in [change.before(), change.after()].into_iter().flatten() {
                let hash = hash(reference, reference.integers.iter().map(|(column, _)| row.cell(*column)));
                self.has_unknown |= hash.is_none();
                self.known.extend(hash);
            }
        }
    }

    /// Whether deleting the parent's row leaves these rows of the child alone.
    pub fn are_clear_of(&self, child: &TargetTable, parent: &TargetTable, row: Row<'_>) -> bool {
        let cell = |(_, name): &(usize, String)| parent.integer_column(name).map_or(Cell::Absent, |at| row.cell(at));
        let is_unreferred = |reference: &Reference| {
            !self.has_unknown
                && hash(reference, reference.integers.iter().map(cell)).is_some_and(|hash| !self.known.contains(&hash))
        };
        child.references.iter().all(|reference| {
            !parent.descendants.contains(&reference.parent)
                && (reference.parent != parent.name || is_unreferred(reference))
        })
    }
}

/// The tables in which the target may look for a child's other parents, as it sets one of the child's keys to NULL.
pub fn checked_parents<'a>(
    child: &'a TargetTable,
    root: &TargetTable,
) -> impl Iterator<Item = &'a TableName> + use<'a> {
    let keys = &child.references;
    let is_checked = keys.len() > 1 && keys.iter().any(|key| key.sets_null) && root.descendants.contains(&child.name);
    keys.iter().filter(move |_| is_checked).map(|key| &key.parent)
}

/// `None` if a value is absent.
#[inline]
fn hash<'a>(reference: &Reference, cells: impl Iterator<Item = Cell<'a>>) -> Option<u64> {
    let mut hasher = FixedState::default().build_hasher();
    reference.parent.hash(&mut hasher);
    for cell in cells {
        match cell {
            Cell::Absent => return None,
            Cell::Null => {}
            Cell::Value(digits) => digits.hash(&mut hasher),
        }
    }
    Some(hasher.finish())
}
