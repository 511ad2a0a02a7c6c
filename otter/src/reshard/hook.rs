//! Runs the user's `--on-switch` command.

use std::process::Stdio;

use cdc_program::{Fault, Result};

use super::{Manner, Subject, job::Job, list};

/// The map is passed as data, and never in the command's text.
pub fn tell(subject: Subject<'_>, job: &Job, manner: &Manner) -> Result<()> {
    let Some(command) = &manner.on_switch else { return Ok(()) };
    let map = job.next_map();
    let run = || {
        let mut input = tempfile::tempfile()?;
        serde_json::to_writer(&mut input, &map)?;
        std::io::Seek::rewind(&mut input)?;
        let variables = [
            ("OTTER_CLUSTER", subject.name.to_owned()),
            ("OTTER_VERSION", map.version.to_string()),
            ("OTTER_SHARDS", list(&map.shards)),
        ];
        std::process::Command::new("sh")
            .args(["-c", command])
            .envs(variables)
            .stdin(input)
            .stdout(Stdio::from(std::io::stderr()))
            .status()
    };
    let why = match tokio::task::block_in_place(run) {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) => status.to_string(),
        Err(error) => error.to_string(),
    };
    Err(Fault::stop(
        format!("the cluster has switched, but the --on-switch command failed: {why}"),
        "run the same command again to repeat it",
    ))
}
