//! Which column a name means, and what a block offers to the query around it.

use super::{
    Anchor, Key, Planner, Top,
    sources::{Choice, Field, Relation, Source},
};
use crate::sql::{Block, Kind, Span};

impl Planner<'_> {
    /// What the block whose scope is open gives to a query around it.
    pub fn offer(&self, block: &Block) -> Relation {
        let (sql, scope) = (self.sql, self.scope());
        let mut fields = self.selected(block);
        let selected: Vec<_> = fields.iter().flatten().filter_map(|field| field.key).collect();
        let by_alias = |span: &Span| {
            if span.len() == 1 && sql.kind(span.start) == Kind::Number {
                return fields.as_ref()?.get((sql.count(span.clone())? as usize).checked_sub(1)?)?.key;
            }
            let name = (span.len() == 1 && self.field(span.clone(), 0..scope.len()).is_none())
                .then(|| sql.lower_name(span.start))?;
            fields.iter().flatten().find(|field| field.name == name)?.key
        };
        let grouped: Vec<_> = sql
            .split(block.group.clone())
            .iter()
            .filter_map(|span| self.key(span.clone()).or_else(|| by_alias(span)))
            .collect();
        let is_grouped = !block.group.is_empty() || block.has_aggregate(sql);
        let is_whole =
            block.limit.is_empty() && block.other.is_empty() && !block.has_window(sql) && !block.has_rollup(sql);
        for field in fields.iter_mut().flatten() {
            // A key that an outer join or an empty group makes NULL belongs on the first shard.
            let is_made_up =
                |key: &Key| scope.iter().any(|source| source.is_optional && source.nodes.contains(&key.node));
            field.read_key = field
                .read_key
                .filter(|key| !is_made_up(key) && (!is_grouped || grouped.contains(key)) && !block.has_rollup(sql));
            field.key = field.key.filter(|key| is_whole && (!is_grouped || grouped.contains(key)));
        }
        let choice = |anchors: &Vec<Anchor>| {
            let is_among = |keys: &[Key]| {
                keys.iter().any(|key| self.is_exact(*key) && anchors.len() == 1 && anchors[0].node == key.node)
            };
            let is_local = (!is_grouped || is_among(&grouped)) && (!block.is_distinct(sql) || is_among(&selected));
            Choice { anchors: anchors.clone(), is_local, is_additive: is_local && is_whole }
        };
        let choices =
            scope.iter().filter(|source| !source.is_optional).flat_map(|source| &source.choices).map(choice).collect();
        let names =
            |source: &Source| Some(source.fields.as_ref()?.iter().map(|field| field.name.clone()).collect::<Vec<_>>());
        let columns = scope.iter().map(names).collect::<Option<Vec<_>>>().map(|names| names.concat());
        let is_simple = scope.len() == 1 && scope[0].table.is_some();
        Relation {
            fields,
            choices,
            top: Some(Top { with: 0..0, block: block.clone(), is_local: false, columns, is_simple }),
        }
    }

    /// `None` unless their names and their order are certain.
    fn selected(&self, block: &Block) -> Option<Vec<Field>> {
        let (sql, mut fields) = (self.sql, Vec::new());
        for span in sql.split(block.items.clone()) {
            if !sql.is_star(&span) {
                // A plan serves statements with any literals, so it must not rest on an alias in quotes.
                let item = sql.item(span).filter(|item| item.alias.is_none_or(|alias| sql.is_name(alias)))?;
                let name = sql.item_name(&item).unwrap_or_default();
                let field = self.field(item.expression, 0..self.scope().len()).and_then(|(_, field)| field);
                let (key, read_key) = field.map_or((None, None), |field| (field.key, field.read_key));
                fields.push(Field { name, key, read_key, is_visible: true });
                continue;
            }
            if span.len() == 1 && sql.has(block.from.clone(), &["using", "natural"]) {
                return None;
            }
            for source in
                self.scope().iter().filter(|source| span.len() < 3 || source.name == sql.table_name(span.end - 3))
            {
                fields.extend(source.fields.as_ref()?.iter().filter(|field| field.is_visible).cloned());
            }
        }
        Some(fields)
    }

    /// The source and the field that a column's name means among some sources of the open scope.
    pub fn field(&self, span: Span, sources: Span) -> Option<(&Source, Option<&Field>)> {
        self.find(&self.scope()[sources], self.sql.column_path(span)?)
    }

    /// The field is `None` if the source's are not known, so that it may have this one.
    fn find<'s>(&self, sources: &'s [Source], path: Span) -> Option<(&'s Source, Option<&'s Field>)> {
        let (name, table) =
            (self.sql.lower_name(path.end - 1), (path.len() > 1).then(|| self.sql.table_name(path.end - 3)));
        let sources = || sources.iter().filter(|source| table.as_ref().is_none_or(|table| source.name == *table));
        let known = sources().filter_map(|source| {
            Some((source, Some(source.fields.as_ref()?.iter().find(|field| field.name == name)?)))
        });
        let mut found: Vec<_> =
            known.chain(sources().filter(|source| source.fields.is_none()).map(|source| (source, None))).collect();
        // Several have it only under USING, and it is then the column of the side that is always there.
        if found.len() > 1 {
            found.sort_by_key(|(source, _)| source.is_optional);
            found.iter_mut().filter(|(source, _)| source.is_optional).for_each(|(_, field)| *field = None);
        }
        found.into_iter().next()
    }

    /// If the span is a column that tells a shard.
    pub fn key(&self, span: Span) -> Option<Key> {
        let path = self.sql.column_path(span)?;
        self.scopes.iter().rev().find_map(|scope| self.find(scope, path.clone()))?.1?.key
    }
}
