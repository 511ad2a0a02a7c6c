//! Buffered packets on a socket. A packet that is read is borrowed from the buffer.

use std::{io, ops::Range};

use cdc_mysql::Socket;
use futures_util::FutureExt;
use mysql_common::{constants::MAX_PAYLOAD_LEN, proto::codec::packet_to_chunks};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const HEADER_BYTES: usize = 4;
pub const BUFFER_BYTES: usize = 64 << 10;

pub struct Packets {
    pub socket: Box<dyn Socket>,
    input: Vec<u8>,
    current: Range<usize>,
    pub output: Vec<u8>,
    /// Of the next packet that is written.
    pub sequence: u8,
    pub bytes_max: usize,
    /// False for as long as the next bytes may be those of TLS.
    pub reads_ahead: bool,
}

impl Packets {
    pub fn new(socket: Box<dyn Socket>, bytes_max: usize) -> Self {
        Self { socket, input: Vec::new(), current: 0..0, output: Vec::new(), sequence: 0, bytes_max, reads_ahead: true }
    }

    /// The one that was read last.
    pub fn current(&self) -> &[u8] {
        &self.input[self.current.clone()]
    }

    /// Joins the parts of a long one. Past `bytes_max` the error's kind is `FileTooLarge`.
    pub async fn read(&mut self) -> io::Result<&[u8]> {
        self.current.start = self.current.end;
        let mut length = 0;
        loop {
            let header_at = if length == 0 { 0 } else { HEADER_BYTES + length };
            if self.unread() < header_at + HEADER_BYTES {
                self.fill(header_at + HEADER_BYTES).await?;
            }
            let at = self.current.end + header_at;
            let part = u32::from_le_bytes([self.input[at], self.input[at + 1], self.input[at + 2], 0]) as usize;
            self.sequence = self.input[at + 3].wrapping_add(1);
            if length > 0 {
                self.input.drain(at..at + HEADER_BYTES);
            }
            length += part;
            if length > self.bytes_max {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            if self.unread() < HEADER_BYTES + length {
                self.fill(HEADER_BYTES + length).await?;
            }
            if part < MAX_PAYLOAD_LEN {
                let start = self.current.end + HEADER_BYTES;
                self.current = start..start + length;
                return Ok(self.current());
            }
        }
    }

    fn unread(&self) -> usize {
        self.input.len() - self.current.end
    }

    async fn fill(&mut self, bytes: usize) -> io::Result<()> {
        self.input.drain(..self.current.end);
        self.current = 0..0;
        let room = bytes.max(if self.input.is_empty() { BUFFER_BYTES / 4 } else { BUFFER_BYTES });
        self.input.reserve(room.saturating_sub(self.input.len()));
        while self.input.len() < bytes {
            let limit = if self.reads_ahead { usize::MAX } else { bytes - self.input.len() };
            if (&mut self.socket).take(limit as u64).read_buf(&mut self.input).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }

    /// Whether the peer of an idle connection has said anything, which can only be its farewell. It costs no system call.
    pub fn has_ended(&mut self) -> bool {
        self.unread() > 0 || self.socket.read(&mut [0]).now_or_never().is_some()
    }

    /// Gives back the room that a large packet took.
    pub fn shrink(&mut self) {
        if self.input.capacity() > 4 * BUFFER_BYTES {
            self.input = self.input[self.current.end..].to_vec();
            self.current = 0..0;
        }
    }

    pub fn write(&mut self, payload: &[u8]) {
        self.write_with(|output| output.extend_from_slice(payload));
    }

    pub fn write_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.output.len();
        self.output.extend_from_slice(&[0, 0, 0, self.sequence]);
        write(&mut self.output);
        let length = self.output.len() - start - HEADER_BYTES;
        if length < MAX_PAYLOAD_LEN {
            self.output[start..start + 3].copy_from_slice(&length.to_le_bytes()[..3]);
            self.sequence = self.sequence.wrapping_add(1);
        } else {
            let mut parts = Default::default();
            self.sequence = packet_to_chunks(self.sequence, &mut &self.output[start + HEADER_BYTES..], &mut parts);
            self.output.truncate(start);
            self.output.extend_from_slice(&parts);
        }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all(&self.output).await?;
        self.output.clear();
        self.output.shrink_to(4 * BUFFER_BYTES);
        self.socket.flush().await
    }
}
