//! The few requests of JetStream's API that a log needs. Each is tried again while a cluster elects a leader.

use std::time::Duration;

use async_nats::{Client, HeaderMap, Request};
use bytes::Bytes;
use cdc_program::{Fault, Result};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{backend::WriteError, term::Term};

const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const TRY_FOR: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(50);

// JetStream's `err_code`s.
const UNAVAILABLE: [u32; 4] = [10008, 10009, 10118, 10164];
const FULL: [u32; 4] = [10002, 10023, 10047, 10077];
const NO_MESSAGE: u32 = 10037;
const NO_STREAM: u32 = 10059;
const WRONG_SEQUENCE: u32 = 10071;

#[derive(Deserialize)]
struct Refusal {
    #[serde(default)]
    err_code: u32,
    description: String,
}

#[derive(Clone, Copy, Deserialize)]
pub struct State {
    pub messages: u64,
    pub first_seq: u64,
    pub last_seq: u64,
}

#[derive(Clone)]
pub struct Stream {
    pub client: Client,
    pub name: String,
    pub term: Term,
}

impl Stream {
    pub fn subject(&self, last_token: &str) -> String {
        format!("_cdc.{}.{last_token}", self.name)
    }

    /// Ends the term, as what this process knows of the log can no longer be trusted.
    pub fn lost(&self, why: impl std::fmt::Display) -> Fault {
        let fault = Fault::retry(
            format!("NATS stream `{}`: {why}", self.name),
            "check that most NATS servers run, with JetStream and with room under `max_file_store`",
        );
        self.term.end(fault.clone());
        fault
    }

    /// `None` if there is no such stream.
    pub async fn state(&self) -> Result<Option<State>> {
        #[derive(Deserialize)]
        struct Info {
            state: State,
        }
        match self.call::<Info>("INFO", json!({})).await? {
            Err(Refusal { err_code: NO_STREAM, .. }) => Ok(None),
            answer => answer.map(|info| Some(info.state)).map_err(|refusal| self.lost(refusal.description)),
        }
    }

    /// It has no limits of its own, as JetStream's would discard what is not acknowledged.
    pub async fn create(&self, replicas: u8) -> Result<()> {
        let settings = json!({
            "name": self.name, "subjects": [self.subject("*")], "storage": "file", "num_replicas": replicas,
            "retention": "limits", "discard": "new", "max_msgs": -1, "max_bytes": -1, "allow_direct": true,
        });
        self.call::<Value>("CREATE", settings).await?.map(drop).map_err(|refusal| {
            Fault::retry(
                format!("cannot create NATS stream `{}` with {replicas} replicas: {}", self.name, refusal.description),
                "start that many NATS servers with room to spare, or set `nats_replicas` in [broker]",
            )
        })
    }

    /// Whether NATS would set this much aside for the stream, which is not kept.
    pub async fn would_fit(&self, replicas: u8, bytes: u64) -> Result<bool> {
        let settings = json!({
            "name": self.name, "subjects": [self.subject("*")], "storage": "file", "num_replicas": replicas,
            "max_bytes": bytes.min(i64::MAX as u64 / 8),
        });
        let fits = self.call::<Value>("CREATE", settings).await?.is_ok();
        self.delete().await.map(|()| fits)
    }

    /// There need not be one.
    pub async fn delete(&self) -> Result<()> {
        self.request::<Value>(format!("$JS.API.STREAM.DELETE.{}", self.name), HeaderMap::new(), Bytes::new())
            .await
            .map(drop)
    }

    /// Deletes the messages before this one, or all.
    pub async fn purge(&self, before: Option<u64>) -> Result<()> {
        let request = before.map_or(json!({}), |sequence| json!({"seq": sequence}));
        self.call::<Value>("PURGE", request).await?.map(drop).map_err(|refusal| self.lost(refusal.description))
    }

    /// A message and its sequence, as the stream's leader has it.
    pub async fn get(&self, which: Value) -> Result<Option<(u64, Bytes)>> {
        #[derive(Deserialize)]
        struct Found {
            message: Stored,
        }
        #[derive(Deserialize)]
        struct Stored {
            seq: u64,
            #[serde(default)]
            data: String,
        }
        match self.call("MSG.GET", which).await? {
            Ok(Found { message }) => {
                let data = base64_simd::STANDARD.decode_to_vec(message.data).map_err(|error| self.lost(error))?;
                Ok(Some((message.seq, data.into())))
            }
            Err(Refusal { err_code: NO_MESSAGE, .. }) => Ok(None),
            Err(refusal) => Err(self.lost(refusal.description)),
        }
    }

    /// Quicker, but any replica may answer, and it may be behind.
    pub async fn get_direct(&self, sequence: u64) -> Option<Bytes> {
        let request = self
            .client
            .request(format!("$JS.API.DIRECT.GET.{}", self.name), json!({"seq": sequence}).to_string().into());
        timeout(ANSWER_WITHIN, request).await.ok()?.ok().map(|answer| answer.payload)
    }

    /// With `sequence`, the message gets that place in the stream or the term ends. It must differ from any other's.
    pub async fn publish(&self, last_token: &str, payload: Bytes, sequence: Option<u64>) -> Result<(), WriteError> {
        #[derive(Deserialize)]
        struct Stored {
            seq: u64,
        }
        let mut headers = HeaderMap::new();
        if let Some(sequence) = sequence {
            headers.insert("Nats-Expected-Last-Sequence", (sequence - 1).to_string());
        }
        let has_landed = match self.request(self.subject(last_token), headers, payload.clone()).await? {
            Ok(Stored { seq }) => sequence.is_none_or(|sequence| sequence == seq),
            // An earlier try may have landed, and its answer been lost.
            Err(Refusal { err_code: WRONG_SEQUENCE, .. }) => {
                self.get(json!({"seq": sequence})).await?.is_some_and(|(_, stored)| stored == payload)
            }
            Err(refusal) if FULL.contains(&refusal.err_code) => {
                let error = format!("NATS stream `{}`: {}", self.name, refusal.description);
                return Err(WriteError::Full(Fault::retry(error, "give JetStream more room")));
            }
            Err(refusal) => return Err(self.lost(refusal.description).into()),
        };
        if has_landed {
            Ok(())
        } else {
            Err(self.lost("another eromanga has taken it over, or NATS lost its end").into())
        }
    }

    async fn call<T: DeserializeOwned>(&self, verb: &str, request: Value) -> Result<Result<T, Refusal>> {
        self.request(format!("$JS.API.STREAM.{verb}.{}", self.name), HeaderMap::new(), request.to_string().into()).await
    }

    async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<Result<T, Refusal>> {
        #[derive(Deserialize)]
        struct Answer {
            error: Option<Refusal>,
        }
        let deadline = Instant::now() + TRY_FOR;
        loop {
            self.term.check()?;
            let request = Request::new().headers(headers.clone()).payload(payload.clone());
            let obstacle = match timeout(ANSWER_WITHIN, self.client.send_request(subject.clone(), request)).await {
                Ok(Ok(answer)) => match serde_json::from_slice(&answer.payload).map_err(|error| self.lost(error))? {
                    Answer { error: Some(refusal) } if UNAVAILABLE.contains(&refusal.err_code) => refusal.description,
                    Answer { error: Some(refusal) } => return Ok(Err(refusal)),
                    Answer { error: None } => {
                        return serde_json::from_slice(&answer.payload).map(Ok).map_err(|error| self.lost(error));
                    }
                },
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer".to_owned(),
            };
            if Instant::now() >= deadline {
                return Err(self.lost(obstacle));
            }
            sleep(RETRY_AFTER).await;
        }
    }
}
