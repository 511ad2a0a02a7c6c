//! Foreign keys that change rows with no trace in the binlog, and the order of tables that they call for.
//!
//! A reader runs such cascades itself, which takes the parent's rows. So a parent is whole before its child begins,
//! and tables that cascade to each other in a ring are read in one view.

use std::collections::BTreeSet;

use cdc_change::{Op, Rows, TableName, TableSchema};
use cdc_ddl::{Catalog, ForeignKey};

/// Every foreign key through which a change can cascade down to `table`.
pub fn cascades_to<'a>(table: &TableName, catalog: &'a Catalog) -> Vec<&'a ForeignKey> {
    let (mut keys, mut visited, mut waiting) = (Vec::new(), BTreeSet::new(), vec![table]);
    while let Some(child) = waiting.pop() {
        let Some((name, child)) = catalog.tables.get_key_value(child) else { continue };
        if visited.insert(name) {
            for key in child.foreign_keys.iter().filter(|key| key.acts_on_delete || key.acts_on_update) {
                keys.push(key);
                waiting.push(&key.parent);
            }
        }
    }
    keys
}

/// Whether these changes to the table of `schema` may cascade through `key`.
pub fn sets_off(key: &ForeignKey, schema: &TableSchema, rows: &Rows<'_>) -> bool {
    if !rows.cascades || key.parent != schema.name {
        return false;
    }
    match rows.op {
        Op::Insert => false,
        Op::Delete => key.acts_on_delete,
        Op::Update => {
            let is_referenced = |index: &usize| is_among(&schema.columns[*index].name, &key.parent_columns);
            let columns: Vec<_> = (0..schema.columns.len()).filter(is_referenced).collect();
            key.acts_on_update && rows.changes().flatten().any(|change| change.alters(&columns))
        }
    }
}

/// Whether these changes to the table of `schema` may cascade into the key of `child`, and so move its rows.
pub fn moves_rows_of(child: &TableName, catalog: &Catalog, schema: &TableSchema, rows: &Rows<'_>) -> bool {
    let Some(table) = catalog.tables.get(child).filter(|_| rows.op == Op::Update) else { return false };
    let writes_key = |key: &ForeignKey| {
        key.acts_on_update && table.schema(child).key_columns().any(|column| is_among(&column.name, &key.columns))
    };
    cascades_to(child, catalog).into_iter().any(|key| sets_off(key, schema, rows))
        && table.foreign_keys.iter().any(writes_key)
}

fn is_among(column: &str, columns: &[String]) -> bool {
    columns.iter().any(|other| other.to_lowercase() == column.to_lowercase())
}

fn ancestors<'a>(table: &TableName, catalog: &'a Catalog) -> BTreeSet<&'a TableName> {
    cascades_to(table, catalog).into_iter().map(|key| &key.parent).collect()
}

/// The tables in a ring with `table`, itself included. Empty if it is in none.
pub fn ring(table: &TableName, catalog: &Catalog) -> Vec<TableName> {
    ancestors(table, catalog).into_iter().filter(|other| ancestors(other, catalog).contains(table)).cloned().collect()
}

/// The tables to send. One of `except` is among them if another of them cascades to it.
pub fn parents_first(mut tables: Vec<TableName>, except: &[TableName], catalog: &Catalog) -> Vec<TableName> {
    let except: BTreeSet<_> = except.iter().collect();
    let wanted: BTreeSet<_> = tables.iter().filter(|table| !except.contains(table)).cloned().collect();
    tables.retain(|table| {
        wanted.contains(table) || ancestors(table, catalog).iter().any(|parent| wanted.contains(parent))
    });
    // A child has more ancestors than its parent, counting each as its own; the tables of a ring have the same ones.
    tables.sort_by_cached_key(|table| {
        let mut line: BTreeSet<_> = ancestors(table, catalog).into_iter().cloned().collect();
        line.insert(table.clone());
        (line.len(), line)
    });
    tables
}
