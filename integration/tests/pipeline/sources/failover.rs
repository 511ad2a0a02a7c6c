//! Capture moves between the servers of a replica set by GTID, and never to one that lacks what is published.

use integration::{DATABASE, Flavor, Program, Proxy, SYNC, Server, assert_same_database, config};

use super::{
    assert_mentions, capture, erosa_fails, published,
    replication::{catch_up, promote, replica_of},
    start_erosa,
};
use crate::{bank, flavors, ids, shop};

/// Gives the source in `sections`, whose URL is `first`, a second one.
fn with_candidate(sections: &str, first: &str, second: &str) -> String {
    sections.replace(&format!("\"{first}\""), &format!("[\"{first}\", \"{second}\"]"))
}

#[tokio::test]
async fn a_failover_under_writes_loses_and_doubles_nothing() {
    for flavor in flavors() {
        let mut pipeline = bank::open(flavor, flavor.gtid_options()).await;
        let (replica, proxy) = (replica_of(&pipeline.source).await, Proxy::to(pipeline.source.address()).await);
        let sections = config::one_way(SYNC, &proxy.url(), &pipeline.target.url(), DATABASE);
        pipeline.suite.configure(&with_candidate(&sections, &proxy.url(), &replica.url()));
        pipeline.start().await;

        bank::audited(&pipeline.target, async {
            let load = bank::transfers(&pipeline.source, 1).await;
            load.advance(30).await;
            // Erosa is left behind the replica, which alone will have the primary's last transactions.
            proxy.freeze();
            load.advance(30).await;
            load.stop().await;
            catch_up(&replica, &pipeline.source).await;
            pipeline.source.kill();
            promote(&replica).await;

            let load = bank::transfers(&replica, 2).await;
            proxy.cut();
            pipeline.suite.wait(SYNC).await;
            load.advance(30).await;
            pipeline.suite.restart(Program::Erosa).await;
            load.advance(30).await;
            load.stop().await;
            pipeline.suite.wait(SYNC).await;
        })
        .await;
        assert_same_database(&replica, &pipeline.target, DATABASE).await;
    }
}

#[tokio::test]
async fn a_replica_serves_as_the_source_until_it_lacks_published_transactions() {
    for flavor in flavors() {
        let primary = shop(flavor, flavor.gtid_options()).await;
        let replica = replica_of(&primary).await;
        let mut suite = capture(&config::source(&replica.url(), DATABASE)).await;
        primary.sql("ALTER TABLE shop.item ADD note TEXT FIRST; INSERT INTO shop.item (id) VALUES (1)").await;
        assert_eq!(ids(&published(&mut suite, "shop.item", 1).await), [1]);

        promote(&replica).await;
        suite.kill(Program::Erosa);
        suite.configure(&config::source(&primary.url(), DATABASE));
        start_erosa(&mut suite).await;
        primary.sql("INSERT INTO shop.item (id) VALUES (2)").await;
        assert_eq!(ids(&published(&mut suite, "shop.item", 2).await), [1, 2]);

        suite.kill(Program::Erosa);
        suite.configure(&config::source(&replica.url(), DATABASE));
        let remedy = ["lacks transactions that are published", "erosa skip source"];
        assert_mentions(&erosa_fails(&mut suite, 1).await, &remedy);
        // Transactions of its own take it past the published numbers, and are no substitute.
        replica.sql("INSERT INTO shop.item (id) VALUES (8); INSERT INTO shop.item (id) VALUES (9)").await;
        assert_mentions(&erosa_fails(&mut suite, 1).await, &remedy);

        suite.configure(&with_candidate(&config::source(&replica.url(), DATABASE), &replica.url(), &primary.url()));
        start_erosa(&mut suite).await;
        primary.sql("INSERT INTO shop.item (id) VALUES (3)").await;
        assert_eq!(ids(&published(&mut suite, "shop.item", 3).await), [1, 2, 3]);
    }
}

#[tokio::test]
async fn a_switchover_that_leaves_the_old_primary_up_is_followed() {
    let flavor = Flavor::preferred();
    let old = shop(flavor, flavor.gtid_options()).await;
    let new = replica_of(&old).await;
    let mut suite = capture(&with_candidate(&config::source(&old.url(), DATABASE), &old.url(), &new.url())).await;
    old.sql("INSERT INTO shop.item (id) VALUES (1); SET GLOBAL read_only = ON").await;
    catch_up(&new, &old).await;
    promote(&new).await;
    new.sql("INSERT INTO shop.item (id) VALUES (2)").await;
    assert_eq!(ids(&published(&mut suite, "shop.item", 2).await), [1, 2]);

    // The way back is to a server that has missed a row.
    new.sql("SET GLOBAL read_only = ON").await;
    old.sql("SET GLOBAL read_only = OFF; INSERT INTO shop.item (id) VALUES (3)").await;
    assert_mentions(&suite.complaint(Program::Erosa).await, &["lacks transactions that are published"]);
}

#[tokio::test]
async fn another_server_is_refused_without_gtids() {
    let flavor = Flavor::preferred();
    let (first, second) = tokio::join!(shop(flavor, &[]), Server::start(flavor, &[]));
    let mut suite = capture(&config::source(&first.url(), DATABASE)).await;
    first.sql("INSERT INTO shop.item VALUES (1, 1)").await;
    published(&mut suite, "shop.item", 1).await;
    suite.kill(Program::Erosa);
    suite.configure(&config::source(&second.url(), DATABASE));
    assert_mentions(&erosa_fails(&mut suite, 1).await, &[&second.port().to_string(), "erosa skip source"]);
}
