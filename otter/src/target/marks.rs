//! Otter's own tables on the target, which give exactly-once apply.
//!
//! Every transaction first writes a mark: the cursor that it brings the target to. A crash keeps both the rows and
//! the mark, or neither. Each connection has a mark of its own and they commit in order, so the highest is the truth.
//!
//! An otter that starts gives the marks a new epoch. That waits for every transaction of the one before, a COMMIT
//! whose reply was lost included, and after it the old one's marks match no row, so it can commit nothing more.
//!
//! Erosa publishes each mark, and reads its columns by their places. So a mark also says where its transaction came
//! from, and can carry a note to the other direction of a multi-site sync.

use cdc_change::{Cursor, TableName};
use cdc_config::{Hop, Role};
use cdc_mysql::{Connection, quote_text, write_string};
use cdc_program::{Fault, Result};

use crate::{
    apply::{Expect, Statement},
    sync::Note,
};

const DATABASE: &str = TableName::OTTER_DATABASE;
/// Of these tables and of the JSON in them.
const VERSION: u32 = 1;
const LINK: &str = "link VARBINARY(255) NOT NULL";
const TABLES: [(&str, &str); 3] = [
    (
        "marks",
        "lane TINYINT UNSIGNED NOT NULL, version INT UNSIGNED NOT NULL, epoch BIGINT UNSIGNED NOT NULL, \
         counter BIGINT UNSIGNED NOT NULL DEFAULT 0, next_offset BIGINT UNSIGNED, batch BIGINT UNSIGNED, \
         origin VARBINARY(100), note LONGBLOB, PRIMARY KEY (link, lane)",
    ),
    ("state", "name VARBINARY(500) NOT NULL, value LONGTEXT NOT NULL, PRIMARY KEY (link, name)"),
    (
        "skipped",
        "id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY, event_offset BIGINT UNSIGNED NOT NULL, \
         skipped_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, event LONGTEXT NOT NULL",
    ),
];

/// Lanes that carry only notes, so that each kind of writer has a row to itself.
#[derive(Clone, Copy)]
pub enum NoteLane {
    /// Commands other than `otter run`, which have no epoch.
    Guest = 253,
    Transaction = 254,
    Heartbeat = 255,
}

#[derive(Clone)]
pub struct Marks {
    /// As a literal.
    link: String,
    epoch: u64,
    /// Where a transaction came from, unless it says otherwise.
    origin: String,
    pub carries_notes: bool,
}

/// Creates those of otter's tables that are missing. Each has a name, and the columns that come after `link`.
pub async fn ensure_tables(connection: &mut Connection, tables: &[(&str, &str)]) -> Result<()> {
    let present = format!("SELECT table_name FROM information_schema.tables WHERE table_schema = '{DATABASE}'");
    let present: Vec<String> = connection.rows(present).await?;
    for (name, columns) in tables.iter().filter(|(name, _)| !present.iter().any(|table| table == name)) {
        let create =
            format!("CREATE TABLE IF NOT EXISTS {DATABASE}.{name} ({LINK}, {columns}) ENGINE=InnoDB CHARSET=utf8mb4");
        connection.execute(format!("CREATE DATABASE IF NOT EXISTS {DATABASE}; {create}")).await?;
    }
    Ok(())
}

async fn has_state(connection: &mut Connection) -> Result<bool> {
    connection.has_table(&TableName::new(DATABASE, "state")).await
}

/// The entries of the links' state that hold `part`, each with its link. Those of the link `except` are not even read.
pub async fn entries_with(connection: &mut Connection, part: &str, except: &str) -> Result<Vec<(String, String)>> {
    let (part, except) = (quote_text(part), quote_text(except));
    let sql = format!("SELECT link, value FROM {DATABASE}.state WHERE link <> {except} AND INSTR(value, {part})");
    if has_state(connection).await? { connection.rows(sql).await } else { Ok(Vec::new()) }
}

/// An entry of any link's state, if the server has it.
pub async fn peek_state(connection: &mut Connection, link: &str, name: &str) -> Result<Option<String>> {
    if !has_state(connection).await? {
        return Ok(None);
    }
    let (link, name) = (quote_text(link), quote_text(name));
    connection.first(format!("SELECT value FROM {DATABASE}.state WHERE link = {link} AND name = {name}")).await
}

fn note_statement(link: &str, lane: NoteLane, fence: &str, note: &[u8]) -> Statement {
    let mut sql = format!("UPDATE {DATABASE}.marks SET counter = counter + 1, note = _binary").into_bytes();
    write_string(&mut sql, note);
    sql.extend(format!(" WHERE link = {link} AND lane = {}{fence}", lane as u8).bytes());
    Statement { expect: Expect::Mark, ..sql.into() }
}

/// Gives a link that has no lanes of its own the row for [`guest_note`].
pub async fn admit_guest(connection: &mut Connection, link: &str) -> Result<()> {
    ensure_tables(connection, &TABLES).await?;
    let row = format!("{}, {}, {VERSION}, 0", quote_text(link), NoteLane::Guest as u8);
    connection
        .execute(format!("INSERT IGNORE INTO {DATABASE}.marks (link, lane, version, epoch) VALUES ({row})"))
        .await
        .map(drop)
}

/// A note in the name of a link that another process runs.
pub fn guest_note(link: &str, note: &[u8]) -> Statement {
    note_statement(&quote_text(link), NoteLane::Guest, "", note)
}

/// Waits for a link's open transactions, and holds back new ones until this transaction ends.
pub fn hold_back(link: &str) -> Statement {
    format!("SELECT COUNT(*) INTO @otter_locked FROM {DATABASE}.marks WHERE link = {} FOR UPDATE", quote_text(link))
        .into()
}

impl Marks {
    /// Fences every other writer of this link. Returns how far it has been applied.
    pub async fn take_over(connection: &mut Connection, hop: &Hop) -> Result<(Self, Option<Cursor>)> {
        ensure_tables(connection, &TABLES).await?;
        let (origin, carries_notes) = (hop.from.clone(), hop.role != Role::OneWay);
        let marks = Self { link: quote_text(&hop.link()), epoch: fastrand::u64(..), origin, carries_notes };
        let Self { link, epoch, .. } = &marks;
        let note_lanes = (NoteLane::Guest as usize..=NoteLane::Heartbeat as usize).filter(|_| marks.carries_notes);
        let rows: Vec<_> = (0..hop.connections)
            .chain(note_lanes)
            .map(|lane| format!("({link}, {lane}, {VERSION}, {epoch})"))
            .collect();
        let claim = format!(
            "BEGIN; UPDATE {DATABASE}.marks SET epoch = {epoch} WHERE link = {link}; \
             INSERT INTO {DATABASE}.marks (link, lane, version, epoch) VALUES {} ON DUPLICATE KEY UPDATE epoch = {epoch}",
            rows.join(", ")
        );
        connection.execute(claim).await?;
        let newest = format!(
            "SELECT version, next_offset, batch FROM {DATABASE}.marks WHERE link = {link} ORDER BY next_offset DESC LIMIT 1"
        );
        let (version, offset, batch): (u32, Option<u64>, Option<u64>) = connection.one(newest).await?;
        if version > VERSION {
            return Err(Fault::stop(
                format!("a newer otter wrote the marks on {}", connection.url),
                "upgrade this one",
            ));
        }
        connection.execute("COMMIT").await?;
        Ok((marks, offset.zip(batch).map(|(offset, batch)| Cursor { offset, batch })))
    }

    pub async fn exist(connection: &mut Connection, link: &str) -> Result<bool> {
        let sql =
            format!("SELECT 1 FROM {DATABASE}.state WHERE link = {} AND name LIKE 'table %' LIMIT 1", quote_text(link));
        Ok(connection.first::<u8>(sql).await?.is_some())
    }

    /// With no cursor it only checks the fence. The counter makes the server log it all the same.
    pub fn mark(&self, lane: usize, cursor: Option<Cursor>) -> Statement {
        self.mark_from(lane, cursor, None)
    }

    pub fn mark_from(&self, lane: usize, cursor: Option<Cursor>, origin: Option<&str>) -> Statement {
        let (Self { link, epoch, .. }, origin) = (self, quote_text(origin.unwrap_or(&self.origin)));
        let place = cursor
            .map(|Cursor { offset, batch }| format!(", next_offset = {offset}, batch = {batch}"))
            .unwrap_or_default();
        let sql = format!(
            "UPDATE {DATABASE}.marks SET counter = counter + 1{place}, origin = {origin} \
             WHERE link = {link} AND lane = {lane} AND epoch = {epoch}"
        );
        Statement { expect: Expect::Mark, ..sql.into() }
    }

    pub fn note(&self, lane: NoteLane, note: &[u8]) -> Statement {
        note_statement(&self.link, lane, &format!(" AND epoch = {}", self.epoch), note)
    }

    /// For a link that starts anew, perhaps on another topic.
    pub fn forget_cursor(&self) -> Statement {
        format!("UPDATE {DATABASE}.marks SET next_offset = NULL, batch = NULL WHERE link = {}", self.link).into()
    }

    /// Forgets the state as well.
    pub fn forget_all(&self) -> Vec<Statement> {
        vec![self.forget_cursor(), format!("DELETE FROM {DATABASE}.state WHERE link = {}", self.link).into()]
    }

    /// Takes a lock that lasts as long as the connection, for statements that cannot share a transaction with a mark.
    /// So it also waits for such a statement of a dead otter, which the server runs to its end.
    pub async fn lock(&self, connection: &mut Connection) -> Result<()> {
        let Self { link, epoch, .. } = self;
        if connection
            .one::<Option<u8>>(format!("SELECT GET_LOCK(CONCAT('otter ', LEFT(SHA2({link}, 256), 40)), 10)"))
            .await?
            != Some(1)
        {
            return Err(Fault::retry("a statement of an earlier otter is still running on the target", "let it end"));
        }
        let is_ours = connection
            .first::<u8>(format!("SELECT 1 FROM {DATABASE}.marks WHERE link = {link} AND epoch = {epoch}"))
            .await?;
        is_ours.ok_or_else(Self::fenced)?;
        if self.carries_notes {
            let announcement = Note::RunsDdl { thread: connection.driver.id() }.statement(self);
            connection.execute(announcement.sql).await?;
        }
        Ok(())
    }

    pub fn fenced() -> Fault {
        Fault::retry(
            "another otter has taken over this sync on the target",
            "give different syncs to one target different names",
        )
    }

    pub async fn load_state(&self, connection: &mut Connection) -> Result<Vec<(String, String)>> {
        connection.rows(format!("SELECT name, value FROM {DATABASE}.state WHERE link = {}", self.link)).await
    }

    /// `None` deletes the entry.
    pub fn save_state(&self, name: &str, value: Option<&str>) -> Statement {
        let (link, name) = (&self.link, quote_text(name));
        match value.map(quote_text) {
            Some(value) => {
                format!("REPLACE INTO {DATABASE}.state (link, name, value) VALUES ({link}, {name}, {value})").into()
            }
            None => format!("DELETE FROM {DATABASE}.state WHERE link = {link} AND name = {name}").into(),
        }
    }

    pub fn keep_skipped(&self, offset: u64, event: &str) -> Statement {
        format!(
            "INSERT INTO {DATABASE}.skipped (link, event_offset, event) VALUES ({}, {offset}, {})",
            self.link,
            quote_text(event)
        )
        .into()
    }
}
