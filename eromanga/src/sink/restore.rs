//! Where a session begins.

use std::collections::BTreeSet;

use cdc_change::Cursor;
use cdc_config::SinkKind;
use cdc_link::Controls;
use cdc_program::{Fault, Recovery, Result};
use tokio::time::Instant;

use super::{
    Sink,
    book::{Book, Saved},
    letters::Letters,
    page::fingerprint,
    search,
};
use crate::log::Place;

/// What one session leaves to the next.
#[derive(Default)]
pub struct Carried {
    /// When tables that had drifted were last read.
    pub reread_at: Option<Instant>,
    /// The topic cannot be read on from the cursor.
    is_cut_off: bool,
    /// The last session's error stands until a page has been written.
    pub is_retrying: bool,
}

pub fn start(sink: &Sink, saved: &Saved) -> Cursor {
    std::cmp::max_by_key(sink.subscription.acknowledged(), saved.finished, |cursor| cursor.offset)
}

/// The sink's record, made anew if the subscription or the destination is another than it was.
pub async fn restore(
    sink: &Sink,
    controls: &Controls,
    carried: &mut Carried,
    letters: &mut Letters<'_>,
) -> Result<Saved> {
    let (subscription, settings, old) = (&sink.subscription, sink.settings(), sink.saved()?);
    let is_current = |saved: &&Saved| saved.epoch == subscription.stored().epoch;
    let mut places = vec![subscription.acknowledged()];
    if let Some(saved) = old.as_ref().filter(is_current) {
        let at = start(sink, saved);
        places = [at, saved.at].into_iter().chain(saved.pending).filter(|place| place.offset >= at.offset).collect();
    }
    let mut found = Ok(());
    for place in places {
        found = found.and(subscription.topic.log.find(Place::Cursor(place)).await.map(drop));
    }
    let found = found.map_err(|fault| cut_off(sink, carried, fault));
    let taken = old.as_ref().and_then(|saved| saved.book.recopy);
    let rebuilds = controls.recopy.as_ref().is_some_and(|order| order.tables.is_none() && Some(order.id) != taken);
    if rebuilds && carried.is_cut_off {
        subscription.seek(Place::Latest, false).await?;
        carried.is_cut_off = false;
    } else {
        found?;
    }

    let form = match settings.kind {
        SinkKind::Search => search::form(settings),
        // A warehouse's own files tell whether it is the same.
        SinkKind::Warehouse | SinkKind::Cache => serde_json::Value::Null,
    };
    let (fingerprint, current) = (fingerprint(&(settings.kind, form)), old.as_ref().filter(is_current));
    if let Some(saved) = current.filter(|saved| saved.fingerprint == fingerprint) {
        return Ok(saved.clone());
    }
    let at = current.map_or(subscription.acknowledged(), |saved| start(sink, saved));
    let unwritten = || Book { owner: fastrand::u64(..), ..Book::default() };
    let mut book = old.as_ref().map_or_else(unwritten, |saved| saved.book.clone());
    book.rebuild();
    book.memory.may_take_over = rebuilds;
    (book.run, book.recopy) = (fastrand::u64(..), controls.recopy.as_ref().map(|order| order.id));
    letters.remove(|_, _| true);
    let new = Saved { epoch: subscription.stored().epoch, fingerprint, at, finished: at, pending: None, book };
    store(sink, old, &new).await.map(|()| new)
}

pub async fn store(sink: &Sink, old: Option<Saved>, new: &Saved) -> Result<()> {
    let is_stored = sink.broker.roster.records.swap(sink.record_key(), old, Some(new)).await?;
    is_stored.ok_or_else(|| Fault::retry("its record has changed meanwhile", "none; it reads that again"))
}

/// Of the columns that erosa keeps from the sink's topic.
pub fn exclusions(sink: &Sink) -> u32 {
    let (config, topic) = (&sink.broker.config, &sink.settings().from);
    let servers = config.servers.iter().filter(|(name, _)| *name == topic || config.clusters.contains_key(topic));
    let excluded = servers.flat_map(|(_, server)| server.exclude_columns.iter());
    fingerprint(&BTreeSet::from_iter(excluded.map(|(tables, column)| format!("{tables}.{column}"))))
}

/// For a fault in reading the topic.
pub fn cut_off(sink: &Sink, carried: &mut Carried, fault: Fault) -> Fault {
    if fault.recovery == Recovery::Retry {
        return fault;
    }
    carried.is_cut_off = true;
    Fault::stop(fault.error, format!("run {} to go on from a new snapshot", sink.command("rebuild")))
}
