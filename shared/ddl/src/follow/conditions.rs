//! Settles what a statement leaves open: IF EXISTS, IF NOT EXISTS, and what DROP CONSTRAINT means.
//!
//! Each condition is about the old table, whatever the statement's other clauses do to it.

use super::missing;
use crate::{
    Result, Table,
    session::Server,
    syntax::{Changes, ColumnDefinition, KeyDefinition, KeyKind, Part, Removal},
    table::{PRIMARY, same_name},
};

pub fn settle(old: &Table, changes: &Changes, server: Server) -> Result<Changes> {
    if server.mariadb {
        check_constraint_drops(old, changes)?;
    }
    let mut settled = Changes { drops: Vec::new(), columns: Vec::new(), keys: Vec::new(), ..changes.clone() };
    for removal in &changes.drops {
        settled.drops.extend(settle_removal(old, removal)?);
    }
    for (at, column) in changes.columns.iter().enumerate() {
        if !column.conditional || column_applies(old, &changes.columns[..at], column) {
            settled.columns.push(column.clone());
        }
    }
    for key in &changes.keys {
        if !key.if_not_exists || !key_exists(old, &settled.keys, key) {
            let mut key = key.clone();
            // A foreign key's condition holds for its index too, which is looked for among the indexes.
            let index_exists =
                key.if_not_exists && name_in_condition(&key).is_some_and(|name| old.index(name).is_some());
            if let KeyKind::Foreign(reference) = &mut key.kind {
                reference.makes_index = !index_exists;
            }
            settled.keys.push(key);
        }
    }
    settled.column_edits.retain(|edit| !edit.if_exists || old.column(&edit.column).is_some());
    settled.key_renames.retain(|rename| !rename.if_exists || old.index(&rename.from).is_some());
    Ok(settled)
}

/// MariaDB ignores a foreign key's DROP CONSTRAINT if it chooses to copy the table, which the log does not show.
fn check_constraint_drops(old: &Table, changes: &Changes) -> Result<()> {
    let drops_no_data =
        changes.drops.iter().all(|removal| removal.part != Part::Column && !same_name(&removal.name, PRIMARY));
    let stays_in_place = drops_no_data
        && !old.indexes.iter().any(|index| index.hashed)
        && *changes == Changes { drops: changes.drops.clone(), ..Changes::default() };
    let mut constraints = changes.drops.iter().filter(|removal| removal.part == Part::Constraint);
    match constraints.find(|removal| constraint_part(old, &removal.name) == Part::ForeignKey) {
        Some(removal) if !stays_in_place => Err(format!("the server may have kept the foreign key `{}`", removal.name)),
        _ => Ok(()),
    }
}

fn settle_removal(old: &Table, removal: &Removal) -> Result<Option<Removal>> {
    let name = &removal.name;
    let (exists, what) = match removal.part {
        Part::Column => (old.column(name).is_some(), "column"),
        Part::Index => (old.index(name).is_some(), "index"),
        // An engine without foreign keys accepts any name.
        Part::ForeignKey => (old.foreign_key(name).is_some() || !old.keeps_foreign_keys(), "foreign key"),
        Part::Period => (true, "period"),
        Part::Constraint => return Ok(Some(Removal { part: constraint_part(old, name), ..removal.clone() })),
    };
    if exists || removal.if_exists { Ok(exists.then(|| removal.clone())) } else { Err(missing(what, name)) }
}

fn constraint_part(old: &Table, name: &str) -> Part {
    if old.checks.iter().any(|check| same_name(check, name)) {
        Part::Constraint
    } else if old.foreign_key(name).is_some() {
        Part::ForeignKey
    } else if old.index(name).is_some_and(|index| index.unique) {
        Part::Index
    } else {
        // A check that the server named.
        Part::Constraint
    }
}

fn column_applies(old: &Table, earlier: &[ColumnDefinition], column: &ColumnDefinition) -> bool {
    match &column.replaces {
        Some(old_name) => old.column(old_name).is_some(),
        None => old.column(&column.name).is_none() && !earlier.iter().any(|other| same_name(&other.name, &column.name)),
    }
}

fn key_exists(old: &Table, earlier: &[KeyDefinition], key: &KeyDefinition) -> bool {
    if key.kind == KeyKind::Primary && old.index(PRIMARY).is_some() {
        return true;
    }
    let Some(name) = name_in_condition(key) else { return false };
    let in_old = match key.kind {
        KeyKind::Foreign(_) => old.foreign_key(name).is_some(),
        _ => old.index(name).is_some(),
    };
    let same_kind = |other: &KeyDefinition| std::mem::discriminant(&other.kind) == std::mem::discriminant(&key.kind);
    in_old
        || earlier.iter().any(|other| same_kind(other) && name_in_condition(other).is_some_and(|n| same_name(n, name)))
}

/// A key without a name is looked for under its first column's.
fn name_in_condition(key: &KeyDefinition) -> Option<&str> {
    match key.kind {
        KeyKind::Primary => Some(PRIMARY),
        _ => key.name.as_deref().or_else(|| key.parts.first()?.column.as_deref()),
    }
}
