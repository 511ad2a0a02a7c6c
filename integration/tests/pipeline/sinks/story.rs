//! One life of a database, which every destination that stores rows must follow.

use integration::{Load, Program, inserts};
use serde_json::Value;

use super::{Lab, text};

/// Every name that a table has at some time, and whether it has a key.
pub const TABLES: [(&str, bool); 8] = [
    ("item", true),
    ("word", true),
    ("visit", false),
    ("parent", true),
    ("child", true),
    ("part", true),
    ("old_name", true),
    ("new_name", true),
];
const ITEMS: usize = 4000;

pub async fn create(lab: &Lab) {
    let tables = [
        "CREATE TABLE item (id INT PRIMARY KEY, price DECIMAL(8,2), filler TEXT)",
        "CREATE TABLE word (a VARCHAR(200), b VARCHAR(500), n INT, PRIMARY KEY (a, b)); CREATE TABLE visit (n INT)",
        "CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE old_name LIKE parent",
        "CREATE TABLE child (id INT PRIMARY KEY, parent INT, FOREIGN KEY (parent) REFERENCES parent (id)
                             ON DELETE CASCADE ON UPDATE CASCADE)",
        "CREATE TABLE part (id INT PRIMARY KEY) PARTITION BY RANGE (id)
             (PARTITION low VALUES LESS THAN (5), PARTITION high VALUES LESS THAN MAXVALUE)",
        r"INSERT INTO word VALUES ('a', 'b|c', 1), ('a|b', 'c', 2), ('a\\', 'c', 3), ('é', REPEAT('长', 300), 4), ('', '', 5)",
        &inserts("item", ITEMS, "n, n / 100, REPEAT('x', 500)"),
        &inserts("visit", 9, "n % 3"),
        &inserts("parent", 5, "n"),
        &inserts("child", 10, "n, n % 5"),
        &inserts("part", 10, "n"),
        &inserts("old_name", 3, "n"),
    ];
    lab.sql(&tables.join(";")).await;
}

/// Runs the sink through it all. `read` gives the rows of each of [`TABLES`] in the destination.
pub async fn follow(lab: &mut Lab, sinks: &str, name: &str, read: impl AsyncFn() -> Vec<Vec<Value>>) {
    let load = Load::start(&lab.source, 1, |rng| {
        let [a, b, c, d] = [(); 4].map(|()| rng.usize(..ITEMS + 500));
        format!(
            "UPDATE shop.item SET price = price + 1 WHERE id = {a}; DELETE FROM shop.item WHERE id = {b};
             INSERT IGNORE INTO shop.item (id, price) VALUES ({c}, 0.5); UPDATE IGNORE shop.item SET id = {b} WHERE id = {d}"
        )
    })
    .await;
    lab.run(sinks).await;
    for statements in [
        "DO 0",
        "UPDATE word SET a = 'A' WHERE n = 1; UPDATE word SET b = 'c ' WHERE n = 2; INSERT INTO visit VALUES (1), (NULL)",
        "ALTER TABLE item ADD stock INT NOT NULL DEFAULT 7",
        "UPDATE visit SET n = 5 WHERE n = 1 LIMIT 2; DELETE FROM visit WHERE n = 2 LIMIT 1",
        "ALTER TABLE item ADD note VARCHAR(9), ADD KEY (price)",
    ] {
        lab.sql(statements).await;
        load.advance(30).await;
        lab.suite.restart(Program::Eromanga).await;
    }
    load.stop().await;
    assert_equal(lab, name, &read).await;

    for statements in [
        "DELETE FROM parent WHERE id = 1; UPDATE parent SET id = 9 WHERE id = 2; ALTER TABLE part DROP PARTITION low;
         RENAME TABLE old_name TO new_name; TRUNCATE visit; INSERT INTO visit VALUES (8), (8); DELETE FROM item WHERE id > 50",
        "ALTER TABLE item DROP filler, CHANGE stock amount BIGINT, MODIFY price DECIMAL(12,2);
         CREATE TABLE old_name (id INT PRIMARY KEY); INSERT INTO old_name VALUES (77);
         RENAME TABLE new_name TO spare, old_name TO new_name, spare TO old_name;
         ALTER TABLE word DROP PRIMARY KEY, ADD PRIMARY KEY (n); DROP TABLE part",
"UPDATE word SET a = 'z' WHERE n = 3",
    ] {
        lab.sql(statements).await;
        assert_equal(lab, name, &read).await;
    }
}

pub async fn assert_equal(lab: &Lab, name: &str, read: &impl AsyncFn() -> Vec<Vec<Value>>) {
    lab.wait(name).await;
    for ((table, _), rows) in TABLES.iter().zip(read().await) {
        let columns = format!(
            "SELECT column_name FROM information_schema.columns WHERE table_schema = 'shop' AND table_name = '{table}'
             ORDER BY ordinal_position"
        );
        let columns = lab.sql(&columns).await.concat();
        let is_extra = |name: &String| !name.starts_with('_') && !columns.contains(name);
        let mut values = rows.iter().flat_map(|row| row.as_object().unwrap());
        assert_eq!(values.find(|(name, value)| is_extra(name) && !value.is_null()), None, "in {table}");
        let mut expected =
            if columns.is_empty() { Vec::new() } else { lab.sql(&format!("SELECT * FROM {table}")).await };
        let mut found: Vec<Vec<_>> =
            rows.iter().map(|row| columns.iter().map(|column| text(&row[column])).collect()).collect();
        expected.sort();
        found.sort();
        let differing = found.iter().zip(&expected).find(|(found, expected)| found != expected);
        assert_eq!((differing, found.len()), (None, expected.len()), "in {table}");
    }
}
