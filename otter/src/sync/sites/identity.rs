//! Which keys are one row.
//!
//! Text keys that differ in their bytes can be equal under their collation, and only the server knows. So text is
//! hashed by the weights that the high site gives it, without the trailing spaces that its collation ignores.

use std::{
    hash::{BuildHasher, Hasher, RandomState},
    sync::Arc,
};

use cdc_change::{Cell, Column, ColumnKind, Row, TableName, TableSchema};
use cdc_config::MysqlUrl;
use cdc_mysql::{Connection, quote, quote_text, write_literal};
use cdc_program::Result;
use foldhash::HashMap;

use super::unseen::RowId;
use crate::{apply::Failure, target};

/// Well within what a server allows in one result.
const WEIGHTS_PER_QUERY: usize = 500;

#[derive(PartialEq)]
struct Collation {
    column: String,
    /// The text before and after a value that gives its weights.
    wrapping: [String; 2],
    /// Empty if trailing spaces count.
    padding: Vec<u8>,
}

pub struct Identities {
    urls: Vec<MysqlUrl>,
    connection: Option<Connection>,
    /// Of the text columns in each table's key.
    collations: HashMap<TableName, Arc<[Collation]>>,
    hashers: [RandomState; 2],
}

fn is_text(column: &Column) -> bool {
    matches!(column.kind, ColumnKind::Text { .. })
}

impl Identities {
    pub fn new(urls: Vec<MysqlUrl>) -> Self {
        Self { urls, connection: None, collations: HashMap::default(), hashers: Default::default() }
    }

    pub async fn of(&mut self, rows: &[(&TableSchema, Row<'_>)]) -> Result<Vec<RowId>, Failure> {
        let mut expressions = Vec::new();
        for &(schema, row) in rows.iter().filter(|(schema, _)| schema.key_columns().any(is_text)) {
            let collations = self.collations(&schema.name).await?;
            for &index in &schema.key {
                let column = &schema.columns[index];
                if let Some(Collation { wrapping: [before, after], .. }) = collation_of(&collations, column) {
                    let mut expression = before.clone().into_bytes();
                    write_literal(
                        &mut expression,
                        &column.kind,
                        Some(row.cell(index)).filter(|cell| *cell != Cell::Absent).unwrap_or(Cell::Null),
                    )?;
                    expressions.push([expression, after.clone().into_bytes()].concat());
                }
            }
        }
        let mut weights = Vec::with_capacity(expressions.len());
        for chunk in expressions.chunks(WEIGHTS_PER_QUERY) {
            // Without a name, each column would be sent back with its whole expression.
            let sql = [b"SELECT ", &chunk.join(&b" w,"[..])[..], b" w"].concat();
            let answer: Vec<mysql_async::Row> = self.query(sql).await?;
            let values = answer.into_iter().flat_map(mysql_async::Row::unwrap);
            weights.extend(values.map(|value| mysql_async::from_value_opt::<Vec<u8>>(value).unwrap_or_default()));
        }
        let (mut weights, mut key) = (weights.into_iter(), Vec::new());
        Ok(rows.iter().map(|&(schema, row)| self.hash(schema, row, &mut weights, &mut key)).collect())
    }

    #[inline]
    fn hash(
        &self,
        schema: &TableSchema,
        row: Row<'_>,
        weights: &mut impl Iterator<Item = Vec<u8>>,
        key: &mut Vec<u8>,
    ) -> RowId {
        key.clear();
        let mut push =
            |part: &[u8]| [&(part.len() as u32).to_le_bytes(), part].map(|bytes| key.extend_from_slice(bytes));
        push(schema.name.database.as_bytes());
        push(schema.name.table.as_bytes());
        for &index in &schema.key {
            let column = &schema.columns[index];
            let collation = is_text(column).then(|| collation_of(&self.collations[&schema.name], column)).flatten();
            match (collation, row.cell(index)) {
                (Some(Collation { padding, .. }), _) => {
                    let weight = weights.next().unwrap_or_default();
                    let mut weight = &weight[..];
                    while let Some(shorter) = weight.strip_suffix(&padding[..]).filter(|_| !padding.is_empty()) {
                        weight = shorter;
                    }
                    push(weight)
                }
                (None, Cell::Value(bytes)) if !is_zero(column, bytes) => push(bytes),
                (None, _) => push(&[]),
            };
        }
        RowId(self.hashers.each_ref().map(|state| {
            let mut hasher = state.build_hasher();
            hasher.write(key);
            hasher.finish()
        }))
    }

    /// Looks at a table again after DDL. True if its keys are now told apart in another way.
    pub async fn refresh(&mut self, name: &TableName) -> Result<bool> {
        let Some(old) = self.collations.get(name).cloned() else { return Ok(false) };
        let new = self.load(name).await?;
        Ok(new != old)
    }

    async fn collations(&mut self, name: &TableName) -> Result<Arc<[Collation]>> {
        match self.collations.get(name) {
            Some(known) => Ok(known.clone()),
            None => Box::pin(self.load(name)).await,
        }
    }

    async fn load(&mut self, name: &TableName) -> Result<Arc<[Collation]>> {
        let sql = format!(
            "SELECT column_name, character_set_name, collation_name FROM information_schema.columns \
             WHERE table_schema = {} AND table_name = {} AND column_key = 'PRI' AND collation_name IS NOT NULL \
             ORDER BY column_name",
            quote_text(&name.database),
            quote_text(&name.table)
        );
        let mut collations = Vec::new();
        for (column, charset, collation) in self.query::<(String, String, String)>(sql.into()).await? {
            let conversion = format!(" USING {charset}) COLLATE {}", quote(&collation));
            let space = format!("CONVERT(' '{conversion}");
            let probe = format!("SELECT {space} = CONVERT(''{conversion}, WEIGHT_STRING({space})");
            let (pads, weight): (bool, Vec<u8>) = self.query(probe.into()).await?.pop().unwrap_or_default();
            let trim = if pads { "RTRIM" } else { "" };
            let wrapping = [format!("WEIGHT_STRING({trim}(CONVERT("), format!("{conversion}))")];
            collations.push(Collation {
                column: column.to_lowercase(),
                wrapping,
                padding: if pads { weight } else { Vec::new() },
            });
        }
        let collations = Arc::<[_]>::from(collations);
        self.collations.insert(name.clone(), collations.clone());
        Ok(collations)
    }

    /// The connection is kept only if the query comes to its end.
    async fn query<T: mysql_async::prelude::FromRow + Send + 'static>(&mut self, sql: Vec<u8>) -> Result<Vec<T>> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut connection = target::connect_to_primary(&self.urls).await?;
                connection.execute("SET wait_timeout = 2000000").await?;
                connection
            }
        };
        let rows = connection.rows(sql).await?;
        self.connection = Some(connection);
        Ok(rows)
    }
}

fn collation_of<'a>(collations: &'a [Collation], column: &Column) -> Option<&'a Collation> {
    collations.iter().find(|collation| is_text(column) && collation.column == column.name.to_lowercase())
}

/// A float's zero has two signs.
fn is_zero(column: &Column, bytes: &[u8]) -> bool {
    matches!(column.kind, ColumnKind::Float | ColumnKind::Double)
        && bytes.split_last().is_some_and(|(sign, rest)| sign << 1 == 0 && rest.iter().all(|byte| *byte == 0))
}
