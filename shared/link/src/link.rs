//! A two-way stream of batches and messages.
//!
//! A frame is its kind as one byte, its length as a little-endian `u32`, then its bytes. Each side sends an empty
//! frame when it has nothing to say, so a dead peer is noticed even if its connection stays open. No frame waits for
//! an answer to the one before, so distance costs no throughput.

use std::{io, sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use cdc_change::{BATCH_BYTES_MAX, Batch};
use cdc_program::{Fault, Result};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinHandle,
    time::timeout,
};
use zstd::bulk::{Compressor, Decompressor};

/// The value of the `Upgrade` header. Its number changes with the messages.
pub const PROTOCOL: &str = "cdc-link/3";
/// The broker's answer to an upgrade has this header if both sides are to compress what they send.
pub const COMPRESSION_HEADER: &str = "cdc-compression";

const PING: u8 = 0;
const MESSAGE: u8 = 1;
const BATCH: u8 = 2;
/// Set in the kind of a frame whose bytes are a zstd frame.
const COMPRESSED: u8 = 0x80;
/// A smaller frame fits one packet as it is. The upper bound limits what a small frame can inflate to.
const COMPRESSED_BYTES: std::ops::Range<usize> = 512..64 << 20;
const ZSTD_LEVEL: i32 = 1;
const PING_AFTER: Duration = Duration::from_secs(2);
const SILENCE_MAX: Duration = Duration::from_secs(15);
/// What may wait in each direction. A larger frame waits alone.
const QUEUE_BYTES_MAX: usize = 4 << 20;

pub enum Frame<M> {
    Message(M),
    Batch(Batch),
}

type Outgoing = (u8, Bytes, Option<OwnedSemaphorePermit>);
type Incoming<M> = io::Result<(Frame<M>, OwnedSemaphorePermit)>;

/// Sends batches while another task holds the link. They keep their order among its messages.
#[derive(Clone)]
pub struct BatchSender {
    outgoing: mpsc::UnboundedSender<Outgoing>,
    room: Arc<Semaphore>,
}

impl BatchSender {
    /// Waits for room in the queue.
    pub async fn send(&self, batch: &Batch) {
        let permit = reserve(self.room.clone(), batch.bytes().len()).await;
        let _ = self.outgoing.send((BATCH, batch.bytes().clone(), Some(permit)));
    }
}

pub struct Link<In, Out> {
    incoming: mpsc::UnboundedReceiver<Incoming<In>>,
    sender: BatchSender,
    reader: JoinHandle<()>,
    writer: JoinHandle<()>,
    sends: std::marker::PhantomData<fn(Out)>,
}

impl<In: DeserializeOwned + Send + 'static, Out: Serialize> Link<In, Out> {
    pub fn new(stream: impl AsyncRead + AsyncWrite + Send + 'static, compresses: bool) -> Self {
        let (read_half, write_half) = tokio::io::split(stream);
        let (received, incoming) = mpsc::unbounded_channel();
        let (outgoing, to_send) = mpsc::unbounded_channel();
        // A broken connection shows on the reading side.
        let writer = tokio::spawn(async move { drop(write_frames(write_half, to_send, compresses).await) });
        let stop_writer = writer.abort_handle();
        let reader = tokio::spawn(async move {
            let Err(error) = read_frames(read_half, &received).await;
            let _ = received.send(Err(error));
            // Frees a sender that waits on a frozen peer.
            stop_writer.abort();
        });
        let sender = BatchSender { outgoing, room: Arc::new(Semaphore::new(QUEUE_BYTES_MAX)) };
        Self { incoming, sender, reader, writer, sends: std::marker::PhantomData }
    }

    pub fn send(&self, message: &Out) {
        let json = serde_json::to_vec(message).expect("a message is plain data");
        let _ = self.sender.outgoing.send((MESSAGE, json.into(), None));
    }

    pub fn batch_sender(&self) -> BatchSender {
        self.sender.clone()
    }

    /// Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Result<Frame<In>> {
        unpack(self.incoming.recv().await.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into())))
    }

    /// A frame that has already arrived.
    pub fn try_receive(&mut self) -> Result<Option<Frame<In>>> {
        self.incoming.try_recv().ok().map(unpack).transpose()
    }

    /// Completes once the peer is gone, even if what it sent before has not been read.
    pub async fn broken(&self) {
        self.sender.outgoing.closed().await;
    }

    /// Sends a last message and gives the peer a moment to read it.
    pub async fn close_with(mut self, message: &Out) {
        self.send(message);
        self.sender.outgoing = mpsc::unbounded_channel().0;
        let _ = timeout(PING_AFTER, async { while self.receive().await.is_ok() {} }).await;
    }
}

impl<In, Out> Drop for Link<In, Out> {
    fn drop(&mut self) {
        self.reader.abort();
        self.writer.abort();
    }
}

fn unpack<M>(incoming: Incoming<M>) -> Result<Frame<M>> {
    let lost = |error| Fault::retry(format!("the link to the broker broke: {error}"), "check that eromanga runs");
    incoming.map(|(frame, _room)| frame).map_err(lost)
}

async fn reserve(room: Arc<Semaphore>, bytes: usize) -> OwnedSemaphorePermit {
    room.acquire_many_owned(bytes.min(QUEUE_BYTES_MAX) as u32).await.expect("it is never closed")
}

async fn read_frames<M: DeserializeOwned>(
    stream: impl AsyncRead + Unpin,
    received: &mpsc::UnboundedSender<Incoming<M>>,
) -> io::Result<std::convert::Infallible> {
    let mut stream = BufReader::new(stream);
    let room = Arc::new(Semaphore::new(QUEUE_BYTES_MAX));
    let mut decompressor = None;
    loop {
        let mut head = [0; 5];
        timeout(SILENCE_MAX, stream.read_exact(&mut head)).await??;
        let (kind, length) = (head[0], (&head[1..]).get_u32_le() as usize);
        if kind == PING {
            continue;
        }
        if length > BATCH_BYTES_MAX {
            return Err(io::Error::other("a frame is larger than any batch"));
        }
        let mut permit = reserve(room.clone(), length).await;
        // It grows as bytes arrive, so a false length allocates nothing large.
        let mut body = Vec::with_capacity(length.min(QUEUE_BYTES_MAX));
        while body.len() < length {
            let mut rest = (&mut stream).take((length - body.len()) as u64);
            if timeout(SILENCE_MAX, rest.read_buf(&mut body)).await?? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        if kind & COMPRESSED != 0 {
            let length = zstd::zstd_safe::get_frame_content_size(&body).ok().flatten().map(|length| length as usize);
            let length = length.filter(|length| COMPRESSED_BYTES.contains(length)).ok_or(io::ErrorKind::InvalidData)?;
            drop(permit);
            permit = reserve(room.clone(), length).await;
            body = decompressor.get_or_insert_with(Decompressor::default).decompress(&body, length)?;
        }
        let frame = match kind & !COMPRESSED {
            BATCH => Frame::Batch(Batch::check(body.into()).map_err(io::Error::other)?),
            _ => Frame::Message(serde_json::from_slice(&body)?),
        };
        let _ = received.send(Ok((frame, permit)));
    }
}

async fn write_frames(
    mut stream: impl AsyncWrite + Unpin,
    mut to_send: mpsc::UnboundedReceiver<Outgoing>,
    compresses: bool,
) -> io::Result<()> {
    let mut compressor = compresses.then(|| Compressor::new(ZSTD_LEVEL)).transpose()?;
    let ping = || Some((PING, Bytes::new(), None));
    while let Some((mut kind, mut body, _room)) = timeout(PING_AFTER, to_send.recv()).await.unwrap_or_else(|_| ping()) {
        if let Some(compressor) = compressor.as_mut().filter(|_| COMPRESSED_BYTES.contains(&body.len())) {
            (kind, body) = (kind | COMPRESSED, compressor.compress(&body)?.into());
        }
        let mut head = [kind; 5];
        head[1..].copy_from_slice(&(body.len() as u32).to_le_bytes());
        stream.write_all_buf(&mut Buf::chain(head.as_slice(), body)).await?;
        stream.flush().await?;
    }
    stream.shutdown().await
}
