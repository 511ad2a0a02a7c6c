//! Reads from standbys, and their promotion.

use integration::{CLUSTER, Flavor, Program, Router, Shards, until};
use mysql_async::{Conn, prelude::Queryable};

use super::{error_of, value};
use crate::{
    flavors,
    sources::{assert_mentions, replication::replica_of},
};

const KEYS: &str = "tables = { user = \"uid\" }\nrouter = { standby_reads = true }";

/// The port of the server that answers for a key, and its `n`.
async fn read(client: &mut Conn, uid: u32) -> (u16, i64) {
    client.query_first(format!("SELECT @@port, n FROM user WHERE uid = {uid}")).await.unwrap().expect("the row")
}

/// `s2` is the standby of `s1`, and `hold` keeps it from applying anything for a while.
async fn read_and_promote(lab: &mut Shards, hold: impl AsyncFn(&Shards, bool)) {
    let router = Router::start(lab).await;
    let (mut client, [primary, standby]) = (router.connect().await, [1, 2].map(|index| lab.servers[index].port()));
    until("the standby answers", async || read(&mut client, 1).await == (standby, 0)).await;
    hold(lab, true).await;
    client.query_drop("UPDATE user SET n = 1 WHERE uid = 1").await.unwrap();
    assert_eq!(read(&mut client, 1).await, (primary, 1));
    assert_eq!(read(&mut router.connect().await, 1).await, (primary, 1));
    hold(lab, false).await;
    until("the write has arrived", async || read(&mut client, 1).await == (standby, 1)).await;

    assert_mentions(&lab.reshard("promote s1").await.stderr, &["may take writes"]);
    lab.servers[1].kill();
    assert_mentions(&error_of(&mut client, "UPDATE user SET n = 2 WHERE uid = 1").await.1, &["shard `s1`"]);
    lab.reshard("promote s1").await.success();
    assert_mentions(&lab.reshard("promote s1").await.success(), &["without `s1`"]);
    assert_eq!(lab.map().await, ["s0", "s2"]);
    until("the router follows", async || client.query_drop("UPDATE user SET n = 424242 WHERE uid = 1").await.is_ok())
        .await;
    assert_eq!(lab.sql("s2", "SELECT n FROM user WHERE uid = 1").await, [["424242"]]);
    let mut tail =
        integration::Background::start(lab.suite.command(Program::Eromanga, &["tail", CLUSTER, "--from", "earliest"]));
    tail.events_through(|event| event["after"]["n"] == 424242).await;

    // A router that starts from the first map keeps away from the old primary.
    lab.suite.kill(Program::Eromanga);
    let (router, ()) = tokio::join!(Router::start(lab), lab.servers[1].restart());
    assert_eq!(value::<i64>(&mut router.connect().await, "SELECT n FROM user WHERE uid = 1").await, 424242);
}

#[tokio::test]
async fn a_replica_serves_reads_and_takes_over() {
    for flavor in flavors() {
        let mut lab = Shards::new(flavor, 2, flavor.gtid_options()).await;
        lab.servers.push(replica_of(&lab.servers[1]).await);
        lab.fill(&["s0", "s1"], 10).await;
        lab.configure(&["s0", "s1"], &format!("{KEYS}\nstandbys = {{ s1 = \"s2\" }}"));
        lab.start().await;
        let noun = if flavor.is_mysql_8_or_later() { "REPLICA" } else { "SLAVE" };
        let hold = async |lab: &Shards, holds| {
            drop(lab.servers[2].sql(&format!("{} {noun} SQL_THREAD", if holds { "STOP" } else { "START" })).await)
        };
        read_and_promote(&mut lab, hold).await;
    }
}

#[tokio::test]
async fn a_standby_that_otter_keeps_serves_reads_and_takes_over() {
    let mut lab = Shards::new(*Flavor::under_test().last().unwrap(), 3, &[]).await;
    lab.fill(&["s0", "s1"], 10).await;
    let sync = "[syncs.standby]\nfrom = \"s1\"\nto = \"s2\"\ntables = [\"app.*\"]";
    lab.configure(&["s0", "s1"], &format!("{KEYS}\nstandbys = {{ s1 = \"s2\" }}\n{sync}"));
    lab.suite.start_all().await;
    let hold = async |lab: &Shards, holds| {
        drop(lab.suite.run(Program::Otter, &[if holds { "pause" } else { "resume" }, "standby"]).await.success())
    };
    read_and_promote(&mut lab, hold).await;
}
