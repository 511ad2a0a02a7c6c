//! `otter reshard status`: the map, and how far the job is.

use cdc_link::JobStatus;
use cdc_program::{Result, print_line};

use super::{Subject, job::State, list};

pub async fn print_status(subject: Subject<'_>, as_json: bool) -> Result<()> {
    let (State { map, job, .. }, name) = (subject.state(None).await?, subject.name);
    let is_running = match &job {
        Some(job) => subject.is_claimed(job).await.unwrap_or(false),
        None => false,
    };
    if as_json {
        let job = job.map(|job| serde_json::json!({"to": job.to, "state": job.phase, "running": is_running, "progress": job.progress, "fault": job.status(name).with_runner(is_running).fault}));
        let status = serde_json::json!({"cluster": name, "version": map.version, "shards": map.shards, "standbys": map.standbys, "job": job});
        return print_line(status);
    }
    let mut lines = vec![format!("{name}: version {}, shards {}", map.version, list(&map.shards))];
    lines.extend(map.standbys.iter().map(|(shard, standby)| format!("  {standby} is the standby of {shard}")));
    lines.push(match job {
        None => "  no job".to_owned(),
        Some(job) => {
            let JobStatus { change, advice, progress, fault, .. } = job.status(name).with_runner(is_running);
            let progress = progress.map(|progress| format!(" {progress}")).unwrap_or_default();
            format!("  {change}: {advice}{progress}{}", fault.map(|fault| format!("\n  {fault}")).unwrap_or_default())
        }
    });
    print_line(lines.join("\n"))
}
