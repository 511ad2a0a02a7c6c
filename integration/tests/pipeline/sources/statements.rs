//! Connections that log statements stop capture wherever a captured table may have changed, and only there.

use integration::{DATABASE, Pipeline, Program, SYNC, Server, Suite, TOPIC, config};
use mysql_async::prelude::Queryable;

use super::{assert_mentions, capture, erosa_fails, published, start_erosa};
use crate::{flavors, ids, shop};

const CODE: &str = "CREATE DATABASE other; USE other; SET GLOBAL log_bin_trust_function_creators = 1;
    CREATE TABLE plain (n INT); CREATE TABLE near (n INT); CREATE TABLE far (n INT); CREATE TABLE reader (n INT);
    CREATE TRIGGER a AFTER INSERT ON near FOR EACH ROW INSERT INTO shop.item VALUES (NEW.n, 0);
    CREATE TRIGGER b AFTER INSERT ON far FOR EACH ROW INSERT INTO near VALUES (NEW.n);
    CREATE TRIGGER c BEFORE INSERT ON reader FOR EACH ROW SET NEW.n = (SELECT COUNT(*) FROM shop.item);
    CREATE VIEW seen AS SELECT id FROM shop.item;
    CREATE FUNCTION noted(n INT) RETURNS INT BEGIN INSERT INTO shop.item VALUES (n, 0); RETURN n; END";

async fn as_statements(server: &Server, statements: &str) {
    server.sql(&format!("USE other; SET binlog_format = STATEMENT; {statements}")).await;
}

async fn assert_goes_on(suite: &mut Suite, server: &Server, id: u64) {
    server.sql(&format!("INSERT INTO shop.item VALUES ({id}, 0)")).await;
    assert_eq!(ids(&published(suite, "shop.item", id).await).last(), Some(&id));
}

#[tokio::test]
async fn a_write_through_a_trigger_a_view_or_a_function_stops_capture() {
    for flavor in flavors() {
        let server = shop(flavor, &[]).await;
        server.sql(CODE).await;
        let mut suite = capture(&config::source(&server.url(), DATABASE)).await;
        let harmless = "INSERT INTO plain SELECT id FROM shop.item; INSERT INTO reader VALUES (1); DELETE FROM plain";
        as_statements(&server, harmless).await;
        assert_goes_on(&mut suite, &server, 1).await;
        suite.kill(Program::Erosa);

        for write in [
            "INSERT INTO far VALUES (2)",
            "INSERT INTO seen VALUES (3)",
            "INSERT INTO plain VALUES (noted(4))",
            "CREATE TEMPORARY TABLE scratch (n INT); INSERT INTO scratch VALUES (noted(7))",
            "INSERT INTO plain VALUES (noted(5)); DROP FUNCTION noted",
            "INSERT INTO far VALUES (9); RENAME TABLE near TO moved",
            "INSERT INTO moved VALUES (6); /* no function any more */ DROP TRIGGER a",
        ] {
            as_statements(&server, write).await;
            assert_mentions(&erosa_fails(&mut suite, 1).await, &["logged as a statement", "erosa skip source"]);
            suite.run(Program::Erosa, &["skip", TOPIC]).await.success();
        }
    }
}

#[tokio::test]
async fn an_account_that_sees_no_triggers_goes_on_once_an_operator_vouches_for_the_table() {
    for flavor in flavors() {
        let server = shop(flavor, &[]).await;
        let grants = "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc; GRANT SELECT ON shop.* TO cdc";
        let checksums = "CREATE DATABASE percona; CREATE TABLE percona.checksums (n INT)";
        server.sql(&format!("{CODE}; {checksums}; CREATE USER cdc; {grants}")).await;
        let mut suite = capture(&config::source(&format!("mysql://cdc@{}", server.address()), DATABASE)).await;
        as_statements(&server, "REPLACE INTO percona.checksums SELECT COUNT(*) FROM shop.item").await;
        assert_goes_on(&mut suite, &server, 1).await;
        suite.kill(Program::Erosa);

        as_statements(&server, "INSERT INTO plain SELECT id FROM shop.item").await;
        assert_mentions(&erosa_fails(&mut suite, 1).await, &["erosa assume source other.plain --isolated"]);
        suite.run(Program::Erosa, &["assume", TOPIC, "other.plain", "--isolated"]).await.success();
        start_erosa(&mut suite).await;
        assert_goes_on(&mut suite, &server, 2).await;
    }
}

#[tokio::test]
async fn statements_on_a_temporary_table_leave_the_real_one_of_its_name_alone() {
    for flavor in flavors() {
        let mut pipeline = Pipeline::new(flavor, &[]).await;
        let tables = "USE shop; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE old SELECT 1 n;
            CREATE TABLE emptied SELECT 1 n;
            CREATE PROCEDURE p() BEGIN CREATE TEMPORARY TABLE scratch (n INT); DO (SELECT n FROM scratch); TRUNCATE emptied; END";
        pipeline.source.sql(tables).await;
        let mut connection = pipeline.source.connect().await;
        let older = "USE shop; SET binlog_format = STATEMENT; CREATE TEMPORARY TABLE old SELECT 2 m; FLUSH BINARY LOGS";
        connection.query_drop(older).await.unwrap();
        pipeline.start().await;
        connection.query_drop("CREATE TEMPORARY TABLE t (n INT)").await.unwrap();
        pipeline.suite.wait(SYNC).await;
        pipeline.suite.restart(Program::Erosa).await;
        let changes = "INSERT INTO t VALUES (2); TRUNCATE t; ALTER TABLE t ADD m INT; ALTER TABLE t RENAME TO u;
                       TRUNCATE u; ALTER TABLE t ADD real_one INT; DROP TABLE u; TRUNCATE old; INSERT INTO old VALUES (3)";
        connection.query_drop(changes).await.unwrap();
        pipeline.source.sql("CALL shop.p()").await;
        pipeline.assert_converges().await;
    }
}
