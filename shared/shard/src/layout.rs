//! How a cluster's tables are spread.
//!
//! A key has a number: an integer's own value, and any other's CRC32. That is divided by the divisor, towards zero,
//! and the non-negative remainder by the count of shards is the shard's index. NULL's number is 0.

use cdc_change::{Cell, ColumnKind, Pattern, Patterns, TableName, TableSchema};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ShardKey {
    pub column: String,
    pub divisor: u64,
    /// Text is hashed by its weights, so that keys which its collation takes for equal share a shard.
    pub by_collation: bool,
    /// An id that locates the shard as well.
    pub id_column: Option<String>,
    /// Only so many low bits of an id are its owner's.
    pub bits: Option<u32>,
    /// Its AUTO_INCREMENT numbers need be unique only within a shard.
    pub local_ids: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Spread {
    ByKey(ShardKey),
    /// Every shard has every row.
    Everywhere,
}

/// Patterns of tables' names, without a database. The first that covers a table holds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout(pub Vec<(String, Spread)>);

/// One shard among so many.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub count: u32,
    pub index: u32,
}

/// The rows whose keys are in all of some places.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub layout: Layout,
    pub places: Vec<Place>,
    /// Whether it has the tables that are everywhere.
    pub has_copies: bool,
}

fn pattern(database: &str, table: &str) -> Option<Pattern> {
    format!("{database}.{table}").parse().ok()
}

impl Layout {
    pub fn spread(&self, table: &str) -> Option<&Spread> {
        let name = TableName::new("_", table);
        self.0
            .iter()
            .find(|(tables, _)| pattern("_", tables).is_some_and(|tables| tables.covers(&name)))
            .map(|(_, spread)| spread)
    }

    pub fn patterns(&self, database: &str) -> Patterns {
        Patterns(self.0.iter().filter_map(|(tables, _)| pattern(database, tables)).collect())
    }
}

impl ShardKey {
    /// Whether a column of this kind has one number, whatever a connection's settings.
    pub fn suits(kind: &ColumnKind) -> bool {
        use ColumnKind::*;
        matches!(kind, Integer { .. } | Text { .. } | Binary { .. } | Uuid | Date | DateTime { .. })
    }

    pub fn position(&self, schema: &TableSchema) -> Option<usize> {
        schema.column(&self.column)
    }

    /// Whether only the server can work out a number, by [`Self::number_sql`].
    pub fn needs_server(&self, kind: &ColumnKind) -> bool {
        self.by_collation && matches!(kind, ColumnKind::Text { .. })
    }

    /// The number of a cell, after the divisor. `None` if it is absent.
    #[inline]
    pub fn number(&self, kind: &ColumnKind, cell: Cell<'_>) -> Option<i128> {
        let number = match (cell, kind) {
            (Cell::Absent, _) => return None,
            (Cell::Null, _) => 0,
            (Cell::Value(digits), ColumnKind::Integer { .. }) => str::from_utf8(digits).ok()?.parse().ok()?,
            (Cell::Value(bytes), _) => crc32fast::hash(bytes).into(),
        };
        Some(number / i128::from(self.divisor))
    }

    /// The same as SQL, for an expression that has the column's type and collation.
    pub fn number_sql(&self, kind: &ColumnKind, value: &str) -> String {
        let number = match kind {
            ColumnKind::Integer { .. } => value.to_owned(),
            _ if self.needs_server(kind) => format!("CRC32(WEIGHT_STRING(RTRIM({value})))"),
            _ => format!("CRC32({value})"),
        };
        format!("IFNULL({number} DIV {}, 0)", self.divisor)
    }

    /// Whether the bits that an id has of its owner's tell its shard among so many.
    pub fn fits(&self, count: usize) -> bool {
        self.bits.is_none_or(|bits| (1_u128 << bits).is_multiple_of(count as u128 * u128::from(self.divisor)))
    }
}

impl Place {
    #[inline]
    pub fn holds(self, number: i128) -> bool {
        number.rem_euclid(self.count.into()) == self.index.into()
    }

    /// The index of a number's shard, as SQL.
    pub fn index_sql(number: &str, count: &str) -> String {
        format!("({number} % {count} + {count}) % {count}")
    }

    pub fn holds_sql(self, number: &str) -> String {
        format!("{} = {}", Self::index_sql(number, &self.count.to_string()), self.index)
    }

    /// Whether some key is in both.
    pub fn meets(self, other: Self) -> bool {
        (0..other.count).any(|step| other.holds(i128::from(self.index) + i128::from(step) * i128::from(self.count)))
    }

    /// Whether every key of it is in the other too.
    pub fn is_within(self, other: Self) -> bool {
        self.count.is_multiple_of(other.count) && other.holds(self.index.into())
    }
}

impl Slice {
    /// Which of a table's rows it has, as SQL. `None` if the table lacks its shard key.
    pub fn condition(&self, schema: &TableSchema, quote: fn(&str) -> String) -> Option<String> {
        let key = match self.layout.spread(&schema.name.table) {
            Some(Spread::ByKey(key)) => key,
            spread => return Some(if spread.is_some() && self.has_copies { "TRUE" } else { "FALSE" }.to_owned()),
        };
        let column = &schema.columns[key.position(schema)?];
        let number = key.number_sql(&column.kind, &quote(&column.name));
        let conditions = self.places.iter().map(|place| format!("{} AND ", place.holds_sql(&number)));
        Some(format!("({}TRUE)", conditions.collect::<String>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(index: u32, count: u32) -> Place {
        Place { count, index }
    }

    #[test]
    fn places_meet_and_nest_as_their_keys_do() {
        let all = || (1..=6).flat_map(|count| (0..count).map(move |index| place(index, count)));
        for (a, b) in all().flat_map(|a| all().map(move |b| (a, b))) {
            let keys = || (-60..60).filter(move |key| a.holds(*key));
            assert_eq!(a.meets(b), keys().any(|key| b.holds(key)), "{a:?} {b:?}");
            assert_eq!(a.is_within(b), keys().all(|key| b.holds(key)), "{a:?} {b:?}");
        }
    }

    #[test]
    fn an_ids_bits_serve_only_counts_that_divide_them() {
        let key = |divisor| ShardKey {
            column: "id".into(),
            divisor,
            by_collation: false,
            id_column: None,
            bits: Some(4),
            local_ids: false,
        };
        assert_eq!([2, 3, 16, 32].map(|count| key(1).fits(count)), [true, false, true, false]);
        assert_eq!([4, 8].map(|count| key(4).fits(count)), [true, false]);
    }
}
