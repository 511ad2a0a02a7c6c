//! Clients that make each write to `shop.t` and its twin in one transaction, and take any error for a failure.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use integration::{Server, inserts, until};
use mysql_async::prelude::Queryable;
use tokio::task::JoinHandle;

const CLIENTS: usize = 3;

pub fn table(rows: usize) -> String {
    let create = "CREATE TABLE t (id INT PRIMARY KEY, n INT NOT NULL, name VARCHAR(40) NOT NULL, KEY (name))";
    format!("{create}; {}; ANALYZE TABLE t", inserts("t", rows, "n, 0, CRC32(n)"))
}

pub struct Clients {
    commits: Arc<AtomicU64>,
    stopping: Arc<AtomicBool>,
    tasks: Vec<JoinHandle<()>>,
}

impl Clients {
    /// Each has keys of its own and locks no gap, so only otter could make one wait.
    pub async fn start(server: &Server, rows: usize) -> Self {
        let (commits, stopping) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let mut tasks = Vec::new();
        for client in 0..CLIENTS {
            let (mut connection, mut rng) = (server.connect().await, fastrand::Rng::with_seed(client as u64));
            let (commits, stopping) = (commits.clone(), stopping.clone());
            tasks.push(tokio::spawn(async move {
                while !stopping.load(Relaxed) {
                    let mut write = || {
                        let keys = if rng.bool() { 30 } else { rows + rows / 4 };
                        let (id, name) = (rng.usize(..keys / CLIENTS) * CLIENTS + client, rng.u32(..));
                        let upsert = format!("INSERT INTO t (id, n, name) VALUES ({id}, 0, '{name}') ON DUPLICATE KEY UPDATE n = n + 1, name = '{name}';");
                        if rng.u8(..5) == 0 { format!("{upsert} DELETE FROM t WHERE id = {id};") } else { upsert }
                    };
                    let writes = write() + &write();
                    let sql = format!("BEGIN; USE shop; {writes} USE model; {writes} COMMIT");
                    connection.query_drop(&sql).await.unwrap_or_else(|error| panic!("a client gets {error} for: {sql}"));
                    commits.fetch_add(1, Relaxed);
                    tokio::time::sleep(Duration::from_millis(8)).await;
                }
            }));
        }
        Self { commits, stopping, tasks }
    }

    pub async fn advance(&self) {
        let goal = self.commits.load(Relaxed) + 2 * CLIENTS as u64;
        until("the clients go on", async || {
            assert!(!self.tasks.iter().any(JoinHandle::is_finished), "a client failed");
            self.commits.load(Relaxed) >= goal
        })
        .await;
    }

    pub async fn stop(self) {
        self.advance().await;
        self.stopping.store(true, Relaxed);
        for task in self.tasks {
            task.await.expect("a client failed");
        }
    }
}
