//! Checks an application that writes to both tables, and makes the writes that it misses.
//!
//! The application's second write comes a moment after the first, and a repair in between would make it fail or count
//! twice. So a row is repaired only if it differs after resting for the grace period, or differs at many looks in a
//! row. It is then looked at again. A row leaves the audit only once it has rested and is equal.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use cdc_program::Result;

use super::{
    backlog::Accused,
    copier::{Copier, Write},
    plan::Plan,
};
use crate::verify::{Key, Pair};

const WAITING_MAX: usize = 200_000;
const STRIKES_MAX: u32 = 5;
const REPAIRS_MAX: u32 = 3;

struct Entry {
    changed: Instant,
    due: Instant,
    /// Looks in a row at which it differed.
    strikes: u32,
    /// Since it last changed.
    repairs: u32,
}

pub struct Audit {
    grace: Duration,
    waiting: BTreeMap<Key, Entry>,
    /// No write has been missed since.
    clean_since: Instant,
    last_look: Instant,
}

pub struct Look {
    at: Instant,
    due: Vec<Key>,
    differing: BTreeSet<Key>,
}

impl Audit {
    pub fn new(grace: Duration) -> Self {
        Self { grace, waiting: BTreeMap::new(), clean_since: Instant::now(), last_look: Instant::now() }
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
        let changed = Instant::now();
        for key in keys {
            let entry =
                self.waiting.entry(key).or_insert(Entry { changed, due: changed + self.grace, strikes: 0, repairs: 0 });
            (entry.changed, entry.repairs) = (changed, 0);
        }
    }

    /// Has [`Self::is_clean`] vouch for all that was heard until now.
    pub fn start_again(&mut self) {
        self.clean_since = Instant::now();
    }

    pub fn is_clean(&self) -> bool {
        self.last_look > self.clean_since + 2 * self.grace && self.waiting.values().all(|entry| entry.repairs == 0)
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
            let has_rested = entry.changed + self.grace <= look.at;
            entry.strikes = if look.differing.contains(&key) { entry.strikes + 1 } else { 0 };
            entry.due = entry.changed.max(look.at - self.grace / 2) + self.grace;
            if entry.strikes == 0 && has_rested {
                self.waiting.remove(&key);
            } else if entry.strikes >= STRIKES_MAX || (entry.strikes > 0 && has_rested && is_current) {
                (entry.strikes, entry.repairs) = (0, entry.repairs + 1);
                accused.extend((entry.repairs > REPAIRS_MAX).then(|| (key.clone(), None)));
                missed.push(key);
            }
        }
        let left = copier.copy_keys(pair, &missed, Write::Replace, None).await?;
        for key in &left.postponed {
            accused.remove(key);
            self.waiting.entry(key.clone()).and_modify(|entry| entry.repairs = 1);
        }
        for (key, reason) in left.refused {
            accused.entry(key).and_modify(|accusation| *accusation = Some(reason));
        }
        if let Some(key) = missed.first() {
            let example = copier.plan.source().key.show(key);
            tracing::warn!(
                "the application missed writes to {} rows, such as ({example}); repairing them",
                missed.len()
            );
        }
        if !missed.is_empty() || !is_current {
            self.start_again();
        }
        self.last_look = look.at;
        Ok((missed.len() - left.postponed.len(), accused))
    }
}
