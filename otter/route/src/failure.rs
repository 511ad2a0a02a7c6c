//! Why a statement has no answer.

use std::{fmt::Display, io};

use cdc_program::Fault;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub enum Failure {
    /// The client gets this, and goes on.
    Sql(Box<SqlError>),
    /// A shard no longer has its place in the map. The statement has changed nothing, and may wait for the new map.
    Outdated,
    /// Likewise, but the transaction cannot go on, as it has used a shard that has given the key away.
    Moved,
    /// A connection to a shard broke, and with it went whatever the session had open there.
    Lost(String),
    Client(io::Error),
}

#[derive(Debug, Clone)]
pub struct SqlError {
    pub code: u16,
    pub state: [u8; 5],
    pub message: Vec<u8>,
}

/// An error's number and SQLSTATE, as the servers have them.
#[derive(Clone, Copy)]
pub struct Code(pub u16, &'static [u8; 5]);

impl Code {
    pub const TOO_MANY_CONNECTIONS: Self = Self(1040, b"08004");
    pub const BAD_HANDSHAKE: Self = Self(1043, b"08S01");
    pub const DATABASE_DENIED: Self = Self(1044, b"42000");
    pub const ACCESS_DENIED: Self = Self(1045, b"28000");
    pub const UNKNOWN_COMMAND: Self = Self(1047, b"08S01");
    pub const UNKNOWN_DATABASE: Self = Self(1049, b"42000");
    pub const UNKNOWN_COLUMN: Self = Self(1054, b"42S22");
    pub const DUPLICATE: Self = Self(1062, b"23000");
    pub const SYNTAX: Self = Self(1064, b"42000");
    pub const UNKNOWN_THREAD: Self = Self(1094, b"HY000");
    pub const NOT_THREAD_OWNER: Self = Self(1095, b"HY000");
    pub const OTHER: Self = Self(1105, b"HY000");
    pub const VALUE_COUNT: Self = Self(1136, b"21S01");
    pub const COMMAND_DENIED: Self = Self(1142, b"42000");
    pub const UNKNOWN_TABLE: Self = Self(1146, b"42S02");
    pub const PACKET_TOO_LARGE: Self = Self(1153, b"08S01");
    pub const LOCK_WAIT_TIMEOUT: Self = Self(1205, b"HY000");
    pub const WRONG_ARGUMENTS: Self = Self(1210, b"HY000");
    pub const DEADLOCK: Self = Self(1213, b"40001");
    pub const REFUSED: Self = Self(1235, b"42000");
    pub const UNKNOWN_STATEMENT: Self = Self(1243, b"HY000");
    pub const UNKNOWN_SAVEPOINT: Self = Self(1305, b"42000");
    pub const INTERRUPTED: Self = Self(1317, b"70100");
    pub const SHARD_UNREACHABLE: Self = Self(1429, b"HY000");
    pub const TOO_MANY_STATEMENTS: Self = Self(1461, b"42000");
    pub const IN_TRANSACTION: Self = Self(1568, b"25001");
    pub const TLS_REQUIRED: Self = Self(3159, b"HY000");

    pub fn error(self, message: impl Display) -> SqlError {
        SqlError { code: self.0, state: *self.1, message: message.to_string().into() }
    }

    pub fn failure(self, message: impl Display) -> Failure {
        self.error(message).into()
    }
}

/// For what one server would answer, and the router cannot answer exactly.
pub fn refuse(reason: impl Display, fix: impl Display) -> Failure {
    Code::REFUSED.failure(format_args!("otter route refuses this: {reason}; {fix}"))
}

pub fn unreadable(what: impl Display) -> Failure {
    refuse(format_args!("it cannot read {what}"), "write it more plainly")
}

impl Failure {
    pub fn is(&self, code: Code) -> bool {
        self.code() == Some(code.0)
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Sql(error) = self { Some(error.code) } else { None }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sql(error) => f.write_str(&String::from_utf8_lossy(&error.message)),
            Self::Outdated | Self::Moved => f.write_str(cdc_shard::NOT_OWNED),
            Self::Lost(why) => f.write_str(why),
            Self::Client(error) => error.fmt(f),
        }
    }
}

impl From<SqlError> for Failure {
    fn from(error: SqlError) -> Self {
        // Only its text tells a guard's SIGNAL from that of a user's trigger.
        if error.state == *b"45000" && error.message == cdc_shard::NOT_OWNED.as_bytes() {
            Self::Moved
        } else {
            Self::Sql(Box::new(error))
        }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Code::SHARD_UNREACHABLE.failure(format_args!("otter route: {}; {}", fault.error, fault.fix))
    }
}
