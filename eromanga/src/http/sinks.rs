//! `/v1/sinks`

use axum::{Json, http::StatusCode};
use cdc_change::Patterns;
use cdc_program::Fault;
use serde::Deserialize;

use super::{
    Answer, Refusal, Shared,
    extract::{Body, Path},
    guard::{Caller, require},
    settings,
};
use crate::sink::{self, Letter, Order, Sink, Status};

fn find(broker: &Shared, caller: &Caller, name: &str) -> Answer<Sink> {
    if !sink::names(broker).any(|known| known == name) {
        let fix = format!("add [sinks.{name}] to the configuration, and restart eromanga");
        return Err(Refusal::new(StatusCode::NOT_FOUND, format!("the broker has no sink `{name}`"), fix));
    }
    require(caller.may_subscribe(&broker.config.sinks[name].from), format_args!("see sink `{name}`"))?;
    Ok(Sink::find(broker, name)
        .ok_or_else(|| Fault::retry(format!("sink `{name}` is starting"), "see the broker's log"))?)
}

pub async fn list(broker: Shared, caller: Caller) -> Answer<Json<Vec<Status>>> {
    let mut statuses = Vec::new();
    for name in sink::names(&broker) {
        if caller.may_subscribe(&broker.config.sinks[name].from) {
            statuses.push(find(&broker, &caller, name)?.status().await?);
        }
    }
    Ok(Json(statuses))
}

pub async fn status(broker: Shared, caller: Caller, Path(name): Path<String>) -> Answer<Json<Status>> {
    Ok(Json(find(&broker, &caller, &name)?.status().await?))
}

pub async fn dead_letters(broker: Shared, caller: Caller, Path(name): Path<String>) -> Answer<Json<Vec<Letter>>> {
    Ok(Json(find(&broker, &caller, &name)?.letters()?))
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Pause,
    Resume,
    Skip,
    Reread,
    Replay,
    Rebuild,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    tables: Option<Patterns>,
}

pub async fn steer(
    broker: Shared,
    caller: Caller,
    Path((name, verb)): Path<(String, Verb)>,
    Body(Options { tables }): Body<Options>,
) -> Answer<Json<Status>> {
    require(caller.is_admin(), "steer a sink; only an admin may")?;
    settings::check_tables(tables.as_ref())?;
    let order = match verb {
        Verb::Reread => Order::Reread(tables),
        _ if tables.is_some() => return Err(Refusal::malformed("only `reread` takes `tables`")),
        Verb::Pause => Order::Pause,
        Verb::Resume => Order::Resume,
        Verb::Skip => Order::Skip,
        Verb::Replay => Order::Replay,
        Verb::Rebuild => Order::Rebuild,
    };
    let sink = find(&broker, &caller, &name)?;
    sink.obey(order).await?;
    Ok(Json(sink.status().await?))
}
