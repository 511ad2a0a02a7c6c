//! The time from sending a commit to the source until a long-polling subscriber, which acknowledges each page, has it.

use std::time::{Duration, Instant};

use integration::{Broker, Server, Suite};
use mysql_async::prelude::Queryable;
use tokio::time::interval;

use crate::{Bench, measure::verdict};

const TRANSACTIONS_PER_SECOND: u32 = 500;
const TRANSACTIONS: usize = 10_000;
const WARM_UP_TRANSACTIONS: usize = 100;
const P99_GOAL_MS: f64 = 5.0;
const SUBSCRIPTION: &str = "latency";

pub async fn commit_to_subscriber(bench: Bench) {
    let source = bench.source().await;
    source.sql("CREATE DATABASE shop; CREATE TABLE shop.ping (id INT PRIMARY KEY, note CHAR(64))").await;
    let suite = Suite::capturing(&source, "shop").await;
    suite.subscribe(SUBSCRIPTION, "shop.ping").await;

    let count = WARM_UP_TRANSACTIONS + bench.scaled(TRANSACTIONS);
    let (sent, received) = tokio::join!(send(&source, count), receive(&suite.broker, count));
    let mut delays: Vec<_> =
        sent.iter().zip(received).skip(WARM_UP_TRANSACTIONS).map(|(sent, at)| at - *sent).collect();
    delays.sort();
    let [p50, p99] = [50, 99].map(|percent| delays[(delays.len() - 1) * percent / 100].as_secs_f64() * 1000.0);
    let rate = (count - 1) as f64 / (sent[count - 1] - sent[0]).as_secs_f64();
    let goal = verdict(&format!("{P99_GOAL_MS} ms at p99"), p99 <= P99_GOAL_MS);
    println!("  {rate:.0} transactions/s  p50 {p50:.2} ms  p99 {p99:.2} ms{goal}");
}

async fn send(source: &Server, count: usize) -> Vec<Instant> {
    let mut connection = source.connect().await;
    let mut pace = interval(Duration::from_secs(1) / TRANSACTIONS_PER_SECOND);
    let mut sent = Vec::with_capacity(count);
    for id in 0..count {
        pace.tick().await;
        sent.push(Instant::now());
        connection.query_drop(format!("INSERT INTO shop.ping VALUES ({id}, SHA2({id}, 256))")).await.expect("insert");
    }
    sent
}

async fn receive(broker: &Broker, count: usize) -> Vec<Instant> {
    let mut received = Vec::with_capacity(count);
    while received.len() < count {
        let page = broker.next_page(SUBSCRIPTION, 1000).await;
        let now = Instant::now();
        for event in &page.events {
            assert_eq!(event["after"]["id"], received.len(), "events come once and in order");
            received.push(now);
        }
        broker.ack(SUBSCRIPTION, &page).await;
    }
    received
}
