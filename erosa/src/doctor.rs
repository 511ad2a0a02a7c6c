//! `erosa doctor`: all that stands in the way of capturing a server, without touching its topic.

use cdc_change::TableName;
use cdc_config::{Config, MysqlUrl, Server};
use cdc_link::BrokerClient;
use cdc_mysql::{Connection, list_tables, quote};
use cdc_program::{Fault, Result};

use crate::{
    capture::scope,
    follow::unbound_fault,
    schema::History,
    source::{Source, preflight},
};

pub async fn problems(config: &Config, topic: &str) -> Result<Vec<Fault>> {
    let mut problems = server_problems(topic, config.source(topic)?).await;
    problems.extend(BrokerClient::new(config, topic).topic_status().await.map_or_else(Some, |status| status.fault));
    Ok(problems)
}

/// Those that can be found without a broker.
pub(crate) async fn server_problems(topic: &str, server: &Server) -> Vec<Fault> {
    let mut problems = Vec::new();
    for url in &server.urls {
        let found = examine(topic, server, url, &mut problems).await;
        problems.extend(found.err());
    }
    problems
}

async fn examine(topic: &str, server: &Server, url: &MysqlUrl, problems: &mut Vec<Fault>) -> Result<()> {
    let mut source = Source::open(url).await?;
    problems.extend(preflight::problems(&mut source, &server.capture).await?);
    if server.urls.len() > 1 && !source.has_gtids {
        let fix = "set `gtid_mode = ON` and `enforce_gtid_consistency = ON` on each of them";
        problems
            .push(Fault::reconfigure(format!("{url} has no GTIDs, so capture cannot fail over to or from it"), fix));
    }
    let mut history = History::new(scope(server, &source, &server.capture));
    let names = list_tables(&mut source.connection, |name| history.scope.covers(name)).await?;
    for name in names {
        problems.extend(examine_table(topic, &mut source.connection, &mut history, &name).await.err());
    }
    history.warn_of_idle_patterns(topic);
    problems.extend(history.idle_exclusions());
    Ok(())
}

async fn examine_table(
    topic: &str,
    connection: &mut Connection,
    history: &mut History,
    name: &TableName,
) -> Result<()> {
    let Some(create) = connection.create_table_sql(name).await? else { return Ok(()) };
    let table = connection.parse_table(name, &create)?;
    history.define(name, Some(table.clone()));
    history.captured(name, &table).map_err(|unbound| unbound_fault(unbound, Some(topic)))?;

    let (excluded, published): (Vec<_>, Vec<_>) =
        table.columns.iter().partition(|column| history.scope.excluded.covers(name, &column.name));
    let create = String::from_utf8_lossy(&create);
    let leaks = published.iter().filter(|column| column.generated).filter_map(|column| {
        // A server prints each column on a line of its own, and quotes the names in its expression.
        let definition = create.lines().find_map(|line| line.trim_start().strip_prefix(&quote(&column.name)))?;
        let secret = excluded.iter().find(|excluded| definition.contains(&quote(&excluded.name)))?;
        Some(Fault::reconfigure(
            format!("{name}.{} is published, and is generated from the excluded column `{}`", column.name, secret.name),
            "add it to `exclude_columns`",
        ))
    });
    Fault::combine(leaks.collect())
}
