//! `otter migrate`: changes or moves a table while clients use it.
//!
//! `session` claims the job and keeps it going through lost connections. `run` takes it through its steps: `prepare`
//! makes the new table from a `plan`, `passes` copies and verifies it while a `backlog` keeps it up to date, `switch`
//! puts it in place, and `ending` removes what is left.
//!
//! Until the switch nothing changes the user's rows or columns, so a job can be cancelled or fail at any point.

mod audit;
mod backlog;
mod carried;
mod copier;
mod ending;
mod expression;
mod feed;
mod fill;
mod mirror;
mod original;
mod overview;
mod passes;
mod plan;
mod prepare;
mod remains;
mod replaced;
mod report;
mod run;
mod session;
mod shadow;
mod spec;
mod state;
mod switch;
mod triggers;
mod words;

use cdc_program::{Fault, Result};
use clap::Subcommand;
pub(crate) use overview::{jobs, release};
use session::{Errand, Session};
use spec::{Change, Pace, Subject};

#[derive(Subcommand)]
pub enum MigrateCommand {
    /// Copy, verify and switch; run it again to resume
    Run {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        change: Change,
        /// Print the plan and the disk that it needs, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Keep the new table up to date until `otter migrate switch`
        #[arg(long)]
        hold: bool,
        #[command(flatten)]
        pace: Pace,
    },
    /// Show how far a table's migration is
    Status {
        #[command(flatten)]
        subject: Subject,
        #[arg(long)]
        json: bool,
    },
    /// Let a migration that is held switch, and wait until it has
    Switch(Errands),
    /// Stop a migration that has not switched, and remove all that it made
    Cancel(Errands),
    /// After the switch, drop the old table and the triggers
    Finish {
        #[command(flatten)]
        errands: Errands,
        /// After a move, drop the old table even if it has rows that the new one lacks
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Errands {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    pace: Pace,
}

/// Why a step ends early.
enum Halt {
    /// The job stays as it is, and can go on later.
    Fault(Fault),
    /// The job cannot succeed, and is cancelled.
    Doomed(Fault),
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

type Outcome<T> = Result<T, Halt>;

impl MigrateCommand {
    pub async fn run(self) -> Result<()> {
        let (Errands { subject, pace }, errand) = match self {
            Self::Run { subject, change, dry_run: true, .. } => {
                return report::preview(&subject, change.spec(&subject)?).await;
            }
            Self::Status { subject, json } => return report::status(&subject, json).await,
            Self::Run { subject, change, hold, pace, .. } => {
                let errand = Errand::Run { spec: change.spec(&subject)?, holds: hold };
                (Errands { subject, pace }, errand)
            }
            Self::Switch(errands) => (errands, Errand::Switch),
            Self::Cancel(errands) => (errands, Errand::Cancel),
            Self::Finish { errands, force } => (errands, Errand::Finish { is_forced: force }),
        };
        Session::new(&subject, &pace, errand).perform().await
    }
}
