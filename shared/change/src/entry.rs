//! The entries of a batch. Their order here is part of the stored format: add variants only at the end.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::{Cursor, Damage, Ddl, Patterns, Row, RowChange, TableName, TableSchema};

/// Chosen at random by whoever asks for a snapshot, so that asking twice is harmless.
pub type SnapshotId = u64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Entry<'a> {
    /// An encoded [`TableSchema`]. A batch's schemas are numbered from 0 as they appear.
    Schema(#[serde(with = "serde_bytes")] &'a [u8]),
    /// Opens a transaction. It is repeated in each batch that the transaction goes on in.
    Begin(#[serde(borrow)] Transaction<'a>),
    Rows(#[serde(borrow)] Rows<'a>),
    Ddl(Box<Ddl>),
    Commit,
    /// Stands between transactions, and only concerns the subscription that asked for it.
    Snapshot(SnapshotId, #[serde(borrow)] SnapshotStep<'a>),
    /// From here on the topic holds these tables, and no longer the ones that it held before.
    Captures(Patterns),
    /// An operator made erosa leave out changes here. The text says which.
    Gap(String),
    /// Otter wrote the mark of its transaction's link. Only otter reads these.
    Mark {
        /// How far the link's own topic is applied once the transaction commits, if the mark has moved.
        applied: Option<Cursor>,
        /// What the link has to tell another, or nothing.
        #[serde(with = "serde_bytes")]
        note: &'a [u8],
    },
}

impl Entry<'_> {
    /// How many of the topic's offsets the entry takes: one for each event.
    pub fn offsets(&self) -> u64 {
        match self {
            Self::Schema(_) | Self::Begin(_) | Self::Commit => 0,
            Self::Rows(rows) | Self::Snapshot(_, SnapshotStep::Rows(rows)) => rows.count.into(),
            Self::Ddl(_) | Self::Snapshot(..) | Self::Captures(_) | Self::Gap(_) | Self::Mark { .. } => 1,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Transaction<'a> {
    /// Empty if the source has no GTIDs.
    pub gtid: &'a str,
    /// The binlog file, and the transaction's start in it.
    pub file: &'a str,
    pub position: u64,
    /// The commit time in microseconds since 1970.
    pub time_us: i64,
    /// The site where it was first written.
    pub origin: &'a str,
    /// The link of otter's that applied it to this server, or empty.
    pub link: &'a str,
    pub server_id: u32,
    pub thread_id: u32,
    /// The storage engine's transaction number, or 0.
    pub xid: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    Insert,
    Update,
    Delete,
}

/// Changes of one kind to one table.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rows<'a> {
    pub schema: u32,
    pub op: Op,
    /// The source ran foreign-key actions for these changes and did not log the rows that those touched.
    pub cascades: bool,
    pub count: u32,
    /// One row for each change; an update has the row before, then the row after.
    #[serde(with = "serde_bytes")]
    pub bytes: &'a [u8],
}

impl<'a> Rows<'a> {
    #[inline]
    pub fn changes(self) -> impl Iterator<Item = Result<RowChange<'a>, Damage>> {
        let mut rest = self.bytes;
        (0..self.count).map(move |_| {
            let first = Row::take(&mut rest)?;
            Ok(match self.op {
                Op::Insert => RowChange::Insert { after: first },
                Op::Update => RowChange::Update { before: first, after: Row::take(&mut rest)? },
                Op::Delete => RowChange::Delete { before: first },
            })
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum SnapshotStep<'a> {
    /// The databases, each with its CREATE statement, and the tables that are to come.
    Plan {
        /// Tells the source from every other running server.
        server: String,
        databases: Vec<(String, String)>,
        tables: Vec<TableName>,
    },
    /// Forget every row of this table. From here on, its changes and `Rows` together make it whole.
    /// A table begins again if its snapshot was upset.
    TableBegin {
        table: TableName,
        /// As SHOW CREATE TABLE prints it.
        create: Vec<u8>,
    },
    /// Rows as they are at this place in the topic, as inserts. The reader may have some of them from changes.
    Rows(#[serde(borrow)] Rows<'a>),
    TableEnd {
        table: TableName,
    },
    End,
    /// In place of `End`: the rest cannot be read.
    Failed {
        error: String,
        fix: String,
    },
}

/// Decodes each schema once, however many batches carry it, and lets a reader keep what it derives from one.
pub struct SchemaCache<T>(HashMap<Box<[u8]>, Arc<T>>);

impl<T> Default for SchemaCache<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> SchemaCache<T> {
    const SCHEMAS_MAX: usize = 20_000;

    pub fn get(&mut self, encoded: &[u8], derive: impl FnOnce(TableSchema) -> T) -> Result<Arc<T>, Damage> {
        if let Some(known) = self.0.get(encoded) {
            return Ok(known.clone());
        }
        let schema = postcard::from_bytes::<TableSchema>(encoded)
            .ok()
            .filter(|schema| schema.key.iter().all(|&column| column < schema.columns.len()))
            .ok_or(Damage::Malformed("schema"))?;
        if self.0.len() >= Self::SCHEMAS_MAX {
            self.0.clear();
        }
        Ok(self.0.entry(encoded.into()).or_insert(Arc::new(derive(schema))).clone())
    }
}
