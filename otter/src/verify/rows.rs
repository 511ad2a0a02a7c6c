//! Two tables as the verifier sees them, and the queries on one.

use std::collections::HashMap;

use cdc_change::TableName;
use cdc_ddl::{Index, Table};
use cdc_mysql::{Connection, quote, quote_table};
use cdc_program::{Fault, Result};
use mysql_async::Row;

use super::{Key, KeyColumns, Value, forms::row_text, key::KeyColumn};

/// A table's definition, with what comparing it takes.
pub struct Definition {
    pub name: TableName,
    pub table: Table,
    /// As SHOW CREATE TABLE prints it.
    pub create: Vec<u8>,
    collations: HashMap<String, String>,
}

impl Definition {
    pub async fn read(connection: &mut Connection, name: &TableName) -> Result<Option<Self>> {
        let Some(create) = connection.create_table_sql(name).await? else { return Ok(None) };
        let table = connection.parse_table(name, &create)?;
        let listed = values(connection, format!("SHOW FULL COLUMNS FROM {}", quote_table(name))).await?;
        let text = |value: &Option<Vec<u8>>| value.as_deref().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        // Servers have two names for one collation, and all take the older one.
        let collation = |row: &Vec<_>| Some((text(&row[0])?, text(&row[2])?.replace("utf8mb3_", "utf8_")));
        Ok(Some(Self { name: name.clone(), table, create, collations: listed.iter().filter_map(collation).collect() }))
    }

    pub fn collation(&self, column: &str) -> Option<&String> {
        self.collations.get(column)
    }

    /// A column's name and type, for another table that is to hold its values.
    pub fn declaration(&self, column: usize) -> String {
        let column = &self.table.columns[column];
        let collation = self.collation(&column.name).map(|name| format!(" COLLATE {name}")).unwrap_or_default();
        let null = if column.nullable { "NULL" } else { "NOT NULL" };
        format!("{} {}{collation} {null}", quote(&column.name), column.declared)
    }

    /// An index that finds rows by these columns. One that has them in this order comes first.
    pub fn index_on(&self, columns: &[&str]) -> Option<&Index> {
        let has_all = |index: &&Index| {
            let leading = index.columns.get(..columns.len()).unwrap_or_default();
            columns.iter().all(|column| leading.iter().any(|part| part.as_deref() == Some(column)))
        };
        self.table.indexes.iter().filter(has_all).min_by_key(|index| !starts_with(index, columns))
    }
}

fn starts_with(index: &Index, columns: &[&str]) -> bool {
    index.columns.iter().map(Option::as_deref).take(columns.len()).eq(columns.iter().copied().map(Some))
}

/// The keys after one and through another. `None` leaves that end open.
#[derive(Clone, Default)]
pub struct Range {
    pub after: Option<Key>,
    pub through: Option<Key>,
}

/// The rows that a query is about: those that meet every part.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    pub range: Option<&'a Range>,
    pub keys: Option<&'a [Key]>,
    /// How many buckets there are, and the wanted ones.
    pub buckets: Option<(u64, &'a [u64])>,
}

impl<'a> Scope<'a> {
    pub fn range(range: &'a Range) -> Self {
        Self { range: Some(range), ..Self::default() }
    }

    pub fn keys(keys: &'a [Key]) -> Self {
        Self { keys: Some(keys), ..Self::default() }
    }
}

/// One table of a comparison.
#[derive(Clone)]
pub struct Rows {
    pub name: TableName,
    pub key: KeyColumns,
    /// Rows that do not meet this condition are left out.
    pub filter: Option<String>,
    index: Option<String>,
    /// A condition that is always true, on a column outside the key.
    beyond_key: Option<String>,
    pub(super) key_text: String,
    pub(super) row_text: String,
}

impl Rows {
    /// With a hint: a server may scan a small table whatever the condition, and wait for rows that are not wanted.
    pub fn table(&self) -> String {
        let hint = self.index.as_ref().map(|index| format!(" FORCE INDEX ({})", quote(index))).unwrap_or_default();
        format!("{}{hint}", quote_table(&self.name))
    }

    pub fn condition(&self, Scope { range, keys, buckets }: Scope<'_>) -> String {
        let in_buckets = |(count, wanted): (u64, &[u64])| {
            format!("{} IN ({})", self.bucket(count), wanted.iter().map(u64::to_string).collect::<Vec<_>>().join(","))
        };
        let conditions = [
            range.and_then(|range| range.after.as_ref()).map(|key| self.key.is_after(key)),
            range.and_then(|range| range.through.as_ref()).map(|key| self.key.is_through(key)),
            keys.map(|keys| self.key.is_any_of(keys)),
            // Whatever the hint, a server may scan an index that holds all that is asked for, and lock all of it.
            keys.and(self.beyond_key.clone()),
            buckets.map(in_buckets),
            self.filter.as_ref().map(|filter| format!("({filter})")),
        ];
        conditions.into_iter().flatten().reduce(|all, next| format!("{all} AND {next}")).unwrap_or("TRUE".into())
    }

    pub fn select(&self, list: &str, scope: Scope<'_>) -> String {
        format!("SELECT {list} FROM {} WHERE {}", self.table(), self.condition(scope))
    }

    /// `ending` follows the condition.
    pub async fn keys(&self, connection: &mut Connection, scope: Scope<'_>, ending: &str) -> Result<Vec<Key>> {
        let rows = values(connection, format!("{} {ending}", self.select(&self.key.reads(), scope))).await?;
        Ok(rows.iter().map(|row| self.key.selected(row)).collect())
    }

    pub fn delete(&self, keys: &[Key]) -> String {
        format!("DELETE {} FROM {} WHERE {}", quote_table(&self.name), self.table(), self.condition(Scope::keys(keys)))
    }

    /// CRC32 alone is linear, so that changes to two rows could cancel, and texts that collide in it are well known.
    /// The row's base64 and the inner sum's decimal digits are not linear, and take half the time of SHA2.
    pub(super) fn hash(&self) -> String {
        format!("CRC32(CRC32({}))", self.row_text)
    }

    pub(super) fn bucket(&self, count: u64) -> String {
        format!("CRC32({}) % {count}", self.key_text)
    }
}

/// Tables that should together hold the same rows as one other.
pub struct Comparison {
    /// Never empty.
    pub sources: Vec<Rows>,
    pub target: Rows,
    pub has_key: bool,
    /// A range of keys means the same rows in every table, and each has an index for it.
    pub is_ordered: bool,
}

impl Comparison {
    /// `pairs` are the values to compare, of which the first `key_length` are the columns of the source's key.
    pub fn new(definitions: [&Definition; 2], pairs: &[[Value; 2]], key_length: usize) -> Self {
        let key_pairs = &pairs[..key_length];
        let has_key = key_length > 0;
        let (row_texts, key_texts) = (row_text(pairs), row_text(if has_key { key_pairs } else { pairs }));
        let mut is_ordered = has_key && key_pairs.iter().all(|[_, target]| !target.column.nullable);
        let [source, target] = [0, 1].map(|side| {
            let definition = definitions[side];
            let column = |pair: &[Value; 2]| {
                let column = &pair[side].column;
                KeyColumn::new(column, definition.collation(&column.name).cloned(), &pair[1 - side].column)
            };
            let key = if has_key {
                key_pairs.iter().map(column).collect()
            } else {
                vec![KeyColumn::hash_of(&row_texts[side])]
            };
            let names: Vec<_> = key_pairs.iter().map(|pair| pair[side].column.name.as_str()).collect();
            let index = definition.index_on(&names).filter(|_| has_key);
            is_ordered &= index.is_some_and(|index| starts_with(index, &names) && !index.has_prefix);
            Rows {
                name: definition.name.clone(),
                key: KeyColumns(key),
                filter: None,
                // A hint must not name an index that is hidden from the optimizer, which a primary key cannot be.
                index: index.filter(|index| index.primary).map(|index| index.name.clone()),
                beyond_key: (definition.table.columns.iter())
                    .find(|column| !column.generated && !names.contains(&column.name.as_str()))
                    .map(|column| format!("({} IS NULL OR TRUE)", quote(&column.name))),
                key_text: key_texts[side].clone(),
                row_text: row_texts[side].clone(),
            }
        });
        is_ordered &= source.key.0.iter().zip(&target.key.0).all(|(a, b)| a.sorts_like(b));
        Self { sources: vec![source], target, has_key, is_ordered }
    }

    /// Adds the sources of another comparison with the same target.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        if (&other.target.row_text, other.target.key.reads()) != (&self.target.row_text, self.target.key.reads()) {
            let (a, b) = (&self.sources[0].name, &other.sources[0].name);
            return Err(Fault::stop(
                format!("{a} and {b} both go into {}, and have different columns", self.target.name),
                "check again once every table has had the same ALTER",
            ));
        }
        self.is_ordered &= other.is_ordered;
        self.sources.extend(other.sources);
        Ok(())
    }
}

/// Each row of a query as its bytes.
pub async fn values(connection: &mut Connection, sql: String) -> Result<Vec<Vec<Option<Vec<u8>>>>> {
    let bytes = |value| if let mysql_async::Value::Bytes(bytes) = value { Some(bytes) } else { None };
    Ok(connection
        .rows::<Row>(sql)
        .await?
        .into_iter()
        .map(|row| row.unwrap().into_iter().map(bytes).collect())
        .collect())
}
