//! The definitions of very many tables, read a database at a time.
//!
//! For SHOW CREATE TABLE, MySQL 8 loads the table, which takes a millisecond once they no longer all fit its cache. Its
//! `information_schema` loads none. An outline is a CREATE TABLE made from that, with only what [`super::TargetTable`]
//! reads: the columns and the unique keys. Only an InnoDB table that has nothing else of weight gets one.

use std::collections::BTreeMap;

use cdc_change::TableName;
use cdc_mysql::{Connection, quote, quote_text};
use cdc_program::Result;

use super::foreign_keys;

/// So few are read one by one in no time.
const READ_ALONE_MAX: usize = 100;
/// A database is outlined once one in so many of its tables has been asked for, as the two ways have then cost the same.
const OUTLINES_PER_READ: usize = 16;

/// It must be replaced after DDL.
#[derive(Default)]
pub struct Outlines {
    asked: usize,
    by_database: BTreeMap<String, Database>,
}

struct Database {
    asked: usize,
    /// By table: the items between its brackets.
    tables: BTreeMap<String, Vec<String>>,
    is_outlined: bool,
}

impl Outlines {
    /// An outline, or else the table's whole definition. `None` if there is no such table.
    pub async fn create_table_sql(&mut self, connection: &mut Connection, name: &TableName) -> Result<Option<Vec<u8>>> {
        self.asked += 1;
        if self.asked > READ_ALONE_MAX
            && connection.server.is_mysql_from(80000)
            && let Some(items) = self.items(connection, name).await?
        {
            return Ok(Some(format!("CREATE TABLE {} ({items}) ENGINE=InnoDB", quote(&name.table)).into()));
        }
        connection.create_table_sql(name).await
    }

    async fn items(&mut self, connection: &mut Connection, name: &TableName) -> Result<Option<String>> {
        let condition = format!("table_schema = {}", quote_text(&name.database));
        if !self.by_database.contains_key(&name.database) {
            let sql =
                format!("SELECT table_name FROM information_schema.tables WHERE {condition} AND engine = 'InnoDB'");
            let tables = connection.rows::<String>(sql).await?.into_iter().map(|table| (table, Vec::new())).collect();
            self.by_database.insert(name.database.clone(), Database { asked: 0, tables, is_outlined: false });
        }
        let database = self.by_database.get_mut(&name.database).expect("it was just listed");
        database.asked += 1;
        if !database.is_outlined && database.asked * OUTLINES_PER_READ >= database.tables.len() {
            database.outline(connection, &condition).await?;
        }
        Ok(database.tables.get(&name.table).filter(|items| !items.is_empty()).map(|items| items.join(", ")))
    }
}

impl Database {
    async fn outline(&mut self, connection: &mut Connection, condition: &str) -> Result<()> {
        let children = foreign_keys(connection, condition).await?.into_iter().map(|(_, child, _)| (child.table, None));
        let (columns, keys) = (columns(connection, condition).await?, unique_keys(connection, condition).await?);
        for (table, item) in children.chain(columns).chain(keys) {
            match (self.tables.get_mut(&table), item) {
                (Some(items), Some(item)) => items.push(item),
                _ => drop(self.tables.remove(&table)),
            }
        }
        self.is_outlined = true;
        Ok(())
    }
}

/// A table, and an item of its outline. `None` if it can have no outline.
type Item = (String, Option<String>);

async fn columns(connection: &mut Connection, condition: &str) -> Result<Vec<Item>> {
    type Facts = (String, u32, String, Vec<u8>, Option<String>, bool, bool, bool);
    let sql = format!(
        "SELECT table_name, ordinal_position, column_name, column_type, collation_name, is_nullable = 'YES', \
         column_default IS NOT NULL OR extra LIKE '%auto_increment%', generation_expression <> '' \
         FROM information_schema.columns WHERE {condition}"
    );
    let mut rows = connection.rows::<Facts>(sql).await?;
    rows.sort_by_key(|row| row.1);
    let item = |(table, _, name, declared, collation, is_nullable, has_default, is_generated): Facts| {
        // Some characters of an ENUM's labels are printed as `?`, or escaped in another way than in a statement.
        let is_plain = declared.iter().all(|byte| matches!(byte, b' '..=b'~') && !b"?\\".contains(byte));
        let collation = collation.map(|collation| format!(" COLLATE {collation}")).unwrap_or_default();
        let null = if is_nullable { "NULL" } else { "NOT NULL" };
        let default = if has_default { " DEFAULT (0)" } else { "" };
        let column = format!("{} {}{collation} {null}{default}", quote(&name), String::from_utf8_lossy(&declared));
        (table, (is_plain && !is_generated).then_some(column))
    };
    Ok(rows.into_iter().map(item).collect())
}

async fn unique_keys(connection: &mut Connection, condition: &str) -> Result<Vec<Item>> {
    let sql = format!(
        "SELECT table_name, index_name, seq_in_index, column_name, sub_part \
         FROM information_schema.statistics WHERE {condition} AND non_unique = 0"
    );
    let mut parts = connection.rows::<(String, String, u32, Option<String>, Option<u32>)>(sql).await?;
    parts.sort();
    let keys = parts.chunk_by(|a, b| (&a.0, &a.1) == (&b.0, &b.1)).map(|key| {
        // An expression has no column.
        let parts = key.iter().map(|(.., column, prefix)| {
            Some(quote(column.as_ref()?) + &prefix.map(|prefix| format!("({prefix})")).unwrap_or_default())
        });
        let (table, index, ..) = &key[0];
        let kind = if index == "PRIMARY" { "PRIMARY KEY".to_owned() } else { format!("UNIQUE KEY {}", quote(index)) };
        (table.clone(), parts.collect::<Option<Vec<_>>>().map(|parts| format!("{kind} ({})", parts.join(", "))))
    });
    Ok(keys.collect())
}
