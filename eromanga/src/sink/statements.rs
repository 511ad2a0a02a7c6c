//! What DDL does to the rows that a sink holds.

use std::collections::BTreeMap;

use cdc_change::{Ddl, DdlEffect, TableName};
use cdc_ddl::Statement;

use super::{
    book::{Book, Freshness},
    intake::Moment,
    page::{Cause, Page},
};

enum Fate {
    /// It has the rows that it had. If it is new, it has none.
    Kept,
    Emptied,
    Gone,
    /// It has rows or values that no event has brought.
    Changed,
}

/// Returns the tables, selected or not, that are gone or may have changed.
pub fn follow(ddl: &Ddl, at: Moment, page: &mut Page, book: &mut Book) -> Vec<TableName> {
    let fates = fates(ddl, book);
    let is_changed = |(_, fate): &(&TableName, &Fate)| matches!(fate, Fate::Gone | Fate::Changed);
    let changed = fates.iter().filter(is_changed).map(|(name, _)| name.clone()).collect();
    for (name, fate) in fates {
        let was_known = book.tables.contains_key(&name);
        if matches!(fate, Fate::Gone) {
            if book.tables.remove(&name).is_some() {
                page.clear(name, Cause::Drop, at.offset, at);
            }
        } else if book.selection.covers(&name) {
            let known = book.tables.entry(name.clone()).or_default();
            known.columns = None;
            if matches!(fate, Fate::Changed) || (!was_known && book.discovers) {
                known.spoil(Freshness::Stale);
            }
            if matches!(fate, Fate::Emptied) {
                known.begun.iter_mut().for_each(|begun| begun.offset = at.offset);
                page.clear(name, Cause::Truncate, at.offset, at);
            }
        }
    }
    changed
}

fn fates(ddl: &Ddl, book: &Book) -> BTreeMap<TableName, Fate> {
    let parsed = match cdc_ddl::parse(&ddl.sql, &cdc_mysql::logged_session(&ddl.database, &ddl.settings)) {
        Statement::Ddl(parsed) => Some(parsed),
        _ => None,
    };
    let replaces = parsed.as_ref().is_some_and(|parsed| parsed.discards_rows);
    let all_gone = |database: &String| {
        book.tables.keys().filter(|name| name.database == *database).map(|name| (name.clone(), Fate::Gone)).collect()
    };
    let mut fates = BTreeMap::new();
    let mut set = |name: &TableName, fate| _ = fates.insert(name.clone(), fate);
    match &ddl.effect {
        DdlEffect::DropDatabase(name) => return all_gone(name),
        DdlEffect::CreateDatabase(name) if replaces => return all_gone(name),
        DdlEffect::CreateDatabase(_) | DdlEffect::AlterDatabase(_) => {}
        DdlEffect::CreateTable { table, .. } => set(table, if replaces { Fate::Emptied } else { Fate::Kept }),
        DdlEffect::TruncateTable(table) => set(table, Fate::Emptied),
        DdlEffect::DropTables(tables) => tables.iter().for_each(|table| set(table, Fate::Gone)),
        // A name that is given up and taken again keeps its rows until the new ones have come.
        DdlEffect::RenameTables(pairs) => pairs.iter().for_each(|(from, to)| {
            set(from, Fate::Gone);
            set(to, Fate::Changed);
        }),
        DdlEffect::AlterTable { table, renamed_to: Some(to), .. } => {
            set(table, Fate::Gone);
            set(to, Fate::Changed);
        }
        DdlEffect::AlterTable { table, exchanged_with: Some(other), .. } => {
            set(table, Fate::Changed);
            set(other, Fate::Changed);
        }
        DdlEffect::AlterTable { table, .. } => {
            // A foreign key that is gone by now may have cascaded unseen, and ALTER IGNORE deletes duplicates.
            let ignores = ddl
                .text()
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .any(|word| word.eq_ignore_ascii_case("ignore"));
            let changes = parsed.is_none_or(|parsed| parsed.may_change_values() || parsed.may_drop_foreign_key());
            set(table, if changes || ignores { Fate::Changed } else { Fate::Kept });
        }
    }
    fates
}
