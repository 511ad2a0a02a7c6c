//! A replica whose source is gone.

use std::time::Duration;

use cdc_config::MysqlUrl;
use cdc_mysql::Connection;
use cdc_program::{Fault, Result};
use mysql_async::Row;

use super::{Channel, field, statuses};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const BUSY_WORKERS: &str = "SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'system user' \
    AND state NOT LIKE 'Waiting for an event from%' AND state NOT LIKE 'Waiting for work from%' \
    AND state NOT LIKE '%has read all relay log%' AND state NOT LIKE 'Waiting for % to send event' AND state <> ''";

#[derive(PartialEq)]
pub enum Reception {
    Connected,
    Trying,
    /// It may have been so for any time.
    Stopped,
}

fn reception(row: &Row) -> Reception {
    match &*field(row, ["Replica_IO_Running", "Slave_IO_Running"]) {
        "Yes" => Reception::Connected,
        "No" => Reception::Stopped,
        _ => Reception::Trying,
    }
}

/// The replica may know its source under another host name. That cannot be one that it is connected to.
async fn status(replica: &mut Connection, source: &[MysqlUrl]) -> Result<Option<Row>> {
    let has_host = |row: &Row| source.iter().any(|url| url.host == field(row, ["Source_Host", "Master_Host"]));
    let mut rows = statuses(replica).await?;
    rows.retain(|row| source.iter().any(|url| url.port.to_string() == field(row, ["Source_Port", "Master_Port"])));
    let is_only = rows.len() == 1;
    Ok(rows.into_iter().find(|row| has_host(row) || is_only && reception(row) != Reception::Connected))
}

pub async fn channel_from(replica: &mut Connection, source: &[MysqlUrl]) -> Result<Option<(Channel, Reception)>> {
    let channel = |row: &Row| Channel { name: field(row, ["Channel_Name", "Connection_name"]), is_by_gtid: false };
    Ok(status(replica, source).await?.map(|row| (channel(&row), reception(&row))))
}

impl Channel {
    /// Returns once every whole transaction that it has received is applied.
    pub async fn apply_received(&self, replica: &mut Connection, source: &[MysqlUrl]) -> Result<()> {
        let mut was_idle = false;
        while let Some(row) = status(replica, source).await? {
            let received = [["Source_Log_File", "Master_Log_File"], ["Read_Source_Log_Pos", "Read_Master_Log_Pos"]];
            let applied =
                [["Relay_Source_Log_File", "Relay_Master_Log_File"], ["Exec_Source_Log_Pos", "Exec_Master_Log_Pos"]];
            // The source may have died in the middle of a transaction, whose part is never applied.
            let is_idle = field(&row, ["Replica_SQL_Running_State", "Slave_SQL_Running_State"])
                .contains("has read all relay log")
                && replica.one::<u64>(BUSY_WORKERS).await? == 0;
            if received.map(|names| field(&row, names)) == applied.map(|names| field(&row, names))
                || is_idle && was_idle
            {
                break;
            }
            if field(&row, ["Replica_SQL_Running", "Slave_SQL_Running"]) != "Yes" {
                let error = format!("{} has stopped before it has applied all that it has received", replica.url);
                return Err(Fault::stop(error, "see its replica status, start its SQL thread, and run this again"));
            }
            was_idle = is_idle;
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok(())
    }
}
