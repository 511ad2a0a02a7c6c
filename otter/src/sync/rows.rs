//! Decides for each run of rows whether and how it goes to the target.

use std::sync::Arc;

use cdc_change::{Cursor, Damage, RowChange, Rows, TableSchema};
use cdc_format::describe_row;
use cdc_program::{Fault, Result};
use foldhash::HashMap;

use super::{admission, session::Session, state::Phase};
use crate::{
    apply::{Failure, Group, Manner},
    target::{self, Mapping, TargetTable},
};

/// With nothing to apply, the mark is still moved this often, so that a restart has little to read again.
const UNMARKED_OFFSETS_MAX: u64 = 100_000;
const DESCRIPTION_CHARS_MAX: usize = 300;

/// By the address of the source's schema, which the entry keeps taken.
#[derive(Default)]
pub struct TargetTables(HashMap<usize, (Arc<TableSchema>, Arc<TargetTable>)>);

impl TargetTables {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn forget(&mut self, names: &[cdc_change::TableName]) {
        self.0.retain(|_, (_, table)| !names.contains(&table.name));
    }
}

/// The rows of one group, each run with the offset of its first.
#[derive(Default)]
pub struct Run<'a>(Vec<(Arc<TargetTable>, Rows<'a>, u64, Manner)>);

impl Session<'_> {
    pub(super) async fn add_rows<'a>(
        &mut self,
        run: &mut Run<'a>,
        schemas: &[Arc<TableSchema>],
        rows: Rows<'a>,
        offset: u64,
        is_snapshot: bool,
    ) -> Result<(), Failure> {
        let schema = schemas.get(rows.schema as usize).ok_or(Damage::Malformed("schema number"))?;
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
                if self.state.link.has_planned && self.sync.tables.covers(&schema.name) {
                    self.state.want(&schema.name, self.sync.rename.table(&schema.name));
                }
                return Ok(());
            }
        };
        let address = Arc::as_ptr(schema) as usize;
        let table = match self.targets.0.get(&address) {
            Some((_, table)) => table.clone(),
            None => {
                let table = Arc::new(Box::pin(self.describe(schema)).await?);
                self.targets.0.insert(address, (schema.clone(), table.clone()));
                table
            }
        };
        run.0.push((table, rows, offset, manner));
        Ok(())
    }

    async fn describe(&mut self, schema: &TableSchema) -> Result<TargetTable> {
        let name = self.sync.rename.table(&schema.name);
        let Some(create) = self.connection.create_table_sql(&name).await? else {
            let fix = format!("copy it again with `otter recopy {} --tables {}`", self.name, schema.name);
            return Err(Fault::stop(format!("{name} is gone from {}", self.connection.url), fix));
        };
        let table = self.connection.parse_table(&name, &create)?;
        target::check_writable(&mut self.connection, &name, &table).await?;
        let is_excluded = admission::exclusion(self.config, self.sync, &schema.name);
        let mapping =
            Mapping { name: name.clone(), is_excluded: &is_excluded, is_shared: self.sync.rename.merges(&schema.name) };
        TargetTable::new(
            schema.clone(),
            mapping,
            (&table, &create),
            self.cascades.to_children_of(&name),
            &self.connection.server,
        )
    }

    /// Sends the run's rows on their way, and empties it.
    pub(super) async fn submit(&mut self, run: &mut Run<'_>, end: Cursor, commits: bool) -> Result<(), Failure> {
        let runs = std::mem::take(&mut run.0);
        let mut group = Group::default();
        let is_cautious = self.marked < self.caution.until;
        for (table, rows, first, manner) in &runs {
            let is_searching = self.caution.is_searching && *first < self.caution.until;
            if !is_searching && self.skip.range(*first..first + u64::from(rows.count)).next().is_none() {
                group.add(table, rows.changes(), *manner)?;
                continue;
            }
            for (offset, change) in (*first..).zip(rows.changes()) {
                let change = change?;
                if self.skip.contains(&offset) {
                    group.add_statement(self.marks.keep_skipped(offset, &record(&table.source, change)));
                } else {
                    group.add_alone(table, change, *manner, (offset, label(&table.source, change)))?;
                }
            }
        }
        self.state.take_statements(&self.marks).into_iter().for_each(|statement| group.add_statement(statement));
        let is_overdue = commits && (self.lanes.is_open() || end.offset >= self.marked + UNMARKED_OFFSETS_MAX);
        if group.is_empty() && !is_overdue && (commits || self.lanes.is_open()) {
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

fn op_name(change: RowChange<'_>) -> &'static str {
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
fn record(schema: &TableSchema, change: RowChange<'_>) -> String {
    let [before, after] =
        [change.before(), change.after()].map(|row| row.map_or("null".into(), |row| describe_row(schema, row, false)));
    let [op, database, table] =
        [op_name(change), &schema.name.database, &schema.name.table].map(serde_json::Value::from);
    format!(r#"{{"op":{op},"db":{database},"table":{table},"before":{before},"after":{after}}}"#)
}
