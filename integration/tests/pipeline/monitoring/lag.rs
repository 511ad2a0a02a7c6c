//! Lag is true while the source is idle, and while any stage is stuck.

use integration::{Flavor, Pipeline, Program, SYNC, Suite, until};
use rustix::process::Signal;

use super::{await_metric, metric};

const TOPIC_LAG: &str = "cdc_topic_lag_seconds{topic=\"source\"}";
const SYNC_LAG: &str = "cdc_reader_lag_seconds{kind=\"sync\",name=\"copy\"";
const STREAM_LAG: &str = "cdc_topic_lag_seconds{topic=\"users\"}";
const CLUSTER: &str = "[clusters.users]\ndatabase = 'shop'\nshards = ['source']\ntables = { item = 'id' }";
/// A lag that has risen this far is no write on its way.
const RISEN: f64 = 0.5;
/// The source's clock is this far back, so a lag that is taken from an event's time shows.
const YEAR_SECONDS: f64 = 31_536_000.0;

async fn write(pipeline: &Pipeline, id: u32) {
    let long_ago = format!("SET timestamp = UNIX_TIMESTAMP() - {YEAR_SECONDS}, @@original_commit_timestamp = 1");
    let clock =
        if pipeline.source.flavor().is_mysql_8_or_later() { &long_ago } else { long_ago.split(',').next().unwrap() };
    pipeline.source.sql(&format!("{clock}; INSERT INTO shop.item VALUES ({id})")).await;
}

async fn await_no_lag(suite: &Suite) {
    for series in [TOPIC_LAG, SYNC_LAG, STREAM_LAG] {
        await_metric(suite.broker_address(), series, |lag| lag == 0.0).await;
    }
    until("`otter status` shows no lag", async || suite.status(SYNC).await["lag_seconds"] == 0.0).await;
}

async fn await_lag(suite: &Suite, all_series: &[&str]) {
    for series in all_series {
        await_metric(suite.broker_address(), series, |lag| lag > RISEN).await;
    }
    let lag = suite.status(SYNC).await["lag_seconds"].as_f64().unwrap();
    assert!(lag > RISEN && lag < YEAR_SECONDS / 2.0, "{lag}");
}

#[tokio::test]
async fn lag_is_zero_on_an_idle_source_and_rises_behind_the_stage_that_is_stuck() {
    let mut pipeline = Pipeline::new(Flavor::preferred(), &[]).await;
    let sync = integration::config::one_way(SYNC, &pipeline.source.url(), &pipeline.target.url(), "shop");
    pipeline.suite.configure(&(sync + CLUSTER));
    pipeline.source.sql("CREATE TABLE shop.item (id INT PRIMARY KEY)").await;
    pipeline.start().await;
    write(&pipeline, 1).await;
    pipeline.assert_converges().await;
    await_no_lag(&pipeline.suite).await;

    pipeline.suite.daemon(Program::Otter).freeze();
    write(&pipeline, 2).await;
    await_lag(&pipeline.suite, &[SYNC_LAG]).await;
    await_metric(pipeline.suite.broker_address(), TOPIC_LAG, |lag| lag == 0.0).await;
    pipeline.suite.daemon(Program::Otter).signal(Signal::CONT);
    await_no_lag(&pipeline.suite).await;

    // Otter has then applied all that the topic has.
    pipeline.suite.daemon(Program::Erosa).freeze();
    write(&pipeline, 3).await;
    await_lag(&pipeline.suite, &[TOPIC_LAG, SYNC_LAG, STREAM_LAG]).await;
    assert_eq!(metric(pipeline.suite.broker_address(), "cdc_reader_backlog_events{kind=\"sync\"").await, Some(0.0));
    pipeline.suite.daemon(Program::Erosa).signal(Signal::CONT);
    await_no_lag(&pipeline.suite).await;

    pipeline.source.freeze();
    await_lag(&pipeline.suite, &[TOPIC_LAG, SYNC_LAG, STREAM_LAG]).await;
    pipeline.source.thaw();
    await_no_lag(&pipeline.suite).await;
    pipeline.assert_converges().await;
}

#[tokio::test]
async fn a_sync_that_stops_is_behind_only_from_the_change_at_fault() {
    let mut pipeline = Pipeline::new(Flavor::preferred(), &[]).await;
    let all = integration::config::one_way(SYNC, &pipeline.source.url(), &pipeline.target.url(), "shop");
    pipeline.suite.configure(&all.replace("tables = [\"shop.*", "tables = [\"shop.item"));
    pipeline.source.sql("CREATE TABLE shop.item (id INT PRIMARY KEY); CREATE TABLE shop.other (n INT)").await;
    pipeline.start().await;
    pipeline.target.sql("INSERT INTO shop.item VALUES (1)").await;
    pipeline.source.sql("INSERT INTO shop.other VALUES (1), (2), (3)").await;
    pipeline.suite.wait(SYNC).await;
    let offset = async || metric(pipeline.suite.broker_address(), "cdc_reader_offset{kind=\"sync\"").await.unwrap();
    let before = offset().await;

    pipeline.source.sql("INSERT INTO shop.item VALUES (1)").await;
    until("the sync stops", async || pipeline.suite.status(SYNC).await["state"] == "stopped").await;
    assert!(offset().await >= before);
}
