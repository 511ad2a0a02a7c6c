//! Joins a table map, which says how values are stored, to a definition, which says what they mean.

use std::sync::Arc;

use cdc_change::{Charset, Column, ColumnKind, TableName, TableSchema};
use cdc_ddl::Table;

use super::History;
use crate::binlog::{
    Unreadable,
    bytes::Bytes,
    rows::ColumnReader,
    table_map::{MappedColumn, Storage, TableMap, read_name},
};

const BINDINGS_MAX: usize = 50_000;

/// A table as it is published.
pub struct Captured {
    pub schema: TableSchema,
    pub encoded: Arc<[u8]>,
    pub readers: Vec<ColumnReader>,
}

#[derive(Debug, Clone)]
pub enum Unbound {
    Unreadable(Unreadable),
    /// Call [`History::look_up`], then try again.
    Ask(TableName),
    /// Why the table's columns at this place cannot be known.
    Unknown(TableName, String),
    /// Why the table cannot be captured at all.
    Refused(TableName, &'static str),
}

impl From<Unreadable> for Unbound {
    fn from(why: Unreadable) -> Self {
        Self::Unreadable(why)
    }
}

impl History {
    /// `None` for a table outside the scope.
    #[inline]
    pub fn bind(&mut self, table_map: &[u8], mariadb: bool) -> Result<Option<Arc<Captured>>, Unbound> {
        if let Some(known) = self.bindings.get(table_map) {
            return Ok(known.clone());
        }
        let mut rest = Bytes(table_map);
        let name = read_name(&mut rest)?;
        let bound =
            self.scope.covers(&name).then(|| self.bind_anew(name, &TableMap::read(rest, mariadb)?)).transpose()?;
        if self.bindings.len() >= BINDINGS_MAX {
            self.bindings.clear();
        }
        Ok(self.bindings.entry(table_map.into()).or_insert(bound.map(Arc::new)).clone())
    }

    fn bind_anew(&self, name: TableName, map: &TableMap) -> Result<Captured, Unbound> {
        let table = self.catalog.tables.get(&name);
        if !self.scope.allows_unnamed {
            table.map_or(Ok(()), |table| check_capturable(&name, table))?;
        }
        let has_names = map.columns.iter().all(|column| column.name.is_some());
        let schema = match table
            .ok_or_else(|| "no definition of it is known".to_owned())
            .and_then(|table| fit(&name, table, map))
        {
            Ok(schema) => schema,
            Err(_) if !self.asked.contains(&name) => return Err(Unbound::Ask(name)),
            Err(_) if has_names || self.scope.allows_unnamed => {
                let columns =
                    map.columns.iter().enumerate().map(|(index, column)| column_from_map(index, column)).collect();
                TableSchema { name, columns, key: map.primary_key.clone() }
            }
            Err(why) => return Err(Unbound::Unknown(name, why)),
        };
        let reader = |(index, mapped): (usize, &MappedColumn)| {
            let column =
                schema.columns.get(index).filter(|column| !self.scope.excluded.covers(&schema.name, &column.name));
            ColumnReader { storage: mapped.storage, kind: column.map(|column| column.kind.clone()) }
        };
        let readers = map.columns.iter().enumerate().map(reader).collect();
        Ok(Captured { readers, ..self.publishable(schema)? })
    }

    /// The table as a snapshot publishes it. It has no readers.
    pub fn captured(&self, name: &TableName, table: &Table) -> Result<Captured, Unbound> {
        check_capturable(name, table)?;
        self.publishable(table.schema(name))
    }

    fn publishable(&self, mut schema: TableSchema) -> Result<Captured, Unbound> {
        let is_kept: Vec<_> =
            schema.columns.iter().map(|column| !self.scope.excluded.covers(&schema.name, &column.name)).collect();
        if schema.key.iter().any(|&column| !is_kept[column]) {
            return Err(Unbound::Refused(schema.name, "`exclude_columns` names a column of its key"));
        }
        schema.key.iter_mut().for_each(|column| *column = is_kept[..*column].iter().filter(|kept| **kept).count());
        schema.columns =
            schema.columns.into_iter().zip(is_kept).filter_map(|(column, is_kept)| is_kept.then_some(column)).collect();
        Ok(Captured { encoded: schema.encode().into(), schema, readers: Vec::new() })
    }
}

fn check_capturable(name: &TableName, table: &Table) -> Result<(), Unbound> {
    if table.system_versioned {
        return Err(Unbound::Refused(name.clone(), "it is system-versioned, and its history would pass for live rows"));
    }
    Ok(())
}

/// The definition, completed from the table map, or how the two differ.
fn fit(name: &TableName, table: &Table, map: &TableMap) -> Result<TableSchema, String> {
    let mut schema = table.schema(name);
    // A functional index on MySQL, and a long unique key on MariaDB, is a hidden column at the end.
    let hidden_most: usize =
        table.indexes.iter().map(|index| index.columns.iter().filter(|part| part.is_none()).count()).sum();
    let hashes_most = table.indexes.iter().filter(|index| index.hashed).count();
    let is_hash = |column: &MappedColumn| {
        column.storage == Storage::Integer { bytes: 8 }
            && column.name.as_ref().is_none_or(|name| name.starts_with("DB_ROW_HASH_"))
    };
    let fits_count = map.columns.get(schema.columns.len()..).is_some_and(|hidden| {
        hidden.len() <= hidden_most || (map.mariadb && hidden.len() <= hashes_most && hidden.iter().all(is_hash))
    });
    if !fits_count {
        return Err(format!(
            "its rows have {} columns, and its definition has {}",
            map.columns.len(),
            schema.columns.len()
        ));
    }
    for (index, (column, mapped)) in schema.columns.iter_mut().zip(&map.columns).enumerate() {
        let logged = column_from_map(index, mapped).kind;
        match (&mut column.kind, logged) {
            (ColumnKind::Text { charset: charset @ Charset::Unknown }, ColumnKind::Text { charset: logged }) => {
                *charset = logged
            }
            // The log spells labels better than SHOW CREATE TABLE, which has no characters of four bytes.
            (ColumnKind::Enum { labels }, ColumnKind::Enum { labels: logged })
            | (ColumnKind::Set { labels }, ColumnKind::Set { labels: logged })
                if !logged.is_empty() =>
            {
                *labels = logged;
            }
            _ => {}
        }
        let same_name = mapped.name.as_ref().is_none_or(|name| name.to_lowercase() == column.name.to_lowercase());
        if !same_name || !stores(mapped, &column.kind) {
            return Err(format!(
                "its column {} is logged as {:?}, which is not `{} {}`",
                index + 1,
                mapped.storage,
                column.name,
                column.declared
            ));
        }
    }
    Ok(schema)
}

fn stores(mapped: &MappedColumn, kind: &ColumnKind) -> bool {
    use ColumnKind as Kind;
    let is_binary = mapped.charset.is_none_or(|charset| charset == Charset::Binary);
    match (mapped.storage, kind) {
        (Storage::Integer { bytes: width }, Kind::Integer { bytes, unsigned }) => {
            width == *bytes && mapped.unsigned.is_none_or(|logged| logged == *unsigned)
        }
        (Storage::Decimal { precision: all, scale: after }, Kind::Decimal { precision, scale }) => {
            (all, after) == (*precision, *scale)
        }
        (Storage::Bit { bits: width }, Kind::Bit { bits }) => width == *bits,
        (Storage::Time { fraction: digits }, Kind::Time { fraction })
        | (Storage::DateTime { fraction: digits }, Kind::DateTime { fraction })
        | (Storage::Timestamp { fraction: digits }, Kind::Timestamp { fraction }) => digits.unwrap_or(0) == *fraction,
        (Storage::Fixed { .. } | Storage::Variable { .. }, Kind::Text { charset }) => {
            *charset != Charset::Unknown && mapped.charset.is_none_or(|logged| logged == *charset)
        }
        (Storage::Fixed { bytes_max }, Kind::Binary { padded_to }) => is_binary && bytes_max == u16::from(*padded_to),
        (Storage::Variable { .. }, Kind::Binary { padded_to: 0 }) => is_binary,
        (Storage::Fixed { bytes_max: 16 }, Kind::Uuid | Kind::Inet6)
        | (Storage::Fixed { bytes_max: 4 }, Kind::Inet4)
        | (Storage::Float, Kind::Float)
        | (Storage::Double, Kind::Double)
        | (Storage::Year, Kind::Year)
        | (Storage::Date, Kind::Date)
        | (Storage::Enum { .. }, Kind::Enum { .. })
        | (Storage::Set { .. }, Kind::Set { .. })
        | (Storage::Json { .. }, Kind::Json)
        | (Storage::Geometry { .. }, Kind::Geometry)
        | (Storage::Vector { .. }, Kind::Vector) => true,
        _ => false,
    }
}

/// All that a table map alone reveals of a column.
fn column_from_map(index: usize, mapped: &MappedColumn) -> Column {
    use ColumnKind as Kind;
    let charset = mapped.charset.unwrap_or(Charset::Unknown);
    let label = |bytes: &Vec<u8>| charset.decode(bytes).unwrap_or_else(|| String::from_utf8_lossy(bytes)).into_owned();
    let labels = || mapped.labels.iter().flatten().map(label).collect();
    let (kind, declared) = match mapped.storage {
        Storage::Integer { bytes } => {
            let name = ["tinyint", "smallint", "mediumint", "int"].get(usize::from(bytes) - 1).unwrap_or(&"bigint");
            (Kind::Integer { bytes, unsigned: mapped.unsigned == Some(true) }, *name)
        }
        Storage::Float => (Kind::Float, "float"),
        Storage::Double => (Kind::Double, "double"),
        Storage::Decimal { precision, scale } => (Kind::Decimal { precision, scale }, "decimal"),
        Storage::Year => (Kind::Year, "year"),
        Storage::Bit { bits } => (Kind::Bit { bits }, "bit"),
        Storage::Date => (Kind::Date, "date"),
        Storage::Time { fraction } => (Kind::Time { fraction: fraction.unwrap_or(0) }, "time"),
        Storage::DateTime { fraction } => (Kind::DateTime { fraction: fraction.unwrap_or(0) }, "datetime"),
        Storage::Timestamp { fraction } => (Kind::Timestamp { fraction: fraction.unwrap_or(0) }, "timestamp"),
        Storage::Enum { .. } => (Kind::Enum { labels: labels() }, "enum"),
        Storage::Set { .. } => (Kind::Set { labels: labels() }, "set"),
        Storage::Fixed { bytes_max } if charset == Charset::Binary => {
            (Kind::Binary { padded_to: bytes_max as u8 }, "binary")
        }
        Storage::Variable { .. } if charset == Charset::Binary => (Kind::Binary { padded_to: 0 }, "blob"),
        Storage::Fixed { .. } => (Kind::Text { charset }, "char"),
        Storage::Variable { .. } => (Kind::Text { charset }, "text"),
        Storage::Json { .. } => (Kind::Json, "json"),
        Storage::Geometry { .. } => (Kind::Geometry, "geometry"),
        Storage::Vector { .. } => (Kind::Vector, "vector"),
    };
    let sign = if matches!(kind, Kind::Integer { unsigned: true, .. }) { " unsigned" } else { "" };
    let name = mapped.name.clone().unwrap_or_else(|| format!("@{}", index + 1));
    Column { name, kind, declared: format!("{declared}{sign}"), nullable: mapped.nullable, generated: false }
}
