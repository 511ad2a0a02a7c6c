//! The conflict log: `_otter`.`conflicts` on the higher site of each link, written with the verdicts.

use cdc_change::{Cell, Damage, Row, RowChange, RowWriter, TableName, TableSchema};
use cdc_config::Hop;
use cdc_format::describe_row;
use cdc_mysql::{Connection, quote_text};
use cdc_program::{Fault, Result};

use super::{
    judge::Reason,
    note::{Provenance, rows_in},
    site_table::SiteTable,
};
use crate::{
    apply::{Group, Manner, Statement, restoring_sql},
    sync::rows::op_name,
    target::{Mapping, TargetTable, marks},
};

pub const TABLE: &str = "_otter.conflicts";
const COLUMNS: &str = "event_offset BIGINT UNSIGNED NOT NULL, site VARCHAR(100) NOT NULL, txn VARCHAR(700) NOT NULL, \
    written_at DATETIME(6) NOT NULL, db VARCHAR(64) NOT NULL, tbl VARCHAR(64) NOT NULL, op VARCHAR(6) NOT NULL, \
    reason VARCHAR(20) NOT NULL, detail TEXT, row_key LONGTEXT NOT NULL, row_before LONGTEXT, row_lost LONGTEXT, \
    row_kept LONGTEXT, restore_sql LONGTEXT, id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY, \
    lost_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, KEY (event_offset)";
/// Those at the end, which the server fills.
const AUTOMATIC_COLUMNS: usize = 2;
/// Of a change that was made under another definition, and whose row has not come up since.
const DEFERRED: &str = "altered";
const OFFSETS_PER_DELETE: usize = 900;

/// A write that the high site has not taken.
pub struct Loss<'a> {
    pub offset: u64,
    pub provenance: Provenance<'a>,
    pub schema: &'a TableSchema,
    pub change: RowChange<'a>,
    pub table: Option<&'a SiteTable>,
    /// The high site's row of that key.
    pub kept: Option<Row<'a>>,
    /// `None` if it is only deferred.
    pub reason: Option<&'a Reason>,
}

pub struct Log {
    link: String,
    table: TargetTable,
}

pub fn table_name() -> TableName {
    TABLE.parse().expect("it has a dot")
}

impl Log {
    pub async fn open(connection: &mut Connection, hop: &Hop) -> Result<Self> {
        let name = table_name();
        marks::ensure_tables(connection, &[(&name.table, COLUMNS)]).await?;
        let table =
            connection.table(&name).await?.ok_or_else(|| Fault::retry(format!("{TABLE} was just dropped"), "none"))?;
        let columns = table.columns[..table.columns.len().saturating_sub(AUTOMATIC_COLUMNS)].to_vec();
        let schema = TableSchema { name: name.clone(), columns, key: Vec::new() };
        let mapping = Mapping { name, is_excluded: &|_| false, is_shared: false };
        let table = TargetTable::new(schema, mapping, (&table, &[]), [].into_iter(), &connection.server)?;
        Ok(Self { link: hop.name.clone(), table })
    }

    pub fn keep(&self, losses: &[Loss<'_>]) -> Result<Vec<Statement>, Damage> {
        let mut packed = Vec::new();
        for loss in losses {
            let mut row = RowWriter::new(&mut packed);
            for text in self.columns(loss)? {
                row.cell(text.as_ref().map_or(Cell::Null, |text| Cell::Value(text.as_bytes())));
            }
        }
        let mut group = Group::default();
        group.add(
            &self.table,
            rows_in(&packed).map(|after| Ok(RowChange::Insert { after })),
            Manner::Live { cascades: false },
        )?;
        group.into_statements()
    }

    fn columns(&self, loss: &Loss<'_>) -> Result<[Option<String>; 15], Damage> {
        let Loss { offset, provenance, schema, change, table, kept, reason } = *loss;
        let Provenance { site, gtid, file, position, time_us } = provenance;
        let time = jiff::Timestamp::from_microsecond(time_us).unwrap_or_default().strftime("%F %T%.6f");
        let (reason, detail) = match reason {
            None => (DEFERRED, None),
            Some(Reason::Changed) => ("changed", None),
            Some(Reason::Replaced) => ("replaced", None),
            Some(Reason::Transaction) => ("transaction", None),
            Some(Reason::Constraint(error)) => ("constraint", Some(error.clone())),
        };
        let whole = |row| describe_row(schema, row, false);
        let restore = match table {
            Some(table) if table.takes_rows_of(schema) => Some(restoring_sql(&table.target, change)?),
            _ => table
                .and_then(|table| table.target_for(schema))
                .map(|target| restoring_sql(&target, change))
                .transpose()?,
        };
        Ok([
            Some(self.link.clone()),
            Some(offset.to_string()),
            Some(site.to_owned()),
            Some(if gtid.is_empty() { format!("{file}:{position}") } else { gtid.to_owned() }),
            Some(time.to_string()),
            Some(schema.name.database.clone()),
            Some(schema.name.table.clone()),
            Some(op_name(change).to_owned()),
            Some(reason.to_owned()),
            detail,
            change.before().or(change.after()).map(|row| describe_row(schema, row, true)),
            change.before().map(whole),
            change.after().map(whole),
            table.zip(kept).map(|(table, row)| describe_row(table.schema(), row, false)),
            restore,
        ])
    }

    /// Takes out deferred changes whose rows have come up after all.
    pub fn withdraw(&self, offsets: &[u64]) -> impl Iterator<Item = Statement> {
        offsets.chunks(OFFSETS_PER_DELETE).map(|offsets| {
            let (link, list) =
                (quote_text(&self.link), offsets.iter().map(u64::to_string).collect::<Vec<_>>().join(","));
            format!("DELETE FROM {TABLE} WHERE link = {link} AND reason = '{DEFERRED}' AND event_offset IN ({list})")
                .into()
        })
    }
}
