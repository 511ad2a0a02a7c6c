//! What an INSERT, an UPDATE or a DELETE writes to, and which keys it gives to rows.

use std::sync::Arc;

use super::{
    Key, Planned, Planner,
    sources::{Relation, Source},
};
use crate::{
    cluster::Table,
    failure::{Code, refuse, unreadable},
    sql::{Block, Span},
};

pub struct Write {
    pub target: Target,
    /// Values that it assigns to a key of rows that exist, each with its table and column.
    pub new_keys: Vec<(Arc<Table>, usize, Span)>,
    pub insert: Option<Insert>,
    /// Of an UPDATE or a DELETE.
    pub block: Option<Block>,
    pub returns_rows: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Sharded,
    Everywhere,
    Temporary,
}

pub struct Insert {
    pub table: Arc<Table>,
    /// An INSERT … SELECT has one, unless it copies its keys from the rows that it reads.
    pub rows: Vec<InsertRow>,
    /// All the rows after VALUES.
    pub values: Span,
    /// It names no columns, so it depends on their order.
    pub is_positional: bool,
    /// It has IGNORE or ON DUPLICATE KEY UPDATE, or is a REPLACE.
    pub handles_duplicates: bool,
    /// Which of its rows get AUTO_INCREMENT numbers cannot be told beforehand.
    pub is_opaque: bool,
}

/// A value is `None` if the row leaves it to the column's default.
pub struct InsertRow {
    pub span: Span,
    /// One for each of the table's locators.
    pub locators: Vec<Option<Span>>,
    pub automatic: Option<Span>,
}

impl Source {
    fn target(&self) -> Planned<Target> {
        match &self.table {
            Some(table) if table.locators.iter().any(|column| table.columns[*column].is_generated) => Err(refuse(
                format_args!("the shard key of `{}` is generated", table.name),
                "write to its shard directly",
            )
            .into()),
            Some(table) => Ok(if table.rule.is_some() { Target::Sharded } else { Target::Everywhere }),
            None if self.is_temporary => Ok(Target::Temporary),
            None => Err(refuse(format_args!("it writes to `{}`", self.name), "write to a table of the cluster").into()),
        }
    }
}

impl Planner<'_> {
    pub fn change(&mut self, verb: usize) -> Planned<(Relation, Write)> {
        let sql = self.sql;
        self.learn_common_tables(sql.all())?;
        let block = sql.block(verb..sql.len());
        self.enter(&block)?;
        let (scope, mut targets, mut new_keys) = (self.scope(), Vec::new(), Vec::new());
        for (column, value) in sql.assignments(block.assignments.clone())? {
            let (source, field) =
                self.field(column.clone(), 0..scope.len()).ok_or_else(|| unreadable("an assignment"))?;
            targets.push(source.target()?);
            let Some(key) = field.and_then(|field| field.key) else { continue };
            if !self
                .key(value.clone())
                .is_some_and(|other| self.hash_alike(key, other) && self.is_exact(key) || key == other)
            {
                new_keys.push(self.new_key(self.nodes[key.node].clone(), key.column, value)?);
            }
        }
        if sql.is(verb, "delete") {
            let names = sql.split(block.items.clone());
            let name = |span: &Span| sql.table_name(span.end.saturating_sub(if sql.is_star(span) { 3 } else { 1 }));
            let is_named = |source: &&Source| names.is_empty() || names.iter().any(|span| name(span) == source.name);
            targets = scope.iter().filter(is_named).map(Source::target).collect::<Planned<_>>()?;
        }
        let target = self.one_target(&targets)?;
        let relation = self.offer(&Block { items: 0..0, ..block.clone() });
        let returns_rows = sql.is(block.other.start, "returning");
        Ok((relation, Write { target, new_keys, insert: None, block: Some(block), returns_rows }))
    }

    fn new_key(&self, table: Arc<Table>, column: usize, value: Span) -> Planned<(Arc<Table>, usize, Span)> {
        if self.sql.is_constant(value.clone()) {
            return Ok((table, column, value));
        }
        let reason = format!("it changes `{}`, which could leave a row on the wrong shard", table.columns[column].name);
        Err(refuse(reason, "delete the row, and insert it again").into())
    }

    fn one_target(&self, targets: &[Target]) -> Planned<Target> {
        let target = *targets.first().ok_or_else(|| unreadable("what it writes to"))?;
        if targets.iter().any(|other| *other != target)
            || target == Target::Everywhere && (self.is_temporary || !self.nodes.is_empty())
        {
            let reason = "the copies of a table that is `everywhere` would come to differ, or it mixes kinds of tables";
            return Err(refuse(reason, "write that table by itself").into());
        }
        Ok(target)
    }

    pub fn insert(&mut self) -> Planned<(Relation, Write)> {
        let sql = self.sql;
        let name = (1..)
            .find(|at| !sql.is_any(*at, &["low_priority", "delayed", "high_priority", "ignore", "into"]))
            .unwrap_or(1);
        let (mut source, mut at) = (Source::default(), sql.path_end(name));
        self.base_table(name..at, &mut source)?;
        // Its rows are placed by their values, and not found by conditions.
        let own = self.nodes.pop();
        at = if sql.is(at, "partition") { sql.after(at + 1) } else { at };
        let mut names = None;
        if sql.is(at, "(") && !sql.is_subquery(at) {
            (names, at) = (Some(sql.split(sql.inside(at))), sql.after(at));
        }
        let end =
            sql.outer(at..sql.len()).find(|at| sql.dialect.mariadb && sql.is(*at, "returning")).unwrap_or(sql.len());
        let upsert =
            sql.outer(at..end).find(|at| sql.is(*at, "on") && sql.is(at + 1, "duplicate") && sql.is(at + 2, "key"));
        let (body, is_query) = (at..upsert.unwrap_or(end), !sql.is_any(at, &["values", "value", "set"]));
        let mut relation = if is_query { self.query(body.clone())? } else { Relation::default() };
        self.scopes.push(Vec::new());
        self.subqueries(if is_query { body.end } else { body.start }..sql.len(), &[])?;
        let (target, returns_rows) = (self.one_target(&[source.target()?])?, end < sql.len());
        let mut write = Write { target, new_keys: Vec::new(), insert: None, block: None, returns_rows };
        let Some(table) = source.table else { return Ok((relation, write)) };

        let values = body.start + 1
            ..sql.find(body.clone(), &["as"]).filter(|_| !is_query).unwrap_or(body.end).max(body.start + 1);
        let mut rows: Vec<(Span, Vec<Span>)> = Vec::new();
        if sql.is(at, "set") {
            let (columns, cells) = sql.assignments(values.clone())?.into_iter().unzip();
            (names, rows) = (Some(columns), vec![(values.clone(), cells)]);
        }
        let is_positional = names.as_ref().is_none_or(Vec::is_empty);
        let columns: Vec<_> = match names.filter(|_| !is_positional) {
            Some(names) => names.iter().map(|name| table.column(&sql.lower_name(name.end.saturating_sub(1)))).collect(),
            None => (0..table.columns.len()).filter(|column| table.columns[*column].is_visible).map(Some).collect(),
        };
        let position = |column: usize| columns.iter().position(|other| *other == Some(column));
        let automatic = table.columns.iter().position(|column| column.is_automatic);
        let row = |span: Span, cells: &[Span]| {
            let cell = |column| {
                cells.get(position(column)?).filter(|cell| cell.len() > 1 || !sql.is(cell.start, "default")).cloned()
            };
            InsertRow {
                span,
                locators: table.locators.iter().map(|column| cell(*column)).collect(),
                automatic: automatic.and_then(cell),
            }
        };
        let mut rows: Vec<_> = rows.into_iter().map(|(span, cells)| row(span, &cells)).collect();
        if is_query {
            let positions: Vec<_> = table.locators.iter().map(|column| position(*column)).collect();
            rows.extend(self.selected_row(&relation, &table, &positions)?.map(|cells| row(0..0, &cells)));
            relation.choices.retain(|choice| choice.is_additive && rows.is_empty());
        } else if !sql.is(at, "set") {
            for (number, span) in sql.split(values.clone()).into_iter().enumerate() {
                let open = span.start + usize::from(sql.is(span.start, "row"));
                if !sql.is(open, "(") || sql.after(open) != span.end {
                    return Err(unreadable("a row of values").into());
                }
                let cells = sql.split(sql.inside(open));
                if cells.len() != columns.len() && !(cells.is_empty() && is_positional) {
                    let message = format!("Column count doesn't match value count at row {}", number + 1);
                    return Err(Code::VALUE_COUNT.failure(message).into());
                }
                rows.push(row(span, &cells));
            }
        }
        if !is_query && rows.is_empty() {
            return Err(unreadable("its values").into());
        }
        for (column, value) in
            sql.assignments(upsert.filter(|_| own.is_some()).map_or(0..0, |on| (on + 4).min(end)..end))?
        {
            let name = sql.lower_name(column.end - 1);
            let Some(column) = table.column(&name).filter(|column| table.locators.contains(column)) else { continue };
            let is_call = sql.is_any(value.start, &["values", "value", "last_insert_id"])
                && sql.after(value.start + 1) == value.end;
            let path = sql.column_path(if is_call { value.start + 1..value.end } else { value.clone() });
            // The old row's and the new row's are both of this shard.
            if !path.is_some_and(|path| sql.lower_name(path.end - 1) == name && (is_call || !is_query)) {
                write.new_keys.push(self.new_key(table.clone(), column, value)?);
            }
        }
        let handles_duplicates = upsert.is_some() || sql.is(0, "replace") || sql.has(1..name, &["ignore"]);
        let is_opaque = automatic.is_some() && (is_query || upsert.is_some() || returns_rows);
        write.insert = Some(Insert { table, rows, values, is_positional, handles_duplicates, is_opaque });
        Ok((relation, write))
    }

    /// The items of an INSERT … SELECT whose keys are constants, or `None` if they are those of the rows that it reads.
    fn selected_row(
        &mut self,
        relation: &Relation,
        table: &Arc<Table>,
        positions: &[Option<usize>],
    ) -> Planned<Option<Vec<Span>>> {
        let (sql, read_nodes) = (self.sql, self.nodes.len());
        self.nodes.push(table.clone());
        let is_copied = |(position, column): (&Option<usize>, &usize)| {
            let field = position.and_then(|position| relation.fields.as_ref()?.get(position));
            field
                .and_then(|field| field.read_key)
                .is_some_and(|key| self.hash_alike(key, Key { node: read_nodes, column: *column }))
        };
        let are_copied = !positions.is_empty() && positions.iter().zip(&table.locators).all(is_copied);
        self.nodes.pop();
        if are_copied {
            return Ok(None);
        }
        let spans = relation.top.iter().flat_map(|top| sql.split(top.block.items.clone()));
        let items: Vec<_> = spans
            .map_while(|span| sql.item(span).filter(|item| !sql.is_star(&item.expression)))
            .map(|item| item.expression)
            .collect();
        if positions
            .iter()
            .flatten()
            .all(|position| items.get(*position).is_some_and(|item| sql.is_constant(item.clone())))
        {
            return Ok(Some(items));
        }
        let reason = "the shard key that it selects is neither a constant nor the key of the rows that it reads";
        Err(refuse(reason, "read the rows, and insert them with VALUES").into())
    }
}
