//! Jobs that must fail or be refused, and leave the table as it was.

use integration::{Flavor, Server, inserts, until};
use mysql_async::prelude::Queryable;

use super::{Job, MODES, assert_like_model, in_both, reset, server};
use crate::{flavors, sources::assert_mentions};

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, v TYPE); INSERT INTO t VALUES (1, GOOD)";

/// The column's type, a value that fits, one that does not, and the change.
const MISFITS: [[&str; 4]; 17] = [
    ["VARCHAR(20)", "'0.1'", "'16777217'", "MODIFY v FLOAT"],
    ["VARCHAR(20)", "'0.1'", "'12345678901234567891'", "MODIFY v DOUBLE"],
    ["VARCHAR(20)", "'-10:00:00'", "'2020-03-04 10:00:00'", "MODIFY v TIME"],
    ["VARCHAR(9)", "'0'", "'00501'", "MODIFY v INT"],
    ["ENUM('1', '20')", "'1'", "'20'", "MODIFY v INT"],
    ["INT", "2", "5", "MODIFY v INT AS (id * 2) STORED"],
    ["VARCHAR(9)", "'ab'", "'abcdef'", "MODIFY v VARCHAR(3)"],
    ["VARCHAR(9)", "'ab'", "'ab    '", "MODIFY v VARCHAR(3)"],
    ["VARCHAR(9)", "'é'", "'獭'", "MODIFY v VARCHAR(9) CHARSET latin1"],
    ["VARCHAR(9) COLLATE utf8mb4_bin", "'a'", "'A'", "MODIFY v VARCHAR(9) COLLATE utf8mb4_general_ci, ADD UNIQUE (v)"],
    ["INT", "1", "NULL", "MODIFY v INT NOT NULL"],
    ["INT", "1", "-1", "MODIFY v INT UNSIGNED"],
    ["DECIMAL(6,3)", "1.5", "1.555", "MODIFY v DECIMAL(6,2)"],
    ["DOUBLE", "0.5", "0.1", "MODIFY v FLOAT"],
    ["BIGINT", "1", "9007199254740993", "MODIFY v DOUBLE"],
    ["DATETIME(3)", "'2020-01-01'", "'2020-01-01 00:00:00.4'", "MODIFY v DATE"],
    ["TIMESTAMP NULL", "'2020-01-01'", "NULL", "MODIFY v TIMESTAMP NOT NULL DEFAULT '2001-01-01'"],
];

#[tokio::test]
async fn a_value_that_would_change_fails_the_job_and_names_its_row() {
    for flavor in flavors() {
        let server = server(flavor).await;
        let job = Job::on(&server);
        for (number, [kind, good, bad, alter]) in MISFITS.into_iter().enumerate() {
            let (table, write) =
                (TABLE.replace("TYPE", kind).replace("GOOD", good), format!("INSERT INTO t VALUES (77, {bad})"));
            let (early, late) = (MODES[number % 2], MODES[1 - number % 2]);
            reset(&server, &table).await;
            let running = job.hold(&["--alter", alter, "--mode", late]).await;
            in_both(&server, &write).await;
            job.fails("switch", &[]).await;
            assert_like_model(&server, alter).await;
            drop(running);

            assert_mentions(
                &job.fails("run", &["--alter", alter, "--mode", early]).await,
                &["(id = 77)", "has not changed shop.t"],
            );
            assert_like_model(&server, alter).await;
        }
        keys_that_become_one(&server).await;
    }
}

async fn keys_that_become_one(server: &Server) {
    let job = Job::on(server);
    for mode in MODES {
        reset(server, "CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_bin PRIMARY KEY); INSERT INTO t VALUES ('a')")
            .await;
        let running =
            job.hold(&["--alter", "CONVERT TO CHARSET utf8mb4 COLLATE utf8mb4_general_ci", "--mode", mode]).await;
        in_both(server, "INSERT IGNORE INTO t VALUES ('A')").await;
        assert_mentions(&running.exits_with(1).await, &["(k = 'A')", "Duplicate entry"]);
        assert_like_model(server, mode).await;
    }
    reset(server, "CREATE TABLE t (k DECIMAL(4,1) PRIMARY KEY); INSERT INTO t VALUES (1), (2.5)").await;
    assert_mentions(&job.fails("run", &["--alter", "MODIFY k INT"]).await, &["(k = 2.5)"]);
}

#[tokio::test]
async fn what_cannot_be_done_right_is_refused_with_the_reason() {
    let server = server(Flavor::preferred()).await;
    let job = Job::on(&server);
    let plain = "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT)";
    let wider: &[&str] = &["--alter", "MODIFY v BIGINT"];
    let refusals: [(&str, &[&str], &str); 15] = [
        (
            "CREATE TABLE t (id INT PRIMARY KEY, v INT, w CHAR(36) DEFAULT (UUID()))",
            &["--set", "w=v"],
            "default that varies",
        ),
        (plain, &["--alter", "ADD w CHAR(9), MODIFY v CHAR(9)", "--set", "w=HEX(v)"], "of another kind"),
        (
            &format!("{plain}; CREATE TRIGGER own BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 1"),
            &["--alter", "CHANGE v w INT"],
            "trigger `own` uses `v`",
        ),
        ("CREATE TABLE t (v INT)", wider, "no primary key"),
        (
            "CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE t (id INT PRIMARY KEY, v INT, FOREIGN KEY (id) REFERENCES p (id))",
            wider,
            "has foreign key",
        ),
        (&format!("{plain}; CREATE TABLE c (t INT, FOREIGN KEY (t) REFERENCES t (id))"), wider, "points at shop.t"),
        (
            &format!("{plain}; CREATE TRIGGER own BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 1"),
            &["--alter", "DROP v"],
            "trigger `own` uses `v`",
        ),
        (plain, &["--alter", "DROP id"], "`id` is in the key"),
        (plain, &["--alter", "RENAME TO u"], "renames the table"),
        (plain, &["--alter", "MODIFY nothing INT"], "Unknown column 'nothing'"),
        (plain, &["--alter", "ADD w INT", "--set", "w=id * 2"], "has no value yet"),
        (plain, &["--alter", "ADD w INT", "--set", "w=SUM(v)"], "group function"),
        (plain, &["--alter", "ADD w INT", "--set", "x=v"], "--set names `x`"),
        (plain, &["--alter", "DROP PRIMARY KEY, ADD PRIMARY KEY (id, v)", "--mode", "double-write"], "--mode chase"),
        ("CREATE VIEW t AS SELECT 1 v", wider, "has no table shop.t"),
    ];
    // MySQL 5.7 has no expression as a default.
    for (setup, options, reason) in refusals.into_iter().skip(usize::from(server.flavor() == Flavor::Mysql57)) {
        reset(&server, setup).await;
        assert_mentions(&job.fails("run", &[options, &["--dry-run"]].concat()).await, &[reason]);
        assert_mentions(&job.fails("run", options).await, &[reason]);
        assert_eq!(job.status().await["step"], serde_json::Value::Null);
        assert_eq!(server.sql("SHOW TABLES FROM shop").await, server.sql("SHOW TABLES FROM model").await);
    }

    let partitioned = "CREATE TABLE t (id INT PRIMARY KEY, v INT) PARTITION BY RANGE (id DIV 100) \
        (PARTITION a VALUES LESS THAN (1), PARTITION b VALUES LESS THAN (2), PARTITION c VALUES LESS THAN (3))";
    reset(&server, &format!("{partitioned}; {}", inserts("t", 300, "n, n"))).await;
    let mut reader = server.connect().await;
    let running = job.hold(&[wider, &["--mode", "double-write"]].concat()).await;
    // Once the job is past its last verification, only the look under the lock can tell.
    reader.query_drop("BEGIN; SELECT * FROM shop.t LIMIT 1").await.unwrap();
    let truncate = async {
        until("the job tries to switch", async || job.status().await["step"] == "switching").await;
        // It must be in the queue before the reader leaves, or the switch may come first.
        let make_way = async {
            let waiting =
                "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'ALTER%' AND state LIKE '%metadata lock'";
            until("the ALTER waits", async || !server.sql(waiting).await.is_empty()).await;
            reader.query_drop("COMMIT").await.unwrap();
        };
        let mut truncator = server.connect().await;
        tokio::join!(truncator.query_drop("ALTER TABLE shop.t TRUNCATE PARTITION b"), make_way).0.unwrap();
    };
    tokio::join!(truncate, job.fails("switch", &[]));
    assert_mentions(&running.exits_with(1).await, &["no trigger firing"]);

    for mode in MODES {
        for meddling in [
            "ALTER TABLE t ADD w INT",
            "TRUNCATE t",
            "CREATE TRIGGER own BEFORE INSERT ON t FOR EACH ROW SET NEW.v = 1",
        ] {
            reset(&server, "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)").await;
            let running = job.hold(&[wider, &["--mode", mode]].concat()).await;
            in_both(&server, meddling).await;
            job.fails("switch", &[]).await;
            assert_mentions(&running.exits_with(1).await, &["The migration is cancelled"]);
            assert_like_model(&server, meddling).await;
        }
    }
}
