//! DDL, maintenance and table locks, which go to every shard.
//!
//! DDL cannot be rolled back. If it fails on a later shard, the error says where it has run. Run again, it passes over
//! the shards that already have the change, so that is how a client completes it.

use cdc_change::{ColumnKind, TableName};
use cdc_mysql::Connection;

use super::{
    Session,
    read::COLUMN_ORDER_AGE_MAX,
    statement::{DONE, not_served},
};
use crate::{
    failure::{Code, Failure, Result, refuse},
    plan::Traits,
    protocol::{Answer, Done, Outcome},
    sql::{Kind, Sql},
};

const PROGRAMS: [&str; 4] = ["view", "trigger", "procedure", "function"];
const OBJECTS: [&str; 19] = [
    "table",
    "tables",
    "index",
    "database",
    "schema",
    "view",
    "trigger",
    "procedure",
    "function",
    "event",
    "user",
    "role",
    "server",
    "tablespace",
    "sequence",
    "instance",
    "resource",
    "logfile",
    "package",
];
/// That a database, table, column, key, constraint, trigger, routine or partition is already there, or is not.
const ALREADY_DONE: [u16; 14] = [1007, 1050, 1051, 1060, 1061, 1068, 1091, 1304, 1305, 1359, 1360, 1517, 1826, 3822];
/// That the old name of a column, table or key is gone.
const ALREADY_RENAMED: [u16; 3] = [1054, 1146, 1176];
const INTEGERS: [&str; 7] = ["tinyint", "smallint", "mediumint", "int", "integer", "bigint", "serial"];

impl Session {
    pub(super) async fn change_schema(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        let object = if sql.is(0, "truncate") {
            usize::from(sql.is(1, "table"))
        } else {
            sql.find(1..sql.len(), &OBJECTS).unwrap_or(0)
        };
        let is_table = sql.is(0, "truncate") || sql.is_any(object, &["table", "tables"]);
        let start = (object + 1..).find(|at| !sql.is_any(*at, &["if", "not", "exists"])).unwrap_or(object);
        let name = sql.table_name(sql.path_end(start) - 1);
        let is_database = sql.is_any(object, &["database", "schema"]) && !sql.is(0, "drop");
        let reaches_out = |at: usize| {
            sql.is_any(at, &["directory", "connection"]) && (sql.is(at + 1, "=") || sql.kind(at + 1) == Kind::Text)
        };
        let is_program = sql.is_any(object, &PROGRAMS) && self.is_owner();
        if !is_table && !is_database && !is_program && !sql.is(object, "index")
            || !self.is_owner() && sql.all().any(reaches_out)
        {
            return Err(not_served(sql));
        }
        if !is_program {
            Traits::of(sql, sql.all(), self.database())?;
            if sql.has(sql.all(), &["select"]) || sql.has(object + 1..sql.len(), &["table"]) && sql.is(0, "create") {
                return Err(refuse("each shard would fill the new table by itself", "create it, and then insert"));
            }
        }
        if is_table
            && (sql.has(0..object, &["temporary"]) || self.temporary_tables.contains(&name) && !sql.is(0, "create"))
        {
            return self.change_temporary(sql, start, name).await;
        }
        let body = sql
            .find(object..sql.len(), &["row"])
            .filter(|_| sql.is(0, "create") && sql.is(object, "trigger"))
            .map_or(0..0, |at| at..sql.len());
        let is_listed = |at: usize| {
            sql.is_name(at)
                && !sql.follows(at.saturating_sub(1), &["new", "old"])
                && !sql.is(at + 1, ".")
                && self.router().cluster.settings.layout.spread(&sql.table_name(at)).is_some()
        };
        if body.into_iter().any(is_listed) {
            let fix = "if it keeps to rows with the same shard key, create it on the shards directly";
            return Err(refuse("the trigger would use a table of the cluster on its own row's shard", fix));
        }
        self.check_may_write()?;
        if self.view.is_moving {
            let fix = format!("wait for its switch, or run `otter reshard cancel {}`", self.router().cluster.name);
            return Err(refuse("DDL would stop the reshard that is under way", fix));
        }
        if is_table {
            self.check_keys_stay(sql, start, &name).await?;
        }
        let is_named = is_database && !sql.is_any(start, &["default", "character", "charset", "collate"]);
        let qualifiers =
            (0..sql.len()).filter(|at| is_program && sql.is(at + 1, ".") && sql.table_name(*at) == self.database());
        let names: Vec<_> = qualifiers.chain(is_named.then_some(start)).collect();
        let parts = self.for_every_shard(sql, &names, !is_program).await?;
        let outcome = self.run_ddl(parts, sql.has(sql.all(), &["rename", "change"])).await;
        self.router().cluster.catalog.forget();
        self.will_write(None);
        if is_table && sql.is_any(0, &["alter", "rename", "drop"]) {
            tokio::time::sleep(COLUMN_ORDER_AGE_MAX).await;
        }
        outcome.map(Outcome::Done)
    }

    /// Commits as a server would, and returns each shard's link and text once all are within reach.
    async fn for_every_shard(
        &mut self,
        sql: &Sql<'_>,
        names: &[usize],
        checks_qualifiers: bool,
    ) -> Result<Vec<(usize, Vec<u8>)>> {
        self.end_transaction(true).await?;
        let (view, mut parts) = (self.view.clone(), Vec::new());
        self.confirm(&Vec::from_iter(0..view.seats.len())).await?;
        for seat in &view.seats {
            let link = self.link(seat).await?;
            parts.push((link, self.for_shard(sql, names, if checks_qualifiers { sql.all() } else { 0..0 }, link)?));
        }
        Ok(parts)
    }

    async fn run_ddl(&mut self, parts: Vec<(usize, Vec<u8>)>, renames: bool) -> Result<Done> {
        let is_done = |code: u16| ALREADY_DONE.contains(&code) || renames && ALREADY_RENAMED.contains(&code);
        let (mut total, mut changed, mut first_failure) = (Done::NOTHING, Vec::new(), None);
        for (link, text) in parts {
            let shard = self.links[link].seat.shard.to_string();
            match self.links[link].backend.run(text).await {
                Ok(()) if changed.is_empty() => total = self.keep_warnings(link).await?,
                Ok(()) => total.add(&self.links[link].backend.done),
                Err(failure) if failure.code().is_some_and(is_done) => {
                    first_failure.get_or_insert(failure);
                    continue;
                }
                Err(failure) if changed.is_empty() => return Err(failure),
                Err(failure) => {
                    let note = format!(
                        " (on shard `{shard}`; it has run on {}: remove the cause, and run it again)",
                        changed.join(", ")
                    );
                    tracing::warn!("DDL failed: {failure}{note}");
                    let Failure::Sql(mut error) = failure else {
                        return Err(Code::OTHER.failure(format_args!("{failure}{note}")));
                    };
                    error.message.extend(note.bytes());
                    return Err(Failure::Sql(error));
                }
            }
            changed.push(shard);
        }
        first_failure.filter(|_| changed.is_empty()).map_or(Ok(total), Err)
    }

    /// Refuses a change after which rows would be on other shards than their keys say.
    async fn check_keys_stay(&self, sql: &Sql<'_>, start: usize, name: &str) -> Result<()> {
        let (cluster, last) = (&self.router().cluster, |at: usize| sql.table_name(sql.path_end(at) - 1));
        let misplaces = |what: &str| {
            refuse(format_args!("{what}, so rows would be on the wrong shards"), "copy them to a new table")
        };
        if sql.is(0, "rename") {
            // Each new name, with the name that its table had before the statement.
            let mut origins = std::collections::BTreeMap::new();
            for span in sql.split(start..sql.len()) {
                let origin = origins.remove(&last(span.start)).unwrap_or_else(|| last(span.start));
                origins.insert(sql.table_name(span.end - 1), origin);
            }
            for (new, old) in &origins {
                self.check_rename(old, new).await?;
            }
            return Ok(());
        }
        if let Some(at) = sql
            .split(sql.path_end(start)..sql.len())
            .into_iter()
            .find(|span| sql.is(span.start, "rename") && !sql.is_any(span.start + 1, &["column", "index", "key"]))
        {
            self.check_rename(name, &sql.table_name(at.end - 1)).await?;
        }
        let table = cluster.catalog.table(&self.view, name, std::time::Duration::ZERO).await.ok().flatten();
        let Some(table) = table.filter(|_| sql.is(0, "alter") && self.view.seats.len() > 1) else { return Ok(()) };
        let key = |at: usize| {
            table
                .column(&sql.lower_name(at))
                .filter(|column| table.locators.contains(column))
                .map(|column| &table.columns[column])
        };
        for span in sql.split(sql.path_end(start)..sql.len()) {
            let (verb, is_column) = (span.start, sql.is(span.start + 1, "column"));
            let at = (verb + 1..).find(|at| !sql.is_any(*at, &["column", "if", "exists", "to", "as"])).unwrap_or(verb);
            let recodes = |column: &usize| matches!(table.columns[*column].kind, ColumnKind::Text { .. });
            if sql.is(verb, "convert") && table.locators.iter().any(recodes) {
                return Err(misplaces("it may change the bytes of the shard key"));
            } else if let Some(column) = key(at)
                .filter(|_| sql.is_any(verb, &["drop", "modify", "change"]) || sql.is(verb, "rename") && is_column)
            {
                let kind = at + 1 + usize::from(sql.is(verb, "change"));
                let keeps_name =
                    sql.is(verb, "modify") || sql.is(verb, "change") && sql.lower_name(at + 1) == column.lower_name;
                let is_same = column.declared.split(['(', ' ']).next().is_some_and(|word| sql.is(kind, word));
                let keeps_values = match column.kind {
                    ColumnKind::Integer { .. } => sql.is_any(kind, &INTEGERS),
                    ColumnKind::Text { .. } => {
                        is_same
                            && (kind..span.end)
                                .any(|at| sql.follows(at, &["collate"]) && sql.lower_name(at) == column.collation)
                    }
                    _ => sql
                        .copy(kind..sql.operand_end(kind).unwrap_or(kind))
                        .eq_ignore_ascii_case(column.declared.as_bytes()),
                };
                if !keeps_name || !keeps_values {
                    return Err(misplaces(
                        "it drops, renames or converts the shard key (of a string, name its present COLLATE)",
                    ));
                }
            }
        }
        Ok(())
    }

    /// An empty table may take any name.
    async fn check_rename(&self, old: &str, new: &str) -> Result<()> {
        let layout = &self.router().cluster.settings.layout;
        for seat in
            self.view.seats.iter().filter(|_| layout.spread(new).is_some_and(|new| layout.spread(old) != Some(new)))
        {
            let name = TableName::new(&seat.database, old);
            let has_rows = async |connection: &mut Connection| {
                Ok(connection.has_table(&name).await? && connection.has_rows(&name).await?)
            };
            if seat.ask(has_rows).await? {
                let reason = format!(
                    "`{old}` is not listed with the shard key of `{new}`, so rows could be on the wrong shards"
                );
                return Err(refuse(reason, "give both names one rule in the cluster's `tables`"));
            }
        }
        Ok(())
    }

    async fn change_temporary(&mut self, sql: &Sql<'_>, start: usize, name: String) -> Result<Outcome> {
        let mut names = vec![name];
        if sql.is(0, "drop") {
            names = sql
                .split(start..sql.len())
                .into_iter()
                .map(|span| sql.table_name(sql.path_end(span.start) - 1))
                .collect();
        }
        let are_temporary =
            sql.has(0..start, &["temporary"]) || names.iter().all(|name| self.temporary_tables.contains(name));
        if !are_temporary || sql.has(sql.all(), &["rename"]) {
            return Err(refuse("it renames a temporary table, or drops one with others", "do without that"));
        }
        let link = self.bound_link(false).await?;
        let text = self.for_shard(sql, &[], sql.all(), link)?;
        self.links[link].backend.run(text).await?;
        if sql.is_any(0, &["create", "drop"]) {
            self.temporary_tables.retain(|other| !names.contains(other));
            self.temporary_tables.extend(names.into_iter().filter(|_| sql.is(0, "create")));
        }
        self.keep_warnings(link).await.map(Outcome::Done)
    }

    /// ANALYZE TABLE and the like. A line that several shards give comes once.
    pub(super) async fn maintain(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        if !sql.has(1..3, &["table", "tables"]) || sql.has(sql.all(), &["select"]) {
            return Err(not_served(sql));
        }
        self.check_may_write()?;
        let mut all = Answer::default();
        for (link, text) in self.for_every_shard(sql, &[], true).await? {
            let Answer { columns, mut rows } = self.description(link, &text).await?;
            rows.retain(|row| !all.rows.contains(row));
            all = Answer { columns, rows: [all.rows, rows].concat() };
        }
        self.client.answer(all, "").await
    }

    pub(super) async fn lock_tables(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        if !sql.is_any(1, &["table", "tables"]) {
            return Err(not_served(sql));
        }
        if sql.has(sql.all(), &["write"]) {
            self.check_may_write()?;
        }
        if self.locks_tables {
            self.end_transaction(true).await?;
            self.unlock_tables().await?;
        }
        if sql.is(0, "lock") {
            for (link, text) in self.for_every_shard(sql, &[], true).await? {
                self.locks_tables = true;
                if let Err(failure) = self.links[link].backend.run(text).await {
                    return self.unlock_tables().await.and(Err(failure));
                }
            }
        }
        DONE
    }

    pub(super) async fn unlock_tables(&mut self) -> Result<()> {
        for link in self.links.iter_mut().filter(|_| self.locks_tables) {
            link.backend.run("UNLOCK TABLES").await?;
        }
        self.locks_tables = false;
        Ok(())
    }
}
