//! What brings each new shard its rows: a hop that moves a slice, or whatever keeps a standby.

use std::time::Duration;

use cdc_change::{TableName, TableSchema};
use cdc_config::{Hop, Role};
use cdc_mysql::{Connection, quote, quote_table};
use cdc_program::{Fault, Result};
use cdc_shard::{Shard, Slice, Spread};
use futures_util::future::try_join_all;
use mysql_async::Row;
use tokio::sync::Mutex;

use super::{
    Subject,
    job::Job,
    replication::{self, Channel},
};
use crate::{check, commands::wait_for_hops, sync};

/// Of all hops together, as far as each has one.
const CONNECTIONS: usize = 8;
const CHECK_THREADS: u8 = 2;
const CHECK_PATIENCE: Duration = Duration::from_mins(10);

pub struct Carrier {
    pub giver: Shard,
    pub taker: Shard,
    /// For a native standby it only names what to compare.
    pub hop: Hop,
    pub native: Option<Mutex<Pair>>,
}

pub struct Pair {
    pub primary: Connection,
    pub standby: Connection,
    /// `None` once it is detached.
    forth: Option<Channel>,
    /// Of a dual-master pair.
    back: Option<Channel>,
}

pub struct Carriers<'a> {
    subject: Subject<'a>,
    pub all: Vec<Carrier>,
}

/// Each old shard that has rows for a new one, with those rows. A newcomer gets the tables that are everywhere from
/// the first.
pub fn moves(subject: Subject<'_>, job: &Job) -> Vec<(Shard, Shard, Slice)> {
    let has_copies = subject.cluster.layout.0.iter().any(|(_, spread)| *spread == Spread::Everywhere);
    let pairs = job.from.shards.iter().flat_map(|giver| job.to.iter().map(move |taker| (giver, taker)));
    let slice = |(giver, taker): (&Shard, &Shard)| {
        let (old, new) = (giver.place_in(&job.from.shards)?, taker.place_in(&job.to)?);
        let has_copies = has_copies && old.index == 0 && !job.from.shards.contains(taker);
        let slice = subject.cluster.slice(vec![old, new], has_copies);
        (giver != taker && (old.meets(new) || has_copies)).then(|| (giver.clone(), taker.clone(), slice))
    };
    pairs.filter_map(slice).collect()
}

/// The old shards that give rows.
pub fn givers(subject: Subject<'_>, job: &Job) -> Vec<Shard> {
    let moves = moves(subject, job);
    job.from.shards.iter().filter(|shard| moves.iter().any(|(giver, ..)| giver == *shard)).cloned().collect()
}

impl Carrier {
    /// `may_be_detached` accepts a native pair that no longer replicates.
    pub async fn of_standby(
        subject: Subject<'_>,
        map: &cdc_shard::ShardMap,
        giver: &Shard,
        may_be_detached: bool,
    ) -> Result<Self> {
        let (Subject { config, cluster, name }, taker) = (subject, &map.standbys[giver]);
        let (tables, database) = (cluster.tables_of(giver), cluster.database_of(taker));
        let keeps = |hop: &Hop| {
            (hop.role, &hop.from, &hop.to) == (Role::OneWay, &giver.server, &taker.server)
                && cdc_config::uncovered(&tables, &hop.tables).is_none()
                && hop.rename.keeps_table_names()
                && hop.rename.database(cluster.database_of(giver)) == database
                && hop.exclude_columns.iter().next().is_none()
        };
        let (giver, taker) = (giver.clone(), taker.clone());
        if let Some(hop) = cluster.standby_hops(name, map).into_iter().chain(config.all_hops()).find(keeps) {
            subject.check_whole_topic(&giver)?;
            return Ok(Self { giver, taker, hop, native: None });
        }
        let (mut primary, mut standby) = tokio::try_join!(subject.connect(&giver), subject.connect(&taker))?;
        let (forth, back) = (
            replication::channel(&mut standby, &mut primary).await?,
            replication::channel(&mut primary, &mut standby).await?,
        );
        if (forth.is_none() && !may_be_detached) || giver.database != taker.database {
            let fix = format!(
                "make it a replica, add a sync of all the cluster's tables to it, or run `otter reshard seed {name}`"
            );
            return Err(Fault::stop(format!("nothing keeps standby `{taker}` equal to `{giver}`"), fix));
        }
        let hop = cluster.hop(name, name.to_owned(), &giver, &taker);
        Ok(Self { giver, taker, hop, native: Some(Mutex::new(Pair { primary, standby, forth, back })) })
    }

    /// Returns once the taker has all that the giver has committed.
    pub async fn catch_up(&self, subject: Subject<'_>, limit: Duration) -> Result<()> {
        let Some(pair) = &self.native else {
            return wait_for_hops(subject.config, std::slice::from_ref(&self.hop), limit).await;
        };
        let Pair { primary, standby, forth, back } = &mut *pair.lock().await;
        let gone =
            || Fault::stop(format!("`{}` no longer replicates from `{}`", self.taker, self.giver), "cancel the job");
        if let Some(back) = back {
            back.catch_up(primary, standby, limit).await?;
        }
        forth.as_ref().ok_or_else(gone)?.catch_up(standby, primary, limit).await
    }

    fn slice(&self, subject: Subject<'_>) -> Slice {
        self.hop.slice.clone().unwrap_or_else(|| subject.cluster.slice(Vec::new(), true))
    }

    /// Whether each table has the same first key on both sides. No guard refuses a TRUNCATE, but this shows one quickly.
    pub async fn begins_alike(&self, subject: Subject<'_>) -> Result<bool> {
        let (mut source, mut target) = tokio::try_join!(subject.connect(&self.giver), subject.connect(&self.taker))?;
        for name in subject.tables(&mut source, &self.giver).await? {
            let Some(schema) = source.table(&name).await?.map(|table| table.schema(&name)) else { continue };
            let Some(condition) = self.slice(subject).condition(&schema, quote) else { continue };
            let key: Vec<_> = schema.key.iter().map(|column| quote(&schema.columns[*column].name)).collect();
            let first = async |connection: &mut Connection, shard| {
                let (key, table) = (key.join(", "), TableName::new(subject.cluster.database_of(shard), &name.table));
                let sql = format!("SELECT {key} FROM {} WHERE {condition} ORDER BY {key} LIMIT 1", quote_table(&table));
                Ok::<_, Fault>(connection.first::<Row>(sql).await?.map(Row::unwrap))
            };
            if first(&mut source, &self.giver).await? != first(&mut target, &self.taker).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Compares the rows that it carries, under live writes.
    pub async fn verify(&self, subject: Subject<'_>, treatment: check::Treatment) -> Result<Vec<Fault>> {
        let slice = self.slice(subject);
        let patterns = subject.cluster.tables_of(&self.giver);
        let filter = move |schema: &TableSchema| {
            slice.condition(schema, quote).filter(|sql| patterns.covers(&schema.name) && sql != "FALSE")
        };
        let sides = [&self.giver, &self.taker].map(Shard::to_string);
        let pairing = check::Pairing { hop: self.hop.clone(), sides, filter: Some(Box::new(filter)) };
        // Every column of every table counts, whatever erosa captures.
        let mut config = subject.config.clone();
        if let Some(server) = config.servers.get_mut(&self.giver.server) {
            (server.capture, server.exclude_columns) = (subject.cluster.tables_of(&self.giver), Default::default());
        }
        let settle = |limit| Box::pin(self.catch_up(subject, limit)) as _;
        check::compare(&config, &pairing, &settle, treatment, CHECK_THREADS, CHECK_PATIENCE).await
    }
}

impl<'a> Carriers<'a> {
    pub async fn new(subject: Subject<'a>, job: &Job) -> Result<Self> {
        let mut all = Vec::new();
        if job.is_doubling {
            for giver in &job.from.shards {
                let mut carrier =
                    Carrier::of_standby(subject, &job.from, giver, job.phase >= super::job::Phase::Switching).await?;
                if let Some(Pair { primary, standby, back, .. }) = carrier.native.as_mut().map(Mutex::get_mut) {
                    replication::check_privileges(standby).await?;
                    if back.is_some() {
                        replication::check_privileges(primary).await?;
                    }
                }
                all.push(carrier);
            }
            return Ok(Self { subject, all });
        }
        let moves = if subject.feeders().is_empty() { moves(subject, job) } else { Vec::new() };
        let connections = (CONNECTIONS / moves.len().max(1)).clamp(1, 4);
        for (number, (giver, taker, slice)) in moves.into_iter().enumerate() {
            let name = format!("{}.{:x}.{number}", subject.name, job.id);
            let mut hop = subject.cluster.hop(subject.name, name, &giver, &taker).with_connections(connections);
            (hop.slice, hop.is_move) = (Some(slice), true);
            all.push(Carrier { giver, taker, hop, native: None });
        }
        Ok(Self { subject, all })
    }

    pub fn is_native(&self, taker: &Shard) -> bool {
        self.all.iter().any(|carrier| carrier.taker == *taker && carrier.native.is_some())
    }

    pub async fn catch_up(&self, limit: Duration) -> Result<()> {
        try_join_all(self.all.iter().map(|carrier| carrier.catch_up(self.subject, limit))).await.map(drop)
    }

    /// Keeps the standbys from applying anything more, and lets them take writes.
    pub async fn halt(&self) -> Result<()> {
        let halt = async |carrier: &Carrier| {
            let Some(pair) = &carrier.native else {
                return if carrier.hop.is_move {
                    Ok(())
                } else {
                    sync::retire(self.subject.config, &carrier.hop).await
                };
            };
            let Pair { primary, standby, forth, back } = &mut *pair.lock().await;
            let halt = async |channel: &Option<Channel>, replica| match channel {
                Some(channel) => channel.halt(replica).await,
                None => Ok(()),
            };
            tokio::try_join!(halt(forth, &mut *standby), halt(back, primary))?;
            replication::make_writable(standby).await
        };
        try_join_all(self.all.iter().map(halt)).await.map(drop)
    }

    /// Removes what is left of them once the switch is done.
    pub async fn dismiss(&self) -> Result<()> {
        for carrier in &self.all {
            let Some(pair) = &carrier.native else {
                self.subject.unsubscribe(&carrier.hop.from, &crate::subscription_name(&carrier.hop.name)).await?;
                continue;
            };
            // Shards that are databases of one server share a channel, so it is looked for again.
            let Pair { primary, standby, .. } = &mut *pair.lock().await;
            if let Some(forth) = replication::channel(standby, primary).await? {
                forth.remove(standby).await?;
            }
            if let Some(back) = replication::channel(primary, standby).await? {
                back.remove(primary).await?;
            }
        }
        Ok(())
    }
}
