//! Change events as JSON. It is made only here, at the edge, for the subscriber that asks.

mod backlog;
mod canal;
mod canal_entries;
mod debezium;
mod image;
mod maxwell;
mod native;
mod plain;
mod renderer;
mod selection;
mod text;
mod value;

pub use backlog::{Event, Limit, Page};
use cdc_change::{Damage, Ddl, DdlEffect, RowChange, TableName, TableSchema, Transaction};
pub use image::latest;
pub use plain::write_plain;
pub use renderer::Renderer;
pub use selection::{Operation, Route, Selection, TableTest, keep_columns};
use serde::{Deserialize, Serialize};
pub use text::{integer, is_plain_ascii, quoted, string};
pub use value::{describe_row, double_of, enum_label, float_of, set_labels, write as write_value};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Native,
    Debezium,
    Canal,
    Maxwell,
}

impl std::str::FromStr for Format {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(name))
    }
}

/// How a subscriber wants its events written.
#[derive(Debug, Clone, Copy, Default)]
pub struct Style {
    pub format: Format,
    /// For readers whose numbers are doubles. Only the native format has the choice.
    pub bigint_as_string: bool,
    /// One JSON document a line, or else commas between them.
    pub lines: bool,
}

impl Style {
    fn separator(self) -> u8 {
        if self.lines { b'\n' } else { b',' }
    }
}

/// Something to tell a subscriber, other than a row.
#[derive(Clone, Copy)]
enum Notice<'a> {
    Ddl(&'a Ddl),
    TableBegin(&'a TableName),
    TableEnd(&'a TableName),
    SnapshotEnd,
}

/// Changes or rows that the subscriber will not get.
struct Loss<'a> {
    offset: u64,
    time_us: i64,
    op: &'a str,
    reason: &'a str,
}

/// The database of a statement, and the first table that it names.
fn subject(effect: &DdlEffect) -> (&str, Option<&str>) {
    match effect.tables().first() {
        Some(name) => (&name.database, Some(&name.table)),
        None => (effect.database().unwrap_or_default(), None),
    }
}

/// One format. It writes each event as any number of JSON documents, each followed by [`Style::separator`].
trait Writer: Send + Sync + 'static {
    /// What can be worked out once for all rows of a table.
    type Table: Send + Sync;

    fn table(&self, schema: TableSchema) -> Self::Table;

    /// The events that follow belong to this transaction.
    fn begin(&mut self, transaction: &Transaction<'_>);

    /// The events that follow belong to a snapshot, read at this time.
    fn begin_snapshot(&mut self, time_us: i64);

    fn row(&mut self, out: &mut Vec<u8>, offset: u64, table: &Self::Table, change: RowChange) -> Result<(), Damage>;

    fn notice(&mut self, out: &mut Vec<u8>, offset: u64, notice: Notice<'_>);

    /// No other JSON format can say this, and silence would hide it, so all get the native event.
    fn loss(&mut self, out: &mut Vec<u8>, style: Style, Loss { offset, time_us, op, reason }: Loss<'_>) {
        native::Native::new(style).loss(out, offset, time_us, op, reason);
    }

    /// The event at the end of `out` has turned out to be the last of its transaction.
    fn mark_commit(&mut self, _out: &mut Vec<u8>) {}
}
