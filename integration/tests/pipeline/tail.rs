//! `eromanga tail`.

use integration::{Background, Flavor, Program::Eromanga, Suite, TOPIC, json_lines, until};
use serde_json::Value;

use crate::{captured_shop, has_id, ids};

async fn tail_items(suite: &Suite, options: &[&str]) -> Vec<Value> {
    let arguments = [&["tail", TOPIC, "--tables", "shop.item"], options].concat();
    json_lines(&suite.run(Eromanga, &arguments).await.success())
}

#[tokio::test]
async fn options_choose_the_start_the_tables_the_count_and_the_format() {
    let (server, suite) = captured_shop(Flavor::preferred()).await;
    server.sql("USE shop; INSERT INTO item VALUES (1, 1); INSERT INTO probe VALUES (1); INSERT INTO item VALUES (2, 1), (3, 1)").await;

    let all = tail_items(&suite, &["--from", "earliest", "--count", "3"]).await;
    assert_eq!((all.len(), ids(&all)), (3, vec![1, 2, 3]));
    assert_eq!(tail_items(&suite, &["--from", "earliest", "--count", "2"]).await, all[..2]);
    assert_eq!(tail_items(&suite, &["--from", &all[2]["offset"].to_string(), "--count", "1"]).await, all[2..]);
    assert_eq!(tail_items(&suite, &["--from", "2000-01-01T00:00:00Z", "--count", "3"]).await, all);

    let maxwell = tail_items(&suite, &["--from", "earliest", "--count", "1", "--format", "maxwell"]).await;
    assert_eq!((&maxwell[0]["type"], &maxwell[0]["data"]["id"]), (&"insert".into(), &1.into()));
}

#[tokio::test]
async fn by_default_only_new_events_are_printed() {
    let (server, suite) = captured_shop(Flavor::preferred()).await;
    server.sql("INSERT INTO shop.item VALUES (1, 1)").await;
    tail_items(&suite, &["--from", "earliest", "--count", "1"]).await;

    let mut tail = Background::start(suite.command(Eromanga, &["tail", TOPIC]));
    until("tail follows the topic", async || {
        tail.process.assert_running();
        server.sql("INSERT INTO shop.probe VALUES (1)").await;
        !tail.events().is_empty()
    })
    .await;
    server.sql("INSERT INTO shop.item VALUES (2, 1)").await;
    assert_eq!(ids(&tail.events_through(has_id(2)).await), [2]);
}
