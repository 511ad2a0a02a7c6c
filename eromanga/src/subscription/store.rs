//! Subscriptions on disk.
//!
//! A definition is a record, synced before it is confirmed. A cursor moves often, so it is in sled, whose flush a
//! power cut can undo; that only delivers events again.

use std::path::{Path, PathBuf};

use cdc_change::{Cursor, Patterns};
use cdc_format::Format;
use cdc_link::{Controls, SnapshotRequest};
use cdc_program::Result;
use serde::{Deserialize, Serialize};

use crate::record::{self, disk_fault};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub topic: String,
    /// An otter reads it over a link.
    pub linked: bool,
    pub tables: Option<Patterns>,
    pub format: Format,
    pub bigint_as_string: bool,
    pub snapshot: bool,
    pub ack_timeout_ms: u64,
}

impl Definition {
    pub fn snapshot_request(&self) -> Option<SnapshotRequest> {
        let tables = self.tables.clone().unwrap_or_else(Patterns::all);
        self.snapshot.then(|| SnapshotRequest { id: fastrand::u64(..), tables, except: Vec::new() })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    /// Random. It tells this subscription from an earlier one of its name.
    pub id: u64,
    pub definition: Definition,
    pub created_at: Cursor,
    pub controls: Controls,
    /// The newest snapshot asked for.
    pub snapshot: Option<SnapshotRequest>,
    pub snapshot_published: bool,
}

pub struct Store {
    folder: PathBuf,
    cursors: sled::Db,
}

impl Store {
    pub fn open(data: &Path) -> Result<Self> {
        let (folder, cursors) = (data.join("subscriptions"), data.join("cursors-v1"));
        record::create_folder(&folder)?;
        let opened = sled::Config::new().path(&cursors).cache_capacity(1 << 20).open();
        Ok(Self { folder, cursors: opened.map_err(|error| disk_fault(&cursors)(error.into()))? })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.json"))
    }

    fn fault(&self, error: sled::Error) -> cdc_program::Fault {
        disk_fault(&self.folder)(error.into())
    }

    pub fn load(&self) -> Result<Vec<(String, Stored)>> {
        let read = |name: String| record::read(&self.path(&name)).map(|stored| stored.map(|stored| (name, stored)));
        record::list(&self.folder, ".json")?.into_iter().filter_map(|name| read(name).transpose()).collect()
    }

    pub fn create(&self, name: &str, definition: Definition, created_at: Cursor) -> Result<Stored> {
        let (id, snapshot) = (fastrand::u64(..), definition.snapshot_request());
        let stored =
            Stored { id, definition, created_at, controls: Controls::default(), snapshot, snapshot_published: false };
        self.save(name, &stored)?;
        Ok(stored)
    }

    pub fn save(&self, name: &str, stored: &Stored) -> Result<()> {
        tokio::task::block_in_place(|| record::write(&self.path(name), stored))
    }

    pub fn delete(&self, name: &str, id: u64) -> Result<()> {
        let path = self.path(name);
        std::fs::remove_file(&path).and_then(|()| record::sync_parent(&path)).map_err(disk_fault(&path))?;
        self.cursors.remove(id.to_le_bytes()).map(drop).map_err(|error| self.fault(error))
    }

    pub fn cursor(&self, stored: &Stored) -> Result<Cursor> {
        let found = self.cursors.get(stored.id.to_le_bytes()).map_err(|error| self.fault(error))?;
        Ok(found.and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or(stored.created_at))
    }

    pub fn set_cursor(&self, id: u64, cursor: Cursor) -> Result<()> {
        let bytes = postcard::to_stdvec(&cursor).expect("a cursor is plain data");
        self.cursors.insert(id.to_le_bytes(), bytes).map(drop).map_err(|error| self.fault(error))
    }

    /// After this, the cursors outlive the process.
    pub fn flush(&self) -> Result<()> {
        tokio::task::block_in_place(|| self.cursors.flush()).map(drop).map_err(|error| self.fault(error))
    }
}
