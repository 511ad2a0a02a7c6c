//! Rows that a destination would not take.
//!
//! A stored row would be old by the time that it is replayed, and could undo a later delete. So a letter only describes
//! its row, and a replay reads the table again. A letter goes when its table is read again, or emptied.

use std::collections::BTreeMap;

use cdc_change::TableName;
use cdc_program::{Fault, Result};
use serde::{Deserialize, Serialize};

use super::{Halt, Sink};

const LETTERS_MAX: usize = 10_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Letter {
    pub offset: u64,
    pub db: String,
    pub table: String,
    pub op: String,
    /// These two are JSON, unless they were too long and are cut.
    pub key: String,
    pub row: String,
    pub reason: String,
    pub fix: String,
}

impl Letter {
    pub fn table_name(&self) -> TableName {
        TableName::new(&self.db, &self.table)
    }

    pub(super) fn halt(&self, sink: &Sink) -> Halt {
        let Self { offset, op, key, row, reason, fix, .. } = self;
        let (table, skip) = (self.table_name(), sink.command("skip"));
        let reread = format!("`eromanga sink reread {} --tables '{}'`", sink.name, super::book::pattern_of(&table));
        let fault = Fault::stop(
            format!("the {op} of {table} {key} at offset {offset} is rejected: {reason}\n  row: {row}"),
            format!("{fix}, and run {reread}; or leave the row out with {skip}, or with `on_reject = \"dead_letter\"`"),
        );
        Halt { fault, offset: Some(*offset) }
    }
}

impl Sink {
    fn letters_prefix(&self) -> String {
        format!("letter/1/{}/", self.name)
    }

    pub(super) fn letter_count(&self) -> usize {
        self.broker.roster.records.names(&self.letters_prefix()).len()
    }

    /// Oldest first.
    pub fn letters(&self) -> Result<Vec<Letter>> {
        let (records, prefix) = (&self.broker.roster.records, self.letters_prefix());
        records.names(&prefix).iter().filter_map(|name| records.get(&format!("{prefix}{name}")).transpose()).collect()
    }
}

/// The list, as a session changes it. Each change is written with the next cursor or before it.
pub struct Letters<'a> {
    sink: &'a Sink,
    tables: BTreeMap<u64, TableName>,
}

impl<'a> Letters<'a> {
    pub fn load(sink: &'a Sink) -> Result<Self> {
        Ok(Self { sink, tables: sink.letters()?.iter().map(|letter| (letter.offset, letter.table_name())).collect() })
    }

    pub fn add(&mut self, letter: &Letter) -> Result<()> {
        if self.tables.len() >= LETTERS_MAX && !self.tables.contains_key(&letter.offset) {
            let error = format!("it has {LETTERS_MAX} dead letters, and more come: {}", letter.reason);
            return Err(Fault::stop(error, format!("{}, and run {}", letter.fix, self.sink.command("replay"))));
        }
        if self.tables.is_empty() {
            let (name, command) = (&self.sink.name, self.sink.command("dead-letters"));
            tracing::warn!("sink `{name}` leaves out rejected rows, and {command} lists them");
        }
        self.tables.insert(letter.offset, letter.table_name());
        self.note(letter.offset, Some(letter));
        Ok(())
    }

    /// True if there were any.
    pub fn remove(&mut self, is_void: impl Fn(u64, &TableName) -> bool) -> bool {
        let void: Vec<_> = self.tables.extract_if(.., |offset, table| is_void(*offset, table)).collect();
        void.iter().for_each(|(offset, _)| self.note(*offset, None));
        !void.is_empty()
    }

    fn note(&self, offset: u64, letter: Option<&Letter>) {
        self.sink.broker.roster.records.note(format!("{}{offset:020}", self.sink.letters_prefix()), letter);
    }
}
