//! Checksums, compression and tagged GTIDs may be set as one likes, and changed while erosa runs.

use integration::{DATABASE, Flavor, Program, config};
use serde_json::json;

use super::{capture, published, rows, start_erosa};
use crate::{flavors, ids, shop};

#[tokio::test]
async fn checksums_and_compression_may_change_at_any_time() {
    for flavor in flavors() {
        let compress = match flavor {
            Flavor::Mariadb => "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
            Flavor::Mysql57 => "DO 0",
            _ => "SET GLOBAL binlog_transaction_compression = ON",
        };
        let server = shop(flavor, &["--binlog-checksum=NONE"]).await;
        let mut suite = capture(&config::source(&server.url(), DATABASE)).await;
        let mut expected = Vec::new();
        let settings = ["DO 0", compress, "SET GLOBAL binlog_checksum = CRC32", "SET GLOBAL binlog_checksum = NONE"];
        for (round, setting) in (0..).zip(settings) {
            let mut write = async |id: u64| {
                let table = format!("CREATE TABLE shop.t{id} (id INT PRIMARY KEY, note TEXT)");
                let insert = format!("INSERT INTO shop.t{id} VALUES (0, REPEAT('a', 500))");
                server.sql(&format!("{table}; {insert}; UPDATE shop.t{id} SET id = {id}")).await;
                expected.extend([0, id].map(|id| json!({"id": id, "note": "a".repeat(500)})));
            };
            // One erosa resumes in a file from before the change, and the next change finds it running.
            if round % 2 == 0 {
                suite.kill(Program::Erosa);
            }
            write(2 * round + 1).await;
            server.sql(setting).await;
            write(2 * round + 2).await;
            if round % 2 == 0 {
                start_erosa(&mut suite).await;
            }
            assert_eq!(rows(&published(&mut suite, "shop.*", 2 * round + 2).await), expected, "after {setting}");
        }
    }
}

#[tokio::test]
async fn tagged_gtids_name_their_transactions_and_mark_a_place() {
    let flavor = flavors().find(|flavor| *flavor == Flavor::Mysql96).unwrap_or(Flavor::Mysql84);
    let server = shop(flavor, flavor.gtid_options()).await;
    let insert = async |id: u64, next: &str| {
        server.sql(&format!("SET gtid_next = '{next}'; INSERT INTO shop.item VALUES ({id}, 0)")).await;
    };
    insert(1, "AUTOMATIC:red").await;
    server.sql("FLUSH BINARY LOGS").await;
    insert(2, "AUTOMATIC:blue").await;
    let position = server.position().await.to_string();
    let gtids: String = server.value("SELECT @@GLOBAL.gtid_executed").await;
    insert(3, "AUTOMATIC:red").await;
    insert(4, "AUTOMATIC").await;

    let uuid: String = server.value("SELECT @@server_uuid").await;
    for (start, last) in [(gtids, 5), (position, 6)] {
        let mut suite = capture(&(config::source(&server.url(), DATABASE) + &format!("start = \"{start}\"\n"))).await;
        assert_eq!(published(&mut suite, "shop.item", 4).await[0]["txn"], format!("{uuid}:red:2"));
        suite.restart(Program::Erosa).await;
        insert(last, "AUTOMATIC:blue").await;
        assert_eq!(ids(&published(&mut suite, "shop.item", last).await), Vec::from_iter(3..=last), "from {start}");
    }
}
