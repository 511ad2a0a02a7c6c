//! The stream has the cluster's tables under one database, and their DDL once.

use integration::Program;
use serde_json::json;

use super::{CLUSTER, Cluster};

#[tokio::test]
async fn rows_and_ddl_come_once_under_the_clusters_database() {
    let mut cluster = Cluster::start().await;
    for shard in 0..4 {
        let rows =
            format!("INSERT INTO user VALUES ({shard}, 0); INSERT INTO other VALUES (1); INSERT INTO kind VALUES (7)");
        cluster.on(shard, &format!("{rows}; ALTER TABLE kind ADD n INT")).await;
        cluster.settle(CLUSTER).await;
    }
    for shard in [1, 0, 2] {
        cluster.on(shard, "ALTER TABLE user ADD m INT; CREATE TABLE user_new (uid INT)").await;
        cluster.suite.restart(Program::Erosa).await;
        cluster.settle(CLUSTER).await;
    }
    // The first shard's new row must outlive the others' TRUNCATE, and the last shard's old one must not.
    cluster.on(0, "TRUNCATE user; INSERT INTO user VALUES (3, 0, 0)").await;
    cluster.on(1, "truncate table app_1.`user`").await;
    cluster.awaits("wait for b to run TRUNCATE TABLE app.user too").await;
    cluster.suite.restart(Program::Erosa).await;
    cluster.on(2, "INSERT INTO user VALUES (5, 0, 0); TRUNCATE user").await;

    let expected = [
        "insert app.user 0",
        "insert app.kind 7",
        "ddl app.kind",
        "insert app.user 1",
        "insert app.user 2",
        "ddl app.user",
        "ddl app.user_new",
        "insert app.user 5",
        "ddl app.user",
        "insert app.user 3",
    ];
    assert_eq!(cluster.story().await, expected);
    let events = cluster.events(json!({"from": "earliest"})).await;
    assert!(
        events.iter().all(|event| event["commit"] == true && !event["sql"].to_string().contains("app_1")),
        "{events:?}"
    );
    assert_eq!([&events[3]["origin"], &events[4]["origin"]], ["a", "b"]);
}

#[tokio::test]
async fn a_statement_that_one_shard_alone_runs_holds_it_until_a_skip() {
    let mut cluster = Cluster::start().await;
    cluster.on(2, "TRUNCATE visit").await;
    cluster.awaits("erosa skip users").await;
    cluster.suite.start_with(Program::Erosa, &["a", "b"]).await;
    cluster.suite.run(Program::Erosa, &["skip", CLUSTER]).await.success();
    cluster.suite.restart(Program::Erosa).await;
    cluster.on(2, "INSERT INTO visit VALUES (2)").await;
    assert_eq!(cluster.story().await, ["gap .", "insert app.visit 2"]);
}
