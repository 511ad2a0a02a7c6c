//! AVG from a sum and a count.
//!
//! A server keeps an average to a multiple of nine decimals, which is more than it prints. Before MySQL 9 it does the same
//! for any quotient, so dividing is enough. Later ones round a quotient, and the digits have to be asked for.

use super::{Span, Sql, text};
use crate::failure::{Failure, refuse};

/// Their result does not depend on how many decimals their argument is printed with.
const BY_VALUE: [&str; 7] = ["round", "truncate", "floor", "ceil", "ceiling", "abs", "sign"];

impl Sql<'_> {
    pub fn rounds_quotients(&self) -> bool {
        !self.dialect.mariadb && self.dialect.server_version >= 90000
    }

    /// Whether [`unrounded_average`] can stand for an AVG in this expression.
    pub fn takes_average_by_value(&self, span: Span) -> bool {
        let next = |at: &usize| Some(if self.is_aggregate(*at) { self.after(at + 1) } else { at + 1 });
        let mut outside = std::iter::successors(Some(span.start), next).take_while(|at| *at < span.end);
        outside.all(|at| match self.is_call(at) {
            true => self.is_aggregate(at) || self.is_any(at, &BY_VALUE),
            false => !self.is_any(at, &["/", "||", "like", "regexp", "rlike", "binary", "collate"]),
        })
    }
}

/// Has the average's value, but is printed with more decimals. `decimals` are the sum's.
pub fn unrounded_average(sum: &[u8], count: &[u8], decimals: u8) -> Vec<u8> {
    let digits = format!("9 * CEIL(({decimals} + @@div_precision_increment) / 9)");
    text!("TRUNCATE(CAST(", sum, " AS DECIMAL(65, 30)) / ", count, ", ", digits, ")")
}

pub fn inexact_average() -> Failure {
    refuse("an AVG from several shards would have other last digits in that expression", "ask for it by itself")
}
