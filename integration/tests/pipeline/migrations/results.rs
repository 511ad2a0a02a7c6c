//! Keys, types and names of many kinds, with writes before the switch and after it.

use integration::{Flavor, Server, inserts, quote};

use super::{Job, MODES, assert_like_model, in_both, reset, server};
use crate::flavors;

#[derive(Default)]
struct Case {
    columns: &'static str,
    /// In terms of `n`.
    values: &'static str,
    alter: &'static str,
    sets: &'static [&'static str],
    /// Made while the job is held.
    writes: &'static str,
    /// Takes the place of the plain ALTER on the twin.
    model: &'static str,
    /// Triggers cannot follow a key that changes so.
    only_chase: bool,
}

fn cases() -> Vec<Case> {
    vec![
        Case {
            columns: "a VARCHAR(9) CHARSET latin1, b VARBINARY(4), c ENUM('z', 'y', 'x'), n INT, PRIMARY KEY (c, a, b)",
            values: "CONCAT(ELT(n % 3 + 1, 'é', 'E', 'z'''), n % 50), CHAR(n DIV 50, 0, 255), n % 3 + 1, n",
            alter: "CONVERT TO CHARSET utf8mb4 COLLATE utf8mb4_bin",
            writes: "UPDATE t SET a = UPPER(a) WHERE n % 7 = 0; DELETE FROM t WHERE n % 11 = 0; UPDATE t SET c = 'x' WHERE n = 3",
            ..Case::default()
        },
        Case {
            columns: "at TIMESTAMP(3) DEFAULT '2001-01-01', d DECIMAL(6,2) ZEROFILL, f FLOAT, b BIT(9), day TIMESTAMP NULL, \
                      PRIMARY KEY (at, d, f, b)",
            values: "'2020-01-01' + INTERVAL n DIV 9 * 250000 MICROSECOND, n % 3 * 0.5, n / 7, n % 300, NULL",
            alter: "MODIFY day TIMESTAMP(6) NULL",
            writes: "UPDATE t SET day = '2021-03-04 05:06:07' WHERE b < 40; DELETE FROM t WHERE b = 77",
            ..Case::default()
        },
        Case {
            columns: "id INT AUTO_INCREMENT PRIMARY KEY, a INT, b INT, gone INT, at TIMESTAMP NULL, price FLOAT, doc TEXT, \
                      e ENUM('p', 'q'), s SET('p', 'q'), digits VARCHAR(9), twice INT AS (id2 * 2) STORED, id2 INT",
            values: "n + 1, n, -n, 1, '2020-01-01' + INTERVAL n HOUR, n + 0.99, CONCAT('{\"b\":', n, ',\"a\":1}'), 'q', 'p,q', '1.5', n",
            alter: "CHANGE a b BIGINT, CHANGE b a INT FIRST, DROP gone, ADD gone INT NOT NULL, MODIFY at DATETIME, \
                    MODIFY price DECIMAL(8,2), MODIFY doc JSON, MODIFY e ENUM('q', 'r', 'p'), MODIFY s SET('q', 'p'), \
                    MODIFY digits DECIMAL(5,3), ADD half INT AS (id2 DIV 2) VIRTUAL",
            writes: "UPDATE t SET a = 5, at = '2022-02-02', price = 19.99 WHERE id < 9; INSERT INTO t (id) VALUES (9000); DELETE FROM t WHERE id = 9000",
            ..Case::default()
        },
        Case {
            columns: "id INT PRIMARY KEY, tenant INT NOT NULL, mail VARCHAR(20), UNIQUE (mail)",
            values: "n, n % 5, n",
            alter: "DROP PRIMARY KEY, ADD PRIMARY KEY (tenant, mail), MODIFY id VARCHAR(12) NOT NULL",
            writes: "UPDATE t SET mail = 'x' WHERE id = 1; UPDATE t SET mail = '1' WHERE id = 2; UPDATE t SET mail = '2', tenant = 9 WHERE id = 1",
            only_chase: true,
            ..Case::default()
        },
        Case {
            columns: "code BINARY(3) NOT NULL, name VARCHAR(30), cents INT, UNIQUE (code)",
            values: "CHAR(n + 256), CONCAT('Ada', n, ' Byron'), n * 7",
            alter: "ADD first_name VARCHAR(20) NOT NULL, DROP name, MODIFY cents DECIMAL(8,2)",
            sets: &["first_name=SUBSTRING_INDEX(t.name, ' ', 1)", " `cents` = cents / 100 -- now in euros"],
            writes: "UPDATE t SET name = 'Grace Hopper', cents = 1 WHERE cents < 70; SET binlog_row_image = MINIMAL; UPDATE t SET code = 'new' WHERE cents = 700",
            model: "ALTER TABLE t ADD first_name VARCHAR(20) NOT NULL, MODIFY cents DECIMAL(8,2); \
                    UPDATE t SET first_name = SUBSTRING_INDEX(name, ' ', 1), cents = cents / 100; ALTER TABLE t DROP name",
            ..Case::default()
        },
        Case {
            columns: "id BIGINT UNSIGNED PRIMARY KEY, n INT, CHECK (n >= 0)",
            values: "18446744073709551615 - n, n",
            alter: "PARTITION BY HASH (id) PARTITIONS 3",
            writes: "UPDATE t SET id = n WHERE n < 5",
            ..Case::default()
        },
    ]
}

async fn migrate(server: &Server, case: &Case, mode: &str) {
    let Case { columns, values, alter, writes, .. } = case;
    let target = if columns.contains("twice") { "t (id, a, b, gone, at, price, doc, e, s, digits, id2)" } else { "t" };
    reset(server, &format!("CREATE TABLE t ({columns}); {}", inserts(target, 1500, values))).await;
    let sets = case.sets.iter().flat_map(|set| ["--set", set]);
    let (job, options) =
        (Job::on(server), ["--alter", alter, "--mode", mode].into_iter().chain(sets).collect::<Vec<_>>());
    let running = job.hold(&options).await;
    in_both(server, writes).await;
    job.ok("switch", &[]).await;
    let log = running.exits_with(0).await;
    assert!(!log.contains("copied again"), "{mode} {alter}: {log}");
    job.ok("finish", &[]).await;
    let plain = format!("ALTER TABLE t {alter}");
    server.sql(&format!("USE model; {}", if case.model.is_empty() { &plain } else { case.model })).await;
    assert_like_model(server, &format!("{mode} {alter}")).await;
}

#[tokio::test]
async fn the_result_is_that_of_a_plain_alter() {
    for flavor in flavors() {
        let server = server(flavor).await;
        for case in cases() {
            for mode in &MODES[..if case.only_chase { 1 } else { 2 }] {
                migrate(&server, &case, mode).await;
            }
        }
        for (name, mode) in
            [format!("a`.b *é{}", "z".repeat(57)), "Order".to_owned()].iter().zip(MODES.into_iter().rev())
        {
            odd_names(&server, name, mode).await;
        }
        odd_names(&server, " a.b *?\\,é", "chase").await;
        old_and_new_code(&server).await;
        defaults(&server).await;
    }
}

async fn odd_names(server: &Server, name: &str, mode: &str) {
    let (table, alter) = (quote(name), "MODIFY `a b``` BIGINT, ADD `select` INT");
    reset(
        server,
        &format!("CREATE TABLE {table} (`é'` INT PRIMARY KEY, `a b``` INT); INSERT INTO {table} VALUES (1, 1), (2, 2)"),
    )
    .await;
    let job = Job { table: format!("shop.{table}"), ..Job::on(server) };
    let running = job.hold(&["--alter", alter, "--set", "`select`=`a b``` + 1", "--mode", mode]).await;
    in_both(server, &format!("UPDATE {table} SET `a b``` = 7 WHERE `é'` = 1")).await;
    job.ok("switch", &[]).await;
    running.exits_with(0).await;
    job.ok("finish", &[]).await;
    server.sql(&format!("USE model; ALTER TABLE {table} {alter}; UPDATE {table} SET `select` = `a b``` + 1")).await;
    assert_like_model(server, name).await;
}

async fn old_and_new_code(server: &Server) {
    reset(server, "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(20), n INT); INSERT INTO t VALUES (1, 'ada b', 0), (2, 'bob c', 0)").await;
    let alter = "ADD first VARCHAR(9) NOT NULL, ADD size INT NOT NULL DEFAULT 0, ADD token CHAR(36), MODIFY n BIGINT";
    let sets = ["first=SUBSTRING_INDEX(name, ' ', 1)", "size=LENGTH(name)", "token=UUID()", "n=n + 100"];
    let job = Job::on(server);
    job.ok(
        "run",
        &["--alter", alter].into_iter().chain(sets.iter().flat_map(|set| ["--set", set])).collect::<Vec<_>>(),
    )
    .await;
    let writes = "USE shop; UPDATE t SET name = 'ADA b' WHERE id = 1; INSERT INTO t (id, name) VALUES (3, 'cy dd');
        INSERT INTO t (id, name, first, size) VALUES (4, 'di e', 'Diana', 9); UPDATE t SET n = 4 WHERE id = 4;
        UPDATE t SET name = 'rob cc', first = 'Robert' WHERE id = 2";
    server.sql(writes).await;
    job.ok("finish", &[]).await;
    let rows = server
        .sql("UPDATE shop.t SET name = 'x' WHERE id = 3; SELECT first, size, n, LENGTH(token) FROM shop.t ORDER BY id")
        .await;
    assert_eq!(
        rows,
        [["ADA", "5", "100", "36"], ["Robert", "6", "100", "36"], ["cy", "5", "NULL", "36"], ["Diana", "9", "4", "36"]]
    );
}

/// Only a value that is exactly the default is filled, however the server prints that.
async fn defaults(server: &Server) {
    reset(server, "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)").await;
    let text = if server.flavor() == Flavor::Mysql57 { "CHAR(9) DEFAULT '[]'" } else { "JSON DEFAULT (JSON_ARRAY())" };
    let now = if server.flavor() == Flavor::Mysql57 { "NULL" } else { "CURRENT_TIMESTAMP" };
    let alter = format!(
        "MODIFY v BIGINT, ADD a {text}, ADD b BINARY(1) NOT NULL DEFAULT '', ADD c CHAR(1) DEFAULT 'x', \
         ADD d TIMESTAMP NOT NULL DEFAULT '2001-01-01', ADD e DATETIME DEFAULT {now}"
    );
    let sets = ["a=JSON_ARRAY(v)", "b=v", "c=v", "d=FROM_UNIXTIME(v)", "e=MAKEDATE(2020, v)"];
    let options: Vec<_> = ["--alter", &alter].into_iter().chain(sets.iter().flat_map(|set| ["--set", set])).collect();
    let job = Job::on(server);
    job.ok("run", &options).await;
    let writes = "SET time_zone = '-03:00'; INSERT INTO shop.t (id, v) VALUES (2, 2);
        INSERT INTO shop.t VALUES (3, 3, '[7]', 'b', 'X', FROM_UNIXTIME(9), '2022-02-02');
        SELECT a, b, c, UNIX_TIMESTAMP(d), DATE(e) FROM shop.t WHERE id > 1 ORDER BY id";
    assert_eq!(server.sql(writes).await, [["[2]", "2", "2", "2", "2020-01-02"], ["[7]", "b", "X", "9", "2022-02-02"]]);
    server.sql("DROP TABLE shop.t__otter_old").await;
    assert!(job.attempt("run", &options).await.stderr.is_empty(), "a job that has switched is not run again");
    job.ok("finish", &[]).await;
}
