//! The unit between programs, and on disk.
//!
//! Each batch names the one before it by a random id. So two writers cannot interleave, and a [`Cursor`], which
//! carries such an id, fits only the topic that it was read from: not a new one of the same name, and not one that
//! lost its end and grew again.
//!
//! | bytes | little-endian |
//! | --- | --- |
//! | 0..4 | `CDCB` |
//! | 4..6, 6..8 | format version, zero |
//! | 8..12 | length of the batch |
//! | 12..16 | CRC32 of all its other bytes |
//! | 16..24, 24..32 | its id, the id of the batch before |
//! | 32..40, 40..44 | first offset, number of offsets |
//! | 44..48 | length of the entries |
//! | 48..56 | time of its newest transaction |
//! | then | the entries, then the state changes, in postcard's encoding |

use std::{fmt, str::FromStr, sync::Arc};

use bytes::{Buf, BufMut, Bytes};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{Damage, Entry};

const MAGIC: &[u8; 4] = b"CDCB";
const VERSION: u16 = 1;
pub const HEADER_BYTES: usize = 56;
/// Room for an update of the largest row that MySQL can log, 1 GiB, and for its growth when packed.
pub const BATCH_BYTES_MAX: usize = 3 << 30;

pub type BatchId = u64;

/// A place between two events of one topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The offset of the next event.
    pub offset: u64,
    /// The batch that holds the offset before it. At the very start, the topic's own random id.
    pub batch: BatchId,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:x}", self.offset, self.batch)
    }
}

impl FromStr for Cursor {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (offset, batch) = text.split_once('-').ok_or(())?;
        Ok(Self { offset: offset.parse().map_err(drop)?, batch: u64::from_str_radix(batch, 16).map_err(drop)? })
    }
}

/// A write to the publisher's state, which the broker keeps for it. `None` deletes the key.
pub type StateChange = (String, Option<String>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    pub length: usize,
    pub id: BatchId,
    pub start: Cursor,
    /// At least 1, so that a batch that only records a position has a place of its own.
    pub offsets: u32,
    pub time_us: i64,
    checksum: u32,
    entries_length: usize,
}

impl Header {
    /// Reads a header without checking the checksum, which needs the whole batch.
    pub fn read(bytes: &[u8]) -> Result<Self, Damage> {
        let mut rest =
            bytes.get(..HEADER_BYTES).and_then(|header| header.strip_prefix(MAGIC)).ok_or(Damage::NotABatch)?;
        let (version, _) = (rest.get_u16_le(), rest.get_u16_le());
        if version > VERSION {
            return Err(Damage::NewerVersion(version));
        }
        let (length, checksum, id) = (rest.get_u32_le() as usize, rest.get_u32_le(), rest.get_u64_le());
        let start = Cursor { batch: rest.get_u64_le(), offset: rest.get_u64_le() };
        let (offsets, entries_length, time_us) = (rest.get_u32_le(), rest.get_u32_le() as usize, rest.get_i64_le());
        let fits = HEADER_BYTES + entries_length <= length && length <= BATCH_BYTES_MAX;
        if !fits || offsets == 0 || start.offset > i64::MAX as u64 {
            return Err(Damage::Malformed("header"));
        }
        Ok(Self { length, id, start, offsets, time_us, checksum, entries_length })
    }

    pub fn end(&self) -> Cursor {
        Cursor { offset: self.start.offset + u64::from(self.offsets), batch: self.id }
    }

    /// The cursor before `offset`, which is in this batch or just past it.
    pub fn cursor_at(&self, offset: u64) -> Cursor {
        if offset == self.start.offset { self.start } else { Cursor { offset, batch: self.id } }
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&bytes[..12]);
    hasher.update(&bytes[16..]);
    hasher.finalize()
}

/// A batch whose checksum is known to be right. Cloning it shares the bytes.
#[derive(Debug, Clone)]
pub struct Batch {
    header: Header,
    bytes: Bytes,
}

impl Batch {
    pub fn check(bytes: Bytes) -> Result<Self, Damage> {
        let header = Header::read(&bytes)?;
        if header.length != bytes.len() || header.checksum != checksum(&bytes) {
            return Err(Damage::Checksum);
        }
        Ok(Self { header, bytes })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Each entry, with the offset of its first event.
    pub fn entries(&self) -> impl Iterator<Item = Result<(u64, Entry<'_>), Damage>> {
        let mut rest = &self.bytes[HEADER_BYTES..HEADER_BYTES + self.header.entries_length];
        let mut offset = self.header.start.offset;
        std::iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let Ok((entry, after)) = postcard::take_from_bytes::<Entry>(std::mem::take(&mut rest)) else {
                return Some(Err(Damage::Malformed("entry")));
            };
            rest = after;
            let first = offset;
            offset += entry.offsets();
            Some(Ok((first, entry)))
        })
    }

    pub fn state_changes(&self) -> Result<Vec<StateChange>, Damage> {
        postcard::from_bytes(&self.bytes[HEADER_BYTES + self.header.entries_length..])
            .map_err(|_| Damage::Malformed("state"))
    }
}

/// Builds a topic's batches, one after another.
pub struct BatchBuilder {
    start: Cursor,
    bytes: Vec<u8>,
    offsets: u32,
    time_us: i64,
    /// Keyed by address; the value keeps that address taken.
    schemas: HashMap<usize, (u32, Arc<[u8]>)>,
}

impl BatchBuilder {
    pub fn new(start: Cursor) -> Self {
        Self { start, bytes: vec![0; HEADER_BYTES], offsets: 0, time_us: 0, schemas: HashMap::default() }
    }

    /// The number of an encoded schema in this batch. Its first use adds it.
    #[inline]
    pub fn schema(&mut self, encoded: &Arc<[u8]>) -> u32 {
        let address = encoded.as_ptr() as usize;
        if let Some((number, _)) = self.schemas.get(&address) {
            return *number;
        }
        let number = self.schemas.len() as u32;
        self.schemas.insert(address, (number, encoded.clone()));
        self.push(&Entry::Schema(encoded));
        number
    }

    #[inline]
    pub fn push(&mut self, entry: &Entry<'_>) {
        if let Entry::Begin(transaction) = entry {
            self.time_us = self.time_us.max(transaction.time_us);
        }
        self.offsets += entry.offsets() as u32;
        postcard::to_extend(entry, &mut self.bytes).expect("a vector takes any bytes");
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn has_entries(&self) -> bool {
        self.bytes.len() > HEADER_BYTES
    }

    /// The offset that the next event will get.
    pub fn next_offset(&self) -> u64 {
        self.start.offset + u64::from(self.offsets)
    }

    /// Closes the batch and begins the next. `id` must be random. A batch without transactions gets `now_us`.
    pub fn finish(&mut self, id: BatchId, now_us: i64, state: &[StateChange]) -> Batch {
        let entries_length = self.bytes.len() - HEADER_BYTES;
        postcard::to_extend(state, &mut self.bytes).expect("a vector takes any bytes");
        assert!(self.bytes.len() <= BATCH_BYTES_MAX, "the publisher refuses rows that no batch can hold");
        // The next batch is likely to be of this one's size, unless this one holds a giant row.
        let mut next = Vec::with_capacity((self.bytes.len() + self.bytes.len() / 8).min(2 << 20));
        next.resize(HEADER_BYTES, 0);
        let mut bytes = std::mem::replace(&mut self.bytes, next);

        let length = bytes.len() as u32;
        let mut fields = &mut bytes[..];
        fields.put_slice(MAGIC);
        fields.put_u16_le(VERSION);
        fields.put_u16_le(0);
        fields.put_u32_le(length);
        fields.put_u32_le(0);
        fields.put_u64_le(id);
        fields.put_u64_le(self.start.batch);
        fields.put_u64_le(self.start.offset);
        fields.put_u32_le(self.offsets.max(1));
        fields.put_u32_le(entries_length as u32);
        fields.put_i64_le(if self.time_us == 0 { now_us } else { self.time_us });
        let sum = checksum(&bytes);
        bytes[12..16].copy_from_slice(&sum.to_le_bytes());

        let header = Header::read(&bytes).expect("the header was just written");
        (self.start, self.offsets, self.time_us) = (header.end(), 0, 0);
        self.schemas.clear();
        Batch { header, bytes: bytes.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Op, Rows, Transaction};

    const ROWS: Rows = Rows { schema: 0, op: Op::Insert, cascades: true, count: 2, bytes: &[0; 8] };

    fn sample() -> Batch {
        let mut builder = BatchBuilder::new(Cursor { offset: 10, batch: 1 });
        builder.push(&Entry::Begin(Transaction { time_us: 5, ..Transaction::default() }));
        builder.push(&Entry::Rows(ROWS));
        builder.push(&Entry::Commit);
        builder.finish(2, 99, &[("k".into(), Some("v".into()))])
    }

    #[test]
    fn a_batch_reads_back_with_its_offsets_and_state() {
        let batch = Batch::check(sample().bytes().clone()).unwrap();
        let entries: Vec<_> = batch.entries().map(Result::unwrap).collect();
        assert_eq!(entries[1..], [(10, Entry::Rows(ROWS)), (12, Entry::Commit)]);
        assert_eq!(batch.header().end(), Cursor { offset: 12, batch: 2 });
        assert_eq!(batch.header().time_us, 5);
        assert_eq!(batch.state_changes().unwrap(), [("k".into(), Some("v".into()))]);
    }

    #[test]
    fn any_flipped_byte_or_cut_is_noticed() {
        let whole = sample().bytes().to_vec();
        for index in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[index] ^= 0x10;
            assert!(Batch::check(flipped.into()).is_err(), "byte {index} flipped");
            assert!(Batch::check(whole[..index].to_vec().into()).is_err(), "cut at {index}");
        }
    }
}
