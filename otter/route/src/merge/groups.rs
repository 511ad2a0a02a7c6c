//! A SELECT whose groups or duplicates span shards.
//!
//! Each shard groups its own rows, by the arguments of any DISTINCT aggregate as well, and sends the groups sorted. So the
//! parts of a group meet in the merge, and only one group is held at a time.

use mysql_common::constants::{ColumnFlags, ColumnType};

use super::{
    Page,
    finish::Finisher,
    kind::{Class, Kind},
    select::{Clause, NO_LIMIT, Part, Picks, Select},
    slots::{Function, Slots, Value},
    stream::{self, SortKey, Stream},
    totals::{FINENESS_SQL, Layout, Total},
};
use crate::{
    cluster::Matching,
    failure::{Result, refuse},
    protocol::cells,
    session::Session,
    sql::{fill, list, text},
};

/// A grouped SELECT in terms of its slots.
pub struct Grouping<'a> {
    pub parts: Slots<'a>,
    /// Each slot that is grouped by, with whether it is sorted downwards.
    groups: Vec<(usize, bool)>,
    pub outputs: Vec<Value>,
    pub having: Option<usize>,
    /// Empty if the groups come in the right order.
    pub order: Vec<(Value, bool)>,
    /// DISTINCT must be applied to the groups.
    pub has_duplicates: bool,
    /// Without groups: the count that tells whether a shard's row stands for any rows.
    presence: Option<usize>,
}

impl<'a> Grouping<'a> {
    fn new(select: &'a Select<'a>) -> Result<Self> {
        let (mut parts, block, mut groups) = (Slots::new(select), select.block, Vec::<(usize, bool)>::new());
        let keys = match select.is_grouped() {
            true => {
                select.orderings(Clause::Group)?.into_iter().map(|key| (key.expression, key.is_descending)).collect()
            }
            false => select.outputs.iter().map(|output| (output.expression.clone(), false)).collect::<Vec<_>>(),
        };
        for (expression, is_descending) in keys {
            let slot = parts.slot(Function::Any, expression);
            groups.extend(groups.iter().all(|(other, _)| *other != slot).then_some((slot, is_descending)));
        }
        let has_groups = !groups.is_empty();
        let outputs = select
            .outputs
            .iter()
            .map(|output| parts.value(&output.expression, has_groups))
            .collect::<Result<Vec<_>>>()?;
        let having = (!block.having.is_empty())
            .then(|| parts.formula(&select.resolve(block.having.clone(), Clause::Having)?))
            .transpose()?;
        let mut order = Vec::new();
        for ordering in select.orderings(Clause::Order)?.into_iter().filter(|_| has_groups) {
            if !select.has(&ordering.expression, |sql| sql.is_constant(sql.all())) {
                order.push((parts.value(&ordering.expression, true)?, ordering.is_descending));
            }
        }
        // The shards can sort by as much of the order as is made of groups. After all of those, nothing is tied.
        let mut sorted = Vec::new();
        let is_served = order.iter().all(|(value, is_descending)| {
            let position = groups.iter().position(|(slot, _)| *value == Value::Slot(*slot));
            sorted.extend(position.map(|position| (groups.remove(position).0, *is_descending)));
            position.is_some() || groups.is_empty() || sorted.iter().any(|(slot, _)| *value == Value::Slot(*slot))
        });
        groups.splice(..0, sorted);
        order.truncate(if is_served { 0 } else { order.len() });
        let has_duplicates =
            block.is_distinct(select.sql) && groups.iter().any(|(slot, _)| !outputs.contains(&Value::Slot(*slot)));
        let compared = groups.iter().map(|(slot, _)| Value::Slot(*slot)).chain(order.iter().map(|(value, _)| *value));
        for value in compared.chain(outputs.iter().copied().filter(|_| has_duplicates)) {
            if let Value::Slot(slot) = value {
                parts.slots[slot].needs_key = true;
            }
        }
        let needs_presence =
            !has_groups && parts.slots.iter().any(|slot| slot.function == Function::Any) || parts.slots.is_empty();
        let presence = needs_presence.then(|| parts.slot(Function::Count, b"COUNT(*)".to_vec()));
        let mut grouping = Self { parts, groups, outputs, having, order, has_duplicates, presence };
        grouping.add_distinct_keys_up(select);
        Ok(grouping)
    }

    /// No shard key is on two shards, so their counts of those can be added.
    fn add_distinct_keys_up(&mut self, select: &Select) {
        let (table, slots) = (&select.source.anchor.table, &mut self.parts.slots);
        let is_key = |slot: &usize| {
            select
                .own_column(&slots[*slot].expression)
                .is_some_and(|column| table.locators.contains(&column) && table.matching(column) != Matching::Loose)
        };
        if slots.iter().all(|slot| slot.distinct.is_empty() || slot.distinct.iter().any(is_key)) {
            let arguments: Vec<_> = slots.iter_mut().flat_map(|slot| std::mem::take(&mut slot.distinct)).collect();
            let is_shown = |slot: usize| {
                self.groups.iter().any(|(other, _)| *other == slot)
                    || self.outputs.contains(&Value::Slot(slot))
                    || self.order.iter().any(|(value, _)| *value == Value::Slot(slot))
            };
            for slot in arguments.into_iter().filter(|slot| !is_shown(*slot)) {
                if !slots[slot].is_operand {
                    slots[slot].expression = b"0".to_vec();
                }
            }
        }
    }

    /// The slots that a shard groups by. It sorts by the first so many.
    fn shard_groups(&self) -> (Vec<(usize, bool)>, usize) {
        let (mut all, mut sorted) = (self.groups.clone(), None);
        for slot in self.parts.slots.iter().filter(|slot| !slot.distinct.is_empty()) {
            for argument in &slot.distinct {
                all.extend(all.iter().all(|(other, _)| other != argument).then_some((*argument, false)));
            }
            sorted = sorted.or(Some(all.len()));
        }
        (all, sorted.unwrap_or(self.groups.len()))
    }

    /// What a shard selects for each group, and then from that.
    fn lay_out(
        &self,
        kinds: &[Kind],
        session: &Session,
        sorted: &[(usize, bool)],
    ) -> Result<(Vec<Layout>, Picks, Picks)> {
        let (mut inner, mut outer, mut layouts) = (Picks::default(), Picks::default(), Vec::new());
        let is_sorted = |arguments: &[usize]| {
            let extra = &sorted[self.groups.len()..];
            extra.iter().all(|(slot, _)| arguments.contains(slot))
                && arguments.iter().all(|argument| sorted.iter().any(|(slot, _)| slot == argument))
        };
        let mut give = |expression: Vec<u8>| format!("otter_g.otter_p{}", inner.pick(expression)).into_bytes();
        for (slot, kind) in self.parts.slots.iter().zip(kinds) {
            let is_extreme = matches!(slot.function, Function::Min | Function::Max);
            let (kind, shown) = (
                if is_extreme { kind.clone().in_extremes() } else { kind.clone() },
                String::from_utf8_lossy(&slot.expression),
            );
            let is_summable = |argument: &usize| matches!(kinds[*argument].class, Class::Exact | Class::Bits);
            // A quotient is computed with by more digits than a shard sends.
            let is_cut = kind.class == Class::Exact
                && slot.is_operand
                && (is_extreme || slot.function == Function::Any)
                && kind.column.decimals > 0
                && self.parts.select.is_quotient(&slot.expression);
            // MySQL 5.7 prints it with more digits or fewer, depending on how it groups.
            let is_unsteady = is_extreme
                && kind.column.kind == ColumnType::MYSQL_TYPE_FLOAT
                && !self.parts.select.sql.dialect.mariadb
                && !self.parts.select.sql.is_for_mysql_8();
            if is_cut
                || is_unsteady
                || slot.function == Function::Sum && !slot.distinct.iter().all(is_summable)
                || kind.class == Class::Labels && slot.may_be_number
            {
                return Err(refuse(
                    format_args!("`{shown}` cannot be computed exactly from several shards"),
                    "CAST that column to DECIMAL or CHAR",
                ));
            }
            if slot.may_go_into_json && self.parts.is_marked_for_json(slot, &kind) {
                return Err(refuse(
                    format_args!("`{shown}` may be a truth value or a document, and goes into JSON with merged groups"),
                    "select it by itself",
                ));
            }

            let is_wider = slot.function == Function::Sum
                && kind.class == Class::Exact
                && self.parts.select.is_quotient(&slot.argument);
            let value = match () {
                () if !slot.distinct.is_empty() => b"NULL".to_vec(),
                () if is_wider => give(fill("CAST(? AS DECIMAL(65, 30))", &slot.expression)),
                () if slot.function == Function::Sum && kind.class == Class::Floating => {
                    give(fill("? + 0e0", &slot.expression))
                }
                () => give(slot.expression.clone()),
            };
            // A derived table would fill it with zeros again.
            let text = if is_extreme && kind.column.flags.contains(ColumnFlags::ZEROFILL_FLAG) {
                fill("? + 0", &value)
            } else {
                value.clone()
            };
            let needs_key = slot.needs_key || session.client.is_binary && kind.class == Class::Floating;
            let key = if needs_key { kind.key_sql(&value, &slot.expression)? } else { text.clone() };
            let raw = kind.raw_sql(&value).filter(|_| slot.is_operand).unwrap_or(key.clone());
            // A fixed count of decimals hides the last digits.
            let needs_proof = slot.function == Function::Sum
                && kind.class == Class::Floating
                && kind.column.fixed_decimals().is_none()
                && !session.settings.sums_floats;
            let argument = text!("((", slot.argument, ") + 0e0)");
            let proof = needs_proof
                .then(|| ["SUM(ABS(?))", FINENESS_SQL].map(|template| outer.pick(give(fill(template, &argument)))))
                .map(Into::into);
            layouts.push(Layout {
                kind,
                cells: [text, key, raw].map(|cell| outer.pick(cell)),
                proof,
                is_wider,
                is_sorted: is_sorted(&slot.distinct),
            });
        }
        Ok((layouts, inner, outer))
    }

    /// The filter on ownership keeps a server from taking MIN and MAX straight from an index.
    fn extremes_by_index(&self, select: &Select, part: &Part) -> Option<Vec<u8>> {
        let table = &select.source.anchor.table;
        let first_row = |slot: &super::slots::Slot| {
            let column =
                select.own_column(&slot.argument).filter(|_| matches!(slot.function, Function::Min | Function::Max))?;
            let is_plain = !["enum", "set", "bit", "timestamp"]
                .iter()
                .any(|name| table.columns[column].declared.starts_with(name));
            let is_indexed = table.indexes.iter().any(|index| table.index_columns(index).first() == Some(&column));
            let rest = format!(
                " AND ? IS NOT NULL ORDER BY ?{} LIMIT 1)",
                if slot.function == Function::Max { " DESC" } else { "" }
            );
            (is_plain && is_indexed)
                .then(|| text!("(SELECT ", slot.argument, " ", part.body, fill(&rest, &slot.argument)))
        };
        let picks =
            self.parts.slots.iter().map(first_row).collect::<Option<_>>().filter(|_| select.block.lock.is_empty())?;
        Some(text!(part.with, " SELECT ", Picks(picks).sql()))
    }
}

pub async fn select(session: &mut Session, select: &mut Select<'_>) -> Result<Page> {
    let (columns, select) = (select.columns.take().unwrap_or_default(), &*select);
    let mut grouping = Grouping::new(select)?;
    let (groups, sorted) = grouping.shard_groups();
    let (slots, formulas) = (&grouping.parts.slots, &grouping.parts.formulas);
    let expressions: Vec<_> = slots.iter().map(|slot| &slot.expression[..]).collect();
    let group_expressions: Vec<_> = groups.iter().map(|(slot, _)| expressions[*slot]).collect();
    // The kinds of formulas matter only if they are compared.
    let compared = formulas
        .iter()
        .filter(|_| !grouping.order.is_empty() || grouping.has_duplicates)
        .map(|formula| &formula.original[..]);
    let mut kinds = select.kinds(session, &[expressions, compared.collect()].concat(), &group_expressions).await?;
    let formula_kinds = kinds.split_off(slots.len());
    // Only a server prints a floating-point number as a server does.
    for index in 0..grouping.outputs.len() {
        if let Value::Slot(slot) = grouping.outputs[index]
            && grouping.parts.slots[slot].function == Function::Sum
            && kinds[slot].class == Class::Floating
        {
            grouping.outputs[index] =
                Value::Formula(grouping.parts.formula(&grouping.parts.slots[slot].expression.clone())?);
        }
    }
    let (layouts, mut inner, outer) = grouping.lay_out(&kinds, session, &groups[..sorted])?;

    let mut name = |slot: usize| format!("otter_p{}", inner.pick(grouping.parts.slots[slot].expression.clone()));
    let group_by = list(groups.iter().map(|(slot, _)| name(*slot)), ", ");
    let order_by = list(
        groups[..sorted].iter().map(|(slot, is_descending)| {
            format!("otter_g.{}{}", name(*slot), if *is_descending { " DESC" } else { "" })
        }),
        ", ",
    );
    let is_cut_early = grouping.order.is_empty()
        && grouping.having.is_none()
        && !grouping.has_duplicates
        && groups.len() == grouping.groups.len();
    let limit = if is_cut_early && !groups.is_empty() { select.rows_needed(select.offset) } else { NO_LIMIT };
    let query = |part: &Part| {
        let grouped = || {
            text!(
                part.with,
                " SELECT ",
                select.modifiers(false),
                inner.sql(),
                " ",
                part.body,
                if groups.is_empty() { "" } else { " GROUP BY " },
                group_by,
                select.lock()
            )
        };
        let (rows, order) = (
            grouping.extremes_by_index(select, part).unwrap_or_else(grouped),
            if sorted == 0 { "" } else { " ORDER BY " },
        );
        (
            part.link,
            text!(
                select.keyword(),
                list(&outer.0, ", "),
                " FROM (",
                rows,
                ") otter_g",
                order,
                order_by,
                format!(" LIMIT {limit}")
            ),
        )
    };
    let (mut stream, _) = Stream::open(session, select.parts.iter().map(query).collect()).await?;
    let key = |(slot, is_descending): &(usize, bool)| SortKey {
        cell: layouts[*slot].cells[1],
        kind: layouts[*slot].kind.clone(),
        is_descending: *is_descending,
    };
    stream.start(&mut session.links, groups[..sorted].iter().map(key).collect()).await?;
    session.client.begin_rows(columns.clone(), &session.links[select.parts[0].link].seat.database);

    let mut finisher = Finisher::new(select, &grouping, &layouts, formula_kinds, columns);
    add_up(session, &grouping, &layouts, &mut stream, &mut finisher).await?;
    stream.close(session).await?;
    finisher.finish(session).await
}

async fn add_up(
    session: &mut Session,
    grouping: &Grouping<'_>,
    layouts: &[Layout],
    stream: &mut Stream,
    finisher: &mut Finisher<'_>,
) -> Result<()> {
    let slots = &grouping.parts.slots;
    let open = || Vec::from_iter(slots.iter().map(|_| Total::default()));
    let (mut totals, mut group_key) = (grouping.groups.is_empty().then(open), Vec::new());
    while finisher.wants_more() {
        let link = stream.next(&mut session.links).await?;
        if let Some(totals) = totals.take_if(|_| link.is_none() || !stream.key().starts_with(&group_key)) {
            let mut record = Vec::new();
            totals
                .into_iter()
                .zip(slots)
                .zip(layouts)
                .try_for_each(|((total, slot), layout)| total.write(slot, layout, &mut record))?;
            finisher.take(session, record).await?;
        }
        let Some(link) = link else { break };
        let row = session.links[link].backend.row();
        if totals.is_none() {
            group_key.clear();
            stream::encode(&stream.keys[..grouping.groups.len()], row, &mut group_key);
        }
        let row: Vec<_> = cells(row).collect();
        if grouping.presence.is_none_or(|slot| row[layouts[slot].cells[0]] != Some(b"0")) {
            for (index, (total, slot)) in totals.get_or_insert_with(open).iter_mut().zip(slots).enumerate() {
                total.add(slot, index, layouts, &row)?;
            }
        }
    }
    Ok(())
}
