//! Gives the target the source's version of rows that differ, in order with the sync's own changes.

use std::collections::BTreeMap;

use cdc_change::{Column, Row, TableSchema};
use cdc_mysql::{Connection, quote, quote_table, write_literal};
use cdc_program::{Fault, Result};
use erosa::read_rows;

use super::{Check, tables::Subject};
use crate::{
    apply::{Failure, Manner},
    job::transfer,
    sync::{exclusion, realign},
    target::{Cascades, Mapping, TargetTable, check_writable},
    verify::{KEYS_MAX, Key, Pair, Rows, Scope, Sums},
};

fn keys_with(differences: &BTreeMap<Key, Sums>, is_wanted: impl Fn(&Sums) -> bool) -> Vec<Key> {
    differences.iter().filter(|(_, sums)| is_wanted(sums)).map(|(key, _)| key.clone()).collect()
}

/// The statements that give these rows back what the target's own and excluded columns hold now.
async fn own_values(connection: &mut Connection, subject: &Subject, keys: &[Key]) -> Result<Vec<Vec<u8>>> {
    let Subject { sources, target, comparison, columns: compared } = subject;
    let position = |column: &Column| target.table.column(&column.name).expect("the target has each compared column");
    let compared: Vec<_> = compared.iter().map(position).collect();
    let key = &compared[..sources[0].table.schema(&target.name).key.len()];
    let written = || (0..target.table.columns.len()).filter(|&column| !target.table.columns[column].generated);
    let own: Vec<_> = written().filter(|column| !compared.contains(column)).collect();
    if own.is_empty() || key.is_empty() {
        return Ok(Vec::new());
    }
    let columns = own.iter().chain(key).map(|&column| target.table.columns[column].clone()).collect();
    let schema = TableSchema { name: target.name.clone(), columns, key: Vec::new() };
    let clause = format!(" WHERE {} FOR UPDATE", comparison.target.condition(Scope::keys(keys)));
    let packed = read_rows(connection, &schema, clause.as_bytes()).await?;
    // Naming the others keeps ON UPDATE CURRENT_TIMESTAMP from changing them.
    let others =
        written().filter(|column| compared.contains(column)).map(|column| quote(&target.table.columns[column].name));
    let others: Vec<_> = others.map(|name| format!("{name} = {name}")).collect();
    let restore = |row: Row<'_>| {
        let mut sql = format!("UPDATE {} SET {}", quote_table(&target.name), others.join(", ")).into_bytes();
        for (index, (column, cell)) in schema.columns.iter().zip(row.cells()).enumerate() {
            let joint = [", ", " WHERE ", " AND "][(index + 1).saturating_sub(own.len()).min(2)];
            sql.extend(format!("{joint}{} = ", quote(&column.name)).bytes());
            write_literal(&mut sql, &column.kind, cell).map_err(|damage| Failure::from(damage).fault)?;
        }
        Ok(sql)
    };
    unpack(&packed).map(restore).collect()
}

fn unpack(mut packed: &[u8]) -> impl Iterator<Item = Row<'_>> {
    std::iter::from_fn(move || Row::take(&mut packed).ok())
}

impl Check<'_> {
    /// For a one-way sync. The rows are locked on the source and the sync has applied all earlier changes, so it has
    /// none for them until the lock ends. By then this transaction holds them on the target.
    pub(super) async fn overwrite(&mut self, subject: &Subject, differences: BTreeMap<Key, Sums>) -> Result<()> {
        let (Subject { sources, target, comparison, .. }, pair) = (subject, &mut self.pairs[0]);
        check_writable(pair.target(), &target.name, &target.table).await?;
        let mut tables = Vec::new();
        for source in sources {
            let is_excluded = exclusion(self.config, self.hop, &source.name);
            let mapping = Mapping { name: target.name.clone(), is_excluded: &is_excluded, is_shared: false };
            let (schema, definition) = (source.table.schema(&source.name), (&target.table, &target.create[..]));
            tables.push(TargetTable::new(schema, mapping, definition, &Cascades::default(), &pair.target().server)?);
        }

        let keys: Vec<_> = differences.into_keys().collect();

        let write = async {
            let Pair { source, remote: Some(remote) } = &mut *pair else { unreachable!("a check has two connections") };
            remote.execute("BEGIN").await?;
            // Deleting first frees the unique values that the rows may have swapped.
            let restorations = own_values(remote, subject, &keys).await?;
            remote.execute(comparison.target.delete(&keys)).await?;
            let manner = Manner::Live { cascades: false };
            for (rows, table) in comparison.sources.iter().zip(&tables) {
                transfer((source, &table.source), &rows.condition(Scope::keys(&keys)), (remote, table), manner).await?;
            }
            for restoration in restorations {
                remote.execute(restoration).await?;
            }
            // This also shows that the source's connection, and so the lock, has lasted.
            match pair.differences(comparison, &keys).await?.is_empty() {
                true => Ok(()),
                false => Err(Fault::stop("the table does not keep the source's values", "give it the source's types")),
            }
        };
        let outcome = write.await;
        pair.target().execute(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
        outcome
    }

    /// Between sites, the higher one sends its version down through its topic. Returns whether that has arrived.
    pub(super) async fn realign(&mut self, subject: &Subject, differences: &BTreeMap<Key, Sums>) -> Result<bool> {
        /// Whole rows are read, and they may be large.
        const ROWS_MAX: usize = KEYS_MAX / 10;
        let (name, comparison, pair) = (&subject.target.name, &subject.comparison, &mut self.pairs[0]);
        let schema = subject.sources[0].table.schema(name);
        let clause = |rows: &Rows, keys: &[Key]| format!(" WHERE {}", rows.condition(Scope::keys(keys))).into_bytes();
        for is_only_below in [true, false] {
            for keys in keys_with(differences, |[high, _]| (high.rows == 0) == is_only_below).chunks(ROWS_MAX) {
                let packed = match is_only_below {
                    true => read_rows(pair.target(), &schema, &clause(&comparison.target, keys)).await?,
                    false => read_rows(&mut pair.source, &schema, &clause(&comparison.sources[0], keys)).await?,
                };
                let rows: Vec<_> = unpack(&packed).collect();
                realign(&mut pair.source, self.hop, name, &rows).await?;
            }
        }
        self.settle().await;
        Ok(self.obstacle.is_none())
    }
}
