//! Two sites that both take writes: how fast changes go up, how soon they are visible, and what a long outage costs.

use std::time::{Duration, Instant};

use integration::{DATABASE, Program, SYNC, Server, Sites, inserts};
use mysql_async::prelude::Queryable;
use tokio::time::interval;

use crate::{
    Bench, apply,
    measure::{Comparison, STEP_LIMIT, timed, verdict},
    workload::Workload,
};

const SHARE_OF_ONE_WAY: f64 = 0.7;
const PINGS: usize = 2000;
const PINGS_PER_SECOND: u32 = 200;
const P99_GOAL_MS: f64 = 30.0;
const BACKLOG_CHANGES: usize = 10_000_000;
const BACKLOG_GOAL_MB: u64 = 256;

async fn start(bench: Bench) -> Sites<2> {
    let server =
        async |site| bench.server(&["--auto-increment-increment=2", &format!("--auto-increment-offset={site}")]).await;
    let mut sites = Sites::among(tokio::join!(server(1), server(2)).into()).await;
    sites.suite.patience = STEP_LIMIT;
    Workload::Bulk.create_tables(bench, &sites.servers[0]).await;
    sites.servers[0]
        .sql("CREATE TABLE shop.ping (id INT PRIMARY KEY); CREATE TABLE shop.tally (id INT PRIMARY KEY, n INT)")
        .await;
    sites.start().await;
    sites
}

pub async fn all(bench: Bench) {
    let mut sites = start(bench).await;
    for (direction, [from, to]) in [("down", [0, 1]), ("up", [1, 0])] {
        commit_to_visible(bench, direction, &sites.servers[from], &sites.servers[to], from).await;
    }
    upward_backlog(bench, &mut sites).await;
}

/// The peer is a one-way sync with the same backlog.
async fn upward_backlog(bench: Bench, sites: &mut Sites<2>) {
    let mut pipeline = apply::pipeline(bench).await;
    pipeline.start().await;
    for workload in [Workload::Bulk, Workload::Oltp] {
        let (mut times, mut rows) = (Vec::new(), 0);
        for (suite, source, target) in [
            (&mut pipeline.suite, &pipeline.source, &pipeline.target),
            (&mut sites.suite, &sites.servers[1], &sites.servers[0]),
        ] {
            suite.kill(Program::Erosa);
            suite.kill(Program::Otter);
            rows = workload.write(bench, source).await;
            let catch_up = async {
                suite.start(Program::Erosa).await;
                suite.start(Program::Otter).await;
                suite.wait(SYNC).await;
            };
            times.push(timed(catch_up).await);
            let checksum = format!("CHECKSUM TABLE {}", workload.tables());
            assert_eq!(target.sql(&checksum).await, source.sql(&checksum).await);
        }
        Comparison { workload: workload.name(), rows, ours: times[1], peer: times[0], goal: Some(SHARE_OF_ONE_WAY) }
            .print();
    }
}

/// A reader asks the other site as often as a timer allows, which adds up to two milliseconds.
async fn commit_to_visible(bench: Bench, direction: &str, from: &Server, to: &Server, series: usize) {
    let (count, mut writer, mut reader) = (bench.scaled(PINGS), from.connect().await, to.connect().await);
    let first = series * count;
    let send = async {
        let (mut pace, mut sent) = (interval(Duration::from_secs(1) / PINGS_PER_SECOND), Vec::new());
        for id in first..first + count {
            pace.tick().await;
            sent.push(Instant::now());
            writer.query_drop(format!("INSERT INTO {DATABASE}.ping VALUES ({id})")).await.expect("insert");
        }
        sent
    };
    let receive = async {
        let (mut pace, mut seen) = (interval(Duration::from_millis(1)), Vec::new());
        while seen.len() < count {
            pace.tick().await;
            let end = reader
                .query_first(format!("SELECT IFNULL(MAX(id) + 1, 0) FROM {DATABASE}.ping"))
                .await
                .expect("select");
            seen.resize(end.unwrap_or(0_usize).saturating_sub(first), Instant::now());
        }
        seen
    };
    let (sent, seen) = tokio::join!(send, receive);
    let mut delays: Vec<_> = sent.iter().zip(seen).map(|(sent, seen)| seen - *sent).collect();
    delays.sort();
    let [p50, p99] = [50, 99].map(|percent| delays[(count - 1) * percent / 100].as_secs_f64() * 1000.0);
    println!(
        "  {direction:<12}p50 {p50:.1} ms  p99 {p99:.1} ms{}",
        verdict(&format!("{P99_GOAL_MS} ms at p99"), p99 <= P99_GOAL_MS)
    );
}

/// Each change of the high site is to a row of its own, which is the most that the judge can have to remember. The
/// low site writes a tenth as many, and a thousandth of those are in conflict.
pub async fn long_outage(bench: Bench) {
    let mut sites = start(bench).await;
    sites.suite.kill(Program::Otter);
    let (changes, [high, low]) = (bench.scaled(BACKLOG_CHANGES), &sites.servers);
    let (at_high, at_low) = (
        inserts("shop.tally", changes, "n, 1"),
        inserts("shop.tally", changes / 10, "IF(n % 1000 = 0, 10 * n, -n), 2"),
    );
    for (server, inserts) in [(high, at_high), (low, at_low)] {
        for statements in inserts.split(';').collect::<Vec<_>>().chunks(100) {
            server.sql(&statements.join(";")).await;
        }
    }
    sites.suite.start(Program::Otter).await;
    let seconds = timed(sites.suite.wait(SYNC)).await.as_secs_f64();
    let checksum = "CHECKSUM TABLE shop.tally";
    assert_eq!(sites.servers[0].sql(checksum).await, sites.servers[1].sql(checksum).await);
    let peak_mb = sites.suite.daemon(Program::Otter).peak_memory_bytes() / 1_000_000;
    let goal = verdict(&format!("under {BACKLOG_GOAL_MB} MB"), peak_mb < BACKLOG_GOAL_MB);
    println!("  {:<12}{peak_mb} MB and {seconds:.0} s for {changes} changes at the high site{goal}", "outage");
}
