//! Folders, and small files that are replaced whole: after a crash, each is either the old one or the new one.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use cdc_program::{Fault, Result};

use crate::backend::WriteError;

/// Turns an I/O error at `path` into a fault that passes once the disk is well again.
pub fn disk_fault(path: &Path) -> impl Fn(io::Error) -> Fault {
    move |error| {
        let fix = "make room on the broker's disk, and check the folder's owner";
        Fault::retry(format!("{}: {error}", path.display()), fix)
    }
}

pub fn write_error(path: &Path) -> impl Fn(io::Error) -> WriteError {
    move |error| match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => WriteError::Full(disk_fault(path)(error)),
        _ => WriteError::Other(disk_fault(path)(error)),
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

pub fn open_or_create(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?;
    sync_parent(path).map(|()| file)
}

pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(&draft)))?;
    fs::rename(&draft, path)?;
    sync_parent(path)
}
