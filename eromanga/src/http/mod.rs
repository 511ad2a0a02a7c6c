//! The routes, and what they share: errors as JSON, and the upgrade to a link.

mod guard;
mod subscriptions;
mod topics;

use std::{io, sync::Arc};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Request},
    http::{StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post, put},
    serve::ListenerExt,
};
use cdc_config::Config;
use cdc_link::{Link, PROTOCOL};
use cdc_program::{Fault, Recovery};
use hyper_util::rt::TokioIo;
use serde::{Serialize, de::DeserializeOwned};
use tokio::net::TcpListener;

use crate::broker::Broker;

const BODY_BYTES_MAX: usize = 1 << 20;

type Shared = axum::extract::State<Arc<Broker>>;
type Answer<T> = Result<T, Refusal>;

pub async fn serve(listener: TcpListener, broker: Arc<Broker>, config: &Config) -> io::Result<()> {
    let no_route = |status| async move { Refusal::new(status, "the broker has no such route", "see docs/broker.md") };
    let routes = Router::new()
        .route("/v1/topics", get(topics::list))
        .route("/v1/topics/{topic}", get(topics::status))
        .route("/v1/topics/{topic}/events", get(topics::events))
        .route("/v1/topics/{topic}/barriers/{name}", put(topics::barrier))
        .route("/v1/topics/{topic}/link", get(topics::link))
        .route("/v1/subscriptions", get(subscriptions::list))
        .route(
            "/v1/subscriptions/{name}",
            put(subscriptions::create).get(subscriptions::status).delete(subscriptions::delete),
        )
        .route("/v1/subscriptions/{name}/events", get(subscriptions::pull))
        .route("/v1/subscriptions/{name}/ack", post(subscriptions::acknowledge))
        .route("/v1/subscriptions/{name}/command", post(subscriptions::command))
        .route("/v1/subscriptions/{name}/link", get(subscriptions::link))
        .layer(middleware::from_fn_with_state(Arc::new(config.broker.clone()), guard::admit))
        .route("/healthz", get(|| async { "ok\n" }))
        .fallback(move || no_route(StatusCode::NOT_FOUND))
        .method_not_allowed_fallback(move || no_route(StatusCode::METHOD_NOT_ALLOWED))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .with_state(broker);
    axum::serve(listener.tap_io(|connection| drop(connection.set_nodelay(true))), routes).await
}

pub struct Refusal(StatusCode, Fault);

impl Refusal {
    fn new(status: StatusCode, error: impl Into<String>, fix: impl Into<String>) -> Self {
        Self(status, Fault::reconfigure(error, fix))
    }

    fn malformed(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause.to_string(), "correct the request; docs/broker.md lists its fields")
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        let status = match fault.recovery {
            Recovery::Retry => StatusCode::SERVICE_UNAVAILABLE,
            Recovery::Stop => StatusCode::GONE,
            Recovery::Reconfigure => StatusCode::BAD_REQUEST,
        };
        Self(status, fault)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}

/// A query string, refused in JSON like everything else.
struct Query<T>(T);

impl<T: DeserializeOwned, S: Sync> axum::extract::FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut axum::http::request::Parts, _: &S) -> Answer<Self> {
        axum::extract::Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(Refusal::malformed)
    }
}

/// A JSON body, whatever its `Content-Type` says, as `curl -d` says something else.
struct Body<T>(T);

impl<T: DeserializeOwned, S: Send + Sync> axum::extract::FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Answer<Self> {
        let bytes = bytes::Bytes::from_request(request, state).await.map_err(|rejection| {
            Refusal::new(rejection.status(), rejection.body_text(), "send a whole body of at most 1 MiB")
        })?;
        serde_json::from_slice(&bytes).map(Self).map_err(Refusal::malformed)
    }
}

/// Answers 101, then hands the connection to `serve`.
fn upgrade<In, Out, Served>(
    request: Request,
    serve: impl FnOnce(Link<In, Out>) -> Served + Send + 'static,
) -> Answer<Response>
where
    In: DeserializeOwned + Send + 'static,
    Out: Serialize,
    Served: Future<Output = ()> + Send,
{
    if request.headers().get(header::UPGRADE).is_none_or(|protocol| protocol != PROTOCOL) {
        let error = format!("this broker speaks {PROTOCOL}");
        return Err(Refusal::new(StatusCode::UPGRADE_REQUIRED, error, "run the same release of all three programs"));
    }
    tokio::spawn(async move {
        if let Ok(connection) = hyper::upgrade::on(request).await {
            serve(Link::new(TokioIo::new(connection), false)).await;
        }
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, PROTOCOL)])
        .into_response())
}

/// Takes a lock that a peer which has just gone may hold for a moment longer.
async fn take_over<T>(lock: &Arc<tokio::sync::Mutex<T>>, held: String) -> Answer<tokio::sync::OwnedMutexGuard<T>> {
    let taken = tokio::time::timeout(std::time::Duration::from_secs(1), lock.clone().lock_owned()).await;
    let fix = "none if this one is a standby: it takes over when the other stops";
    taken.map_err(|_| Refusal(StatusCode::CONFLICT, Fault::retry(held, fix)))
}
