//! Replies to a client.

use mysql_common::{constants::StatusFlags, io::BufMutExt};

use super::{
    Answer, Backend, Cell, Column, Done, Head, binary, cells,
    packets::{BUFFER_BYTES, Packets},
    put_cell,
    reply::EOF,
};
use crate::failure::{Failure, Result, SqlError, refuse};

/// Of a result that the router keeps for its own use.
const CAPTURED_BYTES_MAX: usize = 1 << 20;

pub struct Client {
    pub packets: Packets,
    pub status: StatusFlags,
    /// The statement was prepared, so its rows are binary.
    pub is_binary: bool,
    pub rows_sent: u64,
    pub captured: Option<Capture>,
    /// What the client calls the database of every shard.
    database: Vec<u8>,
    columns: Vec<Column>,
    /// Where the statement's reply begins, until some of it has been sent.
    beginning: Option<(usize, u8)>,
}

/// Takes a result in the client's place.
#[derive(Default)]
pub struct Capture {
    pub answer: Answer,
    pub count: u64,
    pub only_counts: bool,
    pub bytes: usize,
}

/// All of a reply is written by then but its last packet, which waits for whatever else the statement takes.
pub enum Outcome {
    Done(Done),
    Rows,
}

impl Capture {
    pub fn too_large() -> Failure {
        refuse("a subquery over several shards has a large result", "join on the shard key instead")
    }
}

impl Client {
    pub fn new(packets: Packets, database: &str) -> Self {
        let (is_binary, rows_sent, captured, columns, beginning) = Default::default();
        let (status, database) = (StatusFlags::SERVER_STATUS_AUTOCOMMIT, database.into());
        Self { packets, status, is_binary, rows_sent, captured, database, columns, beginning }
    }

    pub fn begin_reply(&mut self) {
        (self.rows_sent, self.beginning) = (0, Some((self.packets.output.len(), self.packets.sequence)));
    }

    /// Takes back the reply so far. False if the client has some of it.
    pub fn rewind(&mut self) -> bool {
        let Some((length, sequence)) = self.beginning else { return false };
        self.packets.output.truncate(length);
        (self.packets.sequence, self.rows_sent) = (sequence, 0);
        true
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.beginning = None;
        self.packets.flush().await.map_err(Failure::Client)
    }

    pub fn is_full(&self) -> bool {
        self.packets.output.len() >= BUFFER_BYTES
    }

    pub fn ok(&mut self, done: &Done) {
        self.packets.write_with(|out| done.write(self.status, out));
    }

    pub fn eof(&mut self, warnings: u16) {
        let ([a, b], [c, d]) = (warnings.to_le_bytes(), self.status.bits().to_le_bytes());
        self.packets.write(&[EOF, a, b, c, d]);
    }

    pub fn error(&mut self, error: &SqlError) {
        self.packets.write_with(|out| error.write(out));
    }

    /// `database` is the shard's own name for the cluster's.
    pub fn definitions(&mut self, columns: &mut [Column], database: &str) {
        for column in columns.iter_mut() {
            if column.database == database.as_bytes() {
                column.database.clone_from(&self.database);
            }
            self.packets.write_with(|out| column.write(out));
        }
        if !columns.is_empty() {
            self.eof(0);
        }
    }

    pub fn begin_rows(&mut self, mut columns: Vec<Column>, database: &str) {
        if let Some(Capture { answer, .. }) = &mut self.captured {
            answer.columns = columns;
            return;
        }
        self.packets.write_with(|out| out.put_lenenc_int(columns.len() as u64));
        self.definitions(&mut columns, database);
        self.columns = columns;
    }

    /// Cells beyond the columns are left out.
    pub async fn row<'a>(&mut self, cells: impl Iterator<Item = Cell<'a>>) -> Result<()> {
        if let Some(Capture { answer, count, only_counts, bytes }) = &mut self.captured {
            *count += 1;
            if *only_counts {
                return Ok(());
            }
            let row: Vec<_> = cells.take(answer.columns.len()).map(|cell| cell.map(<[u8]>::to_vec)).collect();
            *bytes += row.iter().map(|cell| cell.as_ref().map_or(0, Vec::len) + size_of_val(cell)).sum::<usize>();
            answer.rows.push(row);
            return if *bytes > CAPTURED_BYTES_MAX { Err(Capture::too_large()) } else { Ok(()) };
        }
        self.packets.write_with(|out| match self.is_binary {
            true => binary::write_row(&self.columns, cells, out),
            false => cells.take(self.columns.len()).for_each(|cell| put_cell(out, cell)),
        });
        self.rows_sent += 1;
        if self.is_full() { self.flush().await } else { Ok(()) }
    }

    pub async fn answer(&mut self, answer: Answer, database: &str) -> Result<Outcome> {
        self.begin_rows(answer.columns, database);
        for row in &answer.rows {
            self.row(row.iter().map(Option::as_deref)).await?;
        }
        Ok(Outcome::Rows)
    }

    /// Passes on the reply that a shard owes, which must be in the client's form.
    pub async fn relay(&mut self, backend: &mut Backend, database: &str) -> Result<Outcome> {
        if self.captured.is_some() || database.as_bytes() != self.database {
            let columns = backend.columns().await?;
            if columns.is_empty() {
                return Ok(Outcome::Done(backend.done.clone()));
            }
            self.begin_rows(columns, database);
        } else {
            let Head::Columns(count) = backend.head().await? else { return Ok(Outcome::Done(backend.done.clone())) };
            self.packets.write_with(|out| out.put_lenenc_int(count));
            for _ in 0..count {
                self.packets.write(backend.packet().await?);
            }
            backend.packet().await?;
            self.eof(0);
        }
        while backend.advance().await? {
            if self.captured.is_some() {
                self.row(cells(backend.row())).await?;
                continue;
            }
            self.packets.write(backend.row());
            self.rows_sent += 1;
            if self.is_full() {
                self.flush().await?;
            }
        }
        Ok(Outcome::Rows)
    }
}
