//! The names of a table's columns in its files.
//!
//! Readers join files by name, and fail where one name has types that have no common one. So a name keeps its family of
//! types for good, and a column that moves to another family gets a new name. The list is kept beside the files.

use cdc_change::TableSchema;
use cdc_program::Result;
use serde::{Deserialize, Serialize};

use super::{column, file::OWN_FIELDS, store::Store};

#[derive(Default, Serialize, Deserialize)]
struct Names {
    fields: Vec<Field>,
}

#[derive(Serialize, Deserialize)]
struct Field {
    name: String,
    /// In lower case.
    column: String,
    family: String,
}

pub async fn name(store: &Store, folder: &str, schema: &TableSchema) -> Result<Vec<String>> {
    let file = format!("{folder}/_fields.json");
    let mut known: Names = store.read(&file).await?.unwrap_or_default();
    let (count, mut names) = (known.fields.len(), Vec::new());
    for column in &schema.columns {
        let (lower, family) = (column.name.to_lowercase(), column::family(&column.kind));
        if let Some(field) = known.fields.iter().find(|field| field.column == lower && field.family == family) {
            names.push(field.name.clone());
            continue;
        }
        let is_free = |name: &String| {
            let lower = name.to_lowercase();
            !OWN_FIELDS.contains(&&*lower) && known.fields.iter().all(|field| field.name.to_lowercase() != lower)
        };
        let mut candidates = [column.name.clone()].into_iter().chain((2..).map(|n| format!("{}__{n}", column.name)));
        let name = candidates.find(is_free).expect("they have no end");
        names.push(name.clone());
        known.fields.push(Field { name, column: lower, family });
    }
    if known.fields.len() > count {
        store.write(&file, &known).await?;
    }
    Ok(names)
}
