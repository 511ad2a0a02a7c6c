//! Deletes the rows of a live table that meet a condition. They are found without locks and deleted by their keys, so
//! no client of the other rows ever waits.

use cdc_change::{TableName, TableSchema};
use cdc_mysql::Connection;
use cdc_program::Result;

use crate::{
    apply::Statement,
    verify::{Comparison, Definition, KEYS_MAX, Range, Rows, Scope, Value},
};

/// Enough to hide a commit's cost, and too few to hold up a replica.
const ROWS_PER_TRANSACTION: usize = 4 * KEYS_MAX;

/// The table and what is left of it, unless that is nothing.
pub struct Sweep(Option<(Rows, Range)>);

impl Sweep {
    /// The table must have a key. With no condition, no row is deleted.
    pub async fn new(
        connection: &mut Connection,
        name: &TableName,
        condition: impl Fn(&TableSchema) -> Option<String>,
    ) -> Result<Self> {
        let rows = |definition: Definition| {
            let schema = definition.table.schema(name);
            let key: Vec<_> = schema.key_columns().map(|column| [column; 2].map(Value::of)).collect();
            let mut rows = Comparison::new([&definition; 2], &key, key.len()).target;
            rows.filter = Some(condition(&schema)?);
            Some((rows, Range { after: None, through: None }))
        };
        Ok(Self(Definition::read(connection, name).await?.and_then(rows)))
    }

    /// The deletes of the next transaction, and how many rows they are for.
    pub async fn next(&mut self, connection: &mut Connection) -> Result<Option<(Vec<Statement>, u64)>> {
        let Some((rows, rest)) = &mut self.0 else { return Ok(None) };
        let ending = format!("ORDER BY {} LIMIT {ROWS_PER_TRANSACTION}", rows.key.order());
        let keys = rows.keys(connection, Scope::range(rest), &ending).await?;
        let Some(last) = keys.last() else { return Ok(None) };
        rest.after = Some(last.clone());
        Ok(Some((keys.chunks(KEYS_MAX).map(|keys| rows.delete(keys).into()).collect(), keys.len() as u64)))
    }
}
