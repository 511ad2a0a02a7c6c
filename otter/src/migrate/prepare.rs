//! Makes the new table and has writes begin to reach it. Whatever could refuse the job later is tried here.

use cdc_change::TableName;
use cdc_mysql::Connection;
use cdc_program::{Fault, Recovery, Result};
use erosa::Watch;

use super::{
    Halt, Outcome, carried, fill, mirror, original,
    plan::Plan,
    run::Migration,
    shadow,
    spec::{Mode, Spec},
    state::{Names, State, Step},
    triggers::{self, NewTrigger},
};
use crate::{
    job::{Progress, crash_point, has_replicas},
    verify::{Definition, KEYS_MAX, Pair, Scope},
};

/// Below this, building indexes afterwards saves less than its statements cost.
const DEFERRING_ROWS_MIN: u64 = 10_000;

/// The state of a job of which nothing is done yet.
pub async fn begin(connection: &mut Connection, table: &TableName, spec: &Spec) -> Result<State> {
    let (old, names) = (original::read(connection, table).await?, Names::new(table, spec));
    let triggers = carried::read(connection, table).await?;
    carried::refuse_broken(&triggers, &old, &original::heirs(connection, &old, spec)?)?;
    original::refuse_site(connection, table).await?;
    original::refuse_read_only(connection).await?;
    for name in [&names.old, &names.moved] {
        if connection.has_table(name).await? {
            let error = format!("{name} is left from a migration of which there is no record");
            return Err(Fault::stop(
                error,
                "drop it and its triggers, once you are sure that it holds nothing you need",
            ));
        }
    }
    Ok(State {
        spec: spec.clone(),
        step: Step::Preparing,
        definition: original::printed(connection, table).await?.0,
        triggers,
        is_instant: false,
        may_be_instant: true,
        owns_destination: false,
        deferred: Vec::new(),
        bookmark: None,
        copied_through: None,
        progress: Progress { total_rows: original::size(connection, table).await?.rows, ..Progress::default() },
        pause: None,
        repaired_rows: 0,
        was_safe: false,
    })
}

/// The triggers that the new table needs from the switch on.
pub async fn later_triggers(pair: &mut Pair, plan: &Plan, names: &Names, state: &State) -> Result<Vec<NewTrigger>> {
    let mut triggers = carried::stand_ins(&state.triggers, &names.table, &plan.new.name);
    triggers.extend(fill::triggers(pair.target(), plan, names.result(&state.spec)).await?);
    Ok(triggers)
}

/// Refuses a plan that could not be carried out.
pub async fn examine(pair: &mut Pair, plan: &Plan, names: &Names, state: &State) -> Result<()> {
    shadow::refuse_unfit(plan)?;
    if state.spec.is_mirrored() {
        mirror::refuse_unfit(plan)?;
    }
    if let Some(trigger) = state.triggers.first().filter(|_| state.spec.to.is_some()) {
        let error =
            format!("{} has trigger `{}`, which may need tables that do not move with it", names.table, trigger.name);
        return Err(Fault::stop(error, "drop it, move the table, and create it there"));
    }
    let later = later_triggers(pair, plan, names, state).await?;
    if !state.triggers.iter().any(carried::Trigger::is_before_insert) {
        fill::refuse_spoilt_defaults(pair.target(), plan)?;
    }
    if state.spec.is_audited() {
        return Ok(());
    }
    triggers::try_out(pair.target(), &plan.new.name, &later).await
}

/// Whether the table that `--to` names is there, and may be used as it is.
pub async fn may_adopt(pair: &mut Pair, names: &Names, spec: &Spec) -> Result<bool> {
    let is_same_server = pair.source.server.fingerprint.clone() == pair.target().server.fingerprint;
    let is_folded =
        pair.source.server.lower_case_names && names.new.to_string().to_lowercase() == names.table.to_string();
    if is_same_server && (names.new == names.table || is_folded) {
        return Err(Fault::reconfigure(
            "--to names the table itself",
            "name another server, or another database in the URL's path",
        ));
    }
    original::refuse_read_only(pair.target()).await?;
    let exists = pair.target().has_table(&names.new).await?;
    if exists && spec.mode == Mode::Chase {
        let error = format!("{} has a table {} already", pair.target().url, names.new);
        return Err(Fault::stop(error, "drop it, or choose another name with --to-table"));
    }
    Ok(exists)
}

/// An audit deletes the rows that the old table lacks, which must not happen to a table that was named by mistake.
async fn refuse_stranger(pair: &mut Pair, plan: &Plan) -> Result<()> {
    let (name, keys) =
        (&plan.new.name, plan.target().keys(pair.target(), Scope::default(), &format!("LIMIT {KEYS_MAX}")).await?);
    let known = plan.source().keys(&mut pair.source, Scope::keys(&keys), "").await?;
    if keys.len() > 2 * known.len() + 10 {
        return Err(Fault::stop(
            format!("{name} holds mostly rows that {} lacks", plan.old.name),
            "empty it, or correct --to",
        ));
    }
    let has_triggers = triggers::listed(pair.target(), name).await?.iter().any(|(name, _)| !triggers::is_otters(name));
    if has_triggers || plan.new.index_on(&plan.new_key()).is_none_or(|index| !index.unique) {
        let error = format!("{name} has triggers that the back-fill would fire, or lacks the old table's key");
        return Err(Fault::stop(error, "give it that key, and create its triggers after the switch"));
    }
    Ok(())
}

impl Migration<'_> {
    pub async fn prepare(&mut self) -> Outcome<()> {
        crash_point("preparing");
        let step = self.make_ready().await.map_err(|halt| match halt {
            Halt::Fault(fault) if fault.recovery != Recovery::Retry => Halt::Doomed(fault),
            halt => halt,
        })?;
        Ok(self.enter(step).await?)
    }

    async fn make_ready(&mut self) -> Outcome<Step> {
        self.remove_work().await?;
        let (spec, new) = (self.state.spec.clone(), self.names.new.clone());
        let old = original::read(&mut self.pair.source, &self.names.table).await?;
        if spec.to.is_none()
            && shadow::create_like(&mut self.pair.source, &old, &new, &spec, self.state.may_be_instant).await?
        {
            self.state.is_instant = true;
            return Ok(Step::Verifying);
        }
        original::refuse_unfit(&mut self.pair.source, &old, &spec).await?;
        if spec.to.is_none() {
            shadow::alter(&mut self.pair.source, &old, &new, &spec).await?;
        } else if !may_adopt(&mut self.pair, &self.names, &spec).await? {
            self.state.owns_destination = true;
            self.save().await?;
            shadow::create_elsewhere(self.pair.target(), &old, &new, &spec).await?;
        }
        crash_point("table-made");
        let plan = self.plan().await?;
        examine(&mut self.pair, &plan, &self.names, self.state).await?;

        if spec.is_mirrored() {
            self.pair.source.execute(mirror::doubts_table(&plan, &self.names.doubts)).await?;
            self.add_triggers(&mirror::triggers(&plan, &self.names)).await?;
        } else {
            if spec.is_audited() {
                refuse_stranger(&mut self.pair, &plan).await?;
                // The application may know only the old columns, and it writes there from now on.
                self.arm(&plan).await?;
                self.state.owns_destination = false;
            } else {
                self.arrange_indexes(&plan).await?;
            }
            let watch = Watch::open(&self.pair.source.url, &old.name, &old.table, None).await?;
            self.state.bookmark = Some(watch.bookmark().clone());
        }
        if spec.to.is_some() && !spec.is_audited() {
            let moved = format!(
                "CREATE TABLE {} (moved BOOL PRIMARY KEY) ENGINE = InnoDB",
                cdc_mysql::quote_table(&self.names.moved)
            );
            self.pair.source.execute(moved).await?;
            self.add_triggers(&mirror::guards(&plan, &self.names)).await?;
        }
        crash_point("prepared");
        Ok(Step::Copying)
    }

    /// A replica builds an index as one statement, and lags for as long as that takes.
    async fn arrange_indexes(&mut self, plan: &Plan) -> Result<()> {
        let (target, Definition { name, .. }) = (self.pair.target(), &plan.new);
        shadow::add_helper(target, plan).await?;
        let defers = self.state.progress.total_rows >= DEFERRING_ROWS_MIN
            && self.pace.limits.replicas.is_empty()
            && !has_replicas(target).await;
        self.state.deferred = if defers { shadow::deferrable(target, plan) } else { Vec::new() };
        shadow::drop_indexes(target, name, &self.state.deferred).await
    }

    pub async fn arm(&mut self, plan: &Plan) -> Result<()> {
        let later = later_triggers(&mut self.pair, plan, &self.names, self.state).await?;
        let in_use = match &self.state.spec {
            spec if spec.is_mirrored() => vec![&plan.old.name, &plan.new.name],
            spec if spec.is_audited() => vec![&plan.new.name],
            _ => Vec::new(),
        };
        triggers::create_missing(self.target(), &plan.new.name, &in_use, &later).await
    }

    async fn add_triggers(&mut self, ours: &[NewTrigger]) -> Result<()> {
        let table = &self.names.table;
        triggers::create_missing((&mut self.pair.source, &mut self.locker), table, &[table], ours).await
    }
}
