//! The broker's HTTP interface, as a subscriber uses it.

use std::{collections::VecDeque, net::SocketAddr};

use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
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

pub struct EventStream {
    response: Response,
    lines: VecDeque<String>,
    rest: Vec<u8>,
    pub last_id: Option<String>,
}

impl EventStream {
    /// The next message's data, or `None` once the stream has ended.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            while let Some(line) = self.lines.pop_front() {
                match line.split_once(": ") {
                    Some(("id", id)) => self.last_id = Some(id.to_owned()),
                    Some(("data", data)) => return Some(serde_json::from_str(data).expect("a message is JSON")),
                    _ => {}
                }
            }
            self.rest.extend_from_slice(&self.response.chunk().await.ok()??);
            let whole = self.rest.windows(2).rposition(|pair| pair == b"\n\n").map_or(0, |end| end + 2);
            self.lines.extend(String::from_utf8_lossy(&self.rest[..whole]).lines().map(String::from));
            self.rest.drain(..whole);
        }
    }

    pub async fn take(&mut self, count: usize) -> Vec<Value> {
        let mut events = Vec::new();
        while events.len() < count {
            events.push(self.next().await.expect("the stream goes on"));
        }
        events
    }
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

    /// `path` begins with a slash.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    /// The status and the JSON of an answer that may be a refusal. Null stands for no body.
    pub async fn call(&self, method: Method, path: &str, body: Value) -> (u16, Value) {
        let request = self.request(method, path);
        let answer =
            if body.is_null() { request } else { request.json(&body) }.send().await.expect("the broker answers");
        let (status, text) = (answer.status().as_u16(), answer.text().await.expect("the broker finishes its answer"));
        (status, if text.is_empty() { Value::Null } else { serde_json::from_str(&text).expect("an answer is JSON") })
    }

    pub async fn get(&self, path: &str) -> Value {
        serde_json::from_str(&succeed(self.request(Method::GET, path)).await).expect("an answer is JSON")
    }

    pub async fn status(&self, name: &str) -> Value {
        self.get(&format!("/v1/subscriptions/{name}")).await
    }

    /// Pause, resume, seek or snapshot.
    pub async fn steer(&self, name: &str, verb: &str, body: Value) {
        succeed(self.client.post(format!("{}/{verb}", self.subscription_url(name))).json(&body)).await;
    }

    /// One pull with this query.
    pub async fn pull_with(&self, name: &str, query: &str) -> Page {
        let mut page = self.get(&format!("/v1/subscriptions/{name}/events?{query}")).await;
        let Value::Array(events) = page["events"].take() else { panic!("a page has no events: {page}") };
        Page { events, ack: page["ack"].take() }
    }

    /// Asks for Server-Sent Events, as a browser's `EventSource` does.
    pub async fn stream(&self, path: &str, last_event_id: Option<&str>) -> EventStream {
        let request = self.request(Method::GET, path).header("accept", "text/event-stream");
        let request = last_event_id.into_iter().fold(request, |request, id| request.header("last-event-id", id));
        let response = request.send().await.and_then(Response::error_for_status).expect("the broker streams");
        EventStream { response, lines: VecDeque::new(), rest: Vec::new(), last_id: last_event_id.map(String::from) }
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
        self.pull_with(name, &format!("max={events_max}&wait=1s")).await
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
