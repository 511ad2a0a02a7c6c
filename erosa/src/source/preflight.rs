//! Everything about a server that would keep changes out of its binlog, or erosa from reading them.

use std::collections::HashMap;

use cdc_change::{Patterns, TableName};
use cdc_mysql::{ErrorCode, quote, quote_table};
use cdc_program::{Fault, Recovery, Result};
use mysql_async::{Row, prelude::Queryable};

use super::{Source, text};

/// Lists all of the problems, each with its fix.
pub async fn problems(source: &mut Source, capture: &Patterns) -> Result<Vec<Fault>> {
    let names = "'log_bin', 'binlog_format', 'log_slave_updates', 'log_replica_updates', 'binlog_row_image', 'binlog_row_value_options'";
    let settings = source.connection.rows(format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})")).await?;
    let settings: HashMap<String, String> = settings.into_iter().collect();
    let setting = |name| settings.get(name).map_or("", String::as_str);
    let url = source.url().clone();
    let mut problems = Vec::new();
    let mut problem = |found: String, fix: &str| problems.push(Fault::reconfigure(format!("{url} {found}"), fix));

    if setting("log_bin") != "ON" {
        problem("keeps no binlog".into(), "restart it with `log_bin = binlog` and a `server_id` in its option file");
    }
    if setting("binlog_format") != "ROW" {
        problem(
            format!(
                "has binlog_format = {}, which logs statements and not the rows that they change",
                setting("binlog_format")
            ),
            "run `SET GLOBAL binlog_format = 'ROW'`, put it in the option file too, and let the clients reconnect",
        );
    }
    if setting("binlog_row_value_options") == "PARTIAL_JSON" && setting("binlog_row_image") != "FULL" {
        problem(
            "logs edits to JSON documents without the documents".into(),
            "run `SET GLOBAL binlog_row_image = 'FULL'`",
        );
    }
    if [setting("log_slave_updates"), setting("log_replica_updates")].contains(&"OFF") && is_replica(source).await {
        problem("is a replica that does not log what it replicates".into(), "restart it with `log_slave_updates = ON`");
    }

    let databases = || capture.0.iter().filter_map(|pattern| pattern.fixed_database());
    match source.binlog_status().await {
        Ok(status) => {
            let (only, ignored) = (text(&status, 2), text(&status, 3));
            let is_listed = |list: &str, database: &str| list.split(',').any(|name| name == database);
            for database in
                databases().filter(|name| is_listed(&ignored, name) || !(only.is_empty() || is_listed(&only, name)))
            {
                problem(
                    format!("leaves database `{database}` out of its binlog"),
                    "change its `binlog_do_db` or `binlog_ignore_db`",
                );
            }
        }
        Err(fault) if fault.recovery == Recovery::Retry => return Err(fault),
        Err(_) if setting("log_bin") != "ON" => {}
        Err(fault) if fault.recovery == Recovery::Reconfigure => {
            problems.push(Fault { fix: format!("GRANT REPLICATION CLIENT ON *.* TO {}", url.user), ..fault });
        }
        Err(fault) => problems.push(fault),
    }
    // A server hides the tables that an account may not read, so a snapshot would take them for none.
    for database in databases() {
        match source.connection.driver.query_drop(format!("SHOW TABLES FROM {} LIKE ''", quote(&database))).await {
            Err(error) if ErrorCode::of(&error) == Some(ErrorCode::DATABASE_DENIED) => {
                problems.push(Fault::reconfigure(
                    format!("{url} may not read database `{database}`"),
                    format!("GRANT SELECT ON {}.* TO {}", quote(&database), url.user),
                ))
            }
            Err(error) if ErrorCode::of(&error) != Some(ErrorCode::UNKNOWN_DATABASE) => {
                return Err(source.connection.fault(&error));
            }
            _ => {}
        }
    }
    for pattern in capture.0.iter().map(ToString::to_string).filter(|pattern| !pattern.contains(['*', '?'])) {
        let Ok(name) = pattern.parse::<TableName>() else { continue };
        let shown = source.connection.driver.query_drop(format!("SHOW CREATE TABLE {}", quote_table(&name))).await;
        if shown.is_err_and(|error| ErrorCode::of(&error) == Some(ErrorCode::TABLE_DENIED)) {
            problems.push(Fault::reconfigure(
                format!("{url} may not read table {name}"),
                format!("GRANT SELECT ON {} TO {}", quote_table(&name), url.user),
            ));
        }
    }
    if databases().count() < capture.0.len() && !may_read_anything(source).await? {
        problems.push(Fault::reconfigure(
            format!("{url} may not read any table"),
            format!("GRANT SELECT on the captured databases to {}", url.user),
        ));
    }
    if setting("log_bin") == "ON" {
        // A server checks the privilege before it looks at the place, and takes no name for its oldest file.
        let oldest = source.oldest_place().await.unwrap_or_else(|_| source.start_of(String::new()));
        match source.scan(&oldest, |_| Ok(std::ops::ControlFlow::Break(()))).await {
            Err(fault) if fault.recovery == Recovery::Reconfigure => {
                problems.push(Fault { fix: format!("GRANT REPLICATION SLAVE ON *.* TO {}", url.user), ..fault });
            }
            outcome => drop(outcome?),
        }
    }
    Ok(problems)
}

/// MariaDB asks for a further privilege to tell, which erosa does not insist on.
async fn is_replica(source: &mut Source) -> bool {
    let status = source.connection.first::<Row>(source.connection.server.show_replica_status()).await;
    matches!(status, Ok(Some(_)))
}

async fn may_read_anything(source: &mut Source) -> Result<bool> {
    let grants = source.connection.grants().await?;
    Ok(grants.iter().any(|grant| grant.starts_with("GRANT SELECT") || grant.starts_with("GRANT ALL")))
}
