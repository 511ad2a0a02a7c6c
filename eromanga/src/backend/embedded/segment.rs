//! Reading one file of a log.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

use cdc_change::{Batch, Damage, HEADER_BYTES, Header};
use cdc_program::{Fault, Result};

use super::files::disk_fault;

const RESTORE: &str = "restore the file from a backup";

pub fn path(folder: &Path, first_offset: u64) -> PathBuf {
    folder.join(format!("{first_offset:020}.log"))
}

/// The first offsets of a folder's segments, rising.
pub fn list(folder: &Path) -> Result<Vec<u64>> {
    let entries: io::Result<Vec<_>> = std::fs::read_dir(folder).and_then(Iterator::collect);
    let first_offset = |entry: &std::fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".log")?.parse().ok();
    let mut segments: Vec<u64> = entries.map_err(disk_fault(folder))?.iter().filter_map(first_offset).collect();
    segments.sort_unstable();
    Ok(segments)
}

pub enum ReadError {
    Io(io::Error),
    Damage(Damage),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Damage(Damage::NotABatch),
            _ => Self::Io(error),
        }
    }
}

/// Walks a segment from batch to batch.
pub struct Scan {
    pub path: PathBuf,
    file: BufReader<File>,
    /// Where the next batch starts.
    pub position: u64,
    length: u64,
}

impl Scan {
    pub fn open(folder: &Path, first_offset: u64, position: u64) -> Result<Self> {
        let path = path(folder, first_offset);
        let open = || {
            let mut file = File::open(&path)?;
            file.seek(io::SeekFrom::Start(position))?;
            Ok((file.metadata()?.len(), file))
        };
        let (length, file) = open().map_err(|error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => Fault::stop(format!("{} is missing", path.display()), RESTORE),
            _ => disk_fault(&path)(error),
        })?;
        Ok(Self { path, file: BufReader::with_capacity(16 << 10, file), position, length })
    }

    pub fn at_end(&self) -> bool {
        self.position >= self.length
    }

    fn header(&mut self) -> Result<(Header, [u8; HEADER_BYTES]), ReadError> {
        let mut bytes = [0; HEADER_BYTES];
        self.file.read_exact(&mut bytes)?;
        let header = Header::read(&bytes).map_err(ReadError::Damage)?;
        if self.position + header.length as u64 > self.length {
            return Err(ReadError::Damage(Damage::Malformed("length")));
        }
        Ok((header, bytes))
    }

    pub fn next(&mut self) -> Result<Batch, ReadError> {
        let (header, head) = self.header()?;
        let mut bytes = Vec::with_capacity(header.length);
        bytes.extend_from_slice(&head);
        (&mut self.file).take((header.length - HEADER_BYTES) as u64).read_to_end(&mut bytes)?;
        let batch = Batch::check(bytes.into()).map_err(ReadError::Damage)?;
        self.position += header.length as u64;
        Ok(batch)
    }

    /// Moves to the first batch that is `wanted`, reading only headers, or else to the end.
    pub fn skip_to(&mut self, wanted: impl Fn(&Header) -> bool) -> Result<(), ReadError> {
        while !self.at_end() {
            let (header, _) = self.header()?;
            if wanted(&header) {
                self.file.seek_relative(-(HEADER_BYTES as i64))?;
                break;
            }
            self.file.seek_relative((header.length - HEADER_BYTES) as i64)?;
            self.position += header.length as u64;
        }
        Ok(())
    }

    pub fn fault(&self, error: ReadError) -> Fault {
        match error {
            ReadError::Io(error) => disk_fault(&self.path)(error),
            ReadError::Damage(damage) => {
                Fault::stop(format!("{} is damaged at byte {}: {damage}", self.path.display(), self.position), RESTORE)
            }
        }
    }
}
