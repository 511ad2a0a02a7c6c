//! Finds where a deep page begins, without fetching the rows before it.
//!
//! With `m` rows to skip on `N` shards, each is asked for its row at `m / N`. No shard has more than `m / N` rows before
//! the least of those, so that one is not past the page. Each shard then counts its rows from the least up to its own,
//! which tells exactly how many come before the least. Those are skipped for good, and the least becomes the *bound*.
//!
//! If the rows are spread evenly, little is left to skip. Otherwise it is done again from the bound, and at least one
//! shard's share is skipped each time. If the page begins among equal rows, they are counted and taken in the shards'
//! order, as the merge would take them. All queries of a shard see one snapshot.

use super::{
    kind::{Class, Kind},
    rows::direction,
    select::{Ordering, Picks, Select},
};
use crate::{
    failure::Result,
    protocol::{Answer, Row},
    session::Session,
    sql::{list, text},
};

/// It is quicker to fetch so many.
const SHALLOW_ROWS_MAX: u64 = 200;
/// So many rows before the one that is asked for show where its equals begin.
const WINDOW_ROWS: u64 = 32;

pub struct Start {
    /// Begins with AND, or is empty.
    pub condition: Vec<u8>,
    /// For each shard, how many of the rows that meet it to leave out.
    pub offsets: Vec<u64>,
    /// How many to leave out after merging.
    pub skip: u64,
}

/// A place in the order, as conditions on a row.
#[derive(Clone)]
struct Place {
    key: Vec<u8>,
    before: Vec<u8>,
    equal: Vec<u8>,
    after: Vec<u8>,
}

struct Search<'a> {
    select: &'a Select<'a>,
    orderings: &'a [Ordering],
    kinds: &'a [Kind],
    picks: Picks,
    /// For each ordering, the cells of its key and of its literal.
    cells: Vec<(usize, usize)>,
}

impl Start {
    pub fn first_row(select: &Select) -> Self {
        Self { condition: Vec::new(), offsets: vec![0; select.parts.len()], skip: select.offset }
    }
}

pub async fn find_start(
    session: &mut Session,
    select: &Select<'_>,
    orderings: &[Ordering],
    kinds: &[Kind],
) -> Result<Start> {
    let (mut start, links) = (Start::first_row(select), Vec::from_iter(select.parts.iter().map(|part| part.link)));
    // A quotient is sorted by fewer digits than it is compared by.
    let is_rounded =
        |(ordering, kind): (&Ordering, &Kind)| kind.class == Class::Exact && select.is_quotient(&ordering.expression);
    if start.skip <= SHALLOW_ROWS_MAX
        || orderings.iter().zip(kinds).any(is_rounded)
        || !session.hold_snapshots(&links).await?
    {
        return Ok(start);
    }
    let (mut picks, mut cells) = (Picks::default(), Vec::new());
    for (Ordering { expression, written, .. }, kind) in orderings.iter().zip(kinds) {
        let key = picks.pick(kind.key_sql(expression, written)?);
        cells.push((key, kind.raw_sql(expression).map_or(key, |raw| picks.pick(raw))));
    }
    let search = Search { select, orderings, kinds, picks, cells };
    let (mut shards, mut bound) = (Vec::from_iter(0..links.len()), None::<Place>);
    while start.skip > SHALLOW_ROWS_MAX.max(select.offset / 200).max(shards.len() as u64) {
        session.check_not_interrupted()?;
        let step = start.skip / shards.len() as u64;
        let (window, from) = (step.min(WINDOW_ROWS), &start.condition);
        let order = list(orderings.iter().map(|ordering| text!(ordering.expression, direction(ordering))), ", ");
        let rest = text!(from, " ORDER BY ", order, format!(" LIMIT {}, {}", step - window, window + 1));
        let windows = search
            .ask(session, shards.iter().map(|shard| (*shard, search.picks.sql(), rest.clone())).collect())
            .await?;
        // A short shard has no more than `step` rows, and no row of its own here.
        let Some(owns) =
            windows.iter().map(|answer| search.last_place(&answer.rows, window, step)).collect::<Option<Vec<_>>>()
        else {
            break;
        };
        let Some(least) = owns.iter().flatten().map(|(place, _)| place).min_by_key(|place| &place.key).cloned() else {
            return Ok(Start { condition: b" AND FALSE".to_vec(), skip: 0, ..start });
        };

        if bound.as_ref().is_some_and(|bound| bound.key == least.key) {
            let counts = search
                .count(session, shards.iter().map(|shard| (*shard, text!(" AND ", least.equal))).collect())
                .await?;
            if counts.iter().sum::<u64>() > start.skip {
                for (shard, count) in shards.iter().zip(counts) {
                    start.offsets[*shard] = count.min(start.skip);
                    start.skip -= start.offsets[*shard];
                }
                return Ok(start);
            }
            (start.skip, start.condition, bound) =
                (start.skip - counts.iter().sum::<u64>(), text!(" AND ", least.after), None);
            continue;
        }
        let condition = |own: &Option<(Place, Option<u64>)>| match own {
            Some((own, Some(_))) if own.key == least.key => b" AND FALSE".to_vec(),
            Some((own, Some(_))) => text!(least.onwards(), " AND ", own.before),
            _ => text!(from, " AND ", least.before),
        };
        let counts = search
            .count(session, shards.iter().zip(&owns).map(|(shard, own)| (*shard, condition(own))).collect())
            .await?;
        let before = |(own, count): (&Option<(Place, Option<u64>)>, u64)| {
            own.as_ref().and_then(|(_, rank)| *rank).map_or(count, |rank| rank.saturating_sub(count))
        };
        start.skip = start.skip.saturating_sub(owns.iter().zip(counts).map(before).sum());
        start.condition = least.onwards();

        let short: Vec<_> =
            shards.iter().zip(&owns).filter(|(_, own)| own.is_none()).map(|(shard, _)| *shard).collect();
        let rests = short.iter().map(|shard| (*shard, b"1".to_vec(), text!(start.condition, " LIMIT 1"))).collect();
        let rests = search.ask(session, rests).await?;
        shards.retain(|shard| !short.iter().zip(&rests).any(|(other, rest)| other == shard && rest.rows.is_empty()));
        bound = Some(least);
    }
    Ok(start)
}

impl Place {
    fn onwards(&self) -> Vec<u8> {
        text!(" AND (", self.after, " OR ", self.equal, ")")
    }
}

impl Search<'_> {
    /// Each question has a shard's position, what to select, and what follows the WHERE. They run side by side.
    async fn ask(&self, session: &mut Session, questions: Vec<(usize, Vec<u8>, Vec<u8>)>) -> Result<Vec<Answer>> {
        let (select, mut answers) = (self.select, Vec::new());
        for (shard, items, rest) in &questions {
            let part = &select.parts[*shard];
            let query = text!(part.with, select.keyword(), select.modifiers(false), items, " ", part.body, rest);
            session.links[part.link].backend.send(&query).await?;
        }
        for (shard, ..) in questions {
            answers.push(session.links[select.parts[shard].link].backend.answer().await?);
        }
        Ok(answers)
    }

    async fn count(&self, session: &mut Session, conditions: Vec<(usize, Vec<u8>)>) -> Result<Vec<u64>> {
        let questions = conditions
            .into_iter()
            .map(|(shard, condition)| (shard, b"COUNT(*)".to_vec(), text!(condition, " LIMIT 1")));
        Ok(self.ask(session, questions.collect()).await?.iter().map(|answer| answer.parse(0).unwrap_or(0)).collect())
    }

    fn key(&self, row: &Row) -> Vec<u8> {
        let mut key = Vec::new();
        for ((ordering, kind), (cell, _)) in self.orderings.iter().zip(self.kinds).zip(&self.cells) {
            kind.encode(row[*cell].as_deref(), ordering.is_descending, &mut key);
        }
        key
    }

    /// The place of a full window's last row, with how many rows of the shard come before all its equals if the window
    /// shows that. `None` if no condition can name the place.
    fn last_place(&self, rows: &[Row], window: u64, step: u64) -> Option<Option<(Place, Option<u64>)>> {
        let Some(last) = rows.get(window as usize) else { return Some(None) };
        let place = self.place(last)?;
        let lesser = rows.iter().position(|row| self.key(row) == place.key)? as u64;
        Some(Some((place, (lesser > 0 || window == step).then_some(step - window + lesser))))
    }

    /// NULL comes before every value.
    fn place(&self, row: &Row) -> Option<Place> {
        let (mut sides, mut equal) = ([Vec::new(), Vec::new()], b"TRUE".to_vec());
        for ((ordering, kind), (key, raw)) in self.orderings.iter().zip(self.kinds).zip(&self.cells) {
            let (expression, is_null) = (&ordering.expression, text!("(", ordering.expression, ") <=> NULL"));
            let (less, same, more) = match row[*key].as_ref().zip(row[*raw].as_ref()) {
                None => (b"FALSE".to_vec(), is_null, text!("(", expression, ") IS NOT NULL")),
                Some((key, raw)) => {
                    let [less, same, more] =
                        ["<", "<=>", ">"].map(|operator| kind.compare(expression, operator, key, raw));
                    (text!("(", less?, " OR ", is_null, ")"), same?, more?)
                }
            };
            let ordered = if ordering.is_descending { [more, less] } else { [less, more] };
            sides.iter_mut().zip(ordered).for_each(|(side, condition)| side.push(text!(equal, " AND ", condition)));
            equal = text!(equal, " AND ", same);
        }
        let [before, after] = sides.map(|side| text!("(", list(side, " OR "), ")"));
        Some(Place { key: self.key(row), before, equal, after })
    }
}
