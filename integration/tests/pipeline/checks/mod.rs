//! `otter check`.

use integration::{DATABASE, Flavor, Load, Output, Pipeline, Program, SYNC, Server, Sites, Suite, config, inserts};

use crate::{flavors, sources::assert_mentions};

async fn check(suite: &Suite, options: &[&str]) -> Output {
    suite.run(Program::Otter, &[&["check", SYNC], options].concat()).await
}

/// Checks, repairs and checks again.
async fn assert_finds(suite: &Suite, rows: &[&str]) {
    let found = check(suite, &[]).await;
    assert_eq!((found.code, found.stdout.lines().count()), (Some(1), rows.len() + 1), "{found:#?}");
    assert_mentions(&found.stdout, rows);
    assert_mentions(&check(suite, &["--repair"]).await.success(), &[&format!("0 differ, {} repaired", rows.len())]);
    check(suite, &[]).await.success();
}

#[tokio::test]
async fn rows_that_differ_are_named_and_repaired_under_live_writes() {
    for flavor in flavors() {
        let mut pipeline = Pipeline::new(flavor, &[]).await;
        let setup = format!(
            "USE shop; CREATE TABLE item (id INT PRIMARY KEY, a VARCHAR(20), b VARCHAR(20), f FLOAT, n INT, u INT UNIQUE); {};
             CREATE TABLE log (line VARCHAR(9), n INT); INSERT INTO log VALUES ('one', 1), ('flips', 0);
             CREATE TABLE tag (name VARCHAR(9), kind ENUM('z', 'a'), PRIMARY KEY (kind, name)); {}",
            inserts("item", 3000, "n, 'plumless', '', 1.0000001, 0, n"),
            inserts("tag", 900, "CONCAT('t', n), n % 2 + 1")
        );
        pipeline.source.sql(&setup).await;
        pipeline.start().await;
        let hot = |rng: &mut fastrand::Rng| {
            let id = rng.u32(..3000);
            format!(
                "UPDATE shop.item SET n = 1 - n WHERE id < 3; UPDATE shop.item SET n = n + 1 WHERE id = {id} AND id > 2600"
            )
        };
        let flipping = |_: &mut fastrand::Rng| "UPDATE shop.log SET n = 1 - n WHERE line = 'flips'".to_owned();
        let loads = [Load::start(&pipeline.source, 1, hot).await, Load::start(&pipeline.source, 2, flipping).await];
        for _ in 0..3 {
            assert_mentions(&check(&pipeline.suite, &[]).await.success(), &["3902 rows in 3 tables, 0 differ"]);
        }
        let [hot, flipping] = loads;
        flipping.stop().await;

        let damage = "USE shop; UPDATE item SET a = b, b = 'plumless' WHERE id = 10; UPDATE item SET b = NULL WHERE id = 500;
            UPDATE item SET a = 'buckeroo' WHERE id = 501; UPDATE item SET f = 1.0000002 WHERE id = 502;
            UPDATE item SET a = 'plumless ' WHERE id = 503; UPDATE item SET a = 'plumles', b = 's' WHERE id = 504;
            UPDATE item SET u = NULL WHERE id = 1200; UPDATE item SET u = 1200 WHERE id = 2400; DELETE FROM item WHERE id = 2000;
            INSERT INTO item (id) VALUES (9000); INSERT INTO log VALUES ('pair', 2), ('pair', 2);
            UPDATE tag SET name = 'T700' WHERE name = 't700'";
        pipeline.target.sql(damage).await;
        let changed =
            [10, 500, 501, 502, 503, 504, 1200, 2400].map(|id| format!("shop.item (id = {id}) has other values"));
        let others = [
            "shop.item (id = 2000) is missing on `target`",
            "shop.item (id = 9000) is only on `target`",
            "shop.log (line = 'pair', n = '2') has 0 copies on `source` and 2 on `target`",
            "shop.tag (kind = 'z', name = 't700') is missing",
            "shop.tag (kind = 'z', name = 'T700') is only",
        ];
        assert_finds(&pipeline.suite, &changed.iter().map(String::as_str).chain(others).collect::<Vec<_>>()).await;
        hot.stop().await;
        pipeline.assert_converges().await;

        // Changes that carry only their own column never mend the others.
        let minimal = |_: &mut fastrand::Rng| {
            "SET binlog_row_image = MINIMAL; UPDATE shop.item SET n = n + 1 WHERE id = 7".to_owned()
        };
        let restless = Load::start(&pipeline.source, 3, minimal).await;
        pipeline.target.sql("UPDATE shop.item SET a = 'wrong' WHERE id = 7").await;
        assert_finds(&pipeline.suite, &["shop.item (id = 7) has other values"]).await;
        restless.stop().await;
        pipeline.assert_converges().await;

        pipeline.suite.run(Program::Otter, &["pause", SYNC]).await.success();
        pipeline.source.sql("DELETE FROM shop.item WHERE id = 8").await;
        let behind = check(&pipeline.suite, &["--repair", "--timeout", "1s"]).await;
        assert_mentions(&(behind.stdout + &behind.stderr), &["(id = 8) is only on `target`\n", "yet to be synced"]);
    }
}

#[tokio::test]
async fn tables_are_compared_as_the_sync_maps_them() {
    let flavors = Flavor::under_test();
    let (source, target) = tokio::join!(Server::start(flavors[0], &[]), Server::start(flavors[flavors.len() - 1], &[]));
    let mut pipeline = Pipeline::between(source, target).await;
    let user = "USE shop; CREATE TABLE user (name VARCHAR(9) CHARSET latin1 PRIMARY KEY, secret INT, n INT ZEROFILL, \
                price DECIMAL(6,1), f FLOAT, d DOUBLE, at TIMESTAMP NULL, doc JSON, e ENUM('x', 'y'), bits BIT(5))";
    let rows = inserts(
        "user",
        700,
        "CONCAT(ELT(n % 3 + 1, 'É', 'z', 'a'), n), 1, n, n / 2, n / 7, IF(n = 5, ROUND(-0.2e0), n * 1e20 / 3), '2020-01-01', '{\"a\": \"é\"}', 'y', 9",
    );
    let order = |n| {
        format!(
            "CREATE TABLE order_{n} (id INT PRIMARY KEY, n INT); {}",
            inserts(&format!("order_{n}"), 400, &format!("n * 2 + {n}, n"))
        )
    };
    pipeline.source.sql(&format!("{user}; {rows}; {}; {}", order(0), order(1))).await;
    let wider = "CREATE DATABASE copy; CREATE TABLE copy.person (own INT, name VARCHAR(20) CHARSET utf8mb4 COLLATE utf8mb4_bin PRIMARY KEY, \
                 n BIGINT, price DECIMAL(12,4), f DOUBLE, d DOUBLE, at DATETIME(3), doc LONGTEXT CHARSET utf8mb4, e ENUM('x', 'y', 'z'), bits BIT(9), UNIQUE (n));
                 CREATE TABLE copy.orders (id BIGINT PRIMARY KEY, n INT)";
    pipeline.target.sql(wider).await;
    let keys = r#"rename = { "shop" = "copy", "shop.user" = "copy.person", "shop.order_*" = "copy.orders" }
        exclude_columns = ["shop.user.secret"]"#;
    pipeline.suite.configure(&(config::one_way(SYNC, &pipeline.source.url(), &pipeline.target.url(), DATABASE) + keys));
    pipeline.start().await;
    assert_mentions(&check(&pipeline.suite, &[]).await.success(), &["1500 rows in 2 tables, 0 differ"]);

    let damage = "USE copy; UPDATE person SET price = price + 0.0001, own = 5 WHERE name = 'É3';
        UPDATE person SET at = at + INTERVAL 1000 MICROSECOND WHERE name = 'z4';
        UPDATE person SET n = NULL WHERE n = 3; UPDATE person SET n = 3 WHERE n = 4; UPDATE person SET n = 4 WHERE n IS NULL; DELETE FROM orders WHERE id IN (600, 601)";
    pipeline.target.sql(damage).await;
    assert_finds(
        &pipeline.suite,
        &["copy.person (name = 'É3')", "copy.person (name = 'z4')", "(id = 600) is missing", "(id = 601) is missing"],
    )
    .await;
    assert_eq!(pipeline.target.sql("SELECT own, price FROM copy.person WHERE name = 'É3'").await, [["5", "1.5000"]]);

    pipeline.target.sql("DROP TABLE copy.orders").await;
    let lacking = check(&pipeline.suite, &[]).await;
    assert_eq!(lacking.code, Some(1));
    assert_mentions(&lacking.stderr, &["copy.orders: `target` has no such table", "otter recopy"]);
}

#[tokio::test]
async fn between_sites_the_higher_one_repairs_the_lower() {
    let mut sites = Sites::<2>::new(Flavor::preferred(), &[]).await;
    sites.servers[0]
        .sql(&format!("USE shop; CREATE TABLE item (id INT PRIMARY KEY, n INT); {}", inserts("item", 500, "n, 0")))
        .await;
    sites.start().await;
    let mut loads = Vec::new();
    for (seed, server) in (0..).zip(&sites.servers) {
        loads.push(
            Load::start(server, seed, |rng| format!("UPDATE shop.item SET n = n + 1 WHERE id = {}", rng.u32(..20)))
                .await,
        );
    }
    check(&sites.suite, &[]).await.success();
    let migrate =
        ["migrate", "run", "--url", &sites.servers[0].url(), "--table", "shop.item", "--alter", "MODIFY n BIGINT"];
    assert_mentions(&Program::Otter.run(&migrate).await.stderr, &["written at several sites"]);
    let damage = "SET sql_log_bin = 0; USE shop; UPDATE item SET n = 9 WHERE id = 100; DELETE FROM item WHERE id = 101; INSERT INTO item VALUES (900, 0)";
    sites.servers[1].sql(damage).await;
    assert_finds(
        &sites.suite,
        &["(id = 100) has other values on `b`", "(id = 101) is missing on `b`", "(id = 900) is only on `b`"],
    )
    .await;
    for load in loads {
        load.stop().await;
    }
    sites.assert_converge().await;
    assert_eq!(sites.servers[0].sql("SELECT id, n FROM shop.item WHERE id IN (100, 900)").await, [["100", "0"]]);
}
