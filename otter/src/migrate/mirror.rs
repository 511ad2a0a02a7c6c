//! The triggers of a double write, which make each write to the new table too, in the client's own transaction.
//!
//! They keep one rule: a row of the new table is right, or it is absent. A write that the new table refuses is no error
//! for the client. Its row is deleted there and its key is noted as a doubt, and otter then fails the job and names it.
//!
//! An UPDATE or DELETE that finds no row would lock a gap, in which clients that never met before would deadlock. So
//! each trigger first inserts the row, in case the back-fill has not come to it.

use cdc_change::{ColumnKind, TableName};
use cdc_mysql::{quote, quote_table};
use cdc_program::{Fault, Result};

use super::{
    plan::Plan,
    state::{Names, working_name},
    triggers::NewTrigger,
};
use crate::verify::Value;

const PURPOSES: [&str; 3] = ["both_d", "both_u", "both_i"];

pub fn names(table: &TableName) -> [String; 3] {
    PURPOSES.map(|purpose| working_name(table, purpose).table)
}

pub fn refuse_unfit(plan: &Plan) -> Result<()> {
    let (key, is_integer) = (plan.new_key(), |value: &Value| matches!(value.column.kind, ColumnKind::Integer { .. }));
    let is_kept = |pair: &[Value; 2]| pair.iter().all(is_integer) || pair[0].column.declared == pair[1].column.declared;
    let is_unique = plan.new.index_on(&key).is_some_and(|index| index.unique && index.columns.len() == key.len());
    if is_unique && plan.pairs[..key.len()].iter().all(is_kept) {
        return Ok(());
    }
    Err(Fault::stop(
        "the new table has another key, under which triggers would lock ranges of it and make clients deadlock",
        "use --mode chase",
    ))
}

pub fn doubts_table(plan: &Plan, name: &TableName) -> String {
    let key: Vec<_> = plan.key.iter().map(|&column| plan.old.declaration(column)).collect();
    format!(
        "CREATE TABLE {} (`otter id` BIGINT UNSIGNED PRIMARY KEY, {}) ENGINE = InnoDB",
        quote_table(name),
        key.join(", ")
    )
}

/// In an order in which the rule holds from the first one on.
pub fn triggers(plan: &Plan, names: &Names) -> Vec<NewTrigger> {
    let (new, key) = (quote_table(&plan.new.name), &plan.pairs[..plan.key.len()]);
    let insert = |row: &str| {
        let (columns, values) = plan.assignments(Some(row));
        format!("INSERT INTO {new} ({}) VALUES ({});", columns.join(", "), values.join(", "))
    };
    // AUTO_INCREMENT would make clients wait for each other here.
    let doubt = format!(
        "INSERT INTO {} VALUES (UUID_SHORT(), {});",
        quote_table(&names.doubts),
        key.iter().map(|[old, _]| format!("NEW.{}", old.sql)).collect::<Vec<_>>().join(", ")
    );
    let is_old_part = |[old, heir]: &[Value; 2]| match (&heir.column.kind, plan.new.collation(&heir.column.name)) {
        (ColumnKind::Text { charset }, Some(collation)) => {
            let value = format!("CONVERT(OLD.{} USING {})", old.sql, charset.name());
            format!("{0} = {value} COLLATE {collation} AND CAST({0} AS BINARY) = CAST({value} AS BINARY)", heir.sql)
        }
        _ => format!("{} = OLD.{}", heir.sql, old.sql),
    };
    let is_old = key.iter().map(is_old_part).collect::<Vec<_>>().join(" AND ");
    let is_same_key = key.iter().map(|[old, _]| format!("CAST(NEW.{0} AS BINARY) = CAST(OLD.{0} AS BINARY)", old.sql));
    let (columns, values) = plan.assignments(Some("NEW"));
    let assignments: Vec<_> = columns.iter().zip(values).map(|(column, value)| format!("{column} = {value}")).collect();

    // A client's IGNORE turns the errors here into warnings.
    let unless_refused = |work: &str, otherwise: &str| {
        format!("BEGIN DECLARE EXIT HANDLER FOR SQLEXCEPTION, SQLWARNING BEGIN {otherwise} END; {work} END;")
    };
    let (ensure, delete) = (unless_refused(&insert("OLD"), ""), format!("DELETE FROM {new} WHERE {is_old};"));
    let update = format!("UPDATE {new} SET {} WHERE {is_old};", assignments.join(", "));
    // A row that is absent, and moves behind the back-fill, would be passed over.
    let (after_insert, after_update) = match plan.may_change_values {
        true => (doubt.clone(), doubt.clone()),
        false => {
            (String::new(), format!("IF NOT ({}) THEN {doubt} END IF;", is_same_key.collect::<Vec<_>>().join(" AND ")))
        }
    };
    let bodies = [
        ("AFTER DELETE", format!("{ensure} {delete}")),
        ("AFTER UPDATE", format!("{ensure} {} {after_update}", unless_refused(&update, &format!("{delete} {doubt}")))),
        ("AFTER INSERT", format!("{} {after_insert}", unless_refused(&insert("NEW"), &doubt))),
    ];
    let trigger = |(purpose, (when, body)): (&str, (&str, String))| {
        NewTrigger::new(working_name(&names.table, purpose), when, &names.table, &format!("BEGIN {body} END"))
    };
    PURPOSES.into_iter().zip(bodies).map(trigger).collect()
}

/// The triggers that refuse every write to a table that has moved, from the moment that `moved` has a row.
///
/// On MySQL any BEFORE INSERT trigger spoils the defaults that read other columns. But only a table with transactions
/// can undo a write afterwards.
pub fn guards(plan: &Plan, names: &Names) -> Vec<NewTrigger> {
    let message = cdc_mysql::quote_text(&format!("{:.100} has moved", quote(&names.table.table)));
    // The lock makes a transaction with an older snapshot see the row.
    let body = format!(
        "BEGIN DECLARE moves INT; SELECT COUNT(*) INTO moves FROM {} LOCK IN SHARE MODE; \
         IF moves THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = {message}; END IF; END",
        quote_table(&names.moved)
    );
    let time = if plan.old.table.lacks_transactions() { "BEFORE" } else { "AFTER" };
    let guard = |(purpose, event)| {
        NewTrigger::new(working_name(&names.table, purpose), &format!("{time} {event}"), &names.table, &body)
    };
    [("moved_i", "INSERT"), ("moved_u", "UPDATE"), ("moved_d", "DELETE")].map(guard).into()
}
