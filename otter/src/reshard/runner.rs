//! Takes a job through its phases, from wherever it is.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use cdc_mysql::Connection;
use cdc_program::{Fault, Recovery, Result};
use cdc_shard::ShardMap;
use futures_util::future::try_join_all;
use tokio::{task::JoinSet, time::sleep};

use super::{
    Manner, Subject,
    carriers::{Carrier, Carriers},
    guards::{Guards, Part, rest},
    hook::tell,
    job::{Job, Phase, cancelled},
    list,
    switch::{Switch, releases},
};
use crate::{
    job::{Meter, Request, Throttle, crash_point},
    sync::run_hop,
};

pub const LOOK_EVERY: Duration = Duration::from_millis(500);
const CATCH_UP_WITHIN: Duration = Duration::from_secs(10);

/// One attempt, which ends at its first fault. `claim` is the connection that holds the job's claim.
pub async fn run_phases(subject: Subject<'_>, manner: &Manner, job: Job, claim: Connection) -> Result<()> {
    Runner { subject, manner, job, claim, hops: JoinSet::new(), copied: Arc::default() }.run().await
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
            let fault = ended.expect("a hop does not panic").expect_err("a move does not end by itself");
            return Err(Fault { fix: format!("nothing has switched; {}", fault.fix), ..fault });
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
