//! One statement that writes to several shards.
//!
//! Its parts run in the map's order, so that two such statements cannot wait for each other across shards. Nothing
//! commits until all have succeeded, so an error leaves no trace. Only a failure between the commits can leave a part.

use super::{Session, read::needs_first_shard};
use crate::{
    failure::{Result, refuse},
    plan::{Plan, Write},
    protocol::{Done, Outcome},
    sql::Sql,
};

const SAVEPOINT: &str = "otter_statement";

pub struct Spread {
    /// Each shard that it has entered, with its link and whether it has found rows there.
    parts: Vec<(usize, usize, bool)>,
    /// It is no part of a transaction of the client's.
    commits: bool,
}

impl Spread {
    pub fn new(session: &Session) -> Self {
        Self { parts: Vec::new(), commits: session.is_autocommitting() }
    }
}

impl Session {
    pub(super) fn check_can_spread(&self, sql: &Sql, plan: &Plan, write: &Write) -> Result<()> {
        let sets_id = sql.all().any(|at| sql.is(at, "last_insert_id") && !sql.is(at + 2, ")"));
        if write.returns_rows || sets_id || !plan.traits.assigned.is_empty() || needs_first_shard(plan) {
            return Err(refuse(
                "a write to several shards cannot return rows, set variables or use temporary tables",
                "give the shard key",
            ));
        }
        match plan.tables.iter().find(|table| !table.has_transactions) {
            Some(table) => self.check_may_spread(&format!("`{}` has no transactions", table.name)),
            None => Ok(()),
        }
    }

    pub(super) async fn enter(&mut self, spread: &mut Spread, shard: usize) -> Result<usize> {
        let link = self.shard_link(shard).await?;
        // Unlike BEGIN, this leaves LOCK TABLES in force.
        let opening = if spread.commits { "SET autocommit = 0".to_owned() } else { format!("SAVEPOINT {SAVEPOINT}") };
        self.links[link].backend.run(opening).await?;
        spread.parts.push((shard, link, false));
        Ok(link)
    }

    /// On the shard that was entered last.
    pub(super) async fn write_part(
        &mut self,
        spread: &mut Spread,
        link: usize,
        text: &[u8],
        plan: &Plan,
    ) -> Result<Done> {
        self.check_parameters_fit()?;
        if plan.traits.uses_insert_id {
            self.give_insert_id(link).await?;
        }
        self.check_not_interrupted()?;
        self.links[link].backend.run(text).await?;
        let done = self.keep_warnings(link).await?;
        spread.parts.last_mut().into_iter().for_each(|(.., has_found_rows)| *has_found_rows = done.has_found_rows());
        if done.insert_id > 0 {
            self.links[link].state.insert_id = u64::MAX;
        }
        Ok(done)
    }

    /// Keeps all of it, or none.
    pub(super) async fn conclude(
        &mut self,
        Spread { parts, commits }: Spread,
        mut outcome: Result<Done>,
    ) -> Result<Done> {
        let (shards, links): (Vec<_>, Vec<_>) = parts.iter().map(|(shard, link, _)| (*shard, *link)).unzip();
        // Its guards now hold off a switch. One that came before would have new shards that it has left out.
        if outcome.is_ok() {
            outcome = self.confirm(&shards).await.and(outcome);
        }
        if outcome.is_ok() && commits {
            outcome = self.commit_each(&links).await.and(outcome);
        }
        for (_, link, has_found_rows) in parts {
            let link = &mut self.links[link];
            link.state.has_written |= outcome.is_ok() && !commits && has_found_rows;
            let undo = if commits { "ROLLBACK".to_owned() } else { format!("ROLLBACK TO {SAVEPOINT}") };
            let steps = outcome.is_err().then_some(&*undo).into_iter().chain(commits.then_some("SET autocommit = 1"));
            for step in steps {
                // After a deadlock there is no savepoint, and the whole transaction is about to be rolled back.
                if let Err(failure) = link.backend.run(step).await.or_else(|failure| {
                    if failure.is(crate::failure::Code::UNKNOWN_SAVEPOINT) { Ok(()) } else { Err(failure) }
                }) {
                    link.backend.lose(failure);
                }
            }
        }
        outcome
    }

    /// Each copy gets the time and the AUTO_INCREMENT numbers that the first has used.
    pub(super) async fn write_everywhere(&mut self, sql: &Sql<'_>, plan: &Plan, write: &Write) -> Result<Outcome> {
        self.check_may_spread("every shard has a copy of that table")?;
        self.check_can_spread(sql, plan, write)?;
        let defaults =
            write.insert.iter().flat_map(|insert| &insert.table.columns).filter_map(|column| column.default.as_ref());
        let has_random_default = defaults
            .map(|default| default.to_lowercase())
            .any(|default| default.contains("uuid(") || default.contains("rand("));
        let takes_any = write.block.as_ref().is_some_and(|block| !block.limit.is_empty() && block.order.is_empty());
        if plan.traits.is_random || has_random_default || takes_any {
            return Err(refuse(
                "it could write other values or rows to each copy of the table",
                "give them as literals",
            ));
        }
        self.will_write(None);
        let is_numbered = write.insert.as_ref().is_some_and(|insert| self.may_number(sql, insert));
        self.stop_clock().await?;
        let (mut spread, mut forced) = (Spread::new(self), Vec::new());
        let work = async {
            let first = self.enter(&mut spread, 0).await?;
            self.give_insert_id(first).await?;
            let done = self.write_part(&mut spread, first, sql.bytes, plan).await?;
            let ((increment, offset), id) = (self.links[first].numbering(), done.insert_id);
            for shard in 1..self.view.seats.len() {
                let link = self.enter(&mut spread, shard).await?;
                let forces = is_numbered && id > 0;
                if forces {
                    forced.push(link);
                    self.links[link].state.numbering = Some((increment, offset));
                    let sql = format!(
                        "SET auto_increment_increment = {increment}, auto_increment_offset = {offset}, insert_id = {id}"
                    );
                    self.links[link].backend.run(sql).await?;
                }
                if self.write_part(&mut spread, link, sql.bytes, plan).await?.insert_id != id && forces {
                    return Err(refuse("the shards' copies of that table differ", "make them equal"));
                }
                forced.clear();
            }
            self.take_insert_id(first).await.map(|()| done)
        };
        let outcome = work.await;
        let outcome = self.conclude(spread, outcome).await;
        // No statement takes back a number that was not used, and the next insert would get it.
        for link in forced {
            self.links[link].backend.lose("it was left with a number of another table");
        }
        outcome.map(Outcome::Done)
    }
}
