//! A `--set` expression: what it reads and what it gives.

use cdc_change::{Column, ColumnKind};
use cdc_ddl::CLOCK_WORDS;
use cdc_mysql::{Connection, quote, quote_table};
use cdc_program::{Fault, Recovery, Result};

use super::{state::working_name, words::words};
use crate::verify::Definition;

const CALLED_BY_CHANCE: [&str; 9] =
    ["uuid", "uuid_short", "sys_guid", "rand", "random_bytes", "now", "sysdate", "curdate", "curtime"];

pub struct Expression {
    /// In brackets.
    pub sql: String,
    /// The old table's columns that it reads.
    pub inputs: Vec<usize>,
    /// `None` if it gives another value each time, so that there is nothing to verify.
    pub result: Option<Column>,
    pub depends_on_zone: bool,
}

pub fn is_by_chance(sql: &str) -> bool {
    let words: Vec<_> = words(sql).into_iter().map(|word| word.text).collect();
    words.array_windows().any(|[name, next]| next == "(" && CALLED_BY_CHANCE.contains(&&**name))
        || words.iter().any(|word| CLOCK_WORDS.contains(&&**word))
        || words.windows(3).any(|call| call == ["unix_timestamp", "(", ")"])
}

impl Expression {
    pub async fn examine(connection: &mut Connection, old: &Definition, text: &str) -> Result<Self> {
        // The text may end in a comment.
        let (sql, table, columns) = (format!("({text}\n)"), quote_table(&old.name), &old.table.columns);
        let words = words(text);
        let words: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();

        if words.array_windows().any(|name| matches!(name, [_, ".", _, ".", _])) {
            return Err(Fault::reconfigure(
                format!("--set {text} names a database, which a trigger cannot"),
                "write the column's name alone",
            ));
        }
        // A condition takes no aggregate.
        let evaluate = |from: &str| format!("SELECT 1 FROM {from} WHERE {sql} IS NULL LIMIT 0");
        connection.execute(evaluate(&table)).await.map_err(|fault| match fault.recovery {
            Recovery::Stop => Fault::reconfigure(
                format!("--set {text}: {}", fault.error),
                "correct it; it may use the old table's columns",
            ),
            _ => fault,
        })?;
        let mut inputs = Vec::new();
        for (index, _) in columns.iter().enumerate().filter(|(_, column)| words.contains(&&*column.name.to_lowercase()))
        {
            let others = columns.iter().enumerate().filter(|(other, _)| *other != index);
            let others: String = others.map(|(_, column)| format!(", {}", quote(&column.name))).collect();
            let without = format!("(SELECT 1 AS `otter one`{others} FROM {table} LIMIT 0) {}", quote(&old.name.table));
            match connection.execute(evaluate(&without)).await {
                Err(fault) if fault.recovery == Recovery::Retry => return Err(fault),
                outcome => inputs.extend(outcome.is_err().then_some(index)),
            }
        }

        let depends_on_zone = inputs.iter().any(|&input| matches!(columns[input].kind, ColumnKind::Timestamp { .. }))
            || words
                .iter()
                .any(|word| ["unix_timestamp", "from_unixtime", "now", "curdate", "current_timestamp"].contains(word));
        let result = if is_by_chance(text) { None } else { Some(result_type(connection, old, &sql).await?) };
        Ok(Self { sql, inputs, result, depends_on_zone })
    }

    /// For a trigger, in which `input` spells each column's value.
    pub fn in_trigger(&self, old: &Definition, input: impl Fn(usize) -> String) -> String {
        let named = |&column: &usize| format!(", {} AS {}", input(column), quote(&old.table.columns[column].name));
        let inputs: String = self.inputs.iter().map(named).collect();
        format!("(SELECT {} FROM (SELECT 1 AS `otter one`{inputs}) {})", self.sql, quote(&old.name.table))
    }
}

async fn result_type(connection: &mut Connection, old: &Definition, sql: &str) -> Result<Column> {
    let probe = working_name(&old.name, "type");
    let (table, name) = (quote_table(&old.name), quote_table(&probe));
    connection
        .execute(format!(
            "CREATE TEMPORARY TABLE {name} (id INT PRIMARY KEY) SELECT 0 AS id, {sql} AS result FROM {table} LIMIT 0"
        ))
        .await?;
    let (_, create): (Vec<u8>, String) = connection.one(format!("SHOW CREATE TABLE {name}")).await?;
    connection.execute(format!("DROP TEMPORARY TABLE {name}")).await?;
    let table = connection.parse_table(&probe, create.replacen("TEMPORARY ", "", 1).as_bytes())?;
    let result = table.column("result").expect("the statement made it");
    Ok(Column { nullable: true, ..table.columns[result].clone() })
}
