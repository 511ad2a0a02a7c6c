//! Subscribers that keep a copy of a table. Each event must begin with the row that the one before has left.

use std::time::Duration;

use integration::{Broker, Webhook};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::clients::{SharedRows, note};

const PAUSE: Duration = Duration::from_millis(50);

pub struct Mirror {
    name: &'static str,
    rows: SharedRows,
    next_offset: u64,
}

impl Mirror {
    /// `settings` name a topic and one table, which is still empty.
    pub async fn subscribe(broker: &Broker, name: &'static str, mut settings: Value, rows: &SharedRows) -> Self {
        (settings["from"], settings["ack_timeout"]) = ("earliest".into(), "2s".into());
        settings["ops"] = json!(["insert", "update", "delete"]);
        broker.subscribe(name, settings).await;
        Self { name, rows: rows.clone(), next_offset: 0 }
    }

    pub async fn pull(mut self, broker: Broker) {
        loop {
            let _is_tried_again = self.pull_page(&broker).await;
            sleep(PAUSE).await;
        }
    }

    pub async fn receive(mut self, mut webhook: Webhook) {
        loop {
            let delivery = webhook.next_without_deadline().await;
            delivery.events().iter().for_each(|event| self.take(event));
            delivery.answer(());
        }
    }

    async fn pull_page(&mut self, broker: &Broker) -> reqwest::Result<()> {
        let request = |method, verb| broker.request(method, &format!("/v1/subscriptions/{}/{verb}", self.name));
        let (pull, ack) = (request(Method::GET, "events?wait=1s"), request(Method::POST, "ack"));
        let page: Value = pull.send().await?.error_for_status()?.json().await?;
        if !page["ack"].is_null() {
            page["events"].as_array().expect("a page has events").iter().for_each(|event| self.take(event));
            ack.json(&json!({"ack": page["ack"]})).send().await?;
        }
        Ok(())
    }

    fn take(&mut self, event: &Value) {
        let offset = event["offset"].as_u64().expect("an event has an offset");
        if offset < self.next_offset {
            return;
        }
        self.next_offset = offset + 1;
        let id = event["key"]["id"].as_i64().unwrap_or_else(|| panic!("`{}` gets {event}", self.name));
        let [before, after] = ["before", "after"].map(|image| event[image]["n"].as_i64());
        let mut rows = self.rows.lock().expect("no holder panics");
        let held = match after {
            Some(n) => rows.insert(id, n),
            None => rows.remove(&id),
        };
        assert_eq!(held, before, "`{}` has missed or doubled an event before {event}", self.name);
        assert!(after.is_none_or(|n| event["after"]["note"] == note(n)), "`{}` gets a wrong row: {event}", self.name);
    }
}
