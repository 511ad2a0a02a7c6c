//! SELECTs whose rows become the same cells as the binlog's.

use cdc_change::{Cell, Column, ColumnKind, Row, RowWriter, TableSchema, number_from_cell};
use cdc_config::MysqlUrl;
use cdc_mysql::{Connection, fault_of, quote, quote_table, write_literal};
use cdc_program::{Fault, Result};
use mysql_async::{QueryResult, TextProtocol, Value, prelude::Queryable};

use crate::{
    binlog::{Parsed, Unreadable},
    transaction::BATCH_BYTES,
    value::{Scratch, json},
};

/// Rows can be far larger than those before them. What is past this is left to the next chunk.
const CHUNK_BYTES_MAX: usize = 8 << 20;

#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub count: u32,
    pub last_key: Vec<u8>,
    pub is_last: bool,
}

/// A row's key, as a packed row.
pub fn key_of(schema: &TableSchema, row: Row<'_>) -> Vec<u8> {
    let mut key = Vec::new();
    let mut writer = RowWriter::new(&mut key);
    schema.key.iter().for_each(|&column| writer.cell(row.cell(column)));
    drop(writer);
    key
}

/// The rows that `clauses` select, packed as the binlog's would be.
pub async fn read_rows(connection: &mut Connection, schema: &TableSchema, clauses: &[u8]) -> Result<Vec<u8>> {
    Ok(Selection::begin(connection, schema, clauses).await?.gather(usize::MAX).await?.bytes)
}

/// A SELECT whose rows are still coming.
pub struct Selection<'a> {
    result: QueryResult<'a, 'static, TextProtocol>,
    schema: &'a TableSchema,
    url: MysqlUrl,
    scratch: Scratch,
}

impl<'a> Selection<'a> {
    /// Up to `rows` rows in the order of the key's index, after the key `after`.
    pub async fn chunk(
        connection: &'a mut Connection,
        schema: &'a TableSchema,
        filter: &str,
        descending: &[bool],
        after: Option<&[u8]>,
        rows: u32,
    ) -> Result<Chunk> {
        let beyond = after
            .map(|after| past_key(schema, descending, after))
            .transpose()
            .map_err(crate::capture::unreadable_state)?
            .unwrap_or_else(|| b"TRUE".to_vec());
        let mut clauses = [format!(" WHERE {filter} AND (").as_bytes(), &beyond, b")"].concat();
        // An alias would not do, as a table that is locked must go by the name that it was locked under.
        let table = quote_table(&schema.name);
        let order: Vec<_> = (schema.key_columns().zip(descending))
            .map(|(column, falls)| format!("{table}.{}{}", quote(&column.name), if *falls { " DESC" } else { "" }))
            .collect();
        clauses.extend(format!(" ORDER BY {} LIMIT {rows}", order.join(", ")).bytes());
        let mut selection = Self::begin(connection, schema, &clauses).await?;
        let mut chunk = selection.gather(CHUNK_BYTES_MAX).await?;
        chunk.is_last &= chunk.count < rows;
        selection.result.drop_result().await.map_err(|error| fault_of(&selection.url, &error))?;
        Ok(chunk)
    }

    pub async fn next(&mut self) -> Result<Option<Chunk>> {
        Ok(Some(self.gather(BATCH_BYTES).await?).filter(|chunk| chunk.count > 0))
    }

    pub async fn begin(connection: &'a mut Connection, schema: &'a TableSchema, clauses: &[u8]) -> Result<Self> {
        let expressions: Vec<_> =
            schema.columns.iter().map(|column| expression(column, connection.server.version)).collect();
        let sql = [format!("SELECT {} FROM {}", expressions.join(", "), quote_table(&schema.name)).as_bytes(), clauses]
            .concat();
        let url = connection.url.clone();
        let result = connection.driver.query_iter(sql).await.map_err(|error| fault_of(&url, &error))?;
        Ok(Self { result, schema, url, scratch: Scratch::default() })
    }

    async fn gather(&mut self, bytes_max: usize) -> Result<Chunk> {
        let (mut chunk, mut last_start) = (Chunk::default(), 0);
        while chunk.bytes.len() < bytes_max {
            let Some(row) = self.result.next().await.map_err(|error| fault_of(&self.url, &error))? else {
                chunk.is_last = true;
                break;
            };
            last_start = chunk.bytes.len();
            pack(self.schema, &row, &mut self.scratch, &mut chunk.bytes).map_err(|why| {
                Fault::stop(
                    format!("a row of {} cannot be read: {why}", self.schema.name),
                    "leave that table or column out",
                )
            })?;
            chunk.count += 1;
        }
        chunk.last_key =
            Row::take(&mut &chunk.bytes[last_start..]).map(|row| key_of(self.schema, row)).unwrap_or_default();
        Ok(chunk)
    }
}

fn expression(column: &Column, server_version: u32) -> String {
    let name = quote(&column.name);
    match column.kind {
        // Plainly selected, these are printed with fewer digits than they have. A sum would lose the sign of -0.
        ColumnKind::Float | ColumnKind::Double => format!("{name} * 1e0"),
        ColumnKind::Enum { .. } | ColumnKind::Set { .. } | ColumnKind::Bit { .. } => {
            format!("CAST({name} AS UNSIGNED)")
        }
        ColumnKind::Json => format!("{name}, {}", json::types_sql(&name, server_version)),
        _ => name,
    }
}

/// `a > 1 OR (a = 1 AND b > 2)`: servers do not use an index for `(a, b) > (1, 2)`.
fn past_key(schema: &TableSchema, descending: &[bool], mut key: &[u8]) -> Result<Vec<u8>, cdc_change::Damage> {
    let (mut sql, mut equal_so_far) = (b"FALSE".to_vec(), Vec::new());
    for ((column, cell), &falls) in schema.key_columns().zip(Row::take(&mut key)?.cells()).zip(descending) {
        let name = quote(&column.name);
        let mut literal = Vec::new();
        write_literal(&mut literal, &column.kind, cell)?;
        let beyond = match (&column.kind, cell) {
            // Nor for a comparison of an ENUM's numbers.
            (ColumnKind::Enum { labels }, Cell::Value(number)) => {
                let number = number_from_cell(number);
                let later = if falls { 0..number } else { number + 1..labels.len() as u64 + 1 };
                let later: Vec<_> = later.map(|number| number.to_string()).collect();
                if later.is_empty() {
                    b"FALSE".to_vec()
                } else {
                    format!("{name} IN ({})", later.join(",")).into_bytes()
                }
            }
            _ => [format!("{name} {} ", if falls { '<' } else { '>' }).as_bytes(), &literal].concat(),
        };
        sql.extend([b" OR (", &equal_so_far[..], &beyond, b")"].concat());
        equal_so_far.extend([format!("{name} = ").as_bytes(), &literal, b" AND "].concat());
    }
    Ok(sql)
}

fn pack(schema: &TableSchema, selected: &mysql_async::Row, scratch: &mut Scratch, out: &mut Vec<u8>) -> Parsed<()> {
    fn parse<T: std::str::FromStr>(text: &[u8]) -> Parsed<T> {
        str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Unreadable::Malformed("number"))
    }
    let mut values = (0..selected.len()).map(|index| match selected.as_ref(index) {
        Some(Value::Bytes(bytes)) => Some(&bytes[..]),
        _ => None,
    });
    let mut row = RowWriter::new(out);
    for column in &schema.columns {
        let value = values.next().flatten();
        let types = if column.kind == ColumnKind::Json { values.next().flatten() } else { None };
        let Some(text) = value else {
            row.cell(Cell::Null);
            continue;
        };
        match column.kind {
            ColumnKind::Integer { .. } | ColumnKind::Year | ColumnKind::Decimal { .. } => {
                row.value(without_zero_fill(text))
            }
            ColumnKind::Float => row.value(&(parse::<f64>(text)? as f32).to_le_bytes()),
            ColumnKind::Double => row.value(&parse::<f64>(text)?.to_le_bytes()),
            ColumnKind::Enum { .. } | ColumnKind::Set { .. } => row.number(parse(text)?),
            ColumnKind::Json => row.value(json::from_text(text, types, scratch)?),
            _ => row.value(text),
        }
    }
    Ok(())
}

fn without_zero_fill(mut digits: &[u8]) -> &[u8] {
    while let [b'0', b'0'..=b'9', ..] = digits {
        digits = &digits[1..];
    }
    digits
}
