//! Removes what a migration made. Every statement here can be repeated after a crash.

use cdc_change::TableName;
use cdc_mysql::{Connection, quote_table};
use cdc_program::{Fault, Result};

use super::{
    carried, original,
    run::Migration,
    shadow::{HELPER_INDEX, drop_table},
    state::{Names, State, Step},
    switch::is_sentry,
    triggers,
};
use crate::job::{crash_point, unlock};

/// Whether a job that has switched is about a table that has since been replaced or altered again.
pub async fn is_outdated(connection: &mut Connection, table: &TableName, state: &State) -> Result<bool> {
    if state.step != Step::Switched {
        return Ok(false);
    }
    let names = Names::new(table, &state.spec);
    if state.spec.to.is_some() && !state.spec.is_audited() {
        return Ok(!connection.has_table(&names.moved).await?);
    }
    let is_same =
        connection.has_table(table).await? && original::printed(connection, table).await?.0 == state.definition;
    let has_triggers = triggers::listed(connection, table).await?.iter().any(|(name, _)| triggers::is_otters(name));
    Ok(!is_same && !has_triggers && !connection.has_table(&names.old).await?)
}

impl Migration<'_> {
    /// What had to wait until the new table was in place.
    pub async fn tidy(&mut self) -> Result<()> {
        if self.state.step != Step::Tidying {
            return Ok(());
        }
        carried::restore(&mut self.pair.source, &mut self.locker, &self.state.triggers, &self.names).await?;
        let result = self.names.result(&self.state.spec).clone();
        let (target, locker) = self.target();
        if target
            .table(&result)
            .await?
            .is_some_and(|table| table.indexes.iter().any(|index| index.name == HELPER_INDEX))
        {
            locker.lock(target, &[&result]).await?;
            let outcome = target.execute(format!("ALTER TABLE {} DROP KEY {HELPER_INDEX}", quote_table(&result))).await;
            unlock(target).await.and(outcome)?;
        }
        if self.state.spec.to.is_none() {
            // With these, the old table could not be put back.
            triggers::drop_otters(&mut self.pair.source, &mut self.locker, &self.names.old).await?;
            self.state.definition = original::printed(&mut self.pair.source, &result).await?.0;
        }
        self.enter(Step::Switched).await
    }

    /// Before the switch. The triggers go first, as clients would fail without the tables that those use.
    pub async fn remove_work(&mut self) -> Result<()> {
        let (source, names) = (&mut self.pair.source, &self.names);
        triggers::drop_otters(source, &mut self.locker, &names.table).await?;
        crash_point("triggers-dropped");
        drop_table(source, &names.doubts).await?;
        drop_table(source, &names.moved).await?;
        if is_sentry(source, &names.old).await? {
            drop_table(source, &names.old).await?;
        }
        if self.state.spec.to.is_some() && self.pair.remote.is_none() {
            return Ok(());
        }
        let (new, is_ours) = (names.new.clone(), self.state.spec.to.is_none() || self.state.owns_destination);
        let is_armed = self.state.spec.is_audited();
        match self.target() {
            (target, _) if is_ours => drop_table(target, &new).await,
            (target, locker) if is_armed => triggers::drop_otters(target, locker, &new).await,
            _ => Ok(()),
        }
    }

    /// Returns what to tell the user, as does `finish`.
    pub async fn cancel(&mut self) -> Result<String> {
        let table = self.names.table.clone();
        if self.state.is_switched() {
            self.record.ask(&mut self.pair.source, None).await?;
            let fix = "run `otter migrate finish`; to go back, migrate it again";
            return Err(Fault::stop(
                format!("{table} has switched already, and clients may have written to the new table"),
                fix,
            ));
        }
        self.enter(Step::Cancelling).await?;
        self.remove_work().await?;
        self.record.remove(&mut self.pair.source).await?;
        let is_left = self.state.spec.is_audited() && !self.state.owns_destination;
        let note = if is_left {
            format!("; {} stays, as your application may write to it", self.names.new)
        } else {
            String::new()
        };
        Ok(format!("the migration of {table} is cancelled{note}"))
    }

    pub async fn finish(&mut self, is_forced: bool) -> Result<String> {
        let table = self.names.table.clone();
        if !self.state.is_switched() {
            return Err(Fault::stop(
                format!("{table} has not switched yet"),
                "run `otter migrate switch` or `otter migrate cancel`",
            ));
        }
        self.tidy().await?;
        let (result, is_moved) = (self.names.result(&self.state.spec).clone(), self.state.spec.to.is_some());
        let old = if is_moved { table.clone() } else { self.names.old.clone() };
        if self.pair.source.has_table(&old).await? && !is_forced {
            self.refuse_loss(&old, &result).await?;
        }
        let (target, locker) = self.target();
        triggers::drop_otters(target, locker, &result).await?;
        crash_point("triggers-dropped");
        for name in [&old, &self.names.doubts, &self.names.moved] {
            drop_table(&mut self.pair.source, name).await?;
        }
        crash_point("old-dropped");
        self.record.remove(&mut self.pair.source).await?;
        Ok(format!("the migration of {table} is finished{}", self.note_on_replaced().await?))
    }
}
