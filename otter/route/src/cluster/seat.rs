//! A shard in its place of one map, and the proof that it still has that place.
//!
//! A statement runs only after a look at the shard's record that began after the statement arrived. If the shard gives
//! up its keys just after that look, a guard refuses any change. What the statement reads, or fails to find, is then the
//! state at the release, which is a moment within the statement's time. So it is as if the statement had run then.
//!
//! Statements that wait share one look. While no job has enrolled the shard, a look holds for a lease, which every job
//! waits out.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use cdc_config::{Config, MysqlUrl};
use cdc_mysql::{Connection, ErrorCode, quote_text};
use cdc_program::{Fault, Recovery, Result};
use cdc_shard::{LEASE, MAPS_TABLE, OWNERSHIP_TABLE, Place, Shard, ShardMap};
use mysql_async::prelude::Queryable;
use tokio::time::timeout;

use super::now_us;
use crate::failure::Failure;

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// Leaves time for the statement to reach the shard.
const LEASE_US: u64 = LEASE.as_micros() as u64 * 4 / 5;
const SPARES_MAX: usize = 2;

pub struct Seat {
    pub shard: Shard,
    pub database: String,
    pub place: Place,
    pub standby: Option<Arc<Seat>>,
    /// Of a standby: it has all that was committed before this.
    pub caught_up_us: AtomicU64,
    urls: Vec<MysqlUrl>,
    /// Which of them takes writes.
    candidate: AtomicUsize,
    is_down: AtomicBool,
    /// For the router's own questions.
    spares: Mutex<Vec<Connection>>,
    record_sql: String,
    lease_end_us: AtomicU64,
    /// When the last look began, and whether the shard had its place.
    last_look: tokio::sync::Mutex<(u64, Result<bool>)>,
}

#[derive(Default)]
struct Record {
    list: Option<Vec<Shard>>,
    is_enrolled: bool,
    /// The account may not read it.
    is_hidden: bool,
}

impl Seat {
    pub fn new(config: &Config, cluster: &str, map: &ShardMap, shard: &Shard) -> Result<Self> {
        let place = shard.place_in(&map.shards).expect("it is of this map");
        let standby = map.standbys.get(shard).filter(|standby| config.server(&standby.server).is_ok());
        let standby = standby.map(|standby| Self::at(config, cluster, standby, place).map(Arc::new)).transpose()?;
        Ok(Self { standby, ..Self::at(config, cluster, shard, place)? })
    }

    fn at(config: &Config, cluster: &str, shard: &Shard, place: Place) -> Result<Self> {
        let database = config.cluster(cluster)?.database_of(shard).to_owned();
        let own =
            format!("link = {} AND db = {}", quote_text(&cdc_shard::housekeeping_link(cluster)), quote_text(&database));
        Ok(Self {
            shard: shard.clone(),
            database,
            place,
            standby: None,
            caught_up_us: AtomicU64::new(0),
            urls: config.server(&shard.server)?.urls.clone(),
            candidate: AtomicUsize::new(0),
            is_down: AtomicBool::new(false),
            spares: Mutex::default(),
            record_sql: format!(
                "SELECT (SELECT shards FROM {MAPS_TABLE} WHERE {own}), EXISTS (SELECT 1 FROM {OWNERSHIP_TABLE} WHERE {own})"
            ),
            lease_end_us: AtomicU64::new(0),
            last_look: (0, Ok(false)).into(),
        })
    }

    pub fn candidate(&self) -> usize {
        self.candidate.load(Relaxed)
    }

    pub fn url(&self, candidate: usize) -> &MysqlUrl {
        &self.urls[candidate]
    }

    pub fn has_candidates(&self) -> bool {
        self.urls.len() > 1
    }

    pub fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Relaxed);
    }

    pub fn has_lease(&self, now_us: u64) -> bool {
        now_us < self.lease_end_us.load(Relaxed)
    }

    pub async fn confirm(&self, has_job: bool) -> Result<(), Failure> {
        let arrival_us = now_us();
        if self.has_lease(arrival_us) {
            return Ok(());
        }
        let mut last_look = self.last_look.lock().await;
        if last_look.0 < arrival_us && !self.has_lease(now_us()) {
            let began_us = now_us();
            *last_look = (began_us, self.look(began_us, has_job).await);
        }
        if last_look.1.clone()? { Ok(()) } else { Err(Failure::Outdated) }
    }

    async fn look(&self, began_us: u64, has_job: bool) -> Result<bool> {
        let record = self.ask(async |connection| self.read_record(connection).await).await?;
        if record.is_hidden && has_job {
            let user = &self.urls[0].user;
            let error = format!("a reshard is under way, and the router may not see what `{}` owns", self.shard);
            return Err(Fault::reconfigure(error, format!("GRANT SELECT ON _otter.* TO {user}")));
        }
        let has_place = record.list.is_none_or(|list| self.shard.place_in(&list) == Some(self.place));
        if has_place && !record.is_enrolled {
            self.lease_end_us.store(began_us + LEASE_US, Relaxed);
        }
        Ok(has_place)
    }

    async fn read_record(&self, connection: &mut Connection) -> Result<Record> {
        self.check_primary(connection).await?;
        match connection.driver.query_first::<(Option<String>, bool), _>(&self.record_sql).await {
            Ok(row) => {
                let (list, is_enrolled) = row.unwrap_or_default();
                let list = list.map(|list| list.split(',').flat_map(str::parse).collect());
                Ok(Record { list, is_enrolled, is_hidden: false })
            }
            Err(error) => match ErrorCode::of(&error) {
                Some(ErrorCode::UNKNOWN_DATABASE | ErrorCode::UNKNOWN_TABLE) => Ok(Record::default()),
                Some(ErrorCode::DATABASE_DENIED | ErrorCode::TABLE_DENIED) => {
                    Ok(Record { is_hidden: true, ..Record::default() })
                }
                _ => Err(connection.fault(&error)),
            },
        }
    }

    pub async fn recorded_list(&self) -> Result<Option<Vec<Shard>>> {
        Ok(self.ask(async |connection| self.read_record(connection).await).await?.list)
    }

    async fn check_primary(&self, connection: &mut Connection) -> Result<()> {
        if self.has_candidates() && connection.is_read_only().await? {
            return Err(Fault::retry(
                format!("{} is read-only", connection.url),
                "make one of its servers the primary",
            ));
        }
        Ok(())
    }

    /// Runs a question on a connection of the router's own, and again on a new one if that had gone stale.
    pub async fn ask<T>(&self, question: impl AsyncFn(&mut Connection) -> Result<T>) -> Result<T> {
        let answer = async {
            loop {
                let spare = self.spares.lock().expect("no holder panics").pop();
                let is_new = spare.is_none();
                let mut connection = match spare {
                    Some(connection) => connection,
                    None => self.connect().await?,
                };
                match question(&mut connection).await {
                    Err(fault) if fault.recovery == Recovery::Retry && !is_new => continue,
                    Err(fault) => return Err(fault),
                    Ok(answer) => {
                        let mut spares = self.spares.lock().expect("no holder panics");
                        let has_room = spares.len() < SPARES_MAX;
                        spares.extend(has_room.then_some(connection));
                        return Ok(answer);
                    }
                }
            }
        };
        let silent = |_| Err(Fault::retry("it does not answer", "look at its server"));
        let answer = timeout(ANSWER_WITHIN, answer).await.unwrap_or_else(silent);
        self.set_down(answer.as_ref().is_err_and(|fault| fault.recovery == Recovery::Retry));
        answer.map_err(|fault| fault.about(format_args!("shard `{}`", self.shard)))
    }

    async fn connect(&self) -> Result<Connection> {
        let mut faults = Vec::new();
        for (candidate, url) in self.urls.iter().enumerate() {
            let open = async {
                let mut connection = Connection::open(url).await?;
                self.check_primary(&mut connection).await.map(|()| connection)
            };
            match open.await {
                Ok(connection) => {
                    self.candidate.store(candidate, Relaxed);
                    return self.check_not_replaced().await.map(|()| connection);
                }
                Err(fault) => faults.push(fault),
            }
        }
        Err(Fault::of_candidates(faults))
    }

    /// A primary that comes back from the dead does not know that its standby has been promoted.
    async fn check_not_replaced(&self) -> Result<()> {
        let Some(standby) = &self.standby else { return Ok(()) };
        match timeout(LEASE * 2, Box::pin(standby.recorded_list())).await {
            Ok(Ok(Some(list))) if list.contains(&standby.shard) && !list.contains(&self.shard) => Err(Fault::retry(
                format!("its standby `{}` has taken its place", standby.shard),
                "let the router reach the broker, or restart it",
            )),
            _ => Ok(()),
        }
    }
}
