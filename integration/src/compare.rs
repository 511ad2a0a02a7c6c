//! Compares a database on two servers, byte for byte: tables, columns, indexes, foreign keys and rows.

use std::collections::HashMap;

use mysql_async::{Row, Value, prelude::Queryable};

use crate::{Server, quote};

type RawRow = Vec<Option<Vec<u8>>>;

const EXAMPLE_ROWS: usize = 3;

pub async fn assert_same_database(source: &Server, target: &Server, database: &str) {
    if let Some(difference) = difference(source, target, database).await {
        panic!("{}: {difference}", source.flavor());
    }
}

/// The first difference found, in words.
pub async fn difference(source: &Server, target: &Server, database: &str) -> Option<String> {
    if !target.sql("SHOW DATABASES").await.iter().any(|row| row[0] == database) {
        return Some(format!("the target has no database {database}"));
    }
    let (tables, target_tables) = tokio::join!(tables(source, database), tables(target, database));
    if tables != target_tables {
        return Some(format!("{database} has the tables {tables:?} on the source, {target_tables:?} on the target"));
    }
    for table in tables {
        let name = format!("{}.{}", quote(database), quote(&table));
        let (shape, target_shape) = tokio::join!(Shape::of(source, &name), Shape::of(target, &name));
        if shape != target_shape {
            return Some(format!("{name} differs\nsource: {shape:?}\ntarget: {target_shape:?}"));
        }
        let select = format!("SELECT {} FROM {name}", shape.exact_columns(source.flavor().is_mysql_8_or_later()));
        let (rows, target_rows) = tokio::join!(raw_rows(source, &select), raw_rows(target, &select));
        if let Some(difference) = row_difference(rows, target_rows) {
            return Some(format!("{name}: {difference}"));
        }
    }
    None
}

async fn tables(server: &Server, database: &str) -> Vec<String> {
    let rows = server.sql(&format!("SHOW FULL TABLES FROM {}", quote(database))).await;
    let with_rows = rows.into_iter().filter(|row| !matches!(row[1].as_str(), "VIEW" | "SEQUENCE"));
    let mut names: Vec<_> = with_rows.map(|mut row| row.remove(0)).collect();
    names.sort();
    names
}

#[derive(Debug, PartialEq)]
struct Shape {
    /// Name, type, collation and nullability.
    columns: Vec<Vec<String>>,
    /// Non-unique, index name, place in it and column.
    index_parts: Vec<Vec<String>>,
    foreign_keys: Vec<String>,
}

impl Shape {
    async fn of(server: &Server, table: &str) -> Self {
        let columns = server.sql(&format!("SHOW FULL COLUMNS FROM {table}")).await;
        let indexes = server.sql(&format!("SHOW INDEX FROM {table}")).await;
        let definition = server.sql(&format!("SHOW CREATE TABLE {table}")).await.remove(0).remove(1);
        let mut index_parts: Vec<_> = indexes.iter().map(|row| row[1..5].to_vec()).collect();
        index_parts.sort();
        let foreign_keys = definition.lines().filter(|line| line.contains(" FOREIGN KEY "));
        // A copy has today's layout of a time, whichever the source has.
        let modern = |fact: &String| fact.replace(" /* mariadb-5.3 */", "");
        Self {
            columns: columns.iter().map(|row| row[..4].iter().map(modern).collect()).collect(),
            index_parts,
            foreign_keys: foreign_keys.map(|line| line.trim_matches([' ', ',']).to_owned()).collect(),
        }
    }

    /// A plain SELECT hides a FLOAT's last digits, and shows ENUM's error value like an empty label, and
    /// a DECIMAL inside JSON like a double.
    fn exact_columns(&self, has_json_table: bool) -> String {
        let expressions = self.columns.iter().map(|column| match (quote(&column[0]), &column[1]) {
            (name, kind) if kind.starts_with("float") => format!("{name} + 0e0"),
            (name, kind) if kind.starts_with("enum") => format!("{name}, {name} + 0"),
            (name, kind) if kind == "json" && has_json_table => {
                let values = format!("JSON_TABLE({name}, '$**[0]' COLUMNS (`a value` JSON PATH '$')) v");
                format!("{name}, (SELECT GROUP_CONCAT(JSON_TYPE(`a value`)) FROM {values})")
            }
            (name, _) => name,
        });
        expressions.collect::<Vec<_>>().join(", ")
    }
}

async fn raw_rows(server: &Server, select: &str) -> Vec<RawRow> {
    let bytes = |value| if let Value::Bytes(bytes) = value { Some(bytes) } else { None };
    let mut connection = server.connect().await;
    connection.query_drop("SET time_zone = '+00:00', character_set_results = binary").await.expect("set up a session");
    let rows = connection.query_map(select, |row: Row| row.unwrap().into_iter().map(bytes).collect()).await;
    let _ = connection.disconnect().await;
    rows.unwrap_or_else(|error| panic!("{select}: {error}"))
}

fn row_difference(source: Vec<RawRow>, target: Vec<RawRow>) -> Option<String> {
    let mut report = format!("{} rows on the source, {} on the target", source.len(), target.len());
    let mut surplus = HashMap::<RawRow, i64>::new();
    for (rows, weight) in [(source, 1), (target, -1)] {
        for row in rows {
            *surplus.entry(row).or_default() += weight;
        }
    }
    let mut unmatched: Vec<_> = surplus.into_iter().filter(|(_, count)| *count != 0).collect();
    if unmatched.is_empty() {
        return None;
    }
    unmatched.sort();
    report += &format!(", {} unmatched", unmatched.len());
    for (row, count) in unmatched.iter().take(EXAMPLE_ROWS) {
        let values =
            row.iter().map(|value| format!("{:.60}", value.as_deref().unwrap_or(b"NULL").escape_ascii().to_string()));
        let side = if *count > 0 { "source" } else { "target" };
        report += &format!("\n  only on the {side}: ({})", values.collect::<Vec<_>>().join(", "));
    }
    Some(report)
}
