//! How one source table's rows go into its table on the target, worked out once for each definition.

use std::collections::BTreeSet;

use cdc_change::{Cell, Charset, Column, ColumnKind, Row, TableName, TableSchema};
use cdc_ddl::{ForeignKey, Index, Table};
use cdc_mysql::{Server, quote, quote_table};
use cdc_program::{Fault, Result};

use super::Cascades;

/// The largest integer, and a plus.
pub const CLASH_GUARD: &str = "18446744073709551615 + ";

/// What a sync asks for one table.
pub struct Mapping<'a> {
    pub name: TableName,
    pub is_excluded: &'a (dyn Fn(&str) -> bool + Sync),
    /// Other source tables go into it too.
    pub is_shared: bool,
}

pub struct TargetColumn {
    pub quoted: String,
    pub kind: ColumnKind,
    pub is_written: bool,
}

/// A foreign key of the target's table.
pub struct Reference {
    pub parent: TableName,
    /// Those of its columns that are integers of the source, each with its name in the parent.
    pub integers: Vec<(usize, String)>,
    pub sets_null: bool,
}

pub struct TargetTable {
    pub source: TableSchema,
    pub name: TableName,
    pub quoted: String,
    /// One for each of the source's.
    pub columns: Vec<TargetColumn>,
    /// `INSERT INTO t (…) VALUES `
    pub insert: String,
    /// Ends each inserted row: values for the excluded columns that need one.
    pub fillers: String,
    /// `None` if no unique key of the target is the source's key.
    pub upsert: Option<String>,
    /// The source's columns in the target's other unique keys.
    pub unique_columns: Vec<usize>,
    /// Deleting a row and inserting it anew would lose these.
    pub has_own_columns: bool,
    pub cascades_on_delete: bool,
    pub references: Vec<Reference>,
    /// The tables whose rows a cascade from this one can change.
    pub descendants: BTreeSet<TableName>,
    /// The columns whose change cascades.
    pub cascading_columns: Vec<usize>,
    /// Every column has the source's very type, so no value can be cut.
    pub is_identical: bool,
    /// Strict mode may refuse rows that the source holds: the largest FLOAT(M,D), or a generated value with a warning.
    pub needs_lax_mode: bool,
    /// A text column has another length or character set than the source's.
    pub may_cut_text: bool,
    /// Stored generated columns whose value depends on a time zone, which the binlog does not give.
    pub zoned_columns: Vec<usize>,
    pub is_shared: bool,
    pub packet_bytes_max: usize,
    /// An UPDATE that scans it waits for rows that it does not change.
    pub locks_what_it_scans: bool,
}

impl TargetTable {
    pub fn new(
        source: TableSchema,
        mapping: Mapping<'_>,
        (target, create): (&Table, &[u8]),
        cascades: &Cascades,
        server: &Server,
    ) -> Result<Self> {
        let Mapping { name, is_excluded, is_shared } = mapping;
        let may_cut_text = source.columns.iter().any(|column| {
            let there = target.column(&column.name).map(|index| &target.columns[index]);
            there.is_some_and(|there| {
                matches!(there.kind, ColumnKind::Text { .. })
                    && (&there.declared, &there.kind) != (&column.declared, &column.kind)
            })
        });
        let (mut columns, mut is_identical) = (Vec::new(), true);
        for (index, column) in source.columns.iter().enumerate() {
            let there = if is_excluded(&column.name) { None } else { Some(counterpart(column, &name, target)?) };
            if there.is_none() && source.key.contains(&index) {
                return Err(Fault::stop(
                    format!("`{}` is excluded, and is in the key of {name}", column.name),
                    "take it out of `exclude_columns`",
                ));
            }
            is_identical &= there.is_none_or(|there| {
                (&there.declared, &there.kind, there.nullable) == (&column.declared, &column.kind, column.nullable)
            });
            let is_written = there.is_some_and(|there| !there.generated);
            let kind = if may_cut_text { undeprecated(&column.kind) } else { column.kind.clone() };
            columns.push(TargetColumn { quoted: quote(&column.name), kind, is_written });
        }

        let in_source = |name: &str| source.column(name).filter(|_| !is_excluded(name));
        let own = || {
            target
                .columns
                .iter()
                .enumerate()
                .filter(|(_, column)| !column.generated && in_source(&column.name).is_none())
        };
        let needy: Vec<_> =
            own().filter(|(index, column)| is_excluded(&column.name) && !target.has_default(*index)).collect();
        let written = || columns.iter().filter(|column| column.is_written).map(|column| column.quoted.clone());
        let names: Vec<_> = written().chain(needy.iter().map(|(_, column)| quote(&column.name))).collect();

        // `None` if a part is an expression or the target's own column, which any change may alter.
        let parts =
            |index: &Index| index.columns.iter().map(|part| in_source(part.as_deref()?)).collect::<Option<Vec<_>>>();
        let is_key =
            |parts: &Vec<usize>| parts.len() == source.key.len() && parts.iter().all(|part| source.key.contains(part));
        let (keys, others): (Vec<_>, Vec<_>) = target
            .indexes
            .iter()
            .filter(|index| index.unique)
            .partition(|index| parts(index).as_ref().is_some_and(is_key));
        let every_column = || (0..columns.len()).collect::<Vec<_>>();
        let is_exact =
            |column: &Column| !matches!(column.kind, ColumnKind::Text { .. } | ColumnKind::Float | ColumnKind::Double);
        // Two rows then clash only if their keys have equal bytes.
        let is_simple =
            others.is_empty() && source.key_columns().all(is_exact) && !keys.iter().any(|index| index.has_prefix);
        // A virtual column need not be logged, so its key can change unseen.
        let watched = |index: &&Index| parts(index).filter(|parts| parts.iter().all(|&part| columns[part].is_written));

        let reference = |key: &ForeignKey| {
            let integer =
                |(own, theirs): (&String, &String)| Some((integer_column(&source, &columns, own)?, theirs.clone()));
            let integers = key.columns.iter().zip(&key.parent_columns).filter_map(integer).collect();
            Reference { parent: key.parent.clone(), integers, sets_null: key.sets_null }
        };
        let children: Vec<_> = cascades.to_children_of(&name).collect();
        let referenced = children.iter().filter(|key| key.acts_on_update).flat_map(|key| &key.parent_columns);
        let quoted = quote_table(&name);
        Ok(Self {
            insert: format!("INSERT INTO {quoted} ({}) VALUES ", names.join(",")),
            fillers: needy.iter().map(|(_, column)| format!(",{}", blank(&column.kind))).collect(),
            // MariaDB has no upsert for a key with a period.
            upsert: (!keys.is_empty() && !String::from_utf8_lossy(create).contains(" WITHOUT OVERLAPS)"))
                .then(|| upsert_clause(&quoted, &columns, &source.key, is_simple, server))
                .flatten(),
            unique_columns: others.iter().flat_map(|index| watched(index).unwrap_or_else(every_column)).collect(),
            may_cut_text,
            needs_lax_mode: source.columns.iter().any(|column| {
                column.generated
                    || matches!(column.kind, ColumnKind::Float | ColumnKind::Double) && column.declared.contains('(')
            }),
            zoned_columns: zoned_columns(target, create).filter_map(in_source).collect(),
            has_own_columns: own().next().is_some(),
            cascades_on_delete: children.iter().any(|key| key.acts_on_delete),
            references: target.foreign_keys.iter().map(reference).collect(),
            descendants: cascades.descendants_of(&name),
            cascading_columns: referenced.filter_map(|name| in_source(name)).collect(),
            packet_bytes_max: server.packet_bytes_max,
            locks_what_it_scans: server.logs_statements,
            source,
            name,
            quoted,
            columns,
            is_identical,
            is_shared,
        })
    }

    pub fn integer_column(&self, name: &str) -> Option<usize> {
        integer_column(&self.source, &self.columns, name)
    }

    /// Whether the source logged every column that is to be written.
    #[inline]
    pub fn is_whole(&self, row: Row<'_>) -> bool {
        self.columns
            .iter()
            .zip(row.cells())
            .all(|(column, cell)| !column.is_written || (cell != Cell::Absent && !column.kind.is_edit(cell)))
    }
}

/// MySQL 8 warns of each literal in these character sets, and so many warnings could hide a cut. Their bytes mean the same in the others.
fn undeprecated(kind: &ColumnKind) -> ColumnKind {
    match kind {
        ColumnKind::Text { charset: Charset::Utf8mb3 } => ColumnKind::Text { charset: Charset::Utf8mb4 },
        ColumnKind::Text { charset: Charset::Ucs2 } => ColumnKind::Text { charset: Charset::Utf16 },
        other => other.clone(),
    }
}

/// The position of a column, if it is an integer and the target has the source's values in it.
fn integer_column(source: &TableSchema, columns: &[TargetColumn], name: &str) -> Option<usize> {
    source.column(name).filter(|&at| columns[at].is_written && matches!(columns[at].kind, ColumnKind::Integer { .. }))
}

/// SHOW CREATE TABLE has a line for each column.
fn zoned_columns<'a>(table: &'a Table, create: &[u8]) -> impl Iterator<Item = &'a str> + use<'a> {
    let instants = table.columns.iter().filter(|column| matches!(column.kind, ColumnKind::Timestamp { .. }));
    let signs: Vec<_> = instants
        .map(|column| quote(&column.name))
        .chain(["unix_timestamp(", "from_unixtime("].map(String::from))
        .collect();
    let create = String::from_utf8_lossy(create).into_owned();
    let is_zoned = move |column: &&Column| {
        let definition = || create.lines().find_map(|line| line.trim_start().strip_prefix(&quote(&column.name)));
        column.generated
            && definition().is_some_and(|text| text.contains(" STORED") && signs.iter().any(|sign| text.contains(sign)))
    };
    table.columns.iter().filter(is_zoned).map(|column| column.name.as_str())
}

fn counterpart<'a>(column: &Column, name: &TableName, target: &'a Table) -> Result<&'a Column> {
    let wanted = format!("`{} {}`", column.name, column.declared);
    let Some(there) = target.column(&column.name).map(|index| &target.columns[index]) else {
        return Err(Fault::stop(
            format!("the target's {name} has no column {wanted}"),
            "add it there, or list it in the sync's `exclude_columns`",
        ));
    };
    if there.generated || holds(there, column) {
        return Ok(there);
    }
    let error =
        format!("the target's {name} has `{} {}`, which would change values of {wanted}", there.name, there.declared);
    Err(Fault::stop(error, "give it the source's type there"))
}

/// Whether each value is either stored as it is or refused. Strict mode does not refuse rounding.
fn holds(target: &Column, source: &Column) -> bool {
    use ColumnKind::*;
    // SHOW CREATE TABLE prints `?` for a character of four bytes.
    let same_label =
        |(a, b): (&String, &String)| a.chars().eq(b.chars().map(|c| if c.len_utf8() == 4 { '?' } else { c })) || a == b;
    match (&target.kind, &source.kind) {
        (Float | Double, _) if target.declared.contains('(') => target.declared == source.declared,
        (Integer { .. } | Decimal { .. }, Integer { .. }) | (Bit { .. }, Bit { .. }) | (Double, Float) => true,
        (Decimal { scale: kept, .. }, Decimal { scale: digits, .. })
        | (Time { fraction: kept }, Time { fraction: digits })
        | (DateTime { fraction: kept }, DateTime { fraction: digits } | Timestamp { fraction: digits })
        | (Timestamp { fraction: kept }, Timestamp { fraction: digits }) => kept >= digits,
        (Text { .. }, Text { .. }) => !target.declared.starts_with("char") || source.declared.starts_with("char"),
        (Text { .. }, Json | Uuid | Inet4 | Inet6) | (Binary { padded_to: 0 }, Binary { .. }) => true,
        (Enum { labels: kept }, Enum { labels }) | (Set { labels: kept }, Set { labels }) => {
            kept.len() >= labels.len() && kept.iter().zip(labels).all(same_label)
        }
        (target, source) => target == source,
    }
}

pub fn blank(kind: &ColumnKind) -> &'static str {
    use ColumnKind::*;
    match kind {
        Text { .. } | Binary { .. } | Set { .. } => "''",
        Enum { .. } => "1",
        Json => "'null'",
        Geometry => "POINT(0, 0)",
        Vector => "x'00000000'",
        Uuid | Inet6 => "x'00000000000000000000000000000000'",
        Inet4 => "'0.0.0.0'",
        _ => "0",
    }
}

/// An upsert updates whichever row it clashes with. Where that could be another row than its own, the first assignment
/// makes it fail instead, by an overflow, which is an error in any `sql_mode`.
fn upsert_clause(
    table: &str,
    columns: &[TargetColumn],
    key: &[usize],
    is_simple: bool,
    server: &Server,
) -> Option<String> {
    let has_alias = server.is_mysql_from(80019);
    let new = |column: &str| if has_alias { format!("`otter new`.{column}") } else { format!("VALUES({column})") };
    let key_columns = || key.iter().map(|&index| &columns[index]);
    if !key_columns().all(|column| column.is_written) {
        return None;
    }
    let first = &key_columns().next()?.quoted;
    let same = |TargetColumn { quoted, .. }: &TargetColumn| {
        format!("CAST({table}.{quoted} AS BINARY) = CAST({} AS BINARY)", new(quoted))
    };
    let guard = format!(
        "{first} = IF({CLASH_GUARD}(NOT ({})), {table}.{first}, {table}.{first})",
        key_columns().map(same).collect::<Vec<_>>().join(" AND ")
    );
    let others = columns.iter().enumerate().filter(|(index, column)| column.is_written && !key.contains(index));
    let mut assignments: Vec<_> =
        others.map(|(_, TargetColumn { quoted, .. })| format!("{quoted} = {}", new(quoted))).collect();
    if !is_simple || assignments.is_empty() {
        assignments.insert(0, guard);
    }
    Some(format!(
        "{} ON DUPLICATE KEY UPDATE {}",
        if has_alias { " AS `otter new`" } else { "" },
        assignments.join(", ")
    ))
}
