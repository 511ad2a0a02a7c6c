//! `erosa run`: one server's binlog into its topic.
//!
//! Erosa keeps no state. Each batch carries the place after it, and the broker stores the two together, so after any
//! crash erosa asks where the topic ends and goes on from exactly there. Nothing is published twice or left out.

mod amend;
mod checkpoint;
mod choice;
mod outlet;
mod session;

use std::sync::{Arc, atomic::AtomicU64};

pub use amend::{assume, skip};
use cdc_config::Config;
use cdc_link::BrokerClient;
use cdc_monitor::Task;
use cdc_program::{Result, Retries};
pub use checkpoint::{begin_at, scope, unreadable_state};
pub use outlet::Outlet;
use session::Ending;

use crate::{binlog::Position, follow::Follower, source::Source, transaction::BATCH_BYTES};

/// Captures until a fault comes that time cannot mend.
pub async fn capture(config: Config, topic: String) -> Result<()> {
    let (server, broker) = (config.source(&topic)?, BrokerClient::new(&config, &topic));
    let (task, mut retries, mut searches_for_prepare) = (Task::start("capture", &topic), Retries::default(), false);
    loop {
        match session::run(&topic, server, &broker, &task, searches_for_prepare)
            .await
            .inspect_err(|fault| task.meets(fault))
        {
            Ok(ending) => searches_for_prepare = ending == Ending::NeedsPrepare,
            Err(fault) => retries.after(fault.about(format!("server `{topic}`"))).await?,
        }
    }
}

/// The path from a server to its topic, which changes and snapshots share.
pub struct Stream {
    pub source: Source,
    pub follower: Follower,
    pub outlet: Outlet,
    /// How many transactions have been read.
    pub transactions: Arc<AtomicU64>,
}

impl Stream {
    /// Whether every transaction before `target` is in the topic or in the batch being built.
    pub fn has_reached(&self, target: &Position) -> bool {
        self.follower.assembler.has_reached(self.follower.events.position(), target)
    }

    pub async fn flush(&mut self) {
        self.outlet.flush(self.follower.assembler.resume(self.follower.events.position())).await;
    }

    #[inline]
    pub async fn flush_if_full(&mut self) {
        if self.outlet.batch.size_bytes() >= BATCH_BYTES {
            self.flush().await;
        }
    }
}
