//! Plans a statement that uses rows, and runs it if it only reads.

use std::{rc::Rc, time::Duration};

use super::{
    Session,
    locate::{Extent, Reach},
    prepared::Bound,
};
use crate::{
    cluster::{TABLE_AGE_MAX, now_us},
    failure::{Code, Failure, Result, refuse},
    merge,
    plan::{Names, Plan, Traits, Unplanned},
    protocol::Outcome,
    sql::Sql,
};

const PLANS_MAX: usize = 2000;
const PLANNED_TOKENS_MAX: usize = 1000;
/// An INSERT without a list of columns goes by their order. DDL through a router waits this out.
pub const COLUMN_ORDER_AGE_MAX: Duration = Duration::from_millis(50);

fn age_max(plan: &Plan) -> Duration {
    let is_positional =
        plan.write.as_ref().and_then(|write| write.insert.as_ref()).is_some_and(|insert| insert.is_positional);
    if is_positional { COLUMN_ORDER_AGE_MAX } else { TABLE_AGE_MAX }
}

impl Session {
    pub(super) async fn plan(&mut self, sql: &Sql<'_>) -> Result<Rc<Plan>> {
        let is_kept = sql.len() <= PLANNED_TOKENS_MAX && self.temporary_tables.is_empty();
        let mut known = None;
        if is_kept {
            sql.write_shape(&mut self.shape);
            known = self.worker.plans.borrow().get(&self.shape).cloned();
        }
        let plan = match known.map(|plan| (age_max(&plan), now_us(), plan)) {
            Some((age, now_us, plan)) if plan.tables.iter().all(|table| table.is_younger(age, now_us)) => plan,
            stale => {
                let plan = Box::pin(self.plan_anew(sql, stale.map(|(.., plan)| plan))).await?;
                let mut plans = self.worker.plans.borrow_mut();
                if plans.len() == PLANS_MAX {
                    plans.clear();
                }
                plans.extend(is_kept.then(|| (self.shape.clone(), plan.clone())));
                plan
            }
        };
        if !plan.traits.calls.is_empty() {
            Box::pin(self.check_functions(&plan.traits)).await?;
        }
        Ok(plan)
    }

    async fn plan_anew(&self, sql: &Sql<'_>, stale: Option<Rc<Plan>>) -> Result<Rc<Plan>> {
        let (catalog, mut tables, mut age) = (&self.router().cluster.catalog, Vec::new(), TABLE_AGE_MAX);
        if let Some(plan) = stale {
            let mut is_same = true;
            for old in &plan.tables {
                let new = catalog.table(&self.view, &old.name, age_max(&plan)).await?;
                is_same &= new.is_some_and(|new| std::sync::Arc::ptr_eq(&new, old));
            }
            if is_same {
                return Ok(plan);
            }
        }
        loop {
            let names = Names {
                database: self.database(),
                is_owner: self.is_owner(),
                tables: &tables,
                temporary: &self.temporary_tables,
            };
            match Plan::new(sql, &names) {
                Ok(plan)
                    if age_max(&plan) >= age
                        || tables.iter().all(|table| table.is_younger(age_max(&plan), now_us())) =>
                {
                    return Ok(Rc::new(plan));
                }
                Err(Unplanned::Needs(name)) => {
                    let fix = "list it in `tables` or `everywhere` of the cluster";
                    let unlisted = || refuse(format_args!("`{name}` is a view, or no table of the cluster"), fix);
                    tables.push(catalog.table(&self.view, &name, age).await?.ok_or_else(unlisted)?);
                }
                // It may have been planned by columns that have just changed.
                Ok(_) | Err(Unplanned::Failure(_)) if age > Duration::ZERO && !tables.is_empty() => {
                    (tables, age) = (Vec::new(), Duration::ZERO)
                }
                Ok(plan) => return Ok(Rc::new(plan)),
                Err(Unplanned::Failure(failure)) => return Err(failure),
            }
        }
    }

    pub(super) async fn check_functions(&self, traits: &Traits) -> Result<()> {
        let defaults = self.router().cluster.catalog.defaults(&self.view).await?;
        match traits.calls.iter().find(|name| defaults.blind_functions.contains(name)) {
            Some(name) => Err(refuse(
                format_args!("the function `{name}` would see only one shard's rows"),
                "write out its query",
            )),
            None => Ok(()),
        }
    }

    pub(super) async fn use_rows(&mut self, sql: &Sql<'_>, bound: Option<&Bound>) -> Result<Outcome> {
        let plan = self.plan(sql).await?;
        if (plan.traits.asks_session || self.view.is_renamed)
            && let Some(text) = self.with_session_values(sql, &plan)
        {
            return self.run_instead(&text).await;
        }
        if plan.is_descriptive && self.view.is_renamed && plan.write.is_none() {
            return Box::pin(self.describe_renamed(sql)).await;
        }
        if let Some(write) = &plan.write {
            return Box::pin(self.write(sql, &plan, write, bound)).await;
        }
        let reach = self.reach(sql, &plan).await?;
        let link = match (reach.extent(), needs_first_shard(&plan)) {
            (Extent::Nowhere, false) if plan.tables.is_empty() => self.any_link().await?,
            (Extent::Nowhere, false) => self.shard_link(self.seats_by_use()[0]).await?,
            (Extent::Nowhere | Extent::One(0), true) => {
                Box::pin(self.bound_link(!plan.tables.is_empty() || plan.is_temporary)).await?
            }
            (Extent::One(shard), false) if self.router().cluster.settings.router.standby_reads => {
                match Box::pin(self.read_standby(sql, &plan, &reach, shard, bound)).await? {
                    Some(outcome) => return Ok(outcome),
                    None => self.shard_link(shard).await?,
                }
            }
            (Extent::One(shard), false) => self.shard_link(shard).await?,
            (_, true) => return Err(not_on_first_shard()),
            (Extent::Several, false) => {
                self.check_parameters_fit()?;
                return Box::pin(self.read_several(sql, &plan, &reach)).await;
            }
        };
        self.run_on(link, sql, &plan, bound, plan.traits.uses_insert_id).await
    }

    /// The first shard's, which has the session's temporary tables and named locks.
    pub(super) async fn bound_link(&mut self, uses_rows: bool) -> Result<usize> {
        let first = self.view.seats[0].clone();
        let link = if uses_rows { self.shard_link(0).await? } else { self.link(&first).await? };
        self.links[link].state.is_bound = true;
        Ok(link)
    }

    /// Runs a statement unchanged on one shard, and learns what it has done to the session.
    pub(super) async fn run_on(
        &mut self,
        link: usize,
        sql: &Sql<'_>,
        plan: &Plan,
        bound: Option<&Bound>,
        may_set_id: bool,
    ) -> Result<Outcome> {
        if may_set_id {
            Box::pin(self.give_insert_id(link)).await?;
        }
        let outcome = self.relay(link, sql.bytes, bound).await?;
        if may_set_id || plan.traits.counts_found_rows || !plan.traits.assigned.is_empty() {
            Box::pin(async {
                if plan.traits.counts_found_rows {
                    self.last.new_found_rows =
                        self.links[link].backend.query("SELECT FOUND_ROWS() LIMIT 1").await?.parse(0);
                }
                if may_set_id {
                    self.take_insert_id(link).await?;
                }
                self.learn_variables(link, sql, &plan.traits.assigned).await
            })
            .await?;
        }
        Ok(outcome)
    }

    pub(super) async fn give_insert_id(&mut self, link: usize) -> Result<()> {
        let (link, id) = (&mut self.links[link], self.last.insert_id);
        if link.state.insert_id != id {
            link.backend.run(format!("SET last_insert_id = {id}")).await?;
            link.state.insert_id = id;
        }
        Ok(())
    }

    pub(super) async fn take_insert_id(&mut self, link: usize) -> Result<()> {
        let id = self.links[link].backend.query("SELECT LAST_INSERT_ID() LIMIT 1").await?.parse(0).unwrap_or(0);
        (self.last.insert_id, self.links[link].state.insert_id) = (id, id);
        Ok(())
    }

    /// `None` if the primary must answer.
    async fn read_standby(
        &mut self,
        sql: &Sql<'_>,
        plan: &Plan,
        reach: &Reach<'_>,
        shard: usize,
        bound: Option<&Bound>,
    ) -> Result<Option<Outcome>> {
        let seat = self.view.seats[shard].clone();
        let is_plain = self.is_autocommitting()
            && !self.locks_tables
            && !plan.traits.locks_rows
            && plan.traits.assigned.is_empty();
        let Some((standby, numbers)) = seat.standby.as_ref().zip(reach.numbers.as_ref()).filter(|_| is_plain) else {
            return Ok(None);
        };
        seat.confirm(self.view.has_job).await?;
        if !seat.has_lease(now_us()) || !self.router().cluster.writes.have_reached(standby, numbers) {
            return Ok(None);
        }
        let Ok(link) = self.link(standby).await else { return Ok(None) };
        match self.run_on(link, sql, plan, bound, plan.traits.uses_insert_id).await {
            Err(Failure::Lost(_)) if self.client.captured.is_none() && self.client.rewind() => Ok(None),
            Err(failure) if failure.is(Code::UNKNOWN_TABLE) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn read_several(&mut self, sql: &Sql<'_>, plan: &Plan, reach: &Reach<'_>) -> Result<Outcome> {
        if plan.traits.reads_clock {
            self.stop_clock().await?;
        }
        if !plan.traits.assigned.is_empty() && plan.scatter.is_ok() {
            return Err(refuse("it sets variables from rows of several shards", "write `SET @name = (SELECT …)`"));
        }
        let (anchors, top) = match &plan.scatter {
            Ok(crate::plan::Scatter { anchors, top: Some(top) }) => (anchors, top),
            Ok(_) | Err(_) => return self.read_in_steps(sql, plan).await,
        };
        let shards = reach.shards(anchors, self.view.seats.len());
        let links = self.shard_links(&shards).await?;
        let mut parts = Vec::new();
        for (shard, link) in shards.into_iter().zip(links) {
            if plan.traits.uses_insert_id {
                self.give_insert_id(link).await?;
            }
            parts.push((link, reach.edits(sql, anchors, &self.view.seats[shard])));
        }
        merge::select(
            self,
            sql,
            merge::Source { top, anchor: &anchors[0], is_pinned: reach.is_pinned(&anchors[0]) },
            parts,
        )
        .await
    }
}

pub fn needs_first_shard(plan: &Plan) -> bool {
    plan.is_temporary || plan.traits.uses_named_locks
}

pub fn not_on_first_shard() -> Failure {
    refuse("temporary tables and named locks are on the first shard, and it needs rows of another", "use them apart")
}
