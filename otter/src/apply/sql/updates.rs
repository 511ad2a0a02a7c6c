//! Updates of a few columns in large rows, several to a statement.
//!
//! A CASE gives each row its own values. It is used only for types whose literals keep their meaning side by side: it
//! makes DECIMALs of numbers that do not all fit one integer type, which a SET or a BIT would then read otherwise.

use cdc_change::{Cell, ColumnKind, Damage, Row, RowChange};
use indexmap::IndexMap;

use super::{Match, STATEMENT_BYTES, Sql};
use crate::apply::Expect;

/// The server tries the cases in turn, for each row and each column.
const ROWS_MAX: usize = 32;
const COLUMNS_MAX: usize = 16;
/// Of a row's key and its new values.
const VALUE_BYTES_MAX: usize = STATEMENT_BYTES / ROWS_MAX;

/// A row before and after, with one key.
type Update<'a> = (Row<'a>, Row<'a>);

impl Sql<'_> {
    /// Each row must be there, and none may be named twice.
    pub fn update_sparingly(&mut self, updates: Vec<Update<'_>>) -> Result<(), Damage> {
        self.is_sparing = true;
        let (mut alike, mut alone) = (IndexMap::<Vec<usize>, Vec<Update>>::new(), Vec::new());
        for (before, after) in updates {
            let assigned = self.assigned(before, after);
            match self.may_share(&assigned, after) {
                true => alike.entry(assigned.iter().map(|(at, _)| *at).collect()).or_default().push((before, after)),
                false => alone.push((before, after)),
            }
        }
        for (columns, updates) in alike {
            for together in updates.chunks(ROWS_MAX) {
                match *together {
                    [update] => alone.push(update),
                    _ => self.update_together(&columns, together)?,
                }
            }
        }
        for (before, after) in alone {
            self.change(RowChange::Update { before, after }, Match::Key, Expect::ItsRow)?;
        }
        Ok(())
    }

    fn may_share(&self, assigned: &[(usize, Cell<'_>)], row: Row<'_>) -> bool {
        use ColumnKind::*;
        let is_plain = |(column, _): &(usize, Cell)| {
            let kind = &self.table.columns[*column].kind;
            matches!(kind, Integer { .. } | Decimal { .. } | Double | Text { .. } | Binary { .. } | Enum { .. })
                || matches!(kind, Date | Time { .. } | DateTime { .. } | Timestamp { .. })
        };
        let key = self.table.source.key.iter().map(|&column| row.cell(column));
        let size = |cell| if let Cell::Value(bytes) = cell { bytes.len() } else { 0 };
        !self.table.locks_what_it_scans
            && (1..=COLUMNS_MAX).contains(&assigned.len())
            && assigned.iter().all(is_plain)
            && assigned.iter().map(|(_, cell)| *cell).chain(key).map(size).sum::<usize>() <= VALUE_BYTES_MAX
    }

    fn update_together(&mut self, columns: &[usize], updates: &[Update<'_>]) -> Result<(), Damage> {
        let table = self.table;
        self.push(&format!("UPDATE {} SET ", table.quoted));
        for &column in columns {
            self.push(&format!("{}=CASE", table.columns[column].quoted));
            for (_, after) in updates {
                self.push(" WHEN ");
                self.condition(*after, Match::Key)?;
                self.push(" THEN ");
                self.stored_value(&table.columns[column], after.cell(column))?;
            }
            self.push(" END,");
        }
        self.end_list();
        self.push(" WHERE ");
        for (_, after) in updates {
            self.condition(*after, Match::Key)?;
            self.push(" OR ");
        }
        self.push("FALSE");
        self.finish(Expect::TheirRows(updates.len() as u64));
        updates.iter().try_for_each(|(_, after)| self.verify(*after))
    }
}
