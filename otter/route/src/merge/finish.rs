//! From merged groups to the client's rows: formulas, HAVING, DISTINCT, the order and the page.
//!
//! For formulas the groups go back to a server as literals of their own types, so every function and every rule of
//! precision is the server's. They wait on disk until the shards' connections are free for that.

use mysql_common::constants::ColumnType;

use super::{
    Page,
    decimal::Decimal,
    groups::Grouping,
    kind::{Kind, parse_floating},
    select::{NO_LIMIT, Select},
    slots::{Piece, Value},
    sort::Sorter,
    totals::{CELLS_PER_SLOT, Layout, Seen},
};
use crate::{
    failure::{Failure, Result, refuse},
    protocol::{Cell, Column, cells, put_cell},
    session::Session,
    sql::{list, text, unrounded_average},
};

const BATCH_ROWS: usize = 250;
const BATCH_BYTES: usize = 512 << 10;
/// The errors for two operands, for three and for more.
const COLLATIONS_CLASH: [u16; 3] = [1267, 1270, 1271];

pub struct Finisher<'a> {
    select: &'a Select<'a>,
    grouping: &'a Grouping<'a>,
    layouts: &'a [Layout],
    /// Of the first formulas, if any are compared.
    formula_kinds: Vec<Kind>,
    columns: Vec<Column>,
    /// The groups whose formulas are yet to be computed.
    waiting: Sorter,
    sorter: Sorter,
    seen: Seen,
    page: Page,
}

impl<'a> Finisher<'a> {
    pub fn new(
        select: &'a Select<'a>,
        grouping: &'a Grouping<'a>,
        layouts: &'a [Layout],
        formula_kinds: Vec<Kind>,
        columns: Vec<Column>,
    ) -> Self {
        let (waiting, sorter) = (Sorter::new(NO_LIMIT), Sorter::new(select.rows_needed(select.offset)));
        Self {
            select,
            grouping,
            layouts,
            formula_kinds,
            columns,
            waiting,
            sorter,
            seen: Seen::default(),
            page: Page::new(select),
        }
    }

    pub fn wants_more(&self) -> bool {
        self.page.wants_more()
    }

    pub async fn take(&mut self, session: &mut Session, record: Vec<u8>) -> Result<()> {
        if self.grouping.parts.formulas.is_empty() {
            self.arrange(session, record).await
        } else {
            self.waiting.push(Vec::new(), record)
        }
    }

    pub async fn finish(mut self, session: &mut Session) -> Result<Page> {
        let mut waiting = std::mem::replace(&mut self.waiting, Sorter::new(0)).finish()?;
        while self.page.wants_more() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while batch.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(record) = waiting.next()?
            {
                bytes += record.len();
                batch.push(record);
            }
            if batch.is_empty() {
                break;
            }
            session.check_not_interrupted()?;
            let link = self.select.parts[0].link;
            let answer = session.links[link].backend.query(self.question(&batch)?).await.map_err(own_clash)?;
            session.keep_warnings(link).await?;
            for row in answer.rows {
                let mut record = std::mem::take(&mut batch[row[0].as_deref().map_or(0.0, parse_floating) as usize]);
                row[1..]
                    .chunks(2)
                    .flat_map(|pair| [&pair[0], &pair[1], &None])
                    .for_each(|cell| put_cell(&mut record, cell.as_deref()));
                self.arrange(session, record).await?;
            }
        }
        let mut sorted = std::mem::replace(&mut self.sorter, Sorter::new(0)).finish()?;
        while self.page.wants_more()
            && let Some(record) = sorted.next()?
        {
            self.send(session, &record).await?;
        }
        Ok(self.page)
    }

    /// Selects the number of each record that meets HAVING, and the text and the key of each formula.
    fn question(&self, records: &[Vec<u8>]) -> Result<Vec<u8>> {
        let (parts, mut rows) = (&self.grouping.parts, Vec::new());
        let is_wider = |slot: usize| self.layouts[slot].is_wider;
        for (number, record) in records.iter().enumerate() {
            let (cells, mut row): (Vec<_>, _) = (cells(record).collect(), format!("SELECT {number} n").into_bytes());
            for (index, slot) in parts.slots.iter().enumerate().filter(|(_, slot)| slot.is_operand) {
                let (key, raw) = (
                    cells[index * CELLS_PER_SLOT + if is_wider(index) { 2 } else { 1 }],
                    cells[index * CELLS_PER_SLOT + 2],
                );
                let unfit = || {
                    refuse(
                        format_args!("a value of `{}` has no exact literal", String::from_utf8_lossy(&slot.expression)),
                        "select it by itself",
                    )
                };
                row.extend(text!(
                    ", ",
                    self.layouts[index].kind.literal(key, raw).ok_or_else(unfit)?,
                    if number == 0 { format!(" AS v{index}") } else { String::new() }
                ));
            }
            rows.push(row);
        }
        let operand = |slot: usize| match is_wider(slot) {
            true => format!("CAST(v{slot} AS DECIMAL(65, 30))").into(),
            false => self.layouts[slot].kind.typed(format!("v{slot}").as_bytes()),
        };
        let sql = |formula: usize| -> Vec<u8> {
            let piece = |piece: &Piece| match piece {
                Piece::Text(text) => text.clone(),
                Piece::Slot(slot) => operand(*slot),
                Piece::Average([sum, count]) => match &self.layouts[*sum].kind.column {
                    column if column.is_decimal() && self.select.sql.rounds_quotients() => {
                        unrounded_average(&operand(*sum), &operand(*count), column.decimals)
                    }
                    _ => text!("(", operand(*sum), " / ", operand(*count), ")"),
                },
            };
            text!("(", list(parts.formulas[formula].pieces.iter().map(piece), ""), ")")
        };
        let mut items = vec![b"n".to_vec()];
        for (index, formula) in parts.formulas.iter().enumerate() {
            let (value, is_shown) = (Value::Formula(index), self.grouping.outputs.contains(&Value::Formula(index)));
            let is_compared = self.grouping.order.iter().any(|(other, _)| *other == value)
                || is_shown && self.grouping.has_duplicates;
            let key = self
                .formula_kinds
                .get(index)
                .filter(|_| is_compared)
                .map(|kind| kind.key_sql(&sql(index), &formula.original));
            items.extend([if is_shown { sql(index) } else { b"NULL".to_vec() }, key.unwrap_or(Ok(b"NULL".to_vec()))?]);
        }
        let having = self.grouping.having.map_or(b"TRUE".to_vec(), sql);
        Ok(text!(
            "SELECT ",
            list(items, ", "),
            " FROM (",
            list(rows, " UNION ALL "),
            ") t WHERE ",
            having,
            format!(" ORDER BY n LIMIT {NO_LIMIT}")
        ))
    }

    /// The index of a value's first cell in a record.
    fn first_cell(&self, value: Value) -> usize {
        CELLS_PER_SLOT
            * match value {
                Value::Slot(slot) => slot,
                Value::Formula(formula) => self.layouts.len() + formula,
            }
    }

    fn key(&self, record: &[u8], values: impl Iterator<Item = (Value, bool)>) -> Vec<u8> {
        let mut key = Vec::new();
        for (value, is_descending) in values {
            let kind = match value {
                Value::Slot(slot) => Some(&self.layouts[slot].kind),
                Value::Formula(formula) => self.formula_kinds.get(formula),
            };
            let cell = |part: usize| cells(record).nth(self.first_cell(value) + part).flatten();
            match kind {
                Some(kind) => kind.encode(cell(1), is_descending, &mut key),
                None => put_cell(&mut key, cell(0)),
            }
        }
        key
    }

    async fn arrange(&mut self, session: &mut Session, record: Vec<u8>) -> Result<()> {
        let grouping = self.grouping;
        if grouping.has_duplicates
            && !self.seen.is_new(self.key(&record, grouping.outputs.iter().map(|value| (*value, false))))?
        {
            return Ok(());
        }
        if grouping.order.is_empty() {
            return self.send(session, &record).await;
        }
        self.sorter.push(self.key(&record, grouping.order.iter().copied()), record)
    }

    async fn send(&mut self, session: &mut Session, record: &[u8]) -> Result<()> {
        let (cells, mut row): (Vec<_>, _) = (cells(record).collect(), Vec::new());
        for (value, column) in self.grouping.outputs.iter().zip(&self.columns) {
            let (at, is_binary) = (self.first_cell(*value), session.client.is_binary);
            row.push(match value {
                Value::Slot(_) => cells[at + usize::from(is_binary && column.is_floating())].map(Into::into),
                Value::Formula(_) => shown(cells[at], column, is_binary)?,
            });
        }
        self.page.offer(&mut session.client, row.iter().map(Option::as_deref)).await
    }
}

/// The client's query has been checked, so this comes of the literals: their collations are explicit, unlike a column's.
fn own_clash(failure: Failure) -> Failure {
    match failure.code().is_some_and(|code| COLLATIONS_CLASH.contains(&code)) {
        true => refuse("it combines merged text of different collations", "give each column the same COLLATE"),
        false => failure,
    }
}

/// A formula's value with as many decimals as the client's column has. Literals cannot always say that.
fn shown<'a>(cell: Cell<'a>, column: &Column, is_binary: bool) -> Result<Option<std::borrow::Cow<'a, [u8]>>> {
    let Some(text) = cell else { return Ok(None) };
    Ok(Some(match column.fixed_decimals() {
        Some(decimals) if column.is_floating() && !is_binary => {
            format!("{:.*}", decimals.into(), parse_floating(text)).into_bytes().into()
        }
        _ if column.kind == ColumnType::MYSQL_TYPE_FLOAT && !is_binary => {
            return Err(refuse(
                "a FLOAT that is computed from several shards would show other digits",
                "add `+ 0e0` to it",
            ));
        }
        _ if column.is_decimal() && Decimal::parse(text).scale() > column.decimals.into() => {
            Decimal::parse(text).rounded(column.decimals.into()).text().into()
        }
        _ => text.into(),
    }))
}
