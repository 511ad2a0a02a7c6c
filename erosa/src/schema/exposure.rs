//! `exclude_columns` goes by names, which can be misspelt, or changed by DDL.

use cdc_change::{DdlEffect, TableName};
use cdc_ddl::{Catalog, Ddl, Table};
use cdc_program::Fault;

use super::History;

/// Both as `database.table.column`.
#[derive(Debug, Clone)]
pub struct Exposure {
    pub excluded: String,
    pub published: String,
}

impl History {
    /// A fault for each entry of `exclude_columns` whose tables are known and lack its column.
    pub fn idle_exclusions(&self) -> impl Iterator<Item = Fault> {
        self.scope.excluded.iter().filter_map(|(pattern, column)| {
            let mut tables = self.catalog.tables.iter().filter(|(name, _)| pattern.covers(name)).peekable();
            (tables.peek().is_some() && tables.all(|(_, table)| table.column(column).is_none())).then(|| {
                Fault::reconfigure(
                    format!("`exclude_columns` has `{pattern}.{column}`, and no such table has that column"),
                    "correct its spelling, or the column that was meant is published",
                )
            })
        })
    }

    /// An excluded column that would be published under another name after this statement.
    pub fn exposure(&self, ddl: &Ddl) -> Option<Box<Exposure>> {
        let mut names = ddl.effect.tables();
        if let DdlEffect::CreateTable { like: Some(like), .. } = &ddl.effect {
            names.push(like);
        }
        let before = || names.iter().filter_map(|name| self.catalog.tables.get_key_value(name));
        let excluded: Vec<_> = before()
            .flat_map(|(name, table)| table.columns.iter().map(move |column| (name, table, column.name.as_str())))
            .filter(|(name, _, column)| self.scope.excluded.covers(name, column))
            .collect();
        if excluded.is_empty() {
            return None;
        }
        let tables = before().map(|(name, table)| (name.clone(), table.clone())).collect();
        let mut after = Catalog { databases: self.catalog.databases.clone(), tables };
        after.apply(ddl);
        let is_alter = matches!(ddl.effect, DdlEffect::AlterTable { exchanged_with: None, .. });
        after.tables.iter().filter(|(name, _)| self.scope.covers(name)).find_map(|(name, table)| {
            excluded.iter().find_map(|&(old_name, old, column)| {
                let heir = match table.column(column) {
                    Some(_) => Some(column).filter(|column| !self.is_excluded_or_old(name, column)),
                    None => self.replacement(old, name, table).filter(|_| is_alter),
                }?;
                Some(Box::new(Exposure {
                    excluded: format!("{old_name}.{column}"),
                    published: format!("{name}.{heir}"),
                }))
            })
        })
    }

    fn is_excluded_or_old(&self, table: &TableName, column: &str) -> bool {
        self.scope.excluded.covers(table, column)
            || self.catalog.tables.get(table).is_some_and(|table| table.column(column).is_some())
    }

    /// A new column that may be a vanished one renamed, unless one of the new ones is excluded.
    fn replacement<'a>(&self, old: &Table, name: &TableName, new: &'a Table) -> Option<&'a str> {
        let added = || new.columns.iter().map(|column| column.name.as_str()).filter(|name| old.column(name).is_none());
        added().next().filter(|_| !added().any(|column| self.scope.excluded.covers(name, column)))
    }
}
