//! Which shards the values in a statement lead to.

use cdc_mysql::quote;

use super::Session;
use crate::{
    cluster::{Matching, Seat, Table},
    failure::Result,
    plan::{Anchor, Located, Pin, Plan, Purpose, Question, locate},
    sql::{Edits, Span, Sql, fill, list, text},
};

/// Keeps a question below the servers' limit on columns.
const VALUES_PER_QUESTION: usize = 300;

/// What is known of the rows that a statement can touch.
pub struct Reach<'a> {
    /// For each node, the indexes of its shards in order, or `None` for all.
    nodes: Vec<Option<Vec<usize>>>,
    /// Of all their keys, if those are known.
    pub numbers: Option<Vec<i128>>,
    /// Each IN list of a node, with the shard of each entry.
    lists: Vec<(usize, &'a Pin, Vec<Option<usize>>)>,
}

pub enum Extent {
    /// No row of a sharded table counts, so any shard will do.
    Nowhere,
    One(usize),
    Several,
}

impl Reach<'_> {
    pub fn extent(&self) -> Extent {
        let mut shards = self.nodes.iter().flatten().flatten();
        match shards.next() {
            _ if self.nodes.iter().any(Option::is_none) => Extent::Several,
            None => Extent::Nowhere,
            Some(first) if shards.all(|other| other == first) => Extent::One(*first),
            Some(_) => Extent::Several,
        }
    }

    pub fn is_pinned(&self, anchor: &Anchor) -> bool {
        self.nodes[anchor.node].is_some()
    }

    /// Those that may have rows of the anchors. There is always one, to say what no rows give.
    pub fn shards(&self, anchors: &[Anchor], count: usize) -> Vec<usize> {
        let has = |shard: &usize| {
            anchors.iter().any(|anchor| self.nodes[anchor.node].as_ref().is_none_or(|shards| shards.contains(shard)))
        };
        Some((0..count).filter(has).collect::<Vec<_>>()).filter(|shards| !shards.is_empty()).unwrap_or(vec![0])
    }

    /// Makes a statement answer for only the rows that a shard owns, and look only for its own keys.
    pub fn edits(&self, sql: &Sql, anchors: &[Anchor], seat: &Seat) -> Edits {
        let mut edits = Edits::default();
        for anchor in anchors {
            edits.restrict(&anchor.filter, &owned(&anchor.table, &text!(sql.token(anchor.name), "."), seat));
        }
        let is_own_list = |node: usize, inside: &Span| {
            anchors.iter().any(|anchor| anchor.node == node && anchor.filter.contains(&inside.start))
        };
        for (node, pin, shards) in &self.lists {
            let Some((inside, entries)) = pin.list.as_ref().filter(|(inside, _)| is_own_list(*node, inside)) else {
                continue;
            };
            let own = entries.iter().zip(shards).filter(|(_, shard)| **shard == Some(seat.place.index as usize));
            let own = list(own.map(|(entry, _)| sql.copy(entry.clone())), ", ");
            if !own.is_empty() {
                edits.replace(inside.clone(), own);
            }
        }
        edits
    }
}

/// The condition that a row is the shard's own. `qualifier` ends in its dot.
fn owned(table: &Table, qualifier: &[u8], seat: &Seat) -> Vec<u8> {
    let (rule, column) = (table.rule.as_ref().expect("it is sharded"), &table.columns[table.locators[0]]);
    let condition = seat.place.holds_sql(&rule.number_sql(&column.kind, "?"));
    fill(&condition, &text!(qualifier, quote(&column.name)))
}

impl Session {
    pub(super) async fn reach<'a>(&mut self, sql: &Sql<'_>, plan: &'a Plan) -> Result<Reach<'a>> {
        let mut reach =
            Reach { nodes: Vec::with_capacity(plan.pins.len()), numbers: Some(Vec::new()), lists: Vec::new() };
        for (node, pins) in plan.pins.iter().enumerate() {
            let (mut shards, mut has_numbers) = ((self.view.seats.len() == 1).then(|| vec![0]), false);
            for pin in pins {
                if has_numbers && shards.as_ref().is_some_and(|shards| shards.len() <= 1) {
                    break;
                }
                let located = self.locate(sql, &pin.table, &pin.values, Purpose::Compared).await?;
                if located.contains(&Located::Unknown) {
                    continue;
                }
                let numbers = || {
                    located
                        .iter()
                        .map(|located| if let Located::Number(number) = located { Some(*number) } else { None })
                };
                let mut found: Vec<_> = numbers().flatten().map(|number| self.view.index_of(number)).collect();
                if self.view.seats.len() > 1
                    && pin.values.iter().any(|(column, _)| pin.table.matching(*column) == Matching::Loose)
                {
                    found = Box::pin(self.holders(sql, pin, found)).await?;
                } else if pin.table.matching(pin.values[0].0) != Matching::Loose {
                    reach.numbers.iter_mut().filter(|_| !has_numbers).for_each(|all| all.extend(numbers().flatten()));
                    let entries = || numbers().map(|number| number.map(|number| self.view.index_of(number))).collect();
                    reach.lists.extend(pin.list.as_ref().map(|_| (node, pin, entries())));
                    has_numbers = true;
                }
                found.sort_unstable();
                found.dedup();
                found.retain(|shard| shards.as_ref().is_none_or(|shards| shards.contains(shard)));
                shards = Some(found);
            }
            reach.numbers = reach.numbers.filter(|_| has_numbers);
            reach.nodes.push(shards);
        }
        Ok(reach)
    }

    /// Each value is there with its column.
    pub(super) async fn locate(
        &mut self,
        sql: &Sql<'_>,
        table: &Table,
        values: &[(usize, Span)],
        purpose: Purpose,
    ) -> Result<Vec<Located>> {
        let (mut located, mut open) = (Vec::with_capacity(values.len()), Vec::new());
        for (index, (column, value)) in values.iter().enumerate() {
            let known = locate(sql, value.clone(), table, *column, purpose);
            open.extend(known.is_none().then_some(index));
            located.push(known.unwrap_or(Located::Unknown));
        }
        for chunk in open.chunks(VALUES_PER_QUESTION) {
            let question = |index: &usize| Question { table, column: values[*index].0, purpose };
            let columns =
                list(chunk.iter().map(|index| question(index).sql(&sql.copy(values[*index].1.clone()))), ", ");
            let answer = Box::pin(async {
                let link = self.any_link().await?;
                self.give_insert_id(link).await?;
                self.links[link].backend.query(text!("SELECT ", columns, " LIMIT 1")).await
            });
            let answer = answer.await?;
            let parts = answer
                .columns
                .chunks(Question::COLUMNS)
                .zip(answer.rows.iter().flat_map(|row| row.chunks(Question::COLUMNS)));
            chunk
                .iter()
                .zip(parts)
                .for_each(|(index, (columns, cells))| located[*index] = question(index).read(&columns[0], cells));
        }
        Ok(located)
    }

    /// The shards that have rows for a pin whose values may equal keys of any shard. `homes` are those of its values.
    async fn holders(&mut self, sql: &Sql<'_>, pin: &Pin, homes: Vec<usize>) -> Result<Vec<usize>> {
        if let ([home], [(column, _)]) = (&homes[..], &pin.values[..])
            && pin.table.is_unique(*column)
            && !self.shards_with(sql, &pin.table, &[(*home, pin.values.clone())]).await?.is_empty()
        {
            return Ok(homes);
        }
        let everywhere: Vec<_> = (0..self.view.seats.len()).map(|shard| (shard, pin.values.clone())).collect();
        let found = self.shards_with(sql, &pin.table, &everywhere).await?;
        // That is where a row would be put, and so where its absence is locked.
        let needs_homes = found.is_empty() || homes.len() > 1 && self.is_in_transaction();
        Ok(if needs_homes { [found, homes].concat() } else { found })
    }

    /// Those of the shards that own a row with one of the values that are given for them.
    pub(super) async fn shards_with(
        &mut self,
        sql: &Sql<'_>,
        table: &Table,
        asked: &[(usize, Vec<(usize, Span)>)],
    ) -> Result<Vec<usize>> {
        let question = |(shard, values): &(usize, Vec<(usize, Span)>)| {
            let is_among = |column: &usize| {
                let own = values.iter().filter(|(other, _)| other == column).map(|(_, value)| sql.copy(value.clone()));
                text!(quote(&table.columns[*column].name), " IN (", list(own.chain([b"NULL".to_vec()]), ", "), ")")
            };
            let (any, owned) =
                (list(table.locators.iter().map(is_among), " OR "), owned(table, b"", &self.view.seats[*shard]));
            (*shard, text!("SELECT 1 FROM ", quote(&table.name), " WHERE (", any, ") AND ", owned, " LIMIT 1"))
        };
        let questions: Vec<_> = asked.iter().map(question).collect();
        self.shards_that_answer(&questions).await
    }

    /// Asks side by side, and returns the shards that give a row.
    pub(super) async fn shards_that_answer(&mut self, questions: &[(usize, Vec<u8>)]) -> Result<Vec<usize>> {
        let shards: Vec<_> = questions.iter().map(|(shard, _)| *shard).collect();
        let (links, mut found) = (self.shard_links(&shards).await?, Vec::new());
        for (link, (_, question)) in links.iter().zip(questions) {
            self.give_insert_id(*link).await?;
            self.links[*link].backend.send(question).await?;
        }
        for (link, shard) in links.iter().zip(shards) {
            found.extend((!self.links[*link].backend.answer().await?.rows.is_empty()).then_some(shard));
        }
        // A write also finds rows that are newer than its transaction's snapshot. A locking read would show them too,
        // but two transactions could then wait for each other on different shards.
        for (shard, question) in questions.iter().filter(|_| self.is_in_transaction() && !self.locks_tables) {
            if !found.contains(shard) && !self.ask_afresh(*shard, question).await?.rows.is_empty() {
                found.push(*shard);
            }
        }
        Ok(found)
    }
}
