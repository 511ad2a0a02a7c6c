//! One run of an upward hop, from reading its mark to its first fault.
//!
//! Changes that seem to be in no conflict are written at once, on several connections, and a gate before each commit
//! makes sure of it. Such groups realign no row, so their gates need not wait for each other.
//!
//! If the gate or a constraint refuses, all that is uncommitted rolls back, and that stretch is taken again with
//! care: its rows are locked first and judged afterwards, which cannot fail in that way.

mod course;
mod docket;
mod heart;
mod memory;
mod reading;
mod ruling;

use std::{
    collections::{BTreeSet, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use cdc_change::{Cursor, SchemaCache, TableName, TableSchema};
use cdc_config::{Config, ConflictUnit, Hop};
use cdc_link::{BrokerClient, Controls, FromConsumer, Report};
use cdc_mysql::Connection;
use cdc_program::{Fault, Recovery, Result};
use course::{Course, RULED_CLAIMS_MAX, Situation};
use docket::Docket;
use foldhash::{HashMap, HashSet};
use heart::Heart;
pub use memory::Memory;
use memory::State;
use reading::Reading;
use ruling::Kept;
use tokio::time::Instant;

use super::{
    Watch,
    conflicts::Log,
    descent::check_capture,
    judge::{Round, Verdict},
    preflight,
    site_table::SiteTable,
    unseen::RowId,
    watch::HEARTBEAT_WITHIN,
};
use crate::{
    apply::{Failure, Gate, Group, Lanes, run_transaction},
    sync::{
        BrokerLink, Caution, expect_frame,
        intake::{Intake, Stretch, Turn},
        lost_place_fix, start_stream,
    },
    target::{self, marks::Marks},
};

/// One conflict suggests more, and a gate that refuses costs a new session.
const CAREFUL_FOR: Duration = Duration::from_secs(2);
/// How long a session waits for the high site's topic before it says so.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Ascent<'a> {
    hop: &'a Hop,
    link: &'a mut BrokerLink,
    skip: BTreeSet<u64>,
    caution: Caution,
    connection: Connection,
    marks: Marks,
    lanes: Lanes,
    intake: Intake,
    schemas: SchemaCache<TableSchema>,
    state: State,
    watch: &'a Watch,
    heart: Heart,
    log: Log,
    /// The high site's tables, each as of an epoch.
    tables: HashMap<TableName, (u64, Option<Arc<SiteTable>>)>,
    wanted_copies: HashSet<(TableName, u64)>,
    /// How often each row was displaced since the low site last wrote.
    displacements: HashMap<RowId, u32>,
    /// A higher site judges these writes again, so the binlog must show each as it was made.
    is_verbatim: bool,
    careful_until: Instant,
    /// The end of each group that is under way, and what the low site had seen there.
    flying: VecDeque<(u64, Cursor)>,
    applied: cdc_monitor::Gauge,
    losses: cdc_monitor::Counter,
}

fn loss_counter(hop: &Hop) -> cdc_monitor::Counter {
    cdc_monitor::lasting().counter("cdc_sync_conflicts", "Writes that have lost a conflict", &[("name", &hop.name)])
}

fn conflict() -> Failure {
    Failure { is_conflict: true, ..Fault::stop("a write is in conflict", "none").into() }
}

impl<'a> Ascent<'a> {
    pub async fn open(
        config: &'a Config,
        hop: &'a Hop,
        link: &'a mut BrokerLink,
        controls: &Controls,
        caution: Caution,
        watch: &'a mut Option<Watch>,
    ) -> Result<Self, Failure> {
        let mut connection = target::connect_to_primary(&config.server(&hop.to)?.urls).await?;
        Fault::combine(preflight::wrong_settings(&mut connection, &hop.to).await?)?;
        let (marks, cursor) = Marks::take_over(&mut connection, hop).await?;
        let log = Log::open(&mut connection, hop).await?;
        let saved = State::read(marks.load_state(&mut connection).await?)?;
        let recopy = controls.recopy.as_ref().map(|recopy| recopy.id);
        let saved = cursor.zip(saved).filter(|(_, state)| recopy.is_none_or(|id| state.memory.last_recopy == Some(id)));
        if saved.is_none() {
            // Each topic must have begun, so that whatever is written from here on is in it.
            for site in [&hop.from, &hop.to] {
                BrokerClient::new(config, site).barrier(fastrand::u64(..)).await?;
            }
        }
        for site in [&hop.from, &hop.to] {
            check_capture(config, hop, site).await?;
        }
        let (cursor, state) = match saved {
            Some((cursor, state)) => (Some(cursor), state),
            None => {
                *watch = None;
                (None, State::new(Watch::end_of_topic(config, hop).await?, recopy))
            }
        };
        watch.take_if(|watch| !watch.covers(state.memory.seen));
        let watch = watch.get_or_insert_with(|| Watch::start(config, hop, state.memory.seen));
        let heart = Heart::connect(&connection.url, &marks, &watch.knowledge).await?;
        tokio::select! {
            caught_up = wait_for_topic(&heart) => caught_up?,
            frame = link.receive() => expect_frame(frame?, &lost_place_fix(hop)).map(drop)?,
        }

        let start = start_stream(link, cursor, &lost_place_fix(hop)).await?;
        let mut ascent = Self {
            lanes: Lanes::new(connection.url.clone(), marks.clone(), hop.connections).brief(),
            intake: Intake::new(hop, start),
            schemas: SchemaCache::default(),
            skip: controls.skip.clone(),
            tables: HashMap::default(),
            wanted_copies: HashSet::default(),
            displacements: HashMap::default(),
            is_verbatim: hop.onward().is_some(),
            careful_until: Instant::now(),
            flying: VecDeque::new(),
            applied: crate::sync::applied_gauge(hop),
            losses: loss_counter(hop),
            hop,
            link,
            caution,
            connection,
            marks,
            state,
            watch,
            heart,
            log,
        };
        if cursor.is_none() {
            tracing::info!("{hop}: applying to {} from offset {}", ascent.connection.url, start.offset);
            let mut statements = ascent.marks.forget_all();
            statements.push(ascent.marks.mark(0, Some(start)));
            statements.extend(ascent.state.take_statements(&ascent.marks));
            run_transaction(&mut ascent.connection, &ascent.marks, None, statements).await?;
        }
        ascent.report(start);
        Ok(ascent)
    }

    pub async fn follow(&mut self) -> Result<Infallible, Failure> {
        let Err(failure) = self.take_turns().await;
        if failure.is_conflict || failure.fault.recovery == Recovery::Retry || failure.offset.is_some() {
            return Err(failure);
        }
        // A statement may have met a table that was altered a moment before.
        self.lanes.abandon();
        let epochs: Vec<_> = self.tables.iter().map(|(name, (epoch, _))| (name.clone(), *epoch)).collect();
        let heart = Heart::connect(&self.connection.url, &self.marks, &self.heart.knowledge).await?;
        heart.beat(&epochs, HEARTBEAT_WITHIN).await?;
        Err(Failure { group_end: None, ..failure })
    }

    async fn take_turns(&mut self) -> Result<Infallible, Failure> {
        loop {
            match self.intake.turn(self.link, &mut self.lanes).await? {
                Turn::Apply(stretch) => self.apply(&stretch).await?,
                Turn::Idle { has_read_much } if has_read_much || self.state.has_changes() => {
                    self.submit(Group::default(), self.intake.next, true, None).await?;
                }
                Turn::Upkeep => {
                    self.tables.clear();
                    self.connection.execute("DO 0").await?;
                    self.heart.keep_open().await?;
                }
                Turn::Idle { .. } | Turn::Look => {}
            }
            let committed = self.lanes.take_committed();
            committed.map(|end| self.note_commit(end)).transpose()?;
            if let Some(cursor) = if self.lanes.is_idle() { Some(self.intake.next) } else { committed } {
                self.report(cursor);
            }
        }
    }

    /// Where conflicts are likely, a stretch is taken in pieces, each of which locks few rows.
    async fn apply(&mut self, stretch: &Stretch) -> Result<(), Failure> {
        let is_returned = self.is_returned(stretch);
        if !is_returned && Instant::now() >= self.careful_until {
            return self.settle(stretch).await;
        }
        let splits_transactions = is_returned && self.hop.conflict_unit() == ConflictUnit::Row;
        for piece in stretch.cut(RULED_CLAIMS_MAX as u64, splits_transactions)? {
            self.settle(&piece).await?;
        }
        Ok(())
    }

    fn is_returned(&self, stretch: &Stretch) -> bool {
        self.caution.is_searching && stretch.start < self.caution.until
    }

    async fn settle(&mut self, stretch: &Stretch) -> Result<(), Failure> {
        // A transaction that is too large to judge at once was first tried whole, so some part of it loses.
        let is_unit = self.hop.conflict_unit() == ConflictUnit::Transaction;
        self.state.memory.is_rejecting |= is_unit && self.is_returned(stretch) && !stretch.ends_in_gap;
        let is_returned = self.is_returned(stretch) || self.state.memory.is_rejecting;

        let Reading { runs, skipped, obstacle } = self.read(stretch)?;
        let (end, commits) =
            obstacle.as_ref().map_or((stretch.end, stretch.ends_in_gap), |(before, _)| (*before, true));
        let docket = self.docket(&runs, skipped).await?;
        let mut forecast = Round::new(&docket.claims);
        let known_end = {
            let mut unseen = self.heart.knowledge.unseen();
            unseen.fetch(docket.claims.iter().flat_map(|claim| claim.rows))?;
            forecast.offer(&unseen).map(|_| unseen.end())?
        };
        let situation = Situation {
            is_plain: forecast.is_plain() && !docket.has_answers(),
            has_writes: docket.has_writes(),
            is_small: commits && docket.writes().count() <= 2 * RULED_CLAIMS_MAX,
            is_continued: self.lanes.is_open(),
            is_wary: Instant::now() < self.careful_until,
            is_returned,
        };
        if situation.has_writes {
            self.displacements.clear();
        }
        match situation.course() {
            Course::Write => {
                let mut group =
                    self.group(&docket, docket.writes().filter(|&index| forecast.verdicts[index] == Verdict::Applies))?;
                let locks = Self::lock_deferred(&docket, &forecast)?;
                group.locks_gaps = !locks.is_empty();
                locks
                    .into_iter()
                    .chain(self.record(&docket, &forecast, &Kept::default()))
                    .for_each(|statement| group.add_statement(statement));
                if !group.is_empty() || (commits && self.lanes.is_open()) {
                    self.submit(group, end, commits, Some(self.gate(&docket, known_end))).await?;
                }
            }
            Course::Rule => {
                self.lanes.land_all().await?;
                self.lanes.take_committed();
                self.flying.push_back((end.offset, self.state.memory.seen));
                if self.rule(&docket, end).await? {
                    self.careful_until = Instant::now() + CAREFUL_FOR;
                }
                self.note_commit(end)?;
            }
            Course::Return => {
                self.lanes.land_all().await?;
                return Err(Failure { group_end: Some(end.offset), ..conflict() });
            }
        }
        if let Some((_, failure)) = obstacle {
            self.lanes.land_all().await?;
            return Err(failure);
        }
        Ok(())
    }

    async fn submit(
        &mut self,
        mut group: Group<'_>,
        end: Cursor,
        commits: bool,
        gate: Option<Gate>,
    ) -> Result<(), Failure> {
        self.state.take_statements(&self.marks).into_iter().for_each(|statement| group.add_check(statement));
        self.flying.push_back((end.offset, self.state.memory.seen));
        self.lanes.submit_gated(group, end, commits, gate).await?;
        if end.offset <= self.caution.until {
            self.lanes.land_all().await?;
        }
        Ok(())
    }

    /// `known_end` is how far the high site's changes were known when the docket was found plain.
    fn gate(&self, docket: &Docket<'_>, known_end: u64) -> Gate {
        let (heart, epochs) = (self.heart.clone(), docket.epochs.clone());
        let claims: Vec<_> = docket.writes().map(|index| docket.claims[index]).collect();
        Box::pin(async move {
            heart.beat(&epochs, HEARTBEAT_WITHIN).await?;
            let unseen = heart.knowledge.unseen();
            for claim in claims.iter().filter(|_| unseen.end() != known_end) {
                if claim.is_contested(&unseen)? {
                    return Err(conflict());
                }
            }
            Ok(())
        })
    }

    fn note_commit(&mut self, end: Cursor) -> Result<()> {
        self.link.send(&FromConsumer::Hold(end));
        while let Some((_, seen)) = self.flying.pop_front_if(|(offset, _)| *offset <= end.offset) {
            self.watch.forget_before(seen)?;
        }
        Ok(())
    }

    fn report(&self, cursor: Cursor) {
        self.applied.set(cursor.offset as f64);
        self.link.send(&FromConsumer::Progress(Some(cursor), Report::Following));
    }
}

/// Rows are locked for a heartbeat only once one has come back in time with none locked.
async fn wait_for_topic(heart: &Heart) -> Result<()> {
    let began = Instant::now();
    heart.beat(&[], PATIENCE).await?;
    if began.elapsed() > HEARTBEAT_WITHIN / 2 { heart.beat(&[], HEARTBEAT_WITHIN / 2).await } else { Ok(()) }
}
