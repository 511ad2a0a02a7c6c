//! The broker: back end → logs → topics → subscriptions → pull, push, Canal's protocol and sinks.

mod access;
mod backend;
mod broker;
mod canal;
mod cluster;
pub mod commands;
mod consume;
mod desks;
mod door;
mod feed;
mod http;
mod lag;
mod log;
mod metrics;
mod overview;
mod publish;
mod push;
mod records;
mod retention;
mod schema;
mod shard_maps;
mod sink;
mod subscription;
mod term;
mod topic;

use std::sync::Arc;

use backend::{Embedded, Storage};
use broker::Broker;
use cdc_config::Config;
use cdc_program::Result;
use door::{Door, Role};

/// Serves until the process ends.
pub async fn serve(config: Config) -> Result<()> {
    let config = Arc::new(config);
    let door = Door::open(&config.broker).await?;
    if !config.broker.nats.is_empty() {
        return cluster::take_part(&config, &door).await;
    }
    let storage = Storage::new(Embedded::at(&config.broker.data_dir)?).await?;
    door.set(Role::owner(Broker::open(&config, &storage, None, Default::default()).await?));
    tracing::info!("serving the logs in {}", config.broker.data_dir.display());
    std::future::pending().await
}
