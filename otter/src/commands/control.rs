//! The operator's commands. They talk to the broker, which the running otter reports to.

use std::time::Duration;

use cdc_change::Pattern;
use cdc_config::Config;
use cdc_link::{BrokerClient, Command, Report, SubscriptionStatus};
use cdc_program::{Fault, Recovery, Result, Retries, now_us, print};
use serde::Serialize;

use crate::{subscription_name, target};

const POLL_EVERY: Duration = Duration::from_millis(10);

fn broker(config: &Config, sync: &str) -> Result<BrokerClient> {
    Ok(BrokerClient::new(config, &config.sync(sync)?.from))
}

/// Returns once the first copy is done and all that was committed before the call is on the target.
pub async fn wait(config: &Config, sync: &str, timeout: Duration) -> Result<()> {
    let (broker, name, barrier_name) = (broker(config, sync)?, subscription_name(sync), fastrand::u64(..));
    let mut obstacle = Fault::retry("erosa has not answered yet", "wait longer");
    let settle = async {
        let (mut retries, mut barrier) = (Retries::default(), None);
        loop {
            let ask = async {
                if barrier.is_none() {
                    barrier = Some(broker.barrier(barrier_name).await?.offset);
                }
                broker.subscription(&name, barrier).await
            };
            match ask.await {
                Ok(status) => match Summary::new(config, sync, status.as_ref()) {
                    Summary { state: State::Stopped, fault: Some(fault), .. } => {
                        return Err(Fault { recovery: Recovery::Stop, ..fault });
                    }
                    _ if status.as_ref().is_some_and(|status| {
                        is_settled(status, barrier) && outdated_capture(config, sync, status).is_none()
                    }) =>
                    {
                        return Ok(());
                    }
                    summary => {
                        obstacle = summary.obstacle();
                        tokio::time::sleep(POLL_EVERY).await;
                    }
                },
                Err(fault) => {
                    obstacle = fault.clone();
                    retries.after(fault).await?;
                }
            }
        }
    };
    let outcome = tokio::time::timeout(timeout, settle).await;
    let waited = humantime::format_duration(timeout);
    let timed_out = |_| Err(Fault::stop(format!("not settled within {waited}: {}", obstacle.error), obstacle.fix));
    outcome.unwrap_or_else(timed_out).map_err(|fault| fault.about(format_args!("sync `{sync}`")))
}

/// An erosa that has not read the configuration since it changed may lack some of the sync's tables.
fn outdated_capture(config: &Config, sync: &str, status: &SubscriptionStatus) -> Option<Fault> {
    let (sync, running) = (config.syncs.get(sync)?, status.topic.tables.as_ref()?);
    let is_needed = |pattern: &&Pattern| sync.tables.0.iter().any(|tables| tables.overlaps(pattern));
    // Taken as a name, a pattern is covered by one that is at least as wide.
    let is_captured = |pattern: &Pattern| pattern.to_string().parse().is_ok_and(|name| running.covers(&name));
    let lacking =
        config.servers[&sync.from].capture.0.iter().filter(is_needed).find(|pattern| !is_captured(pattern))?;
    Some(Fault::retry(format!("the running erosa does not capture `{lacking}`"), "restart `erosa run`"))
}

fn is_settled(status: &SubscriptionStatus, barrier: Option<u64>) -> bool {
    matches!(status.report, Some(Report::Following { .. }))
        && barrier.is_some_and(|offset| status.acknowledged >= offset)
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    NotRunning,
    Copying,
    Following,
    Retrying,
    Paused,
    Stopped,
}

#[derive(Serialize)]
struct Summary<'a> {
    sync: &'a str,
    state: State,
    /// In the topic and not yet applied.
    events_behind: Option<u64>,
    lag_seconds: Option<f64>,
    tables_left: Option<usize>,
    fault: Option<Fault>,
    /// Why the topic itself may be behind the source.
    capture_fault: Option<Fault>,
}

impl<'a> Summary<'a> {
    fn new(config: &Config, sync: &'a str, status: Option<&SubscriptionStatus>) -> Self {
        let events_behind = status.map(|status| status.topic.end.saturating_sub(status.acknowledged));
        let not_running = || Fault::retry("no erosa is capturing the source", "start `erosa run`");
        let capture_fault = status.and_then(|status| {
            status
                .topic
                .fault
                .clone()
                .or((!status.topic.capturing).then(not_running))
                .or(outdated_capture(config, sync, status))
        });
        let mut summary = Self {
            sync,
            state: State::NotRunning,
            events_behind,
            lag_seconds: None,
            tables_left: None,
            fault: None,
            capture_fault,
        };
        let Some(status) = status else { return summary };
        let state = match status.report.clone() {
            Some(Report::Copying { tables_left }) => {
                summary.tables_left = Some(tables_left);
                State::Copying
            }
            Some(Report::Following { applied_us }) => {
                let lag = (applied_us > 0).then(|| (now_us() - applied_us).max(0) as f64 / 1e6);
                summary.lag_seconds =
                    if events_behind == Some(0) { Some(0.0) } else { lag }.filter(|_| summary.capture_fault.is_none());
                State::Following
            }
            Some(Report::Paused) => State::Paused,
            Some(Report::Stopped { fault, .. }) => {
                summary.fault = Some(fault);
                State::Stopped
            }
            Some(Report::Retrying { fault }) => {
                summary.fault = Some(fault);
                State::Retrying
            }
            None => State::Retrying,
        };
        if status.connected {
            summary.state = state;
        }
        summary
    }

    fn line(&self) -> String {
        let behind = self.events_behind.map(|events| format!(", {events} events behind")).unwrap_or_default();
        let lag = self.lag_seconds.map(|seconds| format!(", lag {seconds:.1} s")).unwrap_or_default();
        match self.state {
            State::NotRunning => format!("not running{behind}"),
            State::Copying => format!("copying, {} tables left", self.tables_left.unwrap_or_default()),
            State::Following => format!("following{behind}{lag}"),
            State::Retrying => format!("connecting{behind}"),
            State::Paused => format!("paused{behind}"),
            State::Stopped => format!("stopped{behind}"),
        }
    }

    fn obstacle(self) -> Fault {
        let fix = match self.state {
            State::NotRunning => "start `otter run`".to_owned(),
            State::Paused => format!("run `otter resume {}`", self.sync),
            _ => "wait longer, with a larger --timeout".to_owned(),
        };
        let plain = Fault::retry(format!("it is {}", self.line()), fix);
        self.fault.or(self.capture_fault).unwrap_or(plain)
    }
}

pub async fn status(config: &Config, syncs: &[String], as_json: bool) -> Result<()> {
    for sync in syncs {
        let status = broker(config, sync)?.subscription(&subscription_name(sync), None).await?;
        let summary = Summary::new(config, sync, status.as_ref());
        let faults = summary.fault.iter().chain(&summary.capture_fault).map(|fault| format!("\n  {fault}"));
        let text = match as_json {
            true => serde_json::to_string(&summary).expect("it is plain data"),
            false => format!("{sync}: {}{}", summary.line(), faults.collect::<String>()),
        };
        print(format!("{text}\n").as_bytes())?;
    }
    Ok(())
}

/// After a pause it returns only once the sync writes nothing more.
pub async fn command(config: &Config, sync: &str, command: Command) -> Result<()> {
    let (broker, name) = (broker(config, sync)?, subscription_name(sync));
    let was_connected = broker.subscription(&name, None).await?.is_some_and(|status| status.connected);
    let is_pause = broker.command(&name, command).await?.paused;
    let has_paused = async {
        let is_still =
            |status: SubscriptionStatus| matches!(status.report, Some(Report::Paused | Report::Stopped { .. }));
        while is_pause && was_connected && !broker.subscription(&name, None).await?.is_none_or(is_still) {
            tokio::time::sleep(POLL_EVERY).await;
        }
        Ok(())
    };
    let slow = |_| Err(Fault::stop("the sync will pause once its current statement ends", "watch `otter status`"));
    tokio::time::timeout(Duration::from_secs(30), has_paused).await.unwrap_or_else(slow)
}

/// Leaves out the change at which a sync has stopped.
pub async fn skip(config: &Config, sync: &str) -> Result<()> {
    let status = broker(config, sync)?.subscription(&subscription_name(sync), None).await?;
    let Some(Report::Stopped { fault, offset: Some(offset) }) = status.and_then(|status| status.report) else {
        return Err(Fault::stop(
            format!("sync `{sync}` has not stopped at a change that can be left out"),
            "see `otter status`",
        ));
    };
    command(config, sync, Command::Skip(offset)).await?;
    print(
        format!("leaving out offset {offset}, and keeping it in `_otter`.`skipped` on the target: {}\n", fault.error)
            .as_bytes(),
    )
    .map(drop)
}

/// All that stands in a sync's way, found without writing anything.
pub async fn problems(config: &Config, name: &str) -> Result<Vec<Fault>> {
    let mut problems = Vec::new();
    let status = broker(config, name)?.subscription(&subscription_name(name), None).await;
    let summary =
        status.map(|status| Summary::new(config, name, status.as_ref())).map_err(|fault| problems.push(fault)).ok();
    problems.extend(summary.into_iter().flat_map(|summary| summary.fault.into_iter().chain(summary.capture_fault)));
    let examine = async {
        let mut connection = target::connect_to_primary(&config.server(&config.sync(name)?.to)?.urls).await?;
        crate::sync::examine(config, name, &mut connection, &mut problems).await
    };
    let outcome = examine.await;
    problems.extend(outcome.err());
    problems.dedup_by(|a, b| a.error == b.error);
    Ok(problems)
}
