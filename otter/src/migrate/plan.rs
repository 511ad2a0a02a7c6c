//! Where each of the new table's values comes from, and how to tell that it was kept.

use cdc_change::{Column, ColumnKind};
use cdc_mysql::{Connection, quote, quote_text};
use cdc_program::{Fault, Result};

use super::{expression::Expression, original, spec::Spec};
use crate::{
    target::blank,
    verify::{Comparison, Definition, Pair, Rows, Value},
};

pub enum Origin {
    Column(usize),
    Expression(Expression),
    /// What ALTER TABLE puts in a new column that has no default.
    Blank(&'static str),
}

pub struct Plan {
    pub old: Definition,
    pub new: Definition,
    /// The old table's key.
    pub key: Vec<usize>,
    /// For each old column, the new one that takes its place.
    pub heirs: Vec<Option<usize>>,
    /// Each new column that is written.
    pub origins: Vec<(usize, Origin)>,
    /// The key's first.
    pub pairs: Vec<[Value; 2]>,
    pub comparison: Comparison,
    /// Strict mode lets rounding and the loss of trailing spaces pass, so each row that is written must be compared.
    pub may_change_values: bool,
    pub may_change_keys: bool,
    /// The statement that sets the time zone in which values are converted.
    pub set_zone: String,
}

fn keeps_values([old, new]: &[Value; 2]) -> bool {
    let (from, to) = (&old.column, &new.column);
    let are_integers = matches!((&from.kind, &to.kind), (ColumnKind::Integer { .. }, ColumnKind::Integer { .. }));
    old.sql == quote(&from.name)
        && (to.nullable || !from.nullable)
        && (from.generated || !to.generated)
        && (are_integers || (&from.declared, &from.kind) == (&to.declared, &to.kind))
}

fn is_instant(column: &Column) -> bool {
    matches!(column.kind, ColumnKind::Timestamp { .. })
}

impl Plan {
    pub async fn new(pair: &mut Pair, old: Definition, new: Definition, spec: &Spec) -> Result<Self> {
        let mut heirs = Vec::new();
        for name in original::heirs(&pair.source, &old, spec)? {
            let lacking = |name: &str| {
                Fault::stop(
                    format!("{} has no column {}", new.name, quote(name)),
                    "say in --alter that it is dropped or renamed",
                )
            };
            heirs.push(name.map(|name| new.table.column(&name).ok_or_else(|| lacking(&name))).transpose()?);
        }
        let origins = origins(&mut pair.source, [&old, &new], &heirs, spec).await?;

        let (key, mut pairs) = (old.table.schema(&old.name).key, Vec::new());
        let values = |from: usize, to: usize| [&old.table.columns[from], &new.table.columns[to]].map(Value::of);
        for &column in &key {
            let is_set =
                |heir: &usize| origins.iter().any(|(to, origin)| to == heir && !matches!(origin, Origin::Column(_)));
            let Some(heir) = heirs[column].filter(|heir| !is_set(heir)) else {
                let error =
                    format!("{} is in the key that rows are followed by", quote(&old.table.columns[column].name));
                return Err(Fault::reconfigure(
                    error,
                    "keep its values in this migration; give the table another key first",
                ));
            };
            pairs.push(values(column, heir));
        }
        for (to, origin) in &origins {
            match origin {
                Origin::Column(from) if !key.contains(from) => pairs.push(values(*from, *to)),
                Origin::Expression(Expression { sql, result: Some(column), .. }) => {
                    pairs
                        .push([Value { sql: sql.clone(), column: column.clone() }, Value::of(&new.table.columns[*to])]);
                }
                _ => {}
            }
        }

        // A column that becomes generated must come out as it was.
        let heirs_of = heirs.iter().enumerate().filter_map(|(from, heir)| Some((from, (*heir)?)));
        let is_newly_generated =
            |(from, to): &(usize, usize)| new.table.columns[*to].generated && !old.table.columns[*from].generated;
        pairs.extend(heirs_of.filter(is_newly_generated).map(|(from, to)| values(from, to)));

        let depends_on_zone = pairs.iter().any(|[old, new]| is_instant(&old.column) != is_instant(&new.column))
            || origins.iter().any(|(_, origin)| matches!(origin, Origin::Expression(set) if set.depends_on_zone))
            || (new.table.columns.iter().any(|column| column.generated) && new.table.columns.iter().any(is_instant));
        let needs_utc = pairs[..key.len()].iter().flatten().any(|value| is_instant(&value.column));
        Ok(Self {
            set_zone: choose_zone(pair, depends_on_zone, needs_utc).await?,
            comparison: Comparison::new([&old, &new], &pairs, key.len()),
            may_change_values: !pairs.iter().all(keeps_values),
            may_change_keys: !pairs[..key.len()].iter().all(keeps_values),
            old,
            new,
            key,
            heirs,
            origins,
            pairs,
        })
    }

    pub fn source(&self) -> &Rows {
        &self.comparison.sources[0]
    }

    pub fn target(&self) -> &Rows {
        &self.comparison.target
    }

    /// The new table's columns that hold the old key.
    pub fn new_key(&self) -> Vec<&str> {
        self.pairs[..self.key.len()].iter().map(|[_, new]| new.column.name.as_str()).collect()
    }

    /// The written columns, and their values in terms of the old table's columns, or of a trigger's `row`.
    pub fn assignments(&self, row: Option<&str>) -> (Vec<String>, Vec<String>) {
        let input = |column: usize| {
            format!(
                "{}{}",
                row.map(|row| format!("{row}.")).unwrap_or_default(),
                quote(&self.old.table.columns[column].name)
            )
        };
        let value = |origin: &Origin| match origin {
            Origin::Column(column) => input(*column),
            Origin::Expression(set) if row.is_some() => set.in_trigger(&self.old, input),
            Origin::Expression(set) => set.sql.clone(),
            Origin::Blank(literal) => (*literal).to_owned(),
        };
        self.origins.iter().map(|(to, origin)| (quote(&self.new.table.columns[*to].name), value(origin))).unzip()
    }

    /// The two tables have the same columns, so that rows can go from one to the other as they are.
    pub fn is_plain_copy(&self) -> bool {
        self.old.table.columns == self.new.table.columns
            && self.origins.iter().all(|(to, origin)| matches!(origin, Origin::Column(from) if from == to))
    }
}

async fn origins(
    connection: &mut Connection,
    [old, new]: [&Definition; 2],
    heirs: &[Option<usize>],
    spec: &Spec,
) -> Result<Vec<(usize, Origin)>> {
    let mut origins: Vec<(usize, Origin)> = Vec::new();
    for (name, text) in &spec.sets {
        let is_free =
            |column: &usize| !new.table.columns[*column].generated && origins.iter().all(|(set, _)| set != column);
        let Some(column) = new.table.column(name).filter(is_free) else {
            let error =
                format!("--set names {}, which the new table lacks, generates, or has set already", quote(name));
            return Err(Fault::reconfigure(error, "add that column in --alter, and set it once"));
        };
        origins.push((column, Origin::Expression(Expression::examine(connection, old, text).await?)));
    }
    for (index, column) in new.table.columns.iter().enumerate() {
        if column.generated || origins.iter().any(|(set, _)| *set == index) {
            continue;
        }
        match heirs.iter().position(|heir| *heir == Some(index)) {
            Some(from) => origins.push((index, Origin::Column(from))),
            None if new.table.has_default(index) => {}
            None => origins.push((index, Origin::Blank(blank(&column.kind)))),
        }
    }
    Ok(origins)
}

/// The server's own, as for a plain ALTER TABLE. But a TIMESTAMP in a key is spelt in UTC, in which no hour is twice.
async fn choose_zone(pair: &mut Pair, depends_on_zone: bool, needs_utc: bool) -> Result<String> {
    let utc = "SET time_zone = '+00:00'".to_owned();
    if !depends_on_zone && (needs_utc || pair.remote.is_some()) {
        return Ok(utc);
    }
    let zone = quote_text(&pair.source.one::<String>("SELECT @@GLOBAL.time_zone").await?);
    let offset = |time| format!("TIMESTAMPDIFF(SECOND, '{time}', CONVERT_TZ('{time}', '+00:00', {zone}))");
    let offsets = format!("SELECT {}, {}", offset("2024-01-15"), offset("2024-07-15"));
    let ours: (Option<i32>, Option<i32>) = pair.source.one(&offsets).await?;
    if ours == (Some(0), Some(0)) {
        return Ok(utc);
    }
    if needs_utc || pair.target().one::<(Option<i32>, Option<i32>)>(&offsets).await? != ours {
        let why = if needs_utc {
            "the key has a TIMESTAMP, which otter follows in UTC"
        } else {
            "the other server does not share it"
        };
        let error = format!("new values depend on the server's time zone {zone}, and {why}");
        return Err(Fault::stop(error, "make that change in a migration of its own, or with a plain ALTER TABLE"));
    }
    Ok(format!("SET time_zone = {zone}"))
}
