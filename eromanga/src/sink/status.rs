//! A sink as an operator sees and steers it.

use cdc_change::Patterns;
use cdc_config::SinkKind;
use cdc_link::{Command, Recopy, Report};
use cdc_program::{Fault, Result};
use serde::{Deserialize, Serialize};

use super::{
    Sink,
    book::{Freshness, pattern_of},
};

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: SinkKind,
    pub topic: String,
    pub destination: String,
    /// `starting`, `copying`, `following`, `paused`, `retrying` or `stopped`.
    pub state: String,
    /// The destination has all before this offset, but for the stale tables and the dead letters.
    pub acknowledged: u64,
    pub lag_events: u64,
    pub lag_seconds: Option<f64>,
    /// Those of its patterns that cover no table so far.
    pub unmatched_patterns: Vec<String>,
    pub stale_tables: Vec<String>,
    pub dead_letters: usize,
    pub fault: Option<Fault>,
    /// Of the row that has stopped it.
    pub rejected_offset: Option<u64>,
}

pub enum Order {
    Pause,
    Resume,
    Skip,
    /// By default, all its tables.
    Reread(Option<Patterns>),
    Replay,
    Rebuild,
}

impl Sink {
    pub async fn status(&self) -> Result<Status> {
        // The record is stored before the cursor moves, so it is read after.
        let (subscription, settings) = (self.subscription.status().await, self.settings());
        let (stored, saved) = (self.subscription.stored(), self.saved()?);
        let book = saved.filter(|saved| saved.epoch == stored.epoch).map(|saved| saved.book);
        let tables = book.iter().flat_map(|book| &book.tables);
        let stale = tables.filter(|(_, known)| known.freshness != Freshness::Fresh || known.is_unfinished());
        let stale_tables = stale.map(|(name, _)| name.to_string()).collect();
        let unmatched_patterns = book.iter().filter(|book| !book.discovers).flat_map(|book| {
            settings.tables().0.iter().filter(|pattern| !book.tables.keys().any(|name| pattern.covers(name)))
        });
        let unmatched_patterns = unmatched_patterns.map(ToString::to_string).collect();
        let is_copying = book.is_none_or(|book| {
            let has_order = stored.controls.recopy.as_ref().is_some_and(|order| Some(order.id) != book.recopy);
            let is_filling = book.memory.indices.values().any(|index| !index.is_live) || !book.memory.sweeps.is_empty();
            has_order || is_filling || book.discovers || book.reading.is_some() || book.has(Freshness::Stale)
        });
        let (state, fault, rejected_offset) = match subscription.report {
            _ if subscription.paused => ("paused", None, None),
            Some(Report::Stopped { fault, offset }) => ("stopped", Some(fault), offset),
            Some(Report::Retrying { fault }) => ("retrying", Some(fault), None),
            None | Some(Report::Paused) => ("starting", None, None),
            Some(_) => (if is_copying { "copying" } else { "following" }, None, None),
        };
        Ok(Status {
            name: self.name.clone(),
            kind: settings.kind,
            topic: settings.from.clone(),
            destination: settings.place(),
            state: state.to_owned(),
            acknowledged: subscription.acknowledged,
            lag_events: subscription.lag_events,
            lag_seconds: subscription.lag_seconds,
            unmatched_patterns,
            stale_tables,
            dead_letters: self.letter_count(),
            fault,
            rejected_offset,
        })
    }

    pub async fn obey(&self, order: Order) -> Result<()> {
        let nothing = |what: &str| Fault::reconfigure(format!("`{}` {what}", self.name), "see `eromanga sink list`");
        let tables = match order {
            Order::Pause => return self.subscription.command(Command::Pause).await,
            Order::Resume => return self.subscription.command(Command::Resume).await,
            Order::Skip => {
                let offset = self.status().await?.rejected_offset.ok_or_else(|| nothing("has not stopped at a row"))?;
                return self.subscription.command(Command::Skip(offset)).await;
            }
            Order::Reread(None) => Some(self.settings().tables().clone()),
            Order::Reread(Some(tables)) => {
                let selected = &self.settings().tables().0;
                if let Some(idle) = tables.0.iter().find(|wanted| !selected.iter().any(|ours| ours.overlaps(wanted))) {
                    return Err(nothing(&format!("has no table of `{idle}`")));
                }
                Some(tables)
            }
            Order::Replay => {
                let names: std::collections::BTreeSet<_> =
                    self.letters()?.iter().map(|letter| letter.table_name()).collect();
                if names.is_empty() {
                    return Err(nothing("has no dead letters"));
                }
                Some(Patterns(names.iter().map(pattern_of).collect()))
            }
            Order::Rebuild => None,
        };
        // Only the newest order is kept, so it takes in one that is yet to be carried out.
        let taken = self.saved()?.and_then(|saved| saved.book.recopy);
        let tables = match self.subscription.stored().controls.recopy.clone().filter(|order| Some(order.id) != taken) {
            Some(waiting) => waiting.tables.zip(tables).map(|(old, new)| Patterns([old.0, new.0].concat())),
            None => tables,
        };
        self.subscription.command(Command::Recopy(Recopy { id: fastrand::u64(..), tables })).await
    }
}
