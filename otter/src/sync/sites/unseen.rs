//! The high site's changes that the low site may not have seen: for each row and table, the offset of the newest.
//!
//! Past a limit the rows go to temporary files, as sorted runs. Each run leaves a Bloom filter of 2 bytes a row in memory, so a
//! row in no conflict costs no read. All of it can be rebuilt from the topic, so nothing here is durable.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt, sync::Arc};

use cdc_change::TableName;
use cdc_program::Result;
use foldhash::HashMap;

use crate::sync::overflow::no_room;

/// Fills a hash table of 13 MB.
pub const ROWS_IN_MEMORY_MAX: usize = 450_000;
/// A lookup reads one block.
const ROWS_PER_BLOCK: usize = 128;
const ENTRY_BYTES: usize = 24;
/// Runs share a file up to this size, and its room is free once they are all forgotten.
const FILE_BYTES_MAX: u64 = 256 << 20;
const FILTER_BITS_PER_ROW: usize = 16;

/// A hash of a row's table and key, wide enough that no two rows share one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(pub [u64; 2]);

impl RowId {
    /// The id under which touches of this row are kept.
    fn touch(self) -> Self {
        Self([self.0[0], !self.0[1]])
    }

    fn bytes(self) -> [u8; 16] {
        (u128::from(self.0[0]) << 64 | u128::from(self.0[1])).to_be_bytes()
    }

    /// Two words of a filter, and four bits in each.
    fn filter_places(self, words: usize) -> [(usize, u64); 2] {
        [0, 32].map(|half| {
            let [word, bits] = self.0.map(|part| (part >> half) as u32);
            (word as usize % words, (0..4).fold(0, |mask, part| mask | 1 << (bits >> (6 * part) & 63)))
        })
    }
}

/// The offset after each kind of event on a table, or 0.
#[derive(Debug, Clone, Default)]
pub struct TableEvents {
    /// Its rows live on under another definition.
    pub altered: u64,
    /// Some of them may be gone with their partition.
    pub thinned: u64,
    pub created: u64,
    /// The low site was asked for rows that the high site has in an old version.
    pub asked: u64,
    /// Its rows are gone, or are to be replaced by a copy.
    pub replaced: u64,
    /// They went to another table.
    pub moved: Option<(u64, TableName)>,
    pub copied: u64,
}

impl TableEvents {
    /// Changes whenever the table's definition may have.
    pub fn epoch(&self) -> u64 {
        self.altered.max(self.replaced).max(self.created)
    }
}

struct Run {
    file: Arc<File>,
    /// Its bytes there: each row's id and offset, in the order of the ids.
    place: Range<u64>,
    last_of_block: Vec<RowId>,
    filter: Vec<u64>,
    newest: u64,
}

pub struct Unseen {
    recent: HashMap<RowId, u64>,
    rows_in_memory_max: usize,
    /// Oldest first.
    runs: Vec<Run>,
    /// What the runs say of some rows.
    fetched: HashMap<RowId, Option<u64>>,
    /// A dropped database is a table without a name.
    tables: HashMap<TableName, TableEvents>,
    /// No question is asked about an earlier offset.
    floor: u64,
    /// The offset after the newest change to a row, and after the newest touch.
    changes_end: u64,
    touches_end: u64,
}

impl Unseen {
    pub fn new(floor: u64, rows_in_memory_max: usize) -> Self {
        let (recent, fetched, tables) = Default::default();
        Self { recent, rows_in_memory_max, runs: Vec::new(), fetched, tables, floor, changes_end: 0, touches_end: 0 }
    }

    /// A version of the row is travelling down.
    pub fn note_change(&mut self, row: RowId, offset: u64) -> Result<()> {
        self.changes_end = self.changes_end.max(offset + 1);
        self.note(row, offset)
    }

    /// A still higher site wrote the row, and perhaps nothing of that travels further down.
    pub fn note_touch(&mut self, row: RowId, offset: u64) -> Result<()> {
        self.touches_end = self.touches_end.max(offset + 1);
        self.note(row.touch(), offset)
    }

    pub fn table_mut(&mut self, name: &TableName) -> &mut TableEvents {
        self.tables.entry(name.clone()).or_default()
    }

    pub fn table(&self, name: &TableName) -> TableEvents {
        let mut events = self.tables.get(name).cloned().unwrap_or_default();
        let database = self.tables.get(&TableName::new(&name.database, ""));
        events.replaced = events.replaced.max(database.map_or(0, |database| database.replaced));
        events
    }

    pub fn epoch(&self, name: &TableName) -> u64 {
        self.table(name).epoch()
    }

    /// Rises whenever an answer of [`Self::is_contested`] may have changed.
    pub fn end(&self) -> u64 {
        self.changes_end.max(self.touches_end)
    }

    pub fn is_on_its_way(&self, row: RowId, seen: u64) -> Result<bool> {
        Ok(self.changes_end > seen && self.is_noted_since(row, seen)?)
    }

    pub fn is_contested(&self, row: RowId, seen: u64) -> Result<bool> {
        Ok(self.is_on_its_way(row, seen)? || (self.touches_end > seen && self.is_noted_since(row.touch(), seen)?))
    }

    /// Reads what was spilled of these rows ahead of time, so that no row is locked meanwhile.
    pub fn fetch(&mut self, rows: impl Iterator<Item = RowId>) -> Result<()> {
        self.fetched.clear();
        let ids_each = if self.touches_end > self.floor { 2 } else { 1 };
        for row in rows.filter(|_| !self.runs.is_empty()).flat_map(|row| [row, row.touch()].into_iter().take(ids_each))
        {
            if !self.fetched.contains_key(&row) {
                self.fetched.insert(row, self.find_spilled(row)?);
            }
        }
        Ok(())
    }

    pub fn floor(&self) -> u64 {
        self.floor
    }

    /// The low site has seen all before this offset, and that is durable.
    pub fn forget_before(&mut self, floor: u64) -> Result<()> {
        self.floor = floor;
        if self.end() <= floor {
            self.recent = HashMap::default();
        }
        self.runs.retain(|run| run.newest >= floor);
        Ok(())
    }

    #[inline]
    fn note(&mut self, row: RowId, offset: u64) -> Result<()> {
        self.recent.insert(row, offset);
        if self.recent.len() >= self.rows_in_memory_max { self.make_room() } else { Ok(()) }
    }

    fn make_room(&mut self) -> Result<()> {
        self.recent.retain(|_, offset| *offset >= self.floor);
        if self.recent.len() <= self.rows_in_memory_max / 2 {
            return Ok(());
        }
        let mut rows: Vec<_> = self.recent.iter().map(|(row, offset)| (*row, *offset)).collect();
        rows.sort_unstable();
        self.runs.push(Run::write(&rows, self.runs.last()).map_err(no_room)?);
        self.recent.clear();
        self.fetched.clear();
        Ok(())
    }

    #[inline]
    fn is_noted_since(&self, row: RowId, seen: u64) -> Result<bool> {
        let known = self.recent.get(&row).copied().map(Some).or_else(|| self.fetched.get(&row).copied());
        Ok(known.map_or_else(|| self.find_spilled(row), Ok)?.is_some_and(|offset| offset >= seen))
    }

    fn find_spilled(&self, row: RowId) -> Result<Option<u64>> {
        self.runs.iter().rev().find_map(|run| run.find(row).transpose()).transpose().map_err(no_room)
    }
}

impl Run {
    /// `rows` are sorted. The file has no name, so a killed otter leaves nothing behind.
    fn write(rows: &[(RowId, u64)], previous: Option<&Self>) -> io::Result<Self> {
        let (file, start) = match previous.filter(|run| run.place.end < FILE_BYTES_MAX) {
            Some(run) => (run.file.clone(), run.place.end),
            None => (Arc::new(tempfile::tempfile()?), 0),
        };
        let mut filter = vec![0; (rows.len() * FILTER_BITS_PER_ROW).div_ceil(64)];
        let mut entries = Vec::with_capacity(rows.len() * ENTRY_BYTES);
        for (row, offset) in rows {
            row.filter_places(filter.len()).into_iter().for_each(|(word, bits)| filter[word] |= bits);
            entries.extend(row.bytes().into_iter().chain(offset.to_be_bytes()));
        }
        file.write_all_at(&entries, start)?;
        let last_of_block = rows.chunks(ROWS_PER_BLOCK).map(|block| block[block.len() - 1].0).collect();
        let newest = rows.iter().map(|(_, offset)| *offset).max().unwrap_or_default();
        Ok(Self { file, place: start..start + entries.len() as u64, last_of_block, filter, newest })
    }

    fn find(&self, row: RowId) -> io::Result<Option<u64>> {
        if row.filter_places(self.filter.len()).iter().any(|&(word, bits)| self.filter[word] & bits != bits) {
            return Ok(None);
        }
        let (key, mut buffer) = (row.bytes(), [0; ROWS_PER_BLOCK * ENTRY_BYTES]);
        let start = self.place.start + (self.last_of_block.partition_point(|last| *last < row) * buffer.len()) as u64;
        let length = buffer.len().min(self.place.end.saturating_sub(start) as usize);
        self.file.read_exact_at(&mut buffer[..length], start)?;
        let offset = buffer[..length].chunks(ENTRY_BYTES).find_map(|entry| entry.strip_prefix(&key)?.first_chunk());
        Ok(offset.copied().map(u64::from_be_bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spilled_rows_answer_as_a_plain_map_would() {
        let (mut rng, mut unseen, mut plain) = (fastrand::Rng::with_seed(1), Unseen::new(0, 3000), HashMap::default());
        let rows: Vec<_> = (0..20_000).map(|_| RowId([rng.u64(..), rng.u64(..)])).collect();
        for offset in 0..40_000 {
            let row = rows[rng.usize(..rows.len())];
            unseen.note_change(row, offset).unwrap();
            plain.insert(row, offset);
            if offset % 5000 == 0 {
                unseen.forget_before(offset / 2).unwrap();
            }
            if offset % 1000 == 0 {
                unseen.fetch(rows[..2000].iter().copied()).unwrap();
            }
            let (asked, seen) = (rows[rng.usize(..rows.len())], rng.u64(unseen.floor()..=offset));
            assert_eq!(unseen.is_contested(asked, seen).unwrap(), plain.get(&asked).is_some_and(|at| *at >= seen));
        }
        assert!(unseen.runs.len() > 3, "it has spilled");
        unseen.forget_before(40_000).unwrap();
        assert!(unseen.runs.is_empty() && unseen.recent.is_empty());
    }
}
