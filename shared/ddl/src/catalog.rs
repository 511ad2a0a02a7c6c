//! The tables and databases of a server at one point of its log.

use std::collections::{BTreeMap, BTreeSet};

use cdc_change::{Charset, DdlEffect, TableName};

use crate::{
    Ddl, ForeignKey, Result, Table,
    follow::{self, Context},
    syntax::Body,
};

/// An absent entry is unknown, or does not exist.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Catalog {
    /// Each one's default character set.
    pub databases: BTreeMap<String, Charset>,
    pub tables: BTreeMap<TableName, Table>,
}

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Applied {
    /// Every entry that was added, changed or removed, once.
    pub tables: Vec<TableName>,
    pub databases: Vec<String>,
    /// The tables that exist but could not be followed, and why. They are now absent.
    pub lost: Vec<(TableName, String)>,
}

impl Catalog {
    /// Follows a statement that the server ran.
    ///
    /// IF NOT EXISTS leaves a known table or database alone, and defines an absent one: the caller must know whether
    /// absent means that it did not exist. IF EXISTS on an absent table leaves it absent, and loses nothing.
    pub fn apply(&mut self, ddl: &Ddl) -> Applied {
        let mut step =
            Step { catalog: self, ddl, tables: BTreeSet::new(), databases: Vec::new(), lost: BTreeMap::new() };
        step.run();
        Applied { tables: Vec::from_iter(step.tables), databases: step.databases, lost: Vec::from_iter(step.lost) }
    }
}

/// One statement's changes to the catalog, noted as they are made.
struct Step<'a> {
    catalog: &'a mut Catalog,
    ddl: &'a Ddl,
    tables: BTreeSet<TableName>,
    databases: Vec<String>,
    lost: BTreeMap<TableName, String>,
}

impl<'a> Step<'a> {
    fn run(&mut self) {
        let ddl = self.ddl;
        match &ddl.effect {
            DdlEffect::CreateDatabase(name) if ddl.if_not_exists && self.catalog.databases.contains_key(name) => {}
            DdlEffect::CreateDatabase(name) | DdlEffect::AlterDatabase(name) => {
                if ddl.discards_rows {
                    self.empty_database(name);
                }
                match self.body() {
                    Ok(Body::Database(None)) => {}
                    Ok(Body::Database(charset)) => self.set_database(name, *charset),
                    _ => self.set_database(name, None),
                }
            }
            DdlEffect::DropDatabase(name) => {
                self.empty_database(name);
                self.set_database(name, None);
            }
            DdlEffect::CreateTable { table, .. } if ddl.if_not_exists && self.catalog.tables.contains_key(table) => {}
            DdlEffect::CreateTable { table, like } => self.set(table, self.created(table, like.as_ref())),
            DdlEffect::AlterTable { table, .. } if ddl.if_exists && !self.catalog.tables.contains_key(table) => {}
            DdlEffect::AlterTable { table, renamed_to, exchanged_with } => {
                self.alter(table, exchanged_with.as_ref());
                if let Some(new_name) = renamed_to {
                    self.rename(table, new_name);
                }
            }
            DdlEffect::RenameTables(pairs) => {
                for (from, to) in pairs {
                    if !ddl.if_exists || self.catalog.tables.contains_key(from) {
                        self.rename(from, to);
                    }
                }
            }
            DdlEffect::DropTables(names) => names.iter().for_each(|name| drop(self.remove(name))),
            DdlEffect::TruncateTable(_) => {}
        }
    }

    fn body(&self) -> Result<&'a Body> {
        self.ddl.body.as_deref().map_err(|reason| format!("the statement could not be read: {reason}"))
    }

    fn context<'n>(&self, name: &'n TableName) -> Context<'n> {
        let database_charset = self.catalog.databases.get(&name.database).copied().unwrap_or(Charset::Unknown);
        Context { name, database_charset, server: self.ddl.server }
    }

    fn known(&self, name: &TableName) -> Result<&Table> {
        self.catalog.tables.get(name).ok_or_else(|| unknown(name))
    }

    fn created(&self, name: &TableName, like: Option<&TableName>) -> Result<Table> {
        match (self.body()?, like) {
            (Body::Table(changes), _) => follow::create(changes, self.context(name)),
            (_, like) => follow::copy(self.known(like.unwrap_or(name))?, self.context(name)),
        }
    }

    fn alter(&mut self, name: &TableName, other: Option<&TableName>) {
        match (self.body(), other) {
            (Ok(Body::Table(changes)), _) => {
                match self.known(name).and_then(|old| follow::alter(old, changes, self.context(name))) {
                    Ok((table, renames)) => {
                        self.set(name, Ok(table));
                        if !renames.is_identity() {
                            self.edit_references(name, false, |key| renames.apply(&mut key.parent_columns));
                        }
                    }
                    Err(reason) => self.set(name, Err(reason)),
                }
            }
            (Ok(Body::PartitionToTable), Some(new)) => self.set(new, self.known(name).cloned()),
            (Ok(Body::TableToPartition), Some(absorbed)) => drop(self.remove(absorbed)),
            (body, _) => self.set(name, Err(body.err().unwrap_or_else(|| unknown(name)))),
        }
    }

    fn rename(&mut self, from: &TableName, to: &TableName) {
        let mut table = self.remove(from).ok_or_else(|| self.lost.remove(from).unwrap_or_else(|| unknown(from)));
        if let Ok(table) = &mut table {
            follow::rename_automatic(table, &from.table, &to.table);
        }
        self.set(to, table);
        self.edit_references(from, true, |key| key.parent.clone_from(to));
    }

    fn edit_references(&mut self, parent: &TableName, also_own: bool, edit: impl Fn(&mut ForeignKey)) {
        for (name, child) in self.catalog.tables.iter_mut().filter(|(name, _)| also_own || *name != parent) {
            for key in child.foreign_keys.iter_mut().filter(|key| key.parent == *parent) {
                let before = key.clone();
                edit(key);
                if *key != before {
                    self.tables.insert(name.clone());
                }
            }
        }
    }

    fn set(&mut self, name: &TableName, table: Result<Table>) {
        match table {
            Ok(mut table) => {
                self.fill_in_parent_columns(name, &mut table);
                self.lost.remove(name);
                if self.catalog.tables.get(name) != Some(&table) {
                    self.catalog.tables.insert(name.clone(), table);
                    self.tables.insert(name.clone());
                }
            }
            Err(reason) => {
                self.remove(name);
                self.lost.insert(name.clone(), reason);
            }
        }
    }

    /// A reference without columns means the parent's primary key.
    fn fill_in_parent_columns(&self, name: &TableName, table: &mut Table) {
        for key in table.foreign_keys.iter_mut().filter(|key| key.parent_columns.is_empty()) {
            let parent_indexes = match self.catalog.tables.get(&key.parent) {
                _ if key.parent == *name => &table.indexes,
                Some(parent) => &parent.indexes,
                None => continue,
            };
            let primary = parent_indexes.iter().filter(|index| index.primary);
            key.parent_columns = primary.flat_map(|index| index.columns.iter().flatten().cloned()).collect();
        }
    }

    fn remove(&mut self, name: &TableName) -> Option<Table> {
        let table = self.catalog.tables.remove(name)?;
        self.tables.insert(name.clone());
        Some(table)
    }

    fn empty_database(&mut self, database: &str) {
        let removed = self.catalog.tables.extract_if(.., |name, _| name.database == database);
        self.tables.extend(removed.map(|(name, _)| name));
    }

    fn set_database(&mut self, name: &str, charset: Option<Charset>) {
        let before = match charset {
            Some(charset) => self.catalog.databases.insert(name.to_owned(), charset),
            None => self.catalog.databases.remove(name),
        };
        if before != charset {
            self.databases.push(name.to_owned());
        }
    }
}

fn unknown(name: &TableName) -> String {
    format!("the definition of {name} was not known before the statement")
}
