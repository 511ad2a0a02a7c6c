//! Checks an application that writes to both tables, and makes the writes that it misses.
//!
//! The application's second write comes a moment after the first, and a repair in between would make it fail or count
//! twice. So a row is repaired only if it differs after resting for the grace period, or at every look for several of
//! them. A row leaves the audit as soon as it is equal, so that what the application then writes to the new table alone
//! is left alone. But if otter has just written it, the application's write may be yet to come, and it stays.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use cdc_program::{Fault, Result};
use erosa::Bookmark;

use super::{
    backlog::Accused,
    copier::{Copier, Write},
    plan::Plan,
    replaced,
};
use crate::verify::{Key, Pair};

const WAITING_MAX: usize = 200_000;
/// In grace periods.
const RESTLESS_MAX: u32 = 3;
const REPAIRS_MAX: u32 = 3;

struct Entry {
    heard: Instant,
    changed: Instant,
    due: Instant,
    /// Before this, being equal proves nothing.
    held_until: Instant,
    differs_since: Option<Instant>,
    /// Since it last changed.
    repairs: u32,
}

pub struct Audit {
    grace: Duration,
    /// False if the application may have left the old table while nobody was watching.
    may_repair: bool,
    /// As in the job's state.
    pub was_safe: bool,
    waiting: BTreeMap<Key, Entry>,
    /// As an entry's, for the rows of the back-fill.
    held_until: Instant,
    /// No write has been missed since.
    clean_since: Instant,
    last_look: Instant,
    bookmarks: VecDeque<(Instant, Option<Bookmark>)>,
}

pub struct Look {
    at: Instant,
    due: Vec<Key>,
    differing: BTreeSet<Key>,
}

impl Audit {
    pub fn new(grace: Duration, was_safe: bool, may_repair: bool) -> Self {
        let (now, (waiting, bookmarks)) = (Instant::now(), Default::default());
        Self { grace, may_repair, was_safe, waiting, held_until: now, clean_since: now, last_look: now, bookmarks }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.waiting.keys()
    }

    pub fn has_room(&self) -> bool {
        self.waiting.len() < WAITING_MAX
    }

    /// The application may be about to write it.
    pub fn is_waiting(&self, key: &Key) -> bool {
        self.waiting.contains_key(key)
    }

    pub fn note(&mut self, keys: Vec<Key>) {
        let now = Instant::now();
        for key in keys {
            let new = Entry { heard: now, changed: now, due: now, held_until: now, differs_since: None, repairs: 0 };
            let entry = self.waiting.entry(key).or_insert(new);
            (entry.changed, entry.due, entry.repairs) = (now, now, 0);
        }
    }

    pub fn note_back_fill(&mut self) {
        self.held_until = Instant::now() + self.grace;
    }

    /// Takes the feed's place, and returns the newest one before which no change is still being audited.
    pub fn settled_place(&mut self, bookmark: Option<Bookmark>) -> Option<Bookmark> {
        let now = Instant::now();
        self.bookmarks.push_back((now, bookmark));
        let (oldest, mut settled) = (self.waiting.values().map(|entry| entry.heard).min(), None);
        while let Some((_, bookmark)) = self.bookmarks.pop_front_if(|(at, _)| oldest.is_none_or(|oldest| *at < oldest))
        {
            settled = bookmark;
        }
        settled
    }

    /// Has [`Self::is_clean`] vouch for all that was heard until now.
    pub fn start_again(&mut self) {
        self.clean_since = Instant::now();
    }

    pub fn is_clean(&self) -> bool {
        let is_usual =
            |entry: &Entry| entry.repairs == 0 && entry.differs_since.is_none_or(|since| since > self.clean_since);
        self.last_look > self.clean_since + 2 * self.grace && self.waiting.values().all(is_usual)
    }

    pub async fn look(&self, pair: &mut Pair, plan: &Plan) -> Result<Look> {
        let at = Instant::now();
        let due: Vec<_> =
            self.waiting.iter().filter(|(_, entry)| entry.due <= at).map(|(key, _)| key.clone()).collect();
        Ok(Look { at, differing: pair.differences(&plan.comparison, &due).await?.into_keys().collect(), due })
    }

    /// The changes made during the look must have been noted. Returns how many rows it repaired, and those that no
    /// repair mends.
    pub async fn settle(
        &mut self,
        look: Look,
        is_current: bool,
        pair: &mut Pair,
        copier: &Copier<'_>,
    ) -> Result<(usize, Accused)> {
        let (mut missed, mut accused) = (Vec::new(), Accused::new());
        for key in look.due {
            let entry = self.waiting.get_mut(&key).expect("only this takes keys out");
            let (held_until, has_changed) = (entry.held_until.max(self.held_until), entry.changed > look.at);
            entry.differs_since = look.differing.contains(&key).then(|| entry.differs_since.unwrap_or(look.at));
            let has_rested = is_current && entry.changed + self.grace <= look.at;
            match entry.differs_since {
                None if has_changed => entry.heard = entry.heard.max(self.last_look),
                None if held_until <= look.at => drop(self.waiting.remove(&key)),
                None => entry.due = held_until,
                Some(since) if has_rested || since + RESTLESS_MAX * self.grace <= look.at => {
                    (entry.differs_since, entry.repairs) = (None, entry.repairs + 1);
                    accused.extend((entry.repairs > REPAIRS_MAX).then(|| (key.clone(), None)));
                    missed.push(key);
                }
                Some(_) if has_changed => {}
                Some(_) => entry.due = entry.changed + self.grace,
            }
        }
        self.last_look = look.at;
        if !missed.is_empty() || !is_current {
            self.start_again();
        }
        let Some(example) = missed.first().map(|key| copier.plan.source().key.show(key)) else {
            return Ok((0, accused));
        };
        if !self.may_repair {
            return Err(Fault::stop(
                format!(
                    "rows such as ({example}) differ, and no otter was running to see which table has the newer values"
                ),
                "if your application still writes the old table first, `otter migrate run` repairs them; \
                 if it has left that table, run `otter migrate cancel`, which keeps both, and drop it yourself",
            ));
        }
        tracing::warn!("the application missed writes to rows such as ({example}); repairing {}", missed.len());
        if self.was_safe {
            pair.target().execute(replaced::create(copier.plan)).await?;
        }
        let write = if self.was_safe { Write::ReplaceAndKeep } else { Write::Replace };
        let left = copier.copy_keys(pair, &missed, write, None).await?;
        let held_until = Instant::now() + self.grace;
        for key in &missed {
            self.waiting
                .entry(key.clone())
                .and_modify(|entry| (entry.due, entry.held_until) = (held_until, held_until));
        }
        for key in &left.postponed {
            accused.remove(key);
            self.waiting.entry(key.clone()).and_modify(|entry| entry.repairs = 1);
        }
        for (key, reason) in left.refused {
            accused.entry(key).and_modify(|accusation| *accusation = Some(reason));
        }
        Ok((missed.len() - left.postponed.len(), accused))
    }
}
