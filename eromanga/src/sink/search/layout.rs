//! How a table's rows are written as documents, and the mapping that suits them.

use cdc_change::{Cell, ColumnKind, Damage, Row, RowChange, TableSchema, write_hex};
use ring::digest;
use serde_json::{Map, Value, json};

use crate::sink::page::{Table, escape_key, latest_cell};

pub const TABLE_FIELD: &str = "_table";
pub const OFFSET_FIELD: &str = "_offset";
/// The servers' limit.
const ID_BYTES_MAX: usize = 512;
const KEYWORD_CHARS_MAX: usize = 256;

pub struct Layout {
    /// `{"_index":…,"_id":`
    address: Vec<u8>,
    id_prefix: Vec<u8>,
    /// `{"_table":…,"_offset":`
    opening: Vec<u8>,
    /// `,"name":`
    labels: Vec<Vec<u8>>,
}

/// Requests name this and demand an alias, so that none creates an index in place of one that was deleted.
pub fn writing_alias(index: &str) -> String {
    format!("{index}-writing")
}

/// A dot would make an object, and a leading `_` is for the server's fields and ours.
fn field_names(schema: &TableSchema) -> Vec<String> {
    let mut names: Vec<_> = schema.columns.iter().map(|column| column.name.clone()).collect();
    for column in 0..names.len() {
        if names[column].starts_with('_') || names[column].contains('.') {
            let mut name = names[column].replace('.', "_");
            name.insert_str(0, if name.starts_with('_') { "column" } else { "" });
            while names.contains(&name) {
                name.push('_');
            }
            names[column] = name;
        }
    }
    names
}

pub fn properties(schema: &TableSchema, settings: &cdc_config::Sink) -> Map<String, Value> {
    let field = |(name, column): (String, &cdc_change::Column)| {
        let given = settings.mappings.iter().flatten().find(|(field, _)| field.to_lowercase() == name.to_lowercase());
        (name, given.map_or_else(|| mapping(&column.kind), |(_, mapping)| json!(mapping)))
    };
    field_names(schema).into_iter().zip(&schema.columns).map(field).collect()
}

/// Types are wide, so that widening a column seldom calls for a new index.
fn mapping(kind: &ColumnKind) -> Value {
    let plain = match kind {
        ColumnKind::Integer { bytes: 8, unsigned: true } | ColumnKind::Bit { bits: 64 } => "unsigned_long",
        ColumnKind::Integer { .. } | ColumnKind::Year | ColumnKind::Bit { .. } => "long",
        ColumnKind::Float | ColumnKind::Double | ColumnKind::Decimal { .. } => "double",
        ColumnKind::Vector => "float",
        ColumnKind::Time { .. } | ColumnKind::Enum { .. } | ColumnKind::Set { .. } | ColumnKind::Uuid => "keyword",
        ColumnKind::Binary { .. } => "binary",
        ColumnKind::Inet4 | ColumnKind::Inet6 => "ip",
        // A zero date stays in the document, and is in no range.
        ColumnKind::Date | ColumnKind::DateTime { .. } | ColumnKind::Timestamp { .. } => {
            return json!({"type": "date", "format": "strict_date_optional_time||epoch_millis", "ignore_malformed": true});
        }
        ColumnKind::Text { .. } => {
            return json!({"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": KEYWORD_CHARS_MAX}}});
        }
        // A document may have any shape, so it is kept and not indexed.
        ColumnKind::Json | ColumnKind::Geometry => return json!({"type": "object", "enabled": false}),
    };
    json!({"type": plain})
}

impl Layout {
    pub fn new(table: &Table, index: &str, has_qualified_ids: bool) -> Self {
        let (name, mut id_prefix) = (table.schema.name.to_string(), Vec::new());
        if has_qualified_ids {
            id_prefix.extend(name.bytes());
            escape_key(&mut id_prefix, 0);
            id_prefix.push(b'|');
        }
        Self {
            address: format!("{{\"_index\":{},\"_id\":", json!(writing_alias(index))).into(),
            id_prefix,
            opening: format!("{{\"{TABLE_FIELD}\":{},\"{OFFSET_FIELD}\":", json!(name)).into(),
            labels: field_names(&table.schema).iter().map(|name| format!(",{}:", json!(name)).into()).collect(),
        }
    }

    /// Puts the id of the row before the change in `id`.
    pub fn old_id(&self, id: &mut Vec<u8>, table: &Table, before: Row<'_>) -> Result<(), Damage> {
        self.id(id, |id| table.write_key(id, |column| before.cell(column)))
    }

    /// A row without a key is known by the offset that brought it.
    pub fn new_id(&self, id: &mut Vec<u8>, table: &Table, offset: u64, change: RowChange<'_>) -> Result<(), Damage> {
        self.id(id, |id| {
            if table.key.is_empty() {
                id.extend_from_slice(b"\\@");
                cdc_format::integer(id, offset);
            }
            table.write_key(id, |column| latest_cell(change, column))
        })
    }

    fn id(&self, id: &mut Vec<u8>, write_key: impl FnOnce(&mut Vec<u8>) -> Result<(), Damage>) -> Result<(), Damage> {
        id.clone_from(&self.id_prefix);
        write_key(id)?;
        if id.is_empty() || id.len() > ID_BYTES_MAX {
            let hash = digest::digest(&digest::SHA256, id);
            *id = b"\\#".to_vec();
            write_hex(id, hash.as_ref());
        }
        Ok(())
    }

    /// `verb` is `index` or `delete`.
    pub fn write_action(&self, out: &mut Vec<u8>, verb: &str, id: &[u8], offset: u64) {
        [b"{\"", verb.as_bytes(), b"\":", &self.address].iter().for_each(|part| out.extend_from_slice(part));
        cdc_format::string(out, &String::from_utf8_lossy(id));
        out.extend_from_slice(b",\"version_type\":\"external_gte\",\"version\":");
        cdc_format::integer(out, offset);
        out.extend_from_slice(b"}}\n");
    }

    pub fn write_document(
        &self,
        out: &mut Vec<u8>,
        table: &Table,
        offset: u64,
        change: RowChange<'_>,
    ) -> Result<(), Damage> {
        out.extend_from_slice(&self.opening);
        cdc_format::integer(out, offset);
        for ((label, column), cell) in self.labels.iter().zip(&table.schema.columns).zip(cdc_format::latest(change)) {
            out.extend_from_slice(label);
            let Cell::Value(bytes) = cell else {
                out.extend_from_slice(b"null");
                continue;
            };
            let start = out.len();
            cdc_format::write_value(out, &column.kind, bytes)?;
            if let ColumnKind::DateTime { .. } = column.kind {
                out[start..].iter_mut().filter(|byte| **byte == b' ').for_each(|space| *space = b'T');
            }
        }
        out.extend_from_slice(b"}\n");
        Ok(())
    }
}
