//! The layouts that clusters have, and those that a reshard refuses.

use integration::{Flavor, PATIENCE, Shards, json_lines, run, until};

use super::{USER_BY_UID, assert_fails, cluster};
use crate::named_flavors;

const OLD: [&str; 2] = ["s0/app_0", "s0/app_1"];
const NEW: [&str; 4] = ["s0/app_0", "s0/app_1", "s1/app_2", "s1/app_3"];
const TABLES: &str = "
    CREATE TABLE account (uid BIGINT PRIMARY KEY);
    CREATE TABLE order_1 (id INT, uid BIGINT, PRIMARY KEY (id, uid), FOREIGN KEY (uid) REFERENCES account (uid) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE order_2 (id INT PRIMARY KEY, uid BIGINT UNSIGNED NULL, doc JSON);
    CREATE TABLE post (id BIGINT PRIMARY KEY, uid BIGINT NOT NULL);
    CREATE TABLE login (name VARCHAR(20) CHARSET latin1 COLLATE latin1_general_ci, n INT, PRIMARY KEY (name, n));
    CREATE TABLE country (code CHAR(2) PRIMARY KEY);
    CREATE TRIGGER stamp BEFORE INSERT ON order_2 FOR EACH ROW BEGIN IF @otter_apply IS NULL THEN SET NEW.doc = '[1]'; END IF; END;
    INSERT INTO country VALUES ('cn'), ('us')";
const LAYOUT: &str = r#"divisor = 4
hash = "collation"
everywhere = ["country"]
tables = { account = "uid", "order_*" = "uid", post = { key = "uid", id = "id", bits = 4 }, login = "name" }"#;
/// Each table, and the number of its rows' key.
const NUMBERS: [(&str, &str); 5] = [
    ("account", "uid"),
    ("order_1", "uid"),
    ("order_2", "IFNULL(uid, 0)"),
    ("post", "uid"),
    ("login", "CRC32(WEIGHT_STRING(RTRIM(name)))"),
];

fn belongs(number: &str, index: usize, count: usize) -> String {
    format!("({number} DIV 4 % {count} + {count}) % {count} = {index}")
}

/// Adds rows with keys from `first` on to each old shard, as far as they are its own.
async fn add_rows(lab: &Shards, first: i64) {
    let numbers = (first..first + 40).map(|n| format!("SELECT {n} n")).collect::<Vec<_>>().join(" UNION ");
    for (index, shard) in OLD.into_iter().enumerate() {
        let own = |number| format!("FROM ({numbers}) numbers WHERE {}", belongs(number, index, 2));
        let name =
            "CONVERT(CONCAT(IF(n % 2, 'É', 'é'), n DIV 2, REPEAT(' ', n % 2)) USING latin1) COLLATE latin1_general_ci";
        let (by_uid, by_name) = (own("n"), own(&format!("CRC32(WEIGHT_STRING(RTRIM({name})))")));
        lab.sql(shard, &format!(
            "INSERT INTO account SELECT n {by_uid}; INSERT INTO order_1 SELECT 1, n {by_uid}; INSERT INTO post SELECT n + 16000, n {by_uid}; \
             INSERT INTO order_2 (id, uid) SELECT n, n {by_uid} AND n >= 0; INSERT INTO login SELECT {name}, n {by_name}"
        ))
        .await;
    }
}

#[tokio::test]
async fn every_layout_ends_with_each_row_on_its_own_shard() {
    for flavor in named_flavors() {
        let mut lab = Shards::new(flavor, 2, &[]).await;
        for database in ["app_0", "app_1"] {
            lab.servers[0].sql(&format!("CREATE DATABASE {database}; USE {database}; {TABLES}")).await;
        }
        add_rows(&lab, -20).await;
        lab.sql(OLD[0], "INSERT INTO order_2 (id, uid) VALUES (900, NULL), (901, 18446744073709551608)").await;
        lab.configure(&OLD, LAYOUT);
        lab.start().await;
        assert_fails(lab.reshard("run --to s0/app_0,s0/app_1,s1").await, &["carry 4 bits", "3 shards"]);

        let switch = async {
            until("the job holds", async || {
                json_lines(&lab.reshard("status --json").await.success())[0]["job"]["state"] == "holding"
            })
            .await;
            add_rows(&lab, 20).await;
            lab.sql(OLD[0], "DELETE FROM account WHERE uid IN (0, 8); UPDATE order_2 SET uid = uid ^ 8 WHERE id < 30")
                .await;
            assert!(
                lab.refuses(OLD[0], "UPDATE account SET uid = 808 WHERE uid = 16").await,
                "its children could not follow"
            );
            for shard in OLD {
                lab.sql(shard, "INSERT INTO country VALUES ('fr')").await;
            }
            lab.reshard("switch").await.success();
        };
        tokio::join!(run(lab.command(&format!("run --to {} --hold", NEW.join(","))), b"", PATIENCE), switch)
            .0
            .success();
        lab.sql(NEW[2], "INSERT INTO order_2 (id, uid) VALUES (902, 8)").await;
        lab.reshard("finish").await.success();

        let mut totals = [0; 5];
        for (index, shard) in NEW.into_iter().enumerate() {
            assert_eq!(lab.sql(shard, "SELECT code FROM country ORDER BY 1").await.concat(), ["cn", "fr", "us"]);
            assert_eq!(lab.sql(shard, "SELECT DISTINCT doc FROM order_2").await.concat(), ["[1]"]);
            for ((table, number), total) in NUMBERS.into_iter().zip(&mut totals) {
                let counts = lab
                    .sql(shard, &format!("SELECT COUNT(*), SUM({}) FROM {table}", belongs(number, index, 4)))
                    .await
                    .remove(0);
                assert_eq!(counts[0], counts[1], "{table} on {shard}");
                *total += counts[0].parse::<u32>().unwrap();
            }
        }
        assert_eq!(totals, [78, 78, 63, 80, 80]);
    }
}

#[tokio::test]
async fn what_would_lose_a_row_is_refused_before_the_switch() {
    let lab = cluster(Flavor::preferred(), 2, &["s0", "s1"], "tables = { user = \"uid\", \"t_*\" = \"uid\" }").await;
    let tables = "CREATE TABLE t_keyless (uid INT); CREATE TABLE t_other (id INT PRIMARY KEY); \
                  CREATE TABLE t_counted (id INT AUTO_INCREMENT PRIMARY KEY, uid INT); \
                  CREATE TABLE outsider (id INT PRIMARY KEY, uid BIGINT, CONSTRAINT tie FOREIGN KEY (uid) REFERENCES user (uid)); \
                  CREATE TABLE t_nulled (id INT PRIMARY KEY, uid BIGINT, FOREIGN KEY (uid) REFERENCES user (uid) ON DELETE SET NULL); \
                  CREATE TABLE t_peer (uid INT PRIMARY KEY, peer BIGINT, FOREIGN KEY (peer) REFERENCES user (uid)); INSERT INTO t_peer VALUES (0, 2)";
    lab.sql("s0", &format!("{tables}; INSERT INTO user VALUES (-1, 0, 'astray')")).await;
    lab.sql(
        "s1",
        "CREATE DATABASE app_2; CREATE TABLE app_2.user (uid BIGINT PRIMARY KEY); INSERT INTO app_2.user VALUES (2)",
    )
    .await;
    let obstacles = [
        "t_keyless has no primary key",
        "t_other has no column `uid`",
        "same AUTO_INCREMENT numbers for `id`",
        "foreign key `tie`",
        "t_nulled sets the shard key to NULL",
        "t_peer has rows whose parents would be on another shard",
        "1 row of app.user whose keys belong to other shards",
        "`s1/app_2` already holds 1 row in",
        "app_2.user has other columns",
    ];
    assert_fails(lab.reshard("run --to s0,s1,s1/app_2").await, &obstacles);
    assert_fails(lab.reshard("run --to s0,s9").await, &["no server `s9`"]);
    lab.sql(
        "s0",
        "DROP TABLE t_keyless, t_other, t_counted, outsider, t_nulled, t_peer; DELETE FROM user WHERE uid = -1",
    )
    .await;

    // Two rows with one primary key cannot share a shard, and neither may take the other's place.
    for (shard, uid) in [("s0", 0), ("s1", 1)] {
        lab.sql(
            shard,
            &format!("CREATE TABLE t_clash (id INT PRIMARY KEY, uid INT); INSERT INTO t_clash VALUES (7, {uid})"),
        )
        .await;
    }
    assert_fails(lab.reshard("run --to s0").await, &["t_clash", "\"id\":7", "nothing has switched"]);
    crate::sources::assert_mentions(&lab.reshard("status").await.success(), &["t_clash", "no otter is running it"]);
    assert_eq!(lab.sql("s0", "SELECT uid FROM t_clash").await, [["0"]]);
    lab.reshard("cancel").await.success();
    lab.assert_partitioned().await;

    lab.configure(&["s0", "s1"], USER_BY_UID);
    let alter = async {
        until("the job holds", async || lab.reshard("status").await.success().contains("holding")).await;
        lab.sql("s1", "ALTER TABLE user ADD extra INT").await;
    };
    assert_fails(
        tokio::join!(lab.reshard("run --to s0 --hold"), alter).0,
        &["ran during the reshard", "otter reshard cancel"],
    );
    lab.reshard("cancel").await.success();
    lab.assert_partitioned().await;
}

#[tokio::test]
async fn finish_deletes_only_rows_that_are_known_to_have_moved() {
    let tables = "tables = { user = \"uid\", \"t_*\" = \"uid\" }";
    let lab = cluster(Flavor::preferred(), 2, &["s0"], tables).await;
    lab.sql("s0", "CREATE TABLE t_numbered (uid INT AUTO_INCREMENT PRIMARY KEY)").await;
    assert_fails(lab.reshard("run --to s0,s0/app_1").await, &["keys that it does not own"]);
    lab.sql("s0", "DROP TABLE t_numbered").await;

    let truncate = async {
        until("the job holds", async || lab.reshard("status").await.success().contains("holding")).await;
        lab.sql("s0/app_1", "TRUNCATE user").await;
        lab.reshard("switch").await
    };
    let (running, switching) = tokio::join!(lab.reshard("run --to s0,s0/app_1 --hold --on-switch true"), truncate);
    assert_fails(running, &["nothing has switched"]);
    assert_fails(switching, &["started with --on-switch"]);
    lab.reshard("cancel").await.success();

    lab.reshard("run --to s0,s0/app_1").await.success();
    lab.configure(&["s0"], &format!("{tables}\ndivisor = 16"));
    assert_fails(lab.reshard("finish").await, &["has changed since its job began"]);
    lab.configure(&["s0"], tables);

    lab.sql("s0", "CREATE TRIGGER audit AFTER DELETE ON user FOR EACH ROW SET @deleted = 1").await;
    assert_fails(lab.reshard("finish").await, &["trigger `audit`", "@otter_apply"]);
    for shard in ["s0", "s0/app_1"] {
        lab.sql(shard, "DROP TRIGGER IF EXISTS audit; CREATE TABLE t_late (uid INT PRIMARY KEY)").await;
    }
    lab.sql("s0", "INSERT INTO t_late VALUES (1)").await;
    assert_fails(lab.reshard("finish").await, &["t_late on `s0` has no guards"]);
    lab.sql("s0", "INSERT INTO app_1.t_late SELECT * FROM t_late; DELETE FROM t_late").await;
    lab.reshard("finish").await.success();

    let set_last_map = async |shards| lab.sql("s0", &format!("UPDATE _otter.maps SET shards = '{shards}'")).await;
    set_last_map("s0,s1").await;
    assert_fails(lab.reshard("run --to s1").await, &["last switched to s0,s1", "move no rows"]);
    set_last_map("s0,s0/app_1").await;

    // The name of a replaced server may come to lead to its successor.
    lab.reshard("run --to s1,s1/app_1").await.success();
    let text = std::fs::read_to_string(lab.suite.config_path()).unwrap();
    std::fs::write(lab.suite.config_path(), text.replace(&lab.servers[0].url(), &lab.servers[1].url())).unwrap();
    lab.reshard("finish").await.success();
    lab.assert_partitioned().await;
}
