//! A connection from a standby to the owner, through NATS. So the processes need no addresses for each other.
//!
//! NATS may drop a message and has no flow control. So each message says how many bytes its sender has sent before it,
//! and how many it has passed on. A gap or a silence closes the connection, as any network's fault would.

use std::{sync::Arc, time::Duration};

use async_nats::{Client, Subscriber};
use bytes::{Buf, BufMut, Bytes};
use cdc_program::{Fault, Result};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{Mutex, mpsc, watch},
    time::{sleep, timeout},
};

use super::{ANSWER_WITHIN, SILENCE_MAX, unreachable};
use crate::{
    door::{Door, Seat, Service, Socket},
    term::Term,
};

const WINDOW_BYTES: u64 = 1 << 20;
const READ_BYTES: (usize, usize) = (4 << 10, 128 << 10);
const HEAD_BYTES: usize = 18;
const PING_EVERY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Knock {
    service: Service,
    to_standby: String,
    to_owner: String,
}

/// The way to the owner.
#[derive(Clone)]
pub struct Relay {
    pub client: Client,
    pub door_subject: String,
}

pub struct Tunnel {
    client: Client,
    inbox: Subscriber,
    peer: String,
}

impl Relay {
    pub async fn connect(&self, service: Service) -> Result<Tunnel> {
        let knock = Knock { service, to_standby: self.client.new_inbox(), to_owner: self.client.new_inbox() };
        let connect = async {
            let inbox = self.client.subscribe(knock.to_standby.clone()).await.map_err(unreachable)?;
            let payload = serde_json::to_vec(&knock).expect("it is plain data");
            self.client.request(self.door_subject.clone(), payload.into()).await.map_err(unreachable).map(|_| inbox)
        };
        let gone =
            || Fault::retry("the eromanga that owns the logs does not answer", "try again once another has taken over");
        let inbox = timeout(ANSWER_WITHIN * 2, connect).await.ok().and_then(Result::ok).ok_or_else(gone)?;
        Ok(Tunnel { client: self.client.clone(), inbox, peer: knock.to_owner })
    }
}

/// The owner's end of every tunnel.
pub async fn accept(client: Client, mut knocks: Subscriber, door: Arc<Door>, term: Term) {
    while let Some(message) = knocks.next().await {
        let (Ok(knock), Some(reply)) = (serde_json::from_slice::<Knock>(&message.payload), message.reply) else {
            continue;
        };
        let Ok(inbox) = client.subscribe(knock.to_owner).await else { continue };
        let (ours, theirs) = tokio::io::duplex(READ_BYTES.1);
        let seat = door.admit(knock.service, None, std::future::ready(Some(Box::new(theirs) as Box<dyn Socket>)));
        term.spawn(Tunnel { client: client.clone(), inbox, peer: knock.to_standby }.splice(ours, seat));
        let _else_it_falls_silent = client.publish(reply, Bytes::new()).await;
    }
}

impl Tunnel {
    /// Passes bytes both ways until either side closes. The standby keeps its seat once the owner has kept its own.
    pub async fn splice(self, socket: impl Socket, seat: Option<Arc<Seat>>) {
        let (Self { client, mut inbox, peer }, (mut from_socket, mut to_socket)) = (self, tokio::io::split(socket));
        // The bytes sent, and the bytes passed on.
        let counts = Mutex::new((0, 0));
        let send = async |bytes: &[u8], passed: u64, is_last: bool| {
            let (mut counts, mut message) = (counts.lock().await, Vec::with_capacity(HEAD_BYTES + bytes.len()));
            counts.1 = passed.max(counts.1);
            message.put_u64_le(counts.0);
            message.put_u64_le(counts.1);
            message.put_u8(is_last.into());
            message.put_u8(seat.as_ref().is_some_and(|seat| seat.is_kept()).into());
            message.put_slice(bytes);
            client.publish(peer.clone(), message.into()).await.ok()?;
            counts.0 += bytes.len() as u64;
            Some(counts.0)
        };
        let (peer_passed, (arrived, mut to_write)) =
            (watch::Sender::new(0), mpsc::unbounded_channel::<Option<Bytes>>());

        let read = async {
            let (mut buffer, most) = (vec![0; READ_BYTES.0], READ_BYTES.1.min(client.max_payload() - HEAD_BYTES));
            while let Ok(length @ 1..) = from_socket.read(&mut buffer).await {
                let sent = send(&buffer[..length], 0, false).await?;
                buffer.resize(buffer.len().max(length * 2).min(most), 0);
                peer_passed.subscribe().wait_for(|passed| sent < passed + WINDOW_BYTES).await.ok()?;
            }
            Some(())
        };
        let receive = async {
            let mut received = 0;
            loop {
                let mut bytes = timeout(SILENCE_MAX, inbox.next()).await.ok()??.payload;
                (bytes.len() >= HEAD_BYTES && bytes.get_u64_le() == received).then_some(())?;
                peer_passed.send_replace(bytes.get_u64_le());
                let (is_last, is_kept) = (bytes.get_u8() != 0, bytes.get_u8() != 0);
                seat.iter().filter(|_| is_kept).for_each(|seat| seat.keep());
                if is_last {
                    arrived.send(None).ok()?;
                    // The peer takes no more, and what came before is still being written.
                    return std::future::pending::<Option<()>>().await;
                }
                received += bytes.len() as u64;
                if !bytes.is_empty() {
                    arrived.send(Some(bytes)).ok()?;
                }
            }
        };
        let write = async {
            let (mut passed, mut reported) = (0, 0);
            while let Some(Some(bytes)) = to_write.recv().await {
                if to_socket.write_all(&bytes).await.and(to_socket.flush().await).is_err() {
                    // Its last answer is still to be read.
                    sleep(PING_EVERY).await;
                    return None;
                }
                passed += bytes.len() as u64;
                if passed >= reported + WINDOW_BYTES / 4 {
                    reported = send(&[], passed, false).await.map(|_| passed)?;
                }
            }
            to_socket.shutdown().await.ok()
        };
        let ping = async {
            while send(&[], 0, false).await.is_some() {
                sleep(PING_EVERY).await;
            }
        };
        tokio::select! {
            _ = read => {}
            _ = receive => {}
            _ = write => {}
            () = async { sleep(PING_EVERY).await; ping.await } => {}
        }
        let _else_it_hears_silence = timeout(PING_EVERY, send(&[], 0, true)).await;
    }
}
