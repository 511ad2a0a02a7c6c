//! Requests to a broker.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use cdc_config::{BrokerUrl, Config};
use cdc_program::{Fault, Result};
use cdc_shard::ClusterRecord;
use reqwest::{Method, RequestBuilder, Response, StatusCode, header};
use serde::{Serialize, de::DeserializeOwned};
use url::Url;

use crate::{
    Barrier, COMPRESSION_HEADER, Command, FromConsumer, FromDesk, FromPublisher, Link, PROTOCOL, Question,
    SubscriptionStatus, ToConsumer, ToPublisher, TopicStatus, cause, http_client,
};

/// Longer than any wait that these requests ask of the broker.
const ANSWER_WITHIN: Duration = Duration::from_secs(15);
const CONNECT_WITHIN: Duration = Duration::from_secs(5);

/// Goes on with the next of the broker's URLs when one fails.
#[derive(Clone)]
pub struct BrokerClient {
    http: Result<reqwest::Client>,
    broker: BrokerUrl,
    /// Which URL to try first.
    turn: Arc<AtomicUsize>,
    topic: String,
}

impl BrokerClient {
    /// A client for the broker that holds this topic.
    pub fn new(config: &Config, topic: &str) -> Self {
        Self::at(config.broker_url(topic), topic)
    }

    pub fn at(broker: &BrokerUrl, topic: &str) -> Self {
        let is_encrypted = broker.urls.iter().any(|url| url.scheme() == "https");
        let http = http_client(is_encrypted, broker.tls_ca.as_deref()).and_then(|builder| {
            // The system would take a broker that holds erosa back for a dead one. A link has pings of its own.
            #[cfg(target_os = "linux")]
            let builder = builder.tcp_user_timeout(None);
            builder.connect_timeout(CONNECT_WITHIN).build().map_err(|error| {
                Fault::reconfigure(format!("cannot set up TLS: {}", cause(&error)), "correct `tls_ca` of the broker")
            })
        });
        Self { http, broker: broker.clone(), turn: Arc::default(), topic: topic.to_owned() }
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Becomes the topic's one publisher.
    pub async fn publish(&self) -> Result<Link<ToPublisher, FromPublisher>> {
        self.link(&["topics", &self.topic, "link"], &[]).await
    }

    /// Becomes a subscription's one consumer, and creates the subscription if need be.
    pub async fn consume(&self, name: &str) -> Result<Link<ToConsumer, FromConsumer>> {
        self.link(&["subscriptions", name, "link"], &[("topic", &self.topic)]).await
    }

    /// Reads the topic from a place that a user could name, with no subscription.
    pub async fn read(&self, from: &str) -> Result<Link<ToConsumer, ()>> {
        self.link(&["topics", &self.topic, "batches"], &[("from", from)]).await
    }

    /// Takes the broker's questions about conflicts and jobs.
    pub async fn desk(&self) -> Result<Link<Question, FromDesk>> {
        self.link(&["desk"], &[]).await
    }

    pub async fn topic_status(&self) -> Result<TopicStatus> {
        self.call(Method::GET, &["topics", &self.topic], |request| request).await
    }

    /// Waits a few seconds for erosa to publish all that the source has committed; a retry then says what is amiss.
    /// `asked` names the barrier, so that it does not move on with each try.
    pub async fn barrier(&self, asked: u64) -> Result<Barrier> {
        self.call(Method::PUT, &["topics", &self.topic, "barriers", &asked.to_string()], |request| request).await
    }

    /// `None` if there is no such subscription. With `after`, waits a moment for one that has settled that offset.
    pub async fn subscription(&self, name: &str, after: Option<u64>) -> Result<Option<SubscriptionStatus>> {
        let complete = |request: RequestBuilder| request.query(&[("settled", after)]);
        self.call_unless(StatusCode::NOT_FOUND, Method::GET, &["subscriptions", name], complete).await
    }

    /// There need not be one.
    pub async fn unsubscribe(&self, name: &str) -> Result<()> {
        let path = ["subscriptions", name];
        self.call_unless::<()>(StatusCode::NOT_FOUND, Method::DELETE, &path, |request| request).await.map(drop)
    }

    /// Of the cluster that this client was made for. With `after`, waits some seconds for a later revision.
    pub async fn cluster(&self, after: Option<u64>) -> Result<ClusterRecord> {
        let complete = |request: RequestBuilder| request.query(&[("after", after)]).query(&[("wait", "10s")]);
        self.call(Method::GET, &["clusters", &self.topic, "record"], complete).await
    }

    /// False unless its revision is the next. After a fault it may be stored or not.
    pub async fn swap_cluster(&self, record: &ClusterRecord) -> Result<bool> {
        let (path, complete) = (["clusters", &self.topic, "record"], |request: RequestBuilder| request.json(record));
        Ok(self.call_unless::<ClusterRecord>(StatusCode::CONFLICT, Method::PUT, &path, complete).await?.is_some())
    }

    pub async fn command(&self, name: &str, command: Command) -> Result<SubscriptionStatus> {
        self.call(Method::POST, &["subscriptions", name, "command"], |request| request.json(&command)).await
    }

    /// Any request under `/v1`. An empty answer reads as `null`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T> {
        json(accept(self.send(method, path, |request| complete(request).timeout(ANSWER_WITHIN)).await?).await?).await
    }

    /// `None` for an answer with this status.
    async fn call_unless<T: DeserializeOwned>(
        &self,
        status: StatusCode,
        method: Method,
        path: &[&str],
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Option<T>> {
        let response = self.send(method, path, |request| complete(request).timeout(ANSWER_WITHIN)).await?;
        if response.status() == status { Ok(None) } else { json(accept(response).await?).await.map(Some) }
    }

    async fn link<In, Out>(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Link<In, Out>>
    where
        In: DeserializeOwned + Send + 'static,
        Out: Serialize,
    {
        let complete = |request: RequestBuilder| {
            request.query(query).header(header::CONNECTION, "upgrade").header(header::UPGRADE, PROTOCOL)
        };
        let response = accept(self.send(Method::GET, path, complete).await?).await?;
        let (url, compresses) = (response.url().clone(), response.headers().contains_key(COMPRESSION_HEADER));
        let stream = response.upgrade().await.map_err(|error| unreachable(&url, &error))?;
        Ok(Link::new(stream, compresses))
    }

    /// A request that may have arrived is not sent again, though the next one goes to the next URL.
    async fn send(
        &self,
        method: Method,
        path: &[&str],
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response> {
        let (http, urls) = (self.http.as_ref().map_err(Fault::clone)?, &self.broker.urls);
        let (first, mut faults) = (self.turn.load(Ordering::Relaxed), Vec::new());
        for turn in first..first + urls.len() {
            let mut url = urls[turn % urls.len()].clone();
            url.path_segments_mut().expect("an http URL has a path").pop_if_empty().push("v1").extend(path);
            let mut request = http.request(method.clone(), url.clone());
            if let Some(token) = &self.broker.token {
                request = request.bearer_auth(token.expose());
            }
            let outcome = tokio::time::timeout(ANSWER_WITHIN, complete(request).send()).await;
            if !matches!(&outcome, Ok(Ok(response)) if response.status() != StatusCode::SERVICE_UNAVAILABLE) {
                self.turn.store((turn + 1) % urls.len(), Ordering::Relaxed);
            }
            match outcome.map_err(|error| unreachable(&url, &error))? {
                Err(error) if error.is_connect() => faults.push(unreachable(&url, &error)),
                outcome => return outcome.map_err(|error| unreachable(&url, &error)),
            }
        }
        Err(Fault::of_candidates(faults))
    }
}

async fn accept(response: Response) -> Result<Response> {
    let status = response.status();
    if status.is_success() || status.is_informational() {
        return Ok(response);
    }
    let origin = response.url().origin().ascii_serialization();
    let foreign =
        |_| Fault::retry(format!("{origin} answers {status}, not as eromanga does"), "check the broker's `url`");
    Err(response.json().await.unwrap_or_else(foreign))
}

async fn json<T: DeserializeOwned>(response: Response) -> Result<T> {
    let url = response.url().clone();
    let body = response.bytes().await.map_err(|error| unreachable(&url, &error))?;
    serde_json::from_slice(if body.is_empty() { b"null" } else { &body }).map_err(|error| unreachable(&url, &error))
}

fn unreachable(url: &Url, error: &dyn std::error::Error) -> Fault {
    let tls = if url.scheme() == "https" { " or `tls_ca`" } else { "" };
    Fault::retry(
        format!("cannot reach the broker at {}: {}", url.origin().ascii_serialization(), cause(error)),
        format!("start `eromanga serve`, or correct `url`{tls} in [broker]"),
    )
}
