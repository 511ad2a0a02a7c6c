//! The suite's own format.

use cdc_change::{Cell, ColumnKind, Damage, Row, RowChange, TableSchema, Transaction};

use crate::{Notice, Style, Writer, text, value};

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
    columns: Vec<Member>,
    key: Vec<usize>,
}

struct Member {
    /// `"name":`
    label: Vec<u8>,
    kind: ColumnKind,
    as_string: bool,
}

impl Member {
    /// Writes the member and a comma, or nothing if the cell is absent.
    #[inline]
    fn write(&self, out: &mut Vec<u8>, cell: Cell<'_>) -> Result<(), Damage> {
        if cell == Cell::Absent {
            return Ok(());
        }
        out.extend_from_slice(&self.label);
        match cell {
            Cell::Value(bytes) if self.as_string => text::quoted(out, bytes),
            Cell::Value(bytes) => value::write(out, &self.kind, bytes)?,
            Cell::Null | Cell::Absent => out.extend_from_slice(b"null"),
        }
        out.push(b',');
        Ok(())
    }
}

#[inline]
fn close_object(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

fn names(out: &mut Vec<u8>, database: &str, table: Option<&str>) {
    out.extend_from_slice(b",\"db\":");
    text::string(out, database);
    out.extend_from_slice(b",\"table\":");
    match table {
        Some(table) => text::string(out, table),
        None => out.extend_from_slice(b"null"),
    }
}

impl Table {
    #[inline]
    fn image(&self, out: &mut Vec<u8>, row: Option<Row<'_>>) -> Result<(), Damage> {
        let Some(row) = row else {
            out.extend_from_slice(b"null");
            return Ok(());
        };
        out.push(b'{');
        for (member, cell) in self.columns.iter().zip(row.cells()) {
            member.write(out, cell)?;
        }
        close_object(out);
        Ok(())
    }

    /// The row's key after the change; for a delete, before it.
    #[inline]
    fn key(&self, out: &mut Vec<u8>, change: RowChange<'_>) -> Result<(), Damage> {
        if self.key.is_empty() {
            out.extend_from_slice(b"null");
            return Ok(());
        }
        out.push(b'{');
        for &column in &self.key {
            let cell_of =
                |row: Option<Row<'_>>| row.map(|row| row.cell(column)).is_some_and(|cell| cell != Cell::Absent);
            let row = if cell_of(change.after()) { change.after() } else { change.before() };
            self.columns[column].write(out, row.map_or(Cell::Absent, |row| row.cell(column)))?;
        }
        close_object(out);
        Ok(())
    }
}

impl Native {
    pub fn new(style: Style) -> Self {
        Self { style, clock: text::Clock::default(), in_snapshot: false, tail: Vec::new() }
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
        let mut table = Table { names: Vec::new(), columns: Vec::new(), key: schema.key };
        names(&mut table.names, &schema.name.database, Some(&schema.name.table));
        for column in schema.columns {
            let mut label = Vec::new();
            text::string(&mut label, &column.name);
            label.push(b':');
            let wide = matches!(column.kind, ColumnKind::Integer { bytes: 8, .. } | ColumnKind::Bit { bits: 54.. });
            table.columns.push(Member { label, kind: column.kind, as_string: wide && self.style.bigint_as_string });
        }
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
        head(out, offset, op);
        out.extend_from_slice(&table.names);
        out.extend_from_slice(b",\"key\":");
        table.key(out, change)?;
        out.extend_from_slice(b",\"before\":");
        table.image(out, change.before())?;
        out.extend_from_slice(b",\"after\":");
        table.image(out, change.after())?;
        out.extend_from_slice(&self.tail);
        Ok(())
    }

    fn notice(&mut self, out: &mut Vec<u8>, offset: u64, notice: Notice<'_>) {
        match notice {
            Notice::Ddl(ddl) => {
                head(out, offset, "ddl");
                let table = ddl.effect.tables().first().copied();
                let database = table.map_or(ddl.effect.database().unwrap_or_default(), |name| &name.database);
                names(out, database, table.map(|name| name.table.as_str()));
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
