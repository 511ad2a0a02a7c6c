//! Rows that a foreign key changes are in no binlog before MySQL 9.6, so a change that may cascade makes the tables
//! below it stale.

use std::collections::{BTreeMap, BTreeSet};

use cdc_change::{Op, Rows, TableName, TableSchema};
use cdc_ddl::ForeignKey;
use cdc_program::Result;

use super::{
    Sink,
    book::{Book, Freshness},
};
use crate::schema;

/// By parent, each key that acts with its child. They are as at the topic's end, and are looked up when first needed.
type Keys = BTreeMap<TableName, Vec<(TableName, ForeignKey)>>;

#[derive(Default)]
pub struct Cascades(Option<Keys>);

impl Cascades {
    pub fn forget(&mut self) {
        self.0 = None;
    }

    fn keys(&mut self, sink: &Sink) -> Result<&Keys> {
        if self.0.is_none() {
            let mut keys = Keys::new();
            if !sink.settings().ignore_cascades {
                for (child, key) in schema::acting_foreign_keys(&sink.broker, &sink.subscription.topic)? {
                    keys.entry(key.parent.clone()).or_default().push((child, key));
                }
            }
            self.0 = Some(keys);
        }
        Ok(self.0.get_or_insert_default())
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
        let children = keys.get(&parent.name).into_iter().flatten().filter(|(_, key)| acts(key));
        spoil_from(keys, children.map(|(child, _)| child).collect(), book);
        Ok(())
    }

    pub fn spoil_children(&mut self, sink: &Sink, parents: &[&TableName], book: &mut Book) -> Result<()> {
        let keys = self.keys(sink)?;
        let children = parents.iter().filter_map(|parent| keys.get(parent)).flatten();
        spoil_from(keys, children.map(|(child, _)| child).collect(), book);
        Ok(())
    }
}

fn spoil_from<'a>(keys: &'a Keys, mut waiting: Vec<&'a TableName>, book: &mut Book) {
    let mut seen = BTreeSet::new();
    while let Some(name) = waiting.pop() {
        if seen.insert(name) {
            book.tables.get_mut(name).into_iter().for_each(|known| known.spoil(Freshness::Drifted));
            waiting.extend(keys.get(name).into_iter().flatten().map(|(child, _)| child));
        }
    }
}
