//! Adds up the shards' rows of one group.
//!
//! A group leaves as a *record*, a row with three cells for each slot: its text, its key, and what its literal is made of.

use foldhash::HashSet;

use super::{
    decimal::Decimal,
    kind::{Class, Kind, parse_floating},
    slots::{Function, Slot},
};
use crate::{
    failure::{Result, refuse},
    protocol::{Cell, put_cell},
};

pub const CELLS_PER_SLOT: usize = 3;
/// Of the values that are kept to tell which are new.
const SEEN_BYTES_MAX: usize = 64 << 20;
const MANTISSA_BITS: i32 = 53;
/// How many binary digits after the point the values that are summed need at most, in steps.
pub const FINENESS_SQL: &str = "MAX(CASE WHEN ? = FLOOR(?) THEN 0 WHEN ? * 1024 = FLOOR(? * 1024) THEN 10 \
    WHEN ? * 1048576 = FLOOR(? * 1048576) THEN 20 WHEN ? * 1073741824 = FLOOR(? * 1073741824) THEN 30 \
    WHEN ? IS NOT NULL THEN 1000 END)";

type Cells = [Option<Vec<u8>>; CELLS_PER_SLOT];

/// Where a slot is in a shard's row.
pub struct Layout {
    pub kind: Kind,
    pub cells: [usize; CELLS_PER_SLOT],
    /// Of a floating-point sum that must be exact, the cells of its values' magnitude and fineness.
    pub proof: Option<(usize, usize)>,
    /// The rows of a group come sorted by its DISTINCT arguments.
    pub is_sorted: bool,
    /// It sums quotients, and has more digits than it shows.
    pub is_wider: bool,
}

#[derive(Default)]
pub struct Seen {
    keys: HashSet<Vec<u8>>,
    bytes: usize,
}

#[derive(Default)]
pub struct Total {
    /// Of the row that it was taken from, with its encoded key.
    taken: Option<(Cells, Vec<u8>)>,
    count: u64,
    exact: Option<Decimal>,
    floating: f64,
    magnitude: f64,
    fineness: i32,
    seen: Seen,
}

impl Seen {
    pub fn is_new(&mut self, key: Vec<u8>) -> Result<bool> {
        let bytes = key.len() + 2 * size_of_val(&key);
        let is_new = self.keys.insert(key);
        self.bytes += if is_new { bytes } else { 0 };
        match self.bytes > SEEN_BYTES_MAX {
            true => {
                Err(refuse("a second DISTINCT has too many values to keep", "ask for each in a statement of its own"))
            }
            false => Ok(is_new),
        }
    }
}

impl Total {
    pub fn add(&mut self, slot: &Slot, index: usize, layouts: &[Layout], row: &[Cell<'_>]) -> Result<()> {
        let Layout { kind, cells, proof, is_sorted, .. } = &layouts[index];
        let mut value = row[cells[1]];
        if !slot.distinct.is_empty() {
            let mut key = Vec::new();
            for Layout { kind, cells, .. } in slot.distinct.iter().map(|argument| &layouts[*argument]) {
                let Some(cell) = row[cells[1]] else { return Ok(()) };
                kind.encode(Some(cell), false, &mut key);
                value = Some(if slot.function == Function::Count { b"1" } else { cell });
            }
            if *is_sorted && !self.seen.keys.contains(&key) {
                self.seen.keys.clear();
                self.seen.bytes = 0;
            }
            if !self.seen.is_new(key)? {
                return Ok(());
            }
        }
        let take = |key| Some((cells.map(|cell| row[cell].map(<[u8]>::to_vec)), key));
        match (slot.function, value) {
            (Function::Any, _) if self.taken.is_none() => self.taken = take(Vec::new()),
            (Function::Any, _) | (_, None) => {}
            (Function::Count, Some(digits)) => {
                self.count += digits.iter().fold(0, |count, digit| count * 10 + u64::from(digit & 15))
            }
            (Function::Sum, Some(digits)) if kind.class == Class::Exact => {
                self.exact.get_or_insert_default().add(Decimal::parse(digits))
            }
            (Function::Sum, Some(digits)) => {
                (self.count, self.floating) = (self.count + 1, self.floating + parse_floating(digits));
                if let Some((magnitude, fineness)) =
                    proof.map(|(a, b)| (row[a].map_or(0.0, parse_floating), row[b].map_or(0.0, parse_floating)))
                {
                    (self.magnitude, self.fineness) = (self.magnitude + magnitude, self.fineness.max(fineness as i32));
                }
            }
            (Function::Min | Function::Max, Some(_)) => {
                let mut key = Vec::new();
                kind.encode(value, slot.function == Function::Max, &mut key);
                if self.taken.as_ref().is_none_or(|(_, best)| key < *best) {
                    self.taken = take(key);
                }
            }
        }
        Ok(())
    }

    /// Appends its cells to a record.
    pub fn write(self, slot: &Slot, layout: &Layout, record: &mut Vec<u8>) -> Result<()> {
        let thrice = |cell: Option<Vec<u8>>| [cell.clone(), cell.clone(), cell];
        let cells = match (slot.function, self.exact) {
            (Function::Count, _) => thrice(Some(self.count.to_string().into())),
            (Function::Sum, Some(sum)) => {
                let shown = sum.rounded(layout.kind.column.decimals.into()).text();
                [Some(shown.clone()), Some(shown), Some(sum.text())]
            }
            // No addition of such values rounds, so their order does not matter.
            (Function::Sum, None) if self.count > 1 && self.magnitude >= 2_f64.powi(MANTISSA_BITS - self.fineness) => {
                let reason = format!(
                    "the last digits of {} depend on the order of its floating-point values",
                    String::from_utf8_lossy(&slot.expression)
                );
                return Err(refuse(reason, "CAST them to DECIMAL, or accept that with `SET @otter_float_sums = 1`"));
            }
            (Function::Sum, None) => thrice((self.count > 0).then(|| format!("{:e}", self.floating).into())),
            _ => self.taken.map_or_else(Default::default, |(cells, _)| cells),
        };
        cells.iter().for_each(|cell| put_cell(record, cell.as_deref()));
        Ok(())
    }
}
