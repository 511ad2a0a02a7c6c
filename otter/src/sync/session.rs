//! One run of a sync, from reading its mark to its first fault.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use cdc_change::{Cursor, Entry, SchemaCache, SnapshotStep, TableName, TableSchema};
use cdc_config::{Config, Sync};
use cdc_link::{Controls, Frame, FromConsumer, Report, SnapshotRequest, ToConsumer};
use cdc_mysql::Connection;
use cdc_program::{Fault, Result};
use tokio::time::Instant;

use super::{
    BrokerLink, Caution,
    intake::{Intake, Stretch},
    rows::{Run, TargetTables},
    state::{State, TableState},
};
use crate::{
    apply::{Failure, Lanes, Statement, run_transaction},
    target::{self, Cascades, marks::Marks},
};

/// Well within the `wait_timeout` of otter's connections.
const REST_AFTER: Duration = Duration::from_secs(60);

pub struct Session<'a> {
    pub config: &'a Config,
    pub name: &'a str,
    pub sync: &'a Sync,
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
    schemas: SchemaCache<TableSchema>,
    /// The offset of the newest mark that is written or on its way.
    pub marked: u64,
    applied_us: i64,
}

impl<'a> Session<'a> {
    pub async fn open(
        config: &'a Config,
        name: &'a str,
        link: &'a mut BrokerLink,
        controls: &Controls,
        caution: Caution,
    ) -> Result<Self, Failure> {
        let sync = config.sync(name)?;
        let mut connection = target::connect_to_primary(&config.server(&sync.to)?.urls).await?;
        let (marks, mut cursor) = Marks::take_over(&mut connection, name, sync.connections).await?;
        let mut state = State::read(marks.load_state(&mut connection).await?)?;

        let is_gone =
            |name: &TableName, table: &TableState| !sync.tables.covers(name) || sync.rename.table(name) != table.target;
        state.link.needs_listing |= state.link.tables != sync.tables || !state.names(is_gone).is_empty();
        state.link.tables = sync.tables.clone();
        if let Some(recopy) = controls.recopy.as_ref().filter(|recopy| state.link.last_recopy != Some(recopy.id)) {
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

        link.send(&FromConsumer::Start(cursor));
        let Frame::Message(ToConsumer::Started(start)) = receive(link.receive().await?, name)? else {
            return Err(Fault::retry(
                "the broker did not start the stream",
                "run the same release of otter and eromanga",
            )
            .into());
        };
        tracing::info!("sync `{name}`: applying to {} from offset {}", connection.url, start.offset);
        let mut session = Self {
            cascades: Cascades::load(&mut connection).await?,
            lanes: Lanes::new(connection.url.clone(), marks.clone(), sync.connections),
            targets: TargetTables::default(),
            small_tables: BTreeSet::new(),
            intake: Intake::new(start),
            schemas: SchemaCache::default(),
            skip: controls.skip.clone(),
            marked: start.offset,
            applied_us: 0,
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
        let mut rest_at = Instant::now() + REST_AFTER;
        loop {
            while !self.intake.is_full()
                && let Some(frame) = self.link.try_receive()?
            {
                self.take(frame)?;
            }
            // While every lane is busy, the next group grows.
            if self.intake.is_ready() && (self.lanes.has_room() || self.lanes.is_open()) {
                let stretch = self.intake.take();
                self.apply(&stretch).await?;
            } else {
                tokio::select! {
                    biased;
                    landed = self.lanes.land() => landed?,
                    frame = self.link.receive(), if !self.intake.is_full() => self.take(frame?)?,
                    () = tokio::time::sleep_until(rest_at) => {
                        rest_at = Instant::now() + REST_AFTER;
                        self.lanes.rest();
                        self.connection.execute("DO 0").await?;
                    }
                }
            }
            let committed = self.lanes.take_committed();
            if self.lanes.is_idle() && self.needs_snapshot() {
                self.commit(self.intake.next, Vec::new()).await?;
            }
            // With nothing under way, all that was taken in is settled, though it may have held nothing for this sync.
            if let Some(cursor) = if self.lanes.is_idle() { Some(self.intake.next) } else { committed } {
                self.report(cursor);
            }
        }
    }

    fn take(&mut self, frame: Frame<ToConsumer>) -> Result<(), Failure> {
        if let Frame::Batch(batch) = receive(frame, self.name)? {
            self.intake.add(batch)?;
        }
        Ok(())
    }

    async fn apply(&mut self, stretch: &Stretch) -> Result<(), Failure> {
        let mut run = Run::default();
        self.small_tables = if self.state.link.snapshot.is_some() { stretch.tables_ending() } else { BTreeSet::new() };
        for batch in &stretch.batches {
            let (header, mut schemas) = (batch.header(), Vec::new());
            for entry in batch.entries() {
                let (offset, entry) = entry?;
                let end = offset + entry.offsets();
                match entry {
                    Entry::Schema(encoded) => schemas.push(self.schemas.get(encoded, |schema| schema)?),
                    _ if end <= stretch.start || offset > stretch.end.offset => {}
                    Entry::Commit if self.caution.is_searching && offset <= self.caution.until => {
                        self.submit(&mut run, header.cursor_at(offset), true).await?;
                    }
                    Entry::Begin(_) | Entry::Commit | Entry::Mark { .. } => {}
                    _ if offset == stretch.end.offset => {}
                    Entry::Rows(rows) => self.add_rows(&mut run, &schemas, rows, offset, false).await?,
                    Entry::Snapshot(id, _)
                        if self.state.link.snapshot.as_ref().is_none_or(|request| request.id != id) => {}
                    Entry::Snapshot(_, SnapshotStep::Rows(rows)) => {
                        self.add_rows(&mut run, &schemas, rows, offset, true).await?
                    }
                    Entry::Ddl(ddl) if !self.state.link.has_planned || !ddl.effect.is_covered_by(&self.sync.tables) => {
                    }
                    // The rest cannot share a transaction with rows.
                    entry => {
                        self.submit(&mut run, header.cursor_at(offset), true).await?;
                        self.lanes.land_all().await?;
                        self.lanes.take_committed();
                        Box::pin(self.apply_alone(entry, offset, header.cursor_at(end))).await?;
                        self.report(header.cursor_at(end));
                    }
                }
            }
            self.applied_us = header.time_us;
        }
        self.submit(&mut run, stretch.end, stretch.ends_in_gap).await
    }

    async fn apply_alone(&mut self, entry: Entry<'_>, offset: u64, end: Cursor) -> Result<(), Failure> {
        let is_skipped = self.skip.contains(&offset);
        let at_fault = |failure: Failure| Failure { offset: Some(offset), ..failure };
        let skipped = match entry {
            Entry::Ddl(ddl) if is_skipped => serde_json::json!({"op": "ddl", "db": ddl.database, "sql": ddl.text()}),
            Entry::Ddl(ddl) => return self.change_schema(&ddl, offset, end).await.map_err(at_fault),
            Entry::Gap(gap) if is_skipped => serde_json::json!({"op": "gap", "reason": gap}),
            Entry::Gap(_) if !self.state.link.has_planned => return Ok(()),
            Entry::Gap(gap) => {
                return Err(at_fault(
                    Fault::stop(gap, format!("copy every table again with `otter recopy {}`", self.name)).into(),
                ));
            }
            Entry::Captures(captured) => {
                self.leave_out(|name, _| !captured.covers(name))?;
                self.state.link.needs_listing |= self.state.link.has_planned;
                return self.commit(end, Vec::new()).await;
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
            let (tables, except) = (self.sync.tables.clone(), self.state.names(|_, table| table.is_live()));
            self.state.link.snapshot = Some(SnapshotRequest { id: fastrand::u64(..), tables, except });
            self.state.link.needs_listing = false;
        }
        self.save(Some(end), statements).await?;
        self.marked = end.offset;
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

    fn report(&self, cursor: Cursor) {
        let report = match self.state.link.snapshot.is_some() || self.needs_snapshot() {
            true => Report::Copying { tables_left: self.state.unfinished() },
            false => Report::Following { applied_us: self.applied_us },
        };
        self.link.send(&FromConsumer::Progress(Some(cursor), report));
    }
}

fn receive(frame: Frame<ToConsumer>, name: &str) -> Result<Frame<ToConsumer>> {
    match frame {
        Frame::Message(ToConsumer::Failed(fault)) if fault.recovery == cdc_program::Recovery::Stop => {
            let fix = format!(
                "restore the broker's data and run `otter resume {name}`, or copy every table again with `otter recopy {name}`"
            );
            Err(Fault { fix, ..fault })
        }
        Frame::Message(ToConsumer::Failed(fault)) => Err(fault),
        frame => Ok(frame),
    }
}
