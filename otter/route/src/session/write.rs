//! Sends an UPDATE, a DELETE or any write to one shard on its way.

use super::{
    Session,
    locate::{Extent, Reach},
    prepared::Bound,
    read::{needs_first_shard, not_on_first_shard},
    spread::Spread,
};
use crate::{
    failure::{Failure, Result, refuse},
    plan::{Located, Plan, Purpose, Target, Write},
    protocol::{Done, Outcome},
    sql::{Block, Edits, Sql, text},
};

const SEVERAL: &str = "it changes rows of several shards";

fn moves_rows() -> Failure {
    refuse("it would give a row a shard key of another shard", "delete the row, and insert it again")
}

impl Session {
    pub(super) async fn write(
        &mut self,
        sql: &Sql<'_>,
        plan: &Plan,
        write: &Write,
        bound: Option<&Bound>,
    ) -> Result<Outcome> {
        if write.target != Target::Temporary {
            self.check_may_write()?;
        }
        if write.target == Target::Everywhere && self.view.seats.len() > 1 {
            return Box::pin(self.write_everywhere(sql, plan, write)).await;
        }
        let (mut reach, mut key_shard) = (self.reach(sql, plan).await?, None);
        for (table, column, value) in &write.new_keys {
            let number = match self.locate(sql, table, &[(*column, value.clone())], Purpose::Stored).await?[0] {
                Located::Number(number) => number,
                Located::Null => 0,
                Located::Unknown => return Err(moves_rows()),
            };
            reach.numbers.iter_mut().for_each(|numbers| numbers.push(number));
            if *key_shard.get_or_insert(self.view.index_of(number)) != self.view.index_of(number) {
                return Err(moves_rows());
            }
        }
        if let Some(insert) =
            write.insert.as_ref().filter(|insert| !insert.rows.is_empty() && write.target == Target::Sharded)
        {
            return self.insert(sql, plan, write, insert, reach, key_shard, bound).await;
        }
        self.will_write(reach.numbers.as_deref().filter(|_| write.target == Target::Sharded));
        match reach.extent() {
            Extent::Nowhere | Extent::One(0) if needs_first_shard(plan) => self.write_one(0, sql, plan, bound).await,
            Extent::Nowhere => self.write_one(self.seats_by_use()[0], sql, plan, bound).await,
            Extent::One(shard) if key_shard.is_some_and(|other| other != shard) => Err(moves_rows()),
            Extent::One(shard) => self.write_one(shard, sql, plan, bound).await,
            Extent::Several => Box::pin(self.write_several(sql, plan, write, &reach, key_shard)).await,
        }
    }

    pub(super) async fn write_one(
        &mut self,
        shard: usize,
        sql: &Sql<'_>,
        plan: &Plan,
        bound: Option<&Bound>,
    ) -> Result<Outcome> {
        let write = plan.write.as_ref().expect("it writes");
        let is_shared = write.target != Target::Temporary;
        if is_shared {
            self.check_one_writer(shard)?;
        }
        let link = match needs_first_shard(plan) {
            true if shard > 0 => return Err(not_on_first_shard()),
            true => self.bound_link(true).await?,
            false => self.shard_link(shard).await?,
        };
        let (is_numbered, is_opaque) = match &write.insert {
            Some(insert) => Box::pin(self.prepare_numbering(sql, insert, link)).await?,
            None => (false, write.block.is_none()),
        };
        let outcome = self.run_on(link, sql, plan, bound, is_opaque || plan.traits.uses_insert_id).await?;
        let done = if let Outcome::Done(done) = &outcome { Some(done) } else { None };
        if let Some(done) = done.filter(|done| is_numbered && !is_opaque && done.affected > 0 && done.insert_id > 0) {
            (self.last.insert_id, self.links[link].state.insert_id) = (done.insert_id, done.insert_id);
        }
        self.links[link].state.has_written |=
            is_shared && !self.is_autocommitting() && done.is_none_or(Done::has_found_rows);
        Ok(outcome)
    }

    /// It runs on each shard that may have rows for it, and commits only if those turn out to be on one, unless the
    /// client allows more.
    async fn write_several(
        &mut self,
        sql: &Sql<'_>,
        plan: &Plan,
        write: &Write,
        reach: &Reach<'_>,
        key_shard: Option<usize>,
    ) -> Result<Outcome> {
        let anchors = &plan.scatter.as_ref().map_err(|reason| refuse(reason, "give the shard key"))?.anchors;
        self.check_can_spread(sql, plan, write)?;
        self.stop_clock().await?;
        let shards = reach.shards(anchors, self.view.seats.len());
        let mut parts: Vec<_> =
            shards.iter().map(|shard| (*shard, reach.edits(sql, anchors, &self.view.seats[*shard]))).collect();
        let mut limit = None;
        if let Some(block) = &write.block {
            let takes_first = !block.limit.is_empty() && !block.order.is_empty();
            limit = sql.count(block.limit.clone());
            if takes_first || !self.settings.spreads_writes && limit.is_none() {
                // Looking first spares a large write that would only be rolled back.
                let found = self
                    .shards_that_answer(&Vec::from_iter(parts.iter().map(|part| any_row(sql, block, part))))
                    .await?;
                if found.len() > 1 && takes_first {
                    return Err(refuse(
                        "it takes the first rows of several shards",
                        "select their keys, and write by those",
                    ));
                }
                if found.len() > 1 {
                    self.check_may_spread(SEVERAL)?;
                }
                parts.retain(|(shard, _)| !takes_first || *shard == found.first().copied().unwrap_or(shards[0]));
            }
        }
        let (mut spread, old_id) = (Spread::new(self), self.last.insert_id);
        let work = async {
            let mut total = Done::NOTHING;
            for (shard, edits) in &mut parts {
                if let Some((block, left)) = write.block.as_ref().zip(limit) {
                    edits.replace(block.limit.clone(), left.to_string());
                }
                let link = self.enter(&mut spread, *shard).await?;
                if let Some(insert) = &write.insert {
                    self.prepare_numbering(sql, insert, link).await?;
                    self.give_insert_id(link).await?;
                }
                let done = self.write_part(&mut spread, link, &sql.edited(sql.all(), edits), plan).await?;
                if done.insert_id > 0 && self.last.insert_id == old_id {
                    self.take_insert_id(link).await?;
                }
                if done.has_found_rows() {
                    if key_shard.is_some_and(|other| other != *shard) {
                        return Err(moves_rows());
                    }
                    self.check_one_writer(*shard)?;
                    if total.has_found_rows() {
                        self.check_may_spread(SEVERAL)?;
                    }
                }
                limit = limit.map(|left| left.saturating_sub(done.counts().first().copied().unwrap_or(done.affected)));
                total.add(&done);
            }
            Ok(total)
        };
        let outcome = work.await;
        self.conclude(spread, outcome).await.map(Outcome::Done)
    }
}

fn any_row(sql: &Sql, block: &Block, (shard, edits): &(usize, Edits)) -> (usize, Vec<u8>) {
    let (with, tables) = (sql.edited(0..block.span.start, edits), sql.edited(block.from.clone(), edits));
    // The conditions that the edits add hang on the token before a WHERE that is not there.
    let filter = match block.filter.is_empty() {
        true if block.assignments.is_empty() => Vec::new(),
        true => sql
            .edited(block.filter.start - 1..block.filter.start, edits)
            .split_off(sql.token(block.filter.start - 1).len()),
        false => text!(" WHERE ", sql.edited(block.filter.clone(), edits)),
    };
    (*shard, text!(with, " SELECT 1 FROM ", tables, filter, " LIMIT 1"))
}
