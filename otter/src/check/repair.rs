//! Gives the target the source's version of rows that differ, in order with the sync's own changes.

use std::collections::BTreeMap;

use cdc_change::Row;
use cdc_program::{Fault, Result};
use erosa::read_rows;

use super::{Check, tables::Subject};
use crate::{
    apply::Manner,
    job::transfer,
    sync::{exclusion, realign},
    target::{Mapping, TargetTable, check_writable},
    verify::{KEYS_MAX, Key, Pair, Rows, Scope, Sums},
};

fn keys_with(differences: &BTreeMap<Key, Sums>, is_wanted: impl Fn(&Sums) -> bool) -> Vec<Key> {
    differences.iter().filter(|(_, sums)| is_wanted(sums)).map(|(key, _)| key.clone()).collect()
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
            tables.push(TargetTable::new(schema, mapping, definition, [].into_iter(), &pair.target().server)?);
        }
        // Deleting first frees unique values, but would lose what the target's own columns hold.
        let keeps_rows =
            comparison.has_key && tables.iter().all(|table| table.has_own_columns && table.upsert.is_some());
        let manner = if keeps_rows { Manner::Snapshot } else { Manner::Live { cascades: false } };
        let deleted = keys_with(&differences, |[source, _]| !keeps_rows || source.rows == 0);
        let keys: Vec<_> = differences.into_keys().collect();

        let write = async {
            let Pair { source, remote: Some(remote) } = &mut *pair else { unreachable!("a check has two connections") };
            remote.execute(format!("BEGIN; {}", comparison.target.delete(&deleted))).await?;
            for (rows, table) in comparison.sources.iter().zip(&tables) {
                transfer((source, &table.source), &rows.condition(Scope::keys(&keys)), (remote, table), manner).await?;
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
                let mut rest = &packed[..];
                let rows: Vec<_> = std::iter::from_fn(|| Row::take(&mut rest).ok()).collect();
                realign(&mut pair.source, self.hop, name, &rows).await?;
            }
        }
        self.settle().await;
        Ok(self.obstacle.is_none())
    }
}
