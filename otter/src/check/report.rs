//! Names the rows that a check has a verdict on.

use std::collections::BTreeMap;

use cdc_change::{Column, ColumnKind};
use cdc_mysql::{quote, quote_text};
use cdc_program::{Result, print};

use super::{Check, Verdict, tables::Subject};
use crate::verify::{KEYS_MAX, Key, Scope, Sums, values};

/// Of a row without a key.
const SHOWN_COLUMNS_MAX: usize = 12;
const SHOWN_CHARS_MAX: usize = 40;

impl Check<'_> {
    pub(super) async fn name_rows(&mut self, subject: &Subject, rows: &BTreeMap<Key, Sums>) -> Result<Vec<String>> {
        let (comparison, [from, to]) = (&subject.comparison, &self.pairing.sides);
        let keyless = if comparison.has_key { BTreeMap::new() } else { self.show_values(subject, rows).await? };
        let name = |(key, [source, target]): (&Key, &Sums)| {
            let row = keyless.get(key).cloned().unwrap_or_else(|| comparison.sources[0].key.show(key));
            match (source.rows, target.rows) {
                (1, 1) => format!("({row}) has other values on `{to}` than on `{from}`"),
                (1, 0) => format!("({row}) is missing on `{to}`"),
                (0, 1) => format!("({row}) is only on `{to}`"),
                (ours, theirs) => format!("({row}) has {ours} copies on `{from}` and {theirs} on `{to}`"),
            }
        };
        Ok(rows.iter().map(name).collect())
    }

    async fn show_values(&mut self, subject: &Subject, rows: &BTreeMap<Key, Sums>) -> Result<BTreeMap<Key, String>> {
        let columns = &subject.columns[..subject.columns.len().min(SHOWN_COLUMNS_MAX)];
        let shown = |column: &Column| match (&column.kind, quote(&column.name)) {
            (ColumnKind::Binary { .. } | ColumnKind::Bit { .. } | ColumnKind::Geometry | ColumnKind::Vector, name) => {
                format!(", LEFT(HEX({name}), {SHOWN_CHARS_MAX})")
            }
            (_, name) => format!(", LEFT(CONVERT({name} USING utf8mb4), {SHOWN_CHARS_MAX})"),
        };
        let show = |(column, value): (&Column, &Option<Vec<u8>>)| {
            let text = value.as_deref().map(|bytes| quote_text(&String::from_utf8_lossy(bytes)));
            format!("{} = {}", column.name, text.as_deref().unwrap_or("NULL").replace(char::is_control, "\u{fffd}"))
        };
        let (keys, pair, mut names) = (rows.keys().cloned().collect::<Vec<_>>(), &mut self.pairs[0], BTreeMap::new());
        for keys in keys.chunks(10 * KEYS_MAX) {
            for (side, table) in [&subject.comparison.sources[0], &subject.comparison.target].into_iter().enumerate() {
                let list = format!("DISTINCT {}{}", table.key.reads(), columns.iter().map(shown).collect::<String>());
                let connection = if side == 0 { &mut pair.source } else { pair.target() };
                for row in values(connection, table.select(&list, Scope::keys(keys))).await? {
                    let cells: Vec<_> = columns.iter().zip(&row[1..]).map(show).collect();
                    names.insert(table.key.selected(&row), cells.join(", "));
                }
            }
        }
        Ok(names)
    }

    pub(super) fn report(&mut self, subject: &Subject, rows: Vec<String>, verdict: Verdict) -> Result<()> {
        let (count, ending) = match verdict {
            Verdict::Differs => (&mut self.tally.differing, ""),
            Verdict::Repaired => (&mut self.tally.repaired, ": repaired"),
        };
        *count += rows.len();
        let table = subject.target.name.to_string();
        let line = |row: &String| match self.as_json {
            true => format!("{}\n", serde_json::json!({"table": table, "row": row, "repaired": !ending.is_empty()})),
            false => format!("{table} {row}{ending}\n"),
        };
        let lines: String = rows.iter().map(line).collect();
        print(lines.as_bytes()).map(drop)
    }
}
