//! Which events a subscriber gets, and which of their columns.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    ops::Range,
    sync::Arc,
};

use cdc_change::{
    Cell, ColumnKind, Damage, DdlEffect, Op, Pattern, Patterns, Row, RowChange, RowWriter, SnapshotId, TableName,
    TableSchema,
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Insert,
    Update,
    Delete,
    Ddl,
}

pub type TableTest = Arc<dyn Fn(&TableName) -> bool + Send + Sync>;

/// The default selects everything but snapshots.
#[derive(Clone, Default)]
pub struct Selection {
    pub tables: Option<Patterns>,
    /// A further condition. A statement about a database is tested with an empty table name.
    pub table_test: Option<TableTest>,
    pub operations: Option<BTreeSet<Operation>>,
    /// A table that a pattern covers keeps only its key and the columns named for it.
    pub columns: Vec<(Pattern, Vec<String>)>,
    pub snapshot: Option<SnapshotId>,
    /// Where that snapshot is under way. A row that changes there may come only as its change, so no insert or update
    /// is left out.
    pub snapshot_offsets: Range<u64>,
    /// Gives each event its [`Route`].
    pub is_routed: bool,
}

/// What an event is about.
#[derive(Debug, Clone, Default)]
pub struct Route {
    pub table: Option<Arc<TableName>>,
    /// Hashes of the row's key before and after. `None` if the event may concern any row.
    pub keys: Option<[u64; 2]>,
}

/// A selected table. `written` is the format's view of its selected columns.
pub(crate) struct Chosen<T> {
    pub written: T,
    name: Arc<TableName>,
    /// Each column of the key, and whether it is text.
    key: Vec<(usize, bool)>,
    /// For each column, whether it is kept. `None` keeps all.
    kept: Option<Vec<bool>>,
}

/// `kept` has a flag for each column, and is true for those of the key.
pub fn keep_columns(mut schema: TableSchema, kept: &[bool]) -> TableSchema {
    schema.key.iter_mut().for_each(|column| *column = kept[..*column].iter().filter(|kept| **kept).count());
    let mut kept = kept.iter();
    schema.columns.retain(|_| kept.next() == Some(&true));
    schema
}

impl Selection {
    pub(crate) fn covers(&self, table: &TableName) -> bool {
        self.tables.as_ref().is_none_or(|patterns| patterns.covers(table))
            && self.table_test.as_ref().is_none_or(|test| test(table))
    }

    fn has(&self, operation: Operation) -> bool {
        self.operations.as_ref().is_none_or(|operations| operations.contains(&operation))
    }

    pub(crate) fn wants_ddl(&self, effect: &DdlEffect) -> bool {
        let passes = |test: &TableTest| match effect.database() {
            Some(database) => test(&TableName::new(database, "")),
            None => effect.tables().into_iter().any(|table| test(table)),
        };
        self.has(Operation::Ddl)
            && self.tables.as_ref().is_none_or(|tables| effect.is_covered_by(tables))
            && self.table_test.as_ref().is_none_or(passes)
    }

    pub(crate) fn wants_change(&self, op: Op, offset: u64) -> bool {
        match op {
            Op::Insert => self.has(Operation::Insert) || self.snapshot_offsets.contains(&offset),
            Op::Update => self.has(Operation::Update) || self.snapshot_offsets.contains(&offset),
            Op::Delete => self.has(Operation::Delete),
        }
    }

    pub(crate) fn choose<T>(&self, mut schema: TableSchema, write: impl FnOnce(TableSchema) -> T) -> Option<Chosen<T>> {
        if !self.covers(&schema.name) {
            return None;
        }
        let rules = self.columns.iter().filter(|(tables, _)| tables.covers(&schema.name));
        let named: Vec<_> = rules.flat_map(|(_, names)| names).map(|name| name.to_lowercase()).collect();
        let kept = (!named.is_empty()).then(|| {
            let is_kept =
                |index| schema.key.contains(&index) || named.contains(&schema.columns[index].name.to_lowercase());
            (0..schema.columns.len()).map(is_kept).collect::<Vec<_>>()
        });
        if let Some(kept) = &kept {
            schema = keep_columns(schema, kept);
        }
        let is_text = |&column: &usize| (column, matches!(schema.columns[column].kind, ColumnKind::Text { .. }));
        let (name, key) = (Arc::new(schema.name.clone()), schema.key.iter().map(is_text).collect());
        Some(Chosen { written: write(schema), name, key, kept })
    }
}

impl<T> Chosen<T> {
    /// The change in the selected columns, or `None` for an update that is idle there and need not be kept.
    #[inline]
    pub fn narrow<'a>(
        &self,
        change: RowChange<'a>,
        keeps_idle: bool,
        scratch: &'a mut Vec<u8>,
    ) -> Result<Option<RowChange<'a>>, Damage> {
        let Some(kept) = &self.kept else { return Ok(Some(change)) };
        scratch.clear();
        for row in change.before().into_iter().chain(change.after()) {
            let mut writer = RowWriter::new(scratch);
            row.cells().zip(kept).filter(|(_, kept)| **kept).for_each(|(cell, _)| writer.cell(cell));
        }
        let mut rest = &scratch[..];
        let first = Row::take(&mut rest)?;
        Ok(match change {
            RowChange::Insert { .. } => Some(RowChange::Insert { after: first }),
            RowChange::Delete { .. } => Some(RowChange::Delete { before: first }),
            RowChange::Update { .. } => {
                let after = Row::take(&mut rest)?;
                let alters = first.cells().zip(after.cells()).any(|(old, new)| new != Cell::Absent && new != old);
                (alters || keeps_idle).then_some(RowChange::Update { before: first, after })
            }
        })
    }

    /// Of a change that [`Self::narrow`] gave. The rows of a table without a key all have one hash.
    pub fn route(&self, change: RowChange<'_>) -> Route {
        let hash = |rows: [Option<Row>; 2]| {
            let mut hasher = DefaultHasher::new();
            self.name.hash(&mut hasher);
            for &(column, is_text) in &self.key {
                match rows.iter().flatten().map(|row| row.cell(column)).find(|cell| *cell != Cell::Absent)? {
                    // Most collations take such texts for one key.
                    Cell::Value(text) if is_text => text.trim_ascii_end().to_ascii_lowercase().hash(&mut hasher),
                    Cell::Value(bytes) => bytes.hash(&mut hasher),
                    Cell::Null | Cell::Absent => {}
                }
            }
            Some(hasher.finish())
        };
        let (before, after) = (change.before(), change.after());
        let keys = hash([before, after]).zip(hash([after, before])).map(Into::into);
        Route { table: Some(self.name.clone()), keys }
    }
}
