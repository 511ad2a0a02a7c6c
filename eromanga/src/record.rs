//! Small files that are replaced whole: after a crash, each is either the old one or the new one.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use cdc_program::{Fault, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    version: u32,
    crc32: u32,
    #[serde(borrow)]
    record: &'a RawValue,
}

/// Turns an I/O error at `path` into a fault that passes once the disk is well again.
pub fn disk_fault(path: &Path) -> impl Fn(io::Error) -> Fault + use<> {
    let path = path.display().to_string();
    move |error| {
        Fault::retry(format!("{path}: {error}"), "make room on the broker's disk, and check the folder's owner")
    }
}

/// Makes a change to a folder's list of files durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")))?.sync_all()
}

/// Only its owner can enter it, as it holds the rows of every captured table.
pub fn create_folder(path: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .and_then(|()| sync_parent(path))
        .map_err(disk_fault(path))
}

/// The names, without the extension, of a folder's files that have it.
pub fn list(folder: &Path, extension: &str) -> Result<Vec<String>> {
    let entries: io::Result<Vec<_>> = fs::read_dir(folder).and_then(Iterator::collect);
    let name = |entry: &fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(extension)?.to_owned());
    Ok(entries.map_err(disk_fault(folder))?.iter().filter_map(name).collect())
}

pub fn write(path: &Path, record: &impl Serialize) -> Result<()> {
    let record = &serde_json::value::to_raw_value(record).expect("a record is plain data");
    let envelope = Envelope { version: VERSION, crc32: crc32fast::hash(record.get().as_bytes()), record };
    let draft = path.with_extension("draft");
    let replace = || {
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&envelope)?)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_parent(path)
    };
    replace().map_err(disk_fault(path))
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(disk_fault(path))?,
    };
    let damaged = || Fault::stop(format!("{} is damaged", path.display()), "restore it from a backup");
    let envelope: Envelope = serde_json::from_slice(&bytes).map_err(|_| damaged())?;
    if envelope.version > VERSION {
        return Err(Fault::stop(format!("{} is from a newer release", path.display()), "upgrade eromanga"));
    }
    if envelope.crc32 != crc32fast::hash(envelope.record.get().as_bytes()) {
        return Err(damaged());
    }
    serde_json::from_str(envelope.record.get()).map_err(|_| damaged())
}
