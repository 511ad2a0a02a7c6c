//! Each guide, the runbook and the README's first run work as they are written.

mod moving_in;
mod reader;

use std::cell::Cell;

use futures_util::future::join_all;
use integration::{Flavor, Load, OpenSearch, Server, assert_same_database, inserts, until};
use mysql_async::{Opts, OptsBuilder, prelude::Queryable};
pub use reader::{PASSWORD, Reader};
use serde_json::json;

use crate::{
    shop,
    sources::replication::{catch_up, promote, replica_of},
};

/// By default MariaDB, which starts fastest.
pub fn flavor() -> Flavor {
    *Flavor::under_test().last().unwrap()
}

/// `db1.example` with rows in `shop`, and an empty `db2.example`.
pub async fn two_servers(reader: &mut Reader) -> [Server; 2] {
    let (source, target) = tokio::join!(shop(flavor(), &[]), Server::start(flavor(), &[]));
    source.sql(&inserts("shop.item", 100, "n, n")).await;
    reader.server("db1.example", &source).await;
    reader.server("db2.example", &target).await;
    [source, target]
}

/// The sync `copy` has brought the rows, and brings a change.
pub async fn assert_follows(reader: &mut Reader, [source, target]: &[Server; 2]) {
    source.sql("UPDATE shop.item SET price = 1 WHERE id > 50").await;
    reader.type_in("otter wait copy").await;
    assert_same_database(source, target, "shop").await;
}

pub fn readme() -> Reader {
    let page = include_str!("../../../../README.md");
    Reader::of(&page[page.find("## Copy a database").unwrap()..page.find("## Limits").unwrap()])
}

#[tokio::test]
async fn the_readme_copies_a_database() {
    let mut reader = readme();
    let servers = two_servers(&mut reader).await;
    reader.follow("Copy a database").await;
    assert_follows(&mut reader, &servers).await;
}

#[tokio::test]
#[ignore = "installs OpenSearch"]
async fn a_search_index_is_fed() {
    let mut reader = Reader::of(include_str!("../../../../docs/guides/search-index.md"));
    let (server, search) = tokio::join!(Server::start(flavor(), &[]), OpenSearch::start());
    server.sql("CREATE DATABASE shop; CREATE TABLE shop.item (id INT PRIMARY KEY, title TEXT)").await;
    server.sql(&inserts("shop.item", 5, "n, 'Boots'")).await;
    reader.server("db.example", &server).await;
    reader.replace("http://search.example:9200", search.url());
    let documents = async || search.search("items", json!({})).await["hits"]["total"]["value"].clone();

    reader.follow("Fill the index").await;
    assert_eq!(documents().await, 5);
    reader.follow("Search").await;
    search.call(reqwest::Method::PUT, "/items/_doc/stray", json!({"id": 99})).await;
    assert_eq!(documents().await, 7);
    reader.follow("Rebuild it").await;
    assert_eq!(documents().await, 6);
}

#[tokio::test]
async fn two_data_centres_take_writes() {
    let mut reader = Reader::of(include_str!("../../../../docs/guides/two-data-centres.md"));
    let (hz, us) = tokio::join!(shop(flavor(), &[]), Server::start(flavor(), &[]));
    hz.sql("INSERT INTO shop.item VALUES (1, 9); CREATE TABLE shop.sale (id SERIAL PRIMARY KEY, site TEXT)").await;
    for (site, server) in [("hz", &hz), ("us", &us)] {
        reader.server(&format!("db.{site}.example"), server).await;
        reader.port(&format!("cdc.{site}.example:7400"));
        reader.replace(&format!("DNS:cdc.{site}.example"), "IP:127.0.0.1");
    }
    reader.follow("Prepare").await;
    reader.follow("Start").await;
    tokio::join!(
        hz.sql("INSERT INTO shop.sale (site) VALUES ('hz')"),
        us.sql("INSERT INTO shop.sale (site) VALUES ('us')")
    );
    reader.follow("Try a conflict").await;
    assert_same_database(&hz, &us, "shop").await;
    assert_eq!(us.sql("SELECT site FROM shop.sale ORDER BY site").await, [["hz"], ["us"]]);
}

#[tokio::test]
async fn a_cluster_doubles_while_a_client_writes() {
    let mut reader = Reader::of(include_str!("../../../../docs/guides/double-a-cluster.md"));
    let servers = join_all((0..4).map(|_| Server::start(flavor(), &[]))).await;
    for (number, server) in servers.iter().enumerate() {
        reader.server(&format!("s{number}.example"), server).await;
    }
    for (number, server) in servers[..2].iter().enumerate() {
        server.sql("CREATE DATABASE app; CREATE TABLE app.user (uid INT PRIMARY KEY)").await;
        server.sql(&inserts("app.user", 50, &format!("2 * n + {number}"))).await;
    }
    let router = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(reader.port("127.0.0.1:7406"));
    let router = Opts::from(router.prefer_socket(false).user(Some("cdc")).pass(Some(PASSWORD)).db_name(Some("app")));
    reader.follow("Put a router in front").await;
    until("the router serves", async || mysql_async::Conn::new(router.clone()).await.is_ok()).await;

    let (mut client, mut users) = (mysql_async::Conn::new(router).await.unwrap(), 100);
    let is_done = Cell::new(false);
    let write = until("the guide ends", async || {
        client.query_drop(format!("INSERT INTO user (uid) VALUES ({users})")).await.unwrap();
        users += 1;
        is_done.get()
    });
    let follow = async {
        for heading in ["Give each shard a standby", "Switch", "Clean up"] {
            reader.follow(heading).await;
        }
        is_done.set(true);
    };
    tokio::join!(write, follow);
    for (number, server) in servers.iter().enumerate() {
        let own = Vec::from_iter((number..users).step_by(4).map(|uid| [uid.to_string()]));
        assert_eq!(server.sql("SELECT uid FROM app.user ORDER BY uid").await, own);
    }
    reader.type_in("otter reshard status users").await;
}

#[tokio::test]
async fn a_column_is_split_while_a_client_writes() {
    let mut reader = Reader::of(include_str!("../../../../docs/guides/split-a-column.md"));
    let server = shop(flavor(), &[]).await;
    server.sql("CREATE TABLE shop.user (id INT PRIMARY KEY, name VARCHAR(80) NOT NULL)").await;
    server.sql(&inserts("shop.user", 500, "n + 100, 'Cher'")).await;
    reader.server("db.example", &server).await;

    let rename = |rng: &mut fastrand::Rng| {
        format!("UPDATE shop.user SET name = CONCAT('No ', id) WHERE id = {}", rng.u32(101..600))
    };
    let old_code = Load::start(&server, 1, rename).await;
    reader.follow("Add the new columns").await;
    old_code.advance(20).await;
    old_code.stop().await;
    let names = server.sql("SELECT id, name FROM shop.user ORDER BY id").await;
    reader.follow("Move the application").await;
    reader.follow("Drop the old column").await;

    let split = |row: &Vec<String>| {
        let (first, last) = row[1].split_once(' ').unwrap_or((&row[1], ""));
        [&row[0], first, last].map(String::from)
    };
    assert_eq!(server.sql("SELECT * FROM shop.user ORDER BY id").await, Vec::from_iter(names.iter().map(split)));
    assert_eq!(server.sql("SHOW TABLES FROM shop").await, [["item"], ["user"]]);
}

#[tokio::test]
async fn the_runbook_mends_a_stopped_sync_and_follows_a_failover() {
    let mut reader = Reader::of(include_str!("../../../../docs/runbook.md"));
    let (primary, target) = tokio::join!(shop(flavor(), flavor().gtid_options()), Server::start(flavor(), &[]));
    let replica = replica_of(&primary).await;
    reader.server("target.example", &target).await;
    let sections = integration::config::one_way("copy", "SOURCES", &target.url(), "shop").replace("source", "main");
    let candidates = format!("{:?}", [primary.url(), replica.url()]);
    reader.add_to_files(&format!(
        "[broker]\nurl = 'http://127.0.0.1:7400'\n{}",
        sections.replace("\"SOURCES\"", &candidates)
    ));
    reader.type_in("eromanga serve &\nerosa run &\notter run &\notter wait copy").await;

    target.sql("INSERT INTO shop.item VALUES (7, 1)").await;
    primary.sql("INSERT INTO shop.item VALUES (7, 2)").await;
    reader.follow("A sync has stopped").await;
    reader.follow("Lag is rising").await;
    reader.type_in("eromanga subscription create forgotten --topic main").await;
    reader.follow("A disk is full").await;

    catch_up(&replica, &primary).await;
    primary.kill();
    promote(&replica).await;
    replica.sql("INSERT INTO shop.item VALUES (8, 3)").await;
    reader.follow("Failover").await;
    assert_same_database(&replica, &target, "shop").await;
}
