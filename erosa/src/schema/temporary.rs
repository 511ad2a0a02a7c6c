//! Temporary tables, which are logged by connections that have left row format.
//!
//! One hides a real table of its name from its connection, and only its CREATE and DROP say that it is temporary.

use cdc_change::{DdlEffect, TableName};

use super::{History, json};

pub const TEMPORARY_KEY: &str = "temporary/";

/// The `server_id` and the thread of a connection.
pub type Owner = (u32, u32);

impl History {
    pub fn is_temporary(&self, owner: Owner, table: &TableName) -> bool {
        !self.temporary.is_empty() && self.temporary.contains(&(owner, table.clone()))
    }

    /// Whether a statement without the word TEMPORARY is about such tables. A server logs the two kinds apart.
    pub fn alters_temporary(&self, owner: Owner, effect: &DdlEffect) -> bool {
        !matches!(effect, DdlEffect::CreateTable { .. } | DdlEffect::DropTables(_))
            && effect.tables().first().is_some_and(|table| self.is_temporary(owner, table))
    }

    pub fn apply_to_temporary(&mut self, owner: Owner, effect: &DdlEffect) {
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
