//! The triggers that keep `--set` columns filled from the switch until `finish`.
//!
//! They fill only what a write leaves alone, so that code which knows the new columns keeps its own values.

use cdc_change::{ColumnKind, TableName};
use cdc_mysql::{Connection, quote, quote_text};
use cdc_program::{Fault, Result};

use super::{
    expression::Expression,
    plan::{Origin, Plan},
    state::working_name,
    triggers::NewTrigger,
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
        let input = |input: usize| quote(&new.columns[heir(input)].name);
        let fill = format!(
            "SET NEW.{name} = {}; END IF; ",
            set.in_trigger(&plan.old, |column| format!("NEW.{}", input(column)))
        );
        on_insert += &format!("IF {} THEN {fill}", is_left_out(connection, plan, column).await?);
        let is_same = |column: usize| {
            let (name, kind) = (quote(&new.columns[column].name), &new.columns[column].kind);
            // A collation takes `a` for `A`.
            match kind {
                ColumnKind::Text { .. } | ColumnKind::Geometry => {
                    format!("CAST(NEW.{name} AS BINARY) <=> CAST(OLD.{name} AS BINARY)")
                }
                _ => format!("NEW.{name} <=> OLD.{name}"),
            }
        };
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

/// A trigger sees a column that an INSERT leaves out as its default, or as NULL if it has none.
async fn is_left_out(connection: &mut Connection, plan: &Plan, column: usize) -> Result<String> {
    let (table, column) = (&plan.new.name, &plan.new.table.columns[column]);
    let sql = format!(
        "SELECT column_default, extra LIKE '%DEFAULT_GENERATED%' FROM information_schema.columns \
         WHERE table_schema = {} AND table_name = {} AND column_name = {}",
        quote_text(&table.database),
        quote_text(&table.table),
        quote_text(&column.name)
    );
    let ((default, is_computed), name): ((Option<Vec<u8>>, bool), _) =
        (connection.one(sql).await?, quote(&column.name));
    let Some(default) = default.as_deref().map(String::from_utf8_lossy) else {
        return Ok(format!("NEW.{name} IS NULL"));
    };
    let is_now = default.to_lowercase().starts_with("current_timestamp")
        && matches!(column.kind, ColumnKind::DateTime { .. } | ColumnKind::Timestamp { .. });
    // MariaDB prints a default as SQL. MySQL does so only for some types.
    let is_sql = connection.server.mariadb
        || matches!(column.kind, ColumnKind::Bit { .. })
        || (matches!(column.kind, ColumnKind::Binary { .. }) && default.starts_with("0x"));
    Ok(match is_computed || (connection.server.mariadb && default.contains('(') && !default.starts_with('\'')) {
        _ if is_now => format!("NEW.{name} IS NULL OR NEW.{name} = {default}"),
        true => "TRUE".to_owned(),
        false if is_sql && default.starts_with('\'') => format!("NEW.{name} IS NULL OR CONCAT(NEW.{name}) = {default}"),
        false if is_sql && !matches!(column.kind, ColumnKind::Float) => {
            format!("NEW.{name} IS NULL OR NEW.{name} = {default}")
        }
        false => format!("NEW.{name} IS NULL OR CONCAT(NEW.{name}) = {}", quote_text(&default)),
    })
}
