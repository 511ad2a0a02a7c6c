//! Whether an ALTER TABLE changes rows, which no row event would show.

use crate::{
    Ddl,
    syntax::{Body, ColumnDefinition, Edit, Part},
};

impl Ddl {
    /// False only if each row surely has the values that it had, under the same names, and NULL in any new column.
    pub fn may_change_values(&self) -> bool {
        let Ok(Body::Table(changes)) = self.body.as_deref() else { return true };
        let is_new_and_null = |column: &ColumnDefinition| {
            column.replaces.is_none() && column.nullable && !column.has_default && column.generated.is_none()
        };
        self.discards_rows
            || !changes.columns.iter().all(is_new_and_null)
            || changes.drops.iter().any(|removal| removal.part == Part::Column)
            || changes.column_edits.iter().any(|edit| matches!(edit.edit, Edit::Rename(_)))
            || changes.convert_to.is_some()
            || changes.engine.as_ref().is_some_and(|engine| engine != "innodb")
    }

    pub fn may_drop_foreign_key(&self) -> bool {
        let Ok(Body::Table(changes)) = self.body.as_deref() else { return true };
        changes.drops.iter().any(|removal| matches!(removal.part, Part::ForeignKey | Part::Constraint))
    }
}
