//! Logs in NATS JetStream, one stream each.
//!
//! Every message names the sequence that it must get, and the next is sent only once it has. So a retry cannot
//! repeat one and two writers cannot interleave. Opening a log reads it to its end and then appends a fence: if that
//! lands, nothing came between, and every later append of the writer before fails. A writer that fails, or does not
//! learn the outcome of a write, ends its [`Term`], and whoever comes next reads what is really there.
//!
//! JetStream acknowledges without an fsync, so a log is as durable as the majority of its replicas is alive.

mod parcels;
mod stream;

use std::sync::{Arc, atomic::Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use cdc_change::Batch;
use cdc_program::Result;
use parcels::{BATCHES, CHECKPOINT, FENCE, Parcels, Part, Walk};
use serde_json::json;
use stream::{State, Stream};

use super::{Backend, Durability, Hint, LogName, Opened, RESERVE_BYTES, ReadLog, Wanted, WriteError, WriteLog};
use crate::{log::Summary, term::Term};

const PART_BYTES_MAX: usize = 512 << 10;
/// The last tokens of subjects. Only a checkpoint's last message has the second, so the newest whole one is found.
const DATA_SUBJECT: &str = "data";
const CHECKPOINT_SUBJECT: &str = "checkpoint";

pub struct JetStream {
    prefix: String,
    replicas: u8,
    reserve: Stream,
}

/// Leaves room for headers, and for base64 in the API's answers.
fn part_bytes(stream: &Stream) -> usize {
    PART_BYTES_MAX.min(stream.client.max_payload() * 2 / 3)
}

impl JetStream {
    pub async fn new(client: &async_nats::Client, config: &cdc_config::Broker, term: &Term) -> Result<Self> {
        let replicas = config.nats_replicas.unwrap_or(if client.server_info().cluster.is_some() { 3 } else { 1 });
        let prefix = config.nats_prefix.replace('.', "~");
        let reserve = Stream { client: client.clone(), name: format!("{prefix}_reserve"), term: term.clone() };
        let backend = Self { prefix, replicas, reserve };
        backend.find_or_create(&backend.reserve).await?;
        Ok(backend)
    }

    async fn find_or_create(&self, stream: &Stream) -> Result<State> {
        if let Some(state) = stream.state().await? {
            return Ok(state);
        }
        stream.create(self.replicas).await?;
        stream.state().await?.ok_or_else(|| stream.lost("it was deleted"))
    }
}

#[async_trait]
impl Backend for JetStream {
    fn segment_bytes_max(&self) -> u64 {
        16 << 20
    }

    async fn open(&self, name: LogName<'_>) -> Result<Opened> {
        let name = match name {
            LogName::Topic(topic) => format!("{}_topic_{}", self.prefix, topic.replace('.', "~")),
            LogName::Records => format!("{}_records", self.prefix),
        };
        let stream = Stream { name, ..self.reserve.clone() };
        let state = self.find_or_create(&stream).await?;
        let first = if state.messages == 0 { state.last_seq + 1 } else { state.first_seq };
        let parcels = Arc::new(Parcels { stream, first: first.into(), last: state.last_seq.into() });
        let mut writer = Writer { parcels: parcels.clone(), cut_short: None, checkpoint: None };
        let summary = if state.messages == 0 {
            let summary = Summary::new();
            writer.begin_segment(0, summary.encode()).await?;
            summary
        } else {
            // A writer that is still at work can make a sound stream look damaged.
            let summary = recover(&parcels).await;
            writer.confirm().await?;
            let summary = summary?;
            writer.write(FENCE, summary.end.offset, fastrand::u128(..).to_le_bytes().to_vec().into()).await?;
            summary
        };
        Ok(Opened { summary, reader: Box::new(parcels), writer: Box::new(writer) })
    }

    /// A clustered server that is full stops voting, and then nothing can be deleted. NATS tells a client its room only
    /// by whether it takes a stream of some size.
    async fn free_bytes(&self, most: u64) -> Result<Option<u64>> {
        if self.reserve.client.server_info().cluster.is_none() {
            return Ok(None);
        }
        let probe = Stream { name: format!("{}_probe", self.prefix), ..self.reserve.clone() };
        let sizes = std::iter::successors(Some(most), |bytes| Some(bytes / 4 * 3));
        for bytes in sizes.take_while(|bytes| *bytes > RESERVE_BYTES as u64) {
            if probe.would_fit(self.replicas, bytes).await? {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    async fn fill_reserve(&self) -> Result<(), WriteError> {
        let filler = Bytes::from(vec![0; part_bytes(&self.reserve)]);
        for _ in 0..RESERVE_BYTES / filler.len() {
            self.reserve.publish(DATA_SUBJECT, filler.clone(), None).await?;
        }
        Ok(())
    }

    async fn empty_reserve(&self) -> Result<()> {
        self.reserve.purge(None).await
    }
}

/// Reads the newest checkpoint, and folds the batches after it.
async fn recover(parcels: &Parcels) -> Result<Summary> {
    let (stream, first) = (&parcels.stream, parcels.first.load(Ordering::Acquire));
    let lacking = || parcels.damaged(first, "it has no checkpoint");
    let (sequence, message) =
        stream.get(json!({"last_by_subj": stream.subject(CHECKPOINT_SUBJECT)})).await?.ok_or_else(lacking)?;
    let number = Part::decode(message).map_err(|damage| parcels.damaged(sequence, damage))?.number;
    let (mut walk, mut summary) = (Walk { sequence: sequence.saturating_sub(number.into()), at_once: 1 }, None);
    while walk.sequence <= parcels.last() {
        for (kind, parcel) in parcels.next(&mut walk).await? {
            match (kind, &mut summary) {
                (CHECKPOINT, _) => summary = Some(Summary::decode(&parcel).map_err(|fault| fault.about(&stream.name))?),
                (BATCHES, Some(summary)) => parcels::batches(parcel)
                    .and_then(|batches| batches.iter().try_for_each(|batch| summary.take_in(batch)))
                    .map_err(|damage| parcels.damaged(walk.sequence, damage))?,
                _ => {}
            }
        }
    }
    let mut summary = summary.ok_or_else(lacking)?;
    summary.forget_before(parcels.part(first).await?.offset);
    Ok(summary)
}

#[async_trait]
impl ReadLog for Arc<Parcels> {
    async fn read(&self, wanted: Wanted, hint: Option<Hint>) -> Result<(Vec<Batch>, Option<Hint>)> {
        let mut walk = match hint.filter(|(sequence, _)| *sequence >= self.first.load(Ordering::Acquire)) {
            Some((sequence, at_once)) => Walk { sequence, at_once },
            None => {
                let (sequence, number) = self.search(wanted.offset).await?;
                Walk { sequence: sequence.saturating_sub(number.into()), at_once: 1 }
            }
        };
        let mut batches = Vec::new();
        while batches.is_empty() && walk.sequence <= self.last() {
            for (_, parcel) in self.next(&mut walk).await?.into_iter().filter(|(kind, _)| *kind == BATCHES) {
                match parcels::batches(parcel) {
                    Ok(more) => {
                        batches.extend(more.into_iter().filter(|batch| batch.header().end().offset > wanted.offset))
                    }
                    // Whatever precedes damage is served first.
                    Err(_) if !batches.is_empty() => return Ok((until(batches, wanted.end), None)),
                    Err(damage) => return Err(self.damaged(walk.sequence - 1, damage)),
                }
            }
        }
        if batches.first().is_none_or(|first| first.header().start.offset > wanted.offset) {
            return Err(self.damaged(walk.sequence - 1, format_args!("offset {} is missing", wanted.offset)));
        }
        let takes_all = batches.iter().all(|batch| batch.header().start.offset < wanted.end);
        Ok((until(batches, wanted.end), takes_all.then_some((walk.sequence, walk.at_once))))
    }
}

fn until(mut batches: Vec<Batch>, end: u64) -> Vec<Batch> {
    batches.retain(|batch| batch.header().start.offset < end);
    batches
}

struct Writer {
    parcels: Arc<Parcels>,
    /// The parcel that the stream ends in, and how many of its parts are there. To begin it again on a full stream
    /// would use up whatever room is made.
    cut_short: Option<(Bytes, u32)>,
    /// The offset and the first sequence of the last checkpoint that it wrote.
    checkpoint: Option<(u64, u64)>,
}

impl Writer {
    /// Returns the parcel's first sequence.
    async fn write(&mut self, kind: u8, offset: u64, parcel: Bytes) -> Result<u64, WriteError> {
        let (parcels, part_bytes) = (&self.parcels, part_bytes(&self.parcels.stream));
        let count = parcel.len().div_ceil(part_bytes) as u32;
        let written = self.cut_short.as_ref().filter(|(begun, _)| *begun == parcel).map_or(0, |(_, written)| *written);
        for (number, bytes) in (0..count).zip(parcel.chunks(part_bytes)).skip(written as usize) {
            let (sequence, is_last) = (parcels.last() + 1, number + 1 == count);
            let subject = if kind == CHECKPOINT && is_last { CHECKPOINT_SUBJECT } else { DATA_SUBJECT };
            let message = Part { kind, sequence, offset, number, count, bytes: parcel.slice_ref(bytes) }.encode();
            parcels.stream.publish(subject, message, Some(sequence)).await?;
            parcels.last.store(sequence, Ordering::Release);
            self.cut_short = (!is_last).then(|| (parcel.clone(), number + 1));
        }
        Ok(parcels.last() + 1 - u64::from(count))
    }
}

#[async_trait]
impl WriteLog for Writer {
    /// Takes the batches that fit one message, or one batch.
    async fn append(&mut self, batches: &[Batch], _: Durability) -> Result<usize, WriteError> {
        let mut room = Some(part_bytes(&self.parcels.stream));
        let fits = |batch: &&Batch| {
            room = room.and_then(|room| room.checked_sub(batch.bytes().len()));
            room.is_some()
        };
        let taken: Vec<_> = batches.iter().take_while(fits).map(|batch| &batch.bytes()[..]).collect();
        let parcel = if taken.len() > 1 { taken.concat().into() } else { batches[0].bytes().clone() };
        self.write(BATCHES, batches[0].header().start.offset, parcel).await.map(|_| taken.len().max(1))
    }

    async fn begin_segment(&mut self, offset: u64, checkpoint: Vec<u8>) -> Result<(), WriteError> {
        self.checkpoint = Some((offset, self.write(CHECKPOINT, offset, checkpoint.into()).await?));
        Ok(())
    }

    async fn trim(&mut self, offset: u64) -> Result<()> {
        let kept = match self.checkpoint {
            Some((checkpoint_offset, sequence)) if checkpoint_offset == offset => sequence,
            _ => self.parcels.search(offset - 1).await?.0 + 1,
        };
        // No sequence guards a purge, and a later owner may have promised these batches to a reader.
        self.confirm().await?;
        self.parcels.first.store(kept, Ordering::Release);
        self.parcels.stream.purge(Some(kept)).await
    }

    async fn confirm(&mut self) -> Result<()> {
        match self.parcels.stream.state().await? {
            Some(state) if state.last_seq == self.parcels.last() && state.messages > 0 => Ok(()),
            Some(_) => Err(self.parcels.stream.lost("another eromanga has taken it over, or NATS lost its end")),
            None => Err(self.parcels.stream.lost("it was deleted")),
        }
    }
}
