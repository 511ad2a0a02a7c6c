//! A SELECT each of whose rows comes whole from one shard.

use cdc_change::ColumnKind;

use super::{
    Page, deep,
    kind::Kind,
    select::{Clause, Ordering, Picks, Select, clause},
    stream::{SortKey, Stream},
};
use crate::{
    failure::{Result, refuse},
    plan::Traits,
    protocol::cells,
    session::Session,
    sql::{fill, list, quote, text},
};

pub async fn select(session: &mut Session, select: &mut Select<'_>) -> Result<Page> {
    let (sql, block) = (select.sql, select.block);
    let is_implied = block.order.is_empty() && select.sorts_groups();
    let mut orderings = select.orderings(if is_implied { Clause::Group } else { Clause::Order })?;
    let constants: Vec<_> = orderings
        .extract_if(.., |ordering| select.has(&ordering.expression, |sql| sql.is_constant(sql.all())))
        .collect();
    orderings.extend(tie_breakers(select, &orderings));
    let kinds = kinds(session, select, &orderings).await?;

    let (mut picks, mut keys, mut is_steady) = (Picks::default(), Vec::new(), true);
    for (ordering, kind) in orderings.iter_mut().zip(&kinds) {
        let mut key = kind.key_sql(&ordering.expression, &ordering.written)?;
        if select.is_grouped() && !sql.dialect.mariadb && !select.has(&key, |sql| sql.has_aggregate(sql.all())) {
            // MySQL sees that an expression is grouped by, but not that one around it is.
            key = fill("ANY_VALUE(?)", &key);
        }
        let cell = picks.pick(key);
        if select.has(&ordering.expression, |sql| Traits::of(sql, sql.all(), "").is_ok_and(|traits| traits.is_random)) {
            if select.outputs.iter().any(|output| output.expression == ordering.expression) {
                return Err(refuse("it sorts by a random value that it also selects", "sort by RAND() alone"));
            }
            (ordering.written, is_steady) = (format!("otter_p{cell}{}", direction(ordering)).into(), false);
        }
        keys.push(SortKey { cell, kind: kind.clone(), is_descending: ordering.is_descending });
    }
    // A binary row has all the digits of a FLOAT.
    let rounded = select
        .columns
        .iter()
        .flatten()
        .zip(&select.outputs)
        .enumerate()
        .filter(|(_, (column, _))| session.client.is_binary && column.is_rounded_in_text());
    let exact: Vec<_> =
        rounded.map(|(index, (_, output))| (index, picks.pick(fill("(?) + 0e0", &output.expression)))).collect();

    let is_plain = is_steady
        && !select.is_grouped()
        && !block.is_distinct(sql)
        && block.having.is_empty()
        && block.lock.is_empty();
    let start = match is_plain && !select.counts_all && !orderings.is_empty() {
        true => deep::find_start(session, select, &orderings, &kinds).await?,
        false => deep::Start::first_row(select),
    };
    let items = text!(
        select.keyword(),
        select.modifiers(true),
        sql.copy(block.items.clone()),
        if picks.0.is_empty() { "" } else { ", " },
        picks.sql()
    );
    let order = list(orderings.iter().chain(&constants).map(|ordering| &ordering.written), ", ");
    let clauses = text!(
        clause(sql, " GROUP BY ", &block.group),
        clause(sql, " HAVING ", &block.having),
        if order.is_empty() { "" } else { " ORDER BY " },
        order
    );
    let query = |(part, offset): (&super::select::Part, &u64)| {
        let limit = format!(" LIMIT {offset}, {}", select.rows_needed(start.skip).min(u64::MAX - offset));
        (part.link, text!(part.with, items, " ", part.body, start.condition, clauses, limit, select.lock()))
    };
    let (mut stream, mut columns) =
        Stream::open(session, select.parts.iter().zip(&start.offsets).map(query).collect()).await?;
    let count = columns.len() - picks.0.len();
    columns.truncate(count);
    keys.iter_mut().for_each(|key| key.cell += count);
    stream.start(&mut session.links, keys).await?;
    session.client.begin_rows(columns, &session.links[select.parts[0].link].seat.database);

    let mut page = Page { skip: start.skip, ..Page::new(select) };
    while page.wants_more()
        && let Some(link) = stream.next(&mut session.links).await?
    {
        let row = session.links[link].backend.row();
        let better = |index: usize| {
            exact.iter().find(|(own, _)| *own == index).and_then(|(_, cell)| cells(row).nth(count + cell))
        };
        page.offer(&mut session.client, cells(row).enumerate().map(|(index, cell)| better(index).unwrap_or(cell)))
            .await?;
    }
    stream.close(session).await.map(|()| page)
}

pub fn direction(ordering: &Ordering) -> &'static str {
    if ordering.is_descending { " DESC" } else { "" }
}

/// The primary key, where one server would be likely to go by it. Pages then neither repeat nor miss a row among ties.
fn tie_breakers(select: &Select, orderings: &[Ordering]) -> Vec<Ordering> {
    let (table, block) = (&select.source.anchor.table, select.block);
    let is_wanted = match orderings.is_empty() {
        true => select.source.is_pinned || select.offset > 0 || select.limit.is_some() && block.filter.is_empty(),
        false => select.limit.is_some(),
    };
    let Some(primary) = table.indexes.iter().find(|index| index.primary && select.source.top.is_simple) else {
        return Vec::new();
    };
    let sorted: Vec<_> = orderings.iter().map(|ordering| select.own_column(&ordering.expression)).collect();
    let lacking: Vec<_> =
        table.index_columns(primary).into_iter().filter(|column| !sorted.contains(&Some(*column))).collect();
    // An index that serves the order as it is would no longer do so.
    let goes_on_otherwise = |index: &cdc_ddl::Index| {
        let columns = table.index_columns(index);
        let after =
            columns.iter().position(|column| sorted.last() == Some(&Some(*column))).map(|last| &columns[last + 1..]);
        after.is_some_and(|after| !lacking.starts_with(after) || index.descending().contains(&true))
    };
    let is_plain = |column: &usize| {
        matches!(
            table.columns[*column].kind,
            ColumnKind::Integer { .. } | ColumnKind::Binary { .. } | ColumnKind::Date | ColumnKind::DateTime { .. }
        ) || matches!(table.columns[*column].kind, ColumnKind::Text { .. })
            && !table.columns[*column].collation.contains("_as_")
            && !table.columns[*column].collation.ends_with("_cs")
    };
    if !is_wanted
        || select.is_grouped()
        || block.is_distinct(select.sql)
        || table.indexes.iter().any(goes_on_otherwise)
        || !lacking.iter().all(is_plain)
    {
        return Vec::new();
    }
    let is_descending = orderings.last().is_some_and(|last| last.is_descending);
    let ordering = |column: usize| {
        let expression =
            text!(select.sql.token(select.source.anchor.name), ".", quote(table.columns[column].name.as_bytes()));
        Ordering { written: text!(expression, if is_descending { " DESC" } else { "" }), expression, is_descending }
    };
    lacking.into_iter().map(ordering).collect()
}

/// A shard is asked unless all are integer columns.
async fn kinds(session: &mut Session, select: &Select<'_>, orderings: &[Ordering]) -> Result<Vec<Kind>> {
    let columns = &select.source.anchor.table.columns;
    let is_integer = |column: usize| matches!(columns[column].kind, ColumnKind::Integer { .. });
    if orderings.iter().all(|ordering| select.own_column(&ordering.expression).is_some_and(is_integer)) {
        return Ok(vec![Kind::integer(); orderings.len()]);
    }
    let groups = select.orderings(Clause::Group)?;
    let [expressions, groups] =
        [orderings, &groups].map(|all| all.iter().map(|ordering| &ordering.expression[..]).collect::<Vec<_>>());
    select.kinds(session, &expressions, &groups).await
}
