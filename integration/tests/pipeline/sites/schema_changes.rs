//! DDL flows down from the first site while all sites write.

use std::time::Duration;

use integration::{Flavor, Program, Proxy, SYNC, Sites, inserts, until};
use mysql_async::prelude::Queryable;

use super::{assert_counters_lost_nothing, create_people, fight, losses, otter, rows};
use crate::{flavors, sources::assert_mentions};

/// A table, the DDL at `a`, what `b` writes before it has seen that, the table and its rows at the end, and why each
/// write of `b` loses.
type Case = (&'static str, &'static str, &'static str, &'static str, &'static [&'static str]);

const WRITES: &str = "UPDATE t SET n = 2 WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'b', 2)";
const REPLACED: &[&str] = &["replaced"; 3];
#[rustfmt::skip]
const CASES: [Case; 8] = [
    ("added", "ALTER TABLE t ADD m INT DEFAULT 7 AFTER id; ALTER TABLE t ALTER m SET DEFAULT 8", "added", "1 7 x 2, 3 7 b 2", &[]),
    ("renamed_column", "ALTER TABLE t CHANGE n m DECIMAL(5,1), DROP email, MODIFY id BIGINT", "renamed_column", "1 2.0, 3 2.0", &[]),
    ("contested", "ALTER TABLE t ADD m INT; UPDATE t SET m = 1 WHERE id = 1", "contested", "1 x 0 1, 3 b 2 NULL", &["changed"]),
    ("recreated", "CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY)", "recreated", "1 x 2, 3 b 2", &[]),
    ("emptied", "TRUNCATE t ", "emptied", "", REPLACED),
    ("moved", "RENAME TABLE t TO shop.moved_on", "moved_on", "1 x 0, 2 y 0", REPLACED),
    ("rekeyed", "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, n)", "rekeyed", "1 x 0, 2 y 0", REPLACED),
    ("dropped", "DROP TABLE t ; CREATE TABLE t (word CHAR(3) PRIMARY KEY)", "dropped", "", REPLACED),
];

#[tokio::test]
async fn writes_that_cross_ddl_are_kept_or_logged() {
    for flavor in flavors() {
        let mut sites = Sites::<2>::new(flavor, &[]).await;
        create_people(&sites.servers[0], CASES.iter().map(|case| case.0).chain(["hot", "own"])).await;
        sites.start().await;
        otter(&sites.suite, &["pause", SYNC]).await;
        for (table, ddl, ..) in CASES {
            for (server, sql) in sites.servers.iter().zip([ddl, WRITES]) {
                server.sql(&sql.replace(" t ", &format!(" shop.{table} "))).await;
            }
        }
        otter(&sites.suite, &["resume", SYNC]).await;
        sites.assert_converge().await;
        let log = losses(&sites.suite, &[]).await;
        for (table, _, home, end, reasons) in CASES {
            assert_eq!(rows(&sites.servers[0], home).await, end, "{table}");
            let logged: Vec<_> = log.iter().filter(|loss| loss["table"] == table).map(|loss| &loss["reason"]).collect();
            assert_eq!(logged, reasons, "{table}");
        }
        deferred_rows_do_not_stand_in_the_way_of_later_writes(&mut sites).await;
        alters_under_writes_lose_no_uncontested_row(&mut sites).await;
        ddl_at_the_lower_site_stops_only_its_way_up(&mut sites).await;
        a_late_trigger_or_foreign_key_stops_before_it_acts(&mut sites).await;
    }
}

async fn deferred_rows_do_not_stand_in_the_way_of_later_writes(sites: &mut Sites<2>) {
    create_people(&sites.servers[0], ["reused", "swapped", "filler"]).await;
    sites.servers[0].sql("CREATE TABLE shop.parted (id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2").await;
    sites.suite.wait(SYNC).await;
    sites.suite.kill(Program::Otter);
    let [a, b] = &sites.servers;
    b.sql(
        "USE shop; DELETE FROM reused WHERE id = 1; UPDATE reused SET email = 'w' WHERE id = 2; INSERT INTO parted VALUES (2), (3); \
         UPDATE swapped SET email = NULL WHERE id = 1; UPDATE swapped SET email = 'x' WHERE id = 2; UPDATE swapped SET email = 'y' WHERE id = 1",
    )
    .await;
    a.sql("USE shop; ALTER TABLE parted TRUNCATE PARTITION p0; ALTER TABLE swapped ADD INDEX (n); ALTER TABLE reused ADD m INT").await;
    sites.suite.start_with(Program::Otter, &["--site", "b"]).await;
    until("the ALTERs have gone down", async || rows(b, "reused").await == "2 w 0 NULL").await;
    // So many are judged in pieces, and the next piece comes right after the deferred rows were asked for.
    b.sql(&inserts("shop.filler", 600, "n + 3, NULL, 0")).await;
    b.sql("INSERT INTO shop.reused VALUES (1, 'v', 1, 1), (3, 'y', 1, 1)").await;
    sites.suite.start(Program::Otter).await;
    sites.assert_converge().await;

    let mut ends = Vec::new();
    for table in ["reused", "swapped", "parted"] {
        ends.push(rows(&sites.servers[0], table).await);
    }
    assert_eq!(ends, ["1 v 1 1, 2 w 0 NULL, 3 y 1 1", "1 y 0, 2 x 0", "3"]);
    let log = losses(&sites.suite, &["--tables", "shop.reused,shop.swapped,shop.parted"]).await;
    assert_eq!(log.iter().map(|loss| loss["lost"].to_string()).collect::<Vec<_>>(), [r#"{"id":2}"#]);
}

async fn a_late_trigger_or_foreign_key_stops_before_it_acts(sites: &mut Sites<2>) {
    let [a, b] = &sites.servers;
    b.sql("INSERT INTO shop.swapped VALUES (3, NULL, 1)").await;
    sites.suite.wait(SYNC).await;
    a.sql("CREATE TRIGGER shop.late BEFORE INSERT ON shop.swapped FOR EACH ROW SET NEW.n = 100").await;
    b.sql("INSERT INTO shop.swapped VALUES (4, NULL, 1)").await;
    assert_mentions(&sites.suite.try_wait(SYNC).await.unwrap_err(), &["trigger `late`"]);
    a.sql("DROP TRIGGER shop.late").await;
    otter(&sites.suite, &["resume", SYNC]).await;
    sites.assert_converge().await;

    sites.servers[0]
        .sql("ALTER TABLE shop.swapped ADD up INT, ADD FOREIGN KEY (up) REFERENCES shop.swapped (id) ON DELETE CASCADE")
        .await;
    assert_mentions(&sites.suite.try_wait(SYNC).await.unwrap_err(), &["adds a foreign key", "otter skip"]);
}

#[tokio::test]
async fn a_truncate_whose_reply_is_lost_wipes_no_later_write() {
    let mut sites = Sites::<2>::new(Flavor::preferred(), &[]).await;
    create_people(&sites.servers[0], ["person"]).await;
    let proxy = Proxy::to(sites.servers[1].address()).await;
    sites.suite.configure(&sites.sections().replace(&sites.servers[1].url(), &proxy.url()));
    sites.start().await;
    let reply_is_lost = proxy.drop_reply_to("TRUNCATE TABLE `shop`.`person`");
    sites.servers[0].sql("TRUNCATE shop.person").await;
    reply_is_lost.await;
    sites.suite.kill(Program::Otter);
    // The table may be away for a moment, if otter was quick to begin its copy.
    let insert = async || {
        sites.servers[1].connect().await.query_drop("INSERT INTO shop.person VALUES (7, NULL, 0)").await.is_ok()
    };
    let is_written = insert().await;
    sites.suite.start(Program::Otter).await;
    sites.assert_converge().await;
    let is_kept = rows(&sites.servers[0], "person").await == "7 NULL 0" || losses(&sites.suite, &[]).await.len() == 1;
    assert_eq!(is_kept, is_written);
}

async fn alters_under_writes_lose_no_uncontested_row(sites: &mut Sites<2>) {
    let loads = [fight(&sites.servers[0], 1, 0).await, fight(&sites.servers[1], 2, 1).await];
    for alter in ["ADD at DATETIME(6) DEFAULT NOW(6) FIRST", "MODIFY n BIGINT NOT NULL, ADD INDEX (n)", "DROP at"] {
        sites.servers[0].sql(&format!("ALTER TABLE shop.own {alter}; ALTER TABLE shop.hot {alter}")).await;
        loads[1][1].advance(30).await;
    }
    for load in loads.into_iter().flatten() {
        load.stop().await;
    }
    sites.assert_converge().await;
    assert_counters_lost_nothing(&sites.suite, &sites.servers[0], 2).await;
}

async fn ddl_at_the_lower_site_stops_only_its_way_up(sites: &mut Sites<2>) {
    let [a, b] = &sites.servers;
    b.sql(
        "USE shop; CREATE TABLE IF NOT EXISTS added (n INT); UPDATE added SET n = 5 WHERE id = 1; ALTER TABLE recreated ADD extra INT; \
         UPDATE recreated SET n = 6, extra = 1 WHERE id = 1",
    )
    .await;
    let said = ["from b to a", "ALTER TABLE recreated ADD extra INT", "only down from `a`", "otter skip"];
    assert_mentions(&sites.suite.try_wait(SYNC).await.unwrap_err(), &said);
    assert_eq!(sites.suite.status(SYNC).await["state"], "stopped");
    a.sql("UPDATE shop.added SET n = 1 WHERE id = 3").await;
    until("the other direction goes on", async || rows(b, "added").await == rows(a, "added").await).await;

    b.sql("ALTER TABLE shop.recreated DROP extra").await;
    otter(&sites.suite, &["skip", SYNC]).await;
    assert_mentions(&sites.suite.try_wait(SYNC).await.unwrap_err(), &["DROP extra"]);
    otter(&sites.suite, &["skip", SYNC]).await;
    sites.assert_converge().await;
    assert_eq!(rows(&sites.servers[0], "recreated").await, "1 x 6, 3 b 2");
}

#[tokio::test]
async fn copies_under_writes_at_both_sites_converge() {
    let mut sites = Sites::<2>::new(Flavor::preferred(), &[]).await;
    create_people(&sites.servers[0], ["hot", "own"]).await;
    sites.servers[0].sql(&inserts("shop.hot", 8000, "n + 100, NULL, n")).await;
    let high = fight(&sites.servers[0], 1, 0).await;
    let mut low = sites.servers[1].connect().await;
    let write_below = async {
        for turn in 0..u64::MAX {
            let id = turn * 7919 % 8100;
            let write = match turn % 3 {
                0 => format!("UPDATE shop.hot SET n = n + 1 WHERE id = {id}"),
                1 => format!("DELETE FROM shop.hot WHERE id = {id}"),
                _ => format!("INSERT INTO shop.hot VALUES ({id} * 2, NULL, -1)"),
            };
            // The table is missing for a moment, and the key may be taken.
            let _ = low.query_drop(write).await;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let copy_thrice = async {
        sites.start().await;
        for tables in [&["--tables", "shop.hot"][..], &[]] {
            otter(&sites.suite, &[&["recopy", SYNC], tables].concat()).await;
            sites.suite.wait(SYNC).await;
        }
    };
    tokio::select! {
        () = write_below => {}
        () = copy_thrice => {}
    }
    for load in high {
        load.stop().await;
    }
    low.disconnect().await.expect("its last write has ended");
    sites.assert_converge().await;
}
