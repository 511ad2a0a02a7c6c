//! One run of a sync, from reading its mark to its first fault.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::{Arc, atomic::AtomicU64},
};

use cdc_change::{Cursor, Entry, SchemaCache, SnapshotStep, TableName, TableSchema};
use cdc_config::{Config, Hop, Role};
use cdc_link::{Controls, FromConsumer, Report, SnapshotRequest};
use cdc_mysql::Connection;
use cdc_program::{Fault, Result};

use super::{
    BrokerLink, Caution,
    intake::{Intake, Stretch, Turn},
    lost_place_fix,
    rows::{Run, Source, TargetTables, schema_of},
    sites, start_again, start_stream,
    state::{State, TableState},
};
use crate::{
    apply::{Failure, Lanes, Statement, run_transaction},
    target::{self, Cascades, marks::Marks},
};

pub struct Session<'a> {
    pub config: &'a Config,
    pub name: &'a str,
    pub sync: &'a Hop,
    /// The link whose transactions in the topic came from the target, if there is one.
    reverse: Option<String>,
    /// Whether it wrote the transaction being read. For a reshard: whether any reshard did.
    pub is_echo: bool,
    pub has_checked_counters: bool,
    /// Counts the rows of snapshots.
    pub copied: Arc<AtomicU64>,
    link: &'a mut BrokerLink,
    pub skip: BTreeSet<u64>,
    pub caution: Caution,
    /// For everything but rows.
    pub connection: Connection,
    pub marks: Marks,
    pub state: State,
    pub lanes: Lanes,
    pub cascades: Cascades,
    pub targets: TargetTables,
    pub small_tables: BTreeSet<TableName>,
    intake: Intake,
    pub schemas: SchemaCache<TableSchema>,
    /// The offset of the newest mark that is written or on its way.
    pub marked: u64,
    /// The offset that the broker was last told.
    reported: u64,
    applied: cdc_monitor::Gauge,
}

impl<'a> Session<'a> {
    pub async fn open(
        config: &'a Config,
        sync: &'a Hop,
        link: &'a mut BrokerLink,
        controls: &Controls,
        caution: Caution,
    ) -> Result<Self, Failure> {
        let name = &sync.sync;
        let mut connection = target::connect_to_primary(&config.server(&sync.to)?.urls).await?;
        let (marks, mut cursor) = Marks::take_over(&mut connection, sync).await?;
        let mut state = State::read(marks.load_state(&mut connection).await?)?;

        if state.link.is_retired {
            return Err(super::retired().into());
        }

        let recopy = controls.recopy.as_ref().filter(|recopy| state.link.last_recopy != Some(recopy.id));
        if sync.role == Role::Down {
            let anew = recopy.filter(|recopy| recopy.tables.is_none()).map(|recopy| recopy.id);
            Box::pin(sites::clear_descent(config, sync, &state.link, anew)).await?;
        }
        let is_gone =
            |name: &TableName, table: &TableState| !sync.tables.covers(name) || sync.rename.table(name) != table.target;
        state.link.needs_listing |= state.link.tables != sync.tables || !state.names(is_gone).is_empty();
        state.link.tables = sync.tables.clone();
        if let Some(recopy) = recopy {
            let is_named = |name: &TableName| recopy.tables.as_ref().is_none_or(|tables| tables.covers(name));
            for name in state.names(|name, table| is_named(name) && !is_gone(name, table)) {
                state.want(&name, sync.rename.table(&name));
            }
            (state.link.last_recopy, state.link.needs_listing, state.link.snapshot) = (Some(recopy.id), true, None);
            if recopy.tables.is_none() {
                (cursor, state.link.has_planned, state.link.ddl) = (None, false, None);
                let statements = [marks.forget_cursor()].into_iter().chain(state.take_statements(&marks)).collect();
                run_transaction(&mut connection, &marks, None, statements).await?;
            }
        }

        let start = start_stream(link, cursor, &lost_place_fix(sync)).await?;
        tracing::info!("{sync}: applying to {} from offset {}", connection.url, start.offset);
        let lanes = Lanes::new(connection.url.clone(), marks.clone(), sync.connections);
        let mut session = Self {
            cascades: Cascades::load(&mut connection).await?,
            lanes: if sync.role == Role::Down { lanes.brief() } else { lanes },
            reverse: sync.reverse().map(|hop| hop.name),
            is_echo: false,
            has_checked_counters: false,
            copied: Arc::default(),
            targets: TargetTables::default(),
            small_tables: BTreeSet::new(),
            intake: Intake::new(sync, start),
            schemas: SchemaCache::default(),
            skip: controls.skip.clone(),
            marked: start.offset,
            reported: start.offset,
            applied: super::applied_gauge(sync),
            config,
            name,
            sync,
            link,
            caution,
            connection,
            marks,
            state,
        };
        session.leave_out(is_gone)?;
        session.ask_for_snapshot();
        if cursor.is_none() || session.state.has_changes() {
            session.commit(start, Vec::new()).await?;
        }
        session.report(start);
        Ok(session)
    }

    pub async fn follow(&mut self) -> Result<Infallible, Failure> {
        loop {
            match self.intake.turn(self.link, &mut self.lanes).await? {
                Turn::Apply(stretch) => self.apply(&stretch).await?,
                Turn::Upkeep => {
                    self.targets.clear();
                    self.connection.execute("DO 0").await?;
                }
                Turn::Idle { has_read_much: true } if self.marked < self.intake.next.offset => {
                    self.commit(self.intake.next, Vec::new()).await?
                }
                Turn::Idle { .. } | Turn::Look => {}
            }
            let committed = self.lanes.take_committed();
            committed.into_iter().for_each(|cursor| self.link.send(&FromConsumer::Hold(cursor)));
            if self.lanes.is_idle() && self.needs_snapshot() {
                self.commit(self.intake.next, Vec::new()).await?;
            }
            // With nothing under way, all that was taken in is settled, though it may have held nothing for this sync.
            if let Some(cursor) = if self.lanes.is_idle() { Some(self.intake.next) } else { committed } {
                self.report(cursor);
            }
        }
    }

    async fn apply(&mut self, stretch: &Stretch) -> Result<(), Failure> {
        let (mut run, mut quiet_until) = (Run::default(), None);
        self.small_tables = if self.state.link.snapshot.is_some() { stretch.tables_ending() } else { BTreeSet::new() };
        for batch in &stretch.batches {
            let (header, mut schemas) = (batch.header(), Vec::new());
            for entry in stretch.entries(batch) {
                let (offset, entry) = entry?;
                let end = offset + entry.offsets();
                match entry {
                    Entry::Schema(encoded) => schemas.push(self.schemas.get(encoded, |schema| schema)?),
                    Entry::Begin(transaction) => {
                        self.is_echo = self.reverse.as_deref() == Some(transaction.link)
                            || (self.sync.is_move && cdc_shard::is_housekeeping(transaction.link));
                        run.next_origin = transaction.origin;
                        quiet_until = (run.is_empty() && self.lanes.is_idle()).then(|| header.cursor_at(offset));
                    }
                    Entry::Commit if self.caution.is_searching && offset <= self.caution.until => {
                        self.submit(&mut run, header.cursor_at(offset), true).await?;
                    }
                    Entry::Mark { note, .. } if self.reverse.is_some() && !note.is_empty() => {
                        Box::pin(self.heed(note, &mut run, header, offset)).await?
                    }
                    Entry::Commit | Entry::Mark { .. } => {}
                    Entry::Rows(_) if self.is_echo => {}
                    Entry::Rows(rows) => {
                        let schema = schema_of(&schemas, rows)?;
                        // If these rows fail, the lag counts from them, and not from a mark that may be much older.
                        if let Some(cursor) = quiet_until.take_if(|_| self.state.is_live(&schema.name)) {
                            self.report_if_later(cursor);
                        }
                        self.add_rows(&mut run, schema, rows, offset, Source::Changes).await?
                    }
                    Entry::Snapshot(id, _)
                        if self.state.link.snapshot.as_ref().is_none_or(|request| request.id != id) => {}
                    Entry::Snapshot(_, SnapshotStep::Rows(rows)) => {
                        self.add_rows(&mut run, schema_of(&schemas, rows)?, rows, offset, Source::Snapshot).await?
                    }
                    Entry::Ddl(ddl) if !self.state.link.has_planned || !ddl.effect.is_covered_by(&self.sync.tables) => {
                    }
                    // The rest cannot share a transaction with rows.
                    entry => {
                        self.drain(&mut run, header.cursor_at(offset)).await?;
                        self.report_if_later(header.cursor_at(offset));
                        Box::pin(self.apply_alone(entry, offset, header.cursor_at(end))).await?;
                        self.report(header.cursor_at(end));
                    }
                }
            }
        }
        self.submit(&mut run, stretch.end, stretch.ends_in_gap).await
    }

    /// Commits the run and all before it.
    pub(super) async fn drain(&mut self, run: &mut Run<'_>, end: Cursor) -> Result<(), Failure> {
        self.submit(run, end, true).await?;
        self.lanes.land_all().await?;
        self.lanes.take_committed();
        Ok(())
    }

    async fn apply_alone(&mut self, entry: Entry<'_>, offset: u64, end: Cursor) -> Result<(), Failure> {
        let is_skipped = self.skip.contains(&offset);
        let at_fault = |failure: Failure| Failure { offset: Some(offset), ..failure };
        let skipped = match entry {
            Entry::Ddl(ddl) if is_skipped => serde_json::json!({"op": "ddl", "db": ddl.database, "sql": ddl.text()}),
            Entry::Ddl(ddl) if self.sync.is_move => return Ok(self.refuse_ddl(&ddl)?),
            Entry::Ddl(ddl) => return self.change_schema(&ddl, offset, end).await.map_err(at_fault),
            Entry::Gap(gap) if is_skipped => serde_json::json!({"op": "gap", "reason": gap}),
            Entry::Gap(_) if !self.state.link.has_planned => return Ok(()),
            Entry::Gap(gap) => return Err(at_fault(Fault::stop(gap, start_again(self.sync)).into())),
            Entry::Captures(captured) => {
                self.leave_out(|name, _| !captured.covers(name))?;
                self.state.link.needs_listing |= self.state.link.has_planned;
                return self.commit(end, Vec::new()).await;
            }
            Entry::Snapshot(_, SnapshotStep::TableBegin { table, .. }) if self.sync.is_move => {
                return self.begin_share(&table, end).await;
            }
            Entry::Snapshot(_, step) => return self.copy(step, end).await,
            Entry::Schema(_) | Entry::Begin(_) | Entry::Rows(_) | Entry::Commit | Entry::Mark { .. } => {
                unreachable!("these go with rows")
            }
        };
        // The operator may have done by hand what the event was to do.
        self.targets.clear();
        self.cascades = Cascades::load(&mut self.connection).await?;
        self.commit(end, vec![self.marks.keep_skipped(offset, &skipped.to_string())]).await
    }

    fn needs_snapshot(&self) -> bool {
        self.state.link.snapshot.is_none() && (self.state.link.needs_listing || self.state.unfinished() > 0)
    }

    /// Commits the state with a mark at `end`, and asks for a snapshot if one is due. No lane may be busy.
    pub async fn commit(&mut self, end: Cursor, statements: Vec<Statement>) -> Result<(), Failure> {
        let asks = self.needs_snapshot();
        if asks {
            if self.sync.role == Role::Down {
                Box::pin(self.announce_copies()).await?;
            }
            // A slice goes by the target's names.
            let slices = self.sync.slice.iter().filter(|_| self.sync.rename.keeps_table_names()).cloned().collect();
            let (tables, except) = (self.sync.tables.clone(), self.state.names(|_, table| table.is_live()));
            self.state.link.snapshot =
                Some(SnapshotRequest { id: sites::snapshot_id(self.sync), tables, except, slices });
            self.state.link.needs_listing = false;
        }
        self.save(Some(end), statements).await?;
        self.marked = end.offset;
        self.link.send(&FromConsumer::Hold(end));
        if asks {
            self.ask_for_snapshot();
        }
        Ok(())
    }

    /// Asking again for the same one is harmless.
    fn ask_for_snapshot(&self) {
        self.state.link.snapshot.iter().for_each(|request| self.link.send(&FromConsumer::Snapshot(request.clone())));
    }

    /// Commits the state. With no cursor, the mark stays where it is.
    pub async fn save(&mut self, end: Option<Cursor>, mut statements: Vec<Statement>) -> Result<(), Failure> {
        statements.extend(self.state.take_statements(&self.marks));
        run_transaction(&mut self.connection, &self.marks, end, statements).await
    }

    fn report_if_later(&mut self, cursor: Cursor) {
        if cursor.offset > self.reported {
            self.report(cursor);
        }
    }

    fn report(&mut self, cursor: Cursor) {
        self.reported = cursor.offset;
        let report = match self.state.link.snapshot.is_some() || self.needs_snapshot() {
            true => Report::Copying { tables_left: self.state.unfinished() },
            false => Report::Following,
        };
        self.applied.set(cursor.offset as f64);
        self.link.send(&FromConsumer::Progress(Some(cursor), report));
    }
}
