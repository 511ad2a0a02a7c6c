//! The broker's own subscribers, on real destinations.

mod cache;
mod cases;
mod failover;
mod search;
mod story;
mod warehouse;

use std::path::PathBuf;

use integration::{Backend, Output, Program, Server, Suite, TOPIC, config, until};
use serde_json::Value;

/// A source with a database `shop`, and the programs around it.
struct Lab {
    source: Server,
    suite: Suite,
}

/// A sink's section, with these further keys. It mends drifted tables with hardly a pause.
fn section(name: &str, kind: &str, keys: &str) -> String {
    format!("[sinks.{name}]\ntype = '{kind}'\nfrom = '{TOPIC}'\nreread_every = '100ms'\n{keys}\n")
}

impl Lab {
    async fn new(flavor: integration::Flavor, backend: Backend) -> Self {
        let source = Server::start(flavor, &[]).await;
        source.sql("CREATE DATABASE shop CHARSET utf8mb4").await;
        Self { source, suite: Suite::on(backend, "") }
    }

    /// On the flavor that starts soonest.
    async fn quick() -> Self {
        Self::new(*integration::Flavor::under_test().last().unwrap(), Backend::Embedded).await
    }

    /// Starts the programs, or starts them again, with these sinks.
    async fn run(&mut self, sinks: &str) {
        self.suite.configure(&(config::source(&self.source.url(), "shop*") + sinks));
        self.suite.start(Program::Eromanga).await;
        self.suite.start(Program::Erosa).await;
    }

    async fn sql(&self, statements: &str) -> Vec<Vec<String>> {
        self.source.sql(&format!("USE shop; {statements}")).await
    }

    async fn command(&self, words: &str) -> Output {
        sink_command(&self.suite, words).await
    }

    async fn wait(&self, name: &str) {
        wait(&self.suite, name).await;
    }

    async fn status(&self, name: &str) -> Value {
        serde_json::from_str(&self.command(&format!("show {name} --json")).await.success()).unwrap()
    }

    /// Waits until the sink is in this state, and its error has these words.
    async fn awaits(&self, name: &str, state: &str, words: &str) {
        until(&format!("{name} is {state} with `{words}`"), async || {
            let status = self.status(name).await;
            status["state"] == state && status["fault"].to_string().contains(words)
        })
        .await;
    }

    fn file(&self, name: &str) -> PathBuf {
        self.suite.config_path().with_file_name(name)
    }
}

async fn sink_command(suite: &Suite, words: &str) -> Output {
    suite.run(Program::Eromanga, &Vec::from_iter(["sink"].into_iter().chain(words.split(' ')))).await
}

async fn wait(suite: &Suite, name: &str) {
    sink_command(suite, &format!("wait {name} --timeout 80s")).await.success();
}

/// A value as MySQL's client prints it.
fn text(value: &Value) -> String {
    match value {
        Value::Null => "NULL".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
