//! Looks at the shards before a job begins: all that stands in its way, and what it would move.

use std::collections::BTreeMap;

use cdc_change::{TableName, TableSchema};
use cdc_mysql::{Connection, quote, quote_table, quote_text};
use cdc_program::{Fault, Result};
use cdc_shard::{Place, Shard, ShardKey, Spread};

use super::{
    Subject,
    carriers::{Carriers, moves},
    guards::Guards,
    job::Job,
    list, numbering, replication,
    schema::key_position,
};
use crate::{
    counted,
    sync::{self, preflight},
};

/// In place of a new shard's index: a row that an unfinished job has left, one on the wrong shard, and one whose id
/// does not carry its key's bits.
const LEFT_OVER: i64 = -1;
const ASTRAY: i64 = -2;
const UNLIKE_ID: i64 = -3;

#[derive(Clone, Copy, Default)]
struct Amount {
    rows: u64,
    bytes: u64,
}

#[derive(Default)]
pub struct Survey {
    /// By the old shard and the new one. For a doubling these are estimates.
    amounts: BTreeMap<(Shard, Shard), Amount>,
    pub bare: Vec<Shard>,
    problems: Vec<Fault>,
}

/// Whether a row is in any of these places, as SQL.
pub fn in_any(places: &[Place], number: &str) -> String {
    places.iter().fold("(FALSE".to_owned(), |sql, place| format!("{sql} OR {}", place.holds_sql(number))) + ")"
}

pub fn number_sql(key: &ShardKey, schema: &TableSchema) -> Result<String> {
    let column = &schema.columns[key_position(key, schema)?];
    Ok(key.number_sql(&column.kind, &quote(&column.name)))
}

/// A table of a view that no sync fills would be neither moved nor copied anew.
async fn check_fed(subject: Subject<'_>, job: &Job, connection: &mut Connection, name: &TableName) -> Result<()> {
    let hops: Vec<_> =
        subject.feeders().iter().flat_map(|hop| subject.cluster.split(hop, &job.from)).map(|hop| hop.name).collect();
    if hops.is_empty() || sync::writers_of(connection, name, "").await?.iter().any(|writer| hops.contains(writer)) {
        return Ok(());
    }
    let error = format!("cluster `{}` is a sync's view, and no sync has filled {name}", subject.name);
    Err(Fault::stop(error, "wait for the sync's copy, or give that table a cluster of its own"))
}

/// By a map that is out of date, live rows would be taken for strays, and keys would get a second owner.
async fn check_map(subject: Subject<'_>, job: &Job) -> Result<()> {
    let known = list(&job.from.shards);
    for shard in &job.from.shards {
        if let Some(last) = Guards::open(subject, shard).await?.last_map().await?.filter(|last| *last != known) {
            return Err(Fault::stop(
                format!("`{shard}` was last switched to {last}, but the broker's map is {known}"),
                "move no rows; restore the broker's data, or set the cluster's `shards` to that list and restart the programs",
            ));
        }
    }
    Ok(())
}

impl Survey {
    pub async fn make(subject: Subject<'_>, job: &Job) -> Result<Self> {
        let Subject { config, cluster, .. } = subject;
        config.check_shards(cluster, &job.to)?;
        if !job.is_doubling {
            job.from.shards.iter().try_for_each(|shard| subject.check_whole_topic(shard))?;
        }
        if subject.has_stream() {
            config.check_captured(cluster, &job.to)?;
        }
        check_map(subject, job).await?;
        let (mut survey, mut connections, mut ranges) = (Self::default(), BTreeMap::new(), numbering::Ranges::new());
        let mut homes = BTreeMap::new();
        for shard in job.shards() {
            let mut connection = subject.connect(&shard).await?;
            let home = (connection.server.fingerprint.clone(), cluster.database_of(&shard).to_owned());
            if let Some(other) = homes.insert(home, shard.clone()) {
                return Err(Fault::reconfigure(
                    format!("`{other}` and `{shard}` are one database"),
                    "correct the `url` of one",
                ));
            }
            ranges.insert(shard.clone(), preflight::counter_range(&mut connection).await?);
            connections.insert(shard, connection);
        }
        for (shard, connection) in &mut connections {
            survey.look_at(subject, job, shard, connection, &ranges).await?;
        }
        match job.is_doubling {
            true => survey.problems.extend(Carriers::new(subject, job).await.err()),
            false => survey.compare_tables(subject, job, connections).await?,
        }
        Fault::combine(preflight::distinct(std::mem::take(&mut survey.problems))).map(|()| survey)
    }

    async fn look_at(
        &mut self,
        subject: Subject<'_>,
        job: &Job,
        shard: &Shard,
        connection: &mut Connection,
        ranges: &numbering::Ranges,
    ) -> Result<()> {
        let (is_old, tables) = (job.from.shards.contains(shard), subject.tables(connection, shard).await?);
        if tables.is_empty() && is_old {
            let error = format!("`{shard}` has no table of `{}`", subject.cluster.tables_of(shard));
            self.problems.push(Fault::reconfigure(
                error,
                "correct `database` or `tables` of the cluster, or the account's grants",
            ));
        }
        self.bare.extend(tables.is_empty().then(|| shard.clone()));
        if is_old || !job.is_doubling {
            self.problems.extend(preflight::wrong_settings(connection, &shard.server).await?);
            self.problems.extend(subject.stray_ties(connection, shard).await?);
            if connection.is_read_only().await? {
                self.problems.push(Fault::stop(format!("`{shard}` is read-only"), "turn off `read_only` there"));
            }
        }
        for name in tables.iter().filter(|_| is_old || !job.is_doubling) {
            let Some(table) = connection.table(name).await? else { continue };
            let schema = table.schema(name);
            let check = async {
                subject.check_table(connection, name, &table, !job.is_doubling).await?;
                subject.check_ties(connection, name, &table, job).await?;
                if is_old && !job.is_doubling {
                    check_fed(subject, job, connection, name).await?;
                }
                let spread = subject.cluster.layout.spread(&name.table);
                if let (Some(Spread::ByKey(key)), Some(counter)) =
                    (spread, table.auto_increment_column().map(|column| &table.columns[column]))
                {
                    let has = |index: &cdc_ddl::Index, column: &str| {
                        index.columns.iter().flatten().any(|part| part.eq_ignore_ascii_case(column))
                    };
                    let is_global = table
                        .indexes
                        .iter()
                        .any(|index| index.unique && has(index, &counter.name) && !has(index, &key.column));
                    numbering::check(job, ranges, name, &counter.name, key, is_global)?;
                }
                self.count(job, shard, connection, &schema, spread).await
            };
            let outcome = check.await;
            self.problems.extend(outcome.err());
        }
        Ok(())
    }

    /// A row on the wrong shard could be taken for a copy, and be deleted. So a move reads every key first.
    async fn count(
        &mut self,
        job: &Job,
        shard: &Shard,
        connection: &mut Connection,
        schema: &TableSchema,
        spread: Option<&Spread>,
    ) -> Result<()> {
        let (name, place) = (&schema.name, shard.place_in(&job.from.shards));
        let sql = format!(
            "SELECT IFNULL(table_rows, 0), IFNULL(data_length + index_length, 0) FROM information_schema.tables \
             WHERE table_schema = {} AND table_name = {}",
            quote_text(&name.database),
            quote_text(&name.table)
        );
        let (estimate, bytes): (u64, u64) = connection.first(sql).await?.unwrap_or_default();
        let old_places = job.old_places(shard);
        let elsewhere = |index| (index, estimate / 2);
        let counts: Vec<(i64, u64)> = match (spread, place) {
            (Some(Spread::ByKey(_)), Some(Place { count, index })) if job.is_doubling => {
                [index, index + count].map(i64::from).map(elsewhere).into()
            }
            _ if job.is_doubling => Vec::new(),
            (Some(Spread::ByKey(key)), _) => {
                let number = number_sql(key, schema)?;
                let (own, left_over) = (in_any(place.as_slice(), &number), in_any(&old_places, &number));
                let unlike = key.id_column.as_ref().zip(key.bits).map_or("FALSE".to_owned(), |(id, bits)| {
                    format!("({} ^ {}) & {}", quote(id), quote(&key.column), (1_u64 << bits) - 1)
                });
                let index = Place::index_sql(&number, &job.to.len().to_string());
                let fate = format!(
                    "CASE WHEN {own} THEN IF({unlike}, {UNLIKE_ID}, CAST({index} AS SIGNED)) WHEN {left_over} THEN {LEFT_OVER} ELSE {ASTRAY} END"
                );
                connection.rows(format!("SELECT {fate}, COUNT(*) FROM {} GROUP BY 1", quote_table(name))).await?
            }
            _ => {
                let rows = connection.one(format!("SELECT COUNT(*) FROM {}", quote_table(name))).await?;
                let is_model = place.is_some_and(|place| place.index == 0);
                let takers = (0..).zip(&job.to).filter(|(_, taker)| is_model && !job.from.shards.contains(taker));
                takers
                    .map(|(index, _)| (index, rows))
                    .chain((old_places.is_empty() && rows > 0).then_some((ASTRAY, rows)))
                    .collect()
            }
        };
        let total: u64 = if spread == Some(&Spread::Everywhere) {
            counts.first().map_or(0, |count| count.1)
        } else {
            counts.iter().map(|count| count.1).sum()
        };
        for (fate, rows) in counts {
            let held = counted(rows, "row");
            let (error, fix) = match (fate, place) {
                (LEFT_OVER, _) => continue,
                (ASTRAY, None) => (
                    format!("new shard `{shard}` already holds {held} in {name}"),
                    "name another, or TRUNCATE that table if nobody needs them",
                ),
                (ASTRAY, _) => (
                    format!("`{shard}` holds {held} of {name} whose keys belong to other shards"),
                    "move or delete them, or correct the cluster's settings",
                ),
                (UNLIKE_ID, _) => (
                    format!("{rows} ids in {name} on `{shard}` do not carry the low bits of their shard key"),
                    "correct `bits`, or take out `id`",
                ),
                _ => {
                    let amount = self.amounts.entry((shard.clone(), job.to[fate as usize].clone())).or_default();
                    amount.rows += rows;
                    amount.bytes += (u128::from(bytes) * u128::from(rows) / u128::from(total.max(1))) as u64;
                    continue;
                }
            };
            return Err(Fault::stop(error, fix));
        }
        Ok(())
    }

    async fn compare_tables(
        &mut self,
        subject: Subject<'_>,
        job: &Job,
        mut connections: BTreeMap<Shard, Connection>,
    ) -> Result<()> {
        for (giver, taker, _) in moves(subject, job) {
            let mut source = connections.remove(&giver).expect("each shard has one");
            let target = connections.get_mut(&taker).expect("each shard has one");
            let is_fed = subject.config.all_hops().any(|hop| {
                (&hop.from, &hop.to) == (&giver.server, &taker.server)
                    && hop.rename.is_empty()
                    && hop.tables.covers_database(subject.cluster.database_of(&taker))
            });
            if is_fed || replication::channel(target, &mut source).await?.is_some() {
                let error = format!("`{taker}` follows `{giver}`, so it would get every row and every delete of that");
                self.problems.push(Fault::stop(error, "detach and empty it, or use --double"));
            }
            for name in subject.tables(&mut source, &giver).await? {
                let there = TableName::new(subject.cluster.database_of(&taker), &name.table);
                let alike = preflight::check_alike(
                    (&giver.to_string(), &mut source, &name),
                    (&taker.to_string(), target, &there),
                )
                .await;
                self.problems.extend(alike.err());
            }
            connections.insert(giver, source);
        }
        Ok(())
    }

    pub fn moving_rows(&self) -> u64 {
        self.amounts.iter().filter(|((from, to), _)| from != to).map(|(_, amount)| amount.rows).sum()
    }

    pub fn describe(&self, job: &Job) -> String {
        let about = if job.is_doubling { "about " } else { "" };
        let show = |Amount { rows, bytes }| format!("{about}{}, {:.1} MB", counted(rows, "row"), bytes as f64 / 1e6);
        let mut lines = vec![format!("from {} to {}", list(&job.from.shards), list(&job.to))];
        for taker in &job.to {
            let parts = self.amounts.iter().filter(|((_, to), _)| to == taker);
            let total = parts.clone().fold(Amount::default(), |sum, (_, part)| Amount {
                rows: sum.rows + part.rows,
                bytes: sum.bytes + part.bytes,
            });
            lines.push(format!("{taker}: {}", show(total)));
            lines.extend(parts.map(|((from, _), amount)| match (from == taker, job.is_doubling) {
                (true, _) => format!("  keeps {}", show(*amount)),
                (false, true) => format!("  has {} as the standby of {from}", show(*amount)),
                (false, false) => format!("  copies {} from {from}", show(*amount)),
            }));
        }
        lines.join("\n") + "\n"
    }
}
