//! The one write that a migration makes: it gives the new table the rows that the old one has now.
//!
//! The server converts the values, by INSERT … SELECT, as it would for ALTER TABLE. For a move, the rows are first
//! carried to a temporary table on the other server.
//!
//! In a double write others write the new table too. A row is then copied under a share lock on the old one, so no
//! write can come between reading and writing it. Rows that a client has locked are left for later: a transaction that
//! never waits is in no deadlock.

use std::{collections::BTreeSet, time::Duration};

use cdc_change::TableName;
use cdc_mysql::{quote, quote_table};
use cdc_program::{Fault, Recovery, Result};

use super::{
    plan::Plan,
    replaced,
    spec::{Mode, Spec},
    state::working_name,
};
use crate::{
    apply::Manner,
    job::{can_skip_locked, for_share, share_lock, transfer},
    target::{Cascades, Mapping, TargetTable},
    verify::{Definition, KEYS_MAX, Key, Pair, Range, Scope, values},
};

/// Past these, looking for more rows that the new table refuses only delays the news.
const REFUSALS_MAX: usize = 25;
const TRIES_MAX: usize = 5;
/// On a server that cannot skip locked rows. InnoDB takes the transaction with fewer locks and writes as a deadlock's
/// victim, and so many neighbours need only a lock or two.
const WAITING_ROWS_MAX: usize = 100;
const ROW_WAIT_MAX: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Replace,
    /// Replace, and put the new table's versions aside, in [`replaced`].
    ReplaceAndKeep,
    /// Leave the rows that the new table has.
    Fill,
}

/// The rows that were not copied. The new table has no stale version of one that it refused.
#[derive(Default)]
pub struct Left {
    pub refused: Vec<(Key, String)>,
    pub postponed: Vec<Key>,
}

pub struct Copier<'a> {
    pub plan: &'a Plan,
    /// For a move: the table that rows are carried to.
    landing: Option<TargetTable>,
    takes_locks: bool,
}

fn staging_name(plan: &Plan) -> TableName {
    working_name(&plan.new.name, "rows")
}

fn without(keys: &[Key], others: Vec<Key>) -> Vec<Key> {
    let others = BTreeSet::from_iter(others);
    keys.iter().filter(|key| !others.contains(key)).cloned().collect()
}

impl<'a> Copier<'a> {
    /// Makes each pair ready to copy and to compare.
    pub async fn new(plan: &'a Plan, spec: &Spec, pairs: &mut [Pair]) -> Result<Self> {
        let mut landing = None;
        for pair in pairs {
            pair.execute(&plan.set_zone).await?;
            let Some(remote) = &mut pair.remote else { continue };
            let (name, table) = if plan.is_plain_copy() {
                (plan.new.name.clone(), (plan.new.table.clone(), plan.new.create.clone()))
            } else {
                let columns: Vec<_> =
                    (0..plan.old.table.columns.len()).map(|column| plan.old.declaration(column)).collect();
                let name = staging_name(plan);
                let create = format!(
                    "TABLE {} (`otter id` BIGINT AUTO_INCREMENT PRIMARY KEY, {}) ENGINE = InnoDB CHARSET = utf8mb4",
                    quote_table(&name),
                    columns.join(", ")
                );
                remote.execute(format!("CREATE TEMPORARY {create}")).await?;
                let table = remote.parse_table(&name, format!("CREATE {create}").as_bytes())?;
                (name, (table, Vec::new()))
            };
            let Definition { table: old, name: old_name, .. } = &plan.old;
            let mapping = Mapping { name, is_excluded: &|_| false, is_shared: false };
            landing = Some(TargetTable::new(
                old.schema(old_name),
                mapping,
                (&table.0, &table.1),
                &Cascades::default(),
                &remote.server,
            )?);
        }
        Ok(Self { plan, landing, takes_locks: spec.mode == Mode::DoubleWrite })
    }

    /// Copies a range that only otter writes to. Returns how many rows it has.
    pub async fn copy_range(&self, pair: &mut Pair, range: &Range) -> Result<(u64, Left)> {
        match self.transact(pair, async |pair| self.insert(pair, Scope::range(range)).await).await? {
            Ok(rows) => Ok((rows, Left::default())),
            // An earlier run may have copied some of it.
            Err(_) => {
                let keys = self.plan.source().keys(&mut pair.source, Scope::range(range), "").await?;
                Ok((keys.len() as u64, self.copy_keys(pair, &keys, Write::Replace, None).await?))
            }
        }
    }

    /// Rows outside `range` are only deleted.
    pub async fn copy_keys(&self, pair: &mut Pair, keys: &[Key], write: Write, range: Option<&Range>) -> Result<Left> {
        let batch_keys = match write {
            _ if !self.takes_locks || can_skip_locked(&pair.source.server) => KEYS_MAX,
            Write::Fill => WAITING_ROWS_MAX,
            Write::Replace | Write::ReplaceAndKeep => 1,
        };
        let (mut left, mut batches) = (Left::default(), keys.chunks(batch_keys).rev().collect::<Vec<_>>());
        let delete = async |pair: &mut Pair, keys: &[Key]| match self.takes_locks {
            true => Ok(0),
            false => pair.target().execute(self.plan.target().delete(keys)).await,
        };
        while let Some(keys) = batches.pop() {
            let copy = async |pair: &mut Pair| match self.takes_locks {
                true => self.copy_locked(pair, keys, write).await,
                false => {
                    delete(pair, keys).await?;
                    self.insert(pair, Scope { range, ..Scope::keys(keys) }).await.map(|_| Vec::new())
                }
            };
            let outcome = if left.refused.len() < REFUSALS_MAX { Some(self.transact(pair, copy).await?) } else { None };
            if !matches!(outcome, Some(Ok(_))) {
                self.transact(pair, async |pair| delete(pair, keys).await).await??;
            }
            match (outcome, keys) {
                (Some(Ok(busy)), _) => left.postponed.extend(busy),
                (Some(Err(refusal)), [key]) => {
                    let reason = refusal.error.split_once(" answers: ").map_or(&*refusal.error, |(_, reason)| reason);
                    left.refused.push((key.clone(), reason.to_owned()));
                }
                (Some(Err(_)), _) => batches.extend(keys.chunks(keys.len().div_ceil(2)).rev()),
                (None, _) => left.postponed.extend_from_slice(keys),
            }
        }
        Ok(left)
    }

    /// The inner error is the new table's refusal. BEGIN would end a LOCK TABLES, so it is not used.
    async fn transact<T>(&self, pair: &mut Pair, work: impl AsyncFn(&mut Pair) -> Result<T>) -> Result<Result<T>> {
        // The server frees the rows if otter is frozen. With a move, the source may have to wait for the target.
        let (begin, end) = match self.takes_locks {
            true => (", @otter_idle = @@wait_timeout, wait_timeout = 10", ", wait_timeout = @otter_idle"),
            false => ("", ""),
        };
        let mut tries = 1..TRIES_MAX;
        loop {
            pair.execute(&format!("SET autocommit = 0{begin}")).await?;
            let outcome = work(pair).await;
            let ending = format!("{}; SET autocommit = 1{end}", if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" });
            for connection in pair.remote.iter_mut().chain([&mut pair.source]) {
                connection.execute(&ending).await?;
            }
            match outcome {
                Err(fault) if fault.recovery == Recovery::Retry && tries.next().is_some() => {}
                Err(fault) if fault.recovery != Recovery::Stop => return Err(fault),
                outcome => return Ok(outcome),
            }
        }
    }

    /// Returns the rows that clients hold.
    async fn copy_locked(&self, pair: &mut Pair, keys: &[Key], write: Write) -> Result<Vec<Key>> {
        let (source, target) = (self.plan.source(), self.plan.target());
        let mut locked = self.lock(pair, keys, write).await?;
        let mut busy = without(keys, locked.clone());
        match write {
            Write::Fill => locked = without(&locked, target.keys(pair.target(), Scope::keys(&locked), "").await?),
            // A key with no row is not locked. Triggers leave no row there, and an audit looks at it again.
            Write::Replace | Write::ReplaceAndKeep => {
                busy = source.keys(&mut pair.source, Scope::keys(&busy), "").await?;
                let stale = if self.landing.is_some() { without(keys, busy.clone()) } else { locked.clone() };
                if write == Write::ReplaceAndKeep {
                    pair.target().execute(replaced::keep(self.plan, &stale)).await?;
                }
                pair.target().execute(target.delete(&stale)).await?;
            }
        }
        self.insert(pair, Scope::keys(&locked)).await.map(|_| busy)
    }

    async fn lock(&self, pair: &mut Pair, keys: &[Key], write: Write) -> Result<Vec<Key>> {
        let (source, server) = (self.plan.source(), pair.source.server.clone());
        if can_skip_locked(&server) {
            return source
                .keys(&mut pair.source, Scope::keys(keys), &format!("{} SKIP LOCKED", for_share(&server)))
                .await;
        }
        let mut free = keys.to_vec();
        // A row that a client is changing is gone from the old table or in the new one, to those who see uncommitted rows.
        if write == Write::Fill && self.landing.is_none() {
            pair.source.execute("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED").await?;
            free = source.keys(&mut pair.source, Scope::keys(keys), "").await?;
            free = without(&free, self.plan.target().keys(&mut pair.source, Scope::keys(keys), "").await?);
        }
        let select = share_lock(&server, &source.select(&source.key.reads(), Scope::keys(&free)), true, ROW_WAIT_MAX);
        Ok(values(&mut pair.source, select)
            .await
            .unwrap_or_default()
            .iter()
            .map(|row| source.key.selected(row))
            .collect())
    }

    async fn insert(&self, pair: &mut Pair, scope: Scope<'_>) -> Result<u64> {
        let (plan, (columns, values)) = (self.plan, self.plan.assignments(None));
        let insert = format!("INSERT INTO {} ({})", quote_table(&plan.new.name), columns.join(", "));
        let rows = match &self.landing {
            None => {
                pair.source.execute(format!("{insert} {}", plan.source().select(&values.join(", "), scope))).await?
            }
            Some(landing) => {
                pair.execute("SET time_zone = '+00:00'").await?;
                let Pair { source, remote: Some(remote) } = pair else { unreachable!("a move has two connections") };
                let manner = Manner::Live { cascades: false };
                let carried =
                    transfer((source, &landing.source), &plan.source().condition(scope), (remote, landing), manner)
                        .await;
                pair.execute(&plan.set_zone).await?;
                let rows = carried?;
                if !plan.is_plain_copy() {
                    let (staging, alias) = (&landing.quoted, quote(&plan.old.name.table));
                    let convert =
                        format!("{insert} SELECT {} FROM {staging} {alias}; DELETE FROM {staging}", values.join(", "));
                    pair.target().execute(convert).await?;
                }
                rows
            }
        };
        // A row whose key was rounded could never be found again.
        if let Some(keys) = scope.keys.filter(|_| plan.may_change_keys)
            && pair.target().one::<u64>(plan.target().select("COUNT(*)", Scope::keys(keys))).await? != rows
        {
            return Err(Fault::stop("its key would change", "keep the key's type"));
        }
        Ok(rows)
    }
}
