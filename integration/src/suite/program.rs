//! The three programs, as built beside the running test or lab binary.

use std::{env, path::Path, process::Command};

use serde_json::Value;

use crate::{Folder, Output, PATIENCE, Process, process::read_log, run, until};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    Eromanga,
    Erosa,
    Otter,
}

impl Program {
    pub const ALL: [Self; 3] = [Self::Eromanga, Self::Erosa, Self::Otter];

    pub fn name(self) -> &'static str {
        match self {
            Self::Eromanga => "eromanga",
            Self::Erosa => "erosa",
            Self::Otter => "otter",
        }
    }

    /// The subcommand that runs it as a daemon.
    pub fn daemon_verb(self) -> &'static str {
        if self == Self::Eromanga { "serve" } else { "run" }
    }

    pub fn command(self, arguments: &[&str]) -> Command {
        let ours = env::current_exe().expect("the path of this binary");
        // Tests are built some folders below the programs.
        let binary = ours.ancestors().skip(1).map(|folder| folder.join(self.name())).find(|path| path.is_file());
        let binary = binary.unwrap_or_else(|| panic!("{} is not built\nfix: go through `make`", self.name()));
        let mut command = Command::new(binary);
        // A zone unlike the servers' shows up any use of local time.
        command.args(arguments).env("TZ", "America/New_York").env_remove("MYSQL_PWD");
        command
    }

    /// Runs a command that needs no configuration.
    pub async fn run(self, arguments: &[&str]) -> Output {
        run(self.command(arguments), b"", PATIENCE).await
    }
}

/// A command that goes on printing, killed on drop.
pub struct Background {
    pub process: Process,
    folder: Folder,
}

impl Background {
    const OUTPUT: &str = "output";

    pub fn start(mut command: Command) -> Self {
        let folder = Folder::create();
        let process = Process::spawn_with_output(&mut command, &folder.join(Self::OUTPUT), &folder.join("log"));
        Self { process, folder }
    }

    /// The whole lines printed so far.
    pub fn events(&self) -> Vec<Value> {
        whole_json_lines(&self.folder.join(Self::OUTPUT))
    }

    /// Waits until it has printed an event that is `wanted`, and returns all that it has printed.
    pub async fn events_through(&mut self, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        until("a command prints the awaited event", async || {
            self.process.assert_running();
            self.events().iter().any(&wanted)
        })
        .await;
        self.events()
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

fn whole_json_lines(file: &Path) -> Vec<Value> {
    json_lines(read_log(file).rsplit_once('\n').map_or("", |(whole, _unfinished)| whole))
}
