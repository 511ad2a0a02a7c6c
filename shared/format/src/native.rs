//! The suite's own format.

use cdc_change::{Cell, Column, ColumnKind, Damage, Row, RowChange, TableSchema, Transaction};

use crate::{
    Notice, Style, Writer,
    image::{self, Field, WriteValue},
    text, value,
};

const OPEN_END: &[u8] = b"false}";

pub struct Native {
    style: Style,
    clock: text::Clock,
    in_snapshot: bool,
    /// What ends every event of the current transaction or snapshot.
    tail: Vec<u8>,
}

pub struct Table {
    /// `,"db":…,"table":…`
    names: Vec<u8>,
    fields: Vec<Field>,
    key: Vec<usize>,
}

fn names(out: &mut Vec<u8>, database: &str, table: Option<&str>) {
    out.extend_from_slice(b",\"db\":");
    text::string(out, database);
    out.extend_from_slice(b",\"table\":");
    text::string_or_null(out, table);
}

impl Table {
    /// The row's key after the change; for a delete, before it.
    #[inline]
    fn key(&self, out: &mut Vec<u8>, change: RowChange<'_>, write: impl WriteValue) -> Result<(), Damage> {
        if self.key.is_empty() {
            out.extend_from_slice(b"null");
            return Ok(());
        }
        let member = |&column: &usize| {
            let logged = |row: Option<_>| row.map(|row| Row::cell(row, column)).filter(|cell| *cell != Cell::Absent);
            (&self.fields[column], logged(change.after()).or_else(|| logged(change.before())).unwrap_or(Cell::Absent))
        };
        image::object(out, self.key.iter().map(member), write)
    }
}

/// Whether a double cannot hold every value.
fn is_wide(kind: &ColumnKind) -> bool {
    matches!(kind, ColumnKind::Integer { bytes: 8, .. } | ColumnKind::Bit { bits: 54.. })
}

impl Native {
    pub fn new(style: Style) -> Self {
        Self { style, clock: text::Clock::default(), in_snapshot: false, tail: Vec::new() }
    }

    pub fn loss(&mut self, out: &mut Vec<u8>, offset: u64, time_us: i64, op: &str, reason: &str) {
        self.set_tail(time_us, None);
        head(out, offset, op);
        out.extend_from_slice(b",\"db\":null,\"table\":null,\"reason\":");
        text::string(out, reason);
        out.extend_from_slice(&self.tail);
    }

    fn set_tail(&mut self, time_us: i64, transaction: Option<&Transaction<'_>>) {
        let tail = &mut self.tail;
        tail.clear();
        tail.extend_from_slice(b",\"ts\":");
        self.clock.write(tail, time_us);
        if let Some(transaction) = transaction {
            tail.extend_from_slice(b",\"origin\":");
            text::string(tail, transaction.origin);
            tail.extend_from_slice(b",\"txn\":");
            if transaction.gtid.is_empty() {
                text::string(tail, transaction.file);
                *tail.last_mut().expect("a quote was written") = b':';
                text::integer(tail, transaction.position);
                tail.push(b'"');
            } else {
                text::string(tail, transaction.gtid);
            }
        } else {
            tail.extend_from_slice(b",\"origin\":null,\"txn\":null");
        }
        tail.extend_from_slice(b",\"commit\":");
        tail.extend_from_slice(OPEN_END);
        tail.push(self.style.separator());
        self.in_snapshot = transaction.is_none();
    }
}

#[inline]
fn head(out: &mut Vec<u8>, offset: u64, op: &str) {
    out.extend_from_slice(b"{\"offset\":");
    text::integer(out, offset);
    out.extend_from_slice(b",\"op\":");
    text::quoted(out, op.as_bytes());
}

impl Writer for Native {
    type Table = Table;

    fn table(&self, schema: TableSchema) -> Table {
        let mut table = Table { names: Vec::new(), fields: image::fields(schema.columns), key: schema.key };
        names(&mut table.names, &schema.name.database, Some(&schema.name.table));
        table
    }

    fn begin(&mut self, transaction: &Transaction<'_>) {
        self.set_tail(transaction.time_us, Some(transaction));
    }

    fn begin_snapshot(&mut self, time_us: i64) {
        self.set_tail(time_us, None);
    }

    #[inline]
    fn row(&mut self, out: &mut Vec<u8>, offset: u64, table: &Table, change: RowChange) -> Result<(), Damage> {
        let op = match change {
            RowChange::Insert { .. } if self.in_snapshot => "snapshot",
            RowChange::Insert { .. } => "insert",
            RowChange::Update { .. } => "update",
            RowChange::Delete { .. } => "delete",
        };
        let bigint_as_string = self.style.bigint_as_string;
        let write = move |out: &mut Vec<u8>, column: &Column, bytes: &[u8]| {
            if bigint_as_string && is_wide(&column.kind) {
                text::quoted(out, bytes);
                return Ok(());
            }
            value::write(out, &column.kind, bytes)
        };
        head(out, offset, op);
        out.extend_from_slice(&table.names);
        out.extend_from_slice(b",\"key\":");
        table.key(out, change, write)?;
        out.extend_from_slice(b",\"before\":");
        image::object_or_null(out, &table.fields, change.before().map(Row::cells), write)?;
        out.extend_from_slice(b",\"after\":");
        image::object_or_null(out, &table.fields, change.after().map(Row::cells), write)?;
        out.extend_from_slice(&self.tail);
        Ok(())
    }

    fn notice(&mut self, out: &mut Vec<u8>, offset: u64, notice: Notice<'_>) {
        match notice {
            Notice::Ddl(ddl) => {
                head(out, offset, "ddl");
                let (database, table) = crate::subject(&ddl.effect);
                names(out, database, table);
                out.extend_from_slice(b",\"sql\":");
                text::string(out, &ddl.text());
            }
            Notice::TableBegin(name) | Notice::TableEnd(name) => {
                let begins = matches!(notice, Notice::TableBegin(_));
                head(out, offset, if begins { "snapshot_table_begin" } else { "snapshot_table_end" });
                names(out, &name.database, Some(&name.table));
            }
            Notice::SnapshotEnd => {
                head(out, offset, "snapshot_end");
                out.extend_from_slice(b",\"db\":null,\"table\":null");
            }
        }
        out.extend_from_slice(&self.tail);
    }

    fn mark_commit(&mut self, out: &mut Vec<u8>) {
        out.truncate(out.len() - OPEN_END.len() - 1);
        out.extend_from_slice(b"true}");
        out.push(self.style.separator());
    }
}
