//! Whether a write that was logged as a statement, to tables outside the scope, may have gone on to one inside it
//! through a trigger, a view or a stored function.
//!
//! The answer errs towards yes. It goes by the names in the server's code, so the account must see all of that code.
//! Whatever the binlog drops or replaces later is taken to have led into the scope.

use std::collections::BTreeSet;

use cdc_change::{DdlEffect, DdlSettings, TableName};
use cdc_program::Result;

use super::{History, Question, Unbound, json};
use crate::source::{Place, Source};

pub const ISOLATED_KEY: &str = "isolated/";
const PRIVILEGES: [&str; 3] = ["SELECT", "TRIGGER", "SHOW VIEW"];
const VERBS: [&str; 4] = ["insert", "update", "delete", "replace"];
const CODE: &str = "SELECT 'trigger', event_object_schema, event_object_table, action_statement FROM information_schema.triggers;\
                    SELECT 'view', table_schema, table_name, view_definition FROM information_schema.views;\
                    SELECT 'routine', routine_schema, routine_name, routine_definition FROM information_schema.routines";

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Plain,
    /// As a server empties a MEMORY table by itself, in any format.
    DeleteAll,
    /// Such a table has no triggers, though the statement may still call a function.
    Temporary,
}

/// Names in lower case, without their databases.
#[derive(Default, PartialEq, Clone)]
pub struct Reach {
    /// A write to one of these may change a table in the scope.
    written: BTreeSet<String>,
    /// So may any use of one of these.
    used: BTreeSet<String>,
}

fn is_letter(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Where the name first ends as a word of its own. Both are in lower case.
fn end_of(text: &str, name: &str) -> Option<usize> {
    let name = name.split(['`', '"']).next().unwrap_or_default();
    let is_word = |at: &usize| !text[..*at].ends_with(is_letter) && !text[at + name.len()..].starts_with(is_letter);
    text.match_indices(name).map(|(at, _)| at).find(is_word).map(|at| at + name.len())
}

fn mentions(text: &str, name: &str) -> bool {
    end_of(text, name).is_some()
}

/// What a statement does to the server's triggers, views and routines.
pub enum CodeChange {
    Adds,
    /// It drops or replaces those of these names, given by their last words.
    Removes(Vec<String>),
    /// The statement need not say whose trigger it was.
    RemovesTrigger,
}

impl CodeChange {
    pub fn of(sql: &[u8], settings: &DdlSettings) -> Option<Self> {
        let text = cdc_ddl::outline(sql, &cdc_mysql::logged_session("", settings));
        let kinds = ["trigger", "view", "function", "procedure", "package"].into_iter();
        let (end, kind) = kinds.filter_map(|kind| Some((end_of(&text, kind)?, kind))).min()?;
        let (head, rest) = text.split_at(end);
        if mentions(head, "grant") || !["drop", "alter", "replace"].iter().any(|verb| mentions(head, verb)) {
            return Some(Self::Adds);
        }
        let names = rest[..end_of(rest, "as").map_or(rest.len(), |end| end - 2)].split('(').next()?.split(',');
        let is_name = |word: &&str| !["", "cascade", "restrict"].contains(word);
        let last_word = |name: &str| name.rsplit(|character| !is_letter(character)).find(is_name).map(String::from);
        Some(if kind == "trigger" {
            Self::RemovesTrigger
        } else {
            Self::Removes(names.filter_map(last_word).collect())
        })
    }
}

impl History {
    /// `database` is the statement's default one.
    pub fn check_reach(
        &mut self,
        write: Write,
        targets: &[TableName],
        sql: &str,
        database: &str,
    ) -> Result<(), Unbound> {
        // The server's own tables can have no triggers, and pt-table-checksum makes its table itself.
        let is_plain = |name: &TableName| name.database == "mysql" || *name == TableName::new("percona", "checksums");
        let Some(doubted) = targets.iter().find(|name| !is_plain(name) && !self.isolated.contains(name)) else {
            return Ok(());
        };
        let sql = format!("{sql} {database}").to_lowercase();
        let tables = || targets.iter().filter(|_| write != Write::Temporary);
        let why = match &self.reach {
            None => return Err(self.ask(Question::Reach, doubted)),
            Some(Ok(reach))
                if tables().any(|name| reach.written.contains(&name.table.to_lowercase()))
                    || reach.used.iter().any(|name| mentions(&sql, name)) =>
            {
                "a trigger, view or function that it uses names one, or has changed since"
            }
            Some(_) if write == Write::DeleteAll && sql.starts_with("delete from `") => return Ok(()),
            Some(Ok(_)) if tables().any(|name| self.later.changes(name)) => "the server has changed it since",
            Some(Ok(_)) => return Ok(()),
            Some(Err(why)) => why,
        };
        Err(Unbound::Reaches(doubted.clone(), why))
    }

    /// Takes an operator's word that writes to a table reach no other.
    pub fn isolate(&mut self, name: &TableName) {
        self.isolated.insert(name.clone());
        self.unsaved.insert(format!("{ISOLATED_KEY}{}", json(name)), Some(json(&true)));
    }

    pub fn note_other_statement(&mut self, sql: &[u8], settings: &DdlSettings) {
        self.reach.take_if(|_| CodeChange::of(sql, settings).is_some());
    }

    /// The inner error says why it cannot be known.
    pub(super) async fn read_reach(
        &mut self,
        source: &mut Source,
        place: &Place,
    ) -> Result<Result<Reach, &'static str>> {
        let connection = &mut source.connection;
        let grants = connection.grants().await?;
        let sees_all = |grant: &str| {
            let (listed, _) = grant.split_once(" ON *.* TO ").unwrap_or_default();
            listed.contains("ALL PRIVILEGES") || PRIVILEGES.iter().all(|privilege| listed.contains(privilege))
        };
        if !grants.iter().any(|grant| sees_all(grant)) {
            return Ok(Err("without SELECT, TRIGGER and SHOW VIEW on *.*, erosa cannot see where it leads"));
        }
        let mut code = Vec::new();
        for query in CODE.split(';') {
            let objects: Vec<(String, String, String, Option<Vec<u8>>)> = connection.rows(query).await?;
            code.extend(objects.into_iter().map(|(kind, database, name, body)| {
                (kind, database, name.to_lowercase(), String::from_utf8_lossy(&body.unwrap_or_default()).to_lowercase())
            }));
        }
        self.later.catch_up(source, place).await?;
        let mut reach = Reach::default();
        for change in self.later.code_changes() {
            match change {
                CodeChange::Adds => {}
                CodeChange::Removes(names) => reach.used.extend(names.iter().cloned()),
                CodeChange::RemovesTrigger => return Ok(Err("the server has dropped a trigger since")),
            }
        }
        // A table takes its triggers with it, and a database all that it holds.
        let mut gone = Vec::new();
        for effect in self.later.effects() {
            match effect {
                DdlEffect::DropDatabase(name) => reach.used.extend([name.to_lowercase()]),
                DdlEffect::AlterTable { renamed_to: None, .. } => {}
                _ => gone.extend(effect.tables().into_iter().map(|name| name.table.to_lowercase())),
            }
        }

        let captured: Vec<_> = (self.catalog.tables.keys().chain(&self.unknown))
            .filter(|name| self.scope.covers(name))
            .map(|name| (&name.database, name.database.to_lowercase(), name.table.to_lowercase()))
            .collect();
        let names_captured = |home: &String, body: &str| {
            let is_named = |(database, lower, table): &(&String, String, String)| {
                mentions(body, table) && (*database == home || mentions(body, lower))
            };
            body.is_empty() || captured.iter().any(is_named) || gone.iter().any(|name| mentions(body, name))
        };
        let direct: Vec<_> = code.iter().map(|(_, home, _, body)| names_captured(home, body)).collect();

        loop {
            let before = reach.clone();
            for ((kind, _, name, body), is_direct) in code.iter().zip(&direct) {
                let leads_on = *is_direct || before.written.iter().any(|name| mentions(body, name));
                let calls = before.used.iter().any(|name| mentions(body, name));
                let writes = || body.is_empty() || VERBS.iter().any(|verb| mentions(body, verb));
                let (when_written, when_used) = match kind.as_str() {
                    "view" => (leads_on, calls),
                    "trigger" => (calls || leads_on && writes(), false),
                    _ => (false, calls || leads_on && writes()),
                };
                reach.written.extend(when_written.then(|| name.clone()));
                reach.used.extend(when_used.then(|| name.clone()));
            }
            if reach == before {
                return Ok(Ok(reach));
            }
        }
    }
}
