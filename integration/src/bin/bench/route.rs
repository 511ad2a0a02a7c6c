//! What the router costs a short query, what it saves a deep page, and what a scan costs it.

use std::time::Duration;

use futures_util::future::join_all;
use integration::{Program, Router, Shards, inserts, run, sysbench};
use mysql_async::{Conn, prelude::Queryable};

use crate::{
    Bench,
    measure::{Comparison, STEP_LIMIT, timed, verdict},
};

const POINT_ROWS: usize = 100_000;
const POINT_SECONDS: u32 = 4;
const POINT_GOAL: f64 = 0.6;
const SCAN_ROWS: usize = 10_000_000;
const PAGE_OFFSET: usize = 500_000;
const PAGE_ROWS: usize = 20;
const MEMORY_GOAL_MB: u64 = 128;
const SHARDS: [&str; 2] = ["s0", "s1"];

/// Gives each shard its share of sysbench's table, with values of `c` that have so many characters.
async fn cluster(bench: Bench, rows: usize, width: usize) -> (Shards, Router) {
    let mut lab = Shards::among(
        join_all(SHARDS.map(|_| bench.server(&["--skip-log-bin", "--innodb-flush-log-at-trx-commit=0"]))).await,
    );
    join_all(lab.servers.iter().enumerate().map(async |(index, server)| {
        server.sql(&fill("app", rows / SHARDS.len(), &format!("(n * {} + {index})", SHARDS.len()), width)).await
    }))
    .await;
    lab.configure(&SHARDS, "tables = { sbtest1 = \"id\" }\nstream = false");
    lab.suite.start(Program::Eromanga).await;
    let router = Router::start(&lab).await;
    (lab, router)
}

fn fill(database: &str, rows: usize, id: &str, width: usize) -> String {
    let values = inserts("sbtest1", rows, &format!("{id}, CRC32({id}) >> 12, LEFT(SHA2({id}, 512), {width})"));
    format!(
        "CREATE DATABASE {database}; USE {database}; CREATE TABLE sbtest1 (id INT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL); \
         {values}; CREATE INDEX k ON sbtest1 (k); ANALYZE TABLE sbtest1"
    )
}

/// The peer is one of the shards' servers, with all the rows in another database.
pub async fn point_selects(bench: Bench) {
    let rows = bench.scaled(POINT_ROWS);
    let (lab, router) = cluster(bench, rows + 2, 119).await;
    lab.servers[0].sql(&fill("whole", rows + 1, "n", 119)).await;
    for (protocol, mode, threads) in
        [("prepared", "auto", 16), ("text", "disable", 16), ("prepared", "auto", 4), ("prepared", "auto", 1)]
    {
        let rate = async |port, database| {
            let options = format!(
                "--mysql-db={database} --db-ps-mode={mode} --threads={threads} --time={POINT_SECONDS} --table-size={rows} \
                 --rand-type=uniform oltp_point_select run"
            );
            let report = run(sysbench(port, &options), b"", STEP_LIMIT).await.success();
            let count = report
                .split_once("transactions:")
                .and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<f64>().ok());
            count.expect("sysbench reports its transactions") / f64::from(POINT_SECONDS)
        };
        let (direct, routed) = (rate(lab.servers[0].port(), "whole").await, rate(router.port(), "app").await);
        let goal = if threads == 16 { verdict("60%", routed / direct >= POINT_GOAL) } else { String::new() };
        println!(
            "  {protocol:<9}{threads:>3} clients  {:>3.0}%  routed {routed:>6.0}/s  direct {direct:>6.0}/s{goal}",
            routed / direct * 100.0
        );
    }
}

pub async fn scans(bench: Bench) {
    let (rows, offset) = (bench.scaled(SCAN_ROWS), bench.scaled(PAGE_OFFSET));
    let (_lab, router) = cluster(bench, rows, 16).await;
    let mut client = router.connect().await;
    for (workload, query) in
        [("by key", "SELECT * FROM sbtest1 ORDER BY id"), ("by index", "SELECT id, k FROM sbtest1 ORDER BY k DESC")]
    {
        let (ours, page) = best_page(&mut client, &format!("{query} LIMIT {PAGE_ROWS} OFFSET {offset}")).await;
        // With a HAVING the router merges the whole prefix.
        let whole = query.replace("ORDER", "HAVING TRUE ORDER");
        let (peer, expected) = best_page(&mut client, &format!("{whole} LIMIT {PAGE_ROWS} OFFSET {offset}")).await;
        assert_eq!((page.len(), &page), (PAGE_ROWS, &expected));
        Comparison { workload, rows: offset, ours, peer, goal: Some(3.0) }.print();
    }
    let groups =
        "SELECT k, COUNT(*), AVG(id) FROM sbtest1 WHERE k < 100000 GROUP BY k HAVING COUNT(*) > 1 ORDER BY 2 DESC";
    for (workload, query) in [
        ("full scan", "SELECT * FROM sbtest1"),
        ("sorted scan", "SELECT * FROM sbtest1 ORDER BY id"),
        ("groups", groups),
    ] {
        let mut count = 0;
        let time = timed(async {
            count = client.query_fold(query, 0, |count, _: mysql_async::Row| count + 1).await.expect("scan")
        })
        .await;
        assert!(count == rows || query == groups, "{count} rows");
        let peak_mb = router.process.peak_memory_bytes() / 1_000_000;
        let goal = verdict(&format!("under {MEMORY_GOAL_MB} MB"), peak_mb < MEMORY_GOAL_MB);
        println!("  {workload:<12}{count:>9} rows  {time:>8.2?}  {peak_mb:>4} MB{goal}");
    }
}

async fn best_page(client: &mut Conn, query: &str) -> (Duration, Vec<i64>) {
    let (mut best, mut ids) = (Duration::MAX, Vec::new());
    for _ in 0..3 {
        let read = async {
            ids = client.query_map(query, |row: mysql_async::Row| row.get(0).expect("an id")).await.expect("a page")
        };
        best = best.min(timed(read).await);
    }
    (best, ids)
}
