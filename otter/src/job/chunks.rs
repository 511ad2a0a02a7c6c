//! Cuts a table into ranges of its key, each of which takes about the same time.

use std::time::Duration;

use cdc_mysql::Connection;
use cdc_program::Result;

use crate::verify::{Key, Range, Rows, Scope};

/// Short enough not to hold up a replica or the purge of old row versions, and long enough to hide a commit's cost.
const CHUNK_TIME: Duration = Duration::from_millis(200);
/// Rows can be very large, so the first chunks are small.
const FIRST_ROWS: u64 = 250;
const GROWTH_MAX: u64 = 4;
const ROWS_MAX: u64 = 50_000;

pub struct Chunk {
    pub range: Range,
    /// As many as it had when it was cut. The last one has fewer.
    pub rows: u64,
}

/// The ranges meet, and the first and last are open, so every key that there will ever be is in exactly one.
pub struct Chunks {
    /// The keys that are in no chunk yet.
    rest: Option<Range>,
    /// `None` makes all of them one chunk.
    rows: Option<u64>,
}

impl Chunks {
    pub fn after(key: Option<Key>) -> Self {
        Self { rest: Some(Range { after: key, through: None }), rows: Some(FIRST_ROWS) }
    }

    /// For a comparison. Only one that is ordered can be cut.
    pub fn whole(is_ordered: bool) -> Self {
        Self { rows: is_ordered.then_some(FIRST_ROWS), ..Self::after(None) }
    }

    pub fn are_all_cut(&self) -> bool {
        self.rest.is_none()
    }

    pub async fn next(&mut self, connection: &mut Connection, table: &Rows) -> Result<Option<Chunk>> {
        let Some(mut range) = self.rest.clone() else { return Ok(None) };
        if let Some(rows) = self.rows {
            let ending = format!("ORDER BY {} LIMIT {}, 1", table.key.order(), rows - 1);
            range.through = table.keys(connection, Scope::range(&range), &ending).await?.pop();
        }
        self.rest = range.through.clone().map(|key| Range { after: Some(key), through: None });
        Ok(Some(Chunk { range, rows: self.rows.unwrap_or_default() }))
    }

    pub fn took(&mut self, chunk: &Chunk, time: Duration) {
        let fitting = (chunk.rows as f64 * CHUNK_TIME.div_duration_f64(time)) as u64;
        self.rows = self.rows.map(|_| fitting.min(chunk.rows * GROWTH_MAX).clamp(1, ROWS_MAX));
    }
}
