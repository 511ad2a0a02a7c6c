//! The two passes over the table: the copy and its verification. Each goes in waves of chunks on all connections, with
//! a round of the backlog between waves, so that no row is written by two of otter's connections at once.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use cdc_program::{Fault, Result};
use futures_util::future::try_join_all;
use tokio::sync::Mutex;

use super::{
    Halt, Outcome,
    backlog::Backlog,
    copier::{Copier, Left, Write},
    run::{Crew, Migration},
    spec::Mode,
    state::Step,
};
use crate::{
    counted,
    job::{Chunk, Chunks, Meter, Progress, crash_point},
    verify::{Comparison, Key, Pair, Scope},
};

const WAVE: Duration = Duration::from_secs(2);
const VERIFICATIONS_MAX: usize = 3;
const BEHIND_MAX: Duration = Duration::from_secs(30);

/// What the connections of a copy share.
struct Copying<'a, 'm, 'p> {
    migration: &'a mut Migration<'m>,
    backlog: &'a mut Backlog<'p>,
    chunks: &'a mut Chunks,
    meter: &'a mut Meter,
    /// The end of each chunk that is not yet saved as copied, by its number, and its rows once it is.
    open: BTreeMap<usize, (Option<Key>, Option<u64>)>,
    began: Instant,
    has_saved: bool,
}

impl Copying<'_, '_, '_> {
    async fn work(shared: &Mutex<Self>, copier: &Copier<'_>, pair: &mut Pair) -> Outcome<()> {
        loop {
            let Some((number, chunk)) = shared.lock().await.cut(pair).await? else { return Ok(()) };
            let (began, mode) = (Instant::now(), shared.lock().await.migration.state.spec.mode);
            let (rows, left) = match mode {
                Mode::Chase => copier.copy_range(pair, &chunk.range).await?,
                Mode::DoubleWrite => {
                    let mut keys = copier.plan.source().keys(&mut pair.source, Scope::range(&chunk.range), "").await?;
                    let rows = keys.len() as u64;
                    shared.lock().await.leave_to_audit(&mut keys, pair).await?;
                    (rows, copier.copy_keys(pair, &keys, Write::Fill, None).await?)
                }
            };
            let time = began.elapsed();
            shared.lock().await.land(number, &chunk, (rows, left), time).await?;
        }
    }

    async fn cut(&mut self, pair: &mut Pair) -> Result<Option<(usize, Chunk)>> {
        if self.began.elapsed() > WAVE {
            return Ok(None);
        }
        let Some(chunk) = self.chunks.next(&mut pair.source, self.backlog.copier.plan.source()).await? else {
            return Ok(None);
        };
        let number = self.open.last_key_value().map_or(0, |(last, _)| last + 1);
        self.open.insert(number, (chunk.range.through.clone(), None));
        Ok(Some((number, chunk)))
    }

    /// The application's own write to a row that has just changed may still be on its way.
    async fn leave_to_audit(&mut self, keys: &mut Vec<Key>, pair: &mut Pair) -> Outcome<()> {
        if self.backlog.audit.is_some() {
            self.backlog.listen(pair).await?;
            keys.retain(|key| self.backlog.audit.as_ref().is_none_or(|audit| !audit.is_waiting(key)));
        }
        Ok(())
    }

    async fn land(&mut self, number: usize, chunk: &Chunk, (rows, left): (u64, Left), time: Duration) -> Result<()> {
        // A refusal may well end the job, so it ends the wave.
        if !left.refused.is_empty() {
            self.began -= WAVE;
        }
        self.backlog.take_left(left);
        self.chunks.took(chunk, time);
        self.open.entry(number).and_modify(|(_, copied)| *copied = Some(rows));
        let mut has_advanced = false;
        while let Some((through, Some(rows))) =
            self.open.first_entry().filter(|first| first.get().1.is_some()).map(|first| first.remove())
        {
            let state = &mut self.migration.state;
            self.meter.add(rows);
            (state.copied_through, state.progress) = (through.or(state.copied_through.take()), self.meter.progress);
            has_advanced = true;
        }
        // A save waits behind the chunks' commits, and the other connections wait for it.
        if has_advanced && !std::mem::replace(&mut self.has_saved, true) {
            self.migration.save().await?;
            crash_point("chunk-copied");
        }
        Ok(())
    }
}

impl Migration<'_> {
    pub async fn copy(&mut self, crew: &mut Crew<'_>) -> Outcome<()> {
        let (mut chunks, mut meter) =
            (Chunks::after(self.state.copied_through.clone()), Meter::new("copying", self.state.progress));
        let copier = crew.backlog.copier;
        while !chunks.are_all_cut() {
            self.yield_to_load(crew).await?;
            self.catch_up(crew).await?;
            let (backlog, open) = (&mut crew.backlog, BTreeMap::new());
            let copying = Copying {
                migration: self,
                backlog,
                chunks: &mut chunks,
                meter: &mut meter,
                open,
                began: Instant::now(),
                has_saved: false,
            };
            let shared = Mutex::new(copying);
            try_join_all(crew.pairs.iter_mut().map(|pair| Copying::work(&shared, copier, pair))).await?;
        }
        self.state.progress.total_rows = meter.progress.rows;
        meter.finish();
        Ok(())
    }

    pub async fn catch_up(&mut self, crew: &mut Crew<'_>) -> Outcome<()> {
        let mut began = Instant::now();
        self.round(crew).await?;
        while !crew.backlog.is_current || crew.backlog.has_suspects() {
            if began.elapsed() > BEHIND_MAX {
                began = Instant::now();
                tracing::warn!("still catching up with the clients' writes; if this lasts, raise --threads");
            }
            self.round(crew).await?;
        }
        Ok(())
    }

    /// A row that differs with no change under way is copied again. But there should be none, and whatever caused it
    /// may have spoilt rows that had passed, so only a pass that finds none counts.
    pub async fn verify(&mut self, crew: &mut Crew<'_>) -> Outcome<()> {
        for _ in 0..VERIFICATIONS_MAX {
            self.state.progress = Progress { total_rows: self.state.progress.total_rows, ..Progress::default() };
            self.enter(Step::Verifying).await?;
            let strays = crew.backlog.strays;
            let is_whole = self.verify_once(crew).await?;
            // The second round judges the rows that the first could not mend.
            self.catch_up(crew).await?;
            self.catch_up(crew).await?;
            let strays = if crew.backlog.audit.is_some() { 0 } else { crew.backlog.strays - strays };
            if is_whole && strays == 0 {
                return Ok(());
            }
            tracing::warn!("{} differed; copied again, and verifying once more", counted(strays, "row"));
        }
        Err(Halt::Doomed(Fault::stop(
            format!("rows of {} keep changing unseen", self.names.table),
            "stop the writes that have `sql_log_bin = 0` or fire no triggers, and run the migration again",
        )))
    }

    /// False if it found more suspects than it could list.
    async fn verify_once(&mut self, crew: &mut Crew<'_>) -> Outcome<bool> {
        let comparison = &crew.backlog.copier.plan.comparison;
        let (mut chunks, mut meter) =
            (Chunks::whole(comparison.is_ordered), Meter::new("verifying", self.state.progress));
        let mut is_whole = true;
        while !chunks.are_all_cut() {
            self.yield_to_load(crew).await?;
            self.catch_up(crew).await?;
            let (backlog, listener, began) = (&mut crew.backlog, &mut self.pair, Instant::now());
            let shared = Mutex::new(Verifying { backlog, listener, meter: &mut meter, is_whole: &mut is_whole });
            let chunks = Mutex::new(&mut chunks);
            let work = async |pair: &mut Pair| {
                while began.elapsed() < WAVE && Verifying::next_chunk(&shared, &chunks, comparison, pair).await? {}
                Ok::<_, Halt>(())
            };
            try_join_all(crew.pairs.iter_mut().map(work)).await?;
            self.state.progress = meter.progress;
        }
        meter.finish();
        Ok(is_whole)
    }
}

/// What the connections of a verification share. Nobody uses the new table while holding it: a frozen connection
/// keeps the index build from ending, and new statements wait behind that.
struct Verifying<'a, 'p> {
    backlog: &'a mut Backlog<'p>,
    listener: &'a mut Pair,
    meter: &'a mut Meter,
    is_whole: &'a mut bool,
}

impl Verifying<'_, '_> {
    /// False if there is none left.
    async fn next_chunk(
        shared: &Mutex<Self>,
        chunks: &Mutex<&mut Chunks>,
        comparison: &Comparison,
        pair: &mut Pair,
    ) -> Outcome<bool> {
        let Some(chunk) = chunks.lock().await.next(&mut pair.source, &comparison.sources[0]).await? else {
            return Ok(false);
        };
        let began = Instant::now();
        pair.freeze().await?;
        let sums = pair.sums(comparison, Scope::range(&chunk.range)).await?;
        let (time, mut unsettled) = (began.elapsed(), Vec::new());
        if sums[0] != sums[1] {
            // What is heard now includes every change that the frozen sums have seen.
            let Self { backlog, listener, .. } = &mut *shared.lock().await;
            backlog.listen(listener).await?;
            unsettled = backlog.unsettled();
        }
        let suspects = pair.suspects(comparison, &chunk.range, sums, &unsettled).await?;
        pair.thaw().await?;
        chunks.lock().await.took(&chunk, time);

        let mut shared = shared.lock().await;
        *shared.is_whole &= suspects.is_whole;
        shared.backlog.suspect(suspects.keys);
        shared.meter.add(sums[0].rows);
        crash_point("chunk-verified");
        Ok(true)
    }
}
