//! A cluster's stream is its shards' business changes, once each and every key's in order.

mod handovers;
mod reshards;
mod schema;
mod snapshots;

use std::collections::BTreeMap;

use integration::{Flavor, Program, Server, Suite};
use serde_json::{Value, json};

const CLUSTER: &str = "users";
const TABLES: &str = "CREATE TABLE user (uid INT PRIMARY KEY, n INT); CREATE TABLE visit (uid INT);
    CREATE TABLE kind (id INT PRIMARY KEY); CREATE TABLE other (id INT PRIMARY KEY)";

/// Shards `a` and `a/app_1` on one server and `b` on another, which also has the spare database `app_2`.
struct Cluster {
    suite: Suite,
    a: Server,
    b: Server,
}

impl Cluster {
    async fn start() -> Self {
        // Nothing here depends on the flavor, and the last one starts soonest.
        let flavor = *Flavor::under_test().last().unwrap();
        let (a, b) = tokio::join!(Server::start(flavor, &[]), Server::start(flavor, &[]));
        for (server, database) in [(&a, "app"), (&a, "app_1"), (&b, "app"), (&b, "app_2")] {
            server.sql(&format!("CREATE DATABASE {database}; USE {database}; {TABLES}")).await;
        }
        let section =
            |name, server: &Server| format!("[servers.{name}]\nurl = '{}'\ncapture = ['app*.*']\n", server.url());
        let cluster = format!(
            "[clusters.{CLUSTER}]\ndatabase = 'app'\nshards = ['a', 'a/app_1', 'b']\n\
             tables = {{ 'user*' = 'uid', visit = 'uid' }}\neverywhere = ['kind']\n"
        );
        let mut suite = Suite::new(&(section("a", &a) + &section("b", &b) + &cluster));
        suite.start(Program::Eromanga).await;
        suite.start(Program::Erosa).await;
        let cluster = Self { suite, a, b };
        cluster.settle(CLUSTER).await;
        cluster
    }

    /// Runs statements on the shard with this index in the first map. The spare one is 3.
    async fn on(&self, shard: usize, statements: &str) {
        let (server, database) = [(&self.a, "app"), (&self.a, "app_1"), (&self.b, "app"), (&self.b, "app_2")][shard];
        server.sql(&format!("USE {database}; {statements}")).await;
    }

    /// Waits until a topic has all that is committed, and returns its end then.
    async fn settle(&self, topic: &str) -> u64 {
        barrier(&self.suite, topic).await
    }

    async fn events(&self, settings: Value) -> Vec<Value> {
        all_events(&self.suite, CLUSTER, settings).await
    }

    /// Each event from the beginning, as its kind, its table and its first value.
    async fn story(&self) -> Vec<String> {
        self.events(json!({"from": "earliest"})).await.iter().map(brief).collect()
    }

    async fn awaits(&self, phrase: &str) {
        let path = format!("/v1/topics/{CLUSTER}");
        integration::until(phrase, async || self.suite.broker.get(&path).await["fault"].to_string().contains(phrase))
            .await;
    }
}

pub async fn barrier(suite: &Suite, topic: &str) -> u64 {
    let (path, mut offset) = (format!("/v1/topics/{topic}/barriers/{}", fastrand::u64(..)), None);
    integration::until("a barrier is reached", async || {
        offset = suite.broker.call(reqwest::Method::PUT, &path, Value::Null).await.1["offset"].as_u64();
        offset.is_some()
    })
    .await;
    offset.unwrap()
}

/// What a new subscription gets of all that is committed.
async fn all_events(suite: &Suite, topic: &str, mut settings: Value) -> Vec<Value> {
    let name = format!("reader{}", fastrand::u64(..));
    settings["topic"] = json!(topic);
    suite.broker.subscribe(&name, settings.clone()).await;
    let mut events = Vec::new();
    if settings["snapshot"] == true {
        events = suite.broker.consume_through(&name, |event| event["op"] == "snapshot_end").await;
    }
    events.extend(rest(suite, topic, &name).await);
    events
}

/// What a subscription has left of all that is committed.
async fn rest(suite: &Suite, topic: &str, name: &str) -> Vec<Value> {
    barrier(suite, topic).await;
    let mut events = Vec::new();
    loop {
        let page = suite.broker.pull_with(name, "max=10000&wait=100ms").await;
        if page.events.is_empty() {
            return events;
        }
        suite.broker.ack(name, &page).await;
        events.extend(page.events);
    }
}

fn brief(event: &Value) -> String {
    let row = if event["after"].is_object() { &event["after"] } else { &event["before"] };
    let value = ["uid", "id"].iter().find_map(|column| row.get(column)).map(|value| format!(" {value}"));
    let [op, db, table] = ["op", "db", "table"].map(|member| event[member].as_str().unwrap_or_default());
    format!("{op} {db}.{table}{}", value.unwrap_or_default())
}

/// The `n` of each `uid` in `user`, as a subscriber builds it. Every change must find the row as the last one left it.
fn fold(events: &[Value]) -> BTreeMap<i64, i64> {
    let (mut rows, mut is_whole) = (BTreeMap::new(), !events.iter().any(|event| event["op"] == "snapshot_end"));
    for event in events.iter().filter(|event| event["table"] == "user") {
        let [before, after] =
            ["before", "after"].map(|image| event[image]["uid"].as_i64().zip(event[image]["n"].as_i64()));
        match event["op"].as_str().unwrap() {
            "snapshot_table_begin" => (rows, is_whole) = (BTreeMap::new(), false),
            "snapshot_table_end" => is_whole = true,
            _ => {
                let old = before.or(after).and_then(|(uid, _)| rows.remove(&uid));
                assert!(!is_whole || old == before.map(|(_, n)| n), "{event} finds {old:?}");
                rows.extend(after);
            }
        }
    }
    rows
}
