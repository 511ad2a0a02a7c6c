//! The conflict log: `_otter`.`conflicts` on the higher site of each link, written with the verdicts.
//!
//! A loss keeps its rows packed, with their schemas, so that nothing of them is lost and little is done while rows are
//! locked. One that is too large for a statement goes on in the next rows of the log.

use cdc_change::{Damage, Row, RowChange, TableName, TableSchema};
use cdc_config::Hop;
use cdc_format::describe_row;
use cdc_mysql::{Connection, quote_text, write_string};
use cdc_program::Result;
use serde::{Deserialize, Serialize};

use super::{
    judge::Reason,
    note::{Provenance, rows_in},
    site_table::NOTE_BYTES,
};
use crate::{apply::Statement, sync::rows::op_name, target::marks};

pub const TABLE: &str = "_otter.conflicts";
const COLUMNS: &str = "event_offset BIGINT UNSIGNED NOT NULL, site VARCHAR(100) NOT NULL, txn VARCHAR(700) NOT NULL, \
    written_at DATETIME(6) NOT NULL, db VARCHAR(64) NOT NULL, tbl VARCHAR(64) NOT NULL, op VARCHAR(6) NOT NULL, \
    reason VARCHAR(20) NOT NULL, detail TEXT, row_key TEXT NOT NULL, part INT UNSIGNED NOT NULL, \
    versions MEDIUMBLOB NOT NULL, id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY, \
    lost_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, KEY (event_offset)";
const WRITTEN: &str = "link, event_offset, site, txn, written_at, db, tbl, op, reason, detail, row_key, part, versions";
const VERSION: u8 = 1;
/// Of a change that was made under another definition, and whose row has not come up since.
const DEFERRED: &str = "altered";
const KEY_CHARS_MAX: usize = 1000;
const OFFSETS_PER_DELETE: usize = 900;

/// A write that the high site has not taken.
pub struct Loss<'a> {
    pub offset: u64,
    pub provenance: Provenance<'a>,
    pub schema: &'a TableSchema,
    pub change: RowChange<'a>,
    /// The high site's row of that key.
    pub kept: Option<(&'a TableSchema, Row<'a>)>,
    /// `None` if it is only deferred.
    pub reason: Option<&'a Reason>,
}

/// The rows of a loss. Each is packed, and empty if there is none.
#[derive(Serialize, Deserialize)]
pub struct Versions {
    pub schema: TableSchema,
    /// If the high site's row has another.
    kept_schema: Option<TableSchema>,
    rows: [serde_bytes::ByteBuf; 3],
}

impl Versions {
    pub fn decode(bytes: &[u8]) -> Result<Self, Damage> {
        match bytes.split_first() {
            Some((&version, _)) if version > VERSION => Err(Damage::NewerVersion(version.into())),
            _ => postcard::from_bytes(bytes.get(1..).unwrap_or_default()).map_err(|_| Damage::Malformed("conflict")),
        }
    }

    pub fn change(&self) -> Option<RowChange<'_>> {
        match [0, 1].map(|side| rows_in(&self.rows[side]).next()) {
            [Some(before), Some(after)] => Some(RowChange::Update { before, after }),
            [None, after] => after.map(|after| RowChange::Insert { after }),
            [Some(before), None] => Some(RowChange::Delete { before }),
        }
    }

    /// The row before the write, the row that it wrote and the row that stayed, as JSON.
    pub fn described(&self) -> [Option<String>; 3] {
        let schemas = [&self.schema, &self.schema, self.kept_schema.as_ref().unwrap_or(&self.schema)];
        [0, 1, 2].map(|side| rows_in(&self.rows[side]).next().map(|row| describe_row(schemas[side], row, false)))
    }
}

pub fn table_name() -> TableName {
    TABLE.parse().expect("it has a dot")
}

pub struct Log {
    /// As a literal.
    link: String,
}

impl Log {
    pub async fn open(connection: &mut Connection, hop: &Hop) -> Result<Self> {
        marks::ensure_tables(connection, &[(&table_name().table, COLUMNS)]).await?;
        Ok(Self { link: quote_text(&hop.name) })
    }

    pub fn keep(&self, losses: &[Loss<'_>]) -> Vec<Statement> {
        let mut statements = Vec::<Statement>::new();
        for loss in losses {
            let (head, versions) = (self.head(loss), versions(loss));
            for (part, bytes) in versions.chunks(NOTE_BYTES).enumerate() {
                match statements.last_mut().filter(|last| last.sql.len() < NOTE_BYTES) {
                    Some(last) => last.sql.push(b','),
                    None => statements.push(format!("INSERT INTO {TABLE} ({WRITTEN}) VALUES ").into()),
                }
                let sql = &mut statements.last_mut().expect("there is one now").sql;
                sql.extend(format!("({head}, {part}, _binary").bytes());
                write_string(sql, bytes);
                sql.push(b')');
            }
        }
        statements
    }

    fn head(&self, Loss { offset, provenance, schema, change, reason, .. }: &Loss<'_>) -> String {
        let Provenance { site, gtid, file, position, time_us } = *provenance;
        let txn = if gtid.is_empty() { format!("{file}:{position}") } else { gtid.to_owned() };
        let time = jiff::Timestamp::from_microsecond(time_us).unwrap_or_default().strftime("%F %T%.6f").to_string();
        let (reason, detail) = match reason {
            None => (DEFERRED, None),
            Some(Reason::Changed) => ("changed", None),
            Some(Reason::Replaced) => ("replaced", None),
            Some(Reason::Transaction) => ("transaction", None),
            Some(Reason::Constraint(error)) => ("constraint", Some(quote_text(error))),
        };
        let key = change.before().or(change.after()).map(|row| describe_row(schema, row, true)).unwrap_or_default();
        let key = quote_text(&key.chars().take(KEY_CHARS_MAX).collect::<String>());
        let texts =
            [site, &txn, &time, &schema.name.database, &schema.name.table, op_name(*change), reason].map(quote_text);
        format!("{}, {offset}, {}, {}, {key}", self.link, texts.join(", "), detail.as_deref().unwrap_or("NULL"))
    }

    /// Takes out deferred changes whose rows have come up after all. `only_deletes` leaves the others in.
    pub fn withdraw(&self, offsets: &[u64], only_deletes: bool) -> impl Iterator<Item = Statement> {
        let which = format!(
            "link = {} AND reason = '{DEFERRED}'{}",
            self.link,
            if only_deletes { " AND op = 'delete'" } else { "" }
        );
        offsets.chunks(OFFSETS_PER_DELETE).map(move |offsets| {
            let list = offsets.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
            format!("DELETE FROM {TABLE} WHERE {which} AND event_offset IN ({list})").into()
        })
    }
}

fn versions(loss: &Loss<'_>) -> Vec<u8> {
    let pack = |row: Option<Row<'_>>| {
        let mut packed = Vec::new();
        row.into_iter().for_each(|row| row.write(&mut packed));
        packed.into()
    };
    let kept_schema = loss.kept.map(|(schema, _)| schema).filter(|schema| *schema != loss.schema).cloned();
    let rows = [loss.change.before(), loss.change.after(), loss.kept.map(|(_, row)| row)].map(pack);
    postcard::to_vec(&(VERSION, Versions { schema: loss.schema.clone(), kept_schema, rows })).expect("it is plain data")
}
