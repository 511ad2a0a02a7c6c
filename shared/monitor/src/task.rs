//! The state of each thing that a daemon runs: a capture, a cluster's stream, a sync's link or a router.

use std::{collections::BTreeMap, sync::Mutex};

use cdc_program::{Fault, Recovery};

use crate::{Counter, Sheet, lasting, locked};

type Key = (&'static str, String);

static TASKS: Mutex<BTreeMap<Key, TaskState>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq)]
pub enum TaskState {
    Starting,
    Running,
    /// Another process runs it, and this one waits to take over.
    Standby,
    Paused,
    Retrying,
    Stopped,
}

impl TaskState {
    fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Standby => "standby",
            Self::Paused => "paused",
            Self::Retrying => "retrying",
            Self::Stopped => "stopped",
        }
    }

    fn is_healthy(self) -> bool {
        matches!(self, Self::Running | Self::Standby | Self::Paused)
    }
}

/// It is listed until it is dropped. One that has stopped stays listed, as the daemon may go on with the others.
pub struct Task {
    key: Key,
    retries: Counter,
}

impl Task {
    pub fn start(kind: &'static str, name: &str) -> Self {
        let labels = [("kind", kind), ("name", name)];
        let retries = lasting().counter("cdc_task_retries", "Faults after which it has tried again", &labels);
        let task = Self { key: (kind, name.to_owned()), retries };
        task.set(TaskState::Starting);
        task
    }

    pub fn set(&self, state: TaskState) {
        locked(&TASKS).insert(self.key.clone(), state);
    }

    pub fn meets(&self, fault: &Fault) {
        self.set(match fault.recovery {
            Recovery::Retry if cdc_link::is_taken(fault) => TaskState::Standby,
            Recovery::Retry => {
                self.retries.inc();
                TaskState::Retrying
            }
            Recovery::Stop | Recovery::Reconfigure => TaskState::Stopped,
        });
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        locked(&TASKS).retain(|key, state| *key != self.key || *state == TaskState::Stopped);
    }
}

pub fn describe(sheet: &mut Sheet) {
    for ((kind, name), state) in locked(&TASKS).iter() {
        let labels = [("kind", *kind), ("name", name), ("state", state.name())];
        sheet.gauge("cdc_task_state", "1 for the state that it is in", &labels).set(1.0);
    }
}

/// Whether all are healthy, and a line about each.
pub fn health() -> (bool, String) {
    let tasks = locked(&TASKS);
    let lines = tasks.iter().map(|((kind, name), state)| format!("{kind} {name}: {}\n", state.name()));
    (tasks.values().all(|state| state.is_healthy()), lines.collect())
}
