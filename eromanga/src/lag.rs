//! How far a topic and its readers are behind the source.
//!
//! The age of the newest event cannot tell an idle source from a stuck erosa. So the broker asks erosa for a barrier
//! every second, and each answer proves that the topic has all that the source had committed when it was asked for.
//! With no new proof the lag grows, whatever has become of erosa, the source or the network. Only the broker's clock
//! is read for that.
//!
//! Under a backlog a barrier is answered late, and commit times show the progress meanwhile. Those are by the source's
//! clock, so they count only within the bounds that the barriers have set.

use std::{
    collections::VecDeque,
    sync::{Arc, MutexGuard},
    time::Duration,
};

use cdc_program::now_us;
use tokio::time::{Instant, sleep_until};

use crate::topic::Topic;

const PROVE_EVERY: Duration = Duration::from_secs(1);
const PROVE_EVERY_US: i64 = PROVE_EVERY.as_micros() as i64;
const PROOFS_MAX: usize = 600;

/// All that the source had committed at `asked_us` is before `offset`, which the topic had reached at `reached_us`.
struct Proof {
    offset: u64,
    asked_us: i64,
    reached_us: i64,
}

pub struct Freshness {
    /// By their offsets, which differ.
    proofs: VecDeque<Proof>,
    /// Counts while nothing else is known.
    opened_as_of_us: i64,
    /// False for a cluster's stream, where one shard's commit says nothing of another's.
    is_in_commit_order: bool,
}

impl Freshness {
    pub fn new(newest_commit_us: Option<i64>, is_in_commit_order: bool) -> Self {
        Self { proofs: VecDeque::new(), opened_as_of_us: newest_commit_us.unwrap_or_else(now_us), is_in_commit_order }
    }

    fn note(&mut self, proof: Proof) {
        match self.proofs.back_mut() {
            Some(last) if last.offset == proof.offset => last.asked_us = proof.asked_us,
            _ => self.proofs.push_back(proof),
        }
        if self.proofs.len() > PROOFS_MAX {
            self.proofs.pop_front();
        }
    }

    /// The time up to which the topic has the source's commits. A proof holds until the next is due.
    fn as_of_us(&self, newest_commit_us: Option<i64>) -> i64 {
        let proven = self.proofs.back().map(|proof| proof.asked_us + PROVE_EVERY_US);
        proven.max(newest_commit_us.filter(|_| self.is_in_commit_order)).unwrap_or(self.opened_as_of_us)
    }

    /// The commit time of the event at `offset`, given what the source has said of it.
    fn corrected_us(&self, offset: u64, said_us: i64) -> i64 {
        let later = self.proofs.partition_point(|proof| proof.offset <= offset);
        let earliest = later.checked_sub(1).map_or(i64::MIN, |index| self.proofs[index].asked_us);
        said_us.min(self.proofs.get(later).map_or(i64::MAX, |proof| proof.reached_us)).max(earliest)
    }
}

fn seconds_since(time_us: i64) -> f64 {
    (now_us().saturating_sub(time_us).max(0) / 1000) as f64 / 1e3
}

impl Topic {
    pub async fn keep_proving(self: Arc<Self>) {
        loop {
            let (asked_us, next) = (now_us(), Instant::now() + PROVE_EVERY);
            let offset = self.reaches(self.ask_for_barrier()).await;
            self.freshness().note(Proof { offset, asked_us, reached_us: now_us() });
            sleep_until(next).await;
        }
    }

    pub fn lag_seconds(&self) -> f64 {
        let newest_commit_us = self.log.summary().newest_commit_us;
        seconds_since(self.freshness().as_of_us(newest_commit_us))
    }

    /// The lag of a reader whose next event is at `offset`. `None` if that cannot be read.
    pub async fn lag_seconds_at(&self, offset: u64) -> Option<f64> {
        if offset >= self.log.end().offset {
            return Some(self.lag_seconds());
        }
        let said_us = self.log.time_us_at(offset).await.ok()?;
        let oldest_us = self.freshness().corrected_us(offset, said_us);
        Some(seconds_since(oldest_us).max(self.lag_seconds()))
    }

    fn freshness(&self) -> MutexGuard<'_, Freshness> {
        self.freshness.lock().expect("no holder panics")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000;

    /// The topic stayed at offset 10 until second 200, and had come to 20 a second later.
    fn proven(is_in_commit_order: bool) -> Freshness {
        let mut freshness = Freshness::new(Some(0), is_in_commit_order);
        for (offset, second) in [(10, 100), (10, 200), (20, 201)] {
            freshness.note(Proof { offset, asked_us: second * SECOND, reached_us: second * SECOND + 5 });
        }
        freshness
    }

    #[test]
    fn commits_show_progress_while_no_barrier_is_answered_but_not_in_a_stream() {
        assert_eq!(proven(true).as_of_us(Some(50 * SECOND)), 202 * SECOND);
        assert_eq!(proven(true).as_of_us(Some(300 * SECOND)), 300 * SECOND);
        assert_eq!(proven(false).as_of_us(Some(300 * SECOND)), 202 * SECOND);
    }

    #[test]
    fn a_new_topic_that_starts_in_the_past_is_that_far_behind() {
        assert_eq!(Freshness::new(None, true).as_of_us(Some(50 * SECOND)), 50 * SECOND);
    }

    #[test]
    fn a_wrong_clock_at_the_source_is_held_within_the_barriers() {
        let freshness = proven(true);
        assert_eq!(freshness.corrected_us(10, 0), 200 * SECOND);
        assert_eq!(freshness.corrected_us(19, 9000 * SECOND), 201 * SECOND + 5);
        assert_eq!(freshness.corrected_us(9, 7 * SECOND), 7 * SECOND);
    }
}
