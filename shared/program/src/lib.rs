//! What every program needs: faults, retries, logs, signals and exit statuses.

mod command_line;
mod fault;
mod logs;
mod retry;

use std::{
    process::ExitCode,
    time::{SystemTime, UNIX_EPOCH},
};

pub use command_line::command_line;
pub use fault::{Fault, Recovery, Result};
pub use logs::LogOption;
pub use retry::Retries;
use tokio::signal::unix::{SignalKind, signal};

/// Runs a program's work and turns its outcome into the exit status.
pub fn main(logs: LogOption, work: impl Future<Output = Result<()>>) -> ExitCode {
    logs.begin();
    keep_freed_buffers();
    let runtime = tokio::runtime::Runtime::new().expect("the system can start threads");
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(fault) => {
            logs.last_words(&fault);
            ExitCode::from(if fault.recovery == Recovery::Reconfigure { 2 } else { 1 })
        }
    }
}

/// glibc gives free memory back to the kernel once it has twice the largest block that was ever freed (mallopt(3)).
/// Left at a batch's size, that makes most batches fault their pages in anew.
fn keep_freed_buffers() {
    const LARGEST_BLOCK_BYTES: usize = 6 << 20;
    drop(std::hint::black_box(Vec::<u8>::with_capacity(LARGEST_BLOCK_BYTES)));
}

/// Runs `work` until it ends, or until SIGTERM or SIGINT. No program has state that a sudden end would harm.
pub async fn until_signal(work: impl Future<Output = Result<()>>) -> Result<()> {
    let listen = |kind| signal(kind).expect("these signals can be caught");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate()), listen(SignalKind::interrupt()));
    tokio::select! {
        outcome = work => return outcome,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping on a signal");
    Ok(())
}

/// Runs jobs side by side until all have ended, so that one's fault does not stop the others.
pub async fn run_all(jobs: impl IntoIterator<Item: Future<Output = Result<()>> + Send + 'static>) -> Result<()> {
    let mut running: tokio::task::JoinSet<_> = jobs.into_iter().collect();
    let mut outcome = Ok(());
    while let Some(ended) = running.join_next().await {
        if let Err(fault) = ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic())) {
            // The last fault is printed as the program ends.
            if !running.is_empty() {
                tracing::error!("{fault}");
            }
            outcome = Err(fault);
        }
    }
    outcome
}

/// Writes results to standard output. Returns false once the reader has gone, as `head` does.
pub fn print(bytes: &[u8]) -> Result<bool> {
    use std::io::Write;
    let mut out = std::io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Fault::stop(format!("cannot write the output: {error}"), "send it somewhere with room")),
    }
}

/// For a command that goes on, or ends, whether or not anyone reads.
pub fn print_line(line: impl std::fmt::Display) -> Result<()> {
    print(format!("{line}\n").as_bytes()).map(drop)
}

/// Prints what a `doctor` found about each of its subjects, and fails if it found anything.
pub fn print_findings(findings: &[(String, Vec<Fault>)], as_json: bool) -> Result<()> {
    for (subject, problems) in findings {
        let lines = match problems.as_slice() {
            _ if as_json => format!("{}\n", serde_json::json!({"subject": subject, "problems": problems})),
            [] => format!("{subject}: nothing stands in the way\n"),
            _ => problems.iter().map(|problem| format!("{subject}: {problem}\n")).collect(),
        };
        print(lines.as_bytes())?;
    }
    match findings.iter().map(|(_, problems)| problems.len()).sum() {
        0_usize => Ok(()),
        count => Err(Fault::stop(format!("problems found: {count}"), "each is listed above with its own")),
    }
}

pub fn now_us() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}
