//! A cluster's snapshots, made of its shards'.
//!
//! They go in rounds, each of which asks every shard for a snapshot: first for their plans, then for one table at a
//! time, so that a parent is whole before its child begins. A shard is asked only for the keys that it owns. The table
//! begins with the first shard's and ends after the last one's. Changes that another shard sends before its own beginning
//! do no harm to a table with a primary key; for any other, all shards begin at one place.
//!
//! A round that anything upsets is asked for again under a new id, and its table begins again.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use cdc_change::{BatchBuilder, DdlEffect, Entry, Patterns, Rows, SnapshotId, SnapshotStep, TableName};
use cdc_config::Cluster;
use cdc_link::{SnapshotJob, SnapshotRequest};
use cdc_mysql::quote;
use cdc_shard::{Shard, Slice};
use serde::{Deserialize, Serialize};

use super::{
    input::{Input, Renamed},
    roster::Roster,
};

const UNACKNOWLEDGED_BYTES_MAX: usize = 32 << 20;
/// A round whose reader has acknowledged nothing for this long gives way to the others.
const STALL_MAX: Duration = Duration::from_mins(1);

#[derive(Default, Serialize, Deserialize)]
pub struct Snapshots {
    jobs: BTreeMap<SnapshotId, Job>,
    round: Option<Round>,
    last_served: SnapshotId,
}

#[derive(Serialize, Deserialize)]
struct Job {
    request: SnapshotRequest,
    /// The tables that are yet to be sent. `None` until it is planned.
    tables: Option<VecDeque<TableName>>,
    has_ended: bool,
    /// The end offset, size and time of what its reader has not acknowledged.
    #[serde(skip)]
    sent: VecDeque<(u64, usize, Instant)>,
    #[serde(skip)]
    is_reported: bool,
}

#[derive(Serialize, Deserialize)]
struct Round {
    job: SnapshotId,
    /// A shard's snapshot has this plus the shard's index, since shards may share a topic.
    id: SnapshotId,
    /// `None` for the plans.
    table: Option<TableName>,
    planned: Vec<TableName>,
    begun: BTreeSet<Shard>,
    awaited: BTreeSet<Shard>,
}

/// The round that a snapshot belongs to, if it is this member's.
pub fn round_of(snapshot: SnapshotId, index: usize) -> SnapshotId {
    snapshot.wrapping_sub(index as u64)
}

impl Job {
    fn is_ahead(&self) -> bool {
        self.sent.iter().map(|(_, bytes, _)| bytes).sum::<usize>() >= UNACKNOWLEDGED_BYTES_MAX
    }
}

impl Snapshots {
    /// Takes the broker's list of those that are wanted.
    pub fn set_jobs(&mut self, wanted: Vec<SnapshotJob>) {
        let mut old = std::mem::take(&mut self.jobs);
        for SnapshotJob { request, acknowledged } in wanted {
            let id = request.id;
            let new = Job { request, tables: None, has_ended: false, sent: VecDeque::new(), is_reported: false };
            let job = self.jobs.entry(id).or_insert(old.remove(&id).unwrap_or(new));
            while job.sent.pop_front_if(|(end, ..)| *end <= acknowledged).is_some() {}
        }
        self.round.take_if(|round| !self.jobs.contains_key(&round.job));
    }

    pub fn round_id(&self) -> Option<SnapshotId> {
        self.round.as_ref().map(|round| round.id)
    }

    pub fn abandon_round(&mut self) {
        self.round = None;
    }

    /// Whether the shards are to send no more until the round's reader has caught up.
    pub fn is_ahead(&self) -> bool {
        self.round.as_ref().is_some_and(|round| self.jobs[&round.job].is_ahead())
    }

    pub fn awaits(&self, shard: &Shard) -> bool {
        self.round.as_ref().is_some_and(|round| round.awaited.contains(shard) && !round.begun.contains(shard))
    }

    /// Begins a round if one is due and the roster is given. Returns the snapshots whose end the broker is yet to be told of.
    pub fn advance(&mut self, roster: Option<&Roster>, out: &mut BatchBuilder) -> Vec<SnapshotId> {
        let is_ready = |job: &Job| !job.has_ended && !job.is_ahead();
        let is_stalled =
            |job: &Job| job.is_ahead() && job.sent.front().is_some_and(|(.., at)| at.elapsed() > STALL_MAX);
        self.round.take_if(|round| is_stalled(&self.jobs[&round.job]) && self.jobs.values().any(is_ready));

        let mut ended = Vec::new();
        for (id, job) in &mut self.jobs {
            if !job.has_ended && job.tables.as_ref().is_some_and(VecDeque::is_empty) {
                out.push(&Entry::Snapshot(*id, SnapshotStep::End));
                job.has_ended = true;
            }
            ended.extend((job.has_ended && !std::mem::replace(&mut job.is_reported, true)).then_some(*id));
        }
        let mut in_turn = self.jobs.range(self.last_served.saturating_add(1)..).chain(&self.jobs);
        // In a switch, a shard would leave out rows for the sake of changes that the stream does not have.
        if let Some(roster) = roster.filter(|roster| self.round.is_none() && roster.is_settled())
            && let Some((&id, job)) = in_turn.find(|(_, job)| is_ready(job))
        {
            let (table, awaited) = (job.tables.iter().flatten().next().cloned(), roster.shards().cloned().collect());
            let (planned, begun) = Default::default();
            self.round = Some(Round { job: id, id: fastrand::u64(..), table, planned, begun, awaited });
            self.last_served = id;
        }
        ended
    }

    /// What the round asks of a member. Asking again is harmless. With no round it asks for nothing, which ends any
    /// snapshot that is still under way there.
    pub fn request(&self, cluster: &Cluster, roster: &Roster, index: usize) -> SnapshotRequest {
        let nothing = SnapshotRequest {
            id: fastrand::u64(..),
            tables: Patterns::default(),
            except: Vec::new(),
            slices: Vec::new(),
        };
        let (Some(round), member) = (&self.round, &roster.members[index]) else { return nothing };
        let pattern = |name: &TableName| {
            format!("{}.{}", cluster.database_of(&member.shard), name.table.replace(['`', '\\', ' '], "?")).parse().ok()
        };
        let tables = match &round.table {
            Some(name) => Patterns(Vec::from_iter(pattern(name))),
            None => cluster.tables_of(&member.shard),
        };
        let own = Slice {
            layout: cluster.layout.clone(),
            places: vec![roster.place(index)],
            has_copies: member.gives_copies,
        };
        let slices = self.jobs[&round.job].request.slices.iter().cloned().chain([own]).collect();
        SnapshotRequest { id: round.id.wrapping_add(index as u64), tables, slices, ..nothing }
    }

    /// Rows that were not yet sent may be under another name after this statement.
    pub fn note_moved(&mut self, effect: &DdlEffect) {
        let names = effect.tables();
        for Job { request, tables, .. } in self.jobs.values_mut() {
            if let Some(tables) = tables.as_mut().filter(|tables| names.iter().any(|name| tables.contains(name))) {
                let is_new = |name: &&&TableName| request.tables.covers(name) && !tables.contains(name);
                let new: BTreeSet<_> = names.iter().filter(is_new).map(|name| (*name).clone()).collect();
                tables.extend(new);
            }
        }
        self.round.take_if(|round| round.table.as_ref().is_none_or(|table| effect.touches(table)));
    }

    pub fn waits_for_others(&self, id: SnapshotId, step: &SnapshotStep<'_>) -> bool {
        let SnapshotStep::TableBegin { create, .. } = step else { return false };
        self.round.as_ref().is_some_and(|round| round.id == id && round.table.is_some() && round.begun.is_empty())
            && !String::from_utf8_lossy(create).contains("\n  PRIMARY KEY (")
    }

    #[inline]
    pub fn forward_rows(
        &mut self,
        id: SnapshotId,
        shard: &Shard,
        table: &Renamed,
        rows: Rows<'_>,
        out: &mut BatchBuilder,
    ) {
        let is_asked = |round: &&Round| {
            round.id == id && round.table.as_ref() == Some(&table.name) && round.awaited.contains(shard)
        };
        let Some(round) = self.round.as_ref().filter(is_asked) else { return };
        let schema = out.schema(&table.encoded);
        out.push(&Entry::Snapshot(round.job, SnapshotStep::Rows(Rows { schema, ..rows })));
        let job = self.jobs.get_mut(&round.job).expect("a round has its job");
        job.sent.push_back((out.next_offset(), rows.bytes.len(), Instant::now()));
    }

    /// Takes any other step of a shard's snapshot. `database` is the cluster's.
    pub fn take_step(
        &mut self,
        id: SnapshotId,
        step: SnapshotStep<'_>,
        from: &Input,
        database: &str,
        out: &mut BatchBuilder,
    ) {
        let Some(round) = self.round.as_mut().filter(|round| round.id == id && round.awaited.contains(&from.shard))
        else {
            return;
        };
        let job = self.jobs.get_mut(&round.job).expect("a round has its job");
        let mut publish = |step| out.push(&Entry::Snapshot(job.request.id, step));
        let adopted = |name: TableName| TableName::new(database, name.table);
        match (step, round.table.clone()) {
            (SnapshotStep::Plan { server, mut databases, tables }, None) => {
                let known: BTreeSet<_> = round.planned.iter().chain(&job.request.except).cloned().collect();
                let is_new = |name: &TableName| job.request.tables.covers(name) && !known.contains(name);
                round.planned.extend(tables.into_iter().map(adopted).filter(is_new));
                round.awaited.remove(&from.shard);
                if round.awaited.is_empty() {
                    for (name, create) in &mut databases {
                        (*create, *name) = (create.replacen(&quote(name), &quote(database), 1), database.to_owned());
                    }
                    publish(SnapshotStep::Plan { server, databases, tables: round.planned.clone() });
                    job.tables = self.round.take().map(|round| round.planned.into());
                }
            }
            (SnapshotStep::TableBegin { table, create }, Some(asked)) if table.table == asked.table => {
                if !round.begun.insert(from.shard.clone()) {
                    self.round = None;
                } else if round.begun.len() == 1 {
                    publish(SnapshotStep::TableBegin { table: asked, create });
                }
            }
            (SnapshotStep::End, Some(table)) => {
                round.awaited.remove(&from.shard);
                if round.awaited.is_empty() {
                    if !round.begun.is_empty() {
                        publish(SnapshotStep::TableEnd { table });
                    }
                    job.tables.as_mut().and_then(VecDeque::pop_front);
                    self.round = None;
                }
            }
            (SnapshotStep::Failed { error, fix }, _) => {
                publish(SnapshotStep::Failed { error: format!("shard `{}`: {error}", from.shard), fix });
                (job.has_ended, self.round) = (true, None);
            }
            _ => {}
        }
    }
}
