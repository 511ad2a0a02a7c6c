//! Whether two tables hold the same rows.

use cdc_change::{Column, ColumnKind, TableName};
use cdc_mysql::{Connection, quote, quote_table};
use cdc_program::Result;

pub async fn are_equal(
    a: (&mut Connection, &TableName),
    b: (&mut Connection, &TableName),
    columns: &[&Column],
) -> Result<bool> {
    let sums = tokio::try_join!(checksum(a.0, a.1, columns), checksum(b.0, b.1, columns))?;
    Ok(sums.0 == sums.1)
}

/// The number of rows, and the sum of their hashes. A sum, unlike XOR, notices a pair of equal rows, and hashing each
/// value by itself keeps NULL, empty and swapped values apart.
async fn checksum(
    connection: &mut Connection,
    table: &TableName,
    columns: &[&Column],
) -> Result<(u64, Option<String>)> {
    let value = |column: &&Column| {
        let name = quote(&column.name);
        let exact = match column.kind {
            ColumnKind::Float | ColumnKind::Double => format!("{name} * 1e0"),
            ColumnKind::Enum { .. } => format!("CONCAT({name} + 0, ' ', {name})"),
            _ => name,
        };
        format!("IFNULL(SHA2(CAST({exact} AS BINARY), 256), '-')")
    };
    let row = format!("SHA2(CONCAT({}), 256)", columns.iter().map(value).collect::<Vec<_>>().join(", "));
    connection
        .one(format!(
            "SELECT COUNT(*), SUM(CAST(CONV(LEFT({row}, 16), 16, 10) AS UNSIGNED)) FROM {}",
            quote_table(table)
        ))
        .await
}
