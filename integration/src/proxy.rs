//! A loopback TCP proxy that makes a network's faults on demand.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    task::{JoinHandle, JoinSet},
    time::{Instant, sleep_until},
};

use crate::{PATIENCE, within};

const BUFFER_BYTES: usize = 64 << 10;
/// With a delay, this many reads may be under way in each direction: the window of a tuned long-distance link.
const READS_UNDER_WAY: usize = 512;

/// Runs on the caller's runtime until it is dropped.
pub struct Proxy {
    address: SocketAddr,
    state: watch::Sender<State>,
    acceptor: JoinHandle<()>,
}

#[derive(Clone, Copy, Debug)]
pub enum Side {
    Client,
    Server,
}

#[derive(Default)]
struct State {
    cuts: u64,
    is_severed: bool,
    /// The side that is not told of a cut.
    stranded: Option<Side>,
    one_way_delay: Duration,
    bytes_passed: u64,
    freeze_at_bytes: Option<u64>,
    /// The end of the next request that gets no reply.
    doomed_request: Option<&'static str>,
    replies_dropped: u64,
}

impl State {
    fn is_frozen(&self) -> bool {
        self.freeze_at_bytes.is_some_and(|limit| self.bytes_passed >= limit)
    }
}

impl Proxy {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("listen on loopback");
        let address = listener.local_addr().expect("the listener is bound");
        let state = watch::Sender::new(State::default());
        Self { address, acceptor: tokio::spawn(accept(listener, server, state.clone())), state }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The URL of the database server behind it.
    pub fn url(&self) -> String {
        format!("mysql://root@{}", self.address)
    }

    /// The URL of the broker behind it.
    pub fn http_url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Holds all bytes for half of `round_trip` in each direction, without making later ones wait for them.
    pub fn delay(&self, round_trip: Duration) {
        self.state.send_modify(|state| state.one_way_delay = round_trip / 2);
    }

    /// Closes every open connection, and each new one, until [`Self::heal`].
    pub fn sever(&self) {
        self.state.send_modify(|state| (state.is_severed, state.cuts) = (true, state.cuts + 1));
    }

    /// Closes every open connection, but leaves this side of it open and silent until [`Self::heal`]. New ones work.
    pub fn strand(&self, side: Side) {
        self.state.send_modify(|state| (state.stranded, state.cuts) = (Some(side), state.cuts + 1));
    }

    pub fn heal(&self) {
        self.state.send_modify(|state| (state.is_severed, state.stranded) = (false, None));
    }

    /// Closes every open connection. New ones work.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cuts += 1);
    }

    /// Keeps connections open but passes nothing, until [`Self::thaw`].
    pub fn freeze(&self) {
        self.freeze_after(0);
    }

    /// Freezes once this much more has passed, in either direction.
    pub fn freeze_after(&self, more_bytes: u64) {
        self.state.send_modify(|state| state.freeze_at_bytes = Some(state.bytes_passed + more_bytes));
    }

    pub async fn frozen(&self) {
        self.until("the proxy freezes", State::is_frozen).await;
    }

    pub fn thaw(&self) {
        self.state.send_modify(|state| state.freeze_at_bytes = None);
    }

    /// Lets the server carry out the next request that has this ending, then closes that connection in place of the
    /// reply. The future completes once that has happened.
    pub fn drop_reply_to(&self, request_ending: &'static str) -> impl Future<Output = ()> {
        let dropped_before = self.state.borrow().replies_dropped;
        self.state.send_modify(|state| state.doomed_request = Some(request_ending));
        self.until("the proxy drops a reply", move |state| state.replies_dropped > dropped_before)
    }

    /// In both directions together.
    pub fn bytes_passed(&self) -> u64 {
        self.state.borrow().bytes_passed
    }

    async fn until(&self, what: &str, holds: impl FnMut(&State) -> bool) {
        within(PATIENCE, what, reach(&self.state, holds)).await;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

async fn reach(state: &watch::Sender<State>, holds: impl FnMut(&State) -> bool) {
    state.subscribe().wait_for(holds).await.expect("we hold a sender");
}

async fn accept(listener: TcpListener, server: SocketAddr, state: watch::Sender<State>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let (state, cuts_before) = (state.clone(), state.borrow().cuts);
        connections.spawn(async move {
            let mut to_server = None;
            let connect_and_relay =
                async { relay(&mut client, to_server.insert(TcpStream::connect(server).await?), &state).await };
            tokio::select! {
                biased;
                () = reach(&state, |state| state.is_severed || state.cuts > cuts_before) => {}
                _closed = connect_and_relay => return,
            }
            let stranded = state.borrow().stranded;
            match stranded {
                Some(Side::Client) => drop(to_server),
                Some(Side::Server) => drop(client),
                None => return,
            }
            reach(&state, |state| state.stranded.is_none()).await;
        });
    }
}

async fn relay(client: &mut TcpStream, server: &mut TcpStream, state: &watch::Sender<State>) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let is_doomed = |request: &[u8]| {
        let ends_request = |ending: &mut &str| request.ends_with(ending.as_bytes());
        state.send_if_modified(|state| state.doomed_request.take_if(ends_request).is_some())
    };
    let (requests, replies) =
        (pass(from_client, to_server, state, is_doomed), pass(from_server, to_client, state, |_| false));
    let doomed_request = tokio::select! { doomed = requests => doomed?, closed = replies => closed? };

    if let Some(request) = doomed_request {
        // The server answers, reads our end of input and closes: by then the request has been carried out.
        server.write_all(&request).await?;
        server.shutdown().await?;
        tokio::io::copy(server, &mut tokio::io::sink()).await?;
        state.send_modify(|state| state.replies_dropped += 1);
    }
    Ok(())
}

/// Passes bytes one way until their end, or until a read that it keeps back and returns.
async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    state: &watch::Sender<State>,
    is_kept_back: impl Fn(&[u8]) -> bool,
) -> io::Result<Option<Vec<u8>>> {
    let (under_way, mut arriving) = mpsc::channel(READS_UNDER_WAY);
    let read = async move {
        let mut buffer = vec![0; BUFFER_BYTES];
        // A reset must not overtake the bytes before it.
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            reach(state, |state| !state.is_frozen()).await;
            let (bytes, delay) = (buffer[..length].to_vec(), state.borrow().one_way_delay);
            if is_kept_back(&bytes) {
                return Ok(Some(bytes));
            }
            state.send_modify(|state| state.bytes_passed += length as u64);
            let room = under_way.reserve_many(if delay.is_zero() { READS_UNDER_WAY } else { 1 }).await;
            room.expect("the writer lives as long")
                .next()
                .expect("one is reserved")
                .send((Instant::now() + delay, bytes));
        }
        Ok(None)
    };
    let write = async {
        while let Some((due, bytes)) = arriving.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to.write_all(&bytes).await?;
        }
        io::Result::Ok(())
    };
    Ok(tokio::try_join!(read, write)?.0)
}
