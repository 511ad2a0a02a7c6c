//! Logs in the data folder. Each is a folder of segment files, and a checkpoint from the start of the last one.
//!
//! An append returns after the fsync that covers it, so a crash can lose only batches that no one has seen. A lock on
//! the data folder keeps out a second broker.

mod files;
mod segment;
mod writer;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use cdc_change::{Batch, Damage};
use cdc_program::{Fault, Result};
use files::{disk_fault, write_error};
use rustix::fs::{FallocateFlags, fallocate};
use segment::{ReadError, Scan};
use tokio::{
    sync::Semaphore,
    task::{block_in_place, spawn_blocking},
};

use super::{Backend, Hint, LogName, Opened, READ_AHEAD_BYTES, RESERVE_BYTES, ReadLog, Wanted, WriteError};
use crate::term::outcome;

/// Each takes a thread, and the allocator keeps a heap for each thread.
const READS_AT_ONCE: usize = 2;

pub struct Embedded {
    folder: PathBuf,
    /// It is also the lock.
    reserve: File,
}

impl Embedded {
    pub fn at(folder: &Path) -> Result<Self> {
        files::create_folder(folder)?;
        let reserve = files::open_or_create(&folder.join("reserve")).map_err(disk_fault(folder))?;
        reserve.try_lock().map_err(|error| {
            let fix = "stop the other eromanga, or give this one another `data_dir`";
            Fault::reconfigure(format!("{} is in use: {error}", folder.display()), fix)
        })?;
        files::create_folder(&folder.join("topics"))?;
        Ok(Self { folder: folder.into(), reserve })
    }
}

#[async_trait]
impl Backend for Embedded {
    fn segment_bytes_max(&self) -> u64 {
        64 << 20
    }

    async fn open(&self, name: LogName<'_>) -> Result<Opened> {
        let folder = match name {
            LogName::Topic(topic) => self.folder.join("topics").join(topic),
            LogName::Records => self.folder.join("records"),
        };
        let (summary, writer) = block_in_place(|| writer::recover(&folder, name == LogName::Records))?;
        Ok(Opened { summary, reader: Box::new(Segments(folder)), writer: Box::new(writer::SharedWriter::new(writer)) })
    }

    async fn fill_reserve(&self) -> Result<(), WriteError> {
        match fallocate(&self.reserve, FallocateFlags::empty(), 0, RESERVE_BYTES as u64) {
            // Such a file system cannot promise room for later.
            Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
            outcome => outcome.map_err(|error| write_error(&self.folder)(error.into())),
        }
    }

    async fn empty_reserve(&self) -> Result<()> {
        self.reserve.set_len(0).map_err(disk_fault(&self.folder))
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    outcome(spawn_blocking(work)).await
}

struct Segments(PathBuf);

#[async_trait]
impl ReadLog for Segments {
    async fn read(&self, wanted: Wanted, hint: Option<Hint>) -> Result<(Vec<Batch>, Option<Hint>)> {
        static READS: Semaphore = Semaphore::const_new(READS_AT_ONCE);
        let (folder, _turn) = (self.0.clone(), READS.acquire().await);
        blocking(move || read(&folder, wanted, hint)).await
    }
}

/// A hint is a segment, and the start of a batch in it.
fn read(
    folder: &Path,
    Wanted { segment, offset, end }: Wanted,
    hint: Option<Hint>,
) -> Result<(Vec<Batch>, Option<Hint>)> {
    let start = hint.filter(|(hinted, _)| *hinted == segment).map_or(0, |(_, position)| position);
    let mut scan = Scan::open(folder, segment, start)?;
    scan.skip_to(|header| header.end().offset > offset).map_err(|error| scan.fault(error))?;
    let (stop, mut batches, mut next) = (scan.position + READ_AHEAD_BYTES as u64, Vec::new(), offset);
    while batches.is_empty() || (next < end && scan.position < stop && !scan.at_end()) {
        let batch = match scan.next() {
            Ok(batch) if batch.header().start.offset <= next => batch,
            // Whatever precedes damage is served first.
            _ if !batches.is_empty() => return Ok((batches, Some((segment, start)))),
            Ok(_) => return Err(scan.fault(ReadError::Damage(Damage::Malformed("first offset")))),
            Err(error) => return Err(scan.fault(error)),
        };
        next = batch.header().end().offset;
        batches.push(batch);
    }
    Ok((batches, Some((segment, scan.position))))
}
