//! Server-Sent Events.
//!
//! Nothing comes back on such a stream, so what a client has is known only from the `Last-Event-ID` of its next
//! request. That acknowledges, and a stream ends now and then to make the client send it.

use std::{convert::Infallible, io::Write, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use cdc_change::Cursor;
use cdc_format::Event;
use cdc_program::{Fault, Result};
use futures_util::{StreamExt, stream};
use tokio::time::Instant;

use super::{Answer, guard::text};
use crate::{
    log::Place,
    subscription::{Encoding, Stream, Subscription, Token},
};

const MEDIA_TYPE: &str = "text/event-stream";
const OPENING: &[u8] = b"retry: 200\n\n";
const KEEP_ALIVE: &[u8] = b":\n\n";
pub const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const UNACKNOWLEDGED_FOR_MAX: Duration = Duration::from_mins(5);

pub fn is_asked_for(headers: &HeaderMap) -> bool {
    text(headers, "accept").is_some_and(|types| types.contains(MEDIA_TYPE))
}

/// Where the client goes on. A plain number is the offset of its last event, and `read_id` reads any other id.
pub fn resumption(headers: &HeaderMap, read_id: impl FnOnce(&str) -> Result<Option<Cursor>>) -> Result<Option<Place>> {
    let Some(id) = text(headers, "last-event-id").map(str::trim).filter(|id| !id.is_empty()) else { return Ok(None) };
    match id.parse::<u64>() {
        Ok(offset) => Ok(Some(Place::Offset(offset.saturating_add(1)))),
        Err(_) => Ok(read_id(id)?.map(Place::Cursor)),
    }
}

/// Of an event with several documents, only the last has the id, so that a client which has it has them all.
pub fn write_event(out: &mut Vec<u8>, id: impl std::fmt::Display, event: &Event<'_>) {
    let mut documents = event.lines().peekable();
    while let Some(document) = documents.next() {
        if documents.peek().is_none() {
            writeln!(out, "id: {id}").expect("a vector takes any bytes");
        }
        [b"data: ", document, b"\n\n"].iter().for_each(|part| out.extend_from_slice(part));
    }
}

pub fn last_words(fault: &Fault) -> Vec<u8> {
    format!("event: fault\ndata: {}\n\n", serde_json::json!(fault)).into_bytes()
}

pub fn respond(chunks: impl futures_util::Stream<Item = Vec<u8>> + Send + 'static) -> Response {
    let chunks = stream::iter([OPENING.to_vec()]).chain(chunks).map(Ok::<_, Infallible>);
    let headers = [(header::CONTENT_TYPE, MEDIA_TYPE), (header::CACHE_CONTROL, "no-store")];
    (headers, [("x-accel-buffering", "no")], Body::from_stream(chunks)).into_response()
}

pub async fn of_subscription(subscription: &Arc<Subscription>, headers: &HeaderMap) -> Answer<Response> {
    let mut stream = Stream::new(subscription, Encoding::Lines);
    // An id from before a seek counts for nothing.
    let read_id = |id: &str| match id.parse()? {
        Token::Stretch { epoch, end, .. } => Ok((epoch == stream.epoch()).then_some(end)),
        Token::Share(_) => Ok(None),
    };
    if let Some(place) = resumption(headers, read_id)? {
        stream.resume(place).await?;
    }
    stream.check().await?;
    let source = Source { stream, acknowledged: (subscription.acknowledged().offset, Instant::now()) };
    Ok(respond(stream::unfold(Some(source), async |source| {
        let mut source = source?;
        match source.next_chunk().await {
            Ok(chunk) => chunk.map(|chunk| (chunk, Some(source))),
            Err(fault) => Some((last_words(&fault), None)),
        }
    })))
}

struct Source {
    stream: Stream,
    /// The cursor, and when it last moved or had nothing to wait for.
    acknowledged: (u64, Instant),
}

impl Source {
    /// `None` if the client is to connect again.
    async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        let (mut chunk, began) = (Vec::new(), Instant::now());
        while began.elapsed() < KEEP_ALIVE_EVERY {
            let (subscription, is_waiting) = (&self.stream.subscription, self.stream.awaits_acknowledgement());
            subscription.require_streamable()?;
            if !is_waiting || subscription.acknowledged().offset != self.acknowledged.0 {
                self.acknowledged = (subscription.acknowledged().offset, Instant::now());
            }
            let holds_erosa =
                subscription.topic.hold().is_some_and(|hold| hold.subscription.as_ref() == Some(&subscription.name));
            if is_waiting && (holds_erosa || self.acknowledged.1.elapsed() > UNACKNOWLEDGED_FOR_MAX) {
                return Ok(None);
            }
            let write = |id, event: Event<'_>| write_event(&mut chunk, id, &event);
            if self.stream.next(u64::MAX, Instant::now() + LOOK_EVERY, write).await?.is_some() {
                return Ok(Some(chunk));
            }
        }
        Ok(Some(KEEP_ALIVE.to_vec()))
    }
}
