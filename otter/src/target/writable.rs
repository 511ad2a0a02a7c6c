//! Whether a change has exactly the source's effect on a table: it must be transactional, and fire no trigger again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use cdc_change::{Pattern, TableName};
use cdc_ddl::Table;
use cdc_mysql::{Connection, quote, quote_table, quote_text};
use cdc_program::{Fault, Result};

use crate::apply::{Expect, Statement};

const IS_UNAWARE: &str = "LOWER(action_statement) NOT LIKE '%@otter\\_apply%'";
/// Asking about a whole database costs as much as asking about a few tables.
const CHECKED_ALONE_MAX: usize = 16;
const SURVEY_AGE_MAX: Duration = Duration::from_secs(1);

/// Without the privilege a server lists no triggers, and gives no error.
pub async fn may_see_triggers(connection: &mut Connection, name: &TableName) -> Result<bool> {
    Ok(show_triggers_of(&connection.grants().await?, name))
}

fn show_triggers_of(grants: &[String], name: &TableName) -> bool {
    let covers = |grant: &String| {
        let (privileges, rest) = grant.split_once(" ON ")?;
        let object = rest.rsplit_once(" TO ")?.0;
        let pattern = object.replace(['`', '\\'], "").replace('%', "*").parse::<Pattern>();
        let is_covered =
            object == "*.*" || object == quote_table(name) || pattern.is_ok_and(|pattern| pattern.covers(name));
        Some(is_covered && (privileges.contains("TRIGGER") || privileges.contains("ALL PRIVILEGES")))
    };
    grants.iter().any(|grant| covers(grant) == Some(true))
}

/// The end of a query for a table's triggers that do not test `@otter_apply`.
pub fn unaware_triggers(name: &TableName) -> String {
    format!(
        "FROM information_schema.triggers WHERE event_object_schema = {} AND event_object_table = {} AND {IS_UNAWARE}",
        quote_text(&name.database),
        quote_text(&name.table)
    )
}

/// No event announces a trigger. After a write to the table, none can be created until the transaction ends.
pub fn check_no_trigger(name: &TableName) -> Statement {
    Statement {
        expect: Expect::NoTrigger,
        ..format!("SELECT 1 INTO @otter_found {} LIMIT 1", unaware_triggers(name)).into()
    }
}

/// Refuses a table on which a change would not have exactly the source's effect.
pub async fn check_writable(connection: &mut Connection, name: &TableName, table: &Table) -> Result<()> {
    if table.lacks_transactions() && !table.sequence {
        let error =
            format!("{name} on {} is a {} table, in which a crash would double rows", connection.url, table.engine);
        return Err(Fault::stop(error, format!("run `ALTER TABLE {name} ENGINE = InnoDB` there")));
    }
    if !may_see_triggers(connection, name).await? {
        let fix = format!("GRANT TRIGGER ON {}.* TO {}", quote(&name.database), connection.url.user);
        return Err(Fault::stop(
            format!("{} may not see whether {name} has triggers that would change rows", connection.url),
            fix,
        ));
    }
    let sql = format!("SELECT trigger_name {}", unaware_triggers(name));
    let Some(trigger) = connection.first::<String>(sql).await? else { return Ok(()) };
    Err(Fault::stop(
        format!(
            "trigger `{trigger}` on {name} at {} would fire for rows that the source's triggers have already handled",
            connection.url
        ),
        "drop it there, or wrap its body in `IF @otter_apply IS NULL THEN … END IF`",
    ))
}

/// [`check_writable`] for many tables in a row. It must be replaced after DDL.
#[derive(Default)]
pub struct Screening {
    checked: usize,
    by_database: BTreeMap<String, Survey>,
}

struct Survey {
    made: Instant,
    grants: Vec<String>,
    /// The tables that have such a trigger, in lower case.
    unaware: BTreeSet<String>,
}

impl Screening {
    pub async fn check(&mut self, connection: &mut Connection, name: &TableName, table: &Table) -> Result<()> {
        self.checked += 1;
        if self.checked > CHECKED_ALONE_MAX && !table.lacks_transactions() {
            let Survey { grants, unaware, .. } = self.survey(connection, &name.database).await?;
            if show_triggers_of(grants, name) && !unaware.contains(&name.table.to_lowercase()) {
                return Ok(());
            }
        }
        check_writable(connection, name, table).await
    }

    async fn survey(&mut self, connection: &mut Connection, database: &str) -> Result<&Survey> {
        if self.by_database.get(database).is_none_or(|survey| survey.made.elapsed() > SURVEY_AGE_MAX) {
            let sql = format!(
                "SELECT event_object_table FROM information_schema.triggers \
                 WHERE event_object_schema = {} AND {IS_UNAWARE}",
                quote_text(database)
            );
            let unaware = connection.rows::<String>(sql).await?.iter().map(|table| table.to_lowercase()).collect();
            let survey = Survey { grants: connection.grants().await?, unaware, made: Instant::now() };
            self.by_database.insert(database.to_owned(), survey);
        }
        Ok(&self.by_database[database])
    }
}
