//! The switch: fence, drain, release, detach, grant. Each try either completes or leaves the givers as they were, unless
//! a commit fails, and then the next try goes on from what the servers say.

use std::{collections::BTreeMap, time::Duration};

use cdc_change::{Cursor, Entry};
use cdc_link::{BrokerClient, Frame, Report};
use cdc_mysql::Connection;
use cdc_program::{Fault, Recovery, Result};
use cdc_shard::{Handover, Shard};
use futures_util::future::{join_all, try_join_all};

use super::{
    Subject,
    carriers::{Carrier, Carriers, givers},
    guards::{Guards, Part, patience},
    job::Job,
};
use crate::{
    job::crash_point,
    subscription_name,
    sync::{BrokerLink, open_link, start_stream},
    target::marks,
};

/// A drain may take so many times as long as a wait for the fence.
const DRAIN_FACTOR: u32 = 4;
/// Less than a fence lasts without a word from otter.
const DRAIN_MAX: Duration = Duration::from_secs(2);
const BROKER_LOST_FIX: &str = "restore the broker's data, and run the job again";

/// Reads a server's topic from its end, to find where a note has landed.
struct Lookout {
    link: BrokerLink,
    start: Cursor,
    connection: Connection,
}

impl Subject<'_> {
    fn lookout_name(&self, server: &str) -> String {
        format!("{}.switch.{:08x}", self.name, crc32fast::hash(server.as_bytes()))
    }

    pub async fn unsubscribe(&self, topic: &str, name: &str) -> Result<()> {
        BrokerClient::new(self.config, topic).unsubscribe(name).await
    }

    pub async fn dismiss_lookouts(&self, job: &Job) -> Result<()> {
        for shard in job.shards().iter().filter(|shard| self.config.source(&shard.server).is_ok()) {
            self.unsubscribe(&shard.server, &subscription_name(&self.lookout_name(&shard.server))).await?;
        }
        Ok(())
    }
}

impl Lookout {
    async fn open(subject: Subject<'_>, shard: &Shard) -> Result<Self> {
        let broker = BrokerClient::new(subject.config, &shard.server);
        // A topic that has not begun would begin after the grant.
        broker.barrier(fastrand::u64(..)).await?;
        let (mut link, _) = open_link(&broker, &subject.lookout_name(&shard.server)).await?;
        let start = start_stream(&mut link, None, BROKER_LOST_FIX).await?;
        Ok(Self { link, start, connection: subject.connect(shard).await? })
    }

    /// An offset after all that the server has committed. Unlike a barrier, it holds even if erosa reads a replica.
    async fn end(&mut self, link: &str) -> Result<u64> {
        let wanted = Handover::Fenced { id: fastrand::u64(..) }.encode();
        self.connection.execute(marks::guest_note(link, &wanted).sql).await?;
        loop {
            let Frame::Batch(batch) = self.link.receive().await? else { continue };
            let mut entries = batch.entries().flatten();
            if let Some((offset, _)) =
                entries.find(|(_, entry)| matches!(entry, Entry::Mark { note, .. } if *note == wanted))
            {
                return Ok(offset);
            }
        }
    }
}

pub struct Switch<'a> {
    subject: Subject<'a>,
    job: &'a Job,
    carriers: &'a Carriers<'a>,
    givers: Vec<Guards<'a>>,
    takers: Vec<Guards<'a>>,
    lookouts: BTreeMap<String, Lookout>,
}

/// Whether each giver has released, once any commit of an earlier run has ended.
pub async fn releases(subject: Subject<'_>, job: &Job) -> Result<Vec<bool>> {
    let has_released = async |shard: Shard| {
        let mut guards = Guards::open(subject, &shard).await?;
        let jobs = guards.fence_patiently(&[Part::Kept]).await?;
        guards.end("ROLLBACK").await.map(|()| jobs[0] == job.id)
    };
    try_join_all(givers(subject, job).into_iter().map(has_released)).await
}

impl<'a> Switch<'a> {
    /// Does all that can be done before anyone is held. `drains` is false once every giver has released.
    pub async fn prepare(subject: Subject<'a>, job: &'a Job, carriers: &'a Carriers<'a>, drains: bool) -> Result<Self> {
        let open = async |shards: &[Shard]| try_join_all(shards.iter().map(|shard| Guards::open(subject, shard))).await;
        let mut givers = open(&if drains { givers(subject, job) } else { Vec::new() }).await?;
        let mut takers = open(&job.to).await?;
        for guards in givers.iter_mut().chain(&mut takers).filter(|_| drains) {
            let error = match (guards.lacking().await?.pop(), guards.last_job(Part::Granted).await?) {
                (Some((table, ..)), _) => format!("{table} on `{}` has no guard", guards.shard),
                (None, None) => format!("`{}` has no rows in `_otter`.`ownership`", guards.shard),
                _ => continue,
            };
            let fix =
                "see that a standby replicates the database `_otter` and triggers; cancel the job, and start again";
            return Err(Fault::stop(error, fix));
        }

        let by_topic = carriers.all.iter().filter(|carrier| carrier.native.is_none()).map(|carrier| &carrier.giver);
        let mut lookouts = BTreeMap::new();
        for shard in by_topic.chain(job.to.iter().filter(|_| subject.has_stream())).filter(|_| drains) {
            if !lookouts.contains_key(&shard.server) {
                lookouts.insert(shard.server.clone(), Lookout::open(subject, shard).await?);
            }
        }
        for shard in job.newcomers().filter(|_| subject.has_stream() && drains) {
            let (broker, name) =
                (BrokerClient::new(subject.config, &shard.server), erosa::merge_subscription(subject.name, shard));
            if broker.subscription(&name, None).await?.is_none() {
                let mut link = broker.consume(&name).await?;
                link.receive().await?;
                start_stream(&mut link, Some(lookouts[&shard.server].start), BROKER_LOST_FIX).await?;
            }
        }
        Ok(Self { subject, job, carriers, givers, takers, lookouts })
    }

    /// False if clients or a backlog were in the way, and nothing has changed.
    pub async fn attempt(&mut self, failures: u32) -> Result<bool> {
        let (job, wait, map) = (self.job, patience(failures), self.job.next_map());
        // A native standby may be read-only until it is detached. Fencing these holds no client that has the right map.
        let fenced = self.takers.iter_mut().filter(|guards| !self.carriers.is_native(&guards.shard));
        let grants = join_all(fenced.map(|guards| guards.fence(&[Part::Granted], wait))).await;
        let mut is_held = grants.into_iter().collect::<Result<Vec<_>>>()?.iter().all(Option::is_some);
        if is_held {
            let fences = join_all(self.givers.iter_mut().map(|guards| guards.fence(&[Part::Kept], wait))).await;
            is_held = fences.into_iter().collect::<Result<Vec<_>>>()?.iter().all(Option::is_some);
        }
        crash_point("fenced");
        if !is_held || !self.drain((wait * DRAIN_FACTOR).min(DRAIN_MAX)).await? {
            try_join_all(self.givers.iter_mut().chain(&mut self.takers).map(|guards| guards.end("ROLLBACK"))).await?;
            return Ok(false);
        }
        crash_point("drained");

        let is_in_map = |server: &String| job.to.iter().any(|shard| shard.server == *server);
        let starts: Vec<_> = self
            .lookouts
            .iter()
            .filter(|(server, _)| is_in_map(server))
            .map(|(server, lookout)| (server.clone(), lookout.start))
            .collect();
        let release = async |guards: &mut Guards<'_>| {
            let note = Handover::Released {
                job: job.id,
                shard: guards.shard.clone(),
                map: map.clone(),
                starts: starts.clone(),
            };
            guards.release(job.id, &job.to, &note.encode()).await?;
            crash_point("one_released");
            Ok::<_, Fault>(())
        };
        try_join_all(self.givers.iter_mut().map(release)).await?;
        crash_point("released");
        self.carriers.halt().await?;
        crash_point("detached");

        let (carriers, givers) = (self.carriers, givers(self.subject, job));
        let grant = async |guards: &mut Guards<'_>| {
            if carriers.is_native(&guards.shard) {
                guards.fence_patiently(&[Part::Granted]).await?;
            }
            let note = Handover::Granted {
                job: job.id,
                shard: guards.shard.clone(),
                givers: givers.clone(),
                map: map.clone(),
            };
            guards.grant(job.id, &job.to, &note.encode()).await?;
            crash_point("one_granted");
            Ok::<_, Fault>(())
        };
        try_join_all(self.takers.iter_mut().map(grant)).await?;
        crash_point("granted");
        Ok(true)
    }

    /// True once the takers have all that the fenced givers have committed.
    async fn drain(&mut self, limit: Duration) -> Result<bool> {
        if self.givers.is_empty() {
            return Ok(true);
        }
        let (subject, carriers, link) = (self.subject, &self.carriers.all, self.subject.link());
        let through_topic = async |(server, lookout): (&String, &mut Lookout)| {
            let hops: Vec<_> =
                carriers.iter().filter(|carrier| carrier.native.is_none() && carrier.hop.from == *server).collect();
            let offset = if hops.is_empty() { 0 } else { lookout.end(&link).await? };
            try_join_all(hops.into_iter().map(|carrier| applies_through(subject, carrier, offset))).await
        };
        let native =
            carriers.iter().filter(|carrier| carrier.native.is_some()).map(|carrier| carrier.catch_up(subject, limit));
        // A native wait is let run to its own limit, as its connections are used again.
        let (by_topic, by_replication) = tokio::join!(
            tokio::time::timeout(limit, try_join_all(self.lookouts.iter_mut().map(through_topic))),
            join_all(native)
        );
        let Ok(by_topic) = by_topic else { return Ok(false) };
        match by_replication.into_iter().collect::<Result<()>>().and(by_topic) {
            Err(fault) if fault.recovery == Recovery::Retry => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }
}

async fn applies_through(subject: Subject<'_>, carrier: &Carrier, offset: u64) -> Result<()> {
    let (broker, name) = (BrokerClient::new(subject.config, &carrier.hop.from), subscription_name(&carrier.hop.name));
    loop {
        let status = broker.subscription(&name, Some(offset)).await?;
        if status
            .is_some_and(|status| status.acknowledged >= offset && matches!(status.report, Some(Report::Following)))
        {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
