//! Private servers that all take writes to one database, on one broker.

use futures_util::future::join_all;

use crate::{DATABASE, Flavor, SYNC, Server, Suite, assert_same_database, config};

/// In the order of their priority.
pub const SITE_NAMES: [&str; 3] = ["a", "b", "c"];

pub struct Sites<const N: usize> {
    pub suite: Suite,
    pub servers: [Server; N],
}

impl<const N: usize> Sites<N> {
    /// Starts the servers, each with auto-increment numbers of its own, but none of the programs.
    pub async fn new(flavor: Flavor, options: &[&str]) -> Self {
        let start = async |site| {
            let counters = [format!("--auto-increment-increment={N}"), format!("--auto-increment-offset={site}")];
            Server::start(flavor, &[&counters.each_ref().map(String::as_str), options].concat()).await
        };
        Self::among(join_all((1..=N).map(start)).await.try_into().ok().expect("there are that many")).await
    }

    /// Creates [`DATABASE`] at the first site.
    pub async fn among(servers: [Server; N]) -> Self {
        servers[0].sql(&format!("CREATE DATABASE {DATABASE} CHARSET utf8mb4")).await;
        let sites = Self { suite: Suite::new(""), servers };
        sites.configure("");
        sites
    }

    /// The sections of `cdc.toml`, with the sync's last.
    pub fn sections(&self) -> String {
        let site =
            |(name, server): (&str, &Server)| config::site(name, &server.url(), DATABASE, self.suite.broker.url());
        let servers: String = SITE_NAMES.into_iter().zip(&self.servers).map(site).collect();
        format!("{servers}[syncs.{SYNC}]\nsites = {:?}\ntables = [\"{DATABASE}.*\"]\n", &SITE_NAMES[..N])
    }

    /// Gives the sync more keys.
    pub fn configure(&self, keys: &str) {
        self.suite.configure(&(self.sections() + keys));
    }

    /// Starts the programs and waits for the first copy.
    pub async fn start(&mut self) {
        self.suite.start_all().await;
        self.suite.wait(SYNC).await;
    }

    /// Waits for the sync, then compares the servers. Writes must have stopped.
    pub async fn assert_converge(&mut self) {
        self.suite.wait(SYNC).await;
        for other in &self.servers[1..] {
            assert_same_database(&self.servers[0], other, DATABASE).await;
        }
    }
}
