//! What is run: four servers, and every feature between them.
//!
//! | database | written | goes to |
//! | --- | --- | --- |
//! | `shop` | at the sites `a` and `b` | the other site, and a webhook |
//! | `work` | at `a`, and migrated again and again | `b`, by a sync |
//! | `app_*` | through the router, and resharded again and again | a subscriber of the cluster |
//! | `bank` | at the primary of the pair `main` | `b`, a subscriber, a warehouse and a cache |
//!
//! The programs reach the servers and the broker through proxies. The clients do not.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use fastrand::Rng;
use futures_util::future::join_all;
use integration::{
    CLUSTER, Flavor, Port, Process, Program, Proxy, Redis, Server, Suite, Webhook, connect, inserts, replication,
};
use mysql_async::prelude::Queryable;
use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::{
    clients::{COLUMNS, Clients, Door, SharedRows},
    disk::Disk,
    jobs::Job,
    mirror::Mirror,
};

pub const SYNCS: [&str; 3] = ["shop", "work", "bank"];
pub const SINKS: [&str; 2] = ["lake", "cache"];
pub const MAPS: [&[&str]; 2] = [&["a/app_0", "b/app_1", "b/app_2"], &["a/app_0", "b/app_1"]];
/// Indices of servers. The pair `main` is the other two.
pub const A: usize = 0;
pub const B: usize = 1;
const ACCOUNTS: usize = 1000;
const TICK: Duration = Duration::from_millis(20);

/// What a table must hold, and what its subscriber has.
#[derive(Default)]
pub struct Table {
    pub expected: SharedRows,
    pub mirrored: SharedRows,
}

pub struct World {
    pub clients: Clients,
    pub jobs: [Job; 2],
    pub router: Option<Process>,
    pub suite: Suite,
    pub servers: [Server; 4],
    /// Of the pair `main`.
    pub primary: usize,
    pub replica: usize,
    /// To each server, and last to the broker.
    pub links: Vec<Proxy>,
    /// To `a`, `b`, the router and the primary.
    pub doors: [Door; 4],
    pub own: Table,
    pub user: Table,
    pub ledger: Table,
    pub item: SharedRows,
    pub redis: Redis,
    pub disk: Disk,
    router_port: Port,
}

impl World {
    pub async fn start(flavor: Flavor, seed: u64) -> Self {
        let (servers, redis, disk) = tokio::join!(start_servers(flavor), Redis::start(), Disk::mount());
        let (suite, router_port) = (Suite::new(""), Port::reserve());
        let links = join_all(servers.iter().map(Server::address).chain([suite.broker_address()]).map(Proxy::to)).await;
        let router_url = format!("mysql://root@{}/app", router_port.address());
        let doors = [servers[A].url(), servers[B].url(), router_url, servers[2].url()].map(|url| Arc::new(url.into()));
        let (own, user, ledger, item) = Default::default();
        let jobs = [Job::migrations(&links[A].url(), "work.item"), Job::reshards(CLUSTER, &MAPS)];
        let (clients, router, primary, replica) = (Clients::new(seed), None, 2, 3);
        let mut world = Self {
            clients,
            jobs,
            router,
            suite,
            servers,
            primary,
            replica,
            links,
            doors,
            own,
            user,
            ledger,
            item,
            redis,
            disk,
            router_port,
        };
        fs::write(world.suite.config_path(), world.configuration()).expect("write cdc.toml");
        keep_logs_at_a_panic(world.suite.config_path().with_file_name(""));
        world.suite.start_all().await;
        world.start_router();
        for sync in SYNCS {
            world.suite.wait(sync).await;
        }
        world.start_subscribers().await;
        world.start_clients();
        world
    }

    fn configuration(&self) -> String {
        let [a, b, first, second] = [0, 1, 2, 3].map(|server| self.links[server].url());
        let (broker, listen, redis) = (self.links[4].http_url(), self.suite.broker_address(), self.redis.url());
        let (data, shards) = (self.disk.join("data"), MAPS[1]);
        format!(
            r#"broker = {{ url = "{broker}", listen = "{listen}", data_dir = {data:?}, retention_size = "4MB" }}
            servers.a = {{ url = "{a}", capture = ["shop.*", "work.*", "app_*.*"] }}
            servers.b = {{ url = "{b}", capture = ["shop.*", "app_*.*"] }}
            servers.main = {{ url = ["{first}", "{second}"], capture = ["bank.*"] }}
            syncs.shop = {{ sites = ["a", "b"], tables = ["shop.*"] }}
            syncs.work = {{ from = "a", to = "b", tables = ["work.*"] }}
            syncs.bank = {{ from = "main", to = "b", tables = ["bank.*"] }}
            clusters.{CLUSTER} = {{ database = "app", shards = {shards:?}, tables = {{ user = "id" }} }}
            sinks.lake = {{ type = "warehouse", from = "main", tables = ["bank.ledger"], path = "lake", flush_every = "1s" }}
            [sinks.cache]
            type = "cache"
            from = "main"
            url = "{redis}"
            evict = {{ "bank.ledger" = ["ledger:{{id}}"] }}
            evict_again_after = "200ms"
            "#
        )
    }

    pub fn start_router(&mut self) {
        let arguments = ["route", CLUSTER, "--listen", &self.router_port.address().to_string()];
        let log = self.suite.config_path().with_file_name("route.log");
        self.router = Some(Process::spawn(&mut self.suite.command(Program::Otter, &arguments), &log));
    }

    async fn start_subscribers(&mut self) {
        let (broker, webhook) = (&self.suite.broker, Webhook::start().await);
        let pushed = json!({"topic": "a", "tables": ["shop.own"], "push": {"url": webhook.url("/")}});
        self.clients.tasks.spawn(Mirror::subscribe(broker, "own", pushed, &self.own.mirrored).await.receive(webhook));
        for (name, topic, table) in [("user", CLUSTER, &self.user), ("ledger", "main", &self.ledger)] {
            let settings = json!({"topic": topic, "tables": [format!("*.{name}")]});
            self.clients
                .tasks
                .spawn(Mirror::subscribe(broker, name, settings, &table.mirrored).await.pull(broker.clone()));
        }
    }

    fn start_clients(&mut self) {
        let (clients, [a, b, router, main]) = (&mut self.clients, &self.doors);
        for site in [a, b] {
            clients.keep(site, "shop.own", &self.own.expected);
            clients.stir(site, fight);
            clients.keep(router, "user", &self.user.expected);
        }
        clients.keep(a, "work.item", &self.item);
        clients.keep(main, "bank.ledger", &self.ledger.expected);
        clients.stir(main, transfer);
        clients.tasks.spawn(audit(self.servers[B].url()));
    }

    /// The three programs and the router, of those that have not been killed.
    pub fn daemons(&mut self) -> impl Iterator<Item = (&'static str, &mut Process)> {
        let programs = self.suite.daemons().map(|(program, process)| (program.name(), process));
        programs.chain(self.router.as_mut().map(|router| ("router", router)))
    }

    /// Fails if a client or a daemon has, and keeps the jobs going.
    pub fn tend(&mut self, jobs_may_begin: bool) {
        if let Some(ended) = self.clients.tasks.try_join_next() {
            panic!("a client has ended: {ended:?}");
        }
        self.daemons().for_each(|(_, process)| process.assert_running());
        self.jobs.iter_mut().for_each(|job| job.tend(&self.suite, jobs_may_begin));
    }

    /// Adds a line to a log that stands beside the programs'.
    pub fn note(&self, event: &str) {
        let log = File::options().create(true).append(true).open(self.suite.config_path().with_file_name("faults.log"));
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        log.and_then(|mut log| writeln!(log, "{now} {event}")).expect("write the log of faults");
    }

    pub async fn live(&mut self, time: Duration) {
        let began = Instant::now();
        while began.elapsed() < time {
            self.tend(true);
            sleep(TICK).await;
        }
    }
}

/// A release build runs no destructor after a panic, and the folder goes away with the process.
fn keep_logs_at_a_panic(folder: PathBuf) {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        let Ok(kept) = TempDir::with_prefix("cdc-chaos-").map(TempDir::keep) else { return };
        let files = fs::read_dir(&folder).into_iter().flatten().flatten();
        files.for_each(|file| drop(fs::copy(file.path(), kept.join(file.file_name()))));
        eprintln!("The logs are in {}", kept.display());
    }));
}

async fn start_servers(flavor: Flavor) -> [Server; 4] {
    let start = async |options: &[&str]| Server::start(flavor, &[flavor.gtid_options(), options].concat()).await;
    let site = async |offset| start(&["--auto-increment-increment=2", offset]).await;
    let of_pair = [&replication::options(flavor)[..], &["--read-only", "--relay-log-recovery"]].concat();
    let servers: [Server; 4] = tokio::join!(
        site("--auto-increment-offset=1"),
        site("--auto-increment-offset=2"),
        start(&of_pair),
        start(&of_pair)
    )
    .into();
    let database = |name: &str| format!("CREATE DATABASE {name} CHARSET utf8mb4; USE {name}");
    let shard = |name: &str| format!("{}; CREATE TABLE user {COLUMNS}", database(name));
    let hot = "CREATE TABLE hot (id INT PRIMARY KEY, code INT, n INT, UNIQUE (code))";
    let (shop, work, bank) = (database("shop"), database("work"), database("bank"));
    let at_a =
        format!("{shop}; CREATE TABLE own {COLUMNS}; {hot}; {work}; CREATE TABLE item {COLUMNS}; {}", shard("app_0"));
    let at_main = format!(
        "SET GLOBAL read_only = OFF; {bank}; CREATE TABLE ledger {COLUMNS}; CREATE TABLE journal (payer INT, cents INT);
         CREATE TABLE account (id INT PRIMARY KEY, balance DECIMAL(12,2) NOT NULL); {}",
        inserts("account", ACCOUNTS, "n, 0")
    );
    join_all([at_a, shard("app_1"), at_main].iter().zip(&servers).map(|(sql, server)| server.sql(sql))).await;
    replication::follow(&servers[3], &servers[2]).await;
    servers
}

/// Both sites do this to the same few keys and unique values.
fn fight(dice: &mut Rng) -> String {
    let [id, other, code] = [(); 3].map(|()| dice.u8(..12));
    match dice.u8(..8) {
        0 => format!("DELETE FROM shop.hot WHERE id = {id}"),
        1 => format!("UPDATE shop.hot SET id = {other} WHERE id = {id}"),
        2 | 3 => format!("REPLACE INTO shop.hot VALUES ({id}, {code}, 0)"),
        _ => format!("UPDATE shop.hot SET n = n + 1 WHERE id IN ({id}, {other})"),
    }
}

/// Half of it changes the total, and the journal, which has no key, shows one that is lost or repeated.
fn transfer(dice: &mut Rng) -> String {
    let (payer, payee, cents) = (dice.usize(..ACCOUNTS), dice.usize(..20), dice.u32(1..500));
    format!(
        "UPDATE bank.account SET balance = balance - {cents} / 100 WHERE id = {payer};
         INSERT INTO bank.journal VALUES ({payer}, {cents});
         UPDATE bank.account SET balance = balance + {cents} / 100 WHERE id = {payee}"
    )
}

async fn audit(target_url: String) {
    loop {
        if let Ok(mut target) = connect(&target_url).await {
            while let Ok(total) = target.query_first::<String, _>("SELECT SUM(balance) FROM bank.account").await {
                assert_eq!(total.as_deref(), Some("0.00"), "the target shows half a transaction");
                sleep(5 * TICK).await;
            }
        }
        sleep(TICK).await;
    }
}
