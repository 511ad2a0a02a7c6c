//! Each event as a plain NATS message, on a subject for its table.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_nats::{Client, HeaderMap, Subject};
use async_trait::async_trait;
use bytes::Bytes;
use cdc_change::TableName;
use cdc_format::Event;
use cdc_program::{Fault, Result};
use futures_util::StreamExt;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::broadcast;

use super::{Failure, Sink};
use crate::{
    broker::Broker,
    cluster::{Nats, unreachable},
    subscription::{Encoding, Token},
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'$');
/// Stands for the database or the table of an event that has none. No escaped name is this.
const NO_NAME: &str = "~";
const HEADERS_BYTES_MAX: usize = 128;

pub struct Subjects {
    client: Client,
    complaints: broadcast::Sender<String>,
    prefix: String,
    patience: Duration,
    last: Option<(Option<Arc<TableName>>, Subject)>,
    /// Each with its id.
    messages: Vec<(Subject, String, Bytes)>,
}

impl Subjects {
    pub fn new(broker: &Broker, prefix: &str, patience: Duration) -> Result<Self> {
        let lacking = || Fault::reconfigure("this broker has no NATS to publish to", "set `nats` in [broker]");
        let Nats { client, complaints } = broker.nats.clone().ok_or_else(lacking)?;
        Ok(Self { client, complaints, prefix: prefix.to_owned(), patience, last: None, messages: Vec::new() })
    }

    fn subject(&mut self, table: &Option<Arc<TableName>>) -> Subject {
        self.last.take_if(|(last, _)| last != table);
        let token = |name: &str| {
            if name.is_empty() { NO_NAME.to_owned() } else { utf8_percent_encode(name, ESCAPED).to_string() }
        };
        let make = || {
            let (database, name) = table.as_ref().map_or(("", ""), |name| (&name.database, &name.table));
            (table.clone(), format!("{}.{}.{}", self.prefix, token(database), token(name)).into())
        };
        self.last.get_or_insert_with(make).1.clone()
    }

    /// NATS keeps the order of one connection, so it has taken all before a message that comes back.
    async fn publish(&self) -> Result<()> {
        let connections = || self.client.statistics().connects.load(Ordering::Relaxed);
        let (before, inbox) = (connections(), self.client.new_inbox());
        let mut complaints = self.complaints.subscribe();
        let mut echo = self.client.subscribe(inbox.clone()).await.map_err(unreachable)?;
        for (subject, id, payload) in &self.messages {
            let mut headers = HeaderMap::new();
            headers.insert(async_nats::header::NATS_MESSAGE_ID, id.as_str());
            self.client.publish_with_headers(subject.clone(), headers, payload.clone()).await.map_err(unreachable)?;
        }
        // The client reports a complaint from another task, which the second round trip gives time.
        for _ in 0..2 {
            self.client.publish(inbox.clone(), Bytes::new()).await.map_err(unreachable)?;
            echo.next().await.filter(|_| connections() == before).ok_or_else(|| unreachable("the connection broke"))?;
        }
        let ours = format!("\"{}.", self.prefix.to_lowercase());
        let mut heard = std::iter::from_fn(|| (!complaints.is_empty()).then(|| complaints.try_recv())).flatten();
        heard.find(|complaint| complaint.to_lowercase().contains(&ours)).map_or(Ok(()), |complaint| {
            Err(Fault::retry(complaint, format!("let the broker's NATS user publish to `{}.>`", self.prefix)))
        })
    }
}

#[async_trait]
impl Sink for Subjects {
    fn encoding(&self) -> Encoding {
        Encoding::RoutedLines
    }

    fn clear(&mut self) {
        self.messages.clear();
    }

    fn add(&mut self, token: Token, event: Event<'_>) {
        let subject = self.subject(&event.route.table);
        for (number, document) in event.lines().enumerate() {
            let payload = if document.len() + HEADERS_BYTES_MAX <= self.client.max_payload() {
                Bytes::copy_from_slice(document)
            } else {
                let (offset, name) = (event.after.offset - 1, event.route.table.as_ref());
                let (db, table) = (name.map(|name| &name.database), name.map(|name| &name.table));
                let notice = serde_json::json!({"offset": offset, "op": "oversized", "db": db, "table": table, "bytes": document.len()});
                notice.to_string().into()
            };
            self.messages.push((subject.clone(), format!("{token}.{number}"), payload));
        }
    }

    async fn send(&mut self, _: Token) -> Result<(), Failure> {
        Ok(tokio::time::timeout(self.patience, self.publish()).await.map_err(unreachable)??)
    }
}
