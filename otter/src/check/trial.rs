//! Tells rows that differ from rows whose changes are on their way.
//!
//! A suspect is cleared as soon as it is seen to be equal. It is found to differ in one of two ways:
//! - It is locked on the source, the sync applies all that came before, and it still differs. This is a proof, and
//!   works for a row that never rests. The sync gets one second for it.
//! - Both sides stay the same through many looks, with the sync catching up between them. This is for rows that cannot
//!   be locked: without a key a lock would take the whole table, and between sites it would hold up the sync itself.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use cdc_config::Role;
use cdc_program::{Fault, Result};

use super::{Check, Verdict, tables::Subject};
use crate::{
    job::share_lock,
    verify::{KEYS_MAX, Key, Scope, Sums},
};

const ROUNDS_MAX: u32 = 16;
const LOOKS_PER_ROUND: u32 = 2;
/// A row that flips between two values at random passes for steady about once in 30 million.
const STEADY_LOOKS: u32 = 12;
const LOCKED_MAX: Duration = Duration::from_secs(1);

/// For each key, its sums at the last look, and for how many looks before that they were the same.
type Accused = BTreeMap<Key, (Sums, u32)>;

impl Check<'_> {
    pub(super) async fn try_suspects(&mut self, suspects: Vec<(Rc<Subject>, Vec<Key>)>) -> Result<()> {
        let accuse = |keys: Vec<Key>| keys.into_iter().map(|key| (key, Default::default())).collect::<Accused>();
        let mut cases: Vec<_> = suspects.into_iter().map(|(subject, keys)| (subject, accuse(keys))).collect();
        for round in 1..=ROUNDS_MAX {
            cases.retain(|(_, accused)| !accused.is_empty());
            if cases.is_empty() {
                break;
            }
            self.settle().await;
            for (subject, accused) in &mut cases {
                self.look(subject, accused).await?;
                let has_locks = subject.sources.iter().all(|source| !source.table.lacks_transactions());
                let may_lock = has_locks && self.hop.role == Role::OneWay && self.obstacle.is_none() && round > 1;
                let is_steady = |(_, looks): &(Sums, u32)| *looks >= STEADY_LOOKS;
                if may_lock {
                    let wanted = accused
                        .iter()
                        .filter(|(_, seen)| subject.comparison.has_key || (self.repairs && is_steady(seen)));
                    self.try_locked(subject, wanted.map(|(key, _)| key.clone()).collect(), accused).await?;
                }
                // A repair needs the lock, so it goes on trying for it.
                if !(may_lock && self.repairs) || round == ROUNDS_MAX {
                    let steady = accused.extract_if(.., |_, seen| is_steady(seen));
                    self.convict(subject, steady.map(|(key, (sums, _))| (key, sums)).collect()).await?;
                }
            }
        }
        self.tally.restless += cases.iter().map(|(_, accused)| accused.len()).sum::<usize>();
        Ok(())
    }

    async fn look(&mut self, subject: &Subject, accused: &mut Accused) -> Result<()> {
        for _ in 0..LOOKS_PER_ROUND {
            let keys: Vec<_> = accused.keys().cloned().collect();
            let differences = self.pairs[0].differences(&subject.comparison, &keys).await?;
            let seen = |(key, sums): (Key, Sums)| {
                let looks = accused.get(&key).filter(|(before, _)| *before == sums).map_or(0, |(_, looks)| looks + 1);
                (key, (sums, looks))
            };
            *accused = differences.into_iter().map(seen).collect();
        }
        Ok(())
    }

    async fn convict(&mut self, subject: &Subject, differences: BTreeMap<Key, Sums>) -> Result<()> {
        let rows = self.name_rows(subject, &differences).await?;
        let is_realigned = self.repairs
            && self.hop.role != Role::OneWay
            && self.obstacle.is_none()
            && !rows.is_empty()
            && self.realign(subject, &differences).await?;
        self.report(subject, rows, if is_realigned { Verdict::Repaired } else { Verdict::Differs })
    }

    /// Takes out of `accused` each key that it reaches a verdict on.
    async fn try_locked(&mut self, subject: &Subject, keys: Vec<Key>, accused: &mut Accused) -> Result<()> {
        let mut batches: Vec<_> = keys.chunks(KEYS_MAX).rev().collect();
        while let Some(keys) = batches.pop() {
            let is_locked = self.lock(subject, keys).await.is_ok();
            let is_settled = is_locked && (self.settle)(LOCKED_MAX).await.is_ok();
            let verdict = if is_settled { Some(self.judge_locked(subject, keys).await?) } else { None };
            self.pairs[0].source.execute("ROLLBACK; SET wait_timeout = 300").await?;
            match verdict {
                Some((rows, Ok(verdict))) => self.report(subject, rows, verdict)?,
                // What is in a row's way may be another row that differs, so it has its turn again.
                Some((_, Err(fault))) if keys.len() == 1 => {
                    self.unrepaired.insert(subject.target.name.clone(), fault);
                    accused.entry(keys[0].clone()).and_modify(|(_, looks)| *looks = STEADY_LOOKS);
                    continue;
                }
                // The sync is too far behind for any of them.
                None if is_locked => return Ok(()),
                None if keys.len() == 1 || !subject.comparison.has_key => continue,
                _ => {
                    batches.extend(keys.chunks(keys.len().div_ceil(2)));
                    continue;
                }
            }
            keys.iter().for_each(|key| _ = accused.remove(key));
        }
        Ok(())
    }

    /// At REPEATABLE READ a key with no row is locked too. Only for one row does it wait, as it then holds nothing
    /// that could make a client a deadlock's victim. The timeout frees the rows if otter is frozen.
    async fn lock(&mut self, subject: &Subject, keys: &[Key]) -> Result<()> {
        let source = &mut self.pairs[0].source;
        source.execute("SET wait_timeout = 5; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN").await?;
        let may_wait = keys.len() == 1 && subject.comparison.has_key;
        for rows in &subject.comparison.sources {
            let select = rows.select("COUNT(*)", Scope::keys(keys));
            source.execute(share_lock(&source.server, &select, may_wait, LOCKED_MAX / 2)).await?;
        }
        Ok(())
    }

    async fn judge_locked(&mut self, subject: &Subject, keys: &[Key]) -> Result<(Vec<String>, Result<Verdict, Fault>)> {
        let differences = self.pairs[0].differences(&subject.comparison, keys).await?;
        let rows = self.name_rows(subject, &differences).await?;
        if !self.repairs || rows.is_empty() {
            return Ok((rows, Ok(Verdict::Differs)));
        }
        Ok((rows, self.overwrite(subject, differences).await.map(|()| Verdict::Repaired)))
    }
}
