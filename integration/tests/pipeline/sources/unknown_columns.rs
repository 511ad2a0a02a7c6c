//! Where a table's columns cannot be known, erosa stops instead of guessing, and an operator can tell it.

use integration::{DATABASE, Flavor, Program, Server, Suite, TOPIC, config};
use serde_json::json;

use super::{assert_mentions, capture, erosa_fails, published, rows};
use crate::{flavors, shop};

/// A broker for a topic that starts before a row of `shop.t (id, a, b)`, which `alter` and another row follow.
async fn starting_before(server: &Server, alter: &str) -> Suite {
    server.sql("DROP TABLE IF EXISTS shop.t; CREATE TABLE shop.t (id INT PRIMARY KEY, a INT UNSIGNED, b INT)").await;
    let start = server.position().await;
    let changes = format!(
        "USE shop; INSERT INTO t VALUES (1, 4000000000, -1); ALTER TABLE t {alter};
         INSERT INTO t (id, a, b) VALUES (2, 4000000000, -1)"
    );
    server.sql(&changes).await;
    let mut suite = Suite::new(&(config::source(&server.url(), DATABASE) + &format!("start = \"{start}\"\n")));
    suite.start(Program::Eromanga).await;
    suite
}

async fn assert_stops(suite: &mut Suite) {
    assert_mentions(&erosa_fails(suite, 1).await, &["cannot be known", "erosa assume source shop.t"]);
}

async fn assert_reads_both_rows(suite: &mut Suite) {
    suite.start(Program::Erosa).await;
    let expected = [1, 2].map(|id| json!({"id": id, "a": 4_000_000_000_u32, "b": -1}));
    assert_eq!(rows(&published(suite, "shop.t", 2).await), expected);
}

async fn assume(suite: &Suite, options: &[&str]) {
    suite.run(Program::Erosa, &[&["assume", TOPIC, "shop.t"], options].concat()).await.success();
}

#[tokio::test]
async fn unknowable_columns_stop_capture_until_they_are_assumed_or_logged() {
    for flavor in flavors() {
        let server = shop(flavor, &[]).await;
        let mut suite = starting_before(&server, "ADD KEY (a)").await;
        assert_stops(&mut suite).await;
        assume(&suite, &[]).await;
        assert_reads_both_rows(&mut suite).await;

        let reorder = "MODIFY b INT AFTER id";
        let mut suite = starting_before(&server, reorder).await;
        assert_stops(&mut suite).await;
        // What the binlog contradicts is not believed.
        assume(&suite, &["--create", "CREATE TABLE t (id INT PRIMARY KEY, a DATE, b INT)"]).await;
        assert_stops(&mut suite).await;
        assume(&suite, &["--create", "CREATE TABLE t (id INT PRIMARY KEY, a INT UNSIGNED, b INT)"]).await;
        assert_reads_both_rows(&mut suite).await;

        if flavor != Flavor::Mysql57 {
            server.sql("SET GLOBAL binlog_row_metadata = FULL").await;
            assert_reads_both_rows(&mut starting_before(&server, reorder).await).await;
        }
    }
}

#[tokio::test]
async fn an_assumed_text_column_takes_the_character_set_of_its_database() {
    for flavor in flavors() {
        let server = Server::start(flavor, &[]).await;
        server.sql("CREATE DATABASE shop CHARSET gbk; CREATE TABLE shop.t (id INT PRIMARY KEY, name TEXT)").await;
        let start = server.position().await;
        server.sql("INSERT INTO shop.t VALUES (1, '河流'); DROP TABLE shop.t").await;
        let mut suite = Suite::new(&(config::source(&server.url(), DATABASE) + &format!("start = \"{start}\"\n")));
        suite.start(Program::Eromanga).await;
        assert_stops(&mut suite).await;
        assume(&suite, &["--create", "CREATE TABLE t (id INT PRIMARY KEY, name TEXT)"]).await;
        suite.start(Program::Erosa).await;
        assert_eq!(rows(&published(&mut suite, "shop.t", 1).await), [json!({"id": 1, "name": "河流"})]);
    }
}

#[tokio::test]
async fn a_label_that_was_added_without_logging_stops_capture_until_it_is_assumed() {
    let server = shop(Flavor::preferred(), &[]).await;
    server.sql("CREATE TABLE shop.t (id INT PRIMARY KEY, e ENUM('a'))").await;
    let mut suite = capture(&config::source(&server.url(), DATABASE)).await;
    server.sql("INSERT INTO shop.t VALUES (1, 'a')").await;
    published(&mut suite, "shop.t", 1).await;
    suite.kill(Program::Erosa);
    server.sql("SET sql_log_bin = 0; ALTER TABLE shop.t MODIFY e ENUM('a', 'b')").await;
    server.sql("INSERT INTO shop.t VALUES (2, 'b')").await;
    assert_stops(&mut suite).await;
    assume(&suite, &[]).await;
    suite.start(Program::Erosa).await;
    assert_eq!(rows(&published(&mut suite, "shop.t", 2).await)[1]["e"], "b");
}
