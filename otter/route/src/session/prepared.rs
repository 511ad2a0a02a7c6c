//! Prepared statements.
//!
//! To be routed, an execution is written out with its values, and so takes the path of any statement. If it then goes to
//! one shard unchanged, that shard executes its own prepared statement with the client's parameters.

use std::{ops::Range, rc::Rc};

use cdc_change::ColumnKind;
use foldhash::HashMap;
use mysql_common::constants::{ColumnType, Command};

use super::{
    Session,
    settings::Value,
    statement::{DONE, not_served, uses_rows},
};
use crate::{
    failure::{Code, Failure, Result, refuse, unreadable},
    plan::Plan,
    protocol::{Column, Described, Done, Outcome, Parameters, fits},
    sql::{Edits, Kind, Sql, text},
};

/// As a server's `max_prepared_stmt_count`.
const STATEMENTS_MAX: usize = 16_382;
/// The rest of a request to execute that has no parameters.
const NO_PARAMETERS: [u8; 5] = [0, 1, 0, 0, 0];

#[derive(Default)]
pub struct Statements {
    last_id: u32,
    by_id: HashMap<u32, (Rc<Template>, Parameters)>,
    /// Of PREPARE in SQL.
    by_name: HashMap<String, Rc<Template>>,
    /// The index of a value in the running statement that does not [`fit`](fits) its parameter.
    misfit: Option<usize>,
}

struct Template {
    text: Vec<u8>,
    /// The bytes of each `?`.
    marks: Vec<Range<usize>>,
    /// Those that stand by themselves in an ORDER BY, where MySQL 8 takes a literal for a column's number and no parameter.
    sort_keys: Vec<usize>,
    /// The type of each, if the server derives it from the statement.
    derived: Vec<Option<ColumnType>>,
}

/// An execution that a shard can take as it is.
pub struct Bound {
    id: u32,
    template: Rc<Template>,
    request: Vec<u8>,
}

impl Template {
    fn new(sql: &Sql) -> Self {
        let marks: Vec<_> = sql.all().filter(|at| sql.is(*at, "?")).collect();
        let keys = sql.split(if !sql.is_for_mysql_8() || marks.is_empty() { 0..0 } else { sql.block(sql.all()).order });
        let alone = keys.iter().filter(|key| key.len() == 1 || sql.is_any(key.start + 1, &["asc", "desc"]));
        let sort_keys = alone.filter_map(|key| marks.binary_search(&key.start).ok()).collect();
        let marks = marks.iter().map(|at| sql.place(*at)).collect();
        Self { text: sql.bytes.to_vec(), marks, sort_keys, derived: Vec::new() }
    }

    fn is_misfit(&self, index: usize, literal: &[u8]) -> bool {
        self.derived.get(index).copied().flatten().is_some_and(|kind| !fits(kind, literal))
    }

    /// Appends the text before a value and that value, or without one the text after the last.
    fn fill(&self, index: usize, value: Option<&[u8]>, text: &mut Vec<u8>) {
        let start = index.checked_sub(1).map_or(0, |before| self.marks[before].end);
        text.extend_from_slice(&self.text[start..self.marks.get(index).map_or(self.text.len(), |mark| mark.start)]);
        let (before, after) = if self.sort_keys.contains(&index) { (" COALESCE(", ") ") } else { (" ", " ") };
        [before.as_bytes(), value.unwrap_or_default(), after.as_bytes()]
            .iter()
            .for_each(|part| text.extend_from_slice(part));
    }
}

/// MySQL 5.7 tells no types. Its parameters act as literals do, except a TIME that is compared with another type, which
/// as a literal takes today's date. So a TIME passes in a condition only after a TIME column, or in a CAST.
fn kinds_on_mysql_5(sql: &Sql, plan: &Plan) -> Vec<Option<ColumnType>> {
    let (mut kinds, mut is_in_condition, mut is_after_time) = (Vec::new(), false, false);
    for at in sql.all() {
        if sql.is(at, "?") {
            let is_cast = sql.is(at + 1, "as");
            kinds.push((is_in_condition && !is_after_time && !is_cast).then_some(ColumnType::MYSQL_TYPE_VAR_STRING));
        } else if sql.is_any(at, &["where", "having", "join"]) {
            is_in_condition = true;
        } else if sql.is_name(at) {
            let name = sql.lower_name(at);
            let column = plan.tables.iter().find_map(|table| Some(&table.columns[table.column(&name)?]));
            is_after_time = column.map_or(is_after_time, |column| matches!(column.kind, ColumnKind::Time { .. }));
        }
    }
    kinds
}

fn id_of(request: &[u8]) -> u32 {
    request.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes))
}

fn unknown(name: impl std::fmt::Display) -> Failure {
    Code::UNKNOWN_STATEMENT.failure(format_args!("Unknown prepared statement handler ({name}) given to EXECUTE"))
}

fn misfit(index: usize) -> Failure {
    refuse(format_args!("parameter {} is no plain value of the type that its place calls for", index + 1), "CAST it")
}

impl Session {
    pub(super) async fn prepare(&mut self, text: &[u8]) -> Result<()> {
        let (template, described) = match self.describe(text).await {
            Ok(prepared) => prepared,
            Err(failure) => return Err(self.prefer_own_error(text, failure).await),
        };
        let id = self.statements.last_id.wrapping_add(1).max(1);
        let (mut parameters, mut columns, mut database) =
            (vec![Column::new("?", false); template.marks.len()], Vec::new(), String::new());
        if let Some((link, described)) = described {
            (parameters, columns, database) =
                (described.parameters, described.columns, self.links[link].seat.database.clone());
            self.links[link].state.statements.insert(id, described.id);
        }
        self.statements.last_id = id;
        self.statements.by_id.insert(id, (Rc::new(template), Parameters::new(parameters.len())));
        let counts = [columns.len(), parameters.len()].map(|count| (count as u16).to_le_bytes());
        self.client.status = self.status(false);
        self.client.packets.write(&text!([0], id.to_le_bytes(), counts[0], counts[1], [0; 3]));
        self.client.definitions(&mut parameters, &database);
        self.client.definitions(&mut columns, &database);
        Ok(())
    }

    /// Has a shard prepare it if it uses rows, and returns that link too. Others tell their columns when they run.
    async fn describe(&mut self, text: &[u8]) -> Result<(Template, Option<(usize, Described)>)> {
        if self.statements.by_id.len() + self.statements.by_name.len() >= STATEMENTS_MAX {
            return Err(Code::TOO_MANY_STATEMENTS
                .failure(format_args!("Can't create more than {STATEMENTS_MAX} prepared statements")));
        }
        let (sql, rest) = Sql::read(text, self.settings.dialect)?;
        if rest.is_some() {
            return Err(refuse("it is several statements", "prepare each"));
        }
        let mut template = Template::new(&sql);
        if !uses_rows(&sql) {
            return Ok((template, None));
        }
        // Without the database's name it serves for a shard of any name.
        let (plan, mut edits) = (self.plan(&sql).await?, Edits::default());
        plan.qualifiers.iter().for_each(|at| edits.replace(*at..at + 2, ""));
        if !edits.is_empty() {
            template = Template::new(&Sql::of(&sql.edited(sql.all(), &edits), sql.dialect)?);
        }
        let first = self.view.seats[0].clone();
        let link = if plan.is_temporary { self.link(&first).await? } else { self.any_link().await? };
        let described = self.links[link].backend.prepare(&template.text).await?;
        if described.parameters.len() != template.marks.len() {
            return Err(unreadable("its parameters"));
        }
        if sql.is_for_mysql_8() {
            template.derived = described.parameters.iter().map(|parameter| Some(parameter.kind)).collect();
        } else if !sql.dialect.mariadb {
            template.derived = kinds_on_mysql_5(&sql, &plan);
        }
        Ok((template, Some((link, described))))
    }

    pub(super) async fn execute(&mut self, request: &[u8]) -> Result<()> {
        let (id, dialect) = (id_of(request), self.settings.dialect);
        let (template, parameters) = self.statements.by_id.get_mut(&id).ok_or_else(|| unknown(id))?;
        let (mut text, mut index) = (Vec::with_capacity(template.text.len() + request.len() + 16), 0);
        let mut misfit = None;
        let request = parameters.bind(request, &dialect, |value| {
            misfit = misfit.or(template.is_misfit(index, value).then_some(index));
            template.fill(index, Some(value), &mut text);
            index += 1;
        });
        let request =
            request.ok_or_else(|| Code::WRONG_ARGUMENTS.failure("Incorrect arguments to mysqld_stmt_execute"))?;
        template.fill(index, None, &mut text);
        let bound = Bound { id, template: template.clone(), request };
        self.client.is_binary = true;
        let sql = Sql::of(&text, dialect)?;
        self.statements.misfit = misfit;
        let answered = self.answer(&sql, Some(&bound), false).await;
        self.statements.misfit = None;
        answered
    }

    /// For a statement that reaches the shards with its values written out.
    pub(super) fn check_parameters_fit(&self) -> Result<()> {
        self.statements.misfit.map_or(Ok(()), |index| Err(misfit(index)))
    }

    /// It has no reply, so a fault shows when the statement is executed.
    pub(super) fn take_long_data(&mut self, request: &[u8]) {
        let (statement, bytes_max) = (self.statements.by_id.get_mut(&id_of(request)), self.client.packets.bytes_max);
        if let Some(((_, parameters), [_, _, _, _, low, high, bytes @ ..])) =
            statement.map(|statement| (statement, request))
        {
            parameters.append(u16::from_le_bytes([*low, *high]).into(), bytes, bytes_max);
        }
    }

    pub(super) fn reset_statement(&mut self, request: &[u8]) -> Result<()> {
        let id = id_of(request);
        self.statements.by_id.get_mut(&id).map(|(_, parameters)| parameters.reset()).ok_or_else(|| unknown(id))
    }

    pub(super) async fn close_statement(&mut self, request: &[u8]) {
        self.statements.by_id.remove(&id_of(request));
        for link in &mut self.links {
            if let Some(own) = link.state.statements.remove(&id_of(request)) {
                let _ = link.backend.close_statement(own).await;
            }
        }
    }

    /// Runs a statement on one shard and passes the reply on, in the form in which the client has asked.
    pub(super) async fn relay(&mut self, link: usize, text: &[u8], bound: Option<&Bound>) -> Result<Outcome> {
        let super::Link { backend, seat, state, .. } = &mut self.links[link];
        let mut passing = None;
        match bound {
            Some(Bound { id, template, request }) => {
                let own = match state.statements.get(id) {
                    Some(own) => *own,
                    None => {
                        let own = Box::pin(backend.prepare(&template.text)).await?.id;
                        *state.statements.entry(*id).or_insert(own)
                    }
                };
                backend.ask(Command::COM_STMT_EXECUTE, &[&own.to_le_bytes(), request]).await?;
            }
            None if self.client.is_binary && self.client.captured.is_none() => {
                let own = *passing.insert(Box::pin(backend.prepare(text)).await?.id);
                backend.ask(Command::COM_STMT_EXECUTE, &[&own.to_le_bytes(), &NO_PARAMETERS]).await?;
            }
            None => backend.send(text).await?,
        }
        let outcome = self.client.relay(backend, &seat.database).await;
        if let Some(own) = passing {
            let _ = backend.close_statement(own).await;
        }
        let outcome = outcome?;
        self.keep_warnings(link).await.map(|_| outcome)
    }

    /// PREPARE, EXECUTE and DEALLOCATE.
    pub(super) async fn run_named(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        if sql.is(0, "prepare") && sql.is(2, "from") && sql.len() == 4 {
            let (link, name) = (self.any_link().await?, sql.lower_name(1));
            self.statements.by_name.remove(&name);
            let text = self.links[link].backend.query(text!("SELECT ", sql.token(3), " LIMIT 1")).await?;
            let (template, described) = self.describe(text.cell(0).unwrap_or(b"NULL")).await?;
            if let Some((link, described)) = described {
                self.links[link].backend.close_statement(described.id).await?;
            }
            self.statements.by_name.insert(name, Rc::new(template));
            return Ok(Outcome::Done(Done { info: b"Statement prepared".to_vec(), ..Done::NOTHING }));
        }
        if sql.is(1, "prepare") && sql.len() == 3 {
            return self.statements.by_name.remove(&sql.lower_name(2)).ok_or_else(|| unknown(sql.name(2))).and(DONE);
        }
        let variables = sql.split(sql.len().min(3)..sql.len());
        let are_variables = variables.iter().all(|span| span.len() == 1 && sql.kind(span.start) == Kind::Variable);
        if !sql.is(0, "execute") || sql.len() > 2 && !sql.is(2, "using") || !are_variables {
            return Err(not_served(sql));
        }
        let template = self.statements.by_name.get(&sql.lower_name(1)).ok_or_else(|| unknown(sql.name(1)))?.clone();
        if variables.len() != template.marks.len() {
            return Err(Code::WRONG_ARGUMENTS.failure("Incorrect arguments to EXECUTE"));
        }
        let (link, mut text) = (self.any_link().await?, Vec::new());
        for (index, span) in variables.iter().enumerate() {
            // A LIMIT takes no variable.
            let Value { literal, shown, .. } = self.value_of(link, sql.token(span.start)).await?;
            if template.is_misfit(index, &shown) {
                return Err(misfit(index));
            }
            let is_count = literal.iter().all(u8::is_ascii_digit);
            template.fill(index, Some(if is_count { &literal } else { sql.token(span.start) }), &mut text);
        }
        template.fill(variables.len(), None, &mut text);
        let inner = Sql::of(&text, sql.dialect)?;
        if inner.is_any(0, &["prepare", "execute"]) { Err(not_served(&inner)) } else { self.run_instead(&text).await }
    }
}
