//! Asks a server for its binlog, and reads the answer into an [`EventStream`].

use std::{io, time::Duration};

use cdc_config::MysqlUrl;
use cdc_mysql::{ErrorCode, Wire, fault_of, quote_text, server_error, server_fault};
use cdc_program::{Fault, Result};
use mysql_common::packets::{BinlogDumpFlags, ComBinlogDump, ComBinlogDumpGtid};
use tokio::{
    io::AsyncReadExt,
    time::{Instant, timeout, timeout_at},
};

use super::{Place, Source};
use crate::binlog::stream::{EventStream, Framing};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// A connection that misses this many heartbeats is dead, though it may look open.
pub const SILENCE_MAX: Duration = HEARTBEAT.saturating_mul(15);

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    End,
    Forever,
}

pub struct Dump {
    wire: Wire,
    url: MysqlUrl,
    until: Until,
    /// Since when bytes have been waited for.
    waiting_since: Option<Instant>,
}

impl Source {
    pub async fn dump(&self, from: &Place, until: Until) -> Result<(Dump, EventStream)> {
        let by_position = from.server == self.identity;
        let requested = timeout(SILENCE_MAX, self.request(from, by_position, until)).await;
        let wire = requested.unwrap_or_else(|_| Err(timed_out())).map_err(|error| fault_of(self.url(), &error))?;
        let position = if by_position { from.position.clone() } else { Default::default() };
        let dump = Dump { wire, url: self.url().clone(), until, waiting_since: None };
        Ok((dump, EventStream::new(Framing::Packets, position, self.has_checksums)))
    }

    async fn request(&self, from: &Place, by_position: bool, until: Until) -> mysql_async::Result<Wire> {
        let mut wire = Wire::sign_in(self.url(), Default::default()).await?;
        let (checksum, heartbeat_ns) = (if self.has_checksums { "CRC32" } else { "NONE" }, HEARTBEAT.as_nanos());
        let mut settings = "SET net_write_timeout = 3600, @mariadb_slave_capability = 4".to_owned();
        for role in ["master", "source"] {
            settings += &format!(", @{role}_binlog_checksum = '{checksum}', @{role}_heartbeat_period = {heartbeat_ns}");
        }
        if self.is_mariadb() && !by_position {
            settings += &format!(
                ", @slave_connect_state = {}, @slave_gtid_strict_mode = 1",
                quote_text(&from.gtids.to_string())
            );
        }
        wire.execute(&settings).await?;

        // A server drops a reader when another comes with its id, so this one must be no replica's.
        let server_id = fastrand::u32(3 << 30..);
        let flags = if until == Until::End { BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK } else { BinlogDumpFlags::empty() };
        let by_file = ComBinlogDump::new(server_id).with_flags(flags);
        if by_position {
            let offset = u32::try_from(from.position.offset).map_err(|_| {
                let message = "no dump can start more than 4 GiB into a file".into();
                mysql_async::ServerError { code: ErrorCode::BINLOG_UNREADABLE, message, state: String::new() }
            })?;
            wire.command(&by_file.with_filename(from.position.file.as_bytes()).with_pos(offset)).await?;
        } else if self.is_mariadb() {
            wire.command(&by_file.with_pos(4)).await?;
        } else {
            wire.command(&ComBinlogDumpGtid::new(server_id).with_pos(4).with_sids(from.gtids.sids()).with_flags(flags))
                .await?;
        }
        Ok(wire)
    }
}

pub fn timed_out() -> mysql_async::Error {
    io::Error::from(io::ErrorKind::TimedOut).into()
}

impl Dump {
    /// Waits for more bytes. Dropping the future loses nothing.
    pub async fn fill(&mut self, events: &mut EventStream) -> Result<()> {
        let deadline = *self.waiting_since.get_or_insert_with(Instant::now) + SILENCE_MAX;
        let error = match timeout_at(deadline, self.wire.socket.read_buf(events.buffer())).await {
            Ok(Ok(1..)) => {
                self.waiting_since = None;
                return Ok(());
            }
            Ok(Ok(0)) => io::Error::from(io::ErrorKind::UnexpectedEof).into(),
            Ok(Err(error)) => error.into(),
            Err(_) => timed_out(),
        };
        Err(fault_of(&self.url, &error))
    }

    /// What a packet in place of an event means. `Ok` is the end that was asked for.
    pub fn ending(&self, packet: &[u8], way_on: &str) -> Result<()> {
        match server_error(packet) {
            Some(error) if error.code == ErrorCode::BINLOG_UNREADABLE => Err(Fault::stop(
                format!(
                    "{} cannot send the binlog from there, as happens once it is purged: {}",
                    self.url, error.message
                ),
                format!("point `url` at a replica that still has it, or {way_on}"),
            )),
            Some(error) => Err(server_fault(&self.url, error.code, &error.message)),
            None if self.until == Until::End => Ok(()),
            None => Err(Fault::retry(format!("{} ended the binlog", self.url), "start the server again")),
        }
    }
}
