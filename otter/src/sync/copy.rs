//! The steps of a snapshot, other than its rows.
//!
//! Each step can be repeated, since its DDL commits by itself before the step's mark does. The claim on a table is
//! saved before anything is done to it. A fault ends the session, and with its connection the lock for DDL.

use cdc_change::{Cursor, SnapshotStep, TableName};
use cdc_ddl::Statement;
use cdc_mysql::{quote, quote_table};
use cdc_program::{Fault, Result};

use super::{
    admission,
    session::Session,
    state::{Claim, Phase, TableState},
};
use crate::{
    apply::Failure,
    counted,
    target::ddl::{self, rewrite},
};

impl Session<'_> {
    pub(super) async fn copy(&mut self, step: SnapshotStep<'_>, end: Cursor) -> Result<(), Failure> {
        match step {
            SnapshotStep::Plan { server, databases, tables } => self.plan(&server, &databases, &tables).await?,
            SnapshotStep::TableBegin { table, create } => {
                self.begin_table(&table, &create).await.map_err(|failure| about(failure, &table))?
            }
            SnapshotStep::TableEnd { table } => self.end_table(&table).await.map_err(|fault| fault.about(&table))?,
            SnapshotStep::End => self.state.link.snapshot = None,
            SnapshotStep::Failed { error, fix } => {
                // The next run asks for another, of the tables that are still missing.
                (self.state.link.snapshot, self.state.link.needs_listing) = (None, true);
                self.save(Some(end), Vec::new()).await?;
                return Err(Fault::stop(error, format!("{fix}; then run `otter resume {}`", self.name)).into());
            }
            SnapshotStep::Rows(_) => unreachable!("these go with rows"),
        }
        self.commit(end, Vec::new()).await
    }

    async fn plan(&mut self, server: &str, databases: &[(String, String)], tables: &[TableName]) -> Result<()> {
        let planned: std::collections::BTreeSet<_> = tables.iter().collect();
        let excepted: std::collections::BTreeSet<_> =
            self.state.link.snapshot.iter().flat_map(|request| request.except.clone()).collect();
        for name in
            self.state.names(|name, table| !table.is_live() && !planned.contains(name) && !excepted.contains(name))
        {
            tracing::warn!(
                "sync `{}`: the source no longer has {name}; any copy of it stays on the target as it is",
                self.name
            );
            self.state.set(&name, None);
        }
        for pattern in self
            .sync
            .tables
            .0
            .iter()
            .filter(|pattern| !planned.iter().copied().chain(&excepted).any(|name| pattern.covers(name)))
        {
            tracing::warn!("sync `{}`: {}", self.name, admission::covers_nothing(pattern));
        }
        tables.iter().for_each(|name| self.state.want(name, self.sync.rename.table(name)));
        self.admit(tables, server).await?;
        self.state.link.has_planned = true;

        self.marks.lock(&mut self.connection).await?;
        for (name, create) in databases {
            let homes = tables
                .iter()
                .filter(|table| table.database == *name)
                .map(|table| self.sync.rename.table(table).database);
            let mut homes: std::collections::BTreeSet<_> = homes.collect();
            if homes.is_empty() {
                homes.insert(self.sync.rename.database(name));
            }
            for home in homes {
                let is_counterpart = home == self.sync.rename.database(name);
                let create = create.replacen(&quote(name), &quote(&home), 1);
                ddl::provide_database(&mut self.connection, &home, &create, is_counterpart).await?;
            }
        }
        ddl::unlock(&mut self.connection).await?;
        tracing::info!("sync `{}`: copying {}", self.name, counted(self.state.unfinished(), "table"));
        Ok(())
    }

    async fn begin_table(&mut self, name: &TableName, create: &[u8]) -> Result<(), Failure> {
        if self.state.is_live(name) {
            return Ok(());
        }
        let (target, source) = (self.sync.rename.table(name), self.connection.parse_table(name, create)?);
        admission::check_parents(name, &source, self.config, self.sync)?;
        let merges = self.sync.rename.merges(name);
        if merges && source.schema(name).key.is_empty() {
            return Err(Fault::stop(
                "it has no key, so its rows cannot be told from those of the other tables in its target",
                "give it a target of its own",
            )
            .into());
        }

        self.marks.lock(&mut self.connection).await?;
        let existing = self.connection.table(&target).await?;
        let state = self.state.table(name).cloned().unwrap_or(TableState {
            target: target.clone(),
            phase: Phase::Wanted,
            claim: Claim::None,
        });
        if merges && state.claim != Claim::None && state.phase == Phase::Wanted {
            self.empty_for_all(name, &state)?;
        }
        let is_shared_now = self.is_shared_now(name);
        let is_excluded = admission::exclusion(self.config, self.sync, name);
        let lacks_columns = |there: &cdc_ddl::Table| {
            source.columns.iter().any(|column| !is_excluded(&column.name) && there.column(&column.name).is_none())
        };
        let claim = match &existing {
            None => Claim::Table,
            Some(_) if is_shared_now => Claim::Rows,
            Some(there) if self.sync.overwrite && lacks_columns(there) => Claim::Table,
            Some(_) if state.claim != Claim::None => state.claim,
            Some(_) if self.sync.overwrite || !admission::has_rows(&mut self.connection, &target).await? => Claim::Rows,
            Some(_) => return Err(admission::holds_other_rows(&[target], self.name).into()),
        };
        if let Some(key) =
            existing.as_ref().filter(|_| claim == Claim::Rows).and_then(|there| self.lacks_cascade(&source, there))
        {
            let error =
                format!("the target's table lacks foreign key `{key}`, whose cascades the binlog does not hold");
            return Err(Fault::stop(error, "add it there as the source has it, or drop the table there").into());
        }
        if claim != state.claim && !is_shared_now {
            self.state.set(name, Some(TableState { claim, ..state.clone() }));
            self.save(None, Vec::new()).await?;
        }
        if let Err(fault) = self.check_sole_writer(&target).await {
            self.state.set(name, Some(state));
            self.save(None, Vec::new()).await?;
            return Err(fault.into());
        }

        let mut indexes = Vec::new();
        if claim == Claim::Table {
            let session = self.connection.server.session(&name.database);
            let mut create = create.to_vec();
            // An index that is built after the load is sorted once, not filled row by row.
            if let Some(text) = str::from_utf8(&create).ok().filter(|_| !merges && !self.small_tables.contains(name)) {
                let bare;
                (bare, indexes) = cdc_ddl::defer_indexes(text, &session);
                create = bare.into_bytes();
            }
            if let Statement::Ddl(parsed) = cdc_ddl::parse(&create, &session) {
                create = rewrite(&create, &parsed, &self.sync.rename);
            }
            let (database, table) = (quote(&target.database), quote_table(&target));
            ddl::ensure_database(&mut self.connection, &target.database).await?;
            let drop = if existing.is_some() { format!("; DROP TABLE {table}") } else { String::new() };
            self.connection.execute(format!("USE {database}{drop}")).await?;
            ddl::run_printed(&mut self.connection, &create).await?;
            ddl::make_transactional(&mut self.connection, &target).await?;
        } else if !is_shared_now && !source.sequence && admission::has_rows(&mut self.connection, &target).await? {
            let is_versioned = existing.is_some_and(|there| there.system_versioned);
            let empty = if is_versioned { "DELETE FROM" } else { "TRUNCATE TABLE" };
            self.connection.execute(format!("{empty} {}", quote_table(&target))).await?;
        }
        ddl::unlock(&mut self.connection).await?;
        self.note_changed(vec![target.clone()]).await?;
        self.state.set(name, Some(TableState { target, phase: Phase::Copying { indexes }, claim }));
        Ok(())
    }

    /// One table's rows cannot be taken out of a shared target, so it is emptied only if all of its tables are to be
    /// copied again. The others then have no rows in it.
    fn empty_for_all(&mut self, name: &TableName, state: &TableState) -> Result<()> {
        for other in self.state.names(|other, table| other != name && table.target == state.target) {
            if self.state.table(&other).is_some_and(|table| table.phase != Phase::Wanted) {
                let error = format!("it must be copied again, and its rows cannot be told from those of {other}");
                return Err(Fault::stop(error, format!("copy both again with `otter recopy {}`", self.name)));
            }
            self.state.set(&other, Some(TableState { claim: Claim::None, ..state.clone() }));
        }
        Ok(())
    }

    async fn end_table(&mut self, name: &TableName) -> Result<()> {
        let Some(TableState { target, phase: Phase::Copying { indexes }, claim }) = self.state.table(name).cloned()
        else {
            return Ok(());
        };
        // A foreign key that was added during the copy can put a child before its parent, whose cascades it then misses.
        let is_awaited = |parent: &TableName| {
            !self.state.names(|_, table| table.target == *parent && table.phase == Phase::Wanted).is_empty()
        };
        if self.cascades.of(&target).any(|key| is_awaited(&key.parent)) {
            self.state.want(name, target);
            return Ok(());
        }
        if !indexes.is_empty() {
            self.marks.lock(&mut self.connection).await?;
            // One statement adds all of them or none.
            if self.connection.table(&target).await?.is_some_and(|table| table.indexes.iter().all(|index| index.unique))
            {
                let additions: Vec<_> = indexes.iter().map(|index| format!("ADD {index}")).collect();
                ddl::run_printed(
                    &mut self.connection,
                    format!("ALTER TABLE {} {}", quote_table(&target), additions.join(", ")).as_bytes(),
                )
                .await?;
            }
            ddl::unlock(&mut self.connection).await?;
        }
        self.state.set(name, Some(TableState { target, phase: Phase::Live { since: 0 }, claim }));
        if self.state.unfinished() == 0 {
            tracing::info!("sync `{}`: every table is copied", self.name);
        }
        Ok(())
    }

    /// Forgets what was worked out for these tables of the target, and for those with foreign keys.
    pub(super) async fn note_changed(&mut self, mut targets: Vec<TableName>) -> Result<()> {
        targets.extend(self.cascades.refresh(&mut self.connection, targets.clone()).await?);
        self.targets.forget(&targets);
        Ok(())
    }
}

fn about(failure: Failure, table: &TableName) -> Failure {
    Failure { fault: failure.fault.about(table), ..failure }
}
