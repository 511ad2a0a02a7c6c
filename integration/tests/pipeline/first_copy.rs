//! A new sync copies the existing rows while writes go on.

use std::cell::Cell;

use fastrand::Rng;
use integration::{Flavor, Load, Pipeline, Program, Proxy, SYNC, Server, inserts, until};

use crate::{bank, flavors, named_flavors};

const ROWS: usize = 30_000;
const LARGE_ROWS: usize = 150_000;
const LARGE_ROW_BYTES: usize = 256;

async fn assert_copies_under(mut pipeline: Pipeline, load: Load) {
    pipeline.start().await;
    load.advance(50).await;
    load.stop().await;
    pipeline.assert_converges().await;
}

async fn assert_copies_under_writes(setup: &[&str], transaction: fn(&mut Rng) -> String) {
    for flavor in flavors() {
        let pipeline = Pipeline::new(flavor, &[]).await;
        pipeline.source.sql(&format!("USE shop; {}", setup.join(";"))).await;
        let load = Load::start(&pipeline.source, 1, transaction).await;
        assert_copies_under(pipeline, load).await;
    }
}

#[tokio::test]
async fn existing_rows_and_live_writes_both_arrive() {
    for flavor in named_flavors() {
        let pipeline = bank::open(flavor, &[]).await;
        let load = bank::transfers(&pipeline.source, 1).await;
        assert_copies_under(pipeline, load).await;
    }
}

#[tokio::test]
async fn existing_rows_and_live_writes_both_arrive_with_gtids() {
    for flavor in flavors() {
        let pipeline = bank::open(flavor, flavor.gtid_options()).await;
        let load = bank::transfers(&pipeline.source, 2).await;
        assert_copies_under(pipeline, load).await;
    }
}

#[tokio::test]
async fn a_table_without_a_key_keeps_each_duplicate() {
    let setup =
        ["CREATE TABLE tally (a INT, b VARCHAR(9), KEY (a))", &inserts("tally", ROWS, "n % 5000, NULLIF(n % 2, 0)")];
    assert_copies_under_writes(&setup, |rng| {
        let a = rng.u32(..5000);
        match rng.u8(..3) {
            0 => format!("INSERT INTO shop.tally VALUES ({a}, NULL), ({a}, NULL)"),
            1 => format!("UPDATE shop.tally SET a = a + 1 WHERE a = {a} LIMIT 2"),
            _ => format!("DELETE FROM shop.tally WHERE a = {a} LIMIT 1"),
        }
    })
    .await;
}

#[tokio::test]
async fn rows_that_move_along_a_composite_text_key_arrive_once() {
    // The collation orders these regions otherwise than their bytes.
    let setup = [
        "CREATE TABLE stock (region VARCHAR(9) COLLATE utf8mb4_general_ci, sku INT, n INT, PRIMARY KEY (region, sku))",
        &inserts("stock", ROWS, "ELT(1 + n % 5, 'a', 'B', 'é', 'Z', '水'), n DIV 5, 0"),
    ];
    assert_copies_under_writes(&setup, |rng| {
        let [from, to] = [(); 2].map(|()| ["A", "b", "E", "z", "水"][rng.usize(..5)]);
        let (sku, new_sku) = (rng.usize(..ROWS / 5), rng.usize(..ROWS));
        let change = match rng.u8(..3) {
            0 => "n = n + 1".to_owned(),
            1 => format!("region = '{from}'"),
            _ => format!("region = '{to}', sku = {new_sku}"),
        };
        format!("UPDATE shop.stock SET {change} WHERE region = '{from}' AND sku = {sku}")
    })
    .await;
}

#[tokio::test]
async fn unique_values_that_change_hands_during_the_copy_lose_no_row() {
    let setup = ["CREATE TABLE seat (id INT PRIMARY KEY, place INT UNIQUE)", &inserts("seat", ROWS, "n, n")];
    assert_copies_under_writes(&setup, |rng| {
        // From opposite ends, so that one row is often copied when the other is not.
        let (early, late) = (rng.usize(..ROWS / 2), rng.usize(ROWS / 2..ROWS));
        format!(
            "SELECT place INTO @early FROM shop.seat WHERE id = {early};
             SELECT place INTO @late FROM shop.seat WHERE id = {late};
             UPDATE shop.seat SET place = NULL WHERE id = {early};
             UPDATE shop.seat SET place = @early WHERE id = {late};
             UPDATE shop.seat SET place = @late WHERE id = {early}"
        )
    })
    .await;
}

#[tokio::test]
async fn cascades_during_the_copy_reach_the_child_rows() {
    // The children sort before their parent.
    let setup = [
        "CREATE TABLE parent (id INT PRIMARY KEY)",
        "CREATE TABLE child (id INT AUTO_INCREMENT PRIMARY KEY, parent INT,
            FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE ON UPDATE CASCADE)",
        "CREATE TABLE note (id INT PRIMARY KEY, child INT, FOREIGN KEY (child) REFERENCES child (id) ON DELETE SET NULL)",
        &inserts("parent", ROWS / 3, "n"),
        &inserts("child", ROWS, "n + 1, n DIV 3"),
        &inserts("note", ROWS / 3, "n, 3 * n + 1"),
    ];
    assert_copies_under_writes(&setup, |rng| {
        let id = rng.usize(..ROWS / 3);
        match rng.u8(..3) {
            0 => format!("DELETE FROM shop.parent WHERE id = {id}"),
            1 => format!("UPDATE shop.parent SET id = id + {ROWS} WHERE id = {id}"),
            _ => format!("INSERT INTO shop.child (parent) VALUES ({id})"),
        }
    })
    .await;
}

/// A sync whose source has fallen silent with much of `shop.large` on the target, and the rest unread.
pub async fn held_in_the_middle(flavor: Flavor) -> (Pipeline, Proxy) {
    let mut pipeline = Pipeline::new(flavor, &[]).await;
    let rows = inserts("shop.large", LARGE_ROWS, &format!("n, n, RPAD('', {LARGE_ROW_BYTES}, SHA2(n, 256))"));
    let tables = "CREATE TABLE shop.large (id INT PRIMARY KEY, k INT, filler TEXT, KEY (k));
        CREATE TABLE shop.early (id INT PRIMARY KEY); CREATE TABLE shop.waiting LIKE shop.early;
        INSERT INTO shop.early VALUES (1), (2); INSERT INTO shop.waiting VALUES (3), (4)";
    pipeline.source.sql(&format!("{tables}; {rows}")).await;

    let proxy = Proxy::to(pipeline.source.address()).await;
    proxy.freeze_after((LARGE_ROWS * LARGE_ROW_BYTES) as u64 * 9 / 10);
    pipeline.route(&proxy.url(), &pipeline.target.url());
    pipeline.suite.start_all().await;
    proxy.frozen().await;
    until("a quarter of the table is copied", async || rows_copied(&pipeline.target).await >= LARGE_ROWS / 4).await;
    (pipeline, proxy)
}

async fn rows_copied(target: &Server) -> usize {
    let exists = "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = 'shop' AND table_name = 'large'";
    if target.value(exists).await { target.value("SELECT COUNT(*) FROM shop.large").await } else { 0 }
}

#[tokio::test]
async fn tables_altered_during_the_copy_arrive_in_their_new_shape() {
    for flavor in named_flavors() {
        let (mut pipeline, proxy) = held_in_the_middle(flavor).await;
        let altered = Cell::new(false);
        let alter = async {
            let changes = "USE shop; RENAME TABLE waiting TO renamed; DROP TABLE early;
                CREATE TABLE added (id INT PRIMARY KEY); INSERT INTO added VALUES (5);
                ALTER TABLE large ADD flag INT NOT NULL DEFAULT 7 AFTER id, DROP k;
                UPDATE large SET flag = id WHERE id % 1000 = 0";
            pipeline.source.sql(changes).await;
            altered.set(true);
        };
        // A read that is held up may hold up the DDL in turn.
        let release = async {
            let blocked = "SELECT COUNT(*) > 0 FROM information_schema.processlist WHERE state LIKE '%metadata lock'";
            until("the DDL is done or waits", async || altered.get() || pipeline.source.value(blocked).await).await;
            proxy.thaw();
        };
        tokio::join!(alter, release);
        pipeline.assert_converges().await;
    }
}

async fn assert_copy_resumes_after_killing(victim: Program) {
    for flavor in named_flavors() {
        let (mut pipeline, proxy) = held_in_the_middle(flavor).await;
        pipeline.suite.kill(victim);
        let (read_before, written_before) = (proxy.bytes_passed(), rows_written(&pipeline.target).await);
        pipeline.source.sql("UPDATE shop.large SET k = -1 WHERE id % 10000 = 0").await;
        proxy.thaw();
        pipeline.suite.start(victim).await;
        pipeline.suite.wait(SYNC).await;

        let (read, written) =
            (proxy.bytes_passed() - read_before, rows_written(&pipeline.target).await.saturating_sub(written_before));
        assert!(read < (LARGE_ROWS * LARGE_ROW_BYTES) as u64, "the whole table was read again: {read} bytes");
        assert!(written < LARGE_ROWS, "the whole table was written again: {written} rows");
        pipeline.assert_converges().await;
    }
}

async fn rows_written(server: &Server) -> usize {
    server.sql("SHOW GLOBAL STATUS LIKE 'Handler_write'").await[0][1].parse().expect("a count")
}

#[tokio::test]
async fn the_copy_resumes_after_erosa_is_killed() {
    assert_copy_resumes_after_killing(Program::Erosa).await;
}

#[tokio::test]
async fn the_copy_resumes_after_eromanga_is_killed() {
    assert_copy_resumes_after_killing(Program::Eromanga).await;
}

#[tokio::test]
async fn the_copy_resumes_after_otter_is_killed() {
    assert_copy_resumes_after_killing(Program::Otter).await;
}
