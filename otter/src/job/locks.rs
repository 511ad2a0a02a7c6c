//! Locks on the users' tables and rows that are given up quickly, so that clients do not pile up behind them.

use std::time::Duration;

use cdc_change::TableName;
use cdc_mysql::{Connection, ErrorCode, Server, quote_table};
use cdc_program::Result;
use mysql_async::prelude::Queryable;

use super::claim::IDLE_SECONDS_MAX;

const FIRST_WAIT: Duration = Duration::from_millis(60);
const FIRST_REST: Duration = Duration::from_millis(100);
const REST_MAX: Duration = Duration::from_secs(3);
/// The server frees the clients after this long if otter is frozen or cut off.
pub const SILENT_SECONDS_MAX: u32 = 3;
const INTERRUPTED: u16 = 1317;
const DEADLOCK: u16 = 1213;

/// MySQL 5.7 cannot refuse to wait for a row.
pub fn can_skip_locked(server: &Server) -> bool {
    server.version >= if server.mariadb { 100_600 } else { 80_001 }
}

/// The ending of a SELECT that takes share locks.
pub fn for_share(server: &Server) -> &'static str {
    if server.mariadb || server.version < 80_001 { "LOCK IN SHARE MODE" } else { "FOR SHARE" }
}

/// A SELECT that takes share locks, and fails once it has taken this long.
pub fn share_lock(server: &Server, select: &str, may_wait: bool, limit: Duration) -> String {
    let no_wait = if may_wait || !can_skip_locked(server) { "" } else { " NOWAIT" };
    within(server, &format!("{select} {}{no_wait}", for_share(server)), limit)
}

/// A SELECT that fails once it has taken this long, waits for locks included.
pub fn within(server: &Server, select: &str, limit: Duration) -> String {
    match server.mariadb {
        true => format!("SET STATEMENT max_statement_time = {} FOR {select}", limit.as_secs_f64()),
        false => select.replacen("SELECT", &format!("SELECT /*+ MAX_EXECUTION_TIME({}) */", limit.as_millis()), 1),
    }
}

/// Takes LOCK TABLES. While that waits for an open transaction, every new statement on the table waits behind it. A
/// server's own timeout is in whole seconds, so a second connection ends the wait.
pub struct Locker {
    watchdog: Connection,
    wait_max: Duration,
    failures: u32,
}

impl Locker {
    pub fn new(watchdog: Connection, wait_max: Duration) -> Self {
        Self { watchdog, wait_max, failures: 0 }
    }

    pub async fn lock(&mut self, connection: &mut Connection, tables: &[&TableName]) -> Result<()> {
        while !self.try_lock(connection, tables).await? {
            tokio::time::sleep(self.rest()).await;
        }
        Ok(())
    }

    /// How long to leave the clients alone after a failure.
    pub fn rest(&self) -> Duration {
        FIRST_REST.mul_f64(1.3_f64.powi(self.failures.min(20) as i32) * (1.0 + fastrand::f64())).min(REST_MAX)
    }

    /// Each failure lets the next try wait a little longer.
    pub async fn try_lock(&mut self, connection: &mut Connection, tables: &[&TableName]) -> Result<bool> {
        let wait = (FIRST_WAIT + FIRST_WAIT * self.failures / 2).min(self.wait_max);
        // Without autocommit InnoDB locks the table too, which waits for XA transactions whose clients have gone.
        let seconds = wait.as_secs() + 1;
        let settings = format!("autocommit = 0, lock_wait_timeout = {seconds}, wait_timeout = {}", SILENT_SECONDS_MAX);
        connection.execute(format!("SET {settings}")).await?;
        let list: Vec<_> = tables.iter().map(|table| format!("{} WRITE", quote_table(table))).collect();
        let (id, url) = (connection.driver.id(), connection.url.clone());
        let outcome = {
            let mut lock = connection.driver.query_drop(format!("LOCK TABLES {}", list.join(", ")));
            match tokio::time::timeout(wait, &mut lock).await {
                Ok(outcome) => outcome.map(|()| true),
                Err(_) => {
                    self.watchdog.execute(format!("KILL QUERY {id}")).await?;
                    lock.await.map(|()| false)
                }
            }
        };
        match outcome {
            Ok(true) => {
                self.failures = 0;
                return connection.execute("SET autocommit = 1").await.map(|_| true);
            }
            Err(error)
                if !matches!(ErrorCode::of(&error), Some(INTERRUPTED | DEADLOCK | ErrorCode::LOCK_WAIT_TIMEOUT)) =>
            {
                unlock(connection).await?;
                return Err(cdc_mysql::fault_of(&url, &error));
            }
            _ => {}
        }
        // A KILL that came too late for its statement ends the next one.
        let _ = connection.execute("DO 0").await;
        unlock(connection).await?;
        self.failures += 1;
        if self.failures % 10 == 5 {
            tracing::warn!(
                "open transactions keep {} from being locked; letting clients go on, and trying again",
                tables[0]
            );
        }
        Ok(false)
    }
}

pub async fn unlock(connection: &mut Connection) -> Result<()> {
    let settings = format!("autocommit = 1, lock_wait_timeout = DEFAULT, wait_timeout = {IDLE_SECONDS_MAX}");
    connection.execute(format!("UNLOCK TABLES; SET {settings}")).await.map(drop)
}
