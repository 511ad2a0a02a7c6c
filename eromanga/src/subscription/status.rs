//! A subscription as an operator sees it.

use std::{sync::Arc, time::Duration};

use cdc_link::{Report, SubscriptionStatus};
use serde_json::{Value, json};

use super::{Definition, Destination, Subscription};
use crate::log::Place;

/// An otter that retries lets go of its link for less than this.
const BETWEEN_TRIES_MAX: Duration = Duration::from_secs(5);

impl Subscription {
    pub async fn status(&self) -> SubscriptionStatus {
        let (cursor, report, reported_at, mut fault) = {
            let progress = self.progress.borrow();
            (progress.ledger.acknowledged(), progress.report.clone(), progress.reported_at, progress.fault.clone())
        };
        let (stored, topic, log) = (self.stored(), self.topic.status(), &self.topic.log);
        let lag_events = topic.end.saturating_sub(cursor.offset);
        if !stored.definition.linked || self.is_sink() {
            fault = log.find(Place::Cursor(cursor)).await.err().or(fault);
        }
        let lag_seconds = self.topic.lag_seconds_at(cursor.offset).await;
        let is_between_tries =
            matches!(report, Some(Report::Retrying { .. })) && reported_at.elapsed() < BETWEEN_TRIES_MAX;
        SubscriptionStatus {
            name: self.name.clone(),
            acknowledged: cursor.offset,
            lag_events,
            lag_seconds,
            paused: stored.controls.paused,
            snapshotting: stored.snapshot_ahead(cursor.offset).is_some(),
            connected: is_between_tries || self.linking.try_lock().is_err() || Arc::strong_count(&self.readers) > 1,
            consumers: self.shares.consumers(),
            fault,
            report,
            settings: (!stored.definition.linked).then(|| settings(&stored.definition)),
            topic,
        }
    }
}

/// As a PUT gives them, but for secrets. A webhook's path and query often are one.
fn settings(definition: &Definition) -> Value {
    let push = definition.push.as_ref().map(|push| match &push.destination {
        Destination::Webhook { url, .. } => json!({"origin": crate::push::origin(url), "max": push.events_max}),
        Destination::Subjects { prefix } => json!({"subject": prefix, "max": push.events_max}),
    });
    let Definition { topic, tables, ops, columns, format, bigint_as_string, snapshot, shared, may_expire, .. } =
        definition;
    json!({
        "topic": topic, "tables": tables, "ops": ops, "columns": columns, "format": format, "snapshot": snapshot,
        "bigint_as_string": bigint_as_string, "shared": shared, "may_expire": may_expire, "push": push,
        "ack_timeout": humantime::format_duration(Duration::from_millis(definition.ack_timeout_ms)).to_string(),
    })
}
