//! Creates and drops triggers on tables that clients use.

use cdc_change::TableName;
use cdc_mysql::{Connection, quote, quote_table, quote_text};
use cdc_program::{Fault, Recovery, Result};

use crate::job::{Locker, unlock};

pub struct NewTrigger {
    pub name: String,
    /// The user's trigger that it is, or stands in for.
    pub own_name: Option<String>,
    /// Assignments for SET, under which the body is to be read.
    pub settings: Option<String>,
    pub create: String,
}

impl NewTrigger {
    /// `when` is as in `BEFORE INSERT`.
    pub fn new(name: TableName, when: &str, table: &TableName, body: &str) -> Self {
        let create =
            format!("CREATE TRIGGER {} {when} ON {} FOR EACH ROW {body}", quote_table(&name), quote_table(table));
        Self { name: name.table, own_name: None, settings: None, create }
    }

    pub async fn create(&self, connection: &mut Connection) -> Result<()> {
        if let Some(settings) = &self.settings {
            connection
                .execute(format!("SET @otter_mode = @@sql_mode, @otter_collation = @@collation_connection, {settings}"))
                .await?;
        }
        let outcome = connection.execute(&self.create).await;
        if self.settings.is_some() {
            connection.execute("SET sql_mode = @otter_mode, collation_connection = @otter_collation").await?;
        }
        outcome.map(drop).map_err(|fault| match fault.error.ends_with("(error 1419)") {
            true => Fault::reconfigure(fault.error, "this migration needs triggers: set `log_bin_trust_function_creators = ON`, or use an account with SUPER"),
            false => match &self.own_name {
                Some(name) if fault.recovery != Recovery::Retry => {
                    let fix = "drop it for the migration, or make it fit the new table and use an account that may name its definer";
                    Fault::stop(format!("trigger {} cannot be carried over: {}", quote(name), fault.error), fix)
                }
                _ => fault,
            },
        })
    }
}

/// Each with the time at which it was created, in the order in which they fire.
pub async fn listed(connection: &mut Connection, table: &TableName) -> Result<Vec<(String, String)>> {
    let sql = format!(
        "SELECT trigger_name, IFNULL(UNIX_TIMESTAMP(created), 0) FROM information_schema.triggers \
         WHERE event_object_schema = {} AND event_object_table = {} ORDER BY action_order, trigger_name",
        quote_text(&table.database),
        quote_text(&table.table)
    );
    connection.rows(sql).await
}

pub fn is_otters(name: &str) -> bool {
    name.contains(TableName::WORKING_MARK)
}

pub fn drop_statement(table: &TableName, trigger: &str) -> String {
    format!("DROP TRIGGER IF EXISTS {}.{}", quote(&table.database), quote(trigger))
}

/// Creates those that the table lacks. For each it locks the tables that clients use, which keeps their pauses short.
pub async fn create_missing(
    (connection, locker): (&mut Connection, &mut Locker),
    table: &TableName,
    in_use: &[&TableName],
    triggers: &[NewTrigger],
) -> Result<()> {
    let present = if triggers.is_empty() { Vec::new() } else { listed(connection, table).await? };
    for trigger in triggers.iter().filter(|trigger| present.iter().all(|(name, _)| *name != trigger.name)) {
        if !in_use.is_empty() {
            locker.lock(connection, in_use).await?;
        }
        let outcome = trigger.create(connection).await;
        unlock(connection).await.and(outcome)?;
    }
    Ok(())
}

pub async fn drop_otters(connection: &mut Connection, locker: &mut Locker, table: &TableName) -> Result<()> {
    for (name, _) in listed(connection, table).await?.iter().filter(|(name, _)| is_otters(name)) {
        locker.lock(connection, &[table]).await?;
        let outcome = connection.execute(drop_statement(table, name)).await;
        unlock(connection).await.and(outcome)?;
    }
    Ok(())
}

/// Learns at the start, on a table that nobody uses yet, whether they can be created at the end.
pub async fn try_out(connection: &mut Connection, table: &TableName, triggers: &[NewTrigger]) -> Result<()> {
    for trigger in triggers {
        trigger.create(connection).await?;
        connection.execute(drop_statement(table, &trigger.name)).await?;
    }
    Ok(())
}
