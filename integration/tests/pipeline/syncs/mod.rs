//! What a sync does beyond copying: its options, its stops and the ways on from them.

mod merging;
mod options;
mod schema_changes;
mod shapes;
mod stops;

use integration::{DATABASE, Flavor, Pipeline, Program, SYNC, config, until};

const ITEM: &str = "CREATE TABLE shop.item (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(20) NOT NULL)";

/// A source on which `setup` has run, and a sync with further `keys`. No program runs yet.
async fn prepared(flavor: Flavor, setup: &str, keys: &str) -> Pipeline {
    let pipeline = Pipeline::new(flavor, &[]).await;
    pipeline.source.sql(setup).await;
    configure(&pipeline, keys);
    pipeline
}

fn configure(pipeline: &Pipeline, keys: &str) {
    let sections = config::one_way(SYNC, &pipeline.source.url(), &pipeline.target.url(), DATABASE);
    pipeline.suite.configure(&format!("{sections}{keys}\n"));
}

async fn following(flavor: Flavor, setup: &str, keys: &str) -> Pipeline {
    let mut pipeline = prepared(flavor, setup, keys).await;
    pipeline.start().await;
    pipeline
}

/// Waits for the sync to stop, and returns its error and its fix.
async fn stop_of(pipeline: &Pipeline, sync: &str) -> String {
    until("the sync stops", async || pipeline.suite.status(sync).await["state"] == "stopped").await;
    pipeline.suite.status(sync).await["fault"].to_string()
}

async fn otter(pipeline: &Pipeline, arguments: &[&str]) {
    let output = pipeline.suite.run(Program::Otter, arguments).await;
    assert_eq!(output.code, Some(0), "otter {arguments:?}: {}{}", output.stdout, output.stderr);
}
