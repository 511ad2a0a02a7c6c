//! `/metrics` and `/healthz` for a daemon that has no other use for HTTP.

use std::{convert::Infallible, time::Duration};

use cdc_program::{Fault, Result};
use hyper::{Response, StatusCode, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{CONTENT_TYPE, Sheet, scrape, task};

/// With these limits, no client can take the files that the daemon's work needs.
const CONNECTIONS_MAX: usize = 32;
const REQUEST_WITHIN: Duration = Duration::from_secs(5);
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// It has no default and is no key of the configuration, which daemons on one machine may share.
#[derive(clap::Args)]
pub struct MetricsOption {
    /// Serve /metrics and /healthz here, such as 127.0.0.1:7401
    #[arg(long, value_name = "HOST:PORT")]
    metrics_listen: Option<String>,
}

impl MetricsOption {
    /// Serves from now on, if that was asked for.
    pub async fn serve(&self) -> Result<()> {
        let Some(address) = &self.metrics_listen else { return Ok(()) };
        let unfit = |error| {
            let fix = "give --metrics-listen a HOST:PORT of this machine that no other program has";
            Fault::reconfigure(format!("cannot serve metrics on `{address}`: {error}"), fix)
        };
        let listener = TcpListener::bind(address).await.map_err(unfit)?;
        tracing::info!("serving metrics on {}", listener.local_addr().map_err(unfit)?);
        tokio::spawn(accept(listener));
        Ok(())
    }
}

async fn accept(listener: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= CONNECTIONS_MAX {
            connections.join_next().await;
        }
        let Ok((socket, _)) = listener.accept().await else {
            sleep(ACCEPT_AGAIN_AFTER).await;
            continue;
        };
        let service = service_fn(async |request: hyper::Request<_>| Ok::<_, Infallible>(answer(request.uri().path())));
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(socket), service);
        connections.spawn(timeout(REQUEST_WITHIN, connection));
    }
}

fn answer(path: &str) -> Response<String> {
    let (status, body) = match (path, task::health()) {
        ("/metrics", _) => (StatusCode::OK, scrape(Sheet::default())),
        ("/healthz", (true, lines)) => (StatusCode::OK, format!("ok\n{lines}")),
        ("/healthz", (false, lines)) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ok; the log says why\n{lines}")),
        _ => (StatusCode::NOT_FOUND, "ask for /metrics or /healthz\n".to_owned()),
    };
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, CONTENT_TYPE)
        .body(body)
        .expect("its parts are valid")
}
