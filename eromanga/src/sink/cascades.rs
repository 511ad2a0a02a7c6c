//! Rows that a foreign key changes are in no binlog before MySQL 9.6, so a change that may cascade makes the tables
//! below it stale.

use std::collections::{BTreeMap, BTreeSet};

use cdc_change::{Op, Rows, TableName, TableSchema};
use cdc_ddl::ForeignKey;
use cdc_program::{Fault, Result};

use super::{
    Sink,
    book::{Book, Freshness},
};
use crate::schema;

/// By parent, each key that acts with its child. They are as at the topic's end, and are looked up when first needed.
type Keys = BTreeMap<TableName, Vec<(TableName, ForeignKey)>>;

pub struct Cascades {
    keys: Option<Keys>,
    /// The keys that changes were judged by may have come from DDL up to this offset.
    foreseen_to: u64,
    is_checked: bool,
}

impl Cascades {
    pub fn new(sink: &Sink) -> Self {
        Self { keys: None, foreseen_to: sink.subscription.topic.log.end().offset, is_checked: false }
    }

    pub fn forget(&mut self) {
        (self.keys, self.is_checked) = (None, false);
    }

    fn keys(&mut self, sink: &Sink) -> Result<&Keys> {
        if self.keys.is_none() {
            let (mut keys, topic) = (Keys::new(), &sink.subscription.topic);
            if !sink.settings().ignore_cascades {
                for (child, key) in schema::acting_foreign_keys(&sink.broker, topic)? {
                    keys.entry(key.parent.clone()).or_default().push((child, key));
                }
            }
            // A cluster's are from a shard's topic, which is ahead by any amount.
            let is_cluster = sink.broker.config.clusters.contains_key(&topic.name);
            (self.keys, self.foreseen_to) = (Some(keys), if is_cluster { u64::MAX } else { topic.log.end().offset });
        }
        Ok(self.keys.get_or_insert_default())
    }

    /// Refuses a selected table that changes to an uncaptured one can reach.
    pub fn check(&mut self, sink: &Sink, book: &Book) -> Result<()> {
        if !self.is_checked {
            let (captured, keys) = (sink.broker.config.capture(&sink.settings().from)?, self.keys(sink)?);
            for parent in keys.keys().filter(|parent| !captured.covers(parent)) {
                let below = with_descendants(keys, children(keys, parent).collect());
                if let Some(child) =
                    below.into_iter().find(|child| book.selection.covers(child) && captured.covers(child))
                {
                    return Err(Fault::reconfigure(
                        format!("a foreign key cascades to {child} from {parent}, which is not captured"),
                        "add that to `capture`; or set `ignore_cascades = true`, which loses nothing from MySQL 9.6 on",
                    ));
                }
            }
            self.is_checked = true;
        }
        Ok(())
    }

    #[inline]
    pub fn follow(&mut self, sink: &Sink, parent: &TableSchema, rows: Rows<'_>, book: &mut Book) -> Result<()> {
        if !rows.cascades || rows.op == Op::Insert {
            return Ok(());
        }
        let keys = self.keys(sink)?;
        let acts = |key: &ForeignKey| {
            if rows.op == Op::Delete {
                return key.acts_on_delete;
            }
            let is_referenced = |column: &usize| {
                let name = parent.columns[*column].name.to_lowercase();
                key.parent_columns.is_empty() || key.parent_columns.iter().any(|other| other.to_lowercase() == name)
            };
            key.acts_on_update && {
                let referenced: Vec<_> = (0..parent.columns.len()).filter(is_referenced).collect();
                rows.changes().flatten().any(|change| change.alters(&referenced))
            }
        };
        let reached = keys.get(&parent.name).into_iter().flatten().filter(|(_, key)| acts(key));
        spoil_from(keys, reached.map(|(child, _)| child).collect(), book);
        Ok(())
    }

    /// If the sink lags, changes before DDL on these tables were judged by the keys and names that came after it.
    pub fn doubt(&mut self, sink: &Sink, tables: &[TableName], offset: u64, book: &mut Book) -> Result<()> {
        if offset < self.foreseen_to && !tables.is_empty() {
            let keys = self.keys(sink)?;
            spoil_from(keys, tables.iter().flat_map(|parent| children(keys, parent)).collect(), book);
        }
        Ok(())
    }
}

fn children<'a>(keys: &'a Keys, parent: &TableName) -> impl Iterator<Item = &'a TableName> + use<'a> {
    keys.get(parent).into_iter().flatten().map(|(child, _)| child)
}

fn with_descendants<'a>(keys: &'a Keys, mut waiting: Vec<&'a TableName>) -> BTreeSet<&'a TableName> {
    let mut seen = BTreeSet::new();
    while let Some(name) = waiting.pop() {
        if seen.insert(name) {
            waiting.extend(children(keys, name));
        }
    }
    seen
}

fn spoil_from<'a>(keys: &'a Keys, tables: Vec<&'a TableName>, book: &mut Book) {
    for name in with_descendants(keys, tables) {
        book.tables.get_mut(name).into_iter().for_each(|known| known.spoil(Freshness::Drifted));
    }
}
