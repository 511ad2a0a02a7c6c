//! A hop that takes only one shard's share of the rows.

use cdc_change::{Cell, ColumnKind, Cursor, Ddl, DdlEffect, Rows, TableName, hex};
use cdc_mysql::{Connection, quote};
use cdc_program::{Fault, Result};
use cdc_shard::{Place, ShardKey, Spread};

use super::{
    schema_change::shown,
    session::Session,
    state::{Claim, Phase, TableState},
};
use crate::{
    apply::{Failure, run_transaction},
    job::Sweep,
    target::TargetTable,
    verify::{Definition, values},
};

/// Well within what a server allows in one result.
const NUMBERS_PER_QUERY: usize = 500;

/// How to tell whether a row of one table is in the share.
pub struct Share {
    key: ShardKey,
    column: usize,
    places: Vec<Place>,
    /// The key's collation, if only the server can work out its number.
    collation: Option<String>,
}

impl Share {
    /// For each change, whether its row is in the share before it, and after it.
    pub async fn sides(
        &self,
        connection: &mut Connection,
        table: &TargetTable,
        rows: Rows<'_>,
    ) -> Result<Vec<[bool; 2]>, Failure> {
        let (mut cells, mut are_whole) = (Vec::with_capacity(2 * rows.count as usize), Vec::new());
        for change in rows.changes() {
            let change = change?;
            let [before, after] =
                [change.before(), change.after()].map(|row| row.map_or(Cell::Absent, |row| row.cell(self.column)));
            cells.extend([
                if change.before().is_some() { before } else { after },
                if after == Cell::Absent { before } else { after },
            ]);
            are_whole.push(change.after().is_none_or(|row| table.is_whole(row)));
        }
        let numbers = self.numbers(connection, table, &cells).await?;
        let holds = |number: Option<i128>| number.map(|number| self.places.iter().all(|place| place.holds(number)));
        let sides = numbers.chunks(2).zip(are_whole).map(|(pair, is_whole)| {
            Some([holds(pair[0])?, holds(pair[1])?]).filter(|sides| is_whole || *sides != [false, true])
        });
        sides.collect::<Option<_>>().ok_or_else(|| {
            let error =
                format!("a change to {} was logged without all of its columns, so its shard is not known", table.name);
            Fault::stop(error, "keep `binlog_row_image` at FULL in every connection, and copy the table again").into()
        })
    }

    async fn numbers(
        &self,
        connection: &mut Connection,
        table: &TargetTable,
        cells: &[Cell<'_>],
    ) -> Result<Vec<Option<i128>>, Failure> {
        let kind = &table.source.columns[self.column].kind;
        let mut numbers: Vec<_> = cells.iter().map(|cell| self.key.number(kind, *cell)).collect();
        let Some(collation) = &self.collation else { return Ok(numbers) };
        let charset = collation.split('_').next().unwrap_or_default();
        let asked: Vec<_> = (0..cells.len()).filter(|&index| matches!(cells[index], Cell::Value(_))).collect();
        for chunk in asked.chunks(NUMBERS_PER_QUERY) {
            let mut expressions = Vec::new();
            for &index in chunk {
                let (Cell::Value(bytes), ColumnKind::Text { charset: own }) = (cells[index], kind) else {
                    unreachable!("it is text")
                };
                let value =
                    format!("CONVERT(_{} x'{}' USING {charset}) COLLATE {}", own.name(), hex(bytes), quote(collation));
                expressions.push(self.key.number_sql(kind, &value) + " n");
            }
            let answer = values(connection, format!("SELECT {}", expressions.join(", "))).await?;
            for (&index, digits) in chunk.iter().zip(answer.into_iter().flatten()) {
                numbers[index] = digits.and_then(|digits| str::from_utf8(&digits).ok()?.parse().ok());
            }
        }
        Ok(numbers)
    }
}

impl Session<'_> {
    /// Whether any rows of a source's table are for this hop.
    pub(super) fn takes(&self, name: &TableName) -> bool {
        let lacks_copies = |slice: &cdc_shard::Slice| {
            !slice.has_copies && slice.layout.spread(&name.table) == Some(&Spread::Everywhere)
        };
        self.sync.tables.covers(name) && !self.sync.slice.as_ref().is_some_and(lacks_copies)
    }

    /// `None` if the hop takes every row of the table.
    pub(super) async fn share_of(&mut self, table: &TargetTable) -> Result<Option<Share>> {
        let (Some(slice), name) = (&self.sync.slice, &table.name) else { return Ok(None) };
        let fix = "correct `tables` of the cluster, and restart otter";
        let key = match slice.layout.spread(&name.table) {
            Some(Spread::ByKey(key)) => key.clone(),
            Some(Spread::Everywhere) => return Ok(None),
            None => return Err(Fault::stop(format!("the cluster has no shard key for {name}"), fix)),
        };
        let column = key.position(&table.source).filter(|&column| ShardKey::suits(&table.source.columns[column].kind));
        let column = column.ok_or_else(|| {
            Fault::stop(format!("{name} has no column `{}` that can be a shard key", key.column), fix)
        })?;
        let collation = match key.needs_server(&table.source.columns[column].kind) {
            true => Definition::read(&mut self.connection, name)
                .await?
                .and_then(|there| there.collation(&key.column).cloned()),
            false => None,
        };
        Ok(Some(Share { key, column, places: slice.places.clone(), collation }))
    }

    /// A reshard's table is there already, and may hold other rows. Those of the share are left from an earlier try.
    pub(super) async fn begin_share(&mut self, name: &TableName, end: Cursor) -> Result<(), Failure> {
        let (target, slice) = (self.sync.rename.table(name), self.sync.slice.as_ref().expect("a move has one"));
        if !self.state.is_live(name) {
            let mut sweep = Sweep::new(&mut self.connection, &target, |schema| slice.condition(schema, quote)).await?;
            while let Some((deletes, _)) = sweep.next(&mut self.connection).await? {
                run_transaction(&mut self.connection, &self.marks, None, deletes).await?;
            }
            self.state.set(
                name,
                Some(TableState { target, phase: Phase::Copying { indexes: Vec::new() }, claim: Claim::Rows }),
            );
        }
        self.commit(end, Vec::new()).await
    }

    /// The guards were made for the tables as they were, and the new shards would each need the statement once.
    pub(super) fn refuse_ddl(&self, ddl: &Ddl) -> Result<()> {
        let is_known =
            |name: &TableName| self.state.table(name).is_some() || (self.sync.tables.covers(name) && !self.takes(name));
        match &ddl.effect {
            DdlEffect::CreateDatabase(_) | DdlEffect::AlterDatabase(_) => Ok(()),
            // It is an IF NOT EXISTS that did nothing.
            DdlEffect::CreateTable { table, .. }
                if is_known(table) && !ddl.text().to_lowercase().contains("replace") =>
            {
                Ok(())
            }
            _ => Err(Fault::stop(
                format!("`{}` ran during the reshard", shown(ddl)),
                format!("run `otter reshard cancel {}`, and start again once every shard has had it", self.name),
            )),
        }
    }
}
