//! Merged, parallel apply gives the rows that applying one by one would.

use integration::{Program, SYNC};
use mysql_async::prelude::Queryable;

use super::following;
use crate::flavors;

const TABLES: &str = "USE shop; \
    CREATE TABLE plain (id INT PRIMARY KEY, pad TEXT); \
    CREATE TABLE named (id VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, slot INT UNIQUE, pad TEXT); \
    CREATE TABLE bag (n INT, pad TEXT); \
    CREATE TABLE parent (id INT PRIMARY KEY, pad TEXT); \
    CREATE TABLE child (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE)";

/// Few keys, so that changes meet, and large rows, so that a backlog makes several groups.
fn random_change(random: &mut fastrand::Rng, with_cascades: bool) -> String {
    let (a, b, pad) = (random.u32(..30), random.u32(..30), format!("REPEAT('{}', 9000)", random.alphanumeric()));
    let mut name = |n: u32| format!("'{}{n}{}'", random.choice(["k", "K"]).unwrap(), random.choice(["", " "]).unwrap());
    let (name_a, name_b) = (name(a), name(b));
    match random.u32(..if with_cascades { 15 } else { 11 }) {
        0 | 1 => format!("INSERT INTO plain VALUES ({a}, {pad}) ON DUPLICATE KEY UPDATE pad = {pad}"),
        2 => format!("UPDATE IGNORE plain SET id = {b} WHERE id = {a}"),
        3 => format!("DELETE FROM plain WHERE id = {a}"),
        4 | 5 => format!("REPLACE INTO named VALUES ({name_a}, {b}, {pad})"),
        6 => format!("UPDATE IGNORE named SET id = {name_b} WHERE id = {name_a}"),
        7 => format!("UPDATE IGNORE named SET slot = {b} WHERE id = {name_a}"),
        8 => format!("UPDATE named SET pad = {pad} WHERE id = {name_a}"),
        9 => format!("INSERT INTO bag VALUES ({a}, 'x'), ({a}, 'X')"),
        10 => format!("DELETE FROM bag WHERE n = {a} AND BINARY pad = 'X' LIMIT 1"),
        11 => format!("INSERT IGNORE INTO parent VALUES ({a}, {pad})"),
        12 => format!("INSERT IGNORE INTO child VALUES ({a}, {b})"),
        13 => format!("UPDATE IGNORE parent SET id = {b} WHERE id = {a}"),
        _ => format!("DELETE FROM parent WHERE id = {a} AND {b} < 10"),
    }
}

#[tokio::test]
async fn a_backlog_of_clashing_changes_ends_as_at_the_source() {
    for flavor in flavors() {
        let mut pipeline = following(flavor, TABLES, "").await;
        let mut source = pipeline.source.connect().await;
        source.query_drop("USE shop").await.unwrap();
        for (seed, with_cascades) in [(1, false), (2, true)] {
            pipeline.suite.kill(Program::Otter);
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..150 {
                let changes: Vec<_> = (0..20).map(|_| random_change(&mut random, with_cascades)).collect();
                source.query_drop(format!("BEGIN; {}; COMMIT", changes.join("; "))).await.unwrap();
            }
            pipeline.suite.start(Program::Otter).await;
            pipeline.assert_converges().await;
            assert_eq!(pipeline.suite.status(SYNC).await["state"], "following");
        }
        // A group that failed would be tried again one change at a time, and hide a fault in the merging.
        assert_eq!(pipeline.suite.log(Program::Otter).matches("applying to").count(), 3);
    }
}

#[tokio::test]
async fn groups_on_a_small_table_do_not_wait_on_each_other() {
    for flavor in flavors() {
        let mut pipeline = following(flavor, TABLES, "").await;
        let round = |n: u32| {
            let rows: Vec<_> = (1..=20).map(|id| format!("({}, 'x')", n * 100 + id)).collect();
            format!(
                "INSERT INTO shop.plain VALUES {}; DELETE FROM shop.plain WHERE id < {}",
                rows.join(", "),
                n * 100 + 18
            )
        };
        pipeline.source.sql(&(0..300).map(round).collect::<Vec<_>>().join("; ")).await;
        pipeline.assert_converges().await;
        assert!(!pipeline.suite.log(Program::Otter).contains("trying again"));
    }
}
