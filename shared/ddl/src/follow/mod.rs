//! Works out a table from the table before and one statement's clauses.
//!
//! The steps and their order are the server's. It does not run clauses one by one: it settles the conditional ones
//! against the old table, walks the old columns and keys, and then adds the new ones. So every name in a DROP, CHANGE
//! or RENAME means the old table, and every name after AFTER or in a new key means the new one.

mod columns;
mod conditions;
mod foreign_keys;
mod indexes;
mod strings;

use cdc_change::{Charset, TableName};
pub use columns::Renames;
pub use foreign_keys::rename_automatic;

use crate::{
    Result, Table,
    session::Server,
    syntax::{Changes, KeyKind, Part, TableCharset},
    table::{Period, Role, same_name},
};

/// Above what any server allows. They bound the work on one statement, which compares names in pairs.
const COLUMNS_MAX: usize = 4096;
const KEYS_MAX: usize = 512;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub name: &'a TableName,
    pub database_charset: Charset,
    pub server: Server,
}

pub fn create(changes: &Changes, context: Context) -> Result<Table> {
    build(&empty(context.database_charset), changes, context, true).map(|(table, _)| table)
}

/// A table as the server printed it, with its indexes in the server's order already.
pub fn printed(name: &TableName, changes: &Changes, server: Server) -> Result<Table> {
    let context = Context { name, database_charset: Charset::Unknown, server };
    let mut changes = changes.clone();
    for key in &mut changes.keys {
        if let KeyKind::Foreign(reference) = &mut key.kind {
            reference.makes_index = false;
        }
    }
    let (mut table, _) = build(&empty(Charset::Unknown), &changes, context, false)?;
    // AUTO_INCREMENT implies NOT NULL when it is read, but not when it is printed.
    for (column, definition) in table.columns.iter_mut().zip(&changes.columns).filter(|(_, new)| new.auto_increment) {
        column.nullable = !definition.said_not_null;
    }
    for index in table.indexes.iter_mut().filter(|index| !index.unique && index.role == Role::Declared) {
        let columns = || index.columns.iter().map(Option::as_ref);
        if table.foreign_keys.iter().any(|key| key.columns.iter().map(Some).eq(columns())) {
            index.role = Role::Either;
        }
    }
    Ok(table)
}

pub fn alter(old: &Table, changes: &Changes, context: Context) -> Result<(Table, Renames)> {
    // A bare RENAME TO, or work on partitions, does not even sort the indexes again.
    if *changes == Changes::default() {
        return Ok((old.clone(), Renames::default()));
    }
    check_size(old, changes)?;
    let changes = conditions::settle(old, changes, context.server)?;
    let sorts_keys = !context.server.mariadb || !changes.keys.is_empty() || breaks_first_key(old, &changes);
    let (table, renames) = build(old, &changes, context, sorts_keys)?;
    Ok((if restores_indexes(old, &table, &changes) { old.clone() } else { table }, renames))
}

/// Unless an index is added, MariaDB sorts them again only if the key that identified rows no longer can.
fn breaks_first_key(old: &Table, changes: &Changes) -> bool {
    let Some(key) =
        old.indexes.first().filter(|index| index.unique && !index.hashed && (index.primary || !index.has_prefix))
    else {
        return false;
    };
    let names = || key.columns.iter().flatten();
    let becomes_nullable = |name: &String| {
        changes.columns.iter().any(|new| new.nullable && new.replaces.as_ref().is_some_and(|old| same_name(old, name)))
    };
    names().all(|name| old.column(name).is_some_and(|at| !old.columns[at].nullable))
        && names().any(|name| changes.drops(Part::Column, name) || !key.primary && becomes_nullable(name))
}

/// A server that finds an index dropped and added again just as it was does nothing, so the index keeps its place.
fn restores_indexes(old: &Table, new: &Table, changes: &Changes) -> bool {
    !changes.keys.is_empty()
        && *changes == Changes { drops: changes.drops.clone(), keys: changes.keys.clone(), ..Changes::default() }
        && (&new.columns, &new.foreign_keys, &new.checks, &new.period)
            == (&old.columns, &old.foreign_keys, &old.checks, &old.period)
        && new.indexes.len() == old.indexes.len()
        && new.indexes.iter().all(|index| old.indexes.contains(index))
}

/// CREATE TABLE … LIKE.
pub fn copy(original: &Table, context: Context) -> Result<Table> {
    let (table, _) = build(original, &Changes::default(), context, true)?;
    Ok(Table { foreign_keys: Vec::new(), ..table })
}

fn empty(charset: Charset) -> Table {
    Table {
        columns: Vec::new(),
        indexes: Vec::new(),
        foreign_keys: Vec::new(),
        engine: String::new(),
        system_versioned: false,
        sequence: false,
        charset,
        details: Vec::new(),
        checks: Vec::new(),
        period: None,
    }
}

fn build(old: &Table, changes: &Changes, context: Context, sorts_keys: bool) -> Result<(Table, Renames)> {
    check_size(old, changes)?;

    let resolve = |charset| match charset {
        TableCharset::Named(charset) => charset,
        TableCharset::OfDatabase => context.database_charset,
    };
    let mut table = Table {
        engine: changes.engine.clone().unwrap_or_else(|| old.engine.clone()),
        system_versioned: changes.system_versioned.unwrap_or(old.system_versioned),
        sequence: changes.sequence.unwrap_or(old.sequence),
        ..empty(changes.charset.or(changes.convert_to).map_or(old.charset, resolve))
    };
    let kept_checks = old.checks.iter().filter(|name| !changes.drops(Part::Constraint, name));
    table.checks = kept_checks.chain(&changes.checks).cloned().collect();

    let renames = columns::follow(old, changes, changes.convert_to.map(resolve), context.server, &mut table)?;

    follow_period(old, changes, &renames, &mut table)?;
    let ranks = indexes::follow(old, changes, &renames, context.server, &mut table)?;
    if sorts_keys {
        indexes::sort(&mut table, ranks);
    }
    foreign_keys::follow(old, changes, &renames, context, &mut table)?;
    Ok((table, renames))
}

fn check_size(old: &Table, changes: &Changes) -> Result<()> {
    let columns = [old.columns.len(), changes.columns.len(), changes.column_edits.len(), changes.drops.len()];
    let keys = [old.indexes.len(), old.foreign_keys.len(), changes.keys.len(), changes.key_renames.len()];
    if columns.iter().any(|&count| count > COLUMNS_MAX) || keys.iter().any(|&count| count > KEYS_MAX) {
        return Err(format!("it has more than {COLUMNS_MAX} columns or {KEYS_MAX} keys"));
    }
    if old.columns.len() != old.details.len() {
        return Err("its stored definition is damaged".to_owned());
    }
    Ok(())
}

fn follow_period(old: &Table, changes: &Changes, renames: &Renames, table: &mut Table) -> Result<()> {
    let kept = old.period.as_ref().filter(|period| !changes.drops(Part::Period, &period.name)).map(|period| {
        let renamed = |name| renames.new_name(name).unwrap_or(name).to_owned();
        Period { name: period.name.clone(), start: renamed(&period.start), end: renamed(&period.end) }
    });
    let Some(period) = kept.or_else(|| changes.period.clone()) else { return Ok(()) };
    for name in [&period.start, &period.end] {
        let column = position(table, name)?;
        table.columns[column].nullable = false;
    }
    table.period = Some(period);
    Ok(())
}

fn position(table: &Table, column: &str) -> Result<usize> {
    table.column(column).ok_or_else(|| missing("column", column))
}

fn missing(part: &str, name: &str) -> String {
    format!("the statement names the {part} `{name}`, which the table is not known to have")
}

impl Changes {
    pub(crate) fn drops(&self, part: Part, name: &str) -> bool {
        self.drops.iter().any(|removal| removal.part == part && same_name(&removal.name, name))
    }
}
