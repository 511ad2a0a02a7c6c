//! The binlog's format. Every reader here borrows its input and answers damage with [`Unreadable`].

pub mod bytes;
pub mod event;
pub mod gtid;
pub mod query;
pub mod rows;
pub mod stream;
pub mod table_map;

use std::{cmp::Ordering, fmt};

use serde::{Deserialize, Serialize};

/// Why an event cannot be read.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the event's checksum does not match its bytes")]
    Checksum,
    #[error("the event has a malformed {0}")]
    Malformed(&'static str),
    #[error("a row has an ENUM or SET member that its definition lacks")]
    UnknownMember,
    #[error("erosa cannot read {0}")]
    Unsupported(String),
}

pub type Parsed<T> = Result<T, Unreadable>;

/// A place in one server's binlog. It means nothing on another server.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub file: String,
    pub offset: u64,
}

impl Position {
    fn file_number(&self) -> Option<u64> {
        self.file.rsplit_once('.')?.1.parse().ok()
    }

    pub fn has_reached(&self, other: &Self) -> bool {
        // Names do not sort: binlog.1000000 follows binlog.999999.
        let files =
            if self.file == other.file { Ordering::Equal } else { self.file_number().cmp(&other.file_number()) };
        files.then(self.offset.cmp(&other.offset)).is_ge()
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.offset)
    }
}
