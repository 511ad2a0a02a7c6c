//! Silence and slow commits, which give no error to go by.

use integration::{DATABASE, Flavor, Program, Proxy, config, until};
use tokio::task::{JoinSet, LocalSet};

use super::{
    capture, connections, published,
    replication::{hold_commits, release_commits},
    snapshot,
};
use crate::{flavors, ids, shop};

/// Far more than a snapshot of two rows takes, so erosa has had every chance to read too early.
const BYTES_OF_WAITING: u64 = 50_000;

async fn freeze_one_of_two_connections(flavor: Flavor) {
    let server = shop(flavor, &[]).await;
    let proxy = Proxy::to(server.address()).await;
    // It has nothing to read from before the other is frozen until after that one is given up.
    let idle = capture(&config::source(&server.url(), DATABASE)).await;
    let mut frozen = capture(&config::source(&proxy.url(), DATABASE)).await;
    let bytes = proxy.bytes_passed();
    until("a heartbeat passes", async || proxy.bytes_passed() > bytes + 300).await;
    proxy.freeze();
    until("erosa gives up the connection", async || frozen.log(Program::Erosa).contains("timed out")).await;

    server.sql("INSERT INTO shop.item VALUES (1, 0)").await;
    proxy.thaw();
    assert_eq!(ids(&published(&mut frozen, "shop.item", 1).await), [1], "on {flavor}");
    assert_eq!((connections(&frozen), connections(&idle)), (2, 1), "on {flavor}");
}

#[tokio::test]
async fn heartbeats_tell_a_frozen_connection_from_an_idle_one() {
    // It is nearly all waiting, so the flavors do it together.
    let (local, mut tasks) = (LocalSet::new(), JoinSet::new());
    for flavor in flavors() {
        tasks.spawn_local_on(freeze_one_of_two_connections(flavor), &local);
    }
    local.run_until(tasks.join_all()).await;
}

#[tokio::test]
async fn a_snapshot_waits_for_a_transaction_that_is_logged_but_not_yet_committed() {
    for flavor in flavors() {
        let mut settings = vec![flavor.gtid_options(), &[]];
        settings.dedup();
        for options in settings {
            eprintln!("with {options:?}");
            // conda-forge's 5.7 does not find its plugins by itself.
            let plugins =
                format!("--plugin-dir={}", flavor.program("mysqld").with_file_name("../lib/plugin").display());
            let own: &[&str] = if flavor == Flavor::Mysql57 { &[&plugins] } else { &[] };
            let server = shop(flavor, &[options, own].concat()).await;
            server.sql("INSERT INTO shop.item VALUES (1, 0)").await;
            let proxy = Proxy::to(server.address()).await;
            let mut suite = capture(&config::source(&proxy.url(), DATABASE)).await;
            hold_commits(&server).await;

            let read = async {
                published(&mut suite, "shop.item", 2).await;
                assert_eq!(server.value::<u64>("SELECT COUNT(*) FROM shop.item").await, 1);
                let goal = proxy.bytes_passed() + BYTES_OF_WAITING;
                let release = async {
                    until("erosa keeps asking the server", async || proxy.bytes_passed() > goal).await;
                    release_commits(&server).await;
                };
                tokio::join!(async { assert_eq!(ids(&snapshot(&mut suite, "shop.item").await), [1, 2]) }, release);
            };
            tokio::join!(server.sql("INSERT INTO shop.item VALUES (2, 0)"), read);
        }
    }
}
