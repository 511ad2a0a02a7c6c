//! The checks that a sync makes as it goes, made ahead of time for all of its tables.

use cdc_change::TableName;
use cdc_config::{Config, Hop, Role};
use cdc_mysql::{Connection, ErrorCode, list_tables, quote, quote_table};
use cdc_program::{Fault, Result};
use mysql_async::prelude::Queryable;

use super::{admission, sites};
use crate::target::{self, Cascades, Mapping, TargetTable, marks::Marks};

const PRIVILEGES: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX, REFERENCES, TRIGGER";

pub async fn examine(config: &Config, sync: &Hop, target: &mut Connection, problems: &mut Vec<Fault>) -> Result<()> {
    let name = &sync.sync;
    if target.is_read_only().await? {
        problems.push(Fault::reconfigure(format!("{} is read-only", target.url), "turn off `read_only` there"));
    }
    let fixed = sync
        .tables
        .0
        .iter()
        .filter_map(|pattern| pattern.fixed_database())
        .map(|database| sync.rename.database(&database));
    for database in fixed.chain([TableName::OTTER_DATABASE.to_owned()]) {
        problems.extend(lacks_privileges(target, &database).await?);
    }

    match sync.role {
        Role::Up => return Ok(()),
        Role::Down => problems.extend(sites::obstacles(config, sync).await?),
        Role::OneWay => {}
    }

    // The tables of a cluster are on no one server, and those of a share are not to be equal.
    if config.clusters.contains_key(&sync.from) || sync.slice.is_some() {
        return Ok(());
    }
    let has_begun = Marks::exist(target, &sync.name).await.unwrap_or(false);
    let mut source = target::connect_to_primary(&config.server(&sync.from)?.urls).await?;
    let mut occupied = Vec::new();
    let tables = list_tables(&mut source, |table| sync.tables.covers(table)).await?;
    problems.extend(
        sync.tables
            .0
            .iter()
            .filter(|pattern| !tables.iter().any(|table| pattern.covers(table)))
            .map(admission::covers_nothing),
    );
    for table in tables {
        let check = async {
            let (Some(ours), there) = (source.table(&table).await?, sync.rename.table(&table)) else { return Ok(()) };
            admission::check_parents(&table, &ours, config, sync)?;
            let Some(theirs) = target.table(&there).await? else { return Ok(()) };
            target::check_writable(target, &there, &theirs).await?;
            let is_excluded = admission::exclusion(config, sync, &table);
            let mapping = Mapping { name: there.clone(), is_excluded: &is_excluded, is_shared: false };
            TargetTable::new(ours.schema(&table), mapping, (&theirs, &[]), &Cascades::default(), &target.server)?;
            if !has_begun && !sync.overwrite && admission::has_rows(target, &there).await? {
                let columns: Vec<_> = ours.columns.iter().filter(|column| !is_excluded(&column.name)).collect();
                if !crate::verify::are_equal((&mut source, &table), (target, &there), &columns).await? {
                    occupied.push(there);
                }
            }
            Ok(())
        };
        problems.extend(check.await.err());
    }
    problems.extend((!occupied.is_empty()).then(|| admission::holds_other_rows(&occupied, name)));
    Ok(())
}

/// A server checks privileges before it looks for the table, so statements on one that does not exist tell.
async fn lacks_privileges(target: &mut Connection, database: &str) -> Result<Option<Fault>> {
    let absent = quote_table(&TableName::new(database, format!("otter doctor {:x}", fastrand::u64(..))));
    let probes = [
        format!("INSERT INTO {absent} VALUES ()"),
        format!("UPDATE {absent} SET a = 1"),
        format!("DELETE FROM {absent}"),
        format!("SELECT 1 FROM {absent}"),
        format!("CREATE TABLE {absent} LIKE {}", absent.replace("doctor", "patient")),
        format!("DROP TABLE {absent}"),
        format!("ALTER TABLE {absent} COMMENT ''"),
    ];
    let needed = if database == TableName::OTTER_DATABASE { 5 } else { probes.len() };
    for probe in probes.into_iter().take(needed) {
        if let Err(error) = target.driver.query_drop(probe).await
            && matches!(ErrorCode::of(&error), Some(ErrorCode::DATABASE_DENIED | ErrorCode::TABLE_DENIED))
        {
            let error = format!("{} lacks privileges on database `{database}`", target.url);
            return Ok(Some(Fault::reconfigure(
                error,
                format!("GRANT {PRIVILEGES} ON {}.* TO {}", quote(database), target.url.user),
            )));
        }
    }
    Ok(None)
}
