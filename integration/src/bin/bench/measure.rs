//! Timing, and the lines of the report.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use integration::{Output, within};

/// For one step of a benchmark at full size on a slow machine.
pub const STEP_LIMIT: Duration = Duration::from_secs(1800);
const REPEATS: usize = 3;

pub async fn timed(work: impl Future<Output = ()>) -> Duration {
    let started = Instant::now();
    within(STEP_LIMIT, "a benchmark's step ends", work).await;
    started.elapsed()
}

/// Runs a command to success and discards what it prints.
pub async fn quietly(command: Command) {
    let mut command = tokio::process::Command::from(command);
    let child = command.kill_on_drop(true).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    Output::from(child.expect("start a command").wait_with_output().await.expect("wait for a command")).success();
}

pub async fn best_time(command: impl Fn() -> Command) -> Duration {
    let mut best = Duration::MAX;
    for _ in 0..REPEATS {
        best = best.min(timed(quietly(command())).await);
    }
    best
}

pub struct Comparison {
    pub workload: &'static str,
    pub rows: usize,
    pub ours: Duration,
    pub peer: Duration,
    /// The least ratio that is good enough.
    pub goal: Option<f64>,
}

impl Comparison {
    pub fn print(&self) {
        let (ours, peer) = (self.ours.as_secs_f64(), self.peer.as_secs_f64());
        let (ratio, thousands_per_second) = (peer / ours, self.rows as f64 / ours / 1000.0);
        let goal = self.goal.map(|goal| verdict(&format!("{goal}x"), ratio >= goal)).unwrap_or_default();
        println!(
            "  {:<12}{ratio:>6.2}x  ours {ours:>6.2} s  peer {peer:>6.2} s  {thousands_per_second:>6.0}k rows/s{goal}",
            self.workload
        );
    }
}

pub fn verdict(goal: &str, is_met: bool) -> String {
    format!("  goal {goal}: {}", if is_met { "met" } else { "MISSED" })
}
