//! The commands around a job, and the servers and transactions that it meets.

use integration::{Flavor, Server, until};
use mysql_async::prelude::Queryable;

use super::{
    Job, MODES, assert_like_model,
    clients::{Clients, table},
    in_both, reset, server,
};
use crate::{
    named_flavors,
    sources::{
        assert_mentions,
        replication::{catch_up, replica_of},
    },
};

const ALTER: &str = "MODIFY n BIGINT NOT NULL";
const WIDER: [&str; 2] = ["--alter", ALTER];

async fn assert_finishes(server: &Server, case: &str) {
    Job::on(server).ok("finish", &[]).await;
    server.sql(&format!("ALTER TABLE model.t {ALTER}")).await;
    assert_like_model(server, case).await;
}

#[tokio::test]
async fn an_operator_can_look_hold_cancel_and_switch() {
    for flavor in named_flavors() {
        let server = server(flavor).await;
        let job = Job::on(&server);
        reset(&server, &table(300)).await;
        let end = server.position().await;
        assert_mentions(
            &job.ok("run", &["--alter", ALTER, "--dry-run"]).await,
            &["`n` bigint", "300 rows", "disk needed"],
        );
        assert_eq!(server.position().await, end, "a dry run logs nothing");

        for mode in MODES {
            let (options, clients) = (["--alter", ALTER, "--mode", mode], Clients::start(&server, 300).await);
            let running = job.hold(&options).await;
            assert_mentions(&job.ok("status", &[]).await, &["ready", ALTER]);
            assert_mentions(&job.fails("finish", &[]).await, &["another otter"]);
            job.ok("cancel", &[]).await;
            running.exits_with(1).await;
            clients.stop().await;
            assert_like_model(&server, "after a cancel").await;
        }

        let running = job.hold(&WIDER).await;
        assert_mentions(&job.fails("run", &WIDER).await, &["another otter"]);
        drop(running);
        assert_mentions(&job.fails("run", &["--alter", "DROP n"]).await, &["another migration", ALTER]);
        assert_mentions(&job.fails("finish", &[]).await, &["has not switched"]);
        in_both(&server, "UPDATE t SET n = 5 WHERE id < 50; SET sql_log_bin = 0; DELETE FROM t WHERE id = 60").await;
        job.ok("switch", &[]).await;
        assert_mentions(&job.fails("cancel", &[]).await, &["switched already"]);
        assert_mentions(&job.ok("run", &WIDER).await, &["shop.t__otter_old"]);
        assert_eq!(
            server.sql("SELECT * FROM shop.t__otter_old ORDER BY id").await,
            server.sql("SELECT * FROM shop.t ORDER BY id").await
        );
        assert_finishes(&server, "a switch with no run").await;

        if flavor != Flavor::Mysql57 {
            instant(&server).await;
        }
        open_transactions(&server).await;
        doubts_beside_an_open_transaction(&server).await;
    }
}

async fn doubts_beside_an_open_transaction(server: &Server) {
    reset(server, &table(10)).await;
    let job = Job::on(server);
    let running = job.hold(&["--alter", "ADD half INT", "--set", "half=n DIV 2", "--mode", "double-write"]).await;
    let mut open = server.connect().await;
    open.query_drop("BEGIN; UPDATE shop.t SET n = 2 WHERE id = 1").await.unwrap();
    // One by one, or the server might scan so small a table and meet the open transaction.
    server.sql(&Vec::from_iter((2..8).map(|id| format!("UPDATE shop.t SET n = 4 WHERE id = {id}"))).join(";")).await;
    let doubts = "SELECT * FROM shop.t__otter_doubts";
    until("otter has looked at the committed writes", async || server.sql(doubts).await.is_empty()).await;
    drop((open, running));
    job.ok("cancel", &[]).await;
}

async fn instant(server: &Server) {
    let job = Job::on(server);
    for alter in ["ADD a INT DEFAULT 3", "ADD b INT"] {
        for _ in 0..2 {
            assert_mentions(&job.ok("run", &["--alter", alter]).await, &["instantly"]);
        }
        server.sql(&format!("ALTER TABLE model.t {alter}")).await;
        assert_like_model(server, alter).await;
    }
    let mut reader = server.connect().await;
    reader.query_drop("BEGIN; SELECT * FROM shop.t LIMIT 1").await.unwrap();
    job.start(&["--alter", "ADD c INT"]).logs(&["open transactions keep"]).await;
    reader.query_drop("ALTER TABLE shop.t ADD KEY (n)").await.unwrap();
    assert_mentions(&job.fails("run", &["--alter", "ADD c INT"]).await, &["was altered during"]);
    assert_mentions(&job.ok("run", &["--alter", "DROP a"]).await, &["__otter_old"]);
    job.ok("finish", &[]).await;
}

async fn open_transactions(server: &Server) {
    let job = Job::on(server);
    reset(server, &table(300)).await;
    let xa = |name: &str, id: u32| {
        let write = format!("UPDATE shop.t SET n = 9 WHERE id = {id}; UPDATE model.t SET n = 9 WHERE id = {id}");
        format!("XA START '{name}'; {write}; XA END '{name}'; XA PREPARE '{name}'")
    };
    // Its client is gone, and its rows are in the binlog before the job begins.
    server.sql(&xa("early", 280)).await;
    let mut long = server.connect().await;
    long.query_drop("BEGIN; UPDATE shop.t SET n = 8 WHERE id = 290; UPDATE model.t SET n = 8 WHERE id = 290")
        .await
        .unwrap();
    let (mut running, clients) = (job.start(&WIDER), Clients::start(server, 200).await);
    running.logs(&["open transactions keep"]).await;
    clients.stop().await;
    long.query_drop("COMMIT").await.unwrap();
    server.sql(&xa("late", 270)).await;
    server.sql("XA COMMIT 'early'").await;
    assert_eq!(job.status().await["step"], "switching");
    server.sql("XA COMMIT 'late'").await;
    running.exits_with(0).await;
    assert_finishes(server, "open transactions").await;
}

#[tokio::test]
async fn a_job_waits_for_a_replica_and_needs_no_super() {
    let flavor = Flavor::preferred();
    let primary = Server::start(flavor, flavor.gtid_options()).await;
    let replica = replica_of(&primary).await;
    reset(&primary, &table(300)).await;
    let grants =
        "CREATE USER dba; GRANT ALL ON shop.* TO dba; GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON _otter.* TO dba";
    primary.sql(grants).await;
    let job = Job { url: primary.url().replace("root", "dba"), ..Job::on(&primary) };
    assert_mentions(&job.fails("run", &WIDER).await, &["GRANT REPLICATION", "GRANT PROCESS"]);
    primary.sql("GRANT PROCESS ON *.* TO dba").await;
    assert_mentions(
        &job.fails("run", &["--alter", ALTER, "--mode", "double-write"]).await,
        &["log_bin_trust_function_creators"],
    );
    primary.sql("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO dba").await;
    primary.sql("CREATE TABLE model.hidden (t INT, FOREIGN KEY (t) REFERENCES shop.t (id))").await;
    assert_mentions(&job.fails("run", &WIDER).await, &["hidden points at shop.t"]);
    primary.sql("DROP TABLE model.hidden").await;
    catch_up(&replica, &primary).await;
    assert_mentions(&Job::on(&replica).fails("run", &WIDER).await, &["read-only"]);

    let noun = if flavor.is_mysql_8_or_later() { "REPLICA" } else { "SLAVE" };
    replica.sql(&format!("STOP {noun}")).await;
    let running = job.start(&["--alter", ALTER, "--replica", &replica.url()]);
    until("the job pauses", async || job.status().await["paused"].is_string()).await;
    assert_eq!(primary.value::<u64>("SELECT COUNT(*) FROM shop.t__otter_new").await, 0);
    replica.sql(&format!("START {noun}")).await;
    running.exits_with(0).await;
    assert_finishes(&primary, "throttled").await;
    catch_up(&replica, &primary).await;
    assert_like_model(&replica, "on the replica").await;
}
