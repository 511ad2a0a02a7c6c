//! Which column each column's values come from, after an ALTER TABLE.

use crate::{
    Ddl, Table,
    syntax::{Body, Edit, Part},
    table::same_name,
};

impl Ddl {
    /// For each of `old`'s columns, its name after this ALTER TABLE, or `None` if its values are dropped. The error
    /// says why the statement could not be read.
    pub fn heirs(&self, old: &Table) -> Result<Vec<Option<String>>, String> {
        let Body::Table(changes) = self.body.as_deref()? else {
            return Err("it does not change one table's definition".to_owned());
        };
        let heir = |name: &str| {
            let mut replacements = changes.columns.iter();
            let replacement = replacements.find(|new| new.replaces.as_deref().is_some_and(|old| same_name(old, name)));
            let renamed = changes.column_edits.iter().find_map(|edit| match &edit.edit {
                Edit::Rename(new) if same_name(&edit.column, name) => Some(new.as_str()),
                _ => None,
            });
            let new = replacement.map(|new| new.name.as_str()).or(renamed).unwrap_or(name);
            (!changes.drops(Part::Column, name)).then(|| new.to_owned())
        };
        Ok(old.columns.iter().map(|column| heir(&column.name)).collect())
    }
}

impl Table {
    pub fn auto_increment_column(&self) -> Option<usize> {
        self.details.iter().position(|detail| detail.auto_increment)
    }
}
