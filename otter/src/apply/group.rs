//! Merges many changes into few statements.
//!
//! For each key only the row at the start and the row at the end count. All deletes run first, and a row whose unique
//! values change is deleted and inserted anew. So when a row is written, every value that it could clash with is
//! either gone or is there to stay, and the source had no clash at the end. Keys are compared by their bytes: two
//! spellings that a collation takes for one key are a delete and an insert, which is right for the same reason.
//!
//! Changes that cannot be merged keep their order among their table's: those without a key or with missing columns.
//! A change that cascades keeps its order among all, except that a delete may overtake other rows which its cascade
//! does not reach, as [`Referents`] tells. For those it can only free values.
//!
//! A `sparing` group updates only the altered columns of a large row, as the target holds the others. It fails if the row
//! is missing, and its changes are then applied one by one, with whole rows.
//!
//! A group that `overwrites` is for a target whose users write too, so that any row may be there in any version. It
//! deletes even a row that it also inserted, and a row that it writes takes the place of all that it clashes with.
//!
//! Statements that cannot meet a row of an earlier, uncommitted group are `early`, and run beside it.

use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::Arc,
};

use cdc_change::{Cell, Damage, Row, RowChange, TableName};
use foldhash::{
    HashMap, HashSet,
    fast::{FixedState, RandomState},
};
use indexmap::IndexMap;

use super::{
    Expect, Statement,
    referents::{Referents, checked_parents},
    sql::{Insertion, Match, Sql},
};
use crate::target::TargetTable;

/// From either of these on, an upsert of a whole row costs more than an update of some columns.
const LARGE_ROW_BYTES: usize = 8 << 10;
const LARGE_ROW_COLUMNS: usize = 64;
/// So few rows of a table are not worth two statements.
const FEW_ROWS: usize = 16;
const CASCADES_ON: &str = "SET foreign_key_checks = 1";
const CASCADES_OFF: &str = "SET foreign_key_checks = 0";

/// What is known of the target's rows as a change is applied.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// It has all of the table's rows. `cascades` is as in [`cdc_change::Rows`].
    Live { cascades: bool },
    /// It has some of them.
    Copying,
    /// The change is a snapshot's row, which it may have already.
    Snapshot,
}

/// The rows that a group writes.
#[derive(Default)]
pub struct Footprint {
    /// Hashes, so a collision only costs some waiting.
    keys: HashSet<u64>,
    /// True for a table in which rows with different keys can affect each other.
    tables: HashMap<TableName, bool>,
    is_everything: bool,
}

impl Footprint {
    pub fn everything() -> Self {
        Self { is_everything: true, ..Self::default() }
    }
}

pub struct Script {
    pub early: Vec<Statement>,
    /// To be run once every earlier group has committed.
    pub late: Vec<Statement>,
    pub checks: Vec<Statement>,
    pub footprint: Footprint,
    /// It deletes rows that may be absent, and nobody else may insert them until it commits.
    pub locks_gaps: bool,
}

/// A row's key, hashed once.
#[derive(Clone, Copy)]
struct Key<'a> {
    hash: u64,
    row: Row<'a>,
    columns: &'a [usize],
}

impl Hash for Key<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl PartialEq for Key<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.columns.iter().all(|&column| self.row.cell(column) == other.row.cell(column))
    }
}

impl Eq for Key<'_> {}

struct Net<'a> {
    before: Option<Row<'a>>,
    after: Option<Row<'a>>,
    is_from_snapshot: bool,
}

/// One table's changes that have no statements yet.
struct Pending<'a> {
    table: &'a TargetTable,
    seed: u64,
    nets: IndexMap<Key<'a>, Net<'a>, RandomState>,
    /// Inserts that cannot be merged. They come after `nets`.
    appended: Vec<Row<'a>>,
    referents: Referents,
    /// Some of its statements are made, and the rest must follow them.
    has_statements: bool,
    overwrites: bool,
    is_sparing: bool,
}

#[derive(Default)]
pub struct Group<'a> {
    /// By name on the target.
    tables: IndexMap<&'a TableName, Pending<'a>, RandomState>,
    late: Vec<Statement>,
    checks: Vec<Statement>,
    has_cascades: bool,
    overwrites: bool,
    is_sparing: bool,
    /// The site where all of its changes were first written, if there is one.
    pub origin: Option<&'a str>,
    /// One of its statements must lock the place of a row that is absent.
    pub locks_gaps: bool,
}

impl<'a> Group<'a> {
    pub fn overwriting() -> Self {
        Self { overwrites: true, ..Self::default() }
    }

    pub fn sparing() -> Self {
        Self { is_sparing: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.late.is_empty()
    }

    /// Adds a statement that has nothing to do with the users' tables.
    pub fn add_statement(&mut self, statement: Statement) {
        self.late.push(statement);
    }

    /// Adds a statement that is to run after every write, and locks none of the users' rows.
    pub fn add_check(&mut self, statement: Statement) {
        self.checks.push(statement);
    }

    pub fn add(
        &mut self,
        table: &'a TargetTable,
        changes: impl Iterator<Item = Result<RowChange<'a>, Damage>>,
        manner: Manner,
    ) -> Result<(), Damage> {
        let entry = self.tables.entry(&table.name);
        let index = entry.index();
        let pending =
            entry.or_insert_with(|| Pending { is_sparing: self.is_sparing, ..Pending::new(table, self.overwrites) });
        pending.is_sparing &= matches!(manner, Manner::Live { .. }) && !table.is_shared;
        // Source tables that share a target must not merge, or a key that two of them use would go unnoticed.
        if !std::ptr::eq(pending.table, table) {
            pending.write_in_order(&mut self.late)?;
            pending.table = table;
        }
        for change in changes {
            let change = change?;
            let cascades = match change {
                RowChange::Insert { .. } => false,
                RowChange::Update { .. } => change.alters(&table.cascading_columns),
                RowChange::Delete { .. } => table.cascades_on_delete,
            };
            if cascades && manner == (Manner::Live { cascades: true }) {
                self.cascade(table, change)?;
            } else {
                self.tables[index].add(change, manner, &mut self.late)?;
            }
        }
        Ok(())
    }

    /// Adds a change with statements of its own, so that an error can be traced to it.
    pub fn add_alone(
        &mut self,
        table: &'a TargetTable,
        change: RowChange<'a>,
        manner: Manner,
        label: (u64, String),
    ) -> Result<(), Damage> {
        let first = self.late.len();
        self.add(table, [Ok(change)].into_iter(), manner)?;
        self.tables[&table.name].write_in_order(&mut self.late)?;
        self.late[first..].iter_mut().for_each(|statement| statement.change = Some(label.clone()));
        Ok(())
    }

    /// Adds a change that the target's binlog is to show as it was. The group must hold no merged ones.
    pub fn add_verbatim(&mut self, table: &TargetTable, change: RowChange<'_>, manner: Manner) -> Result<(), Damage> {
        let mut sql = Sql::new(table, &mut self.late);
        match (change, manner) {
            (RowChange::Insert { after }, Manner::Snapshot) => sql.insert(&[after], Insertion::Upsert),
            _ => sql.change(change, Match::Key, Expect::Anything),
        }
    }

    /// For a transaction that runs by itself.
    pub fn into_statements(self) -> Result<Vec<Statement>, Damage> {
        self.into_script(&[]).map(|script| script.early.into_iter().chain(script.late).chain(script.checks).collect())
    }

    fn cascade(&mut self, table: &TargetTable, change: RowChange<'a>) -> Result<(), Damage> {
        let checked: Vec<_> = self.tables.values().flat_map(|pending| checked_parents(pending.table, table)).collect();
        for pending in self.tables.values_mut() {
            let may_follow = matches!(change, RowChange::Delete { before } if pending.may_follow_delete(table, before));
            if !may_follow || checked.contains(&&pending.table.name) {
                pending.write_in_order(&mut self.late)?;
            }
        }
        self.has_cascades = true;
        if self.late.pop_if(|last| last.sql == CASCADES_OFF.as_bytes() && last.change.is_none()).is_none() {
            self.late.push(CASCADES_ON.into());
        }
        Sql::new(table, &mut self.late).change(change, found_by(table), Expect::ItsRow)?;
        self.late.push(CASCADES_OFF.into());
        Ok(())
    }

    pub fn into_script(self, earlier: &[Arc<Footprint>]) -> Result<Script, Damage> {
        let footprint = Footprint { is_everything: self.has_cascades, ..Footprint::default() };
        let mut script =
            Script { early: Vec::new(), late: self.late, checks: self.checks, footprint, locks_gaps: self.locks_gaps };
        let must_wait = self.has_cascades || earlier.iter().any(|other| other.is_everything);
        for (name, pending) in self.tables {
            // A delete can free another key's unique value. And a server may scan a small table for it, whatever the
            // hint, and then wait on the rows of a group that must commit later.
            let deletes = pending.nets.values().any(|net| pending.deletes(net));
            let is_entangled = pending.has_statements || !pending.appended.is_empty() || deletes;
            script.locks_gaps |= self.overwrites && is_entangled;
            let rivals: Vec<_> = earlier.iter().filter(|other| other.tables.contains_key(name)).collect();
            let waits =
                must_wait || pending.has_statements || rivals.iter().any(|other| is_entangled || other.tables[name]);
            let is_taken = |key: &Key| rivals.iter().any(|other| other.keys.contains(&key.hash));
            let waits = waits || (pending.nets.len() <= FEW_ROWS && pending.nets.keys().any(is_taken));
            let is_late = |key: &Key| waits || is_taken(key);
            let (late, early): (Vec<_>, Vec<_>) = pending.nets.iter().partition(|(key, _)| is_late(key));
            pending.write(early.into_iter(), &mut script.early)?;
            pending.write(late.into_iter(), &mut script.late)?;
            Sql::new(pending.table, &mut script.late).insert(&pending.appended, Insertion::New)?;
            script.footprint.keys.extend(pending.nets.keys().map(|key| key.hash));
            script.footprint.tables.insert(name.clone(), is_entangled);
        }
        Ok(script)
    }
}

fn found_by(table: &TargetTable) -> Match {
    if table.source.key.is_empty() { Match::EveryColumn } else { Match::Key }
}

impl<'a> Pending<'a> {
    fn new(table: &'a TargetTable, overwrites: bool) -> Self {
        let seed = FixedState::default().hash_one(&table.name);
        let (nets, appended, referents, has_statements, is_sparing) = Default::default();
        Self { table, seed, nets, appended, referents, has_statements, overwrites, is_sparing }
    }

    fn may_follow_delete(&self, parent: &TargetTable, row: Row<'a>) -> bool {
        let holds_row = || !self.appended.is_empty() || self.nets.contains_key(&self.key(row));
        !(self.table.name == parent.name && holds_row()) && self.referents.are_clear_of(self.table, parent, row)
    }

    /// Only a sparing group takes the target's rows to be as the source had them.
    #[inline]
    fn note_referents(&mut self, change: RowChange<'a>) {
        self.referents.has_unknown |= !self.is_sparing;
        if !self.referents.has_unknown {
            self.referents.add(self.table, change);
        }
    }

    #[inline]
    fn add(&mut self, change: RowChange<'a>, manner: Manner, late: &mut Vec<Statement>) -> Result<(), Damage> {
        let table = self.table;
        let is_live = matches!(manner, Manner::Live { .. });
        let is_whole = change.after().is_none_or(|row| table.is_whole(row));
        // In a shared table, a key alone may be another source's row while this one's is not yet copied.
        let is_in_doubt = table.is_shared && manner == Manner::Copying;
        let is_rewritten = || change.alters(&table.source.key) || change.alters(&table.unique_columns);
        if table.upsert.is_some() && is_whole && !is_in_doubt && !(is_live && table.has_own_columns && is_rewritten()) {
            if !self.appended.is_empty() {
                self.write_in_order(late)?;
            }
            self.merge(change, manner == Manner::Snapshot);
            self.note_referents(change);
            return Ok(());
        }
        if let RowChange::Insert { after } = change
            && (manner != Manner::Snapshot || table.source.key.is_empty())
        {
            self.appended.push(after);
            self.note_referents(change);
            return Ok(());
        }

        self.write_in_order(late)?;
        let mut sql = Sql::new(table, late);
        let found_by = if is_in_doubt { Match::EveryColumn } else { found_by(table) };
        match (change.before().or(change.after()), change.after()) {
            // The row may or may not be there yet, and must be afterwards.
            (Some(before), Some(after)) if !is_live && is_whole && !table.source.key.is_empty() => {
                sql.change(RowChange::Delete { before }, found_by, Expect::Anything)?;
                sql.insert(&[after], Insertion::New)
            }
            _ => sql.change(change, found_by, if is_live { Expect::ItsRow } else { Expect::Anything }),
        }
    }

    #[inline]
    fn merge(&mut self, change: RowChange<'a>, is_from_snapshot: bool) {
        if let Some(before) = change.before() {
            self.net(before, Some(before), false).after = None;
        }
        if let Some(after) = change.after() {
            self.net(after, is_from_snapshot.then_some(after), is_from_snapshot).after = Some(after);
        }
    }

    /// `before` counts only if this is the key's first change.
    #[inline]
    fn net(&mut self, row: Row<'a>, before: Option<Row<'a>>, is_from_snapshot: bool) -> &mut Net<'a> {
        self.nets.entry(self.key(row)).or_insert(Net { before, after: None, is_from_snapshot })
    }

    #[inline]
    fn key(&self, row: Row<'a>) -> Key<'a> {
        let columns = &self.table.source.key[..];
        let mut hasher = FixedState::with_seed(self.seed).build_hasher();
        for &column in columns {
            if let Cell::Value(bytes) = row.cell(column) {
                bytes.hash(&mut hasher);
            }
        }
        Key { hash: hasher.finish(), row, columns }
    }

    fn deletes(&self, net: &Net<'_>) -> bool {
        match (net.before, net.after) {
            (Some(before), Some(after)) => RowChange::Update { before, after }.alters(&self.table.unique_columns),
            (before, after) => before.is_some() || (after.is_none() && self.overwrites),
        }
    }

    fn write<'n>(
        &self,
        nets: impl Iterator<Item = (&'n Key<'a>, &'n Net<'a>)>,
        out: &mut Vec<Statement>,
    ) -> Result<(), Damage>
    where
        'a: 'n,
    {
        let (mut deleted, mut upserted, mut found, mut inserted) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut altered, is_wide) = (Vec::new(), self.table.columns.len() >= LARGE_ROW_COLUMNS);
        for (key, net) in nets {
            let deletes = self.deletes(net);
            if let (Some(before), Some(after), false) = (net.before, net.after, deletes)
                && self.is_sparing
                && (is_wide || after.size_bytes() >= LARGE_ROW_BYTES)
            {
                altered.push((before, after));
                continue;
            }
            deleted.extend(deletes.then_some(key.row));
            let rows = match net.before {
                Some(_) if !deletes && net.is_from_snapshot && self.table.is_shared => &mut found,
                Some(_) if !deletes => &mut upserted,
                _ => &mut inserted,
            };
            rows.extend(net.after);
        }
        let mut sql = Sql::new(self.table, out);
        sql.displaces = self.overwrites;
        sql.delete(&deleted)?;
        sql.update_sparingly(altered)?;
        sql.insert(&upserted, Insertion::Upsert)?;
        sql.insert(&found, Insertion::IfMissing)?;
        sql.insert(&inserted, Insertion::New)
    }

    fn write_in_order(&mut self, late: &mut Vec<Statement>) -> Result<(), Damage> {
        self.has_statements = true;
        self.write(self.nets.iter(), late)?;
        Sql::new(self.table, late).insert(&self.appended, Insertion::New)?;
        self.nets.clear();
        self.appended.clear();
        self.referents = Referents::default();
        Ok(())
    }
}
