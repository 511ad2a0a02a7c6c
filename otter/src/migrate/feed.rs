//! Where a migration hears of the rows that change.

use std::time::Duration;

use cdc_change::{Cell, RowChange, TableName};
use cdc_mysql::{Connection, quote_table};
use cdc_program::{Fault, Recovery};
use erosa::{Bookmark, Change, Watch};

use super::{Halt, Outcome, plan::Plan};
use crate::verify::{KEYS_MAX, Key, values};

/// Heard at one time. This bounds the memory that a backlog takes.
const HEARD_KEYS_MAX: usize = 50_000;

pub enum Feed {
    /// Every change.
    Binlog(Box<Watch>),
    /// The writes that the triggers could not make, or may have made with other values.
    Doubts(TableName),
}

/// A fault that no retry mends means that changes are lost to the job.
pub fn lost(fault: Fault) -> Halt {
    match fault.recovery {
        Recovery::Stop => Halt::Doomed(Fault::stop(fault.error, "remove the cause, and run the migration again")),
        _ => fault.into(),
    }
}

impl Feed {
    pub fn bookmark(&self) -> Option<Bookmark> {
        if let Self::Binlog(watch) = self { Some(watch.bookmark().clone()) } else { None }
    }

    /// The keys that changed since the last call, and whether those are all.
    pub async fn hear(
        &mut self,
        connection: &mut Connection,
        plan: &Plan,
        time: Duration,
    ) -> Outcome<(Vec<Key>, bool)> {
        let mut keys = Vec::new();
        let is_all = match self {
            Self::Binlog(watch) => {
                let take =
                    |change: Change<'_>| logged_keys(change, plan, &mut keys).map(|()| keys.len() < HEARD_KEYS_MAX);
                watch.read(time, take).await.map_err(lost)?
            }
            // If otter dies with these in hand, the next run's verification finds their rows.
            Self::Doubts(name) => {
                let (table, key) = (quote_table(name), &plan.source().key);
                let doubts = values(
                    connection,
                    format!("SELECT `otter id`, {} FROM {table} LIMIT {HEARD_KEYS_MAX}", key.reads()),
                )
                .await?;
                for doubts in doubts.chunks(KEYS_MAX) {
                    let ids: Vec<_> = doubts
                        .iter()
                        .map(|row| String::from_utf8_lossy(row[0].as_deref().unwrap_or_default()))
                        .collect();
                    // Without a column beyond its key, MySQL 5.7 scans the table and waits for each open transaction.
                    let (ids, other) = (ids.join(","), &plan.pairs[0][0].sql);
                    let condition = format!("`otter id` IN ({ids}) AND ({other} IS NULL OR TRUE)");
                    connection
                        .execute(format!("DELETE {table} FROM {table} FORCE INDEX (PRIMARY) WHERE {condition}"))
                        .await?;
                }
                keys.extend(doubts.iter().map(|row| key.selected(&row[1..])));
                keys.len() < HEARD_KEYS_MAX
            }
        };
        Ok((keys, is_all))
    }
}

fn logged_keys(change: Change<'_>, plan: &Plan, keys: &mut Vec<Key>) -> cdc_program::Result<()> {
    let name = &plan.old.name;
    let rows = match change {
        Change::Rows(rows) => rows,
        Change::Ddl(ddl) => {
            return Err(Fault::stop(format!("{name} was changed during the migration, by: {:.200}", ddl.text()), ""));
        }
    };
    let unreadable = || Fault::stop(format!("a change to {name} was logged without a key that can be read"), "");
    for change in rows.changes() {
        let change: RowChange<'_> = change.map_err(|_| unreadable())?;
        let first = change.before().or(change.after());
        for row in first.into_iter().chain(change.after().filter(|_| change.alters(&plan.key))) {
            // A minimal image has only the columns that change.
            let cell = |&column: &usize| match row.cell(column) {
                Cell::Absent => first.map_or(Cell::Absent, |first| first.cell(column)),
                cell => cell,
            };
            keys.push(plan.source().key.logged(plan.key.iter().map(cell)).ok_or_else(unreadable)?);
        }
    }
    Ok(())
}
