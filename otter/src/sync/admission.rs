//! Whether a table on the target may become a copy. Otter never removes rows that it did not write, unless told to.
//!
//! A table that already equals the source's is adopted as it is. The comparison is made at an unknown place between
//! the plan and a barrier taken after it, so it holds if no change to the table lies between those two.

use cdc_change::{Pattern, TableName};
use cdc_config::{Config, Hop};
use cdc_ddl::Table;
use cdc_link::BrokerClient;
use cdc_mysql::Connection;
use cdc_program::{Fault, Recovery, Result};

use super::{
    session::Session,
    sites::Standing,
    state::{Claim, Phase, TableState, json},
};
use crate::{
    apply::Failure,
    target::{cascading_keys, marks},
    verify::are_equal,
};

const NAMES_SHOWN_MAX: usize = 20;

/// Whether a column of this table is left out, by erosa or by the sync.
pub fn exclusion<'a>(
    config: &'a Config,
    sync: &'a Hop,
    table: &'a TableName,
) -> impl Fn(&str) -> bool + std::marker::Sync + 'a {
    move |column| sync.exclude_columns.covers(table, column) || config.excludes(&sync.from, table, column)
}

pub async fn has_rows(connection: &mut Connection, name: &TableName) -> Result<bool> {
    Ok(connection.has_table(name).await? && connection.has_rows(name).await?)
}

/// The links that have a claim on a table of this server, apart from `except` and those of reshards.
pub async fn writers_of(connection: &mut Connection, target: &TableName, except: &str) -> Result<Vec<String>> {
    let has_claim = |(link, entry): &(String, String)| {
        let claims = |table: TableState| table.target == *target && table.claim != Claim::None;
        !cdc_shard::is_housekeeping(link) && serde_json::from_str(entry).is_ok_and(claims)
    };
    Ok(marks::entries_with(connection, &json(target), except)
        .await?
        .into_iter()
        .filter(has_claim)
        .map(|(link, _)| link)
        .collect())
}

pub fn holds_other_rows(targets: &[TableName], sync: &str) -> Fault {
    let names: Vec<_> = targets.iter().take(NAMES_SHOWN_MAX).map(TableName::to_string).collect();
    let more =
        if targets.len() > names.len() { format!(" and {} more", targets.len() - names.len()) } else { String::new() };
    Fault::stop(
        format!("the target already holds other rows in {}{more}", names.join(", ")),
        format!(
            "set `overwrite = true` in [syncs.{sync}] and restart otter to replace them; or empty or drop them there"
        ),
    )
}

pub fn covers_nothing(pattern: &Pattern) -> Fault {
    let fix = "unless its tables are yet to be created, check its spelling and case, and that the source's account may read them";
    Fault::stop(format!("`{pattern}` covers no table of the source"), fix)
}

/// A cascade leaves no trace in the binlog, so the target must run it, and for that it needs the parent's changes.
pub fn check_parents(name: &TableName, source: &Table, config: &Config, sync: &Hop) -> Result<()> {
    let captured = config.capture(&sync.from)?;
    let is_synced = |parent| sync.tables.covers(parent) && captured.covers(parent);
    let Some(key) = cascading_keys(source).find(|key| !is_synced(&key.parent)) else { return Ok(()) };
    Err(unsynced_parent(name, &key.parent))
}

pub fn unsynced_parent(name: &TableName, parent: &TableName) -> Fault {
    Fault::stop(
        format!("changes to {parent} cascade to {name}, and the sync does not have {parent}"),
        format!("add {parent} to the source's `capture` and the sync's `tables`, and restart erosa and otter"),
    )
}

impl Session<'_> {
    /// Whether the target's table is in use for another source table of this sync.
    pub(super) fn is_shared_now(&self, name: &TableName) -> bool {
        let target = self.sync.rename.table(name);
        let shares = |other: &TableName, table: &TableState| {
            other != name && table.target == target && table.claim != Claim::None
        };
        self.sync.rename.merges(name) && !self.state.names(shares).is_empty()
    }

    /// Refuses a target that another sync writes to. Of two that save their claims and then ask, one at least is refused.
    pub(super) async fn check_sole_writer(&mut self, target: &TableName) -> Result<()> {
        for other in writers_of(&mut self.connection, target, &self.sync.name).await? {
            let mut hops = self.config.syncs.keys().flat_map(|name| self.config.hops(name)).flatten();
            if hops.any(|hop| hop.name == other) || !self.sync.overwrite {
                let remedy =
                    if self.sync.sites.is_empty() { "give one of them a `rename`" } else { "sync other tables" };
                return Err(Fault::stop(
                    format!("sync `{other}` writes to {target} too, and each would replace the other's rows"),
                    format!(
                        "{remedy}; or, if `{other}` is gone for good, run `DELETE FROM _otter.state WHERE link = '{other}'` on the target"
                    ),
                ));
            }
        }
        Ok(())
    }

    /// Takes tables out of the sync, unless they cascade to one that stays.
    pub(super) fn leave_out(&mut self, is_gone: impl Fn(&TableName, &TableState) -> bool) -> Result<()> {
        for parent in self.state.names(&is_gone) {
            let target = &self.state.table(&parent).expect("it was just listed").target;
            let is_orphan = |name: &TableName, table: &TableState| {
                !is_gone(name, table) && self.cascades.of(&table.target).any(|key| key.parent == *target)
            };
            if self.cascades.to_children_of(target).next().is_some()
                && let Some(child) = self.state.names(is_orphan).first()
            {
                return Err(unsynced_parent(child, &parent));
            }
        }
        self.state.forget(is_gone);
        Ok(())
    }

    /// Checks all the planned tables at once, so that nothing is written if any is in the way.
    pub(super) async fn admit(&mut self, planned: &[TableName], source_server: &str) -> Result<()> {
        let (mut adopted, mut refused, mut source) = (Vec::new(), Vec::new(), None);
        let mut compared = Vec::new();
        let mut targets = std::collections::BTreeSet::new();
        // A reshard has looked at its targets itself.
        for name in planned.iter().filter(|_| !self.sync.is_move) {
            let target = self.sync.rename.table(name);
            if source_server == self.connection.server.fingerprint && self.sync.tables.covers(&target) {
                let error = format!("the target is the source itself, so {target} would be copied onto itself");
                return Err(Fault::reconfigure(
                    error,
                    "correct the target's `url`, or `rename` the tables to outside of `tables`",
                ));
            }
            if !targets.insert(target.clone()) && !self.sync.rename.merges(name) {
                return Err(Fault::reconfigure(
                    format!("two tables would become {target}"),
                    "give both a rule in `rename`",
                ));
            }
            let is_claimed = self.state.table(name).is_some_and(|table| table.claim != Claim::None);
            if is_claimed
                || self.sync.overwrite
                || self.is_shared_now(name)
                || !has_rows(&mut self.connection, &target).await?
            {
                continue;
            }
            // A write at a site that the comparison misses must not pass unseen.
            self.tell_standing(name, Some(Standing::Doomed)).await?;
            compared.push(name);
            match self.equals_source(name, &mut source, &adopted).await {
                Ok(true) => self.check_sole_writer(&target).await.map(|()| adopted.push(name.clone()))?,
                Err(fault) if fault.recovery == Recovery::Retry && source.is_some() => return Err(fault),
                Ok(false) | Err(_) => refused.push(target),
            }
        }
        if !refused.is_empty() {
            for name in compared {
                self.tell_standing(name, None).await?;
            }
            return Err(holds_other_rows(&refused, self.name));
        }
        if !adopted.is_empty() {
            let since = BrokerClient::new(self.config, &self.sync.from).barrier(fastrand::u64(..)).await?.offset;
            for name in adopted {
                let target = self.sync.rename.table(&name);
                self.state.set(&name, Some(TableState { target, phase: Phase::Live { since }, claim: Claim::Rows }));
            }
        }
        Ok(())
    }

    async fn equals_source(
        &mut self,
        name: &TableName,
        source: &mut Option<Connection>,
        adopted: &[TableName],
    ) -> Result<bool> {
        if source.is_none() {
            *source = Some(crate::target::connect_to_primary(&self.config.server(&self.sync.from)?.urls).await?);
        }
        let (source, target) = (source.as_mut().expect("it was just opened"), self.sync.rename.table(name));
        let (Some(ours), Some(theirs)) = (source.table(name).await?, self.connection.table(&target).await?) else {
            return Ok(false);
        };
        // While a parent is being copied, its cascades do not run.
        let has_parents = cascading_keys(&ours)
            .all(|key| key.parent == *name || adopted.contains(&key.parent) || self.state.is_live(&key.parent));
        if !has_parents || self.sync.rename.merges(name) || self.lacks_cascade(&ours, &theirs).is_some() {
            return Ok(false);
        }
        let is_excluded = exclusion(self.config, self.sync, name);
        let columns: Vec<_> = ours.columns.iter().filter(|column| !is_excluded(&column.name)).collect();
        are_equal((source, name), (&mut self.connection, &target), &columns).await
    }

    /// A cascading foreign key of the source's table that the target's does not have.
    pub(super) fn lacks_cascade(&self, source: &Table, target: &Table) -> Option<String> {
        let shape = |key: &cdc_ddl::ForeignKey| {
            (key.columns.clone(), key.parent_columns.clone(), key.acts_on_delete, key.acts_on_update)
        };
        let is_there = |key: &&cdc_ddl::ForeignKey| {
            cascading_keys(target)
                .any(|there| there.parent == self.sync.rename.table(&key.parent) && shape(there) == shape(key))
        };
        cascading_keys(source).find(|key| !is_there(key)).map(|key| key.name.clone())
    }

    /// The source changed an adopted table while it was being compared, so the comparison says nothing.
    pub(super) async fn give_up_adoption(&mut self, name: &TableName) -> Failure {
        // Only this is saved, and only once no lane holds a mark.
        let forget = async {
            self.lanes.abandon();
            self.state = super::state::State::read(self.marks.load_state(&mut self.connection).await?)?;
            self.state.set(
                name,
                Some(TableState { target: self.sync.rename.table(name), phase: Phase::Wanted, claim: Claim::None }),
            );
            self.save(None, Vec::new()).await
        };
        forget.await.err().unwrap_or_else(|| {
            Fault::retry(format!("{name} changed while it was compared with the target's"), "none").into()
        })
    }
}
