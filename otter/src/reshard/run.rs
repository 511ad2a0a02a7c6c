//! Takes a job through its phases, from wherever it is.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use cdc_config::Config;
use cdc_mysql::Connection;
use cdc_program::{Fault, Recovery, Result, Retries, print, print_line};
use cdc_shard::ShardMap;
use futures_util::future::try_join_all;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Manner, Order, Subject,
    carriers::{Carrier, Carriers},
    guards::{Guards, Part, rest},
    hook::tell,
    job::{Job, Phase, State, cancelled},
    list,
    survey::Survey,
    switch::{Switch, releases},
};
use crate::{
    desk::{Desk, not_holding},
    job::{Meter, Request, Throttle, crash_point},
    sync::run_hop,
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A process that was just killed may hold its claim for a moment.
const CLAIM_WAIT: Duration = Duration::from_secs(2);
const NOTE_FAULT_WITHIN: Duration = Duration::from_secs(2);
const CATCH_UP_WITHIN: Duration = Duration::from_secs(10);

pub async fn start(subject: Subject<'_>, order: &Order) -> Result<()> {
    let (State { map, job, .. }, name) = (subject.state(None).await?, subject.name);
    let to: Vec<_> = order.to.iter().map(|shard| subject.cluster.plain(shard)).collect();
    let is_asked = |job: &Job| if order.double { job.is_doubling } else { job.to == to };
    let previous = match job {
        Some(job) if is_asked(&job) && order.dry_run => return super::job::print_status(subject, false).await,
        Some(job) if is_asked(&job) => return resume(subject, job, Some(order.hold), &order.manner).await,
        Some(job) if job.phase != Phase::Switched => return Err(another_job(name, &job)),
        Some(job) if job.is_finishing && to != map.shards => {
            return Err(Fault::stop(
                format!("the last job of `{name}` is being finished"),
                format!("complete `otter reshard finish {name}` first"),
            ));
        }
        previous => previous,
    };
    if to == map.shards {
        return print_line(format!("`{name}` has these shards already"));
    }
    let to = if order.double { doubled(name, &map)? } else { to };
    previous.iter().try_for_each(|previous| subject.check_rule(previous))?;
    let mut job = Job::new(subject, map, to, order.double, previous);
    let survey = Survey::make(subject, &job).await?;
    if order.dry_run {
        return print(survey.describe(&job).as_bytes()).map(drop);
    }
    (job.verifies, job.holds, job.progress.total_rows) = (!order.no_verify, order.hold, survey.moving_rows());
    (job.bare, job.tells) = (survey.bare, order.manner.on_switch.is_some());
    let begin = |state: &mut State| match &state.job {
        Some(other) if other.id == job.id => Ok(()),
        Some(other) if other.is_finishing || Some(other.id) != job.previous.as_ref().map(|previous| previous.id) => {
            Err(another_job(name, other))
        }
        other if state.map != job.from || other.is_some() != job.previous.is_some() => {
            Err(Fault::stop("the cluster has just changed", "run it again"))
        }
        _ => {
            state.job = Some(job.clone());
            Ok(())
        }
    };
    subject.change(begin).await?;
    crash_point("begun");
    resume(subject, job, None, &order.manner).await
}

fn another_job(cluster: &str, job: &Job) -> Fault {
    let fix = format!("complete it with `{}`, or run `otter reshard cancel {cluster}`", job.command(cluster));
    Fault::stop(format!("cluster `{cluster}` has another job, to {}", list(&job.to)), fix)
}

/// Shard `k` keeps the keys `k` of `2N`, and its standby gets `k + N`.
fn doubled(cluster: &str, map: &ShardMap) -> Result<Vec<cdc_shard::Shard>> {
    let standby = |shard| {
        let fix =
            format!("list one in `standbys` of a cluster that has had no job, or run `otter reshard seed {cluster}`");
        map.standbys.get(shard).cloned().ok_or_else(|| Fault::stop(format!("shard `{shard}` has no standby"), fix))
    };
    map.shards.iter().cloned().map(Ok).chain(map.shards.iter().map(standby)).collect()
}

async fn request_switch(subject: Subject<'_>, id: u64) -> Result<Job> {
    subject.change_job(id, |job, _| job.request = job.request.or(Some(Request::Switch))).await
}

/// For the web page: lets the job with this id switch, if it is holding.
pub async fn release(config: &Config, cluster: &str, id: &str) -> Result<()> {
    let subject = Subject::new(config, cluster)?;
    let job = subject.state(None).await?.job.filter(|job| job.id.to_string() == id && job.is_holding());
    request_switch(subject, job.ok_or_else(not_holding)?.id).await.map(drop)
}

pub async fn order_switch(subject: Subject<'_>, manner: &Manner) -> Result<()> {
    let none = || Fault::stop(format!("cluster `{}` has no job", subject.name), "start one with `otter reshard run`");
    let id = subject.state(None).await?.job.ok_or_else(none)?.id;
    let mut job = request_switch(subject, id).await?;
    tracing::info!("the job switches as soon as it has caught up");
    while job.phase != Phase::Switched && subject.is_claimed(&job).await? {
        sleep(LOOK_EVERY / 10).await;
        job = subject.state(None).await?.job.filter(|job| job.id == id).ok_or_else(cancelled)?;
    }
    if job.phase != Phase::Switched {
        return resume(subject, job, None, manner).await;
    }
    tell(subject, &job, manner)?;
    say_switched(subject, &job)
}

fn say_switched(subject: Subject<'_>, job: &Job) -> Result<()> {
    let (name, shards) = (subject.name, list(&job.to));
    print_line(format!("`{name}` is on {shards}; once every client has the new map, run `otter reshard finish {name}`"))
}

/// Goes on through faults that time can mend. `holds` replaces what the job was started with.
async fn resume(subject: Subject<'_>, job: Job, holds: Option<bool>, manner: &Manner) -> Result<()> {
    if job.tells && job.phase < Phase::Switched && manner.on_switch.is_none() {
        return Err(Fault::reconfigure(
            "the job was started with --on-switch, and clients may depend on that",
            "give that command again, or `--on-switch true` to do without",
        ));
    }
    let (mut retries, mut desk) = (Retries::default(), None);
    loop {
        let attempt = async {
            let Some(claim) = subject.claim(&job, CLAIM_WAIT).await? else {
                desk = None;
                return Err(Fault::stop(
                    format!("another otter is running the job of `{}`", subject.name),
                    "see `otter reshard status`",
                ));
            };
            desk.get_or_insert_with(|| Desk::of_reshard(subject.config, subject.name));
            let adopt = |job: &mut Job, _: &mut _| {
                (job.holds, job.tells, job.fault) = (holds.unwrap_or(job.holds), manner.on_switch.is_some(), None)
            };
            let job = subject.change_job(job.id, adopt).await?;
            if job.request == Some(Request::Cancel) {
                return Err(Fault::stop(
                    "the job is being cancelled",
                    format!("go on with `otter reshard cancel {}`", subject.name),
                ));
            }
            let (hops, copied) = (JoinSet::new(), Arc::default());
            Runner { subject, manner, job, claim, hops, copied }.run().await
        };
        match attempt.await {
            Ok(()) => return say_switched(subject, &job),
            Err(fault) => {
                // Only the job's own otter speaks for it, and the broker may be what is at fault.
                if desk.is_some() {
                    let note = subject.change_job(job.id, |job, _| job.fault = Some(fault.clone()));
                    let _it_is_also_logged = timeout(NOTE_FAULT_WITHIN, note).await;
                }
                retries.after(fault).await?;
            }
        }
    }
}

struct Runner<'a> {
    subject: Subject<'a>,
    manner: &'a Manner,
    job: Job,
    claim: Connection,
    hops: JoinSet<Result<()>>,
    copied: Arc<AtomicU64>,
}

impl Runner<'_> {
    async fn run(mut self) -> Result<()> {
        let (subject, job) = (self.subject, self.job.clone());
        for shard in if job.has_switched() { job.to.clone() } else { job.shards() } {
            Guards::open(subject, &shard).await?.follow_failover().await?;
        }
        if job.phase == Phase::Switched {
            return Ok(());
        }
        let carriers = Carriers::new(subject, &job).await?;
        if !job.has_switched() {
            // Past the last release there is no way back, and no hop may write.
            let drains = job.phase < Phase::Switching || releases(subject, &job).await?.contains(&false);
            if drains {
                self.get_ready(&carriers).await?;
            }
            self.switch(&carriers, drains).await?;
        }
        self.hops.shutdown().await;
        carriers.dismiss().await?;
        subject.dismiss_lookouts(&job).await?;
        tell(subject, &job, self.manner)?;
        self.enter(Phase::Switched).await
    }

    async fn enter(&mut self, phase: Phase) -> Result<()> {
        let progress = self.job.progress;
        let enter = |job: &mut Job, _: &mut _| {
            (job.phase, job.progress) = (if phase > job.phase { phase } else { job.phase }, progress)
        };
        self.job = self.subject.change_job(self.job.id, enter).await?;
        Ok(())
    }

    async fn get_ready(&mut self, carriers: &Carriers<'_>) -> Result<()> {
        let (subject, job) = (self.subject, self.job.clone());
        if job.phase == Phase::Preparing {
            self.watching(prepare(subject, &job, carriers)).await?;
            crash_point("guarded");
            self.enter(Phase::Copying).await?;
        }
        self.start_hops(carriers);
        if self.job.phase == Phase::Copying {
            self.copy(carriers).await?;
            crash_point("copied");
            self.enter(Phase::Verifying).await?;
        }
        if self.job.phase == Phase::Verifying {
            for carrier in carriers.all.iter().filter(|_| job.verifies) {
                self.verify(carrier).await?;
            }
            crash_point("verified");
            self.enter(Phase::Holding).await?;
        }
        if self.job.is_holding() {
            tracing::info!("caught up and verified; holding until `otter reshard switch {}`", subject.name);
        }
        while self.job.is_holding() {
            sleep(LOOK_EVERY / 10).await;
            self.look().await?;
        }
        // Time has passed since the rows were compared.
        if job.verifies && (job.phase > Phase::Verifying || self.job.holds) {
            for carrier in &carriers.all {
                if !carrier.begins_alike(subject).await? {
                    self.verify(carrier).await?;
                }
            }
        }
        Ok(())
    }

    async fn verify(&mut self, carrier: &Carrier) -> Result<()> {
        let problems = self.watching(carrier.verify(self.subject, Default::default())).await?;
        let mend = if self.job.is_doubling {
            format!("run `otter check {} --repair`", self.subject.name)
        } else {
            "cancel the job, and start again".to_owned()
        };
        Fault::combine(problems).map_err(|fault| match fault.recovery {
            Recovery::Retry => fault,
            _ => Fault::stop(
                fault.error,
                format!("nothing has switched; find what else writes to `{}`, and {mend}", carrier.taker),
            ),
        })
    }

    fn start_hops(&mut self, carriers: &Carriers<'_>) {
        for carrier in carriers.all.iter().filter(|carrier| carrier.hop.is_move) {
            self.hops.spawn(run_hop(self.subject.config.clone(), carrier.hop.clone(), self.copied.clone()));
        }
    }

    /// Fails if a hop has, or if the job is being cancelled.
    async fn look(&mut self) -> Result<()> {
        self.claim.execute("DO 0").await?;
        if let Some(ended) = self.hops.try_join_next() {
            let (name, fault) =
                (self.subject.name, ended.expect("a hop does not panic").expect_err("a move does not end by itself"));
            let is_lost = fault.fix.contains("otter recopy");
            let fix = if is_lost { format!("run `otter reshard cancel {name}`, and start again") } else { fault.fix };
            return Err(Fault { fix: format!("nothing has switched; {fix}"), ..fault });
        }
        let job = self
            .subject
            .state(None)
            .await?
            .job
            .filter(|job| job.id == self.job.id && job.request != Some(Request::Cancel));
        self.job.request = job.ok_or_else(cancelled)?.request;
        Ok(())
    }

    async fn watching<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            match tokio::time::timeout(LOOK_EVERY, &mut work).await {
                Ok(outcome) => return outcome,
                Err(_) => self.look().await?,
            }
        }
    }

    /// A throttled copy is stopped, as it can go on from its marks.
    async fn copy(&mut self, carriers: &Carriers<'_>) -> Result<()> {
        if self.job.is_doubling {
            return Ok(());
        }
        let (mut servers, mut meter) = (Vec::new(), Meter::new("the copy", self.job.progress));
        for shard in self.job.shards() {
            servers.push((Throttle::new(&self.manner.limits)?, self.subject.connect(&shard).await?));
        }
        let mut moved_at = Instant::now();
        loop {
            let caught_up = carriers.catch_up(LOOK_EVERY).await;
            meter.add(self.copied.swap(0, Ordering::Relaxed));
            self.look().await?;
            match caught_up {
                Ok(()) => break,
                Err(_) if meter.progress.rows != self.job.progress.rows || self.hops.is_empty() => {
                    moved_at = Instant::now()
                }
                Err(fault) if moved_at.elapsed() > CATCH_UP_WITHIN => {
                    tracing::warn!("{fault}");
                    moved_at = Instant::now();
                }
                Err(_) => {}
            }
            self.job.progress = meter.progress;
            self.enter(Phase::Copying).await?;
            let reasons = try_join_all(servers.iter_mut().map(|(throttle, server)| throttle.reason(server))).await?;
            match (reasons.iter().any(Option::is_some), self.hops.is_empty()) {
                (true, _) => self.hops.shutdown().await,
                (false, true) => self.start_hops(carriers),
                (false, false) => {}
            }
        }
        if self.hops.is_empty() {
            self.start_hops(carriers);
        }
        self.job.progress = meter.progress;
        meter.finish();
        Ok(())
    }

    async fn switch(&mut self, carriers: &Carriers<'_>, drains: bool) -> Result<()> {
        let (subject, job) = (self.subject, self.job.clone());
        self.enter(Phase::Switching).await?;
        for failures in 0.. {
            if drains {
                self.look().await?;
            }
            let mut switch = Switch::prepare(subject, &job, carriers, drains).await?;
            let caught_up = if drains { carriers.catch_up(CATCH_UP_WITHIN).await } else { Ok(()) };
            match caught_up {
                Ok(()) if switch.attempt(failures).await? => break,
                Ok(()) if failures % 10 == 5 => {
                    tracing::warn!("open transactions or a backlog keep the switch from being brief; trying again")
                }
                Ok(()) => {}
                Err(fault) => tracing::warn!("{fault}"),
            }
            rest(failures).await;
        }
        let publish =
            |job: &mut Job, map: &mut ShardMap| (*map, job.phase, job.request) = (job.next_map(), Phase::Telling, None);
        self.job = subject.change_job(job.id, publish).await?;
        crash_point("published");
        tracing::info!("switched to {}", list(&job.to));
        Ok(())
    }
}

/// Gives the new shards their tables, and every shard its guards, by which it owns what the old map says.
async fn prepare(subject: Subject<'_>, job: &Job, carriers: &Carriers<'_>) -> Result<()> {
    // One at a time, as shards of one server share otter's tables.
    let mut shards = Vec::new();
    for shard in job.shards().iter().filter(|shard| !carriers.is_native(shard)) {
        let mut guards = Guards::open(subject, shard).await?;
        guards.enrol(shard, "@@server_id").await?;
        guards.fence_patiently(&[Part::Kept, Part::Granted]).await?;
        guards.reset(&job.from.shards, &[]).await?;
        shards.push(guards);
    }
    for carrier in &carriers.all {
        match &carrier.native {
            None if carrier.hop.is_move => subject.copy_schema(&carrier.giver, &carrier.taker).await?,
            None => carrier.catch_up(subject, CATCH_UP_WITHIN * 6).await?,
            Some(pair) => {
                let server_id: String = pair.lock().await.standby.one("SELECT @@server_id").await?;
                Guards::open(subject, &carrier.giver).await?.enrol(&carrier.taker, &server_id).await?;
            }
        }
    }
    try_join_all(shards.iter_mut().map(Guards::install)).await?;
    for carrier in carriers.all.iter().filter(|carrier| carrier.native.is_some()) {
        carrier.catch_up(subject, CATCH_UP_WITHIN).await?;
    }
    Ok(())
}
