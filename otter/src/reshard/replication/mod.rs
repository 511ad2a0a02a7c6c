//! A standby that the servers' own replication keeps.

pub mod orphan;

use std::time::Duration;

use cdc_mysql::{Connection, quote_text};
use cdc_program::{Fault, Result};
use mysql_async::Row;

/// By which one server replicates from another.
#[derive(Clone)]
pub struct Channel {
    name: String,
    /// The replica asks for every GTID that it lacks.
    is_by_gtid: bool,
}

fn field(row: &Row, names: [&str; 2]) -> String {
    names.iter().find_map(|name| row.get_opt::<String, _>(*name)?.ok()).unwrap_or_default()
}

async fn statuses(replica: &mut Connection) -> Result<Vec<Row>> {
    let sql = if replica.server.mariadb { "SHOW ALL SLAVES STATUS" } else { replica.server.show_replica_status() };
    replica.rows(sql).await
}

/// A channel that has not connected since its server started tells its source only by the address.
pub async fn channel(replica: &mut Connection, source: &mut Connection) -> Result<Option<Channel>> {
    let (id, port): (String, String) = source.one("SELECT @@server_id, @@port").await?;
    let is_from_source = |row: &&Row| match &*field(row, ["Source_Server_Id", "Master_Server_Id"]) {
        "0" => field(row, ["Source_Port", "Master_Port"]) == port,
        known => known == id,
    };
    Ok(statuses(replica).await?.iter().find(is_from_source).map(|row| Channel {
        name: field(row, ["Channel_Name", "Connection_name"]),
        is_by_gtid: field(row, ["Auto_Position"; 2]) == "1",
    }))
}

impl Channel {
    fn statement(&self, replica: &Connection, verb: &str, detail: &str) -> String {
        let (noun, name) = (replica.server.replica_wording("REPLICA", "SLAVE"), quote_text(&self.name));
        if replica.server.mariadb {
            format!("{verb} {noun} {name} {detail}")
        } else {
            format!("{verb} {noun} {detail} FOR CHANNEL {name}")
        }
    }

    /// Returns once the replica has applied all that the source has committed.
    pub async fn catch_up(&self, replica: &mut Connection, source: &mut Connection, mut limit: Duration) -> Result<()> {
        let end: Row = source.one(source.server.show_binlog_status()).await?;
        // With parallel workers, a position moves only every `replica_checkpoint_period`, and a GTID set at once.
        if self.is_by_gtid {
            let executed = quote_text(&field(&end, ["Executed_Gtid_Set"; 2]));
            if replica
                .one::<u8>(format!("SELECT WAIT_FOR_EXECUTED_GTID_SET({executed}, {})", limit.as_secs_f64()))
                .await?
                == 0
            {
                return Ok(());
            }
            limit = Duration::from_millis(1);
        }
        let (file, position) = (quote_text(&field(&end, ["File"; 2])), field(&end, ["Position"; 2]));
        let function = if replica.server.is_mysql_from(80026) { "SOURCE_POS_WAIT" } else { "MASTER_POS_WAIT" };
        // MariaDB takes whole seconds, and 0 for no limit.
        let seconds = if replica.server.mariadb { limit.as_secs_f64().ceil() } else { limit.as_secs_f64() };
        let waited: Option<i64> = replica
            .one(format!("SELECT {function}({file}, {position}, {seconds}, {})", quote_text(&self.name)))
            .await?;
        match waited {
            Some(0..) => Ok(()),
            Some(_) => Err(Fault::retry(format!("{} is behind {}", replica.url, source.url), "let it catch up")),
            None => Err(Fault::stop(
                format!("{} has stopped replicating", replica.url),
                "see its replica status, and start it",
            )),
        }
    }

    /// Ends the applying, which is quick.
    pub async fn halt(&self, replica: &mut Connection) -> Result<()> {
        replica.execute(self.statement(replica, "STOP", "SQL_THREAD")).await.map(drop)
    }

    /// Ends it for good, so that no restart of the server takes it up again.
    pub async fn remove(&self, replica: &mut Connection) -> Result<()> {
        replica.execute(self.statement(replica, "STOP", "")).await?;
        replica.execute(self.statement(replica, "RESET", "ALL")).await.map(drop)
    }
}

/// Without these a switch would fail halfway.
pub async fn check_privileges(connection: &mut Connection) -> Result<()> {
    let (user, needed) = (connection.url.user.clone(), "SUPER, RELOAD, REPLICATION CLIENT");
    let grants: String = connection.grants().await?.into_iter().filter(|grant| grant.contains(" ON *.* ")).collect();
    let has = |names: &[&str]| names.iter().all(|name| grants.contains(name));
    let is_enough = has(&["ALL PRIVILEGES"])
        || has(&["SUPER", "RELOAD"])
        || has(&["REPLICATION_SLAVE_ADMIN", "SYSTEM_VARIABLES_ADMIN", "RELOAD"]);
    let error = format!("{} may not stop replication and turn off `read_only`", connection.url);
    is_enough.ok_or_else(|| Fault::reconfigure(error, format!("GRANT {needed} ON *.* TO {user}")))
}

pub async fn make_writable(connection: &mut Connection) -> Result<()> {
    if connection.is_read_only().await? {
        // On MySQL this turns off `super_read_only` too.
        connection.execute("SET GLOBAL read_only = OFF").await?;
    }
    Ok(())
}
