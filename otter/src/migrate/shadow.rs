//! Makes the new table, empty.

use cdc_change::TableName;
use cdc_mysql::{Connection, quote, quote_table};
use cdc_program::{Fault, Recovery, Result};

use super::{
    original,
    plan::Plan,
    spec::{Mode, Spec},
    words::words,
};
use crate::verify::Definition;

/// Finds rows by the old key while the new table has no other index for that.
pub const HELPER_INDEX: &str = "otter_old_key";

fn refused(fault: Fault) -> Fault {
    match fault.recovery {
        Recovery::Stop => Fault::reconfigure(fault.error, "correct --alter"),
        _ => fault,
    }
}

pub async fn drop_table(connection: &mut Connection, name: &TableName) -> Result<()> {
    // A DROP that finds nothing is logged all the same.
    if connection.has_table(name).await? {
        connection.execute(format!("DROP TABLE {}", quote_table(name))).await?;
    }
    Ok(())
}

/// The clause comes last, so that it holds whatever the user's say.
pub fn instant_alter(name: &TableName, alter: &str) -> String {
    format!("ALTER TABLE {} {alter}\n, ALGORITHM = INSTANT", quote_table(name))
}

/// Makes a table like `old`, which [`alter`] is to change. Returns true, and leaves none, if the server can make the
/// change on `old` itself at once.
pub async fn create_like(
    connection: &mut Connection,
    old: &Definition,
    name: &TableName,
    spec: &Spec,
    may_be_instant: bool,
) -> Result<bool> {
    let drops_data = original::heirs(connection, old, spec)?.contains(&None);
    connection.execute(format!("CREATE TABLE {} LIKE {}", quote_table(name), quote_table(&old.name))).await?;
    let is_plain =
        may_be_instant && spec.mode == Mode::Chase && spec.sets.is_empty() && spec.to.is_none() && !drops_data;
    let Some(alter) = spec.alter.as_ref().filter(|_| is_plain) else { return Ok(false) };
    match connection.execute(instant_alter(name, alter)).await {
        Ok(_) => drop_table(connection, name).await.map(|()| true),
        Err(fault) if fault.recovery == Recovery::Stop => Ok(false),
        Err(fault) => Err(fault),
    }
}

/// Changes a table that [`create_like`] made.
pub async fn alter(connection: &mut Connection, old: &Definition, name: &TableName, spec: &Spec) -> Result<()> {
    let renames = name_checks(connection, old, name).await?;
    let Some(mut alter) = spec.alter.clone() else { return Ok(()) };
    for pair in words(&alter).windows(2).rev().filter(|pair| ["check", "constraint"].contains(&&*pair[0].text)) {
        if let Some((_, new)) = renames.iter().find(|(old, _)| *old == pair[1].text) {
            alter.replace_range(pair[1].span.clone(), &quote(new));
        }
    }
    connection.execute(format!("ALTER TABLE {} {alter}", quote_table(name))).await.map(drop).map_err(refused)
}

/// Each check's name in lower case, and the rest of its definition.
fn checks(create: &str) -> Vec<(String, &str)> {
    let lines = create.lines().filter(|line| line.starts_with("  CONSTRAINT `"));
    let check = |line| {
        let mut words = words(line).into_iter().skip(1);
        let (name, keyword) = (words.next()?, words.next().filter(|word| word.text == "check")?);
        Some((name.text, line[keyword.span.start..].trim_end_matches(',')))
    };
    lines.filter_map(check).collect()
}

/// In MySQL a check's name is unique in its database, and LIKE numbers them all. So a name that the user chose gains or
/// loses an underscore instead. The others follow the table through its renaming.
async fn name_checks(connection: &mut Connection, old: &Definition, name: &TableName) -> Result<Vec<(String, String)>> {
    let create = String::from_utf8_lossy(&old.create);
    let own = checks(&create);
    if own.is_empty() || connection.server.mariadb {
        return Ok(Vec::new());
    }
    let rename = |check: &str| match (
        check.strip_prefix(&format!("{}_chk_", old.name.table.to_lowercase())),
        check.strip_prefix('_'),
    ) {
        (Some(number), _) => format!("{}_chk_{number}", name.table),
        (_, Some(plain)) => plain.to_owned(),
        _ => format!("_{check}").chars().take(64).collect(),
    };
    let numbered = original::printed(connection, name).await?.0;
    let drops: Vec<_> = checks(&numbered).iter().map(|(check, _)| format!("DROP CHECK {}", quote(check))).collect();
    let adds: Vec<_> =
        own.iter().map(|(check, rest)| format!("ADD CONSTRAINT {} {rest}", quote(&rename(check)))).collect();
    for clauses in [drops, adds] {
        connection.execute(format!("ALTER TABLE {} {}", quote_table(name), clauses.join(", "))).await?;
    }
    Ok(own.into_iter().map(|(check, _)| (check.clone(), rename(&check))).collect())
}

/// Makes the table on another server from its printed definition, and changes it.
pub async fn create_elsewhere(
    connection: &mut Connection,
    old: &Definition,
    name: &TableName,
    spec: &Spec,
) -> Result<()> {
    if connection.create_database_sql(&name.database).await?.is_none() {
        connection.execute(format!("CREATE DATABASE {}", quote(&name.database))).await?;
    }
    let columns = old.create.windows(3).position(|bytes| bytes == b" (\n").unwrap_or_default();
    // Strict mode may refuse a default that the source holds.
    connection.execute("SET sql_mode = 'ALLOW_INVALID_DATES,NO_ENGINE_SUBSTITUTION'").await?;
    connection
        .execute([format!("CREATE TABLE {}", quote_table(name)).as_bytes(), &old.create[columns..]].concat())
        .await?;
    connection.execute(Connection::settings()).await?;
    if let Some(alter) = &spec.alter {
        connection.execute(format!("ALTER TABLE {} {alter}", quote_table(name))).await.map_err(refused)?;
    }
    Ok(())
}

pub fn refuse_unfit(Plan { new, .. }: &Plan) -> Result<()> {
    let (table, fix) = (&new.table, "make that change with a plain ALTER TABLE");
    if !table.foreign_keys.is_empty() {
        return Err(Fault::stop(
            "the new table would have a foreign key, which its old rows could break while they are copied",
            fix,
        ));
    }
    if table.lacks_transactions() || table.system_versioned {
        return Err(Fault::stop(
            "the new table would have no transactions, or keep a history of the copy",
            "add `ENGINE = InnoDB` to --alter",
        ));
    }
    Ok(())
}

/// Gives the new table an index on the old key if it has none.
pub async fn add_helper(connection: &mut Connection, plan: &Plan) -> Result<()> {
    if plan.new.index_on(&plan.new_key()).is_none() {
        let part = |[_, new]: &[crate::verify::Value; 2]| {
            let is_long = ["text", "blob"].iter().any(|kind| new.column.declared.ends_with(kind));
            format!("{}{}", new.sql, if is_long { "(100)" } else { "" })
        };
        let parts: Vec<_> = plan.pairs[..plan.key.len()].iter().map(part).collect();
        connection
            .execute(format!(
                "ALTER TABLE {} ADD KEY {HELPER_INDEX} ({})",
                quote_table(&plan.new.name),
                parts.join(", ")
            ))
            .await?;
    }
    Ok(())
}

/// The plain indexes that can be built once the rows are in, which sorts them and is several times faster.
pub fn deferrable(connection: &Connection, plan: &Plan) -> Vec<(String, String)> {
    let new = &plan.new;
    let is_found_without = new.index_on(&plan.new_key()).is_some_and(|index| index.unique);
    let Some(create) = str::from_utf8(&new.create).ok().filter(|_| is_found_without) else { return Vec::new() };
    let (_, definitions) = cdc_ddl::defer_indexes(create, &connection.server.session(&new.name.database));
    new.table.indexes.iter().filter(|index| !index.unique).map(|index| index.name.clone()).zip(definitions).collect()
}

pub async fn drop_indexes(connection: &mut Connection, name: &TableName, indexes: &[(String, String)]) -> Result<()> {
    let drops: Vec<_> = indexes.iter().map(|(index, _)| format!("DROP KEY {}", quote(index))).collect();
    if !drops.is_empty() {
        connection.execute(format!("ALTER TABLE {} {}", quote_table(name), drops.join(", "))).await?;
    }
    Ok(())
}

/// Adds those that the table lacks.
pub async fn add_indexes(connection: &mut Connection, table: &TableName, indexes: &[(String, String)]) -> Result<()> {
    let present = connection.table(table).await?.map(|table| table.indexes).unwrap_or_default();
    let lacking = indexes.iter().filter(|(name, _)| present.iter().all(|index| index.name != *name));
    let adds: Vec<_> = lacking.map(|(_, definition)| format!("ADD {definition}")).collect();
    if !adds.is_empty() {
        tracing::info!("building {} indexes", adds.len());
        connection.execute(format!("ALTER TABLE {} {}", quote_table(table), adds.join(", "))).await?;
    }
    Ok(())
}
