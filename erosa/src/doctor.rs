//! `erosa doctor`: all that stands in the way of capturing a server, without touching its topic.

use cdc_config::{Config, MysqlUrl, Server};
use cdc_link::BrokerClient;
use cdc_mysql::list_tables;
use cdc_program::{Fault, Result};

use crate::{
    capture::scope,
    follow::unbound_fault,
    schema::History,
    source::{Source, preflight},
};

pub async fn problems(config: &Config, topic: &str) -> Result<Vec<Fault>> {
    let server = config.source(topic)?;
    let mut problems = Vec::new();
    for url in &server.urls {
        let found = examine(topic, server, url, &mut problems).await;
        problems.extend(found.err());
    }
    problems.extend(BrokerClient::new(config, topic).topic_status().await.map_or_else(Some, |status| status.fault));
    Ok(problems)
}

async fn examine(topic: &str, server: &Server, url: &MysqlUrl, problems: &mut Vec<Fault>) -> Result<()> {
    let mut source = Source::open(url).await?;
    problems.extend(preflight::problems(&mut source, &server.capture).await?);
    if server.urls.len() > 1 && !source.has_gtids {
        let fix = "set `gtid_mode = ON` and `enforce_gtid_consistency = ON` on each of them";
        problems
            .push(Fault::reconfigure(format!("{url} has no GTIDs, so capture cannot fail over to or from it"), fix));
    }
    let history = History::new(scope(server, &source, &server.capture));
    for name in list_tables(&mut source.connection, |name| history.scope.covers(name)).await? {
        let table = source.connection.table(&name).await;
        let captured = |table| history.captured(&name, &table).map_err(|unbound| unbound_fault(unbound, Some(topic)));
        problems.extend(table.and_then(|table| table.map(captured).transpose()).err());
    }
    Ok(())
}
