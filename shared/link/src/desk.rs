//! Otter's desk: the link by which the broker asks a running otter for what only the databases know.

use std::{collections::BTreeSet, fmt};

use cdc_program::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// What an otter answers for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Matter {
    /// The log at `to` of the writes that came from `from` and lost.
    Conflicts {
        sync: String,
        from: String,
        to: String,
    },
    Migrations {
        server: String,
    },
    /// Only the otter that runs the job answers for it.
    Reshard {
        cluster: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub number: u64,
    pub matter: Matter,
    /// The id of a job to switch. Without it, the matter is only to be shown.
    pub switch: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromDesk {
    /// The first message.
    Offer(BTreeSet<Matter>),
    /// The broker passes it on unread, so that every number keeps its digits.
    Answer(u64, Result<Box<RawValue>>),
}

impl fmt::Display for Matter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conflicts { sync, to, .. } => write!(f, "the conflicts of `{sync}` at `{to}`"),
            Self::Migrations { server } => write!(f, "the migrations on `{server}`"),
            Self::Reshard { cluster } => write!(f, "the reshard of `{cluster}`"),
        }
    }
}
