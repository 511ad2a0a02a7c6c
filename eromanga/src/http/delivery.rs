//! The ways to read a subscription over HTTP: pull, Server-Sent Events and otter's link.

use std::sync::Arc;

use axum::{
    extract::Request,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;

use super::{
    Answer, Refusal, Shared,
    extract::{Body, Path, Query, wait},
    guard::{Caller, require},
    require_upgrade, sse, subscriptions, take_over, topics, upgrade,
};
use crate::{
    access::Grant,
    broker::Broker,
    consume,
    log::Place,
    subscription::{Definition, Subscription},
};

const EVENTS_DEFAULT: u64 = 1000;
const EVENTS_MAX: u64 = 100_000;

pub fn events_max(asked: Option<u64>) -> Answer<u64> {
    let most = Some(asked.unwrap_or(EVENTS_DEFAULT)).filter(|most| (1..=EVENTS_MAX).contains(most));
    most.ok_or_else(|| Refusal::malformed(format_args!("`max` must be from 1 to {EVENTS_MAX}")))
}

fn find_pulled(broker: &Broker, caller: &Grant, name: &str) -> Answer<Arc<Subscription>> {
    let subscription = subscriptions::find(broker, caller, name)?;
    subscriptions::require_unlinked(&subscription)?;
    if subscription.stored().definition.push.is_some() {
        return Err(Refusal::conflict(format!("`{name}` is pushed"), "create another, or PUT it without `push`"));
    }
    Ok(subscription)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PullQuery {
    max: Option<u64>,
    wait: Option<String>,
    consumer: Option<String>,
    after: Option<String>,
}

pub async fn pull(
    broker: Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<PullQuery>,
    headers: HeaderMap,
) -> Answer<Response> {
    if sse::is_asked_for(&headers) {
        return stream(broker, caller, Path(name), headers).await;
    }
    let subscription = find_pulled(&broker, &caller, &name)?;
    let wait = wait(query.wait.as_deref())?;
    match (subscription.stored().definition.shared, &query.consumer) {
        (true, Some(consumer)) => cdc_config::check_name(consumer)?,
        (true, None) => {
            return Err(Refusal::conflict(
                format!("`{name}` is shared"),
                "add `consumer=NAME`, with a name of each consumer's own",
            ));
        }
        (false, Some(_)) => {
            return Err(Refusal::conflict(
                format!("`{name}` is not shared"),
                "PUT it with `\"shared\": true`, or leave out `consumer`",
            ));
        }
        (false, None) => {}
    }
    let after = query.after.as_deref().map(str::parse).transpose()?;
    let body = subscription.pull(query.consumer.as_deref(), after, events_max(query.max)?, wait).await?;
    Ok(([(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")], body).into_response())
}

pub async fn stream(broker: Shared, caller: Caller, Path(name): Path<String>, headers: HeaderMap) -> Answer<Response> {
    let subscription = subscriptions::find(&broker, &caller, &name)?;
    subscription.require_streamable().map_err(|fault| Refusal(StatusCode::CONFLICT, fault))?;
    sse::of_subscription(&subscription, &headers).await
}

#[derive(Deserialize)]
pub struct Acknowledgement {
    /// An empty page's token is null, and acknowledging it does nothing.
    #[serde(deserialize_with = "Option::deserialize")]
    ack: Option<String>,
}

pub async fn acknowledge(
    broker: Shared,
    caller: Caller,
    Path(name): Path<String>,
    Body(body): Body<Acknowledgement>,
) -> Answer<StatusCode> {
    let subscription = find_pulled(&broker, &caller, &name)?;
    if let Some(token) = body.ack
        && !subscription.acknowledge(token.parse()?).await?
    {
        let error = format!("that page is not one that `{name}` has out: a seek or a timeout may have taken it back");
        return Err(Refusal::conflict(error, "go on pulling; whatever is still due comes again"));
    }
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct LinkQuery {
    topic: String,
}

pub async fn link(
    broker: Shared,
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<LinkQuery>,
    request: Request,
) -> Answer<Response> {
    topics::find_to_read(&broker, &caller, &query.topic)?;
    require_upgrade(&request)?;
    let definition = Definition { linked: true, ..Definition::plain(&query.topic) };
    let (subscription, _) = broker.subscribe(&name, definition.clone(), Place::Latest, caller.name.clone()).await?;
    require(
        caller.may_change(&subscription.stored()),
        format_args!("use subscription `{name}`, which another has created"),
    )?;
    subscriptions::require_same(&subscription, &definition)?;
    let linking = take_over(&subscription.linking, format!("another otter reads `{name}`")).await?;
    if caller.is_admin() {
        subscription.disown().await?;
    }
    subscription.forget_stop();
    Ok(upgrade(&broker, request, move |link| async move {
        consume::serve(&subscription, link).await;
        drop(linking);
    }))
}
