//! A snapshot that cannot be read stops its own reader, and nothing else.

use integration::{Flavor, Pipeline, Program, SYNC, TOPIC, until};
use serde_json::json;

use super::{assert_mentions, published, read};

#[tokio::test]
async fn a_failed_snapshot_stops_only_its_reader_until_that_resumes() {
    let mut pipeline = Pipeline::new(Flavor::preferred(), &[]).await;
    let setup = "USE shop; CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY);
        INSERT INTO a VALUES (1); INSERT INTO b VALUES (1);
        CREATE USER cdc; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc;
        GRANT SELECT ON shop.a TO cdc; GRANT INSERT ON shop.b TO cdc";
    pipeline.source.sql(setup).await;
    pipeline.route(&format!("mysql://cdc@{}", pipeline.source.address()), &pipeline.target.url());
    let Pipeline { suite, source, .. } = &mut pipeline;
    suite.start_all().await;
    until("the sync stops", async || suite.status(SYNC).await["state"] == "stopped").await;
    assert_mentions(&suite.status(SYNC).await["fault"].to_string(), &["shop.b", "GRANT", "otter resume"]);

    let settings = json!({"topic": TOPIC, "from": "latest", "snapshot": true});
    let events = read(suite, settings, |event| event["op"] == "snapshot_failed").await;
    assert_mentions(&events.last().unwrap()["reason"].to_string(), &["shop.b", "GRANT"]);
    source.sql("INSERT INTO shop.a VALUES (2); INSERT INTO shop.b VALUES (2)").await;
    published(suite, "shop.b", 2).await;

    source.sql("GRANT SELECT ON shop.b TO cdc").await;
    suite.run(Program::Otter, &["resume", SYNC]).await.success();
    pipeline.assert_converges().await;
}
