//! Answers one SELECT from several shards.
//!
//! The router compares and adds, and knows no collation and no function. Beside each value that it must compare, the
//! shards send what it sorts by ([`kind`]). They send their rows in that order, so a merge holds one row of each
//! ([`stream`]). Whatever is computed from merged aggregates, a server computes ([`finish`]).
//!
//! Shards do not share a snapshot: each answers as of its own moment within the statement.

mod decimal;
mod deep;
mod finish;
mod groups;
mod kind;
mod rows;
mod select;
mod slots;
mod sort;
mod stream;
mod totals;

use self::select::Select;
use crate::{
    failure::{Result, refuse},
    plan::{Anchor, Top},
    protocol::{Cell, Client, Outcome},
    session::Session,
    sql::{Edits, Sql},
};

pub struct Source<'a> {
    pub top: &'a Top,
    pub anchor: &'a Anchor,
    /// Its keys are given.
    pub is_pinned: bool,
}

/// Cuts the client's rows out of the merged ones.
struct Page {
    skip: u64,
    left: u64,
    /// If all are to be counted, how many have come.
    found: Option<u64>,
}

impl Page {
    fn new(select: &Select) -> Self {
        Self { skip: select.offset, left: select.limit.unwrap_or(u64::MAX), found: select.counts_all.then_some(0) }
    }

    fn wants_more(&self) -> bool {
        self.left > 0 || self.found.is_some()
    }

    async fn offer<'a>(&mut self, client: &mut Client, cells: impl Iterator<Item = Cell<'a>>) -> Result<()> {
        self.found = self.found.map(|found| found + 1);
        if self.skip > 0 {
            self.skip -= 1;
        } else if self.left > 0 {
            self.left -= 1;
            client.row(cells).await?;
        }
        Ok(())
    }
}

/// `parts` has each shard's link, with the edits that confine the statement to that shard's rows.
pub async fn select(
    session: &mut Session,
    sql: &Sql<'_>,
    source: Source<'_>,
    parts: Vec<(usize, Edits)>,
) -> Result<Outcome> {
    let block = &source.top.block;
    let ranks =
        [&block.items, &block.having, &block.order].into_iter().any(|clause| sql.has(clause.clone(), &["against"]));
    let is_seeded = sql.all().any(|at| sql.is(at, "rand") && sql.is(at + 1, "(") && !sql.is(at + 2, ")"));
    let obstacle = match () {
        () if block.has_window(sql) || !block.other.is_empty() => Some("a window or a FETCH"),
        () if block.has_rollup(sql) => Some("ROLLUP"),
        () if !block.limit.is_empty() && sql.has(block.lock.clone(), &["skip"]) => Some("SKIP LOCKED with a LIMIT"),
        () if sql.own(block.span.clone()).any(|at| sql.is_subquery(at) && has_outer_aggregate(sql, at)) => {
            Some("an outer aggregate in a subquery")
        }
        () if ranks => Some("full-text relevance"),
        () if is_seeded || sql.has(sql.all(), &["rownum"]) => Some("a sequence of numbers"),
        () => None,
    };
    if let Some(obstacle) = obstacle {
        return Err(refuse(format_args!("{obstacle} cannot be merged from several shards"), "give the shard key"));
    }
    let mut select = Select::new(session, sql, source, parts).await?;
    let page = match select.merges_groups()? {
        true => groups::select(session, &mut select).await?,
        false => rows::select(session, &mut select).await?,
    };
    session.last.new_found_rows =
        page.found.or(Some(select.offset - page.skip.min(select.offset) + session.client.rows_sent));
    Ok(Outcome::Rows)
}

/// An aggregate of only the outer query's columns groups that query.
fn has_outer_aggregate(sql: &Sql, open: usize) -> bool {
    let block = sql.block(sql.inside(open));
    let is_own = |at: usize| {
        sql.inside(open).any(|other| !sql.is(other + 1, ".") && sql.is_name(other) && sql.name(other) == sql.name(at))
    };
    let is_outer = |at: usize| {
        let names = || sql.inside(at + 1).filter(|at| sql.is_reference(*at));
        block.from.is_empty()
            || block.filter.contains(&at)
            || names().count() > 0 && names().all(|at| sql.is(at + 1, ".") && !is_own(at))
    };
    sql.is(open + 1, "select") && sql.own(sql.inside(open)).any(|at| sql.is_aggregate(at) && is_outer(at))
}
