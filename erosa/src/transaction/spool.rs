//! A transaction's changes until its end is known: in memory while they are small, then in an unnamed temporary file.
//!
//! A logged row can still be undone, by ROLLBACK TO, by ROLLBACK or by XA ROLLBACK. So nothing is published before
//! the commit is read.

use std::{fs::File, io, os::unix::fs::FileExt, sync::Arc};

use cdc_change::{Ddl, Op, Rows, TableName};

use crate::schema::Captured;

const MEMORY_BYTES_MAX: usize = 4 << 20;
/// A piece starts with its kind, whether it cascades, then its subject's number, its count and its length.
const HEAD_BYTES: usize = 14;
const OPS: [Op; 3] = [Op::Insert, Op::Update, Op::Delete];
const DDL: u8 = 3;

pub enum Piece<'a> {
    /// `Rows::schema` is not yet set.
    Rows(&'a Captured, Rows<'a>),
    Ddl(&'a Ddl),
}

#[derive(Default)]
pub struct Spool {
    tables: Vec<Arc<Captured>>,
    pub ddls: Vec<Ddl>,
    file: Option<File>,
    file_bytes: u64,
    /// The pieces after those in the file.
    memory: Vec<u8>,
    read_bytes: u64,
    read_buffer: Vec<u8>,
}

impl Spool {
    /// A place to roll back to.
    pub fn length(&self) -> u64 {
        self.file_bytes + self.memory.len() as u64
    }

    pub fn table_names(&self) -> impl Iterator<Item = &TableName> {
        self.tables.iter().map(|table| &table.schema.name)
    }

    pub fn roll_back_to(&mut self, length: u64) {
        self.memory.truncate(length.saturating_sub(self.file_bytes) as usize);
        self.file_bytes = self.file_bytes.min(length);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.roll_back_to(0);
        self.memory.shrink_to(2 * MEMORY_BYTES_MAX);
        self.tables.clear();
        self.ddls.clear();
        (self.file, self.read_bytes, self.read_buffer) = (None, 0, Vec::new());
    }

    /// `write` appends packed rows and returns how many changes they are.
    #[inline]
    pub fn add_rows<E>(
        &mut self,
        table: &Arc<Captured>,
        op: Op,
        cascades: bool,
        write: impl FnOnce(&mut Vec<u8>) -> Result<u32, E>,
    ) -> Result<(), E> {
        let number = self.tables.iter().rposition(|known| Arc::ptr_eq(known, table)).unwrap_or_else(|| {
            self.tables.push(table.clone());
            self.tables.len() - 1
        });
        let start = self.memory.len();
        self.memory.extend_from_slice(&[0; HEAD_BYTES]);
        let count = write(&mut self.memory).inspect_err(|_| self.memory.truncate(start))?;
        self.write_head(start, [op as u8, cascades.into()], number, count);
        if count == 0 {
            self.memory.truncate(start);
        }
        Ok(())
    }

    pub fn add_ddl(&mut self, ddl: Ddl) {
        let start = self.memory.len();
        self.memory.extend_from_slice(&[0; HEAD_BYTES]);
        self.write_head(start, [DDL, 0], self.ddls.len(), 1);
        self.ddls.push(ddl);
    }

    #[inline]
    fn write_head(&mut self, start: usize, kind: [u8; 2], number: usize, count: u32) {
        let numbers = [number as u32, count, (self.memory.len() - start - HEAD_BYTES) as u32].map(u32::to_le_bytes);
        self.memory[start..start + 2].copy_from_slice(&kind);
        self.memory[start + 2..start + HEAD_BYTES].copy_from_slice(numbers.as_flattened());
    }

    #[inline]
    pub fn spill_if_large(&mut self) -> io::Result<()> {
        if self.memory.len() >= MEMORY_BYTES_MAX {
            let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
            self.file.insert(file).write_all_at(&self.memory, self.file_bytes)?;
            self.file_bytes += self.memory.len() as u64;
            self.memory.clear();
        }
        Ok(())
    }

    #[inline]
    pub fn is_read(&self) -> bool {
        self.read_bytes >= self.length()
    }

    /// The next piece, of a spool that is not yet read.
    #[inline]
    pub fn read(&mut self) -> io::Result<Piece<'_>> {
        let number_at =
            |head: &[u8], at: usize| u32::from_le_bytes(*head[at..].first_chunk().expect("a head is whole"));
        let rest = match (&self.file, self.read_bytes.checked_sub(self.file_bytes)) {
            (Some(file), None) => {
                let buffer = &mut self.read_buffer;
                buffer.resize(buffer.len().max(HEAD_BYTES), 0);
                file.read_exact_at(&mut buffer[..HEAD_BYTES], self.read_bytes)?;
                buffer.resize(HEAD_BYTES + number_at(buffer, 10) as usize, 0);
                file.read_exact_at(&mut buffer[HEAD_BYTES..], self.read_bytes + HEAD_BYTES as u64)?;
                &self.read_buffer[..]
            }
            (_, start) => &self.memory[start.expect("what is not in the file is in memory") as usize..],
        };
        let (number, count, length) = (number_at(rest, 2) as usize, number_at(rest, 6), number_at(rest, 10) as usize);
        self.read_bytes += (HEAD_BYTES + length) as u64;
        if rest[0] == DDL {
            return Ok(Piece::Ddl(&self.ddls[number]));
        }
        let bytes = &rest[HEAD_BYTES..HEAD_BYTES + length];
        Ok(Piece::Rows(
            &self.tables[number],
            Rows { schema: 0, op: OPS[usize::from(rest[0])], cascades: rest[1] == 1, count, bytes },
        ))
    }
}
