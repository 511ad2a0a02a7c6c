//! Pages as POSTs, signed as the Standard Webhooks specification describes.

use std::time::Duration;

use async_trait::async_trait;
use base64_simd::STANDARD as BASE64;
use bytes::Bytes;
use cdc_format::Event;
use cdc_program::{Fault, Result, now_us};
use reqwest::{Client, Response, header};
use ring::{hmac, rand::SystemRandom};
use url::Url;

use super::{Failure, Sink};
use crate::{
    broker::Broker,
    subscription::{Encoding, Token},
};

const OPENING: &[u8] = b"{\"events\":[";
const SECRET_PREFIX: &str = "whsec_";
const RETRY_AFTER_MAX: Duration = Duration::from_mins(1);
/// An answer is read so that its connection can be used again, unless it is longer than this.
const ANSWER_BYTES_MAX: usize = 64 << 10;

pub struct Webhook {
    client: Client,
    url: String,
    key: hmac::Key,
    open_body: Vec<u8>,
    body: Bytes,
    first_offset: Option<u64>,
}

pub fn new_secret() -> String {
    let random: [u8; 32] = ring::rand::generate(&SystemRandom::new()).expect("the system has randomness").expose();
    format!("{SECRET_PREFIX}{}", BASE64.encode_to_string(random))
}

/// `None` if it has the prefix and no base64 after it, or is empty.
pub fn signing_key(secret: &str) -> Option<hmac::Key> {
    let bytes =
        secret.strip_prefix(SECRET_PREFIX).map_or(Some(secret.into()), |rest| BASE64.decode_to_vec(rest).ok())?;
    (!bytes.is_empty()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

/// The part of a URL that is no secret.
pub fn origin(url: &str) -> String {
    Url::parse(url).map(|url| url.origin().ascii_serialization()).unwrap_or_default()
}

impl Webhook {
    pub fn new(broker: &Broker, url: &str, secret: &str, patience: Duration) -> Result<Self> {
        let builder = cdc_link::http_client(url.starts_with("https:"), broker.settings().push_tls_ca.as_deref())?;
        let client = builder.user_agent("eromanga").timeout(patience).build().map_err(|error| {
            Fault::retry(format!("cannot set up TLS: {}", cdc_link::cause(&error)), "set `push_tls_ca` in [broker]")
        })?;
        let key = signing_key(secret).expect("it was checked before it was stored");
        Ok(Self { client, url: url.to_owned(), key, open_body: Vec::new(), body: Bytes::new(), first_offset: None })
    }

    fn failure(&self, what: impl std::fmt::Display, fix: &str) -> Fault {
        Fault::retry(format!("the webhook at {} {what}", origin(&self.url)), fix)
    }

    fn refusal(&self, answer: &Response) -> Failure {
        let fix = match answer.status().as_u16() {
            300..400 => "PUT the URL that it redirects to; the broker follows no redirect",
            413 => "PUT a smaller `max` in `push`, or `columns` that leave out the large ones",
            _ => "see the receiver's log; the page is sent until it answers 2xx",
        };
        let seconds = answer.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let retry_after = Duration::from_secs(seconds.unwrap_or_default()).min(RETRY_AFTER_MAX);
        Failure { fault: self.failure(format_args!("answers {}", answer.status()), fix), retry_after }
    }
}

#[async_trait]
impl Sink for Webhook {
    fn encoding(&self) -> Encoding {
        Encoding::Array
    }

    fn clear(&mut self) {
        (self.open_body, self.body, self.first_offset) = (OPENING.to_vec(), Bytes::new(), None);
    }

    fn add(&mut self, _: Token, event: Event<'_>) {
        self.first_offset.get_or_insert(event.after.offset - 1);
        self.open_body.extend_from_slice(event.text);
    }

    async fn send(&mut self, token: Token) -> Result<(), Failure> {
        if self.open_body.pop().is_some() {
            self.open_body.extend_from_slice(b"]}");
            self.body = std::mem::take(&mut self.open_body).into();
        }
        // The specification joins these with dots, so the id has none.
        let id = format!("{}_{token}", self.first_offset.unwrap_or_default()).replace('.', "_");
        let (time, mut signature) = (now_us() / 1_000_000, hmac::Context::with_key(&self.key));
        signature.update(format!("{id}.{time}.").as_bytes());
        signature.update(&self.body);
        let request = (self.client.post(&self.url).body(self.body.clone()))
            .header(header::CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", format!("v1,{}", BASE64.encode_to_string(signature.sign())));
        let mut answer = request.send().await.map_err(|error| match error.is_timeout() {
            true => self.failure("does not answer in time", "see the receiver's log, or PUT a longer `ack_timeout`"),
            false => {
                let what = format!("cannot be reached: {}", cdc_link::cause(&error.without_url()));
                self.failure(what, "start the receiver, or PUT another `url`")
            }
        })?;
        if !answer.status().is_success() {
            return Err(self.refusal(&answer));
        }
        let mut length = 0;
        while length < ANSWER_BYTES_MAX
            && let Ok(Some(chunk)) = answer.chunk().await
        {
            length += chunk.len();
        }
        Ok(())
    }
}
