//! Starting, stopping, and running a program twice.

use std::fs;

use integration::{
    Background, Flavor, Pipeline,
    Program::{self, Eromanga, Erosa, Otter},
    SYNC, Suite, assert_same_database, config, until,
};

use crate::bank;

/// A program has looked for what it needs by the time that it first logs.
async fn start_until_it_logs(suite: &mut Suite, program: Program) {
    suite.start(program).await;
    until("the program logs its start", async || !suite.log(program).is_empty()).await;
}

#[tokio::test]
async fn the_programs_start_in_any_order() {
    let Pipeline { source, target, .. } = Pipeline::new(Flavor::preferred(), &[]).await;
    for order in [
        [Eromanga, Erosa, Otter],
        [Eromanga, Otter, Erosa],
        [Erosa, Eromanga, Otter],
        [Erosa, Otter, Eromanga],
        [Otter, Eromanga, Erosa],
        [Otter, Erosa, Eromanga],
    ] {
        let name = order.map(Program::name).join("_");
        source
            .sql(&format!("CREATE DATABASE {name}; USE {name}; CREATE TABLE t (id INT); INSERT INTO t VALUES (1)"))
            .await;
        let mut suite = Suite::new(&config::one_way(&name, &source.url(), &target.url(), &name));
        for program in order {
            start_until_it_logs(&mut suite, program).await;
        }
        suite.wait(&name).await;
        assert_same_database(&source, &target, &name).await;
    }
}

#[tokio::test]
async fn the_programs_wait_for_servers_that_are_down() {
    let mut pipeline = bank::open(Flavor::preferred(), &[]).await;
    pipeline.source.kill();
    pipeline.target.kill();
    for program in Program::ALL {
        start_until_it_logs(&mut pipeline.suite, program).await;
    }
    pipeline.source.restart().await;
    pipeline.target.restart().await;
    pipeline.assert_converges().await;
}

#[tokio::test]
async fn sigterm_ends_each_program_with_status_0_and_loses_nothing() {
    let mut pipeline = bank::open(Flavor::preferred(), &[]).await;
    pipeline.start().await;
    let load = bank::transfers(&pipeline.source, 1).await;
    for program in Program::ALL {
        load.advance(20).await;
        assert_eq!(pipeline.suite.terminate(program).await.code(), Some(0), "{program:?}");
        pipeline.suite.start(program).await;
        pipeline.suite.wait(SYNC).await;
    }
    load.stop().await;
    pipeline.assert_converges().await;
}

async fn assert_a_second_does_no_harm(program: Program) {
    let mut pipeline = bank::open(Flavor::preferred(), &[]).await;
    pipeline.start().await;
    let load = bank::transfers(&pipeline.source, 1).await;
    bank::audited(&pipeline.target, async {
        let second = Background::start(pipeline.suite.command(program, &["run"]));
        load.advance(400).await;
        // Either of the two may give way, but the sync must go on.
        pipeline.suite.run(Otter, &["wait", SYNC]).await.success();
        drop(second);
    })
    .await;
    pipeline.suite.start(program).await;
    load.stop().await;
    pipeline.assert_converges().await;
}

#[tokio::test]
async fn a_second_erosa_does_no_harm() {
    assert_a_second_does_no_harm(Erosa).await;
}

#[tokio::test]
async fn a_second_otter_does_no_harm() {
    assert_a_second_does_no_harm(Otter).await;
}

#[tokio::test]
async fn otter_refuses_a_broker_that_has_lost_its_log() {
    let mut pipeline = Pipeline::new(Flavor::preferred(), &[]).await;
    pipeline.source.sql("CREATE TABLE shop.tick (id INT); INSERT INTO shop.tick VALUES (1)").await;
    pipeline.start().await;
    for program in Program::ALL {
        pipeline.suite.kill(program);
    }
    fs::remove_dir_all(pipeline.suite.data_folder()).unwrap();
    pipeline.source.sql("INSERT INTO shop.tick VALUES (2)").await;

    pipeline.suite.start_all().await;
    let complaint = pipeline.suite.complaint(Otter).await;
    assert!(complaint.contains("topic"), "{complaint}");
    pipeline.source.sql("INSERT INTO shop.tick VALUES (3)").await;
    assert_eq!(pipeline.suite.run(Otter, &["wait", SYNC, "--timeout", "1s"]).await.code, Some(1));
    assert_eq!(pipeline.target.sql("SELECT id FROM shop.tick").await, [["1"]]);
}
