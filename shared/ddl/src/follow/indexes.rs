//! The new table's indexes, with the names and the order that the server gives them.
//!
//! Only unique keys bear on rows. The rest are followed because they take names: a later DROP INDEX `a_2` must find
//! the key that the server called so.

use cdc_change::{Charset, ColumnKind};

use super::{Renames, missing, position};
use crate::{
    Index, Result, Table,
    encoding::char_bytes_max,
    session::Server,
    syntax::{Changes, Generated, KeyDefinition, KeyKind, KeyPart, Part},
    table::{Extent, PRIMARY, Role, Shape, same_name},
};

const POINT_BYTES: u64 = 25;

/// Indexes sort by this, and equals keep their order.
pub type Rank = [bool; 6];

/// Leaves the indexes in the order written, and returns their ranks.
pub fn follow(
    old: &Table,
    changes: &Changes,
    renames: &Renames,
    server: Server,
    table: &mut Table,
) -> Result<Vec<Rank>> {
    let mut indexes = carry_over(old, changes, renames, server)?;
    for key in &changes.keys {
        if !matches!(&key.kind, KeyKind::Foreign(reference) if !reference.makes_index) {
            indexes.push(define(key, table)?);
        }
    }
    let written = Vec::from_iter(indexes.iter().map(|index| index.extents.clone()));
    for index in &mut indexes {
        fit_to_columns(index, server, table)?;
    }
    let mut ranks = Vec::new();
    for mut index in without_redundant(indexes, written, server) {
        for name in index.columns.iter().flatten().filter(|_| index.primary) {
            let column = position(table, name)?;
            table.columns[column].nullable = false;
        }
        if index.name.is_empty() {
            index.name = automatic_name(&index, table)?;
        }
        if let Some(at) = table.indexes.iter().position(|other| same_name(&other.name, &index.name)) {
            if table.indexes[at].role != Role::Either {
                return Err(format!("it would have two indexes named `{}`", index.name));
            }
            // The name being free shows that the server had made the old index, and has dropped it.
            table.indexes.remove(at);
            ranks.remove(at);
        }
        // Ranked now, as by the server: before a later primary key makes its columns NOT NULL.
        ranks.push(rank(&index, table, server));
        table.indexes.push(index);
    }
    Ok(ranks)
}

fn carry_over(old: &Table, changes: &Changes, renames: &Renames, server: Server) -> Result<Vec<Index>> {
    if let Some(rename) = changes.key_renames.iter().find(|rename| old.index(&rename.from).is_none()) {
        return Err(missing("index", &rename.from));
    }
    let mut indexes = Vec::new();
    for index in old.indexes.iter().filter(|index| !changes.drops(Part::Index, &index.name)) {
        let mut index = index.clone();
        let parts = index.columns.iter().zip(&index.extents).filter_map(|(column, &extent)| match column {
            Some(name) => {
                let prefix = extent.prefix.or_else(|| inherited_prefix(old, name, renames, server));
                Some((Some(renames.new_name(name)?.to_owned()), Extent { prefix, ..extent }))
            }
            None => Some((None, extent)),
        });
        (index.columns, index.extents) = parts.unzip();
        // MariaDB forgets USING HASH, and hashes again only what it must.
        index.hashed = false;
        if let Some(rename) = changes.key_renames.iter().find(|rename| same_name(&rename.from, &index.name)) {
            index.name.clone_from(&rename.to);
            if matches!(index.role, Role::ForForeignKey | Role::Either) {
                index.role = Role::Declared;
            }
        }
        if !index.columns.is_empty() {
            indexes.push(index);
        }
    }
    Ok(indexes)
}

/// In two cases the server keeps the length of a whole key part, which becomes a prefix if the new column is a
/// longer string: an added column takes over the name, or on MySQL it was an ENUM or a SET.
fn inherited_prefix(old: &Table, name: &str, renames: &Renames, server: Server) -> Option<u64> {
    let at = old.column(name)?;
    let (kind, detail) = (&old.columns[at].kind, &old.details[at]);
    let bytes = part_bytes(kind, detail.shape, detail.charset, None);
    let char_bytes = detail.charset.map_or(1, char_bytes_max);
    let length = |label: &String| label.chars().count() as u64;
    let longest = match kind {
        _ if renames.leads_to_added_column(name) => 0,
        _ if server.mariadb => return None,
        ColumnKind::Enum { labels } => labels.iter().map(length).max()?,
        ColumnKind::Set { labels } => labels.iter().map(|label| length(label) + 1).sum::<u64>().saturating_sub(1),
        _ => return None,
    };
    Some(bytes / char_bytes).filter(|&prefix| prefix > 0 && bytes < u64::MAX && longest * char_bytes != bytes)
}

/// Its name is empty if the server is to choose one.
fn define(key: &KeyDefinition, table: &Table) -> Result<Index> {
    let mut parts = key.parts.clone();
    if key.without_overlaps {
        let period = table.period.as_ref().ok_or("a key is WITHOUT OVERLAPS of an unknown period")?;
        parts.pop();
        parts.extend([KeyPart::whole(&period.end), KeyPart::whole(&period.start)]);
    }
    let primary = key.kind == KeyKind::Primary;
    Ok(Index {
        name: if primary { PRIMARY.to_owned() } else { key.name.clone().unwrap_or_default() },
        primary,
        unique: primary || key.kind == KeyKind::Unique,
        has_prefix: false,
        hashed: key.using_hash,
        extents: parts.iter().map(|part| part.extent).collect(),
        columns: parts.into_iter().map(|part| part.column).collect(),
        role: match key.kind {
            KeyKind::Primary | KeyKind::Unique | KeyKind::Plain => Role::Declared,
            KeyKind::FullText => Role::FullText,
            KeyKind::Spatial => Role::Spatial,
            KeyKind::Foreign(_) => Role::ForForeignKey,
        },
    })
}

/// Settles the spelling, prefixes and hashing that follow from an index's columns.
fn fit_to_columns(index: &mut Index, server: Server, table: &Table) -> Result<()> {
    let row_end = table.details.iter().position(|detail| detail.generated == Some(Generated::RowEnd));
    if let Some(row_end) = row_end.filter(|_| index.unique).map(|column| &table.columns[column].name)
        && !index.columns.iter().flatten().any(|name| same_name(name, row_end))
    {
        index.columns.push(Some(row_end.clone()));
        index.extents.push(Extent::default());
    }
    let mut key_bytes = 0u64;
    for (name, Extent { prefix, .. }) in index.columns.iter_mut().zip(&mut index.extents) {
        let Some(name) = name else { continue };
        let at = position(table, name)?;
        let (column, detail) = (&table.columns[at], &table.details[at]);
        name.clone_from(&column.name);

        *prefix = prefix.filter(|&prefix| match detail.shape {
            _ if matches!(index.role, Role::FullText | Role::Spatial) => false,
            Some(Shape::Char(length)) => prefix < length.into(),
            Some(Shape::Varchar(length)) => prefix < length,
            Some(Shape::Text(_)) => true,
            None => column.kind == ColumnKind::Geometry,
        });
        if column.declared == "point" && index.role != Role::Spatial {
            prefix.get_or_insert(POINT_BYTES);
        }
        key_bytes = key_bytes.saturating_add(part_bytes(&column.kind, detail.shape, detail.charset, *prefix));
    }
    index.has_prefix = index.extents.iter().any(|extent| extent.prefix.is_some());
    let key_bytes_max = if table.engine == "myisam" { 1000 } else { 3072 };
    let may_hash = server.is_mariadb_from(100400) && index.unique && !index.primary && table.engine != "memory";
    index.hashed = may_hash && (index.hashed || key_bytes > key_bytes_max);
    Ok(())
}

fn part_bytes(kind: &ColumnKind, shape: Option<Shape>, charset: Option<Charset>, prefix: Option<u64>) -> u64 {
    let characters = prefix.or(shape.map(|shape| match shape {
        Shape::Char(length) => length.into(),
        Shape::Varchar(length) => length,
        Shape::Text(_) => u64::MAX,
    }));
    if let Some(characters) = characters {
        return characters.saturating_mul(charset.map_or(1, char_bytes_max));
    }
    let decimal_bytes = |digits: u8| digits / 9 * 4 + (digits % 9).div_ceil(2);
    u64::from(match *kind {
        ColumnKind::Integer { bytes, .. } => bytes,
        ColumnKind::Year => 1,
        ColumnKind::Bit { bits } => bits.div_ceil(8),
        ColumnKind::Float | ColumnKind::Inet4 => 4,
        ColumnKind::Double => 8,
        ColumnKind::Decimal { precision, scale } => {
            decimal_bytes(precision.saturating_sub(scale)) + decimal_bytes(scale)
        }
        ColumnKind::Date => 3,
        ColumnKind::Time { fraction } => 3 + fraction.div_ceil(2),
        ColumnKind::Timestamp { fraction } => 4 + fraction.div_ceil(2),
        ColumnKind::DateTime { fraction } => 5 + fraction.div_ceil(2),
        ColumnKind::Enum { ref labels } => 1 + u8::from(labels.len() > 255),
        ColumnKind::Set { ref labels } if labels.len() <= 32 => labels.len().div_ceil(8) as u8,
        ColumnKind::Set { .. } => 8,
        ColumnKind::Uuid | ColumnKind::Inet6 => 16,
        _ => return u64::MAX,
    })
}

/// Drops each index made for a foreign key that another index can serve, judged by their extents as `written`.
fn without_redundant(indexes: Vec<Index>, written: Vec<Vec<Extent>>, server: Server) -> Vec<Index> {
    type Candidate = (Index, Vec<Extent>);
    let serves = |(longer, longer_extents): &Candidate, (made, made_extents): &Candidate| {
        made.role == Role::ForForeignKey
            && !matches!(longer.role, Role::FullText | Role::Spatial)
            && !longer.hashed
            && longer.columns.starts_with(&made.columns)
            && longer_extents.iter().zip(made_extents).all(|(a, b)| a == b || server.mariadb && a.prefix == b.prefix)
    };
    let mut kept: Vec<Candidate> = Vec::new();
    for candidate in indexes.into_iter().zip(written) {
        // Of two equal ones, both made for foreign keys, the later stays.
        match kept.iter().position(|earlier| serves(&candidate, earlier) || serves(earlier, &candidate)) {
            Some(at) if serves(&candidate, &kept[at]) => drop(kept.remove(at)),
            Some(_) => continue,
            None => {}
        }
        kept.push(candidate);
    }
    kept.into_iter().map(|(index, _)| index).collect()
}

fn automatic_name(index: &Index, table: &Table) -> Result<String> {
    let stem = match index.columns.first() {
        Some(Some(column)) if index.columns.iter().all(Option::is_some) => column,
        _ => "functional_index",
    };
    let mut name = stem.to_owned();
    for number in 2.. {
        match table.index(&name) {
            Some(taken) if taken.role == Role::Either && index.unique => {
                return Err(format!("the new unique key's name depends on whether the server made the index `{name}`"));
            }
            None if !same_name(&name, PRIMARY) => break,
            _ => name = format!("{stem:.61}_{number}"),
        }
    }
    Ok(name)
}

/// Puts first the keys that best identify a row.
fn rank(index: &Index, table: &Table, server: Server) -> Rank {
    if !index.unique || index.hashed {
        return [!index.unique, index.hashed || index.role == Role::FullText, false, false, false, false];
    }
    let (mut nullable, mut computed, mut partial) = (false, false, false);
    for (name, extent) in index.columns.iter().zip(&index.extents) {
        let at = name.as_ref().and_then(|name| table.column(name));
        nullable |= at.is_none_or(|at| table.columns[at].nullable);
        computed |= !server.mariadb && at.is_none_or(|at| table.details[at].is_virtual());
        let whole = at.filter(|&at| !server.mariadb && table.columns[at].declared == "point").map(|_| POINT_BYTES);
        partial |= extent.prefix != whole;
    }
    [false, false, nullable, !index.primary, partial, computed]
}

pub fn sort(table: &mut Table, ranks: Vec<Rank>) {
    let mut ranked = Vec::from_iter(ranks.into_iter().zip(table.indexes.drain(..)));
    ranked.sort_by_key(|(rank, _)| *rank);
    table.indexes.extend(ranked.into_iter().map(|(_, index)| index));
}
