//! The definition of each table at the place where erosa reads.
//!
//! It starts from the server's definitions and follows the DDL in the binlog. Its changes go to the broker in the
//! same batch as the position that they belong to, so after any downtime each row is read with the columns of its
//! own moment. Every table map is checked against it. A definition that is missing or does not fit is asked of the
//! server, and believed only if the binlog holds no later DDL on that table.

mod binding;
mod exposure;
mod fit;
mod lookup;
mod reach;
mod temporary;
pub mod versions;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use binding::{Captured, Unbound};
use cdc_change::{DdlEffect, Patterns, StateChange, TableName};
use cdc_config::ColumnPatterns;
use cdc_ddl::{Catalog, Ddl, Table};
use cdc_link::TABLE_KEY;
pub use exposure::Exposure;
use foldhash::HashMap;
pub use reach::{CodeChange, Write};
use reach::{ISOLATED_KEY, Reach};
use temporary::{OLDER_TEMPORARY_KEY, Owner, TEMPORARY_KEY};

use crate::source::LaterDdl;

const DATABASE_KEY: &str = "database/";

/// What to read, and how strictly.
#[derive(Clone, Default)]
pub struct Scope {
    /// `None` is every table, the server's own included.
    pub tables: Option<Patterns>,
    pub excluded: ColumnPatterns,
    pub lower_case_names: bool,
    /// Name a column by its number if nothing reveals more. That suits a person who reads a file, and no program.
    pub allows_unnamed: bool,
}

impl Scope {
    pub fn covers(&self, table: &TableName) -> bool {
        self.tables.as_ref().is_none_or(|patterns| patterns.covers(table))
    }

    pub fn covers_database(&self, name: &str) -> bool {
        self.tables.as_ref().is_none_or(|patterns| patterns.covers_database(name))
    }
}

/// What [`History::look_up`] is to find out next.
#[derive(Default)]
enum Question {
    #[default]
    Definition,
    Reach,
    OlderTemporary,
}

#[derive(Default)]
pub struct History {
    pub scope: Scope,
    /// Also holds tables outside the scope whose DDL has gone by, as one may be renamed into it.
    pub catalog: Catalog,
    /// Tables in the scope that may exist and are not in the catalog.
    unknown: BTreeSet<TableName>,
    /// The server has been asked about these since their last DDL.
    asked: BTreeSet<TableName>,
    temporary: BTreeSet<(Owner, TableName)>,
    /// Whether `temporary` also has those from before the topic.
    knows_older_temporary: bool,
    /// Tables outside the scope whose writes an operator has vouched for.
    isolated: BTreeSet<TableName>,
    /// `None` until it is needed, and after each change that may outdate it.
    reach: Option<Result<Reach, &'static str>>,
    question: Question,
    later: LaterDdl,
    /// By the bytes of the table map. `None` for a table outside the scope.
    bindings: HashMap<Box<[u8]>, Option<Arc<Captured>>>,
    unsaved: BTreeMap<String, Option<String>>,
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data")
}

impl History {
    pub fn new(scope: Scope) -> Self {
        Self { scope, ..Self::default() }
    }

    pub fn restore(scope: Scope, state: &BTreeMap<String, String>) -> serde_json::Result<Self> {
        let mut history = Self::new(scope);
        for (key, value) in state {
            if let Some(name) = key.strip_prefix(TABLE_KEY) {
                match serde_json::from_str(value)? {
                    Some(table) => drop(history.catalog.tables.insert(serde_json::from_str(name)?, table)),
                    None => drop(history.unknown.insert(serde_json::from_str(name)?)),
                }
            } else if let Some(name) = key.strip_prefix(DATABASE_KEY) {
                history.catalog.databases.insert(name.to_owned(), serde_json::from_str(value)?);
            } else if let Some(entry) = key.strip_prefix(TEMPORARY_KEY) {
                history.temporary.insert(serde_json::from_str(entry)?);
            } else if let Some(name) = key.strip_prefix(ISOLATED_KEY) {
                history.isolated.insert(serde_json::from_str(name)?);
            }
        }
        history.knows_older_temporary = state.contains_key(OLDER_TEMPORARY_KEY);
        Ok(history)
    }

    /// What has changed since the last call.
    #[inline]
    pub fn take_changes(&mut self) -> impl Iterator<Item = StateChange> + use<> {
        std::mem::take(&mut self.unsaved).into_iter()
    }

    pub fn apply(&mut self, ddl: &Ddl) {
        // Whether this creates anything depends on whether the table exists, which we may not know.
        if let DdlEffect::CreateTable { table, .. } = &ddl.effect
            && ddl.if_not_exists
            && (self.unknown.contains(table) || !self.scope.covers(table))
        {
            return;
        }
        let applied = self.catalog.apply(ddl);
        let touched: Vec<_> = self.unknown.iter().filter(|name| ddl.effect.touches(name)).cloned().collect();
        let all_vanish = matches!(ddl.effect, DdlEffect::DropTables(_) | DdlEffect::DropDatabase(_));
        for name in applied.tables.iter().chain(ddl.effect.tables()).chain(&touched) {
            let is_lost = applied.lost.iter().any(|(lost, _)| lost == name) || touched.contains(name);
            self.note(name, is_lost && !all_vanish);
        }
        for (name, why) in &applied.lost {
            tracing::debug!("cannot follow the DDL on {name}: {why}");
        }
        applied.databases.iter().for_each(|name| self.note_database(name));
    }

    /// Takes a definition, or its absence, as true from here on.
    pub fn define(&mut self, name: &TableName, table: Option<Table>) {
        match table {
            Some(table) => self.catalog.tables.insert(name.clone(), table),
            None => self.catalog.tables.remove(name),
        };
        self.note(name, true);
    }

    /// Forgets everything, as after a gap in the binlog.
    pub fn clear(&mut self) {
        let Catalog { databases, tables } = std::mem::take(&mut self.catalog);
        tables.keys().chain(&self.unknown.clone()).for_each(|name| self.note(name, false));
        databases.keys().for_each(|name| self.note_database(name));
        self.temporary.clone().iter().for_each(|(owner, table)| self.set_temporary(*owner, table, false));
        self.set_knows_older_temporary(false);
    }

    /// A pattern may be misspelt if it covers no table. That is no fault, since its tables may be yet to come.
    pub fn warn_of_idle_patterns(&self, topic: &str) {
        for pattern in self.scope.tables.iter().flat_map(|patterns| &patterns.0) {
            if !self.catalog.tables.keys().chain(&self.unknown).any(|name| pattern.covers(name)) {
                tracing::warn!("server `{topic}`: `{pattern}` covers no table that the account can see");
            }
        }
    }

    fn ask(&mut self, question: Question, about: &TableName) -> Unbound {
        self.question = question;
        Unbound::Ask(about.clone())
    }

    fn note(&mut self, name: &TableName, may_exist: bool) {
        let table = self.catalog.tables.get(name);
        let is_unknown = table.is_none() && may_exist && self.scope.covers(name);
        self.unsaved
            .insert(format!("{TABLE_KEY}{}", json(name)), (table.is_some() || is_unknown).then(|| json(&table)));
        if is_unknown {
            self.unknown.insert(name.clone())
        } else {
            self.unknown.remove(name)
        };
        self.asked.remove(name);
        self.bindings.clear();
        self.reach = None;
    }

    fn note_database(&mut self, name: &str) {
        self.unsaved.insert(format!("{DATABASE_KEY}{name}"), self.catalog.databases.get(name).map(json));
    }
}
