//! A table as lines of text, from our definition and from the server's `information_schema`.

use std::collections::BTreeSet;

use cdc_change::{Charset, Column, ColumnKind, TableName};
use cdc_ddl::Table;
use mysql_async::{Conn, Row, prelude::Queryable};

/// Reads a row's cells as text, with NULL as empty.
async fn rows(server: &mut Conn, sql: String) -> Vec<Vec<String>> {
    let cell = |value| mysql_async::from_value::<Option<String>>(value).unwrap_or_default();
    server.query_map(sql, |row: Row| row.unwrap().into_iter().map(cell).collect()).await.unwrap()
}

pub async fn table_names(server: &mut Conn) -> BTreeSet<TableName> {
    let sql = "SELECT table_schema, table_name FROM information_schema.tables
        WHERE table_schema IN ('d', 'e') AND table_type <> 'VIEW'";
    rows(server, sql.to_owned()).await.iter().map(|row| TableName::new(&row[0], &row[1])).collect()
}

pub fn of_table(table: &Table) -> Vec<String> {
    let mut facts = Vec::from_iter(table.columns.iter().enumerate().map(|(at, column)| column_fact(at, column)));
    let schema = table.schema(&TableName::default());
    facts.push(format!("key {:?}", Vec::from_iter(schema.key_columns().map(|column| &column.name))));
    let indexes = table.indexes.iter().map(|index| IndexFact {
        name: index.name.clone(),
        unique: index.unique,
        columns: index.columns.iter().map(|name| name.clone().unwrap_or_default()).collect(),
        has_prefix: index.has_prefix,
    });
    facts.extend(index_facts(&Vec::from_iter(indexes)));
    facts.extend(BTreeSet::from_iter(table.foreign_keys.iter().map(|key| {
        let (columns, parent_columns) = (key.columns.join(","), key.parent_columns.join(","));
        foreign_key_fact(
            [&key.name, &columns, &key.parent.to_string(), &parent_columns],
            key.acts_on_delete,
            key.acts_on_update,
        )
    })));
    facts
}

/// What only SHOW CREATE TABLE tells in the same way on every server.
pub fn only_printed(table: &Table, mariadb: bool) -> Vec<String> {
    let engine = if table.engine.is_empty() { "innodb" } else { &table.engine };
    // MariaDB sometimes gives a default to a TIMESTAMP that an ALTER does not name. The catalog does not.
    let is_timestamp = |at: usize| matches!(table.columns[at].kind, ColumnKind::Timestamp { .. });
    let defaults = (0..table.columns.len()).filter(|&at| table.has_default(at) && !(mariadb && is_timestamp(at)));
    let mut facts = Vec::from_iter(defaults.map(|at| format!("default for {}", table.columns[at].name)));
    facts.extend(table.indexes.iter().filter(|index| index.hashed).map(|index| format!("hashed {}", index.name)));
    facts.push(format!("{engine}, versioned {}, sequence {}", table.system_versioned, table.sequence));
    facts.extend((!table.sequence).then(|| format!("{:?}", table.charset)));
    facts
}

pub async fn on_server(server: &mut Conn, name: &TableName) -> Vec<String> {
    let (database, table) = (&name.database, &name.table);
    let sql = format!(
        "SELECT column_name, data_type, column_type, character_set_name, is_nullable, extra, numeric_precision,
            numeric_scale, datetime_precision, character_octet_length
        FROM information_schema.columns WHERE table_schema = '{database}' AND table_name = '{table}'
        ORDER BY ordinal_position"
    );
    let column_rows = rows(server, sql).await;
    let columns = Vec::from_iter(column_rows.iter().map(|row| column(row)));
    let indexes = indexes(server, name, &columns).await;
    let identifies =
        |name: &String| column_rows.iter().any(|row| row[0] == *name && row[4] == "NO" && !row[5].contains("VIRTUAL"));
    let key = indexes.iter().find(|index| index.name == "PRIMARY").or_else(|| {
        indexes.iter().find(|index| index.unique && !index.has_prefix && index.columns.iter().all(identifies))
    });

    let mut facts = Vec::from_iter(columns.iter().enumerate().map(|(at, column)| column_fact(at, column)));
    facts.push(format!("key {:?}", key.map_or(&[][..], |index| &index.columns)));
    facts.extend(index_facts(&indexes));
    facts.extend(foreign_keys(server, name).await);
    facts
}

fn column_fact(at: usize, column: &Column) -> String {
    let Column { name, kind, declared, nullable, generated } = column;
    format!("{at} {name} {declared} {kind:?} nullable={nullable} generated={generated}")
}

fn column(row: &[String]) -> Column {
    let [name, data_type, column_type, charset, nullable, extra, precision, scale, fraction, octets] = row else {
        panic!("a column's row is {row:?}")
    };
    let small = |text: &String| text.parse::<u8>().unwrap();
    let integer = |bytes| ColumnKind::Integer { bytes, unsigned: column_type.contains("unsigned") };
    let kind = match data_type.as_str() {
        "tinyint" => integer(1),
        "smallint" => integer(2),
        "mediumint" => integer(3),
        "int" => integer(4),
        "bigint" => integer(8),
        "year" => ColumnKind::Year,
        "bit" => ColumnKind::Bit { bits: small(precision) },
        "float" => ColumnKind::Float,
        "double" => ColumnKind::Double,
        "decimal" => ColumnKind::Decimal { precision: small(precision), scale: small(scale) },
        "date" => ColumnKind::Date,
        "time" => ColumnKind::Time { fraction: small(fraction) },
        "datetime" => ColumnKind::DateTime { fraction: small(fraction) },
        "timestamp" => ColumnKind::Timestamp { fraction: small(fraction) },
        "binary" => ColumnKind::Binary { padded_to: small(octets) },
        "enum" => ColumnKind::Enum { labels: labels(column_type) },
        "set" => ColumnKind::Set { labels: labels(column_type) },
        "json" => ColumnKind::Json,
        "vector" => ColumnKind::Vector,
        "uuid" => ColumnKind::Uuid,
        "inet4" => ColumnKind::Inet4,
        "inet6" => ColumnKind::Inet6,
        name if name.ends_with("blob") || name == "varbinary" => ColumnKind::Binary { padded_to: 0 },
        _ if charset.is_empty() => ColumnKind::Geometry,
        _ => ColumnKind::Text { charset: Charset::from_name(charset).unwrap() },
    };
    let declared = as_mysql_8_prints(column_type, &kind);
    let generated = extra.contains(" GENERATED");
    Column { name: name.clone(), kind, declared, nullable: nullable == "YES", generated }
}

fn as_mysql_8_prints(column_type: &str, kind: &ColumnKind) -> String {
    let keeps_width = column_type == "tinyint(1)" || column_type.ends_with("zerofill");
    match (kind, column_type.split_once('(').zip(column_type.split_once(')'))) {
        (ColumnKind::Integer { .. } | ColumnKind::Year, Some(((name, _), (_, sign)))) if !keeps_width => {
            format!("{name}{sign}")
        }
        _ => column_type.replace("geometrycollection", "geomcollection").replace(" /*M!100301 COMPRESSED*/", ""),
    }
}

fn labels(column_type: &str) -> Vec<String> {
    let mut labels = Vec::new();
    let mut characters = column_type.chars().peekable();
    while characters.any(|character| character == '\'') {
        let mut label = String::new();
        loop {
            label.push(match characters.next().unwrap() {
                '\'' if characters.next_if_eq(&'\'').is_none() => break,
                '\\' => match characters.next().unwrap() {
                    '0' => '\0',
                    'n' => '\n',
                    'r' => '\r',
                    other => other,
                },
                other => other,
            });
        }
        labels.push(label);
    }
    labels
}

#[derive(Debug)]
struct IndexFact {
    name: String,
    unique: bool,
    columns: Vec<String>,
    has_prefix: bool,
}

/// Only the order of unique keys has a meaning.
fn index_facts(indexes: &[IndexFact]) -> Vec<String> {
    let unique = indexes.iter().filter(|index| index.unique).enumerate().map(|(at, index)| format!("{at} {index:?}"));
    let others =
        indexes.iter().filter(|index| !index.unique).map(|index| format!("{} {:?}", index.name, index.columns));
    unique.chain(BTreeSet::from_iter(others)).collect()
}

async fn indexes(server: &mut Conn, name: &TableName, columns: &[Column]) -> Vec<IndexFact> {
    let mut indexes: Vec<IndexFact> = Vec::new();
    let (database, table) = (integration::quote(&name.database), integration::quote(&name.table));
    for row in rows(server, format!("SHOW INDEX FROM {database}.{table}")).await {
        let [_, non_unique, name, part, column, _, _, prefix, ..] = &row[..] else {
            panic!("an index's row is {row:?}")
        };
        if part == "1" {
            indexes.push(IndexFact {
                name: name.clone(),
                unique: non_unique == "0",
                columns: Vec::new(),
                has_prefix: false,
            });
        }
        // MariaDB shows the hidden end of a row's life here, and nowhere else.
        if column != "row_end" || columns.iter().any(|declared| declared.name == *column) {
            let index = indexes.last_mut().unwrap();
            index.columns.push(column.clone());
            index.has_prefix |= !prefix.is_empty();
        }
    }
    indexes
}

async fn foreign_keys(server: &mut Conn, name: &TableName) -> BTreeSet<String> {
    let (database, table) = (&name.database, &name.table);
    let sql = format!(
        "SELECT constraint_name, GROUP_CONCAT(column_name ORDER BY ordinal_position),
            MIN(CONCAT(referenced_table_schema, '.', referenced_table_name)),
            GROUP_CONCAT(referenced_column_name ORDER BY ordinal_position)
        FROM information_schema.key_column_usage
        WHERE table_schema = '{database}' AND table_name = '{table}' AND referenced_table_name IS NOT NULL GROUP BY 1"
    );
    let mut facts = BTreeSet::new();
    for key in rows(server, sql).await {
        let sql = format!(
            "SELECT delete_rule, update_rule FROM information_schema.referential_constraints
            WHERE constraint_schema = '{database}' AND table_name = '{table}' AND constraint_name = '{}'",
            key[0]
        );
        let rules = rows(server, sql).await.remove(0);
        let acts = |rule: &String| rule == "CASCADE" || rule.starts_with("SET");
        facts.insert(foreign_key_fact([&key[0], &key[1], &key[2], &key[3]], acts(&rules[0]), acts(&rules[1])));
    }
    facts
}

fn foreign_key_fact([name, columns, parent, parent_columns]: [&String; 4], on_delete: bool, on_update: bool) -> String {
    let (columns, parent_columns) = (columns.to_lowercase(), parent_columns.to_lowercase());
    format!("foreign {name} ({columns}) to {parent} ({parent_columns}) on_delete={on_delete} on_update={on_update}")
}
