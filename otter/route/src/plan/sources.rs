//! What each query selects from.

use std::sync::Arc;

use sqlparser::ast::{JoinConstraint, JoinOperator, ObjectName, TableFactor, TableWithJoins};

use super::{Anchor, Key, Planned, Planner, Top, Unplanned};
use crate::{
    cluster::Table,
    failure::{Code, refuse, unreadable},
    sql::{Block, Span, Term, span_of_name},
};

const BLOCKS_MAX: usize = 2000;
/// They show other clients' statements and rows.
const PRIVATE_VIEWS: [&str; 3] = ["processlist", "innodb_", "column_statistics"];

#[derive(Clone)]
pub struct Field {
    pub name: String,
    /// If a condition on it is one on that key.
    pub key: Option<Key>,
    /// Also if a LIMIT or the like stands between.
    pub read_key: Option<Key>,
    pub is_visible: bool,
}

/// A table, or anything that stands for one in a FROM.
#[derive(Default)]
pub struct Source {
    pub name: String,
    /// `None` if they are not known.
    pub fields: Option<Vec<Field>>,
    pub table: Option<Arc<Table>>,
    pub is_temporary: bool,
    pub nodes: Span,
    /// An outer join may make up its rows.
    pub is_optional: bool,
    /// The ways in which its rows can be dealt out to the shards.
    pub choices: Vec<Vec<Anchor>>,
}

#[derive(Default)]
pub struct Relation {
    pub fields: Option<Vec<Field>>,
    pub choices: Vec<Choice>,
    pub top: Option<Top>,
}

pub struct Choice {
    pub anchors: Vec<Anchor>,
    /// No group and no duplicate spans shards.
    pub is_local: bool,
    /// Nor does a LIMIT or a window, so its rows are those of all the shards together.
    pub is_additive: bool,
}

/// A join's condition, with the sources on its two sides.
pub struct Join<'a> {
    pub constraint: &'a JoinConstraint,
    pub left: Span,
    pub right: Span,
    /// The sources whose rows count only where it holds.
    pub restricted: Span,
}

impl Relation {
    pub fn additive(self) -> Vec<Vec<Anchor>> {
        self.choices.into_iter().filter(|choice| choice.is_additive).map(|choice| choice.anchors).collect()
    }
}

impl Planner<'_> {
    pub fn query(&mut self, span: Span) -> Planned<Relation> {
        let (query, known) = (self.sql.query(span.clone())?, self.common.len());
        self.learn_common_tables(span)?;
        let mut terms = Vec::new();
        for term in &query.terms {
            terms.push(match term {
                Term::Block(block) => self.block(block)?,
                Term::Nested(_, rest) if rest.is_malformed => return Err(unreadable("its clauses").into()),
                Term::Nested(inner, rest) => {
                    let relation = self.query(inner.clone())?;
                    self.subqueries(rest.span.start + 1..rest.span.end, &[])?;
                    if rest.span.len() == 1 {
                        relation
                    } else {
                        Relation { fields: without_keys(relation.fields), ..Relation::default() }
                    }
                }
            });
        }
        self.common.truncate(known);
        if terms.len() == 1 {
            let mut relation = terms.remove(0);
            relation.top = relation.top.filter(|top| top.with.is_empty() || query.with.is_empty());
            relation.top.iter_mut().filter(|top| top.with.is_empty()).for_each(|top| top.with = query.with.clone());
            return Ok(relation);
        }
        let fields = without_keys(terms[0].fields.take());
        let is_plain = query
            .operators
            .iter()
            .all(|words| self.sql.is(words.start, "union") && self.sql.is(words.start + 1, "all"));
        let anchors: Option<Vec<_>> = terms.into_iter().map(|term| term.additive().into_iter().next()).collect();
        let choice = |anchors: Vec<Vec<_>>| Choice { anchors: anchors.concat(), is_local: true, is_additive: true };
        Ok(Relation { fields, choices: anchors.filter(|_| is_plain).map(choice).into_iter().collect(), top: None })
    }

    pub fn learn_common_tables(&mut self, span: Span) -> Planned<()> {
        let tables = self.sql.common_tables(span)?.1.into_iter();
        self.common.extend(tables.map(|(name, body)| (self.sql.table_name(name), Some(body))));
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Planned<Relation> {
        self.enter(block)?;
        let relation = self.offer(block);
        self.scopes.pop();
        Ok(relation)
    }

    /// Reads a block's tables, subqueries and conditions, and leaves its scope open.
    pub fn enter(&mut self, block: &Block) -> Planned<()> {
        self.blocks += 1;
        if self.blocks > BLOCKS_MAX {
            return Err(refuse(format_args!("it has more than {BLOCKS_MAX} subqueries"), "split it").into());
        }
        if block.is_malformed {
            return Err(unreadable("its clauses").into());
        }
        self.scopes.push(Vec::new());
        let is_dual = block.from.is_empty() || block.from.len() == 1 && self.sql.is(block.from.start, "dual");
        let trees = if is_dual { Some(Vec::new()) } else { self.sql.joins(block.from.clone()) };
        let trees =
            trees.ok_or_else(|| unreadable(format_args!("the tables `{}`", self.sql.show(block.from.clone()))))?;
        let (mut joins, mut derived) = (Vec::new(), Vec::new());
        trees.iter().try_for_each(|tree| self.tree(tree, block, &mut joins, &mut derived))?;
        let subqueries = self.subqueries(block.span.clone(), &derived)?;
        joins.iter().for_each(|join| self.join(join, &subqueries));
        if let Some(condition) =
            Some(block.filter.clone()).filter(|span| !span.is_empty()).and_then(|span| self.sql.condition(span))
        {
            self.restrict(&condition, 0..self.scope().len(), &subqueries);
        }
        Ok(())
    }

    pub fn scope(&self) -> &[Source] {
        self.scopes.last().expect("a block is being read")
    }

    /// Reads those of a span that are not read yet, and returns the key that each selects first.
    pub fn subqueries(&mut self, span: Span, read: &[usize]) -> Planned<Vec<(usize, Option<Key>)>> {
        let (sql, mut keys) = (self.sql, Vec::new());
        for at in sql.own(span.clone()).filter(|at| !read.contains(at)) {
            if sql.is_subquery(at) {
                keys.push((at, self.subquery(at)?.fields.and_then(|fields| fields.first()?.key)));
            } else if at > span.start && sql.is_any(at, &["select", "union", "table"]) {
                return Err(unreadable(format_args!("the query in `{}`", sql.show(span))).into());
            }
        }
        Ok(keys)
    }

    fn subquery(&mut self, open: usize) -> Planned<Relation> {
        let (nodes, standalone) = (self.nodes.len(), self.standalone.len());
        let relation = self.query(self.sql.inside(open))?;
        if self.nodes.len() > nodes && self.common.is_empty() {
            self.standalone.truncate(standalone);
            self.standalone.push(open);
        }
        Ok(relation)
    }

    fn tree<'t>(
        &mut self,
        tree: &'t TableWithJoins,
        block: &Block,
        joins: &mut Vec<Join<'t>>,
        derived: &mut Vec<usize>,
    ) -> Planned<()> {
        use JoinOperator as Kind;
        let first = self.scope().len();
        self.factor(&tree.relation, block, joins, derived)?;
        for join in &tree.joins {
            let middle = self.scope().len();
            self.factor(&join.relation, block, joins, derived)?;
            let (left, right) = (first..middle, middle..self.scope().len());
            let (constraint, restricted, optional) = match &join.join_operator {
                Kind::Join(on) | Kind::Inner(on) | Kind::CrossJoin(on) => (on, first..right.end, 0..0),
                Kind::Left(on) | Kind::LeftOuter(on) => (on, right.clone(), right.clone()),
                // The parser may have grouped a join before it otherwise than the server will.
                Kind::Right(on) | Kind::RightOuter(on) => (on, left.clone(), 0..middle),
                _ => return Err(unreadable("a join").into()),
            };
            let scope = self.scopes.last_mut().expect("a block is being read");
            scope[optional].iter_mut().for_each(|source| source.is_optional = true);
            joins.push(Join { constraint, left, right, restricted });
        }
        Ok(())
    }

    fn factor<'t>(
        &mut self,
        factor: &'t TableFactor,
        block: &Block,
        joins: &mut Vec<Join<'t>>,
        derived: &mut Vec<usize>,
    ) -> Planned<()> {
        let (span, alias) = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.tree(table_with_joins, block, joins, derived);
            }
            TableFactor::Table { name, alias, .. } => {
                (path(name), alias.as_ref().map(|alias| span_of_name(&alias.name)))
            }
            _ => (0..0, None),
        };
        let (sql, first_node) = (self.sql, self.nodes.len());
        let name = alias.as_ref().map_or(span.end.saturating_sub(1), |alias| alias.start);
        let mut source = Source { name: sql.table_name(name), ..Source::default() };
        let common = self.common.iter().rposition(|(name, _)| span.len() == 1 && *name == sql.table_name(span.start));
        let mut renames = alias.is_some_and(|alias| alias.len() > 1);
        let relation = if sql.is_subquery(span.start) && !span.is_empty() {
            derived.push(span.start);
            Some(self.derived(span.start)?)
        } else if let Some(index) = common {
            renames |= self.common[index].1.is_some_and(|body| sql.follows(body - 1, &[")"]));
            Some(self.common_table(index)?)
        } else if sql.is(span.start, "json_table") && sql.is(span.start + 1, "(") {
            None
        } else {
            self.base_table(span, &mut source)?;
            let anchor = |table: &Arc<Table>| {
                vec![Anchor { node: first_node, table: table.clone(), name, filter: block.filter.clone() }]
            };
            source.choices.extend(source.table.as_ref().filter(|table| table.rule.is_some()).map(anchor));
            None
        };
        if let Some(mut relation) = relation {
            source.fields = relation.fields.take().filter(|_| !renames);
            source.choices = relation.additive();
        }
        source.nodes = first_node..self.nodes.len();
        self.scopes.last_mut().expect("a block is being read").push(source);
        Ok(())
    }

    /// Unless it is LATERAL, it cannot see the tables beside it.
    fn derived(&mut self, open: usize) -> Planned<Relation> {
        let beside = (!self.sql.follows(open, &["lateral"])).then(|| self.scopes.pop()).flatten();
        let relation = self.subquery(open);
        self.scopes.extend(beside);
        relation
    }

    /// Each use reads the body anew, as other conditions may apply to it.
    fn common_table(&mut self, index: usize) -> Planned<Relation> {
        let Some(body) = self.common[index].1 else { return Ok(Relation::default()) };
        let name = self.common[index].0.clone();
        let mentions_itself = self.sql.inside(body).any(|at| self.sql.is_name(at) && self.sql.table_name(at) == name);
        let is_recursive = mentions_itself && self.sql.has(0..body, &["recursive"]);
        let (later, scopes) = (self.common.split_off(index), std::mem::take(&mut self.scopes));
        self.common.extend(is_recursive.then_some((name, None)));
        let (standalone, relation) = (self.standalone.len(), self.query(self.sql.inside(body)));
        self.standalone.truncate(standalone);
        self.common.truncate(index);
        self.common.extend(later);
        self.scopes = scopes;
        if is_recursive { relation.map(|_| Relation::default()) } else { relation }
    }

    pub fn base_table(&mut self, span: Span, source: &mut Source) -> Planned<()> {
        let sql = self.sql;
        if ![1, 3].contains(&span.len()) || !sql.is_name(span.start) || sql.path_end(span.start) != span.end {
            return Err(unreadable(format_args!("the table `{}`", sql.show(span))).into());
        }
        let name = sql.table_name(span.end - 1);
        if span.len() == 3 {
            let is_private =
                !self.names.is_owner && PRIVATE_VIEWS.iter().any(|view| name.to_lowercase().starts_with(view));
            if sql.lower_name(span.start) == "information_schema" && !is_private {
                self.is_descriptive = true;
                return Ok(());
            }
            if sql.table_name(span.start) != self.names.database {
                let (table, own) = (sql.show(span), self.names.database);
                return Err(Code::COMMAND_DENIED
                    .failure(format_args!("Access denied to {table}; this router serves only '{own}'"))
                    .into());
            }
            self.qualifiers.push(span.start);
        }
        if self.names.temporary.contains(&name) {
            (self.is_temporary, source.is_temporary) = (true, true);
            return Ok(());
        }
        let table = self.names.tables.iter().find(|table| table.name == name).ok_or(Unplanned::Needs(name))?;
        let field = |(column, own): (usize, &crate::cluster::TableColumn)| {
            let key = table.locators.contains(&column).then_some(Key { node: self.nodes.len(), column });
            Field { name: own.lower_name.clone(), key, read_key: key, is_visible: own.is_visible }
        };
        (source.fields, source.table) =
            (Some(table.columns.iter().enumerate().map(field).collect()), Some(table.clone()));
        self.nodes.extend(table.rule.as_ref().map(|_| table.clone()));
        Ok(())
    }
}

pub fn path(name: &ObjectName) -> Span {
    name.0.first().and_then(|part| part.as_ident()).filter(|_| name.0.len() == 1).map_or(0..0, span_of_name)
}

fn without_keys(fields: Option<Vec<Field>>) -> Option<Vec<Field>> {
    fields.map(|fields| fields.into_iter().map(|field| Field { key: None, read_key: None, ..field }).collect())
}
