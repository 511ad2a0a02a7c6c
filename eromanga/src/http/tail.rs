//! A topic's events with no subscription: the reader keeps its own place, and retention does not wait for it.

use std::{convert::Infallible, sync::Arc};

use axum::{
    extract::Request,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use cdc_format::{Limit, Renderer, Selection, Style};
use cdc_link::{Link, ToConsumer};
use cdc_program::Result;
use futures_util::StreamExt;
use serde::Deserialize;

use super::{
    Answer, Refusal, Shared,
    extract::{Path, Query},
    guard::Caller,
    require_upgrade, sse,
    topics::{find_to_read, patterns},
    upgrade,
};
use crate::{
    consume::send_batches,
    feed::Feed,
    log::{Log, Place, Reader},
    subscription::Token,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchesQuery {
    from: Option<String>,
}

pub async fn batches(
    broker: Shared,
    caller: Caller,
    Path(topic): Path<String>,
    Query(query): Query<BatchesQuery>,
    request: Request,
) -> Answer<Response> {
    let log = find_to_read(&broker, &caller, &topic)?.log.clone();
    require_upgrade(&request)?;
    let from = log.find(query.from.as_deref().map_or(Ok(Place::Latest), str::parse)?).await?;
    Ok(upgrade(&broker, request, move |mut link: Link<(), ToConsumer>| async move {
        link.send(&ToConsumer::Started(from));
        let sending = send_batches(Reader::new(&log, from), link.batch_sender());
        tokio::select! {
            fault = sending => link.close_with(&ToConsumer::Failed(fault)).await,
            _the_reader_has_gone = link.receive() => {}
        }
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TailQuery {
    from: Option<String>,
    tables: Option<String>,
    format: Option<String>,
    count: Option<u64>,
}

/// Streams JSON lines, or Server-Sent Events, until `count` row events have gone.
pub async fn events(
    broker: Shared,
    caller: Caller,
    Path(topic): Path<String>,
    Query(query): Query<TailQuery>,
    headers: HeaderMap,
) -> Answer<Response> {
    let topic = find_to_read(&broker, &caller, &topic)?;
    let asked = query.from.as_deref().map_or(Ok(Place::Latest), str::parse)?;
    let resumed = sse::resumption(&headers, |id| id.parse().map(Some).map_err(|()| Token::foreign()))?;
    let from = topic.log.find(resumed.unwrap_or(asked)).await?;
    let format = query.format.as_deref().map(str::parse).transpose().map_err(Refusal::malformed)?.unwrap_or_default();
    let selection = Selection { tables: patterns(query.tables.as_deref())?, ..Selection::default() };
    let feed =
        Feed::new(&topic.log, Renderer::new(Style { format, lines: true, ..Style::default() }, selection, from), from);
    let framing = if sse::is_asked_for(&headers) { Framing::Events } else { Framing::Lines };
    let tail = Tail { log: topic.log.clone(), feed, rows_left: query.count.unwrap_or(u64::MAX), framing, begun: false };
    let chunks = futures_util::stream::unfold(tail, async |mut tail| Some((tail.next_chunk().await?, tail)));
    if framing == Framing::Events {
        return Ok(sse::respond(chunks));
    }
    let body = axum::body::Body::from_stream(chunks.map(Ok::<_, Infallible>));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response())
}

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Lines,
    Events,
}

struct Tail {
    log: Arc<Log>,
    feed: Feed,
    rows_left: u64,
    framing: Framing,
    begun: bool,
}

impl Tail {
    async fn next_chunk(&mut self) -> Option<Vec<u8>> {
        if self.rows_left == 0 {
            return None;
        }
        // The first chunk has no events, and tells the reader what `latest` or a time came to.
        if !std::mem::replace(&mut self.begun, true) && self.framing == Framing::Events {
            return Some(self.take(true));
        }
        Some(self.read().await.unwrap_or_else(|fault| {
            tracing::error!("{fault}");
            self.rows_left = 0;
            match self.framing {
                Framing::Events => sse::last_words(&fault),
                Framing::Lines => format!("{}\n", serde_json::json!(fault)).into_bytes(),
            }
        }))
    }

    /// A reader whose tables are quiet still learns the cursor now and then, so that its place does not expire.
    async fn read(&mut self) -> Result<Vec<u8>> {
        let deadline = tokio::time::Instant::now() + sse::KEEP_ALIVE_EVERY;
        loop {
            let has_more = tokio::time::timeout_at(deadline, self.log.holds(self.feed.awaits())).await.is_ok();
            if has_more {
                let batch = self.feed.fetch().await?;
                self.feed.render(batch)?;
            }
            let chunk = self.take(tokio::time::Instant::now() >= deadline);
            if !chunk.is_empty() || !has_more {
                return Ok(chunk);
            }
        }
    }

    fn take(&mut self, shows_cursor: bool) -> Vec<u8> {
        let (renderer, mut chunk) = (&mut self.feed.renderer, Vec::new());
        if self.framing == Framing::Events {
            while self.rows_left > 0
                && let Some(event) = renderer.next_event()
            {
                self.rows_left -= u64::from(event.is_row);
                sse::write_event(&mut chunk, event.after, &event);
            }
            if shows_cursor && chunk.is_empty() {
                chunk = format!("id: {}\n\n", renderer.cursor()).into_bytes();
            }
            return chunk;
        }
        let page = renderer.take(Limit::Rows(self.rows_left));
        self.rows_left -= page.count;
        page.json.to_vec()
    }
}
