//! Where the clauses of a statement are.

use super::{Kind, Span, Sql};
use crate::failure::{Result, unreadable};

const MODIFIERS: [&str; 13] = [
    "all",
    "distinct",
    "distinctrow",
    "high_priority",
    "straight_join",
    "sql_small_result",
    "sql_big_result",
    "sql_buffer_result",
    "sql_cache",
    "sql_no_cache",
    "sql_calc_found_rows",
    "low_priority",
    "ignore",
];
const CLAUSE_ORDER: [&str; 8] = ["from", "using", "set", "where", "group", "having", "order", "limit"];
const SET_OPERATORS: [&str; 3] = ["union", "except", "intersect"];

/// One SELECT, UPDATE or DELETE. A clause's span is without its keywords, and empty if it is not there.
#[derive(Clone, Default)]
pub struct Block {
    pub span: Span,
    pub modifiers: Span,
    /// What is selected, or the tables that are deleted from.
    pub items: Span,
    pub from: Span,
    pub assignments: Span,
    /// If empty, it is where a WHERE would be.
    pub filter: Span,
    pub group: Span,
    pub having: Span,
    pub order: Span,
    pub limit: Span,
    pub into: Span,
    /// With its keywords.
    pub lock: Span,
    /// With its keywords: a WINDOW, a RETURNING, or the like.
    pub other: Span,
    /// A clause is empty, stray or out of order, which a statement that is made of its parts would hide.
    pub is_malformed: bool,
}

pub struct Query {
    /// The WITH clause, with its keyword.
    pub with: Span,
    pub terms: Vec<Term>,
    /// The words between the terms.
    pub operators: Vec<Span>,
}

pub enum Term {
    Block(Block),
    /// A query in parentheses, and the clauses after it.
    Nested(Span, Block),
}

pub struct Item {
    pub expression: Span,
    pub alias: Option<usize>,
}

impl Block {
    pub fn is_distinct(&self, sql: &Sql) -> bool {
        sql.has(self.modifiers.clone(), &["distinct", "distinctrow"])
    }

    pub fn has_aggregate(&self, sql: &Sql) -> bool {
        [&self.items, &self.having, &self.order].into_iter().any(|clause| sql.has_aggregate(clause.clone()))
    }

    pub fn has_window(&self, sql: &Sql) -> bool {
        sql.own(self.span.clone()).any(|at| sql.is(at, "over") && sql.follows(at, &[")", "nulls"]))
    }

    pub fn has_rollup(&self, sql: &Sql) -> bool {
        sql.find(self.group.clone(), &["rollup", "cube"]).is_some()
    }
}

impl Sql<'_> {
    /// The end of the WITH clause that the span may begin with, and the name and the body of each of its tables.
    pub fn common_tables(&self, span: Span) -> Result<(usize, Vec<(usize, usize)>)> {
        let (mut at, mut tables) = (span.start, Vec::new());
        while self.is(at, if tables.is_empty() { "with" } else { "," }) {
            let name = at + 1 + usize::from(self.is(at + 1, "recursive"));
            let body = self.find(name..span.end, &["as"]).map(|at| at + 1).filter(|body| self.is(*body, "("));
            let body = body.ok_or_else(|| unreadable("the WITH clause"))?;
            tables.push((name, body));
            at = self.after(body);
        }
        Ok((at, tables))
    }

    pub fn query(&self, span: Span) -> Result<Query> {
        let (mut at, _) = self.common_tables(span.clone())?;
        let mut query = Query { with: span.start..at, terms: Vec::new(), operators: Vec::new() };
        loop {
            let end = self.find(at..span.end, &SET_OPERATORS).unwrap_or(span.end);
            query.terms.push(match at < end {
                true if self.is(at, "select") || at == 0 && self.is(0, "do") => Term::Block(self.block(at..end)),
                true if self.is(at, "(") => Term::Nested(self.inside(at), self.block(self.after(at) - 1..end)),
                _ => return Err(unreadable(format_args!("the query `{}`", self.show(span)))),
            });
            if end == span.end {
                return Ok(query);
            }
            at = (end + 1 + usize::from(self.is_any(end + 1, &["all", "distinct"]))).min(span.end);
            query.operators.push(end..at);
        }
    }

    /// The span's first token is its verb.
    pub fn block(&self, span: Span) -> Block {
        let (is_update, is_delete) = (self.is(span.start, "update"), self.is(span.start, "delete"));
        let first = (span.start + 1..span.end)
            .find(|at| !(self.is_any(*at, &MODIFIERS) || is_delete && self.is(*at, "quick")))
            .unwrap_or(span.end);
        let mut block = Block { span: span.clone(), modifiers: span.start + 1..first, ..Block::default() };
        let begins_clause = |at: &usize| match &*self.token(*at).to_ascii_lowercase() {
            _ if self.kind(*at) != Kind::Word => false,
            b"from" | b"where" | b"having" | b"limit" | b"into" | b"lock" | b"procedure" | b"fetch" => true,
            b"group" | b"order" => !self.follows(*at, &["for"]),
            b"for" => self.is_any(at + 1, &["update", "share"]),
            b"window" => self.is(at + 2, "as") && self.is(at + 3, "("),
            b"offset" => self.is_any(at + 2, &["row", "rows"]),
            b"set" => is_update,
            b"using" => is_delete && !self.is(at + 1, "("),
            b"returning" => is_delete && self.dialect.mariadb,
            _ => false,
        };
        let starts: Vec<_> = self.outer(first..span.end).filter(begins_clause).chain([span.end]).collect();
        *(if is_update { &mut block.from } else { &mut block.items }) = first..starts[0];
        for pair in starts.windows(2) {
            let (at, end) = (pair[0], pair[1]);
            let (clause, keywords) = match &*self.token(at).to_ascii_lowercase() {
                b"from" => (&mut block.from, 1),
                b"using" => {
                    block.items = block.from.clone();
                    (&mut block.from, 1)
                }
                b"set" => (&mut block.assignments, 1),
                b"where" => (&mut block.filter, 1),
                b"group" => (&mut block.group, 2),
                b"having" => (&mut block.having, 1),
                b"order" => (&mut block.order, 2),
                b"limit" => (&mut block.limit, 1),
                b"into" => (&mut block.into, 1),
                b"for" | b"lock" if !block.lock.is_empty() => {
                    block.lock.end = end;
                    continue;
                }
                b"for" | b"lock" => (&mut block.lock, 0),
                _ => (&mut block.other, 0),
            };
            *clause = (at + keywords).min(end)..end;
            block.is_malformed |= at + keywords >= end || keywords == 2 && !self.is(at + 1, "by");
        }
        let ranks =
            starts[..starts.len() - 1].iter().filter_map(|at| CLAUSE_ORDER.iter().position(|word| self.is(*at, word)));
        block.is_malformed |= !ranks.is_sorted_by(|a, b| a < b)
            || block.into.clone().any(|at| self.kind(at) != Kind::Variable && !self.is(at, ","))
            || self.is(span.start, ")") && starts[0] > span.start + 1;
        if block.filter.is_empty() {
            let at = block.from.end.max(block.assignments.end);
            block.filter = at..at;
        }
        block
    }

    pub fn is_star(&self, item: &Span) -> bool {
        !item.is_empty() && self.is(item.end - 1, "*")
    }

    /// `None` if its alias cannot be told from its expression.
    pub fn item(&self, span: Span) -> Option<Item> {
        let alias = match span.len() {
            0 => return None,
            1 => None,
            _ if self.is(span.end - 2, "as") => Some(span.end - 1),
            _ if self.is(span.end - 2, ".")
                || !(self.is_name(span.end - 1) || self.kind(span.end - 1) == Kind::Text) =>
            {
                None
            }
            _ => self.alias(span.clone())?,
        };
        let end = alias.map_or(span.end, |alias| alias - usize::from(self.follows(alias, &["as"])));
        Some(Item { expression: span.start..end, alias })
    }

    /// The name of an item's column in lower case, if it is an alias or a column's.
    pub fn item_name(&self, item: &Item) -> Option<String> {
        let name = item.alias.or_else(|| self.column_path(item.expression.clone()).map(|path| path.end - 1))?;
        Some(self.lower_name(name))
    }

    /// The offset and the count of a LIMIT, which may be empty.
    pub fn limit(&self, span: Span) -> Result<(u64, Option<u64>)> {
        let count = |span: Span| self.count(span).ok_or_else(|| unreadable("the LIMIT"));
        match self.find(span.clone(), &[",", "offset"]) {
            _ if span.is_empty() => Ok((0, None)),
            Some(at) if self.is(at, ",") => Ok((count(span.start..at)?, Some(count(at + 1..span.end)?))),
            Some(at) => Ok((count(at + 1..span.end)?, Some(count(span.start..at)?))),
            None => Ok((0, Some(count(span)?))),
        }
    }

    /// The two sides of each `a = b` of a list.
    pub fn assignments(&self, span: Span) -> Result<Vec<(Span, Span)>> {
        let sides = |part: Span| {
            let sign = self.find(part.clone(), &["=", ":="]).filter(|sign| part.start < *sign && sign + 1 < part.end);
            sign.map(|sign| (part.start..sign, sign + 1..part.end)).ok_or_else(|| unreadable("an assignment"))
        };
        self.split(span).into_iter().map(sides).collect()
    }
}
