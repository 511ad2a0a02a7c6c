//! The triggers that keep `--set` columns filled from the switch until `finish`.
//!
//! They fill only what a write leaves alone, so that code which knows the new columns keeps its own values.

use std::mem::discriminant;

use cdc_change::{Column, ColumnKind, TableName};
use cdc_mysql::{Connection, quote, quote_table};
use cdc_program::{Fault, Recovery, Result};

use super::{
    expression::{Expression, is_by_chance},
    plan::{Origin, Plan},
    state::working_name,
    triggers::NewTrigger,
    words::words,
};

/// The expressions that outlast the switch: those whose columns all stay, with the meaning that they had.
pub fn lasting(plan: &Plan) -> impl Iterator<Item = (usize, &Expression)> {
    let expressions = plan.origins.iter().filter_map(|(column, origin)| match origin {
        Origin::Expression(set) => Some((*column, set)),
        _ => None,
    });
    let all = expressions.clone();
    let stays = move |input: &usize| plan.heirs[*input].is_some_and(|heir| all.clone().all(|(set, _)| set != heir));
    expressions.filter(move |(_, set)| set.inputs.iter().all(&stays))
}

/// They are named after `result`, the table's name after the switch.
pub async fn triggers(connection: &mut Connection, plan: &Plan, result: &TableName) -> Result<Vec<NewTrigger>> {
    let new = &plan.new.table;
    let (mut on_insert, mut on_update) = (String::new(), String::new());
    for (column, set) in lasting(plan) {
        let (name, heir) = (quote(&new.columns[column].name), |input: usize| plan.heirs[input].expect("it stays"));
        let is_unknown = |input: &usize| new.columns[*input].generated || new.auto_increment_column() == Some(*input);
        if let Some(input) = set.inputs.iter().map(|input| heir(*input)).find(is_unknown) {
            return Err(Fault::stop(
                format!(
                    "{name} is set from {}, which has no value yet when a trigger could fill a new row",
                    quote(&new.columns[input].name)
                ),
                "set it from the other columns, or have the application write it",
            ));
        }
        let is_number = |kind: &ColumnKind| matches!(kind, ColumnKind::Integer { .. } | ColumnKind::Decimal { .. });
        let is_retyped = |input: &&usize| {
            let (from, to) = (&plan.old.table.columns[**input].kind, &new.columns[heir(**input)].kind);
            discriminant(from) != discriminant(to) && !(is_number(from) && is_number(to))
        };
        if let Some(input) = set.inputs.iter().find(is_retyped).map(|input| quote(&new.columns[heir(*input)].name)) {
            let error = format!(
                "{name} is set from {input}, which would be of another kind to the expression after the switch"
            );
            return Err(Fault::stop(error, "change that type in a migration of its own"));
        }
        let input = |input: usize| quote(&new.columns[heir(input)].name);
        let fill = format!(
            "SET NEW.{name} = {}; END IF; ",
            set.in_trigger(&plan.old, |column| format!("NEW.{}", input(column)))
        );
        on_insert += &format!("IF {} THEN {fill}", is_left_out(connection, plan, column).await?);
        let is_same = |column: usize| ["NEW.", "OLD."].map(|row| exact(&new.columns[column], row)).join(" <=> ");
        let inputs: Vec<_> = set.inputs.iter().map(|input| is_same(heir(*input))).collect();
        if !inputs.is_empty() {
            on_update += &format!("IF {} AND NOT ({}) THEN {fill}", is_same(column), inputs.join(" AND "));
        }
    }
    let events = [("fill_i", "BEFORE INSERT", on_insert), ("fill_u", "BEFORE UPDATE", on_update)];
    let trigger = |(purpose, when, body): (&str, &str, String)| {
        NewTrigger::new(working_name(result, purpose), when, &plan.new.name, &format!("BEGIN {body}END"))
    };
    Ok(events.into_iter().filter(|(.., body)| !body.is_empty()).map(trigger).collect())
}

/// On MySQL, any BEFORE INSERT trigger has such a default computed before the row has its values.
pub fn refuse_spoilt_defaults(connection: &Connection, plan: &Plan) -> Result<()> {
    let create = String::from_utf8_lossy(&plan.new.create);
    let reads_column = |line: &&str| line.split_once(" DEFAULT (").is_some_and(|(_, default)| default.contains('`'));
    match create.lines().find(reads_column).filter(|_| !connection.server.mariadb && lasting(plan).next().is_some()) {
        Some(line) => Err(Fault::stop(
            format!(
                "the trigger for --set would make MySQL compute a wrong default for {}",
                line.trim().trim_end_matches(',')
            ),
            "drop that default in --alter, and set it again after `finish`",
        )),
        None => Ok(()),
    }
}

/// SQL whose bytes are the same exactly if a column's value is, in any time zone and collation.
fn exact(column: &Column, row: &str) -> String {
    let value = format!("{row}{}", quote(&column.name));
    match column.kind {
        ColumnKind::Timestamp { .. } => format!("CAST(UNIX_TIMESTAMP({value}) AS BINARY)"),
        ColumnKind::Float | ColumnKind::Double => format!("CAST({value} * 1e0 AS BINARY)"),
        _ => format!("CAST({value} AS BINARY)"),
    }
}

/// A trigger sees a column that an INSERT leaves out as its default, or as NULL if it has none. The server prints
/// defaults in too many ways, so a table of that one column is asked for it, at two different times.
async fn is_left_out(connection: &mut Connection, plan: &Plan, index: usize) -> Result<String> {
    let (column, probe) = (&plan.new.table.columns[index], quote_table(&working_name(&plan.new.name, "probe")));
    let (name, table) = (quote(&column.name), quote_table(&plan.new.name));
    let is_null = format!("NEW.{name} IS NULL");
    if !plan.new.table.has_default(index) {
        return Ok(is_null);
    }
    let insert = |id: u32| format!("SET timestamp = {id}000000000; INSERT INTO {probe} (`otter id`) VALUES ({id})");
    let create = format!(
        "CREATE TEMPORARY TABLE {probe} (`otter id` INT PRIMARY KEY) SELECT 0 AS `otter id`, {name} FROM {table} LIMIT 0"
    );
    let filled = connection.execute(format!("{create}; {}; {}", insert(1), insert(2))).await;
    let defaults =
        connection.rows::<Option<String>>(format!("SELECT DISTINCT HEX({}) FROM {probe}", exact(column, ""))).await;
    connection.execute(format!("SET timestamp = DEFAULT; DROP TEMPORARY TABLE IF EXISTS {probe}")).await?;
    // MariaDB leaves such a default out of the probe.
    let printed = String::from_utf8_lossy(&plan.new.create);
    let definition =
        printed.lines().find_map(|line| line.trim_start().strip_prefix(&format!("{name} "))).unwrap_or_default();
    let is_constant = !is_by_chance(definition.split(" ON UPDATE ").next().unwrap_or_default())
        && !words(definition.split(" CHECK (").next().unwrap_or_default())
            .iter()
            .any(|word| definition[word.span.clone()].starts_with('`'));
    // MySQL 5.7 sets the time after the trigger has run.
    let is_now = definition.to_lowercase().contains(" default current_timestamp") && connection.server.version >= 80000;
    match (filled.and(defaults).as_deref(), &column.kind) {
        (Err(fault), _) if fault.recovery != Recovery::Stop => Err(fault.clone()),
        (Ok([None]), _) if is_constant => Ok(is_null),
        (Ok([Some(hex)]), _) if is_constant => Ok(format!("{is_null} OR {} = x'{hex}'", exact(column, "NEW."))),
        (Ok(_), ColumnKind::DateTime { fraction } | ColumnKind::Timestamp { fraction }) if is_now => {
            Ok(format!("{is_null} OR NEW.{name} = NOW({fraction})"))
        }
        _ => Err(Fault::stop(
            format!("{name} has a default that varies, which a trigger could not rightly replace"),
            "give the column a constant default or none until `finish`",
        )),
    }
}
