//! Bad requests, many connections, and distance.

use std::time::Duration;

use cdc_link::{Frame, FromConsumer};
use integration::{Backend, Proxy, Publisher, TOPIC, link_client, until};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::{assert_says, backends, range, serving, subscribe};
use crate::{has_id, ids};

#[tokio::test]
async fn a_bad_request_is_refused_in_json_that_names_the_cause() {
    let suite = serving(Backend::Embedded, "").await;
    let bodies = [
        (json!({"tabels": []}), 400, "tabels"),
        (json!({"tables": []}), 400, "`tables` is empty"),
        (json!({"tables": ["item"]}), 400, "database.table"),
        (json!({"ops": ["upsert"]}), 400, "upsert"),
        (json!({"columns": {"shop.item": []}}), 400, "names none"),
        (json!({"format": "xml"}), 400, "xml"),
        (json!({"ack_timeout": "2h"}), 400, "ack_timeout"),
        (json!({"ack_timeout": "0s"}), 400, "ack_timeout"),
        (json!({"from": 1}), 400, "no offset 1"),
        (json!({"from": "2999-01-01T00:00:00Z"}), 400, "yet to come"),
        (json!({"ack_timeout": 30}), 400, "ack_timeout"),
        (json!({"tables": ["shpo.item"], "snapshot": true}), 400, "captures no table of `shpo.item`"),
        (json!({"push": {}}), 400, "either"),
        (json!({"push": {"url": "not a URL"}}), 400, "http or https"),
        (json!({"push": {"subject": "cdc"}}), 400, "nats"),
        (json!({"push": {"url": suite.broker.url(), "secret": "whsec_?"}}), 400, "secret"),
        (json!({"from": "x".repeat(5 << 20)}), 413, "1 MiB"),
    ];
    for (mut body, status, words) in bodies {
        body["topic"] = json!(TOPIC);
        let (answered, refusal) = suite.broker.call(Method::PUT, "/v1/subscriptions/s", body).await;
        assert_says(&refusal, words);
        assert_eq!(answered, status, "{refusal}");
    }
    assert_eq!(suite.broker.get("/v1/subscriptions").await, json!([]));

    subscribe(&suite, "s", json!({})).await;
    let paths = [
        ("subscriptions/s/events?max=100001", 400, "`max`"),
        ("subscriptions/s/events?wait=6m", 400, "`wait`"),
        ("subscriptions/s/events?limit=1", 400, "limit"),
        ("subscriptions/s/events?consumer=a", 409, "not shared"),
        ("subscriptions/%ff", 400, "UTF-8"),
        ("subscriptions/s/ack", 405, "method"),
        ("nothing", 404, "no such route"),
    ];
    for (path, status, words) in paths {
        let (answered, refusal) = suite.broker.call(Method::GET, &format!("/v1/{path}"), Value::Null).await;
        assert_says(&refusal, words);
        assert_eq!(answered, status, "{refusal}");
    }
}

#[tokio::test]
async fn idle_sockets_give_way_and_a_connection_past_the_limit_is_told() {
    let suite = serving(Backend::Embedded, "connections_max = 16").await;
    let mut idle = Vec::new();
    for _ in 0..100 {
        idle.push(TcpStream::connect(suite.broker_address()).await.unwrap());
    }
    Publisher::connect(suite.broker.url()).await.insert(1).await;

    let mut links = Vec::new();
    let refusal = loop {
        match link_client(suite.broker.url()).consume(&format!("otter.{}", links.len())).await {
            Ok(link) => links.push(link),
            Err(refusal) => break refusal,
        }
    };
    assert!((15..=16).contains(&links.len()) && refusal.error.contains("limit of 16 connections"), "{refusal}");
    links.clear();
    until("there is room again", async || link_client(suite.broker.url()).topic_status().await.is_ok()).await;
}

#[tokio::test]
async fn batches_cross_a_distant_link_compressed_in_both_directions() {
    const ROWS: u64 = 5000;
    for backend in backends() {
        let suite = serving(backend, "").await;
        let proxy = Proxy::to(suite.broker_address()).await;
        proxy.delay(Duration::from_millis(200));
        let mut link = link_client(&proxy.http_url()).consume("otter.far").await.unwrap();
        link.send(&FromConsumer::Start(None));
        link.receive().await.unwrap();
        link.receive().await.unwrap();
        Publisher::connect(&proxy.http_url()).await.insert(ROWS).await;

        // The consumer says nothing more, so no batch can have waited for it.
        let (mut bytes, mut end) = (0, 0);
        while end < ROWS {
            let Frame::Batch(batch) = link.receive().await.unwrap() else { continue };
            (bytes, end) = (bytes + batch.bytes().len() as u64, batch.header().end().offset);
        }
        assert!(proxy.bytes_passed() < 2 * bytes * 6 / 10, "{} bytes carried {bytes} twice", proxy.bytes_passed());
        subscribe(&suite, "s", json!({})).await;
        assert_eq!(ids(&suite.broker.consume_through("s", has_id(ROWS - 1)).await), range(0..ROWS));
    }
}

#[tokio::test]
async fn subscriptions_keep_no_copy_of_a_large_row_that_they_have_delivered() {
    const ROW_BYTES: usize = 4 << 20;
    let mut suite = serving(Backend::Embedded, "").await;
    let mut publisher = Publisher::connect(suite.broker.url()).await;
    publisher.width = ROW_BYTES - 100;
    publisher.insert(1).await;
    for number in 0..30 {
        subscribe(&suite, &format!("s{number}"), json!({})).await;
        let page =
            suite.broker.request(Method::GET, &format!("/v1/subscriptions/s{number}/events")).send().await.unwrap();
        assert!(page.bytes().await.unwrap().len() > ROW_BYTES);
    }
    assert!(suite.daemon(integration::Program::Eromanga).peak_memory_bytes() < 30 * ROW_BYTES as u64);
}
