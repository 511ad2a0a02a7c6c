//! What a router knows of its cluster: the map, the tables, and how far the standbys are.
//!
//! The broker announces each map, but no statement relies on it. Before a shard is used, its own record confirms that it
//! still has the place that the map gives it ([`seat`]). So a router with an old map waits, and never reads a stale copy
//! or writes to an old owner, even after `finish` has removed the guards. The same records let it find the new map
//! while the broker is down.

mod catalog;
mod seat;
mod standby;

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

pub use catalog::{Catalog, Facts, Matching, TABLE_AGE_MAX, Table, TableColumn};
use cdc_config::Config;
use cdc_link::BrokerClient;
use cdc_program::{Fault, Result, Retries};
use cdc_shard::{ClusterRecord, Shard, ShardMap};
use futures_util::future::join_all;
pub use seat::Seat;
pub use standby::{Standbys, Writes};
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};

/// After this long without a word from the broker, a router asks the shards for the map.
const BROKER_WAIT: Duration = Duration::from_secs(2);

pub struct Cluster {
    config: Config,
    pub name: String,
    pub settings: cdc_config::Cluster,
    views: watch::Sender<Arc<View>>,
    pub catalog: Catalog,
    pub writes: Writes,
    /// Held by the one session that asks the shards for the map.
    inquiry: Mutex<()>,
    hears_broker: AtomicBool,
}

#[derive(Clone)]
pub struct View {
    pub map: ShardMap,
    pub seats: Vec<Arc<Seat>>,
    pub has_job: bool,
    /// A job has begun and not switched.
    pub is_moving: bool,
    /// Some shard's database has another name than the cluster's.
    pub is_renamed: bool,
}

pub fn uptime() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

/// A steady clock whose readings fit in an atomic, and on which 0 is long ago.
pub fn now_us() -> u64 {
    (uptime() + Duration::from_hours(1)).as_micros() as u64
}

impl View {
    fn new(config: &Config, name: &str, map: ShardMap) -> Result<Self> {
        let seat = |shard| Seat::new(config, name, &map, shard).map(Arc::new);
        let seats = map.shards.iter().map(seat).collect::<Result<_>>()?;
        let is_renamed = map.shards.iter().any(|shard| shard.database.is_some());
        Ok(Self { map, seats, has_job: false, is_moving: false, is_renamed })
    }

    /// Those that answered last time come first.
    pub fn by_health(&self) -> impl Iterator<Item = usize> {
        let (up, down): (Vec<_>, Vec<_>) = (0..self.seats.len()).partition(|index| !self.seats[*index].is_down());
        up.into_iter().chain(down)
    }

    pub fn index_of(&self, number: i128) -> usize {
        number.rem_euclid(self.seats.len() as i128) as usize
    }
}

impl Cluster {
    /// Waits until the broker or the shards have told the map, and a shard has told what kind of server it is.
    pub async fn open(config: &Config, name: &str) -> Result<(Self, Facts)> {
        let (settings, broker) = (config.cluster(name)?.clone(), BrokerClient::new(config, name));
        let views = watch::Sender::new(Arc::new(View::new(config, name, settings.first_map())?));
        let (catalog, writes) = (Catalog::new(&settings), Writes::new(&settings.layout));
        let cluster = Self {
            config: config.clone(),
            name: name.to_owned(),
            settings,
            views,
            catalog,
            writes,
            inquiry: Mutex::new(()),
            hears_broker: AtomicBool::new(false),
        };
        let (began, mut retries) = (Instant::now(), Retries::default());
        loop {
            let silent = |_| Err(Fault::retry("the broker does not answer", "start `eromanga serve`"));
            match timeout(BROKER_WAIT, broker.cluster(None)).await.unwrap_or_else(silent) {
                Ok(record) => break cluster.adopt(record)?,
                Err(_) if began.elapsed() > BROKER_WAIT && cluster.learn_from_shards().await => break,
                Err(fault) => retries.after(fault).await?,
            }
        }
        loop {
            match Facts::read(&cluster.view()).await {
                Ok(facts) => return Ok((cluster, facts)),
                Err(fault) => retries.after(fault).await?,
            }
        }
    }

    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }

    /// Waits a moment for a newer one, for a statement that has been held so long.
    pub async fn await_switch(&self, view: &Arc<View>, held: Duration) {
        let pause = (held / 4).clamp(Duration::from_millis(5), Duration::from_millis(100));
        // The shards have a list before all of them take writes by it, so the broker's word is better.
        if timeout(pause, self.outdates(view)).await.is_err()
            && (held > BROKER_WAIT || !self.hears_broker.load(Relaxed))
            && let Ok(_inquiry) = self.inquiry.try_lock()
        {
            self.learn_from_shards().await;
        }
    }

    /// Returns once there is a newer one.
    async fn outdates(&self, view: &Arc<View>) {
        let _ = self.views.subscribe().wait_for(|newest| newest.map != view.map).await;
    }

    /// Goes on through any fault, as the last map still serves.
    pub async fn follow(&self) {
        let (broker, mut retries, mut revision) =
            (BrokerClient::new(&self.config, &self.name), Retries::default(), None);
        loop {
            let record = broker.cluster(revision).await;
            self.hears_broker.store(record.is_ok(), Relaxed);
            revision = record.as_ref().ok().map(|record| record.revision);
            if let Err(fault) = record.and_then(|record| self.adopt(record)) {
                let _ = retries.after(Fault::retry(fault.error, fault.fix)).await;
            }
        }
    }

    fn adopt(&self, ClusterRecord { map, job, .. }: ClusterRecord) -> Result<()> {
        let old = self.view();
        // The shards may have told of a map that the broker is yet to publish, or has lost.
        let is_newer = map.version > old.map.version || map.version == old.map.version && map != old.map;
        let view = if is_newer { self.view_of(map)? } else { View::clone(&old) };
        let is_moving = job.as_ref().is_some_and(|job| job["phase"] != "switched");
        self.views.send_replace(Arc::new(View { has_job: job.is_some(), is_moving, ..view }));
        Ok(())
    }

    fn view_of(&self, map: ShardMap) -> Result<View> {
        let shards: Vec<_> = map.shards.iter().map(Shard::to_string).collect();
        let view = View::new(&self.config, &self.name, map).map_err(|fault| {
            Fault::reconfigure(fault.error, "add the new shards' servers to the configuration, and restart the router")
        })?;
        tracing::info!("cluster `{}` is on {}", self.name, shards.join(","));
        Ok(view)
    }

    /// True if the shards agree on a map, which is then the router's.
    ///
    /// A shard records a list when it releases keys and when it is granted some, and no grant comes before the last
    /// release. So a list is in force once all its shards have it, and either one of them is new or no old one lacks it.
    async fn learn_from_shards(&self) -> bool {
        let old = self.view();
        let witnesses = old.seats.iter().chain(old.seats.iter().filter_map(|seat| seat.standby.as_ref()));
        let lists = join_all(witnesses.map(|seat| seat.recorded_list())).await;
        let is_old = |list: &Result<Option<Vec<Shard>>>| {
            list.as_ref().is_ok_and(|list| list.as_ref().is_none_or(|list| *list == old.map.shards))
        };
        for shards in lists.iter().flatten().flatten().filter(|list| **list != old.map.shards) {
            let map = ShardMap { shards: shards.clone(), standbys: Default::default(), ..old.map.clone() };
            let map = ShardMap { version: map.version + 1, ..map };
            let Ok(view) = View::new(&self.config, &self.name, map.clone()) else { continue };
            let theirs = join_all(view.seats.iter().map(|seat| seat.recorded_list())).await;
            let has_it =
                |list: &Result<Option<Vec<Shard>>>| list.as_ref().is_ok_and(|list| list.as_ref() == Some(shards));
            let has_newcomer = shards.iter().any(|shard| !old.map.shards.contains(shard));
            if theirs.iter().all(has_it) && (has_newcomer || lists[..old.seats.len()].iter().all(has_it)) {
                if self.view().map == old.map
                    && let Ok(view) = self.view_of(map)
                {
                    self.views.send_replace(Arc::new(View { has_job: old.has_job, ..view }));
                }
                return true;
            }
        }
        lists.iter().all(is_old)
    }
}
