//! What only JetStream has: several machines, several processes, and plain NATS subscribers.

use std::{collections::BTreeSet, fs};

use futures_util::StreamExt;
use integration::{
    Backend, Background, Flavor, Nats, PATIENCE, Pipeline,
    Program::{Eromanga, Erosa, Otter},
    Publisher, SYNC, Suite, TOPIC, Webhook, config, json_lines, until, within,
};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{assert_says, await_capture, capturing, holding, range, serving, subscribe, try_pull};
use crate::{has_id, ids, shop};

const OWNS: &str = "owning the logs";

#[tokio::test]
async fn no_row_is_lost_or_doubled_when_the_leader_the_owner_and_erosa_die_under_load() {
    let (mut nats, mut pipeline) = (Nats::start(3, ""), Pipeline::new(Flavor::preferred(), &[]).await);
    let Pipeline { source, target, .. } = &pipeline;
    source.sql("CREATE TABLE shop.tick (id INT AUTO_INCREMENT PRIMARY KEY, c LONGTEXT)").await;
    let sections = nats.key() + &config::one_way(SYNC, &source.url(), &target.url(), "shop");
    let [mut first, mut second, mut third] = [(); 3].map(|()| Suite::on(Backend::Embedded, &sections));
    for suite in [&mut first, &mut second, &mut third] {
        suite.start(Eromanga).await;
    }
    // Erosa tries the owner first, and otter a standby. The other erosa has only a standby.
    let urls = [first.broker.url(), second.broker.url()];
    fs::write(first.config_path(), format!("[broker]\nurl = {urls:?}\n{sections}")).unwrap();
    fs::write(pipeline.suite.config_path(), format!("[broker]\nurl = {:?}\n{sections}", [urls[1], urls[0]])).unwrap();
    first.start(Erosa).await;
    pipeline.suite.start(Otter).await;
    pipeline.suite.wait(SYNC).await;
    third.start(Erosa).await;
    assert_eq!(nats.ask("STREAM.INFO.cdc_topic_source").await["config"]["num_replicas"], 3);

    let mut connection = pipeline.source.connect().await;
    let (stop, stopped) = tokio::sync::watch::channel(false);
    let writer = tokio::spawn(async move {
        for turn in (0..).take_while(|_| !*stopped.borrow()) {
            let insert = format!(
                "INSERT INTO shop.tick (c) VALUES (REPEAT('x', {}))",
                if turn % 200 == 0 { 3 << 19 } else { 9 }
            );
            mysql_async::prelude::Queryable::query_drop(&mut connection, insert).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    });
    let mut tail = Background::start(third.command(Eromanga, &["tail", TOPIC, "--from", "earliest"]));
    pipeline.suite.wait(SYNC).await;
    let leader = nats.leader_of("cdc_topic_source").await;
    nats.kill(leader);
    pipeline.suite.wait(SYNC).await;
    first.kill(Eromanga);
    pipeline.suite.wait(SYNC).await;
    nats.restart(leader);
    first.kill(Erosa);
    pipeline.suite.wait(SYNC).await;
    stop.send_replace(true);
    writer.await.unwrap();
    pipeline.assert_converges().await;

    let last: u64 = pipeline.source.value("SELECT MAX(id) FROM shop.tick").await;
    assert_eq!(ids(&tail.events_through(has_id(last)).await), range(1..last + 1));
    third.run(Otter, &["pause", SYNC]).await.success();
    assert_eq!(second.status(SYNC).await["state"], "paused");
    subscribe(&second, "rows", json!({"from": "latest", "snapshot": true, "columns": {"shop.tick": ["id"]}})).await;
    assert_eq!(
        ids(&third.broker.consume_through("rows", |event| event["op"] == "snapshot_end").await),
        range(1..last + 1)
    );
}

#[tokio::test]
async fn an_owner_that_froze_is_fenced_and_then_stands_by() {
    let (mut frozen, mut publisher) = holding(Backend::JetStream, "", 10).await;
    let (standby, mut hook) =
        (serving(Backend::Embedded, &frozen.nats.as_ref().unwrap().key()).await, Webhook::start().await);
    subscribe(&standby, "hook", json!({"push": {"url": hook.url("/")}})).await;
    subscribe(&standby, "s", json!({})).await;
    assert_eq!(ids(&hook.accept_through(has_id(9)).await), range(0..10));
    standby.broker.ack("s", &frozen.broker.next_page("s", 4).await).await;
    until("the push is acknowledged", async || standby.broker.status("hook").await["lag_events"] == 0).await;
    // A write of settings also stores the cursors.
    subscribe(&standby, "later", json!({})).await;

    frozen.daemon(Eromanga).freeze();
    publisher.width = 1;
    let doomed = tokio::spawn(async move { publisher.insert(5).await });
    until("the standby takes over", async || standby.log(Eromanga).contains(OWNS)).await;
    Publisher::connect(standby.broker.url()).await.insert(10).await;
    frozen.daemon(Eromanga).signal(Signal::CONT);
    assert!(doomed.await.is_err(), "the old owner has acknowledged a fork");
    until("the old owner stands by", async || frozen.log(Eromanga).contains("standing by")).await;

    let events = frozen.broker.consume_through("s", has_id(19)).await;
    assert_eq!(ids(&events), range(4..20));
    assert!(events.iter().all(|event| event["after"]["c"].as_str().unwrap().len() > 1));
    assert_eq!(ids(&hook.accept_through(has_id(19)).await), range(10..20));
}

#[tokio::test]
async fn the_broker_outlives_a_restart_of_nats_and_refuses_cursors_of_a_lost_stream() {
    let (mut suite, mut publisher) = holding(Backend::JetStream, "", 10).await;
    subscribe(&suite, "s", json!({})).await;
    let page = suite.broker.next_page("s", 4).await;
    suite.nats.as_mut().unwrap().restart(0);
    tokio::join!(suite.broker.ack("s", &page), publisher.insert(10));
    suite.restart(Eromanga).await;
    assert_eq!(ids(&suite.broker.consume_through("s", has_id(19)).await), range(4..20));

    assert_eq!(suite.nats.as_ref().unwrap().ask("STREAM.DELETE.cdc_topic_source").await["success"], true);
    until("the broker has begun the topic anew", async || suite.log(Eromanga).matches(OWNS).count() == 3).await;
    let mut publisher = Publisher::connect(suite.broker.url()).await;
    assert_eq!(publisher.next_id, 0);
    publisher.insert(30).await;
    let (status, refusal) = try_pull(&suite, "s").await;
    assert_eq!(status, 410);
    assert_says(&refusal, "no longer has");
}

#[tokio::test]
async fn a_broker_that_cannot_reach_nats_says_so_and_a_wrong_password_stops_it() {
    let mut nats = Nats::start(1, "authorization { user: cdc, password: \"p@ss\" }");
    let key = |password: &str| nats.key().replace("nats://", &format!("nats://cdc:{password}@"));
    let (wrong, right) =
        (Suite::on(Backend::Embedded, &key("classified")), Suite::on(Backend::Embedded, &key("p%40ss")));
    let output = wrong.run(Eromanga, &["serve"]).await;
    assert!(output.code == Some(2) && !output.stderr.contains("classified"), "{output:?}");

    nats.kill(0);
    let _broker = Background::start(right.command(Eromanga, &["serve"]));
    until("the broker says why it does not serve", async || {
        let Ok(answer) = right.broker.request(Method::GET, "/healthz").send().await else { return false };
        answer.status() == 503 && answer.text().await.unwrap().contains("cannot reach NATS")
    })
    .await;
    nats.restart(0);
    until("the broker serves", async || right.broker.is_healthy().await).await;
}

#[tokio::test]
async fn plain_nats_clients_get_json_on_a_subject_for_each_table() {
    let server = shop(Flavor::preferred(), &[]).await;
    let suite = capturing(Backend::JetStream, "", &server).await;
    let client = suite.nats.as_ref().unwrap().client().await;
    let messages = client.subscribe("changes.>").await.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    subscribe(&suite, "nats", json!({"push": {"subject": "changes"}})).await;
    server
        .sql(
            "USE shop; INSERT INTO item VALUES (1, 1); CREATE TABLE `a.b *` (id INT, c LONGTEXT);
            INSERT INTO `a.b *` VALUES (2, REPEAT('x', 2e6)), (3, '')",
        )
        .await;
    await_capture(&suite).await;

    let messages: Vec<_> = within(PATIENCE, "the messages arrive", messages.take(4).collect()).await;
    let brief = |message: &async_nats::Message| {
        let event = &json_lines(str::from_utf8(&message.payload).unwrap())[0];
        json!([message.subject.as_str(), event["op"], event["after"]["id"]])
    };
    let odd = "changes.shop.a%2Eb%20%2A";
    let expected =
        json!([["changes.shop.item", "insert", 1], [odd, "ddl", null], [odd, "oversized", null], [odd, "insert", 3]]);
    assert_eq!(messages.iter().map(brief).collect::<Value>(), expected);
    let id = |message: &async_nats::Message| message.headers.as_ref().unwrap().get("Nats-Msg-Id").unwrap().to_string();
    assert_eq!(messages.iter().map(id).collect::<BTreeSet<_>>().len(), 4);
}

#[tokio::test]
async fn events_that_nats_denies_are_not_taken_for_delivered() {
    let allowed =
        r#"{ user: cdc, password: p, permissions: { publish: ["_cdc.>", "_INBOX.>", "$JS.API.>", "open.>"] } }"#;
    let nats = Nats::start(1, &format!("authorization {{ users: [{allowed}] }}"));
    let (suite, _) = holding(Backend::Embedded, &nats.key().replace("nats://", "nats://cdc:p@"), 2000).await;
    for name in ["Closed", "open"] {
        subscribe(&suite, name, json!({"push": {"subject": name}})).await;
    }
    until("the denial shows", async || suite.broker.status("Closed").await["fault"].to_string().contains("`Closed.>`"))
        .await;
    until("the other is delivered", async || suite.broker.status("open").await["lag_events"] == 0).await;
    assert_eq!(suite.broker.status("Closed").await["acknowledged"], 0);
}
