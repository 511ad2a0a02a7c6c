//! The new table's foreign keys, with the names that the server gives them.

use super::{Context, Renames, position};
use crate::{
    Result, Table,
    syntax::{Changes, KeyKind, Part},
};

pub fn follow(old: &Table, changes: &Changes, renames: &Renames, context: Context, table: &mut Table) -> Result<()> {
    if !table.keeps_foreign_keys() {
        return Ok(());
    }
    for key in old.foreign_keys.iter().filter(|key| !changes.drops(Part::ForeignKey, &key.name)) {
        let mut key = key.clone();
        renames.apply(&mut key.columns);
        if key.parent == *context.name {
            renames.apply(&mut key.parent_columns);
        }
        table.foreign_keys.push(key);
    }

    let stem = automatic_stem(&context.name.table);
    let numbers = old.foreign_keys.iter().filter_map(|key| key.name.strip_prefix(&stem)?.parse::<u32>().ok());
    let mut last_number = u64::from(numbers.max().unwrap_or(0));
    for key in &changes.keys {
        let KeyKind::Foreign(reference) = &key.kind else { continue };
        // Only MariaDB names the constraint after its index.
        let given = if context.server.mariadb { &key.name } else { &reference.constraint };
        let name = given.clone().unwrap_or_else(|| {
            last_number += 1;
            format!("{stem}{last_number}")
        });
        let column = |name: &String| Ok(table.columns[position(table, name)?].name.clone());
        let columns = key.parts.iter().filter_map(|part| part.column.as_ref()).map(column).collect::<Result<_>>()?;
        let mut key = reference.foreign_key(name, columns);
        // MySQL takes the parent's primary key instead, which only the catalog knows.
        if key.parent_columns.is_empty() && context.server.mariadb {
            key.parent_columns.clone_from(&key.columns);
        }
        table.foreign_keys.push(key);
    }
    // The servers keep no order of their own, and print them by name.
    table.foreign_keys.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(())
}

/// The names that the server made from a table's name follow it when it is renamed.
pub fn rename_automatic(table: &mut Table, from: &str, to: &str) {
    let old_stem = automatic_stem(from);
    for key in &mut table.foreign_keys {
        if let Some(number) = key.name.strip_prefix(&old_stem) {
            key.name = automatic_stem(to) + number;
        }
    }
    table.foreign_keys.sort_by(|a, b| a.name.cmp(&b.name));
}

fn automatic_stem(table: &str) -> String {
    format!("{table}_ibfk_")
}
