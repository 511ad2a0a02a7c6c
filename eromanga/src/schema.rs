//! The tables of a topic as they are at its end, from the definitions in erosa's state.

use cdc_change::{Column, ColumnKind, Patterns, TableName, TableSchema};
use cdc_config::Cluster;
use cdc_ddl::{ForeignKey, Table};
use cdc_link::{CAPTURE_KEY, TABLE_KEY};
use cdc_program::{Fault, Result};
use cdc_shard::Shard;
use serde_json::{Value, json};

use crate::{broker::Broker, shard_maps, topic::Topic};

/// A cluster's tables are as its first shard has them.
pub fn tables(broker: &Broker, topic: &Topic, wanted: Option<&Patterns>) -> Result<Vec<TableSchema>> {
    let Some(source) = Source::of(broker, topic)? else { return Ok(Vec::new()) };
    let excluded = &broker.config.server(&source.topic.name)?.exclude_columns;
    let is_wanted = |name: &TableName| wanted.is_none_or(|wanted| wanted.covers(&source.rename(name)));
    let tables = source.definitions(|name, _| is_wanted(name), true)?.into_iter().map(|(name, table)| {
        let mut schema = table.schema(&source.rename(&name));
        let kept: Vec<_> = schema.columns.iter().map(|column| !excluded.covers(&name, &column.name)).collect();
        schema.key.retain(|&column| kept[column]);
        cdc_format::keep_columns(schema, &kept)
    });
    Ok(tables.collect())
}

/// Each foreign key that changes its table's rows, with that table.
pub fn acting_foreign_keys(broker: &Broker, topic: &Topic) -> Result<Vec<(TableName, ForeignKey)>> {
    let Some(source) = Source::of(broker, topic)? else { return Ok(Vec::new()) };
    let mut keys = Vec::new();
    // Most tables have none, and need not be parsed.
    for (name, table) in source.definitions(|_, definition| definition.contains("acts_on_delete"), false)? {
        for key in table.foreign_keys.into_iter().filter(|key| key.acts_on_delete || key.acts_on_update) {
            keys.push((source.rename(&name), ForeignKey { parent: source.rename(&key.parent), ..key }));
        }
    }
    Ok(keys)
}

/// The topic whose state has the definitions.
struct Source<'a> {
    topic: &'a Topic,
    shard: Option<(&'a Cluster, Shard)>,
}

impl<'a> Source<'a> {
    fn of(broker: &'a Broker, topic: &'a Topic) -> Result<Option<Self>> {
        let Some(cluster) = broker.config.clusters.get(&topic.name) else {
            return Ok(Some(Self { topic, shard: None }));
        };
        let of_shard =
            |shard: Shard| Some(Self { topic: broker.topics.get(&shard.server)?, shard: Some((cluster, shard)) });
        Ok(shard_maps::get(broker, &topic.name)?.map.shards.into_iter().find_map(of_shard))
    }

    /// As the asked topic has it.
    fn rename(&self, name: &TableName) -> TableName {
        match &self.shard {
            Some((cluster, shard)) if name.database == cluster.database_of(shard) => {
                TableName::new(&cluster.database, &name.table)
            }
            _ => name.clone(),
        }
    }

    fn definitions(
        &self,
        is_wanted: impl Fn(&TableName, &str) -> bool,
        only_captured: bool,
    ) -> Result<Vec<(TableName, Table)>> {
        let state = self.topic.log.summary().state.clone();
        let of_shard = self.shard.as_ref().map(|(cluster, shard)| cluster.tables_of(shard));
        let read = || {
            let captured: Patterns =
                state.get(CAPTURE_KEY).map_or(Ok(Patterns::default()), |text| serde_json::from_str(text))?;
            let mut tables = Vec::new();
            for (name, definition) in
                state.iter().filter_map(|(key, value)| Some((key.strip_prefix(TABLE_KEY)?, value)))
            {
                let name: TableName = serde_json::from_str(name)?;
                if (captured.covers(&name) || !only_captured)
                    && of_shard.as_ref().is_none_or(|of_shard| of_shard.covers(&name))
                    && is_wanted(&name, definition)
                    && let Some(table) = serde_json::from_str(definition)?
                {
                    tables.push((name, table));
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
