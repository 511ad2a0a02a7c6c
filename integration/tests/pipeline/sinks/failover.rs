//! A sink through what may befall its broker. No database server is needed.

use std::path::Path;

use integration::{Backend, Folder, Program::Eromanga, Publisher, Suite, config, duckdb, until};
use rustix::process::Signal;
use serde_json::json;

use super::{section, sink_command};

fn sections(keys: &str, lake: &Path) -> String {
    let sink = format!("path = '{}'\nflush_every = '20ms'\nflush_size = '100KB'", lake.display());
    format!("{keys}\n{}{}", config::topic_alone(), section("lake", "warehouse", &sink))
}

/// Once the sink has caught up, each of these ids is in its files once.
async fn assert_holds(suite: &Suite, lake: &Path, ids: std::ops::Range<u64>) {
    until("the sink has caught up", async || suite.broker.get("/v1/sinks/lake").await["lag_events"] == 0).await;
    let files = format!("read_parquet('{}/shop/item/*/*.parquet', union_by_name = true)", lake.display());
    let query = format!("SELECT count(id) AS n, count(DISTINCT id) AS ids, min(id) AS first FROM {files}");
    let count = ids.end - ids.start;
    assert_eq!(duckdb(&[query]).await[0], [json!({"n": count, "ids": count, "first": ids.start})]);
}

#[tokio::test]
async fn a_standby_goes_on_from_an_owner_that_froze_and_no_row_is_doubled() {
    let lake = Folder::create();
    let mut owner = Suite::on(Backend::JetStream, &sections("", lake.path()));
    let mut standby = Suite::on(Backend::Embedded, &sections(&owner.nats.as_ref().unwrap().key(), lake.path()));
    owner.start(Eromanga).await;
    standby.start(Eromanga).await;
    let mut publisher = Publisher::connect(owner.broker.url()).await;
    publisher.answer_snapshot().await;
    publisher.insert(20_000).await;
    until("the first file is there", async || lake.join("shop/item").exists()).await;
    owner.daemon(Eromanga).freeze();
    until("the standby takes over", async || standby.log(Eromanga).contains("owning the logs")).await;
    Publisher::connect(standby.broker.url()).await.insert(5000).await;
    assert_holds(&standby, lake.path(), 0..25_000).await;
    owner.daemon(Eromanga).signal(Signal::CONT);
    until("the old owner stands by", async || owner.log(Eromanga).contains("standing by")).await;
    assert_holds(&owner, lake.path(), 0..25_000).await;
}

#[tokio::test]
async fn a_sink_whose_place_has_expired_stops_until_it_is_rebuilt() {
    let lake = Folder::create();
    let mut suite =
        Suite::on(Backend::Embedded, &sections("retention_size = '1MB'\nexpire_unacknowledged = true", lake.path()));
    suite.start(Eromanga).await;
    let mut publisher = Publisher::connect(suite.broker.url()).await;
    publisher.answer_snapshot().await;
    sink_command(&suite, "pause lake").await.success();
    publisher.insert(20_000).await;
    until("the topic is trimmed", async || suite.broker.get("/v1/topics/source").await["start"].as_u64() > Some(10))
        .await;
    sink_command(&suite, "resume lake").await.success();
    let stop = sink_command(&suite, "wait lake").await.stderr;
    assert!(stop.contains("has expired") && stop.contains("eromanga sink rebuild lake"), "{stop}");

    sink_command(&suite, "rebuild lake").await.success();
    publisher.answer_snapshot().await;
    publisher.insert(10).await;
    assert_holds(&suite, lake.path(), 20_000..20_010).await;
}
