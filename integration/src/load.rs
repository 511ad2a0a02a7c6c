//! Writes to a server: rows in bulk, and transactions in the background.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use fastrand::Rng;
use mysql_async::{Error, prelude::Queryable};
use tokio::{task::JoinHandle, time::sleep};

use crate::{PATIENCE, Server, until, within};

const ROWS_PER_INSERT: usize = 1000;
/// Leaves CPU for the programs under test.
const PAUSE_BETWEEN_TRANSACTIONS: Duration = Duration::from_millis(2);
/// Duplicate key, deadlock, and a child row without its parent: what random writes run into.
const EXPECTED_ERRORS: [u16; 3] = [1062, 1213, 1452];

/// Statements that insert `values`, an SQL list in terms of `n`, for each `n` below `count`.
pub fn inserts(table: &str, count: usize, values: &str) -> String {
    let digits = (0..10).map(|digit| format!("SELECT {digit} d")).collect::<Vec<_>>().join(" UNION ALL ");
    let insert = |first| {
        format!(
            "INSERT INTO {table} SELECT {values} FROM (SELECT {first} + a.d + 10 * b.d + 100 * c.d n \
             FROM ({digits}) a, ({digits}) b, ({digits}) c) numbers WHERE n < {count} ORDER BY n"
        )
    };
    (0..count).step_by(ROWS_PER_INSERT).map(insert).collect::<Vec<_>>().join(";")
}

/// One connection that keeps running random transactions.
pub struct Load {
    commits: Arc<AtomicU64>,
    stopping: Arc<AtomicBool>,
    writer: JoinHandle<()>,
}

impl Load {
    /// `transaction` gives the statements between BEGIN and COMMIT. Returns after the first commit.
    pub async fn start(
        server: &Server,
        seed: u64,
        mut transaction: impl FnMut(&mut Rng) -> String + Send + 'static,
    ) -> Self {
        let (commits, stopping) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let (mut connection, mut rng) = (server.connect().await, Rng::with_seed(seed));
        let (count, stop) = (commits.clone(), stopping.clone());
        let writer = tokio::spawn(async move {
            while !stop.load(Relaxed) {
                let statements = format!("BEGIN; {}; COMMIT", transaction(&mut rng));
                match connection.query_drop(&statements).await {
                    Ok(()) => _ = count.fetch_add(1, Relaxed),
                    Err(Error::Server(error)) if EXPECTED_ERRORS.contains(&error.code) => {
                        connection.query_drop("ROLLBACK").await.expect("roll back");
                    }
                    Err(error) => panic!("{error}\nin: {statements}"),
                }
                sleep(PAUSE_BETWEEN_TRANSACTIONS).await;
            }
        });
        let load = Self { commits, stopping, writer };
        load.advance(1).await;
        load
    }

    /// Waits until this many more transactions have committed.
    pub async fn advance(&self, transactions: u64) {
        let goal = self.commits.load(Relaxed) + transactions;
        until("the load advances", async || {
            assert!(!self.writer.is_finished(), "the load failed");
            self.commits.load(Relaxed) >= goal
        })
        .await;
    }

    pub async fn stop(self) {
        self.stopping.store(true, Relaxed);
        within(PATIENCE, "the load stops", self.writer).await.expect("the load failed");
    }
}
