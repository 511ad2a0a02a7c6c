//! The connection to Redis.

use std::{sync::Arc, time::Duration};

use cdc_program::{Fault, Result};
use futures_util::future::try_join_all;
use redis::{AsyncConnectionConfig, Client, RedisError, TlsCertificates, aio::MultiplexedConnection};

use super::keys::{Evictions, Sieve};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const SCANNED_AT_ONCE: usize = 1000;

#[derive(Clone)]
pub struct Server {
    connection: MultiplexedConnection,
    place: String,
}

fn failure(place: &str, error: &RedisError) -> Fault {
    let fix = match error.code() {
        Some("MOVED" | "CROSSSLOT" | "ASK") => "Redis Cluster is not served; point `url` at a proxy for it",
        Some("READONLY") => "point `url` at the primary",
        Some("NOPERM") => "let the user run PING, UNLINK and SCAN",
        _ => "start Redis, or correct `url` and its password",
    };
    Fault::retry(format!("cannot use {place}: {error}"), fix)
}

impl Server {
    pub async fn connect(settings: &cdc_config::Sink) -> Result<Self> {
        cdc_link::use_ring();
        let (place, url) = (settings.place(), settings.url().as_str());
        let client = match settings.tls_ca.as_ref().filter(|_| settings.url().scheme() == "rediss") {
            Some(file) => {
                cdc_link::certificates(file)?;
                Client::build_with_tls(url, TlsCertificates { client_tls: None, root_cert: std::fs::read(file).ok() })
            }
            None => Client::open(url),
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_WITHIN))
            .set_response_timeout(Some(ANSWER_WITHIN));
        let connect = async {
            let mut connection = client?.get_multiplexed_async_connection_with_config(&config).await?;
            redis::cmd("PING").exec_async(&mut connection).await.map(|()| connection)
        };
        Ok(Self { connection: connect.await.map_err(|error| failure(&place, &error))?, place })
    }

    pub async fn evict(&self, all: &[Arc<Evictions>]) -> Result<()> {
        let commands = all.iter().flat_map(|evictions| &evictions.commands);
        let sending: Vec<_> = commands.map(|command| self.run(command)).collect();
        try_join_all(sending).await.map(drop)
    }

    async fn run(&self, command: &redis::Cmd) -> Result<()> {
        command.exec_async(&mut self.connection.clone()).await.map_err(|error| failure(&self.place, &error))
    }

    /// Evicts every such key that is there from now until it returns.
    pub async fn sweep(&self, sieve: &Sieve) -> Result<()> {
        let (mut connection, mut cursor) = (self.connection.clone(), 0);
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(&sieve.glob).arg("COUNT").arg(SCANNED_AT_ONCE);
            let scanned = scan.query_async(&mut connection).await;
            let (next, keys): (u64, Vec<Vec<u8>>) = scanned.map_err(|error| failure(&self.place, &error))?;
            let mut evictions = Evictions::default();
            keys.iter().filter(|key| sieve.exact.is_match(key)).for_each(|key| evictions.push(key));
            self.evict(&[Arc::new(evictions)]).await?;
            cursor = next;
            if cursor == 0 {
                return Ok(());
            }
        }
    }
}
