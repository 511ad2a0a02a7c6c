//! A connection whose settings do not depend on the server's defaults.

use std::{io, time::Duration};

use cdc_change::TableName;
use cdc_config::{MysqlUrl, TlsMode};
use cdc_ddl::{Table, spell_collations};
use cdc_program::{Fault, Result};
use mysql_async::{
    Conn, OptsBuilder, SslOpts,
    prelude::{AsQuery, FromRow, Queryable},
};

use crate::{ErrorCode, Server, fault_of, quote, quote_table};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const KEEPALIVE_AFTER: Duration = Duration::from_secs(15);
/// Strict, but taking every value that a table can hold.
const SQL_MODE: &str = "STRICT_ALL_TABLES,ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION";

pub struct Connection {
    pub url: MysqlUrl,
    pub server: Server,
    /// For what the methods here do not cover. [`Self::fault`] explains its errors.
    pub driver: Conn,
}

impl Connection {
    pub async fn open(url: &MysqlUrl) -> Result<Self> {
        let timed_out = |_| Err(io::Error::from(io::ErrorKind::TimedOut).into());
        let opened = tokio::time::timeout(CONNECT_WITHIN, Self::sign_in(url)).await.unwrap_or_else(timed_out);
        opened.map_err(|error| fault_of(url, &error))
    }

    async fn sign_in(url: &MysqlUrl) -> mysql_async::Result<Self> {
        let tls = (url.tls != TlsMode::Disabled).then(|| {
            SslOpts::default()
                .with_root_certs(url.tls_ca.iter().cloned().map(Into::into).collect())
                .with_disable_built_in_roots(url.tls_ca.is_some())
                .with_danger_accept_invalid_certs(url.tls == TlsMode::Required)
                .with_danger_skip_domain_validation(url.tls != TlsMode::VerifyIdentity)
                // The driver excuses a wrong name if the error's text has this word, which rustls prints only as part
                // of the name that it expected. The chain is checked before the name.
                .with_danger_tls_hostname_override((url.tls == TlsMode::VerifyCa).then_some("NotValidForName"))
        });
        let options = OptsBuilder::default()
            .ip_or_hostname(&url.host)
            .tcp_port(url.port)
            .user(Some(&url.user))
            .pass(url.password.as_ref().map(|password| password.expose()))
            .ssl_opts(tls)
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE_AFTER))
            .client_found_rows(true)
            .max_allowed_packet(Some(1 << 30))
            .wait_timeout(Some(28_800));
        let mut driver = Conn::new(options).await?;
        let facts = "SELECT @@version, @@lower_case_table_names, @@max_allowed_packet, \
                     @@binlog_format = 'STATEMENT' AND @@log_bin, \
                     CONCAT_WS(' ', @@server_id, @@hostname, @@port, @@datadir /*!50700 , @@server_uuid */)";
        let (name, case_setting, packet_bytes_max, logs_statements, fingerprint): (String, u8, usize, bool, String) =
            driver.query_first(facts).await?.unwrap_or_default();
        let (major, minor, patch) = driver.server_version();
        let server = Server {
            mariadb: name.contains("MariaDB"),
            version: u32::from(major) * 10_000 + u32::from(minor) * 100 + u32::from(patch),
            lower_case_names: case_setting != 0,
            packet_bytes_max,
            logs_statements,
            fingerprint,
        };
        let own = if server.mariadb {
            "max_statement_time = 0 /*M!100304 , system_versioning_asof = DEFAULT */"
        } else {
            "max_execution_time = 0"
        };
        driver.query_drop(format!("{}, autocommit = 1, {own}", Self::settings())).await?;
        Ok(Self { url: url.clone(), server, driver })
    }

    /// The statement that gives a connection the settings that literals and names are written for. By default a sort
    /// compares only the first kilobyte of a key.
    pub fn settings() -> String {
        format!(
            "SET NAMES utf8mb4, character_set_results = binary, time_zone = '+00:00', sql_mode = '{SQL_MODE}', \
             sql_quote_show_create = 1, sql_select_limit = 18446744073709551615, sql_big_selects = 1, \
             sql_safe_updates = 0, sql_auto_is_null = 0, completion_type = 'NO_CHAIN', net_write_timeout = 3600, \
             group_concat_max_len = 1 << 30, max_sort_length = 8192"
        )
    }

    pub fn fault(&self, error: &mysql_async::Error) -> Fault {
        fault_of(&self.url, error)
    }

    pub async fn is_read_only(&mut self) -> Result<bool> {
        self.one("SELECT CONCAT(@@read_only) NOT IN ('0', 'OFF')").await
    }

    /// The account's GRANT statements.
    pub async fn grants(&mut self) -> Result<Vec<String>> {
        Ok(self.rows::<Vec<u8>>("SHOW GRANTS").await?.into_iter().map(String::from_utf8_lossy_owned).collect())
    }

    /// The table must exist.
    pub async fn has_rows(&mut self, name: &TableName) -> Result<bool> {
        Ok(self.first::<u8>(format!("SELECT 1 FROM {} LIMIT 1", quote_table(name))).await?.is_some())
    }

    /// False for a view.
    pub async fn has_table(&mut self, name: &TableName) -> Result<bool> {
        Ok(self.create_table_sql(name).await?.is_some())
    }

    /// Runs one statement or several, and returns how many rows the first one found.
    pub async fn execute(&mut self, sql: impl AsQuery) -> Result<u64> {
        let run = async {
            let result = self.driver.query_iter(sql).await?;
            let found = result.affected_rows();
            result.drop_result().await.map(|()| found)
        };
        run.await.map_err(|error| self.fault(&error))
    }

    pub async fn rows<T: FromRow + Send + 'static>(&mut self, sql: impl AsQuery) -> Result<Vec<T>> {
        self.try_rows(sql).await.map_err(|error| self.fault(&error))
    }

    pub async fn first<T: FromRow + Send + 'static>(&mut self, sql: impl AsQuery) -> Result<Option<T>> {
        Ok(self.rows(sql).await?.into_iter().next())
    }

    /// The one row of a query that always has one.
    pub async fn one<T: FromRow + Send + 'static>(&mut self, sql: impl AsQuery) -> Result<T> {
        let row = self.first(sql).await?;
        row.ok_or_else(|| {
            Fault::stop(format!("{} gave an empty answer", self.url), "use a server that docs/servers.md lists")
        })
    }

    async fn try_rows<T: FromRow + Send + 'static>(&mut self, sql: impl AsQuery) -> mysql_async::Result<Vec<T>> {
        let rows = self.driver.query_iter(sql).await?.try_collect_and_drop().await?;
        rows.into_iter()
            .map(|row| row.map_err(|error| mysql_async::DriverError::FromRow { row: error.0 }.into()))
            .collect()
    }

    /// The second column of a SHOW CREATE, or `None` if there is no such thing or it is a view.
    async fn show_create(&mut self, what: String) -> Result<Option<Vec<u8>>> {
        match self.try_rows::<mysql_async::Row>(format!("SHOW CREATE {what}")).await {
            Ok(rows) => {
                let create: Option<Vec<u8>> =
                    rows.into_iter().find(|row| row.len() == 2).and_then(|row| row.get_opt(1)?.ok());
                let names_all = self.server.is_mysql_from(80000);
                Ok(create
                    .map(|create| if names_all { create } else { spell_collations(&create, &self.server.session("")) }))
            }
            Err(error)
                if matches!(ErrorCode::of(&error), Some(ErrorCode::UNKNOWN_TABLE | ErrorCode::UNKNOWN_DATABASE)) =>
            {
                Ok(None)
            }
            Err(error) => Err(self.fault(&error)),
        }
    }

    /// Bytes, because a binary column's default is printed as it is.
    pub async fn create_table_sql(&mut self, name: &TableName) -> Result<Option<Vec<u8>>> {
        let Some(create) = self.show_create(format!("TABLE {}", quote_table(name))).await? else { return Ok(None) };
        self.mend_labels(name, create).await.map(Some)
    }

    pub async fn create_database_sql(&mut self, name: &str) -> Result<Option<String>> {
        let sql = self.show_create(format!("DATABASE {}", quote(name))).await?;
        Ok(sql.map(String::from_utf8_lossy_owned))
    }

    pub async fn table(&mut self, name: &TableName) -> Result<Option<Table>> {
        self.create_table_sql(name).await?.map(|sql| self.parse_table(name, &sql)).transpose()
    }

    pub fn parse_table(&self, name: &TableName, create: &[u8]) -> Result<Table> {
        Table::from_create(create, &self.server.session(&name.database)).map_err(|why| {
            Fault::stop(format!("cannot read the definition of {name} on {}: {why}", self.url), "leave that table out")
        })
    }
}

/// The tables that hold rows, as far as the account may see them.
pub async fn list_tables(connection: &mut Connection, wanted: impl Fn(&TableName) -> bool) -> Result<Vec<TableName>> {
    let sql = "SELECT table_schema, table_name FROM information_schema.tables \
               WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED', 'SEQUENCE') \
               AND table_schema NOT IN ('information_schema', 'performance_schema')";
    let names = connection.rows::<(String, String)>(sql).await?;
    Ok(names.into_iter().map(|(database, table)| TableName { database, table }).filter(wanted).collect())
}
