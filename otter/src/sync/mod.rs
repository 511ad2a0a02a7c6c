//! A one-way sync: it creates the missing tables, copies their rows, then follows the topic.
//!
//! All that a sync knows is on the target, in the same transactions as the rows. So every fault is met the same way:
//! drop the connections, read the mark, and go on from there.

mod admission;
mod copy;
mod doctor;
mod intake;
mod rows;
mod schema_change;
mod session;
mod state;

use cdc_config::Config;
use cdc_link::{BrokerClient, Controls, Frame, FromConsumer, Link, Report, ToConsumer};
use cdc_program::{Fault, Recovery, Result, Retries};
pub use doctor::examine;
use session::Session;

use crate::{apply::Failure, subscription_name, target};

type BrokerLink = Link<ToConsumer, FromConsumer>;

/// How to apply the stretch of the topic in which a group has failed.
#[derive(Clone, Copy, Default)]
struct Caution {
    until: u64,
    /// One change at a time, to find the one at fault. Otherwise only one group at a time.
    is_searching: bool,
}

struct Supervisor {
    config: Config,
    name: String,
    broker: BrokerClient,
    caution: Caution,
    /// Why it waits for an operator, and the count of `resume`s at that time.
    stopped: Option<(Report, u64)>,
    has_run: bool,
}

/// Runs until its settings turn out to be wrong. A sync that stops at its data waits for an operator instead.
pub async fn run_sync(config: Config, name: String) -> Result<()> {
    let broker = BrokerClient::new(&config, &config.sync(&name)?.from);
    let mut supervisor =
        Supervisor { config, name, broker, caution: Caution::default(), stopped: None, has_run: false };
    let mut retries = Retries::default();
    loop {
        if let Err(fault) = supervisor.hold_link().await {
            retries.after(fault.about(format!("sync `{}`", supervisor.name))).await?;
        }
    }
}

impl Supervisor {
    async fn hold_link(&mut self) -> Result<()> {
        let (mut link, controls) = match self.open_link().await {
            Ok(opened) => opened,
            Err(fault) => {
                // A wrong password is worth knowing before the broker is up.
                let urls = &self.config.server(&self.config.sync(&self.name)?.to)?.urls;
                let unfit =
                    target::connect_to_primary(urls).await.err().filter(|fault| fault.recovery != Recovery::Retry);
                return Err(unfit.filter(|_| !self.has_run).unwrap_or(fault));
            }
        };
        self.stopped.take_if(|(_, resumes)| *resumes != controls.resumes);
        let waiting =
            self.stopped.as_ref().map(|(report, _)| report.clone()).or(controls.paused.then_some(Report::Paused));
        if let Some(report) = waiting {
            link.send(&FromConsumer::Progress(None, report));
            while link.receive().await.is_ok() {}
            return Ok(());
        }

        let Err(Failure { fault, offset, group_end }) = self.apply(&mut link, &controls).await;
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
            Recovery::Reconfigure if !self.has_run => {
                link.close_with(&FromConsumer::Progress(None, Report::Stopped { fault: fault.clone(), offset })).await;
                Err(fault)
            }
            Recovery::Stop | Recovery::Reconfigure => {
                let name = &self.name;
                let or_skip = if offset.is_some() {
                    format!("; or leave this change out with `otter skip {name}`")
                } else {
                    String::new()
                };
                let then = if fault.fix.contains("otter recopy") {
                    String::new()
                } else {
                    format!(", then run `otter resume {name}`")
                };
                let fault = Fault { fix: format!("{}{then}{or_skip}", fault.fix), ..fault };
                tracing::error!("sync `{name}` has stopped: {fault}");
                self.stopped = Some((Report::Stopped { fault, offset }, controls.resumes));
                Ok(())
            }
        }
    }

    async fn open_link(&self) -> Result<(BrokerLink, Controls)> {
        let mut link = self.broker.consume(&subscription_name(&self.name)).await?;
        match link.receive().await? {
            Frame::Message(ToConsumer::Opened(controls)) => Ok((link, controls)),
            _ => Err(Fault::retry(
                "the broker did not open the subscription",
                "run the same release of otter and eromanga",
            )),
        }
    }

    async fn apply(&mut self, link: &mut BrokerLink, controls: &Controls) -> Result<std::convert::Infallible, Failure> {
        let mut session = Session::open(&self.config, &self.name, link, controls, self.caution).await?;
        self.has_run = true;
        session.follow().await
    }
}
