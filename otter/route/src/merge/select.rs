//! The parts of a SELECT, with its aliases and column numbers written out.

use super::{
    Source,
    kind::{self, Kind},
};
use crate::{
    failure::{Code, Result, refuse, unreadable},
    protocol::Column,
    session::Session,
    sql::{Block, Edits, Kind as TokenKind, Span, Sql, list, quote, text},
};

/// Keeps a session's `sql_select_limit` from the router's own queries.
pub const NO_LIMIT: u64 = u64::MAX;

pub struct Select<'a> {
    pub sql: &'a Sql<'a>,
    pub source: Source<'a>,
    pub block: &'a Block,
    pub parts: Vec<Part>,
    /// Without those that a `*` stands for, unless `columns` are known.
    pub outputs: Vec<Output>,
    /// Of the result, if they had to be asked for.
    pub columns: Option<Vec<Column>>,
    pub offset: u64,
    pub limit: Option<u64>,
    pub counts_all: bool,
}

/// What differs from shard to shard.
pub struct Part {
    pub link: usize,
    pub with: Vec<u8>,
    /// From FROM to the end of a WHERE, to which conditions may be added with AND.
    pub body: Vec<u8>,
}

pub struct Output {
    /// In lower case.
    name: Option<String>,
    pub expression: Vec<u8>,
}

/// An entry of ORDER BY or GROUP BY.
pub struct Ordering {
    pub expression: Vec<u8>,
    pub is_descending: bool,
    /// As the client wrote it, with its direction.
    pub written: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Clause {
    Group,
    Having,
    Order,
}

impl<'a> Select<'a> {
    pub async fn new(
        session: &mut Session,
        sql: &'a Sql<'a>,
        source: Source<'a>,
        parts: Vec<(usize, Edits)>,
    ) -> Result<Self> {
        let (top, block) = (source.top, &source.top.block);
        let part = |(link, mut edits): (usize, Edits)| {
            edits.restrict(&block.filter, b"TRUE");
            Part {
                link,
                with: sql.edited(top.with.clone(), &edits),
                body: sql.edited(block.from.start - 1..block.filter.end, &edits),
            }
        };
        let (offset, limit) = sql.limit(block.limit.clone())?;
        let (limit, counts_all) =
            (limit.or(session.settings.select_limit), sql.has(block.modifiers.clone(), &["sql_calc_found_rows"]));
        let parts = parts.into_iter().map(part).collect();
        let mut select =
            Self { sql, source, block, parts, outputs: Vec::new(), columns: None, offset, limit, counts_all };
        let items = sql.split(block.items.clone());
        let stars = items.iter().filter(|span| sql.is_star(span)).count();
        let has_numbers = [&block.order, &block.group]
            .into_iter()
            .flat_map(|clause| sql.split(clause.clone()))
            .any(|span| sql.kind(span.start) == TokenKind::Number);
        if select.is_grouped() || block.is_distinct(sql) || session.client.is_binary || stars > 0 && has_numbers {
            let clauses = text!(
                clause(sql, " GROUP BY ", &block.group),
                clause(sql, " HAVING ", &block.having),
                clause(sql, " ORDER BY ", &block.order)
            );
            select.columns = Some(
                select
                    .describe(session, &text!(select.modifiers(true), sql.copy(block.items.clone())), &clauses)
                    .await?,
            );
        }
        for span in &items {
            if !sql.is_star(span) {
                let item = sql
                    .item(span.clone())
                    .ok_or_else(|| unreadable(format_args!("the item `{}`", sql.show(span.clone()))))?;
                select.outputs.push(Output { name: sql.item_name(&item), expression: sql.copy(item.expression) });
                continue;
            }
            let Some(columns) = &select.columns else { continue };
            let count = if stars == 1 {
                columns.len() + 1 - items.len()
            } else {
                select.describe(session, &sql.copy(span.clone()), b"").await?.len()
            };
            let output = |column: &Column| Output {
                name: Some(String::from_utf8_lossy(&column.name).to_lowercase()),
                expression: if column.table.is_empty() {
                    quote(&column.name)
                } else {
                    text!(quote(&column.table), ".", quote(&column.name))
                },
            };
            select
                .outputs
                .extend(columns.iter().skip(select.outputs.len()).take(count).map(output).collect::<Vec<_>>());
        }
        Ok(select)
    }

    /// Has a shard check a query and tell its columns, without reading a row.
    async fn describe(&self, session: &mut Session, items: &[u8], clauses: &[u8]) -> Result<Vec<Column>> {
        let Part { link, with, body } = &self.parts[0];
        let question = text!(with, " SELECT ", items, " ", body, " AND FALSE", clauses, " LIMIT 0");
        Ok(session.links[*link].backend.query(question).await?.columns)
    }

    /// The kinds of expressions over the rows of the query, or over its groups.
    pub async fn kinds(&self, session: &mut Session, expressions: &[&[u8]], groups: &[&[u8]]) -> Result<Vec<Kind>> {
        let Part { link, with, body } = &self.parts[0];
        let named = |prefix: &str, expressions: &[&[u8]]| -> Vec<_> {
            expressions
                .iter()
                .enumerate()
                .map(|(index, expression)| text!(expression, format!(" AS {prefix}{index}")))
                .collect()
        };
        let grouping = list((0..groups.len()).map(|index| format!("otter_g{index}")), ", ");
        let items = list([named("otter_", expressions), named("otter_g", groups)].concat(), ", ");
        let rows = text!(
            with,
            " SELECT ",
            items,
            " ",
            body,
            " AND FALSE",
            if groups.is_empty() { "" } else { " GROUP BY " },
            grouping
        );
        kind::learn(&mut session.links[*link].backend, &rows, expressions.len(), self.sql.dialect.mariadb).await
    }

    pub fn is_grouped(&self) -> bool {
        !self.block.group.is_empty() || self.block.has_aggregate(self.sql)
    }

    /// Whether rows of several shards may become one.
    pub fn merges_groups(&self) -> Result<bool> {
        // What is added to a DISTINCT for sorting must not tell its rows apart.
        let is_selected = |ordering: &Ordering| {
            self.outputs.iter().any(|output| self.is_same_column(&output.expression, &ordering.expression))
        };
        let sorts_by_more = self.block.is_distinct(self.sql)
            && !self.is_grouped()
            && !self.orderings(Clause::Order)?.iter().all(is_selected);
        Ok(!self.source.top.is_local || sorts_by_more)
    }

    pub fn modifiers(&self, with_distinct: bool) -> Vec<u8> {
        let is_kept = |at: &usize| {
            !self.sql.is(*at, "sql_calc_found_rows")
                && (with_distinct || !self.sql.is_any(*at, &["distinct", "distinctrow"]))
        };
        self.block.modifiers.clone().filter(is_kept).flat_map(|at| text!(self.sql.token(at), " ")).collect()
    }

    /// SELECT, with any hint for the optimizer.
    pub fn keyword(&self) -> Vec<u8> {
        text!(" ", self.sql.copy_keyword(self.block.span.start))
    }

    pub fn lock(&self) -> Vec<u8> {
        clause(self.sql, " ", &self.block.lock)
    }

    /// How many of a shard's first rows can be on the page.
    pub fn rows_needed(&self, skipped: u64) -> u64 {
        self.limit.filter(|_| !self.counts_all).map_or(NO_LIMIT, |limit| limit.saturating_add(skipped))
    }

    /// MySQL 8 alone leaves groups unsorted.
    pub fn sorts_groups(&self) -> bool {
        !self.sql.is_for_mysql_8()
    }

    pub fn orderings(&self, clause: Clause) -> Result<Vec<Ordering>> {
        let (sql, span) = (self.sql, if clause == Clause::Group { &self.block.group } else { &self.block.order });
        let ordering = |span: Span| {
            let end = span.end - usize::from(sql.follows(span.end, &["asc", "desc"]));
            let expression = self.resolve(span.start..end, clause)?;
            Ok(Ordering { expression, is_descending: sql.follows(span.end, &["desc"]), written: sql.copy(span) })
        };
        sql.split(span.clone()).into_iter().map(ordering).collect()
    }

    /// An expression of a later clause as one over the tables alone.
    pub fn resolve(&self, span: Span, clause: Clause) -> Result<Vec<u8>> {
        let (sql, bare) = (self.sql, self.sql.bare(span.clone()));
        if clause != Clause::Having
            && bare.len() == 1
            && sql.kind(bare.start) == TokenKind::Number
            && let Some(number) = sql.count(bare.clone())
        {
            let output = (number as usize).checked_sub(1).and_then(|index| self.outputs.get(index));
            let unknown = || Code::UNKNOWN_COLUMN.failure(format_args!("Unknown column '{number}' in 'order clause'"));
            return output.map(|output| output.expression.clone()).ok_or_else(unknown);
        }
        let is_column = |name: &String| self.source.top.columns.as_ref().is_some_and(|columns| columns.contains(name));
        let is_grouped_column = |name: &String| {
            let names = sql.split(self.block.group.clone()).into_iter().filter_map(|span| sql.column_path(span));
            is_column(name) && names.into_iter().any(|path| sql.lower_name(path.end - 1) == *name)
        };
        let (mut edits, mut aggregate_end) = (Edits::default(), 0);
        for at in sql.own(span.clone()) {
            aggregate_end = if sql.is_aggregate(at) { aggregate_end.max(sql.after(at + 1)) } else { aggregate_end };
            let name = if sql.is_reference(at) && sql.path_end(at) == at + 1 { sql.lower_name(at) } else { continue };
            let is_shadowed = |output: &Output| {
                output.name.as_ref() == Some(&name) && !self.is_same_column(&output.expression, sql.token(at))
            };
            if sql.dialect.mariadb
                && clause == Clause::Order
                && bare.len() > 1
                && at >= aggregate_end
                && is_column(&name)
                && self.outputs.iter().any(is_shadowed)
            {
                return Err(refuse(
                    format_args!("`{name}` in its ORDER BY is both a column and an alias"),
                    "rename the alias",
                ));
            }
            let means_output = match clause {
                Clause::Order if bare.len() == 1 => true,
                Clause::Having if at >= aggregate_end => !is_grouped_column(&name),
                _ => !is_column(&name),
            };
            if let Some(output) = self.outputs.iter().find(|output| means_output && output.name.as_ref() == Some(&name))
            {
                edits.replace(
                    at..at + 1,
                    if bare.len() == 1 { output.expression.clone() } else { text!("(", output.expression, ")") },
                );
            }
        }
        Ok(sql.edited(span, &edits))
    }

    /// Is equal for two spellings of one expression, as far as case, spaces, quotes and outer parentheses go.
    pub fn normal(&self, expression: &[u8]) -> Vec<Vec<u8>> {
        let Ok(sql) = Sql::of(expression, self.sql.dialect) else { return vec![expression.to_vec()] };
        let token = |at: usize| if sql.is_name(at) { sql.lower_name(at).into_bytes() } else { sql.token(at).to_vec() };
        sql.bare(sql.all()).map(token).collect()
    }

    /// Also if only one of them names the column's table.
    pub fn is_same_column(&self, a: &[u8], b: &[u8]) -> bool {
        let (a, b) = (self.normal(a), self.normal(b));
        let is_short_for = |short: &[Vec<u8>], long: &[Vec<u8>]| {
            short.len() == 1 && long.len() == 3 && long[1] == b"." && long[2] == short[0]
        };
        a == b || is_short_for(&a, &b) || is_short_for(&b, &a)
    }

    /// The index of the column that an expression is, if the query selects from one table only.
    pub fn own_column(&self, expression: &[u8]) -> Option<usize> {
        let sql = Sql::of(expression, self.sql.dialect).ok().filter(|_| self.source.top.is_simple)?;
        self.source.anchor.table.column(&sql.lower_name(sql.column_path(sql.all())?.end - 1))
    }

    pub fn is_quotient(&self, expression: &[u8]) -> bool {
        self.has(expression, |sql| !sql.shows_all_digits(sql.all()))
    }

    pub fn has(&self, expression: &[u8], test: impl Fn(&Sql) -> bool) -> bool {
        Sql::of(expression, self.sql.dialect).is_ok_and(|sql| test(&sql))
    }
}

pub fn clause(sql: &Sql, keywords: &str, span: &Span) -> Vec<u8> {
    if span.is_empty() { Vec::new() } else { text!(keywords, sql.copy(span.clone())) }
}

/// The columns that a shard is asked for. Each expression is there once.
#[derive(Default)]
pub struct Picks(pub Vec<Vec<u8>>);

impl Picks {
    pub fn pick(&mut self, expression: Vec<u8>) -> usize {
        self.0.iter().position(|other| *other == expression).unwrap_or_else(|| {
            self.0.push(expression);
            self.0.len() - 1
        })
    }

    /// Under names that no alias of the client's is likely to have.
    pub fn sql(&self) -> Vec<u8> {
        list(
            self.0.iter().enumerate().map(|(index, expression)| text!(expression, format!(" AS otter_p{index}"))),
            ", ",
        )
    }
}
