//! The search sink, on a real OpenSearch.

use integration::{Backend, Flavor, OpenSearch, Program};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Lab, section, story};

pub async fn hits(server: &OpenSearch, index: &str, query: Value) -> Vec<Value> {
    let answer = server.search(index, json!({"query": query, "sort": "_doc"})).await;
    answer["hits"]["hits"].as_array().unwrap_or_else(|| panic!("{answer}")).clone()
}

async fn ids(server: &OpenSearch, index: &str, query: Value) -> Vec<String> {
    let mut ids = Vec::from_iter(hits(server, index, query).await.iter().map(|hit| super::text(&hit["_id"])));
    ids.sort();
    ids
}

fn all() -> Value {
    json!({"match_all": {}})
}

async fn index_behind(server: &OpenSearch, alias: &str) -> String {
    let indices = server.call(Method::GET, &format!("/_alias/{alias}"), Value::Null).await;
    Vec::from_iter(indices.as_object().unwrap().keys().cloned()).concat()
}

/// They share one server, which is slow to start.
#[tokio::test]
#[ignore = "installs OpenSearch"]
async fn the_index_equals_the_source() {
    let server = OpenSearch::start().await;
    mappings_rejections_and_rebuilds(&server).await;
    for index in ["{db}-{table}", "everything"] {
        let mut lab = Lab::quick().await;
        story::create(&lab).await;
        let sinks = section("search", "search", &format!("url = '{}'\nindex = '{index}'", server.url()));
        story::follow(&mut lab, &sinks, "search", async || {
            let mut tables = Vec::new();
            for (table, _) in story::TABLES {
                let (index, name) = (index.replace("{db}", "shop").replace("{table}", table), format!("shop.{table}"));
                let hits = hits(&server, &index, json!({"term": {"_table": name}})).await;
                tables.push(hits.iter().map(|hit| hit["_source"].clone()).collect());
            }
            tables
        })
        .await;
    }
}

async fn mappings_rejections_and_rebuilds(server: &OpenSearch) {
    let mut lab = Lab::new(Flavor::preferred(), Backend::Embedded).await;
    let create = r#"SET sql_mode = '';
        CREATE TABLE Goods (id BIGINT UNSIGNED PRIMARY KEY, price DECIMAL(8,2), at DATETIME(3), title LONGTEXT, code VARCHAR(9),
                            doc JSON, tags SET('x', 'y'), `a.b` INT, _id INT, size INT);
        INSERT INTO Goods VALUES (1, 9.5, '2027-01-02 03:04:05', 'Red otter', '1', '{"a": 1}', 'x,y', 1, 1, 1),
            (18446744073709551615, 10.5, '0000-00-00', 'Blue otter', '2', '[{"a": "b"}, 2]', 'x', 2, 2, 2)"#;
    lab.sql(create).await;
    let url = server.url().replace("://", "://me:hush@");
    let keys = "index = 'goods'\ntables = ['shop.Goods']\nmappings.code = { type = 'integer' }\nsettings.index.gc_deletes = '1h'";
    let sinks = section("search", "search", &format!("url = '{url}'\n{keys}"));
    server.call(Method::PUT, "/goods", Value::Null).await;
    lab.run(&sinks).await;
    lab.awaits("search", "stopped", "which this sink has not made").await;
    server.call(Method::DELETE, "/goods", Value::Null).await;
    lab.command("resume search").await.success();
    lab.wait("search").await;

    let (ids, big) = (async |query| ids(server, "goods", query).await, u64::MAX.to_string());
    assert_eq!(ids(json!({"range": {"price": {"gt": 9.75}}})).await, [&*big]);
    assert_eq!(ids(json!({"range": {"at": {"gte": "2027-01-02T03:04:05Z"}}})).await, ["1"]);
    assert_eq!(ids(json!({"match": {"title": "red"}})).await, ["1"]);
    let blue = &hits(server, "goods", json!({"term": {"id": u64::MAX}})).await[0]["_source"];
    assert_eq!(
        [&blue["at"], &blue["a_b"], &blue["column_id"]],
        [&json!("0000-00-00T00:00:00.000"), &json!(2), &json!(2)]
    );
    let facets = server.search("goods", json!({"aggs": {"tags": {"terms": {"field": "tags"}}}})).await;
    assert_eq!(
        facets["aggregations"]["tags"]["buckets"],
        json!([{"key": "x", "doc_count": 2}, {"key": "y", "doc_count": 1}])
    );

    lab.sql("INSERT INTO Goods (id, code) VALUES (2, 'two'), (3, '3')").await;
    let stop = lab.command("wait search").await;
    assert!(
        stop.code == Some(1) && stop.stderr.contains(r#""code":"two""#) && stop.stderr.contains("mapper_parsing"),
        "{stop:?}"
    );
    lab.run(&format!("{sinks}on_reject = 'dead_letter'")).await;
    lab.sql("INSERT INTO Goods (id, code) VALUES (4, 'four'), (5, 'five'); DELETE FROM Goods WHERE id = 5").await;
    lab.wait("search").await;
    assert_eq!(
        (ids(all()).await, &lab.status("search").await["dead_letters"]),
        (vec!["1".into(), big.clone(), "3".into()], &json!(3))
    );
    lab.sql("SET sql_log_bin = 0; UPDATE Goods SET code = '2' WHERE id = 2").await;
    lab.command("replay search").await.success();
    lab.wait("search").await;
    assert_eq!(ids(all()).await, ["1", &big, "2", "3"]);
    assert!(lab.command("dead-letters search").await.success().contains("four"));
    assert_eq!(lab.status("search").await["dead_letters"], 1);

    // A request from the past changes nothing, and one that the index puts off is not lost.
    let stale = server.call(Method::PUT, "/goods/_doc/5?version=1&version_type=external_gte", json!({})).await;
    assert_eq!(stale["status"], 409);
    server.call(Method::PUT, "/goods/_settings", json!({"blocks.write": true})).await;
    lab.sql("DELETE FROM Goods WHERE id IN (3, 4)").await;
    lab.awaits("search", "retrying", "cluster_block_exception").await;
    server.call(Method::PUT, "/goods/_settings", json!({"blocks.write": false})).await;
    lab.wait("search").await;
    assert_eq!(ids(all()).await, ["1", &big, "2"]);

    let first = index_behind(server, "goods").await;
    lab.suite.kill(Program::Erosa);
    lab.command("rebuild search").await.success();
    lab.awaits("search", "copying", "").await;
    assert_eq!((index_behind(server, "goods").await, ids(all()).await.len()), (first.clone(), 3));
    lab.suite.start(Program::Erosa).await;
    lab.wait("search").await;
    assert_eq!(server.call(Method::GET, &format!("/{first}"), Value::Null).await["status"], 404);

    lab.sql(
        "SET sql_mode = ''; ALTER TABLE Goods MODIFY size VARCHAR(9); UPDATE Goods SET size = 'large' WHERE id = 2",
    )
    .await;
    lab.wait("search").await;
    assert_eq!(ids(json!({"match": {"size": "large"}})).await, ["2"]);

    // A rebuild that stops leaves the old index, and so does another broker's sink of the same name.
    let (live, unfit) =
        (index_behind(server, "goods").await, format!("{sinks}mappings.title = {{ type = 'integer' }}"));
    lab.run(&unfit).await;
    lab.awaits("search", "stopped", "is rejected").await;
    assert_eq!((index_behind(server, "goods").await, ids(all()).await.len()), (live.clone(), 3));
    lab.suite.kill(Program::Eromanga);
    std::fs::remove_dir_all(lab.file("data")).unwrap();
    lab.run(&sinks).await;
    lab.awaits("search", "stopped", "a sink of this name").await;
    assert_eq!(index_behind(server, "goods").await, live);
    lab.command("rebuild search").await.success();
    lab.wait("search").await;

    server.call(Method::DELETE, &format!("/{}", index_behind(server, "goods").await), Value::Null).await;
    lab.sql("UPDATE Goods SET price = 1").await;
    lab.awaits("search", "stopped", "sink rebuild search").await;
    lab.command("rebuild search").await.success();
    lab.wait("search").await;
    assert_eq!(ids(json!({"term": {"price": 1}})).await, ["1", &big, "2"]);
    assert!(!(lab.suite.log(Program::Eromanga) + &lab.command("list").await.success()).contains("hush"));
}
