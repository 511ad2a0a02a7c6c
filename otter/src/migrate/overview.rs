//! A server's migrations for the web page, whichever process runs them.

use cdc_config::Server;
use cdc_link::JobStatus;
use cdc_mysql::Connection;
use cdc_program::Result;

use super::{
    report::{advice, step_name},
    session::JOB_PREFIX,
    state::{State, Step},
};
use crate::{
    desk::not_holding,
    job::{Claim, Record, Request},
    target::connect_to_primary,
};

pub async fn jobs(server: &Server) -> Result<Vec<JobStatus>> {
    let jobs = list(&mut connect_to_primary(&server.urls).await?).await?;
    Ok(jobs.into_iter().map(|(_, status)| status).collect())
}

/// Lets the migration with this id switch, if it is holding.
pub async fn release(server: &Server, id: &str) -> Result<()> {
    let mut connection = connect_to_primary(&server.urls).await?;
    let found = list(&mut connection).await?.into_iter().find(|(_, status)| status.id == id && status.may_switch);
    found.ok_or_else(not_holding)?.0.ask(&mut connection, Some(Request::Switch)).await
}

async fn list(connection: &mut Connection) -> Result<Vec<(Record, JobStatus)>> {
    let mut jobs = Vec::new();
    for name in Record::names(connection).await? {
        let (record, Some(table)) = (Record::new(&name), name.strip_prefix(JOB_PREFIX)) else { continue };
        let Some(state) = record.load::<State>(connection).await? else { continue };
        let (request, is_running) = (record.request(connection).await?, Claim::is_taken(connection, &name).await?);
        jobs.push((record, status(table, &state, request).with_runner(is_running)));
    }
    Ok(jobs)
}

fn status(table: &str, state: &State, request: Option<Request>) -> JobStatus {
    let (change, pause) = (state.spec.show(), state.pause.iter().map(|reason| format!("; paused: {reason}")));
    JobStatus {
        id: format!("{:08x}", crc32fast::hash(format!("{table} {change}").as_bytes())),
        subject: table.replace('`', ""),
        change,
        step: step_name(state.step),
        advice: advice(state.step, state).to_owned() + &pause.collect::<String>(),
        progress: matches!(state.step, Step::Copying | Step::Verifying).then_some(state.progress),
        running: false,
        may_switch: state.step == Step::Ready && request.is_none(),
        fault: None,
        way_on: (state.step != Step::Switched).then(|| "go on with the same `otter migrate run`".to_owned()),
    }
}
