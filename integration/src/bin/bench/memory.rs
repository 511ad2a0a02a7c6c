//! Each program's peak resident memory while one huge transaction passes through.

use integration::{Program, SYNC, inserts};

use crate::{Bench, apply::pipeline, measure::verdict};

const ROWS: usize = 5_000_000;
const GOAL_MB: u64 = 128;

pub async fn huge_transaction(bench: Bench) {
    let mut pipeline = pipeline(bench).await;
    pipeline.source.sql("CREATE TABLE shop.huge (id INT PRIMARY KEY, k BIGINT, c CHAR(64))").await;
    pipeline.start().await;

    let rows = bench.scaled(ROWS);
    pipeline.source.sql(&format!("BEGIN; {}; COMMIT", inserts("shop.huge", rows, "n, CRC32(n), SHA2(n, 256)"))).await;
    pipeline.suite.wait(SYNC).await;
    assert_eq!(pipeline.target.value::<usize>("SELECT COUNT(*) FROM shop.huge").await, rows);

    for program in Program::ALL {
        let peak_mb = pipeline.suite.daemon(program).peak_memory_bytes() / 1_000_000;
        let goal = verdict(&format!("under {GOAL_MB} MB"), peak_mb < GOAL_MB);
        println!("  {:<12}{peak_mb:>4} MB through {rows} rows{goal}", program.name());
    }
}
