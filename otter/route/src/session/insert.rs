//! Places the rows of an INSERT.

use std::collections::BTreeMap;

use cdc_change::ColumnKind;

use super::{
    Session,
    locate::{Extent, Reach},
    numbering::is_numbered,
    prepared::Bound,
    spread::Spread,
};
use crate::{
    cluster::{Matching, Table},
    failure::{Code, Failure, Result, refuse},
    plan::{Insert, InsertRow, Located, Plan, Purpose, Write},
    protocol::{Done, Outcome},
    sql::{Edits, Sql, list, text},
};

pub fn unplaced(table: &Table, why: &str) -> Failure {
    refuse(
        format_args!("{why}, so the shard of a new row of `{}` is unknown", table.name),
        "give its shard key as a plain value",
    )
}

impl Session {
    #[expect(clippy::too_many_arguments, reason = "it goes on from `write` with all that has found")]
    pub(super) async fn insert(
        &mut self,
        sql: &Sql<'_>,
        plan: &Plan,
        write: &Write,
        insert: &Insert,
        reach: Reach<'_>,
        key_shard: Option<usize>,
        bound: Option<&Bound>,
    ) -> Result<Outcome> {
        if self.view.seats.len() == 1 {
            self.will_write(None);
            return self.write_one(0, sql, plan, bound).await;
        }
        if insert.rows.iter().flat_map(|row| row.locators.iter().flatten()).any(|value| !sql.is_constant(value.clone()))
        {
            let text = Box::pin(self.with_fixed_keys(sql, insert)).await?;
            return self.run_instead(&text).await;
        }
        let numbers = self.numbers(sql, insert).await?;
        let known: Option<Vec<_>> =
            numbers.iter().copied().chain(reach.numbers.iter().flatten().copied().map(Some)).collect();
        self.will_write(known.as_deref());
        let required = match reach.extent() {
            Extent::Nowhere => key_shard,
            Extent::One(shard) if key_shard.is_none_or(|other| other == shard) => Some(shard),
            _ => {
                return Err(refuse(
                    "it reads rows of other shards than it writes",
                    "read them first, and insert with VALUES",
                ));
            }
        };
        // A row whose key the server chooses may go to any shard.
        let given = numbers.iter().flatten().next().map(|number| self.view.index_of(*number));
        let free = given.or(required).unwrap_or_else(|| self.shard_for_new_keys());
        let mut parts = BTreeMap::<usize, Vec<&InsertRow>>::new();
        for (row, number) in insert.rows.iter().zip(&numbers) {
            parts.entry(number.map_or(free, |number| self.view.index_of(number))).or_default().push(row);
        }
        if required.is_some_and(|shard| parts.keys().any(|other| *other != shard)) {
            return Err(refuse("it reads rows or gives keys of other shards than it writes", "split it"));
        }
        if parts.len() > 1 {
            self.check_may_spread("its rows belong on several shards")?;
            self.check_can_spread(sql, plan, write)?;
        }
        let (table, key) = (&insert.table, insert.table.locators[0]);
        if table.matching(key) == Matching::Loose && table.is_unique(key) {
            Box::pin(self.check_no_twin(sql, insert, &parts)).await?;
        }
        if parts.len() == 1 {
            self.write_one(free, sql, plan, bound).await
        } else {
            Box::pin(self.insert_parts(sql, plan, insert, parts)).await
        }
    }

    fn shard_for_new_keys(&self) -> usize {
        let healthy: Vec<_> = (0..self.view.seats.len()).filter(|shard| !self.view.seats[*shard].is_down()).collect();
        let is_tied = self.links.iter().any(|link| link.state.has_written);
        fastrand::choice(healthy).filter(|_| !is_tied).unwrap_or_else(|| self.seats_by_use()[0])
    }

    /// A key such as UUID() is worked out once, so that the row has the value by which it is placed.
    async fn with_fixed_keys(&mut self, sql: &Sql<'_>, insert: &Insert) -> Result<Vec<u8>> {
        let (link, mut edits) = (self.any_link().await?, Edits::default());
        self.give_insert_id(link).await?;
        for value in insert
            .rows
            .iter()
            .flat_map(|row| row.locators.iter().flatten())
            .filter(|value| !sql.is_constant((*value).clone()))
        {
            if sql.own(value.clone()).any(|at| sql.is_subquery(at) || sql.is_reference(at) || sql.is_unsettled(at)) {
                return Err(unplaced(&insert.table, "its key depends on other rows, columns or assignments"));
            }
            self.links[link].backend.run(text!("SET @otter_key = ", sql.copy(value.clone()))).await?;
            let literal = self.value_of(link, b"@otter_key").await?.literal;
            let end = literal.windows(9).position(|word| word == b" COLLATE ").unwrap_or(literal.len());
            edits.replace(value.clone(), &literal[..end]);
        }
        Ok(sql.edited(sql.all(), &edits))
    }

    /// Of each row's key, or `None` if the server is to choose it.
    async fn numbers(&mut self, sql: &Sql<'_>, Insert { table, rows, .. }: &Insert) -> Result<Vec<Option<i128>>> {
        let (rule, mut by_locator) = (table.rule.as_ref().expect("it is sharded"), Vec::new());
        for (position, index) in table.locators.iter().enumerate() {
            let column = &table.columns[*index];
            let values: Vec<_> =
                rows.iter().filter_map(|row| Some((*index, row.locators[position].clone()?))).collect();
            let mut located = self.locate(sql, table, &values, Purpose::Stored).await?.into_iter();
            let number =
                |row: &InsertRow| match (row.locators[position].as_ref().and_then(|_| located.next()), &column.default)
                {
                    (Some(Located::Unknown), _) => {
                        Err(unplaced(table, "its column would not hold that key as it is, or it ends in a space"))
                    }
                    (None | Some(Located::Null), _) if column.is_automatic => Ok(None),
                    (Some(Located::Number(0)), _) if column.is_automatic && is_numbered(sql, row).unwrap_or(true) => {
                        Ok(None)
                    }
                    (Some(Located::Number(number)), _) => Ok(Some(number)),
                    (Some(Located::Null), _) | (None, None) => Ok(Some(0)),
                    (None, Some(default)) => match (&column.kind, default.parse::<i128>()) {
                        (ColumnKind::Integer { .. }, Ok(number)) => Ok(Some(number / i128::from(rule.divisor))),
                        _ => Err(unplaced(table, "its key is left to a default")),
                    },
                };
            by_locator.push(rows.iter().map(number).collect::<Result<Vec<_>>>()?);
        }
        if let ([keys, ids], Some(bits)) = (&by_locator[..], rule.bits) {
            let low =
                |number: &Option<i128>| number.map(|number| number.rem_euclid((1 << bits) / i128::from(rule.divisor)));
            if keys.iter().zip(ids).any(|(key, id)| key.is_none() || low(key) != low(id)) {
                let id = &table.columns[table.locators[1]].name;
                return Err(refuse(
                    format_args!("`{id}` of a new row lacks the low {bits} bits of its shard key"),
                    "give it an id that has them",
                ));
            }
        }
        Ok(by_locator.swap_remove(0))
    }

    /// A unique key that is equal under its collation may be on another shard, where no index would see it.
    async fn check_no_twin(
        &mut self,
        sql: &Sql<'_>,
        insert: &Insert,
        parts: &BTreeMap<usize, Vec<&InsertRow>>,
    ) -> Result<()> {
        let (table, key) = (&insert.table, insert.table.locators[0]);
        let foreign = |shard: usize| {
            let rows = parts.iter().filter(|(home, _)| **home != shard).flat_map(|(_, rows)| rows);
            (shard, rows.filter_map(|row| Some((key, row.locators[0].clone()?))).collect::<Vec<_>>())
        };
        let asked: Vec<_> = (0..self.view.seats.len()).map(foreign).filter(|(_, values)| !values.is_empty()).collect();
        match (self.shards_with(sql, table, &asked).await?.is_empty(), insert.handles_duplicates) {
            (true, _) => Ok(()),
            (false, true) => Err(refuse(
                "a key that differs only in case or the like is on another shard",
                "spell it as it is stored",
            )),
            (false, false) => Err(Code::DUPLICATE
                .failure(format_args!("Duplicate entry for key '{}.{}'", table.name, table.columns[key].name))),
        }
    }

    async fn insert_parts(
        &mut self,
        sql: &Sql<'_>,
        plan: &Plan,
        insert: &Insert,
        parts: BTreeMap<usize, Vec<&InsertRow>>,
    ) -> Result<Outcome> {
        // A server tells the first number that it has generated, or else the last that it was given.
        let numbered =
            insert.rows.iter().find(|row| is_numbered(sql, row) == Some(true)).filter(|_| self.may_number(sql, insert));
        let telling = numbered.or(insert.rows.last()).map(|row| row.span.clone());
        self.stop_clock().await?;
        let mut spread = Spread::new(self);
        let work = async {
            let (mut total, mut duplicates) = (Done::NOTHING, 0);
            for (shard, rows) in &parts {
                let (link, mut edits) = (self.enter(&mut spread, *shard).await?, Edits::default());
                self.prepare_numbering(sql, insert, link).await?;
                edits.replace(
                    insert.values.clone(),
                    text!(" ", list(rows.iter().map(|row| sql.copy(row.span.clone())), ",")),
                );
                let done = self.write_part(&mut spread, link, &sql.edited(sql.all(), &edits), plan).await?;
                duplicates += done.counts().get(1).copied().unwrap_or(if sql.has(0..4, &["ignore"]) {
                    done.affected.abs_diff(1)
                } else {
                    done.affected.saturating_sub(1)
                });
                total.affected += done.affected;
                if done.insert_id > 0
                    && (total.insert_id == 0 || rows.iter().any(|row| Some(&row.span) == telling.as_ref()))
                {
                    total.insert_id = done.insert_id;
                }
            }
            let (rows, warnings) = (insert.rows.len(), self.last.new_warnings.count);
            Ok(Done {
                info: format!("Records: {rows}  Duplicates: {duplicates}  Warnings: {warnings}").into(),
                ..total
            })
        };
        let outcome = work.await;
        let done = self.conclude(spread, outcome).await?;
        if numbered.is_some() && done.insert_id > 0 {
            self.last.insert_id = done.insert_id;
        }
        Ok(Outcome::Done(done))
    }
}
