//! Finds the rows in which tables differ, by checksums that the servers compute.
//!
//! A set of rows is summed up as its count and the sum of its rows' hashes. A sum, unlike XOR, notices a pair of equal
//! rows, and it can be taken apart: the sum of some rows can be subtracted from it. A set whose sums differ is cut into
//! buckets by its keys' hashes, and only the rows of buckets that differ are listed.
//!
//! A row that differs all the while is found, but for one chance in 2^31. A row that is being changed may be found too,
//! so what is found is only a suspect. The caller knows how changes travel, and so how to clear one.

mod forms;
mod key;
mod rows;

use std::collections::BTreeMap;

use cdc_change::{Column, TableName};
use cdc_mysql::Connection;
use cdc_program::Result;
pub use forms::Value;
pub use key::{Key, KeyColumns};
pub use rows::{Comparison, Definition, Range, Rows, Scope, values};

/// In one statement. From 1,000 on, MariaDB turns a list into a join.
pub const KEYS_MAX: usize = 900;
const ROWS_PER_BUCKET: u64 = 16;
const BUCKETS_MAX: u64 = 1 << 17;
/// These two bound the memory that a table takes, however much of it differs.
const LISTED_ROWS_MAX: u64 = 20_000;
const SUSPECTS_MAX: usize = 100_000;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Sum {
    pub rows: u64,
    hashes: u64,
}

/// The sources' and the target's.
pub type Sums = [Sum; 2];

impl Sum {
    fn add(&mut self, row: &[Option<Vec<u8>>]) {
        self.rows += number(&row[0]);
        self.hashes = self.hashes.wrapping_add(number(&row[1]));
    }

    fn without(self, part: Self) -> Self {
        Self { rows: self.rows.wrapping_sub(part.rows), hashes: self.hashes.wrapping_sub(part.hashes) }
    }
}

/// The low 64 bits, and 0 for NULL.
fn number(digits: &Option<Vec<u8>>) -> u64 {
    digits.iter().flatten().fold(0, |number: u64, digit| number.wrapping_mul(10).wrapping_add((digit & 0xf).into()))
}

pub struct Suspects {
    pub keys: Vec<Key>,
    /// False if there were too many to list.
    pub is_whole: bool,
}

/// Connections to the two sides.
pub struct Pair {
    pub source: Connection,
    /// `None` if the source's server has the target too. Both are then read at one moment.
    pub remote: Option<Connection>,
}

impl Pair {
    pub fn target(&mut self) -> &mut Connection {
        self.remote.as_mut().unwrap_or(&mut self.source)
    }

    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        match &mut self.remote {
            Some(remote) => both(self.source.execute(sql), remote.execute(sql)).await.map(drop),
            None => self.source.execute(sql).await.map(drop),
        }
    }

    /// Until [`Self::thaw`], each side stays as it is when it is first read.
    pub async fn freeze(&mut self) -> Result<()> {
        self.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY").await
    }

    pub async fn thaw(&mut self) -> Result<()> {
        self.execute("COMMIT").await
    }

    pub async fn sums(&mut self, comparison: &Comparison, scope: Scope<'_>) -> Result<Sums> {
        let sums = self.grouped(comparison, |rows| (total(rows), scope, ""), |_, _| ()).await?;
        Ok(sums.into_values().next().unwrap_or_default())
    }

    /// The rows of a range that differ, given its sums. If `unsettled` keys explain the difference, there are none;
    /// for that the pair must have been frozen since before the sums.
    pub async fn suspects(
        &mut self,
        comparison: &Comparison,
        range: &Range,
        mut sums: Sums,
        unsettled: &[Key],
    ) -> Result<Suspects> {
        let (scope, mut suspects) = (Scope::range(range), Suspects { keys: Vec::new(), is_whole: true });
        let count = (sums[0].rows.max(sums[1].rows) / ROWS_PER_BUCKET).clamp(1, BUCKETS_MAX);
        let unsettled = if sums[0] == sums[1] { &[] } else { unsettled };
        for keys in unsettled.chunks(KEYS_MAX) {
            let part = self.sums(comparison, Scope { keys: Some(keys), ..scope }).await?;
            sums = [sums[0].without(part[0]), sums[1].without(part[1])];
        }
        if sums[0] == sums[1] {
            return Ok(suspects);
        }

        let by_bucket = |rows: &Rows| {
            (format!("{}, {} AS `otter bucket`", total(rows), rows.bucket(count)), scope, "GROUP BY `otter bucket`")
        };
        let buckets = self.grouped(comparison, by_bucket, |_, bucket| number(&bucket[0])).await?;
        let mut buckets = buckets.into_iter().filter(|(_, sums)| sums[0] != sums[1]).peekable();
        while buckets.peek().is_some() && suspects.keys.len() < SUSPECTS_MAX {
            let (mut wanted, mut rows) = (Vec::new(), 0);
            while let Some((bucket, sums)) = buckets.next_if(|_| rows < LISTED_ROWS_MAX) {
                wanted.push(bucket);
                rows += sums[0].rows + sums[1].rows;
            }
            let listed = self.list(comparison, Scope { buckets: Some((count, &wanted)), ..scope }).await?;
            suspects.keys.extend(listed.into_iter().filter(|(_, sums)| sums[0] != sums[1]).map(|(key, _)| key));
        }
        suspects.is_whole = buckets.peek().is_none();
        Ok(suspects)
    }

    /// Those of these rows that differ now.
    pub async fn differences(&mut self, comparison: &Comparison, keys: &[Key]) -> Result<BTreeMap<Key, Sums>> {
        let mut differences = BTreeMap::new();
        // Without a key, each statement reads the whole table.
        for keys in keys.chunks(if comparison.has_key { KEYS_MAX } else { 10 * KEYS_MAX }) {
            let listed = self.list(comparison, Scope::keys(keys)).await?;
            differences.extend(listed.into_iter().filter(|(_, sums)| sums[0] != sums[1]));
        }
        Ok(differences)
    }

    async fn list(&mut self, comparison: &Comparison, scope: Scope<'_>) -> Result<BTreeMap<Key, Sums>> {
        // Without a key, one row may be there any number of times.
        let by_key = |rows: &Rows| match comparison.has_key {
            true => (format!("1, {}, {}", rows.hash(), rows.key.reads()), scope, ""),
            false => (format!("COUNT(*), 0, {} AS `otter key`", rows.key.reads()), scope, "GROUP BY `otter key`"),
        };
        self.grouped(comparison, by_key, |rows, key| rows.key.selected(key)).await
    }

    /// `query` gives a list for SELECT, its scope and its ending. The list is a count, a hash, and what `group` reads.
    async fn grouped<'a, G: Ord>(
        &mut self,
        Comparison { sources, target, .. }: &Comparison,
        query: impl Fn(&Rows) -> (String, Scope<'a>, &'a str),
        group: impl Fn(&Rows, &[Option<Vec<u8>>]) -> G,
    ) -> Result<BTreeMap<G, Sums>> {
        let tables: Vec<_> = sources.iter().chain([target]).collect();
        let select = |(index, rows): (usize, &&Rows)| {
            let (list, scope, ending) = query(rows);
            format!("{} {ending}", rows.select(&format!("{index}, {list}"), scope))
        };
        let mut selects: Vec<_> = tables.iter().enumerate().map(select).collect();
        let answers = match &mut self.remote {
            Some(remote) => {
                let theirs = selects.pop().expect("the target is the last");
                both(values(&mut self.source, selects.join(" UNION ALL ")), values(remote, theirs)).await?
            }
            None => (values(&mut self.source, selects.join(" UNION ALL ")).await?, Vec::new()),
        };
        let mut groups = BTreeMap::<G, Sums>::new();
        for row in answers.0.into_iter().chain(answers.1) {
            let index = number(&row[0]) as usize;
            groups.entry(group(tables[index], &row[3..])).or_default()[usize::from(index == sources.len())]
                .add(&row[1..]);
        }
        Ok(groups)
    }
}

/// Waits for both even if one fails, since a connection whose answer was not read is of no more use.
async fn both<T>(a: impl Future<Output = Result<T>>, b: impl Future<Output = Result<T>>) -> Result<(T, T)> {
    let (a, b) = tokio::join!(a, b);
    Ok((a?, b?))
}

fn total(rows: &Rows) -> String {
    format!("COUNT(*), SUM({})", rows.hash())
}

/// Each of these columns of the source with its namesake on the target, or `None` if one has none.
pub fn namesakes<'a>(columns: impl Iterator<Item = &'a Column>, target: &Definition) -> Option<Vec<[Value; 2]>> {
    let pair =
        |column: &Column| Some([column, &target.table.columns[target.table.column(&column.name)?]].map(Value::of));
    columns.map(pair).collect()
}

/// Whether two tables that nobody writes to hold the same values in these columns.
pub async fn are_equal(
    a: (&mut Connection, &TableName),
    b: (&mut Connection, &TableName),
    columns: &[&Column],
) -> Result<bool> {
    let (Some(source), Some(target)) = (Definition::read(a.0, a.1).await?, Definition::read(b.0, b.1).await?) else {
        return Ok(false);
    };
    let Some(pairs) = namesakes(columns.iter().copied(), &target) else { return Ok(false) };
    let Comparison { sources, target, .. } = Comparison::new([&source, &target], &pairs, 0);
    let [ours, theirs] = [&sources[0], &target].map(|rows| rows.select(&total(rows), Scope::default()));
    let (ours, theirs) = both(values(a.0, ours), values(b.0, theirs)).await?;
    Ok(ours == theirs)
}
