//! Subscribers that acknowledge each page and count its events, but parse none, so that the broker is what is timed.

use std::{
    net::SocketAddr,
    ops::Range,
    time::{Duration, Instant},
};

use integration::{Broker, TOPIC, Webhook};
use memchr::memmem;
use prost::{Message, bytes::Bytes};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};

const PAGE_EVENTS: u64 = 10_000;
const EVENT_MARK: &[u8] = b"{\"offset\":";
/// The table's name in an entry's header.
const ENTRY_MARK: &[u8] = b"\x4a\x04item";

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Pull,
    Webhook,
    Sse,
    Canal(SocketAddr),
}

fn count(bytes: &[u8], mark: &[u8]) -> u64 {
    memmem::find_iter(bytes, mark).count() as u64
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pull => "pull",
            Self::Webhook => "webhook",
            Self::Sse => "SSE",
            Self::Canal(_) => "Canal",
        }
    }

    /// The time from the first subscription until each subscriber has all of these offsets.
    pub async fn drain(self, broker: &Broker, subscribers: usize, offsets: Range<u64>) -> Duration {
        let (started, name) = (Instant::now(), |client| format!("canal.{TOPIC}.{client}"));
        let mut readers = JoinSet::new();
        for client in 0..subscribers {
            let (broker, name, events) = (broker.clone(), name(client), offsets.end - offsets.start);
            let mut settings = json!({"topic": TOPIC, "from": offsets.start});
            readers.spawn(async move {
                let mut hook = Webhook::start().await;
                if self == Self::Webhook {
                    settings["push"] = json!({"url": hook.url("/"), "max": PAGE_EVENTS});
                }
                broker.subscribe(&name, settings).await;
                let got = match self {
                    Self::Pull => pull(&broker, &name, events).await,
                    Self::Webhook => receive(&mut hook, events).await,
                    Self::Sse => stream(&broker, &name, events).await,
                    Self::Canal(address) => get(address, client, events).await,
                };
                assert_eq!(got, events, "every event comes once");
            });
        }
        readers.join_all().await;
        let time = started.elapsed();
        for client in 0..subscribers {
            broker.call(Method::DELETE, &format!("/v1/subscriptions/{}", name(client)), Value::Null).await;
        }
        time
    }
}

async fn pull(broker: &Broker, name: &str, events: u64) -> u64 {
    let (path, mut got) = (format!("/v1/subscriptions/{name}"), 0);
    while got < events {
        let answer = broker.request(Method::GET, &format!("{path}/events?max={PAGE_EVENTS}&wait=1s")).send().await;
        let page = answer.expect("the broker answers").bytes().await.expect("the page is whole");
        got += count(&page, EVENT_MARK);
        let token = &page[memmem::rfind(&page, b"\"ack\":").expect("a page has a token")..];
        let answer = broker.request(Method::POST, &format!("{path}/ack")).body([b"{", token].concat()).send().await;
        assert_eq!(answer.expect("the broker answers").status(), 204);
    }
    got
}

async fn receive(hook: &mut Webhook, events: u64) -> u64 {
    let mut got = 0;
    while got < events {
        let delivery = hook.next().await;
        got += count(&delivery.body, EVENT_MARK);
        delivery.answer(());
    }
    got
}

/// An event has three line ends, and the stream's opening two.
async fn stream(broker: &Broker, name: &str, events: u64) -> u64 {
    let answer = broker.request(Method::GET, &format!("/v1/subscriptions/{name}/stream")).send().await;
    let (mut answer, mut line_ends) = (answer.expect("the broker answers"), 0);
    while line_ends < 2 + 3 * events {
        let chunk = answer.chunk().await.ok().flatten().expect("the stream goes on");
        line_ends += memchr::memchr_iter(b'\n', &chunk).count() as u64;
    }
    line_ends / 3
}

#[derive(Message)]
struct Packet {
    #[prost(int32, tag = "3")]
    kind: i32,
    #[prost(bytes = "bytes", tag = "5")]
    body: Bytes,
}

/// The fields that Canal's `Get` and `ClientAck` share. The number is the fetch size, or the batch's id.
#[derive(Message)]
struct Request {
    #[prost(string, tag = "1")]
    destination: String,
    #[prost(string, tag = "2")]
    client_id: String,
    #[prost(int64, tag = "3")]
    number: i64,
}

#[derive(Message)]
struct Messages {
    #[prost(int64, tag = "1")]
    batch_id: i64,
}

async fn get(address: SocketAddr, client: usize, events: u64) -> u64 {
    const AUTHENTICATION: i32 = 2;
    const GET: i32 = 6;
    const CLIENT_ACK: i32 = 8;
    let mut socket = TcpStream::connect(address).await.expect("the broker listens");
    socket.set_nodelay(true).expect("set TCP_NODELAY");
    let (mut from, mut to) = socket.split();
    let mut read = async || {
        let mut bytes = vec![0; from.read_u32().await.expect("a packet comes") as usize];
        from.read_exact(&mut bytes).await.expect("the packet is whole");
        Packet::decode(Bytes::from(bytes)).expect("it is a packet").body
    };
    let mut write = async |kind, body: Vec<u8>| {
        let packet = Packet { kind, body: body.into() }.encode_to_vec();
        to.write_all(&[&(packet.len() as u32).to_be_bytes(), &packet[..]].concat()).await.expect("the broker reads");
    };
    let request = |number| Request { destination: TOPIC.into(), client_id: client.to_string(), number }.encode_to_vec();
    read().await;
    write(AUTHENTICATION, Vec::new()).await;
    read().await;
    let mut got = 0;
    while got < events {
        write(GET, request(PAGE_EVENTS as i64)).await;
        let body = read().await;
        got += count(&body, ENTRY_MARK);
        write(CLIENT_ACK, request(Messages::decode(body).expect("it holds messages").batch_id)).await;
    }
    got
}
