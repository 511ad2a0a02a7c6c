//! Erosa with sources as they really run: replicated, altered, purged, locked down and cut off.

mod access;
mod cascades;
mod excluded_columns;
mod failed_snapshots;
mod failover;
mod gaps;
mod history;
mod log_formats;
mod random_columns;
mod random_rows;
mod start;
mod statements;
mod timing;
mod unknown_columns;
mod xa;

pub use integration::replication;
use integration::{Program, Suite, TOPIC, until};
use serde_json::{Value, json};

use crate::has_id;

/// Runs eromanga and erosa with these sections, and returns once erosa has found its place.
async fn capture(sections: &str) -> Suite {
    let mut suite = Suite::new(sections);
    suite.start(Program::Eromanga).await;
    start_erosa(&mut suite).await;
    suite
}

/// Returns once erosa has found its place, so that every later write is published.
async fn start_erosa(suite: &mut Suite) {
    let before = connections(suite);
    suite.start(Program::Erosa).await;
    until("erosa captures", async || {
        let has_connected = connections(suite) > before;
        if !has_connected {
            suite.daemon(Program::Erosa).assert_running();
        }
        has_connected
    })
    .await;
}

/// How often erosa has begun to read the binlog.
fn connections(suite: &Suite) -> usize {
    suite.log(Program::Erosa).matches(": capturing ").count()
}

/// Starts erosa, which must end with this status. Returns what this run of it logged.
async fn erosa_fails(suite: &mut Suite, status: i32) -> String {
    let old_bytes = suite.log(Program::Erosa).len();
    suite.start(Program::Erosa).await;
    assert_eq!(suite.daemon(Program::Erosa).exited().await.code(), Some(status));
    suite.log(Program::Erosa).split_off(old_bytes)
}

/// The topic's events about `tables`, from its beginning through the row with this `id`.
async fn published(suite: &mut Suite, tables: &str, id: u64) -> Vec<Value> {
    read(suite, json!({"topic": TOPIC, "tables": [tables], "from": "earliest"}), has_id(id)).await
}

/// The events of a new snapshot of `tables`.
async fn snapshot(suite: &mut Suite, tables: &str) -> Vec<Value> {
    let settings = json!({"topic": TOPIC, "tables": [tables], "from": "latest", "snapshot": true});
    read(suite, settings, |event| event["op"] == "snapshot_end").await
}

async fn read(suite: &mut Suite, settings: Value, is_last: impl Fn(&Value) -> bool) -> Vec<Value> {
    let (name, broker) = (format!("reader{}", fastrand::u64(..)), suite.broker.clone());
    broker.subscribe(&name, settings).await;
    tokio::select! {
        events = broker.consume_through(&name, is_last) => events,
        status = suite.daemon(Program::Erosa).exited() => panic!("erosa ended ({status}) before the awaited event"),
    }
}

/// The new row of each event that has one.
fn rows(events: &[Value]) -> Vec<Value> {
    events.iter().map(|event| event["after"].clone()).filter(Value::is_object).collect()
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "`{phrase}` is not in:\n{text}");
    }
}
