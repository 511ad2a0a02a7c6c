//! With the clients paused, everything must come to hold what they have written.

use std::sync::Arc;

use futures_util::future::join_all;
use integration::{CLUSTER, PATIENCE, Program, assert_same_database, connect, duckdb, until, within};
use mysql_async::prelude::Queryable;

use crate::{
    clients::{Rows, SharedRows, note},
    jobs::Job,
    world::{A, B, SINKS, SYNCS, World},
};

pub async fn all(world: &mut World) {
    world.note("checking");
    until("the jobs end", async || {
        world.tend(false);
        world.jobs.iter().all(Job::is_between_jobs)
    })
    .await;
    // It runs under the clients' writes, and must find nothing.
    for sync in SYNCS {
        world.suite.wait(sync).await;
        world.suite.run(Program::Otter, &["check", sync]).await.success();
    }
    let doors = world.doors.iter().map(|door| Arc::clone(door).write_owned());
    let urls = within(PATIENCE, "the clients' writes are made", join_all(doors)).await;
    syncs(world).await;
    cluster(world, &urls[2]).await;
    sinks(world).await;
    for table in [&world.own, &world.user, &world.ledger] {
        until("a subscriber has all rows", async || rows(&table.mirrored) == rows(&table.expected)).await;
    }
    world.tend(false);
}

fn rows(shared: &SharedRows) -> Rows {
    shared.lock().expect("no holder panics").clone()
}

fn assert_rows(place: &str, mut found: Vec<(i64, i64, String)>, expected: Rows) {
    found.sort();
    let expected = Vec::from_iter(expected.into_iter().map(|(id, n)| (id, n, note(n))));
    let odd = found.iter().zip(&expected).find(|(found, expected)| found != expected);
    assert!(found == expected, "{place} has {} rows for {}; found and expected: {odd:?}", found.len(), expected.len());
}

async fn assert_table(url: &str, table: &str, expected: Rows) {
    let mut connection = connect(url).await.expect("connect");
    assert_rows(
        table,
        connection.query(format!("SELECT id, n, note FROM {table}")).await.expect("read a table"),
        expected,
    );
}

async fn syncs(world: &mut World) {
    let tables =
        [("shop.own", &world.own.expected), ("work.item", &world.item), ("bank.ledger", &world.ledger.expected)];
    for ((sync, source), (table, expected)) in SYNCS.into_iter().zip([A, A, world.primary]).zip(tables) {
        world.suite.wait(sync).await;
        assert_table(&world.servers[source].url(), table, rows(expected)).await;
        assert_same_database(&world.servers[source], &world.servers[B], sync).await;
    }
}

async fn cluster(world: &World, router_url: &str) {
    assert_table(router_url, "user", rows(&world.user.expected)).await;
    let map = world.suite.broker.get(&format!("/v1/clusters/{CLUSTER}")).await;
    let shards: Vec<String> = serde_json::from_value(map["shards"].clone()).expect("a map has shards");
    for (index, shard) in shards.iter().enumerate() {
        let (server, database) = shard.split_once('/').expect("each shard names its database");
        let mut own = rows(&world.user.expected);
        own.retain(|id, _| *id as usize % shards.len() == index);
        assert_table(&world.servers[if server == "a" { A } else { B }].url(), &format!("{database}.user"), own).await;
    }
}

async fn sinks(world: &World) {
    for sink in SINKS {
        world.suite.run(Program::Eromanga, &["sink", "wait", sink]).await.success();
    }
    let expected = rows(&world.ledger.expected);
    let log = format!(
        "read_parquet('{}/*/*.parquet', union_by_name = true)",
        world.suite.config_path().with_file_name("lake").join("bank/ledger").display()
    );
    let latest = format!(
        "FROM {log} WHERE _since IS NULL QUALIFY row_number() OVER (PARTITION BY id ORDER BY _offset DESC) = 1"
    );
    let current = format!("SELECT [id, n] AS numbers, note FROM ({latest}) WHERE _op <> 'delete'");
    let found =
        duckdb(&[current, format!("SELECT _offset FROM {log} GROUP BY _offset, _op HAVING count(*) > 1")]).await;
    let row = |row: &serde_json::Value| {
        Some((row["numbers"][0].as_i64()?, row["numbers"][1].as_i64()?, row["note"].as_str()?.into()))
    };
    assert_rows("the warehouse", found[0].iter().filter_map(row).collect(), expected.clone());
    assert!(found[1].is_empty(), "the warehouse has events twice: {:?}", found[1]);

    // The cache is filled after each check, so that the next finds any row which has changed and is still there.
    let mut cache = world.redis.client().get_multiplexed_async_connection().await.expect("connect to Redis");
    for key in world.redis.call::<Vec<String>>(&["KEYS", "ledger:*"]).await {
        let n: i64 = redis::cmd("GET").arg(&key).query_async(&mut cache).await.expect("read the cache");
        assert_eq!(expected.get(&key["ledger:".len()..].parse().expect("an id")), Some(&n), "{key} is stale");
    }
    for (id, n) in expected {
        redis::cmd("SET").arg(format!("ledger:{id}")).arg(n).exec_async(&mut cache).await.expect("fill the cache");
    }
}
