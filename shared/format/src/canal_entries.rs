//! The protobuf entries that Canal's server sends its TCP clients, with one row in each.
//!
//! Each is written as an element of the field `messages` of Canal's `Messages`, so that they can be joined.

use cdc_change::{Cell, Column, Damage, Row, RowChange, TableSchema, Transaction};
use prost::Message;

use crate::{Loss, Notice, Style, Writer, canal, image};

const MESSAGES_FIELD: u32 = 2;
const TRANSACTION_BEGIN: i32 = 1;
const ROW_DATA: i32 = 2;
const TRANSACTION_END: i32 = 3;
const MYSQL: i32 = 2;
/// Canal's `EventType`, from 1.
const EVENT_TYPES: [&str; 11] =
    ["INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "ERASE", "QUERY", "TRUNCATE", "RENAME", "CINDEX", "DINDEX"];

#[derive(Message)]
struct Entry {
    #[prost(message, required, tag = "1")]
    header: Header,
    #[prost(int32, tag = "2")]
    entry_type: i32,
    #[prost(bytes, tag = "3")]
    store_value: Vec<u8>,
}

#[derive(Message)]
struct Header {
    #[prost(int32, tag = "1")]
    version: i32,
    #[prost(string, tag = "2")]
    logfile_name: String,
    #[prost(int64, tag = "3")]
    logfile_offset: i64,
    #[prost(int64, tag = "4")]
    server_id: i64,
    #[prost(string, tag = "5")]
    server_encoding: String,
    #[prost(int64, tag = "6")]
    execute_time: i64,
    #[prost(int32, tag = "7")]
    source_type: i32,
    #[prost(string, tag = "8")]
    schema_name: String,
    #[prost(string, tag = "9")]
    table_name: String,
    #[prost(int64, tag = "10")]
    event_length: i64,
    #[prost(int32, tag = "11")]
    event_type: i32,
    #[prost(string, tag = "13")]
    gtid: String,
}

/// Both `TransactionBegin` and `TransactionEnd`.
#[derive(Message)]
struct Bound {
    #[prost(int64, tag = "1")]
    execute_time: i64,
    #[prost(string, tag = "2")]
    transaction_id: String,
    #[prost(int64, tag = "4")]
    thread_id: i64,
}

#[derive(Message)]
struct Change {
    #[prost(int32, tag = "2")]
    event_type: i32,
    #[prost(bool, optional, tag = "10")]
    is_ddl: Option<bool>,
    #[prost(string, tag = "11")]
    sql: String,
    #[prost(message, optional, tag = "12")]
    row: Option<RowData>,
    #[prost(string, tag = "14")]
    ddl_schema_name: String,
}

#[derive(Message)]
struct RowData {
    #[prost(message, repeated, tag = "1")]
    before: Vec<Value>,
    #[prost(message, repeated, tag = "2")]
    after: Vec<Value>,
}

#[derive(Message)]
struct Value {
    #[prost(int32, tag = "1")]
    index: i32,
    #[prost(int32, tag = "2")]
    sql_type: i32,
    #[prost(string, tag = "3")]
    name: String,
    #[prost(bool, tag = "4")]
    is_key: bool,
    #[prost(bool, tag = "5")]
    updated: bool,
    #[prost(bool, optional, tag = "6")]
    is_null: Option<bool>,
    #[prost(bytes, tag = "8")]
    utf8: Vec<u8>,
    #[prost(string, tag = "10")]
    mysql_type: String,
}

/// Its messages are kept from row to row for their memory.
pub struct CanalEntries {
    entry: Entry,
    change: Change,
    spare: Vec<Value>,
    encoded: Vec<u8>,
    thread_id: u32,
    xid: u64,
    in_snapshot: bool,
    /// A transaction's begin is written and its end is not.
    is_open: bool,
}

fn event_type(name: &str) -> i32 {
    EVENT_TYPES.iter().position(|known| *known == name).map_or(0, |index| index as i32 + 1)
}

/// The text of the string that the flat message has for this cell.
fn write_text(text: &mut Vec<u8>, column: &Column, bytes: &[u8]) -> Result<(), Damage> {
    canal::value::write(text, column, bytes)?;
    if text.first() == Some(&b'"') && text.contains(&b'\\') {
        *text = serde_json::from_slice::<String>(text).map_err(|_| crate::value::MALFORMED)?.into_bytes();
    } else if text.first() == Some(&b'"') {
        text.pop();
        text.remove(0);
    }
    Ok(())
}

fn fill<'a>(
    values: &mut Vec<Value>,
    spare: &mut Vec<Value>,
    table: &TableSchema,
    cells: impl Iterator<Item = (Cell<'a>, bool)>,
) -> Result<(), Damage> {
    for (index, (column, (cell, updated))) in table.columns.iter().zip(cells).enumerate() {
        let bytes = match cell {
            Cell::Absent => continue,
            Cell::Null => None,
            Cell::Value(bytes) => Some(bytes),
        };
        let mut value = spare.pop().unwrap_or_default();
        (value.index, value.is_key, value.updated) = (index as i32, table.key.contains(&index), updated);
        (value.sql_type, value.is_null) = (canal::value::jdbc_type(column, bytes)? as i32, Some(bytes.is_none()));
        value.name.clone_from(&column.name);
        value.mysql_type.clone_from(&column.declared);
        value.utf8.clear();
        bytes.map_or(Ok(()), |bytes| write_text(&mut value.utf8, column, bytes))?;
        values.push(value);
    }
    Ok(())
}

impl CanalEntries {
    pub fn new() -> Self {
        let header = Header { version: 1, server_encoding: "UTF-8".into(), source_type: MYSQL, ..Header::default() };
        Self {
            entry: Entry { header, ..Entry::default() },
            change: Change { is_ddl: Some(false), ..Change::default() },
            spare: Vec::new(),
            encoded: Vec::new(),
            thread_id: 0,
            xid: 0,
            in_snapshot: false,
            is_open: false,
        }
    }

    fn write(&mut self, out: &mut Vec<u8>, kinds: (i32, i32), names: (&str, &str), message: &impl Message) {
        let Entry { header, entry_type, store_value } = &mut self.entry;
        store_value.clear();
        message.encode(store_value).expect("a vector takes any bytes");
        ((*entry_type, header.event_type), header.event_length) = (kinds, store_value.len() as i64);
        names.0.clone_into(&mut header.schema_name);
        names.1.clone_into(&mut header.table_name);
        self.encoded.clear();
        self.entry.encode(&mut self.encoded).expect("a vector takes any bytes");
        prost::encoding::bytes::encode(MESSAGES_FIELD, &self.encoded, out);
    }

    fn write_statement(&mut self, out: &mut Vec<u8>, kind: &str, names: (&str, &str), change: Change) {
        let change = Change { event_type: event_type(kind), ..change };
        self.write(out, (ROW_DATA, change.event_type), names, &change);
    }
}

impl Writer for CanalEntries {
    type Table = TableSchema;

    fn table(&self, schema: TableSchema) -> TableSchema {
        schema
    }

    fn begin(&mut self, transaction: &Transaction<'_>) {
        let header = &mut self.entry.header;
        transaction.file.clone_into(&mut header.logfile_name);
        transaction.gtid.clone_into(&mut header.gtid);
        (header.logfile_offset, header.server_id) = (transaction.position as i64, transaction.server_id.into());
        header.execute_time = transaction.time_us.div_euclid(1000);
        (self.thread_id, self.xid, self.in_snapshot) = (transaction.thread_id, transaction.xid, false);
    }

    fn begin_snapshot(&mut self, time_us: i64) {
        self.begin(&Transaction { time_us, ..Transaction::default() });
        self.in_snapshot = true;
    }

    fn row(&mut self, out: &mut Vec<u8>, _: u64, table: &TableSchema, change: RowChange) -> Result<(), Damage> {
        if !self.in_snapshot && !std::mem::replace(&mut self.is_open, true) {
            let (execute_time, thread_id) = (self.entry.header.execute_time, self.thread_id.into());
            self.write(out, (TRANSACTION_BEGIN, 0), ("", ""), &Bound { execute_time, thread_id, ..Bound::default() });
        }
        let mut message = std::mem::take(&mut self.change);
        let row = message.row.get_or_insert_default();
        self.spare.extend(row.after.drain(..).rev().chain(row.before.drain(..).rev()));
        let before = change.before().into_iter().flat_map(Row::cells);
        fill(&mut row.before, &mut self.spare, table, before.map(|cell| (cell, false)))?;
        if change.after().is_some() {
            let mut before = change.before().map(Row::cells);
            let mark = |cell| (cell, before.as_mut().and_then(Iterator::next) != Some(cell));
            fill(&mut row.after, &mut self.spare, table, image::latest(change).map(mark))?;
        }
        message.event_type = event_type(match change {
            RowChange::Insert { .. } => "INSERT",
            RowChange::Update { .. } => "UPDATE",
            RowChange::Delete { .. } => "DELETE",
        });
        self.write(out, (ROW_DATA, message.event_type), (&table.name.database, &table.name.table), &message);
        self.change = message;
        Ok(())
    }

    fn notice(&mut self, out: &mut Vec<u8>, _: u64, notice: Notice<'_>) {
        let Notice::Ddl(ddl) = notice else { return };
        let (database, table) = crate::subject(&ddl.effect);
        let (sql, ddl_schema_name) = (ddl.text().into_owned(), ddl.database.clone());
        let change = Change { is_ddl: Some(true), sql, ddl_schema_name, ..Change::default() };
        self.write_statement(out, canal::ddl_type(ddl), (database, table.unwrap_or_default()), change);
    }

    /// As a statement that does nothing.
    fn loss(&mut self, out: &mut Vec<u8>, _: Style, Loss { op, reason, time_us, .. }: Loss<'_>) {
        self.begin_snapshot(time_us);
        let sql = format!("/* {op}: {} */", reason.replace("*/", "* /"));
        self.write_statement(out, "QUERY", ("", ""), Change { is_ddl: Some(false), sql, ..Change::default() });
    }

    fn mark_commit(&mut self, out: &mut Vec<u8>) {
        if std::mem::take(&mut self.is_open) {
            let (execute_time, transaction_id) = (self.entry.header.execute_time, self.xid.to_string());
            self.write(out, (TRANSACTION_END, 0), ("", ""), &Bound { execute_time, transaction_id, thread_id: 0 });
        }
    }
}
