//! The parts of a request, each refused in JSON like everything else.

use std::time::Duration;

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use super::{Answer, Refusal};

const BODY_BYTES_MAX: usize = 1 << 20;
/// A client that is still sending would miss the answer, so this much of a large body is read and dropped.
const DISCARDED_BYTES_MAX: usize = 32 << 20;
const WAIT_MAX: Duration = Duration::from_mins(5);
const BODY_WITHIN: Duration = Duration::from_secs(30);

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        axum::extract::Path::from_request_parts(parts, state).await.map(|path| Self(path.0)).map_err(Refusal::malformed)
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| Refusal::malformed(rejection.body_text()))
    }
}

/// JSON, whatever its `Content-Type` says, as `curl -d` says something else. No body is an empty object.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        let refuse = |status, error| Refusal::new(status, error, "send a whole body of at most 1 MiB");
        let mut chunks = request.into_body().into_data_stream();
        let read = async {
            let (mut bytes, mut length) = (Vec::new(), 0);
            while length <= DISCARDED_BYTES_MAX
                && let Some(chunk) = chunks.next().await
            {
                let chunk = chunk.map_err(Refusal::malformed)?;
                length += chunk.len();
                bytes.extend_from_slice(if length <= BODY_BYTES_MAX { &chunk } else { &[] });
            }
            (length <= BODY_BYTES_MAX)
                .then_some(bytes)
                .ok_or_else(|| refuse(StatusCode::PAYLOAD_TOO_LARGE, "the body is too large"))
        };
        let read = tokio::time::timeout(BODY_WITHIN, read).await;
        let bytes = read.map_err(|_| refuse(StatusCode::REQUEST_TIMEOUT, "the body did not come in time"))??;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let parsed = axum::Json::from_bytes(if text.is_empty() { b"{}" } else { text });
        parsed.map(|json| Self(json.0)).map_err(|rejection| Refusal::malformed(rejection.body_text()))
    }
}

/// How long a request is to wait for news.
pub fn wait(text: Option<&str>) -> Answer<Duration> {
    text.map_or(Ok(Duration::ZERO), |text| duration("wait", text, WAIT_MAX))
}

pub fn duration(field: &str, text: &str, most: Duration) -> Answer<Duration> {
    humantime::parse_duration(text).ok().filter(|duration| *duration <= most).ok_or_else(|| {
        let most = humantime::format_duration(most);
        Refusal::malformed(format_args!("`{field}` must be a time such as `500ms` or `30s`, up to {most}"))
    })
}
