//! Webhooks.

use axum::{http::StatusCode, response::Redirect};
use integration::{Port, Program::Eromanga, Suite, Webhook, until};
use serde_json::json;

use super::{backends, holding, range, subscribe, try_pull};
use crate::{has_id, ids};

async fn await_fault(suite: &Suite, name: &str, words: &str) {
    until(words, async || suite.broker.status(name).await["fault"].to_string().contains(words)).await;
}

#[tokio::test]
async fn a_page_is_sent_until_it_is_taken_and_no_redirect_is_followed() {
    for backend in backends() {
        let ((mut suite, _), mut hook) = (holding(backend, "", 10).await, Webhook::start().await);
        subscribe(&suite, "s", json!({"push": {"url": hook.url("/in?key=classified"), "max": 4}})).await;
        let first = hook.next().await;
        let (body, id) = (first.body.clone(), first.headers["webhook-id"].clone());
        assert_eq!(ids(&first.events()), range(0..4));
        first.answer(StatusCode::INTERNAL_SERVER_ERROR);

        let second = hook.next().await;
        await_fault(&suite, "s", "answers 500").await;
        second.answer(Redirect::temporary("/elsewhere"));
        let third = hook.next().await;
        await_fault(&suite, "s", "follows no redirect").await;
        assert_eq!(
            (third.path.as_str(), &third.body, &third.headers["webhook-id"]),
            ("/in?key=classified", &body, &id)
        );
        let shown = format!("{}{}", suite.broker.get("/v1/subscriptions").await, suite.log(Eromanga));
        assert!(!shown.contains("classified") && !shown.contains("whsec_"), "{shown}");
        assert_eq!(try_pull(&suite, "s").await.0, 409);
        third.answer(());

        let unanswered = hook.next().await;
        assert!(suite.broker.status("s").await["fault"].is_null());
        suite.restart(Eromanga).await;
        drop(unanswered);
        assert_eq!(ids(&hook.accept_through(has_id(9)).await), range(4..10));

        suite.broker.steer("s", "seek", json!({"to": 7})).await;
        assert_eq!(ids(&hook.accept_through(has_id(9)).await), range(7..10));
    }
}

#[tokio::test]
async fn dead_and_silent_webhooks_show_their_errors_and_hold_up_no_one() {
    for backend in backends() {
        let (suite, mut publisher) = holding(backend, "", 1).await;
        let (closed, silent, stuck, mut good) =
            (Port::reserve(), Webhook::start().await, Webhook::start().await, Webhook::start().await);
        subscribe(&suite, "dead", json!({"push": {"url": format!("http://{}", closed.address())}})).await;
        subscribe(&suite, "silent", json!({"push": {"url": silent.url("/")}, "ack_timeout": "100ms"})).await;
        subscribe(&suite, "stuck", json!({"push": {"url": stuck.url("/")}, "ack_timeout": "1h"})).await;
        subscribe(&suite, "good", json!({"push": {"url": good.url("/")}})).await;

        publisher.insert(2999).await;
        assert_eq!(ids(&good.accept_through(has_id(2999)).await), range(0..3000));
        await_fault(&suite, "dead", "cannot be reached").await;
        await_fault(&suite, "silent", "does not answer in time").await;
        assert_eq!(suite.broker.status("stuck").await["lag_events"], 3000);

        for name in ["dead", "stuck"] {
            subscribe(&suite, name, json!({"push": {"url": good.url("/")}})).await;
            assert_eq!(ids(&good.accept_through(has_id(2999)).await), range(0..3000));
        }
    }
}
