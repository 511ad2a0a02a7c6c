//! `otter status` and `otter wait` tell the truth.

use integration::{Flavor, Pipeline, Program, SYNC, Suite, until};
use serde_json::Value;

use crate::first_copy::held_in_the_middle;

async fn reaches(suite: &Suite, state: &str) -> Value {
    until(&format!("the sync is {state}"), async || suite.status(SYNC).await["state"] == state).await;
    suite.status(SYNC).await
}

async fn assert_wait_times_out(suite: &Suite) {
    let output = suite.run(Program::Otter, &["wait", SYNC, "--timeout", "1s"]).await;
    assert_eq!(output.code, Some(1), "{output:?}");
}

async fn following() -> Pipeline {
    let mut pipeline = Pipeline::new(Flavor::preferred(), &[]).await;
    pipeline.source.sql("CREATE TABLE shop.item (id INT PRIMARY KEY)").await;
    pipeline.start().await;
    pipeline
}

#[tokio::test]
async fn status_follows_a_sync_from_its_copy_to_its_end() {
    let (mut pipeline, proxy) = held_in_the_middle(Flavor::preferred()).await;
    reaches(&pipeline.suite, "copying").await;
    assert_wait_times_out(&pipeline.suite).await;

    proxy.thaw();
    pipeline.suite.wait(SYNC).await;
    assert_eq!(reaches(&pipeline.suite, "following").await["fault"], Value::Null);
    let for_people = pipeline.suite.run(Program::Otter, &["status"]).await.success();
    assert!(for_people.contains(SYNC) && for_people.contains("following"), "{for_people}");

    pipeline.suite.kill(Program::Otter);
    reaches(&pipeline.suite, "not_running").await;
}

#[tokio::test]
async fn a_paused_sync_applies_nothing_until_it_is_resumed() {
    let mut pipeline = following().await;
    pipeline.suite.run(Program::Otter, &["pause", SYNC]).await.success();
    reaches(&pipeline.suite, "paused").await;
    pipeline.source.sql("INSERT INTO shop.item VALUES (1)").await;
    assert_wait_times_out(&pipeline.suite).await;
    assert_eq!(pipeline.target.value::<u64>("SELECT COUNT(*) FROM shop.item").await, 0);

    pipeline.suite.run(Program::Otter, &["resume", SYNC]).await.success();
    pipeline.assert_converges().await;
}

#[tokio::test]
async fn a_stopped_sync_shows_its_error_and_the_fix() {
    let pipeline = following().await;
    pipeline.target.sql("DROP TABLE shop.item").await;
    pipeline.source.sql("INSERT INTO shop.item VALUES (1)").await;
    let fault = &reaches(&pipeline.suite, "stopped").await["fault"];
    assert!(fault["error"].as_str().unwrap().contains("item"), "{fault}");
    assert_ne!(fault["fix"].as_str().unwrap(), "");
    assert_wait_times_out(&pipeline.suite).await;
}

#[tokio::test]
async fn wait_fails_while_any_program_is_down() {
    let mut pipeline = following().await;
    for (id, program) in Program::ALL.into_iter().enumerate() {
        pipeline.suite.kill(program);
        pipeline.source.sql(&format!("INSERT INTO shop.item VALUES ({id})")).await;
        assert_wait_times_out(&pipeline.suite).await;
        pipeline.suite.start(program).await;
        pipeline.assert_converges().await;
    }
}
