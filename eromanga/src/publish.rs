//! The broker's side of erosa's link.

use std::time::{Duration, Instant};

use cdc_change::Batch;
use cdc_link::{Frame, FromPublisher, Link, ToPublisher};
use cdc_program::Result;
use tokio::time::timeout;

use crate::{broker::Broker, retention, topic::Topic};

/// Bounds what one fsync covers, and so how long a reader waits for the first of it.
const GROUP_BYTES_MAX: usize = 8 << 20;
const HOLD_REPORTED_AFTER: Duration = Duration::from_millis(400);

type PublisherLink = Link<FromPublisher, ToPublisher>;

pub async fn serve(broker: &Broker, topic: &Topic, mut link: PublisherLink) {
    let state = topic.log.summary().state.clone();
    link.send(&ToPublisher::Opened { end: topic.log.end(), state });
    let outcome = take_batches(broker, topic, &mut link).await;
    *topic.hold.lock().expect("no holder panics") = None;
    if let Err(fault) = outcome {
        tracing::error!("topic `{}`: {fault}", topic.name);
        *topic.fault.lock().expect("no holder panics") = Some(fault.clone());
        link.close_with(&ToPublisher::Failed(fault)).await;
    }
}

/// While there is no room it reads nothing more, which holds the publisher back. False if that one goes away meanwhile.
async fn append(broker: &Broker, topic: &Topic, link: &PublisherLink, mut group: Vec<Batch>) -> Result<bool> {
    let waiting_since = Instant::now();
    while let Some((hold, pause)) = retention::append(broker, topic, &mut group).await? {
        // A reader that is only slower than the source makes many short holds.
        if waiting_since.elapsed() > HOLD_REPORTED_AFTER && topic.hold().as_ref() != Some(&hold) {
            tracing::warn!("holding erosa back: {}", hold.fault);
            link.send(&ToPublisher::Held(hold.fault.clone()));
            *topic.hold.lock().expect("no holder panics") = Some(hold);
        }
        if timeout(pause, link.broken()).await.is_ok() {
            return Ok(false);
        }
    }
    *topic.hold.lock().expect("no holder panics") = None;
    link.send(&ToPublisher::Durable(topic.log.end().offset));
    Ok(true)
}

/// Ends well when the publisher goes away.
async fn take_batches(broker: &Broker, topic: &Topic, link: &mut PublisherLink) -> Result<()> {
    let (mut snapshots, mut barrier) = (topic.snapshots.subscribe(), topic.barrier_asked.subscribe());
    snapshots.mark_changed();
    if *barrier.borrow() > topic.barrier_reached.borrow().0 {
        barrier.mark_changed();
    }
    loop {
        let mut frame = tokio::select! {
            _ = snapshots.changed() => {
                link.send(&ToPublisher::Snapshots(snapshots.borrow_and_update().values().cloned().collect()));
                continue;
            }
            _ = barrier.changed() => {
                link.send(&ToPublisher::Barrier(*barrier.borrow_and_update()));
                continue;
            }
            frame = link.receive() => frame.map(Some),
        };

        let group_bytes_max = GROUP_BYTES_MAX.min(topic.log.segment_bytes() as usize);
        let (mut group, mut group_bytes) = (Vec::new(), 0);
        while let Ok(Some(Frame::Batch(batch))) = frame {
            group_bytes += batch.bytes().len();
            group.push(batch);
            frame = if group_bytes < group_bytes_max { link.try_receive() } else { Ok(None) };
        }
        if !group.is_empty() && !append(broker, topic, link, group).await? {
            return Ok(());
        }
        match frame {
            Err(_) => return Ok(()),
            Ok(None | Some(Frame::Batch(_))) => {}
            Ok(Some(Frame::Message(FromPublisher::Reached(number)))) => {
                topic.barrier_reached.send_replace((number, topic.log.end().offset));
            }
            Ok(Some(Frame::Message(FromPublisher::Health(fault)))) => {
                *topic.fault.lock().expect("no holder panics") = fault;
            }
            Ok(Some(Frame::Message(FromPublisher::Setting(tables)))) => {
                *topic.tables.lock().expect("no holder panics") = Some(tables);
            }
            Ok(Some(Frame::Message(FromPublisher::SnapshotFinished(id)))) => {
                for subscription in broker.subscriptions() {
                    subscription.finish_snapshot(id).await?;
                }
            }
        }
    }
}
