//! What one link tells another through its marks. Notes are stored in topics: add variants only at the end.

use cdc_change::{Cursor, Damage, Op, Row, Rows, TableName};
use serde::{Deserialize, Serialize};

use crate::{
    apply::Statement,
    target::marks::{Marks, NoteLane},
};

const VERSION: u8 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub enum Note<'a> {
    /// Up: all that was committed before it is before it in the topic.
    Heartbeat(u64),
    /// Up: the high site's version of these rows, for the low site to take.
    Realigns(#[serde(borrow)] Versions<'a>),
    /// Up: changes to these rows were made under another definition. Asks for [`Self::Answers`].
    Asks(#[serde(borrow)] Question<'a>),
    /// Up: writes that lost live on in this table of the low site, where no key can find them.
    WantsCopy(TableName),
    /// Up, to the next link up: the changes that follow are one transaction of a lower site.
    Begins(#[serde(borrow)] Provenance<'a>),
    /// Down, at the high site: these tables are about to be emptied at the low site, and copied.
    WillCopy(Vec<TableName>),
    /// Down: the low site's version of some rows, and the offsets of the changes that it stands for.
    Answers(#[serde(borrow)] Question<'a>, #[serde(borrow)] Versions<'a>),
    /// Down, to the next link down: a higher site wrote these keys, though the binlog may show no change.
    Touches(#[serde(borrow)] Versions<'a>),
    /// Down: `None` if the table is not in the sync.
    Stands(TableName, Option<Standing>),
    /// Down: the low site was found fit, and from here on its tables are otter's to create.
    HasPlanned,
    /// Down: DDL of this connection is otter's.
    RunsDdl { thread: u32 },
    /// Down: its next DDL is the high site's event that ends here.
    RunsEvent { end: Cursor },
}

/// What a table of the low site is like.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    /// It is to be emptied or is being compared, so no write to it can stay.
    Doomed,
    /// Its copy is arriving.
    Filling,
    Live,
}

/// Where and when a write was first made.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Provenance<'a> {
    pub site: &'a str,
    pub gtid: &'a str,
    pub file: &'a str,
    pub position: u64,
    pub time_us: i64,
}

/// Packed rows of one table.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Versions<'a> {
    #[serde(with = "serde_bytes")]
    pub schema: &'a [u8],
    /// Only their keys count.
    #[serde(with = "serde_bytes")]
    pub absent: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub present: &'a [u8],
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Question<'a> {
    #[serde(with = "serde_bytes")]
    pub schema: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub keys: &'a [u8],
    /// For each key, the offset of a change to it that waits in the conflict log.
    pub offsets: Vec<u64>,
    /// How often answers for these rows have been refused.
    pub refusals: u8,
    /// A row that is absent may have gone with its partition, so its change stays in the log.
    pub doubts_absence: bool,
}

pub fn rows_in(mut packed: &[u8]) -> impl Iterator<Item = Row<'_>> + Clone {
    std::iter::from_fn(move || Row::take(&mut packed).ok())
}

impl<'a> Versions<'a> {
    /// Deletes, and then rows to write.
    pub fn as_changes(self) -> [Rows<'a>; 2] {
        [(Op::Delete, self.absent), (Op::Insert, self.present)].map(|(op, bytes)| Rows {
            schema: 0,
            op,
            cascades: false,
            count: rows_in(bytes).count() as u32,
            bytes,
        })
    }
}

impl<'a> Note<'a> {
    /// `None` for a mark without a note, or with a reshard's.
    pub fn decode(bytes: &'a [u8]) -> Result<Option<Self>, Damage> {
        match bytes.split_first() {
            None => Ok(None),
            Some(_) if cdc_shard::Handover::is_one(bytes) => Ok(None),
            Some((&VERSION, note)) => postcard::from_bytes(note).map(Some).map_err(|_| Damage::Malformed("note")),
            Some((&version, _)) => Err(Damage::NewerVersion(version.into())),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_vec(&(VERSION, self)).expect("a note is plain data")
    }

    pub fn statement(&self, marks: &Marks) -> Statement {
        marks.note(NoteLane::Transaction, &self.encode())
    }
}
