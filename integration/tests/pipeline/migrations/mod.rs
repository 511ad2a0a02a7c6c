//! `otter migrate`. What a table should become is what the server's own ALTER TABLE makes of its twin in `model`.

mod clients;
mod crashes;
mod failures;
mod moves;
mod operating;
mod results;
mod subscribers;

use std::process::Command;

use integration::{Flavor, Folder, Output, PATIENCE, Process, Program, Server, quote, run, until};
use serde_json::Value;

const MODES: [&str; 2] = ["chase", "double-write"];

async fn server(flavor: Flavor) -> Server {
    Server::start(flavor, &["--default-time-zone=+08:00", "--character-set-server=utf8mb4"]).await
}

/// Makes both databases anew, and runs the statements in each.
async fn reset(server: &Server, statements: &str) {
    server
        .sql("DROP DATABASE IF EXISTS shop; DROP DATABASE IF EXISTS model; CREATE DATABASE shop; CREATE DATABASE model")
        .await;
    in_both(server, statements).await;
}

async fn in_both(server: &Server, statements: &str) {
    server.sql(&format!("USE shop; {statements}; USE model; {statements}")).await;
}

/// The tables with their definitions and their rows' bytes, and the triggers.
async fn contents(server: &Server, database: &str) -> Vec<String> {
    let mut contents = Vec::new();
    for table in server.sql(&format!("SHOW TABLES FROM {database}")).await.concat() {
        let table = format!("{database}.{}", quote(&table));
        contents.push(server.sql(&format!("SHOW CREATE TABLE {table}")).await.remove(0).remove(1));
        let columns = server.sql(&format!("SHOW COLUMNS FROM {table}")).await;
        let exact = columns.iter().map(|column| format!("{0}, HEX({0})", quote(&column[0])));
        let rows = server.sql(&format!("SELECT {} FROM {table}", exact.collect::<Vec<_>>().join(", "))).await;
        let mut rows: Vec<_> = rows.iter().map(|row| row.join(" ")).collect();
        rows.sort();
        contents.extend(rows);
    }
    let triggers = format!(
        "SELECT trigger_name, event_object_table, action_timing, event_manipulation, action_order, \
         TRIM(TRAILING ';' FROM action_statement), \
         sql_mode, definer FROM information_schema.triggers WHERE trigger_schema = '{database}' ORDER BY 1"
    );
    contents.extend(server.sql(&triggers).await.concat());
    contents
}

#[track_caller]
fn assert_same(found: &[String], expected: &[String], case: &str) {
    let difference = found.iter().zip(expected).find(|(found, expected)| found != expected);
    assert!(
        difference.is_none() && found.len() == expected.len(),
        "{case}: {difference:#?}, {} of {} lines",
        found.len(),
        expected.len()
    );
}

async fn assert_like_model(server: &Server, case: &str) {
    assert_same(&contents(server, "shop").await, &contents(server, "model").await, case);
}

/// The commands for one table.
struct Job {
    url: String,
    table: String,
}

/// A run in the background.
struct Running {
    process: Process,
    folder: Folder,
}

impl Job {
    /// For `shop.t`.
    fn on(server: &Server) -> Self {
        Self { url: server.url(), table: "shop.t".to_owned() }
    }

    fn command(&self, verb: &str, options: &[&str]) -> Command {
        Program::Otter.command(&[&["migrate", verb, "--url", &self.url, "--table", &self.table], options].concat())
    }

    async fn attempt(&self, verb: &str, options: &[&str]) -> Output {
        run(self.command(verb, options), b"", PATIENCE).await
    }

    async fn ok(&self, verb: &str, options: &[&str]) -> String {
        let output = self.attempt(verb, options).await;
        assert_eq!(output.code, Some(0), "{verb} {options:?}: {}", output.stderr);
        output.stdout
    }

    async fn fails(&self, verb: &str, options: &[&str]) -> String {
        let output = self.attempt(verb, options).await;
        assert!(matches!(output.code, Some(1 | 2)), "{verb} {options:?}: {output:?}");
        output.stderr
    }

    async fn crash_at(&self, point: &str, verb: &str, options: &[&str]) {
        let mut command = self.command(verb, options);
        command.env("OTTER_CRASH_AT", point);
        let output = run(command, b"", PATIENCE).await;
        assert_eq!(output.code, Some(137), "no crash at {point}: {}", output.stderr);
    }

    async fn status(&self) -> Value {
        serde_json::from_str(&self.ok("status", &["--json"]).await).expect("the status is JSON")
    }

    fn start(&self, options: &[&str]) -> Running {
        let folder = Folder::create();
        Running { process: Process::spawn(&mut self.command("run", options), &folder.join("log")), folder }
    }

    /// Returns once it is ready to switch.
    async fn hold(&self, options: &[&str]) -> Running {
        let mut running = self.start(&[options, &["--hold"]].concat());
        running.logs(&["waiting for `otter migrate switch`", ": safe to switch"]).await;
        running
    }
}

impl Running {
    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.join("log")).expect("read the log")
    }

    async fn logs(&mut self, any_of: &[&str]) {
        until(&format!("the run logs {any_of:?}"), async || {
            self.process.assert_running();
            any_of.iter().any(|phrase| self.log().contains(phrase))
        })
        .await;
    }

    /// Returns its log.
    async fn exits_with(mut self, code: i32) -> String {
        assert_eq!(self.process.exited().await.code(), Some(code), "{}", self.log());
        self.log()
    }
}
