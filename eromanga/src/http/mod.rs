//! The routes, and the upgrade to a link.

mod clusters;
mod delivery;
mod extract;
mod guard;
mod monitoring;
mod page;
mod settings;
mod sinks;
mod sse;
mod subscriptions;
mod tail;
mod topics;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::Request,
    http::{HeaderValue, StatusCode, header},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post, put},
};
use cdc_link::{COMPRESSION_HEADER, Link, PROTOCOL};
use cdc_program::{Fault, Recovery};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    broker::Broker,
    door::{Peer, Socket},
};

const HEAD_BYTES_MAX: usize = 64 << 10;
/// For a request's head, and so also for a connection that is idle between requests.
const HEAD_WITHIN: Duration = Duration::from_mins(1);
const OPENAPI: &str = include_str!("../../openapi.json");

type Shared = axum::extract::State<Arc<Broker>>;
type Answer<T> = Result<T, Refusal>;

pub fn routes(broker: Arc<Broker>) -> Router {
    let no_route = |status, error| async move { Refusal::new(status, error, "see /v1/openapi.json") };
    Router::new()
        .route("/v1/openapi.json", get(|| async { ([(header::CONTENT_TYPE, "application/json")], OPENAPI) }))
        .route("/v1/topics", get(topics::list))
        .route("/v1/topics/{topic}", get(topics::status))
        .route("/v1/topics/{topic}/schema", get(topics::schema))
        .route("/v1/topics/{topic}/events", get(tail::events))
        .route("/v1/topics/{topic}/batches", get(tail::batches))
        .route("/v1/topics/{topic}/barriers/{name}", put(topics::barrier))
        .route("/v1/topics/{topic}/link", get(topics::link))
        .route("/v1/clusters", get(clusters::list))
        .route("/v1/clusters/{cluster}", get(clusters::map))
        .route("/v1/clusters/{cluster}/record", get(clusters::record).put(clusters::swap))
        .route("/v1/subscriptions", get(subscriptions::list))
        .route(
            "/v1/subscriptions/{name}",
            put(subscriptions::create).get(subscriptions::status).delete(subscriptions::delete),
        )
        .route("/v1/subscriptions/{name}/pause", post(subscriptions::pause))
        .route("/v1/subscriptions/{name}/resume", post(subscriptions::resume))
        .route("/v1/subscriptions/{name}/seek", post(subscriptions::seek))
        .route("/v1/subscriptions/{name}/snapshot", post(subscriptions::snapshot))
        .route("/v1/subscriptions/{name}/command", post(subscriptions::command))
        .route("/v1/subscriptions/{name}/events", get(delivery::pull))
        .route("/v1/subscriptions/{name}/stream", get(delivery::stream))
        .route("/v1/subscriptions/{name}/ack", post(delivery::acknowledge))
        .route("/v1/subscriptions/{name}/link", get(delivery::link))
        .route("/v1/sinks", get(sinks::list))
        .route("/v1/sinks/{sink}", get(sinks::status))
        .route("/v1/sinks/{sink}/dead-letters", get(sinks::dead_letters))
        .route("/v1/sinks/{sink}/{verb}", post(sinks::steer))
        .route("/v1/overview", get(monitoring::overview))
        .route("/v1/conflicts", get(monitoring::conflicts))
        .route("/v1/migrations", get(monitoring::migrations))
        .route("/v1/switch", post(monitoring::switch))
        .route("/v1/desk", get(monitoring::desk))
        .route("/metrics", get(monitoring::metrics))
        .layer(middleware::from_fn_with_state(broker.clone(), guard::admit))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/", get(page::index))
        .route("/web/{file}", get(page::file))
        .fallback(move || no_route(StatusCode::NOT_FOUND, "the broker has no such route"))
        .method_not_allowed_fallback(move || {
            no_route(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
        })
        .with_state(broker)
}

/// Answers one request with 503.
pub fn refusing(fault: Fault) -> Router {
    let refuse =
        move || async move { ([(header::CONNECTION, "close")], Refusal(StatusCode::SERVICE_UNAVAILABLE, fault)) };
    Router::new().fallback(refuse)
}

pub async fn serve(socket: Box<dyn Socket>, routes: Router, peer: Option<Peer>) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        peer.iter().for_each(|peer| drop(request.extensions_mut().insert(peer.clone())));
        routes.call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(HEAD_BYTES_MAX);
    let _the_client_has_gone = builder.serve_connection(TokioIo::new(socket), service).with_upgrades().await;
}

pub struct Refusal(StatusCode, Fault);

impl Refusal {
    fn new(status: StatusCode, error: impl Into<String>, fix: impl Into<String>) -> Self {
        Self(status, Fault::reconfigure(error, fix))
    }

    fn malformed(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause.to_string(), "correct the request; /v1/openapi.json lists its fields")
    }

    fn conflict(error: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, error, fix)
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
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(self.1)).into_response()
    }
}

/// Refuses a request that is not for a link, before it has any effect.
fn require_upgrade(request: &Request) -> Answer<()> {
    if request.headers().get(header::UPGRADE).is_none_or(|protocol| protocol != PROTOCOL) {
        let error = format!("this broker speaks {PROTOCOL}");
        return Err(Refusal::new(StatusCode::UPGRADE_REQUIRED, error, "run the same release of all three programs"));
    }
    Ok(())
}

/// Answers 101, then hands the connection to `serve` for the rest of the term.
fn upgrade<In, Out, Served>(
    broker: &Broker,
    request: Request,
    serve: impl FnOnce(Link<In, Out>) -> Served + Send + 'static,
) -> Response
where
    In: DeserializeOwned + Send + 'static,
    Out: Serialize,
    Served: Future<Output = ()> + Send,
{
    // Compression only costs time between two programs on one machine, unless a tunnel joins them to another.
    let peer = request.extensions().get::<Peer>().cloned();
    let asked_port = guard::host(request.headers()).and_then(|host| host.port_u16());
    let compresses = asked_port.is_none() || peer.as_ref().and_then(|peer| peer.local_port) != asked_port;
    broker.term.spawn(async move {
        if let Ok(connection) = hyper::upgrade::on(request).await {
            serve(Link::new(TokioIo::new(connection), compresses)).await;
        }
        drop(peer);
    });
    let compression = compresses.then_some([(COMPRESSION_HEADER, HeaderValue::from_static("zstd"))]);
    let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, PROTOCOL)];
    (StatusCode::SWITCHING_PROTOCOLS, headers, compression, ()).into_response()
}

/// Takes a lock that a peer which has just gone may hold for a moment longer.
async fn take_over(lock: &Arc<tokio::sync::Mutex<()>>, held: String) -> Answer<tokio::sync::OwnedMutexGuard<()>> {
    let taken = tokio::time::timeout(Duration::from_secs(1), lock.clone().lock_owned()).await;
    taken.map_err(|_| Refusal(StatusCode::CONFLICT, cdc_link::taken(held)))
}
