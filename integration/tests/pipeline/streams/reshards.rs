//! A subscriber's folded stream equals the shards, across real reshards under writes and kills.

use std::time::Duration;

use integration::{Flavor, Program, Shards};
use serde_json::json;

use super::{CLUSTER, fold, rest};

#[tokio::test]
async fn a_subscriber_keeps_equal_to_the_shards_through_moves_and_a_doubling() {
    let mut lab = Shards::new(*Flavor::under_test().last().unwrap(), 2, &[]).await;
    lab.fill(&["s0", "s1"], 600).await;
    lab.configure(&["s0", "s1"], "tables = { user = 'uid' }");
    lab.start().await;
    let clients = lab.start_clients(Duration::ZERO).await;
    let broker = lab.suite.broker.clone();
    broker.subscribe("early", json!({"topic": CLUSTER, "snapshot": true})).await;
    let mut events = broker.consume_through("early", |event| event["op"] == "snapshot_end").await;

    for shards in ["s0,s1,s0/app_2", "s0,s1,s0/app_2,s1/app_3", "s1,s0/app_4"] {
        lab.reshard(&format!("run --to {shards}")).await.success();
        lab.suite.restart(Program::Erosa).await;
        clients.advance(30).await;
        lab.reshard("finish").await.success();
    }
    lab.reshard("seed --standbys s0/app_5,s1/app_6").await.success();
    lab.suite.start(Program::Otter).await;
    lab.reshard("run --double").await.success();
    broker.subscribe("late", json!({"topic": CLUSTER, "snapshot": true})).await;
    clients.advance(30).await;
    lab.reshard("finish").await.success();
    lab.stop_clients(clients).await;

    events.extend(rest(&lab.suite, CLUSTER, "early").await);
    assert_eq!(fold(&events), lab.rows);
    assert!(events.iter().all(|event| event["op"] != "ddl" && event["op"] != "gap"));
    let mut events = broker.consume_through("late", |event| event["op"] == "snapshot_end").await;
    events.extend(rest(&lab.suite, CLUSTER, "late").await);
    assert_eq!(fold(&events), lab.rows);
}
