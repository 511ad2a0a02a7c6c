//! Canal's TCP protocol, for its existing clients.
//!
//! A client is the subscription `canal.DESTINATION.CLIENT_ID`. Its batches are acknowledged oldest first, and a
//! rollback or a new connection goes back to the last acknowledgement.

mod packets;

use std::{collections::VecDeque, io, sync::Arc, time::Duration};

use cdc_change::{TableName, hex};
use cdc_format::TableTest;
use cdc_program::{Fault, Result};
use packets::*;
use prost::Message;
use regex::RegexSetBuilder;
use ring::{
    digest::{SHA1_FOR_LEGACY_USE_ONLY, digest},
    rand::SystemRandom,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::{Instant, timeout},
};

use crate::{
    access::Grant,
    broker::Broker,
    door::{Seat, Socket},
    log::Place,
    subscription::{Definition, Encoding, Stream, Token},
};

const SIGN_IN_WITHIN: Duration = Duration::from_secs(10);
/// As Canal's server has it. It also bounds a wait for events.
const IDLE_MAX: Duration = Duration::from_hours(1);
const BATCHES_OUT_MAX: usize = 10_000;
const FETCH_DEFAULT: u64 = 1000;
const NO_BATCH: i64 = -1;
const BAD_REQUEST: i32 = 400;
const UNIT_NANOSECONDS: [u64; 7] =
    [1, 1000, 1_000_000, 1_000_000_000, 60_000_000_000, 3_600_000_000_000, 86_400_000_000_000];

struct Session {
    socket: BufReader<Box<dyn Socket>>,
    broker: Arc<Broker>,
    grant: Arc<Grant>,
    stream: Option<Stream>,
    /// The batches that await their acknowledgement, oldest first.
    out: VecDeque<(i64, Token)>,
    last_batch: i64,
}

/// Regular expressions with commas between them. Each must match all of `database.table`, in any case.
pub fn table_test(filter: &str) -> Result<TableTest> {
    let whole = filter.split(',').map(|pattern| format!("^(?:{})$", pattern.trim()));
    let patterns = RegexSetBuilder::new(whole).case_insensitive(true).build().map_err(|error| {
        Fault::reconfigure(
            format!("the filter cannot be used: {error}"),
            "write it without look-around and backreferences",
        )
    })?;
    Ok(Arc::new(move |table: &TableName| patterns.is_match(&table.to_string())))
}

/// MySQL's `mysql_native_password` proof, in hexadecimal, which Canal's Java client sends.
fn scramble(password: &[u8], seed: &[u8]) -> Vec<u8> {
    let sha1 = |bytes: &[u8]| digest(&SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref().to_vec();
    let once = sha1(password);
    let mask = sha1(&[seed, &sha1(&once)].concat());
    hex(&Vec::from_iter(once.iter().zip(mask).map(|(byte, mask)| byte ^ mask))).into_bytes()
}

fn decode<M: Message + Default>(packet: &Packet) -> Result<M> {
    M::decode(&packet.body[..]).map_err(|error| Fault::reconfigure(error.to_string(), "use a client for Canal 1.1"))
}

fn ack(outcome: Result<()>) -> Vec<u8> {
    let error_message = outcome.as_ref().err().map(|fault| format!("{}; fix: {}", fault.error, fault.fix));
    let error_code = Some(if outcome.is_ok() { 0 } else { BAD_REQUEST });
    Ack { error_code, error_message: error_message.unwrap_or_default() }.encode_to_vec()
}

pub async fn serve(socket: Box<dyn Socket>, broker: Arc<Broker>, seat: &Seat) {
    let _the_client_has_gone = converse(BufReader::new(socket), broker, seat).await;
}

/// As Canal's server does, it closes the connection after it has reported an error.
async fn converse(mut socket: BufReader<Box<dyn Socket>>, broker: Arc<Broker>, seat: &Seat) -> io::Result<()> {
    let seed: [u8; 8] = ring::rand::generate(&SystemRandom::new()).expect("the system has randomness").expose();
    let handshake = Handshake { encoding: "utf8".to_owned(), seed: seed.into(), compression: NO_COMPRESSION };
    write(&mut socket, HANDSHAKE, handshake.encode_to_vec()).await?;
    let mut packet = timeout(SIGN_IN_WITHIN, read(&mut socket)).await??;
    let password =
        decode::<Authentication>(&packet).ok().filter(|_| packet.kind == AUTHENTICATION).unwrap_or_default().password;
    let scrambled = || broker.access.grant(&password.to_ascii_lowercase(), |token| scramble(token, &seed));
    let Some(grant) = broker.access.grant(&password, <[u8]>::to_vec).or_else(scrambled) else {
        let fault = Fault::reconfigure("the password is wrong", "give one of the broker's tokens as the password");
        return write(&mut socket, ACK, ack(Err(fault))).await;
    };
    seat.keep();
    // An acknowledgement that is sent again on a new connection must not fit another batch.
    let last_batch = cdc_program::now_us();
    let mut session = Session { socket, broker, grant, stream: None, out: VecDeque::new(), last_batch };
    loop {
        match session.answer(&packet).await {
            Ok(Some((kind, body))) => write(&mut session.socket, kind, body).await?,
            Ok(None) => {}
            Err(fault) => {
                // Some clients cannot show the message.
                tracing::warn!("a Canal client is refused: {fault}");
                return write(&mut session.socket, ACK, ack(Err(fault))).await;
            }
        }
        packet = timeout(IDLE_MAX, read(&mut session.socket)).await??;
    }
}

impl Session {
    async fn answer(&mut self, packet: &Packet) -> Result<Option<(i32, Vec<u8>)>> {
        match packet.kind {
            AUTHENTICATION => {
                let Authentication { destination, client_id, filter, .. } = decode(packet)?;
                if !destination.is_empty() && !client_id.is_empty() {
                    self.subscribe(Subscribe { destination, client_id, filter }).await?;
                }
            }
            SUBSCRIPTION => self.subscribe(decode(packet)?).await?,
            // Clients do this as they stop, and expect to go on from their last acknowledgement.
            UNSUBSCRIPTION => (self.stream, self.out) = Default::default(),
            GET => return Ok(self.get(decode(packet)?).await?.map(|body| (MESSAGES, body))),
            CLIENT_ACK => return self.acknowledge(decode::<ClientAck>(packet)?.batch_id).await.map(|()| None),
            CLIENT_ROLLBACK => {
                self.out.clear();
                self.stream.iter_mut().for_each(Stream::rewind);
                return Ok(None);
            }
            HEARTBEAT => return Ok(None),
            kind => {
                return Err(Fault::reconfigure(
                    format!("packet type {kind} is not supported"),
                    "use a client for Canal 1.1",
                ));
            }
        }
        Ok(Some((ACK, ack(Ok(())))))
    }

    async fn subscribe(&mut self, Subscribe { destination, client_id, filter }: Subscribe) -> Result<()> {
        let (name, topics) = (format!("canal.{destination}.{client_id}"), &self.broker.topics);
        let denied =
            || Fault::reconfigure(format!("this token may not read `{name}`"), "give it `subscribe` for the topic");
        table_test(&filter)?;
        let subscription = match self.broker.subscription(&name) {
            Some(existing) => existing,
            None => {
                let topic = topics
                    .get(&destination)
                    .or(topics.values().next().filter(|_| topics.len() == 1))
                    .ok_or_else(|| {
                        let fix = format!("name a topic, or run `eromanga subscription create {name} --topic TOPIC`");
                        Fault::reconfigure(format!("the broker has no topic `{}`", destination.escape_debug()), fix)
                    })?;
                self.grant.may_subscribe(&topic.name).ok_or_else(denied)?;
                self.broker
                    .subscribe(&name, Definition::plain(&topic.name), Place::Earliest, self.grant.name.clone())
                    .await?
                    .0
            }
        };
        self.grant.may_use(&subscription.stored()).ok_or_else(denied)?;
        subscription.require_streamable()?;
        if !filter.trim().is_empty() {
            subscription.set_canal_filter(filter).await?;
        }
        // A client may subscribe again, for another filter, while it has batches out.
        if self.stream.as_ref().is_none_or(|stream| !Arc::ptr_eq(&stream.subscription, &subscription)) {
            (self.stream, self.out) = (Some(Stream::new(&subscription, Encoding::CanalEntries)), VecDeque::new());
        }
        Ok(())
    }

    /// `None` if the client goes away while it waits.
    async fn get(&mut self, get: Get) -> Result<Option<Vec<u8>>> {
        let name = format!("canal.{}.{}", get.destination, get.client_id);
        if self.stream.as_ref().is_none_or(|stream| stream.subscription.name != name) {
            self.subscribe(Subscribe { destination: get.destination, client_id: get.client_id, filter: String::new() })
                .await?;
        }
        if self.out.len() >= BATCHES_OUT_MAX {
            return Err(Fault::reconfigure(format!("{BATCHES_OUT_MAX} batches are out"), "acknowledge each batch"));
        }
        let unit =
            get.unit.and_then(|unit| UNIT_NANOSECONDS.get(usize::try_from(unit).ok()?)).unwrap_or(&UNIT_NANOSECONDS[2]);
        let wait = match get.timeout.unwrap_or(-1) {
            ..0 => Duration::ZERO,
            0 => IDLE_MAX,
            count => Duration::from_nanos(unit.saturating_mul(count as u64)).min(IDLE_MAX),
        };
        let most = u64::try_from(get.fetch_size).ok().filter(|size| *size > 0).unwrap_or(FETCH_DEFAULT);
        let (stream, batch_id) = (self.stream.as_mut().expect("it has subscribed"), self.last_batch + 1);
        let mut body = Messages { batch_id }.encode_to_vec();
        let hung_up = async {
            if self.socket.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty()) {
                std::future::pending().await
            }
        };
        stream.subscription.require_streamable()?;
        let token = tokio::select! {
            token = stream.next(most, Instant::now() + wait, |_, event| body.extend_from_slice(event.text)) => token?,
            () = hung_up => return Ok(None),
        };
        let Some(token) = token else { return Ok(Some(Messages { batch_id: NO_BATCH }.encode_to_vec())) };
        self.last_batch = batch_id;
        self.out.push_back((batch_id, token));
        if get.auto_ack {
            self.acknowledge(batch_id).await?;
        }
        Ok(Some(body))
    }

    async fn acknowledge(&mut self, batch_id: i64) -> Result<()> {
        match (self.out.pop_front_if(|(oldest, _)| *oldest == batch_id), &self.stream) {
            (Some((_, token)), Some(stream)) => stream.acknowledge(token).await,
            _ if batch_id == NO_BATCH => Ok(()),
            _ => Err(Fault::reconfigure(
                format!("batch {batch_id} is not the oldest that is out"),
                "acknowledge batches in order, on the connection that got them",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_matches_whole_names_in_any_case() {
        let test = table_test(r"shop\.item, Audit\..*").unwrap();
        let passes = |name: &str| test(&name.parse().unwrap());
        assert_eq!(["shop.item", "audit.log", "shop.items", "myshop.item"].map(passes), [true, true, false, false]);
    }
}
