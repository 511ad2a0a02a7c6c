//! A row's key, spelt alike whichever of the two tables or the binlog it comes from, and conditions on it.

use cdc_change::{Cell, Column, ColumnKind, number_from_cell};
use cdc_mysql::{quote, quote_text};
use serde::{Deserialize, Serialize};

use super::forms::{as_text, scale};

const SHOWN_CHARS_MAX: usize = 200;

type Part = Option<Vec<u8>>;

/// Its order is that of its bytes, and not the table's.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key(Vec<Part>);

#[derive(Clone)]
pub struct KeyColumn {
    sql: String,
    kind: ColumnKind,
    collation: Option<String>,
    /// Its text is spelt in UTF-8, as the other table has another character set or type.
    is_converted: bool,
}

impl KeyColumn {
    pub fn new(column: &Column, collation: Option<String>, other: &Column) -> Self {
        let is_converted = column.kind != other.kind && !matches!(other.kind, ColumnKind::Binary { .. });
        Self { sql: quote(&column.name), kind: column.kind.clone(), collation, is_converted }
    }

    /// Stands in for the key of a table that has none.
    pub fn hash_of(row_text: &str) -> Self {
        let kind = ColumnKind::Binary { padded_to: 0 };
        Self { sql: format!("SHA2({row_text}, 256)"), kind, collation: None, is_converted: false }
    }

    /// Whether both put their values in the same order, so that a range means the same rows in both.
    pub fn sorts_like(&self, other: &Self) -> bool {
        use ColumnKind::*;
        match (&self.kind, &other.kind) {
            (Text { .. }, Text { .. }) => self.collation == other.collation,
            (Enum { labels }, Enum { labels: more }) | (Set { labels }, Set { labels: more }) => {
                more.starts_with(labels)
            }
            (Date | DateTime { .. } | Timestamp { .. }, Date | DateTime { .. } | Timestamp { .. })
            | (Binary { .. }, Binary { .. })
            | (Time { .. }, Time { .. })
            | (Float | Double, Float | Double) => true,
            // The order of MariaDB's UUIDs depends on the release that made the table.
            (Uuid, _) => false,
            (a, b) => a == b || (scale(a).is_some() && scale(b).is_some()),
        }
    }

    fn read(&self) -> String {
        let sql = &self.sql;
        let value = match self.kind {
            ColumnKind::Bit { .. } => format!("CAST({sql} AS UNSIGNED)"),
            ColumnKind::Integer { .. } | ColumnKind::Year | ColumnKind::Decimal { .. } => format!("{sql} + 0"),
            ColumnKind::Float | ColumnKind::Double => format!("CONCAT({sql} * 1e0)"),
            ColumnKind::Binary { .. } => sql.clone(),
            ColumnKind::Text { .. } if !self.is_converted => sql.clone(),
            _ => as_text(sql),
        };
        format!("CAST({value} AS BINARY)")
    }

    /// Leaves out the digits that depend on the type and not on the value.
    fn spell(&self, mut bytes: &[u8]) -> Vec<u8> {
        use ColumnKind::*;
        match self.kind {
            Float | Double => {
                let number = str::from_utf8(bytes).ok().and_then(|text| text.parse::<f64>().ok());
                number.map_or_else(|| bytes.to_vec(), |number| format!("{:e}", number + 0.0).into_bytes())
            }
            Decimal { .. } | Time { .. } | DateTime { .. } | Timestamp { .. } => {
                while bytes.contains(&b'.') && matches!(bytes.last(), Some(b'0' | b'.')) {
                    bytes = &bytes[..bytes.len() - 1];
                }
                bytes.strip_suffix(b" 00:00:00").unwrap_or(bytes).to_vec()
            }
            _ => bytes.to_vec(),
        }
    }

    fn spell_cell(&self, cell: Cell<'_>) -> Option<Vec<u8>> {
        let Cell::Value(bytes) = cell else { return None };
        Some(match &self.kind {
            ColumnKind::Float => {
                format!("{:e}", f64::from(f32::from_le_bytes(bytes.try_into().ok()?)) + 0.0).into_bytes()
            }
            ColumnKind::Double => format!("{:e}", f64::from_le_bytes(bytes.try_into().ok()?) + 0.0).into_bytes(),
            ColumnKind::Text { charset } if self.is_converted => charset.decode(bytes)?.into_owned().into_bytes(),
            ColumnKind::Enum { labels } => match number_from_cell(bytes).checked_sub(1) {
                Some(index) => labels.get(index as usize)?.clone().into_bytes(),
                None => Vec::new(),
            },
            ColumnKind::Set { labels } => {
                let members = labels.iter().enumerate().filter(|(bit, _)| number_from_cell(bytes) >> bit & 1 == 1);
                members.map(|(_, label)| label.as_str()).collect::<Vec<_>>().join(",").into_bytes()
            }
            _ => self.spell(bytes),
        })
    }

    /// NULL, which equals nothing, for a value that the column cannot hold.
    fn literal(&self, bytes: &[u8]) -> String {
        use ColumnKind::*;
        let text = String::from_utf8_lossy(bytes);
        let number = |labels: &[String], label: &str| labels.iter().position(|known| known == label);
        let literal = match &self.kind {
            Integer { .. } | Year | Bit { .. } => {
                text.parse::<i128>().ok().map(|number| number.to_string()).filter(|digits| *digits == text)
            }
            Decimal { .. } | Float | Double => text.parse::<f64>().is_ok_and(f64::is_finite).then(|| text.to_string()),
            Text { charset } => {
                let (name, collation) = (charset.name(), self.collation.as_deref().unwrap_or_default());
                Some(match self.is_converted {
                    true => format!("CONVERT(_utf8mb4 {} USING {name}) COLLATE {collation}", hex_literal(bytes)),
                    false => format!("_{name} {}", hex_literal(bytes)),
                })
            }
            Enum { labels } => {
                number(labels, &text).map(|index| index + 1).or(text.is_empty().then_some(0)).map(|n| n.to_string())
            }
            Set { labels } => {
                let bits = text.split_terminator(',').map(|label| Some(1_u64 << number(labels, label)?));
                bits.sum::<Option<u64>>().map(|bits| bits.to_string())
            }
            Binary { .. } | Geometry | Vector => Some(format!("_binary {}", hex_literal(bytes))),
            _ => Some(quote_text(&text)),
        };
        literal.unwrap_or_else(|| "NULL".to_owned())
    }

    /// A collation takes `a` for `A`, and those may be two rows in the other table.
    fn is_any_of(&self, parts: &[&Part]) -> String {
        let list = |write: &dyn Fn(&[u8]) -> String| {
            let values = parts.iter().map(|part| part.as_deref().map_or_else(|| "NULL".to_owned(), write));
            values.collect::<Vec<_>>().join(",")
        };
        let mut sql = format!("{} IN ({})", self.sql, list(&|bytes| self.literal(bytes)));
        if matches!(self.kind, ColumnKind::Text { .. }) {
            sql = format!("{sql} AND {} IN ({})", self.read(), list(&hex_literal));
        }
        if parts.iter().any(|part| part.is_none()) { format!("({sql} OR {} IS NULL)", self.sql) } else { sql }
    }

    fn compare(&self, operator: &str, part: &Part) -> String {
        let (sql, literal) = (&self.sql, self.literal(part.as_deref().unwrap_or_default()));
        let (ColumnKind::Enum { labels }, Ok(bound)) = (&self.kind, literal.parse::<usize>()) else {
            return format!("{sql} {operator} {literal}");
        };
        // Servers use no index to compare an ENUM's numbers.
        let is_met = |number: &usize| match number.cmp(&bound) {
            std::cmp::Ordering::Less => operator.contains('<'),
            std::cmp::Ordering::Equal => operator.contains('='),
            std::cmp::Ordering::Greater => operator.contains('>'),
        };
        let numbers: Vec<_> = (0..=labels.len()).filter(is_met).map(|number| number.to_string()).collect();
        if numbers.is_empty() { "FALSE".to_owned() } else { format!("{sql} IN ({})", numbers.join(",")) }
    }

    fn show(&self, part: &Part) -> String {
        let Some(bytes) = part else { return "NULL".to_owned() };
        let text = match self.kind {
            ColumnKind::Text { charset } if !self.is_converted => charset.decode(bytes),
            ColumnKind::Binary { .. } => None,
            _ => Some(String::from_utf8_lossy(bytes)),
        };
        match text {
            Some(text) if scale(&self.kind).is_some() => text.into_owned(),
            Some(text) => quote_text(&text).replace(char::is_control, "\u{fffd}"),
            None => hex_literal(bytes),
        }
    }
}

fn hex_literal(bytes: &[u8]) -> String {
    format!("x'{}'", cdc_change::hex(bytes))
}

/// The columns of one table that hold the key.
#[derive(Clone)]
pub struct KeyColumns(pub(super) Vec<KeyColumn>);

impl KeyColumns {
    /// A list for SELECT, whose values [`Self::selected`] takes.
    pub fn reads(&self) -> String {
        self.0.iter().map(KeyColumn::read).collect::<Vec<_>>().join(", ")
    }

    pub fn order(&self) -> String {
        self.0.iter().map(|column| column.sql.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub fn selected(&self, values: &[Part]) -> Key {
        Key(self
            .0
            .iter()
            .zip(values)
            .map(|(column, value)| value.as_deref().map(|bytes| column.spell(bytes)))
            .collect())
    }

    /// `None` if the binlog lacks a part, or holds text that is not valid.
    pub fn logged<'a>(&self, cells: impl Iterator<Item = Cell<'a>>) -> Option<Key> {
        let parts = self.0.iter().zip(cells).map(|(column, cell)| column.spell_cell(cell).map(Some));
        parts.collect::<Option<_>>().map(Key)
    }

    pub fn is_any_of(&self, keys: &[Key]) -> String {
        let is_key = |key: &Key| {
            let parts = self.0.iter().zip(&key.0).map(|(column, part)| column.is_any_of(&[part]));
            parts.collect::<Vec<_>>().join(" AND ")
        };
        match &self.0[..] {
            _ if keys.is_empty() => "FALSE".to_owned(),
            [column] => column.is_any_of(&keys.iter().map(|key| &key.0[0]).collect::<Vec<_>>()),
            _ => format!("({})", keys.iter().map(is_key).collect::<Vec<_>>().join(" OR ")),
        }
    }

    pub fn is_after(&self, key: &Key) -> String {
        self.compare(key, ">", ">")
    }

    pub fn is_through(&self, key: &Key) -> String {
        self.compare(key, "<", "<=")
    }

    /// `a > 1 OR (a = 1 AND b > 2)`: servers use no index for `(a, b) > (1, 2)`.
    fn compare(&self, key: &Key, operator: &str, last_operator: &str) -> String {
        let (mut cases, mut equal_so_far) = (Vec::new(), String::new());
        for (index, (column, part)) in self.0.iter().zip(&key.0).enumerate() {
            let operator = if index + 1 == self.0.len() { last_operator } else { operator };
            cases.push(format!("{equal_so_far}{}", column.compare(operator, part)));
            equal_so_far += &format!("{} AND ", column.compare("=", part));
        }
        format!("({})", cases.join(" OR "))
    }

    /// For a person, as in `id = 7, name = 'kelp'`.
    pub fn show(&self, key: &Key) -> String {
        let show = |(column, part): (&KeyColumn, &Part)| {
            let value: String = column.show(part).chars().take(SHOWN_CHARS_MAX).collect();
            format!("{} = {value}", column.sql.trim_matches('`'))
        };
        self.0.iter().zip(&key.0).map(show).collect::<Vec<_>>().join(", ")
    }
}
