//! Pull subscriptions over HTTP.

use integration::{DATABASE, Flavor, Program, Suite, TOPIC, inserts};
use serde_json::{Value, json};

use crate::{captured_shop, flavors, has_id, ids, shop};

#[tokio::test]
async fn an_event_names_its_row_and_its_transaction() {
    for flavor in flavors() {
        let server = shop(flavor, flavor.gtid_options()).await;
        let suite = Suite::capturing(&server, DATABASE).await;
        suite.subscribe("s", "shop.item").await;
        server.sql("INSERT INTO shop.item VALUES (7, 9.5); UPDATE shop.item SET price = 8").await;
        let gtid = if flavor.is_mariadb() {
            "SELECT @@gtid_binlog_pos"
        } else {
            "SELECT CONCAT(@@server_uuid, ':', SUBSTRING_INDEX(@@GLOBAL.gtid_executed, '-', -1))"
        };

        let events = suite.broker.consume_through("s", |event| event["op"] == "update").await;
        let [insert, update] = &events[..] else { panic!("{events:?}") };
        let expected = json!({
            "offset": update["offset"], "op": "update", "db": "shop", "table": "item", "key": {"id": 7},
            "before": {"id": 7, "price": "9.50"}, "after": {"id": 7, "price": "8.00"},
            "ts": update["ts"], "origin": TOPIC, "txn": server.value::<String>(gtid).await, "commit": true,
        });
        assert_eq!(*update, expected);
        assert!(insert["offset"].as_u64().unwrap() < update["offset"].as_u64().unwrap());
        assert!(update["ts"].as_str().unwrap().ends_with('Z'));
    }
}

#[tokio::test]
async fn events_come_again_after_a_restart_until_they_are_acknowledged() {
    let (server, mut suite) = captured_shop(Flavor::preferred()).await;
    let broker = suite.broker.clone();
    suite.subscribe("s", "shop.item").await;
    server.sql(&inserts("shop.item", 10, "n, 1")).await;

    let acknowledged = broker.next_page("s", 4).await;
    assert_eq!(ids(&acknowledged.events), [0, 1, 2, 3]);
    broker.ack("s", &acknowledged).await;
    let pending = broker.next_page("s", 4).await;
    assert_eq!(ids(&pending.events), [4, 5, 6, 7]);

    assert!(suite.terminate(Program::Eromanga).await.success());
    suite.start(Program::Eromanga).await;
    // Subscribing again leaves the cursor where it is.
    suite.subscribe("s", "shop.item").await;
    assert_eq!(broker.next_page("s", 4).await.events, pending.events);

    suite.restart(Program::Eromanga).await;
    assert_eq!(ids(&broker.consume_through("s", has_id(9)).await), [4, 5, 6, 7, 8, 9]);
    let idle = broker.pull("s", 4).await;
    assert_eq!((idle.events, idle.ack), (vec![], Value::Null));
}

#[tokio::test]
async fn commit_is_true_on_the_last_event_that_a_filtered_subscriber_gets() {
    let (server, suite) = captured_shop(Flavor::preferred()).await;
    suite.subscribe("s", "shop.item").await;
    // Enough unwanted rows follow the last wanted one to end the transaction in a later batch.
    let long_tail = inserts("shop.note", 10_000, "RPAD('', 1000, SHA2(n, 256))");
    let transactions = format!(
        "USE shop; CREATE TABLE note (body TEXT);
         BEGIN; INSERT INTO item VALUES (1, 1), (2, 1); INSERT INTO note VALUES ('a'); COMMIT;
         BEGIN; INSERT INTO item VALUES (3, 1); {long_tail}; COMMIT;
         BEGIN; INSERT INTO item VALUES (4, 1); {long_tail}; INSERT INTO item VALUES (5, 1); COMMIT"
    );
    server.sql(&transactions).await;

    let mut events = suite.broker.consume_through("s", has_id(5)).await;
    assert_eq!((events.len(), ids(&events)), (5, vec![1, 2, 3, 4, 5]));
    events.retain(|event| event["commit"] == true);
    assert_eq!(ids(&events), [2, 3, 5]);
}

#[tokio::test]
async fn a_snapshot_goes_only_to_the_subscription_that_asked() {
    let (server, suite) = captured_shop(Flavor::preferred()).await;
    suite.subscribe("changes", "shop.item").await;
    server.sql("INSERT INTO shop.item VALUES (1, 1)").await;
    suite.broker.consume_through("changes", has_id(1)).await;

    let settings = json!({"topic": TOPIC, "from": "latest", "tables": ["shop.item"], "snapshot": true});
    suite.broker.subscribe("everything", settings).await;
    suite.broker.consume_through("everything", |event| event["op"] == "snapshot").await;
    server.sql("INSERT INTO shop.item VALUES (2, 1)").await;
    for name in ["changes", "everything"] {
        assert_eq!(ids(&suite.broker.consume_through(name, has_id(2)).await), [2], "{name}");
    }
}

#[tokio::test]
async fn a_topic_that_the_configuration_lacks_is_not_found() {
    let mut suite = Suite::new("");
    suite.start(Program::Eromanga).await;
    assert_eq!(suite.broker.try_subscribe("s", json!({"topic": "absent"})).await, 404);
}
