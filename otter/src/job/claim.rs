//! Makes one process the only one that works on a job at a server.
//!
//! The claim is a named lock, which ends with its connection. That is not enough: the server goes on with a dead
//! process's statements, and a process that lost one connection may have others. So every connection of a job holds a
//! lock of its own, and checks afterwards that its process still has the claim. A new claimant kills the holders of
//! those locks and waits until they are gone. From then on nothing of an earlier run can take effect, and what it sees
//! on the server is the outcome of everything that run had sent.

use std::time::Duration;

use cdc_config::MysqlUrl;
use cdc_mysql::{Connection, quote_text};
use cdc_program::{Fault, Result};

use crate::verify::values;

/// A connection may idle through an index build or a hold of any length.
pub const IDLE_SECONDS_MAX: u32 = 2_000_000;
/// The claim of a process whose machine is gone ends after this long.
const SILENT_SECONDS_MAX: u32 = 60;
const CONNECTIONS_MAX: usize = 32;
const POLL_EVERY: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Claim {
    url: MysqlUrl,
    lock: String,
    holder: u32,
}

async fn lock_name(connection: &mut Connection, job: &str) -> Result<String> {
    connection.one(format!("SELECT CONCAT('otter job ', LEFT(SHA2({}, 256), 40))", quote_text(job))).await
}

impl Claim {
    /// `None` if another process has it for longer than `wait`. The claim lasts as long as `holder`, which must be
    /// used at least once a minute.
    pub async fn take(holder: &mut Connection, job: &str, wait: Duration) -> Result<Option<Self>> {
        let lock = lock_name(holder, job).await?;
        if holder.one::<Option<u8>>(format!("SELECT GET_LOCK('{lock}', {})", wait.as_secs())).await? != Some(1) {
            return Ok(None);
        }
        holder.execute(format!("SET wait_timeout = {SILENT_SECONDS_MAX}")).await?;
        let claim = Self { url: holder.url.clone(), lock, holder: holder.driver.id() };
        claim.evict(holder).await.map(|()| Some(claim))
    }

    pub async fn is_taken(connection: &mut Connection, job: &str) -> Result<bool> {
        let lock = lock_name(connection, job).await?;
        connection.one(format!("SELECT IS_USED_LOCK('{lock}') IS NOT NULL")).await
    }

    /// Ends every connection that [`Self::connect`] has made, in any process.
    pub async fn evict(&self, connection: &mut Connection) -> Result<()> {
        let holders = format!("SELECT {}", self.each_slot(|slot| format!("IS_USED_LOCK('{slot}')")).join(", "));
        for round in 0.. {
            let ids: Vec<_> = values(connection, holders.clone()).await?.into_iter().flatten().flatten().collect();
            if ids.is_empty() {
                break;
            }
            for id in ids.iter().map(|id| String::from_utf8_lossy(id)) {
                // It may have ended since. One of another account cannot be killed, and is waited for.
                let _ = connection.execute(format!("KILL {id}")).await;
                if round == 500 {
                    tracing::info!("waiting for connection {id} of an earlier run to end on {}", self.url);
                }
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
        Ok(())
    }

    /// At READ COMMITTED, INSERT … SELECT takes no lock on the rows that it reads.
    pub async fn connect(&self) -> Result<Connection> {
        let mut connection = Connection::open(&self.url).await?;
        let settings = format!(
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
             SET wait_timeout = {IDLE_SECONDS_MAX} /*!50709 , range_optimizer_max_mem_size = 0 */"
        );
        connection.execute(settings).await?;
        let takes_slot = self.each_slot(|slot| format!("WHEN GET_LOCK('{slot}', 0) THEN 1")).join(" ");
        let is_ours = format!("SELECT IS_USED_LOCK('{}') <=> {}", self.lock, self.holder);
        if connection.one(format!("SELECT CASE {takes_slot} ELSE 0 END")).await? && connection.one(is_ours).await? {
            return Ok(connection);
        }
        Err(Fault::retry("this process has lost its claim to the job", "run only one at a time"))
    }

    fn each_slot(&self, sql: impl Fn(String) -> String) -> Vec<String> {
        (0..CONNECTIONS_MAX).map(|slot| sql(format!("{} {slot}", self.lock))).collect()
    }
}
