//! A webhook's receiver on loopback, which answers as a test tells it to.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{HeaderMap, Uri},
    response::{IntoResponse, Response},
};
use serde_json::Value;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use crate::{PATIENCE, within};

pub struct Webhook {
    address: SocketAddr,
    requests: mpsc::UnboundedReceiver<Delivery>,
    server: JoinHandle<()>,
}

/// A request that awaits its answer.
pub struct Delivery {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    answer: oneshot::Sender<Response>,
}

impl Webhook {
    pub async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("listen on loopback");
        let (address, (arrived, requests)) = (listener.local_addr().expect("it is bound"), mpsc::unbounded_channel());
        let arrived = Arc::new(arrived);
        let receive = async move |uri: Uri, headers, body| {
            let (answer, answered) = oneshot::channel();
            let _ = arrived.send(Delivery { path: uri.to_string(), headers, body, answer });
            answered.await.map_err(|_| axum::http::StatusCode::INTERNAL_SERVER_ERROR)
        };
        let routes = Router::new().fallback(receive).layer(DefaultBodyLimit::disable());
        let server = tokio::spawn(async { axum::serve(listener, routes).await.expect("serve a webhook") });
        Self { address, requests, server }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub async fn next(&mut self) -> Delivery {
        within(PATIENCE, "a webhook is called", self.next_without_deadline()).await
    }

    pub async fn next_without_deadline(&mut self) -> Delivery {
        self.requests.recv().await.expect("the server runs")
    }

    /// Accepts pages until one has an event that is `wanted`. Returns the events of them all.
    pub async fn accept_through(&mut self, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut events = Vec::new();
        while !events.iter().any(&wanted) {
            let delivery = self.next().await;
            events.extend(delivery.events());
            delivery.answer(());
        }
        events
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Delivery {
    pub fn events(&self) -> Vec<Value> {
        let mut page: Value = serde_json::from_slice(&self.body).expect("a page is JSON");
        serde_json::from_value(page["events"].take()).expect("a page has events")
    }

    pub fn answer(self, response: impl IntoResponse) {
        let _the_broker_may_have_given_up = self.answer.send(response.into_response());
    }
}
