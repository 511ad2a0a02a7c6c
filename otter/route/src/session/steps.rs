//! Reads that no shard can do its part of as they are. Their subqueries are answered first, and put in as literals.

use mysql_common::constants::{ColumnFlags, ColumnType};

use super::{Session, substitute::edited};
use crate::{
    failure::{Code, Result, refuse},
    plan::Plan,
    protocol::{Capture, Column, Outcome},
    sql::{
        Edits, Query, Sql, Term, fill, floating_literal, inexact_average, is_real_date, list, quote, text,
        unrounded_average, write_bytes, write_text,
    },
};

const UNION_NAME: &str = "otter_union";
const STEPS_MAX: usize = 32;
/// A server reads a long union slowly.
const UNION_ROWS_MAX: usize = 2000;

/// What a subquery stands for.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Table,
    List,
    Value,
}

impl Session {
    pub(super) async fn read_in_steps(&mut self, sql: &Sql<'_>, plan: &Plan) -> Result<Outcome> {
        let query = sql.query(sql.all())?;
        if query.terms.len() > 1 || matches!(query.terms[0], Term::Nested(..)) {
            return self.read_union(sql, plan, &query).await;
        }
        let obstacle =
            || refuse(plan.scatter.as_ref().err().unwrap_or(&"it needs rows of several shards"), "give the shard key");
        if plan.standalone.len() > STEPS_MAX || plan.traits.locks_rows {
            return Err(obstacle());
        }
        let mut subqueries = plan.standalone.clone();
        subqueries.sort_by_key(|open| is_table(sql, &query, *open));
        for open in subqueries {
            match self.with_result_of(sql, plan, &query, open).await {
                // It uses columns of the query around it.
                Err(failure) if failure.is(Code::UNKNOWN_COLUMN) => self.drain_links().await,
                text => return self.run_instead(&text?).await,
            }
        }
        Err(obstacle())
    }

    /// If its terms cannot be dealt out to the shards together, each is answered by itself.
    async fn read_union(&mut self, sql: &Sql<'_>, plan: &Plan, query: &Query) -> Result<Outcome> {
        if let Some(text) = as_derived_table(sql, query)
            && self.plan(&Sql::of(&text, sql.dialect)?).await?.scatter.is_ok()
        {
            return self.run_instead(&text).await;
        }
        if !query.with.is_empty() || query.terms.len() > STEPS_MAX {
            return Err(refuse("the terms of its union need rows of several shards", "run them apart"));
        }
        let (end, mut edits) = (terms_end(sql, query), Edits::default());
        for term in &query.terms {
            let span = match term {
                Term::Block(block) => block.span.start..block.span.end.min(end),
                Term::Nested(inside, _) => inside.clone(),
            };
            let rows = self.rows_of(sql, plan, &sql.copy(span.clone()), Form::Table).await?;
            edits.replace(span, text!("SELECT * FROM (", rows, ") ", UNION_NAME));
        }
        self.run_instead(&sql.edited(sql.all(), &edits)).await
    }

    async fn capture(&mut self, text: &[u8], only_counts: bool) -> Result<Capture> {
        if self.settings.select_limit.is_some() {
            return Err(refuse("`sql_select_limit` would cut a subquery over several shards", "use LIMIT instead"));
        }
        let outer = self.client.captured.replace(Capture { only_counts, ..Capture::default() });
        let outcome = self.run_instead(text).await;
        let capture = std::mem::replace(&mut self.client.captured, outer);
        self.last.new_found_rows = None;
        outcome.map(|_| capture.unwrap_or_default())
    }

    /// The statement with a subquery's rows in the place of that.
    async fn with_result_of(&mut self, sql: &Sql<'_>, plan: &Plan, query: &Query, open: usize) -> Result<Vec<u8>> {
        let (inside, mut edits) = (sql.inside(open), Edits::default());
        let text = sql.copy(inside.clone());
        if let [Term::Block(block)] = &query.terms[..]
            && block.from.start == open
            && block.from.end <= inside.end + 3
            && block.from.end == sql.len()
            && let Some(item) = sql.item(block.items.clone())
            && [&b"count(*)"[..], b"count(1)"].contains(&&sql.copy(item.expression.clone()).to_ascii_lowercase()[..])
        {
            edits.replace(item.expression, format!("CAST({} AS SIGNED)", self.capture(&text, true).await?.count));
            edits.replace(block.from.clone(), "DUAL");
            return Ok(edited(sql, edits));
        }
        if sql.follows(open, &["exists"]) {
            let limit = if sql.find(inside.clone(), &["limit"]).is_some() { "" } else { " LIMIT 1" };
            let count = self.capture(&text!(text, limit), true).await?.count;
            edits.replace(inside, format!("SELECT 1 FROM DUAL WHERE {count}"));
            return Ok(edited(sql, edits));
        }
        let (block, is_derived) = (sql.block(inside.clone()), is_table(sql, query, open));
        let call = sql.item(block.items.clone()).map_or(0..0, |item| item.expression);
        if !is_derived
            && sql.is(call.start, "avg")
            && sql.after(call.start + 1) == call.end
            && sql.split(block.items.clone()).len() == 1
            && block.group.is_empty()
            && block.filter.end == inside.end
            && sql.shows_all_digits(call.start + 1..call.end)
        {
            // Divided again, it has all the digits that a server would go on with.
            let mut parts = Edits::default();
            parts.replace(block.items, fill("SUM? AS s, COUNT? AS c", &sql.copy(call.start + 1..call.end)));
            let rows = self.rows_of(sql, plan, &sql.edited(inside.clone(), &parts), Form::Table).await?;
            let average = match sql.rounds_quotients() {
                true => self.unrounded_average(sql, open, &rows).await?,
                false => b"s / c".to_vec(),
            };
            edits.replace(inside, text!("SELECT ", average, " FROM (", rows, ") ", UNION_NAME));
            return Ok(edited(sql, edits));
        }
        let form = match () {
            () if is_derived => Form::Table,
            () if sql.follows(open, &["in"]) => Form::List,
            () => Form::Value,
        };
        edits.replace(inside, self.rows_of(sql, plan, &text, form).await?);
        Ok(edited(sql, edits))
    }

    /// For the subquery at `open`, of which `rows` gives the sum `s` and the count `c`. It may only be compared.
    async fn unrounded_average(&mut self, sql: &Sql<'_>, open: usize, rows: &[u8]) -> Result<Vec<u8>> {
        let goes_on = sql.is_any(sql.after(open), &["/", "*", "+", "-", "%", "div", "mod", "||"]);
        if goes_on || !sql.follows(open, &["=", "<", ">", "<=", ">=", "<>", "!=", "<=>"]) {
            return Err(inexact_average());
        }
        let link = self.any_link().await?;
        let sum = self.links[link].backend.query(rows).await?.columns.remove(0);
        Ok(if sum.is_decimal() { unrounded_average(b"s", b"c", sum.decimals) } else { b"s / c".to_vec() })
    }

    /// A query's result as a query without tables, or as the entries of an IN list.
    async fn rows_of(&mut self, sql: &Sql<'_>, plan: &Plan, text: &[u8], form: Form) -> Result<Vec<u8>> {
        let (answer, inner) = (self.capture(text, false).await?.answer, Sql::of(text, sql.dialect)?);
        let has_fractions = answer.columns.iter().any(|column| column.is_decimal() && column.decimals > 0);
        if form != Form::Table && has_fractions && !inner.shows_all_digits(inner.block(inner.all()).items) {
            return Err(refuse("a subquery's quotient from several shards would lose digits", "ROUND it"));
        }
        let mut forms = Vec::new();
        for column in &answer.columns {
            forms.push(match () {
                () if column.is_string() => self.string_form(sql, plan, text, column).await?,
                () if form == Form::List => "?".to_owned(),
                () if column.is_decimal() => format!("CAST(? AS DECIMAL(65, {}))", column.decimals.min(30)),
                () if column.is_integer() && column.is_unsigned() => "CAST(? AS UNSIGNED)".to_owned(),
                () => "?".to_owned(),
            });
        }
        let literals = |row: &Vec<Option<Vec<u8>>>| {
            let literal = |((cell, column), form): ((&Option<Vec<u8>>, &Column), &String)| {
                literal(sql, cell.as_deref(), column, form)
            };
            row.iter().zip(&answer.columns).zip(&forms).map(literal).collect::<Result<Vec<_>>>()
        };
        let rows = answer.rows.iter().map(literals).collect::<Result<Vec<_>>>()?;
        let named = |row: &[Vec<u8>]| {
            list(row.iter().zip(&answer.columns).map(|(value, column)| text!(value, " AS ", quote(&column.name))), ", ")
        };
        Ok(match &rows[..] {
            [] => text!("SELECT ", named(&vec![b"NULL".to_vec(); forms.len()]), " FROM DUAL WHERE FALSE"),
            _ if form == Form::List => list(rows.iter().map(|row| text!("(", list(row, ", "), ")")), ", "),
            _ if rows.len() > UNION_ROWS_MAX => return Err(Capture::too_large()),
            [first, rest @ ..] => text!(
                "SELECT ",
                named(first),
                list(rest.iter().map(|row| text!(" UNION ALL SELECT ", list(row, ", "))), "")
            ),
        })
    }

    /// What gives a literal the collation of a subquery's column. COLLATE would overrule that of any other column.
    async fn string_form(&mut self, sql: &Sql<'_>, plan: &Plan, subquery: &[u8], column: &Column) -> Result<String> {
        let link = self.any_link().await?;
        let from = text!(" FROM (SELECT 1) o LEFT JOIN (SELECT * FROM (", subquery, ") i LIMIT 0) d ON TRUE LIMIT 1");
        let (backend, items) = (
            &mut self.links[link].backend,
            fill("SELECT CHARSET(d.?), COLLATION(d.?), COERCIBILITY(d.?)", &quote(&column.name)),
        );
        let answer = backend.query(text!(items, from)).await?;
        let [charset, collation, coercibility] = [0, 1, 2].map(|cell| answer.parse::<String>(cell).unwrap_or_default());
        let default =
            backend.query(format!("SELECT COLLATION(CONVERT('' USING {charset})) LIMIT 1")).await?.parse::<String>(0);
        let names: Vec<_> = sql.all().filter(|at| sql.is_name(*at)).map(|at| sql.lower_name(at)).collect();
        let mut columns =
            plan.tables.iter().flat_map(|table| &table.columns).filter(|other| names.contains(&other.lower_name));
        let is_mixed = columns.any(|other| !other.collation.is_empty() && other.collation != collation)
            || names.iter().any(|name| name == "collate");
        // MariaDB's JSON is such text, and its functions would take the literal for a string.
        let may_be_json =
            sql.dialect.mariadb && collation.ends_with("_bin") && names.iter().any(|name| name.starts_with("json_"));
        match () {
            () if charset == "binary" => Ok(String::new()),
            () if coercibility.as_str() > "3" => Ok("?".to_owned()),
            () if default.as_ref() == Some(&collation) && coercibility == "2" && !may_be_json => {
                Ok(format!("CONVERT(? USING {charset})"))
            }
            () if !is_mixed && !may_be_json => Ok(format!("CONVERT(? USING {charset}) COLLATE {collation}")),
            () => Err(refuse(
                format_args!("text in {collation} from several shards would be compared by other rules"),
                "ask for it first",
            )),
        }
    }
}

fn is_table(sql: &Sql, query: &Query, open: usize) -> bool {
    matches!(&query.terms[0], Term::Block(block) if block.from.contains(&open))
        && sql.follows(open, &["from", "join", ","])
}

/// `form` is empty for bytes.
fn literal(sql: &Sql, cell: Option<&[u8]>, column: &Column, form: &str) -> Result<Vec<u8>> {
    let Some(value) = cell else { return Ok(b"NULL".to_vec()) };

    let is_special =
        column.flags.intersects(ColumnFlags::ENUM_FLAG | ColumnFlags::SET_FLAG | ColumnFlags::UNSIGNED_FLAG);
    let is_intact = sql.dialect.charset == cdc_change::Charset::Utf8mb4 && str::from_utf8(value).is_ok()
        || value.is_ascii() && !value.contains(&b'?');
    let mut literal = Vec::new();
    match column.kind {
        _ if column.is_integer() || column.is_decimal() => literal = fill(form, value),
        _ if column.is_floating() && !column.is_rounded_in_text() => literal = floating_literal(value),
        ColumnType::MYSQL_TYPE_DATE if is_real_date(value) => literal = text!("DATE'", value, "'"),
        ColumnType::MYSQL_TYPE_DATETIME | ColumnType::MYSQL_TYPE_TIMESTAMP if is_real_date(value) => {
            literal = text!("TIMESTAMP'", value, "'")
        }
        ColumnType::MYSQL_TYPE_TIME => literal = text!("TIME'", value, "'"),
        _ if column.is_string() && !is_special && form.is_empty() => write_bytes(value, &mut literal),
        _ if column.is_string() && !is_special && is_intact => {
            write_text(value, &sql.dialect, &mut literal);
            literal = fill(form, &literal);
        }
        _ => {
            let name = String::from_utf8_lossy(&column.name);
            return Err(refuse(
                format_args!("`{name}` of a subquery over several shards has no exact literal"),
                "CAST it",
            ));
        }
    }
    Ok(literal)
}

/// Where the clauses begin that are for all the terms of a union.
fn terms_end(sql: &Sql, query: &Query) -> usize {
    let start = query.operators.last().map_or(query.with.end, |words| words.end);
    sql.find(start..sql.len(), &["order", "limit", "for", "lock", "into"]).unwrap_or(sql.len())
}

/// A union, or a query in parentheses, as a plain SELECT from one table.
fn as_derived_table(sql: &Sql, query: &Query) -> Option<Vec<u8>> {
    let are_all: Vec<_> = query.operators.iter().map(|words| sql.is(words.start + 1, "all")).collect();
    // A UNION takes the duplicates out of all that stands before it.
    let is_distinct = are_all.last() == Some(&false);
    if query.operators.iter().any(|words| !sql.is(words.start, "union")) || !is_distinct && are_all.contains(&false) {
        return None;
    }
    let (end, mut edits) = (terms_end(sql, query), Edits::default());
    query.operators.iter().for_each(|words| edits.replace(words.clone(), "UNION ALL"));
    let terms =
        sql.edited(if query.terms.len() == 1 { sql.inside(query.with.end) } else { query.with.end..end }, &edits);
    let select = if is_distinct { " SELECT DISTINCT" } else { " SELECT" };
    Some(text!(
        sql.copy(query.with.clone()),
        select,
        " * FROM (",
        terms,
        ") ",
        UNION_NAME,
        " ",
        sql.copy(end..sql.len())
    ))
}
