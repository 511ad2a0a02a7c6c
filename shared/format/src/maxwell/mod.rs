//! Maxwell's messages, as with `output_ddl=true`.

mod wkt;

use cdc_change::{Column, ColumnKind, Damage, Ddl, DdlEffect, RowChange, TableName, TableSchema, Transaction};

use crate::{
    Notice, Style, Writer,
    image::{self, Field},
    text, value,
};

pub struct Maxwell {
    separator: u8,
    in_snapshot: bool,
    time_us: i64,
    /// `,"ts":…`, and `,"xid":…` if there is one.
    source: Vec<u8>,
    /// The length of the newest event's end, from its `xoffset` on. `None` if that event is not a row change.
    open_end_bytes: Option<usize>,
}

pub struct Table {
    /// `{"database":…,"table":…`
    opening: Vec<u8>,
    fields: Vec<Field>,
}

fn open(out: &mut Vec<u8>, database: &str, table: Option<&str>) {
    out.extend_from_slice(b"{\"database\":");
    text::string(out, database);
    if let Some(table) = table {
        out.extend_from_slice(b",\"table\":");
        text::string(out, table);
    }
}

fn write_type(out: &mut Vec<u8>, message_type: &str) {
    out.extend_from_slice(b",\"type\":");
    text::quoted(out, message_type.as_bytes());
}

#[inline]
fn write_value(out: &mut Vec<u8>, column: &Column, bytes: &[u8]) -> Result<(), Damage> {
    match &column.kind {
        ColumnKind::Decimal { .. } => out.extend_from_slice(bytes),
        ColumnKind::Timestamp { .. } => text::quoted(out, bytes),
        ColumnKind::Geometry if wkt::write(out, value::geometry_of(bytes).1) => {}
        kind => value::write(out, kind, bytes)?,
    }
    Ok(())
}

impl Maxwell {
    pub fn new(style: Style) -> Self {
        Self { separator: style.separator(), in_snapshot: false, time_us: 0, source: Vec::new(), open_end_bytes: None }
    }

    fn set_source(&mut self, time_us: i64, xid: u64, in_snapshot: bool) {
        (self.time_us, self.in_snapshot) = (time_us, in_snapshot);
        self.source.clear();
        self.source.extend_from_slice(b",\"ts\":");
        text::integer(&mut self.source, time_us.div_euclid(1_000_000));
        if xid != 0 {
            self.source.extend_from_slice(b",\"xid\":");
            text::integer(&mut self.source, xid);
        }
    }

    fn bootstrap_mark(&self, out: &mut Vec<u8>, name: &TableName, message_type: &str) {
        open(out, &name.database, Some(&name.table));
        write_type(out, message_type);
        out.extend_from_slice(&self.source);
        out.extend_from_slice(b",\"data\":{}}");
        out.push(self.separator);
    }

    /// One message for each table that the statement creates, alters or drops.
    fn ddl(&self, out: &mut Vec<u8>, ddl: &Ddl) {
        let sql = ddl.text();
        let mut message = |message_type, database: &str, table: Option<&str>| {
            open(out, database, table);
            write_type(out, message_type);
            // Unlike a row's, this time is in milliseconds.
            out.extend_from_slice(b",\"ts\":");
            text::integer(out, self.time_us.div_euclid(1000));
            out.extend_from_slice(b",\"sql\":");
            text::string(out, &sql);
            out.extend_from_slice(&[b'}', self.separator]);
        };
        let (message_type, tables) = match &ddl.effect {
            DdlEffect::CreateDatabase(name) => return message("database-create", name, None),
            DdlEffect::AlterDatabase(name) => return message("database-alter", name, None),
            DdlEffect::DropDatabase(name) => return message("database-drop", name, None),
            DdlEffect::CreateTable { table, .. } => ("table-create", vec![table]),
            DdlEffect::AlterTable { table, .. } => ("table-alter", vec![table]),
            DdlEffect::RenameTables(pairs) => ("table-alter", pairs.iter().map(|(from, _)| from).collect()),
            DdlEffect::DropTables(tables) => ("table-drop", tables.iter().collect()),
            DdlEffect::TruncateTable(table) => ("table-truncate", vec![table]),
        };
        tables.into_iter().for_each(|name| message(message_type, &name.database, Some(&name.table)));
    }
}

impl Writer for Maxwell {
    type Table = Table;

    fn table(&self, schema: TableSchema) -> Table {
        let mut opening = Vec::new();
        open(&mut opening, &schema.name.database, Some(&schema.name.table));
        Table { opening, fields: image::fields(schema.columns) }
    }

    fn begin(&mut self, transaction: &Transaction<'_>) {
        self.set_source(transaction.time_us, transaction.xid, false);
    }

    fn begin_snapshot(&mut self, time_us: i64) {
        self.set_source(time_us, 0, true);
    }

    fn row(&mut self, out: &mut Vec<u8>, offset: u64, table: &Table, change: RowChange) -> Result<(), Damage> {
        let message_type = match change {
            RowChange::Insert { .. } if self.in_snapshot => "bootstrap-insert",
            RowChange::Insert { .. } => "insert",
            RowChange::Update { .. } => "update",
            RowChange::Delete { .. } => "delete",
        };
        out.extend_from_slice(&table.opening);
        write_type(out, message_type);
        out.extend_from_slice(&self.source);
        out.extend_from_slice(b",\"data\":");
        image::object(out, table.fields.iter().zip(image::latest(change)), write_value)?;
        if let RowChange::Update { before, after } = change {
            out.extend_from_slice(b",\"old\":");
            image::object(out, table.fields.iter().zip(image::replaced(before, after)), write_value)?;
        }
        let open_end = out.len();
        if !self.in_snapshot {
            // A count from the transaction's start would differ for a reader that resumes in its middle.
            out.extend_from_slice(b",\"xoffset\":");
            text::integer(out, offset);
        }
        out.extend_from_slice(&[b'}', self.separator]);
        self.open_end_bytes = Some(out.len() - open_end);
        Ok(())
    }

    fn notice(&mut self, out: &mut Vec<u8>, _offset: u64, notice: Notice<'_>) {
        self.open_end_bytes = None;
        match notice {
            Notice::Ddl(ddl) => self.ddl(out, ddl),
            Notice::TableBegin(name) => self.bootstrap_mark(out, name, "bootstrap-start"),
            Notice::TableEnd(name) => self.bootstrap_mark(out, name, "bootstrap-complete"),
            Notice::SnapshotEnd => {}
        }
    }

    fn mark_commit(&mut self, out: &mut Vec<u8>) {
        if let Some(length) = self.open_end_bytes.take() {
            out.truncate(out.len() - length);
            out.extend_from_slice(b",\"commit\":true}");
            out.push(self.separator);
        }
    }
}
