//! `/v1/subscriptions`: creating, showing and steering them.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use cdc_change::Patterns;
use cdc_link::{Command, SubscriptionStatus};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Answer, Refusal, Shared,
    extract::{Body, Path, Query},
    guard::{Caller, require},
    settings::{self, Settings},
    topics,
};
use crate::{
    access::Grant,
    broker::Broker,
    log::Place,
    subscription::{Definition, Destination, Subscription},
};

const SETTLE_WAIT: Duration = Duration::from_secs(2);
const TAKEN_PREFIXES: [(&str, &str); 2] =
    [(cdc_link::OTTER_PREFIX, "otter's"), (crate::sink::SUBSCRIPTION_PREFIX, "sinks'")];

type Status = Answer<Json<SubscriptionStatus>>;

fn absent(name: &str) -> Refusal {
    let fix = format!("create it with PUT /v1/subscriptions/{name}; otter makes its own when it first runs");
    Refusal::new(StatusCode::NOT_FOUND, format!("the broker has no subscription `{name}`"), fix)
}

pub fn find(broker: &Broker, caller: &Grant, name: &str) -> Answer<Arc<Subscription>> {
    let subscription = broker.subscription(name).ok_or_else(|| absent(name))?;
    require(caller.may_use(&subscription.stored()), format_args!("use subscription `{name}`")).map(|()| subscription)
}

fn find_to_change(broker: &Broker, caller: &Grant, name: &str) -> Answer<Arc<Subscription>> {
    let subscription = find(broker, caller, name)?;
    require(caller.may_change(&subscription.stored()), format_args!("change subscription `{name}`"))
        .map(|()| subscription)
}

pub fn require_unlinked(subscription: &Subscription) -> Answer<()> {
    match subscription.stored().definition.linked {
        true if subscription.is_sink() => {
            Err(Refusal::conflict(format!("`{}` belongs to a sink", subscription.name), "use `eromanga sink`"))
        }
        true => Err(Refusal::conflict(format!("`{}` belongs to otter", subscription.name), "use otter's commands")),
        false => Ok(()),
    }
}

/// A cursor means nothing on another topic, or to another kind of reader.
pub fn require_same(subscription: &Subscription, wanted: &Definition) -> Answer<()> {
    let (Subscription { name, topic, .. }, linked) = (subscription, subscription.stored().definition.linked);
    if topic.name == wanted.topic && linked == wanted.linked {
        return Ok(());
    }
    Err(Refusal::conflict(
        format!("`{name}` exists for {} of topic `{}`", if linked { "otter" } else { "a subscriber" }, topic.name),
        format!("use another name, or DELETE /v1/subscriptions/{name} first"),
    ))
}

pub async fn create(
    broker: Shared,
    caller: Caller,
    Path(name): Path<String>,
    Body(wanted): Body<Settings>,
) -> Answer<Response> {
    let topic = topics::find_to_read(&broker, &caller, &wanted.topic)?;
    require(caller.is_admin() || wanted.push.is_none(), "set `push`; only an admin may")?;
    if let Some((prefix, owner)) = TAKEN_PREFIXES.iter().find(|(prefix, _)| name.starts_with(prefix)) {
        return Err(Refusal::conflict(format!("names that begin with `{prefix}` are {owner}"), "use another name"));
    }
    let from = wanted.from.as_ref().map_or(Ok(Place::Latest), settings::place)?;
    let old = broker.subscription(&name).map(|old| old.stored());
    let definition = wanted.define(&broker, &topic, old.as_ref().map(|old| &old.definition))?;
    let (subscription, is_new) = broker.subscribe(&name, definition.clone(), from, caller.name.clone()).await?;
    if !is_new {
        // A subscriber may PUT at each start what an admin has made for it.
        let stored = subscription.stored();
        require(
            caller.may_change(&stored) || (caller.may_use(&stored) && stored.definition == definition),
            format_args!("change subscription `{name}`"),
        )?;
        require_same(&subscription, &definition)?;
        subscription.redefine(definition.clone()).await?;
    }
    let mut status = json!(subscription.status().await);
    if let Some(Destination::Webhook { secret, .. }) = definition.push.map(|push| push.destination) {
        status["secret"] = secret.into();
    }
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(status)).into_response())
}

pub async fn list(broker: Shared, caller: Caller) -> Json<Vec<SubscriptionStatus>> {
    let mut statuses = Vec::new();
    for subscription in broker.subscriptions() {
        if caller.may_use(&subscription.stored()) {
            statuses.push(subscription.status().await);
        }
    }
    Json(statuses)
}

#[derive(Deserialize)]
pub struct StatusQuery {
    settled: Option<u64>,
}

pub async fn status(
    broker: Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<StatusQuery>,
) -> Status {
    let subscription = find(&broker, &caller, &name)?;
    if let Some(offset) = query.settled {
        let _ = tokio::time::timeout(SETTLE_WAIT, subscription.settled(offset)).await;
    }
    Ok(Json(subscription.status().await))
}

pub async fn delete(broker: Shared, caller: Caller, Path(name): Path<String>) -> Answer<StatusCode> {
    // An admin can also delete one that waits for its topic.
    if !caller.is_admin() {
        find_to_change(&broker, &caller, &name)?;
    }
    if broker.unsubscribe(name.clone()).await? { Ok(StatusCode::NO_CONTENT) } else { Err(absent(&name)) }
}

pub async fn pause(broker: Shared, caller: Caller, name: Path<String>) -> Status {
    command(broker, caller, name, Body(Command::Pause)).await
}

pub async fn resume(broker: Shared, caller: Caller, name: Path<String>) -> Status {
    command(broker, caller, name, Body(Command::Resume)).await
}

pub async fn command(broker: Shared, caller: Caller, Path(name): Path<String>, Body(command): Body<Command>) -> Status {
    let subscription = find_to_change(&broker, &caller, &name)?;
    if !subscription.stored().definition.linked && !matches!(command, Command::Pause | Command::Resume) {
        return Err(Refusal::conflict("only otter's subscriptions take this command", "seek, or take a snapshot"));
    }
    subscription.command(command).await?;
    Ok(Json(subscription.status().await))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seek {
    to: Value,
    #[serde(default)]
    snapshot: bool,
}

pub async fn seek(broker: Shared, caller: Caller, Path(name): Path<String>, Body(seek): Body<Seek>) -> Status {
    let subscription = find_to_change(&broker, &caller, &name)?;
    require_unlinked(&subscription)?;
    subscription.seek(settings::place(&seek.to)?, seek.snapshot).await?;
    Ok(Json(subscription.status().await))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Snapshot {
    tables: Option<Patterns>,
}

pub async fn snapshot(
    broker: Shared,
    caller: Caller,
    Path(name): Path<String>,
    Body(wanted): Body<Snapshot>,
) -> Status {
    let subscription = find_to_change(&broker, &caller, &name)?;
    require_unlinked(&subscription)?;
    settings::check_tables(wanted.tables.as_ref())?;
    let selected = subscription.stored().definition.tables.clone();
    settings::check_snapshot(&broker, &subscription.topic, wanted.tables.as_ref(), selected.as_ref())?;
    subscription.snapshot_again(wanted.tables).await?;
    Ok(Json(subscription.status().await))
}
