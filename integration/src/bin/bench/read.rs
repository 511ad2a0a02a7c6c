//! How fast changes become JSON, beside `mysqlbinlog -vv` and Debezium.

use std::process::Command;

use integration::{Program, Server, Suite, TOPIC, run};

use crate::{
    Bench,
    debezium::Debezium,
    measure::{Comparison, STEP_LIMIT, best_time, quietly, timed},
    workload::Workload,
};

const DECODE_ROWS: [&str; 2] = ["-vv", "--base64-output=decode-rows"];

pub async fn decode(bench: Bench) {
    let source = empty_source(bench).await;
    for workload in Workload::ALL {
        workload.create_tables(bench, &source).await;
        let (file, rows) = write_own_binlog(&source, async |source| workload.write(bench, source).await).await;
        let path = source.data_folder().join(file).display().to_string();
        let dump = || Program::Erosa.command(&["dump", &path]);
        assert_prints_rows(dump(), rows).await;
        let ours = best_time(dump).await;
        let peer = best_time(|| {
            let mut mysqlbinlog = Command::new(bench.flavor.program("mysqlbinlog"));
            mysqlbinlog.arg("--no-defaults").args(DECODE_ROWS).arg(&path);
            mysqlbinlog
        });
        Comparison { workload: workload.name(), rows, ours, peer: peer.await, goal: workload.goal(5.0, 8.0) }.print();
    }
}

pub async fn capture(bench: Bench) {
    let mut race = CaptureRace::start(bench).await;
    for workload in Workload::ALL {
        workload.create_tables(bench, &race.source).await;
        let write = async |source: &Server| workload.write(bench, source).await;
        race.run(workload.name(), workload.tables(), workload.goal(2.0, 3.5), write).await;
    }
}

pub struct CaptureRace {
    debezium: Option<Debezium>,
    pub source: Server,
}

impl CaptureRace {
    pub async fn start(bench: Bench) -> Self {
        let source = empty_source(bench).await;
        Self { debezium: if bench.flavor.is_mariadb() { None } else { Some(Debezium::start(&source).await) }, source }
    }

    /// `write` changes `tables`, and returns its number of row changes. Our time includes erosa's start and the broker's fsyncs.
    pub async fn run(
        &mut self,
        workload: &'static str,
        tables: &str,
        goal: Option<f64>,
        write: impl AsyncFnOnce(&Server) -> usize,
    ) {
        let Self { source, debezium } = self;
        if let Some(debezium) = debezium {
            debezium.catch_up(source).await;
        }
        let mut suite = Suite::capturing(source, "shop").await;
        suite.kill(Program::Erosa);
        let (file, rows) = write_own_binlog(source, write).await;

        let count = rows.to_string();
        let tail = ["tail", TOPIC, "--from", "earliest", "--tables", tables, "--count", &count];
        let ours = timed(async {
            suite.start(Program::Erosa).await;
            quietly(suite.command(Program::Eromanga, &tail)).await;
        })
        .await;
        assert_prints_rows(suite.command(Program::Eromanga, &tail), rows).await;
        drop(suite);

        let peer = best_time(|| {
            let mut mysqlbinlog = source.client("mysqlbinlog");
            let plain_text = if source.flavor().is_mariadb() { "--skip-ssl" } else { "--ssl-mode=DISABLED" };
            mysqlbinlog.args(DECODE_ROWS).args(["--read-from-remote-server", plain_text, &file]);
            mysqlbinlog
        });
        Comparison { workload, rows, ours, peer: peer.await, goal }.print();
        if let Some(debezium) = debezium {
            Comparison { workload: " Debezium", rows, ours, peer: debezium.time(rows).await, goal: Some(2.0) }.print();
        }
    }
}

async fn empty_source(bench: Bench) -> Server {
    let source = bench.source().await;
    source.sql("CREATE DATABASE shop CHARSET utf8mb4").await;
    source
}

/// Returns the file's name and its number of row changes.
async fn write_own_binlog(source: &Server, write: impl AsyncFnOnce(&Server) -> usize) -> (String, usize) {
    let mut rows = 0;
    let file = source.binlog_of(async { rows = write(source).await }).await;
    (file, rows)
}

async fn assert_prints_rows(command: Command, rows: usize) {
    let events = run(command, b"", STEP_LIMIT).await.success();
    let row_changes = ["insert", "update", "delete"].map(|op| events.matches(&format!(r#""op":"{op}""#)).count());
    assert_eq!(row_changes.iter().sum::<usize>(), rows, "every row change is printed");
}
