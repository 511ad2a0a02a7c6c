//! The broker's side of erosa's link.

use cdc_link::{Frame, FromPublisher, Link, ToPublisher};
use cdc_program::Result;
use tokio::task::block_in_place;

use crate::{broker::Broker, log::Appender, topic::Topic};

/// Bounds what one fsync covers, and so how long a reader waits for the first of it.
const GROUP_BYTES_MAX: usize = 8 << 20;

type PublisherLink = Link<FromPublisher, ToPublisher>;

pub async fn serve(broker: &Broker, topic: &Topic, appender: &mut Appender, mut link: PublisherLink) {
    link.send(&ToPublisher::Opened { end: appender.end(), state: appender.state().clone() });
    if let Err(fault) = take_batches(broker, topic, appender, &mut link).await {
        tracing::error!("topic `{}`: {fault}", topic.name);
        *topic.fault.lock().expect("no holder panics") = Some(fault.clone());
        link.close_with(&ToPublisher::Failed(fault)).await;
    }
}

/// Ends well when the publisher goes away.
async fn take_batches(broker: &Broker, topic: &Topic, appender: &mut Appender, link: &mut PublisherLink) -> Result<()> {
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

        let (mut group, mut group_bytes) = (Vec::new(), 0);
        while let Ok(Some(Frame::Batch(batch))) = frame {
            group_bytes += batch.bytes().len();
            group.push(batch);
            frame = if group_bytes < GROUP_BYTES_MAX { link.try_receive() } else { Ok(None) };
        }
        if !group.is_empty() {
            link.send(&ToPublisher::Durable(block_in_place(|| appender.append(group))?.offset));
        }
        match frame {
            Err(_) => return Ok(()),
            Ok(None | Some(Frame::Batch(_))) => {}
            Ok(Some(Frame::Message(FromPublisher::Reached(number)))) => {
                topic.barrier_reached.send_replace((number, appender.end().offset));
            }
            Ok(Some(Frame::Message(FromPublisher::Health(fault)))) => {
                *topic.fault.lock().expect("no holder panics") = fault;
            }
            Ok(Some(Frame::Message(FromPublisher::Setting(tables)))) => {
                *topic.tables.lock().expect("no holder panics") = Some(tables);
            }
            Ok(Some(Frame::Message(FromPublisher::SnapshotFinished(id)))) => {
                broker.subscriptions().iter().try_for_each(|subscription| subscription.finish_snapshot(id))?;
            }
        }
    }
}
