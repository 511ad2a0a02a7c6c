//! Cuts a file's or a connection's bytes into checked events, unpacks compressed transactions, and knows where in
//! the binlog it is. It does no I/O: its owner fills [`EventStream::buffer`].

use std::io::{Cursor, Read};

use super::{
    Parsed, Position, Unreadable,
    bytes::{Bytes, name},
    event::{Format, HEADER_BYTES, Header, checked_body, kind},
};

/// A payload of this length goes on in the next packet.
pub const PACKET_BYTES_MAX: usize = 0xff_ffff;
const READ_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    File,
    /// Each event is in packets, after a zero byte.
    Packets,
}

pub struct Event<'a> {
    pub header: Header,
    pub body: &'a [u8],
    pub format: Format,
    pub file: &'a str,
    pub start: u64,
}

pub enum Next<'a> {
    Event(Event<'a>),
    /// The server sent this instead of an event: an error, or the end.
    Packet(&'a [u8]),
    NeedsBytes,
}

pub struct EventStream {
    framing: Framing,
    buffer: Vec<u8>,
    /// The unread bytes start here.
    read: usize,
    /// The event being looked at, from `peek` until `consume`.
    current: Option<Current>,
    /// Holds an event that is not in one piece in `buffer`.
    joined: Vec<u8>,
    compressed: Option<zstd::Decoder<'static, Cursor<Vec<u8>>>>,
    format: Format,
    /// The end of the last event consumed.
    position: Position,
}

struct Current {
    header: Header,
    in_joined: bool,
    body: std::ops::Range<usize>,
    is_inner: bool,
}

impl EventStream {
    /// `has_checksums` holds until a format description says otherwise.
    pub fn new(framing: Framing, position: Position, has_checksums: bool) -> Self {
        let format = Format { has_checksums, ..Format::default() };
        Self {
            framing,
            buffer: Vec::new(),
            read: 0,
            current: None,
            joined: Vec::new(),
            compressed: None,
            format,
            position,
        }
    }

    pub fn position(&self) -> &Position {
        &self.position
    }

    pub fn has_partial_event(&self) -> bool {
        self.read < self.buffer.len()
    }

    /// Where to append new bytes, with room to spare. Only for use after [`Next::NeedsBytes`].
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer.drain(..std::mem::take(&mut self.read));
        if self.buffer.len() < READ_BYTES / 2 {
            self.buffer.shrink_to(READ_BYTES);
            self.joined = Vec::new();
        }
        self.buffer.reserve(READ_BYTES.saturating_sub(self.buffer.len()).max(READ_BYTES / 2));
        &mut self.buffer
    }

    /// The next event. It stays the next one until [`Self::consume`].
    #[inline]
    pub fn peek(&mut self) -> Parsed<Next<'_>> {
        while self.current.is_none() {
            if self.compressed.is_some() {
                self.current = self.next_inner()?;
                continue;
            }
            let Some((in_joined, mut range)) = self.cut()? else { return Ok(Next::NeedsBytes) };
            if self.framing == Framing::Packets {
                if self.bytes(in_joined)[range.clone()].first() != Some(&0) {
                    return Ok(Next::Packet(&self.bytes(in_joined)[range]));
                }
                range.start += 1;
            }
            self.open(in_joined, range)?;
        }
        let current = self.current.as_ref().expect("the loop ended");
        Ok(Next::Event(Event {
            header: current.header,
            body: &self.bytes(current.in_joined)[current.body.clone()],
            format: self.format,
            file: &self.position.file,
            start: self.start_of(current),
        }))
    }

    #[inline]
    pub fn consume(&mut self) -> Parsed<()> {
        let current = self.current.take().expect("an event was peeked at");
        let (header, mut body) = (current.header, Bytes(&self.bytes(current.in_joined)[current.body.clone()]));
        if self.framing == Framing::Packets && header.kind == kind::ROTATE {
            let offset = body.little_endian(8)?;
            self.position = Position { file: name(body.0)?.to_owned(), offset };
        } else if header.kind == kind::HEARTBEAT {
            // It tells of transactions that the server has passed over because we have them.
            if body.0 == self.position.file.as_bytes() {
                self.position.offset = self.position.offset.max(header.end.into());
            }
        } else if self.has_place(&current) {
            self.position.offset = self.start_of(&current) + u64::from(header.size);
        }
        Ok(())
    }

    #[inline]
    fn bytes(&self, in_joined: bool) -> &[u8] {
        if in_joined { &self.joined } else { &self.buffer }
    }

    #[inline]
    fn has_place(&self, current: &Current) -> bool {
        !current.is_inner
            && (self.framing == Framing::File || (current.header.end != 0 && !current.header.is_artificial()))
    }

    /// A server leaves out some events, and a header holds only 32 bits of a position.
    #[inline]
    fn start_of(&self, current: &Current) -> u64 {
        let skipped = current.header.end.wrapping_sub(current.header.size).wrapping_sub(self.position.offset as u32);
        let is_forward = self.framing == Framing::Packets && self.has_place(current) && skipped < 1 << 31;
        self.position.offset + if is_forward { u64::from(skipped) } else { 0 }
    }

    /// Takes one whole event or payload off the buffer.
    #[inline]
    fn cut(&mut self) -> Parsed<Option<(bool, std::ops::Range<usize>)>> {
        let unread = &self.buffer[self.read..];
        let packet_length =
            |at: usize| Some(u32::from_le_bytes(*unread.get(at..)?.first_chunk()?) as usize & PACKET_BYTES_MAX);
        let (skip, length) = match self.framing {
            Framing::File if unread.len() < HEADER_BYTES => return Ok(None),
            Framing::File => (0, Header::read(unread)?.size as usize),
            Framing::Packets => match packet_length(0) {
                None => return Ok(None),
                Some(PACKET_BYTES_MAX) => {
                    let mut last = 0;
                    while packet_length(last) == Some(PACKET_BYTES_MAX) {
                        last += 4 + PACKET_BYTES_MAX;
                    }
                    let end = packet_length(last).map(|length| last + 4 + length).filter(|&end| end <= unread.len());
                    let Some(end) = end else { return Ok(None) };
                    self.joined.clear();
                    unread[..end]
                        .chunks(4 + PACKET_BYTES_MAX)
                        .for_each(|packet| self.joined.extend_from_slice(&packet[4..]));
                    self.read += end;
                    return Ok(Some((true, 0..self.joined.len())));
                }
                Some(length) => (4, length),
            },
        };
        if unread.len() < skip + length {
            return Ok(None);
        }
        self.read += skip + length;
        Ok(Some((false, self.read - length..self.read)))
    }

    #[inline]
    fn open(&mut self, in_joined: bool, range: std::ops::Range<usize>) -> Parsed<()> {
        let event = &self.bytes(in_joined)[range.clone()];
        let header = Header::read(event)?;
        if header.size as usize != event.len() {
            return Err(Unreadable::Malformed("size"));
        }
        let mut body_length = event.len() - HEADER_BYTES;
        if header.kind == kind::FORMAT_DESCRIPTION {
            self.format = Format::read(&header, event)?;
        } else if self.format.has_checksums {
            body_length = checked_body(event)?.len();
        } else if self.framing == Framing::File && self.format.server_version == 0 {
            return Err(Unreadable::Malformed("start: a file begins with a format description"));
        }
        let body = range.start + HEADER_BYTES..range.start + HEADER_BYTES + body_length;
        self.current = Some(Current { header, in_joined, body: body.clone(), is_inner: false });
        if header.kind == kind::TRANSACTION_PAYLOAD {
            self.compressed = Some(unpack(Bytes(&self.bytes(in_joined)[body]))?);
            self.consume()?;
        }
        Ok(())
    }

    /// Inflates one event at a time, so that memory does not depend on the transaction's size.
    fn next_inner(&mut self) -> Parsed<Option<Current>> {
        let decoder = self.compressed.as_mut().expect("the caller looked");
        let damaged = || Unreadable::Malformed("compressed transaction");
        self.joined.clear();
        if decoder.take(HEADER_BYTES as u64).read_to_end(&mut self.joined).map_err(|_| damaged())? == 0 {
            self.compressed = None;
            return Ok(None);
        }
        let header = Header::read(&self.joined)?;
        let size = header.size as usize;
        decoder.take((size - HEADER_BYTES) as u64).read_to_end(&mut self.joined).map_err(|_| damaged())?;
        if self.joined.len() != size || header.kind == kind::TRANSACTION_PAYLOAD {
            return Err(damaged());
        }
        Ok(Some(Current { header, in_joined: true, body: HEADER_BYTES..size, is_inner: true }))
    }
}

fn unpack(mut body: Bytes<'_>) -> Parsed<zstd::Decoder<'static, Cursor<Vec<u8>>>> {
    const END: u64 = 0;
    const METHOD: u64 = 2;
    const ZSTD: u64 = 0;
    loop {
        let field = body.packed()?;
        if field == END {
            return zstd::Decoder::with_buffer(Cursor::new(body.0.to_vec()))
                .map_err(|_| Unreadable::Malformed("compressed transaction"));
        }
        let mut value = Bytes(body.packed_sized()?);
        if field == METHOD && value.packed()? != ZSTD {
            return Err(Unreadable::Unsupported("a transaction that is packed with another method than zstd".into()));
        }
    }
}
