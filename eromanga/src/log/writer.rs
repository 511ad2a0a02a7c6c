//! Writing to the end of a segment.
//!
//! A backlog is written past the page cache. Filling fresh cache pages costs the kernel several times as much as the
//! write itself, and pushes out the pages of whatever else runs on the machine. Readers that keep up are served from
//! memory either way.

use std::{
    fs::{File, OpenOptions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use cdc_change::Batch;
use cdc_program::Result;
use rustix::fs::OFlags;

use crate::record::{self, disk_fault};

/// A direct write must start and end on such a boundary, on disk and in memory.
const BLOCK_BYTES: usize = 4096;
const DIRECT_BYTES: std::ops::RangeInclusive<usize> = 256 << 10..=8 << 20;

pub fn open_or_create(path: &Path) -> Result<File> {
    let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path);
    file.and_then(|file| record::sync_parent(path).map(|()| file)).map_err(disk_fault(path))
}

pub struct Writer {
    cached: File,
    /// `None` on a file system that has no direct writes.
    direct: Option<File>,
    staging: Vec<u8>,
}

impl Writer {
    pub fn open(path: &Path) -> Result<Self> {
        let cached = open_or_create(path)?;
        let direct = OpenOptions::new().write(true).custom_flags(OFlags::DIRECT.bits() as i32).open(path).ok();
        Ok(Self { cached, direct, staging: Vec::new() })
    }

    /// Durably drops all that is past `length`.
    pub fn cut(&self, length: u64) -> io::Result<()> {
        self.cached.set_len(length)?;
        self.cached.sync_data()
    }

    /// Durably writes the batches at `position`, and returns their end.
    pub fn append(&mut self, batches: &[Batch], mut position: u64) -> io::Result<u64> {
        let length = batches.iter().map(|batch| batch.bytes().len()).sum();
        let head_length = (position.next_multiple_of(BLOCK_BYTES as u64) - position) as usize;
        let mut write =
            |file: &File, bytes: &[u8]| file.write_all_at(bytes, position).map(|()| position += bytes.len() as u64);
        match self.direct.as_ref().filter(|_| DIRECT_BYTES.contains(&length)) {
            None => batches.iter().try_for_each(|batch| write(&self.cached, batch.bytes()))?,
            Some(direct) => {
                let staging = &mut self.staging;
                staging.clear();
                staging.reserve(length + 2 * BLOCK_BYTES);
                let padding = staging.as_ptr().align_offset(BLOCK_BYTES) + BLOCK_BYTES - head_length;
                staging.resize(padding, 0);
                batches.iter().for_each(|batch| staging.extend_from_slice(batch.bytes()));
                let (head, rest) = staging[padding..].split_at(head_length);
                let (blocks, tail) = rest.split_at(rest.len() / BLOCK_BYTES * BLOCK_BYTES);
                write(&self.cached, head)?;
                write(direct, blocks)?;
                write(&self.cached, tail)?;
            }
        }
        self.cached.sync_data()?;
        Ok(position)
    }
}
