//! A stream's messages, read as parcels.
//!
//! A parcel is some whole batches, a checkpoint or a fence. It takes one message, or several in a row if it is large.
//! One that a crash cut short is passed over.
//!
//! | bytes of a message | little-endian |
//! | --- | --- |
//! | 0, 1 | format version, the parcel's kind |
//! | 2..10 | its own sequence |
//! | 10..18 | the log's end offset before the parcel |
//! | 18..22, 22..26 | its number among the parcel's messages, and their count |
//! | then | its part of the parcel |

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, BufMut, Bytes};
use cdc_change::{Batch, Damage, Header};
use cdc_program::{Fault, Result};
use futures_util::future::try_join_all;
use serde_json::json;

use super::stream::Stream;
use crate::backend::READ_AHEAD_BYTES;

const VERSION: u8 = 1;
const HEAD_BYTES: usize = 26;
const FETCHES_AT_ONCE_MAX: u64 = 128;

pub const BATCHES: u8 = 1;
pub const CHECKPOINT: u8 = 2;
pub const FENCE: u8 = 3;

pub struct Part {
    pub kind: u8,
    pub sequence: u64,
    pub offset: u64,
    pub number: u32,
    pub count: u32,
    pub bytes: Bytes,
}

impl Part {
    pub fn encode(&self) -> Bytes {
        let mut message = Vec::with_capacity(HEAD_BYTES + self.bytes.len());
        message.put_slice(&[VERSION, self.kind]);
        message.put_u64_le(self.sequence);
        message.put_u64_le(self.offset);
        message.put_u32_le(self.number);
        message.put_u32_le(self.count);
        message.put_slice(&self.bytes);
        message.into()
    }

    pub fn decode(mut bytes: Bytes) -> Result<Self, Damage> {
        if bytes.len() < HEAD_BYTES {
            return Err(Damage::Malformed("message"));
        }
        let (version, kind, sequence, offset) =
            (bytes.get_u8(), bytes.get_u8(), bytes.get_u64_le(), bytes.get_u64_le());
        if version > VERSION {
            return Err(Damage::NewerVersion(version.into()));
        }
        Ok(Self { kind, sequence, offset, number: bytes.get_u32_le(), count: bytes.get_u32_le(), bytes })
    }
}

pub fn batches(mut parcel: Bytes) -> Result<Vec<Batch>, Damage> {
    let mut batches = Vec::new();
    while !parcel.is_empty() {
        let length = Header::read(&parcel)?.length.min(parcel.len());
        batches.push(Batch::check(parcel.split_to(length))?);
    }
    Ok(batches)
}

pub struct Parcels {
    pub stream: Stream,
    /// The sequences that the stream is known to hold.
    pub first: AtomicU64,
    pub last: AtomicU64,
}

/// Where a reader goes on, and how many messages it asks for at once there.
#[derive(Clone, Copy)]
pub struct Walk {
    pub sequence: u64,
    pub at_once: u64,
}

impl Parcels {
    pub fn last(&self) -> u64 {
        self.last.load(Ordering::Acquire)
    }

    pub fn damaged(&self, sequence: u64, what: impl std::fmt::Display) -> Fault {
        let error = format!("NATS stream `{}` is damaged near message {sequence}: {what}", self.stream.name);
        Fault::stop(error, "restore the stream from a backup, and let nothing but eromanga change or limit it")
    }

    pub async fn part(&self, sequence: u64) -> Result<Part> {
        let direct = self.stream.get_direct(sequence).await.and_then(|message| Part::decode(message).ok());
        if let Some(part) = direct.filter(|part| part.sequence == sequence) {
            return Ok(part);
        }
        let found = self.stream.get(json!({"seq": sequence})).await?;
        let (_, message) = found.ok_or_else(|| self.damaged(sequence, "it is missing"))?;
        Part::decode(message).map_err(|damage| self.damaged(sequence, damage))
    }

    /// The last message that was written while the log ended at or before `offset`, and its number in its parcel.
    pub async fn search(&self, offset: u64) -> Result<(u64, u32)> {
        let (mut found, mut beyond) = ((self.first.load(Ordering::Acquire), 0), self.last() + 1);
        while found.0 + 1 < beyond {
            let middle = found.0.midpoint(beyond);
            match self.part(middle).await {
                Ok(part) if part.offset <= offset => found = (middle, part.number),
                Ok(_) => beyond = middle,
                // Retention has overtaken the search.
                Err(_) if middle < self.first.load(Ordering::Acquire) => {
                    found = (self.first.load(Ordering::Acquire), 0)
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(found)
    }

    /// The next whole parcels, each with its kind. None at the stream's end.
    pub async fn next(&self, walk: &mut Walk) -> Result<Vec<(u8, Bytes)>> {
        let (last, mut parcels, mut begun) = (self.last(), Vec::new(), Vec::new());
        while walk.sequence <= last && (parcels.is_empty() || !begun.is_empty()) {
            let sequences = walk.sequence..(walk.sequence + walk.at_once).min(last + 1);
            let parts = try_join_all(sequences.map(|sequence| self.part(sequence))).await?;
            let largest = parts.iter().map(|part| part.bytes.len()).max().unwrap_or_default().max(1);
            walk.sequence += parts.len() as u64;
            walk.at_once = ((READ_AHEAD_BYTES / largest) as u64).clamp(1, FETCHES_AT_ONCE_MAX.min(walk.at_once * 4));
            for part in parts {
                if part.number == 0 {
                    begun.clear();
                }
                if part.number as usize != begun.len() {
                    return Err(self.damaged(part.sequence, "it is out of its place"));
                }
                begun.push(part.bytes);
                if begun.len() == part.count as usize {
                    let whole =
                        if part.count == 1 { begun.remove(0) } else { std::mem::take(&mut begun).concat().into() };
                    parcels.push((part.kind, whole));
                }
            }
        }
        Ok(parcels)
    }
}
