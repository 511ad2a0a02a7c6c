//! Takes secondary indexes out of a CREATE TABLE, because building one after a bulk load is faster.

use std::ops::Range;

use crate::{
    Session, follow,
    syntax::KeyKind,
    table::{Role, printed_definition},
};

/// Splits SHOW CREATE TABLE's output into the statement without its plain indexes, and their definitions.
///
/// Adding those in order, with ALTER TABLE … ADD, gives a table that prints the same. Where that is not sure, the
/// statement comes back whole.
pub fn defer_indexes(create: &str, session: &Session) -> (String, Vec<String>) {
    split(create, session).unwrap_or_else(|| (create.to_owned(), Vec::new()))
}

fn split(create: &str, session: &Session) -> Option<(String, Vec<String>)> {
    let mut statement = String::new();
    let mut definitions = Vec::new();
    let mut copied_to = 0;
    for span in deferrable(create, session)? {
        statement.push_str(create.get(copied_to..span.start)?);
        copied_to = span.end;
        definitions.push(create.get(span)?.trim_start().strip_prefix(',')?.trim_start().to_owned());
    }
    statement.push_str(create.get(copied_to..)?);
    Some((statement, definitions))
}

fn deferrable(create: &str, session: &Session) -> Option<Vec<Range<usize>>> {
    let (name, changes) = printed_definition(create.as_bytes(), session).ok()?;
    let table = follow::printed(&name, &changes, session.server()).ok()?;
    let leads_a_kept_key = |name: &String| {
        table
            .indexes
            .iter()
            .any(|index| index.unique && index.columns.first().is_some_and(|n| n.as_ref() == Some(name)))
    };
    let mut counters = table.columns.iter().zip(&table.details).filter(|(_, detail)| detail.auto_increment);
    let is_safe = table.engine == "innodb"
        && table.foreign_keys.is_empty()
        // MariaDB refuses to alter such a table by default.
        && !table.system_versioned
        && table.indexes.iter().any(|index| index.primary)
        && table.indexes.iter().all(|index| index.role == Role::Declared && !index.hashed)
        // An index that is added goes last.
        && table.indexes.is_sorted_by_key(|index| !index.unique)
        && counters.all(|(column, _)| leads_a_kept_key(&column.name));
    is_safe.then(|| changes.keys.into_iter().filter(|key| key.kind == KeyKind::Plain).map(|key| key.span).collect())
}
