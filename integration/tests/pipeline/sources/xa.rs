//! A prepared XA transaction is published once, at its commit, however long ago it was prepared.

use integration::{DATABASE, Flavor, Program, Server, config, until};
use mysql_async::prelude::Queryable;

use super::{capture, published, replication::purge, start_erosa};
use crate::{flavors, ids, shop};

async fn prepare(server: &Server, id: u64) {
    let xid = format!("'x{id}'");
    server
        .sql(&format!("XA START {xid}; INSERT INTO shop.item VALUES ({id}, 0); XA END {xid}; XA PREPARE {xid}"))
        .await;
}

/// Another connection can end it only once the server has closed the one that prepared it.
async fn finish(server: &Server, verb: &str, id: u64) {
    let (mut connection, statement) = (server.connect().await, format!("XA {verb} 'x{id}'"));
    until(&statement, async || connection.query_drop(&statement).await.is_ok()).await;
}

#[tokio::test]
async fn a_transaction_prepared_before_a_restart_or_before_the_topic_is_published_at_its_commit() {
    for flavor in flavors() {
        let server = shop(flavor, &[]).await;
        prepare(&server, 1).await;
        server.sql("INSERT INTO shop.item VALUES (99, 0); FLUSH BINARY LOGS").await;
        let mut suite = capture(&config::source(&server.url(), DATABASE)).await;
        for id in [2, 3, 4] {
            prepare(&server, id).await;
        }
        finish(&server, "COMMIT", 4).await;
        server.sql("FLUSH BINARY LOGS; INSERT INTO shop.item VALUES (5, 0)").await;
        assert_eq!(ids(&published(&mut suite, "shop.item", 5).await), [4, 5]);

        suite.kill(Program::Erosa);
        finish(&server, "ROLLBACK", 3).await;
        start_erosa(&mut suite).await;
        finish(&server, "COMMIT", 2).await;
        assert_eq!(ids(&published(&mut suite, "shop.item", 2).await), [4, 5, 2]);
        finish(&server, "COMMIT", 1).await;
        assert_eq!(ids(&published(&mut suite, "shop.item", 1).await), [4, 5, 2, 1]);

        suite.restart(Program::Erosa).await;
        server.sql("INSERT INTO shop.item VALUES (6, 0)").await;
        assert_eq!(ids(&published(&mut suite, "shop.item", 6).await), [4, 5, 2, 1, 6]);
    }
}

#[tokio::test]
async fn a_prepared_transaction_without_captured_rows_does_not_need_its_binlog() {
    let server = shop(Flavor::preferred(), &[]).await;
    server.sql("CREATE DATABASE other; CREATE TABLE other.t (n INT)").await;
    let mut suite = capture(&config::source(&server.url(), DATABASE)).await;
    server.sql("XA START 'x1'; INSERT INTO other.t VALUES (1); XA END 'x1'; XA PREPARE 'x1'").await;
    server.sql("FLUSH BINARY LOGS; INSERT INTO shop.item VALUES (1, 0)").await;
    published(&mut suite, "shop.item", 1).await;
    purge(&server).await;
    server.sql("INSERT INTO shop.item VALUES (2, 0)").await;
    published(&mut suite, "shop.item", 2).await;

    suite.restart(Program::Erosa).await;
    finish(&server, "COMMIT", 1).await;
    server.sql("INSERT INTO shop.item VALUES (3, 0)").await;
    assert_eq!(ids(&published(&mut suite, "shop.item", 3).await), [1, 2, 3]);
}
