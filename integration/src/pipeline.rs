//! The everyday arrangement: one database, synced one way between two private servers.

use crate::{Flavor, Server, Suite, assert_same_database, config};

pub const DATABASE: &str = "shop";
pub const SYNC: &str = "copy";

pub struct Pipeline {
    pub suite: Suite,
    pub source: Server,
    pub target: Server,
}

impl Pipeline {
    /// Starts both servers, the target in another time zone, but none of the programs.
    pub async fn new(flavor: Flavor, source_options: &[&str]) -> Self {
        let target = Server::start(flavor, &["--default-time-zone=+08:00"]);
        let (source, target) = tokio::join!(Server::start(flavor, source_options), target);
        Self::between(source, target).await
    }

    /// Creates [`DATABASE`] on the source.
    pub async fn between(source: Server, target: Server) -> Self {
        source.sql(&format!("CREATE DATABASE {DATABASE} CHARSET utf8mb4")).await;
        let suite = Suite::new(&config::one_way(SYNC, &source.url(), &target.url(), DATABASE));
        Self { suite, source, target }
    }

    /// Has the programs reach the servers in another way: through a proxy, or as another user.
    pub fn route(&self, source_url: &str, target_url: &str) {
        self.suite.configure(&config::one_way(SYNC, source_url, target_url, DATABASE));
    }

    /// Starts the programs and waits for the first copy.
    pub async fn start(&mut self) {
        self.suite.start_all().await;
        self.suite.wait(SYNC).await;
    }

    /// Waits for the sync, then compares the servers. Writes must have stopped.
    pub async fn assert_converges(&mut self) {
        self.suite.wait(SYNC).await;
        assert_same_database(&self.source, &self.target, DATABASE).await;
    }
}
