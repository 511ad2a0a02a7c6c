//! Measures the suite beside its peers, on the same work in the same run.

mod apply;
mod broker;
mod debezium;
mod latency;
mod measure;
mod memory;
mod online;
mod read;
mod reshard;
mod route;
mod shapes;
mod sinks;
mod sites;
mod workload;

use clap::{Parser, ValueEnum};
use integration::{Flavor, Server};

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// A binlog file to JSON, beside mysqlbinlog
    Decode,
    /// A backlog through erosa and the durable broker to JSON, beside mysqlbinlog and Debezium
    Capture,
    /// A backlog to a durable target, beside the native replica
    Apply,
    /// The first copy, beside mysqldump piped to mysql
    Copy,
    /// The same for many tiny tables
    CopyTiny,
    /// Capture on tables of nine other shapes; CDC_SHAPES picks those whose names hold a word
    CaptureShapes,
    /// Apply on the same shapes
    ApplyShapes,
    /// The first copy of the same shapes
    CopyShapes,
    /// A backlog from each back end to 1 and to 50 subscribers, by each protocol
    Subscribers,
    /// Capture and otter's link across a round trip of 200 ms
    Distance,
    /// The broker's start on a log of 10 GB
    Restart,
    /// A backlog to Parquet files
    Warehouse,
    /// A backlog to OpenSearch, beside prebuilt bulk requests
    Search,
    /// A backlog to Redis, beside prebuilt commands
    Cache,
    /// From commit to a pull subscriber
    Latency,
    /// Peak memory through one huge transaction
    Memory,
    /// Low-to-high apply beside one-way apply, and commit to visible at the other site
    Sites,
    /// Otter's memory while two sites catch up after a long outage
    Outage,
    /// `otter check` on two servers, beside pt-table-checksum on one
    Check,
    /// A column's type changes, beside pt-online-schema-change, and then under sysbench
    Migrate,
    /// A doubling and a copying reshard under writes
    Reshard,
    /// sysbench's point selects through the router, beside a direct connection
    RoutePoints,
    /// A deep page through the router beside merging its whole prefix, and the router's memory in a full scan
    RouteScans,
}

/// Measures the suite beside its peers, on the first flavor of CDC_FLAVORS
#[derive(Parser)]
struct Arguments {
    /// By default, all
    benchmarks: Vec<Benchmark>,
    /// Multiplies the amount of work; with commas, each is run in turn
    #[arg(long, value_delimiter = ',', default_value = "0.1,1")]
    scale: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Bench {
    flavor: Flavor,
    scale: f64,
}

impl Bench {
    fn scaled(self, full_size: usize) -> usize {
        ((full_size as f64 * self.scale) as usize).max(1)
    }

    /// A source need not be durable, and fills much sooner if it is not.
    async fn source(self) -> Server {
        self.server(&[
            "--sync-binlog=0",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-flush-method=nosync",
            "--innodb-doublewrite=OFF",
        ])
        .await
    }

    /// Peers and otter get the same settings, which are those that suit the native replica on a small machine.
    async fn server(self, extra_options: &[&str]) -> Server {
        let redo_log: &[&str] = if self.flavor.is_mysql_8_or_later() {
            &["--innodb-redo-log-capacity=2G", "--innodb-log-writer-threads=OFF"]
        } else {
            &["--innodb-log-file-size=1G"]
        };
        let options = [&["--innodb-buffer-pool-size=1G"], redo_log, self.flavor.gtid_options(), extra_options];
        Server::start(self.flavor, &options.concat()).await
    }
}

#[tokio::main]
async fn main() {
    let Arguments { benchmarks, scale } = Arguments::parse();
    for scale in scale {
        run(Bench { flavor: Flavor::first(), scale }, &benchmarks).await;
    }
}

async fn run(bench: Bench, benchmarks: &[Benchmark]) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    println!(
        "{}, {cores} cores, {build} build, scale {}. The goals are for a release build at scale 1.",
        bench.flavor, bench.scale
    );

    for benchmark in if benchmarks.is_empty() { Benchmark::value_variants() } else { benchmarks } {
        let described = benchmark.to_possible_value().expect("no benchmark is hidden");
        println!("\n{}: {}", described.get_name(), described.get_help().expect("each is described"));
        match benchmark {
            Benchmark::Decode => read::decode(bench).await,
            Benchmark::Capture => read::capture(bench).await,
            Benchmark::Apply => apply::backlog(bench).await,
            Benchmark::CaptureShapes => shapes::capture(bench).await,
            Benchmark::ApplyShapes => shapes::apply(bench).await,
            Benchmark::CopyShapes => shapes::copy(bench).await,
            Benchmark::Copy => apply::first_copy(bench).await,
            Benchmark::CopyTiny => apply::first_copy_of_tiny_tables(bench).await,
            Benchmark::Subscribers => broker::subscribers(bench).await,
            Benchmark::Distance => broker::distance(bench).await,
            Benchmark::Restart => broker::restart(bench).await,
            Benchmark::Warehouse => sinks::warehouse(bench).await,
            Benchmark::Search => sinks::search(bench).await,
            Benchmark::Cache => sinks::cache(bench).await,
            Benchmark::Latency => latency::commit_to_subscriber(bench).await,
            Benchmark::Sites => sites::all(bench).await,
            Benchmark::Outage => sites::long_outage(bench).await,
            Benchmark::Check => online::check(bench).await,
            Benchmark::Migrate => online::migrate(bench).await,
            Benchmark::Reshard => reshard::all(bench).await,
            Benchmark::RoutePoints => route::point_selects(bench).await,
            Benchmark::RouteScans => route::scans(bench).await,
            Benchmark::Memory => memory::huge_transaction(bench).await,
        }
    }
}
