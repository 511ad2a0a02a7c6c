//! Delivery that the broker drives.
//!
//! Each subscription has a task of its own that reads the log, so none slows capture or another. A page is sent until
//! it is taken, and the next only after its cursor is stored; that write also fails if the term has ended.

mod subjects;
mod webhook;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use cdc_format::Event;
use cdc_program::{Fault, Result};
use tokio::time::{Instant, sleep, timeout};
pub use webhook::{new_secret, origin, signing_key};

use crate::{
    broker::Broker,
    subscription::{Destination, Encoding, Push, Stored, Stream, Subscription, Token},
};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(10))
    .with_jitter()
    .without_max_times();
const IDLE_WAIT: Duration = Duration::from_hours(1);
const READ_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// Where pages go.
#[async_trait]
trait Sink: Send {
    fn encoding(&self) -> Encoding;

    /// Begins a page.
    fn clear(&mut self);

    fn add(&mut self, token: Token, event: Event<'_>);

    /// Returns once the destination has the page. It is called again after a failure.
    async fn send(&mut self, token: Token) -> Result<(), Failure>;
}

struct Failure {
    fault: Fault,
    /// The pause that the destination asks for.
    retry_after: Duration,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, retry_after: Duration::ZERO }
    }
}

/// Pushes whenever the subscription's settings say so, until it is deleted.
pub async fn serve(broker: Arc<Broker>, subscription: Arc<Subscription>) {
    loop {
        subscription.until(|stored| stored.definition.push.is_some() && !stored.controls.paused).await;
        let stored = subscription.stored();
        if stored.is_deleted {
            return;
        }
        let Some(push) = stored.definition.push.as_ref().filter(|_| !stored.controls.paused) else { continue };
        let Err(fault) = Box::pin(deliver(&broker, &subscription, &stored, push)).await else { continue };
        if !subscription.stored().is_deleted {
            report(&subscription, fault);
        }
        let _ = timeout(READ_AGAIN_AFTER, subscription.until(|now| differs(now, &stored))).await;
    }
}

fn differs(a: &Stored, b: &Stored) -> bool {
    a.is_deleted || a.definition != b.definition || a.epoch != b.epoch || a.controls != b.controls
}

fn report(subscription: &Subscription, fault: Fault) {
    if subscription.note_fault(Some(fault.clone())) {
        tracing::warn!("subscription `{}`: {fault}", subscription.name);
    }
}

/// Ends well when the settings change. Unless `push` does, a request that is under way is let finish, so that none
/// overtakes it.
async fn deliver(broker: &Broker, subscription: &Arc<Subscription>, stored: &Stored, push: &Push) -> Result<()> {
    let patience = Duration::from_millis(stored.definition.ack_timeout_ms);
    let mut sink: Box<dyn Sink> = match &push.destination {
        Destination::Webhook { url, secret } => Box::new(webhook::Webhook::new(broker, url, secret, patience)?),
        Destination::Subjects { prefix } => Box::new(subjects::Subjects::new(broker, prefix, patience)?),
    };
    let (mut stream, changed) =
        (Stream::new(subscription, sink.encoding()), || subscription.until(|now| differs(now, stored)));
    loop {
        sink.clear();
        let token = tokio::select! {
            biased;
            () = changed() => return Ok(()),
            token = stream.next(push.events_max, Instant::now() + IDLE_WAIT, |token, event| sink.add(token, event)) => token?,
        };
        let Some(token) = token else { continue };
        let mut delays = BACKOFF.build();
        loop {
            broker.roster.records.assure().await;
            if differs(&subscription.stored(), stored) {
                return Ok(());
            }
            let sent = tokio::select! {
                sent = sink.send(token) => sent,
                () = subscription.until(|now| now.definition.push != stored.definition.push) => return Ok(()),
            };
            let Err(Failure { fault, retry_after }) = sent else { break };
            report(subscription, fault);
            tokio::select! {
                () = changed() => {}
                () = sleep(delays.next().expect("the backoff has no end").max(retry_after)) => {}
            }
        }
        subscription.note_fault(None);
        stream.acknowledge(token).await?;
    }
}
