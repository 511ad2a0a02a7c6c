//! Canal's flat message, with one row in each.

pub mod value;

use cdc_change::{Damage, Ddl, DdlEffect, RowChange, TableSchema, Transaction};

use crate::{
    Notice, Style, Writer,
    image::{self, Field},
    text,
};

pub struct Canal {
    separator: u8,
    time_ms: i64,
    /// `,"es":…,"gtid":…,"id":`
    source: Vec<u8>,
}

pub struct Table {
    /// Each a JSON value.
    database: Vec<u8>,
    name: Vec<u8>,
    key_names: Vec<u8>,
    fields: Vec<Field>,
}

impl Canal {
    pub fn new(style: Style) -> Self {
        Self { separator: style.separator(), time_ms: 0, source: Vec::new() }
    }

    /// Writes the members from `database` to `id`.
    fn identify(&self, out: &mut Vec<u8>, offset: u64, database_json: &[u8]) {
        out.extend_from_slice(b",\"database\":");
        out.extend_from_slice(database_json);
        out.extend_from_slice(&self.source);
        text::integer(out, offset);
    }

    /// Writes the members from `table` on.
    fn close(&self, out: &mut Vec<u8>, table_json: &[u8], event_type: &str) {
        out.extend_from_slice(b",\"table\":");
        out.extend_from_slice(table_json);
        out.extend_from_slice(b",\"ts\":");
        text::integer(out, self.time_ms);
        out.extend_from_slice(b",\"type\":");
        text::quoted(out, event_type.as_bytes());
        out.extend_from_slice(&[b'}', self.separator]);
    }
}

fn json_string(text: &str) -> Vec<u8> {
    let mut json = Vec::new();
    text::string(&mut json, text);
    json
}

pub fn ddl_type(ddl: &Ddl) -> &'static str {
    match ddl.effect {
        DdlEffect::CreateDatabase(_) | DdlEffect::AlterDatabase(_) | DdlEffect::DropDatabase(_) => "QUERY",
        DdlEffect::CreateTable { .. } => "CREATE",
        DdlEffect::RenameTables(_) | DdlEffect::AlterTable { renamed_to: Some(_), .. } => "RENAME",
        DdlEffect::AlterTable { .. } if begins_with(&ddl.text(), "CREATE") => "CINDEX",
        DdlEffect::AlterTable { .. } if begins_with(&ddl.text(), "DROP") => "DINDEX",
        DdlEffect::AlterTable { .. } => "ALTER",
        DdlEffect::DropTables(_) => "ERASE",
        DdlEffect::TruncateTable(_) => "TRUNCATE",
    }
}

/// Passes over the comments that clients put before a statement.
fn begins_with(sql: &str, keyword: &str) -> bool {
    let mut rest = sql.trim_start();
    while let Some((_, after)) = [("/*", "*/"), ("--", "\n"), ("#", "\n")]
        .into_iter()
        .find_map(|(open, close)| rest.strip_prefix(open)?.split_once(close))
    {
        rest = after.trim_start();
    }
    rest.get(..keyword.len()).is_some_and(|word| word.eq_ignore_ascii_case(keyword))
}

impl Writer for Canal {
    type Table = Table;

    fn table(&self, schema: TableSchema) -> Table {
        let mut key_names = Vec::new();
        if schema.key.is_empty() {
            key_names.extend_from_slice(b"null");
        } else {
            text::array(&mut key_names, schema.key_columns().map(|column| column.name.as_str()), text::string);
        }
        let (database, name) = (json_string(&schema.name.database), json_string(&schema.name.table));
        Table { database, name, key_names, fields: image::fields(schema.columns) }
    }

    fn begin(&mut self, transaction: &Transaction<'_>) {
        self.time_ms = transaction.time_us.div_euclid(1000);
        let source = &mut self.source;
        source.clear();
        source.extend_from_slice(b",\"es\":");
        text::integer(source, self.time_ms);
        source.extend_from_slice(b",\"gtid\":");
        text::string(source, transaction.gtid);
        source.extend_from_slice(b",\"id\":");
    }

    fn begin_snapshot(&mut self, time_us: i64) {
        self.begin(&Transaction { time_us, ..Transaction::default() });
    }

    fn row(&mut self, out: &mut Vec<u8>, offset: u64, table: &Table, change: RowChange) -> Result<(), Damage> {
        let data = || table.fields.iter().zip(image::latest(change));
        out.extend_from_slice(b"{\"data\":[");
        image::object(out, data(), value::write)?;
        out.push(b']');
        self.identify(out, offset, &table.database);
        out.extend_from_slice(b",\"isDdl\":false,\"mysqlType\":");
        image::members(out, data(), |out, column, _| {
            text::string(out, &column.declared);
            Ok(())
        })?;
        if let RowChange::Update { before, after } = change {
            out.extend_from_slice(b",\"old\":[");
            image::object(out, table.fields.iter().zip(image::replaced(before, after)), value::write)?;
            out.push(b']');
        } else {
            out.extend_from_slice(b",\"old\":null");
        }
        out.extend_from_slice(b",\"pkNames\":");
        out.extend_from_slice(&table.key_names);
        out.extend_from_slice(b",\"sql\":\"\",\"sqlType\":");
        image::members(out, data(), |out, column, bytes| {
            text::integer(out, value::jdbc_type(column, bytes)? as i32);
            Ok(())
        })?;
        let event_type = match change {
            RowChange::Insert { .. } => "INSERT",
            RowChange::Update { .. } => "UPDATE",
            RowChange::Delete { .. } => "DELETE",
        };
        self.close(out, &table.name, event_type);
        Ok(())
    }

    fn notice(&mut self, out: &mut Vec<u8>, offset: u64, notice: Notice<'_>) {
        let Notice::Ddl(ddl) = notice else { return };
        let new_name = match &ddl.effect {
            DdlEffect::RenameTables(pairs) => pairs.first().map(|(_, to)| to),
            DdlEffect::AlterTable { renamed_to, .. } => renamed_to.as_ref(),
            _ => None,
        };
        let (database, table) =
            new_name.map_or_else(|| crate::subject(&ddl.effect), |name| (&name.database, Some(&name.table)));
        out.extend_from_slice(b"{\"data\":null");
        self.identify(out, offset, &json_string(database));
        out.extend_from_slice(b",\"isDdl\":true,\"mysqlType\":null,\"old\":null,\"pkNames\":null,\"sql\":");
        text::string(out, &ddl.text());
        out.extend_from_slice(b",\"sqlType\":null");
        self.close(out, &json_string(table.unwrap_or_default()), ddl_type(ddl));
    }
}
