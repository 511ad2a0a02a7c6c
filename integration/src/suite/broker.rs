//! The broker's HTTP interface, as a subscriber uses it.

use std::net::SocketAddr;

use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use crate::{PATIENCE, within};

#[derive(Clone)]
pub struct Broker {
    url: String,
    client: Client,
}

#[derive(Debug)]
pub struct Page {
    pub events: Vec<Value>,
    /// Null if there are no events.
    pub ack: Value,
}

impl Broker {
    pub(crate) fn at(address: SocketAddr) -> Self {
        let client = cdc_link::http_client(false, None)
            .expect("no file is read")
            .timeout(PATIENCE)
            .build()
            .expect("an HTTP client");
        Self { url: format!("http://{address}"), client }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub async fn is_healthy(&self) -> bool {
        let answer = self.client.get(format!("{}/healthz", self.url)).send().await;
        answer.is_ok_and(|answer| answer.status() == StatusCode::OK)
    }

    pub async fn subscribe(&self, name: &str, settings: Value) {
        succeed(self.subscription_request(name, &settings)).await;
    }

    /// For a request that the broker may refuse.
    pub async fn try_subscribe(&self, name: &str, settings: Value) -> StatusCode {
        self.subscription_request(name, &settings).send().await.expect("the broker answers").status()
    }

    /// One long poll of up to a second.
    pub async fn pull(&self, name: &str, events_max: usize) -> Page {
        let url = format!("{}/events?max={events_max}&wait=1s", self.subscription_url(name));
        let mut page: Value = serde_json::from_str(&succeed(self.client.get(url)).await).expect("a page is JSON");
        let Value::Array(events) = page["events"].take() else { panic!("a page has no events: {page}") };
        Page { events, ack: page["ack"].take() }
    }

    /// Polls until a page has events.
    pub async fn next_page(&self, name: &str, events_max: usize) -> Page {
        within(PATIENCE, &format!("subscription {name} has events"), async {
            loop {
                let page = self.pull(name, events_max).await;
                if !page.events.is_empty() {
                    return page;
                }
            }
        })
        .await
    }

    pub async fn ack(&self, name: &str, page: &Page) {
        let url = format!("{}/ack", self.subscription_url(name));
        succeed(self.client.post(url).json(&json!({"ack": page.ack}))).await;
    }

    /// Pulls and acknowledges pages until one has an event that is `wanted`. Returns the events of them all.
    pub async fn consume_through(&self, name: &str, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        within(PATIENCE, &format!("subscription {name} has the awaited event"), async {
            let mut events = Vec::new();
            loop {
                let page = self.next_page(name, 1000).await;
                self.ack(name, &page).await;
                let is_last = page.events.iter().any(&wanted);
                events.extend(page.events);
                if is_last {
                    return events;
                }
            }
        })
        .await
    }

    fn subscription_request(&self, name: &str, settings: &Value) -> RequestBuilder {
        self.client.put(self.subscription_url(name)).json(settings)
    }

    fn subscription_url(&self, name: &str) -> String {
        format!("{}/v1/subscriptions/{name}", self.url)
    }
}

async fn succeed(request: RequestBuilder) -> String {
    let answer = request.send().await.expect("the broker answers");
    let (url, status) = (answer.url().clone(), answer.status());
    let body = answer.text().await.expect("the broker finishes its answer");
    assert!(status.is_success(), "{url} answers {status}: {body}");
    body
}
