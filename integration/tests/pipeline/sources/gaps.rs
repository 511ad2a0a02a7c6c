//! Changes that cannot be read stop capture, and leaving them out is an operator's act that every reader learns of.

use integration::{Flavor, Pipeline, Program, SYNC, Server, TOPIC, until};

use super::{assert_mentions, erosa_fails, published, replication::purge, start_erosa};
use crate::{flavors, ids};

/// Leaves a new binlog that has the old one's last position too.
async fn reset(server: &Server) {
    let (old_end, second) = (server.position().await, server.value::<u64>("SELECT UNIX_TIMESTAMP()").await);
    // A file is told from another of its name by the second in which it was begun.
    until("the next second begins", async || server.value::<u64>("SELECT UNIX_TIMESTAMP()").await > second).await;
    let is_renamed = matches!(server.flavor(), Flavor::Mysql84 | Flavor::Mysql96);
    server.sql(if is_renamed { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" }).await;
    while server.position().await.file < old_end.file {
        server.sql("FLUSH BINARY LOGS").await;
    }
    while server.position().await <= old_end {
        server.sql("UPDATE shop.item SET n = n + 1").await;
    }
}

/// Takes the way on that a stopped erosa offers, up to a converged sync. `id` is a new row's.
async fn skip_and_recopy(pipeline: &mut Pipeline, id: u64) {
    let Pipeline { suite, source, target } = pipeline;
    assert_mentions(&suite.run(Program::Erosa, &["skip", TOPIC]).await.success(), &["left out"]);
    start_erosa(suite).await;
    source.sql(&format!("INSERT INTO shop.item (id) VALUES ({id})")).await;
    let events = published(suite, "shop.item", id).await;
    assert_eq!(events[events.len() - 2]["op"], "gap", "{events:?}");
    assert!(!ids(&events).contains(&(id - 1)), "{events:?}");

    until("the sync stops at the gap", async || {
        let status = suite.status(SYNC).await;
        status["state"] == "stopped" && status["fault"].to_string().contains("otter recopy")
    })
    .await;
    assert_eq!(target.value::<u64>(&format!("SELECT COUNT(*) FROM shop.item WHERE id = {id}")).await, 0);
    suite.run(Program::Otter, &["recopy", SYNC]).await.success();
    pipeline.assert_converges().await;
}

#[tokio::test]
async fn a_purged_or_reset_binlog_stops_capture_until_a_skip_and_a_recopy() {
    for flavor in flavors() {
        let mut pipeline = Pipeline::new(flavor, &[]).await;
        pipeline.source.sql("CREATE TABLE shop.item (id INT PRIMARY KEY, n INT DEFAULT 0)").await;
        pipeline.start().await;

        pipeline.suite.kill(Program::Erosa);
        assert_mentions(&pipeline.suite.run(Program::Erosa, &["skip", TOPIC]).await.stderr, &["nothing to skip"]);
        pipeline.source.sql("ALTER TABLE shop.item ADD note TEXT FIRST; INSERT INTO shop.item (id) VALUES (1)").await;
        purge(&pipeline.source).await;
        assert_mentions(&erosa_fails(&mut pipeline.suite, 1).await, &["purged", "erosa skip source"]);
        skip_and_recopy(&mut pipeline, 2).await;

        pipeline.suite.kill(Program::Erosa);
        pipeline.source.sql("INSERT INTO shop.item (id) VALUES (3)").await;
        reset(&pipeline.source).await;
        assert_mentions(&erosa_fails(&mut pipeline.suite, 1).await, &["reset", "erosa skip source"]);
        skip_and_recopy(&mut pipeline, 4).await;
    }
}
