//! The broker, on each of its back ends.

mod access;
mod canal;
mod cluster;
mod examples;
mod limits;
mod pull;
mod push;
mod retention;
mod selection;
mod shard_maps;
mod sharing;
mod streams;

use integration::{Backend, Program, Publisher, Suite, TOPIC, config, until};
use reqwest::Method;
use serde_json::{Value, json};

/// Each is named in a failing test's output as its turn comes.
fn backends() -> impl Iterator<Item = Backend> {
    Backend::ALL.into_iter().inspect(|backend| eprintln!("on {backend:?}"))
}

/// A broker with these keys in `[broker]`, and no database server.
async fn serving(backend: Backend, keys: &str) -> Suite {
    let mut suite = Suite::on(backend, &format!("{keys}\n{}", config::topic_alone()));
    suite.start(Program::Eromanga).await;
    suite
}

/// As [`serving`], with the rows from 0 up to `rows` in its topic.
async fn holding(backend: Backend, keys: &str, rows: u64) -> (Suite, Publisher) {
    let suite = serving(backend, keys).await;
    let mut publisher = Publisher::connect(suite.broker.url()).await;
    publisher.insert(rows).await;
    (suite, publisher)
}

/// A broker and an erosa for the database `shop`, once that captures.
async fn capturing(backend: Backend, keys: &str, server: &integration::Server) -> Suite {
    let mut suite = Suite::on(backend, &format!("{keys}\n{}", config::source(&server.url(), "shop")));
    suite.start(Program::Eromanga).await;
    suite.start(Program::Erosa).await;
    await_capture(&suite).await;
    suite
}

/// Waits until all that the source has committed is in the topic.
async fn await_capture(suite: &Suite) {
    let path = format!("/v1/topics/{TOPIC}/barriers/{}", fastrand::u64(..));
    until("erosa has caught up", async || {
        suite.broker.request(Method::PUT, &path).send().await.is_ok_and(|answer| answer.status() == 200)
    })
    .await;
}

/// Subscribes to the whole topic, with these further settings.
async fn subscribe(suite: &Suite, name: &str, mut settings: Value) {
    (settings["topic"], settings["from"]) = (json!(TOPIC), settings.get("from").cloned().unwrap_or(json!("earliest")));
    suite.broker.subscribe(name, settings).await;
}

async fn try_ack(suite: &Suite, name: &str, token: &Value) -> u16 {
    suite.broker.call(Method::POST, &format!("/v1/subscriptions/{name}/ack"), json!({"ack": token})).await.0
}

async fn try_pull(suite: &Suite, name: &str) -> (u16, Value) {
    suite.broker.call(Method::GET, &format!("/v1/subscriptions/{name}/events"), Value::Null).await
}

fn range(ids: std::ops::Range<u64>) -> Vec<u64> {
    ids.collect()
}

#[track_caller]
fn assert_says(text: &Value, words: &str) {
    assert!(text.to_string().contains(words), "{text} lacks `{words}`");
}
