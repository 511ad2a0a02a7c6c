//! An event's header and checksum, and the format description that says how to read them.

use super::{Parsed, Unreadable, bytes::Bytes};

pub const HEADER_BYTES: usize = 19;
/// No server sends a larger packet.
pub const EVENT_BYTES_MAX: usize = (1 << 30) + (1 << 20);
const CHECKSUM_BYTES: usize = 4;

/// Event types.
pub mod kind {
    pub const QUERY: u8 = 2;
    pub const STOP: u8 = 3;
    pub const ROTATE: u8 = 4;
    pub const INTVAR: u8 = 5;
    pub const APPEND_BLOCK: u8 = 9;
    pub const DELETE_FILE: u8 = 11;
    pub const RAND: u8 = 13;
    pub const USER_VAR: u8 = 14;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const BEGIN_LOAD_QUERY: u8 = 17;
    pub const EXECUTE_LOAD_QUERY: u8 = 18;
    pub const TABLE_MAP: u8 = 19;
    pub const WRITE_ROWS_V1: u8 = 23;
    pub const UPDATE_ROWS_V1: u8 = 24;
    pub const DELETE_ROWS_V1: u8 = 25;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const IGNORABLE: u8 = 28;
    pub const ROWS_QUERY: u8 = 29;
    pub const WRITE_ROWS: u8 = 30;
    pub const UPDATE_ROWS: u8 = 31;
    pub const DELETE_ROWS: u8 = 32;
    pub const GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const PREVIOUS_GTIDS: u8 = 35;
    pub const TRANSACTION_CONTEXT: u8 = 36;
    pub const VIEW_CHANGE: u8 = 37;
    pub const XA_PREPARE: u8 = 38;
    pub const PARTIAL_UPDATE_ROWS: u8 = 39;
    pub const TRANSACTION_PAYLOAD: u8 = 40;
    pub const TAGGED_GTID: u8 = 42;
    pub const MARIADB_ANNOTATE_ROWS: u8 = 160;
    pub const MARIADB_CHECKPOINT: u8 = 161;
    pub const MARIADB_GTID: u8 = 162;
    pub const MARIADB_GTID_LIST: u8 = 163;
    pub const MARIADB_START_ENCRYPTION: u8 = 164;
    pub const MARIADB_COMPRESSED_QUERY: u8 = 165;
    pub const MARIADB_COMPRESSED_WRITE_ROWS: u8 = 166;
    pub const MARIADB_COMPRESSED_UPDATE_ROWS: u8 = 167;
    pub const MARIADB_COMPRESSED_DELETE_ROWS: u8 = 168;
}

#[derive(Debug, Clone, Copy)]
pub struct Header {
    pub time_s: u32,
    pub kind: u8,
    pub server_id: u32,
    pub size: u32,
    /// The low 32 bits of the event's end in its file, or 0 if it has no place there.
    pub end: u32,
    flags: u16,
}

impl Header {
    const FILE_IN_USE: u8 = 0x01;
    const THREAD_SPECIFIC: u16 = 0x04;
    const ARTIFICIAL: u16 = 0x20;
    const IGNORABLE: u16 = 0x80;

    #[inline]
    pub fn read(bytes: &[u8]) -> Parsed<Self> {
        let mut bytes = Bytes(bytes);
        let (time_s, kind, server_id) = (bytes.u32()?, bytes.u8()?, bytes.u32()?);
        let header = Self { time_s, kind, server_id, size: bytes.u32()?, end: bytes.u32()?, flags: bytes.u16()? };
        if !(HEADER_BYTES..=EVENT_BYTES_MAX).contains(&(header.size as usize)) {
            return Err(Unreadable::Malformed("size"));
        }
        Ok(header)
    }

    /// Set on every statement that uses a temporary table, and on some others.
    pub fn is_thread_specific(&self) -> bool {
        self.flags & Self::THREAD_SPECIFIC != 0
    }

    /// The server made it up for this connection.
    pub fn is_artificial(&self) -> bool {
        self.flags & Self::ARTIFICIAL != 0
    }

    /// The server says that a reader which does not know it loses nothing.
    pub fn is_ignorable(&self) -> bool {
        self.flags & Self::IGNORABLE != 0
    }
}

/// What a file's first event says of the events after it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Format {
    pub mariadb: bool,
    pub server_version: u32,
    pub has_checksums: bool,
    /// When the file was begun. It tells the file from another of the same name.
    pub created_s: u32,
}

impl Format {
    pub fn read(header: &Header, event: &[u8]) -> Parsed<Self> {
        let mut body = Bytes(&event[HEADER_BYTES..]);
        let (version, name, _, header_bytes) = (body.u16()?, body.take(50)?, body.u32()?, body.u8()?);
        if version != 4 || usize::from(header_bytes) != HEADER_BYTES {
            return Err(Unreadable::Unsupported("a binlog from before MySQL 5.1".into()));
        }
        let name = String::from_utf8_lossy(name);
        let mut numbers = name.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse::<u8>().unwrap_or(0));
        let server_version = (0..3).fold(0, |version, _| version * 100 + u32::from(numbers.next().unwrap_or(0)));
        let mariadb = name.contains("MariaDB");
        let knows_checksums = server_version >= if mariadb { 50300 } else { 50601 };
        let method = body.0.len().checked_sub(CHECKSUM_BYTES + 1).map(|index| body.0[index]);
        let has_checksums = knows_checksums && method != Some(0);
        if has_checksums {
            // The server clears this flag in place when it closes the file, so the checksum leaves it out.
            let mut closed = event.to_vec();
            closed[HEADER_BYTES - 2] &= !Header::FILE_IN_USE;
            checked_body(&closed)?;
        }
        Ok(Self { mariadb, server_version, has_checksums, created_s: header.time_s })
    }
}

/// The bytes between the header and a checksum that is right.
#[inline]
pub fn checked_body(event: &[u8]) -> Parsed<&[u8]> {
    match event.split_last_chunk::<CHECKSUM_BYTES>() {
        Some((covered, sum)) if covered.len() >= HEADER_BYTES && crc32fast::hash(covered).to_le_bytes() == *sum => {
            Ok(&covered[HEADER_BYTES..])
        }
        _ => Err(Unreadable::Checksum),
    }
}
