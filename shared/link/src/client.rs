//! Requests to a broker.

use std::time::Duration;

use bytes::Bytes;
use cdc_config::Config;
use cdc_program::{Fault, Result};
use reqwest::{Method, RequestBuilder, Response, StatusCode, header};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use url::Url;

use crate::{
    Barrier, Command, FromConsumer, FromPublisher, Link, PROTOCOL, SubscriptionStatus, ToConsumer, ToPublisher,
    TopicStatus,
};

/// Longer than any wait that these requests ask of the broker.
const ANSWER_WITHIN: Duration = Duration::from_secs(15);

/// The query of `GET /v1/topics/NAME/events`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TailQuery {
    pub from: Option<String>,
    pub tables: Option<String>,
    pub format: Option<String>,
    pub count: Option<u64>,
    /// Puts a line `CURSOR ROWS BYTES` before each page, so that a reader can go on exactly after a break.
    #[serde(default)]
    pub cursors: bool,
}

#[derive(Clone)]
pub struct BrokerClient {
    http: reqwest::Client,
    url: Url,
    token: Option<cdc_config::Secret>,
    topic: String,
}

/// A response's body as it arrives.
pub struct Tail(Response, BrokerClient);

impl Tail {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.0.chunk().await.map_err(|error| self.1.unreachable(&error))
    }
}

impl BrokerClient {
    /// A client for the broker that holds this topic.
    pub fn new(config: &Config, topic: &str) -> Self {
        let http = reqwest::Client::builder().no_proxy().connect_timeout(ANSWER_WITHIN).build();
        Self {
            http: http.expect("these settings need nothing from the system"),
            url: config.broker_url(topic).0.clone(),
            token: config.broker.token.clone(),
            topic: topic.to_owned(),
        }
    }

    /// Becomes the topic's one publisher.
    pub async fn publish(&self) -> Result<Link<ToPublisher, FromPublisher>> {
        self.link(self.request(Method::GET, &["topics", &self.topic, "link"])).await
    }

    /// Becomes a subscription's one consumer, and creates the subscription if need be.
    pub async fn consume(&self, name: &str) -> Result<Link<ToConsumer, FromConsumer>> {
        self.link(self.request(Method::GET, &["subscriptions", name, "link"]).query(&[("topic", &self.topic)])).await
    }

    pub async fn topic_status(&self) -> Result<TopicStatus> {
        self.json(self.request(Method::GET, &["topics", &self.topic])).await
    }

    /// Waits a few seconds for erosa to publish all that the source has committed; a retry then says what is amiss.
    /// `asked` names the barrier, so that it does not move on with each try.
    pub async fn barrier(&self, asked: u64) -> Result<Barrier> {
        self.json(self.request(Method::PUT, &["topics", &self.topic, "barriers", &asked.to_string()])).await
    }

    /// `None` if there is no such subscription. With `after`, waits a moment for one that has settled that offset.
    pub async fn subscription(&self, name: &str, after: Option<u64>) -> Result<Option<SubscriptionStatus>> {
        let request = self.request(Method::GET, &["subscriptions", name]).query(&[("settled", after)]);
        let response = request.timeout(ANSWER_WITHIN).send().await.map_err(|error| self.unreachable(&error))?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        self.accept(response).await?.json().await.map_err(|error| self.unreachable(&error))
    }

    pub async fn command(&self, name: &str, command: Command) -> Result<SubscriptionStatus> {
        self.json(self.request(Method::POST, &["subscriptions", name, "command"]).json(&command)).await
    }

    pub async fn tail(&self, query: &TailQuery) -> Result<Tail> {
        let response = self.send(self.request(Method::GET, &["topics", &self.topic, "events"]).query(query)).await?;
        Ok(Tail(response, self.clone()))
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().push("v1").extend(path);
        let request = self.http.request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token.expose()),
            None => request,
        }
    }

    async fn link<In, Out>(&self, request: RequestBuilder) -> Result<Link<In, Out>>
    where
        In: DeserializeOwned + Send + 'static,
        Out: Serialize,
    {
        let response =
            self.send(request.header(header::CONNECTION, "upgrade").header(header::UPGRADE, PROTOCOL)).await?;
        response.upgrade().await.map(Link::new).map_err(|error| self.unreachable(&error))
    }

    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request.timeout(ANSWER_WITHIN)).await?.json().await.map_err(|error| self.unreachable(&error))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = tokio::time::timeout(ANSWER_WITHIN, request.send()).await;
        let response = response.map_err(|error| self.unreachable(&error))?;
        self.accept(response.map_err(|error| self.unreachable(&error))?).await
    }

    async fn accept(&self, response: Response) -> Result<Response> {
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let foreign = |_| {
            Fault::retry(format!("{} answers {status}, not as eromanga does", self.url), "check the broker's `url`")
        };
        Err(response.json().await.unwrap_or_else(foreign))
    }

    fn unreachable(&self, error: &dyn std::error::Error) -> Fault {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Fault::retry(
            format!("cannot reach the broker at {}: {cause}", self.url),
            "start `eromanga serve`, or correct `url` in [broker]",
        )
    }
}
