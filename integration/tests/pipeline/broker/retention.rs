//! What is deleted, what is not, and what happens when there is no room.

use std::{fs, process::Command};

use cdc_link::{Frame, FromConsumer, Report, ToConsumer};
use integration::{
    Backend, Flavor, Nats, Process,
    Program::{Eromanga, Erosa},
    Publisher, Suite, TOPIC, config, inserts, link_client, until,
};
use reqwest::Method;
use serde_json::{Value, json};

use super::{assert_says, await_capture, backends, capturing, holding, range, subscribe, try_ack, try_pull};
use crate::{has_id, ids, shop};

const SMALL: &str = "retention_size = \"1MB\"";
/// About 2 MB.
const ROWS: u64 = 10_000;

async fn topic(suite: &Suite) -> Value {
    suite.broker.get(&format!("/v1/topics/{TOPIC}")).await
}

async fn await_blame(suite: &Suite, name: &str) {
    until(&format!("`{name}` is blamed"), async || topic(suite).await["held_by"] == name).await;
    assert_says(&topic(suite).await["fault"], &format!("eromanga subscription delete {name}"));
}

/// `rows` must be more than the broker has room for.
async fn assert_holds_back_and_loses_nothing(suite: &Suite, rows: u64) {
    let mut publisher = Publisher::connect(suite.broker.url()).await;
    subscribe(suite, "abandoned", json!({})).await;
    subscribe(suite, "slow", json!({})).await;
    let operate = async {
        await_blame(suite, "abandoned").await;
        let first = suite.broker.next_page("slow", 10).await;
        suite.broker.ack("slow", &first).await;
        assert_eq!(suite.broker.call(Method::DELETE, "/v1/subscriptions/abandoned", Value::Null).await.0, 204);
        await_blame(suite, "slow").await;
        assert_eq!(topic(suite).await["start"], 0);
        assert_eq!(ids(&suite.broker.consume_through("slow", has_id(rows - 1)).await), range(10..rows));
    };
    tokio::join!(operate, publisher.insert(rows));
    let topic = topic(suite).await;
    assert!(topic["start"] != 0 && topic["fault"].is_null(), "{topic}");
}

#[tokio::test]
async fn at_the_size_limit_capture_waits_for_the_subscription_that_is_named() {
    for backend in backends() {
        assert_holds_back_and_loses_nothing(&super::serving(backend, SMALL).await, ROWS).await;
    }
}

#[tokio::test]
async fn a_full_jetstream_holds_capture_back_and_still_takes_acknowledgements() {
    for (nodes, megabytes, rows) in [(1, 7, 2 * ROWS), (3, 12, 5 * ROWS)] {
        let nats = Nats::start(nodes, &format!("jetstream {{ max_file_store: {megabytes}MB }}"));
        assert_holds_back_and_loses_nothing(&super::serving(Backend::Embedded, &nats.key()).await, rows).await;
    }
}

#[tokio::test]
async fn rows_of_many_messages_get_through_a_jetstream_that_fills_again_and_again() {
    let nats = Nats::start(1, "jetstream { max_file_store: 12MB }");
    let (mut suite, mut publisher) = holding(Backend::Embedded, &nats.key(), 1).await;
    subscribe(&suite, "s", json!({})).await;
    let publish_up_to = async |publisher: &mut Publisher, end| {
        publisher.width = 3 << 20;
        while publisher.next_id < end {
            publisher.insert(1).await;
        }
    };
    // The third row is cut short, and what is left of it belongs to no later writer.
    tokio::select! { () = publish_up_to(&mut publisher, 4) => panic!("all fit"), () = await_blame(&suite, "s") => {} }
    suite.restart(Eromanga).await;
    let mut publisher = Publisher::connect(suite.broker.url()).await;
    let (events, ()) = tokio::join!(suite.broker.consume_through("s", has_id(6)), publish_up_to(&mut publisher, 7));
    assert_eq!(ids(&events), range(0..7));
}

#[tokio::test]
async fn a_snapshot_that_is_lost_with_the_topics_end_is_taken_again() {
    let server = shop(Flavor::preferred(), &[]).await;
    server.sql(&inserts("shop.item", 10, "n, 1")).await;
    let mut suite = capturing(Backend::Embedded, "", &server).await;
    let path = suite.data_folder().join(format!("topics/{TOPIC}/00000000000000000000.log"));
    let before = fs::metadata(&path).unwrap().len();
    subscribe(&suite, "s", json!({"snapshot": true})).await;
    // Snapshots take turns, so the first has ended before two later ones have.
    for name in ["second", "third"] {
        subscribe(&suite, name, json!({"snapshot": true})).await;
        let mut stream = suite.broker.stream(&format!("/v1/subscriptions/{name}/stream"), None).await;
        while stream.next().await.unwrap()["op"] != "snapshot_end" {}
    }
    suite.kill(Eromanga);
    fs::File::options().write(true).open(&path).unwrap().set_len(before).unwrap();
    suite.start(Eromanga).await;
    assert_eq!(ids(&suite.broker.consume_through("s", |event| event["op"] == "snapshot_end").await), range(0..10));
}

#[tokio::test]
#[ignore = "it mounts a small disk, which needs user namespaces; `make test-all` runs it"]
async fn a_full_disk_holds_capture_back_and_still_takes_acknowledgements() {
    let suite = Suite::on(Backend::Embedded, &config::topic_alone());
    fs::create_dir(suite.data_folder()).unwrap();
    let mut command = Command::new("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        r#"mount -t tmpfs -o size=7m none data && exec "$0" serve"#,
    ]);
    command.arg(Eromanga.command(&[]).get_program()).current_dir(suite.config_path().parent().unwrap());
    let _broker = Process::spawn(&mut command, &suite.config_path().with_file_name("eromanga.log"));
    assert_holds_back_and_loses_nothing(&suite, 4 * ROWS).await;
}

#[tokio::test]
async fn a_transaction_larger_than_the_limit_gets_through() {
    for backend in backends() {
        let (suite, mut publisher) = holding(backend, SMALL, 1).await;
        // Like otter, it acknowledges nothing before the commit.
        subscribe(&suite, "s", json!({"from": "latest"})).await;
        publisher.insert_at_once(ROWS).await;
        assert_eq!(ids(&suite.broker.consume_through("s", has_id(ROWS)).await), range(1..ROWS + 1));
    }
}

#[tokio::test]
async fn a_cursor_that_may_expire_gets_410_and_a_way_on() {
    for backend in backends() {
        let (mut suite, mut publisher) = holding(backend, SMALL, 1).await;
        subscribe(&suite, "s", json!({"may_expire": true})).await;
        let page = suite.broker.next_page("s", 1).await;
        publisher.insert(ROWS).await;
        suite.restart(Eromanga).await;
        assert_eq!(Publisher::connect(suite.broker.url()).await.next_id, ROWS + 1);

        let (status, refusal) = try_pull(&suite, "s").await;
        assert_eq!(status, 410);
        assert_says(&refusal, "has expired");
        assert_says(&suite.broker.status("s").await["fault"], "has expired");
        let time = page.events[0]["ts"].as_str().unwrap();
        for path in [
            "subscriptions/s/stream".to_owned(),
            format!("topics/{TOPIC}/events?from=0"),
            format!("topics/{TOPIC}/events?from={time}"),
        ] {
            assert_eq!(suite.broker.call(Method::GET, &format!("/v1/{path}"), Value::Null).await.0, 410, "{path}");
        }

        subscribe(&suite, "s", json!({})).await;
        suite.broker.steer("s", "seek", json!({"to": "earliest"})).await;
        let start = topic(&suite).await["start"].as_u64().unwrap();
        assert_eq!(ids(&suite.broker.consume_through("s", has_id(ROWS)).await), range(start..ROWS + 1));
    }
}

#[tokio::test]
async fn age_deletes_only_what_is_acknowledged_and_not_held() {
    for backend in backends() {
        let (mut suite, mut publisher) = holding(backend, "retention_age = \"1s\"", 5).await;
        let mut link = link_client(suite.broker.url()).consume("otter.test").await.unwrap();
        link.send(&FromConsumer::Start(None));
        let start = loop {
            if let Frame::Message(ToConsumer::Started(start)) = link.receive().await.unwrap() {
                break start;
            }
        };
        until("the first rows expire", async || topic(&suite).await["start"] == 5).await;
        publisher.insert(5).await;
        let Frame::Batch(batch) = link.receive().await.unwrap() else { panic!("a batch follows") };
        link.send(&FromConsumer::Progress(Some(batch.header().end()), Report::Following));
        until("the link has acknowledged", async || suite.broker.status("otter.test").await["acknowledged"] == 10)
            .await;
        subscribe(&suite, "s", json!({"from": "latest"})).await;
        publisher.insert(5).await;

        suite.restart(Eromanga).await;
        // No position tells that a sweep has left something alone.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        assert_eq!(topic(&suite).await["start"], start.offset);
        let link = link_client(suite.broker.url()).consume("otter.test").await.unwrap();
        let end = cdc_change::Cursor { offset: 15, batch: 0 };
        link.send(&FromConsumer::Progress(Some(end), Report::Following));
        link.send(&FromConsumer::Hold(end));
        assert_eq!(ids(&suite.broker.consume_through("s", has_id(14)).await), range(10..15));
        until("all has expired", async || topic(&suite).await["bytes"] == 0).await;
    }
}

#[tokio::test]
async fn erosa_and_its_snapshot_go_on_through_a_topic_that_is_smaller_than_the_table() {
    let server = shop(Flavor::preferred(), &[]).await;
    let rows = inserts("shop.wide", 4000, "n, RPAD('', 1000, SHA2(n, 256))");
    server.sql(&format!("CREATE TABLE shop.wide (id INT PRIMARY KEY, c TEXT); {rows}")).await;
    for (round, backend) in (0..).zip(backends()) {
        let mut suite = capturing(backend, SMALL, &server).await;
        subscribe(&suite, "s", json!({"tables": ["shop.wide"], "snapshot": true})).await;
        await_blame(&suite, "s").await;
        let mut events = suite.broker.consume_through("s", has_id(1500)).await;
        until("the topic is trimmed", async || topic(&suite).await["start"] != 0).await;
        suite.restart(Erosa).await;
        suite.restart(Eromanga).await;
        events.extend(suite.broker.consume_through("s", |event| event["op"] == "snapshot_end").await);
        assert_eq!(ids(&events), range(0..4000));

        subscribe(&suite, "late", json!({"from": "latest", "tables": ["shop.item"]})).await;
        server.sql(&format!("INSERT INTO shop.item VALUES ({round}, 1)")).await;
        await_capture(&suite).await;
        assert_eq!(suite.broker.next_page("late", 9).await.events[0]["after"], json!({"id": round, "price": "1.00"}));
    }
}

#[tokio::test]
async fn a_damaged_segment_is_reported_and_a_seek_gets_past_it() {
    let (mut suite, _) = holding(Backend::Embedded, "retention_size = \"4MB\"", ROWS).await;
    suite.kill(Eromanga);
    let path = suite.data_folder().join(format!("topics/{TOPIC}/00000000000000000000.log"));
    let mut bytes = fs::read(&path).unwrap();
    *bytes.iter_mut().nth_back(1000).unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();
    suite.start(Eromanga).await;

    subscribe(&suite, "s", json!({})).await;
    let mut sound = Vec::new();
    let refusal = loop {
        match try_pull(&suite, "s").await {
            (200, page) => {
                sound.extend(ids(page["events"].as_array().unwrap()));
                try_ack(&suite, "s", &page["ack"]).await;
            }
            (410, refusal) => break refusal,
            other => panic!("{other:?}"),
        }
    };
    assert!(!sound.is_empty() && sound == range(0..sound.len() as u64));
    assert_says(&refusal, "00000000000000000000.log is damaged at byte");
    let past = refusal["fix"].as_str().unwrap().split([' ', ',']).find_map(|word| word.parse().ok()).unwrap();
    suite.broker.steer("s", "seek", json!({"to": past})).await;
    assert_eq!(ids(&suite.broker.consume_through("s", has_id(ROWS - 1)).await), range(past..ROWS));
}
