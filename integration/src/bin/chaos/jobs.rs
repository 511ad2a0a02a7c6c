//! Migrations and reshards, there and back without end. A command that fails is run again, as its user would.

use integration::{Process, Program, Suite};

/// With no fault in between, a command that fails this often has stopped for good.
const FAILURES_MAX: usize = 5;

pub struct Job {
    name: &'static str,
    /// Each `run` is followed by its `finish`.
    commands: Vec<Vec<String>>,
    /// How many of them have succeeded.
    steps: usize,
    pub failures: usize,
    pub process: Option<Process>,
}

impl Job {
    pub fn migrations(url: &str, table: &str) -> Self {
        let changes = ["ADD digit INT|--set|digit=n % 10", "DROP digit"];
        let runs =
            ["chase", "double-write"].map(|mode| changes.map(|change| format!("|--mode|{mode}|--alter|{change}")));
        Self::new("migrate", &format!("--url|{url}|--table|{table}"), runs.as_flattened())
    }

    pub fn reshards(cluster: &str, maps: &[&[&str]]) -> Self {
        Self::new("reshard", cluster, &Vec::from_iter(maps.iter().map(|shards| format!("|--to|{}", shards.join(",")))))
    }

    /// Arguments have `|` between them.
    fn new(name: &'static str, subject: &str, runs: &[String]) -> Self {
        let lines =
            runs.iter().flat_map(|run| [format!("{name}|run|{subject}{run}"), format!("{name}|finish|{subject}")]);
        let commands = lines.map(|line| line.split('|').map(String::from).collect()).collect();
        Self { name, commands, steps: 0, failures: 0, process: None }
    }

    pub fn completed(&self) -> usize {
        self.steps / 2
    }

    pub fn is_between_jobs(&self) -> bool {
        self.process.is_none() && self.steps.is_multiple_of(2) && self.failures == 0
    }

    /// False if no command runs.
    pub fn kill(&mut self) -> bool {
        self.failures = 1;
        self.process.take().is_some_and(|mut process| process.exit_status().is_none())
    }

    /// Notes the end of a command, and starts the next unless that would begin a job and none `may_begin`.
    pub fn tend(&mut self, suite: &Suite, may_begin: bool) {
        let log = suite.config_path().with_file_name(format!("{}.log", self.name));
        if let Some(status) = self.process.as_mut().and_then(Process::exit_status) {
            assert!(status.code().is_some_and(|code| code <= 1), "`otter {}` ends with {status}", self.name);
            (self.steps, self.failures) =
                if status.success() { (self.steps + 1, 0) } else { (self.steps, self.failures + 1) };
            assert!(self.failures < FAILURES_MAX, "`otter {}` cannot go on", self.name);
            self.process = None;
        }
        if self.process.is_none() && (may_begin || !self.is_between_jobs()) {
            let arguments = Vec::from_iter(self.commands[self.steps % self.commands.len()].iter().map(String::as_str));
            self.process = Some(Process::spawn(&mut suite.command(Program::Otter, &arguments), &log));
        }
    }
}
