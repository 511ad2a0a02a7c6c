//! Sees that AUTO_INCREMENT numbers suit a cluster.
//!
//! Each shard hands out only the numbers of its own place, so new ones do not collide. But a row that was given its
//! number, or was there before the shards, may have one that another shard has yet to reach.

use cdc_change::TableName;
use cdc_mysql::{Connection, quote, quote_table};

use super::{Session, insert::unplaced};
use crate::{
    cluster::Table,
    failure::{Result, refuse},
    plan::{Insert, InsertRow},
    sql::{Literal, Mode, Sql},
};

/// `None` if only the server can tell.
pub fn is_numbered(sql: &Sql, row: &InsertRow) -> Option<bool> {
    let is_zero_kept = sql.dialect.has(Mode::NoAutoValueOnZero);
    match row.automatic.clone().map(|value| sql.literal(value)) {
        None | Some(Literal::Null) => Some(true),
        Some(Literal::Integer(number)) => Some(number == 0 && !is_zero_kept),
        Some(Literal::Text(digits)) => {
            str::from_utf8(&digits).ok()?.parse::<i128>().ok().map(|number| number == 0 && !is_zero_kept)
        }
        Some(_) => None,
    }
}

impl Session {
    pub(super) fn may_number(&self, sql: &Sql, insert: &Insert) -> bool {
        let has_counter = insert.table.columns.iter().any(|column| column.is_automatic);
        has_counter && (insert.rows.is_empty() || insert.rows.iter().any(|row| is_numbered(sql, row) != Some(false)))
    }

    /// Returns whether the insert may generate a number on this link, and whether only the server will know if it has.
    pub(super) async fn prepare_numbering(
        &mut self,
        sql: &Sql<'_>,
        insert: &Insert,
        link: usize,
    ) -> Result<(bool, bool)> {
        let (table, version) = (&insert.table, self.view.map.version);
        let Some(column) = table.columns.iter().position(|column| column.is_automatic) else {
            return Ok((false, false));
        };
        if !self.may_number(sql, insert) {
            table.clear_shards().clear();
            return Ok((false, false));
        }
        let ((increment, offset), place) = (self.links[link].numbering(), self.links[link].seat.place);
        match &table.rule {
            Some(rule) if place.count > 1 && table.locators[0] == column && !insert.rows.is_empty() => {
                let is_own = increment.is_multiple_of(place.count.into()) && place.holds(offset.into());
                if !is_own || rule.divisor != 1 || rule.bits.is_some() || rule.local_ids {
                    return Err(unplaced(table, "its shard would choose a key that it does not own"));
                }
            }
            Some(rule)
                if place.count > 1
                    && !table.locators.contains(&column)
                    && !rule.local_ids
                    && table.has_transactions
                    && !self.links[link].numbers_by_itself()
                    && !table.clear_shards().contains(&(version, place.index)) =>
            {
                self.pass_used_numbers(table, column, link).await?;
                table.clear_shards().push((version, place.index));
            }
            _ => {}
        }
        Ok((true, insert.is_opaque || insert.rows.iter().any(|row| is_numbered(sql, row).is_none())))
    }

    /// Moves a shard's counter past those of its numbers that rows of other shards have.
    async fn pass_used_numbers(&mut self, table: &Table, column: usize, link: usize) -> Result<()> {
        let (own, view, column) =
            (self.links[link].seat.clone(), self.view.clone(), quote(&table.columns[column].name));
        let name = |database: &str| TableName::new(database, &table.name);
        let counter = async |connection: &mut Connection| {
            let create = connection.create_table_sql(&name(&own.database)).await?.unwrap_or_default();
            let create = String::from_utf8_lossy(&create);
            let option = create.rsplit_once("\n)").and_then(|(_, options)| options.split_once(" AUTO_INCREMENT="));
            Ok(option.and_then(|(_, rest)| rest.split(' ').next()?.parse::<u64>().ok()).unwrap_or(1))
        };
        let (next, mut highest) = (own.ask(counter).await?, None);
        for seat in view.seats.iter().filter(|seat| seat.shard != own.shard) {
            let (table, is_own) = (quote_table(&name(&seat.database)), own.place.holds_sql(&column));
            let sql =
                format!("SELECT {column} FROM {table} WHERE {column} >= {next} AND {is_own} ORDER BY 1 DESC LIMIT 1");
            let used = if self.locks_tables {
                let link = self.link(seat).await?;
                self.links[link].backend.query(sql).await?.parse(0)
            } else {
                let read = async |connection: &mut Connection| {
                    connection.execute("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED").await?;
                    connection.first::<u64>(&sql).await
                };
                seat.ask(read).await?
            };
            highest = highest.max(used);
        }
        let Some(highest) = highest else { return Ok(()) };
        // An insert raises the counter even if it is rolled back. DDL would wait for every open transaction.
        let raise = format!(
            "SET @otter_apply = 1, foreign_key_checks = 0, sql_mode = '', lock_wait_timeout = 1, innodb_lock_wait_timeout = 1 \
             /*M!100201 , check_constraint_checks = 0 */; BEGIN; INSERT IGNORE INTO {} ({column}) VALUES ({highest}); ROLLBACK",
            quote_table(&name(&own.database))
        );
        // Dropping this connection undoes whatever is left of that.
        if let Ok(mut connection) = Connection::open(own.url(own.candidate())).await {
            let _ = connection.execute(raise).await;
        }
        if own.ask(counter).await? > highest {
            return Ok(());
        }
        let reason = format!("shard `{}` would hand out a number that another has in `{}`", own.shard, table.name);
        Err(refuse(
            reason,
            format_args!("run `ALTER TABLE {} AUTO_INCREMENT = {}`", table.name, u128::from(highest) + 1),
        ))
    }
}
