//! What a reader sends back to acknowledge events. It is opaque to the reader.

use std::{fmt, str::FromStr};

use cdc_change::Cursor;
use cdc_program::Fault;

#[derive(Clone, Copy, PartialEq)]
pub enum Token {
    /// The events from `start` to `end`. It stays good across a restart.
    Stretch { epoch: u32, start: u64, end: Cursor },
    /// A page of a shared subscription.
    Share(u64),
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stretch { epoch, start, end } => write!(f, "{epoch:x}.{start}.{end}"),
            Self::Share(page) => write!(f, "s.{page:x}"),
        }
    }
}

impl Token {
    pub fn foreign() -> Fault {
        Fault::reconfigure(
            "this subscription did not give out that token",
            "send a page's `ack` or an event's `id` as it is",
        )
    }
}

impl FromStr for Token {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let parse = || match text.split_once('.')? {
            ("s", page) => u64::from_str_radix(page, 16).ok().map(Self::Share),
            (epoch, rest) => {
                let (epoch, (start, end)) = (u32::from_str_radix(epoch, 16).ok()?, rest.split_once('.')?);
                Some(Self::Stretch { epoch, start: start.parse().ok()?, end: end.parse().ok()? })
            }
        };
        parse().ok_or_else(Self::foreign)
    }
}
