//! Which server a connection has reached, and how that one spells things.

use cdc_change::Charset;
use cdc_ddl::Session;

#[derive(Debug, Clone)]
pub struct Server {
    pub mariadb: bool,
    /// Such as 80402.
    pub version: u32,
    pub lower_case_names: bool,
    pub packet_bytes_max: usize,
    /// Its binlog holds statements and no rows, so InnoDB takes no writes at READ COMMITTED.
    pub logs_statements: bool,
    /// Tells it from every other running server, under whatever name it is reached.
    pub fingerprint: String,
}

impl Server {
    /// How to read what SHOW CREATE TABLE prints for a table of `database`.
    pub fn session<'a>(&self, database: &'a str) -> Session<'a> {
        Session {
            database,
            sql_mode: 0,
            charset: Charset::Utf8mb4,
            server_charset: Charset::Unknown,
            mariadb: self.mariadb,
            server_version: self.version,
            lower_case_names: self.lower_case_names,
            explicit_defaults_for_timestamp: true,
        }
    }

    /// MariaDB's versions are higher than any of MySQL's, and say nothing of what MySQL has added.
    pub fn is_mysql_from(&self, version: u32) -> bool {
        !self.mariadb && self.version >= version
    }

    /// MySQL 8.0.22 renamed the statements about replicas.
    pub fn replica_wording(&self, new: &'static str, old: &'static str) -> &'static str {
        if self.is_mysql_from(80022) { new } else { old }
    }

    /// On MariaDB it shows only the connection that has no name.
    pub fn show_replica_status(&self) -> &'static str {
        self.replica_wording("SHOW REPLICA STATUS", "SHOW SLAVE STATUS")
    }

    pub fn show_binlog_status(&self) -> &'static str {
        if self.is_mysql_from(80200) { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }
    }
}
