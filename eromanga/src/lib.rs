//! The broker: log → topics → subscriptions → HTTP.

mod broker;
mod consume;
mod feed;
mod http;
mod log;
mod publish;
mod record;
mod subscription;
mod tail;
mod topic;

use std::sync::Arc;

use cdc_config::Config;
use cdc_program::{Fault, Result};
pub use tail::tail;

/// Serves until the future is dropped.
pub async fn serve(config: &Config) -> Result<()> {
    let address = config.broker.listen_addresses().swap_remove(0);
    let cannot_listen = |error| {
        let fix = "stop the program that has this port, or change `url` or `listen` in [broker]";
        Fault::reconfigure(format!("cannot listen on {address}: {error}"), fix)
    };
    let listener = tokio::net::TcpListener::bind(&address).await.map_err(cannot_listen)?;
    let bound = listener.local_addr().map_err(cannot_listen)?;
    if !bound.ip().is_loopback() && config.broker.token.as_ref().is_none_or(|token| token.expose().is_empty()) {
        return Err(Fault::reconfigure(
            format!("on {bound}, anyone on the network could read every change"),
            "set `token = \"${CDC_TOKEN}\"` in [broker], or listen on 127.0.0.1",
        ));
    }
    let broker = Arc::new(tokio::task::block_in_place(|| broker::Broker::open(config))?);
    tracing::info!("serving on http://{bound}, with data in {}", config.broker.data_dir.display());
    http::serve(listener, broker, config).await.map_err(cannot_listen)
}
