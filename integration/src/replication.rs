//! The servers' own replication and binlog upkeep, in each flavor's words.

use crate::{Flavor, PATIENCE, Server, until};

/// Rewrites a statement for the servers that lack the newer words.
fn in_dialect(flavor: Flavor, statement: &str) -> String {
    if flavor.is_mysql_8_or_later() {
        return statement.to_owned();
    }
    statement.replace("REPLICATION SOURCE", "MASTER").replace("SOURCE", "MASTER").replace("REPLICA", "SLAVE")
}

/// For a server that can follow by GTID, and logs what it applies.
pub fn options(flavor: Flavor) -> Vec<&'static str> {
    let logs_updates: &[&str] = if flavor.is_mysql_8_or_later() { &[] } else { &["--log-slave-updates"] };
    [flavor.gtid_options(), logs_updates, &["--relay-log=relay"]].concat()
}

pub async fn replica_of(primary: &Server) -> Server {
    let replica = Server::start(primary.flavor(), &options(primary.flavor())).await;
    follow(&replica, primary).await;
    replica
}

/// Makes a server a read-only replica, which may have been the primary before.
pub async fn follow(replica: &Server, primary: &Server) {
    let flavor = primary.flavor();
    let by_gtid = if flavor.is_mariadb() {
        "SOURCE_USE_GTID = current_pos"
    } else {
        "SOURCE_AUTO_POSITION = 1, SOURCE_RETRY_COUNT = 86400"
    };
    let follow = format!(
        "SET GLOBAL read_only = ON;
         CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'root',
             SOURCE_CONNECT_RETRY = 1, {by_gtid};
         START REPLICA",
        primary.port()
    );
    replica.sql(&in_dialect(flavor, &follow)).await;
    catch_up(replica, primary).await;
}

pub async fn catch_up(replica: &Server, primary: &Server) {
    let end = primary.position().await;
    let wait = format!("SELECT SOURCE_POS_WAIT('{}', {}, {}) >= 0", end.file, end.offset, PATIENCE.as_secs());
    assert_eq!(replica.sql(&in_dialect(replica.flavor(), &wait)).await, [["1"]], "the replica catches up");
}

pub async fn promote(replica: &Server) {
    replica.sql(&in_dialect(replica.flavor(), "STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF")).await;
}

/// Makes each commit wait, logged but not yet visible, for a semi-synchronous replica that does not exist.
pub async fn hold_commits(server: &Server) {
    let install = match server.flavor().is_mariadb() {
        true => "",
        false => "INSTALL PLUGIN rpl_semi_sync_ROLE SONAME 'semisync_ROLE.so';",
    };
    let hold = "SET GLOBAL rpl_semi_sync_ROLE_wait_point = AFTER_SYNC, GLOBAL rpl_semi_sync_ROLE_timeout = 1000000;
                SET GLOBAL rpl_semi_sync_ROLE_enabled = ON";
    server.sql(&format!("{install} {hold}").replace("ROLE", role(server))).await;
}

pub async fn release_commits(server: &Server) {
    server.sql(&format!("SET GLOBAL rpl_semi_sync_{}_enabled = OFF", role(server))).await;
}

fn role(server: &Server) -> &'static str {
    if server.flavor().is_mysql_8_or_later() { "source" } else { "master" }
}

/// Leaves only a new binlog file.
pub async fn purge(server: &Server) {
    server.sql("FLUSH BINARY LOGS").await;
    let purge = format!("PURGE BINARY LOGS TO '{}'; SHOW BINARY LOGS", server.position().await.file);
    // A server keeps a file for as long as it is being read or may be needed for recovery.
    until("the old binlogs are purged", async || server.sql(&purge).await.len() == 1).await;
}
