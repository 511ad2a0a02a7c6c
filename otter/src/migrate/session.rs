//! One command's work on a job, through any number of lost connections.
//!
//! All that a job knows is on the server. So a lost connection, a lost reply and `kill -9` are met alike: claim the job,
//! which ends whatever the last attempt had under way, read its state, and go on from there.

use std::time::Duration;

use cdc_change::TableName;
use cdc_config::MysqlUrl;
use cdc_mysql::Connection;
use cdc_program::{Fault, Recovery, Result, Retries, print_line};

use super::{
    Halt, Outcome, ending, prepare,
    report::step_name,
    run::{Claims, Manner, Migration},
    spec::{Pace, Spec, Subject},
    state::{State, Step},
};
use crate::job::{Claim, Record, Request};

/// The server takes a moment to notice that a killed process is gone.
const CLAIM_WAIT: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_millis(100);
/// With the table, it names a job and its claim.
pub const JOB_PREFIX: &str = "migrate ";

pub enum Errand {
    Run { spec: Option<Spec>, holds: bool },
    Switch,
    Cancel,
    Finish { is_forced: bool },
}

/// A connection to a table's server, and its job there.
pub struct Site {
    pub connection: Connection,
    pub table: TableName,
    pub job: String,
    pub record: Record,
}

impl Site {
    pub async fn open(url: &MysqlUrl, mut table: TableName) -> Result<Self> {
        let connection = Connection::open(url).await?;
        if connection.server.lower_case_names {
            table = TableName::new(table.database.to_lowercase(), table.table.to_lowercase());
        }
        let job = format!("{JOB_PREFIX}{}", cdc_mysql::quote_table(&table));
        Ok(Self { connection, table, record: Record::new(&job), job })
    }

    pub async fn of(subject: &Subject) -> Result<Self> {
        Self::open(&MysqlUrl::from_argument(&subject.url)?, subject.table()?).await
    }

    pub async fn state(&mut self) -> Result<Option<State>> {
        self.record.load(&mut self.connection).await
    }
}

pub struct Session<'a> {
    subject: &'a Subject,
    pace: &'a Pace,
    errand: Errand,
    /// From here on a lost connection is waited for, and a job that is gone is not begun again.
    has_job: bool,
    /// Why the job is being cancelled.
    doom: Option<Fault>,
}

impl<'a> Session<'a> {
    pub fn new(subject: &'a Subject, pace: &'a Pace, errand: Errand) -> Self {
        Self { subject, pace, errand, has_job: false, doom: None }
    }

    pub async fn perform(mut self) -> Result<()> {
        let mut retries = Retries::default();
        loop {
            match self.attempt().await {
                Ok(Some(news)) => return print_line(news),
                Ok(None) => {}
                Err(Halt::Doomed(fault)) => self.doom = Some(fault),
                Err(Halt::Fault(fault)) if self.has_job => retries.after(fault).await?,
                Err(Halt::Fault(fault)) => return Err(fault),
            }
        }
    }

    /// Returns what to tell the user, or `None` to be called again.
    async fn attempt(&mut self) -> Outcome<Option<String>> {
        let mut site = Site::of(self.subject).await?;
        let claim = self.claim(&mut site).await?;
        let (stored, table) = (site.state().await?, site.table.clone());
        let is_new = stored.is_none();
        let mut state = match (stored, &self.errand) {
            (Some(state), _) => state,
            (None, _) if self.doom.is_some() => return Err(self.failure(&table)),
            (None, Errand::Cancel | Errand::Finish { .. }) => return Ok(Some(format!("{table} has no migration"))),
            (None, Errand::Run { spec: Some(spec), .. }) if !self.has_job => {
                prepare::begin(&mut site.connection, &table, spec).await?
            }
            (None, _) if self.has_job => {
                return Err(Fault::stop(
                    format!("the migration of {table} has failed or was cancelled"),
                    "see the output of the command that ended it",
                )
                .into());
            }
            (None, _) => {
                return Err(Fault::reconfigure(
                    format!("{table} has no migration"),
                    "if one has failed, its `run` says why; begin one with `otter migrate run` and --alter, --set or --to",
                )
                .into());
            }
        };
        if let Errand::Run { spec, .. } = &self.errand
            && !is_new
            && !self.has_job
        {
            let is_other = spec.as_ref().is_some_and(|spec| *spec != state.spec);
            if ending::is_outdated(&mut site.connection, &table, &state).await?
                || (is_other && state.is_instant && state.is_switched())
            {
                return Ok(site.record.remove(&mut site.connection).await.map(|()| None)?);
            }
            if is_other && state.step != Step::Cancelling {
                return Err(other_job(&table, &state).into());
            }
            if site.record.request(&mut site.connection).await? == Some(Request::Cancel) {
                site.record.ask(&mut site.connection, None).await?;
            }
        }

        let (mut remote, mut claims) = (None, Claims { source: claim, remote: None });
        if let Some(to) = &state.spec.to {
            match Site::open(&to.url(self.subject.to.as_deref())?, to.table.clone()).await {
                Ok(there) => {
                    let there = remote.insert(there);
                    let claim = Claim::take(&mut there.connection, &format!("{} here", there.job), CLAIM_WAIT).await?;
                    claims.remote = Some(claim.ok_or_else(|| self.busy(&to.table))?);
                }
                // The other server may be gone for good, and this one must still be freed.
                Err(fault) if fault.recovery == Recovery::Retry && matches!(self.errand, Errand::Cancel) => {
                    tracing::warn!("{}; leaving {} there", fault.error, to.table);
                }
                Err(fault) => {
                    return Err(Fault {
                        fix: "start that server, or give its URL and password with --to".into(),
                        ..fault
                    }
                    .into());
                }
            }
        }
        let mut migration = Migration::open(claims, site.record.clone(), &table, &mut state, self.pace).await?;
        if is_new {
            migration.create_record().await?;
        }
        let is_resuming_cancel = migration.state.step == Step::Cancelling && !self.has_job;
        self.has_job |= !is_resuming_cancel;
        let heeds_cancel = self.doom.is_none() && matches!(self.errand, Errand::Run { .. } | Errand::Switch);
        tokio::select! {
            outcome = self.work(&mut migration) => outcome,
            Err(fault) = keep_watch(&mut site, remote.as_mut(), heeds_cancel) => Err(fault.into()),
        }
    }

    async fn work(&self, migration: &mut Migration<'_>) -> Outcome<Option<String>> {
        let table = migration.names.table.clone();
        migration.learn_outcome().await?;
        match &self.errand {
            _ if self.doom.is_some() && !migration.state.is_switched() => {
                migration.cancel().await?;
                Err(self.failure(&table))
            }
            Errand::Cancel => Ok(Some(migration.cancel().await?)),
            Errand::Finish { is_forced } => Ok(Some(migration.finish(*is_forced).await?)),
            _ if migration.state.step == Step::Cancelling => Ok(migration.cancel().await.map(|_| None)?),
            Errand::Run { holds, .. } => migration.run(if *holds { Manner::Hold } else { Manner::Run }).await.map(Some),
            Errand::Switch => migration.run(Manner::Switch).await.map(Some),
        }
    }

    fn failure(&self, table: &TableName) -> Halt {
        let doom = self.doom.clone().expect("the job is doomed");
        Fault { error: format!("{}\nThe migration is cancelled, and has not changed {table}.", doom.error), ..doom }
            .into()
    }

    /// `switch` and `cancel` ask the process that has the claim, and wait until it is done.
    async fn claim(&mut self, site: &mut Site) -> Result<Claim> {
        let request = match self.errand {
            Errand::Switch => Request::Switch,
            Errand::Cancel => Request::Cancel,
            _ => {
                return Claim::take(&mut site.connection, &site.job, CLAIM_WAIT)
                    .await?
                    .ok_or_else(|| self.busy(&site.table));
            }
        };
        loop {
            if let Some(state) = site.state().await?.filter(|state| !state.is_switched()) {
                if !std::mem::replace(&mut self.has_job, true) && request == Request::Switch {
                    tracing::info!(
                        "{} will switch once it can, even if this command is stopped; it is {}",
                        site.table,
                        step_name(state.step)
                    );
                }
                site.record.ask(&mut site.connection, Some(request)).await?;
            }
            match Claim::take(&mut site.connection, &site.job, Duration::ZERO).await? {
                Some(claim) => return Ok(claim),
                None => tokio::time::sleep(POLL_EVERY).await,
            }
        }
    }

    fn busy(&self, table: &TableName) -> Fault {
        let recovery = if self.has_job { Recovery::Retry } else { Recovery::Stop };
        Fault {
            recovery,
            ..Fault::stop(
                format!("another otter is running a migration of {table}"),
                "let it end, or run `otter migrate cancel`",
            )
        }
    }
}

pub fn other_job(table: &TableName, state: &State) -> Fault {
    let way = if state.is_switched() { "finish" } else { "cancel" };
    let error = format!("{table} has another migration: {}", state.spec.show());
    Fault::stop(error, format!("run that one again, or end it with `otter migrate {way}`"))
}

/// Keeps the claims alive. Ends only with a fault.
async fn keep_watch(
    site: &mut Site,
    mut remote: Option<&mut Site>,
    heeds_cancel: bool,
) -> Result<std::convert::Infallible> {
    loop {
        tokio::time::sleep(2 * POLL_EVERY).await;
        if site.record.request(&mut site.connection).await? == Some(Request::Cancel) && heeds_cancel {
            return Err(Fault::stop(
                format!("the migration of {} is being cancelled", site.table),
                "run it again if you still want it",
            ));
        }
        if let Some(remote) = &mut remote {
            remote.connection.execute("DO 0").await?;
        }
    }
}
