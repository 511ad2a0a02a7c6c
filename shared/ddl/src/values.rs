//! Whether an ALTER TABLE changes rows, which no row event would show.

use crate::{
    Ddl,
    syntax::{Body, ColumnDefinition, Edit, KeyKind, Part},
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
            || changes.keys.iter().any(|key| key.kind == KeyKind::Primary)
            || changes.convert_to.is_some()
            || changes.engine.as_ref().is_some_and(|engine| engine != "innodb")
    }

    pub fn may_drop_foreign_key(&self) -> bool {
        let Ok(Body::Table(changes)) = self.body.as_deref() else { return true };
        changes.drops.iter().any(|removal| matches!(removal.part, Part::ForeignKey | Part::Constraint))
    }
}

#[cfg(test)]
mod tests {
    use cdc_change::Charset;

    use crate::{Session, Statement};

    fn changes_values(clauses: &str) -> bool {
        let session = Session {
            database: "d",
            sql_mode: 0,
            charset: Charset::Utf8mb4,
            server_charset: Charset::Utf8mb4,
            mariadb: false,
            server_version: 80402,
            lower_case_names: false,
            explicit_defaults_for_timestamp: true,
        };
        let Statement::Ddl(ddl) = crate::parse(format!("ALTER TABLE t {clauses}").as_bytes(), &session) else {
            panic!("{clauses}")
        };
        ddl.may_change_values()
    }

    #[test]
    fn only_clauses_that_leave_every_value_alone_pass() {
        let harmless =
            "ADD a INT; ADD a INT DEFAULT NULL; ADD KEY (a); DROP KEY a; ALTER a SET DEFAULT 1; ENGINE = InnoDB";
        let changing = "ADD a INT DEFAULT 1; ADD a INT NOT NULL; ADD a INT AS (b); ADD a SERIAL; DROP a; MODIFY a INT; \
                        RENAME COLUMN a TO b; ADD PRIMARY KEY (a); CONVERT TO CHARSET ascii; TRUNCATE PARTITION p; \
                        ENGINE = BLACKHOLE; SOMETHING NEW";
        harmless.split(';').for_each(|clauses| assert!(!changes_values(clauses), "{clauses}"));
        changing.split(';').for_each(|clauses| assert!(changes_values(clauses), "{clauses}"));
    }
}
