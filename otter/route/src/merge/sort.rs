//! Sorts records by their keys in bounded memory. Equal ones keep their order.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
};

use crate::failure::{Code, Failure, Result};

const MEMORY_BYTES_MAX: usize = 16 << 20;
/// With more, the runs are merged into one.
const RUNS_MAX: usize = 64;

type Entry = (Vec<u8>, Vec<u8>);
/// A run's next key, that run's index, and its record.
type Head = (Vec<u8>, usize, Vec<u8>);

pub struct Sorter {
    /// Only so many of the first are wanted.
    limit: usize,
    entries: Vec<Entry>,
    bytes: usize,
    runs: Vec<File>,
}

pub struct Sorted {
    /// The one in memory is the last.
    runs: Vec<Box<dyn Iterator<Item = io::Result<Entry>>>>,
    heads: BinaryHeap<Reverse<Head>>,
}

fn no_room(error: io::Error) -> Failure {
    Code::OTHER.failure(format_args!(
        "otter route cannot keep groups in its temporary folder: {error}; set TMPDIR to one with room"
    ))
}

fn size((key, record): &Entry) -> usize {
    key.len() + record.len() + 2 * size_of::<Entry>()
}

impl Sorter {
    pub fn new(limit: u64) -> Self {
        Self { limit: limit.try_into().unwrap_or(usize::MAX), entries: Vec::new(), bytes: 0, runs: Vec::new() }
    }

    pub fn push(&mut self, key: Vec<u8>, record: Vec<u8>) -> Result<()> {
        let entry = (key, record);
        self.bytes += size(&entry);
        self.entries.push(entry);
        if self.bytes > MEMORY_BYTES_MAX {
            self.sort();
            self.bytes = self.entries.iter().map(size).sum();
            if self.bytes > MEMORY_BYTES_MAX / 2 {
                self.spill().map_err(no_room)?;
            }
        }
        Ok(())
    }

    fn sort(&mut self) {
        self.entries.sort_by(|a, b| a.0.cmp(&b.0));
        self.entries.truncate(self.limit);
    }

    fn spill(&mut self) -> io::Result<()> {
        let merged = if self.runs.len() == RUNS_MAX { std::mem::take(&mut self.runs) } else { Vec::new() };
        let (mut sorted, mut file) =
            (Sorted::new(merged, std::mem::take(&mut self.entries))?, BufWriter::new(tempfile::tempfile()?));
        while let Some((key, record)) = sorted.entry()? {
            for part in [key, record] {
                file.write_all(&part.len().to_le_bytes())?;
                file.write_all(&part)?;
            }
        }
        file.rewind()?;
        self.runs.push(file.into_inner()?);
        self.bytes = 0;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted> {
        self.sort();
        Sorted::new(self.runs, self.entries).map_err(no_room)
    }
}

fn read_run(file: File) -> impl Iterator<Item = io::Result<Entry>> {
    let mut file = BufReader::new(file);
    let mut part = move || {
        let mut length = [0; size_of::<usize>()];
        file.read_exact(&mut length)?;
        let mut part = vec![0; usize::from_le_bytes(length)];
        file.read_exact(&mut part).map(|()| part)
    };
    std::iter::from_fn(move || match part() {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
        key => Some(key.and_then(|key| Ok((key, part()?)))),
    })
}

impl Sorted {
    fn new(files: Vec<File>, entries: Vec<Entry>) -> io::Result<Self> {
        let mut sorted = Self {
            runs: files.into_iter().map(|file| Box::new(read_run(file)) as _).collect(),
            heads: BinaryHeap::new(),
        };
        sorted.runs.push(Box::new(entries.into_iter().map(Ok)));
        (0..sorted.runs.len()).try_for_each(|run| sorted.refill(run)).map(|()| sorted)
    }

    fn refill(&mut self, run: usize) -> io::Result<()> {
        self.heads.extend(self.runs[run].next().transpose()?.map(|(key, record)| Reverse((key, run, record))));
        Ok(())
    }

    fn entry(&mut self) -> io::Result<Option<Entry>> {
        let Some(Reverse((key, run, record))) = self.heads.pop() else { return Ok(None) };
        self.refill(run).map(|()| Some((key, record)))
    }

    pub fn next(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.entry().map_err(no_room)?.map(|(_, record)| record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_that_outgrow_memory_come_back_in_order() {
        let (mut sorter, mut dice) = (Sorter::new(u64::MAX), fastrand::Rng::with_seed(1));
        let mut expected: Vec<_> = (0..600_u32).map(|number| (dice.u8(..20), number)).collect();
        for (key, number) in &expected {
            sorter.push(vec![*key], number.to_be_bytes().repeat(20_000)).unwrap();
        }
        assert!(sorter.runs.len() > 1);
        let mut sorted = sorter.finish().unwrap();
        let found = std::iter::from_fn(|| sorted.next().unwrap())
            .map(|record| u32::from_be_bytes(*record.last_chunk().unwrap()));
        expected.sort();
        assert!(found.eq(expected.into_iter().map(|(_, number)| number)));
    }
}
