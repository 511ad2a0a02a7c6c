//! Tells when a job should leave the server and its replicas alone.

use std::time::Duration;

use cdc_config::MysqlUrl;
use cdc_mysql::Connection;
use cdc_program::{Fault, Recovery, Result};
use mysql_async::Row;

#[derive(Clone, clap::Parser)]
pub struct Limits {
    /// Pause while this replica lags; repeat it for several
    #[arg(long = "replica", value_name = "URL")]
    pub replicas: Vec<String>,
    /// Pause while a replica is further behind than this
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = humantime::parse_duration)]
    max_lag: Duration,
    /// Pause while the server runs more statements than this at once
    #[arg(long, value_name = "COUNT", default_value_t = 50)]
    max_threads_running: u64,
}

impl Default for Limits {
    fn default() -> Self {
        clap::Parser::parse_from(["otter"])
    }
}

pub struct Throttle {
    limits: Limits,
    replicas: Vec<(MysqlUrl, Option<Connection>)>,
    was_paused: bool,
}

/// Whether any replica has signed in. An account that may not ask must assume so.
pub async fn has_replicas(connection: &mut Connection) -> bool {
    let listed = connection.first::<Row>(connection.server.replica_wording("SHOW REPLICAS", "SHOW SLAVE HOSTS")).await;
    !matches!(listed, Ok(None))
}

impl Throttle {
    pub fn new(limits: &Limits) -> Result<Self> {
        let replicas = limits.replicas.iter().map(|url| Ok((MysqlUrl::from_argument(url)?, None)));
        Ok(Self { limits: limits.clone(), replicas: replicas.collect::<Result<_>>()?, was_paused: false })
    }

    /// Why to pause now, if at all.
    pub async fn reason(&mut self, server: &mut Connection) -> Result<Option<String>> {
        let (_, running): (String, u64) = server.one("SHOW GLOBAL STATUS LIKE 'Threads_running'").await?;
        let limit = self.limits.max_threads_running;
        let mut reason =
            (running > limit).then(|| format!("the server runs {running} statements, and the limit is {limit}"));
        for (url, connection) in &mut self.replicas {
            reason = reason.or(match lag(url, connection).await {
                Ok(Some(lag)) if lag <= self.limits.max_lag => None,
                Ok(Some(lag)) => Some(format!("{url} is {} behind", humantime::format_duration(lag))),
                Ok(None) => Some(format!("{url} has stopped replicating")),
                Err(fault) if fault.recovery == Recovery::Retry => Some(fault.error),
                Err(fault) => return Err(fault),
            });
        }
        match (&reason, std::mem::replace(&mut self.was_paused, reason.is_some())) {
            (Some(reason), false) => tracing::info!("pausing: {reason}"),
            (None, true) => tracing::info!("going on"),
            _ => {}
        }
        Ok(reason)
    }
}

/// Of its slowest channel.
async fn lag(url: &MysqlUrl, kept: &mut Option<Connection>) -> Result<Option<Duration>> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => Connection::open(url).await?,
    };
    let channels: Vec<Row> = connection.rows(connection.server.show_replica_status()).await?;
    if channels.is_empty() {
        return Err(Fault::reconfigure(format!("{url} is not a replica"), "correct --replica"));
    }
    *kept = Some(connection);
    let seconds = |row: &Row| {
        ["Seconds_Behind_Source", "Seconds_Behind_Master"].iter().find_map(|name| row.get_opt::<u64, _>(*name)?.ok())
    };
    Ok(channels.iter().try_fold(0, |most, row| Some(seconds(row)?.max(most))).map(Duration::from_secs))
}
