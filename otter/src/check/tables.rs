//! Which tables a hop compares, and by which columns.

use std::collections::BTreeMap;

use cdc_change::{Column, TableName};
use cdc_config::{Config, Hop};
use cdc_mysql::{Connection, list_tables};
use cdc_program::{Fault, Result};

use super::Pairing;
use crate::{
    sync::exclusion,
    verify::{Comparison, Definition, Pair, namesakes},
};

/// A table on the target, and the source's tables that go into it.
pub type Names = (TableName, Vec<TableName>);

pub async fn list(source: &mut Connection, config: &Config, hop: &Hop) -> Result<Vec<Names>> {
    let capture = &config.server(&hop.from)?.capture;
    let mut targets = BTreeMap::<_, Vec<_>>::new();
    for name in list_tables(source, |name| hop.tables.covers(name) && capture.covers(name)).await? {
        targets.entry(hop.rename.table(&name)).or_default().push(name);
    }
    Ok(targets.into_iter().collect())
}

pub struct Subject {
    pub sources: Vec<Definition>,
    pub target: Definition,
    pub comparison: Comparison,
    /// The first source's columns that are compared.
    pub columns: Vec<Column>,
}

impl Subject {
    /// `None` if there are no rows to compare.
    pub async fn read(
        pair: &mut Pair,
        config: &Config,
        Pairing { hop, filter, .. }: &Pairing,
        (name, sources): &Names,
    ) -> Result<Option<Self>> {
        let Some(target) = Definition::read(pair.target(), name).await? else {
            let fix = format!("copy it again with `otter recopy {} --tables {}`", hop.sync, sources[0]);
            return Err(Fault::stop(format!("`{}` has no such table", hop.to), fix));
        };
        let (mut definitions, mut whole) = (Vec::new(), None::<(Comparison, Vec<Column>)>);
        for name in sources {
            let Some(source) = Definition::read(&mut pair.source, name).await? else { continue };
            // A sequence's row holds the values that a server has set aside, and not those given out.
            if source.table.sequence {
                continue;
            }
            let (schema, is_excluded) = (source.table.schema(name), exclusion(config, hop, name));
            let condition = match filter.as_ref().map(|filter| filter(&schema)) {
                Some(None) => continue,
                condition => condition.flatten(),
            };
            let there = |column: &Column| target.table.column(&column.name).map(|index| &target.table.columns[index]);
            let is_written =
                |column: &Column| !is_excluded(&column.name) && there(column).is_none_or(|there| !there.generated);
            let others = schema
                .columns
                .iter()
                .enumerate()
                .filter(|(index, column)| !schema.key.contains(index) && is_written(column));
            let columns: Vec<_> = schema.key_columns().chain(others.map(|(_, column)| column)).cloned().collect();
            let Some(pairs) = namesakes(columns.iter(), &target) else {
                let lacking = columns.iter().find(|column| there(column).is_none()).map(|column| &column.name[..]);
                let error = format!("`{}` has no column `{}`", hop.to, lacking.unwrap_or_default());
                return Err(Fault::stop(error, "add it there, and check again with --repair"));
            };
            let mut comparison = Comparison::new([&source, &target], &pairs, schema.key.len());
            (comparison.sources[0].filter, comparison.target.filter) = (condition.clone(), condition);
            match &mut whole {
                Some((whole, _)) => whole.merge(comparison)?,
                None => whole = Some((comparison, columns)),
            }
            definitions.push(source);
        }
        Ok(whole.map(|(comparison, columns)| Self { sources: definitions, target, comparison, columns }))
    }
}
