//! Takes connections, and hands each to whoever owns the logs: this process, or another one.

mod seats;

use std::{sync::Arc, time::Duration};

use axum::Router;
use cdc_program::{Fault, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use seats::Seat;
use seats::Seats;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, lookup_host},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::pki_types::{PrivateKeyDer, pem::PemObject},
};

use crate::{access::Access, broker::Broker, canal, cluster::Relay, http};

/// How long a connection waits for an owner, and for its refusal to be read.
const VACANCY_WAIT: Duration = Duration::from_secs(2);
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// Descriptors that connections leave for segments and webhooks.
const SPARE_FILES: u64 = 256;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for S {}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Service {
    Http,
    Canal,
}

#[derive(Clone)]
pub enum Role {
    /// No process is known to own the logs, and why.
    Vacant(Fault),
    Owner(Arc<Broker>, Router),
    Standby(Relay),
}

impl Role {
    pub fn owner(broker: Arc<Broker>) -> Self {
        Self::Owner(broker.clone(), http::routes(broker))
    }
}

#[derive(Clone)]
pub struct Peer {
    pub seat: Arc<Seat>,
    /// Our port, if the peer is on this machine.
    pub local_port: Option<u16>,
}

pub struct Door {
    role: watch::Sender<Role>,
    seats: Arc<Seats>,
}

impl Door {
    /// Listens from now on.
    pub async fn open(config: &cdc_config::Broker) -> Result<Arc<Self>> {
        let files = getrlimit(Resource::Nofile).maximum;
        let _may_be_refused = setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files });
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let seats = Seats::new(config.connections_max.min(files.saturating_sub(SPARE_FILES).max(files / 2) as usize));
        let starting = Fault::retry("the broker is starting", "try again in a moment");
        let door = Arc::new(Self { role: watch::Sender::new(Role::Vacant(starting)), seats });

        let tls = tls_acceptor(config)?;
        let listener = listen(config, config.listen_addresses(), if tls.is_some() { "HTTPS" } else { "HTTP" }).await?;
        tokio::spawn(door.clone().accept(listener, Service::Http, tls));
        if let Some(address) = config.canal_listen.clone() {
            let listener = listen(config, vec![address], "Canal's protocol").await?;
            tokio::spawn(door.clone().accept(listener, Service::Canal, None));
        }
        Ok(door)
    }

    /// Closes the connections of the role before.
    pub fn set(&self, role: Role) {
        self.role.send_replace(role);
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, service: Service, tls: Option<TlsAcceptor>) {
        loop {
            let Ok((socket, from)) = listener.accept().await else {
                sleep(ACCEPT_AGAIN_AFTER).await;
                continue;
            };
            let _ = socket.set_nodelay(true);
            let local_port = socket.local_addr().ok().filter(|_| from.ip().is_loopback()).map(|ours| ours.port());
            let tls = tls.clone();
            self.admit(service, local_port, async move {
                let Some(tls) = tls else { return Some(Box::new(socket) as Box<dyn Socket>) };
                Some(Box::new(timeout(HANDSHAKE_WITHIN, Box::pin(tls.accept(socket))).await.ok()?.ok()?))
            });
        }
    }

    pub fn admit(
        self: &Arc<Self>,
        service: Service,
        local_port: Option<u16>,
        handshake: impl Future<Output = Option<Box<dyn Socket>>> + Send + 'static,
    ) -> Option<Arc<Seat>> {
        let (door, given) = (self.clone(), self.seats.take());
        let seat = given.clone();
        tokio::spawn(async move {
            let Some(seat) = seat else {
                let error = format!("the broker has its limit of {} connections", door.seats.most);
                let fault = Fault::retry(error, "close some, or raise `connections_max` in [broker] and `ulimit -n`");
                let Ok(Some(socket)) = timeout(VACANCY_WAIT, handshake).await else { return };
                return turn_away(service, socket, fault).await;
            };
            let attend = async {
                let socket = handshake.await?;
                door.attend(service, socket, Peer { seat: seat.clone(), local_port }).await;
                Some(())
            };
            tokio::select! {
                _ = attend => {}
                () = seat.evicted() => {}
            }
        });
        given
    }

    async fn attend(&self, service: Service, socket: Box<dyn Socket>, peer: Peer) {
        let mut roles = self.role.subscribe();
        let _ = timeout(VACANCY_WAIT, roles.wait_for(|role| !matches!(role, Role::Vacant(_)))).await;
        let role = roles.borrow_and_update().clone();
        let serve = async {
            match (role, service) {
                (Role::Vacant(fault), _) => turn_away(service, socket, fault).await,
                (Role::Owner(_, routes), Service::Http) => http::serve(socket, routes, Some(peer)).await,
                (Role::Owner(broker, _), Service::Canal) => Box::pin(canal::serve(socket, broker, &peer.seat)).await,
                (Role::Standby(relay), _) => match Box::pin(relay.connect(service)).await {
                    Ok(tunnel) => Box::pin(tunnel.splice(socket, Some(peer.seat))).await,
                    Err(fault) => turn_away(service, socket, fault).await,
                },
            }
        };
        tokio::select! {
            () = serve => {}
            _ = roles.changed() => {}
        }
    }
}

async fn turn_away(service: Service, socket: Box<dyn Socket>, fault: Fault) {
    if service == Service::Http {
        let _ = timeout(VACANCY_WAIT, Box::pin(http::serve(socket, http::refusing(fault), None))).await;
    }
}

/// On the first of the addresses that is this machine's and is free.
async fn listen(config: &cdc_config::Broker, addresses: Vec<String>, protocol: &str) -> Result<TcpListener> {
    let mut obstacles = Vec::new();
    for address in addresses {
        let found = lookup_host(&address).await.map_err(|error| obstacles.push(format!("{address}: {error}")));
        for address in found.into_iter().flatten() {
            if !address.ip().is_loopback() && !Access::new(config).has_tokens() {
                return Err(Fault::reconfigure(
                    format!("on {address}, anyone on the network could read every change"),
                    "set `token = \"${CDC_TOKEN}\"` in [broker], or listen on 127.0.0.1",
                ));
            }
            let bound = TcpListener::bind(address).await.map_err(|error| obstacles.push(format!("{address}: {error}")));
            let Ok(listener) = bound else { continue };
            if !address.ip().is_loopback() && protocol != "HTTPS" {
                tracing::warn!("{protocol} on {address} is not encrypted");
            }
            tracing::info!("listening for {protocol} on {address}");
            return Ok(listener);
        }
    }
    let fix = "stop the program that has this port, or change `url`, `listen` or `canal_listen` in [broker]";
    Err(Fault::reconfigure(format!("cannot listen on {}", obstacles.join(", nor on ")), fix))
}

fn tls_acceptor(config: &cdc_config::Broker) -> Result<Option<TlsAcceptor>> {
    // With `listen`, a proxy may stand between `url` and this process.
    let scheme = if config.tls_cert.is_some() { "https" } else { "http" };
    if config.listen.is_none() && config.url.urls.iter().any(|url| url.scheme() != scheme) {
        let error = format!("the broker would speak {scheme}, but its `url` does not");
        return Err(Fault::reconfigure(error, "in [broker], give an https `url`, `tls_cert` and `tls_key` together"));
    }
    let Some((chain, key)) = config.tls_cert.as_ref().zip(config.tls_key.as_ref()) else { return Ok(None) };
    let unfit = |why: &dyn std::fmt::Display| {
        Fault::reconfigure(
            format!("{}: {why}", key.display()),
            "set `tls_key` to the PEM file of `tls_cert`'s private key",
        )
    };
    let (chain, key) =
        (cdc_link::certificates(chain)?, PrivateKeyDer::from_pem_file(key).map_err(|error| unfit(&error))?);
    cdc_link::tls_acceptor(chain, key).map(Some).map_err(|error| unfit(&error))
}
