//! Temporary tables, which are logged by connections that have left row format.
//!
//! One hides a real table of its name from its connection, and only its CREATE and DROP say that it is temporary.

use std::ops::ControlFlow;

use cdc_change::{DdlEffect, DdlSettings, TableName};
use cdc_ddl::Statement;
use cdc_program::{Recovery, Result};

use super::{History, Question, Unbound, json};
use crate::{
    binlog::{Position, event::kind, query::Query, stream::Event},
    source::{Place, Source},
};

pub const TEMPORARY_KEY: &str = "temporary/";
pub const OLDER_TEMPORARY_KEY: &str = "older temporary";

/// The `server_id` and the thread of a connection.
pub type Owner = (u32, u32);

impl History {
    /// Follows what a statement does to temporary tables. True if it does nothing else.
    pub fn follow_temporary(
        &mut self,
        event: &Event<'_>,
        query: &Query<'_>,
        statement: &Statement,
        settings: &DdlSettings,
    ) -> bool {
        let owner = (event.header.server_id, query.thread_id);
        let is_temporary =
            |table: &TableName| event.header.is_thread_specific() && self.temporary.contains(&(owner, table.clone()));
        let effect = match statement {
            Statement::Write { tables, .. } => return !tables.is_empty() && tables.iter().all(is_temporary),
            Statement::Other => query.temporary_effect(settings),
            Statement::Ddl(ddl) if may_hide_its_kind(&ddl.effect).is_some_and(is_temporary) => Some(ddl.effect.clone()),
            _ => None,
        };
        effect.inspect(|effect| self.apply_to_temporary(owner, effect)).is_some()
    }

    /// Asks for the temporary tables from before the topic, the first time that DDL in the scope may be about one.
    pub fn check_not_temporary(&mut self, event: &Event<'_>, effect: &DdlEffect) -> Result<(), Unbound> {
        match may_hide_its_kind(effect) {
            Some(table)
                if event.header.is_thread_specific() && !self.knows_older_temporary && self.scope.covers(table) =>
            {
                Err(self.ask(Question::OlderTemporary, table))
            }
            _ => Ok(()),
        }
    }

    /// Reads the server's whole binlog up to `place`.
    pub(super) async fn find_older_temporary(&mut self, source: &mut Source, place: &Place) -> Result<()> {
        let (mut older, oldest) = (Self::default(), source.oldest_place().await?);
        let follow = |event: &Event<'_>| {
            if (Position { file: event.file.to_owned(), offset: event.start }).has_reached(&place.position) {
                return Ok(ControlFlow::Break(()));
            }
            if matches!(event.header.kind, kind::QUERY | kind::MARIADB_COMPRESSED_QUERY) {
                let query = Query::read(event)?;
                let (statement, settings) = query.parse(self.scope.lower_case_names, false)?;
                older.follow_temporary(event, &query, &statement, &settings);
            }
            Ok(ControlFlow::Continue(()))
        };
        match source.scan(&oldest, follow).await {
            Err(fault) if fault.recovery == Recovery::Retry => return Err(fault),
            Err(fault) => tracing::warn!("cannot look for temporary tables in an old binlog: {}", fault.error),
            Ok(_) => older.temporary.iter().for_each(|(owner, table)| self.set_temporary(*owner, table, true)),
        }
        self.set_knows_older_temporary(true);
        Ok(())
    }

    pub(super) fn set_knows_older_temporary(&mut self, knows: bool) {
        self.knows_older_temporary = knows;
        self.unsaved.insert(OLDER_TEMPORARY_KEY.to_owned(), knows.then(|| json(&true)));
    }

    fn apply_to_temporary(&mut self, owner: Owner, effect: &DdlEffect) {
        let mut rename = |from, to| {
            self.set_temporary(owner, from, false);
            self.set_temporary(owner, to, true);
        };
        match effect {
            DdlEffect::AlterTable { table, renamed_to: Some(new_name), .. } => rename(table, new_name),
            DdlEffect::RenameTables(pairs) => pairs.iter().for_each(|(from, to)| rename(from, to)),
            DdlEffect::CreateTable { table, .. } => self.set_temporary(owner, table, true),
            DdlEffect::DropTables(tables) => tables.iter().for_each(|table| self.set_temporary(owner, table, false)),
            _ => {}
        }
    }

    pub(super) fn set_temporary(&mut self, owner: Owner, table: &TableName, exists: bool) {
        let entry = (owner, table.clone());
        let key = format!("{TEMPORARY_KEY}{}", json(&entry));
        let is_change = if exists { self.temporary.insert(entry) } else { self.temporary.remove(&entry) };
        if is_change {
            self.unsaved.insert(key, exists.then(|| json(&true)));
        }
    }
}

/// The table of a statement that reads the same for a temporary one. A server logs the two kinds apart.
fn may_hide_its_kind(effect: &DdlEffect) -> Option<&TableName> {
    let says_its_kind = matches!(effect, DdlEffect::CreateTable { .. } | DdlEffect::DropTables(_));
    effect.tables().into_iter().next().filter(|_| !says_its_kind)
}
