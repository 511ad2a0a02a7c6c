//! One subscription's snapshot: how far it has come, and what to read next.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use cdc_change::{DdlEffect, RowChange, SnapshotId, StateChange, TableName};
use cdc_ddl::{Catalog, Table};
use cdc_link::SnapshotRequest;
use cdc_mysql::quote;
use cdc_program::Result;
use cdc_shard::Spread;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{order, read::Read, select::Chunk};
use crate::{
    capture::unreadable_state,
    schema::{History, Unbound},
    transaction::Piece,
};

pub const KEY: &str = "snapshot/";
/// A snapshot runs this far ahead of its subscriber.
const UNACKNOWLEDGED_BYTES_MAX: usize = 32 << 20;
const CHUNK_BYTES: usize = 1 << 20;
const CHUNK_ROWS_FIRST: u32 = 1000;
const CHUNK_ROWS_MAX: u32 = 20_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Unplanned,
    /// The table has not begun. `whole` rules out chunks.
    Before {
        whole: bool,
    },
    /// `after` is the last row's key, as a packed row.
    Chunks {
        after: Option<Vec<u8>>,
    },
    Finished,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Progress {
    /// An index into the plan.
    table: usize,
    stage: Stage,
}

pub struct Job {
    request: SnapshotRequest,
    /// It is stored apart from the progress, which changes with every chunk.
    plan: Vec<TableName>,
    progress: Progress,
    unsaved: [bool; 2],
    is_reported: bool,
    chunk_rows: u32,
    /// The end offset and the size of what the subscriber has not acknowledged.
    sent: VecDeque<(u64, usize)>,
    pub upsets: u32,
    pub not_before: Instant,
}

impl Job {
    pub fn restore(request: SnapshotRequest, stored: &mut BTreeMap<String, String>) -> Result<Self> {
        let mut job = Self {
            request,
            plan: Vec::new(),
            progress: Progress::default(),
            unsaved: [false; 2],
            is_reported: false,
            chunk_rows: CHUNK_ROWS_FIRST,
            sent: VecDeque::new(),
            upsets: 0,
            not_before: Instant::now(),
        };
        if let [Some(plan), Some(progress)] = job.keys().map(|key| stored.remove(&key)) {
            job.plan = serde_json::from_str(&plan).map_err(unreadable_state)?;
            job.progress = serde_json::from_str(&progress).map_err(unreadable_state)?;
        }
        Ok(job)
    }

    pub fn id(&self) -> SnapshotId {
        self.request.id
    }

    pub fn excepted(&self) -> &[TableName] {
        &self.request.except
    }

    /// Whether the request's slices have any of this table's rows.
    pub fn wants(&self, name: &TableName) -> bool {
        self.request.slices.iter().all(|slice| match slice.layout.spread(&name.table) {
            Some(Spread::ByKey(_)) => true,
            spread => spread.is_some() && slice.has_copies,
        })
    }

    /// Which of a table's rows are asked for, as SQL.
    fn filter(&self, name: &TableName, table: &Table) -> Result<String, Unbound> {
        let schema = table.schema(name);
        self.request.slices.iter().try_fold("TRUE".to_owned(), |filter, slice| {
            let condition = slice.condition(&schema, quote).ok_or_else(|| match slice.layout.spread(&name.table) {
                Some(Spread::ByKey(key)) => Unbound::LacksShardKey(name.clone(), key.column.clone()),
                _ => unreachable!("only a shard key can be missing"),
            });
            Ok(format!("{filter} AND {}", condition?))
        })
    }

    pub fn keys(&self) -> [String; 2] {
        ["plan", "progress"].map(|part| format!("{KEY}{}/{part}", self.id()))
    }

    pub fn take_changes(&mut self) -> Vec<StateChange> {
        let unsaved = std::mem::take(&mut self.unsaved);
        let values = [
            unsaved[0].then(|| serde_json::to_string(&self.plan)),
            unsaved[1].then(|| serde_json::to_string(&self.progress)),
        ];
        let change = |(key, value): (String, Option<serde_json::Result<String>>)| Some((key, value?.ok()));
        if unsaved == [false; 2] {
            Vec::new()
        } else {
            self.keys().into_iter().zip(values).filter_map(change).collect()
        }
    }

    pub fn acknowledge(&mut self, offset: u64) {
        while self.sent.pop_front_if(|(end, _)| *end <= offset).is_some() {}
    }

    pub fn can_go_on(&self) -> bool {
        let unacknowledged: usize = self.sent.iter().map(|(_, bytes)| bytes).sum();
        !self.is_reported && unacknowledged < UNACKNOWLEDGED_BYTES_MAX && self.not_before <= Instant::now()
    }

    pub fn set_stage(&mut self, stage: Stage) {
        (self.progress.stage, self.unsaved[1]) = (stage, true);
    }

    pub fn plan(&mut self, tables: Vec<TableName>) {
        (self.plan, self.unsaved[0]) = (tables, true);
        self.set_stage(Stage::Before { whole: false });
    }

    /// Moves past the current table, and past those of `done` that follow it.
    pub fn pass(&mut self, done: &[TableName]) {
        let rest = &self.plan[self.progress.table + 1..];
        self.progress.table += 1 + rest.iter().take_while(|table| done.contains(table)).count();
        self.chunk_rows = CHUNK_ROWS_FIRST;
        self.set_stage(Stage::Before { whole: false });
    }

    /// True if its end is yet to be published.
    pub fn finish(&mut self) -> bool {
        (self.is_reported, self.progress.table) = (true, self.plan.len());
        let is_new = self.progress.stage != Stage::Finished;
        self.set_stage(Stage::Finished);
        is_new
    }

    pub fn note_sent(&mut self, bytes: usize, end_offset: u64) {
        self.sent.push_back((end_offset, bytes));
    }

    pub fn note_chunk(&mut self, chunk: &Chunk, end_offset: u64) {
        self.note_sent(chunk.bytes.len(), end_offset);
        let row_bytes = (chunk.bytes.len() / chunk.count.max(1) as usize).max(1);
        self.chunk_rows = ((CHUNK_BYTES / row_bytes) as u32).clamp(1, CHUNK_ROWS_MAX);
        self.set_stage(Stage::Chunks { after: Some(chunk.last_key.clone()) });
    }

    /// True if the change makes the current table begin again.
    pub fn observe(&mut self, piece: &Piece<'_>, catalog: &Catalog) -> bool {
        let unfinished = self.plan.get(self.progress.table..).unwrap_or_default();
        let Some(current) = unfinished.first() else { return false };
        match piece {
            Piece::Rows(table, rows) => {
                // Such a row may move from a part not yet sent to one that is, and its change lacks columns.
                let moves_in_part = |change: RowChange| {
                    change.alters(&table.schema.key)
                        && !change.after().is_some_and(|row| row.is_whole() && !table.schema.has_edits(row))
                };
                // So may one that a cascade moves, and it has no change at all.
                let restarts = matches!(self.progress.stage, Stage::Chunks { .. })
                    && ((table.schema.name == *current && rows.changes().flatten().any(moves_in_part))
                        || order::moves_rows_of(current, catalog, &table.schema, rows));
                if restarts {
                    self.set_stage(Stage::Before { whole: true });
                }
                restarts
            }
            Piece::Ddl(ddl) => {
                let (restarts, touched) = (ddl.effect.touches(current), ddl.effect.tables());
                let has_parents = touched.iter().any(|table| !order::cascades_to(table, catalog).is_empty());
                let moves_rows = touched.len() > 1 && !matches!(ddl.effect, DdlEffect::DropTables(_));
                // Rows that were not yet sent are now under another name.
                if moves_rows && unfinished.iter().any(|table| touched.contains(&table)) {
                    let is_new = |table: &&TableName| self.request.tables.covers(table) && !unfinished.contains(table);
                    let new: Vec<_> = touched.into_iter().filter(is_new).cloned().collect();
                    self.plan.extend(new);
                    self.unsaved[0] = true;
                }
                let restarts = (has_parents && self.put_parents_first(catalog)) || restarts;
                if restarts {
                    self.set_stage(Stage::Before { whole: false });
                }
                restarts
            }
        }
    }

    /// A new cascading key puts its child after its parent, even if the child was sent. True if another table is next.
    fn put_parents_first(&mut self, catalog: &Catalog) -> bool {
        let unfinished = self.plan.split_off(self.progress.table);
        let waiting: BTreeSet<_> = unfinished.iter().collect();
        let is_sent = |table: &&TableName| self.request.tables.covers(table) && !waiting.contains(table);
        let sent: Vec<_> = catalog.tables.keys().filter(is_sent).cloned().collect();
        self.plan.extend(order::parents_first([&unfinished[..], &sent].concat(), &sent, catalog));
        self.unsaved[0] = true;
        self.plan.get(self.progress.table) != unfinished.first()
    }

    pub fn reads_in_chunks(&self, name: &TableName, history: &History) -> bool {
        let Some(table) = history.catalog.tables.get(name) else { return true };
        // The server cannot walk a key of prefixes or of hashes in order.
        self.progress.stage != Stage::Before { whole: true }
            && table.key_index().is_some_and(|index| !index.has_prefix && !index.hashed)
            && order::ring(name, &history.catalog).is_empty()
    }

    /// `None` once every table is sent.
    pub fn next_read(&self, history: &History) -> Result<Option<Read>, Unbound> {
        let known = &history.catalog.tables;
        if self.progress.stage == Stage::Unplanned {
            let (tables, scope) = (self.request.tables.clone(), history.scope.clone());
            return Ok(Some(Read::Listing { tables, scope, known: known.keys().cloned().collect() }));
        }
        let Some(name) = self.plan.get(self.progress.table) else { return Ok(None) };
        let Some(table) = known.get(name).filter(|_| history.scope.covers(name)) else {
            return Ok(Some(Read::Definition(name.clone())));
        };
        Ok(Some(match &self.progress.stage {
            Stage::Chunks { after } => {
                let captured = Arc::new(history.captured(name, table)?);
                let filter = self.filter(name, table)?;
                Read::Chunk {
                    captured,
                    filter,
                    table: Box::new(table.clone()),
                    after: after.clone(),
                    rows: self.chunk_rows,
                }
            }
            _ if self.reads_in_chunks(name, history) => {
                history.captured(name, table).and(self.filter(name, table)).map(|_| Read::Definition(name.clone()))?
            }
            _ => {
                let mut names = order::ring(name, &history.catalog);
                names.retain(|other| other != name && self.request.tables.covers(other) && history.scope.covers(other));
                let view = |name: &TableName| {
                    Ok((history.captured(name, &known[name])?, known[name].clone(), self.filter(name, &known[name])?))
                };
                Read::View([name].into_iter().chain(&names).map(view).collect::<Result<_, Unbound>>()?)
            }
        }))
    }
}
