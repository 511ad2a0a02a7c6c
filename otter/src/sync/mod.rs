//! A sync: it creates the missing tables, copies their rows, then follows the topic. With several [`sites`] it does
//! so from each site down to the next, and also carries writes up.
//!
//! All that a sync knows is on the target, in the same transactions as the rows. So every fault is met the same way:
//! drop the connections, read the mark, and go on from there.

mod admission;
mod copy;
mod doctor;
mod hops;
mod intake;
mod overflow;
mod rows;
mod schema_change;
mod session;
mod share;
mod sites;
mod state;

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

pub use admission::{exclusion, writers_of};
use cdc_change::Cursor;
use cdc_config::{Config, Hop, Role};
use cdc_link::{BrokerClient, Controls, Frame, FromConsumer, Link, Report, ToConsumer};
use cdc_monitor::{Gauge, Task, TaskState};
use cdc_program::{Fault, Recovery, Result, Retries};
pub use doctor::examine;
pub use hops::{cluster_record, hops, run, some_hops};
use session::Session;
use sites::{Ascent, Watch};
pub use sites::{Note, conflicts, preflight, realign};

use crate::{apply::Failure, subscription_name, target};

pub type BrokerLink = Link<ToConsumer, FromConsumer>;

const CLASH_WAIT: Duration = Duration::from_millis(200);
const CLASHES_MAX: u32 = 10;

/// How to apply the stretch of the topic in which a group has failed.
#[derive(Clone, Copy, Default)]
struct Caution {
    until: u64,
    /// One change at a time, to find the one at fault or in conflict. Otherwise only one group at a time.
    is_searching: bool,
}

struct Supervisor {
    config: Config,
    hop: Hop,
    broker: BrokerClient,
    task: Task,
    caution: Caution,
    /// Why it waits for an operator, and the count of `resume`s at that time.
    stopped: Option<(Report, u64)>,
    has_run: bool,
    /// Outlives the sessions of an upward hop, as it may have read much.
    watch: Option<Watch>,
    copied: Arc<AtomicU64>,
    /// The offset of the change at which a reshard's hop has failed, and how often it has since.
    clashes: (Option<u64>, u32),
}

/// Runs until its settings turn out to be wrong. A sync that stops at its data waits for an operator instead, but a
/// reshard's hop ends. It counts in `copied` the rows of its snapshots.
pub async fn run_hop(config: Config, hop: Hop, copied: Arc<AtomicU64>) -> Result<()> {
    let broker = BrokerClient::new(&config, &hop.from);
    let mut supervisor = Supervisor {
        task: Task::start("sync", &hop.name),
        config,
        hop,
        broker,
        caution: Caution::default(),
        stopped: None,
        has_run: false,
        watch: None,
        copied,
        clashes: (None, 0),
    };
    let mut retries = Retries::default();
    loop {
        match supervisor.hold_link().await {
            Ok(()) => {}
            Err(fault) if fault == retired() => {
                tracing::warn!("{}", fault.about(&supervisor.hop));
                return supervisor.broker.unsubscribe(&subscription_name(&supervisor.hop.name)).await;
            }
            Err(fault) => {
                supervisor.task.meets(&fault);
                retries.after(fault.about(&supervisor.hop)).await?;
            }
        }
    }
}

impl Supervisor {
    async fn hold_link(&mut self) -> Result<()> {
        let (mut link, controls) = match open_link(&self.broker, &self.hop.name).await {
            Ok(opened) => opened,
            Err(fault) => {
                // A wrong password is worth knowing before the broker is up.
                let urls = &self.config.server(&self.hop.to)?.urls;
                let unfit =
                    target::connect_to_primary(urls).await.err().filter(|fault| fault.recovery != Recovery::Retry);
                return Err(unfit.filter(|_| !self.has_run).unwrap_or(fault));
            }
        };
        self.stopped.take_if(|(_, resumes)| *resumes != controls.resumes);
        let waiting =
            self.stopped.as_ref().map(|(report, _)| report.clone()).or(controls.paused.then_some(Report::Paused));
        if let Some(report) = waiting {
            self.task.set(if report == Report::Paused { TaskState::Paused } else { TaskState::Stopped });
            link.send(&FromConsumer::Progress(None, report));
            while link.receive().await.is_ok() {}
            return Ok(());
        }

        let Err(Failure { fault, offset, group_end, .. }) = self.apply(&mut link, &controls).await;
        let is_known =
            offset.is_some() || group_end.is_none_or(|end| self.caution.is_searching && end <= self.caution.until);
        if let Some(until) = group_end.filter(|_| !is_known) {
            self.caution = Caution { until, is_searching: fault.recovery != Recovery::Retry };
        }
        match fault.recovery {
            Recovery::Retry if fault == cdc_link::controls_changed() => Ok(()),
            Recovery::Retry => {
                link.close_with(&FromConsumer::Progress(None, Report::Retrying { fault: fault.clone() })).await;
                Err(fault)
            }
            _ if !is_known => Ok(()),
            // A row that a client has moved between shards clashes with itself, until another hop has deleted it.
            _ if self.hop.is_move && offset.is_some() && group_end.is_some() => {
                self.clashes = (offset, if self.clashes.0 == offset { self.clashes.1 + 1 } else { 0 });
                tokio::time::sleep(CLASH_WAIT).await;
                let fix = "remove the cause, such as a row with that key on another shard; then cancel the job, and start again";
                if self.clashes.1 < CLASHES_MAX { Ok(()) } else { Err(Fault::stop(fault.error, fix)) }
            }
            _ if self.hop.is_move || fault == retired() => Err(fault),
            Recovery::Reconfigure if !self.has_run => {
                link.close_with(&FromConsumer::Progress(None, Report::Stopped { fault: fault.clone(), offset })).await;
                Err(fault)
            }
            Recovery::Stop | Recovery::Reconfigure => {
                let name = &self.hop.sync;
                let or_skip = if offset.is_some() && !fault.fix.contains("otter skip") {
                    format!("; or leave this change out with `otter skip {name}`")
                } else {
                    String::new()
                };
                let then = if ["otter recopy", "otter skip", "otter resume"].iter().any(|said| fault.fix.contains(said))
                {
                    String::new()
                } else {
                    format!(", then run `otter resume {name}`")
                };
                let fault = Fault { fix: format!("{}{then}{or_skip}", fault.fix), ..fault };
                tracing::error!("{} has stopped: {fault}", self.hop);
                self.stopped = Some((Report::Stopped { fault, offset }, controls.resumes));
                Ok(())
            }
        }
    }

    async fn apply(&mut self, link: &mut BrokerLink, controls: &Controls) -> Result<std::convert::Infallible, Failure> {
        let Self { config, hop, caution, watch, .. } = self;
        if hop.role == Role::Up {
            let mut ascent = Ascent::open(config, hop, link, controls, *caution, watch).await?;
            self.has_run = true;
            self.task.set(TaskState::Running);
            return ascent.follow().await;
        }
        let mut session = Session::open(config, hop, link, controls, *caution).await?;
        (self.has_run, session.copied) = (true, self.copied.clone());
        self.task.set(TaskState::Running);
        session.follow().await
    }
}

/// What a hop sets whenever it reports its progress.
fn applied_gauge(hop: &Hop) -> Gauge {
    cdc_monitor::lasting().gauge("cdc_sync_applied_offset", "All before it is on the target", &[("name", &hop.name)])
}

fn retired() -> Fault {
    Fault::stop(
        "it has ended for good, as its target has become a shard of its own",
        "take it out of the configuration",
    )
}

/// Keeps a hop from ever writing again, in whichever process it runs.
pub async fn retire(config: &Config, hop: &Hop) -> Result<()> {
    let mut connection = target::connect_to_primary(&config.server(&hop.to)?.urls).await?;
    let (marks, _) = target::marks::Marks::take_over(&mut connection, hop).await?;
    let mut state = state::State::read(marks.load_state(&mut connection).await?)?;
    state.forget(|_, _| true);
    state.link.is_retired = true;
    crate::apply::run_transaction(&mut connection, &marks, None, state.take_statements(&marks))
        .await
        .map_err(|failure| failure.fault)
}

fn out_of_step(what: &str) -> Fault {
    Fault::retry(format!("the broker did not {what}"), "run the same release of otter and eromanga")
}

pub async fn open_link(broker: &BrokerClient, name: &str) -> Result<(BrokerLink, Controls)> {
    let mut link = broker.consume(&subscription_name(name)).await?;
    match link.receive().await? {
        Frame::Message(ToConsumer::Opened(controls)) => Ok((link, controls)),
        _ => Err(out_of_step("open the subscription")),
    }
}

/// Asks for batches from a cursor, or else from the topic's end, and returns where they begin.
pub async fn start_stream(link: &mut BrokerLink, from: Option<Cursor>, fix_if_lost: &str) -> Result<Cursor> {
    link.send(&FromConsumer::Start(from));
    match expect_frame(link.receive().await?, fix_if_lost)? {
        Frame::Message(ToConsumer::Started(start)) => Ok(start),
        _ => Err(out_of_step("start the stream")),
    }
}

fn start_again(hop: &Hop) -> String {
    match hop.is_move {
        true => format!("run `otter reshard cancel {}`, and start again", hop.sync),
        false => format!("copy every table again with `otter recopy {}`", hop.sync),
    }
}

/// For a hop whose place the topic no longer holds.
fn lost_place_fix(hop: &Hop) -> String {
    let restore = format!("restore the broker's data and run `otter resume {}`, or ", hop.sync);
    if hop.is_move { start_again(hop) } else { restore + &start_again(hop) }
}

fn expect_frame(frame: Frame<ToConsumer>, fix_if_lost: &str) -> Result<Frame<ToConsumer>> {
    match frame {
        Frame::Message(ToConsumer::Failed(fault)) if fault.recovery == Recovery::Stop => {
            Err(Fault { fix: fix_if_lost.to_owned(), ..fault })
        }
        Frame::Message(ToConsumer::Failed(fault)) => Err(fault),
        frame => Ok(frame),
    }
}
