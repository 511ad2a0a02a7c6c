//! The keys that templates give for a row, and those that they could give for any.

use std::{collections::BTreeMap, sync::Arc};

use cdc_change::{Cell, ColumnKind, RowChange, TableSchema, write_hex};
use cdc_config::{KeyPart, KeyTemplate, Spelling};
use cdc_program::{Fault, Result};
use regex::bytes::Regex;

use crate::{
    schema,
    sink::{
        Letter, Sink,
        page::{PerTable, Rows, damaged, latest_cell},
    },
};

/// Redis serves no one else during a command.
const KEYS_PER_COMMAND: usize = 1000;
/// What a key and a page take besides the keys' bytes.
const KEY_BYTES: usize = 16;
const COMMAND_BYTES: usize = 300;

#[derive(Default)]
pub struct Evictions {
    pub commands: Vec<redis::Cmd>,
    pub bytes: usize,
    keys: usize,
}

impl Evictions {
    #[inline]
    pub fn push(&mut self, key: &[u8]) {
        if self.keys.is_multiple_of(KEYS_PER_COMMAND) {
            self.commands.push(redis::cmd("UNLINK"));
            self.bytes += COMMAND_BYTES;
        }
        self.commands.last_mut().expect("there is one").arg(key);
        // Vectors hold about half as much again as they are given.
        (self.keys, self.bytes) = (self.keys + 1, self.bytes + (key.len() + KEY_BYTES) * 3 / 2);
    }
}

/// Which keys a sweep takes: those that SCAN finds by `glob`, and that then match.
pub struct Sieve {
    pub glob: String,
    pub exact: Regex,
}

enum Part {
    Text(String),
    Column(usize, Spelling),
}

/// A table's templates, or the name that one has and the table lacks.
type Resolved = Vec<Result<Vec<Part>, String>>;

pub struct Templates {
    sink: Sink,
    resolved: PerTable<Resolved>,
    /// By template and column: whether it has been an integer in every table.
    integers: BTreeMap<(String, String), bool>,
}

enum Key {
    Written,
    /// A column is NULL.
    None,
    Unknown(usize),
}

impl Templates {
    pub fn new(sink: &Sink) -> Self {
        Self { sink: sink.clone(), resolved: PerTable::default(), integers: BTreeMap::new() }
    }

    fn resolve(&mut self, schema: &TableSchema) -> Resolved {
        let mut resolve = |template: &KeyTemplate| {
            let part = |part: &KeyPart| match part {
                KeyPart::Text(text) => Ok(Part::Text(text.clone())),
                KeyPart::Column(name, spelling) => {
                    let column = schema.columns.iter().position(|column| column.name.to_lowercase() == *name);
                    let column = column.ok_or_else(|| format!("`{}` needs the column `{name}`", template.text))?;
                    let is_integer = matches!(schema.columns[column].kind, ColumnKind::Integer { .. });
                    *self.integers.entry((template.text.clone(), name.clone())).or_insert(true) &= is_integer;
                    Ok(Part::Column(column, *spelling))
                }
            };
            template.parts.iter().map(part).collect()
        };
        let evictions = self.sink.settings().evictions.iter();
        evictions.filter(|(tables, _)| tables.covers(&schema.name)).map(|(_, template)| resolve(template)).collect()
    }

    /// Adds the keys of the old and the new rows.
    pub fn add(&mut self, rows: &Rows, evictions: &mut Evictions, rejected: &mut Vec<Letter>) -> Result<()> {
        let (schema, mut old, mut new) = (&rows.table.schema, Vec::new(), Vec::new());
        let templates: Arc<Resolved> = self.resolved.get(&rows.table).unwrap_or_else(|| {
            let resolved = self.resolve(schema);
            self.resolved.insert(&rows.table, resolved)
        });
        for (offset, change) in rows.changes() {
            let mut objection = None;
            for template in templates.iter() {
                let parts = match template {
                    Ok(parts) => parts,
                    Err(lack) => {
                        objection = Some((lack.clone(), "correct `evict` and restart eromanga"));
                        continue;
                    }
                };
                let mut outcomes =
                    [write_key(&mut new, parts, schema, |column| latest_cell(change, column))?, Key::None];
                if let RowChange::Update { before, .. } = change {
                    outcomes[1] = write_key(&mut old, parts, schema, |column| before.cell(column))?;
                    if matches!(outcomes, [Key::Written, Key::Written]) && old == new {
                        outcomes[1] = Key::None;
                    }
                }
                for (outcome, key) in outcomes.into_iter().zip([&new, &old]) {
                    match outcome {
                        Key::Written => evictions.push(key),
                        Key::None => {}
                        Key::Unknown(column) => {
                            let reason = format!("the source did not log `{}`", schema.columns[column].name);
                            objection = Some((reason, "set `binlog_row_image = FULL` on the source"));
                        }
                    }
                }
            }
            rejected.extend(objection.and_then(|(reason, fix)| rows.reject(offset, change, &reason, fix)));
        }
        Ok(())
    }

    /// An integer's place takes only digits, so that `user:{uid}` spares `user:7:session`.
    pub fn sieve(&mut self, template: &KeyTemplate) -> Result<Sieve> {
        let sink = self.sink.clone();
        for table in schema::tables(&sink.broker, &sink.subscription.topic, Some(sink.settings().tables()))? {
            self.resolve(&table);
        }
        let (mut glob, mut exact) = (String::new(), "^".to_owned());
        for part in &template.parts {
            match part {
                KeyPart::Text(text) => {
                    glob.extend(text.chars().flat_map(|c| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c])));
                    exact += &regex::escape(text);
                }
                KeyPart::Column(name, spelling) => {
                    let is_integer = self.integers.get(&(template.text.clone(), name.clone())) == Some(&true);
                    glob.push('*');
                    exact += match spelling {
                        Spelling::Hex => "[0-9a-f]*",
                        _ if is_integer => "-?[0-9]+",
                        _ => "(?s-u:.*)",
                    };
                }
            }
        }
        let too_long = |_| Fault::reconfigure("a template in `evict` is too long", "shorten it");
        Ok(Sieve { glob, exact: Regex::new(&(exact + "$")).map_err(too_long)? })
    }
}

#[inline]
fn write_key<'a>(
    key: &mut Vec<u8>,
    parts: &[Part],
    schema: &TableSchema,
    cell: impl Fn(usize) -> Cell<'a>,
) -> Result<Key> {
    key.clear();
    for part in parts {
        let (column, spelling) = match *part {
            Part::Text(ref text) => {
                key.extend_from_slice(text.as_bytes());
                continue;
            }
            Part::Column(column, spelling) => (column, spelling),
        };
        let (start, kind) = (key.len(), &schema.columns[column].kind);
        match cell(column) {
            Cell::Null => return Ok(Key::None),
            cell @ Cell::Value(bytes) if !kind.is_edit(cell) => {
                if !cdc_format::write_plain(key, kind, bytes).map_err(damaged)? {
                    key.extend_from_slice(bytes);
                }
            }
            _ => return Ok(Key::Unknown(column)),
        }
        match spelling {
            Spelling::Plain => {}
            Spelling::Lower => {
                let value = key.split_off(start);
                key.extend(String::from_utf8_lossy(&value).to_lowercase().bytes());
            }
            Spelling::Hex => {
                let value = key.split_off(start);
                write_hex(key, &value);
            }
        }
    }
    Ok(Key::Written)
}
