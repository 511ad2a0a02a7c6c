//! Takes connections, and deals them out to threads.
//!
//! A session stays on one thread with its connections to the shards. Most of a short statement's cost is waking up, and
//! no thread has to wake another.

use std::{collections::BTreeMap, fmt::Display, net::SocketAddr, rc::Rc, sync::Arc, time::Duration};

use cdc_config::{Cluster, Config, Secret};
use cdc_program::{Fault, Result};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream, lookup_host},
    sync::mpsc,
    task::{LocalSet, spawn_local},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::pki_types::{PrivateKeyDer, pem::PemObject},
};

use crate::{Router, session::Worker};

/// Room for the deepest statement that `sql` lets through. Only what is used takes memory.
const STACK_BYTES: usize = 128 << 20;
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(50);
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// Frees the locks of a client whose machine has gone.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_mins(1));

pub fn passwords(config: &Config, cluster: &Cluster) -> Result<BTreeMap<String, String>> {
    let exposed = |password: &Option<Secret>| password.as_ref().map_or("", Secret::expose).to_owned();
    if cluster.users.is_empty() {
        let url = &config.server(&cluster.first_map().shards[0].server)?.urls[0];
        return Ok([(url.user.clone(), exposed(&url.password))].into());
    }
    Ok(cluster.users.iter().map(|(name, user)| (name.clone(), exposed(&user.password))).collect())
}

/// Without a certificate it makes one up, as a server does.
pub fn tls_acceptor(settings: &cdc_config::Router) -> Result<TlsAcceptor> {
    let unfit = |why: &dyn Display| {
        Fault::reconfigure(
            format!("cannot set up TLS: {why}"),
            "set `tls_key` to the PEM file of `tls_cert`'s private key",
        )
    };
    let (chain, key) = match settings.tls_cert.as_ref().zip(settings.tls_key.as_ref()) {
        Some((chain, key)) => {
            (cdc_link::certificates(chain)?, PrivateKeyDer::from_pem_file(key).map_err(|error| unfit(&error))?)
        }
        None => {
            let made = rcgen::generate_simple_self_signed(["otter".to_owned()]).map_err(|error| unfit(&error))?;
            (vec![made.cert.into()], made.signing_key.into())
        }
    };
    cdc_link::tls_acceptor(chain, key).map_err(|error| unfit(&error))
}

/// A server may take an account only from its own machine, which the router must not undo.
pub async fn resolve(address: &str, passwords: &BTreeMap<String, String>) -> Result<Vec<SocketAddr>> {
    let unfit =
        |error| Fault::reconfigure(format!("cannot listen on `{address}`: {error}"), "give --listen as HOST:PORT");
    let addresses: Vec<_> = lookup_host(address).await.map_err(unfit)?.collect();
    match passwords.iter().find(|(_, password)| password.is_empty()) {
        Some((user, _)) if addresses.iter().any(|address| !address.ip().is_loopback()) => Err(Fault::reconfigure(
            format!("`{user}` has no password, so anyone who reaches {address} could sign in"),
            "give the cluster `users` with passwords, or listen on 127.0.0.1",
        )),
        _ => Ok(addresses),
    }
}

pub async fn accept(router: &Arc<Router>, addresses: &[SocketAddr]) -> Result<()> {
    let listener = TcpListener::bind(addresses).await.map_err(|error| {
        let fix = "stop the program that has this port, or change --listen";
        Fault::reconfigure(format!("cannot listen on {}: {error}", addresses[0]), fix)
    })?;
    tracing::info!("serving cluster `{}` on {}", router.cluster.name, listener.local_addr().unwrap_or(addresses[0]));
    let count = std::thread::available_parallelism().map_or(1, usize::from);
    let threads: Vec<_> = (0..count).map(|_| start_thread(router.clone())).collect();
    for thread in threads.iter().cycle() {
        match listener.accept().await.and_then(|(socket, _)| socket.into_std()) {
            Ok(socket) => thread.send(socket).await.expect("the threads do not end"),
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(ACCEPT_AGAIN_AFTER).await;
            }
        }
    }
    Ok(())
}

fn start_thread(router: Arc<Router>) -> mpsc::Sender<std::net::TcpStream> {
    let (sender, mut sockets) = mpsc::channel::<std::net::TcpStream>(128);
    let work = async move || {
        let worker = Rc::new(Worker::new(router));
        let sweeper = worker.clone();
        spawn_local(async move {
            loop {
                tokio::time::sleep(SWEEP_EVERY).await;
                sweeper.sweep().await;
            }
        });
        while let Some(socket) = sockets.recv().await {
            let tuned = socket.set_nodelay(true).and_then(|()| SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE));
            if let Ok(socket) = tuned.and_then(|()| TcpStream::from_std(socket)) {
                worker.start_session(socket);
            }
        }
    };
    let run = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        LocalSet::new().block_on(&runtime.expect("the system has room for a runtime"), work());
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(run).expect("the system can start threads");
    sender
}
