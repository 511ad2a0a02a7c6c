//! Sites that are cut off from each other, stalled, or failed over.

use std::time::Duration;

use integration::{DATABASE, Flavor, Program, Proxy, SYNC, Sites, Suite, assert_same_database, config, until};
use rustix::process::Signal;

use super::{assert_counters_lost_nothing, create_people, fight, losses, rows};
use crate::{
    flavors,
    sources::replication::{catch_up, promote, replica_of},
};

#[tokio::test]
async fn two_brokers_converge_over_a_link_that_is_cut_delayed_and_healed() {
    let Sites { suite, servers } = Sites::<2>::new(Flavor::preferred(), &[]).await;
    create_people(&servers[0], ["hot", "own"]).await;
    let mut suites = [suite, Suite::new("")];
    let links = [Proxy::to(suites[0].broker_address()).await, Proxy::to(suites[1].broker_address()).await];
    for (here, suite) in suites.iter_mut().enumerate() {
        let site = |(there, name): (usize, &str)| {
            let broker = if there == here { suite.broker.url().to_owned() } else { links[there].http_url() };
            config::site(name, &servers[there].url(), DATABASE, &broker)
        };
        let sections: String = ["a", "b"].into_iter().enumerate().map(site).collect();
        suite.configure(&format!("{sections}[syncs.{SYNC}]\nsites = [\"a\", \"b\"]\ntables = [\"shop.*\"]\n"));
        let name = ["a", "b"][here];
        suite.start(Program::Eromanga).await;
        suite.start_with(Program::Erosa, &[name]).await;
        suite.start_with(Program::Otter, &["--site", name]).await;
    }
    suites[0].wait(SYNC).await;

    let loads = [fight(&servers[0], 1, 0).await, fight(&servers[1], 2, 1).await];
    links.iter().for_each(Proxy::sever);
    loads[1][0].advance(200).await;
    links.iter().for_each(|link| link.delay(Duration::from_millis(60)));
    links[1].heal();
    loads[1][0].advance(100).await;
    links[0].heal();
    suites[1].wait(SYNC).await;
    links[0].cut();
    loads[1][0].advance(100).await;
    for load in loads.into_iter().flatten() {
        load.stop().await;
    }
    links.iter().for_each(|link| link.delay(Duration::ZERO));
    suites[0].wait(SYNC).await;
    assert_same_database(&servers[0], &servers[1], DATABASE).await;
    assert_counters_lost_nothing(&suites[0], &servers[0], 2).await;
    assert!(!losses(&suites[1], &[]).await.is_empty(), "the sites have fought");
}

#[tokio::test]
async fn a_stalled_capture_or_a_frozen_otter_lets_go_of_the_users_rows() {
    let mut sites = Sites::<2>::new(Flavor::preferred(), &[]).await;
    create_people(&sites.servers[0], ["person"]).await;
    let [a, b] = &sites.servers;
    let mut capture = Suite::new("");
    let sections = sites.sections();
    capture.configure(&sections);
    sites.suite.start(Program::Eromanga).await;
    capture.start_with(Program::Erosa, &["a"]).await;
    sites.suite.start_with(Program::Erosa, &["b"]).await;
    sites.suite.start(Program::Otter).await;
    sites.suite.wait(SYNC).await;

    for (n, freezes_otter) in [(1, false), (2, true)] {
        capture.daemon(Program::Erosa).signal(Signal::STOP);
        b.sql(&format!("UPDATE shop.person SET n = {n}")).await;
        let uncommitted = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; SELECT n FROM shop.person WHERE id = 2";
        until("otter has written the rows or given up", async || {
            a.value::<u8>(uncommitted).await == n || sites.suite.status(SYNC).await["state"] == "retrying"
        })
        .await;
        if freezes_otter {
            sites.suite.daemon(Program::Otter).signal(Signal::STOP);
        }
        // The write fails unless it gets the lock.
        a.sql(&format!("SET innodb_lock_wait_timeout = 5; UPDATE shop.person SET n = 10 * {n} WHERE id = 1")).await;
        sites.suite.daemon(Program::Otter).signal(Signal::CONT);
        capture.daemon(Program::Erosa).signal(Signal::CONT);
        sites.suite.wait(SYNC).await;
        assert_eq!(rows(b, "person").await, format!("1 x {n}0, 2 y {n}"));
        sites.suite.restart(Program::Otter).await;
        sites.suite.wait(SYNC).await;
    }
}

#[tokio::test]
async fn after_each_site_fails_over_the_links_go_on_from_the_marks_on_the_replicas() {
    for flavor in flavors() {
        let mut sites = Sites::<2>::new(flavor, flavor.gtid_options()).await;
        create_people(&sites.servers[0], ["hot", "own"]).await;
        let replicas = <[_; 2]>::from(tokio::join!(replica_of(&sites.servers[0]), replica_of(&sites.servers[1])));
        let with_replica = |sections: String, (primary, replica): (&integration::Server, &integration::Server)| {
            sections.replace(&format!("\"{}\"", primary.url()), &format!("{:?}", [primary.url(), replica.url()]))
        };
        sites.suite.configure(&sites.servers.iter().zip(&replicas).fold(sites.sections(), with_replica));
        sites.start().await;

        let loads = [fight(&sites.servers[0], 1, 0).await, fight(&sites.servers[1], 2, 1).await];
        loads[1][0].advance(60).await;
        // Both directions are left with a backlog, and with marks that only the replicas will have.
        sites.suite.kill(Program::Otter);
        loads[1][0].advance(40).await;
        for load in loads.into_iter().flatten() {
            load.stop().await;
        }
        for (primary, replica) in sites.servers.iter().zip(&replicas) {
            catch_up(replica, primary).await;
            primary.kill();
            promote(replica).await;
            replica.sql("UPDATE shop.hot SET n = n + 10").await;
        }
        sites.suite.start(Program::Otter).await;
        sites.suite.wait(SYNC).await;
        assert_same_database(&replicas[0], &replicas[1], DATABASE).await;
        assert_counters_lost_nothing(&sites.suite, &replicas[0], 2).await;
    }
}
