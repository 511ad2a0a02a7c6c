//! SHOW CREATE TABLE prints `?` for each character of four bytes in an ENUM's or a SET's labels. This asks the server
//! for the real ones.

use cdc_change::{ColumnKind, TableName};
use cdc_program::{Recovery, Result};

use crate::{Connection, quote, quote_table};

impl Connection {
    pub(crate) async fn mend_labels(&mut self, name: &TableName, mut create: Vec<u8>) -> Result<Vec<u8>> {
        let Some(table) = create.contains(&b'?').then(|| self.parse_table(name, &create).ok()).flatten() else {
            return Ok(create);
        };
        for (_, column) in table.columns.iter().enumerate().filter(|(index, _)| table.labels_may_be_spoilt(*index)) {
            let (ColumnKind::Enum { labels } | ColumnKind::Set { labels }) = &column.kind else { continue };
            let is_set = matches!(column.kind, ColumnKind::Set { .. });
            let numbers: Vec<u64> =
                (0..labels.len()).map(|index| if is_set { 1 << index } else { index as u64 + 1 }).collect();
            let mut mended = labels.clone();
            for (number, label) in self.spell_members(name, &quote(&column.name), &numbers, is_set).await? {
                numbers.binary_search(&number).into_iter().for_each(|index| mended[index] = label.clone());
            }
            let [printed, mended] = [labels, &mended].map(|labels| {
                format!("{} {}({})", quote(&column.name), if is_set { "set" } else { "enum" }, print_labels(labels))
            });
            if let Some(start) = memchr::memmem::find(&create, printed.as_bytes()) {
                create.splice(start..start + printed.len(), mended.into_bytes());
            }
        }
        Ok(create)
    }

    /// The labels of these numbers, or at least of those that some row holds.
    async fn spell_members(
        &mut self,
        name: &TableName,
        column: &str,
        numbers: &[u64],
        is_set: bool,
    ) -> Result<Vec<(u64, String)>> {
        let (table, spelt) =
            (quote_table(name), format!("CAST({column} AS UNSIGNED), CONVERT({column} USING utf8mb4)"));
        // Both ways put the numbers into a column of the same type. Neither writes to the binlog.
        let every_member = if self.server.mariadb {
            let (count, number) = (numbers.len(), if is_set { "1 << n" } else { "n + 1" });
            let sql = format!(
                "SET STATEMENT max_recursive_iterations = 70000 FOR WITH RECURSIVE members (n, {column}) AS \
                 (SELECT 0, t.{column} FROM (SELECT 1) one LEFT JOIN {table} t ON FALSE \
                 UNION ALL SELECT n + 1, {number} FROM members WHERE n < {count}) SELECT {spelt} FROM members WHERE n > 0"
            );
            self.rows(sql).await
        } else {
            let members = quote_table(&TableName::new(&name.database, "cdc members"));
            let values: Vec<_> = numbers.iter().map(|number| format!("({number})")).collect();
            let fill = format!(
                "DROP TEMPORARY TABLE IF EXISTS {members}; CREATE TEMPORARY TABLE {members} SELECT {column} FROM {table} LIMIT 0; \
                 INSERT INTO {members} ({column}) VALUES {}",
                values.join(",")
            );
            match self.execute(fill).await {
                Ok(_) => self.rows(format!("SELECT {spelt} FROM {members}")).await,
                Err(fault) => Err(fault),
            }
        };
        match every_member {
            Err(fault) if fault.recovery != Recovery::Retry => {
                self.rows(format!("SELECT DISTINCT {spelt} FROM {table} WHERE {column} IS NOT NULL")).await
            }
            members => members,
        }
    }
}

/// As the server prints them.
fn print_labels(labels: &[String]) -> String {
    let escapes = [("\\", "\\\\"), ("'", "''"), ("\0", "\\0"), ("\n", "\\n"), ("\r", "\\r")];
    let print = |label: &String| {
        format!("'{}'", escapes.iter().fold(label.clone(), |label, (plain, escaped)| label.replace(plain, escaped)))
    };
    labels.iter().map(print).collect::<Vec<_>>().join(",")
}
