//! Builds the batches that the tests read.

use cdc_change::{
    Batch, BatchBuilder, Cell, Charset, Column, ColumnKind, Cursor, Ddl, DdlEffect, DdlSettings, Entry, Op, RowWriter,
    Rows, SnapshotId, SnapshotStep, TableName, TableSchema, Transaction,
};
use cdc_format::{Format, Limit, Renderer, Selection, Style};

pub const START: Cursor = Cursor { offset: 40, batch: 100 };
pub const SNAPSHOT: SnapshotId = 9;
pub const TRANSACTION: Transaction = Transaction {
    gtid: "0-1-23",
    file: "binlog.000002",
    position: 877,
    time_us: 1_798_859_045_123_456,
    origin: "hz",
    link: "",
    server_id: 1,
    thread_id: 95,
    xid: 310,
};

pub fn name(table: &str) -> TableName {
    TableName::new("shop", table)
}

pub fn column(name: &str, declared: &str, kind: ColumnKind) -> Column {
    Column { name: name.into(), kind, declared: declared.into(), nullable: true, generated: false }
}

/// Has the key `id` and one more column, `note`.
pub fn table(table: &str) -> TableSchema {
    let columns = vec![
        column("id", "int", ColumnKind::Integer { bytes: 4, unsigned: false }),
        column("note", "varchar(9)", ColumnKind::Text { charset: Charset::Utf8mb4 }),
    ];
    TableSchema { name: name(table), columns, key: vec![0] }
}

pub fn cell(text: &str) -> Cell<'_> {
    Cell::Value(text.as_bytes())
}

pub struct Topic {
    builder: BatchBuilder,
    last_id: u64,
}

impl Topic {
    pub fn new() -> Self {
        Self { builder: BatchBuilder::new(START), last_id: START.batch }
    }

    pub fn push(&mut self, entry: Entry) -> &mut Self {
        self.builder.push(&entry);
        self
    }

    pub fn begin(&mut self) -> &mut Self {
        self.push(Entry::Begin(TRANSACTION))
    }

    pub fn commit(&mut self) -> &mut Self {
        self.push(Entry::Commit)
    }

    fn push_rows(&mut self, schema: &TableSchema, op: Op, rows: &[&[Cell]], in_snapshot: bool) -> &mut Self {
        let mut bytes = Vec::new();
        for row in rows {
            let mut writer = RowWriter::new(&mut bytes);
            row.iter().for_each(|&cell| writer.cell(cell));
        }
        let schema = self.builder.schema(&schema.encode().into());
        let count = rows.len() as u32 / if op == Op::Update { 2 } else { 1 };
        let rows = Rows { schema, op, cascades: false, count, bytes: &bytes };
        self.push(if in_snapshot { Entry::Snapshot(SNAPSHOT, SnapshotStep::Rows(rows)) } else { Entry::Rows(rows) })
    }

    pub fn rows(&mut self, schema: &TableSchema, op: Op, rows: &[&[Cell]]) -> &mut Self {
        self.push_rows(schema, op, rows, false)
    }

    pub fn insert(&mut self, table_name: &str, count: usize) -> &mut Self {
        self.rows(&table(table_name), Op::Insert, &vec![&[cell("7"), cell("a")][..]; count])
    }

    /// In a transaction of its own.
    pub fn ddl(&mut self, sql: &str, effect: DdlEffect) -> &mut Self {
        let settings = DdlSettings::default();
        let ddl = Ddl { sql: sql.into(), charset: Charset::Utf8mb4, database: String::new(), effect, settings };
        self.begin().push(Entry::Ddl(Box::new(ddl))).commit()
    }

    /// Of one table with one row.
    pub fn snapshot(&mut self) -> &mut Self {
        let step = |step| Entry::Snapshot(SNAPSHOT, step);
        self.push(step(SnapshotStep::Plan { server: String::new(), databases: Vec::new(), tables: vec![name("item")] }))
            .push(step(SnapshotStep::TableBegin { table: name("item"), create: Vec::new() }))
            .push_rows(&table("item"), Op::Insert, &[&[cell("7"), cell("a")]], true)
            .push(step(SnapshotStep::TableEnd { table: name("item") }))
            .push(step(SnapshotStep::End))
    }

    pub fn finish(&mut self) -> Batch {
        self.last_id += 1;
        self.builder.finish(self.last_id, TRANSACTION.time_us, &[])
    }

    /// The documents of one batch. Each is checked to be JSON.
    pub fn render_as(&mut self, style: Style) -> Vec<String> {
        let selection = Selection { snapshot: Some(SNAPSHOT), ..Selection::default() };
        let mut renderer = Renderer::new(Style { lines: true, ..style }, selection, START);
        renderer.feed(&self.finish()).unwrap();
        let page = renderer.take(Limit::Events(u64::MAX));
        let documents: Vec<_> = str::from_utf8(page.json).unwrap().lines().map(String::from).collect();
        for document in &documents {
            serde_json::from_str::<serde_json::Value>(document).unwrap_or_else(|error| panic!("{document}: {error}"));
        }
        documents
    }

    pub fn render(&mut self, format: Format) -> Vec<String> {
        self.render_as(Style { format, ..Style::default() })
    }
}

/// One transaction that inserts a row, sets its note to NULL and deletes it.
pub fn life_of_a_row(format: Format) -> Vec<String> {
    let (item, first, second) = (table("item"), [cell("7"), cell("a")], [cell("7"), Cell::Null]);
    Topic::new()
        .begin()
        .rows(&item, Op::Insert, &[&first])
        .rows(&item, Op::Update, &[&first, &second])
        .rows(&item, Op::Delete, &[&second])
        .commit()
        .render(format)
}

pub fn update(format: Format, before: [Cell; 2], after: [Cell; 2]) -> Vec<String> {
    Topic::new().begin().rows(&table("item"), Op::Update, &[&before, &after]).commit().render(format)
}

/// Of each document, an array of the members at these JSON pointers.
pub fn pick(documents: &[String], pointers: &[&str]) -> Vec<String> {
    let pick_from = |document: &String| {
        let document: serde_json::Value = serde_json::from_str(document).unwrap();
        let member = |pointer: &&str| document.pointer(pointer).unwrap_or_else(|| panic!("{document} lacks {pointer}"));
        serde_json::to_string(&pointers.iter().map(member).collect::<Vec<_>>()).unwrap()
    };
    documents.iter().map(pick_from).collect()
}

/// One statement with each effect.
pub fn statements(format: Format) -> Vec<String> {
    let alter = |renamed_to| DdlEffect::AlterTable { table: name("a"), renamed_to, exchanged_with: None };
    Topic::new()
        .ddl("CREATE DATABASE shop", DdlEffect::CreateDatabase("shop".into()))
        .ddl("CREATE TABLE a (n INT)", DdlEffect::CreateTable { table: name("a"), like: None })
        .ddl("ALTER TABLE a ADD m INT", alter(None))
        .ddl("/* app */ -- v2\n create index i on a (n)", alter(None))
        .ddl("DROP INDEX i ON a", alter(None))
        .ddl("ALTER TABLE a RENAME b", alter(Some(name("b"))))
        .ddl(
            "RENAME TABLE b TO c, d TO e",
            DdlEffect::RenameTables(vec![(name("b"), name("c")), (name("d"), name("e"))]),
        )
        .ddl("DROP TABLE c, e", DdlEffect::DropTables(vec![name("c"), name("e")]))
        .ddl("ALTER DATABASE shop CHARSET gbk", DdlEffect::AlterDatabase("shop".into()))
        .ddl("DROP DATABASE shop", DdlEffect::DropDatabase("shop".into()))
        .render(format)
}

pub fn truncate(format: Format) -> Vec<String> {
    Topic::new().ddl("TRUNCATE item", DdlEffect::TruncateTable(name("item"))).render(format)
}
