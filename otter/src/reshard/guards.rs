//! Triggers that refuse a write to a key which the shard does not own.
//!
//! What a shard owns is in two rows of `_otter`.`ownership`: the keys that it has *kept*, and those that it was
//! *granted*. A guard reads them under a shared lock, which lasts until its transaction ends. So whoever locks a row has
//! waited for every write that it allowed, and holds back new ones. A release narrows the first row and a grant fills the
//! second, so that both can be locked before either changes.
//!
//! The rows replicate, so each names the server that it is for. The triggers run AFTER, as an auto-increment key is 0
//! before. Otter's own connections pass them.

use std::time::Duration;

use cdc_change::{TableName, TableSchema};
use cdc_mysql::{Connection, quote, quote_table, quote_text};
use cdc_program::{Fault, Recovery, Result};
use cdc_shard::{LEASE, MAPS_TABLE as MAPS, NOT_OWNED, OWNERSHIP_TABLE as TABLE, Place, Shard, ShardKey, Spread};

use super::{Subject, list};
use crate::{
    job::{IDLE_SECONDS_MAX, Locker, unlock, within},
    target::marks,
};

/// A key is owned if it is in both places. An index of -1 holds none.
const COLUMNS: &str = "db VARBINARY(255) NOT NULL, server_id INT UNSIGNED NOT NULL, part TINYINT NOT NULL, \
    shard VARBINARY(400) NOT NULL, job BIGINT UNSIGNED NOT NULL, count INT NOT NULL, `index` INT NOT NULL, \
    next_count INT NOT NULL, next_index INT NOT NULL, PRIMARY KEY (link, db, server_id, part)";
const MAP_COLUMNS: &str = "db VARBINARY(255) NOT NULL, shards MEDIUMBLOB NOT NULL, PRIMARY KEY (link, db)";
const PREFIX: &str = "otter_guard_";
const EVENTS: [(&str, &[&str]); 3] = [("INSERT", &["NEW"]), ("UPDATE", &["OLD", "NEW"]), ("DELETE", &["OLD"])];
const EVERY_KEY: Place = Place { count: 1, index: 0 };
/// The server frees the clients after this long if otter is frozen or cut off.
const SILENT_SECONDS_MAX: u32 = 3;
const TABLE_WAIT_MAX: Duration = Duration::from_secs(1);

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

    /// Each trigger that the shard should have and has not, or has with another body: its table, its name and its SQL.
    pub async fn lacking(&mut self) -> Result<Vec<(TableName, String, String)>> {
        let (present, mut lacking) = (self.present().await?, Vec::new());
        let mut tables = Vec::new();
        for name in self.subject.tables(&mut self.connection, &self.shard).await? {
            tables.extend(self.connection.table(&name).await?.map(|table| (name, table)));
        }
        for (name, table) in &tables {
            let key = match self.subject.cluster.layout.spread(&name.table) {
                Some(Spread::ByKey(key)) => Some(key),
                _ => None,
            };
            // A cascade is neither guarded nor logged, so children could not follow their parent to another shard.
            let mut references = tables
                .iter()
                .flat_map(|(_, child)| &child.foreign_keys)
                .filter(|tie| tie.parent == *name && tie.acts_on_update);
            let is_fixed = key.is_some_and(|key| {
                references.any(|tie| tie.parent_columns.iter().any(|column| column.eq_ignore_ascii_case(&key.column)))
            });
            for (event, rows) in EVENTS {
                let (trigger, body) =
                    (self.trigger_name(name, event), self.body(&table.schema(name), key, rows, is_fixed)?);
                // A server shows a body without its escapes, so the two are compared by this.
                let stamp = format!("guard {:08x}", crc32fast::hash(body.as_bytes()));
                if !present.iter().any(|(_, other, text)| *other == trigger && text.contains(&stamp)) {
                    let (qualified, table) =
                        (quote_table(&TableName::new(&name.database, &trigger)), quote_table(name));
                    let create =
                        format!("CREATE TRIGGER {qualified} AFTER {event} ON {table} FOR EACH ROW `{stamp}`: {body}");
                    let drop = present
                        .iter()
                        .any(|(_, other, _)| *other == trigger)
                        .then(|| format!("DROP TRIGGER {qualified}; "));
                    lacking.push((name.clone(), trigger, drop.unwrap_or_default() + &create));
                }
            }
        }
        Ok(lacking)
    }

    /// Call it after [`Self::enrol`]. It also outlasts the leases that routers took before that.
    pub async fn install(&mut self) -> Result<()> {
        let leases_end = tokio::time::sleep(LEASE);
        let statements = self.lacking().await?.into_iter().map(|(table, _, sql)| (table, sql)).collect();
        self.run_locked(statements).await?;
        leases_end.await;
        Ok(())
    }

    /// Drops the triggers, and then the rows.
    pub async fn remove(&mut self) -> Result<()> {
        let drop = |(table, trigger, _): (TableName, String, String)| {
            let sql = format!("DROP TRIGGER {}", quote_table(&TableName::new(&table.database, trigger)));
            (table, sql)
        };
        let statements = self.present().await?.into_iter().map(drop).collect();
        self.run_locked(statements).await?;
        if self.has_table().await? {
            let (link, database) = self.identity();
            self.connection.execute(format!("DELETE FROM {TABLE} WHERE link = {link} AND db = {database}")).await?;
        }
        Ok(())
    }

    /// DDL that waits behind an open transaction stalls every client, so the table is locked first, and briefly.
    async fn run_locked(&mut self, statements: Vec<(TableName, String)>) -> Result<()> {
        let mut locker = Locker::new(self.subject.connect(&self.shard).await?, TABLE_WAIT_MAX);
        for (table, sql) in statements {
            locker.lock(&mut self.connection, &[&table]).await?;
            let outcome = self.connection.execute(sql).await;
            unlock(&mut self.connection).await.and(outcome)?;
        }
        Ok(())
    }

    /// This cluster's triggers on the shard: each one's table, name and body.
    async fn present(&mut self) -> Result<Vec<(TableName, String, String)>> {
        let database = self.subject.cluster.database_of(&self.shard);
        let sql = format!(
            "SELECT event_object_table, trigger_name, action_statement FROM information_schema.triggers WHERE trigger_schema = {}",
            quote_text(database)
        );
        let triggers: Vec<(String, String, String)> = self.connection.rows(sql).await?;
        let is_ours = |(_, trigger, body): &(String, String, String)| {
            is_guard(trigger) && body.contains(&quote_text(&self.subject.link()))
        };
        Ok(triggers
            .into_iter()
            .filter(is_ours)
            .map(|(table, trigger, body)| (TableName::new(database, table), trigger, body))
            .collect())
    }

    fn trigger_name(&self, table: &TableName, event: &str) -> String {
        let start: String = table.table.chars().take(30).collect();
        format!("{PREFIX}{start}_{:08x}_{}", crc32fast::hash(table.table.as_bytes()), event.to_lowercase())
    }

    /// A table that is everywhere has no key, and takes writes on any shard that owns something.
    fn body(&self, schema: &TableSchema, key: Option<&ShardKey>, rows: &[&str], is_fixed: bool) -> Result<String> {
        let (mut conditions, mut fixed) = (vec!["o.`index` >= 0 AND o.next_index >= 0".to_owned()], String::new());
        if let Some(key) = key {
            let column = &schema.columns[super::schema::key_position(key, schema)?];
            let value = |row: &str| format!("{row}.{}", quote(&column.name));
            for number in rows.iter().map(|row| key.number_sql(&column.kind, &value(row))) {
                conditions.push(format!("{} = o.`index`", Place::index_sql(&number, "o.count")));
                conditions.push(format!("{} = o.next_index", Place::index_sql(&number, "o.next_count")));
            }
            if is_fixed && rows.len() == 2 {
                let refusal = signal("a shard key that cascades cannot change during a reshard");
                fixed = format!("IF NOT {} <=> {} THEN {refusal}; END IF; ", value("OLD"), value("NEW"));
            }
        }
        let ask = |part: Part| {
            let (rows, conditions) = (self.own_rows(), conditions.join(" AND "));
            format!(
                "SELECT COUNT(*) INTO owns FROM {TABLE} o WHERE {rows} AND part = {} AND {conditions} LOCK IN SHARE MODE",
                part as u8
            )
        };
        let (kept, granted) = (ask(Part::Kept), ask(Part::Granted));
        let refusal = signal(NOT_OWNED);
        Ok(format!(
            "BEGIN DECLARE owns INT; IF @otter_apply IS NULL THEN {fixed}{kept}; \
             IF owns = 0 THEN {granted}; IF owns = 0 THEN {refusal}; END IF; END IF; END IF; END"
        ))
    }
}

pub fn is_guard(trigger: &str) -> bool {
    trigger.starts_with(PREFIX)
}

fn signal(message: &str) -> String {
    format!("SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '{message}'")
}
