//! A cluster on private servers, and clients that write to it by its map.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use mysql_async::{Conn, Error, prelude::Queryable};
use tokio::{task::JoinHandle, time::sleep};

use crate::{Flavor, Output, PATIENCE, Program, Router, Server, Suite, config, connect, inserts, until, within};

pub const CLUSTER: &str = "users";
const USER: &str = "user (uid BIGINT PRIMARY KEY, n INT NOT NULL, name VARCHAR(40) NOT NULL, KEY (name))";
const LANES: i64 = 3;
const REFUSED: u16 = 1644;

/// The servers are `s0`, `s1` and so on, and each captures `app*.*`. The cluster's database is `app`.
pub struct Shards {
    pub suite: Suite,
    pub servers: Vec<Server>,
    /// The `n` of each `uid` in `user`, as far as the clients know.
    pub rows: BTreeMap<i64, i64>,
    keys: i64,
}

/// Clients with keys of their own, so that the table's right contents are known. A write names the `n` that it
/// expects, so it cannot hide the loss of an earlier one.
pub struct Clients {
    commits: Arc<AtomicU64>,
    stopping: Arc<AtomicBool>,
    lanes: Vec<JoinHandle<(BTreeMap<i64, i64>, Duration)>>,
}

/// Finds a shard's server and database.
#[derive(Clone)]
struct Directory {
    map_url: String,
    urls: Vec<String>,
}

fn locate(shard: &str) -> (usize, &str) {
    let (server, database) = shard.split_once('/').unwrap_or((shard, "app"));
    (server[1..].parse().expect("a server's number"), database)
}

impl Directory {
    async fn map(&self) -> Option<Vec<String>> {
        let http = cdc_link::http_client(false, None).expect("plain HTTP").build().expect("plain HTTP");
        let map: serde_json::Value = http.get(&self.map_url).send().await.ok()?.json().await.ok()?;
        serde_json::from_value(map["shards"].clone()).ok()
    }
}

impl Shards {
    /// Starts the servers, and none of the programs.
    pub async fn new(flavor: Flavor, servers: usize, options: &[&str]) -> Self {
        Self::among(join_all((0..servers).map(|_| Server::start(flavor, options))).await)
    }

    pub fn among(servers: Vec<Server>) -> Self {
        Self { suite: Suite::new(""), servers, rows: BTreeMap::new(), keys: 0 }
    }

    /// Gives the first shards the table `user` with this many rows in all.
    pub async fn fill(&mut self, shards: &[&str], rows: usize) {
        for (index, shard) in shards.iter().enumerate() {
            let (uid, count) = (format!("n * {} + {index}", shards.len()), (rows - index).div_ceil(shards.len()));
            let (server, database) = locate(shard);
            let fill = inserts("user", count, &format!("{uid}, 0, LEFT(SHA2({uid}, 224), 40)"));
            self.servers[server]
                .sql(&format!(
                    "CREATE DATABASE {database} CHARSET utf8mb4; USE {database}; CREATE TABLE {USER}; {fill}"
                ))
                .await;
        }
        (self.keys, self.rows) = (rows as i64, (0..rows as i64).map(|uid| (uid, 0)).collect());
    }

    /// `keys` are the cluster's other than `database` and `shards`. More sections may follow them.
    pub fn configure(&self, shards: &[&str], keys: &str) {
        let site = |(index, server): (usize, &Server)| {
            config::site(&format!("s{index}"), &server.url(), "app*", self.suite.broker.url())
        };
        let servers: String = self.servers.iter().enumerate().map(site).collect();
        self.suite
            .configure(&format!("{servers}[clusters.{CLUSTER}]\ndatabase = \"app\"\nshards = {shards:?}\n{keys}\n"));
    }

    /// Starts eromanga and erosa.
    pub async fn start(&mut self) {
        self.suite.start(Program::Eromanga).await;
        self.suite.start(Program::Erosa).await;
    }

    /// `otter reshard VERB users …`, where `arguments` begin with the verb.
    pub fn command(&self, arguments: &str) -> std::process::Command {
        let mut words: Vec<_> = arguments.split(' ').collect();
        words.insert(1, CLUSTER);
        self.suite.command(Program::Otter, &[&["reshard"], &words[..]].concat())
    }

    pub async fn reshard(&self, arguments: &str) -> Output {
        crate::run(self.command(arguments), b"", self.suite.patience).await
    }

    fn directory(&self) -> Directory {
        let map_url = format!("{}/v1/clusters/{CLUSTER}", self.suite.broker.url());
        Directory { map_url, urls: self.servers.iter().map(Server::url).collect() }
    }

    pub async fn map(&self) -> Vec<String> {
        self.directory().map().await.expect("the broker has the map")
    }

    /// Runs statements in a shard's database.
    pub async fn sql(&self, shard: &str, statements: &str) -> Vec<Vec<String>> {
        let (server, database) = locate(shard);
        self.servers[server].sql(&format!("USE {database}; {statements}")).await
    }

    /// Whether a guard refuses the statement. One that passes is rolled back.
    pub async fn refuses(&self, shard: &str, statement: &str) -> bool {
        let (server, database) = locate(shard);
        let mut connection = self.servers[server].connect().await;
        connection.query_drop("BEGIN").await.expect("begin");
        let outcome = match connection.query_drop(format!("USE {database}")).await {
            Ok(()) => connection.query_drop(statement).await,
            unknown => unknown,
        };
        connection.disconnect().await.expect("disconnect");
        match outcome {
            Ok(()) => false,
            Err(Error::Server(error)) if error.state == "45000" || [1049, 1146, 1290].contains(&error.code) => true,
            Err(error) => panic!("{error}\nin: {statement}"),
        }
    }

    /// Returns after their first writes. The last one keeps each transaction open for `hold`.
    pub async fn start_clients(&mut self, hold: Duration) -> Clients {
        self.start_lanes(hold, &[]).await
    }

    /// These write in autocommit through routers, each write through any one, and take any error for a failure.
    pub async fn start_routed_clients(&mut self, routers: &[&Router]) -> Clients {
        self.start_lanes(Duration::ZERO, routers).await
    }

    async fn start_lanes(&mut self, hold: Duration, routers: &[&Router]) -> Clients {
        let (commits, stopping) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let start = |lane| {
            let rows = self.rows.iter().filter(|(uid, _)| *uid % LANES == lane).map(|(uid, n)| (*uid, *n)).collect();
            let (hold, connections) = (if lane + 1 == LANES { hold } else { Duration::ZERO }, BTreeMap::new());
            let routers = routers.iter().map(|router| router.url()).collect();
            let client =
                Client { directory: self.directory(), routers, connections, rows, lane, keys: self.keys, hold };
            tokio::spawn(client.run(commits.clone(), stopping.clone()))
        };
        let clients = Clients { lanes: (0..LANES).map(start).collect(), commits, stopping };
        clients.advance(20).await;
        clients
    }

    /// Returns how long the slowest write took.
    pub async fn stop_clients(&mut self, clients: Clients) -> Duration {
        clients.stopping.store(true, Relaxed);
        let ended = within(PATIENCE, "the clients stop", join_all(clients.lanes)).await;
        let (rows, waits): (Vec<_>, Vec<_>) = ended.into_iter().map(|lane| lane.expect("a client failed")).unzip();
        self.rows = rows.into_iter().flatten().collect();
        waits.into_iter().max().unwrap_or_default()
    }

    /// Each shard of the map has exactly its own rows of `user`, as the clients left them.
    pub async fn assert_partitioned(&self) {
        let map = self.map().await;
        for (index, shard) in map.iter().enumerate() {
            let found = self.sql(shard, "SELECT uid, n FROM user ORDER BY uid").await;
            let own = self.rows.iter().filter(|(uid, _)| uid.rem_euclid(map.len() as i64) == index as i64);
            let expected: Vec<_> = own.map(|(uid, n)| vec![uid.to_string(), n.to_string()]).collect();
            let odd = found.iter().zip(&expected).find(|(found, expected)| found != expected);
            assert!(
                odd.is_none() && found.len() == expected.len(),
                "{shard} has {} rows for {}: {odd:?}",
                found.len(),
                expected.len()
            );
        }
    }
}

impl Clients {
    /// Waits until this many more writes have committed.
    pub async fn advance(&self, writes: u64) {
        let goal = self.commits.load(Relaxed) + writes;
        until("the clients advance", async || {
            assert!(self.lanes.iter().all(|lane| !lane.is_finished()), "a client failed");
            self.commits.load(Relaxed) >= goal
        })
        .await;
    }
}

struct Client {
    directory: Directory,
    routers: Vec<String>,
    connections: BTreeMap<usize, Conn>,
    rows: BTreeMap<i64, i64>,
    lane: i64,
    keys: i64,
    hold: Duration,
}

impl Client {
    async fn run(mut self, commits: Arc<AtomicU64>, stopping: Arc<AtomicBool>) -> (BTreeMap<i64, i64>, Duration) {
        let (mut dice, mut slowest) = (fastrand::Rng::with_seed(self.lane as u64), Duration::ZERO);
        let mut map = self.directory.map().await.expect("the broker has the map");
        while !stopping.load(Relaxed) {
            let most = if dice.bool() { 60 } else { self.keys * 5 / 4 };
            let uid = dice.i64(0..most) / LANES * LANES + self.lane;
            let (n, verb, rest) = match self.rows.get(&uid) {
                None => (Some(0), "INSERT INTO", format!("VALUES ({uid}, 0, 'new')")),
                Some(n) if dice.u8(..10) == 0 => (None, "DELETE FROM", format!("WHERE uid = {uid} AND n = {n}")),
                Some(n) => (Some(n + 1), "UPDATE", format!("SET n = n + 1 WHERE uid = {uid} AND n = {n}")),
            };
            let began = Instant::now();
            if !self.routers.is_empty() {
                self.write_routed(dice.usize(..self.routers.len()), &format!("{verb} user {rest}")).await;
            }
            while self.routers.is_empty() && !self.write(&map[uid as usize % map.len()], verb, &rest).await {
                sleep(Duration::from_millis(2)).await;
                map = self.directory.map().await.unwrap_or(map);
            }
            slowest = slowest.max(began.elapsed().saturating_sub(self.hold));
            match n {
                Some(n) => self.rows.insert(uid, n),
                None => self.rows.remove(&uid),
            };
            commits.fetch_add(1, Relaxed);
            sleep(Duration::from_millis(4)).await;
        }
        (self.rows, slowest)
    }

    async fn write_routed(&mut self, router: usize, statement: &str) {
        let connection = open(&mut self.connections, router, &self.routers[router]).await;
        connection.query_drop(statement).await.unwrap_or_else(|error| panic!("{error}\nin: {statement}"));
        assert_eq!(connection.affected_rows(), 1, "a write is lost before: {statement}");
    }

    /// False if the shard refuses.
    async fn write(&mut self, shard: &str, verb: &str, rest: &str) -> bool {
        let (server, database) = locate(shard);
        let connection = open(&mut self.connections, server, &self.directory.urls[server]).await;
        let statement = format!("{verb} {database}.user {rest}");
        connection.query_drop("BEGIN").await.expect("begin");
        let is_taken = match connection.query_drop(&statement).await {
            Ok(()) => {
                assert_eq!(connection.affected_rows(), 1, "a write is lost before: {statement}");
                sleep(self.hold).await;
                true
            }
            Err(Error::Server(error)) if error.code == REFUSED => false,
            Err(error) => panic!("{error}\nin: {statement}"),
        };
        connection.query_drop(if is_taken { "COMMIT" } else { "ROLLBACK" }).await.expect("end a transaction");
        is_taken
    }
}

async fn open<'a>(connections: &'a mut BTreeMap<usize, Conn>, index: usize, url: &str) -> &'a mut Conn {
    match connections.entry(index) {
        Entry::Occupied(open) => open.into_mut(),
        Entry::Vacant(place) => place.insert(connect(url).await.expect("connect")),
    }
}
