//! Server-Sent Events.

use integration::{Flavor, Program::Eromanga, Publisher, TOPIC, inserts, until};
use reqwest::Method;
use serde_json::{Value, json};

use super::{assert_says, backends, capturing, holding, range, subscribe, try_ack};
use crate::{ids, shop};

const STREAM: &str = "/v1/subscriptions/s/events";

#[tokio::test]
async fn a_client_goes_on_after_its_last_event_and_thereby_acknowledges() {
    for backend in backends() {
        let (mut suite, _) = holding(backend, "", 10).await;
        let broker = suite.broker.clone();
        subscribe(&suite, "s", json!({})).await;
        let mut stream = broker.stream(STREAM, None).await;
        assert_eq!(ids(&stream.take(4).await), range(0..4));
        assert_eq!(broker.status("s").await["acknowledged"], 0);

        suite.restart(Eromanga).await;
        let older_id = stream.last_id.unwrap();
        let mut stream = broker.stream(STREAM, Some(&older_id)).await;
        assert_eq!(broker.status("s").await["acknowledged"], 4);
        Publisher::connect(broker.url()).await.insert(2).await;
        assert_eq!(ids(&stream.take(8).await), range(4..12));
        assert_eq!(try_ack(&suite, "s", &json!(stream.last_id)).await, 204);
        assert_eq!(broker.status("s").await["lag_events"], 0);
        assert_eq!(ids(&broker.stream(STREAM, Some(&older_id)).await.take(1).await), [4]);
        assert_eq!(ids(&broker.stream(STREAM, Some("6")).await.take(1).await), [7]);

        broker.steer("s", "seek", json!({"to": 1})).await;
        assert_eq!(ids(&broker.stream(STREAM, stream.last_id.as_deref()).await.take(1).await), [1]);
        assert_eq!(ids(&stream.take(11).await), range(1..12));
        let garbled = broker.request(Method::GET, "/v1/subscriptions/s/stream").header("last-event-id", "nonsense");
        assert_eq!(garbled.send().await.unwrap().status(), 400);

        broker.call(Method::DELETE, "/v1/subscriptions/s", Value::Null).await;
        assert_says(&stream.next().await.unwrap(), "was deleted");
        assert_eq!(stream.next().await, None);

        let topic = format!("/v1/topics/{TOPIC}/events?from=earliest");
        let mut stream = broker.stream(&topic, None).await;
        assert_eq!(ids(&stream.take(3).await), range(0..3));
        assert_eq!(ids(&broker.stream(&topic, stream.last_id.as_deref()).await.take(2).await), range(3..5));
    }
}

#[tokio::test]
async fn a_client_that_only_reconnects_does_not_hold_capture_back_for_good() {
    const ROWS: u64 = 8000;
    let (suite, mut publisher) = holding(integration::Backend::Embedded, "retention_size = \"1MB\"", 1).await;
    subscribe(&suite, "s", json!({})).await;
    let read = async {
        let (mut events, mut stream) = (Vec::new(), suite.broker.stream(STREAM, None).await);
        while events.len() <= ROWS as usize {
            match stream.next().await {
                Some(event) => events.push(event),
                None => stream = suite.broker.stream(STREAM, stream.last_id.as_deref()).await,
            }
        }
        events
    };
    assert_eq!(ids(&tokio::join!(read, publisher.insert(ROWS)).0), range(0..ROWS + 1));
    until("the topic is trimmed", async || suite.broker.status("s").await["topic"]["start"] != 0).await;
}

#[tokio::test]
async fn a_large_snapshot_comes_whole_on_one_connection() {
    let server = shop(Flavor::preferred(), &[]).await;
    let rows = inserts("shop.wide", 1000, "n, REPEAT('x', 50000)");
    server.sql(&format!("SET sql_log_bin = 0; CREATE TABLE shop.wide (id INT PRIMARY KEY, c TEXT); {rows}; INSERT INTO shop.wide VALUES (1000, '')")).await;
    let suite = capturing(integration::Backend::Embedded, "", &server).await;
    subscribe(&suite, "s", json!({"snapshot": true, "columns": {"shop.wide": ["id"]}})).await;
    let mut stream = suite.broker.stream(STREAM, None).await;
    while stream.next().await.unwrap()["op"] != "snapshot_end" {}
    assert_eq!(suite.broker.status("s").await["snapshotting"], true, "it is not acknowledged");
}
