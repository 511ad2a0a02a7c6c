//! Backlogs on the tables that otter applies in ways of their own.

use fastrand::Rng;
use integration::{Pipeline, Program, SYNC};
use mysql_async::prelude::Queryable;

use super::{following, prepared, stop_of};
use crate::flavors;

const STATEMENTS: usize = 3000;
const BACKLOGS: usize = 15;

fn any_statement(dice: &mut Rng) -> String {
    let [id, other, n] = [(); 3].map(|()| dice.u8(..12));
    let column = dice.u8(..70);
    match dice.u8(..19) {
        0 => format!("DELETE FROM team WHERE id = {id}"),
        1 | 2 => format!("INSERT IGNORE INTO team VALUES ({id}, {other}, 0)"),
        3 => format!("UPDATE IGNORE team SET {} = {other} WHERE id = {id}", ["id", "code", "n"][usize::from(n % 3)]),
        4 | 5 => format!("INSERT IGNORE INTO player VALUES ({id}, {other}, NULL, REPEAT('{n}', 9000))"),
        6 => format!("UPDATE IGNORE player SET captain = {other} WHERE id = {id}"),
        7 => format!("UPDATE IGNORE player SET team = {other} WHERE id = {id}"),
        8 => format!("DELETE FROM player WHERE id = {id}"),
        9 => format!("REPLACE INTO wide (id, c{column}) VALUES ({id}, {n})"),
        10 => format!("UPDATE wide SET c{column} = NULLIF({n}, 0), at = at WHERE id = {id}"),
        11 => format!("UPDATE wide SET c{column} = {n}, c0 = c1 WHERE id < {id}"),
        12 | 13 => format!("INSERT IGNORE INTO game VALUES ({id}, {other}, {n})"),
        14 => format!("UPDATE IGNORE game SET {} = {other} WHERE id = {id}", ["home", "guest"][usize::from(n % 2)]),
        15 => format!("DELETE FROM game WHERE id = {id}"),
        16 => format!("INSERT IGNORE INTO goal VALUES ({id}, {other})"),
        17 => format!("DELETE FROM goal WHERE game = {id}"),
        _ => format!("UPDATE team SET n = n + 1 WHERE id < {id}"),
    }
}

#[tokio::test]
async fn cascades_and_large_rows_end_equal_and_a_missing_one_is_put_back() {
    let columns: String = (0..70).map(|n| format!(", c{n} INT")).collect();
    let tables = format!(
        "USE shop; CREATE TABLE team (id INT PRIMARY KEY, code INT UNIQUE, n INT);
         CREATE TABLE player (id INT PRIMARY KEY, team INT, captain INT, story TEXT,
             FOREIGN KEY (team) REFERENCES team (code) ON DELETE CASCADE ON UPDATE CASCADE,
             FOREIGN KEY (captain) REFERENCES player (id) ON DELETE SET NULL);
         CREATE TABLE game (id INT PRIMARY KEY, home INT, guest INT,
             FOREIGN KEY (home) REFERENCES team (id) ON DELETE CASCADE,
             FOREIGN KEY (guest) REFERENCES team (id) ON DELETE SET NULL);
         CREATE TABLE goal (game INT, minute INT, FOREIGN KEY (game) REFERENCES game (id) ON DELETE CASCADE);
         CREATE TABLE wide (id INT PRIMARY KEY, at DATETIME(6) DEFAULT NOW(6) ON UPDATE NOW(6){columns})"
    );
    for flavor in flavors() {
        let (mut pipeline, mut dice) = (following(flavor, &tables, "").await, Rng::with_seed(1));
        let mut source = pipeline.source.connect().await;
        source.query_drop("USE shop").await.unwrap();
        // Each backlog is one group, and a later write would hide what an earlier one got wrong.
        for _ in 0..BACKLOGS {
            pipeline.suite.kill(Program::Otter);
            let statements = Vec::from_iter((0..STATEMENTS / BACKLOGS).map(|_| any_statement(&mut dice)));
            source.query_drop(statements.join(";")).await.unwrap();
            pipeline.suite.start(Program::Otter).await;
            pipeline.assert_converges().await;
        }
        // A group that failed would be tried again one change at a time, and hide a fault in its order.
        assert_eq!(pipeline.suite.log(Program::Otter).matches("applying to").count(), BACKLOGS + 1);
        pipeline.target.sql("DELETE FROM shop.wide").await;
        pipeline.source.sql("UPDATE shop.wide SET c5 = -1").await;
        pipeline.assert_converges().await;
    }
}

/// More tables than otter reads one by one.
const PLAIN_TABLES: usize = 120;

#[tokio::test]
async fn the_last_of_very_many_tables_is_known_as_well_as_the_first() {
    let plain = || (0..PLAIN_TABLES).map(|n| format!("shop.plain_{n}"));
    let tables: String = plain().map(|name| format!("CREATE TABLE {name} (id INT PRIMARY KEY); ")).collect();
    let odd = "USE shop; CREATE TABLE `odd``s` (`i``d` VARBINARY(9), n INT UNSIGNED ZEROFILL, e ENUM('it''s', 'b') NOT NULL,
                   t TINYTEXT CHARSET latin1, at TIMESTAMP(3) NULL, f FLOAT(5,2), j JSON, g POINT, PRIMARY KEY (`i``d`(4), n));
               CREATE TABLE swapped (id INT PRIMARY KEY, slot INT UNIQUE); INSERT INTO swapped VALUES (1, 1), (2, 2);
               CREATE TABLE computed (id INT PRIMARY KEY, twice INT AS (2 * id) STORED);
               CREATE TABLE mood (id INT PRIMARY KEY, e ENUM('🦦', 'a\\\\b'));
               CREATE TABLE price (id INT PRIMARY KEY, amount DECIMAL(5,2))";
    for flavor in flavors() {
        let mut pipeline = following(flavor, &(tables.clone() + odd), "").await;
        let mut target = pipeline.target.connect().await;
        let mut reads = async || {
            let status = target.query_first::<(String, usize), _>("SHOW GLOBAL STATUS LIKE 'Com_show_create_table'");
            status.await.unwrap().unwrap().1
        };
        let after_all = async |pipeline: &mut Pipeline, id: u32, last: &str| {
            pipeline.suite.kill(Program::Otter);
            let inserts: String = plain().map(|name| format!("INSERT INTO {name} VALUES ({id}); ")).collect();
            pipeline.source.sql(&format!("USE shop; {inserts}{last}")).await;
            pipeline.suite.start(Program::Otter).await;
        };
        let changes = "INSERT INTO `odd``s` VALUES (x'ff00', 7, 'it''s', 'é', NOW(3), 999.99, '[1]', POINT(1, 2));
             UPDATE swapped SET slot = 3 WHERE id = 2; UPDATE swapped SET slot = 2 WHERE id = 1;
             UPDATE swapped SET slot = 1 WHERE id = 2; INSERT INTO computed (id) VALUES (1); INSERT INTO mood VALUES (1, 1), (2, 2)";
        let before = reads().await;
        after_all(&mut pipeline, 1, changes).await;
        pipeline.suite.wait(SYNC).await;
        assert_eq!(reads().await - before < PLAIN_TABLES, flavor.is_mysql_8_or_later());
        assert_eq!(pipeline.suite.log(Program::Otter).matches("applying to").count(), 2);
        pipeline.assert_converges().await;

        pipeline.target.sql("ALTER TABLE shop.price MODIFY amount DECIMAL(5,1)").await;
        after_all(&mut pipeline, 2, "INSERT INTO price VALUES (1, 0.25)").await;
        assert!(stop_of(&pipeline, SYNC).await.contains("would change values"));
    }
}

/// A column's type, and two values that are unlike as literals.
const UNLIKE_VALUES: [(&str, &str, &str); 16] = [
    ("BIGINT", "-9223372036854775808", "9223372036854775807"),
    ("BIGINT UNSIGNED", "18446744073709551615", "1"),
    ("DECIMAL(65,30)", "CONCAT('-', REPEAT('9', 35), '.', REPEAT('9', 30))", "1e-30"),
    ("DECIMAL(65,0)", "REPEAT('9', 65)", "-1"),
    ("DOUBLE", "1.7976931348623157e308", "0.1e0 + 0.2e0"),
    ("FLOAT", "1.2345678", "-3e38"),
    ("VARCHAR(9) CHARSET utf8mb4", "'🦦 '", "''"),
    ("CHAR(9) CHARSET latin1", "'ß€'", "'a'"),
    ("TEXT CHARSET utf16", "'é🦦'", "'\\''"),
    ("VARCHAR(9) CHARSET sjis", "'表'", "'a'"),
    ("VARBINARY(9)", "x'ff005c'", "x'20'"),
    ("ENUM('2', '1')", "'1'", "'no such member'"),
    ("BIT(64)", "18446744073709551615", "1"),
    ("TIME(1)", "'-838:59:58.5'", "0"),
    ("DATE", "'0000-00-00'", "'2024-02-29'"),
    ("DATETIME(6)", "'9999-12-31 23:59:59.999999'", "0"),
];

#[tokio::test]
async fn wide_rows_that_are_updated_together_each_get_their_own_value() {
    let kinds = UNLIKE_VALUES.iter().map(|(kind, ..)| *kind).chain(["INT"; 50]);
    let columns: String = kinds.enumerate().map(|(n, kind)| format!(", c{n} {kind}")).collect();
    let table = format!("CREATE TABLE shop.wide (n INT, side CHAR(1){columns}, PRIMARY KEY (n, side))");
    for flavor in flavors() {
        let mut pipeline = following(flavor, &table, "").await;
        let (mut inserts, mut updates) = (String::new(), String::from("SET sql_mode = ''"));
        for (n, (_, first, second)) in UNLIKE_VALUES.iter().enumerate() {
            for (side, old, new) in [('a', second, *first), ('b', first, *second), ('c', first, "NULL")] {
                inserts += &format!("; INSERT INTO shop.wide (n, side, c{n}) VALUES ({n}, '{side}', {old})");
                updates += &format!("; UPDATE shop.wide SET c{n} = {new} WHERE n = {n} AND side = '{side}'");
            }
        }
        pipeline.source.sql(&format!("SET sql_mode = ''{inserts}")).await;
        pipeline.assert_converges().await;
        pipeline.source.sql(&format!("BEGIN; {updates}; COMMIT")).await;
        pipeline.assert_converges().await;
        assert_eq!(pipeline.suite.log(Program::Otter).matches("applying to").count(), 1);
    }
}

#[tokio::test]
async fn a_cascade_keeps_its_order_after_a_parent_is_renamed_and_where_it_sets_null() {
    let tables = "USE shop; CREATE TABLE p (id INT PRIMARY KEY, n INT); CREATE TABLE q (id INT PRIMARY KEY);
        CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
        CREATE TABLE g (id INT PRIMARY KEY, c INT, FOREIGN KEY (c) REFERENCES c (id) ON DELETE CASCADE);
        CREATE TABLE pair (id INT PRIMARY KEY, q INT, p INT, KEY (q, p), FOREIGN KEY (q) REFERENCES q (id),
            FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL);
        INSERT INTO p VALUES (1, 11), (2, 12), (3, 13), (4, 14)";
    for flavor in flavors() {
        let mut pipeline = following(flavor, tables, "").await;
        for sql in [
            "INSERT INTO c VALUES (1, 1); INSERT INTO g VALUES (1, 1)",
            "RENAME TABLE p TO top; BEGIN; UPDATE c SET p = 2; DELETE FROM top WHERE id = 1; COMMIT",
            "RENAME TABLE c TO middle; BEGIN; INSERT INTO g VALUES (2, 1); DELETE FROM top WHERE id = 2; COMMIT",
            "BEGIN; INSERT INTO q VALUES (1); INSERT INTO pair VALUES (1, 1, 3); DELETE FROM top WHERE id = 3; COMMIT",
            "INSERT INTO middle VALUES (2, NULL); ALTER TABLE top CHANGE id old_id INT NOT NULL, CHANGE n id INT;
             BEGIN; INSERT INTO middle VALUES (3, 4); DELETE FROM top WHERE old_id = 4; COMMIT",
        ] {
            pipeline.source.sql(&format!("USE shop; {sql}")).await;
            pipeline.assert_converges().await;
        }
        assert_eq!(pipeline.suite.log(Program::Otter).matches("applying to").count(), 1);
    }
}

#[tokio::test]
async fn text_in_a_deprecated_character_set_goes_to_a_wider_column() {
    let table = |charset| {
        format!(
            "CREATE TABLE shop.t (a VARCHAR(9) CHARSET {charset}, b VARCHAR(9) CHARSET ucs2, c TEXT CHARSET utf8mb3)"
        )
    };
    for flavor in flavors() {
        let rows = "INSERT INTO shop.t VALUES ('é ', '河', 'ß'), ('x', 'y', 'z')";
        let mut pipeline = prepared(flavor, &format!("{}; {rows}", table("utf8mb3")), "").await;
        pipeline.target.sql(&format!("CREATE DATABASE shop; {}", table("utf8mb4"))).await;
        pipeline.start().await;
        pipeline.source.sql("UPDATE shop.t SET c = '流' WHERE b = '河'; DELETE FROM shop.t WHERE a = 'x'").await;
        pipeline.suite.wait(SYNC).await;
        let all = "SELECT GROUP_CONCAT(CONCAT(a, CONVERT(b USING utf8mb4), c)) FROM shop.t";
        assert_eq!(pipeline.target.value::<String>(all).await, "é 河流");
    }
}

#[tokio::test]
async fn utf8mb3_text_keeps_its_bytes() {
    let characters = String::from_iter('\0'..='\u{FFFF}');
    for flavor in flavors() {
        let table = "CREATE TABLE shop.t (id INT PRIMARY KEY, c MEDIUMTEXT CHARSET utf8mb3)";
        let mut pipeline = following(flavor, table, "").await;
        // Some servers take half of a surrogate pair for a character.
        let rows = format!("(1, _utf8mb3 x'{}'), (2, x'EDA080'), (3, 'a')", cdc_change::hex(characters.as_bytes()));
        pipeline.source.sql(&format!("INSERT IGNORE INTO shop.t VALUES {rows}")).await;
        pipeline.assert_converges().await;
        pipeline.source.sql("UPDATE shop.t SET c = CONCAT(c, c)").await;
        pipeline.assert_converges().await;
    }
}
