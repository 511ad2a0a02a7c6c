//! One Parquet file.

use std::sync::{Arc, mpsc};

use arrow_array::{
    ArrayRef, RecordBatch,
    builder::{Int64Builder, StringBuilder, TimestampMicrosecondBuilder},
};
use arrow_schema::{Field, Schema};
use cdc_change::{Cell, Column, Damage, RowChange};
use cdc_program::{Fault, Result};
use parquet::{
    arrow::ArrowWriter,
    basic::{Compression, Encoding, ZstdLevel},
    file::properties::WriterProperties,
};

use tokio::sync::oneshot;

use super::column::Builder;
use crate::sink::page::{Cause, Cleared, Rows, Table, damaged, latest_cell};

/// The last is the partition's, and is in no file.
pub const OWN_FIELDS: [&str; 7] = ["_op", "_offset", "_time", "_key", "_unfit", "_since", "_date"];
/// Rows are turned into arrays about this much at a time.
const CHUNK_BYTES: usize = 1 << 20;
/// A column with more distinct values than fit here gains little from a dictionary, which is slow to build.
const DICTIONARY_BYTES_MAX: usize = 128 << 10;

/// Neither is empty.
pub enum Content {
    /// The field of each column, and rows of one schema.
    Rows(Arc<Vec<String>>, Vec<Rows>),
    Marks(Vec<Cleared>),
}

/// A thread that makes the files. The allocator keeps a heap for each thread, so a pool's would each grow to a file.
pub struct Encoder(mpsc::Sender<(Content, u64, Answer)>);

type Answer = oneshot::Sender<Result<Vec<u8>>>;

impl Encoder {
    pub fn start() -> Self {
        let (sender, orders) = mpsc::channel();
        let encoder = Self(sender);
        std::thread::spawn(move || {
            for (content, base, answer) in orders {
                let _the_session_may_have_ended = answer.send(content.encode(base));
            }
        });
        encoder
    }

    /// `base` is added to each offset.
    pub async fn encode(&self, content: Content, base: u64) -> Result<Vec<u8>> {
        let (answer, answered) = oneshot::channel();
        self.0.send((content, base, answer)).expect("the thread does not panic");
        answered.await.expect("the thread does not panic")
    }
}

struct Chunk<'a> {
    fields: &'a [String],
    /// Is added to each offset.
    base: u64,
    ops: StringBuilder,
    offsets: Int64Builder,
    times: TimestampMicrosecondBuilder,
    keys: StringBuilder,
    unfit: StringBuilder,
    since: Int64Builder,
    columns: Vec<Builder>,
    writer: Option<ArrowWriter<Vec<u8>>>,
}

impl Content {
    pub fn first_offset(&self) -> u64 {
        match self {
            Self::Rows(_, rows) => rows[0].first_offset,
            Self::Marks(marks) => marks[0].offset,
        }
    }

    fn encode(self, base: u64) -> Result<Vec<u8>> {
        let chunk = match &self {
            Self::Rows(fields, all) => {
                let (mut chunk, mut bytes) = (Chunk::new(fields, &all[0].table.schema.columns, base), 0);
                for rows in all {
                    if bytes >= CHUNK_BYTES {
                        chunk.write().map_err(unwritable)?;
                        bytes = 0;
                    }
                    chunk.push_rows(rows).map_err(damaged)?;
                    bytes += rows.bytes.len();
                }
                chunk
            }
            Self::Marks(marks) => {
                let mut chunk = Chunk::new(&[], &[], base);
                marks.iter().for_each(|mark| chunk.push_mark(mark));
                chunk
            }
        };
        chunk.close().map_err(unwritable)
    }
}

fn unwritable(error: parquet::errors::ParquetError) -> Fault {
    Fault::stop(format!("cannot make a Parquet file: {error}"), "leave that table out of `tables`")
}

impl<'a> Chunk<'a> {
    fn new(fields: &'a [String], columns: &[Column], base: u64) -> Self {
        let (ops, offsets, keys, unfit, since) = Default::default();
        let times = TimestampMicrosecondBuilder::new().with_timezone("UTC");
        let columns = columns.iter().map(|column| Builder::new(&column.kind)).collect();
        Self { fields, base, ops, offsets, times, keys, unfit, since, columns, writer: None }
    }

    #[inline]
    fn push_head(&mut self, op: &str, offset: u64, time_us: i64, key: Option<&str>, since: Option<u64>) {
        self.ops.append_value(op);
        self.offsets.append_value((self.base + offset) as i64);
        self.times.append_value(time_us);
        self.keys.append_option(key);
        self.since.append_option(since.map(|since| (self.base + since) as i64));
    }

    fn push_mark(&mut self, mark: &Cleared) {
        let op = match mark.cause {
            Cause::Truncate => "truncate",
            Cause::Drop => "drop",
            Cause::Snapshot => "snapshot_end",
        };
        self.push_head(op, mark.offset, mark.time_us, None, Some(mark.since));
        self.unfit.append_null();
    }

    /// An update that gives the row another key, or has none to go by, is a delete and an insert.
    fn push_rows(&mut self, rows: &Rows) -> Result<(), Damage> {
        let (table, mut key, mut old_key) = (&*rows.table, Vec::new(), Vec::new());
        for (offset, change) in rows.changes() {
            let mut op = rows.op_name();
            key.clear();
            table.write_key(&mut key, |column| latest_cell(change, column))?;
            if let RowChange::Update { before, .. } = change {
                old_key.clear();
                table.write_key(&mut old_key, |column| before.cell(column))?;
                if table.key.is_empty() || old_key != key {
                    self.push_head("delete", offset, rows.time_us, key_text(table, &old_key)?, None);
                    self.push_cells(table, before.cells())?;
                    op = "insert";
                }
            }
            self.push_head(op, offset, rows.time_us, key_text(table, &key)?, None);
            self.push_cells(table, cdc_format::latest(change))?;
        }
        Ok(())
    }

    #[inline]
    fn push_cells<'c>(&mut self, table: &Table, mut cells: impl Iterator<Item = Cell<'c>>) -> Result<(), Damage> {
        let mut unfit = Vec::new();
        for ((builder, column), field) in self.columns.iter_mut().zip(&table.schema.columns).zip(self.fields) {
            match cells.next() {
                Some(Cell::Value(bytes)) if builder.push(&column.kind, bytes)? => continue,
                Some(Cell::Value(bytes)) => {
                    unfit.push(if unfit.is_empty() { b'{' } else { b',' });
                    cdc_format::string(&mut unfit, field);
                    unfit.push(b':');
                    cdc_format::write_value(&mut unfit, &column.kind, bytes)?;
                }
                _ => {}
            }
            builder.push_null();
        }
        self.unfit.append_option((!unfit.is_empty()).then(|| String::from_utf8_lossy(&unfit) + "}"));
        Ok(())
    }

    fn write(&mut self) -> parquet::errors::Result<()> {
        let own: [ArrayRef; 6] = [
            Arc::new(self.ops.finish()),
            Arc::new(self.offsets.finish()),
            Arc::new(self.times.finish()),
            Arc::new(self.keys.finish()),
            Arc::new(self.unfit.finish()),
            Arc::new(self.since.finish()),
        ];
        let arrays: Vec<_> = self.columns.iter_mut().map(Builder::finish).chain(own).collect();
        let names = self.fields.iter().map(String::as_str).chain(OWN_FIELDS);
        let fields = names.zip(&arrays).map(|(name, array)| Field::new(name, array.data_type().clone(), true));
        let batch = RecordBatch::try_new(Arc::new(Schema::new(Vec::from_iter(fields))), arrays)?;
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties()))?),
        };
        writer.write(&batch)
    }

    fn close(mut self) -> parquet::errors::Result<Vec<u8>> {
        self.write()?;
        self.writer.expect("it has just written").into_inner()
    }
}

fn key_text<'k>(table: &Table, key: &'k [u8]) -> Result<Option<&'k str>, Damage> {
    (!table.key.is_empty()).then(|| str::from_utf8(key).map_err(|_| Damage::Malformed("key"))).transpose()
}

fn properties() -> WriterProperties {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_page_size_limit(DICTIONARY_BYTES_MAX)
        .set_column_dictionary_enabled("_key".into(), false)
        .set_column_dictionary_enabled("_offset".into(), false)
        .set_column_encoding("_offset".into(), Encoding::DELTA_BINARY_PACKED)
        .build()
}
