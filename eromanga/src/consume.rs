//! The broker's side of otter's link: whole batches one way, progress the other.

use std::{pin::pin, sync::Arc};

use cdc_link::{BatchSender, Frame, FromConsumer, Link, ToConsumer};
use cdc_program::{Fault, Result};
use futures_util::future::Either;

use crate::{
    log::{Place, Reader},
    subscription::Subscription,
};

type ConsumerLink = Link<FromConsumer, ToConsumer>;

pub async fn serve(subscription: &Arc<Subscription>, mut link: ConsumerLink) {
    let controls = subscription.stored().controls.clone();
    link.send(&ToConsumer::Opened(controls.clone()));
    let outcome = tokio::select! {
        biased;
        () = subscription.until(|stored| stored.controls != controls) => Err(cdc_link::controls_changed()),
        outcome = exchange(subscription, &mut link) => outcome,
    };
    if let Err(fault) = outcome {
        link.close_with(&ToConsumer::Failed(fault)).await;
    }
}

pub async fn send_batches(mut reader: Reader, sender: BatchSender) -> Fault {
    loop {
        match reader.next().await {
            Ok(batch) => sender.send(&batch).await,
            Err(fault) => return fault,
        }
    }
}

/// Ends well when the consumer goes away.
async fn exchange(subscription: &Arc<Subscription>, link: &mut ConsumerLink) -> Result<()> {
    let log = &subscription.topic.log;
    let mut sending = pin!(Either::Left(std::future::pending()));
    loop {
        let frame = tokio::select! {
            fault = &mut sending => return Err(fault),
            frame = link.receive() => frame,
        };
        match frame {
            Ok(Frame::Message(start @ (FromConsumer::Start(_) | FromConsumer::StartAtEarliest))) => {
                let place = match start {
                    FromConsumer::Start(from) => from.map_or(Place::Latest, Place::Cursor),
                    _ => Place::Earliest,
                };
                let from = subscription.start_link(place).await?;
                link.send(&ToConsumer::Started(from));
                sending.set(Either::Right(send_batches(Reader::new(log, from), link.batch_sender())));
            }
            Ok(Frame::Message(FromConsumer::Snapshot(request))) => subscription.request_snapshot(request).await?,
            Ok(Frame::Message(FromConsumer::Progress(cursor, report))) => subscription.note_progress(cursor, report),
            Ok(Frame::Message(FromConsumer::Hold(cursor))) => subscription.hold(cursor).await?,
            Ok(Frame::Batch(_)) | Err(_) => return Ok(()),
        }
    }
}
