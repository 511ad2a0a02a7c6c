//! `/v1/topics`

use std::{sync::Arc, time::Duration};

use axum::{Json, extract::Request, http::StatusCode, response::Response};
use cdc_change::Patterns;
use cdc_link::{Barrier, TopicStatus};
use cdc_program::Fault;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Answer, Refusal, Shared,
    extract::{Path, Query},
    guard::{Caller, require},
    require_upgrade, take_over, upgrade,
};
use crate::{access::Grant, broker::Broker, publish, schema, topic::Topic};

const BARRIER_WAIT: Duration = Duration::from_secs(2);

fn find(broker: &Broker, caller: &Grant, name: &str) -> Answer<Arc<Topic>> {
    require(caller.may_see(name), format_args!("use topic `{name}`"))?;
    broker.topics.get(name).cloned().ok_or_else(|| {
        if broker.config.clusters.contains_key(name) {
            return Refusal(StatusCode::NOT_FOUND, crate::topic::no_stream(name));
        }
        let known: Vec<_> = broker.topics.keys().map(String::as_str).filter(|name| caller.may_see(name)).collect();
        let fix = format!(
            "use one of [{}], or give that server `capture` in the configuration and restart eromanga",
            known.join(", ")
        );
        Refusal::new(StatusCode::NOT_FOUND, format!("the broker has no topic `{name}`"), fix)
    })
}

pub fn find_to_read(broker: &Broker, caller: &Grant, name: &str) -> Answer<Arc<Topic>> {
    require(caller.may_subscribe(name), format_args!("subscribe to topic `{name}`"))?;
    find(broker, caller, name)
}

pub fn patterns(text: Option<&str>) -> Answer<Option<Patterns>> {
    text.map(str::parse).transpose().map_err(Refusal::malformed)
}

pub async fn list(broker: Shared, caller: Caller) -> Json<Vec<TopicStatus>> {
    Json(broker.topics.values().filter(|topic| caller.may_see(&topic.name)).map(|topic| topic.status()).collect())
}

pub async fn status(broker: Shared, caller: Caller, Path(topic): Path<String>) -> Answer<Json<TopicStatus>> {
    Ok(Json(find(&broker, &caller, &topic)?.status()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SchemaQuery {
    tables: Option<String>,
}

pub async fn schema(
    broker: Shared,
    caller: Caller,
    Path(topic): Path<String>,
    Query(query): Query<SchemaQuery>,
) -> Answer<Json<Vec<Value>>> {
    let topic = find_to_read(&broker, &caller, &topic)?;
    let tables = schema::tables(&broker, &topic, patterns(query.tables.as_deref())?.as_ref())?;
    Ok(Json(tables.iter().map(schema::describe).collect()))
}

pub async fn barrier(
    broker: Shared,
    caller: Caller,
    Path((topic, name)): Path<(String, u64)>,
) -> Answer<Json<Barrier>> {
    let topic = find(&broker, &caller, &topic)?;
    if let Ok(offset) = tokio::time::timeout(BARRIER_WAIT, topic.barrier(name)).await {
        return Ok(Json(Barrier { offset }));
    }
    Err(Refusal::from(match topic.status() {
        TopicStatus { fault: Some(fault), .. } => {
            Fault::retry(format!("erosa does not capture: {}", fault.error), fault.fix)
        }
        TopicStatus { capturing: false, .. } => {
            Fault::retry(format!("no erosa captures `{}`", topic.name), "start `erosa run`")
        }
        TopicStatus { .. } => Fault::retry(format!("erosa is still behind `{}`", topic.name), "wait longer"),
    }))
}

pub async fn link(broker: Shared, caller: Caller, Path(topic): Path<String>, request: Request) -> Answer<Response> {
    require(caller.may_publish(&topic), format_args!("publish to topic `{topic}`"))?;
    let (topic, served) = (find(&broker, &caller, &topic)?, broker.0.clone());
    require_upgrade(&request)?;
    let publishing = take_over(&topic.publishing, format!("another erosa captures `{}`", topic.name)).await?;
    Ok(upgrade(&broker, request, move |link| async move {
        publish::serve(&served, &topic, link).await;
        drop(publishing);
    }))
}
