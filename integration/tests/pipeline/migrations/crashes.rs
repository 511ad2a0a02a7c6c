//! A crash at every named point, and a lost reply to the rename, while clients write.

use integration::{Flavor, Proxy, Server};

use super::{
    Job, MODES, assert_like_model,
    clients::{Clients, table},
    reset, server,
};
use crate::{flavors, named_flavors};

const ROWS: usize = 12_000;
const ALTER: &str = "MODIFY n BIGINT NOT NULL, ADD initial CHAR(1)";
/// A trigger that fired twice, or not at all, would leave another count than the twin's.
const COUNTING: &str = "CREATE TABLE tally (client INT PRIMARY KEY, n INT); INSERT INTO tally VALUES (0, 0), (1, 0), (2, 0);
    CREATE TRIGGER first AFTER UPDATE ON t FOR EACH ROW UPDATE tally SET n = n + LENGTH('it''s') WHERE client = NEW.id % 3;
    CREATE TRIGGER second AFTER UPDATE ON t FOR EACH ROW UPDATE tally SET n = n * 3 % 1000003 WHERE client = NEW.id % 3";

async fn assert_migrated(server: &Server, case: &str) {
    let fill =
        "UPDATE model.t SET initial = LEFT(name, 1); UPDATE model.tally t JOIN kept USING (client) SET t.n = kept.n";
    server
        .sql(&format!("USE model; CREATE TEMPORARY TABLE kept SELECT * FROM tally; ALTER TABLE t {ALTER}; {fill}"))
        .await;
    assert_like_model(server, case).await;
}

#[tokio::test]
async fn a_job_goes_on_after_a_crash_at_each_point() {
    for flavor in named_flavors() {
        let server = server(flavor).await;
        for mode in MODES {
            reset(&server, &format!("{}; {COUNTING}", table(ROWS))).await;
            let (job, clients) = (Job::on(&server), Clients::start(&server, ROWS).await);
            let options = ["--alter", ALTER, "--set", "initial=LEFT(name, 1)", "--mode", mode];
            let crash_at = async |points: &[&str]| {
                for point in points {
                    job.crash_at(point, "run", &options).await;
                    clients.advance().await;
                }
            };
            crash_at(&["preparing", "table-made", "prepared", "copying", "chunk-copied"]).await;
            let copied = job.status().await["progress"]["rows"].as_u64();
            crash_at(&["chunk-copied"]).await;
            assert!(job.status().await["progress"]["rows"].as_u64() > copied, "the copy keeps its progress");
            crash_at(&["verifying", "chunk-verified", "indexed", "switching", "locked", "drained"]).await;
            let has_sentry = matches!(flavor, Flavor::Mysql57 | Flavor::Mariadb);
            if has_sentry {
                crash_at(&["rename-queued"]).await;
            }
            // Either leaves the tables switched.
            crash_at(&[if has_sentry && mode == "chase" { "sentry-dropped" } else { "renamed" }]).await;
            crash_at(&["tidying", "trigger-restored", "switched"]).await;
            job.ok("run", &options).await;
            clients.stop().await;
            job.crash_at("triggers-dropped", "finish", &[]).await;
            job.crash_at("old-dropped", "finish", &[]).await;
            job.ok("finish", &[]).await;
            assert_migrated(&server, mode).await;
        }
    }
}

#[tokio::test]
async fn a_lost_reply_to_the_rename_is_settled_by_looking() {
    for flavor in flavors() {
        let server = server(flavor).await;
        reset(&server, &format!("{}; {COUNTING}", table(500))).await;
        let (proxy, clients) = (Proxy::to(server.address()).await, Clients::start(&server, 500).await);
        let job = Job { url: proxy.url(), ..Job::on(&server) };
        let dropped = proxy.drop_reply_to("TO `shop`.`t`");
        tokio::join!(dropped, job.ok("run", &["--alter", ALTER, "--set", "initial=LEFT(name, 1)"]));
        clients.stop().await;
        job.ok("finish", &[]).await;
        assert_migrated(&server, "a lost reply").await;

        reset(&server, &table(500)).await;
        let options = ["--alter", ALTER, "--mode", "double-write"];
        job.crash_at("switching", "run", &options).await;
        job.crash_at("triggers-dropped", "cancel", &[]).await;
        super::in_both(&server, "UPDATE t SET n = 7 WHERE id < 9; DELETE FROM t WHERE id = 20").await;
        job.ok("run", &options).await;
        job.ok("finish", &[]).await;
        server.sql(&format!("ALTER TABLE model.t {ALTER}")).await;
        assert_like_model(&server, "a run after half a cancel").await;
    }
}
