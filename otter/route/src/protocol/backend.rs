//! A connection to a shard, which knows how far its reply has been read.

use std::{io, time::Duration};

use cdc_config::MysqlUrl;
use cdc_mysql::{Wire, fault_of};
use mysql_common::{
    constants::{CapabilityFlags, Command, StatusFlags},
    io::ParseBuf,
};

use super::{
    Column, Done, Row, cells,
    packets::Packets,
    reply::{ERROR, OK, is_eof},
};
use crate::failure::{Failure, Result, SqlError};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const ROW_BYTES_MAX: usize = 2 << 30;
/// A server sends these as it ends the connection: a shutdown, too large a packet, a kill, or idleness.
const FAREWELLS: [u16; 6] = [1053, 1153, 1927, 3169, 4031, 1152];

pub struct Backend {
    packets: Packets,
    /// For messages.
    name: String,
    state: State,
    /// The end of the last reply that had no error.
    pub done: Done,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    Asked,
    InRows,
    Broken,
}

pub enum Head {
    Done,
    /// So many columns follow, then an EOF.
    Columns(u64),
}

#[derive(Default)]
pub struct Answer {
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
}

/// The server's reply to a statement that is being prepared.
pub struct Described {
    pub id: u32,
    pub parameters: Vec<Column>,
    pub columns: Vec<Column>,
}

impl Answer {
    /// A cell of the first row.
    pub fn cell(&self, column: usize) -> Option<&[u8]> {
        self.rows.first()?.get(column)?.as_deref()
    }

    pub fn parse<T: std::str::FromStr>(&self, column: usize) -> Option<T> {
        str::from_utf8(self.cell(column)?).ok()?.parse().ok()
    }
}

impl Backend {
    /// It takes one statement a packet, so that nothing runs which the router has not read.
    pub async fn open(url: &MysqlUrl, name: String, counts_found_rows: bool) -> Result<Self> {
        let mut wanted = CapabilityFlags::CLIENT_LONG_FLAG | CapabilityFlags::CLIENT_TRANSACTIONS;
        wanted.set(CapabilityFlags::CLIENT_FOUND_ROWS, counts_found_rows);
        let timed_out = |_| Err(io::Error::from(io::ErrorKind::TimedOut).into());
        let wire = tokio::time::timeout(CONNECT_WITHIN, Wire::sign_in(url, wanted)).await.unwrap_or_else(timed_out);
        let wire = wire.map_err(|error| fault_of(url, &error).about(format_args!("shard `{name}`")))?;
        Ok(Self { packets: Packets::new(wire.socket, ROW_BYTES_MAX), name, state: State::Idle, done: Done::NOTHING })
    }

    pub fn is_broken(&self) -> bool {
        self.state == State::Broken
    }

    /// Also notices that an idle connection has been closed.
    pub fn is_usable(&mut self) -> bool {
        if self.state == State::Idle && self.packets.has_ended() {
            self.state = State::Broken;
        }
        !self.is_broken()
    }

    pub fn is_in_transaction(&self) -> bool {
        self.done.status.contains(StatusFlags::SERVER_STATUS_IN_TRANS)
    }

    /// Marks it as unfit for any further use.
    pub fn lose(&mut self, why: impl std::fmt::Display) -> Failure {
        self.state = State::Broken;
        Failure::Lost(format!("the connection to shard `{}` is lost ({why})", self.name))
    }

    fn garbled(&mut self) -> Failure {
        self.lose("its reply is not understood")
    }

    /// For a command that has no reply.
    pub async fn tell(&mut self, command: Command, parts: &[&[u8]]) -> Result<()> {
        if self.state != State::Idle {
            return Err(self.lose("it failed before"));
        }
        self.packets.sequence = 0;
        self.packets.write_with(|out| {
            out.push(command as u8);
            parts.iter().for_each(|part| out.extend_from_slice(part));
        });
        self.packets.flush().await.map_err(|error| self.lose(error))
    }

    pub async fn ask(&mut self, command: Command, parts: &[&[u8]]) -> Result<()> {
        self.tell(command, parts).await?;
        self.state = State::Asked;
        Ok(())
    }

    pub async fn send(&mut self, sql: &[u8]) -> Result<()> {
        self.ask(Command::COM_QUERY, &[sql]).await
    }

    /// The next packet of the reply, unless that is an error.
    pub async fn packet(&mut self) -> Result<&[u8]> {
        match self.packets.read().await.map(|packet| packet.first().copied()) {
            Err(error) => Err(self.lose(error)),
            Ok(Some(ERROR)) => match SqlError::read(self.packets.current()) {
                Some(error) if FAREWELLS.contains(&error.code) => {
                    Err(self.lose(String::from_utf8_lossy(&error.message)))
                }
                Some(error) => {
                    self.state = State::Idle;
                    Err(error.into())
                }
                None => Err(self.garbled()),
            },
            Ok(_) => Ok(self.packets.current()),
        }
    }

    fn end(&mut self) -> Result<()> {
        self.done = Done::read(self.packets.current()).ok_or_else(|| self.garbled())?;
        self.state = State::Idle;
        self.packets.shrink();
        Ok(())
    }

    pub async fn head(&mut self) -> Result<Head> {
        let packet = self.packet().await?;
        if packet.first() == Some(&OK) {
            return self.end().map(|()| Head::Done);
        }
        let count = ParseBuf(packet).checked_eat_lenenc_int().ok_or_else(|| self.garbled())?;
        self.state = State::InRows;
        Ok(Head::Columns(count))
    }

    async fn definitions(&mut self, count: u64) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for _ in 0..count {
            columns.push(Column::read(self.packet().await?).ok_or_else(|| self.garbled())?);
        }
        if count > 0 {
            self.packet().await?;
        }
        Ok(columns)
    }

    /// Reads the reply up to its rows. One without rows has no columns.
    pub async fn columns(&mut self) -> Result<Vec<Column>> {
        match self.head().await? {
            Head::Done => Ok(Vec::new()),
            Head::Columns(count) => self.definitions(count).await,
        }
    }

    /// False at the end.
    pub async fn advance(&mut self) -> Result<bool> {
        if self.state != State::InRows {
            return Ok(false);
        }
        if is_eof(self.packet().await?) { self.end().map(|()| false) } else { Ok(true) }
    }

    pub fn row(&self) -> &[u8] {
        self.packets.current()
    }

    /// Reads all of the reply.
    pub async fn answer(&mut self) -> Result<Answer> {
        let (columns, mut rows) = (self.columns().await?, Vec::new());
        while self.advance().await? {
            rows.push(cells(self.row()).map(|cell| cell.map(<[u8]>::to_vec)).collect());
        }
        Ok(Answer { columns, rows })
    }

    pub async fn query(&mut self, sql: impl AsRef<[u8]>) -> Result<Answer> {
        self.send(sql.as_ref()).await?;
        self.answer().await
    }

    pub async fn run(&mut self, sql: impl AsRef<[u8]>) -> Result<()> {
        self.command(Command::COM_QUERY, sql.as_ref()).await
    }

    pub async fn command(&mut self, command: Command, argument: &[u8]) -> Result<()> {
        self.ask(command, &[argument]).await?;
        self.drain().await
    }

    /// Reads whatever is left of the reply.
    pub async fn drain(&mut self) -> Result<()> {
        if self.state == State::Asked {
            self.columns().await?;
        }
        while self.advance().await? {}
        Ok(())
    }

    pub async fn prepare(&mut self, sql: &[u8]) -> Result<Described> {
        self.ask(Command::COM_STMT_PREPARE, &[sql]).await?;
        let &[OK, a, b, c, d, columns_low, columns_high, low, high, ..] = self.packet().await? else {
            return Err(self.garbled());
        };
        let parameters = self.definitions(u16::from_le_bytes([low, high]).into()).await?;
        let columns = self.definitions(u16::from_le_bytes([columns_low, columns_high]).into()).await?;
        self.state = State::Idle;
        Ok(Described { id: u32::from_le_bytes([a, b, c, d]), parameters, columns })
    }

    pub async fn close_statement(&mut self, id: u32) -> Result<()> {
        self.tell(Command::COM_STMT_CLOSE, &[&id.to_le_bytes()]).await
    }

    /// Without this, a server logs an aborted connection.
    pub async fn quit(mut self) {
        let _ = self.tell(Command::COM_QUIT, &[]).await;
    }
}
