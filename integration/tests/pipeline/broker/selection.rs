//! Filters, snapshots and the schema.

use std::collections::BTreeMap;

use integration::{Flavor, Program::Eromanga, Server, Suite, TOPIC, inserts, json_lines};
use reqwest::Method;
use serde_json::{Value, json};

use super::{assert_says, await_capture, backends, capturing, subscribe};
use crate::{ids, shop};

async fn drain(suite: &Suite, name: &str) -> Vec<Value> {
    await_capture(suite).await;
    let mut events = Vec::new();
    loop {
        let page = suite.broker.pull_with(name, "max=100000").await;
        suite.broker.ack(name, &page).await;
        if page.events.is_empty() {
            return events;
        }
        events.extend(page.events);
    }
}

fn ends_snapshot(event: &Value) -> bool {
    event["op"] == "snapshot_end"
}

#[tokio::test]
async fn each_subscription_gets_its_own_selection() {
    let server = shop(Flavor::preferred(), &[]).await;
    for backend in backends() {
        let tables = "DROP TABLE IF EXISTS shop.user, shop.busy; CREATE TABLE shop.busy (id INT PRIMARY KEY, a INT, b INT);
            CREATE TABLE shop.user (name VARCHAR(9), id BIGINT UNSIGNED PRIMARY KEY, mood ENUM('up', 'down'), Cash DECIMAL(5,2) NOT NULL)";
        server.sql(tables).await;
        let suite = capturing(backend, "", &server).await;
        the_schema_is_typed(&suite).await;
        filters_pick_operations_and_columns(&suite, &server).await;
        a_snapshot_is_whole_whatever_the_filters_leave_out(&suite, &server).await;
    }
}

async fn the_schema_is_typed(suite: &Suite) {
    let tables = json_lines(&suite.run(Eromanga, &["schema", TOPIC, "--tables", "shop.u*"]).await.success());
    let [user] = &tables[..] else { panic!("{tables:?}") };
    assert_eq!(
        (&user["table"], &user["key"], &user["columns"][2]["labels"]),
        (&json!("user"), &json!(["id"]), &json!(["up", "down"]))
    );
    let cash = json!({
        "name": "Cash", "type": "decimal(5,2)", "kind": "decimal", "json": "string", "precision": 5, "scale": 2,
        "nullable": false, "generated": false,
    });
    assert_eq!(user["columns"][3], cash);

    let misspelt = json!({"topic": TOPIC, "columns": {"shop.user": ["cahs"]}});
    let (status, refusal) = suite.broker.call(Method::PUT, "/v1/subscriptions/s", misspelt).await;
    assert_eq!(status, 400);
    assert_says(&refusal, "no column `cahs`");
}

async fn filters_pick_operations_and_columns(suite: &Suite, server: &Server) {
    subscribe(suite, "cash", json!({"columns": {"shop.user": ["cash"]}, "ops": ["update", "delete"]})).await;
    subscribe(suite, "ddl", json!({"ops": ["ddl"]})).await;
    subscribe(suite, "maxwell", json!({"columns": {"shop.*": ["mood"]}, "ops": ["insert"], "format": "maxwell"})).await;
    server
        .sql(
            "USE shop; INSERT INTO user VALUES ('a', 1, 'up', 1);
            BEGIN; UPDATE user SET cash = 2; UPDATE user SET name = 'b'; COMMIT;
            UPDATE user SET mood = 'down'; UPDATE user SET id = 2;
            ALTER TABLE user ADD age INT FIRST; DELETE FROM user",
        )
        .await;

    let brief = |event: &Value| json!([event["op"], event["before"], event["after"], event["commit"]]);
    let expected = json!([
        ["update", {"id": 1, "Cash": "1.00"}, {"id": 1, "Cash": "2.00"}, true],
        ["update", {"id": 1, "Cash": "2.00"}, {"id": 2, "Cash": "2.00"}, true],
        ["delete", {"id": 2, "Cash": "2.00"}, null, true],
    ]);
    assert_eq!(drain(suite, "cash").await.iter().map(brief).collect::<Value>(), expected);
    assert_eq!(drain(suite, "ddl").await.iter().map(|event| event["op"].clone()).collect::<Value>(), json!(["ddl"]));
    assert_eq!(drain(suite, "maxwell").await[0]["data"], json!({"id": 1, "mood": "up"}));
}

/// A row that changes while it is read comes only as that change.
async fn a_snapshot_is_whole_whatever_the_filters_leave_out(suite: &Suite, server: &Server) {
    server.sql(&inserts("shop.busy", 300, "n, n, 0")).await;
    let settings = json!({
        "from": "latest", "tables": ["shop.busy"], "columns": {"shop.busy": ["a"]}, "ops": ["delete"], "snapshot": true,
    });
    let read = async {
        subscribe(suite, "copy", settings).await;
        suite.broker.consume_through("copy", ends_snapshot).await
    };
    let mut connection = server.connect().await;
    let write = async {
        loop {
            mysql_async::prelude::Queryable::query_drop(
                &mut connection,
                "UPDATE shop.busy SET b = b + 1 WHERE id < 50",
            )
            .await
            .unwrap();
        }
    };
    let events = tokio::select! { biased; () = write => unreachable!(), events = read => events };
    let copy: BTreeMap<_, _> =
        events.iter().filter_map(|event| Some((event["after"]["id"].as_u64()?, event["after"].clone()))).collect();
    assert_eq!(copy, (0..300).map(|id| (id, json!({"id": id, "a": id}))).collect());
    server.sql("UPDATE shop.busy SET b = -1").await;
    assert_eq!(drain(suite, "copy").await, [] as [Value; 0]);
    assert_eq!(suite.broker.status("copy").await["snapshotting"], false);

    // A seek past a part of a snapshot must not leave an end that claims it whole.
    suite.run(Eromanga, &["subscription", "snapshot", "copy"]).await.success();
    suite.broker.next_page("copy", 5).await;
    suite.broker.steer("copy", "seek", json!({"to": "latest"})).await;
    let events = suite.broker.consume_through("copy", ends_snapshot).await;
    assert_eq!(ids(&events), super::range(0..300));
    suite.broker.steer("copy", "seek", json!({"to": events[100]["offset"]})).await;
    assert_eq!(ids(&suite.broker.consume_through("copy", ends_snapshot).await), super::range(0..300));
}
