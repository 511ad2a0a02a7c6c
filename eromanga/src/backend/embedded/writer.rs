//! The writing side of a log in a folder, and its recovery.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use cdc_change::{Batch, Damage};
use cdc_program::{Fault, Result};

use super::{
    files::{self, disk_fault, write_error},
    segment::{self, ReadError, Scan},
};
use crate::{
    backend::{Durability, WriteError, WriteLog},
    log::Summary,
};

const CHECKPOINT_FILE: &str = "state.json";
/// Names a segment, and a length of it that was durable before the last append began. It is never synced, so it is
/// a lower bound: damage below it is not a torn tail.
const SYNCED_FILE: &str = "synced";

pub struct Writer {
    folder: PathBuf,
    segment: u64,
    file: File,
    length: u64,
    synced_length: u64,
    synced: File,
    /// A failed append may have left bytes past `length`.
    has_debris: bool,
    /// No source can give its last batch again, so damage there must not pass for a torn tail either.
    is_irreplaceable: bool,
}

/// Creates the log if the folder is new, and drops a torn tail.
pub fn recover(folder: &Path, is_irreplaceable: bool) -> Result<(Summary, Writer)> {
    files::create_folder(folder)?;
    let (segments, path) = (segment::list(folder)?, folder.join(CHECKPOINT_FILE));
    let stored = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(Summary::decode(&read.map_err(disk_fault(&path))?).map_err(|fault| fault.about(path.display()))?),
    };
    let mut summary = match stored {
        Some(summary) if segments.last().is_none_or(|&last| last <= summary.end.offset) => summary,
        None if segments.is_empty() => {
            let summary = Summary::new();
            files::replace(&path, &summary.encode()).map_err(disk_fault(&path))?;
            summary
        }
        _ => {
            return Err(Fault::stop(
                format!("{} is missing, or older than the segments beside it", path.display()),
                "restore the whole folder from a backup, or move it away to start it anew",
            ));
        }
    };

    let segment = summary.end.offset;
    summary.forget_before(segments.first().copied().unwrap_or(segment));
    let open = |path: PathBuf| files::open_or_create(&path).map_err(disk_fault(&path));
    let (file, synced) = (open(segment::path(folder, segment))?, open(folder.join(SYNCED_FILE))?);
    let noted = noted_length(&synced, segment);
    let length = replay(Scan::open(folder, segment, 0)?, &mut summary, noted)?;
    // What a killed broker wrote may still be only in the page cache.
    file.set_len(length).and_then(|()| file.sync_data()).map_err(disk_fault(folder))?;

    let folder = folder.to_owned();
    let writer =
        Writer { folder, segment, file, length, synced_length: length, synced, has_debris: false, is_irreplaceable };
    writer.note_synced(length.min(noted)).map_err(disk_fault(&writer.folder))?;
    Ok((summary, writer))
}

fn noted_length(synced: &File, segment: u64) -> u64 {
    let mut note = [[0; 8]; 2];
    let is_about_segment = synced.read_exact_at(note.as_flattened_mut(), 0).is_ok() && note[0] == segment.to_le_bytes();
    if is_about_segment { u64::from_le_bytes(note[1]) } else { 0 }
}

/// Folds the last segment's whole batches, and returns their length.
fn replay(mut scan: Scan, summary: &mut Summary, synced_length: u64) -> Result<u64> {
    while !scan.at_end() {
        let position = scan.position;
        let damage = match scan.next().and_then(|batch| summary.take_in(&batch).map_err(ReadError::Damage)) {
            Ok(()) => continue,
            Err(ReadError::Damage(damage)) => damage,
            Err(error) => return Err(scan.fault(error)),
        };
        let path = scan.path.display();
        if position < synced_length || matches!(damage, Damage::NewerVersion(_)) {
            return Err(Fault::stop(
                format!("{path} is damaged at byte {position}, among batches that were acknowledged: {damage}"),
                format!(
                    "restore the file from a backup, or cut it with `truncate -s {position} {path}`: erosa then reads \
                     a topic's rest from the binlog again, and readers that were past the cut are refused"
                ),
            ));
        }
        tracing::warn!("{path}: dropping a torn tail from byte {position}");
        return Ok(position);
    }
    Ok(scan.position)
}

impl Writer {
    fn write(&mut self, batches: &[Batch], durability: Durability) -> io::Result<()> {
        self.clear_debris()?;
        self.note_synced(self.synced_length)?;
        self.has_debris = true;
        let mut length = self.length;
        for batch in batches {
            self.file.write_all_at(batch.bytes(), length)?;
            length += batch.bytes().len() as u64;
        }
        if durability == Durability::Synced {
            self.file.sync_data()?;
            self.synced_length = length;
        }
        (self.length, self.has_debris) = (length, false);
        if self.is_irreplaceable && durability == Durability::Synced {
            let _is_noted_again_by_the_next = self.note_synced(length);
        }
        Ok(())
    }

    fn begin_segment(&mut self, offset: u64, checkpoint: &[u8]) -> io::Result<()> {
        self.clear_debris()?;
        files::replace(&self.folder.join(CHECKPOINT_FILE), checkpoint)?;
        self.file = files::open_or_create(&segment::path(&self.folder, offset))?;
        (self.segment, self.length, self.synced_length) = (offset, 0, 0);
        Ok(())
    }

    fn trim(&self, offset: u64) -> Result<()> {
        let old = segment::list(&self.folder)?.into_iter().filter(|first| *first < offset);
        // One at a time, so that a power cut leaves no hole.
        old.map(|first| segment::path(&self.folder, first)).try_for_each(|path| {
            fs::remove_file(&path).and_then(|()| files::sync_parent(&path)).map_err(disk_fault(&path))
        })
    }

    fn clear_debris(&mut self) -> io::Result<()> {
        if self.has_debris {
            self.file.set_len(self.length).and_then(|()| self.file.sync_data())?;
            self.has_debris = false;
        }
        Ok(())
    }

    fn note_synced(&self, length: u64) -> io::Result<()> {
        self.synced.write_all_at([self.segment, length].map(u64::to_le_bytes).as_flattened(), 0)
    }
}

/// Does the writer's waiting on other threads. `block_in_place` would move the runtime's workers from thread to thread,
/// and the allocator would keep a heap as large as all readers need for each.
pub struct SharedWriter(Arc<Mutex<Writer>>);

impl SharedWriter {
    pub fn new(writer: Writer) -> Self {
        Self(Arc::new(writer.into()))
    }

    async fn elsewhere<T: Send + 'static>(&self, work: impl FnOnce(&mut Writer) -> T + Send + 'static) -> T {
        let writer = self.0.clone();
        super::blocking(move || work(&mut writer.lock().expect("no holder panics"))).await
    }
}

#[async_trait]
impl WriteLog for SharedWriter {
    async fn append(&mut self, batches: &[Batch], durability: Durability) -> Result<usize, WriteError> {
        let batches = batches.to_vec();
        let append = move |writer: &mut Writer| {
            // On a full disk, the debris is in the way of the records.
            let written = writer.write(&batches, durability).inspect_err(|_| drop(writer.clear_debris()));
            written.map(|()| batches.len()).map_err(write_error(&writer.folder))
        };
        match durability {
            Durability::Synced => self.elsewhere(append).await,
            Durability::Written => append(&mut self.0.lock().expect("no holder panics")),
        }
    }

    async fn begin_segment(&mut self, offset: u64, checkpoint: Vec<u8>) -> Result<(), WriteError> {
        self.elsewhere(move |writer| writer.begin_segment(offset, &checkpoint).map_err(write_error(&writer.folder)))
            .await
    }

    async fn trim(&mut self, offset: u64) -> Result<()> {
        self.elsewhere(move |writer| writer.trim(offset)).await
    }

    async fn confirm(&mut self) -> Result<()> {
        Ok(())
    }
}
