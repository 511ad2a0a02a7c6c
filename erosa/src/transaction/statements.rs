//! What each logged statement means for the transaction and for the tables.

use cdc_change::{Ddl, DdlEffect, DdlSettings, TableName};
use cdc_ddl::Statement;

use super::{Assembler, Obstacle};
use crate::{
    binlog::{bytes::name, gtid::Opening, query::Query, stream::Event},
    schema::Write,
};

const NOT_AS_ROWS: &str = "a write was logged as a statement and not as rows";

impl Assembler {
    /// True if the statement ends its transaction.
    #[inline]
    pub(super) fn statement(&mut self, event: &Event<'_>) -> Result<bool, Obstacle> {
        let query = Query::read(event)?;
        // Before MySQL 5.7, a transaction without a GTID has no opening event.
        if !self.is_open {
            self.open(event, Opening::default())?;
        }
        let (statement, settings) = query.parse(self.history.scope.lower_case_names, self.current.is_block)?;
        let current = &mut self.current;
        current.thread_id = query.thread_id;
        match statement {
            Statement::Begin => current.is_block = true,
            Statement::XaStart(_) => (current.is_block, current.is_xa) = (true, true),
            Statement::Commit | Statement::XaCommit { one_phase: true, .. } => return Ok(true),
            Statement::Rollback => {
                self.roll_back_to(0)?;
                return Ok(true);
            }
            Statement::Savepoint(name) => {
                current.savepoints.retain(|(other, _)| *other != name);
                current.savepoints.push((name, current.spool.length()));
            }
            Statement::RollbackTo(name) => {
                // A savepoint from before the transaction's first write may not be logged.
                let kept = current.savepoints.iter().position(|(other, _)| *other == name).map_or(0, |index| index + 1);
                current.savepoints.truncate(kept);
                let length = current.savepoints.last().map_or(0, |(_, length)| *length);
                self.roll_back_to(length)?;
            }
            Statement::XaCommit { xid, .. } => return self.commit_prepared(xid).map(|()| true),
            Statement::XaRollback(xid) => {
                self.roll_back_prepared(&xid);
                return Ok(true);
            }
            Statement::XaEnd | Statement::XaPrepare => {}
            Statement::Ddl(_) | Statement::Other if current.is_replayed => {}
            _ if self.history.follow_temporary(event, &query, &statement, &settings) => {
                self.fill_temporary(statement, &query, &settings).or_else(|obstacle| self.excuse(obstacle))?;
            }
            Statement::Other => self.history.note_other_statement(&query.sql, &settings),
            Statement::Ddl(ddl) => {
                self.history.check_not_temporary(event, &ddl.effect)?;
                self.define(&ddl, &query, settings)?;
            }
            Statement::Write { tables, delete_all } => {
                self.write(tables, delete_all, &query, settings).or_else(|obstacle| self.excuse(obstacle))?;
            }
            Statement::Unreadable(why) => {
                if self.may_concern_scope(&query) {
                    self.excuse(Obstacle::UnreadableStatement(why))?;
                }
            }
        }
        Ok(!self.current.is_block)
    }

    /// Row format logs the writes that outlive a rollback by themselves. Other formats may leave them in here.
    fn roll_back_to(&mut self, length: u64) -> Result<(), Obstacle> {
        let (spool, known) = (&mut self.current.spool, &self.history.catalog.tables);
        let lasting =
            spool.table_names().filter(|name| known.get(name).is_some_and(|table| table.lacks_transactions()));
        let tables: Vec<_> = lasting.cloned().collect();
        if !tables.is_empty() && spool.length() > length {
            return Err(Obstacle::Statement { tables, why: "a rollback was logged over tables without transactions" });
        }
        spool.roll_back_to(length);
        Ok(())
    }

    fn define(&mut self, ddl: &cdc_ddl::Ddl, query: &Query<'_>, settings: DdlSettings) -> Result<(), Obstacle> {
        let is_covered = self.history.scope.tables.as_ref().is_none_or(|tables| ddl.effect.is_covered_by(tables));
        if is_covered && ddl.swaps_tablespace {
            let tables = ddl.effect.tables().into_iter().cloned().collect();
            return Err(Obstacle::Statement { tables, why: "a tablespace was discarded or imported" });
        }
        if is_covered && query.failed_halfway {
            let tables = ddl.effect.tables().into_iter().cloned().collect();
            return Err(Obstacle::Statement { tables, why: "a statement failed halfway and was logged whole" });
        }
        if let Some(exposure) = self.history.exposure(ddl) {
            return Err(Obstacle::Exposure(exposure));
        }
        self.history.apply(ddl);
        // The server printed this CREATE, with `?` for each emoji in a label, so it is asked for the table instead.
        if let DdlEffect::CreateTable { table: name, .. } = &ddl.effect
            && (ddl.printed_by_server || self.current.is_block)
            && let Some(table) = self.history.catalog.tables.get(name)
            && (0..table.columns.len()).any(|column| table.labels_may_be_spoilt(column))
        {
            self.history.define(name, None);
        }
        if is_covered {
            self.publish(ddl.effect.clone(), query, settings)?;
        }
        Ok(())
    }

    fn fill_temporary(
        &mut self,
        statement: Statement,
        query: &Query<'_>,
        settings: &DdlSettings,
    ) -> Result<(), Obstacle> {
        let selects = || query.sql.windows(6).any(|word| word.eq_ignore_ascii_case(b"SELECT"));
        let tables = match (statement, query.temporary_effect(settings)) {
            (Statement::Write { tables, .. }, _) => tables,
            (Statement::Other, Some(DdlEffect::CreateTable { table, .. })) if selects() => vec![table],
            _ => return Ok(()),
        };
        self.write_elsewhere(Write::Temporary, &tables, query, settings)
    }

    /// A write that names no captured table.
    fn write_elsewhere(
        &mut self,
        write: Write,
        tables: &[TableName],
        query: &Query<'_>,
        settings: &DdlSettings,
    ) -> Result<(), Obstacle> {
        let used = query.databases_used()?;
        if !used.is_empty() && !used.iter().any(|database| self.history.scope.covers_database(database)) {
            return Ok(());
        }
        if tables.is_empty() {
            return Err(Obstacle::Statement { tables: Vec::new(), why: NOT_AS_ROWS });
        }
        let charset = cdc_mysql::logged_session("", settings).charset;
        let sql = charset.decode_lossy(&query.sql);
        Ok(self.history.check_reach(write, tables, &sql, name(query.database)?)?)
    }

    fn write(
        &mut self,
        mut tables: Vec<TableName>,
        delete_all: bool,
        query: &Query<'_>,
        settings: DdlSettings,
    ) -> Result<(), Obstacle> {
        if !tables.iter().any(|table| self.history.scope.covers(table)) {
            return self.write_elsewhere(
                if delete_all { Write::DeleteAll } else { Write::Plain },
                &tables,
                query,
                &settings,
            );
        }
        tables.retain(|table| self.history.scope.covers(table));
        let is_in_memory = |name| self.history.catalog.tables.get(name).is_some_and(|table| table.engine == "memory");
        match &tables[..] {
            // A server empties these when it restarts, and logs it so in any format.
            [table] if delete_all && is_in_memory(table) => {
                if self.current.is_replayed {
                    Ok(())
                } else {
                    self.publish(DdlEffect::TruncateTable(table.clone()), query, settings)
                }
            }
            _ => Err(Obstacle::Statement { tables, why: NOT_AS_ROWS }),
        }
    }

    fn publish(&mut self, effect: DdlEffect, query: &Query<'_>, settings: DdlSettings) -> Result<(), Obstacle> {
        let database = name(query.database)?.to_owned();
        let charset = cdc_mysql::logged_session(&database, &settings).charset;
        self.current.spool.add_ddl(Ddl { sql: query.sql.to_vec(), charset, database, effect, settings });
        Ok(())
    }

    /// A statement can reach a table only through its default database, or by naming the table's.
    fn may_concern_scope(&self, query: &Query<'_>) -> bool {
        let (scope, text) = (&self.history.scope, String::from_utf8_lossy(&query.sql).to_lowercase());
        let is_named = |database: &String| scope.covers_database(database) && text.contains(&database.to_lowercase());
        (!query.database.is_empty() && scope.covers_database(&String::from_utf8_lossy(query.database)))
            || self.history.catalog.databases.keys().any(is_named)
    }
}
