//! Snapshots that travel in the topic, take no locks, and resume at their last chunk.
//!
//! The guarantee: from a table's `TableBegin` on, a reader that applies its changes and its chunks in the topic's
//! order holds only rows that the source had at that place, and after `TableEnd` it holds all of them.
//!
//! Each read lies in a window of the binlog. It waits until all that the stream had seen at the window's start is
//! visible, and the window ends at the binlog's end after the read. The result is published once the stream has passed
//! that end. A row that changed within the window is dropped from the chunk, as its change has already brought a
//! newer version (the DBLog method). Whatever else in the window could make the read stale upsets it, and it is done
//! again: DDL, a cascade from a parent table, or any change to a table that cannot be read in chunks.
//!
//! If that keeps happening, the read is pinned to an exact position instead. MariaDB tells the position of a read
//! view. On MySQL the tables are locked for reading for the moment that it takes to open one; this, and tables that
//! are not InnoDB's and have no key, are the only cases with a lock.
//!
//! Progress is part of the topic's state, in the same batch as the chunk. A fault that time cannot mend ends only its
//! own snapshot, whose reader finds it in the topic.

mod job;
mod order;
mod read;
mod select;
mod window;

use std::{collections::BTreeMap, time::Duration};

use cdc_change::{Entry, Op, Rows, SnapshotId, SnapshotStep, TableName};
use cdc_ddl::Catalog;
use cdc_link::{FromPublisher, SnapshotJob};
use cdc_program::{Fault, Recovery, Result};
use job::{Job, Stage};
use read::{Found, Outcome, Reader};
pub use select::{Chunk, Selection, read_rows};
use tokio::{task::JoinSet, time::Instant};
use window::Window;

use crate::{
    binlog::Position,
    capture::{Outlet, Stream},
    follow::unbound_fault,
    source::Seen,
    transaction::Piece,
};

/// How often a read may be upset before it is pinned.
const UPSETS_MAX: u32 = 8;
/// A pinned read that did not get its lock leaves the table's writers alone for this long.
const LOCK_PAUSE: Duration = Duration::from_secs(10);

pub struct Snapshots {
    jobs: BTreeMap<SnapshotId, Job>,
    /// The stored state of jobs that the broker has not yet listed.
    stored: BTreeMap<String, String>,
    reader: Option<Reader>,
    reading: JoinSet<(Reader, Result<Outcome>)>,
    attempt: Option<Attempt>,
    last_served: SnapshotId,
}

struct Attempt {
    job: SnapshotId,
    window: Window,
    outcome: Option<Outcome>,
}

impl Snapshots {
    pub fn new(url: &cdc_config::MysqlUrl, state: &BTreeMap<String, String>) -> Self {
        let stored =
            state.iter().filter(|(key, _)| key.starts_with(job::KEY)).map(|(key, value)| (key.clone(), value.clone()));
        Self {
            jobs: BTreeMap::new(),
            stored: stored.collect(),
            reader: Some(Reader::new(url.clone())),
            reading: JoinSet::new(),
            attempt: None,
            last_served: 0,
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty() && self.attempt.is_none()
    }

    /// Whether a read has ended, and the stream may be at the end of its window.
    #[inline]
    pub fn awaits_position(&self) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.outcome.is_some())
    }

    /// Takes the broker's list of the snapshots that are wanted.
    pub fn set_jobs(&mut self, wanted: Vec<SnapshotJob>, outlet: &mut Outlet) -> Result<()> {
        let mut old = std::mem::take(&mut self.jobs);
        for SnapshotJob { request, acknowledged } in wanted {
            let id = request.id;
            let mut job = old.remove(&id).map_or_else(|| Job::restore(request, &mut self.stored), Ok)?;
            job.acknowledge(acknowledged);
            self.jobs.insert(id, job);
        }
        let unwanted = old.values().flat_map(Job::keys).chain(std::mem::take(&mut self.stored).into_keys());
        outlet.save(unwanted.map(|key| (key, None)));
        Ok(())
    }

    /// Shows the snapshots a change that is being published.
    pub fn observe(&mut self, piece: &Piece<'_>, catalog: &Catalog) {
        if let Some(attempt) = &mut self.attempt {
            attempt.window.observe(piece);
        }
        for job in self.jobs.values_mut() {
            if job.observe(piece, catalog)
                && let Some(attempt) = self.attempt.as_mut().filter(|attempt| attempt.job == job.id())
            {
                attempt.window.upset();
            }
        }
    }

    /// Hands over what `observe` changed, once the transaction is whole in the topic.
    pub fn save(&mut self, outlet: &mut Outlet) {
        self.jobs.values_mut().for_each(|job| outlet.save(job.take_changes()));
    }

    /// Waits for the read that is under way. Dropping the future loses nothing.
    pub async fn arrival(&mut self) -> Result<()> {
        let Some(joined) = self.reading.join_next().await else { return std::future::pending().await };
        let (reader, outcome) = joined.expect("a read does not panic");
        self.reader = Some(reader);
        let outcome = outcome.or_else(|fault| match fault.recovery {
            Recovery::Retry => Err(fault),
            _ => Ok(Outcome { found: Err(fault), high: Position::default() }),
        });
        self.attempt.as_mut().expect("a read belongs to an attempt").outcome = Some(outcome?);
        Ok(())
    }

    /// Publishes what has become ready, and begins the next read. The topic must be between transactions.
    pub async fn advance(&mut self, stream: &mut Stream) -> Result<()> {
        loop {
            let is_ready = |attempt: &mut Attempt| {
                attempt.outcome.as_ref().is_some_and(|outcome| stream.has_reached(&outcome.high))
            };
            if let Some(attempt) = self.attempt.take_if(is_ready) {
                let id = attempt.job;
                match self.conclude(attempt, stream).await {
                    Err(fault) if fault.recovery != Recovery::Retry => self.end(id, Some(fault), stream).await,
                    concluded => concluded?,
                }
                self.save(&mut stream.outlet);
            }
            if self.attempt.is_some() || !self.begin(stream).await? {
                return Ok(());
            }
        }
    }

    async fn end(&mut self, id: SnapshotId, fault: Option<Fault>, stream: &mut Stream) {
        let step = fault.map_or(SnapshotStep::End, |fault| {
            tracing::error!("{fault}");
            self.reader.as_mut().expect("no read is under way").disconnect();
            SnapshotStep::Failed { error: fault.error, fix: fault.fix }
        });
        let Some(job) = self.jobs.get_mut(&id) else { return };
        if job.finish() {
            stream.outlet.batch.push(&Entry::Snapshot(id, step));
        }
        stream.outlet.save(job.take_changes());
        stream.flush().await;
        stream.outlet.send(&FromPublisher::SnapshotFinished(id));
    }

    /// False if no job can go on.
    async fn begin(&mut self, stream: &mut Stream) -> Result<bool> {
        let in_turn = self.jobs.range(self.last_served.saturating_add(1)..).chain(&self.jobs);
        let Some(id) = in_turn.into_iter().find(|(_, job)| job.can_go_on()).map(|(id, _)| *id) else {
            if self.jobs.is_empty() {
                self.reader.as_mut().expect("no read is under way").disconnect();
            }
            return Ok(false);
        };
        self.last_served = id;
        let job = self.jobs.get_mut(&id).expect("it was just found");
        let history = &stream.follower.assembler.history;
        let is_pinned = job.upsets >= UPSETS_MAX;
        let read = match job.next_read(history) {
            Ok(Some(read)) => read,
            ending => {
                let fault = ending.err().map(|unbound| unbound_fault(unbound, stream.follower.topic.as_deref()));
                self.end(id, fault, stream).await;
                return Ok(true);
            }
        };

        let is_pinned = read.can_be_pinned() && (is_pinned || read.must_be_pinned());
        let window = Window::new(&read, &history.catalog, is_pinned);
        let (seen, ancestors) = (Seen::new(stream.follower.place(), &stream.transactions), window.ancestors());
        let mut reader = self.reader.take().expect("no read is under way");
        self.attempt = Some(Attempt { job: id, window, outcome: None });
        self.reading.spawn(async move {
            let outcome = reader.run(read, &seen, is_pinned.then_some(ancestors)).await;
            (reader, outcome)
        });
        // The stream must not pass the position that the read is pinned to.
        if is_pinned {
            self.arrival().await?;
        }
        Ok(true)
    }

    async fn conclude(&mut self, Attempt { job: id, window, outcome }: Attempt, stream: &mut Stream) -> Result<()> {
        let reader = self.reader.as_mut().expect("the read has ended");
        let found = outcome.expect("the read has ended").found;
        let Some(job) = self.jobs.get_mut(&id) else { return reader.close_view().await };
        let place = stream.follower.place();
        let history = &mut stream.follower.assembler.history;
        let found = match found {
            Ok(Found::Busy) => {
                tracing::warn!("a snapshot waits for a long transaction on the source to end");
                job.not_before = Instant::now() + LOCK_PAUSE;
                return reader.close_view().await;
            }
            Ok(Found::Redefined(name)) if !window.saw_ddl() => {
                // Either DDL that is not logged changed the table, or DDL that the stream is about to bring.
                history.look_up(&name, Some(&mut stream.source), &place).await?;
                job.upsets = 0;
                return reader.close_view().await;
            }
            Ok(found) if window.is_calm() => found,
            // A read can fail because DDL came between, which the window then shows.
            Err(fault) if !window.saw_ddl() || fault.recovery == Recovery::Retry => {
                return Err(fault.about(window.subject()));
            }
            _ => {
                job.upsets += u32::from(window.calls_for_pin());
                return reader.close_view().await;
            }
        };
        job.upsets = 0;
        let step = |step| Entry::Snapshot(id, step);
        match found {
            Found::Busy | Found::Redefined(_) => unreachable!("these were handled above"),
            Found::Listing { databases, tables, definitions } => {
                definitions.into_iter().for_each(|(name, table)| history.define(&name, Some(table)));
                let mut tables = order::parents_first(tables, job.excepted(), &history.catalog);
                tables.retain(|name| job.wants(name));
                stream.outlet.batch.push(&step(SnapshotStep::Plan {
                    server: stream.source.connection.server.fingerprint.clone(),
                    databases,
                    tables: tables.clone(),
                }));
                job.plan(tables);
            }
            Found::Definition(_, None) => job.pass(&[]),
            Found::Definition(name, _) if !history.scope.covers(&name) => job.pass(&[]),
            Found::Definition(name, Some((create, table))) => {
                if history.catalog.tables.get(&name).is_none_or(|known| !read::same_columns(known, &table)) {
                    history.define(&name, Some(*table));
                }
                if job.reads_in_chunks(&name, history) {
                    stream.outlet.batch.push(&step(SnapshotStep::TableBegin { table: name, create }));
                    job.set_stage(Stage::Chunks { after: None });
                }
            }
            Found::Chunk(table, chunk) => {
                let (bytes, count) = window.patch(&table.schema, &chunk);
                push_rows(stream, id, &table.encoded, &bytes, count);
                job.note_chunk(&chunk, stream.outlet.batch.next_offset());
                if chunk.is_last {
                    stream.outlet.batch.push(&step(SnapshotStep::TableEnd { table: table.schema.name.clone() }));
                    job.pass(&[]);
                }
            }
            Found::View(tables) => {
                let names: Vec<TableName> = tables.iter().map(|viewed| viewed.captured.schema.name.clone()).collect();
                for (viewed, table) in tables.iter().zip(names.clone()) {
                    stream.outlet.batch.push(&step(SnapshotStep::TableBegin { table, create: viewed.create.clone() }));
                }
                let in_snapshot = |fault: Fault| fault.about(window.subject());
                for viewed in &tables {
                    let mut rows = reader.read_whole(viewed).await.map_err(in_snapshot)?;
                    while let Some(chunk) = rows.next().await.map_err(in_snapshot)? {
                        push_rows(stream, id, &viewed.captured.encoded, &chunk.bytes, chunk.count);
                        job.note_sent(chunk.bytes.len(), stream.outlet.batch.next_offset());
                        stream.flush_if_full().await;
                        stream.outlet.check_link()?;
                    }
                }
                reader.close_view().await?;
                names
                    .iter()
                    .for_each(|table| stream.outlet.batch.push(&step(SnapshotStep::TableEnd { table: table.clone() })));
                job.pass(&names);
            }
        }
        stream.outlet.save(stream.follower.assembler.history.take_changes().chain(job.take_changes()));
        stream.flush_if_full().await;
        Ok(())
    }
}

fn push_rows(stream: &mut Stream, id: SnapshotId, schema: &std::sync::Arc<[u8]>, bytes: &[u8], count: u32) {
    if count > 0 {
        let batch = &mut stream.outlet.batch;
        let rows = Rows { schema: batch.schema(schema), op: Op::Insert, cascades: false, count, bytes };
        batch.push(&Entry::Snapshot(id, SnapshotStep::Rows(rows)));
    }
}
