//! Joins a table map, which says how values are stored, to a definition, which says what they mean.

use std::sync::Arc;

use cdc_change::{TableName, TableSchema};
use cdc_ddl::Table;

use super::{
    History,
    fit::{column_from_map, fit, has_hidden_period, true_storage},
    versions,
};
use crate::binlog::{
    Unreadable,
    bytes::Bytes,
    rows::ColumnReader,
    table_map::{MappedColumn, TableMap, read_name},
};

const BINDINGS_MAX: usize = 50_000;

/// A table as it is published.
pub struct Captured {
    pub schema: TableSchema,
    pub encoded: Arc<[u8]>,
    pub readers: Vec<ColumnReader>,
    /// Its decoded rows are for [`versions::current_changes`].
    pub is_versioned: bool,
}

#[derive(Debug, Clone)]
pub enum Unbound {
    Unreadable(Unreadable),
    /// Call [`History::look_up`], then try again.
    Ask(TableName),
    /// Why the table's columns at this place cannot be known.
    Unknown(TableName, String),
    /// Why a statement that wrote to this table outside the scope may have changed one inside.
    Reaches(TableName, &'static str),
    /// A snapshot of some shards needs this column.
    LacksShardKey(TableName, String),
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
        // MariaDB does not log the width of a time in its old layout.
        let is_described =
            |column: &MappedColumn| column.name.is_some() && !(map.mariadb && column.storage.is_old_time());
        let (has_names, mut is_versioned) =
            (map.columns.iter().all(is_described), table.is_some_and(has_hidden_period));
        let schema = match table
            .ok_or_else(|| "no definition of it is known".to_owned())
            .and_then(|table| fit(&name, table, map))
        {
            Ok(schema) => schema,
            Err(_) if !self.asked.contains(&name) => return Err(Unbound::Ask(name)),
            Err(_) if has_names || self.scope.allows_unnamed => {
                is_versioned = false;
                let columns =
                    map.columns.iter().enumerate().map(|(index, column)| column_from_map(index, column)).collect();
                TableSchema { name, columns, key: map.primary_key.clone() }
            }
            Err(why) => return Err(Unbound::Unknown(name, why)),
        };
        let reader = |(index, mapped): (usize, &MappedColumn)| {
            let Some(column) = schema.columns.get(index) else {
                let is_row_end = is_versioned && index == schema.columns.len() + 1;
                return if is_row_end {
                    versions::row_end_reader()
                } else {
                    ColumnReader { storage: mapped.storage, kind: None }
                };
            };
            let kind = (!self.scope.excluded.covers(&schema.name, &column.name)).then(|| column.kind.clone());
            ColumnReader { storage: true_storage(mapped, &column.kind, map.mariadb), kind }
        };
        let readers = map.columns.iter().enumerate().map(reader).collect();
        Ok(Captured { readers, is_versioned, ..self.publishable(schema)? })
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
        Ok(Captured { encoded: schema.encode().into(), schema, readers: Vec::new(), is_versioned: false })
    }
}

fn check_capturable(name: &TableName, table: &Table) -> Result<(), Unbound> {
    if table.declares_system_time() {
        let why =
            "it is system-versioned with ROW START and ROW END columns, to which no target can give the same values";
        return Err(Unbound::Refused(name.clone(), why));
    }
    Ok(())
}
