//! What `exclude_columns` names stays out of the broker.

use std::{fs, path::Path};

use integration::{DATABASE, Flavor, Program, config};
use serde_json::json;

use super::{assert_mentions, capture, erosa_fails, published, rows, snapshot, start_erosa};
use crate::shop;

fn holds(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| holds(&entry.unwrap().path(), text)),
        Err(_) => fs::read(path).unwrap().windows(text.len()).any(|window| window == text.as_bytes()),
    }
}

#[tokio::test]
async fn excluded_columns_never_reach_the_broker() {
    let server = shop(Flavor::preferred(), &["--loose-binlog-rows-query-log-events=ON"]).await;
    let table = "CREATE TABLE shop.user (secret TEXT, id INT PRIMARY KEY, name TEXT);
                 INSERT INTO shop.user VALUES ('classified 1', 1, 'in a snapshot')";
    server.sql(table).await;
    let sections = config::source(&server.url(), DATABASE) + "exclude_columns = [\"shop.*.secret\"]\n";
    let mut suite = capture(&sections).await;
    assert_eq!(rows(&snapshot(&mut suite, "shop.user").await), [json!({"id": 1, "name": "in a snapshot"})]);
    let changes = "USE shop; UPDATE user SET secret = 'classified 2'; ALTER TABLE user MODIFY secret TEXT AFTER name;
        CREATE TABLE copied SELECT * FROM user; DELETE FROM user;
        INSERT INTO user VALUES (2, 'in the binlog', 'classified 3')";
    server.sql(changes).await;
    let events = published(&mut suite, "shop.*", 2).await;
    assert_eq!(rows(&events).last(), Some(&json!({"id": 2, "name": "in the binlog"})));

    suite.terminate(Program::Eromanga).await;
    assert!(holds(&suite.data_folder(), "in a snapshot") && holds(&suite.data_folder(), "in the binlog"));
    assert!(!holds(&suite.data_folder(), "classified"));
}

#[tokio::test]
async fn ddl_that_gives_an_excluded_column_another_name_stops_capture_until_that_is_excluded_too() {
    let server = shop(Flavor::preferred(), &[]).await;
    server.sql("CREATE TABLE shop.user (id INT PRIMARY KEY, secret TEXT, spare TEXT)").await;
    let mut excluded = vec!["shop.user.secret", "shop.user.spare"];
    let sections =
        |excluded: &[&str]| config::source(&server.url(), DATABASE) + &format!("exclude_columns = {excluded:?}");
    let mut suite = capture(&sections(&excluded)).await;
    server.sql("ALTER TABLE shop.user DROP spare; INSERT INTO shop.user VALUES (0, 'classified')").await;
    published(&mut suite, "shop.*", 0).await;

    let changes = [
        ("CREATE TABLE ghost LIKE user", "ghost", "shop.ghost.secret"),
        ("RENAME TABLE user TO person", "person", "shop.person.secret"),
        ("ALTER TABLE person CHANGE secret hash TEXT", "person", "shop.person.hash"),
    ];
    for (id, (ddl, table, new_name)) in (1..).zip(changes) {
        suite.kill(Program::Erosa);
        server.sql(&format!("USE shop; {ddl}; INSERT INTO {table} VALUES ({id}, 'classified')")).await;
        assert_mentions(&erosa_fails(&mut suite, 1).await, &[new_name, "exclude_columns"]);
        excluded.push(new_name);
        suite.configure(&sections(&excluded));
        start_erosa(&mut suite).await;
        assert_eq!(
            rows(&published(&mut suite, "shop.*", id).await),
            Vec::from_iter((0..=id).map(|id| json!({"id": id})))
        );
    }
}
