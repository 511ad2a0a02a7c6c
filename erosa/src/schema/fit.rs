//! Checks a definition against a table map, column by column.

use cdc_change::{Charset, Column, ColumnKind, TableName, TableSchema};
use cdc_ddl::Table;

use super::versions;
use crate::binlog::table_map::{MappedColumn, Storage, TableMap};

pub fn has_hidden_period(table: &Table) -> bool {
    table.system_versioned && !table.declares_system_time()
}

/// MariaDB logs a time with a fraction in the layout of its release 5.3 as if it had no fraction.
pub fn true_storage(mapped: &MappedColumn, kind: &ColumnKind, mariadb: bool) -> Storage {
    match (mapped.storage, kind) {
        (storage, _) if !mariadb => storage,
        (Storage::Time { fraction: None }, &ColumnKind::Time { fraction: fraction @ 1..=6 }) => {
            Storage::MariadbTime { fraction }
        }
        (Storage::DateTime { fraction: None }, &ColumnKind::DateTime { fraction: fraction @ 1..=6 }) => {
            Storage::MariadbDateTime { fraction }
        }
        (Storage::Timestamp { fraction: None }, &ColumnKind::Timestamp { fraction: fraction @ 1..=6 }) => {
            Storage::MariadbTimestamp { fraction }
        }
        (storage, _) => storage,
    }
}

/// The definition, completed from the table map, or how the two differ.
pub fn fit(name: &TableName, table: &Table, map: &TableMap) -> Result<TableSchema, String> {
    let mut schema = table.schema(name);
    // A functional index on MySQL, and a long unique key on MariaDB, is a hidden column at the end.
    let hidden_most: usize =
        table.indexes.iter().map(|index| index.columns.iter().filter(|part| part.is_none()).count()).sum();
    let hashes_most = table.indexes.iter().filter(|index| index.hashed).count();
    let is_hash = |column: &MappedColumn| {
        column.storage == Storage::Integer { bytes: 8 }
            && column.name.as_ref().is_none_or(|name| name.starts_with("DB_ROW_HASH_"))
    };
    let period: &[Storage] = if has_hidden_period(table) { &versions::PERIOD } else { &[] };
    let undeclared = map.columns.get(schema.columns.len()..).and_then(|rest| rest.split_at_checked(period.len()));
    let fits_count = undeclared.is_some_and(|(times, hidden)| {
        times.iter().map(|column| &column.storage).eq(period)
            && (hidden.len() <= hidden_most
                || (map.mariadb && hidden.len() <= hashes_most && hidden.iter().all(is_hash)))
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
        if !same_name
            || !(stores(mapped, &column.kind) || true_storage(mapped, &column.kind, map.mariadb) != mapped.storage)
        {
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
pub fn column_from_map(index: usize, mapped: &MappedColumn) -> Column {
    use ColumnKind as Kind;
    let charset = mapped.charset.unwrap_or(Charset::Unknown);
    let label = |bytes: &Vec<u8>| charset.decode_lossy(bytes).into_owned();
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
        Storage::MariadbTime { .. } | Storage::MariadbDateTime { .. } | Storage::MariadbTimestamp { .. } => {
            unreachable!("no table map says this")
        }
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
