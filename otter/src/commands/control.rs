//! The operator's commands. They talk to the brokers, which the running otter reports to.

use std::time::Duration;

use cdc_config::{Config, Hop, Role};
use cdc_link::{BrokerClient, Command, Recopy, Report, State, SubscriptionStatus};
use cdc_program::{Fault, Recovery, Result, Retries, print};

use super::status::{self, Summary, outdated_capture};
use crate::{
    subscription_name,
    sync::{hops, preflight, some_hops},
    target,
};

const POLL_EVERY: Duration = Duration::from_millis(10);
/// A write goes up and its outcome comes down. That can displace a row or ask for one again, whose outcome can call
/// for one more answer.
const SITE_ROUNDS: usize = 3;

/// Returns once the first copy is done and all that was committed before the call is settled at every target.
pub async fn wait(config: &Config, sync: &str, timeout: Duration) -> Result<()> {
    let began = tokio::time::Instant::now();
    let listing = async {
        let mut retries = Retries::default();
        loop {
            match some_hops(config, sync).await {
                Err(fault) if fault.recovery == Recovery::Retry && began.elapsed() < timeout => {
                    retries.after(fault).await?
                }
                listed => return listed,
            }
        }
    };
    wait_for_hops(config, &listing.await?, timeout).await
}

pub async fn wait_for_hops(config: &Config, hops: &[Hop], timeout: Duration) -> Result<()> {
    let turns = hops.len() * if hops[0].role == Role::OneWay { 1 } else { SITE_ROUNDS };
    let mut obstacle = Fault::retry("erosa has not answered yet", "wait longer");
    let mut awaited = &hops[0];
    let settle_all = async {
        for hop in hops.iter().cycle().take(turns) {
            awaited = hop;
            settle(config, hop, hops, &mut obstacle).await?;
        }
        Ok(())
    };
    let outcome = tokio::time::timeout(timeout, settle_all).await;
    let (waited, error) = (humantime::format_duration(timeout), obstacle.error);
    outcome.unwrap_or_else(|_| {
        Err(Fault::stop(format!("not settled within {waited}: {error}"), obstacle.fix).about(awaited))
    })
}

/// Keeps in `obstacle` what it is waiting for.
async fn settle(config: &Config, hop: &Hop, all: &[Hop], obstacle: &mut Fault) -> Result<()> {
    let (broker, name, barrier_name) =
        (BrokerClient::new(config, &hop.from), subscription_name(&hop.name), fastrand::u64(..));
    let (mut retries, mut barrier) = (Retries::default(), None);
    loop {
        let ask = async {
            if barrier.is_none() {
                barrier = Some(broker.barrier(barrier_name).await?.offset);
                *obstacle = Summary::new(config, hop, broker.subscription(&name, None).await?.as_ref()).obstacle();
            }
            broker.subscription(&name, barrier).await
        };
        match ask.await {
            Ok(status) => {
                let is_settled = |status: &SubscriptionStatus| {
                    matches!(status.report, Some(Report::Following))
                        && barrier.is_some_and(|offset| status.acknowledged >= offset)
                        && outdated_capture(config, hop, status).is_none()
                };
                if status.as_ref().is_some_and(is_settled) {
                    return Ok(());
                }
                *obstacle = unless_stopped(config, hop, status)?.obstacle();
                // One link can be waiting for another.
                for other in all.iter().filter(|other| other.name != hop.name) {
                    unless_stopped(config, other, status::of_hop(config, other).await.ok().flatten())?;
                }
                tokio::time::sleep(POLL_EVERY).await;
            }
            Err(fault) => {
                *obstacle = fault.clone();
                retries.after(fault.about(hop)).await?;
            }
        }
    }
}

fn unless_stopped(config: &Config, hop: &Hop, status: Option<SubscriptionStatus>) -> Result<Summary> {
    let summary = Summary::new(config, hop, status.as_ref());
    match summary.fault.clone().filter(|_| summary.state == State::Stopped) {
        Some(fault) => Err(Fault { recovery: Recovery::Stop, ..fault }.about(hop)),
        None => Ok(summary),
    }
}

/// Gives a command to each link of a sync that can be reached.
pub async fn command(config: &Config, sync: &str, command: Command) -> Result<()> {
    // An upward link learns from the downward one which tables are copied again.
    let is_partial = matches!(command, Command::Recopy(Recopy { tables: Some(_), .. }));
    let mut faults = Vec::new();
    for hop in some_hops(config, sync).await? {
        let command = if hop.role == Role::Up && is_partial { Command::Resume } else { command.clone() };
        faults.extend(command_hop(config, &hop, command).await.err());
    }
    Fault::combine(faults)
}

/// After a pause it returns only once the link writes nothing more.
async fn command_hop(config: &Config, hop: &Hop, command: Command) -> Result<()> {
    let was_connected = status::of_hop(config, hop).await?.is_some_and(|status| status.connected);
    let is_pause = BrokerClient::new(config, &hop.from).command(&subscription_name(&hop.name), command).await?.paused;
    let has_paused = async {
        let is_still =
            |status: SubscriptionStatus| matches!(status.report, Some(Report::Paused | Report::Stopped { .. }));
        while is_pause && was_connected && !status::of_hop(config, hop).await?.is_none_or(is_still) {
            tokio::time::sleep(POLL_EVERY).await;
        }
        Ok(())
    };
    let slow = |_| Err(Fault::stop("the sync will pause once its current statement ends", "watch `otter status`"));
    tokio::time::timeout(Duration::from_secs(30), has_paused).await.unwrap_or_else(slow)
}

/// Leaves out the change at which a sync has stopped.
pub async fn skip(config: &Config, sync: &str) -> Result<()> {
    for hop in some_hops(config, sync).await? {
        let report = status::of_hop(config, &hop).await?.and_then(|status| status.report);
        if let Some(Report::Stopped { fault, offset: Some(offset) }) = report {
            command_hop(config, &hop, Command::Skip(offset)).await?;
            let (target, error) = (&hop.to, fault.error);
            let said =
                format!("leaving out offset {offset}, and keeping it in `_otter`.`skipped` on `{target}`: {error}\n");
            return print(said.as_bytes()).map(drop);
        }
    }
    Err(Fault::stop(format!("sync `{sync}` has not stopped at a change that can be left out"), "see `otter status`"))
}

/// All that stands in a sync's way, found without writing anything.
pub async fn problems(config: &Config, sync: &str) -> Result<Vec<Fault>> {
    let mut problems = Vec::new();
    for hop in hops(config, sync).await? {
        match status::of_hop(config, &hop).await.map(|status| Summary::new(config, &hop, status.as_ref())) {
            Ok(summary) => problems.extend(summary.fault.into_iter().chain(summary.capture_fault)),
            Err(fault) => problems.push(fault),
        }
        let examine = async {
            let mut connection = target::connect_to_primary(&config.server(&hop.to)?.urls).await?;
            crate::sync::examine(config, &hop, &mut connection, &mut problems).await
        };
        let outcome = examine.await;
        problems.extend(outcome.err());
    }
    Ok(preflight::distinct(problems))
}
