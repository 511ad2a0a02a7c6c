//! MariaDB's system-versioned tables, of which only the current rows are published.
//!
//! The server logs history as rows too, whose hidden `row_end` is in the past. So a DELETE is logged as an update of
//! that column, and an UPDATE is followed by an insert of the old version.

use cdc_change::{Cell, ColumnKind, Op, Row, RowChange, RowWriter, Rows};

use crate::binlog::{rows::ColumnReader, table_map::Storage};

/// How `row_start` and `row_end` are stored. They follow the declared columns.
pub const PERIOD: [Storage; 2] = [Storage::Timestamp { fraction: Some(6) }; 2];
/// The last TIMESTAMP, before MariaDB 11.5 and from it.
const ENDLESS: [&[u8]; 2] = [b"2038-01-19 03:14:07.999999", b"2106-02-07 06:28:15.999999"];

/// Gives each decoded row `row_end` as one more cell.
pub fn row_end_reader() -> ColumnReader {
    ColumnReader { storage: PERIOD[1], kind: Some(ColumnKind::Timestamp { fraction: 6 }) }
}

/// The changes to current rows among the decoded ones, each without the cell that follows its `columns`.
pub fn current_changes(decoded: Rows<'_>, columns: usize) -> impl Iterator<Item = (Op, Vec<u8>)> {
    let is_current = move |row: Row<'_>| !matches!(row.cell(columns), Cell::Value(end) if !ENDLESS.contains(&end));
    decoded.changes().flatten().filter_map(move |change: RowChange<'_>| {
        let [before, after] = [change.before(), change.after()].map(|row| row.filter(|row| is_current(*row)));
        let op = match (before, after) {
            (None, None) => return None,
            (None, Some(_)) => Op::Insert,
            (Some(_), Some(_)) => Op::Update,
            (Some(_), None) => Op::Delete,
        };
        let mut bytes = Vec::new();
        for row in before.into_iter().chain(after) {
            let mut writer = RowWriter::new(&mut bytes);
            row.cells().take(columns).for_each(|cell| writer.cell(cell));
        }
        Some((op, bytes))
    })
}
