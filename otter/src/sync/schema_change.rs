//! What the source's DDL does to the target, exactly once.
//!
//! DDL commits by itself, so it cannot share a transaction with its mark. Otter first saves a fingerprint of the
//! statement's tables. If it finds that note after a crash, the statement has run if and only if the fingerprint is
//! now another; one that leaves the fingerprint alone is harmless to repeat.
//!
//! A statement that needs rows or a definition which the target lacks is not run. Its tables are copied instead.

use std::time::{Duration, Instant};

use cdc_change::{Cursor, Ddl, DdlEffect, TableName};
use cdc_ddl::Statement;
use cdc_mysql::{logged_session, quote, quote_table, quote_text};
use cdc_program::{Fault, Recovery, Result};

use super::{
    Note, admission,
    session::Session,
    state::{Claim, Phase, TableState},
};
use crate::{
    apply::Failure,
    target::{
        cascading_keys,
        ddl::{DdlConnection, rewrite},
    },
};

const SHOWN_CHARS_MAX: usize = 200;
const LONG_ALTER: Duration = Duration::from_secs(10);
const ONLINE_REFUSALS_MAX: u32 = 4;
const SHARED_ALTERS_MAX: usize = 20;

struct Change<'a> {
    ddl: &'a Ddl,
    /// `None` for the DELETE that a server logs when it empties a MEMORY table.
    parsed: Option<cdc_ddl::Ddl>,
    offset: u64,
    connection: DdlConnection,
    /// In this session or an earlier one.
    may_have_run: bool,
}

impl Session<'_> {
    pub(super) async fn change_schema(&mut self, ddl: &Ddl, offset: u64, end: Cursor) -> Result<(), Failure> {
        let parsed = match cdc_ddl::parse(&ddl.sql, &logged_session(&ddl.database, &ddl.settings)) {
            Statement::Ddl(parsed) => Some(parsed),
            _ => None,
        };
        let mut connection = DdlConnection::open(&self.connection.url, &self.marks).await?;
        if self.marks.carries_notes {
            // The table's users wait behind DDL that waits.
            connection.0.execute("SET lock_wait_timeout = 1").await?;
            self.save(None, vec![Note::RunsEvent { end }.statement(&self.marks)]).await?;
        }
        let mut change = Change { ddl, parsed, offset, connection, may_have_run: self.state.link.ddl.is_some() };
        let shown = shown(ddl);
        let decided = self.decide(&mut change).await;
        // A server that still answers has refused, so the statement has not run.
        if decided.is_err()
            && self.marks.carries_notes
            && change.connection.0.execute("DO 0").await.is_ok()
            && !change.may_have_run
        {
            self.state.link.ddl = None;
            self.save(None, Vec::new()).await?;
        }
        decided.map_err(|failure| Failure { fault: failure.fault.about(format_args!("`{shown}`")), ..failure })?;
        self.note_changed(ddl.effect.tables().into_iter().map(|name| self.sync.rename.table(name)).collect()).await?;
        self.state.link.ddl = None;
        self.commit(end, Vec::new()).await?;
        change.connection.close().await;
        Ok(())
    }

    async fn decide(&mut self, change: &mut Change<'_>) -> Result<(), Failure> {
        let effect = &change.ddl.effect;
        let touched = match effect {
            DdlEffect::DropDatabase(database) => self.state.names(|name, _| name.database == *database),
            _ => effect.tables().into_iter().filter(|name| self.sync.tables.covers(name)).cloned().collect(),
        };
        if let Some(name) = touched.iter().find(|name| matches!(self.state.table(name), Some(TableState { phase: Phase::Live { since }, .. }) if change.offset < *since)) {
            return Err(self.give_up_adoption(name).await);
        }
        if change.parsed.as_ref().is_none_or(|parsed| parsed.discards_rows) || moves(effect).len() > 1 {
            self.guard_rows(&touched, change.parsed.as_ref().is_none_or(|parsed| parsed.discards_rows))?;
        }
        if let Some(parsed) = change.parsed.as_ref().filter(|_| self.marks.carries_notes)
            && self.admit_ddl(change.ddl, parsed, change.offset).await?
        {
            touched.iter().for_each(|name| self.replace(name));
            return Ok(());
        }
        let mut read = change.parsed.iter().flat_map(|parsed| &parsed.names).map(|(_, name)| name);
        let mut needs_copy = read.any(|name| self.state.table(name).is_some_and(|table| !table.is_live()));
        if let DdlEffect::AlterTable { table, .. } = effect {
            let there = change.connection.0.table(&self.sync.rename.table(table)).await?;
            let numbers_rows =
                change.parsed.as_ref().zip(there).is_some_and(|(parsed, there)| parsed.numbers_rows(&there));
            needs_copy |= numbers_rows || fills_by_chance(change.ddl);
        }

        match effect {
            DdlEffect::CreateDatabase(name) | DdlEffect::AlterDatabase(name) => {
                let exists = change.connection.0.create_database_sql(&self.sync.rename.database(name)).await?.is_some();
                if exists == matches!(effect, DdlEffect::AlterDatabase(_)) {
                    self.run(change).await?;
                }
            }
            DdlEffect::DropDatabase(name) => {
                self.drop_tables(&touched, change).await?;
                let (target, connection) = (self.sync.rename.database(name), &mut change.connection.0);
                // Whatever else is in it is not this sync's to drop.
                let others = [("tables", "table"), ("routines", "routine"), ("events", "event")].map(|(view, kind)| {
                    format!("SELECT 1 FROM information_schema.{view} WHERE {kind}_schema = {}", quote_text(&target))
                });
                let others = others.join(" UNION ");
                if connection.first::<u8>(others).await?.is_none() {
                    connection.execute(format!("DROP DATABASE IF EXISTS {}", quote(&target))).await?;
                }
            }
            DdlEffect::DropTables(_) => self.drop_tables(&touched, change).await?,
            DdlEffect::TruncateTable(name) if self.state.is_live(name) => {
                change
                    .connection
                    .0
                    .execute(format!("TRUNCATE TABLE {}", quote_table(&self.sync.rename.table(name))))
                    .await?;
            }
            DdlEffect::CreateTable { table, like } => {
                // The server prints the CREATE of a CREATE TABLE … SELECT itself, with `?` for each emoji in a label.
                let has_labels = |line: &str| line.contains(" enum(") || line.contains(" set(");
                let is_spoilt = change.ddl.text().lines().any(|line| has_labels(line) && line.contains('?'));
                let can_run = !needs_copy && !is_spoilt && like.as_ref().is_none_or(|like| self.state.is_live(like));
                self.create(table, can_run, change).await?;
            }
            // Its rows cannot be taken out of a shared target, so even a copy that is under way must follow the ALTER.
            DdlEffect::AlterTable { table, renamed_to: None, exchanged_with: None }
                if self.sync.rename.merges(table)
                    && self.state.table(table).is_some_and(|table| table.phase != Phase::Wanted)
                    && !fills_by_chance(change.ddl) =>
            {
                self.alter_shared(table, change).await?;
            }
            DdlEffect::AlterTable { table, renamed_to: None, exchanged_with: None }
                if self.state.is_live(table) && !needs_copy =>
            {
                self.run_once(change).await?;
                self.check_result(table, change).await?;
            }
            _ => self.relocate(&touched, needs_copy, change).await?,
        }
        Ok(())
    }

    /// Stops before rows go that the user wants kept, or that are not this table's alone.
    fn guard_rows(&self, tables: &[TableName], discards: bool) -> Result<()> {
        let mut held =
            tables.iter().filter(|name| self.state.table(name).is_some_and(|table| table.claim != Claim::None));
        if let Some(name) = held.clone().find(|name| self.sync.rename.merges(name)) {
            let error = format!(
                "{name} shares {} with other tables, whose rows this would reach too",
                self.sync.rename.table(name)
            );
            return Err(Fault::stop(error, "do what is right for its rows on the target by hand"));
        }
        match held.next() {
            Some(name) if discards && self.sync.stop_at_drop => Err(Fault::stop(
                format!("this discards rows of {name}, and the sync has `stop_at_drop`"),
                "to let it, take out `stop_at_drop` and restart otter",
            )),
            _ => Ok(()),
        }
    }

    async fn drop_tables(&mut self, names: &[TableName], change: &mut Change<'_>) -> Result<()> {
        for name in names {
            if let Some(TableState { target, claim: Claim::Rows | Claim::Table, .. }) = self.state.table(name).cloned()
            {
                change.connection.0.execute(format!("DROP TABLE IF EXISTS {}", quote_table(&target))).await?;
                self.note_changed(vec![target]).await?;
            }
            self.state.set(name, None);
        }
        Ok(())
    }

    async fn create(&mut self, name: &TableName, can_run: bool, change: &mut Change<'_>) -> Result<(), Failure> {
        let (target, is_live) = (self.sync.rename.table(name), self.state.is_live(name));
        let if_not_exists = change.parsed.as_ref().is_some_and(|parsed| parsed.if_not_exists);
        if is_live && if_not_exists {
            return Ok(());
        }
        // A table that no plan has listed yet may well exist at the source.
        let may_exist = if_not_exists && (self.state.link.snapshot.is_some() || self.state.link.needs_listing);
        let is_ours = is_live || self.state.link.ddl.is_some_and(|(offset, _)| offset == change.offset);
        if !can_run || may_exist || (!is_ours && change.connection.0.has_table(&target).await?) {
            self.replace(name);
            return Ok(());
        }
        change.connection.ensure_database(&target.database).await?;
        self.run_once(change).await?;
        self.state.set(name, Some(TableState { target, phase: Phase::Live { since: 0 }, claim: Claim::Table }));
        Ok(self.check_result(name, change).await?)
    }

    /// Tables that share a target each get the same ALTER in turn, and only the first has anything to do.
    async fn alter_shared(&mut self, name: &TableName, change: &mut Change<'_>) -> Result<(), Failure> {
        let words = change.parsed.iter().map(|parsed| rewrite(&change.ddl.sql, parsed, &self.sync.rename));
        let crc = crc32fast::hash(&words.flatten().filter(|byte| !byte.is_ascii_whitespace()).collect::<Vec<_>>());
        let alters = &mut self.state.link.shared_alters;
        if let Some((_, tables)) =
            alters.iter_mut().rfind(|(other, _)| *other == crc).filter(|(_, tables)| !tables.contains(name))
        {
            tables.push(name.clone());
            return Ok(());
        }
        self.run_once(change).await?;
        let alters = &mut self.state.link.shared_alters;
        alters.drain(..alters.len().saturating_sub(SHARED_ALTERS_MAX));
        alters.push((crc, vec![name.clone()]));
        Ok(self.check_result(name, change).await?)
    }

    /// RENAME and EXCHANGE, and anything else on a table that is not live.
    async fn relocate(
        &mut self,
        touched: &[TableName],
        needs_copy: bool,
        change: &mut Change<'_>,
    ) -> Result<(), Failure> {
        let moves = moves(&change.ddl.effect);
        let is_self_contained = moves
            .iter()
            .all(|(to, from)| self.sync.tables.covers(to) && from.is_none_or(|from| self.state.is_live(from)));
        if is_self_contained && !needs_copy {
            self.run_once(change).await?;
            let claims: Vec<_> = moves
                .iter()
                .map(|(_, from)| from.and_then(|from| self.state.table(from)).map(|table| table.claim))
                .collect();
            for ((name, _), claim) in moves.into_iter().zip(claims) {
                let target = self.sync.rename.table(name);
                self.state.set(name, claim.map(|claim| TableState { target, phase: Phase::Live { since: 0 }, claim }));
                self.check_result(name, change).await?;
            }
            return Ok(());
        }
        let is_moved = moves.len() > 1;
        self.guard_rows(touched, is_moved)?;
        for (name, from) in moves.into_iter().filter(|(name, _)| touched.contains(name)) {
            match from {
                None => self.drop_tables(std::slice::from_ref(name), change).await?,
                Some(_) if is_moved || self.state.is_live(name) => self.replace(name),
                Some(_) => self.state.want(name, self.sync.rename.table(name)),
            }
        }
        Ok(())
    }

    /// Has a table copied along with its definition.
    pub(super) fn replace(&mut self, name: &TableName) {
        let is_ours = self.state.table(name).is_some_and(|table| table.claim != Claim::None);
        let claim = if is_ours { Claim::Table } else { Claim::None };
        self.state.set(name, Some(TableState { target: self.sync.rename.table(name), phase: Phase::Wanted, claim }));
    }

    async fn check_result(&mut self, name: &TableName, change: &mut Change<'_>) -> Result<()> {
        let target = self.sync.rename.table(name);
        change.connection.make_transactional(&target).await?;
        let capture = self.config.capture(&self.sync.from)?;
        let names = change.parsed.iter().flat_map(|parsed| &parsed.names).map(|(_, name)| name);
        for outsider in names.filter(|name| !self.sync.tables.covers(name) || !capture.covers(name)) {
            let (there, parent) = (change.connection.0.table(&target).await?, self.sync.rename.table(outsider));
            if there.iter().flat_map(cascading_keys).any(|key| key.parent == parent) {
                return Err(admission::unsynced_parent(name, outsider));
            }
        }
        Ok(())
    }

    async fn run(&mut self, change: &mut Change<'_>) -> Result<()> {
        let Change { ddl, parsed, connection, .. } = change;
        let sql =
            parsed.as_ref().map_or_else(|| ddl.sql.clone(), |parsed| rewrite(&ddl.sql, parsed, &self.sync.rename));
        // CREATE DATABASE is logged with the new database as the default one.
        let database = self.sync.rename.database(&ddl.database);
        // InnoDB fails an online ALTER on a duplicate that a client's upsert made for a moment.
        let is_online = self.marks.carries_notes && matches!(ddl.effect, DdlEffect::AlterTable { .. });
        let mut refusals_left = 0..if is_online { ONLINE_REFUSALS_MAX } else { 0 };
        for lock_seconds in (1..).map(|tries: u32| 4_u32.pow(tries.min(3))) {
            let began = Instant::now();
            match connection.run_logged(&sql, &database, &ddl.settings).await {
                // At a site the wait for a lock is short, but a long ALTER that ends in one must get through some time.
                Err(fault)
                    if self.marks.carries_notes
                        && fault.recovery == Recovery::Retry
                        && began.elapsed() > LONG_ALTER =>
                {
                    connection.0.execute(format!("SET lock_wait_timeout = {lock_seconds}")).await?;
                }
                Err(fault) if fault.recovery == Recovery::Stop && refusals_left.next().is_some() => {}
                outcome => return outcome.inspect(|()| change.may_have_run = true),
            }
        }
        unreachable!("the tries have no end")
    }

    async fn run_once(&mut self, change: &mut Change<'_>) -> Result<(), Failure> {
        let moves = moves(&change.ddl.effect);
        let targets: Vec<_> = moves.iter().map(|(name, _)| self.sync.rename.table(name)).collect();
        // If some name comes or goes, the definitions alone tell.
        let held_before = |name: &TableName| moves.iter().any(|(_, from)| *from == Some(name));
        let swaps_rows = moves.len() > 1 && moves.iter().all(|(name, from)| from.is_some() == held_before(name));
        let fingerprint = change.connection.fingerprint(&targets, swaps_rows).await?;
        if change.may_have_run
            && self.state.link.ddl.is_some_and(|(offset, before)| offset == change.offset && before != fingerprint)
        {
            return Ok(());
        }
        self.state.link.ddl = Some((change.offset, fingerprint));
        self.save(None, Vec::new()).await?;
        let outcome = self.run(change).await;
        // The server has said no, and whatever the operator now changes must not pass for the statement's doing.
        if outcome.as_ref().is_err_and(|fault| fault.recovery != Recovery::Retry) {
            self.state.link.ddl = None;
            self.save(None, Vec::new()).await?;
        }
        Ok(outcome?)
    }
}

/// The start of a statement, on one line.
pub fn shown(ddl: &Ddl) -> String {
    ddl.text().split_whitespace().collect::<Vec<_>>().join(" ").chars().take(SHOWN_CHARS_MAX).collect()
}

/// Whether an ALTER may fill a new column with values that would come out otherwise on the target, by a function
/// that MariaDB allows there. Or it may keep another of two duplicates.
fn fills_by_chance(ddl: &Ddl) -> bool {
    const FUNCTIONS: [&str; 10] = [
        "connection_id(",
        "uuid(",
        "uuid_short(",
        "sys_guid(",
        "rand(",
        "random_bytes(",
        "sysdate(",
        "user(",
        "nextval(",
        "nextvaluefor",
    ];
    let text: String = ddl.text().to_lowercase().split_whitespace().collect();
    let added = text.split_once("add").map_or("", |(_, added)| added);
    let default = added.split_once("default").map_or("", |(_, default)| default);
    (ddl.settings.mariadb && FUNCTIONS.iter().any(|function| default.contains(function)))
        || text.starts_with("alterignore")
}

/// Each table name of a statement, with the name that its rows had before, or `None` if it is gone afterwards.
pub fn moves(effect: &DdlEffect) -> Vec<(&TableName, Option<&TableName>)> {
    let pairs: Vec<_> = match effect {
        DdlEffect::RenameTables(pairs) => pairs.iter().map(|(from, to)| (from, to)).collect(),
        DdlEffect::AlterTable { table, renamed_to: Some(to), .. } => vec![(table, to)],
        DdlEffect::AlterTable { table, exchanged_with: Some(other), .. } => {
            return vec![(table, Some(other)), (other, Some(table))];
        }
        _ => return effect.tables().into_iter().map(|name| (name, Some(name))).collect(),
    };
    let mut origins = std::collections::BTreeMap::new();
    for (from, to) in pairs {
        let origin = origins.insert(from, None).unwrap_or(Some(from));
        origins.insert(to, origin);
    }
    origins.into_iter().collect()
}
