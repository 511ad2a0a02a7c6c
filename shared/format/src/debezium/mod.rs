//! Debezium's envelope, as its JSON converter writes it without schemas.

mod value;

use cdc_change::{Cell, Damage, Ddl, DdlEffect, Row, RowChange, TableName, TableSchema, Transaction};

use crate::{
    Notice, Style, Writer,
    image::{self, Field},
    text,
};

pub struct Debezium {
    separator: u8,
    in_snapshot: bool,
    time_us: i64,
    /// The members of `source` that all events of the current transaction or snapshot share.
    source: Vec<u8>,
    /// `,"ts_ms":…,"ts_us":…,"ts_ns":…`
    times: Vec<u8>,
}

pub struct Table {
    /// `,"db":…,"table":…`
    names: Vec<u8>,
    fields: Vec<Field>,
    key: Vec<usize>,
}

fn names(database: &str, table: &str) -> Vec<u8> {
    let mut out = b",\"db\":".to_vec();
    text::string(&mut out, database);
    out.extend_from_slice(b",\"table\":");
    text::string(&mut out, table);
    out
}

impl Debezium {
    pub fn new(style: Style) -> Self {
        Self { separator: style.separator(), in_snapshot: false, time_us: 0, source: Vec::new(), times: Vec::new() }
    }

    fn set_source(&mut self, transaction: &Transaction<'_>, in_snapshot: bool) {
        (self.time_us, self.in_snapshot) = (transaction.time_us, in_snapshot);
        let times = &mut self.times;
        times.clear();
        times.extend_from_slice(b",\"ts_ms\":");
        text::integer(times, transaction.time_us.div_euclid(1000));
        times.extend_from_slice(b",\"ts_us\":");
        text::integer(times, transaction.time_us);
        times.extend_from_slice(b",\"ts_ns\":");
        text::integer(times, transaction.time_us.saturating_mul(1000));

        let source = &mut self.source;
        source.clear();
        source.extend_from_slice(b"\"source\":{\"version\":");
        text::string(source, env!("CARGO_PKG_VERSION"));
        source.extend_from_slice(b",\"connector\":\"mysql\",\"name\":");
        text::string(source, transaction.origin);
        source.extend_from_slice(times);
        source.extend_from_slice(b",\"snapshot\":");
        text::quoted(source, if in_snapshot { b"true" } else { b"false" });
        source.extend_from_slice(b",\"server_id\":");
        text::integer(source, transaction.server_id);
        source.extend_from_slice(b",\"gtid\":");
        text::string_or_null(source, Some(transaction.gtid).filter(|gtid| !gtid.is_empty()));
        source.extend_from_slice(b",\"file\":");
        text::string(source, transaction.file);
        source.extend_from_slice(b",\"pos\":");
        text::integer(source, transaction.position);
        source.extend_from_slice(b",\"thread\":");
        text::nonzero_or_null(source, transaction.thread_id.into());
        source.extend_from_slice(b",\"query\":null");
    }

    fn write_source(&self, out: &mut Vec<u8>, offset: u64, names: &[u8]) {
        out.extend_from_slice(&self.source);
        out.extend_from_slice(names);
        // Consumers tell events apart by `file`, `pos` and `row`, which they read as an `int`. A count from the
        // transaction's start would differ for a reader that resumes in its middle.
        out.extend_from_slice(b",\"row\":");
        text::integer(out, offset & i32::MAX as u64);
        out.extend_from_slice(b",\"sequence\":\"");
        text::integer(out, offset);
        out.extend_from_slice(b"\"}");
    }

    /// Writes what follows `before` and `after`.
    fn close_envelope(&self, out: &mut Vec<u8>, offset: u64, names: &[u8], op: u8) {
        out.push(b',');
        self.write_source(out, offset, names);
        out.extend_from_slice(b",\"transaction\":null,\"op\":");
        text::quoted(out, &[op]);
        out.extend_from_slice(&self.times);
        out.extend_from_slice(&[b'}', self.separator]);
    }

    fn schema_change(&self, out: &mut Vec<u8>, offset: u64, ddl: &Ddl) {
        let (database, _) = crate::subject(&ddl.effect);
        let tables: Vec<_> = match &ddl.effect {
            DdlEffect::RenameTables(pairs) => pairs.iter().map(|(_, to)| to.table.as_str()).collect(),
            DdlEffect::AlterTable { table, renamed_to, .. } => vec![&renamed_to.as_ref().unwrap_or(table).table],
            effect => effect.tables().iter().map(|name| name.table.as_str()).collect(),
        };
        out.push(b'{');
        self.write_source(out, offset, &names(database, &tables.join(",")));
        out.extend_from_slice(b",\"ts_ms\":");
        text::integer(out, self.time_us.div_euclid(1000));
        out.extend_from_slice(b",\"databaseName\":");
        text::string(out, database);
        out.extend_from_slice(b",\"schemaName\":null,\"ddl\":");
        text::string(out, &ddl.text());
        // The other kinds of change carry the table's new definition, which a DDL entry does not have.
        let dropped = if let DdlEffect::DropTables(tables) = &ddl.effect { &tables[..] } else { &[] };
        out.extend_from_slice(b",\"tableChanges\":");
        text::array(out, dropped.iter(), |out, TableName { database, table }| {
            out.extend_from_slice(b"{\"type\":\"DROP\",\"id\":");
            text::string(out, &format!("\"{database}\".\"{table}\""));
            out.extend_from_slice(b",\"table\":null}");
        });
        out.extend_from_slice(&[b'}', self.separator]);
    }
}

impl Writer for Debezium {
    type Table = Table;

    fn table(&self, schema: TableSchema) -> Table {
        let names = names(&schema.name.database, &schema.name.table);
        Table { names, fields: image::fields(schema.columns), key: schema.key }
    }

    fn begin(&mut self, transaction: &Transaction<'_>) {
        self.set_source(transaction, false);
    }

    fn begin_snapshot(&mut self, time_us: i64) {
        self.set_source(&Transaction { time_us, ..Transaction::default() }, true);
    }

    fn row(&mut self, out: &mut Vec<u8>, offset: u64, table: &Table, change: RowChange) -> Result<(), Damage> {
        let ops: &[u8] = match change {
            RowChange::Insert { .. } if self.in_snapshot => b"r",
            RowChange::Insert { .. } => b"c",
            RowChange::Delete { .. } => b"d",
            // To delete the row and create only part of it would lose the columns that were not logged.
            _ if change.alters(&table.key) && image::latest(change).all(|cell| cell != Cell::Absent) => b"dc",
            RowChange::Update { .. } => b"u",
        };
        for &op in ops {
            out.extend_from_slice(b"{\"before\":");
            image::object_or_null(
                out,
                &table.fields,
                change.before().filter(|_| op != b'c').map(Row::cells),
                value::write,
            )?;
            out.extend_from_slice(b",\"after\":");
            image::object_or_null(out, &table.fields, (op != b'd').then(|| image::latest(change)), value::write)?;
            self.close_envelope(out, offset, &table.names, op);
        }
        Ok(())
    }

    fn notice(&mut self, out: &mut Vec<u8>, offset: u64, notice: Notice<'_>) {
        match notice {
            Notice::Ddl(Ddl { effect: DdlEffect::TruncateTable(name), .. }) => {
                out.extend_from_slice(b"{\"before\":null,\"after\":null");
                self.close_envelope(out, offset, &names(&name.database, &name.table), b't');
            }
            Notice::Ddl(ddl) => self.schema_change(out, offset, ddl),
            Notice::TableBegin(_) | Notice::TableEnd(_) | Notice::SnapshotEnd => {}
        }
    }
}
