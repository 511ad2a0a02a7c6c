//! A subscription for a reader on one connection, which misses nothing: so it acknowledges all up to a place.

use std::sync::Arc;

use cdc_change::Cursor;
use cdc_format::Event;
use cdc_program::{Fault, Result};
use tokio::time::Instant;

use super::{Encoding, Subscription, Tap, Token};
use crate::log::Place;

pub struct Stream {
    pub subscription: Arc<Subscription>,
    tap: Tap,
    epoch: u32,
    at: Cursor,
    /// The offset after the last event that it gave.
    events_end: u64,
    _reader: Arc<()>,
}

impl Subscription {
    /// A stream would acknowledge what another reader has yet to get.
    pub fn require_streamable(&self) -> Result<()> {
        let stored = self.stored();
        let definition = &stored.definition;
        if definition.linked || definition.shared || definition.push.is_some() {
            let error = format!("`{}` is otter's, is shared or is pushed, so it cannot be streamed", self.name);
            return Err(Fault::reconfigure(error, "create another subscription"));
        }
        Ok(())
    }
}

impl Stream {
    /// Starts at the subscription's cursor.
    pub fn new(subscription: &Arc<Subscription>, encoding: Encoding) -> Self {
        let position = subscription.progress.borrow().position();
        Self {
            subscription: subscription.clone(),
            tap: Tap::new(encoding),
            epoch: position.epoch,
            at: position.acknowledged,
            events_end: 0,
            _reader: subscription.readers.clone(),
        }
    }

    /// Goes back to the subscription's cursor.
    pub fn rewind(&mut self) {
        let position = self.subscription.progress.borrow().position();
        (self.epoch, self.at, self.events_end) = (position.epoch, position.acknowledged, 0);
    }

    /// The reader has all before this place. It goes on from there, unless only what is acknowledged has expired.
    pub async fn resume(&mut self, place: Place) -> Result<()> {
        let (Place::Offset(offset) | Place::Cursor(Cursor { offset, .. })) = place else { return Ok(()) };
        let log = &self.subscription.topic.log;
        if offset >= self.at.offset || offset >= log.summary().start().offset {
            self.at = log.find(place).await?;
            self.subscription.advance(self.epoch, self.at);
        }
        self.subscription.keep_cursor().await
    }

    pub fn epoch(&self) -> u32 {
        self.epoch
    }

    /// Fails if its place has expired or is lost.
    pub async fn check(&self) -> Result<()> {
        self.subscription.topic.log.find(Place::Cursor(self.at)).await.map(drop)
    }

    pub fn awaits_acknowledgement(&self) -> bool {
        self.subscription.acknowledged().offset < self.events_end
    }

    /// Shows `each` up to `most` events, with the token for all up to each. Returns the token for them all, or `None`
    /// if there were none by the deadline. If the future is dropped, the same events come again.
    pub async fn next(
        &mut self,
        most: u64,
        deadline: Instant,
        mut each: impl FnMut(Token, Event<'_>),
    ) -> Result<Option<Token>> {
        loop {
            let stored = self.subscription.current()?;
            if stored.epoch != self.epoch {
                self.rewind();
                continue;
            }
            let mut awaits = None;
            if !stored.controls.paused {
                let through = |end| Token::Stretch { epoch: stored.epoch, start: 0, end };
                let show = |event: Event<'_>| each(through(event.after), event);
                let read = self.tap.read(&self.subscription, &stored, self.at, most, show).await?;
                (self.at, awaits) = (read.end, Some(read.awaits));
                if read.count > 0 {
                    self.events_end = read.events_end;
                    // Its connection holds a slow reader back, and some acknowledge only now and then.
                    self.subscription.pace_snapshot(&stored, self.at.offset);
                    return Ok(Some(through(read.end)));
                }
                if !self.awaits_acknowledgement() {
                    self.subscription.advance(self.epoch, self.at);
                }
            }
            if Instant::now() >= deadline {
                return Ok(None);
            }
            self.subscription.wait(&stored, awaits, deadline).await;
        }
    }

    /// Takes a token that [`Self::next`] gave. After a seek, it does nothing.
    pub async fn acknowledge(&self, token: Token) -> Result<()> {
        if let Token::Stretch { epoch, end, .. } = token {
            self.subscription.advance(epoch, end);
        }
        self.subscription.keep_cursor().await
    }
}
