//! Syncs in which every site takes writes.

mod chains;
mod conflicts;
mod outages;
mod safe_start;
mod schema_changes;

use integration::{Flavor, Load, Program, SYNC, Server, Suite, json_lines};
use serde_json::Value;

const PERSON: &str = "(id INT PRIMARY KEY, email VARCHAR(20), n INT NOT NULL, UNIQUE KEY (email))";

/// Creates tables like [`PERSON`], each with the rows `1 x 0` and `2 y 0`.
async fn create_people(server: &Server, tables: impl IntoIterator<Item = &str>) {
    let create =
        |table| format!("CREATE TABLE shop.{table} {PERSON}; INSERT INTO shop.{table} VALUES (1, 'x', 0), (2, 'y', 0)");
    server.sql(&tables.into_iter().map(create).collect::<Vec<_>>().join(";")).await;
}

/// A table's rows in the order of its first column, such as `1 x 0, 2 y 0`.
async fn rows(server: &Server, table: &str) -> String {
    let rows = server.sql(&format!("SELECT * FROM shop.{table} ORDER BY 1")).await;
    rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>().join(", ")
}

async fn otter(suite: &Suite, arguments: &[&str]) -> String {
    suite.run(Program::Otter, arguments).await.success()
}

async fn losses(suite: &Suite, filters: &[&str]) -> Vec<Value> {
    json_lines(&otter(suite, &[&["conflicts", SYNC, "--json"], filters].concat()).await)
}

/// Writes of every kind to a few rows of `shop.hot`, and a count of its commits in row `own` of `shop.own`.
async fn fight(server: &Server, seed: u64, own: usize) -> [Load; 2] {
    let fighter = Load::start(server, seed, |dice| {
        let (key, email) = (dice.u8(..20), format!("{}{}", ["e", "E"][dice.usize(..2)], dice.u8(..25)));
        match dice.u8(..5) {
            0 => format!("INSERT INTO shop.hot (id, email, n) VALUES ({key}, '{email}', 0)"),
            1 => format!("UPDATE shop.hot SET n = 1 - n WHERE id IN ({key}, {})", dice.u8(..20)),
            2 => format!("UPDATE shop.hot SET email = '{email}' WHERE id = {key}"),
            3 => format!("UPDATE shop.hot SET id = {} WHERE id = {key}", dice.u8(..20)),
            _ => format!("DELETE FROM shop.hot WHERE id = {key}"),
        }
    });
    let mut commits = 0;
    let counter = Load::start(server, seed, move |_| {
        commits += 1;
        format!(
            "INSERT INTO shop.own (id, email, n) VALUES (10 + {own}, 'own{own}', 1) ON DUPLICATE KEY UPDATE n = n + 1; \
                 INSERT INTO shop.own (id, n) VALUES (1000 * {commits} + {own}, {own})"
        )
    });
    [fighter.await, counter.await]
}

/// Each commit of a [`fight`]'s counter has added one to its row, and a row of its own.
async fn assert_counters_lost_nothing(suite: &Suite, server: &Server, sites: usize) {
    assert_eq!(losses(suite, &["--tables", "shop.own"]).await, [] as [Value; 0]);
    for own in 0..sites {
        let counts = format!(
            "SELECT COUNT(*), MAX(id) DIV 1000, (SELECT n FROM shop.own WHERE id = 10 + {own}) FROM shop.own WHERE id >= 1000 AND id % 1000 = {own}"
        );
        let counts = server.sql(&counts).await.remove(0);
        // On MySQL 5.7 an upsert locks gaps, so some attempts end in a deadlock and leave their numbers out.
        let is_gapless = counts[1] == counts[0] || server.flavor() == Flavor::Mysql57;
        assert!(counts[2] == counts[0] && is_gapless, "site {own} has counted {counts:?}");
    }
}
