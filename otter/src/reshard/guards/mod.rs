//! Triggers that refuse a write to a key which the shard does not own.
//!
//! What a shard owns is in two rows of `_otter`.`ownership`: the keys that it has *kept*, and those that it was
//! *granted*. A guard reads them under a shared lock, which lasts until its transaction ends. So whoever locks a row has
//! waited for every write that it allowed, and holds back new ones. A release narrows the first row and a grant fills the
//! second, so that both can be locked before either changes.
//!
//! The rows replicate, so each names the server that it is for. The triggers run AFTER, as an auto-increment key is 0
//! before. Otter's own connections pass them.

mod triggers;

use std::time::Duration;

use cdc_mysql::{Connection, quote_text};
use cdc_program::{Fault, Recovery, Result};
use cdc_shard::{MAPS_TABLE as MAPS, OWNERSHIP_TABLE as TABLE, Place, Shard};

pub use self::triggers::is_guard;
use super::{Subject, list};
use crate::{
    job::{IDLE_SECONDS_MAX, SILENT_SECONDS_MAX, within},
    target::marks,
};

/// A key is owned if it is in both places. An index of -1 holds none.
const COLUMNS: &str = "db VARBINARY(255) NOT NULL, server_id INT UNSIGNED NOT NULL, part TINYINT NOT NULL, \
    shard VARBINARY(400) NOT NULL, job BIGINT UNSIGNED NOT NULL, count INT NOT NULL, `index` INT NOT NULL, \
    next_count INT NOT NULL, next_index INT NOT NULL, PRIMARY KEY (link, db, server_id, part)";
const MAP_COLUMNS: &str = "db VARBINARY(255) NOT NULL, shards MEDIUMBLOB NOT NULL, PRIMARY KEY (link, db)";
const EVERY_KEY: Place = Place { count: 1, index: 0 };

#[derive(Clone, Copy)]
pub enum Part {
    Kept = 0,
    Granted = 1,
}

/// One shard's guards, on one connection.
pub struct Guards<'a> {
    subject: Subject<'a>,
    pub shard: Shard,
    pub connection: Connection,
}

fn place_values(place: Option<Place>) -> (u32, i64) {
    place.map_or((1, -1), |place| (place.count, place.index.into()))
}

/// How long a try may hold clients back. Each failure lets the next wait a little longer.
pub fn patience(failures: u32) -> Duration {
    (Duration::from_millis(60) * (2 + failures) / 2).min(Duration::from_secs(1))
}

/// Leaves the clients alone for a while after a failure.
pub async fn rest(failures: u32) {
    tokio::time::sleep(patience(failures).mul_f64(2.0 + 2.0 * fastrand::f64())).await;
}

impl<'a> Guards<'a> {
    pub async fn open(subject: Subject<'a>, shard: &Shard) -> Result<Self> {
        Ok(Self { subject, shard: shard.clone(), connection: subject.connect(shard).await? })
    }

    fn identity(&self) -> (String, String) {
        (quote_text(&self.subject.link()), quote_text(self.subject.cluster.database_of(&self.shard)))
    }

    fn own_rows(&self) -> String {
        let (link, database) = self.identity();
        format!("link = {link} AND db = {database} AND server_id = @@server_id")
    }

    async fn has_table(&mut self) -> Result<bool> {
        self.connection.has_table(&TABLE.parse().expect("it has a dot")).await
    }

    async fn create_tables(&mut self) -> Result<()> {
        marks::admit_guest(&mut self.connection, &self.subject.link()).await?;
        marks::ensure_tables(&mut self.connection, &[("maps", MAP_COLUMNS), ("ownership", COLUMNS)]).await
    }

    /// Gives a shard its rows unless it has them, owning nothing. For a native standby, which gets them from this
    /// server, that is another shard and server than this.
    pub async fn enrol(&mut self, shard: &Shard, server_id: &str) -> Result<()> {
        self.create_tables().await?;
        let ((link, database), shard) = (self.identity(), quote_text(&shard.to_string()));
        let rows = [0, 1].map(|part| format!("({link}, {database}, {server_id}, {part}, {shard}, 0, 1, -1, 1, 0)"));
        self.connection.execute(format!("INSERT IGNORE INTO {TABLE} VALUES {}", rows.join(", "))).await?;
        // A server that has left may come back under another name.
        let rename = format!(
            "UPDATE {TABLE} SET shard = {shard} WHERE link = {link} AND db = {database} AND server_id = {server_id}"
        );
        self.connection.execute(format!("{rename} AND shard <> {shard}")).await.map(drop)
    }

    /// After a failover the shard's rows name its old primary.
    pub async fn follow_failover(&mut self) -> Result<()> {
        let (link, _) = self.identity();
        let others =
            format!("link = {link} AND shard = {} AND server_id <> @@server_id", quote_text(&self.shard.to_string()));
        let is_due = self.has_table().await?
            && self.connection.first::<u8>(format!("SELECT 1 FROM {TABLE} WHERE {others}")).await?.is_some();
        if is_due && !self.connection.is_read_only().await? {
            tracing::info!("shard `{}` has a new primary, which now gets its keys", self.shard);
            self.connection.execute(format!("UPDATE {TABLE} SET server_id = @@server_id WHERE {others}")).await?;
        }
        Ok(())
    }

    /// The shard that this server's database is enrolled as, which is another if a `url` has come to lead elsewhere.
    pub async fn enrolled_as(&mut self) -> Result<Option<Shard>> {
        let sql = format!("SELECT shard FROM {TABLE} WHERE {}", self.own_rows());
        let name: Option<String> = if self.has_table().await? { self.connection.first(sql).await? } else { None };
        Ok(name.and_then(|name| name.parse().ok()))
    }

    pub async fn last_map(&mut self) -> Result<Option<String>> {
        let (link, database) = self.identity();
        let sql = format!("SELECT shards FROM {MAPS} WHERE link = {link} AND db = {database}");
        if self.has_table().await? { self.connection.first(sql).await } else { Ok(None) }
    }

    /// The last job that released or granted, if the shard has its rows.
    pub async fn last_job(&mut self, part: Part) -> Result<Option<u64>> {
        let sql = format!("SELECT job FROM {TABLE} WHERE {} AND part = {}", self.own_rows(), part as u8);
        if self.has_table().await? { self.connection.first(sql).await } else { Ok(None) }
    }

    /// Opens a transaction that holds these rows, and returns the last job of each. `None` if writers kept them for
    /// longer than `wait`. Otter has changed nothing by then, so it and no client is the victim of any deadlock.
    pub async fn fence(&mut self, parts: &[Part], wait: Duration) -> Result<Option<Vec<u64>>> {
        let numbers: Vec<_> = parts.iter().map(|part| (*part as u8).to_string()).collect();
        let select = format!(
            "SELECT job FROM {TABLE} WHERE {} AND part IN ({}) ORDER BY part FOR UPDATE",
            self.own_rows(),
            numbers.join(",")
        );
        self.connection.execute(format!("SET wait_timeout = {SILENT_SECONDS_MAX}; BEGIN")).await?;
        let outcome = self.connection.rows::<u64>(within(&self.connection.server, &select, wait)).await;
        match outcome {
            Ok(jobs) if jobs.len() == parts.len() => Ok(Some(jobs)),
            Ok(_) => Err(Fault::stop(
                format!("shard `{}` has lost its rows in {TABLE}", self.shard),
                "restore them, or cancel the job",
            )),
            Err(fault) if fault.recovery == Recovery::Reconfigure => Err(fault),
            Err(_) => self.end("ROLLBACK").await.map(|()| None),
        }
    }

    /// Tries for as long as it takes.
    pub async fn fence_patiently(&mut self, parts: &[Part]) -> Result<Vec<u64>> {
        for failures in 0.. {
            if let Some(jobs) = self.fence(parts, patience(failures)).await? {
                return Ok(jobs);
            }
            if failures % 10 == 5 {
                tracing::warn!(
                    "open transactions on `{}` are in the way; letting clients go on, and trying again",
                    self.shard
                );
            }
            rest(failures).await;
        }
        unreachable!("the tries have no end")
    }

    pub async fn end(&mut self, verb: &str) -> Result<()> {
        self.connection.execute(format!("{verb}; SET wait_timeout = {IDLE_SECONDS_MAX}")).await.map(drop)
    }

    /// Commits a change to a fenced row, with a note for the cluster's stream.
    async fn commit(&mut self, part: Part, assignments: String, shards: &[Shard], note: &[u8]) -> Result<()> {
        let ((link, database), shards) = (self.identity(), quote_text(&list(shards)));
        let update = format!(
            "UPDATE {TABLE} SET {assignments} WHERE {} AND part = {}; \
             INSERT INTO {MAPS} VALUES ({link}, {database}, {shards}) ON DUPLICATE KEY UPDATE shards = {shards}; ",
            self.own_rows(),
            part as u8
        );
        self.connection
            .execute([update.as_bytes(), &marks::guest_note(&self.subject.link(), note).sql].concat())
            .await?;
        self.end("COMMIT").await
    }

    /// Keeps only the keys that are also its own among `shards`.
    pub async fn release(&mut self, job: u64, shards: &[Shard], note: &[u8]) -> Result<()> {
        let (count, index) = place_values(self.shard.place_in(shards));
        self.commit(Part::Kept, format!("job = {job}, next_count = {count}, next_index = {index}"), shards, note).await
    }

    pub async fn grant(&mut self, job: u64, shards: &[Shard], note: &[u8]) -> Result<()> {
        let (count, index) = place_values(self.shard.place_in(shards));
        self.commit(Part::Granted, format!("job = {job}, count = {count}, `index` = {index}"), shards, note).await
    }

    /// Makes its place among `shards` all that the shard owns, in the first row. Both must be fenced.
    pub async fn reset(&mut self, shards: &[Shard], note: &[u8]) -> Result<()> {
        self.connection
            .execute(format!("UPDATE {TABLE} SET job = 0, `index` = -1 WHERE {} AND part = 1", self.own_rows()))
            .await?;
        let ((count, index), (all, first)) = (place_values(self.shard.place_in(shards)), place_values(Some(EVERY_KEY)));
        let assignments =
            format!("job = 0, count = {count}, `index` = {index}, next_count = {all}, next_index = {first}");
        self.commit(Part::Kept, assignments, shards, note).await
    }

    /// Records a list in which a standby has taken its shard's place. Guards that were kept then go by it.
    pub async fn announce(&mut self, shards: &[Shard], note: &[u8]) -> Result<()> {
        if self.present().await?.is_empty() {
            self.create_tables().await?;
            self.connection.execute("BEGIN").await?;
        } else {
            self.enrol(&self.shard.clone(), "@@server_id").await?;
            self.fence_patiently(&[Part::Kept, Part::Granted]).await?;
        }
        self.reset(shards, note).await
    }
}
