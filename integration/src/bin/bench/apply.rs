//! How fast rows reach a durable target, beside the server's own tools.

use std::{process::Stdio, time::Duration};

use integration::{DATABASE, Pipeline, Program, SYNC, Server, inserts};

use crate::{
    Bench,
    measure::{Comparison, STEP_LIMIT, quietly, timed},
    workload::Workload,
};

const REPLICA_WORKERS: u8 = 16;
const TINY_TABLES: usize = 300;

/// Otter and the native replica, each with a target of its own.
pub struct Race {
    pipeline: Pipeline,
    replica: Replica,
}

impl Race {
    pub async fn start(bench: Bench) -> Self {
        let (mut pipeline, replica) = (pipeline(bench).await, Replica::start(bench).await);
        replica.point_at(&pipeline.source).await;
        pipeline.start().await;
        replica.catch_up(&pipeline.source).await;
        Self { pipeline, replica }
    }

    /// Writes what is not timed.
    pub async fn prepare(&mut self, write: impl AsyncFnOnce(&Server)) {
        write(&self.pipeline.source).await;
        tokio::join!(self.replica.catch_up(&self.pipeline.source), self.pipeline.suite.wait(SYNC));
    }

    /// `write` makes the backlog, which changes `table`, and returns its number of row changes.
    pub async fn run(
        &mut self,
        workload: &'static str,
        table: &str,
        goal: Option<f64>,
        write: impl AsyncFnOnce(&Server) -> usize,
    ) {
        let Self { pipeline, replica } = self;
        pipeline.suite.kill(Program::Erosa);
        pipeline.suite.kill(Program::Otter);
        replica.stop().await;
        let rows = write(&pipeline.source).await;
        let peer = timed_without(&pipeline.target, replica.catch_up(&pipeline.source)).await;
        let ours = timed_without(&replica.server, async {
            pipeline.suite.start(Program::Erosa).await;
            pipeline.suite.start(Program::Otter).await;
            pipeline.suite.wait(SYNC).await;
        })
        .await;
        assert_same_checksum(pipeline, &replica.server, table).await;
        Comparison { workload, rows, ours, peer, goal }.print();
    }
}

pub async fn backlog(bench: Bench) {
    let mut race = Race::start(bench).await;
    for workload in [Workload::Bulk, Workload::Oltp] {
        let write = async |source: &Server| workload.write(bench, source).await;
        race.run(workload.name(), workload.tables(), workload.goal(1.0, 4.0), write).await;
    }
}

pub async fn first_copy(bench: Bench) {
    let fill = async |source: &Server| Workload::Bulk.write(bench, source).await;
    race_first_copy(bench, "one table", Workload::Bulk.tables(), Some(2.0), fill).await;
}

pub async fn first_copy_of_tiny_tables(bench: Bench) {
    let (tables, rows_each) = (bench.scaled(TINY_TABLES), 10);
    let fill = async |source: &Server| {
        for n in 0..tables {
            let create = format!("CREATE TABLE shop.tiny_{n} (id INT PRIMARY KEY, k INT, c VARCHAR(60), KEY (k))");
            source.sql(&format!("{create}; {}", inserts(&format!("shop.tiny_{n}"), rows_each, "n, n, n"))).await;
        }
        tables * rows_each
    };
    race_first_copy(bench, "tiny tables", "shop.tiny_0", None, fill).await;
}

/// `fill` writes `table` and perhaps others, and returns the number of rows.
pub async fn race_first_copy(
    bench: Bench,
    workload: &'static str,
    table: &str,
    goal: Option<f64>,
    fill: impl AsyncFnOnce(&Server) -> usize,
) {
    let (mut pipeline, restored) = tokio::join!(pipeline(bench), bench.server(&[]));
    let rows = fill(&pipeline.source).await;
    let peer = timed_without(&pipeline.target, dump_and_restore(&pipeline.source, &restored)).await;
    let ours = timed_without(&restored, pipeline.start()).await;
    assert_same_checksum(&pipeline, &restored, table).await;
    Comparison { workload, rows, ours, peer, goal }.print();
}

/// Has the empty table of the bulk workload on its source.
pub async fn pipeline(bench: Bench) -> Pipeline {
    let (source, target) = tokio::join!(bench.source(), bench.server(&[]));
    let mut pipeline = Pipeline::between(source, target).await;
    pipeline.suite.patience = STEP_LIMIT;
    Workload::Bulk.create_tables(bench, &pipeline.source).await;
    pipeline
}

/// Freezes the rival's target meanwhile, so that its flushing takes no CPU.
async fn timed_without(idle: &Server, work: impl Future<Output = ()>) -> Duration {
    idle.freeze();
    let elapsed = timed(work).await;
    idle.thaw();
    elapsed
}

async fn assert_same_checksum(pipeline: &Pipeline, peer_target: &Server, table: &str) {
    let checksum = format!("CHECKSUM TABLE {table}");
    let expected = pipeline.source.sql(&checksum).await;
    assert_eq!(pipeline.target.sql(&checksum).await, expected, "otter's target equals the source");
    assert_eq!(peer_target.sql(&checksum).await, expected, "the peer's target equals the source");
}

async fn dump_and_restore(source: &Server, target: &Server) {
    let (mut dump, mut restore) = (source.client("mysqldump"), target.client("mysql"));
    dump.args(["--single-transaction", "--databases", DATABASE]);
    if !source.flavor().is_mariadb() {
        dump.arg("--set-gtid-purged=OFF");
    }
    let mut dump = dump.stdout(Stdio::piped()).spawn().expect("start mysqldump");
    restore.stdin(dump.stdout.take().expect("its output is piped"));
    quietly(restore).await;
    assert!(dump.wait().expect("wait for mysqldump").success());
}

/// The server's own replication, in parallel.
pub struct Replica {
    pub server: Server,
    /// MySQL 8 renamed the statements.
    noun: &'static str,
}

impl Replica {
    pub async fn start(bench: Bench) -> Self {
        let (noun, workers) = match bench.flavor {
            flavor if flavor.is_mariadb() => ("SLAVE", "slave-parallel-threads"),
            flavor if flavor.is_mysql_8_or_later() => ("REPLICA", "replica-parallel-workers"),
            _ => ("SLAVE", "slave-parallel-workers"),
        };
        // It keeps a binlog of what it applies, as otter's target does.
        let options = [&format!("--{workers}={REPLICA_WORKERS}"), &*format!("--log-{}-updates", noun.to_lowercase())];
        Self { server: bench.server(&options).await, noun }
    }

    pub async fn point_at(&self, source: &Server) {
        let (statement, key) =
            if self.noun == "REPLICA" { ("REPLICATION SOURCE", "SOURCE") } else { ("MASTER", "MASTER") };
        let by_gtid = if source.flavor().is_mariadb() { "USE_GTID = slave_pos" } else { "AUTO_POSITION = 1" };
        let place = format!("{key}_HOST = '127.0.0.1', {key}_PORT = {}, {key}_USER = 'root'", source.port());
        self.server.sql(&format!("CHANGE {statement} TO {place}, {key}_{by_gtid}")).await;
    }

    /// Applies all that the source has committed.
    pub async fn catch_up(&self, source: &Server) {
        let (executed, wait) = if source.flavor().is_mariadb() {
            ("gtid_binlog_pos", "MASTER_GTID_WAIT")
        } else {
            ("gtid_executed", "WAIT_FOR_EXECUTED_GTID_SET")
        };
        let gtids: String = source.value(&format!("SELECT @@GLOBAL.{executed}")).await;
        let start_and_wait = format!("START {}; SELECT {wait}('{gtids}', {})", self.noun, STEP_LIMIT.as_secs());
        assert_eq!(self.server.value::<i64>(&start_and_wait).await, 0, "the replica catches up");
    }

    async fn stop(&self) {
        self.server.sql(&format!("STOP {}", self.noun)).await;
    }
}
