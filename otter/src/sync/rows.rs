//! Decides for each run of rows whether and how it goes to the target.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering},
};

use cdc_change::{Cursor, Damage, Row, RowChange, Rows, TableSchema};
use cdc_config::Role;
use cdc_format::describe_row;
use cdc_program::{Fault, Result};
use foldhash::HashMap;

use super::{admission, session::Session, share::Share, sites, start_again, state::Phase};
use crate::{
    apply::{Failure, Group, Manner},
    target::{self, Mapping, Outlines, Screening, TargetTable, marks::NoteLane},
};

const DESCRIPTION_CHARS_MAX: usize = 300;

type Known = (Arc<TableSchema>, Arc<TargetTable>, Option<Arc<Share>>);

#[derive(Default)]
pub struct TargetTables {
    /// By the address of the source's schema, which the entry keeps taken.
    known: HashMap<usize, Known>,
    screening: Screening,
    outlines: Outlines,
}

impl TargetTables {
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn forget(&mut self, names: &[cdc_change::TableName]) {
        // What is known of a table with foreign keys, in either direction, names other tables and their columns.
        let stands_alone = |table: &TargetTable| table.references.is_empty() && table.descendants.is_empty();
        self.known.retain(|_, (_, table, _)| stands_alone(table) && !names.contains(&table.name));
        (self.screening, self.outlines) = Default::default();
    }
}

/// What brought some rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Changes,
    Snapshot,
    /// A note with a higher site's versions. They share its one offset.
    Note,
}

struct Piece<'a> {
    table: Arc<TargetTable>,
    rows: Rows<'a>,
    offset: u64,
    source: Source,
    manner: Manner,
    origin: &'a str,
    /// If the hop takes only a share: for each change, whether its row is in that before, and after.
    sides: Option<Vec<[bool; 2]>>,
}

impl<'a> Piece<'a> {
    fn offset_of(&self, index: u32) -> u64 {
        self.offset + if self.source == Source::Note { 0 } else { index.into() }
    }

    /// Each change that concerns the target, with its offset. A row that enters the share is inserted, and one that
    /// leaves it is deleted, which is no delete of the source's and so cascades to nothing.
    fn changes(&self) -> impl Iterator<Item = Result<(u64, RowChange<'a>, Manner), Damage>> {
        (0..).zip(self.rows.changes()).filter_map(|(index, change)| {
            let sides = self.sides.as_ref().map_or([true; 2], |sides| sides[index as usize]);
            let quiet =
                if matches!(self.manner, Manner::Live { .. }) { Manner::Live { cascades: false } } else { self.manner };
            let (change, manner) = match (change, sides) {
                (Err(damage), _) => return Some(Err(damage)),
                (_, [false, false]) => return None,
                (Ok(RowChange::Update { before, .. }), [true, false]) => (RowChange::Delete { before }, quiet),
                (Ok(RowChange::Update { after, .. }), [false, true]) => (RowChange::Insert { after }, quiet),
                (Ok(change), _) => (change, self.manner),
            };
            Some(Ok((self.offset_of(index), change, manner)))
        })
    }
}

/// The rows of one group.
#[derive(Default)]
pub struct Run<'a> {
    pieces: Vec<Piece<'a>>,
    /// That of the transaction being read.
    pub next_origin: &'a str,
    /// Notes to pass on to the next site down.
    pub relayed: Vec<&'a [u8]>,
}

impl Run<'_> {
    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.relayed.is_empty()
    }
}

#[inline]
pub fn schema_of<'a>(schemas: &'a [Arc<TableSchema>], rows: Rows<'_>) -> Result<&'a Arc<TableSchema>, Damage> {
    schemas.get(rows.schema as usize).ok_or(Damage::Malformed("schema number"))
}

impl Session<'_> {
    pub(super) async fn add_rows<'a>(
        &mut self,
        run: &mut Run<'a>,
        schema: &Arc<TableSchema>,
        rows: Rows<'a>,
        offset: u64,
        source: Source,
    ) -> Result<(), Failure> {
        let is_snapshot = source == Source::Snapshot;
        let manner = match self.state.table(&schema.name).map(|table| &table.phase) {
            Some(Phase::Copying { .. }) => {
                if is_snapshot {
                    Manner::Snapshot
                } else {
                    Manner::Copying
                }
            }
            Some(Phase::Live { .. } | Phase::Wanted) if is_snapshot => return Ok(()),
            Some(Phase::Live { since }) if offset < *since => return Err(self.give_up_adoption(&schema.name).await),
            Some(Phase::Live { .. }) => Manner::Live { cascades: rows.cascades },
            Some(Phase::Wanted) => return Ok(()),
            None => {
                if self.state.link.has_planned && self.takes(&schema.name) {
                    self.state.want(&schema.name, self.sync.rename.table(&schema.name));
                }
                return Ok(());
            }
        };
        let manner = if source == Source::Note { Manner::Snapshot } else { manner };
        let (table, share) = self.target_of(schema).await?;
        let sides = match share {
            Some(share) => Some(
                Box::pin(share.sides(&mut self.connection, &table, rows))
                    .await
                    .map_err(|failure| Failure { offset: Some(offset), ..failure })?,
            ),
            None => None,
        };
        if is_snapshot {
            self.copied.fetch_add(rows.count.into(), Ordering::Relaxed);
        }
        let origin = if source == Source::Changes { run.next_origin } else { "" };
        run.pieces.push(Piece { table, rows, offset, source, manner, origin, sides });
        Ok(())
    }

    #[inline]
    async fn target_of(&mut self, schema: &Arc<TableSchema>) -> Result<(Arc<TargetTable>, Option<Arc<Share>>)> {
        let address = Arc::as_ptr(schema) as usize;
        if let Some((_, table, share)) = self.targets.known.get(&address) {
            return Ok((table.clone(), share.clone()));
        }
        let table = Arc::new(Box::pin(self.describe(schema)).await?);
        let share = Box::pin(self.share_of(&table)).await?.map(Arc::new);
        self.targets.known.insert(address, (schema.clone(), table.clone(), share.clone()));
        Ok((table, share))
    }

    async fn describe(&mut self, schema: &TableSchema) -> Result<TargetTable> {
        let name = self.sync.rename.table(&schema.name);
        let create = match self.sync.role {
            Role::Down => self.connection.create_table_sql(&name).await?,
            _ => self.targets.outlines.create_table_sql(&mut self.connection, &name).await?,
        };
        let Some(create) = create else {
            let recopy = format!("copy it again with `otter recopy {} --tables {}`", self.name, schema.name);
            let fix = if self.sync.is_move { start_again(self.sync) } else { recopy };
            return Err(Fault::stop(format!("{name} is gone from {}", self.connection.url), fix));
        };
        let table = self.connection.parse_table(&name, &create)?;
        self.targets.screening.check(&mut self.connection, &name, &table).await?;
        if self.sync.role == Role::Down {
            self.check_site_table(schema, &table).await?;
        }
        let is_shared = self.sync.rename.merges(&schema.name) || self.sync.is_move;
        let is_excluded = admission::exclusion(self.config, self.sync, &schema.name);
        let mapping = Mapping { name: name.clone(), is_excluded: &is_excluded, is_shared };
        TargetTable::new(schema.clone(), mapping, (&table, &create), &self.cascades, &self.connection.server)
    }

    /// Sends the run's rows on their way, and empties it.
    pub(super) async fn submit(&mut self, run: &mut Run<'_>, end: Cursor, commits: bool) -> Result<(), Failure> {
        let (pieces, is_down) = (std::mem::take(&mut run.pieces), self.sync.role == Role::Down);
        let is_cautious = self.marked < self.caution.until;
        let mut group = match () {
            () if is_down => Group::overwriting(),
            () if is_cautious => Group::default(),
            () => Group::sparing(),
        };
        group.origin = sole_origin(pieces.iter().map(|piece| piece.origin));
        for piece @ Piece { table, rows, offset: first, .. } in &pieces {
            let is_searching = self.caution.is_searching && *first < self.caution.until;
            let skips = self.skip.range(*first..=piece.offset_of(rows.count.saturating_sub(1))).next().is_some();
            if !is_searching && !skips && !is_down && piece.sides.is_none() {
                group.add(table, rows.changes(), piece.manner)?;
                continue;
            }
            for change in piece.changes() {
                let (offset, change, manner) = change?;
                if skips && self.skip.contains(&offset) {
                    group.add_statement(self.marks.keep_skipped(offset, &record(&table.source, change)));
                    continue;
                }
                let is_whole = if is_down { sites::check_whole(table, change, self.name) } else { Ok(()) };
                is_whole.map_err(|fault| Failure { offset: Some(offset), ..fault.into() })?;
                match is_searching {
                    true => group.add_alone(table, change, manner, (offset, label(&table.source, change)))?,
                    false => group.add(table, [Ok(change)].into_iter(), manner)?,
                }
            }
        }
        if is_down {
            let written: BTreeSet<_> = pieces.iter().map(|piece| &piece.table.name).collect();
            written.into_iter().for_each(|name| group.add_check(target::check_no_trigger(name)));
        }
        if is_down && self.sync.onward().is_some() {
            let written = pieces.iter().filter(|piece| piece.source != Source::Snapshot);
            let notes = sites::touches(written.map(|piece| (&*piece.table, piece.rows)))?;
            for note in notes.iter().map(Vec::as_slice).chain(run.relayed.drain(..)) {
                group.add_statement(self.marks.note(NoteLane::Transaction, note));
            }
        }
        self.state.take_statements(&self.marks).into_iter().for_each(|statement| group.add_statement(statement));
        let opens_or_closes = if commits { self.lanes.is_open() } else { !self.lanes.is_open() && !self.is_echo };
        if group.is_empty() && !opens_or_closes {
            return Ok(());
        }
        self.lanes.submit(group, end, commits).await?;
        self.marked = end.offset;
        if is_cautious {
            self.lanes.land_all().await?;
        }
        Ok(())
    }
}

/// The site where all of some changes were first written, if there is one.
pub fn sole_origin<'a>(mut origins: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    origins.next().filter(|first| !first.is_empty() && origins.all(|origin| origin == *first))
}

/// The row before a change and the row after it, or one of them if they have one key.
#[inline]
pub fn keyed_rows<'a>(change: RowChange<'a>, key: &[usize]) -> impl Iterator<Item = Row<'a>> + use<'a> {
    change.before().into_iter().chain(change.after().filter(|_| change.before().is_none() || change.alters(key)))
}

pub fn op_name(change: RowChange<'_>) -> &'static str {
    match change {
        RowChange::Insert { .. } => "insert",
        RowChange::Update { .. } => "update",
        RowChange::Delete { .. } => "delete",
    }
}

fn label(schema: &TableSchema, change: RowChange<'_>) -> String {
    let row = change.before().or(change.after()).map(|row| describe_row(schema, row, true)).unwrap_or_default();
    format!(
        "the {} of {} {}",
        op_name(change),
        schema.name,
        row.chars().take(DESCRIPTION_CHARS_MAX).collect::<String>()
    )
}

/// The whole change, as the native format has it.
pub fn record(schema: &TableSchema, change: RowChange<'_>) -> String {
    let [before, after] =
        [change.before(), change.after()].map(|row| row.map_or("null".into(), |row| describe_row(schema, row, false)));
    let [op, database, table] =
        [op_name(change), &schema.name.database, &schema.name.table].map(serde_json::Value::from);
    format!(r#"{{"op":{op},"db":{database},"table":{table},"before":{before},"after":{after}}}"#)
}
