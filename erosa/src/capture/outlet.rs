//! The batch being built, and the link that it leaves by.

use std::{
    collections::{BTreeMap, VecDeque},
    pin::pin,
    time::Duration,
};

use cdc_change::{BatchBuilder, Entry, Patterns, StateChange};
use cdc_link::{BatchSender, BrokerClient, CAPTURE_KEY, Frame, FromPublisher, Link, ToPublisher};
use cdc_monitor::Counter;
use cdc_program::{Fault, Result};
use tokio::time::Instant;

use super::checkpoint::{self, CHECKPOINT_KEY};
use crate::transaction::Resume;

/// While this many batches await their fsync, the next one may as well grow.
const SMALL_BATCHES_IN_FLIGHT: usize = 2;
/// A place that moves with nothing to publish is recorded this often.
const RECORD_IDLE_EVERY: Duration = Duration::from_secs(1);

pub struct Outlet {
    pub batch: BatchBuilder,
    link: Link<ToPublisher, FromPublisher>,
    sender: BatchSender,
    /// Messages that came while only the link's health was of interest.
    unread: VecDeque<ToPublisher>,
    /// Why the link broke during a flush.
    failure: Option<Fault>,
    unsaved: BTreeMap<String, Option<String>>,
    /// The end offset of each batch that is not yet durable.
    in_flight: VecDeque<u64>,
    recorded: Option<Resume>,
    recorded_at: Instant,
    sent_events: Counter,
    sent_bytes: Counter,
}

impl Outlet {
    /// Becomes the topic's publisher, and returns its state.
    pub async fn open(broker: &BrokerClient) -> Result<(Self, BTreeMap<String, String>)> {
        let mut link = broker.publish().await?;
        let Frame::Message(ToPublisher::Opened { end, state }) = link.receive().await? else {
            return Err(Fault::retry(
                "the broker did not open the topic",
                "run the same release of erosa and eromanga",
            ));
        };
        let counter = |name, help| cdc_monitor::lasting().counter(name, help, &[("topic", broker.topic())]);
        let outlet = Self {
            sent_events: counter("cdc_capture_events", "Offsets sent to the broker"),
            sent_bytes: counter("cdc_capture_bytes", "Bytes sent to the broker, before compression"),
            batch: BatchBuilder::new(end),
            sender: link.batch_sender(),
            link,
            unread: VecDeque::new(),
            failure: None,
            unsaved: BTreeMap::new(),
            in_flight: VecDeque::new(),
            recorded: checkpoint::decode(&state)?.map(|(resume, _)| resume),
            recorded_at: Instant::now(),
        };
        Ok((outlet, state))
    }

    /// The changes go with the batch being built.
    #[inline]
    pub fn save(&mut self, changes: impl IntoIterator<Item = StateChange>) {
        self.unsaved.extend(changes);
    }

    pub fn announce(&mut self, capture: &Patterns) {
        self.batch.push(&Entry::Captures(capture.clone()));
        self.save([(CAPTURE_KEY.to_owned(), serde_json::to_string(capture).ok())]);
    }

    pub fn send(&self, message: &FromPublisher) {
        // A batch before it may not have been sent.
        if self.failure.is_none() {
            self.link.send(message);
        }
    }

    /// Whether to close the batch as soon as the source has nothing more ready.
    pub fn is_worth_flushing(&self) -> bool {
        self.batch.has_entries() && self.in_flight.len() < SMALL_BATCHES_IN_FLIGHT
    }

    /// When an idle topic is next to record its place.
    pub fn idle_deadline(&self) -> Instant {
        self.recorded_at + RECORD_IDLE_EVERY
    }

    /// Sends the batch with the place after it, unless neither holds anything new.
    pub async fn flush(&mut self, resume: Resume) {
        self.recorded_at = Instant::now();
        if !self.batch.has_entries() && self.unsaved.is_empty() && self.recorded.as_ref() == Some(&resume) {
            return;
        }
        self.unsaved.insert(CHECKPOINT_KEY.to_owned(), Some(checkpoint::encode(&resume)));
        self.recorded = Some(resume);
        let state: Vec<_> = std::mem::take(&mut self.unsaved).into_iter().collect();
        let batch = self.batch.finish(fastrand::u64(..), cdc_program::now_us(), &state);
        self.in_flight.push_back(batch.header().end().offset);
        self.sent_events.inc_by(batch.header().offsets.into());
        self.sent_bytes.inc_by(batch.bytes().len() as u64);
        let sender = self.sender.clone();
        let mut sending = pin!(sender.send(&batch));
        // While the broker holds erosa back, it says why.
        while self.failure.is_none() {
            tokio::select! {
                biased;
                () = &mut sending => break,
                frame = self.link.receive() => self.failure = frame.and_then(|frame| self.take(frame)).err(),
            }
        }
        // Lets the link's task send it now, as the caller may have much more to do without waiting.
        tokio::task::yield_now().await;
    }

    /// The broker's next message. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Result<Option<ToPublisher>> {
        self.check_failure()?;
        if self.unread.is_empty() {
            let frame = self.link.receive().await?;
            self.take(frame)?;
        }
        Ok(self.unread.pop_front())
    }

    /// Fails if the link has broken, so that long work ends early.
    pub fn check_link(&mut self) -> Result<()> {
        self.check_failure()?;
        while let Some(frame) = self.link.try_receive()? {
            self.take(frame)?;
        }
        Ok(())
    }

    pub async fn wait_until_durable(&mut self) -> Result<()> {
        self.check_failure()?;
        while !self.in_flight.is_empty() {
            let frame = self.link.receive().await?;
            self.take(frame)?;
        }
        Ok(())
    }

    fn check_failure(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn take(&mut self, frame: Frame<ToPublisher>) -> Result<()> {
        match frame {
            Frame::Message(ToPublisher::Durable(offset)) => self.in_flight.retain(|&end| end > offset),
            Frame::Message(ToPublisher::Failed(fault)) => return Err(fault.about("the broker")),
            Frame::Message(ToPublisher::Held(Fault { error, fix, .. })) => {
                tracing::warn!("the broker holds capture back: {error}\n  fix, if it lasts: {fix}");
            }
            Frame::Message(message) => {
                // Each message of these kinds outdates the one before.
                self.unread.retain(|old| std::mem::discriminant(old) != std::mem::discriminant(&message));
                self.unread.push_back(message);
            }
            Frame::Batch(_) => {}
        }
        Ok(())
    }

    /// Tells the broker why capture has ended.
    pub async fn close(self, fault: &Fault) {
        self.link.close_with(&FromPublisher::Health(Some(fault.clone()))).await;
    }
}
