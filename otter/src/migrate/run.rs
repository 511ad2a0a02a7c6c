//! A migration's steps, in their order.

use std::time::{Duration, Instant};

use cdc_change::TableName;
use cdc_mysql::Connection;
use cdc_program::{Fault, Result};
use erosa::Watch;
use futures_util::future::try_join_all;

use super::{
    Halt, Outcome,
    audit::Audit,
    backlog::Backlog,
    copier::Copier,
    feed::{Feed, lost},
    original,
    plan::Plan,
    replaced, report, shadow,
    spec::Pace,
    state::{Names, State, Step},
};
use crate::{
    job::{Claim, Locker, Record, Request, Throttle, crash_point},
    verify::{Definition, Key, Pair, Range},
};

const REST: Duration = Duration::from_millis(50);
const SAVE_EVERY: Duration = Duration::from_secs(5);
/// After a hold, a table that was verified within this time is verified again.
const QUICK_VERIFICATION: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Run,
    Hold,
    /// `switch` has found no otter running the job.
    Switch,
}

pub struct Claims {
    pub source: Claim,
    pub remote: Option<Claim>,
}

impl Claims {
    async fn connect(&self) -> Result<Pair> {
        let remote = match &self.remote {
            Some(claim) => Some(claim.connect().await?),
            None => None,
        };
        Ok(Pair { source: self.source.connect().await?, remote })
    }
}

pub struct Migration<'a> {
    pub claims: Claims,
    pub names: Names,
    pub state: &'a mut State,
    pub pace: &'a Pace,
    /// For everything but rows.
    pub pair: Pair,
    pub locker: Locker,
    remote_locker: Option<Locker>,
    pub record: Record,
    saved: Instant,
    throttle: Throttle,
}

/// What copies and compares rows.
pub struct Crew<'a> {
    pub pairs: Vec<Pair>,
    pub backlog: Backlog<'a>,
    /// Rows that are compared once more under the lock.
    pub witnesses: Vec<Key>,
}

impl<'a> Migration<'a> {
    pub async fn open(
        claims: Claims,
        record: Record,
        table: &TableName,
        state: &'a mut State,
        pace: &'a Pace,
    ) -> Result<Self> {
        let (pair, watchdogs) = tokio::try_join!(claims.connect(), claims.connect())?;
        let locker = |watchdog| Locker::new(watchdog, pace.max_lock_wait);
        Ok(Self {
            names: Names::new(table, &state.spec),
            locker: locker(watchdogs.source),
            remote_locker: watchdogs.remote.map(locker),
            throttle: Throttle::new(&pace.limits)?,
            saved: Instant::now(),
            claims,
            state,
            pace,
            pair,
            record,
        })
    }

    /// The server that has the new table.
    pub fn target(&mut self) -> (&mut Connection, &mut Locker) {
        (self.pair.target(), self.remote_locker.as_mut().unwrap_or(&mut self.locker))
    }

    pub async fn create_record(&mut self) -> Result<()> {
        self.record.create(&mut self.pair.source, self.state).await
    }

    pub async fn save(&mut self) -> Result<()> {
        self.saved = Instant::now();
        self.record.save(&mut self.pair.source, self.state).await
    }

    pub async fn enter(&mut self, step: Step) -> Result<()> {
        self.state.step = step;
        self.save().await?;
        crash_point(&report::step_name(step));
        Ok(())
    }

    /// Returns what to tell the user.
    pub async fn run(&mut self, manner: Manner) -> Outcome<String> {
        while !self.state.is_switched() {
            match self.state.step {
                Step::Preparing => self.prepare().await?,
                _ if self.state.is_instant => self.alter_instantly(manner == Manner::Hold).await?,
                _ => self.copy_and_switch(manner).await?,
            }
        }
        self.tidy().await?;
        Ok(report::switched(&self.names, self.state) + &self.note_on_replaced().await?)
    }

    /// An ending for what the user is told.
    pub async fn note_on_replaced(&mut self) -> Result<String> {
        let name = replaced::name(&self.names.new);
        let is_there = self.state.spec.is_audited() && self.pair.target().has_table(&name).await?;
        let note = "has the versions that repairs replaced after the job was safe; drop it once you have looked";
        Ok(if is_there { format!("; {name} {note}") } else { String::new() })
    }

    async fn copy_and_switch(&mut self, manner: Manner) -> Outcome<()> {
        let (holds, was_safe) = (manner == Manner::Hold, self.state.was_safe);
        let plan = self.plan().await?;
        let mut pairs = try_join_all((0..self.pace.threads).map(|_| self.claims.connect())).await?;
        let (spec, url) = (&self.state.spec, &self.pair.source.url);
        let feed = match spec.is_mirrored() {
            true => Feed::Doubts(self.names.doubts.clone()),
            false => {
                let watch = Watch::open(url, &self.names.table, &plan.old.table, self.state.bookmark.clone()).await;
                Feed::Binlog(Box::new(watch.map_err(lost)?))
            }
        };
        let audit =
            spec.is_audited().then(|| Audit::new(self.pace.grace, was_safe, !was_safe || manner != Manner::Switch));
        let copier = Copier::new(&plan, spec, &mut pairs).await?;
        let mut backlog = Backlog::new(&copier, feed, audit);
        backlog.strays = self.state.repaired_rows;
        let crew = &mut Crew { pairs, backlog, witnesses: Vec::new() };

        if self.state.step == Step::Copying {
            self.copy(crew).await?;
            self.enter(Step::Verifying).await?;
        }
        if self.state.spec.is_mirrored() {
            crew.witnesses = super::switch::witnesses(&mut self.pair.source, &plan).await?;
        }
        let began = Instant::now();
        // A full verification would undo what the application may have written to the new table alone.
        if !was_safe {
            self.index_and_verify(crew).await?;
        }
        let is_quick = began.elapsed() < QUICK_VERIFICATION;
        if self.state.spec.is_audited() {
            self.audit(crew, holds).await?;
        } else if self.must_hold(holds).await? {
            while self.must_hold(holds).await? {
                self.idle(crew).await?;
            }
            if is_quick {
                self.verify(crew).await?;
            }
        }
        self.switch(crew).await
    }

    /// The server builds the deferred indexes meanwhile, and logs the chase's writes for them.
    async fn index_and_verify(&mut self, crew: &mut Crew<'_>) -> Outcome<()> {
        let (new, deferred) = (self.names.new.clone(), self.state.deferred.clone());
        let mut builder = self.claims.remote.as_ref().unwrap_or(&self.claims.source).connect().await?;
        let (built, verified) = tokio::join!(shadow::add_indexes(&mut builder, &new, &deferred), self.verify(crew));
        verified?;
        // That log is limited by `innodb_online_alter_log_max_size`. This time the chase waits.
        if built.is_err() {
            shadow::add_indexes(self.pair.target(), &new, &deferred).await?;
        }
        crash_point("indexed");
        Ok(())
    }

    pub async fn plan(&mut self) -> Outcome<Plan> {
        let old = Definition::read(&mut self.pair.source, &self.names.table).await?;
        let (Some(old), Some(new)) = (old, Definition::read(self.pair.target(), &self.names.new).await?) else {
            let error = format!("{} or {} was dropped during the migration", self.names.table, self.names.new);
            return Err(Halt::Doomed(Fault::stop(error, "run the migration again")));
        };
        Self::require_unchanged(&mut self.pair.source, &self.names, self.state).await?;
        Ok(Plan::new(&mut self.pair, old, new, &self.state.spec).await?)
    }

    pub async fn require_unchanged(connection: &mut Connection, names: &Names, state: &State) -> Outcome<()> {
        if original::printed(connection, &names.table).await?.0 == state.definition {
            return Ok(());
        }
        Err(Halt::Doomed(Fault::stop(
            format!("{} was altered during the migration", names.table),
            "run the migration again",
        )))
    }

    /// Says once that the job is ready, if it is to wait.
    pub async fn must_hold(&mut self, holds: bool) -> Result<bool> {
        let must_hold = holds && self.record.request(&mut self.pair.source).await? != Some(Request::Switch);
        if must_hold && self.state.step != Step::Ready {
            tracing::info!("{} is ready; waiting for `otter migrate switch`", self.names.table);
            self.enter(Step::Ready).await?;
        }
        Ok(must_hold)
    }

    /// Ends once the application has missed no write for a while, and after a hold once it has missed none since.
    async fn audit(&mut self, crew: &mut Crew<'_>, mut holds: bool) -> Outcome<()> {
        let mut must_start_again = true;
        loop {
            let audit = crew.backlog.audit.as_mut().expect("the job is audited");
            if std::mem::take(&mut must_start_again) {
                audit.start_again();
            }
            let step = if audit.is_clean() { Step::Ready } else { Step::Auditing };
            self.state.was_safe |= step == Step::Ready;
            audit.was_safe = self.state.was_safe;
            if step == Step::Ready && !holds {
                return Ok(());
            }
            if step != self.state.step {
                tracing::info!("{}: {}", self.names.table, report::advice(step, self.state));
                self.state.repaired_rows = crew.backlog.strays;
                self.enter(step).await?;
            }
            if holds && self.record.request(&mut self.pair.source).await? == Some(Request::Switch) {
                (holds, must_start_again) = (false, true);
            }
            self.idle(crew).await?;
        }
    }

    /// One round, with its progress saved now and then. Returns how many rows it dealt with.
    pub async fn round(&mut self, crew: &mut Crew<'_>) -> Outcome<usize> {
        let copied = (self.state.step == Step::Copying)
            .then(|| Range { after: None, through: self.state.copied_through.clone() });
        let count = crew.backlog.round(&mut crew.pairs, copied.as_ref()).await?;
        (self.state.bookmark, self.state.repaired_rows) = (crew.backlog.applied.clone(), crew.backlog.strays);
        if self.saved.elapsed() >= SAVE_EVERY {
            self.save().await?;
        }
        Ok(count)
    }

    /// Keeps up without haste, so that changes merge.
    pub async fn idle(&mut self, crew: &mut Crew<'_>) -> Outcome<()> {
        self.round(crew).await?;
        if crew.backlog.is_current {
            tokio::time::sleep(REST).await;
        }
        Ok(())
    }

    /// Only keeps up with the clients for as long as the server or a replica is past its limit.
    pub async fn yield_to_load(&mut self, crew: &mut Crew<'_>) -> Outcome<()> {
        loop {
            let reason = self.throttle.reason(&mut self.pair.source).await?;
            if std::mem::replace(&mut self.state.pause, reason).is_some() != self.state.pause.is_some() {
                self.save().await?;
            }
            if self.state.pause.is_none() {
                return Ok(());
            }
            self.round(crew).await?;
            tokio::time::sleep(5 * REST).await;
        }
    }
}
