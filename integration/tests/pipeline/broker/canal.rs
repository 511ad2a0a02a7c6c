//! Canal's TCP protocol, with Canal's Python client.

use std::process::Command;

use integration::{Backend, Flavor, Output, PATIENCE, Port, json_lines, python_with_canal, run};
use serde_json::json;

use super::{await_capture, backends, capturing, serving};
use crate::shop;

async fn client(port: &Port, arguments: &str) -> Output {
    let mut command = Command::new(python_with_canal());
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pipeline/broker/canal_client.py"));
    command.arg(port.number().to_string()).args(arguments.split(' '));
    run(command, b"", PATIENCE).await
}

fn listen_key(port: &Port) -> String {
    format!("canal_listen = \"{}\"\n", port.address())
}

#[tokio::test]
async fn a_canal_client_gets_acknowledges_and_rolls_back() {
    let server = shop(Flavor::preferred(), &[]).await;
    for backend in backends() {
        server.sql("USE shop; TRUNCATE item; DROP TABLE IF EXISTS note; CREATE TABLE note (id BIGINT UNSIGNED PRIMARY KEY, body VARCHAR(9) CHARSET gbk)").await;
        let port = Port::reserve();
        let suite = capturing(backend, &listen_key(&port), &server).await;
        server
            .sql(
                r#"USE shop; BEGIN; INSERT INTO note VALUES (1, '水"獭'); INSERT INTO item VALUES (1, 1);
                UPDATE note SET body = NULL; COMMIT; DELETE FROM note; ALTER TABLE note ADD n INT"#,
            )
            .await;
        await_capture(&suite).await;

        let steps = r" plain shop\.n.* get get rollback get ack get reconnect get ack get";
        let batches = json_lines(&client(&port, steps).await.success());
        let id = |updated| json!(["id", "1", "bigint unsigned", -5, true, updated]);
        let body = |text: Option<&str>, updated| json!(["body", text, "varchar(9)", 12, false, updated]);
        let first = json!([
            "TRANSACTIONBEGIN",
            ["INSERT", "shop.note", [[], [id(true), body(Some("水\"獭"), true)]]],
            ["UPDATE", "shop.note", [[id(false), body(Some("水\"獭"), false)], [id(false), body(None, true)]]],
            "TRANSACTIONEND",
        ]);
        let second = json!([
            "TRANSACTIONBEGIN",
            ["DELETE", "shop.note", [[id(false), body(None, false)], []]],
            "TRANSACTIONEND",
            ["ALTER", "shop.note", "ALTER TABLE note ADD n INT"],
        ]);
        assert_eq!(json!(batches), json!([first, second, first, second, second, []]));
        assert_eq!(suite.broker.status("canal.example.1001").await["lag_events"], 0);
    }
}

#[tokio::test]
async fn a_canal_clients_password_is_a_token() {
    let port = Port::reserve();
    let tokens =
        "tokens.reader = { token = \"r\", subscribe = [\"*\"] }\ntokens.writer = { token = \"w\", publish = [\"*\"] }";
    let _suite = serving(Backend::Embedded, &(listen_key(&port) + tokens)).await;
    let refusals = [
        ("w plain .*", "may not read"),
        ("x plain .*", "password is wrong"),
        (" scrambled .*", "password is wrong"),
        ("r plain (", "the filter cannot be used"),
    ];
    for (arguments, words) in refusals {
        let output = client(&port, arguments).await;
        assert!(output.code == Some(1) && output.stderr.contains(words), "{arguments}: {output:?}");
    }
    for proof in ["plain", "scrambled"] {
        assert_eq!(client(&port, &format!("r {proof} .* get")).await.success(), "[]\n");
    }
}
