//! Deleting old segments, and holding erosa back when that is not enough.
//!
//! No segment is deleted that a subscription still needs, unless that one may expire. Cursors are synced before the
//! deletion, so none falls back into the gap after a crash, and no cursor is moved back while it is under way.
//!
//! A reader cannot acknowledge the whole of a transaction before its end. So the size limit yields to a transaction
//! that the readers are waiting in, or both sides would wait for ever.

use std::{sync::Arc, time::Duration};

use bytesize::ByteSize;
use cdc_change::Batch;
use cdc_program::{Fault, Result, now_us};

use crate::{
    backend::{Durability, RESERVE_BYTES, WriteError},
    broker::Broker,
    subscription::Need,
    topic::{Hold, Topic},
};

const SWEEP_EVERY: Duration = Duration::from_millis(500);
const MEASURE_ROOM_EVERY: Duration = Duration::from_mins(1);
const ROOM_KEY: &str = "room/1";
const SPARE_BYTES: u64 = 8 << 30;
const RETRY_AT_LIMIT: Duration = Duration::from_millis(20);
const RETRY_WHEN_FULL: Duration = Duration::from_millis(500);
/// A topic has about this many segments at its size limit, and at its age limit.
pub const SEGMENTS_PER_LIMIT: u64 = 8;

/// Deletes by age and size for as long as the broker runs.
pub async fn sweep(broker: Arc<Broker>) {
    let age_us = i64::try_from(broker.settings().retention_age.as_micros()).unwrap_or(i64::MAX);
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        for topic in broker.topics.values() {
            // A topic that was deleted or taken over ends the term now, and not at its next write.
            if topic.log.confirm().await.is_err() {
                return;
            }
            let is_old = now_us() - topic.log.summary().last_segment().begun_us > age_us / SEGMENTS_PER_LIMIT as i64;
            let closed = if is_old { topic.log.close_segment().await.map_err(Fault::from) } else { Ok(()) };
            if let Err(fault) = trim(&broker, topic, now_us() - age_us, false).await.and(closed) {
                tracing::warn!("topic `{}`: {fault}", topic.name);
            }
        }
    }
}

/// Learns how much the topics may take together, of a back end that must not be filled.
pub async fn measure_room(broker: &Broker) -> Result<()> {
    let wanted = broker.settings().retention_size.saturating_mul(2 * broker.topics.len() as u64);
    let (used, records) = (used_bytes(broker), &broker.roster.records);
    if let Some(free) = broker.storage.backend.free_bytes(wanted.saturating_add(SPARE_BYTES)).await? {
        // The rest is for checkpoints, the records, and the back end's own needs.
        let room = ((used + free) / 4 * 3).saturating_sub(RESERVE_BYTES as u64);
        records.swap(ROOM_KEY.to_owned(), records.get(ROOM_KEY)?, Some(&room)).await?;
    }
    Ok(())
}

pub async fn keep_measuring_room(broker: Arc<Broker>) {
    loop {
        tokio::time::sleep(MEASURE_ROOM_EVERY).await;
        if broker.topics.values().any(|topic| topic.hold().is_some())
            || room(&broker).is_none_or(|room| used_bytes(&broker) > room / 2)
        {
            let _only_an_ended_term_fails = measure_room(&broker).await;
        }
    }
}

pub fn room(broker: &Broker) -> Option<u64> {
    broker.roster.records.get(ROOM_KEY).ok().flatten()
}

fn used_bytes(broker: &Broker) -> u64 {
    broker.topics.values().map(|topic| topic.log.summary().bytes()).sum()
}

async fn append_if_room(broker: &Broker, topic: &Topic, batches: &mut Vec<Batch>) -> Result<(), WriteError> {
    let needed = || used_bytes(broker) + batches.iter().map(|batch| batch.bytes().len() as u64).sum::<u64>();
    if let Some(room) = room(broker).filter(|room| needed() > *room) {
        let error = format!("the topics have reached the {} that JetStream can spare", ByteSize(room).display().si());
        return Err(WriteError::Full(Fault::retry(error, "raise `max_file_store` on the NATS servers")));
    }
    topic.log.append(batches, Durability::Synced).await
}

/// Appends all of `batches`, or returns what holds them back and how long to wait before the next try.
pub async fn append(broker: &Broker, topic: &Topic, batches: &mut Vec<Batch>) -> Result<Option<(Hold, Duration)>> {
    let limit = broker.settings().retention_size;
    let is_over_limit = || topic.log.summary().bytes() > limit;
    if is_over_limit() {
        trim(broker, topic, i64::MIN, false).await?;
        if let Some(name) = blame_for_size(broker, topic).filter(|_| is_over_limit()) {
            let error =
                format!("topic `{}` has reached `retention_size`, {}", topic.name, ByteSize(limit).display().si());
            return Ok(Some((hold(Fault::retry(error, "raise that limit"), Some(name)), RETRY_AT_LIMIT)));
        }
    }
    loop {
        match append_if_room(broker, topic, batches).await {
            Ok(()) => return Ok(None),
            Err(WriteError::Other(fault)) => return Err(fault),
            Err(WriteError::Full(_)) if make_room(broker).await? => {}
            Err(WriteError::Full(fault)) => return Ok(Some((hold(fault, blame_for_room(broker)), RETRY_WHEN_FULL))),
        }
    }
}

fn hold(cause: Fault, subscription: Option<String>) -> Hold {
    let fault = match &subscription {
        None => cause,
        Some(name) => Fault::retry(
            format!("{}, and subscription `{name}` has not acknowledged the oldest events", cause.error),
            format!("let `{name}` catch up, or run `eromanga subscription delete {name}`, or {}", cause.fix),
        ),
    };
    Hold { subscription, fault }
}

fn needs(broker: &Broker, topic: &Topic) -> Vec<(String, Need)> {
    let (start, subscriptions) = (topic.log.summary().start().offset, broker.subscriptions());
    let of_topic = subscriptions.iter().filter(|subscription| subscription.topic.name == topic.name);
    let binding = of_topic.filter(|_| !broker.settings().expire_unacknowledged);
    binding.filter_map(|subscription| Some((subscription.name.clone(), subscription.need(start)?))).collect()
}

/// Of the subscriptions that keep the oldest segment and could let go of it, the one that is furthest behind.
fn blame_for_size(broker: &Broker, topic: &Topic) -> Option<String> {
    let (needs, summary) = (needs(broker, topic), topic.log.summary());
    let second = summary.segments.get(1)?.start.offset;
    let can_go_on = |need: &Need| summary.open_transaction.is_none_or(|begin| need.acknowledged < begin);
    let blamed = needs.into_iter().filter(|(_, need)| need.from < second && can_go_on(need));
    blamed.min_by_key(|(_, need)| need.from).map(|(name, _)| name)
}

/// The subscription that keeps the most bytes, in any topic.
fn blame_for_room(broker: &Broker) -> Option<String> {
    let kept = broker.topics.values().filter_map(|topic| {
        let (name, need) = needs(broker, topic).into_iter().min_by_key(|(_, need)| need.from)?;
        let summary = topic.log.summary();
        (need.from < summary.end.offset).then(|| (summary.bytes(), name))
    });
    kept.max().map(|(_, name)| name)
}

/// Deletes the oldest segment that no one needs from each topic, however young. False if there is none.
async fn make_room(broker: &Broker) -> Result<bool> {
    let mut has_deleted = false;
    for topic in broker.topics.values() {
        let is_one_segment = topic.log.summary().segments.len() == 1;
        // If even the reserve has no room for one of these, the hold says so.
        let _ = topic.log.clear_debris().await;
        if is_one_segment && needs(broker, topic).iter().all(|(_, need)| need.from >= topic.log.end().offset) {
            let _ = topic.log.close_segment().await;
        }
        has_deleted |= trim(broker, topic, i64::MIN, true).await?;
    }
    Ok(has_deleted)
}

/// Deletes what no one needs and is over the size limit, or was closed before `oldest_us`. True if there was any.
async fn trim(broker: &Broker, topic: &Topic, oldest_us: i64, needs_room: bool) -> Result<bool> {
    let new_start = || {
        let needed = needs(broker, topic).iter().map(|(_, need)| need.from).min().unwrap_or(u64::MAX);
        let summary = topic.log.summary();
        let (mut bytes, mut new_start) = (summary.bytes(), None);
        for (segment, next) in summary.segments.iter().zip(summary.segments.iter().skip(1)) {
            let is_due = bytes > broker.settings().retention_size || next.begun_us < oldest_us;
            if next.start.offset > needed || !(is_due || (needs_room && new_start.is_none())) {
                break;
            }
            (bytes, new_start) = (bytes - segment.bytes, Some(next.start.offset));
        }
        new_start
    };
    if new_start().is_none() {
        return Ok(false);
    }
    let _editing = broker.roster.editing.lock().await;
    let Some(offset) = new_start() else { return Ok(false) };
    // With no room at all, deleting must come first. At worst a crash then makes a reader's place expire.
    if let Err(WriteError::Other(fault)) = broker.roster.records.flush(Durability::Synced).await {
        return Err(fault);
    }
    topic.log.trim(offset).await.map(|()| true)
}
