//! The broker's side of otter's link: whole batches one way, progress the other.

use std::pin::pin;

use cdc_change::Cursor;
use cdc_link::{Frame, FromConsumer, Link, ToConsumer};
use cdc_program::Result;
use futures_util::future::Either;

use crate::{
    log::{Place, Reader},
    subscription::Subscription,
};

type ConsumerLink = Link<FromConsumer, ToConsumer>;

pub async fn serve(subscription: &Subscription, mut link: ConsumerLink) {
    let mut controls = subscription.controls.subscribe();
    link.send(&ToConsumer::Opened(controls.borrow_and_update().clone()));
    let outcome = tokio::select! {
        biased;
        _ = controls.changed() => Err(cdc_link::controls_changed()),
        outcome = exchange(subscription, &mut link) => outcome,
    };
    if let Err(fault) = outcome {
        link.close_with(&ToConsumer::Failed(fault)).await;
    }
}

/// Ends well when the consumer goes away.
async fn exchange(subscription: &Subscription, link: &mut ConsumerLink) -> Result<()> {
    let log = &subscription.topic.log;
    let mut sending = pin!(Either::Left(std::future::pending()));
    loop {
        let frame = tokio::select! {
            fault = &mut sending => return Err(fault),
            frame = link.receive() => frame,
        };
        match frame {
            Ok(Frame::Message(FromConsumer::Start(from))) => {
                let from: Cursor = log.find(from.map_or(Place::Latest, Place::Cursor)).await?;
                link.send(&ToConsumer::Started(from));
                let (mut reader, sender) = (Reader::new(log, from), link.batch_sender());
                sending.set(Either::Right(async move {
                    loop {
                        match reader.next().await {
                            Ok(batch) => sender.send(&batch).await,
                            Err(fault) => return fault,
                        }
                    }
                }));
            }
            Ok(Frame::Message(FromConsumer::Snapshot(request))) => subscription.request_snapshot(request)?,
            Ok(Frame::Message(FromConsumer::Progress(cursor, report))) => subscription.note_progress(cursor, report)?,
            // No batch is ever deleted.
            Ok(Frame::Message(FromConsumer::Hold(_))) => {}
            Ok(Frame::Batch(_)) | Err(_) => return Ok(()),
        }
    }
}
