//! A reshard's state, which the broker stores in one record with the map. So there is one job at most, and the switch
//! publishes the map and its own end together.

use std::time::Duration;

use cdc_link::{BrokerClient, JobStatus};
use cdc_mysql::Connection;
use cdc_program::{Fault, Result, Retries};
use cdc_shard::{ClusterRecord, Layout, Place, Shard, ShardMap};
use serde::{Deserialize, Serialize};

use super::{Subject, list};
use crate::{
    job::{Claim, Progress, Request},
    sync::cluster_record,
};

const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    format: u32,
    pub id: u64,
    /// The database and the layout by which rows were copied, and so by which they may be deleted.
    pub rule: (String, Layout),
    pub from: ShardMap,
    pub to: Vec<Shard>,
    /// The new shards are the standbys.
    pub is_doubling: bool,
    pub phase: Phase,
    pub verifies: bool,
    pub holds: bool,
    /// It was started with `--on-switch`. The command is not stored, or whoever may write to the broker could run one.
    pub tells: bool,
    pub request: Option<Request>,
    pub progress: Progress,
    /// The new shards that had none of the tables.
    pub bare: Vec<Shard>,
    /// `finish` has begun to delete, and has deleted all.
    pub is_finishing: bool,
    pub is_swept: bool,
    /// Why its last attempt ended.
    #[serde(default)]
    pub fault: Option<Fault>,
    /// One that has switched and is not finished.
    pub previous: Option<Box<Job>>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Preparing,
    Copying,
    Verifying,
    Holding,
    Switching,
    /// The map is published, and `--on-switch` is still to run.
    Telling,
    Switched,
}

impl Job {
    pub fn new(subject: Subject<'_>, from: ShardMap, to: Vec<Shard>, is_doubling: bool, previous: Option<Job>) -> Self {
        let (id, previous) = (fastrand::u64(1..1 << 48), previous.map(Box::new));
        let (verifies, holds, request, progress, bare) = (true, false, None, Progress::default(), Vec::new());
        Self {
            format: FORMAT,
            id,
            rule: (subject.cluster.database.clone(), subject.cluster.layout.clone()),
            from,
            to,
            is_doubling,
            phase: Phase::Preparing,
            verifies,
            holds,
            tells: false,
            request,
            progress,
            bare,
            is_finishing: false,
            is_swept: false,
            fault: None,
            previous,
        }
    }

    pub fn has_switched(&self) -> bool {
        self.phase >= Phase::Telling
    }

    /// Where the claim is taken: on a shard that is sure to be in use.
    fn home(&self) -> &Shard {
        if self.phase == Phase::Switched { &self.to[0] } else { &self.from.shards[0] }
    }

    pub fn next_map(&self) -> ShardMap {
        let mut standbys = self.from.standbys.clone();
        standbys.retain(|shard, standby| self.to.contains(shard) && !self.to.contains(standby));
        let seeded = self.from.seeded && !standbys.is_empty();
        let doubled = if self.is_doubling { Some(self.from.version) } else { self.from.doubled };
        ShardMap { version: self.from.version + 1, shards: self.to.clone(), standbys, seeded, doubled }
    }

    /// The old shards, then the new ones that are not among them.
    pub fn shards(&self) -> Vec<Shard> {
        self.from.shards.iter().chain(self.newcomers()).cloned().collect()
    }

    pub fn newcomers(&self) -> impl Iterator<Item = &Shard> {
        self.to.iter().filter(|shard| !self.from.shards.contains(shard))
    }

    /// The shard whose standby this one was.
    pub fn primary_of(&self, standby: &Shard) -> Option<&Shard> {
        self.from.standbys.iter().find(|(_, other)| self.is_doubling && *other == standby).map(|(shard, _)| shard)
    }

    /// This job and those before it that are not finished.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |job| job.previous.as_deref())
    }

    /// The places whose rows a shard held before one of those jobs.
    pub fn old_places(&self, shard: &Shard) -> Vec<Place> {
        self.lineage().filter_map(|job| job.primary_of(shard).unwrap_or(shard).place_in(&job.from.shards)).collect()
    }

    /// The command that goes on with it.
    pub fn command(&self, cluster: &str) -> String {
        let goal = if self.is_doubling { "--double".to_owned() } else { format!("--to {}", list(&self.to)) };
        let hold = if self.holds && self.phase <= Phase::Holding { " --hold" } else { "" };
        let hook = if self.tells { " --on-switch COMMAND" } else { "" };
        format!("otter reshard run {cluster} {goal}{hold}{hook}")
    }

    pub fn is_holding(&self) -> bool {
        self.phase == Phase::Holding && self.holds && self.request.is_none()
    }

    /// It is stored with the job, so that the broker can show a job that it does not understand.
    pub fn status(&self, cluster: &str) -> JobStatus {
        let advice = match self.phase {
            Phase::Preparing => "adding guards".to_owned(),
            Phase::Copying => "copying".to_owned(),
            Phase::Verifying => "verifying".to_owned(),
            Phase::Holding => format!("holding until `otter reshard switch {cluster}`"),
            Phase::Switching => "switching".to_owned(),
            Phase::Telling => "switched, and --on-switch has not succeeded".to_owned(),
            Phase::Switched => format!("switched; the old rows stay until `otter reshard finish {cluster}`"),
        };
        let way_on = match self.request {
            Some(Request::Cancel) => format!("go on cancelling it with `otter reshard cancel {cluster}`"),
            _ => format!("go on with `{}`", self.command(cluster)),
        };
        JobStatus {
            id: self.id.to_string(),
            subject: cluster.to_owned(),
            change: format!("from {} to {}", list(&self.from.shards), list(&self.to)),
            step: serde_json::json!(self.phase).as_str().unwrap_or_default().to_owned(),
            advice,
            progress: (self.phase == Phase::Copying).then_some(self.progress),
            running: false,
            may_switch: self.is_holding(),
            fault: self.fault.clone().filter(|_| self.phase != Phase::Switched),
            way_on: (self.phase != Phase::Switched).then_some(way_on),
        }
    }

    fn stored(&self, cluster: &str) -> serde_json::Value {
        let mut stored = serde_json::json!(self);
        stored["status"] = serde_json::json!(self.status(cluster));
        stored
    }
}

#[derive(Clone)]
pub struct State {
    pub map: ShardMap,
    pub job: Option<Job>,
    revision: u64,
}

impl Subject<'_> {
    /// With `after`, waits a while for it to change.
    pub async fn state(&self, after: Option<&State>) -> Result<State> {
        let ClusterRecord { revision, map, job } =
            cluster_record(self.config, self.name, after.map(|state| state.revision)).await?;
        let newer = || Fault::stop("a newer otter has started a job on this cluster", "upgrade this one");
        let read = |job| serde_json::from_value::<Job>(job).ok().filter(|job| job.format == FORMAT).ok_or_else(newer);
        Ok(State { map, job: job.map(read).transpose()?, revision })
    }

    /// `change` may run more than once, as on a state that it has already changed if a reply was lost.
    pub async fn change(&self, change: impl Fn(&mut State) -> Result<()>) -> Result<State> {
        let (broker, mut retries) = (BrokerClient::new(self.config, self.name), Retries::default());
        loop {
            let mut state = self.state(None).await?;
            change(&mut state)?;
            state.revision += 1;
            let job = state.job.as_ref().map(|job| job.stored(self.name));
            match broker.swap_cluster(&ClusterRecord { revision: state.revision, map: state.map.clone(), job }).await {
                Ok(true) => return Ok(state),
                Ok(false) => {}
                Err(fault) => retries.after(fault).await?,
            }
        }
    }

    /// Fails if the cluster's job is no longer this one.
    pub async fn change_job(&self, id: u64, change: impl Fn(&mut Job, &mut ShardMap)) -> Result<Job> {
        let state = self.change(|State { job, map, .. }| {
            job.as_mut().filter(|job| job.id == id).map(|job| change(job, map)).ok_or_else(cancelled)
        });
        state.await?.job.ok_or_else(cancelled)
    }

    /// Removes this job, unless it is gone already.
    pub async fn end_job(&self, id: u64, successor: Option<&Job>) -> Result<()> {
        let end = |state: &mut State| {
            if state.job.as_ref().is_some_and(|job| job.id == id) {
                state.job = successor.cloned();
            }
            Ok(())
        };
        self.change(end).await.map(drop)
    }

    pub fn check_rule(&self, job: &Job) -> Result<()> {
        let (database, layout) = &job.rule;
        if (database, layout) == (&self.cluster.database, &self.cluster.layout) {
            return Ok(());
        }
        let tables: Vec<_> = layout.0.iter().map(|(tables, _)| &**tables).collect();
        Err(Fault::reconfigure(
            format!(
                "[clusters.{}] has changed since its job began on the tables {} of `{database}`",
                self.name,
                tables.join(", ")
            ),
            "put `database`, `tables`, `everywhere`, `divisor` and `hash` back as they were until the job has ended",
        ))
    }

    /// Makes this the one process that works on a job, for as long as the connection lasts and is used each minute.
    pub async fn claim(&self, job: &Job, wait: Duration) -> Result<Option<Connection>> {
        self.check_rule(job)?;
        let mut holder = self.connect(job.home()).await?;
        Ok(Claim::take(&mut holder, &self.link(), wait).await?.map(|_| holder))
    }

    pub async fn is_claimed(&self, job: &Job) -> Result<bool> {
        Claim::is_taken(&mut self.connect(job.home()).await?, &self.link()).await
    }
}

pub fn cancelled() -> Fault {
    Fault::stop("the job was cancelled", "see `otter reshard status`")
}
