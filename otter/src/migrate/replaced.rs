//! Keeps the new table's rows that an audit replaces after it has called the job safe.
//!
//! From then on an application may leave the old table too early. Its write to the new table alone looks just like a
//! missed one, and the old table's version wins, so the other must not be lost.

use cdc_change::TableName;
use cdc_mysql::{quote, quote_table};

use super::{plan::Plan, state::working_name};
use crate::verify::{Key, Scope};

pub fn name(new: &TableName) -> TableName {
    working_name(new, "replaced")
}

pub fn create(Plan { new, .. }: &Plan) -> String {
    let columns: Vec<_> = (0..new.table.columns.len()).map(|column| new.declaration(column)).collect();
    format!(
        "CREATE TABLE IF NOT EXISTS {} (`otter id` BIGINT AUTO_INCREMENT PRIMARY KEY, `otter time` DATETIME, {}) \
         ENGINE = InnoDB CHARSET = utf8mb4",
        quote_table(&name(&new.name)),
        columns.join(", ")
    )
}

pub fn keep(plan: &Plan, keys: &[Key]) -> String {
    let columns = plan.new.table.columns.iter().map(|column| quote(&column.name)).collect::<Vec<_>>().join(", ");
    format!(
        "INSERT INTO {} (`otter time`, {columns}) {} FOR UPDATE",
        quote_table(&name(&plan.new.name)),
        plan.target().select(&format!("UTC_TIMESTAMP(), {columns}"), Scope::keys(keys))
    )
}
