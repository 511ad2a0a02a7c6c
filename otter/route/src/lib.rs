//! Serves a cluster as one MySQL database. A statement is answered as one server would answer it, or refused.
//!
//! ```text
//! client ─`protocol`→ `session` ─`sql`→ `plan` ─→ one shard, whose reply is relayed as it is
//!                                            └──→ several, whose rows `merge` puts together
//! ```
//!
//! `cluster` has what all sessions share, and keeps them right through a switch.

mod cluster;
mod failure;
mod listen;
mod merge;
mod metrics;
mod plan;
mod protocol;
mod session;
mod sql;

use std::sync::Arc;

use cdc_config::Config;
use cdc_monitor::{Task, TaskState};
use cdc_program::Result;
pub use cluster::Standbys;

/// What the threads share.
struct Router {
    cluster: cluster::Cluster,
    facts: cluster::Facts,
    door: protocol::Door,
    presences: session::Presences,
    counters: metrics::Counters,
}

/// Runs until it is dropped. `address` is `HOST:PORT`.
pub async fn serve(config: &Config, name: &str, address: &str, standbys: &impl Standbys) -> Result<()> {
    let (settings, task) = (config.cluster(name)?, Task::start("router", name));
    let (passwords, tls) = (listen::passwords(config, settings)?, listen::tls_acceptor(&settings.router)?);
    let addresses = listen::resolve(address, &passwords).await?;
    let (cluster, facts) = cluster::Cluster::open(config, name).await?;
    let door = protocol::Door {
        // MariaDB 10 poses as 5.5.5 to old clients, and its own take that off.
        version: format!(
            "{}{}",
            if facts.server.mariadb && facts.server.version < 110000 { "5.5.5-" } else { "" },
            facts.version
        ),
        prefers_sha2: facts.server.is_mysql_from(80000),
        tls,
        requires_tls: settings.router.require_tls,
        passwords,
        database: settings.database.clone(),
    };
    let router = Arc::new(Router {
        cluster,
        facts,
        door,
        presences: Default::default(),
        counters: metrics::Counters::new(name),
    });
    metrics::observe(&router);
    task.set(TaskState::Running);
    tokio::select! {
        outcome = listen::accept(&router, &addresses) => outcome,
        () = router.cluster.follow() => Ok(()),
        () = router.cluster.watch_standbys(standbys), if settings.router.standby_reads => Ok(()),
    }
}
