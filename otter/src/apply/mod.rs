//! Turns changes into transactions on the target: merged by key, on several connections, committed in order.

mod group;
mod lanes;
mod sql;

pub use group::{Group, Manner};
pub use lanes::{Failure, Lanes, run_transaction};

pub struct Statement {
    pub sql: Vec<u8>,
    pub expect: Expect,
    /// Strict mode cuts trailing spaces with only a note.
    pub may_cut_text: bool,
    /// The one change that it makes, if it is known to make only one: its offset and a description.
    pub change: Option<(u64, String)>,
}

/// What the number of rows that a statement found must be.
#[derive(Clone, Copy, PartialEq)]
pub enum Expect {
    Anything,
    /// One, or the link has been taken over.
    Mark,
    /// One, or the target has drifted from the source.
    ItsRow,
    /// One, or a generated column has another value than at the source.
    SameComputed,
    /// This many, as an upsert counts a row twice if it overwrites another.
    NoOverwrite(u64),
}

impl<T: Into<Vec<u8>>> From<T> for Statement {
    fn from(sql: T) -> Self {
        Self { sql: sql.into(), expect: Expect::Anything, may_cut_text: false, change: None }
    }
}
