//! The tables of a topic as they are at its end, from the definitions in erosa's state.

use cdc_change::{Column, ColumnKind, Patterns, TableName, TableSchema};
use cdc_program::{Fault, Result};
use serde_json::{Value, json};

use crate::{broker::Broker, shard_maps, topic::Topic};

const CAPTURE_KEY: &str = "capture";
const TABLE_KEY: &str = "table/";

/// A cluster's tables are as its first shard has them.
pub fn tables(broker: &Broker, topic: &Topic, wanted: Option<&Patterns>) -> Result<Vec<TableSchema>> {
    let Some(cluster) = broker.config.clusters.get(&topic.name) else { return of_server(broker, topic, wanted) };
    let map = shard_maps::get(broker, &topic.name)?.map;
    let first = map.shards.iter().find_map(|shard| Some((shard, broker.topics.get(&shard.server)?)));
    let Some((shard, topic)) = first else { return Ok(Vec::new()) };
    let mut tables = of_server(broker, topic, Some(&cluster.tables_of(shard)))?;
    tables.iter_mut().for_each(|table| table.name.database.clone_from(&cluster.database));
    tables.retain(|table| wanted.is_none_or(|wanted| wanted.covers(&table.name)));
    Ok(tables)
}

fn of_server(broker: &Broker, topic: &Topic, wanted: Option<&Patterns>) -> Result<Vec<TableSchema>> {
    let (state, excluded) = (topic.log.summary().state.clone(), &broker.config.server(&topic.name)?.exclude_columns);
    let read = || {
        let captured: Patterns =
            state.get(CAPTURE_KEY).map_or(Ok(Patterns::default()), |text| serde_json::from_str(text))?;
        let mut tables = Vec::new();
        for (name, definition) in state.iter().filter_map(|(key, value)| Some((key.strip_prefix(TABLE_KEY)?, value))) {
            let name: TableName = serde_json::from_str(name)?;
            if captured.covers(&name)
                && wanted.is_none_or(|wanted| wanted.covers(&name))
                && let Some(table) = serde_json::from_str::<Option<cdc_ddl::Table>>(definition)?
            {
                let mut schema = table.schema(&name);
                let kept: Vec<_> = schema.columns.iter().map(|column| !excluded.covers(&name, &column.name)).collect();
                schema.key.retain(|&column| kept[column]);
                tables.push(cdc_format::keep_columns(schema, &kept));
            }
        }
        Ok(tables)
    };
    read().map_err(|error: serde_json::Error| {
        Fault::retry(
            format!("erosa's table definitions cannot be read: {error}"),
            "run one release of erosa and eromanga",
        )
    })
}

pub fn describe(table: &TableSchema) -> Value {
    let key: Vec<_> = table.key_columns().map(|column| &column.name).collect();
    let columns: Vec<_> = table.columns.iter().map(describe_column).collect();
    json!({"db": table.name.database, "table": table.name.table, "key": key, "columns": columns})
}

fn describe_column(column: &Column) -> Value {
    let (kind, json_type, mut described) = match &column.kind {
        ColumnKind::Integer { bytes, unsigned } => {
            ("integer", "integer", json!({"bits": bytes * 8, "unsigned": unsigned}))
        }
        ColumnKind::Year => ("year", "integer", json!({})),
        ColumnKind::Bit { bits } => ("bit", "integer", json!({"bits": bits})),
        ColumnKind::Float => ("float", "number", json!({})),
        ColumnKind::Double => ("double", "number", json!({})),
        ColumnKind::Decimal { precision, scale } => {
            ("decimal", "string", json!({"precision": precision, "scale": scale}))
        }
        ColumnKind::Date => ("date", "string", json!({})),
        ColumnKind::Time { fraction } => ("time", "string", json!({"fraction": fraction})),
        ColumnKind::DateTime { fraction } => ("datetime", "string", json!({"fraction": fraction})),
        ColumnKind::Timestamp { fraction } => ("timestamp", "string", json!({"fraction": fraction})),
        ColumnKind::Text { .. } => ("text", "string", json!({})),
        ColumnKind::Binary { .. } => ("binary", "string", json!({})),
        ColumnKind::Enum { labels } => ("enum", "string", json!({"labels": labels})),
        ColumnKind::Set { labels } => ("set", "array", json!({"labels": labels})),
        ColumnKind::Json => ("json", "any", json!({})),
        ColumnKind::Geometry => ("geometry", "object", json!({})),
        ColumnKind::Vector => ("vector", "array", json!({})),
        ColumnKind::Uuid => ("uuid", "string", json!({})),
        ColumnKind::Inet4 => ("inet4", "string", json!({})),
        ColumnKind::Inet6 => ("inet6", "string", json!({})),
    };
    (described["name"], described["type"]) = (json!(column.name), json!(column.declared));
    (described["kind"], described["json"]) = (json!(kind), json!(json_type));
    (described["nullable"], described["generated"]) = (json!(column.nullable), json!(column.generated));
    described
}
