//! A queue of batches in an unnamed temporary file.

use std::{collections::VecDeque, fs::File, io, os::unix::fs::FileExt};

use cdc_change::Batch;
use cdc_program::{Fault, Result};

#[derive(Default)]
pub struct Overflow {
    file: Option<File>,
    /// The place and the length of each batch.
    batches: VecDeque<(u64, usize)>,
}

pub fn no_room(error: impl std::fmt::Display) -> Fault {
    let folder = std::env::temp_dir();
    Fault::retry(format!("cannot keep a backlog in {}: {error}", folder.display()), "make room there, or set TMPDIR")
}

impl Overflow {
    pub fn push(&mut self, batch: &Batch) -> Result<()> {
        let start = self.batches.back().map_or(0, |(start, length)| start + *length as u64);
        let file = self.file.take().map_or_else(tempfile::tempfile, io::Result::Ok).map_err(no_room)?;
        self.file.insert(file).write_all_at(batch.bytes(), start).map_err(no_room)?;
        self.batches.push_back((start, batch.bytes().len()));
        Ok(())
    }

    pub fn pop(&mut self) -> Result<Option<Batch>> {
        let (Some((start, length)), Some(file)) = (self.batches.pop_front(), &self.file) else {
            self.file = None;
            return Ok(None);
        };
        let mut bytes = vec![0; length];
        file.read_exact_at(&mut bytes, start).map_err(no_room)?;
        Batch::check(bytes.into()).map(Some).map_err(no_room)
    }
}
