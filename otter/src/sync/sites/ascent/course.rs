//! Chooses how a docket is settled.

/// Rows stay locked while they are judged, so more than this are not ruled on at once, unless they are one unit.
pub const RULED_CLAIMS_MAX: usize = 500;

#[derive(Debug, PartialEq)]
pub enum Course {
    /// Write at once, behind a gate.
    Write,
    /// Lock, and then judge.
    Rule,
    /// Roll back all that is open, and come back to this stretch in order to rule on it.
    Return,
}

pub struct Situation {
    /// As far as is known, no write loses and no row is to be realigned.
    pub is_plain: bool,
    pub has_writes: bool,
    /// It ends between transactions, and has few claims.
    pub is_small: bool,
    /// It goes on with a transaction whose earlier parts are written and not committed.
    pub is_continued: bool,
    /// It has been tried, and refused.
    pub is_returned: bool,
    /// There was a conflict a moment ago. Ruling on a small docket is cheaper than a return.
    pub is_wary: bool,
}

impl Situation {
    pub fn course(&self) -> Course {
        let prefers_ruling = self.has_writes && (self.is_returned || (self.is_wary && self.is_small));
        match (self.is_continued, self.is_plain) {
            (true, true) => Course::Write,
            (true, false) => Course::Return,
            (false, true) if !prefers_ruling => Course::Write,
            (false, _) if self.is_returned || self.is_small || !self.has_writes => Course::Rule,
            (false, _) => Course::Return,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_conflict_is_never_written_and_a_return_always_leads_on() {
        for bits in 0..64 {
            let [is_plain, has_writes, is_small, is_continued, is_returned, is_wary] =
                std::array::from_fn(|bit| bits >> bit & 1 == 1);
            let course = Situation { is_plain, has_writes, is_small, is_continued, is_returned, is_wary }.course();
            assert!(is_plain || course != Course::Write, "{bits:b}");
            assert!(is_continued || !is_returned || course != Course::Return, "{bits:b}");
            assert!(!is_continued || course != Course::Rule, "{bits:b}");
        }
    }
}
