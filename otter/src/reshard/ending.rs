//! The two ends of a job. Each can be run again after a crash.
//!
//! Both delete only rows that the shard does not own, and that another is known to: by the map, and by that shard's own
//! row of ownership.

use std::{collections::BTreeSet, time::Duration};

use cdc_change::{TableName, TableSchema};
use cdc_mysql::{Connection, quote_table};
use cdc_program::{Fault, Recovery, Result, print_line};
use cdc_shard::{Handover, Place, Shard, Spread};

use super::{
    Subject,
    carriers::{Carriers, givers},
    guards::{Guards, Part},
    job::{Job, Phase},
    replication,
    schema::check_delete_triggers,
    survey::{in_any, number_sql},
    switch::releases,
};
use crate::{
    apply::run_statements,
    counted,
    job::{Limits, Meter, Progress, Request, Sweep, Throttle, crash_point},
    target::marks,
};

/// A running job looks for a request twice a second, but may be in a long statement.
const CLAIM_WAIT: Duration = Duration::from_mins(1);
const THROTTLED_FOR: Duration = Duration::from_millis(500);

struct Cleaner<'a> {
    subject: Subject<'a>,
    claim: Connection,
    limits: &'a Limits,
    meter: Meter,
}

impl<'a> Cleaner<'a> {
    async fn new(subject: Subject<'a>, job: &Job, limits: &'a Limits) -> Result<Self> {
        let busy = || Fault::stop(format!("another otter is working on `{}`", subject.name), "stop it, or wait for it");
        let claim = subject.claim(job, CLAIM_WAIT).await?.ok_or_else(busy)?;
        let meter = Meter::new("the clean-up", Progress { total_rows: job.progress.total_rows, ..Progress::default() });
        Ok(Self { subject, claim, limits, meter })
    }

    /// Deletes the shard's rows that are in any of `held` and not in `owned`. If it owns nothing, its tables that are
    /// everywhere are emptied too.
    async fn sweep(&mut self, shard: &Shard, held: &[Place], owned: Option<Place>) -> Result<()> {
        let (subject, mut throttle) = (self.subject, Throttle::new(self.limits)?);
        let mut guards = Guards::open(subject, shard).await?;
        if guards.enrolled_as().await?.as_ref() != Some(shard) {
            return Ok(());
        }
        let unguarded: Vec<_> = guards.lacking().await?.into_iter().map(|(table, ..)| table).collect();
        let mut connection = guards.connection;
        let condition = |schema: &TableSchema| match subject.cluster.layout.spread(&schema.name.table)? {
            Spread::Everywhere => owned.is_none().then(|| "TRUE".to_owned()),
            Spread::ByKey(key) => {
                let number = number_sql(key, schema).ok()?;
                Some(format!("{} AND NOT {}", in_any(held, &number), in_any(owned.as_slice(), &number)))
            }
        };
        let has_strangers = held.iter().any(|place| owned.is_none_or(|owned| !place.is_within(owned)));
        for name in subject.tables(&mut connection, shard).await?.iter().filter(|_| has_strangers) {
            check_delete_triggers(&mut connection, name).await?;
            let mut sweep = Sweep::new(&mut connection, name, condition).await?;
            while let Some((deletes, rows)) = sweep.next(&mut connection).await? {
                if unguarded.contains(name) {
                    return Err(Fault::stop(
                        format!(
                            "{name} on `{shard}` has no guards, and holds rows of other shards that may be nowhere else"
                        ),
                        "move those rows to their shards, or delete them if they are there already; then run this again",
                    ));
                }
                let opening = ["BEGIN".into(), marks::guest_note(&subject.link(), &[])];
                let statements = opening.into_iter().chain(deletes).chain(["COMMIT".into()]).collect();
                run_statements(&mut connection, statements).await.map_err(|failure| failure.fault)?;
                crash_point("deleting");
                self.meter.add(rows);
                loop {
                    self.claim.execute("DO 0").await?;
                    if throttle.reason(&mut connection).await?.is_none() {
                        break;
                    }
                    tokio::time::sleep(THROTTLED_FOR).await;
                }
            }
        }
        Ok(())
    }
}

/// A server that owns nothing may be gone for good, and must not keep a job from ending. Its guards refuse every write.
async fn within_reach(
    subject: Subject<'_>,
    shards: impl IntoIterator<Item = Shard>,
    owners: &[Shard],
) -> Result<BTreeSet<Shard>> {
    let mut reached = BTreeSet::new();
    for shard in shards.into_iter().collect::<BTreeSet<_>>() {
        let identify = async {
            let mut guards = Guards::open(subject, &shard).await?;
            guards.follow_failover().await?;
            match guards.enrolled_as().await?.filter(|other| *other != shard) {
                Some(other) => Err(Fault::retry(format!("the `url` of `{shard}` leads to `{other}`"), "correct it")),
                None => Ok(()),
            }
        };
        match identify.await {
            Ok(()) => drop(reached.insert(shard)),
            Err(fault) if owners.contains(&shard) || fault.recovery != Recovery::Retry => return Err(fault),
            Err(fault) => tracing::warn!("{}; it owns no keys, so it is left as it is", fault.error),
        }
    }
    Ok(reached)
}

pub async fn finish(subject: Subject<'_>, keeps_guards: bool, limits: &Limits) -> Result<()> {
    let (state, name) = (subject.state(None).await?, subject.name);
    let Some(job) = state.job else {
        // An earlier finish may have kept them.
        for shard in &state.map.shards {
            let mut guards = Guards::open(subject, shard).await?;
            if keeps_guards { guards.follow_failover().await } else { guards.remove().await }?;
        }
        return print_line(format!("`{name}` has no job to finish"));
    };
    if job.phase != Phase::Switched {
        let fix = format!("complete it with `{}`, or run `otter reshard cancel {name}`", job.command(name));
        return Err(Fault::stop(format!("the job of `{name}` has not completed its switch"), fix));
    }
    let mut cleaner = Cleaner::new(subject, &job, limits).await?;
    let shards = within_reach(subject, job.lineage().flat_map(Job::shards), &job.to).await?;
    if !job.is_swept {
        subject.change_job(job.id, |job, _| job.is_finishing = true).await?;
        check_owners(subject, &job, &shards).await?;
        for shard in &shards {
            cleaner.sweep(shard, &job.old_places(shard), shard.place_in(&job.to)).await?;
        }
        subject.change_job(job.id, |job, _| job.is_swept = true).await?;
    }
    crash_point("swept");
    for shard in shards.iter().filter(|_| !keeps_guards) {
        Guards::open(subject, shard).await?.remove().await?;
        cleaner.claim.execute("DO 0").await?;
    }
    subject.end_job(job.id, None).await?;
    if subject.cluster.first_map().shards != job.to {
        tracing::info!(
            "set `shards` of [clusters.{name}] to {}, for a broker that loses its data",
            super::list(&job.to)
        );
    }
    print_line(format!(
        "`{name}` is finished: {} deleted from the old shards",
        counted(cleaner.meter.progress.rows, "row")
    ))
}

/// Each new shard must be up, take writes and hold its grant, and no delete may reach it by replication.
async fn check_owners(subject: Subject<'_>, job: &Job, all: &BTreeSet<Shard>) -> Result<()> {
    for shard in &job.to {
        let mut guards = Guards::open(subject, shard).await?;
        let keep = "no row was deleted; bring back the server that took the switch";
        if guards.last_job(Part::Granted).await? != Some(job.id) || guards.connection.is_read_only().await? {
            return Err(Fault::stop(format!("`{shard}` is read-only, or does not hold the grant of this job"), keep));
        }
        let present = subject.tables(&mut guards.connection, shard).await?;
        for other in all.iter().filter(|other| *other != shard) {
            let mut source = subject.connect(other).await?;
            if other.server != shard.server
                && replication::channel(&mut guards.connection, &mut source).await?.is_some()
            {
                let error = format!("`{shard}` replicates from `{other}`, so it would lose its rows too");
                return Err(Fault::stop(error, "remove that replication"));
            }
            let gave =
                job.old_places(other).iter().any(|old| shard.place_in(&job.to).is_some_and(|new| old.meets(new)));
            let lacks = |name: &&TableName| gave && present.iter().all(|there| there.table != name.table);
            if let Some(name) = subject.tables(&mut source, other).await?.iter().find(lacks) {
                return Err(Fault::stop(
                    format!("`{shard}` has no table `{}`, which `{other}` has", name.table),
                    "no row was deleted; restore it, or drop it on every shard",
                ));
            }
        }
    }
    Ok(())
}

pub async fn cancel(subject: Subject<'_>) -> Result<()> {
    let name = subject.name;
    let Some(job) = subject.state(None).await?.job else {
        return print_line(format!("`{name}` has no job"));
    };
    let too_late = |job: &Job| {
        let fix = format!("complete it with `{}`; to go back, reshard to the old list after that", job.command(name));
        Fault::stop(format!("the old shards of `{name}` have given up their keys"), fix)
    };
    subject.change_job(job.id, |job, _| job.request = (!job.has_switched()).then_some(Request::Cancel)).await?;
    let limits = Limits::default();
    let mut cleaner = Cleaner::new(subject, &job, &limits).await?;
    let job = subject.change_job(job.id, |_, _| ()).await?;
    if job.has_switched() {
        return Err(too_late(&job));
    }
    if job.phase == Phase::Switching {
        if !releases(subject, &job).await?.contains(&false) {
            subject.change_job(job.id, |job, _| job.request = None).await?;
            return Err(too_late(&job));
        }
        for shard in givers(subject, &job) {
            let mut guards = Guards::open(subject, &shard).await?;
            guards.fence_patiently(&[Part::Kept, Part::Granted]).await?;
            guards.reset(&job.from.shards, &Handover::Cancelled { job: job.id, shard: shard.clone() }.encode()).await?;
        }
        subject.change_job(job.id, |job, _| job.phase = Phase::Preparing).await?;
    }

    let shards = within_reach(subject, job.shards(), &job.from.shards).await?;
    let moves = if job.is_doubling { Vec::new() } else { Carriers::new(subject, &job).await?.all };
    for carrier in &moves {
        if shards.contains(&carrier.taker) {
            crate::sync::retire(subject.config, &carrier.hop).await?;
        }
        subject.unsubscribe(&carrier.hop.from, &crate::subscription_name(&carrier.hop.name)).await?;
    }
    subject.dismiss_lookouts(&job).await?;
    for shard in job.newcomers().filter(|_| subject.has_stream()) {
        subject.unsubscribe(&shard.server, &erosa::merge_subscription(name, shard)).await?;
    }
    for shard in job.to.iter().filter(|shard| !job.is_doubling && shards.contains(shard)) {
        if job.bare.contains(shard) {
            let mut guards = Guards::open(subject, shard).await?;
            let is_enrolled = guards.enrolled_as().await?.as_ref() == Some(shard);
            let model = &job.from.shards[0];
            let copied = subject.tables(&mut subject.connect(model).await?, model).await?;
            let is_ours = |name: &TableName| is_enrolled && copied.iter().any(|copied| copied.table == name.table);
            for table in subject.tables(&mut guards.connection, shard).await?.into_iter().filter(is_ours) {
                guards.connection.execute(format!("DROP TABLE {}", quote_table(&table))).await?;
            }
        } else {
            cleaner.sweep(shard, shard.place_in(&job.to).as_slice(), shard.place_in(&job.from.shards)).await?;
        }
    }
    // An earlier job that is not finished still needs its guards, and its grants to prove their owners.
    let earlier: Vec<_> = job.previous.iter().flat_map(|previous| previous.lineage().flat_map(Job::shards)).collect();
    for shard in &shards {
        let mut guards = Guards::open(subject, shard).await?;
        // A native standby loses its guards as it got them.
        if let Some(primary) = job.primary_of(shard)
            && replication::channel(&mut guards.connection, &mut subject.connect(primary).await?).await?.is_some()
        {
            continue;
        }
        match job.previous.as_deref() {
            Some(previous) if previous.to.contains(shard) => {
                guards.fence_patiently(&[Part::Granted]).await?;
                guards.grant(previous.id, &previous.to, &[]).await?;
            }
            _ if earlier.contains(shard) => {}
            _ => guards.remove().await?,
        }
        cleaner.claim.execute("DO 0").await?;
    }
    subject.end_job(job.id, job.previous.as_deref()).await?;
    print_line(format!("the job of `{name}` is cancelled"))
}
