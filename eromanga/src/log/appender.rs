//! The writing side of a log, and its recovery.

use std::{
    collections::BTreeMap,
    fs::{File, OpenOptions},
    io,
    os::unix::fs::FileExt,
    path::Path,
    sync::{Arc, Mutex},
};

use cdc_change::{Batch, Cursor, Damage};
use cdc_program::{Fault, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    Log,
    segment::{self, ReadError, Scan},
};
use crate::record::{self, disk_fault};

const SEGMENT_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 64 << 20 };
const STATE_FILE: &str = "state.json";
/// Names a segment, and a length of it that was durable before the last append began. It is never synced, so it is
/// a lower bound: damage below it is not a torn tail.
const SYNCED_FILE: &str = "synced";

/// The publisher's state at a cursor.
#[derive(Serialize, Deserialize)]
struct Folded {
    end: Cursor,
    state: BTreeMap<String, String>,
}

impl Folded {
    fn take_in(&mut self, batch: &Batch) -> Result<(), Damage> {
        if batch.header().start != self.end {
            return Err(Damage::Malformed("link to the batch before"));
        }
        for (key, value) in batch.state_changes()? {
            match value {
                Some(value) => self.state.insert(key, value),
                None => self.state.remove(&key),
            };
        }
        self.end = batch.header().end();
        Ok(())
    }
}

pub struct Appender {
    log: Arc<Log>,
    folded: Folded,
    segment: u64,
    file: File,
    length: u64,
    synced: File,
    /// A failed append may have left bytes past `length`.
    has_debris: bool,
}

fn open_or_create(path: &Path) -> Result<File> {
    let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path);
    file.and_then(|file| record::sync_parent(path).map(|()| file)).map_err(disk_fault(path))
}

pub fn recover(folder: &Path) -> Result<(Arc<Log>, Appender)> {
    record::create_folder(folder)?;
    let mut segments: Vec<u64> = record::list(folder, ".log")?.iter().filter_map(|name| name.parse().ok()).collect();
    segments.sort_unstable();
    let state_path = folder.join(STATE_FILE);
    let mut folded = match record::read::<Folded>(&state_path)? {
        Some(folded) if segments.last().is_none_or(|&last| last <= folded.end.offset) => folded,
        None if segments.is_empty() => {
            let folded = Folded { end: Cursor { offset: 0, batch: fastrand::u64(..) }, state: BTreeMap::new() };
            record::write(&state_path, &folded)?;
            folded
        }
        _ => {
            let error = format!("{} is missing, or older than the segments beside it", state_path.display());
            return Err(Fault::stop(
                error,
                "restore the whole folder from a backup, or move it away to start the topic anew",
            ));
        }
    };

    let segment = folded.end.offset;
    let file = open_or_create(&segment::path(folder, segment))?;
    if segments.last() != Some(&segment) {
        segments.push(segment);
    }
    let synced = open_or_create(&folder.join(SYNCED_FILE))?;
    let length = replay(Scan::open(folder, segment, 0)?, &mut folded, synced_length(&synced, segment))?;
    // What a killed broker wrote may still be only in the page cache.
    file.set_len(length).and_then(|()| file.sync_data()).map_err(disk_fault(folder))?;

    let end = watch::Sender::new(folded.end);
    let log = Arc::new(Log { folder: folder.into(), segments: Mutex::new(segments), recent: Mutex::default(), end });
    let appender = Appender { log: log.clone(), folded, segment, file, length, synced, has_debris: false };
    appender.note_synced(length.min(synced_length(&appender.synced, segment))).map_err(disk_fault(folder))?;
    Ok((log, appender))
}

fn synced_length(synced: &File, segment: u64) -> u64 {
    let mut note = [[0; 8]; 2];
    let is_about_segment = synced.read_exact_at(note.as_flattened_mut(), 0).is_ok() && note[0] == segment.to_le_bytes();
    if is_about_segment { u64::from_le_bytes(note[1]) } else { 0 }
}

/// Folds the last segment's whole batches, and returns their length.
fn replay(mut scan: Scan, folded: &mut Folded, synced_length: u64) -> Result<u64> {
    while !scan.at_end() {
        let position = scan.position;
        let damage = match scan.next().and_then(|batch| folded.take_in(&batch).map_err(ReadError::Damage)) {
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
                     the rest from the binlog again, and readers that were past the cut are refused"
                ),
            ));
        }
        tracing::warn!("{path}: dropping a torn tail from byte {position}");
        return Ok(position);
    }
    Ok(scan.position)
}

impl Appender {
    pub fn end(&self) -> Cursor {
        self.folded.end
    }

    pub fn state(&self) -> &BTreeMap<String, String> {
        &self.folded.state
    }

    /// Makes all of the batches durable and visible, or none.
    pub fn append(&mut self, batches: Vec<Batch>) -> Result<Cursor> {
        let mut end = self.folded.end;
        for batch in &batches {
            if batch.header().start != end || batch.state_changes().is_err() {
                return Err(Fault::retry(
                    "a batch does not follow the topic's end",
                    "run one release of erosa and eromanga",
                ));
            }
            end = batch.header().end();
        }
        if self.has_debris {
            self.file
                .set_len(self.length)
                .and_then(|()| self.file.sync_data())
                .map_err(disk_fault(&self.log.folder))?;
        }
        if self.length >= SEGMENT_BYTES {
            self.begin_segment()?;
        }
        self.has_debris = true;
        self.length = self.write(&batches).map_err(|error| disk_fault(&self.log.folder)(error))?;
        self.has_debris = false;
        batches.iter().for_each(|batch| self.folded.take_in(batch).expect("it was checked above"));
        self.log.show(batches, end);
        Ok(end)
    }

    fn write(&self, batches: &[Batch]) -> io::Result<u64> {
        self.note_synced(self.length)?;
        let mut length = self.length;
        for batch in batches {
            self.file.write_all_at(batch.bytes(), length)?;
            length += batch.bytes().len() as u64;
        }
        self.file.sync_data()?;
        Ok(length)
    }

    fn note_synced(&self, length: u64) -> io::Result<()> {
        self.synced.write_all_at([self.segment, length].map(u64::to_le_bytes).as_flattened(), 0)
    }

    fn begin_segment(&mut self) -> Result<()> {
        record::write(&self.log.folder.join(STATE_FILE), &self.folded)?;
        let segment = self.folded.end.offset;
        self.file = open_or_create(&segment::path(&self.log.folder, segment))?;
        (self.segment, self.length) = (segment, 0);
        self.log.segments.lock().expect("no holder panics").push(segment);
        Ok(())
    }
}
