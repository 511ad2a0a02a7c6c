//! Keeps the new table up with the old one, in rounds.
//!
//! A round hears which keys changed, and copies those rows as they are now. So changes merge by key, their order does
//! not matter, and doing a round twice is harmless. A row that changes while it is copied is heard of again.
//!
//! A row that the new table refuses or alters is only accused. It may have changed since, or its unique value may still
//! be held by a stale row, and either way the feed tells of it. If the next round hears all changes and none to this
//! row, the old table really held that value, and the job fails.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cdc_mysql::quote;
use cdc_program::{Fault, Result};
use erosa::Bookmark;
use futures_util::future::try_join_all;

use super::{
    Halt, Outcome,
    audit::Audit,
    copier::{Copier, Left, Write},
    feed::Feed,
    plan::Plan,
};
use crate::verify::{Comparison, KEYS_MAX, Key, Pair, Range};

const LISTEN_MAX: Duration = Duration::from_secs(1);
const NAMED_ROWS_MAX: usize = 20;

/// Each with the server's refusal, or `None` if it was written and differs.
pub type Accused = BTreeMap<Key, Option<String>>;

pub struct Backlog<'a> {
    pub copier: &'a Copier<'a>,
    feed: Feed,
    /// The last listening heard all there was.
    pub is_current: bool,
    pub dirty: BTreeSet<Key>,
    /// The verifier found these to differ, and no change has explained it yet.
    suspects: BTreeSet<Key>,
    accused: Accused,
    /// Takes the place of the three above if the application writes both tables.
    pub audit: Option<Audit>,
    /// Rows that differed with no change under way, and were copied again.
    pub strays: u64,
    pub applied: Option<Bookmark>,
}

impl<'a> Backlog<'a> {
    pub fn new(copier: &'a Copier<'a>, feed: Feed, audit: Option<Audit>) -> Self {
        let (dirty, suspects, accused) = Default::default();
        Self { copier, applied: feed.bookmark(), feed, is_current: false, dirty, suspects, accused, audit, strays: 0 }
    }

    pub fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.is_current && self.dirty.is_empty() && self.suspects.is_empty() && self.accused.is_empty()
    }

    /// The keys whose rows may rightly differ.
    pub fn unsettled(&self) -> Vec<Key> {
        let audited = self.audit.iter().flat_map(Audit::keys);
        let keys: BTreeSet<_> = self.dirty.iter().chain(self.accused.keys()).chain(audited).collect();
        keys.into_iter().cloned().collect()
    }

    pub fn suspect(&mut self, keys: Vec<Key>) {
        let is_new = |key: &Key| !self.dirty.contains(key) && !self.accused.contains_key(key);
        match &mut self.audit {
            Some(audit) => audit.note(keys),
            None => self.suspects.extend(keys.into_iter().filter(is_new)),
        }
    }

    /// Takes what the first copy left. Its refusals prove nothing, as the rows that it had copied were stale.
    pub fn take_left(&mut self, left: Left) {
        self.audit.iter_mut().for_each(Audit::note_back_fill);
        self.note(left.refused.into_iter().map(|(key, _)| key).chain(left.postponed).collect());
    }

    fn note(&mut self, keys: Vec<Key>) {
        if let Some(audit) = &mut self.audit {
            return audit.note(keys);
        }
        for key in keys {
            self.suspects.remove(&key);
            self.accused.remove(&key);
            self.dirty.insert(key);
        }
    }

    pub async fn listen_for(&mut self, pair: &mut Pair, time: Duration) -> Outcome<()> {
        let (keys, is_all) = self.feed.hear(&mut pair.source, self.copier.plan, time).await?;
        self.note(keys);
        self.is_current = is_all;
        Ok(())
    }

    pub async fn listen(&mut self, pair: &mut Pair) -> Outcome<()> {
        self.listen_for(pair, LISTEN_MAX).await
    }

    /// Returns how many rows it dealt with. During the first copy, `copied` is how far that has come.
    pub async fn round(&mut self, pairs: &mut [Pair], copied: Option<&Range>) -> Outcome<usize> {
        if self.audit.as_ref().is_none_or(Audit::has_room) {
            self.listen(&mut pairs[0]).await?;
        }
        let Some(audit) = &self.audit else { return self.apply(pairs, copied).await };
        let look = audit.look(&mut pairs[0], self.copier.plan).await?;
        self.listen(&mut pairs[0]).await?;
        let audit = self.audit.as_mut().expect("it was just used");
        let (repaired, accused) = audit.settle(look, self.is_current, &mut pairs[0], self.copier).await?;
        self.strays += repaired as u64;
        self.applied = audit.settled_place(self.feed.bookmark()).or(self.applied.take());
        judge(&mut pairs[0], self.copier.plan, &accused).await.map(|()| repaired)
    }

    /// The part of a round that follows listening.
    pub async fn apply(&mut self, pairs: &mut [Pair], copied: Option<&Range>) -> Outcome<usize> {
        let (plan, is_mirrored) = (self.copier.plan, matches!(self.feed, Feed::Doubts(_)));
        let mut strays = Vec::new();
        if self.is_current {
            judge(&mut pairs[0], plan, &self.accused).await?;
            strays.extend(std::mem::take(&mut self.suspects));
            self.strays += strays.len() as u64;
        }
        let mut keys: Vec<_> = std::mem::take(&mut self.dirty).into_iter().chain(strays.iter().cloned()).collect();
        let count = keys.len();
        // Most of what the triggers doubt is right, and a row that is only absent is cheaper to copy.
        let mut write = Write::Replace;
        if is_mirrored {
            let differences = pairs[0].differences(&plan.comparison, &keys).await?;
            write = if differences.values().all(|[old, new]| old.rows > new.rows) { Write::Fill } else { write };
            keys = differences.into_keys().collect();
        }
        let Left { refused, postponed } = self.copy(pairs, &keys, write, copied).await?;
        self.accused.extend(refused.into_iter().map(|(key, reason)| (key, Some(reason))));
        self.dirty.extend(postponed);

        // What the first copy writes is left to the verifier.
        let mut written = if copied.is_none() && (plan.may_change_values || is_mirrored) { keys } else { strays };
        written.retain(|key| !self.accused.contains_key(key) && !self.dirty.contains(key));
        let altered = pairs[0].differences(&plan.comparison, &written).await?;
        self.accused.extend(altered.into_keys().map(|key| (key, None)));
        self.applied = self.feed.bookmark();
        Ok(count)
    }

    async fn copy(&self, pairs: &mut [Pair], keys: &[Key], write: Write, copied: Option<&Range>) -> Result<Left> {
        let shares = keys.chunks(keys.len().div_ceil(pairs.len()).max(KEYS_MAX / 2));
        let copies = shares.zip(pairs.iter_mut()).map(|(keys, pair)| self.copier.copy_keys(pair, keys, write, copied));
        let (mut refused, mut postponed) = (Vec::new(), Vec::new());
        for left in try_join_all(copies).await? {
            refused.extend(left.refused.into_iter().map(|(key, _)| key));
            postponed.extend(left.postponed);
        }
        // By now every stale row of this round is gone, with its unique values.
        let mut left = self.copier.copy_keys(&mut pairs[0], &refused, write, copied).await?;
        left.postponed.extend(postponed);
        Ok(left)
    }
}

/// Fails the job if any row is accused, and names the rows.
async fn judge(pair: &mut Pair, plan: &Plan, accused: &Accused) -> Outcome<()> {
    if accused.is_empty() {
        return Ok(());
    }
    let mut reasons: Accused =
        accused.iter().take(NAMED_ROWS_MAX).map(|(key, reason)| (key.clone(), reason.clone())).collect();
    let (altered, key_pairs) = (Vec::from_iter(reasons.keys().cloned()), &plan.pairs[..plan.key.len()]);
    // The key alone comes first, to tell a row that one table lacks.
    for column in [None].into_iter().chain(plan.pairs[plan.key.len()..].iter().map(Some)) {
        let pairs: Vec<_> = key_pairs.iter().chain(column).cloned().collect();
        let comparison = Comparison::new([&plan.old, &plan.new], &pairs, key_pairs.len());
        for key in pair.differences(&comparison, &altered).await?.into_keys() {
            reasons.entry(key).or_default().get_or_insert_with(|| match column {
                Some([_, new]) => {
                    format!("{} {} would not keep its value", quote(&new.column.name), new.column.declared)
                }
                None => "only one of the two tables has it".to_owned(),
            });
        }
    }
    let row = |(key, reason): (&Key, &Option<String>)| {
        format!("\n  ({}): {}", plan.source().key.show(key), reason.as_deref().unwrap_or("a value would change"))
    };
    let more = if accused.len() > reasons.len() { "\n  and more" } else { "" };
    Err(Halt::Doomed(Fault::stop(
        format!(
            "rows of {} do not fit the new table:{}{more}",
            plan.old.name,
            reasons.iter().map(row).collect::<String>()
        ),
        "correct those rows or --alter, or say what the values become, as in --set 'price=ROUND(price, 2)'",
    )))
}
