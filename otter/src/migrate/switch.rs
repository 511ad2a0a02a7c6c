//! Puts the new table in the old one's place, with no write in between.
//!
//! LOCK TABLES waits for the open transactions and holds back new ones. Otter drains the backlog on that very
//! connection, and then one statement switches. If otter dies before it, the lock ends and the old table goes on.
//!
//! - From MySQL 8.0.13 the locking connection renames the tables itself.
//! - On other servers a second connection's RENAME queues for the lock, where it has priority over the clients. A
//!   sentry table has the name that the old table is to get, so the RENAME fails if the lock ends early. The sentry is
//!   dropped only once the RENAME is seen to wait, and by [`super::state::working_name`] it waits for the user's table.
//! - For a move, a row in a table makes the old table's triggers refuse every write.

use std::time::{Duration, Instant};

use cdc_change::TableName;
use cdc_mysql::{Connection, quote, quote_table, quote_text};
use cdc_program::{Fault, Recovery, Result};

use super::{
    Halt, Outcome, mirror, original,
    plan::Plan,
    run::{Crew, Migration},
    shadow,
    state::Step,
    triggers,
};
use crate::{
    job::{crash_point, unlock},
    verify::{Key, Pair, Rows, values},
};

const SENTRY_COLUMN: &str = "otter_sentry";
/// The lock is asked for once a round is this small, or has stopped shrinking.
const SMALL_ROUND_ROWS: usize = 100;
const ROUNDS_MAX: usize = 8;
/// With more than this to do under the lock, the clients go on and otter tries again.
const DRAINED_ROWS_MAX: usize = 5_000;
const LISTEN_MAX: Duration = Duration::from_millis(200);
const QUEUE_WITHIN: Duration = Duration::from_millis(500);
const WITNESSES_PER_PARTITION: usize = 4;

pub async fn is_sentry(connection: &mut Connection, name: &TableName) -> Result<bool> {
    Ok(connection
        .table(name)
        .await?
        .is_some_and(|table| table.columns.len() == 1 && table.column(SENTRY_COLUMN).is_some()))
}

/// Some rows from each partition of both tables. TRUNCATE and EXCHANGE PARTITION fire no trigger, and would leave these
/// in only one.
pub async fn witnesses(connection: &mut Connection, plan: &Plan) -> Result<Vec<Key>> {
    let mut keys = Vec::new();
    for Rows { name, key, .. } in [plan.source(), plan.target()] {
        let partitions = format!(
            "SELECT DISTINCT IFNULL(subpartition_name, partition_name) FROM information_schema.partitions \
             WHERE table_schema = {} AND table_name = {}",
            quote_text(&name.database),
            quote_text(&name.table)
        );
        for partition in connection.rows::<Option<String>>(partitions).await? {
            let only = partition.map(|partition| format!(" PARTITION ({})", quote(&partition))).unwrap_or_default();
            let select =
                format!("SELECT {} FROM {}{only} LIMIT {WITNESSES_PER_PARTITION}", key.reads(), quote_table(name));
            keys.extend(values(connection, select).await?.iter().map(|row| key.selected(row)));
        }
    }
    Ok(keys)
}

impl Migration<'_> {
    /// Finds out whether a switch that an earlier attempt began has happened.
    pub async fn learn_outcome(&mut self) -> Result<()> {
        if self.state.step != Step::Switching {
            return Ok(());
        }
        let (source, names) = (&mut self.pair.source, &self.names);
        let has_happened = if self.state.is_instant {
            original::printed(source, &names.table).await?.0 != self.state.definition
        } else if self.state.spec.to.is_some() {
            source.has_table(&names.moved).await?
                && source.one(format!("SELECT COUNT(*) FROM {}", quote_table(&names.moved))).await?
        } else {
            source.has_table(&names.old).await? && !is_sentry(source, &names.old).await?
        };
        self.enter(if has_happened { Step::Tidying } else { Step::Verifying }).await
    }

    pub async fn alter_instantly(&mut self, holds: bool) -> Outcome<()> {
        while self.must_hold(holds).await? {
            tokio::time::sleep(LISTEN_MAX).await;
        }
        let (source, table) = (&mut self.claims.source.connect().await?, &self.names.table.clone());
        self.locker.lock(source, &[table]).await?;
        // Only from here on can a new definition be taken for this job's own.
        Self::require_unchanged(source, &self.names, self.state).await?;
        self.enter(Step::Switching).await?;
        let outcome =
            source.execute(shadow::instant_alter(table, self.state.spec.alter.as_deref().unwrap_or_default())).await;
        unlock(source).await?;
        crash_point("renamed");
        match outcome {
            Ok(_) => {}
            // A table takes only so many instant changes.
            Err(fault) if fault.recovery == Recovery::Stop => {
                (self.state.is_instant, self.state.may_be_instant) = (false, false);
                return Ok(self.enter(Step::Preparing).await?);
            }
            Err(fault) => return Err(fault.into()),
        }
        Ok(self.enter(Step::Tidying).await?)
    }

    pub async fn switch(&mut self, crew: &mut Crew<'_>) -> Outcome<()> {
        let plan = crew.backlog.copier.plan;
        if self.state.spec.is_audited() {
            carry_counter(&mut self.pair, plan).await?;
            return Ok(self.enter(Step::Tidying).await?);
        }
        // Clients of a double write would wait behind it on older servers, and their writes keep the statistics fresh.
        if !self.state.spec.is_mirrored() {
            self.pair.target().execute(format!("ANALYZE TABLE {}", quote_table(&self.names.new))).await?;
        }
        self.arm(plan).await?;
        self.enter(Step::Switching).await?;
        let server = &self.pair.source.server;
        let needs_renamer = self.state.spec.to.is_none() && (server.mariadb || server.version < 80013);
        let mut renamer = if needs_renamer { Some(self.claims.source.connect().await?) } else { None };
        while !self.try_switch(crew, renamer.as_mut()).await? {
            let until = Instant::now() + self.locker.rest();
            while Instant::now() < until {
                self.idle(crew).await?;
            }
        }
        crash_point("renamed");
        Ok(self.enter(Step::Tidying).await?)
    }

    async fn try_switch(&mut self, crew: &mut Crew<'_>, renamer: Option<&mut Connection>) -> Outcome<bool> {
        self.yield_to_load(crew).await?;
        original::refuse_children(&mut self.pair.source, &self.names.table).await.map_err(super::feed::lost)?;
        if renamer.is_some() {
            let sentry = format!("{} ({SENTRY_COLUMN} INT PRIMARY KEY)", quote_table(&self.names.old));
            self.pair.source.execute(format!("CREATE TABLE IF NOT EXISTS {sentry}")).await?;
        }
        if self.state.spec.is_mirrored() {
            crew.witnesses.extend(
                witnesses(&mut self.pair.source, crew.backlog.copier.plan)
                    .await?
                    .into_iter()
                    .chain(self.state.copied_through.clone()),
            );
            crew.witnesses.sort();
            crew.witnesses.dedup();
        }
        for _ in 0..ROUNDS_MAX {
            if self.round(crew).await? <= SMALL_ROUND_ROWS && crew.backlog.is_current {
                break;
            }
        }
        if !crew.backlog.is_current {
            return Ok(false);
        }

        let (names, spec) = (&self.names, &self.state.spec);
        let mut tables = vec![&names.table, if spec.to.is_some() { &names.moved } else { &names.new }];
        tables.extend(spec.is_mirrored().then_some(&names.doubts));
        tables.extend(renamer.is_some().then_some(&names.old));
        let asked = Instant::now();
        if !self.locker.try_lock(&mut crew.pairs[0].source, &tables).await? {
            return Ok(false);
        }
        let outcome = self.switch_locked(crew, renamer).await;
        let unlocked = unlock(&mut crew.pairs[0].source).await;
        let has_switched = outcome?;
        unlocked?;
        match has_switched {
            true => tracing::info!("switched; writes were paused for {} ms", asked.elapsed().as_millis()),
            false => tracing::info!("the switch would have paused writes for too long; trying again"),
        }
        Ok(has_switched)
    }

    async fn switch_locked(&mut self, crew: &mut Crew<'_>, renamer: Option<&mut Connection>) -> Outcome<bool> {
        crash_point("locked");
        let (plan, pairs) = (crew.backlog.copier.plan, &mut crew.pairs[..1]);
        self.require_same_table(&mut pairs[0], plan).await?;
        crew.backlog.listen_for(&mut pairs[0], LISTEN_MAX).await?;
        if !crew.backlog.is_current || crew.backlog.dirty.len() > DRAINED_ROWS_MAX {
            return Ok(false);
        }
        crew.backlog.apply(pairs, None).await?;
        if !crew.backlog.is_empty() {
            // Nothing can have changed, so this judges the accused.
            crew.backlog.apply(pairs, None).await?;
            return Ok(false);
        }
        if !pairs[0].differences(&plan.comparison, &crew.witnesses).await?.is_empty() {
            let error = format!("{} lost or gained rows with no trigger firing, as by TRUNCATE", plan.old.name);
            return Err(Halt::Doomed(Fault::stop(error, "run the migration again")));
        }
        carry_counter(&mut pairs[0], plan).await?;
        crash_point("drained");

        let (locked, names) = (&mut pairs[0].source, &self.names);
        let [table, old, new, moved] = [&names.table, &names.old, &names.new, &names.moved].map(quote_table);
        if self.state.spec.to.is_some() {
            return Ok(locked.execute(format!("INSERT INTO {moved} VALUES (TRUE)")).await.map(|_| true)?);
        }
        // This is the one statement that subscribers see, so it tells them what it does.
        let what = self.state.spec.show().replace("*/", "* /");
        let rename = format!("RENAME TABLE /* otter migrate {what} */ {table} TO {old}, {new} TO {table}");
        match renamer {
            None => Ok(locked.execute(rename).await.map(|_| true)?),
            Some(renamer) => Ok(self.swap(locked, renamer, rename).await?),
        }
    }

    async fn swap(&mut self, locked: &mut Connection, renamer: &mut Connection, rename: String) -> Result<bool> {
        let is_queued = format!(
            "SELECT COUNT(*) FROM information_schema.processlist WHERE id = {} AND state = 'Waiting for table metadata lock'",
            renamer.driver.id()
        );
        let release = async {
            let drop_sentry = async {
                let began = Instant::now();
                while !self.pair.source.one::<bool>(&is_queued).await? {
                    if began.elapsed() > QUEUE_WITHIN {
                        return Ok(false);
                    }
                }
                crash_point("rename-queued");
                locked.execute(format!("DROP TABLE {}", quote_table(&self.names.old))).await?;
                crash_point("sentry-dropped");
                Ok::<_, Fault>(true)
            };
            let is_dropped = drop_sentry.await;
            unlock(locked).await.and(is_dropped)
        };
        let (renamed, is_dropped) = tokio::join!(renamer.execute(rename), release);
        if is_dropped? { renamed.map(|_| true) } else { Ok(false) }
    }

    /// No row tells of a change to the definition or the triggers.
    async fn require_same_table(&mut self, pair: &mut Pair, plan: &Plan) -> Outcome<()> {
        let (state, table) = (&*self.state, &self.names.table);
        Self::require_unchanged(&mut pair.source, &self.names, state).await?;
        let listed = triggers::listed(&mut pair.source, table).await?;
        let own = listed.iter().filter(|(name, _)| !triggers::is_otters(name)).map(|(name, created)| (name, created));
        let ours = match &state.spec {
            spec if spec.is_mirrored() => mirror::names(table).to_vec(),
            spec if spec.to.is_some() => {
                mirror::guards(plan, &self.names).into_iter().map(|guard| guard.name).collect()
            }
            _ => Vec::new(),
        };
        let changed =
            |what: &str| Halt::Doomed(Fault::stop(format!("{what} during the migration"), "run the migration again"));
        if !own.eq(state.triggers.iter().map(|trigger| (&trigger.name, &trigger.created)))
            || !ours.iter().all(|ours| listed.iter().any(|(name, _)| name == ours))
        {
            return Err(changed(&format!("the triggers of {table} were changed")));
        }

        Ok(())
    }
}

/// The old table may have given out numbers that no row has any more.
async fn carry_counter(pair: &mut Pair, plan: &Plan) -> Result<()> {
    let counted = plan.old.table.auto_increment_column().and_then(|column| plan.heirs[column]);
    if counted.is_some() && counted == plan.new.table.auto_increment_column() {
        let next = original::printed(&mut pair.source, &plan.old.name).await?.1;
        if original::printed(pair.target(), &plan.new.name).await?.1 < next {
            pair.target()
                .execute(format!("ALTER TABLE {} AUTO_INCREMENT = {next}", quote_table(&plan.new.name)))
                .await?;
        }
    }
    Ok(())
}
