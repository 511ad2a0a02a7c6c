//! Pulling pages of JSON, and acknowledging them.

use std::time::Duration;

use cdc_change::Cursor;
use cdc_format::{Limit, Selection, Style};
use cdc_program::{Fault, Result};
use tokio::time::{Instant, timeout_at};

use super::{Definition, Ledger, Stored, Subscription};
use crate::{feed::Feed, log::Place};

/// A page stops growing here, whatever number of events was asked for.
const PAGE_BYTES_MAX: usize = 16 << 20;
/// How long a pull looks through events that are not for it before it answers with what it has.
const SCAN_MAX: Duration = Duration::from_secs(1);
const OPENING: &[u8] = b"{\"events\":[";

/// What is kept from one pull to the next.
pub struct Pulling {
    feed: Feed,
    /// Where the feed's next event is.
    at: Cursor,
    definition: Definition,
}

impl Subscription {
    /// The body of the answer to a pull.
    pub async fn pull(&self, most: u64, wait: Duration) -> Result<Vec<u8>> {
        let deadline = Instant::now() + wait;
        let mut body = OPENING.to_vec();
        let mut token = None;
        if let Ok(mut pulling) = timeout_at(deadline.max(Instant::now() + SCAN_MAX), self.reading.lock()).await {
            token = self.fill(&mut pulling, &mut body, most, deadline).await.inspect_err(|_| *pulling = None)?;
        }
        body.pop_if(|last| *last == b',');
        body.extend_from_slice(format!("],\"ack\":{}}}", serde_json::json!(token)).as_bytes());
        Ok(body)
    }

    async fn fill(
        &self,
        kept: &mut Option<Pulling>,
        body: &mut Vec<u8>,
        most: u64,
        deadline: Instant,
    ) -> Result<Option<String>> {
        let scan_deadline = deadline.max(Instant::now() + SCAN_MAX);
        loop {
            let (start, due) = self.with_ledger(|ledger| {
                if ledger.due().is_some_and(|due| due <= Instant::now()) {
                    ledger.rewind();
                }
                (ledger.sent_end(), ledger.due())
            })?;
            let deleted = || Fault::stop(format!("`{}` was deleted", self.name), "create it again");
            let stored = self.stored().clone().ok_or_else(deleted)?;
            // If the last pull was dropped half way, its feed is ahead of the ledger, and is not used again.
            let pulling = match kept.take().filter(|kept| kept.at == start && kept.definition == stored.definition) {
                Some(pulling) => kept.insert(pulling),
                None => kept.insert(self.start_pulling(stored, start).await?),
            };

            let mut count = 0;
            loop {
                let page = pulling.feed.renderer.take(Limit::Events(most - count));
                body.extend_from_slice(page.json);
                (count, pulling.at) = (count + page.count, page.end);
                let is_full = count == most || body.len() >= PAGE_BYTES_MAX;
                if is_full || pulling.feed.is_at_end() || Instant::now() >= scan_deadline {
                    break;
                }
                pulling.feed.advance().await?;
            }

            let (end, ack_timeout) = (pulling.at, Duration::from_millis(pulling.definition.ack_timeout_ms));
            self.with_ledger(|ledger| ledger.send(end, (count > 0).then(|| Instant::now() + ack_timeout)))?;
            if count > 0 {
                return Ok(Some(format!("{:x}.{}.{end}", self.id, start.offset)));
            }
            if Instant::now() >= deadline {
                return Ok(None);
            }
            timeout_at(due.map_or(deadline, |due| due.min(deadline)), pulling.feed.advance())
                .await
                .unwrap_or(Ok(()))?;
        }
    }

    async fn start_pulling(&self, stored: Stored, at: Cursor) -> Result<Pulling> {
        let (definition, log) = (stored.definition, &self.topic.log);
        let style = Style { format: definition.format, bigint_as_string: definition.bigint_as_string, lines: false };
        let snapshot = stored.snapshot.map(|request| request.id);
        let selection = Selection { tables: definition.tables.clone(), snapshot };
        Ok(Pulling { feed: Feed::new(log, style, selection, log.find(Place::Cursor(at)).await?), at, definition })
    }

    pub fn acknowledge(&self, token: &str) -> Result<()> {
        let parse = || {
            let (start, end) = token.strip_prefix(&format!("{:x}.", self.id))?.split_once('.')?;
            Some((start.parse::<u64>().ok()?, end.parse::<Cursor>().ok()?))
        };
        let (start, end) = parse().filter(|(_, end)| end.offset <= self.topic.log.end().offset).ok_or_else(|| {
            Fault::reconfigure(
                "this subscription did not give out that token",
                "send the `ack` of one of its pages as it is",
            )
        })?;
        self.with_ledger(|ledger| ledger.acknowledge(start, end))?;
        self.store.flush()
    }

    fn with_ledger<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> Result<T> {
        let mut ledger = self.ledger.lock().expect("no holder panics");
        let before = ledger.acknowledged();
        let outcome = change(&mut ledger);
        if ledger.acknowledged() != before {
            self.move_cursor(ledger.acknowledged())?;
        }
        Ok(outcome)
    }
}
