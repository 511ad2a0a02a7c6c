//! Erosa's state in the topic, and how a new topic gets one.

use std::collections::BTreeMap;

use cdc_change::Patterns;
use cdc_config::{Server, Start};
use cdc_link::CAPTURE_KEY;
use cdc_program::{Fault, Result};
use serde::{Deserialize, Serialize};

use crate::{
    schema::{History, Scope},
    source::Source,
    transaction::Resume,
};

pub const CHECKPOINT_KEY: &str = "checkpoint";
/// Of every key in the state.
const VERSION: u32 = 1;
/// DDL can come between reading the place and the definitions. It seldom comes again and again.
const START_TRIES: usize = 5;

#[derive(Serialize, Deserialize)]
struct Checkpoint<R> {
    version: u32,
    resume: R,
}

pub fn unreadable_state(why: impl std::fmt::Display) -> Fault {
    Fault::stop(
        format!("the topic's state cannot be read: {why}"),
        "run the release of erosa that wrote it, or a newer one",
    )
}

pub fn encode(resume: &Resume) -> String {
    serde_json::to_string(&Checkpoint { version: VERSION, resume }).expect("it is plain data")
}

/// Where the topic ends, and the tables that it holds there. `None` for a new topic.
pub fn decode(state: &BTreeMap<String, String>) -> Result<Option<(Resume, Patterns)>> {
    let Some(text) = state.get(CHECKPOINT_KEY) else { return Ok(None) };
    let Checkpoint::<serde_json::Value> { version, resume } = serde_json::from_str(text).map_err(unreadable_state)?;
    if version > VERSION {
        return Err(unreadable_state(format_args!("it has version {version}")));
    }
    let capture = serde_json::from_str(state.get(CAPTURE_KEY).map_or("", String::as_str)).map_err(unreadable_state)?;
    Ok(Some((serde_json::from_value(resume).map_err(unreadable_state)?, capture)))
}

pub fn scope(server: &Server, source: &Source, tables: &Patterns) -> Scope {
    let lower_case_names = source.connection.server.lower_case_names;
    // Such a server logs every name in lower case.
    let fold =
        |pattern: &cdc_change::Pattern| pattern.to_string().to_lowercase().parse().ok().filter(|_| lower_case_names);
    let tables = Patterns(tables.0.iter().map(|pattern| fold(pattern).unwrap_or_else(|| pattern.clone())).collect());
    Scope { tables: Some(tables), excluded: server.exclude_columns.clone(), lower_case_names, allows_unnamed: false }
}

/// Finds `start`, and replaces the history with the definitions there.
pub async fn begin_at(start: &Start, source: &mut Source, history: &mut History) -> Result<Resume> {
    let mut tries = 1..START_TRIES;
    loop {
        let place = source.place(start).await?;
        history.clear();
        if history.load(source, &place).await? || *start != Start::Now || tries.next().is_none() {
            return Ok(Resume { place, ..Resume::default() });
        }
    }
}
