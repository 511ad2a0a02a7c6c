//! Decides which of a low site's changes the high site takes. It touches no server.
//!
//! Only the server knows whether a write breaks a constraint. So a [`Round`] offers changes to try, and if they are
//! refused it halves them until one unit is left, which loses. Verdicts are final in the topic's order, because a row
//! that is realigned makes each later change to it lose.

use std::ops::Range;

use cdc_program::Result;
use foldhash::{HashSet, fast::RandomState};
use indexmap::IndexMap;

use super::unseen::{RowId, Unseen};

/// One change of the low site.
#[derive(Debug, Clone, Copy)]
pub struct Claim {
    /// Its key before and after, or the one key twice.
    pub rows: [RowId; 2],
    /// The offset in the high site's topic before which the low site had applied everything.
    pub seen: u64,
    /// Neighbours with the same number stand or fall together.
    pub unit: u64,
    pub kind: Kind,
    /// Rows of its table are deferred, so a constraint may refuse it only because the high site has them as they were.
    pub may_meet_old_rows: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Write,
    /// Made under another definition of its table than the high site has now.
    Outdated,
    /// Its table's rows have been replaced since, so what travels down may pass this row over.
    Void,
    /// A part of a transaction that has lost already.
    Rejected,
    /// The downward link deleted the row. If it did so unasked, the row held a unique value that was in the way.
    Removal,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Applies,
    /// The row is asked for again, in the form that the low site has by then.
    Deferred,
    Loses(Reason),
    /// It is no write.
    Passes,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    Changed,
    Replaced,
    Transaction,
    /// With the server's words.
    Constraint(String),
}

pub struct Round<'a> {
    claims: &'a [Claim],
    /// For each claim so far.
    pub verdicts: Vec<Verdict>,
    /// The rows whose version must travel down, each with a claim that has it and which of its two keys it is.
    pub realigned: IndexMap<RowId, (usize, usize), RandomState>,
    /// The ends of the ranges that are left to try, the next one last.
    ends: Vec<usize>,
    /// How many verdicts and realigned rows are final.
    settled: (usize, usize),
}

impl<'a> Round<'a> {
    pub fn new(claims: &'a [Claim]) -> Self {
        let verdicts = Vec::with_capacity(claims.len());
        Self { claims, verdicts, realigned: IndexMap::default(), ends: vec![claims.len()], settled: (0, 0) }
    }

    /// Judges the next claims, and returns their range. Write those that apply, then [`Self::accept`] or
    /// [`Self::refuse`].
    pub fn offer(&mut self, unseen: &Unseen) -> Result<Option<Range<usize>>> {
        let Some(&end) = self.ends.last() else { return Ok(None) };
        let range = self.settled.0..end;
        for unit in self.claims[range.clone()].chunk_by(|a, b| a.unit == b.unit) {
            self.judge(unit, unseen, None)?;
        }
        Ok(Some(range))
    }

    pub fn accept(&mut self) {
        self.ends.pop();
        self.settled = (self.verdicts.len(), self.realigned.len());
    }

    /// The writes that were offered broke a constraint, and none of them was kept.
    pub fn refuse(&mut self, unseen: &Unseen, error: String) -> Result<()> {
        let (start, end) = (self.settled.0, self.verdicts.len());
        self.verdicts.truncate(start);
        self.realigned.truncate(self.settled.1);
        let cuts = (start + 1..end).filter(|&at| self.claims[at - 1].unit != self.claims[at].unit);
        match cuts.min_by_key(|at| at.abs_diff(start.midpoint(end))) {
            Some(cut) => self.ends.push(cut),
            None => {
                let unit = &self.claims[start..end];
                let is_in_doubt = unit.iter().any(|claim| claim.may_meet_old_rows);
                self.judge(
                    unit,
                    unseen,
                    Some(if is_in_doubt { Verdict::Deferred } else { Verdict::Loses(Reason::Constraint(error)) }),
                )?;
                self.accept();
            }
        }
        Ok(())
    }

    /// Whether nothing that was offered loses, or needs a version of the high site's.
    pub fn is_plain(&self) -> bool {
        self.realigned.is_empty() && !self.verdicts.iter().any(|verdict| matches!(verdict, Verdict::Loses(_)))
    }

    fn judge(&mut self, unit: &[Claim], unseen: &Unseen, refusal: Option<Verdict>) -> Result<()> {
        let first = self.verdicts.len();
        for claim in unit {
            let verdict = match claim.kind {
                Kind::Removal => Verdict::Passes,
                Kind::Void => Verdict::Loses(Reason::Replaced),
                _ if claim.is_contested(unseen)? => Verdict::Loses(Reason::Changed),
                _ if claim.rows.iter().any(|row| self.realigned.contains_key(row)) => Verdict::Loses(Reason::Changed),
                Kind::Rejected => Verdict::Loses(Reason::Transaction),
                Kind::Outdated => Verdict::Deferred,
                Kind::Write => Verdict::Applies,
            };
            self.verdicts.push(verdict);
        }
        let verdicts = &mut self.verdicts[first..];
        let has_loser = verdicts.iter().any(|verdict| matches!(verdict, Verdict::Loses(_)));
        let shared = has_loser.then_some(Verdict::Loses(Reason::Transaction)).or(refusal);
        for (index, (claim, verdict)) in unit.iter().zip(verdicts).enumerate() {
            if let (Verdict::Applies | Verdict::Deferred, Some(shared)) = (&verdict, &shared) {
                *verdict = shared.clone();
            }
            for (side, &row) in claim.rows.iter().enumerate() {
                let is_astray = matches!(verdict, Verdict::Loses(_) | Verdict::Passes);
                if is_astray && (claim.kind == Kind::Void || !unseen.is_on_its_way(row, claim.seen)?) {
                    self.realigned.entry(row).or_insert((first + index, side));
                }
            }
        }
        Ok(())
    }

    /// The rows whose version at the high site is needed: to send down, or to keep beside a write that lost.
    pub fn rows_to_read(&self) -> impl Iterator<Item = (usize, usize)> {
        let is_logged = |index: &usize| matches!(self.verdicts[*index], Verdict::Loses(_) | Verdict::Deferred);
        let logged = (0..self.verdicts.len()).filter(is_logged).flat_map(|index| [(index, 0), (index, 1)]);
        let mut listed = HashSet::default();
        logged
            .chain(self.realigned.values().copied())
            .filter(move |&(index, side)| listed.insert(self.claims[index].rows[side]))
    }
}

impl Claim {
    #[inline]
    pub fn is_contested(&self, unseen: &Unseen) -> Result<bool> {
        let [before, after] = self.rows;
        Ok(unseen.is_contested(before, self.seen)? || (after != before && unseen.is_contested(after, self.seen)?))
    }
}
