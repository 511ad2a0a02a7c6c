//! The three programs around one configuration file.

mod broker;
pub mod config;
mod program;

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::PathBuf,
    process::{Command, ExitStatus},
    thread,
    time::Duration,
};

pub use broker::{Broker, EventStream, Page};
pub use program::{Background, Program, json_lines};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Folder, Nats, Output, PATIENCE, Port, Process, Server,
    process::{log_tail, read_log},
    run, until,
    wait::POLL_INTERVAL,
};

/// The name of the captured server, and so of its topic.
pub const TOPIC: &str = "source";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Embedded,
    JetStream,
}

impl Backend {
    pub const ALL: [Self; 2] = [Self::Embedded, Self::JetStream];
}

/// Kills its daemons on drop, and in a failing test first prints the ends of their logs.
pub struct Suite {
    // Declared first, so that they die before their folder is removed.
    daemons: BTreeMap<Program, Process>,
    pub broker: Broker,
    /// Its own, if the logs are there.
    pub nats: Option<Nats>,
    /// How long a sync may take to catch up.
    pub patience: Duration,
    port: Port,
    folder: Folder,
}

impl Suite {
    /// `sections` follows the first keys of `[broker]` in `cdc.toml`; see [`config`]. No program is started.
    /// With `CDC_BACKEND=nats`, the logs are in JetStream.
    pub fn new(sections: &str) -> Self {
        let asks_for_nats = std::env::var("CDC_BACKEND").is_ok_and(|name| name == "nats");
        Self::on(if asks_for_nats { Backend::JetStream } else { Backend::Embedded }, sections)
    }

    pub fn on(backend: Backend, sections: &str) -> Self {
        let nats = (backend == Backend::JetStream).then(|| Nats::start(1, ""));
        let port = Port::reserve();
        let broker = Broker::at(port.address());
        let suite = Self { daemons: BTreeMap::new(), broker, nats, patience: PATIENCE, port, folder: Folder::create() };
        suite.configure(sections);
        suite
    }

    /// Runs eromanga and erosa on a database that exists, and returns once its changes are being published.
    /// To learn that, it writes to a table `probe` there.
    pub async fn capturing(source: &Server, database: &str) -> Self {
        let mut suite = Self::new(&config::source(&source.url(), database));
        suite.start(Program::Eromanga).await;
        suite.start(Program::Erosa).await;
        source.sql(&format!("CREATE TABLE IF NOT EXISTS {database}.probe (n INT)")).await;
        let arguments = ["tail", TOPIC, "--from", "earliest", "--count", "1"];
        let mut tail = Background::start(suite.command(Program::Eromanga, &arguments));
        until("erosa captures", async || {
            suite.daemon(Program::Erosa).assert_running();
            source.sql(&format!("INSERT INTO {database}.probe VALUES (1)")).await;
            tail.process.exit_status().inspect(|status| assert!(status.success(), "tail fails")).is_some()
        })
        .await;
        suite
    }

    /// Rewrites `cdc.toml`, for the programs started from now on.
    pub fn configure(&self, sections: &str) {
        let nats = self.nats.as_ref().map(Nats::key).unwrap_or_default();
        let text = format!("[broker]\nurl = \"{}\"\ndata_dir = \"data\"\n{nats}\n{sections}", self.broker.url());
        fs::write(self.config_path(), text).expect("write cdc.toml");
    }

    pub fn config_path(&self) -> PathBuf {
        self.folder.join("cdc.toml")
    }

    pub fn broker_address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The broker's `data_dir`.
    pub fn data_folder(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// Starts a daemon, after killing any that it replaces. For the broker, waits until it serves.
    pub async fn start(&mut self, program: Program) {
        self.start_with(program, &[]).await;
    }

    /// As [`Self::start`], with arguments after the verb, such as the one server for erosa to capture.
    pub async fn start_with(&mut self, program: Program, arguments: &[&str]) {
        self.daemons.remove(&program);
        let mut command = self.command(program, &[&[program.daemon_verb()], arguments].concat());
        let process = Process::spawn(&mut command, &self.log_path(program));
        self.daemons.insert(program, process);
        if program == Program::Eromanga {
            until("the broker serves", async || {
                self.daemon(program).assert_running();
                self.broker.is_healthy().await
            })
            .await;
        }
    }

    pub async fn start_all(&mut self) {
        for program in Program::ALL {
            self.start(program).await;
        }
    }

    /// Sends SIGKILL to a daemon, which must have been running.
    pub fn kill(&mut self, program: Program) {
        self.daemon(program).assert_running();
        self.daemons.remove(&program);
    }

    /// Sends SIGKILL and starts it again.
    pub async fn restart(&mut self, program: Program) {
        self.kill(program);
        self.start(program).await;
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self, program: Program) -> ExitStatus {
        let status = self.daemon(program).terminate().await;
        self.daemons.remove(&program);
        status
    }

    pub fn daemon(&mut self, program: Program) -> &mut Process {
        self.daemons.get_mut(&program).unwrap_or_else(|| panic!("{} is not started", program.name()))
    }

    pub fn daemons(&mut self) -> impl Iterator<Item = (Program, &mut Process)> {
        self.daemons.iter_mut().map(|(program, process)| (*program, process))
    }

    /// All that a daemon has logged, over all its starts.
    pub fn log(&self, program: Program) -> String {
        read_log(&self.log_path(program))
    }

    /// Waits until a daemon has logged an error that it will not retry, and returns its log.
    pub async fn complaint(&self, program: Program) -> String {
        until(&format!("{} logs a fix", program.name()), async || self.log(program).contains("fix:")).await;
        self.log(program)
    }

    /// A command that finds this suite's configuration.
    pub fn command(&self, program: Program, arguments: &[&str]) -> Command {
        let mut command = program.command(arguments);
        command.current_dir(self.folder.path());
        command
    }

    pub async fn run(&self, program: Program, arguments: &[&str]) -> Output {
        run(self.command(program, arguments), b"", self.patience).await
    }

    /// Returns once the sync has applied all that the source has committed.
    pub async fn wait(&mut self, sync: &str) {
        if let Err(reason) = self.try_wait(sync).await {
            panic!("{reason}");
        }
    }

    /// `otter wait`, cut short if a daemon ends.
    pub async fn try_wait(&mut self, sync: &str) -> Result<(), String> {
        let timeout = format!("{}s", self.patience.as_secs());
        let command = self.command(Program::Otter, &["wait", sync, "--timeout", &timeout]);
        tokio::select! {
            output = run(command, b"", self.patience + PATIENCE) => match output.code {
                Some(0) => Ok(()),
                code => Err(format!("`otter wait` exits with {code:?}: {}", output.stderr)),
            },
            reason = self.a_daemon_ends() => Err(reason),
        }
    }

    /// A sync's line of `otter status --json`.
    pub async fn status(&self, sync: &str) -> Value {
        let output = self.run(Program::Otter, &["status", "--json"]).await;
        let line = json_lines(&output.stdout).into_iter().find(|line| line["sync"] == sync);
        line.unwrap_or_else(|| panic!("`otter status` leaves out {sync}: {output:?}"))
    }

    /// Subscribes to some tables of [`TOPIC`] from its beginning.
    pub async fn subscribe(&self, name: &str, tables: &str) {
        self.broker.subscribe(name, json!({"topic": TOPIC, "from": "earliest", "tables": [tables]})).await;
    }

    pub fn log_tails(&self) -> String {
        Program::ALL.map(|program| log_tail(&self.log_path(program))).concat()
    }

    async fn a_daemon_ends(&mut self) -> String {
        loop {
            for (program, process) in &mut self.daemons {
                if let Some(status) = process.exit_status() {
                    return format!("{} ended by itself ({status})", program.name());
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn log_path(&self, program: Program) -> PathBuf {
        self.folder.join(format!("{}.log", program.name()))
    }
}

impl Drop for Suite {
    fn drop(&mut self) {
        if thread::panicking() {
            eprint!("{}", self.log_tails());
        }
    }
}
