//! The new table's columns and their order.

use std::collections::HashSet;

use cdc_change::{Charset, Column};

use super::{missing, strings};
use crate::{
    Result, Table,
    session::Server,
    syntax::{Changes, ColumnDefinition, ColumnEdit, DataType, Edit, Part, Place},
    table::{Detail, lower_case, same_name},
};

/// For each new column, the name by which the old table's keys find it, and its name now.
///
/// An added column answers to its own name, so one that is dropped and added in one statement keeps its keys.
#[derive(Default)]
pub struct Renames(Vec<Successor>);

struct Successor {
    old_name: String,
    new_name: String,
    added: bool,
}

impl Renames {
    pub fn new_name(&self, old_name: &str) -> Option<&str> {
        self.successor(old_name).map(|successor| successor.new_name.as_str())
    }

    pub fn leads_to_added_column(&self, old_name: &str) -> bool {
        self.successor(old_name).is_some_and(|successor| successor.added)
    }

    fn successor(&self, old_name: &str) -> Option<&Successor> {
        self.0.iter().find(|successor| same_name(&successor.old_name, old_name))
    }

    pub fn apply(&self, names: &mut [String]) {
        for name in names {
            if let Some(new_name) = self.new_name(name) {
                new_name.clone_into(name);
            }
        }
    }

    pub fn is_identity(&self) -> bool {
        self.0.iter().all(|successor| successor.old_name == successor.new_name)
    }
}

struct Slot {
    column: Column,
    detail: Detail,
    old_name: Option<String>,
    /// Its place among the statement's column definitions.
    definition: Option<usize>,
}

struct Layout {
    slots: Vec<Slot>,
    default_charset: Charset,
    convert_to: Option<Charset>,
    server: Server,
}

pub fn follow(
    old: &Table,
    changes: &Changes,
    convert_to: Option<Charset>,
    server: Server,
    table: &mut Table,
) -> Result<Renames> {
    let mut layout = Layout { slots: Vec::new(), default_charset: table.charset, convert_to, server };
    let unused_edits = layout.carry_over(old, changes)?;
    for (number, definition) in changes.columns.iter().enumerate() {
        layout.place(number, definition)?;
    }
    for edit in unused_edits {
        layout.edit_defined(edit)?;
    }

    let mut names = HashSet::new();
    let mut renames = Vec::new();
    for Slot { column, detail, old_name, .. } in layout.slots {
        if !names.insert(lower_case(&column.name)) {
            return Err(format!("it would have two columns named `{}`", column.name));
        }
        let (added, new_name) = (old_name.is_none(), column.name.clone());
        renames.push(Successor { old_name: old_name.unwrap_or_else(|| new_name.clone()), new_name, added });
        table.columns.push(column);
        table.details.push(detail);
    }
    if table.columns.is_empty() { Err("it would have no columns".to_owned()) } else { Ok(Renames(renames)) }
}

impl Layout {
    /// Takes the old columns that stay, each in its old place. Returns the edits that are for none of them.
    fn carry_over<'a>(&mut self, old: &Table, changes: &'a Changes) -> Result<Vec<&'a ColumnEdit>> {
        let mut edits: Vec<_> = changes.column_edits.iter().collect();
        for (column, detail) in old.columns.iter().zip(&old.details) {
            if changes.drops(Part::Column, &column.name) {
                continue;
            }
            let is_column = |name: &str| same_name(name, &column.name);
            let old_name = Some(column.name.clone());
            if let Some(number) = changes.columns.iter().position(|new| new.replaces.as_deref().is_some_and(is_column))
            {
                self.slots.push(Slot { old_name, ..self.define(number, &changes.columns[number])? });
                continue;
            }
            let mut slot = Slot { column: column.clone(), detail: detail.clone(), old_name, definition: None };
            if let Some(charset) = self.convert_to {
                strings::convert(&mut slot.column, &mut slot.detail, charset, self.server)?;
            }
            if let Some(at) = edits.iter().position(|edit| is_column(&edit.column)) {
                match &edits.remove(at).edit {
                    Edit::Rename(name) => name.clone_into(&mut slot.column.name),
                    Edit::HasDefault(has_default) => slot.detail.has_default = *has_default,
                }
            }
            self.slots.push(slot);
        }
        Ok(edits)
    }

    fn place(&mut self, number: usize, definition: &ColumnDefinition) -> Result<()> {
        let carried = self.slots.iter().position(|slot| slot.definition == Some(number));
        let slot = match (carried, &definition.replaces) {
            (Some(_), _) if definition.place.is_none() => return Ok(()),
            (Some(at), _) => self.slots.remove(at),
            (None, None) => self.define(number, definition)?,
            // MariaDB lets a statement modify a column that it adds.
            (None, Some(old_name)) => {
                let added = self.position(&definition.name).filter(|&at| self.slots[at].old_name.is_none());
                let added = added.filter(|_| self.server.mariadb).ok_or_else(|| missing("column", old_name))?;
                self.slots.remove(added);
                self.define(number, definition)?
            }
        };
        let at = match &definition.place {
            None => self.slots.len(),
            Some(Place::First) => 0,
            Some(Place::After(name)) => self.position(name).ok_or_else(|| missing("column", name))? + 1,
        };
        self.slots.insert(at, slot);
        Ok(())
    }

    /// Sets or drops the default of a column that the statement defines.
    fn edit_defined(&mut self, edit: &ColumnEdit) -> Result<()> {
        match (self.position(&edit.column), &edit.edit) {
            (Some(at), Edit::HasDefault(has_default)) => self.slots[at].detail.has_default = *has_default,
            _ => return Err(missing("column", &edit.column)),
        }
        Ok(())
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.slots.iter().position(|slot| same_name(&slot.column.name, name))
    }

    fn define(&self, number: usize, definition: &ColumnDefinition) -> Result<Slot> {
        // CONVERT TO overrules even a character set that the same statement gives a column.
        let charset = match definition.charset.unwrap_or(self.default_charset) {
            Charset::Binary => Charset::Binary,
            charset => self.convert_to.unwrap_or(charset),
        };
        let (kind, declared, shape) = match &definition.data_type {
            DataType::Fixed { kind, declared } => (kind.clone(), declared.clone(), None),
            DataType::String(shape) => strings::describe(*shape, charset, self.server),
            DataType::TextFor(length) => strings::describe(strings::text_for(*length, charset), charset, self.server),
            DataType::Members { set, labels } => strings::describe_members(*set, labels, charset, self.server)?,
        };
        let charset = (!matches!(definition.data_type, DataType::Fixed { .. })).then_some(charset);
        let &ColumnDefinition { nullable, has_default, auto_increment, generated, .. } = definition;
        Ok(Slot {
            column: Column { name: definition.name.clone(), kind, declared, nullable, generated: generated.is_some() },
            detail: Detail { has_default, auto_increment, generated, charset, shape },
            old_name: None,
            definition: Some(number),
        })
    }
}
