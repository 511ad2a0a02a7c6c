//! Child processes that never outlive their owner.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tokio::io::AsyncWriteExt;

use crate::{scratch::LastWill, until, within};

const TAIL_LINES: usize = 25;
const TAIL_LINE_CHARS_MAX: usize = 400;

/// A process in the background, killed on drop.
pub struct Process {
    child: Child,
    /// Gone once the child is reaped, since its id may then be another's.
    killer: Option<LastWill>,
    log: PathBuf,
}

impl Process {
    /// Appends the command's standard output and error to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        Self::spawn_with_output(command, log, log)
    }

    pub fn spawn_with_output(command: &mut Command, output: &Path, log: &Path) -> Self {
        let append = |path| File::options().create(true).append(true).open(path).expect("open a log");
        let child = command.process_group(0).stdin(Stdio::null()).stdout(append(output)).stderr(append(log)).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let killer = Some(LastWill::new(r#"kill -KILL "$1""#, child.id().to_string()));
        Self { child, killer, log: log.to_owned() }
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("ask for a child's status")?;
        self.killer = None;
        Some(status)
    }

    pub async fn exited(&mut self) -> ExitStatus {
        let what = format!("the writer of {} exits", self.log.display());
        until(&what, async || self.exit_status().is_some()).await;
        self.exit_status().expect("it has exited")
    }

    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("a process ended by itself ({status})\n{}", log_tail(&self.log));
        }
    }

    pub fn signal(&mut self, signal: Signal) {
        if !self.signal_if_running(signal) {
            self.assert_running();
        }
    }

    pub fn signal_if_running(&mut self, signal: Signal) -> bool {
        let is_running = self.exit_status().is_none();
        if is_running {
            kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
        }
        is_running
    }

    /// Sends SIGSTOP, and returns once every thread has stopped.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
        waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).expect("wait for a child to stop");
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    /// The most memory that it has had resident.
    pub fn peak_memory_bytes(&self) -> u64 {
        self.status_bytes("VmHWM:")
    }

    pub fn memory_bytes(&self) -> u64 {
        self.status_bytes("VmRSS:")
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(self.proc_folder().join("fd")).expect("read /proc").count()
    }

    pub fn proc_folder(&self) -> PathBuf {
        format!("/proc/{}", self.child.id()).into()
    }

    fn status_bytes(&self, label: &str) -> u64 {
        let status = fs::read_to_string(self.proc_folder().join("status")).expect("read /proc");
        let figure = status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
        1024 * figure.and_then(|kibibytes| kibibytes.parse::<u64>().ok()).expect("the process runs")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.killer = None;
        let _ = self.child.wait();
    }
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "a command failed:\n{}", self.stderr);
        self.stdout
    }
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// Runs a command to its end, with `input` as its standard input.
pub async fn run(command: Command, input: &[u8], limit: Duration) -> Output {
    let description = format!("{command:?}");
    let mut command = tokio::process::Command::from(command);
    let child = command.kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot start {description}: {error}"));
    let mut stdin = child.stdin.take().expect("standard input is piped");
    // A command that stops reading says why in its status.
    let feed = async move { stdin.write_all(input).await.ok() };
    let finish = async { tokio::join!(feed, child.wait_with_output()).1 };
    within(limit, &format!("{description} exits"), finish).await.expect("read a child's output").into()
}

/// Runs a set-up command, blocking, and returns its standard output.
pub(crate) fn succeed(command: &mut Command) -> String {
    let output = Output::from(command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")));
    assert_eq!(output.code, Some(0), "{command:?} failed:\n{}{}", output.stdout, output.stderr);
    output.stdout
}

/// Empty if there is no such log yet.
pub(crate) fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

pub(crate) fn log_tail(log: &Path) -> String {
    let text = read_log(log);
    let mut tail = format!("---- end of {} ----\n", log.display());
    for line in text.lines().skip(text.lines().count().saturating_sub(TAIL_LINES)) {
        tail.extend(line.chars().take(TAIL_LINE_CHARS_MAX).chain(['\n']));
    }
    tail
}
