//! The broker alone, on each back end. A stand-in for erosa publishes bulk rows.

mod readers;

use std::time::Duration;

use cdc_link::{Frame, FromConsumer};
use integration::{
    Backend, Port,
    Program::{Eromanga, Erosa},
    Proxy, Publisher, Suite, TOPIC, config, link_client, until,
};
use readers::Protocol;

use crate::{
    Bench,
    measure::{timed, verdict},
    workload::Workload,
};

const ROWS: usize = 2_000_000;
const MANY: usize = 50;
const ROWS_FOR_EACH_OF_MANY: usize = 100_000;
const PULL_GOAL: f64 = 1e6;
const MEMORY_GOAL_MB: u64 = 128;
const LOG_BYTES: usize = 10_000_000_000;
const RESTART_GOAL: Duration = Duration::from_secs(1);
const ROUND_TRIP: Duration = Duration::from_millis(200);

fn per_second(count: u64, time: Duration) -> f64 {
    count as f64 / time.as_secs_f64()
}

fn print_memory(suite: &mut Suite) {
    let peak_mb = suite.daemon(Eromanga).peak_memory_bytes() / 1_000_000;
    println!(
        "    peak memory {peak_mb} MB{}",
        verdict(&format!("under {MEMORY_GOAL_MB} MB"), peak_mb < MEMORY_GOAL_MB)
    );
}

pub async fn subscribers(bench: Bench) {
    for backend in Backend::ALL {
        let (canal, rows) = (Port::reserve(), bench.scaled(ROWS) as u64);
        let mut suite =
            Suite::on(backend, &format!("canal_listen = \"{}\"\n{}", canal.address(), config::topic_alone()));
        suite.start(Eromanga).await;
        let mut publisher = Publisher::connect(suite.broker.url()).await;
        println!("  {backend:?}: stores {:.0}k rows/s", per_second(rows, timed(publisher.insert(rows)).await) / 1e3);
        for protocol in [Protocol::Pull, Protocol::Webhook, Protocol::Sse, Protocol::Canal(canal.address())] {
            let one = per_second(rows, protocol.drain(&suite.broker, 1, 0..rows).await);
            let each = bench.scaled(ROWS_FOR_EACH_OF_MANY) as u64;
            let many = per_second(each * MANY as u64, protocol.drain(&suite.broker, MANY, rows - each..rows).await);
            let has_goal = backend == Backend::Embedded && protocol == Protocol::Pull;
            let goal = if has_goal { verdict("1000k for one", one >= PULL_GOAL) } else { String::new() };
            println!(
                "    {:<9}{:>6.0}k events/s to one {:>6.0}k to {MANY} together{goal}",
                protocol.name(),
                one / 1e3,
                many / 1e3
            );
        }
        print_memory(&mut suite);
    }
}

pub async fn restart(bench: Bench) {
    for backend in Backend::ALL {
        let mut suite = Suite::on(backend, &config::topic_alone());
        suite.start(Eromanga).await;
        let (mut publisher, mut bytes) = (Publisher::connect(suite.broker.url()).await, 0);
        while bytes < bench.scaled(LOG_BYTES) as u64 {
            publisher.insert(100_000).await;
            bytes = topic_figure(&suite, "bytes").await;
        }
        println!("  {backend:?}:");
        print_memory(&mut suite);
        suite.kill(Eromanga);
        let time = timed(suite.start(Eromanga)).await;
        assert_eq!(topic_figure(&suite, "bytes").await, bytes);
        println!(
            "    serves {:.1} GB after {:.2} s{}",
            bytes as f64 / 1e9,
            time.as_secs_f64(),
            verdict("1 s", time < RESTART_GOAL)
        );
    }
}

async fn topic_figure(suite: &Suite, name: &str) -> u64 {
    suite.broker.get(&format!("/v1/topics/{TOPIC}")).await[name].as_u64().expect("it is a number")
}

/// The real erosa publishes one backlog to a broker beside it, and to one far away. Times start at the first batch.
pub async fn distance(bench: Bench) {
    let (source, bench) = (bench.source().await, Bench { scale: bench.scale * 3.0, ..bench });
    source.sql("CREATE DATABASE shop CHARSET utf8mb4").await;
    Workload::Bulk.create_tables(bench, &source).await;
    let mut suites = [Suite::capturing(&source, "shop").await, Suite::capturing(&source, "shop").await];
    suites.iter_mut().for_each(|suite| suite.kill(Erosa));
    let rows = Workload::Bulk.write(bench, &source).await as u64;

    let proxy = Proxy::to(suites[1].broker_address()).await;
    proxy.delay(ROUND_TRIP);
    suites[1].configure(&config::site(TOPIC, &source.url(), "shop", &proxy.http_url()));
    let mut rates = Vec::new();
    for suite in &mut suites {
        let before = topic_figure(suite, "end").await;
        suite.start(Erosa).await;
        until("erosa publishes", async || topic_figure(suite, "end").await > before + 100).await;
        let left = (before + rows).saturating_sub(topic_figure(suite, "end").await);
        let time =
            timed(until("erosa has caught up", async || topic_figure(suite, "end").await >= before + rows)).await;
        rates.push(per_second(left, time) / 1e3);
    }
    let (near, far, sent) =
        (rates[0], rates[1], proxy.bytes_passed() as f64 / topic_figure(&suites[1], "bytes").await as f64);
    println!(
        "  capture {near:.0}k rows/s on loopback, {far:.0}k at {ROUND_TRIP:?}{}",
        verdict("within 2x", near <= 2.0 * far)
    );
    println!("  the wire carried {:.0}% of the batches' bytes", sent * 100.0);

    let mut link = link_client(&proxy.http_url()).consume("otter.far").await.expect("the broker takes a consumer");
    let start = first_cursor(&suites[1]).await;
    link.send(&FromConsumer::Start(Some(start)));
    let mut next_end = async || loop {
        if let Frame::Batch(batch) = link.receive().await.expect("the link holds") {
            break batch.header().end().offset;
        }
    };
    next_end().await;
    let time = timed(async { while next_end().await < rows {} }).await;
    println!("  otter's link brings {:.0}k rows/s at {ROUND_TRIP:?}", per_second(rows, time) / 1e3);
}

async fn first_cursor(suite: &Suite) -> cdc_change::Cursor {
    let mut stream = suite.broker.stream(&format!("/v1/topics/{TOPIC}/events?from=earliest"), None).await;
    stream.next().await;
    stream.last_id.and_then(|id| id.parse().ok()).expect("an event's id is a cursor")
}
