//! The subscribers in `examples/`.

use std::{path::Path, process::Command};

use integration::{Backend, Background, Flavor, Port, Program, TOPIC, from_system, until};
use reqwest::Method;
use serde_json::json;

use super::capturing;
use crate::{has_id, ids, shop};

fn script(interpreter: &Path, name: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name));
    command
}

#[tokio::test]
async fn each_example_prints_the_rows_and_then_the_changes() {
    let server = shop(Flavor::preferred(), &[]).await;
    server.sql("INSERT INTO shop.item VALUES (1, 1)").await;
    let (suite, port) = (capturing(Backend::Embedded, "", &server).await, Port::reserve());
    let [python, ..] = ["python3", "curl", "jq"].map(|program| from_system(program, program));
    let rust = Command::new(Path::new(Program::Eromanga.command(&[]).get_program()).with_file_name("example-pull"));
    let mut examples = Vec::new();
    for mut command in [script(Path::new("sh"), "pull.sh"), script(&python, "pull.py"), rust] {
        command.args([suite.broker.url(), TOPIC]).env("no_proxy", "127.0.0.1");
        examples.push(Background::start(command));
    }

    let push = json!({"url": format!("http://{}/", port.address())});
    let settings = json!({"topic": TOPIC, "snapshot": true, "push": push});
    let (_, created) = suite.broker.call(Method::PUT, "/v1/subscriptions/signed", settings.clone()).await;
    let (_, again) = suite.broker.call(Method::PUT, "/v1/subscriptions/signed", settings.clone()).await;
    assert_eq!(created["secret"], again["secret"]);
    let mut receiver = script(&python, "webhook.py");
    receiver.arg(port.number().to_string()).env("WEBHOOK_SECRET", created["secret"].as_str().unwrap());
    examples.push(Background::start(receiver));
    suite.broker.subscribe("otherwise-signed", settings).await;

    for example in &mut examples {
        example.events_through(|event| event["op"] == "snapshot_end").await;
    }
    server.sql("INSERT INTO shop.item VALUES (2, 1)").await;
    for example in &mut examples {
        assert_eq!(ids(&example.events_through(has_id(2)).await), [1, 2]);
    }
    until("all is acknowledged, and the wrong signature refused", async || {
        let all = suite.broker.get("/v1/subscriptions").await;
        all.as_array().unwrap().iter().all(|status| match status["name"] == "otherwise-signed" {
            true => status["fault"].to_string().contains("answers 401"),
            false => status["lag_events"] == 0,
        })
    })
    .await;
}
