//! Where logs are kept: in files, or in NATS JetStream. A back end knows logs of batches and nothing else.

mod embedded;
mod jetstream;

use std::sync::Arc;

use async_trait::async_trait;
use cdc_change::Batch;
use cdc_program::{Fault, Result};
pub use embedded::Embedded;
pub use jetstream::JetStream;

use crate::log::Summary;

/// Set aside so that acknowledgements and deletes can still be written once the topics have filled the disk.
pub const RESERVE_BYTES: usize = 4 << 20;
/// A read returns about this much, or one batch.
const READ_AHEAD_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum LogName<'a> {
    Topic(&'a str),
    Records,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// Outlives the process. A power cut may undo it, but not after a later write that is synced.
    Written,
    Synced,
}

#[derive(Debug)]
pub enum WriteError {
    Full(Fault),
    Other(Fault),
}

impl From<Fault> for WriteError {
    fn from(fault: Fault) -> Self {
        Self::Other(fault)
    }
}

impl From<WriteError> for Fault {
    fn from(error: WriteError) -> Self {
        let (WriteError::Full(fault) | WriteError::Other(fault)) = error;
        fault
    }
}

#[async_trait]
pub trait Backend: Send + Sync {
    /// Opening a log reads its last segment, so this bounds the time of a start.
    fn segment_bytes_max(&self) -> u64;

    /// Creates the log if need be. No one who opened it before can append any more.
    async fn open(&self, name: LogName<'_>) -> Result<Opened>;

    /// At least how much more it can take, up to `most`. `None` if that is unknown, or if it does no harm to fill it.
    async fn free_bytes(&self, _most: u64) -> Result<Option<u64>> {
        Ok(None)
    }

    async fn fill_reserve(&self) -> Result<(), WriteError>;

    async fn empty_reserve(&self) -> Result<()>;
}

pub struct Opened {
    pub summary: Summary,
    pub reader: Box<dyn ReadLog>,
    pub writer: Box<dyn WriteLog>,
}

/// The stretch to read from: `offset` is in the segment that starts at `segment`, and before the log's `end`.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub segment: u64,
    pub offset: u64,
    pub end: u64,
}

/// A back end's own note of where a read ended, which saves the next one a search.
pub type Hint = (u64, u64);

#[async_trait]
pub trait ReadLog: Send + Sync {
    /// At least one batch. The first holds the offset, and none is past the end.
    async fn read(&self, wanted: Wanted, hint: Option<Hint>) -> Result<(Vec<Batch>, Option<Hint>)>;
}

#[async_trait]
pub trait WriteLog: Send {
    /// Appends the first few batches, and returns how many.
    async fn append(&mut self, batches: &[Batch], durability: Durability) -> Result<usize, WriteError>;

    /// Stores a [`Summary`] that ends at `offset`. After a failure, nothing is appended until a call succeeds.
    async fn begin_segment(&mut self, offset: u64, checkpoint: Vec<u8>) -> Result<(), WriteError>;

    /// Deletes all before the segment that was last begun at `offset`.
    async fn trim(&mut self, offset: u64) -> Result<()>;

    /// Fails if someone else has opened the log since.
    async fn confirm(&mut self) -> Result<()>;
}

/// A back end with its reserve.
pub struct Storage {
    pub backend: Box<dyn Backend>,
    has_reserve: tokio::sync::Mutex<bool>,
}

impl Storage {
    /// Opening logs may need the reserve's room, so it begins empty.
    pub async fn new(backend: impl Backend + 'static) -> Result<Arc<Self>> {
        backend.empty_reserve().await?;
        Ok(Arc::new(Self { backend: Box::new(backend), has_reserve: false.into() }))
    }

    pub async fn keep_reserve(&self) -> Result<(), WriteError> {
        let mut has_reserve = self.has_reserve.lock().await;
        if !*has_reserve {
            self.backend.fill_reserve().await?;
            *has_reserve = true;
        }
        Ok(())
    }

    pub async fn spend_reserve(&self) -> Result<()> {
        let mut has_reserve = self.has_reserve.lock().await;
        *has_reserve = false;
        self.backend.empty_reserve().await
    }
}
