//! The overview, the metrics, and what the web page asks of otter.

use axum::{
    Json,
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use cdc_link::Matter;
use cdc_program::Fault;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    Answer, Shared,
    extract::Body,
    guard::{Caller, require},
    require_upgrade, upgrade,
};
use crate::{metrics, overview::Overview};

pub async fn overview(broker: Shared, caller: Caller) -> Answer<Json<Overview>> {
    Ok(Json(Overview::of(&broker, &caller).await?))
}

pub async fn metrics(broker: Shared, caller: Caller) -> Answer<Response> {
    let text = metrics::text(&Overview::of(&broker, &caller).await?);
    Ok(([(header::CONTENT_TYPE, cdc_monitor::CONTENT_TYPE)], text).into_response())
}

pub async fn desk(broker: Shared, caller: Caller, request: Request) -> Answer<Response> {
    require_upgrade(&request)?;
    let served = broker.0.clone();
    Ok(upgrade(&broker, request, move |link| async move { served.desks.serve(&caller, link).await }))
}

#[derive(Serialize)]
pub struct Listing {
    matter: Matter,
    items: Option<Box<RawValue>>,
    fault: Option<Fault>,
}

pub async fn conflicts(broker: Shared, caller: Caller) -> Answer<Json<Vec<Listing>>> {
    require(caller.is_admin(), "read the conflict logs; only an admin may")?;
    Ok(ask_all(&broker, |matter| matches!(matter, Matter::Conflicts { .. })).await)
}

pub async fn migrations(broker: Shared, caller: Caller) -> Answer<Json<Vec<Listing>>> {
    require(caller.is_admin(), "list migrations; only an admin may")?;
    Ok(ask_all(&broker, |matter| matches!(matter, Matter::Migrations { .. })).await)
}

/// One server that is down does not hide the others.
async fn ask_all(broker: &Shared, is_wanted: fn(&Matter) -> bool) -> Json<Vec<Listing>> {
    let ask = |matter| async move {
        match broker.desks.ask(&matter, None).await {
            Ok(items) => Listing { matter, items: Some(items), fault: None },
            Err(fault) => Listing { matter, items: None, fault: Some(fault) },
        }
    };
    Json(join_all(broker.desks.matters().into_iter().filter(is_wanted).map(ask)).await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    matter: Matter,
    job: String,
}

pub async fn switch(broker: Shared, caller: Caller, Body(Switch { matter, job }): Body<Switch>) -> Answer<StatusCode> {
    require(caller.is_admin(), "switch a job; only an admin may")?;
    broker.desks.ask(&matter, Some(job)).await?;
    tracing::info!("an operator has ordered a switch: {matter}");
    Ok(StatusCode::NO_CONTENT)
}
