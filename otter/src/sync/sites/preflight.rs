//! What would keep sites from converging, found before anything is written.

use std::collections::{BTreeMap, BTreeSet};

use cdc_change::{Column, ColumnKind, TableName};
use cdc_config::{Config, Hop};
use cdc_ddl::Table;
use cdc_mysql::{Connection, list_tables, quote_text};
use cdc_program::{Fault, Recovery, Result};

use super::site_table::{have_same_columns, key_index};
use crate::{target, verify::Definition};

const SETTINGS: [(&str, &str, &str); 2] = [
    ("binlog_format", "ROW", "otter's marks would not be logged as rows"),
    ("binlog_row_image", "FULL", "a change would not hold its whole row"),
];

/// All that stands in the way of a downward hop and its reverse.
pub async fn obstacles(config: &Config, hop: &Hop) -> Result<Vec<Fault>> {
    let mut high = target::connect_to_primary(&config.server(&hop.from)?.urls).await?;
    let mut low = target::connect_to_primary(&config.server(&hop.to)?.urls).await?;
    if high.server.fingerprint == low.server.fingerprint {
        let error = format!("sites `{}` and `{}` are one server", hop.from, hop.to);
        return Ok(vec![Fault::reconfigure(error, "correct the `url` of one")]);
    }
    let mut problems = [wrong_settings(&mut high, &hop.from).await?, wrong_settings(&mut low, &hop.to).await?].concat();
    let (names, mut counted) = (list_tables(&mut high, |name| hop.tables.covers(name)).await?, None);
    for name in &names {
        let Some(above) = high.table(name).await? else { continue };
        counted = counted.or(above.has_auto_increment().then_some(name));
        let mut outcomes =
            vec![check_table(&mut high, name, &above).await, target::check_writable(&mut high, name, &above).await];
        if let Some(below) = low.table(name).await? {
            outcomes.push(check_alike((&hop.from, &mut high, name), (&hop.to, &mut low, name)).await);
            outcomes.push(target::check_writable(&mut low, name, &below).await);
        }
        problems.extend(outcomes.into_iter().filter_map(Result::err));
    }
    if let Some(name) = counted {
        problems.extend(check_counters(config, hop, name).await.err());
    }
    for site in [&mut high, &mut low] {
        problems.extend(foreign_keys(site, |name| hop.tables.covers(name), "TRUE").await?);
    }
    let names: BTreeSet<_> = names.into_iter().collect();
    for stray in list_tables(&mut low, |name| hop.tables.covers(name) && !names.contains(name)).await? {
        problems.push(Fault::stop(
            format!("{stray} exists at `{}` and not at `{}`, so its rows would stay where they are", hop.to, hop.from),
            format!("move it to `{}`, drop it, or leave it out of `tables`", hop.sites[0]),
        ));
    }
    problems.extend(unlike_databases(hop, &mut high, &mut low).await?);
    Ok(distinct(problems))
}

pub fn distinct(mut problems: Vec<Fault>) -> Vec<Fault> {
    let mut said = BTreeSet::new();
    problems.retain(|problem| said.insert(problem.error.clone()));
    problems
}

/// A table that is created later takes its database's collation.
pub async fn unlike_databases(hop: &Hop, high: &mut Connection, low: &mut Connection) -> Result<Vec<Fault>> {
    let sql =
        "SELECT schema_name, REPLACE(default_collation_name, 'utf8mb3_', 'utf8_') FROM information_schema.schemata";
    let below: BTreeMap<String, String> = low.rows(sql).await?.into_iter().collect();
    let refuse = |(name, collation): (String, String)| {
        let other = below.get(&name).filter(|other| hop.tables.covers_database(&name) && **other != collation)?;
        Some(Fault::stop(
            format!("database `{name}` has the collation {other} at `{}`, and {collation} at `{}`", hop.to, hop.from),
            format!("run `ALTER DATABASE {} COLLATE {collation}` at `{}`", cdc_mysql::quote(&name), hop.to),
        ))
    };
    Ok(high.rows(sql).await?.into_iter().filter_map(refuse).collect())
}

pub async fn wrong_settings(connection: &mut Connection, site: &str) -> Result<Vec<Fault>> {
    let mut problems = Vec::new();
    for (name, needed, why) in SETTINGS {
        let found: String = connection.one(format!("SELECT @@GLOBAL.{name}")).await?;
        if found != needed {
            let fix = format!("run `SET GLOBAL {name} = '{needed}'` there, and set it in the server's options too");
            problems.push(Fault::stop(format!("`{site}` has {name} = {found}, so {why}"), fix));
        }
    }
    Ok(problems)
}

/// Refuses a table whose rows cannot be judged one by one.
pub async fn check_table(connection: &mut Connection, name: &TableName, table: &Table) -> Result<()> {
    let schema = table.schema(name);
    if key_index(table, &schema).is_none() || schema.key_columns().any(|column| column.generated) {
        return Err(Fault::stop(
            format!("{name} has no primary key of whole, plain columns, so no site could tell which row another means"),
            "add one at the first site, or leave the table out of `tables`",
        ));
    }
    let (database, table) = (quote_text(&name.database), quote_text(&name.table));
    // Asking for the keys that refer to a table reads every table's definition, and the start has looked for those.
    let own = format!("table_schema = {database} AND table_name = {table}");
    foreign_keys(connection, |_| true, &own).await?.pop().map_or(Ok(()), Err)
}

/// A cascade at one site and a new child at another would leave them apart, as cascades are not logged.
async fn foreign_keys(
    connection: &mut Connection,
    is_synced: impl Fn(&TableName) -> bool,
    condition: &str,
) -> Result<Vec<Fault>> {
    let refuse = |(key, child, parent): (String, TableName, TableName)| {
        (is_synced(&child) || is_synced(&parent)).then(|| {
            Fault::stop(
                format!("foreign key `{key}` ties {child} to {parent}, and one site could delete a parent while another adds a child"),
                format!("run `ALTER TABLE {child} DROP FOREIGN KEY {key}`, or leave both tables out of `tables`"),
            )
        })
    };
    Ok(target::foreign_keys(connection, condition).await?.into_iter().filter_map(refuse).collect())
}

/// Refuses a table that would not take and refuse the same rows as its model. Each is a place, for messages, with a
/// connection and a name there.
pub async fn check_alike(
    model: (&str, &mut Connection, &TableName),
    copy: (&str, &mut Connection, &TableName),
) -> Result<()> {
    let (Some(ours), Some(theirs)) =
        (Definition::read(model.1, model.2).await?, Definition::read(copy.1, copy.2).await?)
    else {
        return Ok(());
    };
    // With prefix lengths and expressions, and without the keys' names.
    let unique_keys = |definition: &Definition| {
        let create = String::from_utf8_lossy(&definition.create).to_lowercase();
        let keys = create
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with("primary key ") || line.starts_with("unique key "));
        let parts = |line: &str| {
            Some(line[line.find(" (")?..line.split(" comment '").next()?.rfind(')')?].replace(" desc", ""))
        };
        keys.filter_map(parts).collect::<BTreeSet<_>>()
    };
    // Other kinds of server print an expression in other ways.
    let kind = |connection: &Connection| (connection.server.mariadb, connection.server.version >= 80000);
    let expressions = |definition: &Definition| {
        let create = String::from_utf8_lossy(&definition.create).into_owned();
        let expression = |line: &str| {
            Some(line[line.find(" GENERATED ALWAYS AS (")?..line.split(" COMMENT '").next()?.rfind(')')?].to_owned())
        };
        create.lines().filter_map(expression).collect::<Vec<_>>()
    };
    let details = |definition: &Definition| {
        let detail = |column: &Column| {
            let collation = definition.collation(&column.name).cloned();
            let has_length = matches!(column.kind, ColumnKind::Text { .. } | ColumnKind::Binary { .. });
            (collation, has_length.then(|| column.declared.clone()), column.nullable)
        };
        definition.table.columns.iter().map(detail).collect::<Vec<_>>()
    };
    let what = if !have_same_columns(&ours.table.schema(model.2), &theirs.table.schema(copy.2)) {
        "columns or another primary key"
    } else if unique_keys(&ours) != unique_keys(&theirs) {
        "unique keys"
    } else if details(&ours) != details(&theirs) {
        "collations, lengths or NULL columns"
    } else if kind(model.1) == kind(copy.1) && expressions(&ours) != expressions(&theirs) {
        "generated columns"
    } else {
        return Ok(());
    };
    Err(Fault::stop(
        format!("{} has other {what} at `{}` than at `{}`", copy.2, copy.0, model.0),
        format!("make it the same at `{}`; if it holds nothing of use there, drop it and otter will make it", copy.0),
    ))
}

/// Refuses sites that could give two new rows one number. A site that is cut off is not waited for.
pub async fn check_counters(config: &Config, hop: &Hop, table: &TableName) -> Result<()> {
    let mut ranges: Vec<(&String, (u64, u64))> = Vec::new();
    for site in &hop.sites {
        let ask = async { counter_range(&mut target::connect_to_primary(&config.server(site)?.urls).await?).await };
        let range = match ask.await {
            Err(fault) if fault.recovery == Recovery::Retry => continue,
            range => range?,
        };
        if let Some((other, _)) = ranges.iter().find(|(_, other)| overlap(range, *other)) {
            let offsets: Vec<_> = (1..).zip(&hop.sites).map(|(offset, site)| format!("{offset} at `{site}`")).collect();
            return Err(Fault::stop(
                format!("{table} has an AUTO_INCREMENT column, and `{other}` and `{site}` hand out the same numbers"),
                format!(
                    "set auto_increment_increment to {} or more, the same at every site, and auto_increment_offset to {}",
                    hop.sites.len(),
                    offsets.join(", ")
                ),
            ));
        }
        ranges.push((site, range));
    }
    Ok(())
}

pub async fn counter_range(connection: &mut Connection) -> Result<(u64, u64)> {
    connection.one("SELECT @@GLOBAL.auto_increment_increment, @@GLOBAL.auto_increment_offset").await
}

/// Each is an increment and an offset. A server ignores an offset that is larger than its increment.
pub fn overlap(a: (u64, u64), b: (u64, u64)) -> bool {
    let is_in =
        |(increment, offset): (u64, u64), number: u64| offset > increment || number % increment == offset % increment;
    a.1 > a.0 || (0..b.0).any(|step| is_in(b, a.1 + step * a.0))
}

#[cfg(test)]
mod tests {
    use super::overlap;

    #[test]
    fn ranges_overlap_when_some_number_is_in_both() {
        for (a, b, overlaps) in [
            ((1, 1), (1, 1), true),
            ((2, 1), (2, 2), false),
            ((2, 1), (4, 3), true),
            ((2, 1), (4, 2), false),
            ((2, 1), (3, 2), true),
            ((1, 1), (10, 2), true),
            ((2, 1), (2, 4), true),
        ] {
            assert_eq!((overlap(a, b), overlap(b, a)), (overlaps, overlaps), "{a:?} and {b:?}");
        }
    }
}
