//! A document for each row, in OpenSearch or Elasticsearch.
//!
//! A document's version is its change's offset, so a request that is repeated or overtaken changes nothing, and a
//! page's requests can run side by side. Each document also holds its table and that offset. So whatever a TRUNCATE
//! has removed, or a snapshot has not brought again, is deleted by one query, which is as safe to repeat.
//!
//! Users read through an alias. It moves to a new index only once that has all its tables, and the new index's name is
//! stored before the old one is deleted.

mod bulk;
mod indices;
mod layout;
mod server;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use bulk::Bulk;
use cdc_change::{Pattern, TableName};
use cdc_program::{Fault, Result, now_us};
use indices::Owner;
use layout::Layout;
use serde_json::{Value, json};
use server::Server;

use super::{
    Destination, Letter, Needs, Sink,
    book::{Book, Index},
    page::{Item, Page, PerTable, Table},
};
use crate::schema;

const NEEDS: Needs =
    Needs { page_bytes: 8 << 20, linger: Duration::ZERO, stores_rows: true, keys: true, same_pages: false };
/// A cluster's shards may keep giving a column two types, and each refill takes a snapshot.
const REFILL_PAUSE_MAX: Duration = Duration::from_mins(1);
/// Leaves room for the rest of an index's name, which has at most 255 bytes.
const ALIAS_BYTES_MAX: usize = 230;

struct Search {
    sink: Sink,
    server: Server,
    /// Of the schemas that their index has the fields of.
    layouts: PerTable<Layout>,
    /// The aliases whose index cannot take the rows of this page.
    outgrown: BTreeSet<String>,
}

pub(super) async fn open(sink: &Sink) -> Result<(Needs, Box<dyn Destination>)> {
    let server = Server::connect(sink).await?;
    Ok((
        NEEDS,
        Box::new(Search { sink: sink.clone(), server, layouts: PerTable::default(), outgrown: BTreeSet::new() }),
    ))
}

/// The settings that call for new indices when they change.
pub fn form(settings: &cdc_config::Sink) -> Value {
    json!([settings.place(), settings.index(), has_qualified_ids(settings), settings.mappings, settings.settings])
}

/// By default, ids name their table wherever an index may hold more than one.
fn has_qualified_ids(settings: &cdc_config::Sink) -> bool {
    let names = |pattern: &Pattern| pattern.to_string().parse::<TableName>().expect("it has a dot");
    let is_told = |placeholder: &str, part: fn(TableName) -> String| {
        let parts: BTreeSet<_> = settings.tables().0.iter().map(names).map(part).collect();
        settings.index().contains(placeholder)
            || (parts.len() == 1 && parts.iter().all(|part| !part.contains(['*', '?'])))
    };
    settings.qualified_ids.unwrap_or(!(is_told("{db}", |name| name.database) && is_told("{table}", |name| name.table)))
}

impl Search {
    fn alias(&self, table: &TableName) -> String {
        let plain = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !"_-".contains(c), "_");
        let mut alias = (self.sink.settings().index())
            .replace("{db}", &plain(&table.database))
            .replace("{table}", &plain(&table.table));
        alias.truncate(alias.floor_char_boundary(ALIAS_BYTES_MAX));
        // No index can begin with the other two.
        if alias.starts_with(char::is_alphanumeric) { alias } else { format!("0{alias}") }
    }

    /// The index that a table's rows go to. It is created if need be.
    async fn index(&self, table: &TableName, book: &mut Book) -> Result<Index> {
        let (alias, settings) = (self.alias(table), self.sink.settings());
        if !book.memory.indices.contains_key(&alias) {
            let name = format!("{alias}-{:08x}", book.memory.generation);
            self.server.create(&name, &alias, Owner::of(book)).await?;
            book.memory.indices.insert(alias.clone(), Index { name, is_live: false, first_table: table.clone() });
        }
        let index = book.memory.indices.get_mut(&alias).expect("it is there now");
        if index.first_table != *table && settings.qualified_ids.is_none() && !has_qualified_ids(settings) {
            if book.tables.contains_key(&index.first_table) && book.tables.contains_key(table) {
                let error = format!("{} and {table} would share the index `{alias}` and its ids", index.first_table);
                return Err(Fault::reconfigure(error, "set `qualified_ids = true`, and restart eromanga"));
            }
            index.first_table = table.clone();
        }
        Ok(index.clone())
    }

    /// Adds a schema's fields to its index. `None` if the index has one of them with another type.
    async fn map(&mut self, table: &Arc<Table>, index: &Index, book: &Book) -> Result<Option<Arc<Layout>>> {
        let settings = self.sink.settings();
        let layout = Layout::new(table, &index.name, has_qualified_ids(settings));
        let Some(field) = self.server.map(&index.name, layout::properties(&table.schema, settings)).await? else {
            return Ok(Some(self.layouts.insert(table, layout)));
        };
        let alias = self.alias(&table.schema.name);
        let current = schema::tables(&self.sink.broker, &self.sink.subscription.topic, Some(&book.selection))?;
        let mut types = current
            .iter()
            .filter(|other| self.alias(&other.name) == alias)
            .filter_map(|other| Some((&other.name, layout::properties(other, settings).get(&field)?["type"].clone())));
        let fix = format!("give the column one type everywhere, or set `mappings.{field}`, or use another `index`");
        if let Some((first, kind)) = types.next()
            && let Some((second, _)) = types.find(|(_, other)| *other != kind)
        {
            return Err(Fault::retry(
                format!("{first} and {second} share `{alias}`, but not the type of `{field}`"),
                fix,
            ));
        }
        let pause_us = settings.reread_every().min(REFILL_PAUSE_MAX).as_micros() as i64;
        if !index.is_live && (0..pause_us).contains(&(now_us() - book.memory.refilled_us)) {
            return Err(Fault::retry(format!("`{field}` changes its type again while `{alias}` is filled"), fix));
        }
        tracing::info!("sink `{}` fills `{alias}` anew, as `{field}` has another type", self.sink.name);
        Ok(None)
    }

    fn refill(&mut self, aliases: &BTreeSet<String>, book: &mut Book) {
        book.abandon_snapshot();
        book.spoil(|name| aliases.contains(&self.alias(name)));
        book.memory.indices.retain(|alias, _| !aliases.contains(alias));
        (book.memory.generation, book.memory.refilled_us) = (fastrand::u32(..), now_us());
        self.layouts = PerTable::default();
    }

    async fn swap_filled(&self, book: &mut Book) -> Result<()> {
        if book.discovers || book.memory.indices.values().all(|index| index.is_live) {
            return Ok(());
        }
        let owner = Owner::of(book);
        let unfinished = book.tables.iter().filter(|(_, known)| known.is_unfinished());
        let unfilled: BTreeSet<_> = unfinished.map(|(name, _)| self.alias(name)).collect();
        for (alias, index) in &mut book.memory.indices {
            if !index.is_live && !unfilled.contains(alias) {
                self.server.swap(alias, &index.name, owner).await?;
                index.is_live = true;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Destination for Search {
    async fn write(&mut self, page: &Page, book: &mut Book) -> Result<Vec<Letter>> {
        let (mut bulk, mut outgrown) = (Bulk::default(), BTreeSet::new());
        for item in &page.items {
            let Item::Rows(rows) = item else { continue };
            let (name, mut layout) = (&rows.table.schema.name, self.layouts.get(&rows.table));
            if layout.is_none() || rows.are_superseded || !outgrown.is_empty() {
                let index = self.index(name, book).await?;
                // An index that no one reads yet has no use for them, and they may have older types.
                if (rows.are_superseded && !index.is_live) || outgrown.contains(&self.alias(name)) {
                    continue;
                }
                if layout.is_none() {
                    layout = self.map(&rows.table, &index, book).await?;
                }
            }
            match layout {
                Some(layout) => bulk.add(rows, &layout)?,
                None => drop(outgrown.insert(self.alias(name))),
            }
        }
        self.outgrown = outgrown;
        bulk.send(&self.server).await
    }

    async fn conclude(&mut self, page: &Page, book: &mut Book) -> Result<()> {
        for cleared in page.cleared() {
            let index = self.index(&cleared.table, book).await?;
            self.server.delete_older(&index.name, &cleared.table, cleared.since).await?;
        }
        let outgrown = std::mem::take(&mut self.outgrown);
        if !outgrown.is_empty() {
            self.refill(&outgrown, book);
        }
        self.swap_filled(book).await
    }
}
