//! A key that moves keeps its order, however far the shard that gives it is behind. The notes are written here as otter
//! writes them, so that the test sets the pace.

use integration::Program;
use serde_json::{Value, json};

use super::{CLUSTER, Cluster, fold};

const SHARDS: [&str; 4] = ["a", "a/app_1", "b", "b/app_2"];
const MARKS: &str = "CREATE DATABASE _otter;
    CREATE TABLE _otter.marks (link VARBINARY(99), lane INT, version INT, epoch INT, counter BIGINT, next_offset BIGINT,
        batch BIGINT, origin VARBINARY(99), note BLOB);
    INSERT INTO _otter.marks (link, counter) VALUES ('reshard users', 0)";

impl Cluster {
    async fn housekeep(&self, shard: usize, note: &str, statement: &str) {
        let mark = format!("UPDATE _otter.marks SET counter = counter + 1, note = {note}");
        self.on(shard, &format!("BEGIN; {mark}; {statement}; COMMIT")).await;
    }

    async fn note(&self, shard: usize, kind: &str, job: u64) {
        let map = json!({"version": 2, "shards": SHARDS[2..]});
        let fields = json!({"job": job, "shard": SHARDS[shard], "map": map, "starts": [], "givers": SHARDS[..3]});
        self.housekeep(shard, &format!("CONCAT(x'0001', '{}')", json!({kind: fields})), "DO 0").await;
    }
}

#[tokio::test]
async fn a_taker_waits_at_its_grant_and_no_copy_or_clean_up_is_seen() {
    let mut cluster = Cluster::start().await;
    for server in [&cluster.a, &cluster.b] {
        server.sql(MARKS).await;
    }
    cluster.on(0, "INSERT INTO user VALUES (0, 0)").await;
    cluster.note(0, "Released", 1).await;
    cluster.note(0, "Cancelled", 1).await;
    cluster.on(0, "INSERT INTO user VALUES (3, 0); INSERT INTO kind VALUES (1)").await;
    cluster.settle(CLUSTER).await;

    cluster.suite.start_with(Program::Erosa, &["b", CLUSTER]).await;
    cluster.on(0, "UPDATE user SET n = 1").await;
    cluster.housekeep(2, "''", "INSERT INTO user VALUES (0, 1)").await;
    // As a standby gets it.
    cluster.on(3, "INSERT INTO user VALUES (3, 1)").await;
    for (shard, kind) in
        [(0, "Released"), (1, "Released"), (2, "Released"), (2, "Granted"), (3, "Granted"), (3, "Granted")]
    {
        cluster.note(shard, kind, 2).await;
    }
    cluster.on(2, "UPDATE user SET n = 2; INSERT INTO kind VALUES (2)").await;
    cluster.on(3, "UPDATE user SET n = 2; INSERT INTO kind VALUES (2)").await;
    cluster.housekeep(0, "''", "DELETE FROM user").await;
    cluster.on(1, "DROP TABLE user").await;
    cluster.awaits("wait for the release of a, a/app_1").await;
    cluster.suite.restart(Program::Erosa).await;

    let events = cluster.events(json!({"from": "earliest"})).await;
    let count = |table: &str| events.iter().filter(|event| event["table"] == table).count();
    assert_eq!((fold(&events), count("user"), count("kind")), ([(0, 2), (3, 2)].into(), 6, 2), "{events:?}");
    let snapshot = cluster.events(json!({"from": "latest", "snapshot": true})).await;
    assert_eq!(fold(&snapshot), fold(&events));
    let (status, _) =
        cluster.suite.broker.call(reqwest::Method::GET, "/v1/subscriptions/merge.users.a", Value::Null).await;
    assert_eq!(status, 404);
}
