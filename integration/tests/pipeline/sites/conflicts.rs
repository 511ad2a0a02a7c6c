//! What two sites end with after writes that had not seen each other, and what is kept of the losers.

use integration::{Flavor, Program, SYNC, Sites, inserts, until};
use serde_json::{Value, json};

use super::{create_people, losses, otter, rows};
use crate::flavors;

/// A table, what `a` and `b` run on it, its rows at the end, and why each write of `b` loses.
type Case = (&'static str, &'static str, &'static str, &'static str, &'static [&'static str]);

#[rustfmt::skip]
const PEOPLE: [Case; 14] = [
    ("no_conflict", "UPDATE t SET n = 1 WHERE id = 1", "UPDATE t SET n = 2 WHERE id = 2", "1 x 1, 2 y 2", &[]),
    ("update_update", "UPDATE t SET n = 1 WHERE id = 1", "UPDATE t SET n = 2 WHERE id = 1", "1 x 1, 2 y 0", &["changed"]),
    ("update_delete", "UPDATE t SET n = 1 WHERE id = 1", "DELETE FROM t WHERE id = 1", "1 x 1, 2 y 0", &["changed"]),
    ("delete_update", "DELETE FROM t WHERE id = 1", "UPDATE t SET n = 2 WHERE id = 1", "2 y 0", &["changed"]),
    ("delete_reinsert", "DELETE FROM t WHERE id = 1", "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'b', 2)", "2 y 0", &["changed"; 2]),
    ("insert_insert", "INSERT INTO t VALUES (3, 'a', 1)", "INSERT INTO t VALUES (3, 'b', 2)", "1 x 0, 2 y 0, 3 a 1", &["changed"]),
    ("came_and_went", "INSERT INTO t VALUES (3, 'a', 1); DELETE FROM t WHERE id = 3", "INSERT INTO t VALUES (3, 'b', 2)", "1 x 0, 2 y 0", &["changed"]),
    ("there_and_back", "UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET n = 0 WHERE id = 1", "UPDATE t SET n = 2 WHERE id = 1", "1 x 0, 2 y 0", &["changed"]),
    ("unique_value", "INSERT INTO t VALUES (3, 'z', 1)", "UPDATE t SET email = 'Z' WHERE id = 2", "1 x 0, 2 y 0, 3 z 1", &["constraint"]),
    ("unique_insert", "UPDATE t SET email = 'z' WHERE id = 1", "INSERT INTO t VALUES (3, 'z', 2), (4, 'w', 2)", "1 z 0, 2 y 0, 4 w 2", &["constraint"]),
    ("unique_swap", "INSERT INTO t VALUES (3, 'a', 1)", "UPDATE t SET email = NULL WHERE id = 1; UPDATE t SET email = 'x' WHERE id = 2; UPDATE t SET email = 'y' WHERE id = 1", "1 y 0, 2 x 0, 3 a 1", &[]),
    ("low_moves_key", "UPDATE t SET n = 1 WHERE id = 1", "UPDATE t SET id = 5 WHERE id = 1", "1 x 1, 2 y 0", &["changed"]),
    ("high_moves_key", "UPDATE t SET id = 5 WHERE id = 1", "UPDATE t SET n = 2 WHERE id = 1", "2 y 0, 5 x 0", &["changed"]),
    ("moves_to_one_key", "UPDATE t SET id = 5 WHERE id = 1", "UPDATE t SET id = 5 WHERE id = 2", "2 y 0, 5 x 0", &["changed"]),
];

/// The first part of the name is the key's collation.
#[rustfmt::skip]
const WORDS: [Case; 5] = [
    ("utf8mb4_general_ci__case", "INSERT INTO t VALUES ('é', 1)", "INSERT INTO t VALUES ('E ', 2)", "é 1", &["changed"]),
    ("utf8mb4_unicode_ci__gone", "INSERT INTO t VALUES ('ß', 1); DELETE FROM t", "INSERT INTO t VALUES ('SS', 2), ('s', 3)", "s 3", &["changed"]),
    ("latin1_swedish_ci__gone", "INSERT INTO t VALUES ('ä ', 1); DELETE FROM t", "INSERT INTO t VALUES ('Ä', 2), ('a', 3)", "a 3", &["changed"]),
    ("utf8mb4_bin__apart", "INSERT INTO t VALUES ('a', 1), ('b', 1); DELETE FROM t WHERE word = 'b'", "INSERT INTO t VALUES ('A', 2), ('b ', 2)", "A 2, a 1", &["changed"]),
    ("no_pad__apart", "INSERT INTO t VALUES ('a', 1)", "INSERT INTO t VALUES ('a ', 2)", "a 1, a  2", &[]),
];

fn collation(table: &'static str, flavor: Flavor) -> Option<&'static str> {
    match (table.split_once("__").expect("it names one").0, flavor) {
        ("no_pad", Flavor::Mysql57) => None,
        ("no_pad", Flavor::Mariadb) => Some("utf8mb4_general_nopad_ci"),
        ("no_pad", _) => Some("utf8mb4_0900_ai_ci"),
        (named, _) => Some(named),
    }
}

#[tokio::test]
async fn the_higher_site_wins_every_kind_of_conflict_and_the_losers_are_kept() {
    for flavor in flavors() {
        let mut sites = Sites::<2>::new(flavor, &[]).await;
        create_people(&sites.servers[0], PEOPLE.map(|case| case.0)).await;
        let words = WORDS.into_iter().filter_map(|case| Some((case, collation(case.0, flavor)?)));
        for ((table, ..), collation) in words.clone() {
            sites.servers[0]
                .sql(&format!("CREATE TABLE shop.{table} (word VARCHAR(9) COLLATE {collation} PRIMARY KEY, n INT)"))
                .await;
        }
        sites.start().await;
        let cases: Vec<_> = PEOPLE.into_iter().chain(words.map(|(case, _)| case)).collect();

        // Whichever direction runs first, the outcome is the same.
        sites.suite.kill(Program::Otter);
        for (table, at_a, at_b, ..) in &cases {
            for (server, sql) in sites.servers.iter().zip([at_a, at_b]) {
                server.sql(&format!("{sql} ").replace(" t ", &format!(" shop.{table} "))).await;
            }
        }
        let first = if flavor.is_mariadb() { "a" } else { "b" };
        sites.suite.start_with(Program::Otter, &["--site", first]).await;
        let target = &sites.servers[usize::from(first == "b")];
        until("one direction has run", async || rows(target, "no_conflict").await == "1 x 1, 2 y 2").await;
        sites.suite.start(Program::Otter).await;
        sites.assert_converge().await;

        let log = losses(&sites.suite, &[]).await;
        for (table, _, _, end, reasons) in cases {
            assert_eq!(rows(&sites.servers[0], table).await, end, "{table}");
            let logged: Vec<_> = log.iter().filter(|loss| loss["table"] == table).map(|loss| &loss["reason"]).collect();
            assert_eq!(logged, reasons, "{table}");
        }
        an_operator_can_find_restore_and_prune_a_loser(&mut sites).await;
        events_name_their_site_and_idle_sites_write_nothing(&mut sites).await;
    }
}

async fn an_operator_can_find_restore_and_prune_a_loser(sites: &mut Sites<2>) {
    sites.servers[0].sql("CREATE TABLE shop.odd (id INT PRIMARY KEY, bytes BLOB, text TEXT, at TIMESTAMP(3) NULL, \
         twice INT AS (2 * id) STORED, large LONGBLOB); INSERT INTO shop.odd (id, large) VALUES (1, REPEAT('l', 600000))").await;
    sites.suite.wait(SYNC).await;
    otter(&sites.suite, &["pause", SYNC]).await;
    sites.servers[0].sql("UPDATE shop.odd SET text = 'high'").await;
    sites.servers[1].sql(r"SET time_zone = '+02:00'; UPDATE shop.odd SET bytes = x'00ff275c', text = 'l''é\\\r\n', at = '2027-01-02 03:04:05.678'").await;
    let exact = "SELECT HEX(bytes), HEX(text), UNIX_TIMESTAMP(at) FROM shop.odd";
    let written = sites.servers[1].sql(exact).await;
    otter(&sites.suite, &["resume", SYNC]).await;
    sites.suite.wait(SYNC).await;

    let [loss] = &losses(&sites.suite, &["--tables", "shop.odd", "--site", "b", "--since", "1h"]).await[..] else {
        panic!("one write lost")
    };
    assert_eq!([&loss["site"], &loss["op"], &loss["key"]], [&json!("b"), &json!("update"), &json!({"id": 1})]);
    assert_eq!(
        loss["lost"],
        json!({"id": 1, "bytes": "AP8nXA==", "text": "l'é\\\r\n", "at": "2027-01-02T01:04:05.678Z", "twice": 2, "large": "bGxs".repeat(200_000)})
    );
    assert_eq!([&loss["before"]["text"], &loss["kept"]["text"]], [&Value::Null, &json!("high")]);
    assert!(
        loss["txn"].as_str().is_some_and(|txn| txn.len() > 4)
            && loss["ts"].as_str().is_some_and(|ts| ts.starts_with("20")),
        "{loss}"
    );
    assert!(
        losses(&sites.suite, &["--site", "a"]).await.is_empty()
            && losses(&sites.suite, &["--since", "2999-01-01T00:00:00Z"]).await.is_empty()
    );
    let listed = otter(&sites.suite, &["conflicts", SYNC, "--tables", "shop.odd"]).await;
    assert!(listed.lines().count() == 1 && listed.contains("high") && listed.contains("AP8nXA=="), "{listed}");

    sites.servers[0].sql("ALTER TABLE shop.odd ADD later INT; UPDATE shop.odd SET later = 5").await;
    sites.suite.wait(SYNC).await;
    let restore = otter(&sites.suite, &["conflicts", SYNC, "--sql", loss["id"].as_str().unwrap()]).await;
    sites.servers[1].script("shop", restore).await;
    sites.assert_converge().await;
    assert_eq!(sites.servers[0].sql(exact).await, written);
    assert_eq!(sites.servers[0].value::<u8>("SELECT later FROM shop.odd").await, 5);

    assert_eq!(otter(&sites.suite, &["conflicts", SYNC, "--prune", "1h"]).await, "pruned 0 at a\n");
    otter(&sites.suite, &["conflicts", SYNC, "--prune", "0s"]).await;
    assert!(losses(&sites.suite, &[]).await.is_empty());
}

async fn events_name_their_site_and_idle_sites_write_nothing(sites: &mut Sites<2>) {
    for topic in ["a", "b"] {
        sites.suite.broker.subscribe(topic, json!({"topic": topic})).await;
    }
    for (server, n) in sites.servers.iter().zip([7, 8]) {
        server.sql(&format!("UPDATE shop.no_conflict SET n = {n} WHERE id = 1")).await;
        sites.suite.wait(SYNC).await;
    }
    for topic in ["a", "b"] {
        let events = sites.suite.broker.consume_through(topic, |event| event["after"]["n"] == 8).await;
        let told: Vec<_> = events.iter().map(|event| [&event["op"], &event["origin"]]).collect();
        assert_eq!(told, [["update", "a"], ["update", "b"]]);
    }
    // An echo would move a binlog during every wait.
    let positions = async |sites: &Sites<2>| [sites.servers[0].position().await, sites.servers[1].position().await];
    until("a wait moves neither binlog", async || {
        let before = positions(sites).await;
        sites.suite.wait(SYNC).await;
        positions(sites).await == before
    })
    .await;
}

#[tokio::test]
async fn a_transaction_of_any_size_loses_whole_or_by_rows_as_the_sync_says() {
    const ROWS: usize = 6000;
    let mut sites = Sites::<2>::new(Flavor::preferred(), &[]).await;
    sites.servers[0]
        .sql(&format!(
            "CREATE TABLE shop.big (id INT PRIMARY KEY, n INT, pad CHAR(200)); {}",
            inserts("shop.big", ROWS, "n, 0, REPEAT('p', 200)")
        ))
        .await;
    create_people(&sites.servers[0], ["small"]).await;
    sites.start().await;

    for (unit, by_rows) in [("transaction", false), ("row", true)] {
        sites.suite.kill(Program::Otter);
        sites.configure(&format!("conflict_unit = \"{unit}\"\n"));
        let [a, b] = &sites.servers;
        a.sql(&format!(
            "UPDATE shop.big SET n = n - 1 WHERE id = {}; UPDATE shop.small SET n = n - 1 WHERE id = 1",
            ROWS - 1
        ))
        .await;
        b.sql(&format!(
            "INSERT INTO shop.small VALUES (3 + {by_rows}, NULL, 0); UPDATE shop.big SET n = 5; \
             BEGIN; UPDATE shop.small SET n = 5 WHERE id = 2; UPDATE shop.small SET n = 5 WHERE id = 1; COMMIT"
        ))
        .await;
        sites.suite.start(Program::Otter).await;
        sites.assert_converge().await;

        let taken: usize = sites.servers[0].value("SELECT COUNT(*) FROM shop.big WHERE n = 5").await;
        let (small, lost) = (rows(&sites.servers[0], "small").await, losses(&sites.suite, &[]).await.len());
        match by_rows {
            false => assert_eq!((taken, &*small, lost), (0, "1 x -1, 2 y 0, 3 NULL 0", ROWS + 2)),
            true => assert_eq!((taken, &*small, lost), (ROWS - 1, "1 x -2, 2 y 5, 3 NULL 0, 4 NULL 0", 2)),
        }
        otter(&sites.suite, &["conflicts", SYNC, "--prune", "0s"]).await;
        sites.servers[1].sql("UPDATE shop.big SET pad = CONCAT(n, REPEAT('q', 190))").await;
        sites.assert_converge().await;
        assert!(losses(&sites.suite, &[]).await.is_empty());
    }
}
