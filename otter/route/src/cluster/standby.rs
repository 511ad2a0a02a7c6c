//! Which keys may be read from a standby.
//!
//! A write notes the time before its client hears of it. A standby is known to have all that was committed before its
//! last catch-up began. So a key whose note is older than that has arrived. Keys share notes, which can only send more
//! reads to the primary.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use cdc_program::Result;
use cdc_shard::{Layout, Shard, ShardMap, Spread};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::{Cluster, Seat, now_us};

const NOTES: u64 = 1 << 16;
/// Bounds how stale a write is that came through another router.
const LAG_MAX: Duration = Duration::from_secs(1);
const CATCH_UP_EVERY: Duration = Duration::from_millis(100);

/// Knows what keeps a standby, be it replication or a sync.
#[expect(async_fn_in_trait, reason = "it is used on one thread")]
pub trait Standbys {
    type Pair;

    async fn pair(&self, map: &ShardMap, shard: &Shard) -> Result<Self::Pair>;

    /// Returns once the standby has all that its shard has committed.
    async fn catch_up(&self, pair: &Self::Pair, limit: Duration) -> Result<()>;
}

pub struct Writes {
    by_key_us: Vec<AtomicU64>,
    /// Of those whose keys are not known.
    any_us: AtomicU64,
}

impl Writes {
    /// An id shares its owner's note.
    pub fn new(layout: &Layout) -> Self {
        let distinct = layout.0.iter().filter_map(|(_, spread)| match spread {
            Spread::ByKey(key) => key.bits.map(|bits| (1 << bits) / key.divisor),
            Spread::Everywhere => None,
        });
        let notes = distinct.fold(NOTES, u64::min).max(1);
        Self { by_key_us: (0..notes).map(|_| AtomicU64::new(0)).collect(), any_us: AtomicU64::new(0) }
    }

    fn of(&self, number: i128) -> &AtomicU64 {
        &self.by_key_us[number.rem_euclid(self.by_key_us.len() as i128) as usize]
    }

    pub fn note(&self, numbers: Option<&[i128]>) {
        let now_us = now_us();
        match numbers {
            Some(numbers) => numbers.iter().for_each(|number| _ = self.of(*number).fetch_max(now_us, SeqCst)),
            None => _ = self.any_us.fetch_max(now_us, SeqCst),
        }
    }

    pub fn have_reached(&self, standby: &Seat, numbers: &[i128]) -> bool {
        let caught_up_us = standby.caught_up_us.load(SeqCst);
        let mut notes = numbers.iter().map(|number| self.of(*number)).chain([&self.any_us]);
        now_us() - caught_up_us < LAG_MAX.as_micros() as u64 && notes.all(|note| note.load(SeqCst) < caught_up_us)
    }
}

impl Cluster {
    pub async fn watch_standbys(&self, standbys: &impl Standbys) {
        loop {
            let view = self.view();
            let watch = async |seat: &Seat| {
                let (Some(standby), mut retries) = (&seat.standby, cdc_program::Retries::default()) else { return };
                loop {
                    let follow = async {
                        let pair = standbys.pair(&view.map, &seat.shard).await?;
                        loop {
                            let began_us = now_us();
                            standbys.catch_up(&pair, LAG_MAX * 5).await?;
                            standby.caught_up_us.store(began_us, SeqCst);
                            sleep(CATCH_UP_EVERY).await;
                        }
                    };
                    let Err(fault): Result<std::convert::Infallible> = follow.await;
                    let error = format!("`{}` gets no reads: {}", standby.shard, fault.error);
                    let _ = retries.after(cdc_program::Fault::retry(error, fault.fix)).await;
                }
            };
            let all = async {
                join_all(view.seats.iter().map(|seat| watch(seat))).await;
                std::future::pending().await
            };
            tokio::select! {
                () = all => {}
                () = self.outdates(&view) => {}
            }
        }
    }
}
