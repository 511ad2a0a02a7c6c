//! Puts standbys in the place of a dead server's shards.
//!
//! The old primary must be unable to take writes before anything changes. The standby then applies all that it can
//! still get, stops following, and only then takes writes. Every shard records the new list, by which routers keep away
//! from an old primary that comes back, and the cluster's stream goes over. The map is published last, so after a crash
//! the command can be run again.

use std::{io::ErrorKind, time::Duration};

use cdc_config::Hop;
use cdc_link::{BrokerClient, Report};
use cdc_mysql::Connection;
use cdc_program::{Fault, Result, print_line};
use cdc_shard::{Handover, Shard, ShardMap};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{
    Subject,
    carriers::Carrier,
    guards::Guards,
    job::State,
    list,
    replication::{
        self, Channel,
        orphan::{Reception, channel_from},
    },
};
use crate::{subscription_name, sync};

const KNOCK_FOR: Duration = Duration::from_secs(3);
const CATCH_UP_WITHIN: Duration = Duration::from_mins(1);
const LOOK_EVERY: Duration = Duration::from_millis(50);

enum Keeper {
    Sync(Box<Hop>),
    Replication(Channel, Box<Connection>),
    /// An earlier run has ended it.
    Gone,
}

/// `is_off` is the operator's word for a machine that does not answer.
pub async fn promote(subject: Subject<'_>, shard: &Shard, is_off: bool) -> Result<()> {
    let (State { map, job, .. }, name, shard) =
        (subject.state(None).await?, subject.name, subject.cluster.plain(shard));
    if job.is_some() {
        let fix = format!("bring the server back, or point `url` of [servers.{}] at its replica", shard.server);
        return Err(Fault::stop(
            format!("cluster `{name}` has a job, which needs every shard under its own name"),
            fix,
        ));
    }
    if !map.shards.contains(&shard) && map.version > 1 && subject.config.server(&shard.server).is_ok() {
        return print_line(format!("`{name}` is on {}, without `{shard}`", list(&map.shards)));
    }
    if !map.shards.contains(&shard) {
        return Err(Fault::reconfigure(
            format!("`{shard}` is not a shard of `{name}`"),
            format!("name one of {}", list(&map.shards)),
        ));
    }
    // The shards of one server die together, and may share one channel.
    let (mut new, mut pairs) = (ShardMap { version: map.version + 1, ..map.clone() }, Vec::new());
    for old in new.shards.iter_mut().filter(|other| other.server == shard.server) {
        let lacking = || Fault::stop(format!("shard `{old}` has no standby"), "restore its server");
        let standby = new.standbys.remove(old).ok_or_else(lacking)?;
        pairs.push((std::mem::replace(old, standby.clone()), standby));
    }
    new.seeded &= !new.standbys.is_empty();

    let is_readable = check_closed(subject, &shard, is_off).await?;
    let mut keepers = Vec::new();
    for (old, standby) in &pairs {
        keepers.push(drain(subject, &map, &new, (old, standby), is_readable, is_off).await?);
    }
    for ((old, standby), keeper) in pairs.iter().zip(&mut keepers) {
        match keeper {
            Keeper::Sync(hop) => sync::retire(subject.config, hop).await?,
            Keeper::Replication(channel, connection) => channel.halt(connection).await?,
            Keeper::Gone => {}
        }
        replication::make_writable(&mut subject.connect(standby).await?).await?;
        ready_stream(subject, old, standby).await;
    }
    let job = fastrand::u64(1..1 << 48);
    for shard in &new.shards {
        let note = Handover::Granted { job, shard: shard.clone(), givers: Vec::new(), map: new.clone() }.encode();
        match async { Guards::open(subject, shard).await?.announce(&new.shards, &note).await }.await {
            Err(fault) if map.shards.contains(shard) && fault.recovery == cdc_program::Recovery::Retry => {
                tracing::warn!("{}", fault.error)
            }
            outcome => outcome?,
        }
    }
    for ((old, standby), keeper) in pairs.iter().zip(keepers) {
        let mut connection = subject.connect(standby).await?;
        match (keeper, channel_from(&mut connection, &subject.config.server(&old.server)?.urls).await) {
            (Keeper::Sync(hop), _) => subject.unsubscribe(&hop.from, &subscription_name(&hop.name)).await?,
            (_, Ok(Some((channel, _)))) => channel.remove(&mut connection).await?,
            (_, other) => drop(other?),
        }
    }
    let publish = |state: &mut State| {
        if state.map != new && (state.map != map || state.job.is_some()) {
            return Err(Fault::stop("the cluster has just changed", "run it again"));
        }
        state.map = new.clone();
        Ok(())
    };
    subject.change(publish).await?;
    if subject.has_stream() && pairs.len() == new.shards.len() {
        tracing::warn!("no other shard can lead the cluster's stream over; stop erosa, and run `erosa skip {name}`");
    }
    print_line(format!(
        "`{name}` is on {}; keep `{}` out of use until it is set up anew",
        list(&new.shards),
        shard.server
    ))
}

/// Refuses a server that may still take writes. True if it is up, and read-only for every account.
async fn check_closed(subject: Subject<'_>, shard: &Shard, is_off: bool) -> Result<bool> {
    let mut is_readable = false;
    for url in &subject.config.server(&shard.server)?.urls {
        let is_open = async || {
            let sql = "SELECT 0 /*!50708 + @@super_read_only */";
            Ok::<_, Fault>(!Connection::open(url).await?.one::<bool>(sql).await?)
        };
        match timeout(KNOCK_FOR, TcpStream::connect((&*url.host, url.port))).await {
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => {}
            Ok(Ok(_)) if timeout(KNOCK_FOR, is_open()).await.is_ok_and(|is_open| is_open == Ok(false)) => {
                is_readable = true
            }
            Ok(Ok(_)) => {
                let fix = "stop that server, or on MySQL set `super_read_only` there";
                return Err(Fault::stop(format!("{url} takes connections, and so may take writes"), fix));
            }
            _ if is_off => {}
            _ => {
                let fix = "cut its power or its network, and run this again with --machine-is-off";
                return Err(Fault::stop(format!("{url} does not answer, so it may be taking writes from others"), fix));
            }
        }
    }
    Ok(is_readable)
}

/// Returns once the standby has all that it can still get.
async fn drain(
    subject: Subject<'_>,
    map: &ShardMap,
    new: &ShardMap,
    (old, standby): (&Shard, &Shard),
    is_readable: bool,
    is_off: bool,
) -> Result<Keeper> {
    if Guards::open(subject, standby).await?.last_map().await? == Some(list(&new.shards)) {
        return Ok(Keeper::Gone);
    }
    let carrier = Carrier::of_standby(subject, map, old, false).await;
    if is_readable {
        carrier.as_ref().map_err(Fault::clone)?.catch_up(subject, CATCH_UP_WITHIN).await?;
    }
    if let Some(Carrier { hop, .. }) = carrier.ok().filter(|carrier| carrier.native.is_none()) {
        let behind = || {
            Fault::stop(
                format!("`{standby}` has not applied all that the broker has of `{old}`"),
                "keep `otter run` running, and run this again",
            )
        };
        return has_read_all(subject, old, &subscription_name(&hop.name))
            .await?
            .then_some(Keeper::Sync(Box::new(hop)))
            .ok_or_else(behind);
    }
    let (mut connection, urls) = (subject.connect(standby).await?, &subject.config.server(&old.server)?.urls);
    let stray =
        || Fault::stop(format!("nothing has kept standby `{standby}` equal to `{old}`"), "restore the shard's server");
    let (channel, reception) = channel_from(&mut connection, urls).await?.ok_or_else(stray)?;
    if reception == Reception::Stopped {
        let fix =
            "see in its replica status how much it lacks; to accept that loss, start its IO thread and run this again";
        return Err(Fault::stop(format!("`{standby}` had stopped receiving from `{old}`"), fix));
    }
    if reception == Reception::Connected && !is_readable && !is_off {
        return Err(Fault::stop(
            format!("`{standby}` is still connected to `{old}`"),
            "stop that server, and run this again",
        ));
    }
    replication::check_privileges(&mut connection).await?;
    channel.apply_received(&mut connection, urls).await?;
    Ok(Keeper::Replication(channel, Box::new(connection)))
}

/// Waits a while for a subscription to reach the end of a shard's topic.
async fn has_read_all(subject: Subject<'_>, shard: &Shard, subscription: &str) -> Result<bool> {
    let broker = BrokerClient::new(subject.config, &shard.server);
    let wait = async {
        while let Some(status) =
            broker.subscription(subscription, None).await?.filter(|status| status.connected || status.lag_events == 0)
        {
            if status.lag_events == 0 && status.report.is_none_or(|report| matches!(report, Report::Following)) {
                return Ok(true);
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(false)
    };
    timeout(CATCH_UP_WITHIN, wait).await.unwrap_or(Ok(false))
}

/// The stream must have all of the old topic, and the new one must have begun. A shard that is down matters more.
async fn ready_stream(subject: Subject<'_>, old: &Shard, standby: &Shard) {
    if !subject.has_stream() {
        return;
    }
    let has_begun = BrokerClient::new(subject.config, &standby.server).barrier(fastrand::u64(..)).await.is_ok();
    if !has_begun || has_read_all(subject, old, &erosa::merge_subscription(subject.name, old)).await != Ok(true) {
        tracing::warn!(
            "erosa is behind on `{old}` or `{standby}`, so the cluster's stream may lack changes; take a snapshot"
        );
    }
}
