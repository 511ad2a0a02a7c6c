//! The links to the cluster's topic and to its members', for as long as all last and the members stay the same.

use std::time::Duration;

use cdc_change::{Cursor, Entry, SnapshotId};
use cdc_config::{Cluster, Config};
use cdc_link::{BrokerClient, FromConsumer, FromPublisher, Report, ToPublisher};
use cdc_monitor::{Task, TaskState};
use cdc_program::{Fault, Result};
use futures_util::{
    FutureExt,
    future::{BoxFuture, select_all, try_join_all},
};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    input::{Beginning, Hold, Input},
    merge_subscription,
    roster::{self, Roster},
    state::State,
    way_on,
};
use crate::{capture::Outlet, transaction::BATCH_BYTES};

/// How often the members' topics are told what they may forget, and the broker why one is held.
const TEND_EVERY: Duration = Duration::from_secs(1);
const BARRIER_PAUSE: Duration = Duration::from_millis(200);

pub struct Session<'a> {
    pub name: &'a str,
    pub cluster: &'a Cluster,
    pub outlet: &'a mut Outlet,
    pub state: State,
    /// One for each member.
    pub inputs: Vec<Input>,
    /// The round that the members have been asked for.
    asked: Option<SnapshotId>,
    barrier: Option<Barrier>,
    /// The number of a later one.
    next_barrier: Option<u64>,
    health: Option<Fault>,
}

enum Barrier {
    Asking(u64, BoxFuture<'static, Vec<u64>>),
    /// With the offset that each member must reach.
    Placed(u64, Vec<u64>),
}

/// Ends well when the members have changed.
pub async fn run(config: &Config, name: &str, task: &Task) -> Result<()> {
    let (mut outlet, stored) = Outlet::open(&BrokerClient::new(config, name)).await?;
    let outcome = async {
        let mut session = Session::open(config, name, &mut outlet, State::read(&stored)?).await?;
        task.set(TaskState::Running);
        session.follow().await
    };
    let outcome = outcome.await;
    if let Err(fault) = &outcome {
        outlet.close(fault).await;
    }
    outcome
}

impl<'a> Session<'a> {
    async fn open(config: &'a Config, name: &'a str, outlet: &'a mut Outlet, stored: Option<State>) -> Result<Self> {
        let (cluster, record) = (config.cluster(name)?, BrokerClient::new(config, name).cluster(None).await?);
        let tables = cluster.layout.patterns(&cluster.database);
        let mut state = match stored {
            Some(state) => state,
            // Under an older map, a topic's beginning may hold what was no change of the cluster's.
            None if record.map.version > 1 => State::new(roster::at_the_ends(config, name).await?),
            None => State::new(Roster::new(&record.map)),
        };
        if record.revision == 0 && state.roster.version == 1 && !state.roster.shards().eq(&record.map.shards) {
            state.begin_again(roster::at_the_ends(config, name).await?);
            outlet.batch.push(&Entry::Gap(format!("the shards of `{name}` were changed in the configuration")));
        }
        if state.tables != tables {
            outlet.announce(&tables);
            state.tables = tables.clone();
        }

        let mut inputs = Vec::new();
        for member in &mut state.roster.members {
            let beginning = member.cursor.map_or(Beginning::Earliest, Beginning::At);
            let (input, start) = Input::open(config, name, &member.shard, beginning).await?;
            member.cursor = Some(start);
            inputs.push(input);
        }
        state.flush(outlet).await;
        outlet.wait_until_durable().await?;
        for shard in
            std::mem::take(&mut state.roster.departed).iter().filter(|shard| config.source(&shard.server).is_ok())
        {
            BrokerClient::new(config, &shard.server).unsubscribe(&merge_subscription(name, shard)).await?;
        }
        tracing::info!("cluster `{name}`: merging {}", list(state.roster.shards()));
        outlet.send(&FromPublisher::Health(None));
        outlet.send(&FromPublisher::Setting(tables));
        let (asked, barrier, next_barrier, health) = (None, None, None, None);
        Ok(Self { name, cluster, outlet, state, inputs, asked, barrier, next_barrier, health })
    }

    pub fn cursor(&self, index: usize) -> Cursor {
        self.state.roster.members[index].cursor.expect("its input is open")
    }

    async fn follow(&mut self) -> Result<()> {
        let mut tend_at = Instant::now() + TEND_EVERY;
        loop {
            if self.state.open.is_none() {
                self.serve_snapshots().await;
                self.serve_barriers().await;
            }
            if tend_at <= Instant::now() {
                self.tend().await?;
                tend_at = Instant::now() + TEND_EVERY;
            }
            let Some(index) = self.oldest_ready()? else {
                self.wait(tend_at).await?;
                continue;
            };
            if self.forward(index)? {
                self.state.flush(self.outlet).await;
                return self.outlet.wait_until_durable().await;
            }
            if self.outlet.batch.size_bytes() >= BATCH_BYTES {
                self.state.flush(self.outlet).await;
            }
            // Under a backlog there is no other wait in which to hear the broker.
            while let Some(message) = self.outlet.receive().now_or_never() {
                self.handle(message?);
            }
        }
    }

    fn may_read(&self, index: usize) -> bool {
        self.state.open.is_none_or(|open| open == index) && self.inputs[index].hold.is_none()
    }

    fn oldest_ready(&mut self) -> Result<Option<usize>> {
        self.inputs.iter_mut().try_for_each(Input::try_fill)?;
        let age = |index: usize| Some((self.inputs[index].batch.as_ref()?.header().time_us, index));
        Ok((0..self.inputs.len()).filter(|&index| self.may_read(index)).filter_map(age).min().map(|(_, index)| index))
    }

    async fn wait(&mut self, deadline: Instant) -> Result<()> {
        let is_worth_flushing = self.outlet.is_worth_flushing();
        let empty = self.inputs.iter_mut().filter(|input| input.batch.is_none());
        let filled = select_all(empty.map(|input| input.fill().boxed()).chain([std::future::pending().boxed()]));
        let placed = async {
            let Some(Barrier::Asking(number, offsets)) = &mut self.barrier else { return std::future::pending().await };
            Barrier::Placed(*number, offsets.await)
        };
        let message = tokio::select! {
            biased;
            message = self.outlet.receive() => message?,
            placed = placed => {
                self.barrier = Some(placed);
                None
            }
            filled = filled.map(|(filled, ..)| filled) => filled.map(|()| None)?,
            () = sleep_until(deadline) => None,
            () = std::future::ready(()), if is_worth_flushing => {
                self.state.flush(self.outlet).await;
                None
            }
        };
        self.handle(message);
        Ok(())
    }

    fn handle(&mut self, message: Option<ToPublisher>) {
        match message {
            Some(ToPublisher::Snapshots(jobs)) => self.state.snapshots.set_jobs(jobs),
            Some(ToPublisher::Barrier(number)) => self.next_barrier = Some(number),
            _ => {}
        }
    }

    async fn serve_snapshots(&mut self) {
        let State { snapshots, roster, .. } = &mut self.state;
        let is_at_begin = |input: &Input| input.hold == Some(Hold::TableBegin);
        if self.inputs.iter().any(is_at_begin) {
            // A shard that is held otherwise may be waiting for these.
            if self.inputs.iter().any(|input| input.hold.is_some() && !is_at_begin(input)) {
                snapshots.abandon_round();
            }
            if self.inputs.iter().all(|input| is_at_begin(input) || !snapshots.awaits(&input.shard)) {
                self.inputs.iter_mut().filter(|input| is_at_begin(input)).for_each(Input::end_hold);
            }
        }
        let may_begin = self.inputs.iter().all(|input| input.hold.is_none());
        let ended = snapshots.advance(may_begin.then_some(&*roster), &mut self.outlet.batch);
        if std::mem::replace(&mut self.asked, snapshots.round_id()) != self.asked {
            for (index, input) in self.inputs.iter().enumerate() {
                input.link.send(&FromConsumer::Snapshot(snapshots.request(self.cluster, roster, index)));
            }
        }
        if self.asked.is_some() {
            self.report_progress();
        }
        for id in ended {
            self.state.flush(self.outlet).await;
            self.outlet.send(&FromPublisher::SnapshotFinished(id));
        }
    }

    /// This is also what lets the members' snapshots go on.
    fn report_progress(&self) {
        for (index, input) in self.inputs.iter().enumerate().filter(|_| !self.state.snapshots.is_ahead()) {
            input.link.send(&FromConsumer::Progress(Some(self.cursor(index)), Report::Following));
        }
    }

    async fn serve_barriers(&mut self) {
        if let Some(Barrier::Asking(number, offsets)) = &mut self.barrier
            && let Some(offsets) = offsets.now_or_never()
        {
            self.barrier = Some(Barrier::Placed(*number, offsets));
        }
        if let Some(Barrier::Placed(number, offsets)) = &self.barrier
            && offsets.iter().enumerate().all(|(index, offset)| self.cursor(index).offset >= *offset)
        {
            self.state.flush(self.outlet).await;
            self.outlet.send(&FromPublisher::Reached(*number));
            self.barrier = None;
        }
        if self.barrier.is_none()
            && let Some(number) = self.next_barrier.take()
        {
            let brokers = self.inputs.iter().map(|input| input.broker.clone());
            self.barrier = Some(Barrier::Asking(number, place_barrier(brokers.collect()).boxed()));
        }
    }

    async fn tend(&mut self) -> Result<()> {
        self.state.flush(self.outlet).await;
        self.outlet.wait_until_durable().await?;
        (0..self.inputs.len()).for_each(|index| self.inputs[index].link.send(&FromConsumer::Hold(self.cursor(index))));
        self.report_progress();
        let health = self.inputs.iter().find_map(|input| self.explain(input));
        if health != self.health {
            health.iter().for_each(|fault| tracing::warn!("cluster `{}`: {fault}", self.name));
            self.outlet.send(&FromPublisher::Health(health.clone()));
            self.health = health;
        }
        Ok(())
    }

    fn explain(&self, held: &Input) -> Option<Fault> {
        let others = || list(self.inputs.iter().filter(|other| other.hold != held.hold).map(|other| &other.shard));
        let (awaited, fix) = match held.hold.as_ref()? {
            Hold::Grant(givers) => (format!("the release of {}", list(givers.iter())), "see that erosa captures there"),
            Hold::Statement(statement) => (format!("{} to run {statement} too", others()), "run it there"),
            Hold::TableBegin => (format!("the snapshot of {}", others()), "see that erosa captures there"),
        };
        Some(Fault::retry(
            format!("the changes of {} wait for {awaited}", held.shard),
            format!("{fix}, or {}", way_on(self.name)),
        ))
    }
}

/// For each topic, an offset after all that its server has committed.
async fn place_barrier(brokers: Vec<BrokerClient>) -> Vec<u64> {
    let name = fastrand::u64(..);
    loop {
        match try_join_all(brokers.iter().map(|broker| broker.barrier(name))).await {
            Ok(barriers) => return barriers.iter().map(|barrier| barrier.offset).collect(),
            // The shard's own topic says why.
            Err(_) => sleep(BARRIER_PAUSE).await,
        }
    }
}

fn list<'a>(shards: impl Iterator<Item = &'a cdc_shard::Shard>) -> String {
    shards.map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
