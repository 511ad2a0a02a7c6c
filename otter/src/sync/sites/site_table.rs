//! A table that every site has alike, and the reading of its rows by key.

use std::sync::Arc;

use cdc_change::{Cell, ColumnKind, Row, RowChange, RowWriter, TableName, TableSchema};
use cdc_config::Hop;
use cdc_ddl::Table;
use cdc_mysql::{Connection, quote};
use cdc_program::{Fault, Result};
use foldhash::HashSet;

use super::{
    Note,
    note::{Versions, rows_in},
    preflight,
};
use crate::{
    apply::{Failure, Statement, by_keys, run_statements},
    target::{self, Cascades, Mapping, TargetTable, brief, marks},
};

/// A note is one value in one statement.
pub const NOTE_BYTES: usize = 256 << 10;

pub struct SiteTable {
    pub target: TargetTable,
    pub encoded: Arc<[u8]>,
    /// Keeps a server from scanning, and so locking, all of a small table.
    hint: String,
}

impl SiteTable {
    /// `None` if the site has no such table.
    pub async fn describe(connection: &mut Connection, name: &TableName) -> Result<Option<Self>> {
        let Some(create) = connection.create_table_sql(name).await? else { return Ok(None) };
        let table = connection.parse_table(name, &create)?;
        preflight::check_table(connection, name, &table).await?;
        target::check_writable(connection, name, &table).await?;
        let schema = table.schema(name);
        let hint = format!(" FORCE INDEX ({})", quote(&key_index(&table, &schema).expect("it was checked").name));
        let (encoded, mapping) =
            (schema.encode().into(), Mapping { name: name.clone(), is_excluded: &|_| false, is_shared: false });
        let target = TargetTable::new(schema, mapping, (&table, &create), &Cascades::default(), &connection.server)?;
        Ok(Some(Self { target, encoded, hint }))
    }

    pub fn schema(&self) -> &TableSchema {
        &self.target.source
    }

    /// Whether rows of this schema can be written as they are.
    pub fn takes_rows_of(&self, other: &TableSchema) -> bool {
        have_same_columns(self.schema(), other)
    }

    /// Whether a key of this schema finds the same row here.
    pub fn takes_keys_of(&self, other: &TableSchema) -> bool {
        let is_alike = |(a, b): (&cdc_change::Column, &cdc_change::Column)| {
            let are_integers = matches!((&a.kind, &b.kind), (ColumnKind::Integer { .. }, ColumnKind::Integer { .. }));
            a.name.to_lowercase() == b.name.to_lowercase() && (are_integers || a.kind == b.kind)
        };
        self.schema().key.len() == other.key.len() && self.schema().key_columns().zip(other.key_columns()).all(is_alike)
    }

    pub fn write_key(&self, from: &TableSchema, row: Row<'_>, out: &mut Vec<u8>) {
        write_key(self.schema(), from, row, out);
    }

    /// Locks the rows with these keys, and under REPEATABLE READ the places of those that are absent.
    pub fn locking(&self, keys: &[u8]) -> Result<Vec<Statement>, Failure> {
        let head = format!("SELECT COUNT(*) INTO @otter_locked FROM {}{}", self.target.quoted, self.hint);
        Ok(by_keys(&self.target, &head, &rows_in(keys).collect::<Vec<_>>(), " FOR UPDATE")?
            .into_iter()
            .map(Statement::from)
            .collect())
    }

    /// Locks them likewise, and returns those that are there.
    pub async fn read(&self, connection: &mut Connection, keys: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut rows = Vec::new();
        for clauses in by_keys(&self.target, &self.hint, &rows_in(keys).collect::<Vec<_>>(), " FOR UPDATE")? {
            rows.extend(erosa::read_rows(connection, self.schema(), &clauses).await?);
        }
        Ok(rows)
    }

    /// Those of `keys` that no row of `present` has. A key in another spelling counts as absent, which does no harm
    /// where deletes go first.
    pub fn absent(&self, keys: &[u8], present: &[u8]) -> Vec<u8> {
        let (mut present_keys, mut absent) = (Vec::new(), Vec::new());
        rows_in(present).for_each(|row| self.write_key(self.schema(), row, &mut present_keys));
        let present_keys: HashSet<_> = rows_in(&present_keys).collect();
        rows_in(keys).filter(|key| !present_keys.contains(key)).for_each(|key| key.write(&mut absent));
        absent
    }

    /// The notes that send these rows down.
    pub fn realignments(&self, absent: &[u8], present: &[u8]) -> Vec<Vec<u8>> {
        let none = Versions { schema: &self.encoded, absent: &[], present: &[] };
        let deletes = pieces(absent).map(|absent| Versions { absent, ..none });
        let writes = pieces(present).map(|present| Versions { present, ..none });
        deletes.chain(writes).map(|versions| Note::Realigns(versions).encode()).collect()
    }
}

/// Whole packed rows, few enough for a note.
pub fn pieces(mut packed: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let mut rest = packed;
        while packed.len() - rest.len() < NOTE_BYTES && Row::take(&mut rest).is_ok() {}
        packed.split_off(..packed.len() - rest.len()).filter(|piece| !piece.is_empty())
    })
}

/// Writes a row of `to` that has only the key of `row`.
pub fn write_key(to: &TableSchema, from: &TableSchema, row: Row<'_>, out: &mut Vec<u8>) {
    let mut writer = RowWriter::new(out);
    for column in 0..to.key.iter().max().map_or(0, |last| last + 1) {
        let part = to.key.iter().position(|key| *key == column);
        writer.cell(part.map_or(Cell::Absent, |part| row.cell(from.key[part])));
    }
}

pub fn key_index<'a>(table: &'a Table, schema: &TableSchema) -> Option<&'a cdc_ddl::Index> {
    let key: Vec<_> = schema.key.iter().map(|column| Some(*column)).collect();
    let parts =
        |index: &cdc_ddl::Index| index.columns.iter().map(|name| table.column(name.as_ref()?)).collect::<Vec<_>>();
    table.indexes.iter().find(|index| index.unique && !index.has_prefix && parts(index) == key)
}

pub fn have_same_columns(a: &TableSchema, b: &TableSchema) -> bool {
    let shape = |column: &cdc_change::Column| (column.name.to_lowercase(), column.kind.clone());
    a.key == b.key && a.columns.iter().map(shape).eq(b.columns.iter().map(shape))
}

/// A change that lacks columns could neither overwrite a row nor be kept whole.
pub fn check_whole(table: &TargetTable, change: RowChange<'_>, sync: &str) -> Result<()> {
    if change.after().is_none_or(|row| table.is_whole(row)) {
        return Ok(());
    }
    Err(Fault::stop(
        format!("a change to {} was logged without all of its columns", table.name),
        format!(
            "keep `binlog_row_image` at FULL in every connection; run `otter skip {sync}`, and then `otter check {sync} --repair`"
        ),
    ))
}

/// Has the rows with these keys travel down a hop as its high site has them now, in order with all other changes.
pub async fn realign(connection: &mut Connection, hop: &Hop, name: &TableName, keys: &[Row<'_>]) -> Result<()> {
    let up = hop.reverse().expect("it is a hop between sites");
    let Some(table) = SiteTable::describe(connection, name).await? else { return Ok(()) };
    let mut packed = Vec::new();
    keys.iter().for_each(|key| table.write_key(table.schema(), *key, &mut packed));
    let send = async {
        // A transaction's first mark tells whose it is.
        let mut opening = brief::begin(true);
        opening.push(marks::guest_note(&up.name, &[]));
        run_statements(connection, opening).await?;
        let present = table.read(connection, &packed).await?;
        let notes = table.realignments(&table.absent(&packed, &present), &present);
        run_statements(connection, notes.iter().map(|note| marks::guest_note(&up.name, note)).collect()).await
    };
    let outcome = send.await.map_err(|failure| failure.fault);
    let ended = connection.execute(if outcome.is_ok() { brief::COMMIT } else { brief::ROLLBACK }).await;
    outcome.and(ended.map(drop))
}
