//! A subscription's events from any cursor on. Every kind of delivery reads through this.

use std::{sync::Arc, time::Duration};

use cdc_change::Cursor;
use cdc_format::{Event, Renderer, Selection, Style};
use cdc_program::Result;
use tokio::time::Instant;

use super::{Stored, Subscription};
use crate::{canal, feed::Feed, log::Place};

/// How long a read looks through events that are not for it before it returns what it has.
pub const SCAN_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    /// Each document is followed by a comma.
    Array,
    Lines,
    /// As those two, and each event has its route.
    RoutedArray,
    RoutedLines,
    CanalEntries,
}

pub struct Tap {
    encoding: Encoding,
    /// Kept from one read for the next, with the settings that it was made for.
    kept: Option<(Feed, Arc<Stored>)>,
}

pub struct Read {
    pub count: u64,
    /// Where the next read goes on.
    pub end: Cursor,
    /// The offset after the last event.
    pub events_end: u64,
    /// If it gave nothing, no read will before the topic holds this offset.
    pub awaits: u64,
}

impl Tap {
    pub fn new(encoding: Encoding) -> Self {
        Self { encoding, kept: None }
    }

    /// Shows `each` the events that are ready, up to `most` or a page's size. It does not wait for the publisher.
    /// If the future is dropped, a read from the same cursor gives the same events again.
    pub async fn read(
        &mut self,
        subscription: &Subscription,
        stored: &Arc<Stored>,
        from: Cursor,
        most: u64,
        mut each: impl FnMut(Event<'_>),
    ) -> Result<Read> {
        let kept =
            self.kept.take().filter(|(feed, made_for)| feed.renderer.cursor() == from && Arc::ptr_eq(made_for, stored));
        let mut feed = match kept {
            Some((feed, _)) => feed,
            None => self.open(subscription, stored, from).await?,
        };
        let (deadline, mut room) = (Instant::now() + SCAN_MAX, subscription.roster.page_bytes());
        feed.limit(room / 2);
        let mut read = Read { count: 0, end: from, events_end: 0, awaits: from.offset };
        loop {
            while read.count < most
                && room > 0
                && let Some(event) = feed.renderer.next_event()
            {
                (read.count, read.events_end) = (read.count + 1, event.after.offset);
                room = room.saturating_sub(event.text.len());
                each(event);
            }
            (read.end, read.awaits) = (feed.renderer.cursor(), feed.awaits());
            if read.count == most || room == 0 || feed.is_at_end() || Instant::now() >= deadline {
                break;
            }
            let rendered = match feed.fetch().await {
                // This batch may hold a snapshot that only the new settings know of.
                Ok(_) if !Arc::ptr_eq(stored, &subscription.stored()) => return Ok(read),
                fetched => fetched.and_then(|batch| feed.render(batch)),
            };
            match rendered {
                Ok(()) => {}
                // What precedes a fault is served first.
                Err(_) if read.count > 0 => return Ok(read),
                Err(fault) => return Err(fault),
            }
        }
        feed.renderer.shrink();
        self.kept = Some((feed, stored.clone()));
        Ok(read)
    }

    async fn open(&self, subscription: &Subscription, stored: &Stored, from: Cursor) -> Result<Feed> {
        let (definition, snapshot, log) = (&stored.definition, stored.snapshot.as_ref(), &subscription.topic.log);
        let filter = stored.canal_filter.as_deref().filter(|_| self.encoding == Encoding::CanalEntries);
        let columns =
            definition.columns.iter().filter_map(|(tables, names)| Some((tables.parse().ok()?, names.clone())));
        let selection = Selection {
            tables: definition.tables.clone(),
            table_test: filter.map(canal::table_test).transpose()?,
            operations: definition.ops.clone(),
            columns: columns.collect(),
            snapshot: snapshot.map(|snapshot| snapshot.request.id),
            snapshot_offsets: snapshot
                .map_or(0..0, |snapshot| snapshot.start..snapshot.end.map_or(u64::MAX, |end| end.offset)),
            is_routed: matches!(self.encoding, Encoding::RoutedArray | Encoding::RoutedLines),
        };
        let lines = matches!(self.encoding, Encoding::Lines | Encoding::RoutedLines);
        let style = Style { format: definition.format, bigint_as_string: definition.bigint_as_string, lines };
        let renderer = match self.encoding {
            Encoding::CanalEntries => Renderer::canal_entries(selection, from),
            _ => Renderer::new(style, selection, from),
        };
        Ok(Feed::new(log, renderer, log.find(Place::Cursor(from)).await?))
    }
}
