//! Asks the server for definitions.

use cdc_change::{Charset, TableName};
use cdc_mysql::list_tables;
use cdc_program::Result;

use super::{History, Question};
use crate::source::{LaterDdl, Place, Source};

impl History {
    /// Learns the definitions at `place` of the databases, and of the tables in the scope that it lacks. Returns
    /// whether it learnt all of them: those that later DDL changes stay unknown.
    pub async fn load(&mut self, source: &mut Source, place: &Place) -> Result<bool> {
        let connection = &mut source.connection;
        let sql = "SELECT schema_name, default_character_set_name FROM information_schema.schemata";
        let databases: Vec<(String, String)> = connection.rows(sql).await?;
        let is_missing = |name: &TableName| self.scope.covers(name) && !self.catalog.tables.contains_key(name);
        let mut tables = Vec::new();
        for name in list_tables(connection, is_missing).await? {
            let create = connection.create_table_sql(&name).await?;
            // One that cannot be read matters only once it has rows to read.
            let table = create.and_then(|create| connection.parse_table(&name, &create).ok());
            tables.push((name, table));
        }

        let mut later = LaterDdl::default();
        later.catch_up(source, place).await?;
        tables.extend(later.tables().filter(|name| is_missing(name)).map(|name| (name.clone(), None)));
        let mut is_whole = true;
        for (name, table) in tables {
            is_whole &= !later.changes(&name);
            self.define(&name, table.filter(|_| !later.changes(&name)));
        }
        for (name, charset) in databases.into_iter().filter(|(name, _)| !later.changes_database(name)) {
            self.catalog
                .databases
                .entry(name.clone())
                .or_insert(Charset::from_name(&charset).unwrap_or(Charset::Unknown));
            self.note_database(&name);
        }
        self.later = later;
        Ok(is_whole)
    }

    /// Answers [`super::Unbound::Ask`]. With no source, it only notes that no answer is to be had.
    pub async fn look_up(&mut self, name: &TableName, source: Option<&mut Source>, place: &Place) -> Result<()> {
        match (std::mem::take(&mut self.question), source) {
            (Question::Definition, Some(source)) => {
                let table = source.connection.table(name).await?;
                self.later.catch_up(source, place).await?;
                if !self.later.changes_rows_at(name, place) {
                    self.define(name, table);
                }
                self.asked.insert(name.clone());
            }
            (Question::Definition, None) => drop(self.asked.insert(name.clone())),
            (Question::Reach, Some(source)) => self.reach = Some(self.read_reach(source, place).await?),
            (Question::Reach, None) => self.reach = Some(Err("a file does not show where it leads")),
            (Question::OlderTemporary, Some(source)) => self.find_older_temporary(source, place).await?,
            (Question::OlderTemporary, None) => self.set_knows_older_temporary(true),
        }
        Ok(())
    }
}
