//! Turns changes into transactions on the target: merged by key, on several connections, committed in order.

mod group;
mod lanes;
mod referents;
mod run;
mod sql;

pub use group::{Group, Manner};
pub use lanes::{Gate, Lanes};
pub use run::{Failure, run_statements, run_transaction};
pub use sql::{by_keys, restoring_sql};

pub struct Statement {
    pub sql: Vec<u8>,
    pub expect: Expect,
    /// Strict mode cuts trailing spaces with only a note.
    pub may_cut_text: bool,
    /// For an INSERT that is to take the place of the rows that it clashes with: the length of its text without
    /// the upsert clause.
    pub displaces: Option<usize>,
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
    /// This many, likewise.
    TheirRows(u64),
    /// One, or a generated column has another value than at the source.
    SameComputed,
    /// This many, as an upsert counts a row twice if it overwrites another.
    NoOverwrite(u64),
    /// None, or a trigger has been created that does not know of otter.
    NoTrigger,
}

impl<T: Into<Vec<u8>>> From<T> for Statement {
    fn from(sql: T) -> Self {
        Self { sql: sql.into(), expect: Expect::Anything, may_cut_text: false, displaces: None, change: None }
    }
}
