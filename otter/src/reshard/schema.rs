//! What a reshard needs of the tables, and the making of them on new shards.

use cdc_change::{TableName, TableSchema};
use cdc_ddl::Table;
use cdc_mysql::{Connection, quote, quote_table, quote_text};
use cdc_program::{Fault, Result};
use cdc_shard::{Place, Shard, ShardKey, Spread};
use mysql_async::Row;

use super::{Subject, guards::is_guard, job::Job};
use crate::target::{self, ddl};

pub fn key_position(key: &ShardKey, schema: &TableSchema) -> Result<usize> {
    let (name, column, fix) = (&schema.name, &key.column, "correct `tables` of the cluster");
    let position =
        key.position(schema).ok_or_else(|| Fault::reconfigure(format!("{name} has no column `{column}`"), fix))?;
    let declared = &schema.columns[position].declared;
    let unfit = || {
        Fault::reconfigure(
            format!("`{column} {declared}` of {name} cannot be a shard key: it is no integer, string or date"),
            fix,
        )
    };
    ShardKey::suits(&schema.columns[position].kind).then_some(position).ok_or_else(unfit)
}

/// The clean-up deletes rows that live on elsewhere, and a trigger would take those for real deletes.
pub async fn check_delete_triggers(connection: &mut Connection, name: &TableName) -> Result<()> {
    let sql = format!("SELECT trigger_name {} AND event_manipulation = 'DELETE'", target::unaware_triggers(name));
    let Some(trigger) = connection.first::<String>(sql).await? else { return Ok(()) };
    let error =
        format!("trigger `{trigger}` on {name} would fire for each moved row that is deleted from {}", connection.url);
    Err(Fault::stop(error, "wrap its body in `IF @otter_apply IS NULL THEN … END IF`"))
}

impl Subject<'_> {
    /// Refuses a table whose rows could not be moved one by one, or guarded.
    pub async fn check_table(
        &self,
        connection: &mut Connection,
        name: &TableName,
        table: &Table,
        copies: bool,
    ) -> Result<()> {
        let schema = table.schema(name);
        if let Some(Spread::ByKey(key)) = self.cluster.layout.spread(&name.table) {
            key_position(key, &schema)?;
        }
        if schema.key.is_empty() {
            let error = format!("{name} has no primary key, so its rows cannot be found again to be deleted");
            return Err(Fault::stop(error, "add one on every shard"));
        }
        if table.lacks_transactions() || table.system_versioned {
            let error = format!("{name} has no transactions, or keeps history, so a refused write would leave a trace");
            return Err(Fault::stop(error, "make it a plain InnoDB table on every shard"));
        }
        if copies {
            target::check_writable(connection, name, table).await
        } else {
            check_delete_triggers(connection, name).await
        }
    }

    /// A foreign key to or from a table that stays behind would be broken.
    pub async fn stray_ties(&self, connection: &mut Connection, shard: &Shard) -> Result<Vec<Fault>> {
        let tables = self.cluster.tables_of(shard);
        let is_sharded = |name: &TableName| {
            tables.covers(name) && self.cluster.layout.spread(&name.table) != Some(&Spread::Everywhere)
        };
        let ties = target::foreign_keys(connection, "TRUE").await?.into_iter();
        let strays = ties.filter(|(_, child, parent)| {
            (tables.covers(child) && !tables.covers(parent)) || (is_sharded(parent) && !is_sharded(child))
        });
        let refuse = |(key, child, parent)| {
            let error = format!("foreign key `{key}` ties {child} to {parent}, and their rows would not move together");
            Fault::stop(
                error,
                "give both a shard key in the cluster's `tables`, list the parent in `everywhere`, or drop the key",
            )
        };
        Ok(strays.map(refuse).collect())
    }

    /// Refuses a foreign key of a sharded table whose parent's rows would not end up with its own, or whose actions
    /// could not be carried out there.
    pub async fn check_ties(
        &self,
        connection: &mut Connection,
        name: &TableName,
        table: &Table,
        job: &Job,
    ) -> Result<()> {
        let Some(Spread::ByKey(key)) = self.cluster.layout.spread(&name.table) else { return Ok(()) };
        for tie in &table.foreign_keys {
            let refuse =
                |why: &str, fix: &str| Err(Fault::stop(format!("foreign key `{}` of {name} {why}", tie.name), fix));
            let (acts, own_part) = (
                tie.acts_on_delete || tie.acts_on_update,
                tie.columns.iter().position(|column| column.eq_ignore_ascii_case(&key.column)),
            );
            if own_part.is_some() && tie.sets_null {
                return refuse(
                    "sets the shard key to NULL, which would leave rows on the wrong shard",
                    "make it RESTRICT or CASCADE",
                );
            }
            let parent_key = match self.cluster.layout.spread(&tie.parent.table) {
                Some(Spread::ByKey(parent_key)) => parent_key,
                Some(Spread::Everywhere) if acts && !job.is_doubling => {
                    return refuse(
                        "acts on changes to a table that each shard has by itself",
                        "make it RESTRICT for the reshard",
                    );
                }
                _ => continue,
            };
            let is_by_key = own_part
                .and_then(|part| tie.parent_columns.get(part))
                .is_some_and(|column| column.eq_ignore_ascii_case(&parent_key.column));
            let Some(parent) = connection.table(&tie.parent).await?.filter(|_| !is_by_key) else { continue };
            let index = |alias: &str, key: &ShardKey, schema: TableSchema| {
                let column = &schema.columns[key_position(key, &schema)?];
                let number = key.number_sql(&column.kind, &format!("{alias}.{}", quote(&column.name)));
                Ok::<_, Fault>(Place::index_sql(&number, &job.to.len().to_string()))
            };
            let (own, theirs) =
                (index("c", key, table.schema(name))?, index("p", parent_key, parent.schema(&tie.parent))?);
            let pairs = tie
                .columns
                .iter()
                .zip(&tie.parent_columns)
                .map(|(c, p)| format!("c.{} = p.{} AND ", quote(c), quote(p)));
            let (child, parent, pairs) = (quote_table(name), quote_table(&tie.parent), pairs.collect::<String>());
            if connection
                .first::<u8>(format!("SELECT 1 FROM {child} c, {parent} p WHERE {pairs}{own} <> {theirs} LIMIT 1"))
                .await?
                .is_some()
            {
                return refuse(
                    "has rows whose parents would be on another shard",
                    "drop the key, or give both tables one shard key",
                );
            }
        }
        Ok(())
    }

    /// Creates on a taker those of a giver's tables that it lacks, each with the triggers that it has there.
    pub async fn copy_schema(&self, giver: &Shard, taker: &Shard) -> Result<()> {
        let (mut source, mut target) = tokio::try_join!(self.connect(giver), self.connect(taker))?;
        let (old, new) = (self.cluster.database_of(giver), self.cluster.database_of(taker));
        if let (Some(create), None) = (source.create_database_sql(old).await?, target.create_database_sql(new).await?) {
            ddl::run_printed(&mut target, create.replacen(&quote(old), &quote(new), 1).as_bytes()).await?;
        }
        target.execute(format!("USE {}", quote(new))).await?;
        for name in self.tables(&mut source, giver).await? {
            let there = TableName::new(new, &name.table);
            if let (Some(create), None) =
                (source.create_table_sql(&name).await?, target.create_table_sql(&there).await?)
            {
                ddl::run_printed(&mut target, &create).await?;
            }
            let present = triggers(&mut target, &there).await?;
            for trigger in triggers(&mut source, &name).await?.into_iter().filter(|trigger| !present.contains(trigger))
            {
                let shown: Row =
                    source.one(format!("SHOW CREATE TRIGGER {}", quote_table(&TableName::new(old, trigger)))).await?;
                let [mode, create] = [1, 2].map(|column| shown.get::<Vec<u8>, _>(column).unwrap_or_default());
                let create = String::from_utf8_lossy(&create).replace(&format!("{}.", quote(old)), "");
                target.execute(format!("SET sql_mode = {}", quote_text(&String::from_utf8_lossy(&mode)))).await?;
                target.execute(create).await?;
                target.execute(Connection::settings()).await?;
            }
        }
        Ok(())
    }
}

/// The users' own, in the order in which they fire.
async fn triggers(connection: &mut Connection, table: &TableName) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = {} AND event_object_table = {} \
         ORDER BY action_order",
        quote_text(&table.database),
        quote_text(&table.table)
    );
    Ok(connection.rows::<String>(sql).await?.into_iter().filter(|trigger| !is_guard(trigger)).collect())
}
