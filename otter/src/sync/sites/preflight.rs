//! What would keep sites from converging, found before anything is written.

use cdc_change::TableName;
use cdc_config::{Config, Hop};
use cdc_ddl::Table;
use cdc_mysql::{Connection, list_tables, quote_text};
use cdc_program::{Fault, Recovery, Result};

use super::site_table::{have_same_columns, key_index};
use crate::target;

const SETTINGS: [(&str, &str, &str); 2] = [
    ("binlog_format", "ROW", "otter's marks would not be logged as rows"),
    ("binlog_row_image", "FULL", "a change could neither overwrite a row nor be kept whole"),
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
            outcomes.push(check_alike(hop, name, (&mut high, &above), (&mut low, &below)).await);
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
    let names: std::collections::BTreeSet<_> = names.into_iter().collect();
    for stray in list_tables(&mut low, |name| hop.tables.covers(name) && !names.contains(name)).await? {
        problems.push(Fault::stop(
            format!("{stray} exists at `{}` and not at `{}`, so its rows would stay where they are", hop.to, hop.from),
            format!("move it to `{}`, drop it, or leave it out of `tables`", hop.sites[0]),
        ));
    }
    let mut said = std::collections::BTreeSet::new();
    problems.retain(|problem| said.insert(problem.error.clone()));
    Ok(problems)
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
    let sql = format!(
        "SELECT DISTINCT constraint_name, table_schema, table_name, referenced_table_schema, referenced_table_name \
         FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL AND {condition}"
    );
    let refuse = |(key, database, table, parent_database, parent): (String, String, String, String, String)| {
        let (child, parent) = (TableName::new(database, table), TableName::new(parent_database, parent));
        (is_synced(&child) || is_synced(&parent)).then(|| {
            Fault::stop(
                format!("foreign key `{key}` ties {child} to {parent}, and one site could delete a parent while another adds a child"),
                format!("run `ALTER TABLE {child} DROP FOREIGN KEY {key}`, or leave both tables out of `tables`"),
            )
        })
    };
    Ok(connection.rows(sql).await?.into_iter().filter_map(refuse).collect())
}

/// A table that the low site has already must take and refuse the same rows as the high site's.
async fn check_alike(
    hop: &Hop,
    name: &TableName,
    high: (&mut Connection, &Table),
    low: (&mut Connection, &Table),
) -> Result<()> {
    let unique_keys = |table: &Table| {
        let parts = |index: &cdc_ddl::Index| {
            (index.columns.iter().flatten().map(|name| table.column(name)).collect::<Vec<_>>(), index.has_prefix)
        };
        table.indexes.iter().filter(|index| index.unique).map(parts).collect::<std::collections::BTreeSet<_>>()
    };
    let columns = format!(
        "SELECT collation_name, character_maximum_length, is_nullable FROM information_schema.columns \
         WHERE table_schema = {} AND table_name = {} ORDER BY ordinal_position",
        quote_text(&name.database),
        quote_text(&name.table)
    );
    type Details = (Option<String>, Option<u64>, String);
    let plain = |details: Vec<Details>| {
        details.into_iter().map(|(collation, length, nullable)| {
            (collation.map(|name| name.replace("utf8mb3", "utf8")), length, nullable)
        })
    };
    let what = if !have_same_columns(&high.1.schema(name), &low.1.schema(name)) {
        "columns or another primary key"
    } else if unique_keys(high.1) != unique_keys(low.1) {
        "unique keys"
    } else if !plain(high.0.rows(&*columns).await?).eq(plain(low.0.rows(&*columns).await?)) {
        "collations, lengths or NULL columns"
    } else {
        return Ok(());
    };
    Err(Fault::stop(
        format!("{name} has other {what} at `{}` than at `{}`", hop.to, hop.from),
        format!("make it the same at `{}`, or drop it there and otter will copy it", hop.to),
    ))
}

/// Refuses sites that could give two new rows one number. A site that is cut off is not waited for.
pub async fn check_counters(config: &Config, hop: &Hop, table: &TableName) -> Result<()> {
    let mut ranges: Vec<(&String, (u64, u64))> = Vec::new();
    for site in &hop.sites {
        let ask = async {
            let sql = "SELECT @@GLOBAL.auto_increment_increment, @@GLOBAL.auto_increment_offset";
            target::connect_to_primary(&config.server(site)?.urls).await?.one(sql).await
        };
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

/// Each is an increment and an offset. A server ignores an offset that is larger than its increment.
fn overlap(a: (u64, u64), b: (u64, u64)) -> bool {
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
