//! `/v1/clusters`: shard maps, and the records in which otter keeps them.

use std::time::Duration;

use axum::{Json, http::StatusCode};
use cdc_program::Result;
use cdc_shard::{ClusterRecord, ShardMap};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Answer, Refusal, Shared,
    extract::{Body, Path, Query, wait},
    guard::{Caller, require},
};
use crate::{broker::Broker, shard_maps};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    after: Option<u64>,
    wait: Option<String>,
}

fn require_known(broker: &Broker, name: &str) -> Answer<()> {
    broker.config.cluster(name).map(drop).map_err(|fault| Refusal(StatusCode::NOT_FOUND, fault))
}

/// The record as soon as its `number` is past the one asked for, or else at the end of the wait.
async fn watch(broker: &Broker, name: &str, query: Watch, number: fn(&ClusterRecord) -> u64) -> Answer<ClusterRecord> {
    require_known(broker, name)?;
    let (wait, mut swaps) = (wait(query.wait.as_deref())?, broker.roster.records.swaps());
    let deadline = tokio::time::Instant::now() + query.after.map_or(Duration::ZERO, |_| wait);
    loop {
        let record = shard_maps::get(broker, name)?;
        if Some(number(&record)) > query.after || tokio::time::timeout_at(deadline, swaps.changed()).await.is_err() {
            return Ok(record);
        }
    }
}

pub async fn list(broker: Shared) -> Answer<Json<Vec<Value>>> {
    let named = |name: &String| {
        let mut map = json!(shard_maps::get(&broker, name)?.map);
        map["name"] = json!(name);
        Ok(map)
    };
    Ok(Json(broker.config.clusters.keys().map(named).collect::<Result<_>>()?))
}

pub async fn map(broker: Shared, Path(name): Path<String>, Query(query): Query<Watch>) -> Answer<Json<ShardMap>> {
    Ok(Json(watch(&broker, &name, query, |record| record.map.version).await?.map))
}

pub async fn record(
    broker: Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<Watch>,
) -> Answer<Json<ClusterRecord>> {
    require(caller.may_see(&name), format_args!("use cluster `{name}`"))?;
    watch(&broker, &name, query, |record| record.revision).await.map(Json)
}

pub async fn swap(
    broker: Shared,
    caller: Caller,
    Path(name): Path<String>,
    Body(new): Body<ClusterRecord>,
) -> Answer<Json<ClusterRecord>> {
    require(caller.may_publish(&name), format_args!("publish the map of cluster `{name}`"))?;
    require_known(&broker, &name)?;
    if shard_maps::swap(&broker, &name, &new).await? {
        return Ok(Json(new));
    }
    Err(Refusal::conflict(
        format!("revision {} does not follow that of cluster `{name}`", new.revision),
        "read it again",
    ))
}
