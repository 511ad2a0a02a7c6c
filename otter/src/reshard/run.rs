//! The commands that begin a job, resume it and order its switch.

use std::time::Duration;

use cdc_config::Config;
use cdc_program::{Fault, Result, Retries, print, print_line};
use cdc_shard::ShardMap;
use tokio::time::{sleep, timeout};

use super::{
    Manner, Order, Subject,
    hook::tell,
    job::{Job, Phase, State, cancelled},
    list,
    runner::{LOOK_EVERY, run_phases},
    status::print_status,
    survey::Survey,
};
use crate::{
    desk::{Desk, not_holding},
    job::{Request, crash_point},
};

/// A process that was just killed may hold its claim for a moment.
const CLAIM_WAIT: Duration = Duration::from_secs(2);
const NOTE_FAULT_WITHIN: Duration = Duration::from_secs(2);

pub async fn start(subject: Subject<'_>, order: &Order) -> Result<()> {
    let (State { map, job, .. }, name) = (subject.state(None).await?, subject.name);
    let to: Vec<_> = order.to.iter().map(|shard| subject.cluster.plain(shard)).collect();
    let is_asked = |job: &Job| if order.double { job.is_doubling } else { job.to == to };
    let previous = match job {
        Some(job) if is_asked(&job) && order.dry_run => return print_status(subject, false).await,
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
            run_phases(subject, manner, job, claim).await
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
