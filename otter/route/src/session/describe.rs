//! SHOW, DESCRIBE and EXPLAIN. One shard answers them, as all have the same tables.

use super::{
    Session,
    locate::Extent,
    statement::{not_served, uses_rows},
};
use crate::{
    failure::{Code, Result},
    plan::Traits,
    protocol::{Answer, Column, Outcome},
    sql::{Edits, Kind, Span, Sql, quote, write_text},
};

const GUARD_PREFIX: &[u8] = b"otter_guard_";
/// What SHOW can say of a server without telling of other databases or clients.
const OF_SERVER: [&str; 8] =
    ["variables", "status", "collation", "character", "charset", "engines", "plugins", "privileges"];
const OF_DATABASE: [&str; 4] = ["tables", "table", "triggers", "events"];
const OF_TABLE: [&str; 5] = ["columns", "fields", "index", "indexes", "keys"];

impl Session {
    /// Refuses the names of other databases, and gives a shard's own for the cluster's. `names` are the tokens that name
    /// one without a dot after them.
    pub(super) fn for_shard(&self, sql: &Sql, names: &[usize], span: Span, link: usize) -> Result<Vec<u8>> {
        let (own, mut edits) = (&self.links[link].seat.database, Edits::default());
        let qualifiers = span.filter(|at| sql.is_name(*at) && sql.is(at + 1, ".") && !sql.follows(*at, &["."]));
        for at in qualifiers.chain(names.iter().copied()) {
            if sql.table_name(at) == self.database() {
                edits.replace(at..at + 1, quote(own.as_bytes()));
            } else if sql.lower_name(at) != "information_schema" {
                let (name, own) = (sql.name(at), self.database());
                return Err(Code::DATABASE_DENIED
                    .failure(format_args!("Access denied to '{name}'; this router serves only '{own}'")));
            }
        }
        Ok(if own == self.database() { sql.bytes.to_vec() } else { sql.edited(sql.all(), &edits) })
    }

    pub(super) async fn show(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        let what = (1..)
            .find(|at| !sql.is_any(*at, &["full", "extended", "global", "session", "local", "storage"]))
            .unwrap_or(1);
        let end = sql.find(what..sql.len(), &["where", "like"]).unwrap_or(sql.len());
        let sources: Vec<_> = (what..end).filter(|at| sql.follows(*at, &["from", "in"])).collect();
        let names = match () {
            () if sql.has(sql.all(), &["select"]) => return Err(not_served(sql)),
            () if sql.is_any(what, &["warnings", "errors", "count"]) => return self.show_warnings(sql).await,
            () if sql.is(what, "processlist") => return self.show_sessions().await,
            () if sql.is(what, "create") && sql.is_any(what + 1, &["database", "schema"]) => vec![sql.len() - 1],
            () if sql.is(what, "create")
                && sql.is_any(what + 1, &["table", "view", "trigger", "procedure", "function"]) =>
            {
                Vec::new()
            }
            () if sql.is_any(what, &OF_DATABASE) => sources,
            () if sql.is_any(what, &OF_TABLE) => sources.into_iter().skip(1).collect(),
            () if sql.is_any(what, &OF_SERVER) || sql.is_any(what, &["databases", "schemas"]) => Vec::new(),
            () if self.is_owner() && sql.is_any(what, &["grants", "procedure", "function"]) => Vec::new(),
            () => return Err(not_served(sql)),
        };
        self.check_functions(&Traits::of(sql, sql.all(), self.database())?).await?;
        let link = self.describing_link().await?;
        let text = self.for_shard(sql, &names, 0..end, link)?;
        let mut answer = self.description(link, &text).await?;
        if sql.is_any(what, &["databases", "schemas"]) {
            let is_served = |name: &[u8]| name == self.database().as_bytes() || name == b"information_schema";
            answer.rows.retain(|row| row[0].as_deref().is_some_and(is_served));
            answer.rows.dedup();
        }
        self.client.answer(answer, "").await
    }

    async fn describing_link(&mut self) -> Result<usize> {
        if self.temporary_tables.is_empty() { self.any_link().await } else { self.bound_link(false).await }
    }

    /// With the cluster's database for the shard's, and without a reshard's guards.
    pub(super) async fn description(&mut self, link: usize, text: &[u8]) -> Result<Answer> {
        let mut answer = self.links[link].backend.query(text).await?;
        self.keep_warnings(link).await?;
        answer.rows.retain(|row| !row.iter().flatten().any(|cell| cell.starts_with(GUARD_PREFIX)));
        let (own, shown) = (&self.links[link].seat.database, self.database());
        let forms = |name: &str| {
            [name.to_owned(), format!("Tables_in_{name}"), format!("{name}."), format!("CREATE DATABASE `{name}`")]
        };
        let rename = |text: &mut Vec<u8>| {
            let is_whole = |(index, form): &(usize, String)| {
                text.starts_with(form.as_bytes()) && (*index > 0 || text.len() == form.len())
            };
            if let Some((index, form)) = forms(own).into_iter().enumerate().find(is_whole) {
                text.splice(..form.len(), forms(shown)[index].bytes());
            }
        };
        if own != shown {
            answer
                .columns
                .iter_mut()
                .map(|column| &mut column.name)
                .chain(answer.rows.iter_mut().flatten().flatten())
                .for_each(rename);
        }
        Ok(answer)
    }

    /// A query of `information_schema` where shards have databases of other names.
    pub(super) async fn describe_renamed(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        let (link, mut edits, mut own) = (self.any_link().await?, Edits::default(), Vec::new());
        write_text(self.links[link].seat.database.as_bytes(), &sql.dialect, &mut own);
        for at in sql.all().filter(|at| sql.kind(*at) == Kind::Text && sql.name(*at) == self.database()) {
            edits.replace(at..at + 1, own.clone());
        }
        let answer = self.description(link, &sql.edited(sql.all(), &edits)).await?;
        self.client.answer(answer, "").await
    }

    async fn show_warnings(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        let kept = self.last.warnings.clone();
        let is_errors = sql.has(sql.all(), &["errors"]);
        let mut rows: Vec<_> = if is_errors { kept.errors().cloned().collect() } else { kept.rows.clone() };
        let mut columns = vec![Column::new("Level", false), Column::new("Code", true), Column::new("Message", false)];
        if sql.is(1, "count") {
            let (name, count) = if is_errors { ("error", rows.len()) } else { ("warning", kept.count.into()) };
            (columns, rows) = (
                vec![Column::new(&format!("@@session.{name}_count"), true)],
                vec![vec![Some(count.to_string().into())]],
            );
        }
        let (offset, count) = sql.limit(sql.find(sql.all(), &["limit"]).map_or(0..0, |at| at + 1..sql.len()))?;
        let rows = rows.into_iter().skip(offset as usize).take(count.unwrap_or(u64::MAX) as usize).collect();
        self.last.keeps_warnings = true;
        self.client.answer(Answer { columns, rows }, "").await
    }

    /// A statement's plan is that of the first shard that it would go to.
    pub(super) async fn explain(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        let start = sql.find(1..sql.len(), &["select", "insert", "update", "delete", "replace", "with", "("]);
        let text = sql.copy(start.unwrap_or(sql.len())..sql.len());
        let inner = Sql::of(&text, sql.dialect)?;
        let is_plain = !sql.has(0..start.unwrap_or(sql.len()), &["for", "into", "table", "analyze"]);
        let (link, text) = match start {
            _ if !is_plain => return Err(not_served(sql)),
            Some(start) if uses_rows(&inner) => {
                let plan = self.plan(&inner).await?;
                let shard = match self.reach(&inner, &plan).await?.extent() {
                    Extent::One(shard) if !plan.is_temporary => shard,
                    _ => 0,
                };
                let names: Vec<_> = plan.qualifiers.iter().map(|at| start + at).collect();
                let link = self.shard_link(shard).await?;
                (link, self.for_shard(sql, &names, 0..0, link)?)
            }
            _ => {
                let link = self.describing_link().await?;
                (link, self.for_shard(sql, &[], sql.all(), link)?)
            }
        };
        let answer = self.description(link, &text).await?;
        self.client.answer(answer, "").await
    }
}
