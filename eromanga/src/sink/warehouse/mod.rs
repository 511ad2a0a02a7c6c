//! A log of each table's changes, as Parquet files in a folder or on S3.
//!
//! A page's end is stored before its first file is published. After a crash that very page is made again, and gives the
//! same files under the same names, each of which appears whole or not at all. So no row is there twice, and a process
//! that has lost its term can only write what its successor writes too.
//!
//! A mark says that a table's earlier rows no longer count. It is published after the rows that it stands for.

mod claim;
mod column;
mod fields;
mod file;
mod store;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use cdc_change::{Cursor, TableName};
use cdc_program::Result;
use claim::Claim;
use file::{Content, Encoder};
use futures_util::{StreamExt, TryStreamExt, stream};
use store::Store;

use super::{
    Destination, Letter, Needs, Sink,
    book::Book,
    page::{Page, PerTable, Rows},
};

const FILES_AT_ONCE: usize = 4;
const DAY_US: i64 = 86_400_000_000;

struct Warehouse {
    sink: Sink,
    store: Store,
    claim: Claim,
    encoder: Encoder,
    /// The field of each column.
    fields: PerTable<Vec<String>>,
}

pub(super) async fn open(
    sink: &Sink,
    book: &mut Book,
    pending: Option<Cursor>,
    rebuilds: bool,
) -> Result<(Needs, Box<dyn Destination>)> {
    let (settings, store) = (sink.settings(), Store::open(sink)?);
    let claim = Claim::take(sink, &store, book, pending, rebuilds).await?;
    let (page_bytes, linger) = (settings.flush_size(), settings.flush_every());
    let needs = Needs { page_bytes, linger, stores_rows: true, keys: false, same_pages: true };
    let (encoder, fields) = (Encoder::start(), PerTable::default());
    Ok((needs, Box::new(Warehouse { sink: sink.clone(), store, claim, encoder, fields })))
}

/// Only letters, digits, `_` and `-` stand for themselves. Readers pass over a folder that begins with `_`.
fn folder(table: &TableName) -> String {
    let plain = |name: &str| {
        let spell = |(at, c): (usize, char)| match c {
            _ if !c.is_ascii() && !c.is_control() => c.to_string(),
            _ if c.is_ascii_alphanumeric() || c == '-' || (c == '_' && at > 0) => c.to_string(),
            _ => format!("%{:02X}", u32::from(c)),
        };
        name.char_indices().map(spell).collect::<String>()
    };
    format!("{}/{}", plain(&table.database), plain(&table.table))
}

impl Warehouse {
    async fn publish(&self, files: Vec<(&TableName, i64, Content)>) -> Result<()> {
        let publish = |(table, day, content): (&TableName, i64, Content)| {
            let date = jiff::Timestamp::from_microsecond(day * DAY_US).unwrap_or_default().strftime("%Y-%m-%d");
            let base = self.claim.first_offset;
            let name = format!("{}/_date={date}/{:020}.parquet", folder(table), base + content.first_offset());
            async move { self.store.put(&name, self.encoder.encode(content, base).await?).await }
        };
        let publishing: Vec<_> = files.into_iter().map(publish).collect();
        stream::iter(publishing).buffer_unordered(FILES_AT_ONCE).try_collect().await
    }
}

#[async_trait]
impl Destination for Warehouse {
    async fn write(&mut self, page: &Page, book: &mut Book) -> Result<Vec<Letter>> {
        if page.items.is_empty() {
            return Ok(Vec::new());
        }
        self.claim.check(&self.sink, &self.store, page.end).await?;
        // A file has one table, one day and one schema.
        let mut groups: BTreeMap<_, Vec<(Arc<Vec<String>>, Vec<Rows>)>> = BTreeMap::new();
        for rows in page.rows() {
            let (table, schema) = (&rows.table, &rows.table.schema);
            let files = groups.entry((&schema.name, rows.time_us.div_euclid(DAY_US))).or_default();
            let is_alike = |other: &Rows| Arc::ptr_eq(&other.table, table) || other.table.schema == *schema;
            if let Some((_, file)) = files.iter_mut().find(|(_, file)| is_alike(&file[0])) {
                file.push(rows.clone());
                continue;
            }
            let fields = match self.fields.get(table) {
                Some(fields) => fields,
                None => self.fields.insert(table, fields::name(&self.store, &folder(&schema.name), schema).await?),
            };
            files.push((fields, vec![rows.clone()]));
        }
        let of_rows = groups.into_iter().flat_map(|((table, day), files)| {
            files.into_iter().map(move |(fields, rows)| (table, day, Content::Rows(fields, rows)))
        });
        let of_rows = of_rows.collect();
        self.publish(of_rows).await?;

        let mut marks: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for cleared in page.cleared() {
            marks.entry((&cleared.table, cleared.time_us.div_euclid(DAY_US))).or_default().push(cleared.clone());
        }
        let of_marks = marks.into_iter().map(|((table, day), marks)| (table, day, Content::Marks(marks))).collect();
        self.publish(of_marks).await?;
        self.claim.advance(&self.sink, &self.store, page.end, book).await.map(|()| Vec::new())
    }
}
