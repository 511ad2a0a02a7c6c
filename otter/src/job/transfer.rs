//! Carries rows from one server to another: erosa reads them, and the apply engine writes them.

use cdc_change::{Op, Rows, TableSchema};
use cdc_mysql::Connection;
use cdc_program::Result;
use erosa::Selection;

use crate::{
    apply::{Failure, Group, Manner, run_statements},
    target::TargetTable,
};

/// Writes the rows that meet a condition in the target's open transaction, and returns how many there were. Both
/// connections must be in UTC. Memory does not depend on the number of rows.
pub async fn transfer(
    (source, schema): (&mut Connection, &TableSchema),
    condition: &str,
    (target, table): (&mut Connection, &TargetTable),
    manner: Manner,
) -> Result<u64> {
    let mut selection = Selection::begin(source, schema, format!(" WHERE {condition}").as_bytes()).await?;
    let (mut count, mut outcome) = (0, Ok(()));
    // The source's answer is read to its end even after a failure, so that its connection can be used again.
    while let Some(chunk) = selection.next().await? {
        let rows = Rows { schema: 0, op: Op::Insert, cascades: false, count: chunk.count, bytes: &chunk.bytes };
        count += u64::from(chunk.count);
        if outcome.is_ok() {
            outcome = write(target, table, rows, manner).await;
        }
    }
    outcome.map(|()| count).map_err(|failure| failure.fault)
}

async fn write(target: &mut Connection, table: &TargetTable, rows: Rows<'_>, manner: Manner) -> Result<(), Failure> {
    let mut group = Group::default();
    group.add(table, rows.changes(), manner)?;
    run_statements(target, group.into_statements()?).await
}
