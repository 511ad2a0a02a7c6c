//! Pulling pages of JSON, and acknowledging them.
//!
//! A reply can be lost, and its subscriber cannot tell. So that no later event overtakes those, a page goes out only
//! if all before it are acknowledged, or if the pull shows the token of the one before.

use std::time::Duration;

use cdc_program::{Recovery, Result};
use tokio::time::{Instant, timeout_at};

use super::{Progress, Subscription, Tap, Token, tap::SCAN_MAX};
use crate::log::Place;

/// With this many pages out, pulls wait for an acknowledgement or a timeout.
const PAGES_OUT_MAX: usize = 10_000;
const OPENING: &[u8] = b"{\"events\":[";

impl Subscription {
    /// The body of the answer to a pull. A shared subscription's has a `consumer`.
    pub async fn pull(
        &self,
        consumer: Option<&str>,
        after: Option<Token>,
        most: u64,
        wait: Duration,
    ) -> Result<Vec<u8>> {
        let (_reader, deadline, mut body) = (self.readers.clone(), Instant::now() + wait, OPENING.to_vec());
        let token = match consumer {
            Some(consumer) => self.fill_share(consumer, &mut body, most, deadline).await?,
            None => match timeout_at(deadline.max(Instant::now() + SCAN_MAX), self.pulling.lock()).await {
                Ok(mut tap) => self.fill(&mut tap, after, &mut body, most, deadline).await?,
                Err(_) => None,
            },
        };
        body.pop_if(|last| *last == b',');
        let token = serde_json::json!(token.map(|token| token.to_string()));
        body.extend_from_slice(format!("],\"ack\":{token}}}").as_bytes());
        body.shrink_to_fit();
        Ok(body)
    }

    async fn fill(
        &self,
        tap: &mut Tap,
        after: Option<Token>,
        body: &mut Vec<u8>,
        most: u64,
        deadline: Instant,
    ) -> Result<Option<Token>> {
        let pages_out_max = self.with_progress(|progress| match after {
            Some(Token::Stretch { epoch, end, .. }) if epoch == progress.epoch => {
                progress.ledger.rewind_to(end.offset);
                PAGES_OUT_MAX
            }
            _ => 1,
        });
        let has_room = |progress: &Progress| progress.ledger.pages_out() < pages_out_max;
        loop {
            let stored = self.current()?;
            let (start, due, may_send) = self.with_progress(|progress| {
                if progress.ledger.due().is_some_and(|due| due <= Instant::now()) {
                    progress.ledger.rewind();
                }
                (progress.ledger.sent_end(), progress.ledger.due(), has_room(progress))
            });
            let mut awaits = None;
            if may_send && !stored.controls.paused {
                let read = tap.read(self, &stored, start, most, |event| body.extend_from_slice(event.text)).await?;
                let due =
                    (read.count > 0).then(|| Instant::now() + Duration::from_millis(stored.definition.ack_timeout_ms));
                let is_sent = self.with_progress(|progress| {
                    let still_follows = progress.epoch == stored.epoch && progress.ledger.sent_end() == start;
                    still_follows.then(|| progress.ledger.send(read.end, due)).is_some()
                });
                if !is_sent {
                    body.truncate(OPENING.len());
                    continue;
                }
                if read.count > 0 {
                    return Ok(Some(Token::Stretch { epoch: stored.epoch, start: start.offset, end: read.end }));
                }
                awaits = Some(read.awaits);
            }
            if Instant::now() >= deadline {
                return Ok(None);
            }
            let mut progress = self.progress.subscribe();
            tokio::select! {
                () = self.wait(&stored, awaits, due.map_or(deadline, |due| due.min(deadline))) => {}
                _ = progress.wait_for(has_room), if !may_send => {}
            }
        }
    }

    /// False if the page was taken back, so that its events come again or were passed over on purpose.
    pub async fn acknowledge(&self, token: Token) -> Result<bool> {
        let counts = match token {
            Token::Share(page) => self.acknowledge_share(page),
            Token::Stretch { epoch, .. } if epoch != self.stored().epoch => false,
            Token::Stretch { epoch, start, end } => {
                let is_known = {
                    let ledger = &self.progress.borrow().ledger;
                    ledger.has_sent(end) || end.offset <= ledger.acknowledged().offset
                };
                if !is_known {
                    let unfit = |fault: cdc_program::Fault| {
                        if fault.recovery == Recovery::Retry { fault } else { Token::foreign() }
                    };
                    self.topic.log.find(Place::Cursor(end)).await.map_err(unfit)?;
                }
                self.with_progress(|progress| {
                    (progress.epoch == epoch).then(|| progress.ledger.acknowledge(start, end)).is_some()
                })
            }
        };
        self.keep_cursor().await.map(|()| counts)
    }
}
