//! Subscribers that the broker runs itself: log → intake → pages → a search index, Parquet files or a cache.
//!
//! The guarantee: once writes stop, a sink that has no error comes to hold what the source holds.
//!
//! A sink reads its topic through a subscription, as otter does, and moves that cursor only past what the destination
//! has made durable. Each destination takes a page a second time without harm, so every failure has one remedy: begin
//! again from the cursor. Where rows change and the topic does not say how, as in an ALTER or a cascade, the table is
//! noted as stale and read again by a snapshot. Such notes are stored before the cursor passes their cause.

mod book;
mod cache;
mod cascades;
mod intake;
mod letters;
mod page;
mod restore;
mod search;
mod session;
mod statements;
mod status;
mod warehouse;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use book::Book;
use cdc_change::Cursor;
use cdc_link::Report;
use cdc_program::{Fault, Recovery, Result, Retries};
pub use letters::Letter;
use page::Page;
pub use status::{Order, Status};
use tokio::time::Instant;

use crate::{
    broker::Broker,
    log::Place,
    subscription::{Definition, Subscription},
};

pub const SUBSCRIPTION_PREFIX: &str = "sink.";

#[async_trait]
trait Destination: Send + Sync {
    /// Makes the page durable, and returns the rows that it will not take. `book` is as of the page's end.
    async fn write(&mut self, page: &Page, book: &mut Book) -> Result<Vec<Letter>>;

    /// Does what must wait until the sink is sure to go on without the page's rejected rows.
    async fn conclude(&mut self, _page: &Page, _book: &mut Book) -> Result<()> {
        Ok(())
    }

    /// The start of the oldest page that it has more to do for.
    fn unfinished(&self) -> Option<Cursor> {
        None
    }

    /// When it wants to be given a page, even an empty one.
    fn due(&self) -> Option<Instant> {
        None
    }
}

/// What a kind of destination asks of the rest.
#[derive(Clone, Copy)]
struct Needs {
    page_bytes: usize,
    /// How long a page that is not full waits for more.
    linger: Duration,
    /// It stores rows, so it needs every column, and snapshots of stale tables.
    stores_rows: bool,
    /// It cannot find a row that has no key.
    keys: bool,
    /// A page that may have been written must come again with the same bounds.
    same_pages: bool,
}

/// A sink of the configuration, with its subscription.
#[derive(Clone)]
pub struct Sink {
    broker: Arc<Broker>,
    name: String,
    subscription: Arc<Subscription>,
}

/// Why a session has ended.
struct Halt {
    fault: Fault,
    /// The row to blame.
    offset: Option<u64>,
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self { fault, offset: None }
    }
}

/// The sinks whose topics this broker has.
pub fn names(broker: &Broker) -> impl Iterator<Item = &String> {
    broker.config.sinks.iter().filter(|(_, sink)| broker.topics.contains_key(&sink.from)).map(|(name, _)| name)
}

pub fn start_all(broker: &Arc<Broker>) {
    for subscription in broker.subscriptions() {
        let name = &subscription.name;
        if name.strip_prefix(SUBSCRIPTION_PREFIX).is_some_and(|sink| !broker.config.sinks.contains_key(sink)) {
            tracing::warn!(
                "retention waits for a sink that the configuration lacks\n  fix: eromanga subscription delete {name}"
            );
        }
    }
    names(broker).for_each(|name| broker.term.spawn(serve(broker.clone(), name.clone())));
}

async fn serve(broker: Arc<Broker>, name: String) {
    let mut retries = Retries::default();
    loop {
        match Sink::subscribe(&broker, &name).await {
            Ok(sink) => sink.follow().await,
            Err(fault) => {
                let fault = Fault { recovery: Recovery::Retry, ..fault.about(format_args!("sink `{name}`")) };
                let _it_is_tried_again = retries.after(fault).await;
            }
        }
    }
}

impl Sink {
    /// `None` until it has subscribed.
    pub fn find(broker: &Arc<Broker>, name: &str) -> Option<Self> {
        let (topic, subscription) =
            (&broker.config.sinks.get(name)?.from, broker.subscription(&format!("{SUBSCRIPTION_PREFIX}{name}"))?);
        let fits = subscription.topic.name == *topic && subscription.stored().definition.linked;
        fits.then(|| Self { broker: broker.clone(), name: name.to_owned(), subscription })
    }

    async fn subscribe(broker: &Arc<Broker>, name: &str) -> Result<Self> {
        if Self::find(broker, name).is_none() {
            let subscription = format!("{SUBSCRIPTION_PREFIX}{name}");
            let definition = Definition { linked: true, ..Definition::plain(&broker.config.sinks[name].from) };
            // One of another topic is from before a change of `from`.
            broker.unsubscribe(subscription.clone()).await?;
            broker.subscribe(&subscription, definition, Place::Latest, None).await?;
        }
        let taken = || Fault::retry("another reader has taken its subscription", "stop that reader");
        let sink = Self::find(broker, name).ok_or_else(taken)?;
        sink.subscription.disown().await.map(|()| sink)
    }

    fn settings(&self) -> &cdc_config::Sink {
        &self.broker.config.sinks[&self.name]
    }

    /// Runs one session after another, until the subscription is deleted.
    async fn follow(&self) {
        let subscription = &self.subscription;
        let _linking = subscription.linking.lock().await;
        let (mut retries, mut carried) = (Retries::default(), restore::Carried::default());
        while !subscription.stored().is_deleted {
            let controls = subscription.stored().controls.clone();
            let work = async {
                if controls.paused {
                    subscription.note_progress(None, Report::Paused);
                    return std::future::pending().await;
                }
                let Err(Halt { fault, offset }) = Box::pin(session::run(self, &controls, &mut carried)).await;
                carried.is_retrying = fault.recovery == Recovery::Retry;
                let report = match carried.is_retrying {
                    true => Report::Retrying { fault: fault.clone() },
                    false => Report::Stopped { fault: fault.clone(), offset },
                };
                subscription.note_progress(None, report);
                if let Err(fault) = retries.after(fault.about(format!("sink `{}`", self.name))).await {
                    tracing::error!("{fault}");
                    std::future::pending().await
                }
            };
            tokio::select! {
                biased;
                () = subscription.until(|stored| stored.controls != controls) => {}
                () = work => {}
            }
        }
    }

    /// For a destination that a sink of this name has made, and this broker knows nothing of.
    fn namesake(&self, what: &str, fix: &str) -> Fault {
        Fault::stop(
            format!("{what} is from a sink of this name on another broker, or from before this one lost its data"),
            format!("{fix}, or take it over with {}", self.command("rebuild")),
        )
    }

    /// For a message's fix.
    fn command(&self, verb: &str) -> String {
        format!("`eromanga sink {verb} {}`", self.name)
    }
}
