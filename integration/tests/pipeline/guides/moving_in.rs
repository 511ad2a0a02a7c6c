//! From another tool's position. Neither tool runs here: the tests store a position as each of them does.

use std::{fs, process::Command};

use axum::{Json, Router, routing};
use integration::{PATIENCE, Server, json_lines, python_with_canal, run};
use serde_json::json;
use tokio::net::TcpListener;

use super::{Reader, flavor};
use crate::shop;

/// The other tool has delivered the items 1 and 2, and not 3. Returns the file and the offset of each event of the
/// transaction that inserted 2.
async fn source(reader: &mut Reader) -> (Server, String, Vec<u64>) {
    let server = shop(flavor(), flavor().gtid_options()).await;
    reader.server("db.example", &server).await;
    server.sql("INSERT INTO shop.item VALUES (1, 1)").await;
    let before = server.position().await;
    server.sql("INSERT INTO shop.item VALUES (2, 1)").await;
    let events = server.sql(&format!("SHOW BINLOG EVENTS IN '{}' FROM {}", before.file, before.offset)).await;
    server.sql("FLUSH BINARY LOGS; INSERT INTO shop.item VALUES (3, 1)").await;
    (server, before.file, events.iter().map(|event| event[1].parse().unwrap()).collect())
}

/// Returns once the topic has both rows.
async fn await_capture(reader: &mut Reader) {
    reader.type_in("eromanga tail main --from earliest --count 2").await;
}

#[tokio::test]
async fn a_client_of_canal_misses_no_change() {
    let mut reader = Reader::of(include_str!("../../../../docs/guides/from-canal.md"));
    let (_server, file, offsets) = source(&mut reader).await;
    // Canal's cursor is at the commit's event.
    let cursor = json!({"postion": {"gtid": "", "included": false, "journalName": file, "position": offsets.last()}});
    let meta = json!({"clientDatas": [{"clientIdentity": {"clientId": 1001}, "cursor": cursor}]});
    fs::create_dir_all(reader.folder.join("canal/conf/example")).unwrap();
    fs::write(reader.folder.join("canal/conf/example/meta.dat"), meta.to_string()).unwrap();
    let port = reader.port("127.0.0.1:11111");

    reader.follow("Take over the position").await;
    reader.follow("Serve the client").await;
    await_capture(&mut reader).await;
    let mut client = Command::new(python_with_canal());
    client.args(["-c", include_str!("../broker/canal_client.py"), &port.to_string(), "", "plain", r"shop\..*"]);
    client.args(["get", "ack", "get"]);
    let batches = json_lines(&run(client, b"", PATIENCE).await.success());
    let entries = batches.iter().flat_map(|batch| batch.as_array().unwrap());
    assert_eq!(Vec::from_iter(entries.filter_map(|entry| entry[2][1][0][1].as_str())), ["2", "3"]);
}

#[tokio::test]
async fn a_consumer_of_debezium_misses_no_change() {
    let page = include_str!("../../../../docs/guides/from-debezium.md");
    let mut reader = Reader::of(page);
    let (_server, file, offsets) = source(&mut reader).await;
    // Debezium's offset is at BEGIN, which follows the GTID's event.
    let offset = json!({"file": file, "pos": offsets[1], "row": 1, "event": 2});
    let offsets = Json(json!({"offsets": [{"partition": {"server": "shop"}, "offset": offset}]}));
    let connect = Router::new()
        .route("/connectors/shop/stop", routing::put(()))
        .route("/connectors/shop/offsets", routing::get(offsets));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    reader.replace("connect.example:8083", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, connect).into_future());

    reader.follow("Take over the position").await;
    reader.follow("Move the consumers").await;
    let changes = |reader: &Reader| json_lines(&fs::read_to_string(reader.folder.join("changes.jsonl")).unwrap());
    // The first page may have come before erosa had read all.
    if changes(&reader).len() < 2 {
        reader.type_in(page.rsplit("```sh\n").next().unwrap().split("```").next().unwrap()).await;
    }
    let seen = Vec::from_iter(changes(&reader).iter().map(|change| json!([change["op"], change["after"]["id"]])));
    assert_eq!(json!(seen), json!([["c", 2], ["c", 3]]));
}
