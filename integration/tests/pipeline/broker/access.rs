//! Tokens, roles, TLS, and web pages.

use std::{fs, path::Path, process::Command};

use cdc_config::BrokerUrl;
use cdc_link::{BrokerClient, Frame, FromDesk, Matter};
use integration::{
    Backend, Flavor, PATIENCE, Pipeline, Program::Eromanga, SYNC, Suite, TOPIC, config, from_system, run, until,
};
use reqwest::Method;
use serde_json::{Value, json};

use super::{assert_says, serving};

const TOKENS: &str = r#"
token = "admin"
tokens.reader = { token = "reader", subscribe = ["source", "users"] }
tokens.colleague = { token = "colleague", subscribe = ["*"] }
tokens.stranger = { token = "stranger", subscribe = ["elsewhere"], publish = ["elsewhere"] }
tokens.screen = { token = "screen", monitor = true }
tokens.applier = { token = "applier", subscribe = ["source"], otter = true }
tokens.writer = { token = "writer", publish = ["source", "users"] }
[clusters.users]
database = "shop"
shards = ["source"]
tables = { item = "id" }
"#;

async fn call(suite: &Suite, token: &str, method: Method, path: &str, body: &Value) -> u16 {
    let answer = suite.broker.request(method, path).bearer_auth(token).json(body).send().await.unwrap();
    let status = answer.status().as_u16();
    if status >= 400 {
        let refusal: Value = answer.json().await.unwrap();
        assert!(refusal["error"].is_string() && refusal["fix"].is_string(), "{path}: {refusal}");
    }
    status
}

#[tokio::test]
async fn every_described_route_is_served_and_asks_for_its_role() {
    let sink = "[sinks.lake]\ntype = 'warehouse'\nfrom = 'source'\npath = 'lake'";
    let suite = serving(Backend::Embedded, &format!("{TOKENS}{sink}")).await;
    let description = suite.broker.request(Method::GET, "/v1/openapi.json").bearer_auth("reader").send().await.unwrap();
    let description: Value = description.json().await.unwrap();
    let routed = include_str!("../../../../eromanga/src/http/mod.rs").matches(".route(").count();
    assert_eq!(description["paths"].as_object().unwrap().len(), routed);

    for (template, operations) in description["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters") {
            let allowed: &[_] = match operation["x-role"].as_str().unwrap() {
                "none" => &["", "wrong", "screen", "stranger", "writer", "reader", "admin"],
                "any" => &["screen", "stranger", "writer", "reader", "admin"],
                "subscribe or publish" => &["writer", "reader", "admin"],
                "subscribe" => &["reader", "admin"],
                "publish" => &["writer", "admin"],
                "admin" => &["admin"],
                role => panic!("{template} has the unknown role {role}"),
            };
            let mut path = template
                .replace("{topic}", TOPIC)
                .replace("{cluster}", "users")
                .replace("{name}", "s")
                .replace("{sink}", "lake")
                .replace("{verb}", "resume")
                .replace("{file}", "main.js")
                .replace("{barrier}", "1");
            let body = match operation["operationId"].as_str().unwrap() {
                "subscribe" => json!({"topic": TOPIC}),
                "acknowledge" => json!({"ack": null}),
                "seek" => json!({"to": "earliest"}),
                "swapCluster" => json!({"revision": 9, "map": {"version": 1, "shards": [TOPIC]}}),
                "switch" => json!({"matter": {"kind": "reshard", "cluster": "users"}, "job": "1"}),
                "command" => json!("resume"),
                "consume" => {
                    path += &format!("?topic={TOPIC}");
                    json!({})
                }
                _ => json!({}),
            };
            let method: Method = method.to_uppercase().parse().unwrap();
            let statuses = futures_util::future::join_all(
                ["", "wrong", "screen", "stranger", "writer", "reader", "admin"].map(async |token| {
                    let path = path.replace("subscriptions/s", &format!("subscriptions/s{token}"));
                    call(
                        &suite,
                        if token == "reader" { token } else { "admin" },
                        Method::PUT,
                        &format!("/v1/subscriptions/s{token}"),
                        &json!({"topic": TOPIC}),
                    )
                    .await;
                    (token, call(&suite, token, method.clone(), &path, &body).await)
                }),
            );
            for (token, status) in statuses.await {
                let expected: &[_] = match token {
                    _ if allowed.contains(&token) && operation["operationId"] == "swapCluster" => &[409],
                    // With no erosa and no upgrade, a barrier and a link get no further.
                    _ if allowed.contains(&token) => &[200, 204, 426, 503],
                    "" | "wrong" => &[401],
                    _ => &[403],
                };
                assert!(expected.contains(&status), "{method} {path} answers `{token}` {status}");
            }
        }
    }
}

#[tokio::test]
async fn a_subscriber_can_touch_neither_a_push_nor_a_colleagues_subscription() {
    let suite = serving(Backend::Embedded, TOKENS).await;
    let (plain, pushed) = (json!({"topic": TOPIC}), json!({"topic": TOPIC, "push": {"url": suite.broker.url()}}));
    let put =
        async |token, name, body| call(&suite, token, Method::PUT, &format!("/v1/subscriptions/{name}"), body).await;
    assert_eq!([put("reader", "hook", &pushed).await, put("admin", "hook", &pushed).await], [403, 201]);
    assert_eq!([put("reader", "own", &plain).await, put("reader", "own", &pushed).await], [201, 403]);
    assert_eq!(put("reader", "otter.copy", &plain).await, 409);
    assert_eq!([put("admin", "given", &plain).await, put("reader", "given", &plain).await], [201, 200]);
    assert_eq!(call(&suite, "reader", Method::GET, "/v1/subscriptions/given/events", &json!({})).await, 200);
    let changed = json!({"topic": TOPIC, "may_expire": true});
    for (token, name) in [("reader", "hook"), ("reader", "given"), ("colleague", "own")] {
        assert_eq!(put(token, name, &changed).await, 403);
        for (method, verb, body) in [
            (Method::DELETE, "", json!({})),
            (Method::POST, "/seek", json!({"to": 0})),
            (Method::POST, "/pause", json!({})),
        ] {
            assert_eq!(call(&suite, token, method, &format!("/v1/subscriptions/{name}{verb}"), &body).await, 403);
        }
    }
    for (token, count, seen) in [("admin", 3, 3), ("colleague", 2, 2), ("stranger", 0, 0), ("screen", 0, 3)] {
        let list = suite.broker.request(Method::GET, "/v1/subscriptions").bearer_auth(token).send().await.unwrap();
        assert_eq!(list.json::<Vec<Value>>().await.unwrap().len(), count, "{token}");
        let overview = suite.broker.request(Method::GET, "/v1/overview").bearer_auth(token).send().await.unwrap();
        assert_eq!(overview.json::<Value>().await.unwrap()["readers"].as_array().unwrap().len(), seen, "{token}");
    }
}

#[tokio::test]
async fn without_tokens_it_answers_no_other_web_page_and_stays_on_loopback() {
    let suite = serving(Backend::Embedded, "").await;
    let headers = [
        ("origin", "https://page.example"),
        ("origin", "null"),
        ("host", "page.example"),
        ("origin", "http://127.0.0.1:1"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ];
    for (name, value) in headers {
        let request = suite.broker.request(Method::PUT, "/v1/subscriptions/s").json(&json!({"topic": TOPIC}));
        assert_eq!(request.header(name, value).send().await.unwrap().status(), 403, "{name}");
    }
    assert_eq!(suite.broker.get("/v1/subscriptions").await, json!([]));

    for key in ["listen", "canal_listen"] {
        let open = Suite::on(Backend::Embedded, &format!("{key} = \"0.0.0.0:0\""));
        let output = open.run(Eromanga, &["serve"]).await;
        assert_eq!(output.code, Some(2));
        assert_says(&json!(output.stderr), "anyone on the network");
    }
}

async fn make_certificate(folder: &Path, name: &str) {
    let mut openssl = Command::new(from_system("openssl", "openssl"));
    let request = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} -keyout {name}.key \
         -out {name}.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    );
    openssl.args(request.split_whitespace()).current_dir(folder);
    run(openssl, b"", PATIENCE).await.success();
}

#[tokio::test]
async fn a_subscriber_cannot_answer_the_page_in_otters_place() {
    let suite = serving(Backend::Embedded, TOKENS).await;
    let offer = async |token| {
        let mut url = BrokerUrl::parse(&[suite.broker.url().to_owned()]).unwrap();
        url.token = serde_json::from_value(json!(token)).unwrap();
        let desk = BrokerClient::at(&url, "").desk().await.unwrap();
        desk.send(&FromDesk::Offer([Matter::Migrations { server: TOPIC.to_owned() }].into()));
        desk
    };
    let listings = async || -> Value {
        let request = suite.broker.request(Method::GET, "/v1/migrations").bearer_auth("admin");
        request.send().await.unwrap().json().await.unwrap()
    };

    let _subscriber = offer("reader").await;
    until("the broker names the role", async || suite.log(Eromanga).contains("`reader` lacks `otter = true`")).await;
    assert_eq!(listings().await, json!([]));

    let mut otter = offer("applier").await;
    tokio::spawn(async move {
        while let Ok(Frame::Message(question)) = otter.receive().await {
            otter.send(&FromDesk::Answer(question.number, Ok(serde_json::value::to_raw_value(&[7]).unwrap())));
        }
    });
    until("otter is heard", async || listings().await[0]["items"] == json!([7])).await;
}

#[tokio::test]
async fn a_sync_runs_over_tls_with_a_token_of_the_least_roles() {
    let mut pipeline = Pipeline::new(Flavor::preferred(), &[]).await;
    let (path, address) = (pipeline.suite.config_path(), pipeline.suite.broker_address());
    let folder = path.parent().unwrap();
    tokio::join!(make_certificate(folder, "broker"), make_certificate(folder, "other"));
    let servers = config::one_way(SYNC, &pipeline.source.url(), &pipeline.target.url(), "shop");
    let brokers_own = format!(
        "[broker]\nurl = \"https://{address}\"\ntls_cert = \"broker.pem\"\ntls_key = \"broker.key\"\n\
         tokens.suite = {{ token = \"t\", publish = [\"{TOPIC}\"], subscribe = [\"{TOPIC}\"] }}\n{servers}"
    );
    fs::write(folder.join("broker.toml"), brokers_own).unwrap();
    let configure = |ca| {
        let site = format!("broker = {{ url = \"https://{address}\", token = \"t\", tls_ca = \"{ca}.pem\" }}\ncapture");
        fs::write(&path, servers.replace("capture", &site)).unwrap();
    };
    let _broker = integration::Background::start(pipeline.suite.command(Eromanga, &["serve", "-c", "broker.toml"]));

    configure("other");
    pipeline.suite.start(integration::Program::Erosa).await;
    until("erosa distrusts the broker", async || {
        pipeline.suite.log(integration::Program::Erosa).contains("certificate")
    })
    .await;
    assert!(!pipeline.suite.broker.is_healthy().await);

    configure("broker");
    pipeline
        .source
        .sql("CREATE TABLE shop.t (id INT PRIMARY KEY, c LONGTEXT); INSERT INTO shop.t VALUES (1, REPEAT('x', 1e6))")
        .await;
    for program in [integration::Program::Erosa, integration::Program::Otter] {
        pipeline.suite.start(program).await;
    }
    pipeline.assert_converges().await;
    pipeline.suite.run(integration::Program::Otter, &["pause", SYNC]).await.success();
}
