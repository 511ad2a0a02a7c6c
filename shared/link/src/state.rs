//! The state of a subscription's reader, in the words that commands, metrics and the web page share.

use cdc_program::{Fault, Recovery};
use serde::Serialize;

use crate::{Report, SubscriptionStatus, TopicStatus};

/// From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "&str")]
pub enum State {
    Following,
    Copying,
    Paused,
    Retrying,
    NotRunning,
    Stopped,
}

impl From<State> for &str {
    fn from(state: State) -> Self {
        match state {
            State::Following => "following",
            State::Copying => "copying",
            State::Paused => "paused",
            State::Retrying => "retrying",
            State::NotRunning => "not_running",
            State::Stopped => "stopped",
        }
    }
}

impl SubscriptionStatus {
    /// With the fault that explains it. A subscriber need not stay connected, but an otter must.
    pub fn state(&self) -> (State, Option<Fault>) {
        if self.settings.is_some() {
            let state = match &self.fault {
                Some(fault) if fault.recovery != Recovery::Retry => State::Stopped,
                _ if self.paused => State::Paused,
                Some(_) => State::Retrying,
                None if self.snapshotting => State::Copying,
                None => State::Following,
            };
            return (state, self.fault.clone());
        }
        let (state, fault) = match self.report.clone() {
            Some(Report::Copying { .. }) => (State::Copying, None),
            Some(Report::Following) => (State::Following, None),
            Some(Report::Paused) => (State::Paused, None),
            Some(Report::Stopped { fault, .. }) => (State::Stopped, Some(fault)),
            Some(Report::Retrying { fault }) => (State::Retrying, Some(fault)),
            None => (State::Retrying, None),
        };
        (if self.connected { state } else { State::NotRunning }, fault)
    }

    /// `None` unless its reader is copying tables.
    pub fn tables_left(&self) -> Option<usize> {
        match self.report {
            Some(Report::Copying { tables_left }) => Some(tables_left),
            _ => None,
        }
    }
}

impl TopicStatus {
    /// Why it does not follow its source, if that is known.
    pub fn obstacle(&self) -> Option<Fault> {
        let not_running = || Fault::retry("no erosa is capturing the source", "start `erosa run`");
        self.fault.clone().or((!self.capturing).then(not_running))
    }
}
