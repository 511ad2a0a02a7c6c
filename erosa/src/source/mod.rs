//! A live server: signing in for its binlog, checking its settings, and asking it about positions.

mod dump;
pub mod preflight;
mod scan;
mod start;
mod visibility;

use cdc_config::MysqlUrl;
use cdc_mysql::Connection;
use cdc_program::{Fault, Result};
pub use dump::{Dump, Until};
use mysql_async::Row;
pub use scan::LaterDdl;
use serde::{Deserialize, Serialize};
pub use visibility::Seen;

use crate::binlog::{Position, gtid::GtidSet};

/// A gap between two transactions.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The server in whose binlog `position` is. If it is empty or another, only `gtids` says where the place is.
    pub server: String,
    pub position: Position,
    pub file_created_s: Option<u32>,
    /// Every transaction before the place, if the server has GTIDs.
    pub gtids: GtidSet,
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.server.is_empty() { write!(f, "the end of `{}`", self.gtids) } else { self.position.fmt(f) }
    }
}

pub struct Source {
    pub connection: Connection,
    /// Its UUID, or on MariaDB its `server_id`.
    pub identity: String,
    pub has_gtids: bool,
    has_checksums: bool,
    commits_in_order: bool,
}

/// A cell of a SHOW statement, whose columns differ between servers.
fn text(row: &Row, column: usize) -> String {
    row.get_opt(column).and_then(Result::ok).unwrap_or_default()
}

impl Source {
    pub async fn open(url: &MysqlUrl) -> Result<Self> {
        let mut connection = Connection::open(url).await?;
        let facts = match connection.server.mariadb {
            true => "SELECT @@server_id, 1, @@binlog_checksum <> 'NONE', 1",
            false => "SELECT @@server_uuid, @@gtid_mode = 'ON', @@binlog_checksum <> 'NONE', @@binlog_order_commits",
        };
        let (identity, has_gtids, has_checksums, commits_in_order) = connection.one(facts).await?;
        Ok(Self { connection, identity, has_gtids, has_checksums, commits_in_order })
    }

    pub fn url(&self) -> &MysqlUrl {
        &self.connection.url
    }

    pub fn is_mariadb(&self) -> bool {
        self.connection.server.mariadb
    }

    async fn binlog_status(&mut self) -> Result<Row> {
        let ask = self.connection.first(self.connection.server.show_binlog_status());
        // The stream waits for this answer, so its heartbeats cannot tell of a dead server meanwhile.
        let status = tokio::time::timeout(dump::SILENCE_MAX, ask).await;
        let status = status.map_err(|_| self.connection.fault(&dump::timed_out()))??;
        status.ok_or_else(|| Fault::reconfigure(format!("{} keeps no binlog", self.url()), "start it with `--log-bin`"))
    }

    /// Everything that is committed is before this position. The last transactions may not be visible yet.
    pub async fn end(&mut self) -> Result<Position> {
        let status = self.binlog_status().await?;
        Ok(Position { file: text(&status, 0), offset: text(&status, 1).parse().unwrap_or_default() })
    }

    pub async fn executed(&mut self) -> Result<GtidSet> {
        let variable = if self.is_mariadb() { "gtid_binlog_pos" } else { "gtid_executed" };
        let executed: String = self.connection.one(format!("SELECT @@GLOBAL.{variable}")).await?;
        self.parse_gtids(&executed)
    }

    fn parse_gtids(&self, text: &str) -> Result<GtidSet> {
        text.parse().map_err(|why| Fault::reconfigure(why, format!("write the set as {} prints it", self.url())))
    }

    /// Refuses a server that could not go on from `place`. A server gives no error for transactions that it lacks.
    pub async fn require_history(&mut self, place: &Place, way_on: &str) -> Result<()> {
        if place.server != self.identity && !place.server.is_empty() && (place.gtids.is_empty() || !self.has_gtids) {
            return Err(Fault::stop(
                format!(
                    "{} is not the server that the topic was read from, and without GTIDs there is no common place",
                    self.url()
                ),
                format!("point `url` at the old server, or {way_on}"),
            ));
        }
        // On one MariaDB server, numbers need not rise; the binlog file's own identity is checked instead.
        if self.is_mariadb() && place.server == self.identity {
            return Ok(());
        }
        if self.has_all(&place.gtids).await? {
            return Ok(());
        }
        let known = self.executed().await?;
        Err(Fault::stop(
            format!(
                "{} lacks transactions that are published: it has `{known}`, and the topic has `{}`",
                self.url(),
                place.gtids
            ),
            format!("let it catch up, or point `url` at a server that has them, or {way_on}"),
        ))
    }

    pub async fn has_all(&mut self, gtids: &GtidSet) -> Result<bool> {
        if self.is_mariadb() {
            // A higher number proves nothing if another server gave it out, so ask for the last one of each server.
            let lasts: String =
                self.connection.one("SELECT CONCAT(@@gtid_binlog_state, ',', @@gtid_slave_pos)").await?;
            let lasts = lasts.split(',').map(|last| self.parse_gtids(last)).collect::<Result<Vec<_>>>()?;
            return Ok(gtids.is_in_mariadb_history(&lasts));
        }
        let mut known = self.executed().await?;
        if !known.covers(gtids) {
            // What is in the binlog and still committing is not yet among the executed.
            known.add_all(&self.place_at_end().await?.gtids);
        }
        Ok(known.covers(gtids))
    }

    /// The server's name for its own time zone, and that zone's offset in seconds at a time.
    pub async fn system_zone(&mut self, time_s: i64) -> Result<(String, i32)> {
        let utc = format!("FROM_UNIXTIME({time_s})");
        let offset = format!("TIMESTAMPDIFF(SECOND, {utc}, CONVERT_TZ({utc}, '+00:00', 'SYSTEM'))");
        self.connection.one(format!("SELECT @@system_time_zone, IFNULL({offset}, 0)")).await
    }
}
