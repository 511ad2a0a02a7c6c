//! The statements that change one table's rows.

mod updates;

use cdc_change::{Cell, Charset, ColumnKind, Damage, Row, RowChange};
use cdc_mysql::{Connection, write_literal, write_string};

use super::{Expect, Statement};
use crate::target::{TargetColumn, TargetTable};

/// Past these a statement gains nothing, and its parse tree outgrows the processor's cache.
const STATEMENT_BYTES: usize = 48 << 10;
/// From 1,000 on, MariaDB turns a list into a join.
const DELETE_KEYS_MAX: usize = 900;
/// In a row that does not fit in a packet, values from this size on are sent ahead in variables.
const LARGE_VALUE_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Insertion {
    New,
    /// The row may be there, in any version.
    Upsert,
    /// The row may be there, but only as it is.
    IfMissing,
}

/// How a statement finds the one row that it is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Match {
    Key,
    EveryColumn,
}

pub struct Sql<'a> {
    table: &'a TargetTable,
    out: &'a mut Vec<Statement>,
    text: Vec<u8>,
    /// The statement holds ENUM's error value, or a default that a column may lack, which strict mode refuses.
    is_lax: bool,
    is_giant: bool,
    is_printed: bool,
    only_reads: bool,
    /// An UPDATE leaves out the columns that keep their values.
    is_sparing: bool,
    variables: usize,
    /// Inserted rows take the place of those that they clash with.
    pub displaces: bool,
    values_end: Option<usize>,
}

/// Texts that together reach the rows with these keys, each `head WHERE … tail`.
pub fn by_keys(table: &TargetTable, head: &str, rows: &[Row<'_>], tail: &str) -> Result<Vec<Vec<u8>>, Damage> {
    let mut statements = Vec::new();
    Sql { only_reads: true, ..Sql::new(table, &mut statements) }.by_keys(head, rows, tail)?;
    Ok(statements.into_iter().map(|statement| statement.sql).collect())
}

/// SQL that makes a change again whatever has become of its rows, in plain text for a person to read and run. Columns
/// that the change does not know keep their values.
pub fn restoring_sql(table: &TargetTable, change: RowChange<'_>) -> Result<String, Damage> {
    let mut statements = Vec::new();
    let mut sql = Sql { is_printed: true, ..Sql::new(table, &mut statements) };
    if let Some(after) = change.after() {
        sql.delete(change.alters(&table.source.key).then_some(after).as_slice())?;
        sql.change(
            RowChange::Update { before: change.before().unwrap_or(after), after },
            Match::Key,
            Expect::Anything,
        )?;
        sql.insert(&[after], Insertion::Upsert)?;
    } else {
        sql.delete(change.before().as_slice())?;
    }
    Ok(statements.iter().map(|statement| format!("{};\n", String::from_utf8_lossy(&statement.sql))).collect())
}

impl<'a> Sql<'a> {
    pub fn new(table: &'a TargetTable, out: &'a mut Vec<Statement>) -> Self {
        Self {
            table,
            out,
            text: Vec::new(),
            is_lax: false,
            is_giant: false,
            is_printed: false,
            only_reads: false,
            is_sparing: false,
            variables: 0,
            displaces: false,
            values_end: None,
        }
    }

    pub fn insert(&mut self, rows: &[Row<'_>], insertion: Insertion) -> Result<(), Damage> {
        let (table, all) = (self.table, rows);
        let mut rows = all.iter().peekable();
        while rows.peek().is_some() {
            self.push(&table.insert);
            let mut count = 0;
            while let Some(row) =
                rows.next_if(|row| count == 0 || self.text.len() + 2 * row.size_bytes() < STATEMENT_BYTES)
            {
                self.weigh(row.size_bytes());
                self.text.push(b'(');
                for (column, cell) in table.columns.iter().zip(row.cells()).filter(|(column, _)| column.is_written) {
                    self.stored_value(column, cell)?;
                    self.text.push(b',');
                }
                self.end_list();
                self.push(&table.fillers);
                self.push("),");
                count += 1;
            }
            self.end_list();
            self.values_end = self.displaces.then_some(self.text.len());
            if insertion != Insertion::New {
                self.push(table.upsert.as_deref().unwrap_or_default());
            }
            self.finish(if insertion == Insertion::IfMissing { Expect::NoOverwrite(count) } else { Expect::Anything });
        }
        all.iter().try_for_each(|row| self.verify(*row))
    }

    /// Finds the row by an update that changes nothing, if its generated columns are as at the source.
    #[inline]
    fn verify(&mut self, row: Row<'_>) -> Result<(), Damage> {
        let table = self.table;
        if table.zoned_columns.is_empty() || table.source.key.iter().any(|&column| row.cell(column) == Cell::Absent) {
            return Ok(());
        }
        let Some(TargetColumn { quoted, .. }) = table.columns.iter().find(|column| column.is_written) else {
            return Ok(());
        };
        self.push(&format!("UPDATE {} SET {quoted}={quoted} WHERE ", table.quoted));
        self.condition(row, if table.source.key.is_empty() { Match::EveryColumn } else { Match::Key })?;
        for &column in table.zoned_columns.iter().filter(|&&column| row.cell(column) != Cell::Absent) {
            self.push(" AND ");
            self.equality(&table.columns[column], row.cell(column), false)?;
        }
        self.finish(Expect::SameComputed);
        Ok(())
    }

    pub fn delete(&mut self, rows: &[Row<'_>]) -> Result<(), Damage> {
        self.by_keys(&format!("DELETE FROM {}", self.table.quoted), rows, "")
    }

    fn by_keys(&mut self, head: &str, rows: &[Row<'_>], tail: &str) -> Result<(), Damage> {
        let table = self.table;
        let mut rows = rows.iter().peekable();
        while rows.peek().is_some() {
            self.push(head);
            self.push(" WHERE ");
            if let [column] = table.source.key[..] {
                self.push(&format!("{} IN (", table.columns[column].quoted));
            }
            for row in rows.by_ref().take(DELETE_KEYS_MAX) {
                if let [column] = table.source.key[..] {
                    self.value(&table.columns[column].kind, row.cell(column))?;
                    self.push(",");
                } else {
                    self.condition(*row, Match::Key)?;
                    self.push(" OR ");
                }
                if self.text.len() >= STATEMENT_BYTES {
                    break;
                }
            }
            let is_list = self.text.pop_if(|last| *last == b',').is_some();
            self.push(if is_list { ")" } else { "FALSE" });
            self.push(tail);
            self.finish(Expect::Anything);
        }
        Ok(())
    }

    /// One change, as the source made it.
    pub fn change(&mut self, change: RowChange<'_>, found_by: Match, expect: Expect) -> Result<(), Damage> {
        let table = self.table;
        self.weigh([change.before(), change.after()].into_iter().flatten().map(Row::size_bytes).sum());
        let before = match change {
            RowChange::Insert { after } => return self.insert(&[after], Insertion::New),
            RowChange::Delete { before } => {
                self.push(&format!("DELETE FROM {}", table.quoted));
                before
            }
            RowChange::Update { before, after } => {
                let assigned = self.assigned(before, after);
                if assigned.is_empty() {
                    return Ok(());
                }
                self.push(&format!("UPDATE {} SET ", table.quoted));
                for (column, cell) in assigned.into_iter().map(|(at, cell)| (&table.columns[at], cell)) {
                    self.push(&column.quoted);
                    self.push("=");
                    match cell {
                        Cell::Value(edits) if column.kind.is_edit(cell) => {
                            cdc_mysql::write_edited(&mut self.text, &column.quoted, edits)?
                        }
                        _ => self.stored_value(column, cell)?,
                    }
                    self.push(",");
                }
                self.end_list();
                before
            }
        };
        self.push(" WHERE ");
        self.condition(before, found_by)?;
        self.push(" LIMIT 1");
        self.finish(expect);
        change.after().filter(|_| expect == Expect::ItsRow).map_or(Ok(()), |after| self.verify(after))
    }

    /// The columns that an UPDATE sets, with their values.
    fn assigned<'r>(&self, before: Row<'r>, after: Row<'r>) -> Vec<(usize, Cell<'r>)> {
        let is_set = |at: usize, cell: Cell, old: Cell| {
            let TargetColumn { kind, is_written, .. } = &self.table.columns[at];
            // A time that is left out may be set by the target's ON UPDATE.
            let is_time = matches!(kind, ColumnKind::DateTime { .. } | ColumnKind::Timestamp { .. });
            *is_written && cell != Cell::Absent && (!self.is_sparing || is_time || cell != old)
        };
        let cells = (0..self.table.columns.len()).zip(after.cells()).zip(before.cells());
        cells.filter_map(|((at, cell), old)| is_set(at, cell, old).then_some((at, cell))).collect()
    }

    fn condition(&mut self, row: Row<'_>, found_by: Match) -> Result<(), Damage> {
        let (table, start) = (self.table, self.text.len());
        for (index, (column, cell)) in table.columns.iter().zip(row.cells()).enumerate() {
            let is_key = table.source.key.contains(&index);
            if cell == Cell::Absent && is_key {
                return Err(Damage::Malformed("row: it lacks its key"));
            }
            if cell != Cell::Absent && (is_key || (found_by == Match::EveryColumn && column.is_written)) {
                self.push(if self.text.len() > start { " AND " } else { "" });
                self.equality(column, cell, is_key)?;
            }
        }
        self.push(if self.text.len() > start { "" } else { "TRUE" });
        Ok(())
    }

    /// Outside a key, `=` is not enough: it takes `a` for `A `, and 1 for 1.0.
    fn equality(
        &mut self,
        TargetColumn { quoted, kind, .. }: &TargetColumn,
        cell: Cell<'_>,
        is_key: bool,
    ) -> Result<(), Damage> {
        let (before, after) = match kind {
            _ if cell == Cell::Null => (format!("{quoted} IS "), ""),
            _ if is_key => (format!("{quoted}="), ""),
            ColumnKind::Text { charset } => {
                // The plain comparison lets the server use an index.
                self.equality(
                    &TargetColumn { quoted: quoted.clone(), kind: kind.clone(), is_written: true },
                    cell,
                    true,
                )?;
                (format!(" AND CAST(CONVERT({quoted} USING {}) AS BINARY)=CAST(", charset.name()), " AS BINARY)")
            }
            ColumnKind::Json => {
                (format!("CAST(JSON_EXTRACT({quoted},'$') AS BINARY)=CAST(JSON_EXTRACT("), ",'$') AS BINARY)")
            }
            ColumnKind::Geometry | ColumnKind::Vector => (format!("HEX({quoted})=HEX("), ")"),
            ColumnKind::Set { .. } | ColumnKind::Bit { .. } => (format!("CAST({quoted} AS UNSIGNED)="), ""),
            _ => (format!("{quoted}="), ""),
        };
        self.push(&before);
        self.value(kind, cell)?;
        self.push(after);
        Ok(())
    }

    /// Escaping can double a value, and a condition can hold it twice.
    #[inline]
    fn weigh(&mut self, row_bytes: usize) {
        self.is_giant = !self.is_printed && 4 * row_bytes + 2 * STATEMENT_BYTES > self.table.packet_bytes_max;
    }

    #[inline]
    fn stored_value(&mut self, column: &TargetColumn, cell: Cell<'_>) -> Result<(), Damage> {
        self.is_lax |= matches!((&column.kind, cell), (ColumnKind::Enum { .. }, Cell::Value([])) | (_, Cell::Absent));
        // MySQL 8 warns of each literal that is marked as utf8mb3, which takes a third of its time on a wide row.
        let is_unicode = matches!(column.kind, ColumnKind::Text { charset: Charset::Utf8mb3 })
            && matches!(cell, Cell::Value(bytes) if str::from_utf8(bytes).is_ok());
        self.value(if is_unicode { &ColumnKind::Text { charset: Charset::Utf8mb4 } } else { &column.kind }, cell)
    }

    #[inline]
    fn value(&mut self, kind: &ColumnKind, cell: Cell<'_>) -> Result<(), Damage> {
        match cell {
            Cell::Value(bytes) if self.is_giant && bytes.len() >= LARGE_VALUE_BYTES => self.send_ahead(kind, bytes),
            Cell::Value(bytes) if self.is_printed => self.print(kind, bytes),
            _ => write_literal(&mut self.text, kind, cell),
        }
    }

    /// Bytes that a terminal or a client would spoil are written in hex.
    fn print(&mut self, kind: &ColumnKind, bytes: &[u8]) -> Result<(), Damage> {
        let is_plain = str::from_utf8(bytes).is_ok_and(|text| !text.contains(char::is_control));
        let charset = match kind {
            ColumnKind::Text { charset } if !is_plain => *charset,
            ColumnKind::Binary { .. } | ColumnKind::Geometry | ColumnKind::Vector => Charset::Binary,
            _ => return write_literal(&mut self.text, kind, Cell::Value(bytes)),
        };
        self.push(&format!("_{} x'{}'", charset.name(), cdc_change::hex(bytes)));
        Ok(())
    }

    fn send_ahead(&mut self, kind: &ColumnKind, bytes: &[u8]) -> Result<(), Damage> {
        let document = (*kind == ColumnKind::Json).then(|| cdc_change::JsonDocument::read(bytes)).transpose()?;
        let variable = format!("@otter_{}", self.variables);
        self.variables += 1;
        let pieces = document.as_ref().map_or(bytes, |document| document.text).chunks(self.table.packet_bytes_max / 3);
        for (index, piece) in pieces.enumerate() {
            let mut sql =
                format!("SET {variable} = CONCAT({}, _binary", if index == 0 { "''" } else { &variable }).into_bytes();
            write_string(&mut sql, piece);
            sql.push(b')');
            self.out.push(sql.into());
        }
        // A value past the server's limit becomes NULL with only a warning, so it is made an error.
        self.out.push(
            format!("SET sql_warnings = IF({variable} IS NULL, 'a value is larger than max_allowed_packet', 'OFF')")
                .into(),
        );
        let as_text = |charset: Charset| format!("CONVERT({variable} USING {})", charset.name());
        match (kind, document) {
            (_, Some(document)) => {
                return cdc_mysql::write_json(
                    &mut self.text,
                    |sql| sql.extend(as_text(Charset::Utf8mb4).bytes()),
                    &document.typed,
                );
            }
            (ColumnKind::Text { charset }, _) => self.push(&as_text(*charset)),
            _ => self.push(&variable),
        }
        Ok(())
    }

    #[inline]
    fn push(&mut self, text: &str) {
        self.text.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn end_list(&mut self) {
        self.text.pop_if(|last| *last == b',');
    }

    fn finish(&mut self, expect: Expect) {
        let is_lax = (std::mem::take(&mut self.is_lax) || self.table.needs_lax_mode)
            && self.table.is_identical
            && !self.only_reads;
        self.out.extend(is_lax.then(|| "SET sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO'".into()));
        self.out.push(Statement {
            sql: std::mem::take(&mut self.text),
            expect,
            may_cut_text: self.table.may_cut_text,
            displaces: self.values_end.take(),
            change: None,
        });
        self.out.extend(is_lax.then(|| Connection::settings().into()));
        self.out.extend(
            (0..std::mem::take(&mut self.variables)).map(|number| format!("SET @otter_{number} = NULL").into()),
        );
    }
}
