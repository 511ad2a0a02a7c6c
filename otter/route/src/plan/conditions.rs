//! What must be true of the keys of the rows for which a condition holds.

use cdc_change::ColumnKind;
use sqlparser::ast::{BinaryOperator, Expr, InTarget, JoinConstraint};

use super::{
    Key, Pin, Planner,
    sources::{Join, path},
};
use crate::sql::{Span, span_of};

/// The opening parenthesis of each subquery, with the key that it selects.
type Subqueries = [(usize, Option<Key>)];

#[derive(Default)]
struct Findings {
    pins: Vec<(usize, Pin)>,
    equal: Vec<(Key, Key)>,
    /// Each subquery's key, with the key that is looked for among its rows.
    among: Vec<(Key, Key)>,
}

impl Planner<'_> {
    pub fn join(&mut self, join: &Join, subqueries: &Subqueries) {
        let keys = |sources: &Span, name: &str| -> Vec<Key> {
            let fields = self.scope()[sources.clone()].iter().flat_map(|source| source.fields.iter().flatten());
            fields.filter(|field| field.name == name).filter_map(|field| field.key).collect()
        };
        let equal = match join.constraint {
            JoinConstraint::On(condition) => return self.restrict(condition, join.restricted.clone(), subqueries),
            JoinConstraint::Using(names) => {
                let key = |name, side: &Span| self.field(path(name), side.clone())?.1?.key;
                names.iter().filter_map(|name| key(name, &join.left).zip(key(name, &join.right))).collect()
            }
            JoinConstraint::Natural => {
                let names = self.scope()[join.right.clone()].iter().flat_map(|source| source.fields.iter().flatten());
                let pair = |name: &str| match (&keys(&join.left, name)[..], &keys(&join.right, name)[..]) {
                    ([left], [right]) => Some((*left, *right)),
                    _ => None,
                };
                names.filter(|field| field.is_visible).filter_map(|field| pair(&field.name)).collect()
            }
            _ => Vec::new(),
        };
        self.record(Findings { equal, ..Findings::default() }, join.restricted.clone());
    }

    /// Only rows of these sources for which the condition holds count.
    pub fn restrict(&mut self, condition: &Expr, sources: Span, subqueries: &Subqueries) {
        let mut findings = Findings::default();
        self.read(condition, subqueries, &mut findings);
        self.record(findings, sources);
    }

    fn record(&mut self, Findings { pins, equal, among }: Findings, sources: Span) {
        let nodes: Vec<_> = self.scope()[sources].iter().flat_map(|source| source.nodes.clone()).collect();
        self.pins.extend(pins.into_iter().filter(|(node, _)| nodes.contains(node)));
        let both_ways =
            equal.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]).filter(|(from, _)| nodes.contains(&from.node));
        let ties: Vec<_> = both_ways.chain(among).filter(|(from, to)| self.hash_alike(*from, *to)).collect();
        self.ties.extend(ties);
    }

    /// Whether equal values of two columns have one number.
    pub fn hash_alike(&self, a: Key, b: Key) -> bool {
        let (a, b) = (&self.nodes[a.node].columns[a.column], &self.nodes[b.node].columns[b.column]);
        match (&a.kind, &b.kind) {
            (ColumnKind::Integer { .. }, ColumnKind::Integer { .. })
            | (ColumnKind::Binary { .. }, ColumnKind::Binary { .. }) => true,
            _ => a.kind == b.kind && a.collation == b.collation,
        }
    }

    fn read(&self, condition: &Expr, subqueries: &Subqueries, findings: &mut Findings) {
        match condition {
            Expr::Nested(inner) => self.read(inner, subqueries, findings),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                self.read(left, subqueries, findings);
                self.read(right, subqueries, findings);
            }
            Expr::BinaryOp { left, op: BinaryOperator::Or, right } => {
                let [left, right] = [left, right].map(|side| {
                    let mut findings = Findings::default();
                    self.read(side, subqueries, &mut findings);
                    findings.pins
                });
                for (node, mut pin) in left {
                    let Some((_, other)) = right.iter().find(|(other, _)| *other == node) else { continue };
                    pin.values.extend(other.values.iter().cloned());
                    findings.pins.push((node, Pin { list: None, ..pin }));
                }
            }
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                let Some((left, right)) = span_of(left).zip(span_of(right)) else { return };
                for (left, right) in self.parts(left).into_iter().zip(self.parts(right)) {
                    match (self.key(left.clone()), self.key(right.clone())) {
                        (Some(left), Some(right)) => findings.equal.push((left, right)),
                        (Some(key), None) => findings.pins.extend(self.pin(key, vec![right], None)),
                        (None, Some(key)) => findings.pins.extend(self.pin(key, vec![left], None)),
                        (None, None) => {}
                    }
                }
            }
            Expr::In { expr, target: InTarget::List(list), negated: false, .. } => {
                if let Some((left, list)) = span_of(expr).zip(list.first().and_then(span_of)) {
                    self.read_list(left, list.start, subqueries, findings);
                }
            }
            _ => {}
        }
    }

    fn read_list(&self, left: Span, open: usize, subqueries: &Subqueries, findings: &mut Findings) {
        let (parts, inside) = (self.parts(left), self.sql.inside(open));
        if let Some((_, selected)) = subqueries.iter().find(|(at, _)| *at == open) {
            return findings.among.extend(selected.zip(parts.first().and_then(|part| self.key(part.clone()))));
        }
        for (position, key) in
            parts.iter().enumerate().filter_map(|(position, part)| Some((position, self.key(part.clone())?)))
        {
            let entries = self.sql.split(inside.clone());
            let values = entries.iter().map(|entry| self.parts(entry.clone()).get(position).cloned());
            let values = values.collect::<Option<Vec<_>>>();
            findings.pins.extend(values.and_then(|values| self.pin(key, values, Some((inside.clone(), entries)))));
        }
    }

    /// Those of a row, or else the value itself.
    fn parts(&self, span: Span) -> Vec<Span> {
        let is_row = self.sql.is(span.start, "row") && self.sql.after(span.start + 1) == span.end;
        self.sql.split(self.sql.bare(span.start + usize::from(is_row)..span.end))
    }

    fn pin(&self, key: Key, values: Vec<Span>, list: Option<(Span, Vec<Span>)>) -> Option<(usize, Pin)> {
        let are_constant = !values.is_empty() && values.iter().all(|value| self.sql.is_constant(value.clone()));
        let values = values.into_iter().map(|value| (key.column, value)).collect();
        are_constant.then(|| (key.node, Pin { table: self.nodes[key.node].clone(), values, list }))
    }
}
