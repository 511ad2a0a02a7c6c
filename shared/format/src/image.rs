//! A row as a JSON object. In every format, a column that the source did not log has no member.

use cdc_change::{Cell, Column, Damage, Row, RowChange};

use crate::text;

pub struct Field {
    /// `"name":`
    label: Vec<u8>,
    pub column: Column,
}

pub fn fields(columns: Vec<Column>) -> Vec<Field> {
    let field = |column: Column| {
        let mut label = Vec::new();
        text::string(&mut label, &column.name);
        label.push(b':');
        Field { label, column }
    };
    columns.into_iter().map(field).collect()
}

/// How a format writes a value that is not NULL.
pub trait WriteValue: Fn(&mut Vec<u8>, &Column, &[u8]) -> Result<(), Damage> + Copy {}

impl<F: Fn(&mut Vec<u8>, &Column, &[u8]) -> Result<(), Damage> + Copy> WriteValue for F {}

/// `write` gets `None` for NULL.
#[inline]
pub fn members<'a>(
    out: &mut Vec<u8>,
    cells: impl Iterator<Item = (&'a Field, Cell<'a>)>,
    write: impl Fn(&mut Vec<u8>, &Column, Option<&[u8]>) -> Result<(), Damage>,
) -> Result<(), Damage> {
    out.push(b'{');
    for (field, cell) in cells {
        let value = match cell {
            Cell::Absent => continue,
            Cell::Null => None,
            Cell::Value(bytes) => Some(bytes),
        };
        out.extend_from_slice(&field.label);
        write(out, &field.column, value)?;
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
    Ok(())
}

#[inline]
pub fn object<'a>(
    out: &mut Vec<u8>,
    cells: impl Iterator<Item = (&'a Field, Cell<'a>)>,
    write: impl WriteValue,
) -> Result<(), Damage> {
    members(out, cells, |out, column, value| match value {
        Some(bytes) => write(out, column, bytes),
        None => {
            out.extend_from_slice(b"null");
            Ok(())
        }
    })
}

#[inline]
pub fn object_or_null<'a>(
    out: &mut Vec<u8>,
    fields: &'a [Field],
    cells: Option<impl Iterator<Item = Cell<'a>>>,
    write: impl WriteValue,
) -> Result<(), Damage> {
    let Some(cells) = cells else {
        out.extend_from_slice(b"null");
        return Ok(());
    };
    object(out, fields.iter().zip(cells), write)
}

/// The row after the change; for a delete, before it.
///
/// What an update logs only in the row before, it did not change. Under MINIMAL that is the key.
#[inline]
pub fn latest(change: RowChange<'_>) -> impl Iterator<Item = Cell<'_>> {
    let (row, mut older) = match change {
        RowChange::Insert { after: row } | RowChange::Delete { before: row } => (row, None),
        RowChange::Update { before, after } => (after, Some(before.cells())),
    };
    row.cells().map(move |cell| match (cell, older.as_mut().and_then(Iterator::next)) {
        (Cell::Absent, Some(old)) => old,
        _ => cell,
    })
}

/// The row before an update, with the columns that kept their value made absent.
#[inline]
pub fn replaced<'a>(before: Row<'a>, after: Row<'a>) -> impl Iterator<Item = Cell<'a>> {
    before
        .cells()
        .zip(after.cells())
        .map(|(old, new)| if new == Cell::Absent || new == old { Cell::Absent } else { old })
}
