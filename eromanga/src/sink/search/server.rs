//! Requests to the search server, and what its refusals mean.

use std::time::Duration;

use cdc_program::{Fault, Result};
use reqwest::{Client, Method, RequestBuilder, StatusCode, header};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::sink::Sink;

/// Well under the time for which an index remembers a delete.
const ANSWER_WITHIN: Duration = Duration::from_mins(2);
const CONNECT_WITHIN: Duration = Duration::from_secs(10);

pub struct Server {
    pub sink: Sink,
    client: Client,
}

/// An answer other than 2xx.
pub struct Refusal {
    pub status: StatusCode,
    /// Null if the answer has none.
    pub error: Value,
}

/// An error's type and reason, with its cause.
pub fn describe(error: &Value) -> String {
    let chain = std::iter::successors(Some(error), |error| error.get("caused_by"));
    let reasons = chain.filter_map(|error| error["reason"].as_str().or(error.as_str()));
    Vec::from_iter(error["type"].as_str().into_iter().chain(reasons)).join(": ")
}

impl Server {
    pub async fn connect(sink: &Sink) -> Result<Self> {
        let settings = sink.settings();
        let builder = cdc_link::http_client(settings.url().scheme() == "https", settings.tls_ca.as_deref())?;
        let client = builder.user_agent("eromanga").connect_timeout(CONNECT_WITHIN).timeout(ANSWER_WITHIN).build();
        let unfit = |error| Fault::retry(format!("cannot set up TLS: {}", cdc_link::cause(&error)), "set `tls_ca`");
        let server = Self { sink: sink.clone(), client: client.map_err(unfit)? };
        // An account that may only use its indices is refused this, which shows as well that the server is there.
        match server.try_send::<Value>(server.request(Method::GET, &[])).await? {
            Err(refusal) if refusal.status != StatusCode::FORBIDDEN => Err(server.fault("a request", refusal)),
            _ => Ok(server),
        }
    }

    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let (settings, mut url) = (self.sink.settings(), self.sink.settings().url().clone());
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(path);
        let request = self.client.request(method, url);
        match &settings.api_key {
            Some(key) => request.header(header::AUTHORIZATION, format!("ApiKey {}", key.expose().trim())),
            None => request,
        }
    }

    pub async fn try_send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Result<T, Refusal>> {
        let place = || self.sink.settings().place();
        let unreachable = |error: reqwest::Error| {
            let error = format!("cannot reach {}: {}", place(), cdc_link::cause(&error.without_url()));
            Fault::retry(error, "start the search server, or correct `url` or `tls_ca`")
        };
        let answer = request.send().await.map_err(unreachable)?;
        let (status, body) = (answer.status(), answer.bytes().await.map_err(unreachable)?);
        if !status.is_success() {
            let error =
                serde_json::from_slice::<Value>(&body).ok().and_then(|mut body| body.get_mut("error").map(Value::take));
            return Ok(Err(Refusal { status, error: error.unwrap_or_default() }));
        }
        serde_json::from_slice(&body).map(Ok).map_err(|_| self.foreign())
    }

    pub async fn send(&self, what: &str, request: RequestBuilder) -> Result<Value> {
        self.try_send(request).await?.map_err(|refusal| self.fault(what, refusal))
    }

    pub fn foreign(&self) -> Fault {
        let error = format!("{} does not answer as OpenSearch or Elasticsearch does", self.sink.settings().place());
        Fault::retry(error, "correct `url`")
    }

    pub fn fault(&self, what: &str, Refusal { status, error }: Refusal) -> Fault {
        let said = format!("{} refuses {what} with {status} {}", self.sink.settings().place(), describe(&error));
        let (said, resume) = (said.trim_end(), self.sink.command("resume"));
        match status {
            _ if error["type"] == "index_not_found_exception" => {
                Fault::stop(said, format!("someone has deleted its index, so run {}", self.sink.command("rebuild")))
            }
            StatusCode::UNAUTHORIZED => Fault::retry(said, "correct the user and password in `url`, or `api_key`"),
            StatusCode::FORBIDDEN => {
                Fault::retry(said, "let the account manage and write the index, and lift any block")
            }
            StatusCode::BAD_REQUEST => {
                Fault::stop(said, format!("correct `mappings` or `settings`, or mend the server and run {resume}"))
            }
            StatusCode::PAYLOAD_TOO_LARGE => Fault::stop(said, format!("let it take 5 MB at once, and run {resume}")),
            _ => Fault::retry(said, "see the search server's log"),
        }
    }
}
