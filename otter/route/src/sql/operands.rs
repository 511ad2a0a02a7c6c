//! What stands between the operators of an expression.

use cdc_change::Charset;
use cdc_ddl::CLOCK_WORDS;

use super::{Kind, Span, Sql};

/// The words that join operands and tables.
const CONNECTIVES: [&str; 30] = [
    "and",
    "or",
    "xor",
    "not",
    "in",
    "is",
    "between",
    "like",
    "regexp",
    "rlike",
    "div",
    "mod",
    "null",
    "true",
    "false",
    "as",
    "on",
    "using",
    "join",
    "straight_join",
    "inner",
    "cross",
    "left",
    "right",
    "outer",
    "natural",
    "lateral",
    "when",
    "then",
    "else",
];
const UNITS: [&str; 9] = ["microsecond", "second", "minute", "hour", "day", "week", "month", "quarter", "year"];
/// Their value depends on nothing but their arguments and the session.
const STEADY_WORDS: [&str; 40] = [
    "null",
    "true",
    "false",
    "cast",
    "convert",
    "as",
    "using",
    "signed",
    "unsigned",
    "integer",
    "char",
    "binary",
    "decimal",
    "date",
    "datetime",
    "timestamp",
    "n",
    "concat",
    "lower",
    "upper",
    "lcase",
    "ucase",
    "trim",
    "hex",
    "unhex",
    "replace",
    "md5",
    "sha1",
    "sha2",
    "crc32",
    "uuid_to_bin",
    "from_base64",
    "abs",
    "floor",
    "coalesce",
    "ifnull",
    "last_insert_id",
    "div",
    "mod",
    "substring",
];
const AGGREGATES: [&str; 23] = [
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "group_concat",
    "bit_and",
    "bit_or",
    "bit_xor",
    "std",
    "stddev",
    "stddev_pop",
    "stddev_samp",
    "variance",
    "var_pop",
    "var_samp",
    "json_arrayagg",
    "json_objectagg",
    "st_collect",
    "grouping",
    "median",
    "percentile_cont",
    "percentile_disc",
];

impl Sql<'_> {
    pub fn is_subquery(&self, at: usize) -> bool {
        let goes_on = || self.is_any(self.after(at + 1), &["union", "except", "intersect", "order", "limit"]);
        self.is(at, "(")
            && (self.is_any(at + 1, &["select", "with", "table"])
                || self.is(at + 1, "values") && self.is(at + 2, "row")
                || self.is(at + 1, "(") && goes_on() && self.is(self.bare(at + 1..self.after(at + 1)).start, "("))
    }

    /// The tokens of a span that are in no subquery. Of each of those it has the opening parenthesis.
    pub fn own(&self, span: Span) -> impl Iterator<Item = usize> {
        let next = |at: &usize| Some(if self.is_subquery(*at) { self.after(*at) } else { at + 1 });
        std::iter::successors(Some(span.start), next).take_while(move |at| *at < span.end)
    }

    /// Some are not reserved, and so may be names.
    pub(super) fn is_connective(&self, at: usize) -> bool {
        self.is_any(at, &CONNECTIVES)
            || self.is(at, "escape") && self.kind(at + 1) == Kind::Text
            || self.is(at, "sounds") && self.is(at + 1, "like")
            || self.is(at, "member") && self.is(at + 1, "of")
    }

    /// A word that has a value without parentheses.
    fn is_bare_function(&self, at: usize) -> bool {
        self.is_any(at, &CLOCK_WORDS) || self.is_any(at, &["current_user", "default"])
    }

    pub fn is_call(&self, at: usize) -> bool {
        let is_function = || self.is_any(at, &["left", "right"]) || self.is(at, "mod") && !self.follows_operand(at);
        self.is_name(at) && self.is(at + 1, "(") && (!self.is_connective(at) || is_function())
    }

    pub fn is_aggregate(&self, at: usize) -> bool {
        self.is(at + 1, "(") && self.is_any(at, &AGGREGATES)
    }

    pub fn has_aggregate(&self, span: Span) -> bool {
        self.own(span).any(|at| self.is_aggregate(at))
    }

    pub fn calls_json(&self) -> bool {
        self.all().any(|at| self.is_call(at) && self.lower_name(at).starts_with("json_"))
    }

    /// False for a quotient, which a server goes on computing with by more digits than it prints.
    pub fn shows_all_digits(&self, span: Span) -> bool {
        let rounds = |at: usize| {
            self.is_any(at, &["round", "truncate", "floor", "ceil", "ceiling", "cast"]) && self.is(at + 1, "(")
        };
        let next = |at: &usize| Some(if rounds(*at) { self.after(at + 1) } else { at + 1 });
        !std::iter::successors(Some(span.start), next)
            .take_while(|at| *at < span.end)
            .any(|at| self.is_any(at, &["/", "avg"]))
    }

    fn follows_operand(&self, at: usize) -> bool {
        let opens = ["select", "where", "by", "having", "case", "interval", "distinct", "binary", "from", "for"];
        match at.checked_sub(1).map(|before| self.kind(before)) {
            None => false,
            Some(Kind::Symbol) => self.is(at - 1, ")"),
            Some(_) => self.follows(at, &["null"]) || !self.is_connective(at - 1) && !self.follows(at, &opens),
        }
    }

    /// The end of the names with dots between them that begin here.
    pub fn path_end(&self, mut at: usize) -> usize {
        while self.is(at + 1, ".") && self.is_name(at + 2) {
            at += 2;
        }
        at + 1
    }

    /// Whether a column or an alias begins here, and not a unit, a type or the like.
    pub fn is_reference(&self, at: usize) -> bool {
        let is_unit =
            || self.follows(at, &["("]) && self.follows(at - 1, &["extract", "timestampdiff", "timestampadd"]);
        self.is_name(at)
            && !self.is(self.path_end(at), "(")
            && self.kind(at + 1) != Kind::Text
            && !self.is_connective(at)
            && !self.is_bare_function(at)
            && !self.is_any(at, &["case", "interval", "binary", "distinct"])
            && !self.follows(at, &[".", "as", "using", "collate", "is"])
            && !self.follows_operand(at)
            && !is_unit()
    }

    /// The names of a span that is nothing but a column.
    pub fn column_path(&self, span: Span) -> Option<Span> {
        let span = self.bare(span);
        let is_word = self.is_connective(span.start) || self.is_bare_function(span.start);
        (self.is_name(span.start) && !is_word && self.path_end(span.start) == span.end).then_some(span)
    }

    /// Whether it has the same value on every shard and for every row.
    pub fn is_constant(&self, span: Span) -> bool {
        let is_steady = |at: usize| match self.kind(at) {
            _ if self.is_unsettled(at) => false,
            Kind::Text | Kind::Number | Kind::Digits => true,
            Kind::Variable => !self.token(at).starts_with(b"@@"),
            Kind::Symbol => self.is_any(at, &["(", ")", ",", "+", "-", "*", "%", "?"]),
            Kind::Word if self.is_introducer(at) || self.follows(at, &["using"]) => true,
            Kind::Word => self.is_any(at, &STEADY_WORDS) && !self.is_reference(at),
            Kind::Name | Kind::End => false,
        };
        // `BINARY x` is no value of the column's collation, and a row is no value at all.
        let is_plain = !self.is(span.start, "binary") && self.find(self.bare(span.clone()), &[","]).is_none();
        !span.is_empty() && is_plain && span.into_iter().all(is_steady)
    }

    /// Whether the statement itself may change this token's value.
    pub fn is_unsettled(&self, at: usize) -> bool {
        self.assigns && (self.kind(at) == Kind::Variable || self.is(at, "last_insert_id"))
    }

    fn is_introducer(&self, at: usize) -> bool {
        let names_charset = |name: &[u8]| str::from_utf8(name).ok().and_then(Charset::from_name).is_some();
        matches!(self.kind(at + 1), Kind::Text | Kind::Digits)
            && self.token(at).strip_prefix(b"_").is_some_and(names_charset)
    }

    /// The end of the operand that begins here: a literal, a name, a call, a subquery or the like.
    pub fn operand_end(&self, at: usize) -> Option<usize> {
        let start = (at..).find(|at| !self.is_any(*at, &["binary", "!", "~"]))?;
        let texts_end = |from: usize| (from..).find(|at| self.kind(*at) != Kind::Text);
        let is_typed = self.is_any(start, &["date", "time", "timestamp", "n"]) && self.kind(start + 1) == Kind::Text;
        let mut end = match self.kind(start) {
            Kind::Text => texts_end(start)?,
            Kind::Number | Kind::Digits | Kind::Variable => start + 1,
            Kind::Symbol if self.is(start, "?") => start + 1,
            Kind::Symbol if self.is(start, "{") => self.find(start..self.len(), &["}"])? + 1,
            Kind::Symbol if self.is_subquery(start) || start > at => self.after(start),
            Kind::Symbol | Kind::End => return None,
            _ if is_typed || self.is_introducer(start) => texts_end(start + 2)?,
            _ if self.is(start, "case") => self.case_end(start)?,
            _ if self.is(start, "interval") && !self.is_interval_function(start) => {
                self.outer(start + 1..self.len()).skip(1).find(|at| self.is_unit(*at))? + 1
            }
            _ if self.is_connective(start) && !self.is_call(start) && start == at => return None,
            _ if self.is(self.path_end(start), "(") => self.after(self.path_end(start)),
            _ => self.path_end(start),
        };
        while self.is_any(end, &["collate", "->", "->>", "over"]) || self.is(end, "against") && self.is(start, "match")
        {
            end = self.after(end + 1);
        }
        Some(end.min(self.len()))
    }

    fn is_interval_function(&self, at: usize) -> bool {
        self.is(at + 1, "(") && self.find(self.inside(at + 1), &[","]).is_some()
    }

    fn is_unit(&self, at: usize) -> bool {
        let is_plain = |part: &[u8]| UNITS.iter().any(|unit| part.eq_ignore_ascii_case(unit.as_bytes()));
        self.kind(at) == Kind::Word && !self.is(at + 1, "(") && self.token(at).split(|byte| *byte == b'_').all(is_plain)
    }

    fn case_end(&self, start: usize) -> Option<usize> {
        let mut depth = 0;
        let closes = |at: &usize| {
            depth += i32::from(self.is(*at, "case")) - i32::from(self.is(*at, "end") && self.follows_value(*at));
            depth == 0
        };
        Some(self.outer(start..self.len()).find(closes)? + 1)
    }

    /// END is not reserved, so it may be a column.
    fn follows_value(&self, at: usize) -> bool {
        self.follows_operand(at) || self.follows(at, &["true", "false"])
    }
}
