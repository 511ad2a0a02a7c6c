//! Pages, acknowledgements, and steering a subscription.

use integration::{Page, Program::Eromanga, TOPIC, json_lines, until};
use reqwest::Method;
use serde_json::{Value, json};

use super::{assert_says, backends, holding, range, subscribe, try_ack, try_pull};
use crate::{has_id, ids};

#[tokio::test]
async fn a_page_that_is_not_acknowledged_comes_again_and_is_never_passed_over() {
    for backend in backends() {
        let (mut suite, _) = holding(backend, "", 9).await;
        let broker = suite.broker.clone();
        subscribe(&suite, "other", json!({})).await;
        subscribe(&suite, "hasty", json!({"ack_timeout": "50ms"})).await;
        let whole = broker.next_page("hasty", 9).await;
        assert_eq!(broker.next_page("hasty", 9).await.events, whole.events);

        subscribe(&suite, "s", json!({})).await;
        let after =
            async |page: &Page| broker.pull_with("s", &format!("max=3&after={}", page.ack.as_str().unwrap())).await;
        let first = broker.next_page("s", 3).await;
        assert_eq!(broker.pull_with("s", "").await.ack, Value::Null, "a later page overtakes one that may be lost");
        let lost = after(&first).await;
        assert_eq!(after(&first).await.events, lost.events);
        let third = after(&lost).await;
        for page in [&third, &first, &first] {
            broker.ack("s", page).await;
        }
        assert_eq!(broker.status("s").await["acknowledged"], 3);
        suite.restart(Eromanga).await;
        assert_eq!(broker.next_page("s", 3).await.events, lost.events);
        suite.restart(Eromanga).await;
        broker.ack("s", &lost).await;
        assert_eq!(ids(&broker.next_page("s", 9).await.events), range(6..9));

        assert_eq!(try_ack(&suite, "other", &third.ack).await, 409);
        let garbled = json!(format!("{}0", third.ack.as_str().unwrap().replace(".9-", ".8-").replace('-', "-f")));
        for token in [garbled, json!(""), json!("nonsense"), json!(7)] {
            assert_eq!(try_ack(&suite, "s", &token).await, 400, "{token}");
        }
        let page = broker.next_page("other", 4).await;
        let (next, ()) = tokio::join!(broker.pull_with("other", "wait=20s"), broker.ack("other", &page));
        assert_eq!(ids(&[page.events, next.events].concat()), range(0..9));
    }
}

#[tokio::test]
async fn a_seek_takes_back_the_pages_that_are_out_and_outlives_the_broker() {
    for backend in backends() {
        let (mut suite, mut publisher) = holding(backend, "", 10).await;
        let broker = suite.broker.clone();
        publisher.insert(10).await;
        subscribe(&suite, "s", json!({"from": 5})).await;
        let out = broker.next_page("s", 100).await;
        assert_eq!(ids(&out.events), range(5..20));

        broker.steer("s", "seek", json!({"to": 2})).await;
        assert_eq!(try_ack(&suite, "s", &out.ack).await, 409);
        suite.restart(Eromanga).await;
        assert_eq!(try_ack(&suite, "s", &out.ack).await, 409);
        assert_eq!(ids(&broker.consume_through("s", has_id(19)).await), range(2..20));

        // A pull that waits at the end is woken.
        let seek = broker.steer("s", "seek", json!({"to": out.events[5]["ts"]}));
        let (page, ()) = tokio::join!(broker.pull_with("s", "wait=60s"), seek);
        assert_eq!(ids(&page.events), range(10..20));

        for to in [json!(21), json!(-1), json!("yesterday")] {
            assert_eq!(broker.call(Method::POST, "/v1/subscriptions/s/seek", json!({"to": to})).await.0, 400, "{to}");
        }
        broker.call(Method::DELETE, "/v1/subscriptions/s", Value::Null).await;
        subscribe(&suite, "s", json!({"from": 10})).await;
        assert_eq!(try_ack(&suite, "s", &page.ack).await, 409);
    }
}

#[tokio::test]
async fn the_command_line_creates_lists_pauses_seeks_and_deletes() {
    for backend in backends() {
        let (mut suite, _) = holding(backend, "", 10).await;
        let run = async |suite: &integration::Suite, line: &str| {
            suite.run(Eromanga, &line.split(' ').collect::<Vec<_>>()).await.success()
        };
        let create =
            format!("subscription create s --topic {TOPIC} --from earliest --ops insert --columns shop.item.k");
        assert!(run(&suite, &create).await.starts_with("s: topic source, at offset 0, 10 behind, lag "));
        run(&suite, "subscription pause s").await;
        suite.restart(Eromanga).await;
        assert!(run(&suite, "subscription list").await.contains("paused"));
        assert_eq!(suite.broker.pull_with("s", "").await.ack, Value::Null);

        run(&suite, "subscription seek s 8").await;
        let (page, _) = tokio::join!(suite.broker.pull_with("s", "wait=60s"), run(&suite, "subscription resume s"));
        assert_eq!(page.events[0]["after"], json!({"id": 8, "k": 8}));
        suite.broker.ack("s", &page).await;
        let shown = &json_lines(&run(&suite, "subscription show s --json").await)[0];
        assert_eq!(shown["lag_events"], 0);
        assert!(run(&suite, "topics").await.starts_with("source: offsets 0 to 10, "));

        let delete = async {
            until("the pull waits", async || suite.broker.status("s").await["connected"] == true).await;
            run(&suite, "subscription delete s").await
        };
        let ((status, answer), _) =
            tokio::join!(suite.broker.call(Method::GET, "/v1/subscriptions/s/events?wait=60s", Value::Null), delete);
        assert_eq!(status, 410);
        assert_says(&answer, "was deleted");
        suite.restart(Eromanga).await;
        assert_eq!(try_pull(&suite, "s").await.0, 404);
        assert_eq!(suite.run(Eromanga, &["subscription", "pause", "s"]).await.code, Some(2));
    }
}

#[tokio::test]
async fn rows_larger_than_a_nats_message_are_read_back_from_any_offset() {
    for backend in backends() {
        let (mut suite, mut publisher) = holding(backend, "", 3).await;
        publisher.width = 3 << 19;
        publisher.insert(3).await;
        subscribe(&suite, "before", json!({})).await;
        let whole = suite.broker.consume_through("before", has_id(5)).await;
        assert_eq!(whole[4]["after"]["c"].as_str().unwrap().len(), 3 << 19);
        suite.restart(Eromanga).await;
        for from in [1, 3, 4, 5] {
            subscribe(&suite, &format!("s{from}"), json!({"from": from})).await;
            assert!(suite.broker.consume_through(&format!("s{from}"), has_id(5)).await == whole[from..], "from {from}");
        }
    }
}
