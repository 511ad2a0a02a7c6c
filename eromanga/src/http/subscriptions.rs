//! `/v1/subscriptions`

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Path, Request},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use cdc_change::Patterns;
use cdc_format::Format;
use cdc_link::{Command, SubscriptionStatus};
use serde::Deserialize;

use super::{Answer, Body, Query, Refusal, Shared, take_over, topics, upgrade};
use crate::{
    broker::Broker,
    consume,
    log::Place,
    subscription::{Definition, Subscription},
};

const EVENTS_DEFAULT: u64 = 1000;
const EVENTS_MAX: u64 = 100_000;
const WAIT_MAX: Duration = Duration::from_secs(300);
const ACK_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);
const ACK_TIMEOUT_MAX: Duration = Duration::from_secs(3600);
const SETTLE_WAIT: Duration = Duration::from_secs(2);

fn find(broker: &Broker, name: &str) -> Answer<Arc<Subscription>> {
    broker.subscription(name).ok_or_else(|| {
        let fix = format!("create it with PUT /v1/subscriptions/{name}; otter makes its own when it first runs");
        Refusal::new(StatusCode::NOT_FOUND, format!("the broker has no subscription `{name}`"), fix)
    })
}

fn find_pulled(broker: &Broker, name: &str) -> Answer<Arc<Subscription>> {
    let subscription = find(broker, name)?;
    if subscription.linked {
        return Err(Refusal::new(StatusCode::CONFLICT, format!("`{name}` belongs to otter"), "create one of your own"));
    }
    Ok(subscription)
}

fn duration(field: &str, text: Option<&str>, default: Duration, most: Duration) -> Answer<Duration> {
    let parsed = text.map_or(Ok(default), humantime::parse_duration).ok().filter(|duration| *duration <= most);
    let most = humantime::format_duration(most);
    parsed.ok_or_else(|| {
        Refusal::malformed(format_args!("`{field}` must be a time such as `500ms` or `30s`, up to {most}"))
    })
}

/// A cursor means nothing on another topic, or to another kind of reader.
fn require_same(subscription: &Subscription, wanted: &Definition) -> Answer<()> {
    let Subscription { name, topic, linked, .. } = subscription;
    if topic.name == wanted.topic && *linked == wanted.linked {
        return Ok(());
    }
    let error =
        format!("`{name}` exists for {} of topic `{}`", if *linked { "otter" } else { "a subscriber" }, topic.name);
    Err(Refusal::new(
        StatusCode::CONFLICT,
        error,
        format!("use another name, or DELETE /v1/subscriptions/{name} first"),
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Creation {
    topic: String,
    from: Option<serde_json::Value>,
    tables: Option<Patterns>,
    #[serde(default)]
    format: Format,
    #[serde(default)]
    bigint_as_string: bool,
    #[serde(default)]
    snapshot: bool,
    ack_timeout: Option<String>,
}

pub async fn create(broker: Shared, Path(name): Path<String>, Body(wanted): Body<Creation>) -> Answer<Response> {
    let topic = topics::find(&broker, &wanted.topic)?;
    if wanted.tables.as_ref().is_some_and(Patterns::is_empty) {
        return Err(Refusal::malformed("`tables` is empty; leave it out to get every table"));
    }
    let from = match wanted.from {
        None => Place::Latest,
        Some(serde_json::Value::String(text)) => text.parse()?,
        Some(other) => other.to_string().parse()?,
    };
    let ack_timeout = duration("ack_timeout", wanted.ack_timeout.as_deref(), ACK_TIMEOUT_DEFAULT, ACK_TIMEOUT_MAX)?;
    let Creation { tables, format, bigint_as_string, snapshot, .. } = wanted;
    let ack_timeout_ms = ack_timeout.as_millis() as u64;
    let definition =
        Definition { topic: wanted.topic, linked: false, tables, format, bigint_as_string, snapshot, ack_timeout_ms };
    let (subscription, is_new) = broker.subscribe(&name, definition.clone(), topic.log.find(from).await?)?;
    require_same(&subscription, &definition)?;
    subscription.redefine(definition)?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(subscription.status())).into_response())
}

pub async fn list(broker: Shared) -> Json<Vec<SubscriptionStatus>> {
    Json(broker.subscriptions().iter().map(|subscription| subscription.status()).collect())
}

#[derive(Deserialize)]
pub struct StatusQuery {
    settled: Option<u64>,
}

pub async fn status(broker: Shared, Path(name): Path<String>, Query(query): Query<StatusQuery>) -> Answer<Response> {
    let subscription = find(&broker, &name)?;
    if let Some(offset) = query.settled {
        let _ = tokio::time::timeout(SETTLE_WAIT, subscription.settled(offset)).await;
    }
    Ok(Json(subscription.status()).into_response())
}

pub async fn delete(broker: Shared, Path(name): Path<String>) -> Answer<StatusCode> {
    broker.unsubscribe(&find(&broker, &name)?.name)?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PullQuery {
    max: Option<u64>,
    wait: Option<String>,
}

pub async fn pull(broker: Shared, Path(name): Path<String>, Query(query): Query<PullQuery>) -> Answer<Response> {
    let most = query.max.unwrap_or(EVENTS_DEFAULT);
    if !(1..=EVENTS_MAX).contains(&most) {
        return Err(Refusal::malformed(format_args!("`max` must be from 1 to {EVENTS_MAX}")));
    }
    let wait = duration("wait", query.wait.as_deref(), Duration::ZERO, WAIT_MAX)?;
    let body = find_pulled(&broker, &name)?.pull(most, wait).await?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

#[derive(Deserialize)]
pub struct Acknowledgement {
    /// An empty page's token is null, and acknowledging it does nothing.
    #[serde(deserialize_with = "Option::deserialize")]
    ack: Option<String>,
}

pub async fn acknowledge(
    broker: Shared,
    Path(name): Path<String>,
    Body(body): Body<Acknowledgement>,
) -> Answer<StatusCode> {
    let subscription = find_pulled(&broker, &name)?;
    body.ack.map_or(Ok(()), |token| subscription.acknowledge(&token))?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn command(broker: Shared, Path(name): Path<String>, Body(command): Body<Command>) -> Answer<Response> {
    let subscription = find(&broker, &name)?;
    if !subscription.linked {
        return Err(Refusal::new(
            StatusCode::CONFLICT,
            "only otter's subscriptions take commands",
            "stop pulling instead",
        ));
    }
    subscription.command(command)?;
    Ok(Json(subscription.status()).into_response())
}

#[derive(Deserialize)]
pub struct LinkQuery {
    topic: String,
}

pub async fn link(
    broker: Shared,
    Path(name): Path<String>,
    Query(query): Query<LinkQuery>,
    request: Request,
) -> Answer<Response> {
    let topic = topics::find(&broker, &query.topic)?;
    let definition = Definition { topic: query.topic, linked: true, ..Definition::default() };
    let (subscription, _) = broker.subscribe(&name, definition.clone(), topic.log.end())?;
    require_same(&subscription, &definition)?;
    let reading = take_over(&subscription.reading, format!("another otter reads `{name}`")).await?;
    subscription.forget_stop();
    upgrade(request, move |link| async move {
        consume::serve(&subscription, link).await;
        drop(reading);
    })
}
