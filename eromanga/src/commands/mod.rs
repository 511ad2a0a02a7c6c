//! The commands that talk to a running broker.

mod sink;
mod subscription;
mod tail;

use bytesize::ByteSize;
use cdc_config::Config;
use cdc_link::{BrokerClient, TopicStatus};
use cdc_program::{Result, Retries, print};
use reqwest::{Method, RequestBuilder};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
pub use sink::SinkCommand;
pub use subscription::SubscriptionCommand;
pub use tail::Tail;

/// A command waits this long for a broker that is starting or changing its owner.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(10);

/// For the broker of a server's or a cluster's topic.
fn client(config: &Config, topic: &str) -> Result<BrokerClient> {
    if !config.clusters.contains_key(topic) {
        config.source(topic)?;
    } else if !config.has_stream(topic) {
        return Err(crate::topic::no_stream(topic));
    }
    Ok(BrokerClient::new(config, topic))
}

async fn call<T: DeserializeOwned>(
    broker: &BrokerClient,
    method: Method,
    path: &[&str],
    complete: impl Fn(RequestBuilder) -> RequestBuilder,
) -> Result<T> {
    let (began, mut retries) = (std::time::Instant::now(), Retries::default());
    loop {
        match broker.call(method.clone(), path, &complete).await {
            Err(fault) if began.elapsed() < PATIENCE => retries.after(fault).await?,
            outcome => return outcome,
        }
    }
}

/// One item a line: as JSON, or else as `describe` has it.
fn print_all<T: Serialize>(items: &[T], as_json: bool, describe: impl Fn(&T) -> String) -> Result<()> {
    let line = |item| if as_json { serde_json::to_string(item).expect("it is plain data") } else { describe(item) };
    print(items.iter().map(|item| line(item) + "\n").collect::<String>().as_bytes()).map(drop)
}

pub async fn topics(config: &Config, as_json: bool) -> Result<()> {
    let broker = BrokerClient::at(&config.broker.url, "");
    let topics: Vec<TopicStatus> = call(&broker, Method::GET, &["topics"], |request| request).await?;
    print_all(&topics, as_json, |TopicStatus { topic, start, end, bytes, lag_seconds, capturing, fault, .. }| {
        let (size, erosa) = (ByteSize(*bytes).display().si(), if *capturing { "capturing" } else { "no erosa" });
        let fault = fault.as_ref().map(|fault| format!("\n  {fault}")).unwrap_or_default();
        format!("{topic}: offsets {start} to {end}, {size}, {erosa}, lag {lag_seconds:.1} s{fault}")
    })
}

pub async fn schema(config: &Config, topic: &str, tables: Option<String>) -> Result<()> {
    let (broker, complete) = (client(config, topic)?, |request: RequestBuilder| request.query(&[("tables", &tables)]));
    let tables: Vec<Value> = call(&broker, Method::GET, &["topics", topic, "schema"], complete).await?;
    print_all(&tables, true, Value::to_string)
}
