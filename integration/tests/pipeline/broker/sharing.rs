//! Several consumers on one subscription.

use std::collections::BTreeSet;

use integration::{Flavor, Page, Program::Eromanga, Suite, inserts, until};
use serde_json::{Value, json};

use super::{await_capture, backends, capturing, holding, range, subscribe, try_ack, try_pull};
use crate::{ids, shop};

async fn pull(suite: &Suite, consumer: &str) -> Page {
    suite.broker.pull_with("s", &format!("consumer={consumer}")).await
}

/// Both consumers pull, and only then acknowledge.
async fn round(suite: &Suite) -> [Vec<Value>; 2] {
    let pages = [pull(suite, "a").await, pull(suite, "b").await];
    for page in &pages {
        suite.broker.ack("s", page).await;
    }
    pages.map(|page| page.events)
}

#[tokio::test]
async fn a_key_change_and_ddl_wait_for_what_is_before_them() {
    let server = shop(Flavor::preferred(), &[]).await;
    for backend in backends() {
        let suite = capturing(backend, "", &server).await;
        subscribe(&suite, "s", json!({"shared": true})).await;
        assert_eq!(try_pull(&suite, "s").await.0, 409);
        round(&suite).await;
        assert_eq!(suite.broker.status("s").await["consumers"], json!(["a", "b"]));
        let rows = inserts("shop.item", 40, "n, 0");
        server
            .sql(&format!(
                "{rows}; UPDATE shop.item SET id = id + 100; {rows}; TRUNCATE shop.item; {rows}; TRUNCATE shop.item"
            ))
            .await;
        await_capture(&suite).await;

        let (mut present, mut busy_consumers, mut truncations) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        while truncations.len() < 2 {
            let pages = round(&suite).await;
            let keys = |events: &[Value]| -> BTreeSet<_> {
                events
                    .iter()
                    .flat_map(|event| ["before", "after"].map(|row| event[row]["id"].as_u64()))
                    .flatten()
                    .collect()
            };
            assert!(keys(&pages[0]).is_disjoint(&keys(&pages[1])), "one key is with two consumers at once");
            for (consumer, event) in
                (0..).zip(&pages).flat_map(|(consumer, events)| events.iter().map(move |event| (consumer, event)))
            {
                if event["op"] == "ddl" {
                    assert_eq!(pages.concat().len(), 1, "DDL is out alone");
                    truncations.push(std::mem::take(&mut present).len());
                    continue;
                }
                assert!(event["before"]["id"].as_u64().is_none_or(|old| present.remove(&old)), "{event} is early");
                assert!(present.insert(event["after"]["id"].as_u64().unwrap()), "{event} is early");
                busy_consumers.insert(consumer);
            }
        }
        assert_eq!((truncations, busy_consumers.len()), (vec![80, 40], 2));
    }
}

#[tokio::test]
async fn a_dead_consumers_share_moves_on() {
    for backend in backends() {
        let (mut suite, _) = holding(backend, "", 100).await;
        subscribe(&suite, "s", json!({"shared": true, "ack_timeout": "1s"})).await;
        let lost = suite.broker.pull_with("s", "consumer=dead&max=10").await;
        assert_eq!(ids(&lost.events), range(0..10));

        let mut got = BTreeSet::new();
        until("the live consumer has every row", async || {
            let page = suite.broker.pull_with("s", "consumer=live&wait=5s").await;
            if try_ack(&suite, "s", &page.ack).await == 204 {
                assert_eq!(try_ack(&suite, "s", &page.ack).await, 204);
                got.extend(ids(&page.events));
            }
            got.len() == 100
        })
        .await;
        assert_eq!(try_ack(&suite, "s", &lost.ack).await, 409);
        suite.restart(Eromanga).await;
        assert_eq!(suite.broker.status("s").await["lag_events"], 0);
    }
}
