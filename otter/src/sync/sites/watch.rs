//! Follows the high site's topic for an upward link, and keeps [`Unseen`] up to date.
//!
//! A transaction is in the binlog before it gives up its locks. So once a heartbeat that began after some rows were
//! locked has been read, every change to those rows has been.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use cdc_change::{Batch, Cursor, Ddl, DdlEffect, Entry, Row, Rows, SchemaCache, SnapshotStep, TableName, TableSchema};
use cdc_config::{Config, Hop};
use cdc_link::{BrokerClient, Frame, FromConsumer, Report};
use cdc_mysql::Connection;
use cdc_program::{Fault, Recovery, Result, Retries};
use tokio::{
    sync::{Mutex as AsyncMutex, watch},
    task::JoinHandle,
    time::timeout,
};

use super::{
    Note, descent,
    identity::Identities,
    note::Versions,
    unseen::{ROWS_IN_MEMORY_MAX, Unseen},
};
use crate::{
    apply::{Failure, run_statements},
    sync::{
        BrokerLink, expect_frame, lost_place_fix, open_link,
        rows::{keyed_rows, schema_of},
        schema_change::moves,
        start_stream,
    },
    target::marks::{Marks, NoteLane},
};

/// How long rows may stay locked for a heartbeat.
pub const HEARTBEAT_WITHIN: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Progress {
    heartbeat: u64,
    fault: Option<Fault>,
}

pub struct Knowledge {
    site: String,
    unseen: Mutex<Unseen>,
    pub identities: AsyncMutex<Identities>,
    progress: watch::Sender<Progress>,
}

pub struct Watch {
    pub knowledge: Arc<Knowledge>,
    hold: watch::Sender<Cursor>,
    task: JoinHandle<()>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Reader {
    hop: Hop,
    broker: BrokerClient,
    knowledge: Arc<Knowledge>,
    hold: watch::Receiver<Cursor>,
    next: Cursor,
    schemas: SchemaCache<TableSchema>,
}

async fn subscribe(broker: &BrokerClient, hop: &Hop, from: Option<Cursor>) -> Result<(BrokerLink, Cursor)> {
    let (mut link, _) = open_link(broker, &format!("{}{}", hop.name, cdc_link::SEEN_SUFFIX)).await?;
    let start = start_stream(&mut link, from, &lost_place_fix(hop)).await?;
    Ok((link, start))
}

impl Watch {
    /// Where the high site's topic ends. The broker keeps it from there.
    pub async fn end_of_topic(config: &Config, hop: &Hop) -> Result<Cursor> {
        subscribe(&BrokerClient::new(config, &hop.to), hop, None).await.map(|(_, end)| end)
    }

    pub fn start(config: &Config, hop: &Hop, seen: Cursor) -> Self {
        let knowledge = Arc::new(Knowledge {
            site: hop.to.clone(),
            unseen: Mutex::new(Unseen::new(seen.offset, ROWS_IN_MEMORY_MAX)),
            identities: AsyncMutex::new(Identities::new(config.servers[&hop.to].urls.clone())),
            progress: watch::Sender::default(),
        });
        let (hold, broker) = (watch::Sender::new(seen), BrokerClient::new(config, &hop.to));
        let (hop, schemas) = (hop.clone(), SchemaCache::default());
        let reader = Reader { hop, broker, knowledge: knowledge.clone(), hold: hold.subscribe(), next: seen, schemas };
        Self { knowledge, hold, task: tokio::spawn(reader.run()) }
    }

    /// Whether it can answer for a link that goes on from `seen`.
    pub fn covers(&self, seen: Cursor) -> bool {
        !self.task.is_finished() && self.knowledge.unseen().floor() <= seen.offset
    }

    /// The link's mark has made `seen` durable.
    pub fn forget_before(&self, seen: Cursor) -> Result<()> {
        self.hold.send_if_modified(|held| std::mem::replace(held, seen) != seen);
        self.knowledge.unseen().forget_before(seen.offset)
    }
}

impl Knowledge {
    pub fn unseen(&self) -> MutexGuard<'_, Unseen> {
        self.unseen.lock().expect("a panic ends the program")
    }

    /// Returns once all that the high site has committed by now is known.
    pub async fn catch_up(&self, connection: &mut Connection, marks: &Marks, limit: Duration) -> Result<()> {
        let (id, mut progress) = (fastrand::u64(..), self.progress.subscribe());
        let is_over = |progress: &Progress| {
            progress.heartbeat == id || progress.fault.as_ref().is_some_and(|fault| fault.recovery != Recovery::Retry)
        };
        let beat = async {
            let heartbeat = marks.note(NoteLane::Heartbeat, &Note::Heartbeat(id).encode());
            run_statements(connection, vec![heartbeat]).await.map_err(|failure| failure.fault)?;
            let progress = progress.wait_for(is_over).await.expect("it holds the sender");
            progress.fault.clone().filter(|_| progress.heartbeat != id).map_or(Ok(()), Err)
        };
        timeout(limit, beat).await.unwrap_or_else(|_| {
            let error = format!("the topic of `{}` is behind its server, so conflicts cannot be judged", self.site);
            let fix = format!("see that erosa captures `{}` from the server that takes its writes", self.site);
            Err(self.progress.borrow().fault.clone().unwrap_or(Fault::retry(error, fix)))
        })
    }

    /// Waits until `holds`, which is asked again after each batch.
    pub async fn until(&self, holds: impl Fn(&Unseen) -> bool) {
        let _ = self.progress.subscribe().wait_for(|_| holds(&self.unseen())).await.map(drop);
    }
}

/// Rows that a batch changes or touches, each with its offset.
#[derive(Default)]
struct Found<'a>(Vec<(Arc<TableSchema>, Rows<'a>, u64, How)>);

#[derive(Clone, Copy, PartialEq)]
enum How {
    Changed,
    Touched,
}

impl Reader {
    async fn run(mut self) {
        let mut retries = Retries::default();
        loop {
            let Err(Failure { fault, .. }) = self.follow().await;
            self.knowledge.progress.send_modify(|progress| progress.fault = Some(fault.clone()));
            if retries.after(fault.about(&self.hop)).await.is_err() {
                return;
            }
        }
    }

    async fn follow(&mut self) -> Result<std::convert::Infallible, Failure> {
        let (mut link, _) = subscribe(&self.broker, &self.hop, Some(self.next)).await?;
        self.knowledge.progress.send_modify(|progress| progress.fault = None);
        let fix_if_lost = lost_place_fix(&self.hop);
        loop {
            tokio::select! {
                frame = link.receive() => {
                    if let Frame::Batch(batch) = expect_frame(frame?, &fix_if_lost)? {
                        self.read(&batch).await?;
                    }
                }
                Ok(()) = self.hold.changed() => {
                    // The link may have seen more than this reader has read.
                    let held = Some(*self.hold.borrow()).filter(|held| held.offset < self.next.offset).unwrap_or(self.next);
                    link.send(&FromConsumer::Progress(Some(self.next), Report::Following));
                    link.send(&FromConsumer::Hold(held));
                }
            }
        }
    }

    async fn read(&mut self, batch: &Batch) -> Result<(), Failure> {
        let (mut schemas, mut found, mut is_echo, mut heartbeat) = (Vec::new(), Found::default(), false, None);
        for entry in batch.entries() {
            let (offset, entry) = entry?;
            match entry {
                Entry::Schema(encoded) => schemas.push(self.schemas.get(encoded, |schema| schema)?),
                Entry::Begin(transaction) => is_echo = transaction.link == self.hop.name,
                _ if offset < self.next.offset => {}
                Entry::Rows(rows) if !is_echo => {
                    self.add(&mut found, schema_of(&schemas, rows)?, rows, offset, How::Changed)
                }
                Entry::Ddl(ddl) => {
                    self.note_rows(std::mem::take(&mut found)).await?;
                    self.note_ddl(&ddl, offset + 1).await?;
                }
                Entry::Snapshot(id, step) if descent::is_own_snapshot(&self.hop, id) => match step {
                    SnapshotStep::Rows(rows) => {
                        self.add(&mut found, schema_of(&schemas, rows)?, rows, offset, How::Changed)
                    }
                    SnapshotStep::TableBegin { table, .. } => {
                        self.knowledge.unseen().table_mut(&table).replaced = offset + 1
                    }
                    SnapshotStep::TableEnd { table } => {
                        self.note_rows(std::mem::take(&mut found)).await?;
                        self.knowledge.unseen().table_mut(&table).copied = offset + 1;
                    }
                    _ => {}
                },
                Entry::Mark { note, .. } => match Note::decode(note)? {
                    Some(Note::Heartbeat(id)) if is_echo => heartbeat = Some(id),
                    Some(Note::Realigns(versions)) if is_echo => {
                        self.add_note(&mut found, versions, offset, How::Changed)?
                    }
                    Some(Note::Asks(question)) if is_echo => {
                        let name = &self.schemas.get(question.schema, |schema| schema)?.name;
                        self.knowledge.unseen().table_mut(name).asked = offset + 1;
                    }
                    Some(Note::Touches(keys)) => self.add_note(&mut found, keys, offset, How::Touched)?,
                    Some(Note::WillCopy(tables)) if is_echo => {
                        tables.iter().for_each(|table| self.knowledge.unseen().table_mut(table).replaced = offset + 1);
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        self.note_rows(found).await?;
        self.next = batch.header().end();
        self.knowledge.progress.send_modify(|progress| progress.heartbeat = heartbeat.unwrap_or(progress.heartbeat));
        Ok(())
    }

    fn add<'a>(&self, found: &mut Found<'a>, schema: &Arc<TableSchema>, rows: Rows<'a>, offset: u64, how: How) {
        if self.hop.tables.covers(&schema.name) {
            found.0.push((schema.clone(), rows, offset, how));
        }
    }

    fn add_note<'a>(
        &mut self,
        found: &mut Found<'a>,
        versions: Versions<'a>,
        offset: u64,
        how: How,
    ) -> Result<(), Failure> {
        let schema = self.schemas.get(versions.schema, |schema| schema)?;
        versions.as_changes().into_iter().for_each(|rows| self.add(found, &schema, rows, offset, how));
        Ok(())
    }

    async fn note_rows(&mut self, found: Found<'_>) -> Result<(), Failure> {
        let (mut rows, mut places) = (Vec::<(&TableSchema, Row)>::new(), Vec::new());
        for (schema, run, offset, how) in &found.0 {
            // A mark never ends inside a run, so its rows can share an offset.
            for change in run.changes() {
                rows.extend(keyed_rows(change?, &schema.key).map(|row| (&**schema, row)));
            }
            places.resize(rows.len(), (*offset, *how));
        }
        if rows.is_empty() {
            return Ok(());
        }
        let ids = self.knowledge.identities.lock().await.of(&rows).await?;
        let mut unseen = self.knowledge.unseen();
        for (id, (offset, how)) in ids.into_iter().zip(places) {
            if how == How::Touched { unseen.note_touch(id, offset) } else { unseen.note_change(id, offset) }?;
        }
        Ok(())
    }

    async fn note_ddl(&mut self, ddl: &Ddl, end: u64) -> Result<()> {
        if let DdlEffect::DropDatabase(database) = &ddl.effect {
            self.knowledge.unseen().table_mut(&TableName::new(database, "")).replaced = end;
        }
        let parsed = cdc_ddl::parse(&ddl.sql, &cdc_mysql::logged_session(&ddl.database, &ddl.settings));
        let (moves, discards) =
            (moves(&ddl.effect), matches!(parsed, cdc_ddl::Statement::Ddl(parsed) if parsed.discards_rows));
        for &(name, from) in moves.iter().filter(|(name, _)| self.hop.tables.covers(name)) {
            let has_other_keys = self.knowledge.identities.lock().await.refresh(name).await?;
            let mut unseen = self.knowledge.unseen();
            let events = unseen.table_mut(name);
            match ddl.effect {
                // If it is no IF NOT EXISTS that did nothing, the low site has no rows of this table, or they were dropped.
                DdlEffect::CreateTable { .. } if !discards => events.created = end,
                DdlEffect::AlterTable { .. } if from == Some(name) && !has_other_keys => {
                    (events.altered, events.thinned) = (end, if discards { end } else { events.thinned });
                }
                _ => events.replaced = end,
            }
            if let Some((to, _)) = moves.iter().find(|(to, from)| *from == Some(name) && *to != name) {
                events.moved = Some((end, (*to).clone()));
            }
        }
        Ok(())
    }
}
