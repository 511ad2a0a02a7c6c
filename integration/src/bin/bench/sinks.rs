//! A backlog of bulk rows through each sink. A stand-in for erosa publishes them while the sink is paused.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use integration::{
    Backend, OpenSearch, Program::Eromanga, Publisher, Redis, Suite, TOPIC, config, duckdb, until_within,
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    Bench,
    measure::{Comparison, STEP_LIMIT, timed, verdict},
};

const WAREHOUSE_ROWS: usize = 5_000_000;
const SEARCH_ROWS: usize = 200_000;
const CACHE_ROWS: usize = 3_000_000;
const WAREHOUSE_GOAL: f64 = 500_000.0;
const CEILING_GOAL: f64 = 0.8;
const MEMORY_GOAL_MB: u64 = 256;
/// As the sinks have them.
const DOCUMENTS_PER_REQUEST: usize = 6000;
const REQUESTS_AT_ONCE: usize = 3;
const KEYS_PER_COMMAND: usize = 1000;
/// About what Redis takes in the sink's delay.
const COMMANDS_BEHIND: usize = 50;
const SCROLL_SIZE: usize = 10_000;
const ROUNDS: usize = 3;

struct Rig {
    suite: Suite,
    publisher: Publisher,
}

impl Rig {
    async fn start(keys: &str) -> Self {
        let sections = format!("{}[sinks.bench]\nfrom = '{TOPIC}'\n{keys}", config::topic_alone());
        let mut suite = Suite::on(Backend::Embedded, &sections);
        suite.start(Eromanga).await;
        let mut publisher = Publisher::connect(suite.broker.url()).await;
        publisher.answer_snapshot().await;
        Self { suite, publisher }
    }

    async fn steer(&self, verb: &str) {
        assert_eq!(self.suite.broker.call(Method::POST, &format!("/v1/sinks/bench/{verb}"), Value::Null).await.0, 200);
    }

    async fn publish(&mut self, rows: usize) {
        self.steer("pause").await;
        self.publisher.insert(rows as u64).await;
    }

    /// The time until all that is published is acknowledged.
    async fn drain(&self) -> Duration {
        timed(async {
            self.steer("resume").await;
            until_within(STEP_LIMIT, "the sink has caught up", async || {
                let status = self.suite.broker.get("/v1/sinks/bench").await;
                assert!(status["fault"].is_null(), "{status}");
                status["lag_events"] == 0
            })
            .await;
        })
        .await
    }

    fn print_memory(mut self) {
        let peak_mb = self.suite.daemon(Eromanga).peak_memory_bytes() / 1_000_000;
        println!(
            "  peak memory {peak_mb} MB{}",
            verdict(&format!("under {MEMORY_GOAL_MB} MB"), peak_mb < MEMORY_GOAL_MB)
        );
    }
}

pub async fn warehouse(bench: Bench) {
    let (mut rig, rows) =
        (Rig::start("type = 'warehouse'\npath = 'lake'\nflush_every = '200ms'").await, bench.scaled(WAREHOUSE_ROWS));
    rig.publish(rows).await;
    let rate = rows as f64 / rig.drain().await.as_secs_f64();
    let files = rig.suite.config_path().with_file_name("lake/shop/item/*/*.parquet");
    let count =
        format!("SELECT count(DISTINCT id) AS n FROM read_parquet('{}', union_by_name = true)", files.display());
    assert_eq!(duckdb(&[count]).await[0][0]["n"], rows);
    println!("  {:.0}k rows/s{}", rate / 1e3, verdict("500k", rate >= WAREHOUSE_GOAL));
    rig.print_memory();
}

/// The peer sends the very documents that the sink has made, to an index of the same settings.
pub async fn search(bench: Bench) {
    let (server, rows) = (OpenSearch::start().await, bench.scaled(SEARCH_ROWS));
    let mut rig = Rig::start(&format!("type = 'search'\nurl = '{}'", server.url())).await;
    // This also warms the server up.
    rig.publish(rows).await;
    rig.drain().await;
    let documents = documents(&server).await;
    assert_eq!(documents.len(), rows);
    let mappings = server.call(Method::GET, "/shop-item/_mapping", Value::Null).await;
    let properties =
        &mappings.as_object().expect("it is an object").values().next().expect("an index")["mappings"]["properties"];
    server.call(Method::PUT, "/peer", json!({"mappings": {"properties": properties}})).await;

    let (mut ours, mut peer) = (Duration::MAX, Duration::MAX);
    for round in 0..=ROUNDS {
        let line = |(number, document): (usize, &String)| {
            let id = round * rows + number;
            let action = json!({"index": {"_id": id.to_string(), "version_type": "external_gte", "version": id}});
            format!("{action}\n{document}\n")
        };
        let lines: Vec<_> = documents.iter().enumerate().map(line).collect();
        let bodies: Vec<_> = lines.chunks(DOCUMENTS_PER_REQUEST).map(<[String]>::concat).collect();
        let send = async |body: String| {
            let request = server.request(Method::POST, "/peer/_bulk?filter_path=errors").body(body);
            let answer =
                request.header("content-type", "application/x-ndjson").send().await.expect("OpenSearch answers");
            assert_eq!(answer.text().await.expect("it finishes its answer"), r#"{"errors":false}"#);
        };
        let time = timed(stream::iter(bodies).for_each_concurrent(REQUESTS_AT_ONCE, send)).await;
        if round > 0 {
            rig.publish(rows).await;
            (ours, peer) = (ours.min(rig.drain().await), peer.min(time));
        }
    }
    Comparison { workload: "bulk", rows, ours, peer, goal: Some(CEILING_GOAL) }.print();
    rig.print_memory();
}

async fn documents(server: &OpenSearch) -> Vec<String> {
    let (mut documents, mut after) = (Vec::new(), json!([-1]));
    loop {
        let page = server.search("shop-item", json!({"sort": "id", "search_after": after})).await;
        let hits = page["hits"]["hits"].as_array().expect("a search has hits");
        documents.extend(hits.iter().map(|hit| hit["_source"].to_string()));
        let Some(last) = hits.get(SCROLL_SIZE - 1) else { return documents };
        after = last["sort"].clone();
    }
}

/// Each key is in the cache at first. Both evict it twice.
pub async fn cache(bench: Bench) {
    let (redis, rows) = (Redis::start().await, bench.scaled(CACHE_ROWS));
    let evict = "evict = { 'shop.item' = ['item:{id}'] }";
    let keys = format!("{evict}\nevict_again_after = '50ms'");
    let mut rig = Rig::start(&format!("type = 'cache'\nurl = '{}'\n{keys}", redis.url())).await;
    let mut connection = redis.client().get_connection().expect("Redis answers");
    let (mut ours, mut peer) = (Duration::MAX, Duration::MAX);
    for round in 0..ROUNDS {
        let keys: Vec<_> = (round * rows..(round + 1) * rows).map(|id| format!("item:{id}")).collect();
        let fill = |connection: &mut redis::Connection| {
            for keys in keys.chunks(KEYS_PER_COMMAND) {
                let pairs: Vec<_> = keys.iter().map(|key| (key, "cached")).collect();
                redis::cmd("MSET").arg(pairs).exec(connection).expect("Redis takes the keys");
            }
        };
        let chunks: Vec<_> = keys.chunks(KEYS_PER_COMMAND).collect();
        let turn = |first: usize| [chunks.get(first), first.checked_sub(COMMANDS_BEHIND).map(|second| &chunks[second])];
        let twice = (0..chunks.len() + COMMANDS_BEHIND).flat_map(turn).flatten();
        let commands: Vec<_> = twice.map(|keys| redis::cmd("UNLINK").arg(*keys).get_packed_command()).collect();
        fill(&mut connection);
        let time = timed(async {
            commands.iter().for_each(|command| connection.send_packed_command(command).expect("Redis reads"));
            commands.iter().for_each(|_| drop(connection.recv_response().expect("Redis answers")));
        });
        peer = peer.min(time.await);
        fill(&mut connection);
        rig.publish(rows).await;
        ours = ours.min(rig.drain().await);
        assert_eq!(redis.call::<usize>(&["DBSIZE"]).await, 0);
    }
    Comparison { workload: "bulk", rows, ours, peer, goal: Some(CEILING_GOAL) }.print();
    rig.print_memory();

    let mut rig = Rig::start(&format!("type = 'cache'\nurl = '{}'\n{evict}", redis.url())).await;
    rig.publish(rows).await;
    println!("  with the default delay, the last second eviction is after {:.1} s", rig.drain().await.as_secs_f64());
    rig.print_memory();
}
