//! How long a reshard takes under writes, and how long it pauses them.

use std::time::Duration;

use integration::{CLUSTER, Program, Shards};

use crate::{
    Bench,
    apply::Replica,
    measure::{STEP_LIMIT, timed, verdict},
};

const ALL: [&str; 4] = ["s0", "s1", "s2", "s3"];
const ROWS: usize = 1_000_000;
const DOUBLING_GOAL: Duration = Duration::from_secs(3);
const PAUSE_GOAL: Duration = Duration::from_millis(100);

pub async fn all(bench: Bench) {
    for rows in [bench.scaled(ROWS) / 10, bench.scaled(ROWS)] {
        double(bench, rows).await;
        copy(bench, rows).await;
    }
}

/// The standbys are native replicas.
async fn double(bench: Bench, rows: usize) {
    let (a, b, c, d) = tokio::join!(bench.server(&[]), bench.server(&[]), Replica::start(bench), Replica::start(bench));
    let mut lab = Shards::among(vec![a, b]);
    lab.fill(&ALL[..2], rows).await;
    for (index, replica) in [c, d].into_iter().enumerate() {
        replica.point_at(&lab.servers[index]).await;
        replica.catch_up(&lab.servers[index]).await;
        lab.servers.push(replica.server);
    }
    start(&mut lab, "standbys = { s0 = \"s2\", s1 = \"s3\" }").await;
    lab.suite.run(Program::Otter, &["check", CLUSTER]).await.success();
    let (time, pause) = measure(&mut lab, "run --double --no-verify").await;
    let goal = verdict(&format!("{DOUBLING_GOAL:?} and {PAUSE_GOAL:?}"), time < DOUBLING_GOAL && pause < PAUSE_GOAL);
    println!("  --double    {rows:>8} rows  {time:>8.2?}  slowest write {pause:.0?}{goal}");
}

async fn copy(bench: Bench, rows: usize) {
    let mut lab = Shards::among(futures_util::future::join_all(ALL.map(|_| bench.server(&[]))).await);
    lab.fill(&ALL[..2], rows).await;
    start(&mut lab, "").await;
    let (time, pause) = measure(&mut lab, "run --to s0,s1,s2,s3").await;
    println!("  --to        {rows:>8} rows  {time:>8.2?}  slowest write {pause:.0?}");
}

async fn start(lab: &mut Shards, keys: &str) {
    lab.suite.patience = STEP_LIMIT;
    lab.configure(&ALL[..2], &format!("tables = {{ user = \"uid\" }}\n{keys}"));
    lab.start().await;
}

/// The job's time and the slowest write. No write may be lost.
async fn measure(lab: &mut Shards, job: &str) -> (Duration, Duration) {
    let clients = lab.start_clients(Duration::ZERO).await;
    let time = timed(async { drop(lab.reshard(job).await.success()) }).await;
    clients.advance(100).await;
    let pause = lab.stop_clients(clients).await;
    lab.reshard("finish").await.success();
    lab.assert_partitioned().await;
    (time, pause)
}
