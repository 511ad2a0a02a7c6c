//! `erosa run` for a cluster: its shards' topics, merged into one.
//!
//! The guarantee: the topic has each business change of the cluster's tables once, in whole transactions, and each
//! key's in their order, across any reshard.
//!
//! A shard's changes keep their order, so only a key that moves could lose its own. A reshard writes a release into each
//! giver's topic after its last write to such keys, and a grant into each taker's before its first. A taker is not read
//! past its grant until every giver has been read past its release. What a reshard writes itself is left out.
//!
//! Each batch carries the place in every shard's topic after it, so a crash loses and repeats nothing.

mod ddl;
mod forward;
mod input;
mod roster;
mod session;
mod snapshots;
mod state;

use cdc_change::Entry;
use cdc_config::Config;
use cdc_link::{BrokerClient, FromPublisher};
use cdc_monitor::Task;
use cdc_program::{Fault, Result, Retries};
use cdc_shard::Shard;
use state::State;

use crate::capture::Outlet;

/// The subscription by which a cluster's stream reads a shard's server.
pub fn merge_subscription(cluster: &str, shard: &Shard) -> String {
    let database = shard.database.as_ref().map(|name| format!(".{:08x}", crc32fast::hash(name.as_bytes())));
    format!("merge.{cluster}.{}{}", shard.server, database.unwrap_or_default())
}

/// Publishes the cluster's topic until a fault comes that time cannot mend.
pub async fn merge(config: Config, cluster: String) -> Result<()> {
    let (task, mut retries) = (Task::start("stream", &cluster), Retries::default());
    loop {
        if let Err(fault) = session::run(&config, &cluster, &task).await {
            task.meets(&fault);
            retries.after(fault.about(format!("cluster `{cluster}`"))).await?;
        }
    }
}

/// Goes on from the end of every shard's topic, and tells the readers of the gap. Returns what it told them.
pub async fn skip_cluster(config: &Config, cluster: &str) -> Result<String> {
    let opened = Outlet::open(&BrokerClient::new(config, cluster)).await;
    let fix = format!("stop `erosa run` for `{cluster}` first, and keep eromanga running");
    let (mut outlet, stored) = opened.map_err(|fault| Fault { fix, ..fault })?;
    let not_begun = || Fault::reconfigure(format!("topic `{cluster}` has not begun"), "run `erosa run`");
    let mut state = State::read(&stored)?.ok_or_else(not_begun)?;
    let gap = format!("some changes of `{cluster}` were left out");
    state.begin_again(roster::at_the_ends(config, cluster).await?);
    outlet.batch.push(&Entry::Gap(gap.clone()));
    outlet.send(&FromPublisher::Health(None));
    state.flush(&mut outlet).await;
    outlet.wait_until_durable().await.map(|()| gap)
}

fn way_on(cluster: &str) -> String {
    format!("run `erosa skip {cluster}` to go on from now, and take new snapshots")
}
