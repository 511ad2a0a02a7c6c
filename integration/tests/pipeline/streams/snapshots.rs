//! A cluster's snapshot has each shard's own rows once.

use integration::{Load, Program, inserts};
use serde_json::json;

use super::{CLUSTER, Cluster, fold, rest};

const ROWS: usize = 6000;

#[tokio::test]
async fn a_snapshot_under_writes_and_kills_folds_to_the_shards() {
    let mut cluster = Cluster::start().await;
    for shard in 0..3 {
        // Each also has rows that it does not own, as after a reshard that is not finished.
        let visits =
            format!("INSERT INTO visit VALUES ({shard}), ({shard}), ({shard} + 1); INSERT INTO kind VALUES (7)");
        cluster
            .on(shard, &format!("{}; {visits}", inserts("user", ROWS, &format!("n, IF(n % 3 = {shard}, 0, -1)"))))
            .await;
    }
    cluster.settle(CLUSTER).await;
    let write = |database: &'static str, shard: usize| {
        move |rng: &mut fastrand::Rng| {
            let uid = 3 * rng.usize(..ROWS / 3) + shard;
            format!(
                "UPDATE {database}.user SET n = n + 1 WHERE uid = {uid}; INSERT INTO {database}.visit VALUES ({uid})"
            )
        }
    };
    let loads =
        [Load::start(&cluster.a, 1, write("app_1", 1)).await, Load::start(&cluster.b, 2, write("app", 2)).await];
    let broker = cluster.suite.broker.clone();
    broker.subscribe("reader", json!({"topic": CLUSTER, "from": "latest", "snapshot": true})).await;
    let mut events = broker.consume_through("reader", |event| event["op"] == "snapshot").await;
    cluster.suite.restart(Program::Erosa).await;
    if !events.iter().any(|event| event["op"] == "snapshot_end") {
        events.extend(broker.consume_through("reader", |event| event["op"] == "snapshot_end").await);
    }
    for load in loads {
        load.stop().await;
    }
    events.extend(rest(&cluster.suite, CLUSTER, "reader").await);

    let (rows, owned) = (fold(&events), "SELECT SUM(n) FROM {}.user WHERE n >= 0");
    let sum = cluster.a.value::<i64>(&owned.replace("{}", "app_1")).await
        + cluster.b.value::<i64>(&owned.replace("{}", "app")).await;
    assert_eq!((rows.len(), rows.values().sum()), (ROWS, sum));
    let rows_of = |table: &str| {
        let newest = events.iter().rev().filter(|event| event["table"] == table);
        newest
            .take_while(|event| event["op"] != "snapshot_table_begin")
            .filter(|event| event["after"].is_object())
            .count()
    };
    assert_eq!([rows_of("kind"), rows_of("visit")], [1, 6 + sum as usize]);
}
