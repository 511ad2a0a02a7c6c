//! `--to`.

use integration::{Server, until};
use mysql_async::{Error, prelude::Queryable};

use super::{
    Job, assert_same,
    clients::{Clients, table},
    contents, in_both, reset, server,
};
use crate::{flavors, sources::assert_mentions};

const ROWS: usize = 3_000;

#[tokio::test]
async fn a_table_moves_to_another_server_or_database() {
    for flavor in flavors() {
        let (source, target) = tokio::join!(server(flavor), server(flavor));
        by_chase(&source, &target).await;
        to_another_database(&source).await;
        by_double_write(&source, &target).await;
    }
}

async fn by_chase(source: &Server, target: &Server) {
    reset(source, &table(ROWS)).await;
    let (job, url, alter) = (Job::on(source), target.url(), "CHANGE n amount BIGINT NOT NULL, ADD initial CHAR(1)");
    let (options, clients) =
        (["--to", &url, "--alter", alter, "--set", "initial=LEFT(name, 1)"], Clients::start(source, ROWS).await);
    for point in ["table-made", "chunk-copied", "drained"] {
        job.crash_at(point, "run", &options).await;
        clients.advance().await;
    }
    clients.stop().await;
    let mut stale = source.connect().await;
    stale.query_drop("BEGIN; SELECT * FROM model.t LIMIT 1").await.unwrap();
    job.crash_at("renamed", "run", &options).await;
    for write in ["INSERT INTO shop.t VALUES (-1, 0, '')", "UPDATE shop.t SET n = n + 1", "DELETE FROM shop.t"] {
        let refusal = stale.query_drop(write).await;
        assert!(matches!(&refusal, Err(Error::Server(error)) if error.state == "45000"), "{write}: {refusal:?}");
    }
    drop(stale);
    job.ok("run", &options).await;
    target.sql("UPDATE shop.t SET name = 'kelp' WHERE id > 2900").await;
    job.ok("finish", &[]).await;
    let model = format!(
        "USE model; ALTER TABLE t {alter}; UPDATE t SET name = 'kelp' WHERE id > 2900; UPDATE t SET initial = LEFT(name, 1)"
    );
    source.sql(&model).await;
    assert_same(&contents(target, "shop").await, &contents(source, "model").await, "a move");
    assert!(source.sql("SHOW TABLES FROM shop").await.is_empty());
}

async fn to_another_database(server: &Server) {
    let columns = "id INT AUTO_INCREMENT PRIMARY KEY, at TIMESTAMP(2) NULL, f FLOAT, doc JSON, b BLOB, g POINT, twice INT AS (f * 2)";
    let rows =
        "(1, '2020-01-01', 1.0000001, '{\"a\": [1.5]}', x'00ff27', POINT(1, 2)), (9, NULL, NULL, NULL, NULL, NULL)";
    reset(
        server,
        &format!(
            "CREATE TABLE t ({columns}); INSERT INTO t (id, at, f, doc, b, g) VALUES {rows}; DELETE FROM t WHERE id = 9"
        ),
    )
    .await;
    let job = Job::on(server);
    assert_mentions(&job.fails("run", &["--to", &server.url()]).await, &["the table itself"]);
    assert_mentions(&job.fails("run", &["--to", &format!("{}/model", server.url())]).await, &["model.t already"]);
    job.ok("run", &["--to", &format!("{}/archive", server.url())]).await;
    job.ok("finish", &[]).await;
    assert_same(&contents(server, "archive").await, &contents(server, "model").await, "to another database");
}

async fn by_double_write(source: &Server, target: &Server) {
    reset(source, &table(ROWS)).await;
    // The application began before otter did.
    reset(target, &format!("{}; UPDATE t SET n = 4 WHERE id = 2; INSERT INTO t VALUES (-5, 0, 'gone')", table(10)))
        .await;
    let (job, url) = (Job::on(source), target.url());
    let running = job.hold(&["--to", &url, "--mode", "double-write", "--grace", "200ms"]).await;
    assert_eq!(job.status().await["repaired_rows"], 2);

    in_both(
        source,
        "UPDATE t SET n = 1 WHERE id = 100; DELETE FROM t WHERE id = 101; INSERT INTO t VALUES (-1, 0, 'missed')",
    )
    .await;
    until("the missed writes are repaired", async || job.status().await["repaired_rows"] == 5).await;
    job.ok("switch", &[]).await;
    assert_mentions(&running.exits_with(0).await, &["missed writes to", "it is safe to switch"]);
    in_both(source, "INSERT INTO t VALUES (-2, 0, 'late')").await;
    assert_mentions(&job.fails("finish", &[]).await, &["(id = -2)", "--force"]);
    target.sql("INSERT INTO shop.t VALUES (-2, 0, 'late')").await;
    assert_mentions(&job.ok("finish", &[]).await, &["shop.t__otter_replaced"]);
    let replaced = target.sql("SELECT id, n FROM shop.t__otter_replaced ORDER BY id").await;
    assert_eq!(replaced, [["100", "0"], ["101", "0"]]);
    target.sql("DROP TABLE shop.t__otter_replaced").await;
    assert_same(&contents(target, "shop").await, &contents(source, "model").await, "a double write");

    // The application leaves the old table too early, and while no otter is watching.
    reset(source, &table(5)).await;
    reset(target, "DO 0").await;
    drop(job.hold(&["--to", &url, "--mode", "double-write", "--grace", "100ms"]).await);
    target.sql("UPDATE shop.t SET n = 7 WHERE id = 1; DELETE FROM shop.t WHERE id = 2; INSERT INTO shop.t VALUES (9, 0, '')").await;
    let moved_on = contents(target, "shop").await;
    job.ok("switch", &["--grace", "100ms"]).await;
    assert_same(&contents(target, "shop").await, &moved_on, "writes to the new table alone");
    job.ok("finish", &[]).await;

    reset(source, "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    job.ok("run", &["--to", &format!("{url}/emptied")]).await;
    target.sql("TRUNCATE emptied.t").await;
    assert_mentions(&job.fails("finish", &[]).await, &["the new table is empty"]);
    job.ok("finish", &["--force"]).await;

    reset(source, &table(5)).await;
    drop(job.hold(&["--to", &format!("{url}/lost")]).await);
    target.kill();
    job.ok("cancel", &[]).await;
    super::assert_like_model(source, "a cancel without the other server").await;
}
