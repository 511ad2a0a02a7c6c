//! `/v1/topics`

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    extract::{Path, Request},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use cdc_format::{Limit, Selection, Style};
use cdc_link::{Barrier, TailQuery, TopicStatus};
use cdc_program::{Fault, Result};

use super::{Answer, Query, Refusal, Shared, take_over, upgrade};
use crate::{broker::Broker, feed::Feed, log::Place, publish, topic::Topic};

const BARRIER_WAIT: Duration = Duration::from_secs(2);

pub fn find(broker: &Broker, name: &str) -> Answer<Arc<Topic>> {
    broker.topics.get(name).cloned().ok_or_else(|| {
        let known = broker.topics.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let fix =
            format!("use one of [{known}], or give that server `capture` in the configuration and restart eromanga");
        Refusal::new(StatusCode::NOT_FOUND, format!("the broker has no topic `{name}`"), fix)
    })
}

pub async fn list(broker: Shared) -> Json<Vec<TopicStatus>> {
    Json(broker.topics.values().map(|topic| topic.status()).collect())
}

pub async fn status(broker: Shared, Path(topic): Path<String>) -> Answer<Json<TopicStatus>> {
    Ok(Json(find(&broker, &topic)?.status()))
}

pub async fn barrier(broker: Shared, Path((topic, name)): Path<(String, u64)>) -> Answer<Json<Barrier>> {
    let topic = find(&broker, &topic)?;
    if let Ok(offset) = tokio::time::timeout(BARRIER_WAIT, topic.barrier(name)).await {
        return Ok(Json(Barrier { offset }));
    }
    Err(Refusal::from(match topic.status() {
        TopicStatus { fault: Some(fault), .. } => {
            Fault::retry(format!("erosa does not capture: {}", fault.error), fault.fix)
        }
        TopicStatus { capturing: false, .. } => {
            Fault::retry(format!("no erosa captures `{}`", topic.name), "start `erosa run`")
        }
        TopicStatus { .. } => Fault::retry(format!("erosa is still behind `{}`", topic.name), "wait longer"),
    }))
}

pub async fn link(broker: Shared, Path(topic): Path<String>, request: Request) -> Answer<Response> {
    let topic = find(&broker, &topic)?;
    let mut appender = take_over(&topic.appender, format!("another erosa captures `{}`", topic.name)).await?;
    upgrade(request, move |link| async move { publish::serve(&broker, &topic, &mut appender, link).await })
}

/// Streams JSON lines until `count` row events have gone.
pub async fn events(broker: Shared, Path(topic): Path<String>, Query(query): Query<TailQuery>) -> Answer<Response> {
    let topic = find(&broker, &topic)?;
    let from = topic.log.find(query.from.as_deref().map_or(Ok(Place::Latest), str::parse)?).await?;
    let format = query.format.as_deref().map(str::parse).transpose().map_err(Refusal::malformed)?.unwrap_or_default();
    let tables = query.tables.as_deref().map(str::parse).transpose().map_err(Refusal::malformed)?;
    let style = Style { format, lines: true, ..Style::default() };
    let feed = Feed::new(&topic.log, style, Selection { tables, snapshot: None }, from);
    let tail = Tail { feed, rows_left: query.count.unwrap_or(u64::MAX), cursors: query.cursors, begun: false };
    let pages = futures_util::stream::try_unfold(tail, Tail::next_page);
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(pages)).into_response())
}

struct Tail {
    feed: Feed,
    rows_left: u64,
    cursors: bool,
    begun: bool,
}

impl Tail {
    /// The first page is empty, and tells the reader what `latest` or a time came to.
    async fn next_page(mut self) -> Result<Option<(Vec<u8>, Self)>> {
        while self.rows_left > 0 {
            let is_first = !std::mem::replace(&mut self.begun, true);
            if !is_first && let Err(fault) = self.feed.advance().await {
                tracing::error!("{fault}");
                self.rows_left = 0;
                let last_line = format!("{}\n", serde_json::json!(fault));
                return Ok(Some((last_line.into_bytes(), self)));
            }
            let page = self.feed.renderer.take(Limit::Rows(self.rows_left));
            self.rows_left -= page.count;
            let head =
                if self.cursors { format!("{} {} {}\n", page.end, page.count, page.json.len()) } else { String::new() };
            if !page.json.is_empty() || (is_first && self.cursors) {
                return Ok(Some(([head.as_bytes(), page.json].concat(), self)));
            }
        }
        Ok(None)
    }
}
