//! The writes that the benchmarks measure. Bulk and OLTP have the shape of sysbench's `prepare` and `oltp_write_only`.

use fastrand::Rng;
use integration::{Server, inserts};
use mysql_async::prelude::Queryable;

use crate::Bench;

const BULK_ROWS: usize = 500_000;
const OLTP_TRANSACTIONS: usize = 40_000;
const WIDE_ROWS: usize = 50_000;
const WIDE_COLUMNS: usize = 100;
const TYPED_ROWS: usize = 200_000;
const TABLES: usize = 5_000;
const MANY_TABLES_TRANSACTIONS: usize = 100_000;
const SEED: u64 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Bulk,
    /// Works on the rows that `Bulk` leaves.
    Oltp,
    Wide,
    Json,
    Decimal,
    Gbk,
    ManyTables,
}

impl Workload {
    pub const ALL: [Self; 7] =
        [Self::Bulk, Self::Oltp, Self::Wide, Self::Json, Self::Decimal, Self::Gbk, Self::ManyTables];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bulk => "bulk",
            Self::Oltp => "OLTP",
            Self::Wide => "wide rows",
            Self::Json => "JSON",
            Self::Decimal => "DECIMAL",
            Self::Gbk => "gbk text",
            Self::ManyTables => "many tables",
        }
    }

    /// The pattern of the tables that it writes.
    pub fn tables(self) -> &'static str {
        match self {
            Self::Bulk | Self::Oltp => "shop.sbtest",
            Self::Wide => "shop.wide",
            Self::Json => "shop.documents",
            Self::Decimal => "shop.amounts",
            Self::Gbk => "shop.chinese",
            Self::ManyTables => "shop.tenant_*",
        }
    }

    pub fn goal(self, bulk: f64, oltp: f64) -> Option<f64> {
        match self {
            Self::Bulk => Some(bulk),
            Self::Oltp => Some(oltp),
            _ => None,
        }
    }

    pub async fn create_tables(self, bench: Bench, server: &Server) {
        let columns = match self {
            Self::Bulk => "k INT NOT NULL, c CHAR(120) NOT NULL, pad CHAR(60) NOT NULL, KEY (k)".to_owned(),
            Self::Oltp => return,
            Self::Wide => wide_list(|n, kind| format!("c{n} {}", ["INT", "VARCHAR(40)", "DATETIME", "DOUBLE"][kind])),
            Self::Json => "document JSON".to_owned(),
            Self::Decimal => "a DECIMAL(10,2), b DECIMAL(18,4), c DECIMAL(38,10), d DECIMAL(65,30)".to_owned(),
            Self::Gbk => "title VARCHAR(40) CHARSET gbk, body TEXT CHARSET gbk".to_owned(),
            Self::ManyTables => {
                let create = |n| format!("CREATE TABLE shop.tenant_{n} (id INT PRIMARY KEY, k INT, c VARCHAR(60))");
                return run_each(server, (0..bench.scaled(TABLES)).map(create)).await;
            }
        };
        server.sql(&format!("CREATE TABLE {} (id INT PRIMARY KEY, {columns})", self.tables())).await;
    }

    /// Returns the number of row changes.
    pub async fn write(self, bench: Bench, server: &Server) -> usize {
        let mut rng = Rng::with_seed(SEED);
        let (full_size, values) = match self {
            Self::Bulk => {
                (BULK_ROWS, format!("CRC32(n) % {BULK_ROWS}, LEFT(SHA2(n, 512), 119), LEFT(SHA2(n, 256), 59)"))
            }
            Self::Wide => {
                let values = ["n * 7", "LEFT(SHA2(n, 256), 32)", "'2020-01-01' + INTERVAL n SECOND", "n / 7e0"];
                (WIDE_ROWS, wide_list(|_, kind| values[kind].to_owned()))
            }
            Self::Json => {
                let buyer = "JSON_OBJECT('name', LEFT(SHA2(n, 256), 32), 'city', 'Hangzhou', 'member', n % 2 = 0)";
                let lines =
                    "JSON_ARRAY(JSON_OBJECT('sku', CRC32(n), 'price', n / 8e0), JSON_OBJECT('sku', n, 'gift', NULL))";
                (TYPED_ROWS, format!("JSON_OBJECT('order', n, 'buyer', {buyer}, 'lines', {lines})"))
            }
            Self::Decimal => (TYPED_ROWS, "n * 0.07, CRC32(n) * 1.0001, n * -9876543210.0123456789, n / 7".to_owned()),
            Self::Gbk => (TYPED_ROWS, "CONCAT('订单', n), CONCAT(REPEAT('水獭在河边吃鱼，', 12), n)".to_owned()),
            Self::Oltp => {
                let (transactions, rows) = (bench.scaled(OLTP_TRANSACTIONS), bench.scaled(BULK_ROWS));
                run_packed(server, (0..transactions).map(|_| oltp_transaction(&mut rng, rows))).await;
                return 4 * transactions;
            }
            Self::ManyTables => {
                let (transactions, tables) = (bench.scaled(MANY_TABLES_TRANSACTIONS), bench.scaled(TABLES));
                let insert = |n| {
                    format!(
                        "INSERT INTO shop.tenant_{} VALUES ({n}, {n}, LEFT(SHA2({n}, 256), 32))",
                        rng.usize(..tables)
                    )
                };
                run_packed(server, (0..transactions).map(insert)).await;
                return transactions;
            }
        };
        let rows = bench.scaled(full_size);
        run_each(server, inserts(self.tables(), rows, &format!("n, {values}")).split(';').map(String::from)).await;
        rows
    }
}

/// One item for each column of the wide table, made from its number and its kind.
fn wide_list(item: impl Fn(usize, usize) -> String) -> String {
    (0..WIDE_COLUMNS).map(|n| item(n, n % 4)).collect::<Vec<_>>().join(", ")
}

fn oltp_transaction(rng: &mut Rng, rows: usize) -> String {
    let [indexed, plain, replaced, k] = [(); 4].map(|()| rng.usize(..rows));
    let [c, new_c, pad] = [10, 10, 5].map(|groups| digit_groups(rng, groups));
    format!(
        "BEGIN; UPDATE shop.sbtest SET k = k + 1 WHERE id = {indexed}; UPDATE shop.sbtest SET c = '{c}' WHERE id = {plain};
         DELETE FROM shop.sbtest WHERE id = {replaced};
         INSERT INTO shop.sbtest VALUES ({replaced}, {k}, '{new_c}', '{pad}'); COMMIT"
    )
}

fn digit_groups(rng: &mut Rng, groups: usize) -> String {
    (0..groups).map(|_| format!("{:011}", rng.u64(..100_000_000_000))).collect::<Vec<_>>().join("-")
}

/// Round trips would take most of the time of such small requests.
pub async fn run_packed(server: &Server, requests: impl Iterator<Item = String>) {
    const PER_PACKET: usize = 100;
    run_each(server, Vec::from_iter(requests).chunks(PER_PACKET).map(|packet| packet.join(";"))).await;
}

pub async fn run_each(server: &Server, requests: impl Iterator<Item = String>) {
    let mut connection = server.connect().await;
    for request in requests {
        connection.query_drop(request).await.expect("write the workload");
    }
}
