//! Backlogs on the tables that otter applies in ways of their own.

use fastrand::Rng;
use integration::{Pipeline, Program, SYNC};
use mysql_async::prelude::Queryable;

use super::{following, stop_of};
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
const PLAIN_TABLES: usize = 110;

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
        let reads = "SHOW GLOBAL STATUS LIKE 'Com_show_create_table'";
        let after_all = async |pipeline: &mut Pipeline, id: u32, last: &str| {
            pipeline.suite.kill(Program::Otter);
            let inserts: String = plain().map(|name| format!("INSERT INTO {name} VALUES ({id}); ")).collect();
            pipeline.source.sql(&format!("USE shop; {inserts}{last}")).await;
            pipeline.suite.start(Program::Otter).await;
        };
        let changes = "INSERT INTO `odd``s` VALUES (x'ff00', 7, 'it''s', 'é', NOW(3), 999.99, '[1]', POINT(1, 2));
             UPDATE swapped SET slot = 3 WHERE id = 2; UPDATE swapped SET slot = 2 WHERE id = 1;
             UPDATE swapped SET slot = 1 WHERE id = 2; INSERT INTO computed (id) VALUES (1); INSERT INTO mood VALUES (1, 1), (2, 2)";
        let (_, before): (String, usize) = pipeline.target.value(reads).await;
        after_all(&mut pipeline, 1, changes).await;
        pipeline.suite.wait(SYNC).await;
        let (_, after): (String, usize) = pipeline.target.value(reads).await;
        assert_eq!(after - before < PLAIN_TABLES, flavor.is_mysql_8_or_later());
        assert_eq!(pipeline.suite.log(Program::Otter).matches("applying to").count(), 2);
        pipeline.assert_converges().await;

        pipeline.target.sql("ALTER TABLE shop.price MODIFY amount DECIMAL(5,1)").await;
        after_all(&mut pipeline, 2, "INSERT INTO price VALUES (1, 0.25)").await;
        assert!(stop_of(&pipeline, SYNC).await.contains("would change values"));
    }
}
