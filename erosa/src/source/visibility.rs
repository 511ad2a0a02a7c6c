//! Ties what a SELECT sees to the binlog.
//!
//! A server sends a transaction to its readers before it commits it, and with semi-synchronous replication the gap
//! can be long. So having read a transaction does not mean that SELECT sees it. Each kind of server offers a proof:
//! - MariaDB tells the position up to which everything is committed.
//! - MySQL adds a GTID to `gtid_executed` only after the commit.
//! - For transactions without GTIDs, MySQL counts those that are logged and not committed. Commits keep the log's
//!   order, so these are the last ones: having read `n`, and then been told `c`, we know that `n - c` are visible.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use cdc_program::Result;

use super::{Place, Source};
use crate::binlog::Position;

const POLL_EVERY: Duration = Duration::from_millis(1);

/// What the reader of the binlog had seen at one moment.
pub struct Seen {
    pub place: Place,
    transactions: u64,
    transactions_now: Arc<AtomicU64>,
}

impl Seen {
    /// `transactions` goes on counting as the reader goes on.
    pub fn new(place: Place, transactions: &Arc<AtomicU64>) -> Self {
        Self { place, transactions: transactions.load(Ordering::Acquire), transactions_now: transactions.clone() }
    }
}

impl Source {
    pub async fn wait_until_visible(&mut self, seen: &Seen) -> Result<()> {
        while !self.is_visible(seen).await? {
            tokio::time::sleep(POLL_EVERY).await;
        }
        Ok(())
    }

    pub async fn is_visible(&mut self, seen: &Seen) -> Result<bool> {
        if self.is_mariadb() {
            return Ok(self.committed_position().await?.has_reached(&seen.place.position));
        }
        if !seen.place.gtids.is_empty() && !self.executed().await?.covers(&seen.place.gtids) {
            return Ok(false);
        }
        let read_since = seen.transactions_now.load(Ordering::Acquire) - seen.transactions;
        let (_, uncommitted): (String, u64) =
            self.connection.one("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'").await?;
        Ok(uncommitted == 0 || (self.commits_in_order && uncommitted <= read_since))
    }

    /// On MariaDB, where the committed transactions end: those of the open snapshot, if there is one.
    pub async fn committed_position(&mut self) -> Result<Position> {
        let status: Vec<(String, String)> =
            self.connection.rows("SHOW SESSION STATUS LIKE 'binlog_snapshot_%'").await?;
        let value = |suffix| status.iter().find(|(name, _)| name.ends_with(suffix)).map_or("", |(_, value)| value);
        Ok(Position { file: value("file").to_owned(), offset: value("position").parse().unwrap_or_default() })
    }
}
