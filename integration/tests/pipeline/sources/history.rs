//! Each row is read with the columns of its own moment, whatever DDL came before or after it.

use integration::{DATABASE, Flavor, Pipeline, Program, Server, config};
use mysql_async::prelude::Queryable;
use serde_json::json;

use super::{assert_mentions, capture, published, rows, snapshot, start_erosa};
use crate::{flavors, ids, shop};

#[tokio::test]
async fn rows_keep_their_columns_across_alters_that_erosa_slept_through() {
    for flavor in flavors() {
        let server = shop(flavor, &[]).await;
        server.sql("CREATE TABLE shop.t (id INT PRIMARY KEY, a INT, b INT)").await;
        let mut suite = capture(&config::source(&server.url(), DATABASE)).await;
        server.sql("INSERT INTO shop.t VALUES (1, 10, 20)").await;
        published(&mut suite, "shop.t", 1).await;
        suite.kill(Program::Erosa);
        // No table map tells these apart.
        let changes = "USE shop; INSERT INTO t VALUES (2, 10, 20);
            ALTER TABLE t MODIFY b INT AFTER id; INSERT INTO t VALUES (3, 20, 10);
            ALTER TABLE t CHANGE a b INT, CHANGE b a INT; INSERT INTO t VALUES (4, 10, 20);
            FLUSH BINARY LOGS;
            ALTER TABLE t DROP a, ADD c INT UNSIGNED FIRST; INSERT INTO t VALUES (4000000000, 5, 20);
            CREATE TABLE u (b INT, a INT, id INT PRIMARY KEY); RENAME TABLE t TO old, u TO t;
            INSERT INTO t VALUES (20, 10, 6); DROP TABLE t";
        server.sql(changes).await;
        start_erosa(&mut suite).await;

        let mut expected = Vec::from_iter((1..=6).map(|id| json!({"id": id, "a": 10, "b": 20})));
        expected[4] = json!({"id": 5, "b": 20, "c": 4_000_000_000_u32});
        assert_eq!(rows(&published(&mut suite, "shop.t", 6).await), expected);
    }
}

fn odd_statements(flavor: Flavor) -> String {
    let everywhere = r#"CREATE DATABASE other; USE other;
        CREATE TABLE `a``b;` (`select` INT COMMENT 'shop.item', /*!50100 `)` INT, */ p POINT NOT NULL, SPATIAL KEY (p));
        CREATE TABLE parts (n INT) PARTITION BY RANGE (n) (PARTITION p0 VALUES LESS THAN (5), PARTITION p1 VALUES LESS THAN (9));
        ALTER TABLE parts REORGANIZE PARTITION p0, p1 INTO (PARTITION p VALUES LESS THAN MAXVALUE);
        CREATE TABLE space (n INT); ALTER TABLE space DISCARD TABLESPACE; DROP TABLE space;
        SET sql_log_bin = 0; CREATE TABLE unlogged (a INT, b INT); ALTER TABLE parts ADD m INT; SET sql_log_bin = 1;
        ALTER TABLE unlogged DROP a; ALTER TABLE parts DROP m; CREATE TABLE alike LIKE unlogged;
        INSERT INTO unlogged VALUES (1);
        SET NAMES sjis; CREATE TABLE japanese (n INT); SET NAMES binary; CREATE TABLE bytes (e ENUM(x'ff') CHARSET latin1);
        SET NAMES swe7; CREATE TABLE swedish (n INT); SET NAMES utf8mb4;
        SET binlog_format = STATEMENT; INSERT INTO parts SELECT id FROM shop.item; SET binlog_format = ROW;
        USE shop;
        CREATE VIEW seen AS SELECT * FROM item; ALTER VIEW seen AS SELECT id FROM item; RENAME TABLE seen TO other_seen;
        CREATE PROCEDURE p() BEGIN DROP TABLE item; ALTER TABLE item ADD n INT; END;
        CREATE TRIGGER other.g BEFORE INSERT ON other.parts FOR EACH ROW SET NEW.n = (SELECT COUNT(*) FROM shop.item);
        CREATE EVENT e ON SCHEDULE EVERY 1 DAY DISABLE DO DELETE FROM item;
        CREATE USER someone; GRANT SELECT ON item TO someone; ANALYZE TABLE item; OPTIMIZE TABLE other.parts;
        FLUSH PRIVILEGES; FLUSH TABLES; DROP USER someone"#;
    let own = match flavor {
        Flavor::Mariadb => {
            "CREATE SEQUENCE other.s; SELECT NEXTVAL(other.s); ALTER SEQUENCE other.s RESTART 5;
             CREATE TABLE other.versions (n INT) WITH SYSTEM VERSIONING; INSERT INTO other.versions VALUES (1);
             CREATE TABLE other.periods (a DATE, b DATE, PERIOD FOR p (a, b));
             SET sql_mode = ORACLE; CREATE TABLE other.oracle (a VARCHAR2(5), b NUMBER, c RAW(3));
             CREATE PACKAGE pack AS PROCEDURE q; END"
        }
        Flavor::Mysql57 => "CREATE TABLESPACE room ADD DATAFILE 'room.ibd'",
        _ => {
            "CREATE TABLESPACE room; CREATE ROLE reader; ANALYZE TABLE item UPDATE HISTOGRAM ON price;
             CREATE TABLE other.documents (j JSON, KEY ((CAST(j AS UNSIGNED ARRAY))));
             INSERT INTO other.documents VALUES ('[1]')"
        }
    };
    format!("{everywhere}; {own}")
}

#[tokio::test]
async fn statements_that_change_no_captured_table_never_stop_capture() {
    for flavor in flavors() {
        let server = shop(flavor, &[]).await;
        let mut suite = capture(&config::source(&server.url(), DATABASE)).await;
        server.sql(&odd_statements(flavor)).await;
        server.sql("INSERT INTO shop.item VALUES (1, 2)").await;
        assert_eq!(rows(&published(&mut suite, "shop.*", 1).await), [json!({"id": 1, "price": "2.00"})]);
    }
}

#[tokio::test]
async fn a_table_renamed_in_from_outside_capture_is_followed() {
    for flavor in flavors() {
        let mut pipeline = Pipeline::new(flavor, &[]).await;
        let tables = "CREATE TABLE shop.item (id INT PRIMARY KEY, a INT); INSERT INTO shop.item VALUES (1, 1);
            CREATE DATABASE work; CREATE TABLE work.older (c CHAR(3), id INT PRIMARY KEY, a INT UNSIGNED)";
        pipeline.source.sql(tables).await;
        pipeline.start().await;

        let newer = "CREATE TABLE work.newer LIKE shop.item; ALTER TABLE work.newer ADD b INT FIRST";
        pipeline.source.sql(newer).await;
        for (id, ghost, expected) in
            [(2, "newer", json!({"b": null, "id": 2, "a": 7})), (3, "older", json!({"c": null, "id": 3, "a": 7}))]
        {
            let swap = format!(
                "INSERT INTO work.{ghost} (id, a) SELECT id, a FROM shop.item;
                 RENAME TABLE shop.item TO work.retired, work.{ghost} TO shop.item; DROP TABLE work.retired;
                 INSERT INTO shop.item (id, a) VALUES ({id}, 7)"
            );
            pipeline.source.sql(&swap).await;
            pipeline.assert_converges().await;
            assert_eq!(rows(&published(&mut pipeline.suite, "shop.item", id).await).last(), Some(&expected));
        }
    }
}

#[tokio::test]
async fn widening_capture_adds_tables_from_where_the_topic_ends() {
    let server = shop(Flavor::preferred(), &[]).await;
    server.sql("CREATE DATABASE more; CREATE TABLE more.t (id INT PRIMARY KEY, a INT UNSIGNED)").await;
    let narrow = config::source(&server.url(), DATABASE);
    let mut suite = capture(&narrow).await;
    server.sql("INSERT INTO more.t VALUES (1, 1); INSERT INTO shop.item VALUES (2, 2)").await;
    published(&mut suite, "*.*", 2).await;

    suite.kill(Program::Erosa);
    server.sql("INSERT INTO more.t VALUES (3, 4000000000); INSERT INTO shop.item VALUES (4, 4)").await;
    suite.configure(&narrow.replace(r#""shop.*""#, r#""shop.*", "more.*""#));
    start_erosa(&mut suite).await;
    let events = published(&mut suite, "*.*", 4).await;
    assert_eq!(ids(&events), [2, 3, 4]);
    assert_eq!(rows(&events)[1], json!({"id": 3, "a": 4_000_000_000_u32}));
    assert_eq!(ids(&snapshot(&mut suite, "more.*").await), [1, 3]);
}

#[tokio::test]
async fn the_hidden_columns_of_indexes_stay_hidden() {
    for flavor in flavors() {
        let index = match flavor {
            Flavor::Mariadb => "UNIQUE (note)",
            Flavor::Mysql57 => "UNIQUE (note(9))",
            _ => "KEY ((id + 1), (LENGTH(note)))",
        };
        let server = Server::start(flavor, &[]).await;
        let columns = "id INT PRIMARY KEY, note TEXT";
        server.sql(&format!("CREATE DATABASE shop; CREATE TABLE shop.older ({columns}, {index})")).await;
        let mut suite = capture(&config::source(&server.url(), DATABASE)).await;
        let full_metadata = if flavor == Flavor::Mysql57 { "DO 0" } else { "SET GLOBAL binlog_row_metadata = FULL" };
        let changes = format!(
            "USE shop; INSERT INTO older VALUES (1, 'a');
             CREATE TABLE newer ({columns}); ALTER TABLE newer ADD {index}; INSERT INTO newer VALUES (2, 'b');
             ALTER TABLE newer ADD n BIGINT; INSERT INTO newer VALUES (3, 'c', 7);
             {full_metadata}; UPDATE newer SET id = 4 WHERE id = 3"
        );
        server.sql(&changes).await;
        let expected = json!([
            {"id": 1, "note": "a"}, {"id": 2, "note": "b"}, {"id": 3, "note": "c", "n": 7}, {"id": 4, "note": "c", "n": 7}
        ]);
        assert_eq!(json!(rows(&published(&mut suite, "shop.*", 4).await)), expected);
    }
}

#[tokio::test]
async fn labels_with_emoji_are_right_in_a_table_older_than_the_topic() {
    for flavor in flavors() {
        let mut pipeline = Pipeline::new(flavor, &[]).await;
        let table =
            "CREATE TABLE shop.mood (id INT PRIMARY KEY, e ENUM('🦦', '🐟', '?', 'a''🌊'), s SET('🍎', 'b', '🍐'));
                     INSERT INTO shop.mood VALUES (1, '🐟', '🍐')";
        pipeline.source.sql(&format!("SET sql_mode = ''; {}", table.replace("));", ")) COLLATE utf8mb4_bin;"))).await;
        pipeline.start().await;
        pipeline.source.sql("INSERT INTO shop.mood VALUES (2, 'a''🌊', '🍎,b'), (3, '?', '')").await;

        let expected = json!([
            {"id": 1, "e": "🐟", "s": ["🍐"]}, {"id": 2, "e": "a'🌊", "s": ["🍎", "b"]}, {"id": 3, "e": "?", "s": []}
        ]);
        let expected = expected.as_array().unwrap();
        assert_eq!(rows(&published(&mut pipeline.suite, "shop.mood", 3).await), expected[1..]);
        assert_eq!(rows(&snapshot(&mut pipeline.suite, "shop.mood").await), *expected);
        pipeline.assert_converges().await;
    }
}

#[tokio::test]
async fn a_drop_that_fails_halfway_never_drops_the_table_that_survives_it() {
    for flavor in flavors() {
        let mut pipeline = Pipeline::new(flavor, &[]).await;
        let tables = "USE shop; CREATE TABLE lone (id INT); CREATE TABLE parent (id INT PRIMARY KEY);
            CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES parent (id)); INSERT INTO parent VALUES (1)";
        pipeline.source.sql(tables).await;
        pipeline.start().await;
        pipeline.source.connect().await.query_drop("DROP TABLE shop.lone, shop.parent").await.unwrap_err();
        if flavor == Flavor::Mysql57 {
            assert_mentions(&pipeline.suite.complaint(Program::Erosa).await, &["failed halfway", "erosa skip source"]);
        } else {
            pipeline.assert_converges().await;
        }
        assert_eq!(pipeline.target.value::<u64>("SELECT COUNT(*) FROM shop.parent").await, 1);
    }
}
