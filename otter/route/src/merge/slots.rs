//! Takes the expressions of a grouped SELECT apart, into what the shards give for each group and what is computed from
//! that.

use super::{
    kind::{self, Class},
    select::Select,
};
use crate::{
    failure::{Result, refuse},
    sql::{Kind, Span, Sql, inexact_average, text},
};

const COMPARISONS: [&str; 10] = ["=", "<", ">", "<=", ">=", "<>", "!=", "<=>", "like", "in"];
const LONG_TEXT_BYTES: u32 = 1 << 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    /// An expression without an aggregate, which is the same for all rows of a group or may be any row's.
    Any,
    Count,
    Sum,
    Min,
    Max,
}

/// One value of a group.
pub struct Slot {
    pub function: Function,
    /// All of it, with the function.
    pub expression: Vec<u8>,
    pub argument: Vec<u8>,
    /// The slots of the arguments after DISTINCT.
    pub distinct: Vec<usize>,
    /// It is sorted by, compared or computed with.
    pub needs_key: bool,
    pub is_operand: bool,
    /// Some formula may take it for a number, which an ENUM's label is not.
    pub may_be_number: bool,
    /// Some formula may put it into a document.
    pub may_go_into_json: bool,
}

/// An expression over slots.
pub struct Formula {
    pub original: Vec<u8>,
    pub pieces: Vec<Piece>,
}

pub enum Piece {
    Text(Vec<u8>),
    Slot(usize),
    /// The slots of its sum and its count.
    Average([usize; 2]),
}

impl Piece {
    fn slots(&self) -> &[usize] {
        match self {
            Self::Text(_) => &[],
            Self::Slot(slot) => std::slice::from_ref(slot),
            Self::Average(slots) => slots,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Slot(usize),
    Formula(usize),
}

pub struct Slots<'a> {
    pub select: &'a Select<'a>,
    pub slots: Vec<Slot>,
    pub formulas: Vec<Formula>,
}

impl<'a> Slots<'a> {
    pub fn new(select: &'a Select<'a>) -> Self {
        Self { select, slots: Vec::new(), formulas: Vec::new() }
    }

    pub fn slot(&mut self, function: Function, expression: Vec<u8>) -> usize {
        let is_same =
            |slot: &Slot| slot.function == function && self.select.is_same_column(&slot.expression, &expression);
        self.slots.iter().position(is_same).unwrap_or_else(|| {
            let (argument, distinct, is_operand, may_be_number, may_go_into_json) = Default::default();
            let needs_key = function != Function::Any;
            self.slots.push(Slot {
                function,
                expression,
                argument,
                distinct,
                needs_key,
                is_operand,
                may_be_number,
                may_go_into_json,
            });
            self.slots.len() - 1
        })
    }

    /// Without groups there is a row even if no shard has one, so that a constant cannot come from them.
    pub fn value(&mut self, expression: &[u8], has_groups: bool) -> Result<Value> {
        let sql = Sql::of(expression, self.select.sql.dialect)?;
        if !sql.has_aggregate(sql.all()) && (has_groups || sql.column_path(sql.all()).is_some()) {
            return Ok(Value::Slot(self.slot(Function::Any, expression.to_vec())));
        }
        let span = sql.bare(sql.all());
        if sql.is_aggregate(span.start) && sql.after(span.start + 1) == span.end && !sql.is(span.start, "avg") {
            return self.aggregate(&sql, span.start, &sql.lower_name(span.start)).map(Value::Slot);
        }
        self.formula(expression).map(Value::Formula)
    }

    pub fn formula(&mut self, expression: &[u8]) -> Result<usize> {
        if let Some(known) = self.formulas.iter().position(|formula| formula.original == expression) {
            return Ok(known);
        }
        let sql = Sql::of(expression, self.select.sql.dialect)?;
        let (mut pieces, mut at, mut copied) = (Vec::new(), 0, 0);
        while at < sql.len() {
            let end = if sql.is(at, "(") { sql.after(at) } else { sql.operand_end(at).unwrap_or(at + 1) };
            let (end, instead) = match () {
                () if sql.is(at, "avg") && sql.is_aggregate(at) => {
                    if sql.rounds_quotients() && !sql.takes_average_by_value(sql.all()) {
                        return Err(inexact_average());
                    }
                    let [sum, count] = ["sum", "count"].map(|name| self.aggregate(&sql, at, name));
                    (sql.after(at + 1), Piece::Average([sum?, count?]))
                }
                () if sql.is_aggregate(at) => {
                    (sql.after(at + 1), Piece::Slot(self.aggregate(&sql, at, &sql.lower_name(at))?))
                }
                () if is_leaf(&sql, at..end) => {
                    let slot = self.slot(Function::Any, sql.copy(at..end));
                    self.slots[slot].may_be_number |= !is_taken_as_text(&sql, at..end);
                    (end, Piece::Slot(slot))
                }
                () if sql.is_subquery(at) => {
                    return Err(refuse("it compares merged groups with the rows of a subquery", "ask for those first"));
                }
                () => {
                    at += 1;
                    continue;
                }
            };
            pieces.push(Piece::Text(text!(" ", sql.copy(copied..at), " ")));
            pieces.push(instead);
            (at, copied) = (end, end);
        }
        pieces.push(Piece::Text(text!(" ", sql.copy(copied..at))));
        for slot in pieces.iter().flat_map(Piece::slots) {
            let slot = &mut self.slots[*slot];
            (slot.needs_key, slot.is_operand) = (true, true);
            slot.may_go_into_json |= sql.calls_json();
        }
        self.formulas.push(Formula { original: expression.to_vec(), pieces });
        Ok(self.formulas.len() - 1)
    }

    /// Whether a JSON function may take the value for `true` or for a document, as it would take no literal.
    pub fn is_marked_for_json(&self, slot: &Slot, kind: &kind::Kind) -> bool {
        let (select, is_text) = (self.select, kind.class == Class::Text);
        let is_column = || select.own_column(&slot.expression).or(select.own_column(&slot.argument)).is_some();
        // MariaDB's JSON is text that a column's constraint or a function has marked.
        let makes_json = [&slot.expression, &select.parts[0].with, &select.parts[0].body]
            .map(|sql| select.has(sql, |sql| sql.calls_json()));
        kind.column.is_integer() && kind.column.length == 1 && !is_column()
            || is_text
                && select.sql.dialect.mariadb
                && (kind.column.length >= LONG_TEXT_BYTES || makes_json.contains(&true))
    }

    /// The slot for this function of the arguments of the call at a token.
    fn aggregate(&mut self, sql: &Sql, at: usize, name: &str) -> Result<usize> {
        let function = match name {
            "count" => Function::Count,
            "sum" => Function::Sum,
            "min" => Function::Min,
            "max" => Function::Max,
            _ => {
                let reason = format!("{} cannot be merged from several shards", name.to_uppercase());
                return Err(refuse(reason, "group by the shard key, or use COUNT, SUM, AVG, MIN and MAX"));
            }
        };
        let inside = sql.inside(at + 1);
        let arguments = inside.start + usize::from(sql.is_any(inside.start, &["distinct", "all"]))..inside.end;
        let slot = self.slot(function, text!(name.to_uppercase(), "(", sql.copy(inside.clone()), ")"));
        self.slots[slot].argument = sql.copy(arguments.clone());
        if sql.is(inside.start, "distinct") && matches!(function, Function::Count | Function::Sum) {
            let distinct: Vec<_> =
                sql.split(arguments).into_iter().map(|span| self.slot(Function::Any, sql.copy(span))).collect();
            distinct.iter().for_each(|argument| self.slots[*argument].needs_key = true);
            self.slots[slot].distinct = distinct;
        }
        Ok(slot)
    }
}

/// Whether the shards can give all of an operand as one value.
fn is_leaf(sql: &Sql, span: Span) -> bool {
    let is_list = sql.is(span.start, "(")
        && (sql.follows(span.start, &["in"])
            || sql.find(sql.inside(span.start), &[",", "as", "from"]).is_some_and(|_| !sql.is_subquery(span.start)));
    let is_arguments = sql.is(span.start, "(") && span.start > 0 && sql.is_call(span.start - 1);
    let is_value = !is_list && !is_arguments && !sql.is_any(span.start, &["interval", "any", "all", "some", "row"]);
    let has_column = sql.own(span.clone()).any(|at| sql.is_subquery(at) || sql.is_reference(at));
    is_value && has_column && !sql.has_aggregate(span)
}

fn is_taken_as_text(sql: &Sql, Span { start, end }: Span) -> bool {
    let next = end + usize::from(sql.is(end, "not"));
    let is_compared =
        sql.is_any(next, &COMPARISONS) && sql.kind(next + 1 + usize::from(sql.is(next, "in"))) == Kind::Text;
    let joins_it =
        |at: usize| sql.is_any(at, &["concat", "concat_ws"]) && sql.split(sql.inside(at + 1)).contains(&(start..end));
    is_compared || sql.is(end, "is") && sql.has(end..end + 3, &["null"]) || (0..start).any(joins_it)
}
