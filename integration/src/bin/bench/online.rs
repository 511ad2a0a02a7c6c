//! `otter check` and `otter migrate`, beside Percona's tools. It needs the packages percona-toolkit and sysbench.

use std::{fs, process::Command};

use integration::{DATABASE, Folder, Process, Program, SYNC, Server, until_within};

use crate::{
    Bench,
    apply::pipeline,
    measure::{Comparison, STEP_LIMIT, best_time, quietly, timed, verdict},
    workload::Workload,
};

const ALTER: &str = "MODIFY k BIGINT NOT NULL";
const SYSBENCH_THREADS: u8 = 4;
const PAUSE_GOAL_MS: u64 = 100;
const MEMORY_GOAL_MB: u64 = 128;

/// A program that the lab does not install.
fn peer(program: &str) -> Command {
    let is_installed = Command::new(program).arg("--version").output().is_ok();
    assert!(is_installed, "`{program}` is not installed\nfix: install the packages percona-toolkit and sysbench");
    Command::new(program)
}

fn percona(program: &str, server: &Server, options: &[&str], table: &str) -> Command {
    let mut command = peer(program);
    command.args(["--no-version-check", "--recursion-method=none"]).args(options);
    command.arg(format!("h=127.0.0.1,P={},u=root{table}", server.port()));
    command
}

fn migrate_command(server: &Server, verb: &str, options: &[&str]) -> Command {
    Program::Otter.command(&[&["migrate", verb, "--url", &server.url(), "--table", "shop.sbtest1"], options].concat())
}

pub async fn check(bench: Bench) {
    let mut pipeline = pipeline(bench).await;
    let rows = Workload::Bulk.write(bench, &pipeline.source).await;
    pipeline.start().await;
    let ours = best_time(|| pipeline.suite.command(Program::Otter, &["check", SYNC])).await;
    // It logs statements, which would stop a capture.
    pipeline.suite.kill(Program::Erosa);
    let options = ["--databases", DATABASE, "--no-check-binlog-format"];
    let peer = best_time(|| percona("pt-table-checksum", &pipeline.source, &options, "")).await;
    Comparison { workload: "one table", rows, ours, peer, goal: Some(1.0) }.print();
}

pub async fn migrate(bench: Bench) {
    let server = bench.server(&[]).await;
    server.sql("CREATE DATABASE shop").await;
    Workload::Bulk.create_tables(bench, &server).await;
    let rows = Workload::Bulk.write(bench, &server).await;
    let twin = "USE shop; RENAME TABLE sbtest TO sbtest1; CREATE TABLE twin LIKE sbtest1; \
                INSERT INTO twin SELECT * FROM sbtest1; ANALYZE TABLE sbtest1, twin";
    server.sql(twin).await;

    let change = percona("pt-online-schema-change", &server, &["--alter", ALTER, "--execute"], ",D=shop,t=twin");
    let peer = timed(quietly(change)).await;
    let ours = timed(quietly(migrate_command(&server, "run", &["--alter", ALTER]))).await;
    let sums = server.sql("CHECKSUM TABLE shop.sbtest1, shop.twin").await;
    assert_eq!(sums[0][1], sums[1][1], "the two results are equal");
    Comparison { workload: "idle", rows, ours, peer, goal: Some(1.6) }.print();
    quietly(migrate_command(&server, "finish", &[])).await;

    for (mode, alter) in [("chase", "MODIFY k INT NOT NULL"), ("double-write", ALTER)] {
        under_load(&server, rows, mode, alter).await;
    }
}

/// The job is held for a moment, so that its memory can be read before it ends.
async fn under_load(server: &Server, rows: usize, mode: &str, alter: &str) {
    let (folder, mut sysbench) = (Folder::create(), peer("sysbench"));
    sysbench.args(["oltp_write_only", "--mysql-host=127.0.0.1", "--mysql-user=root", "--mysql-db=shop", "--time=0"]);
    sysbench.args([format!("--mysql-port={}", server.port()), format!("--table-size={rows}")]);
    sysbench.args([&format!("--threads={SYSBENCH_THREADS}"), "--rand-type=uniform", "run"]);
    let mut load = Process::spawn(&mut sysbench, &folder.join("load"));
    let commits =
        async || server.sql("SHOW GLOBAL STATUS LIKE 'Com_begin'").await[0][1].parse::<f64>().expect("a count");
    let log = || fs::read_to_string(folder.join("job")).expect("read the job's log");

    let commits_before = commits().await;
    let options = ["--alter", alter, "--mode", mode, "--hold"];
    let mut job = Process::spawn(&mut migrate_command(server, "run", &options), &folder.join("job"));
    let is_ready = async || {
        job.assert_running();
        log().contains("is ready")
    };
    let seconds = timed(until_within(STEP_LIMIT, "the job is ready", is_ready)).await.as_secs_f64();
    let (rate, peak_mb) = ((commits().await - commits_before) / seconds, job.peak_memory_bytes() / 1_000_000);
    quietly(migrate_command(server, "switch", &[])).await;
    quietly(migrate_command(server, "finish", &[])).await;
    load.assert_running();

    let pause = log().split_once("paused for ").and_then(|(_, rest)| rest.split(' ').next()?.parse::<u64>().ok());
    let pause_ms = pause.expect("the job logs its pause");
    println!("  {mode:<13}ready in {seconds:.1} s, beside {rate:.0} sysbench transactions/s");
    println!(
        "  {:<13}writes paused {pause_ms} ms{}",
        "",
        verdict(&format!("under {PAUSE_GOAL_MS} ms"), pause_ms < PAUSE_GOAL_MS)
    );
    println!("  {:<13}{peak_mb} MB{}", "", verdict(&format!("under {MEMORY_GOAL_MB} MB"), peak_mb < MEMORY_GOAL_MB));
}
