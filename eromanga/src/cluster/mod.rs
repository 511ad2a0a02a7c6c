//! Several processes on one NATS cluster. One owns the logs, and the others relay their connections to it.
//!
//! The owner answers on a subject. A process that gets no answer there opens the logs, which fences whoever had them:
//! that one's next write fails, and its term ends. So a wrong guess that the owner is dead costs a take-over and no
//! data, and safety rests on no clock.

mod tunnel;

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, RequestErrorKind, ServerAddr, Subscriber};
use cdc_config::Config;
use cdc_program::{Fault, Result, Retries};
use futures_util::StreamExt;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::broadcast,
    time::{Instant, sleep, timeout},
};
pub use tunnel::Relay;

use crate::{
    access::Access,
    backend::{JetStream, Storage},
    broker::Broker,
    door::{Door, Role},
    term::Term,
};

const ASK_EVERY: Duration = Duration::from_millis(200);
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
/// An owner that has left NATS gets this long to come back by another server.
const ABSENCE_MAX: Duration = Duration::from_secs(1);
/// For an owner that NATS still takes to be there: one that is frozen, or whose machine is lost.
const SILENCE_MAX: Duration = Duration::from_secs(5);
const COMPLAINTS_KEPT: usize = 256;
const RECONNECT_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Nats {
    pub client: Client,
    /// NATS reports a publish that it denies only to the connection as a whole.
    pub complaints: broadcast::Sender<String>,
}

/// The owner's answer.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Owner {
    /// Where it takes relayed connections in this term.
    door_subject: String,
    has_tokens: bool,
}

/// Stands by or owns, by turns, until a fault comes that time cannot mend.
pub async fn take_part(config: &Arc<Config>, door: &Arc<Door>) -> Result<()> {
    let mut retries = Retries::default();
    let nats = loop {
        match connect(&config.broker).await {
            Ok(nats) => break nats,
            Err(fault) => {
                door.set(Role::Vacant(fault.clone()));
                retries.after(fault).await?;
            }
        }
    };
    let (subject, has_tokens) =
        (format!("_cdc.{}.owner", config.broker.nats_prefix), Access::new(&config.broker).has_tokens());
    loop {
        stand_by(&nats.client, &subject, has_tokens, door).await?;
        let (term, us) =
            (Term::default(), Owner { door_subject: format!("{subject}.{:x}", fastrand::u64(..)), has_tokens });
        let Err(fault) = own(config, &nats, &subject, us, &term, door).await;
        term.end(fault.clone());
        door.set(Role::Vacant(fault.clone()));
        retries.after(fault).await?;
    }
}

/// Returns once there seems to be no owner.
async fn stand_by(client: &Client, subject: &str, has_tokens: bool, door: &Door) -> Result<()> {
    let (mut known, mut heard_at) = (None, Instant::now());
    loop {
        let patience = match timeout(ANSWER_WITHIN, client.request(subject.to_owned(), "".into())).await {
            Ok(Ok(answer)) => {
                let foreign =
                    |_| Fault::reconfigure(format!("no eromanga answers on `{subject}`"), "set another `nats_prefix`");
                let owner: Owner = serde_json::from_slice(&answer.payload).map_err(foreign)?;
                // The owner checks the tokens, so this process would open it to the network.
                if has_tokens && !owner.has_tokens {
                    let fix = "give every eromanga of one `nats_prefix` the same tokens";
                    return Err(Fault::reconfigure("the eromanga that owns the logs has no tokens", fix));
                }
                if known.replace(owner.clone()) != Some(owner.clone()) {
                    tracing::info!("standing by, and relaying to the eromanga that owns the logs");
                    door.set(Role::Standby(Relay { client: client.clone(), door_subject: owner.door_subject }));
                }
                heard_at = Instant::now();
                Duration::MAX
            }
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
                if known.is_some() {
                    ABSENCE_MAX
                } else {
                    Duration::ZERO
                }
            }
            _ => SILENCE_MAX,
        };
        if heard_at.elapsed() >= patience {
            if known.is_some() {
                door.set(Role::Vacant(Fault::retry("the broker is changing its owner", "try again in a moment")));
            }
            return Ok(());
        }
        // Jitter keeps standbys from taking over at the same moment.
        sleep(ASK_EVERY.mul_f64(0.5 + fastrand::f64())).await;
    }
}

async fn own(
    config: &Arc<Config>,
    nats: &Nats,
    subject: &str,
    us: Owner,
    term: &Term,
    door: &Arc<Door>,
) -> Result<Infallible> {
    let client = &nats.client;
    let subscribe = async |subject: String| client.subscribe(subject).await.map_err(unreachable);
    term.spawn(tunnel::accept(client.clone(), subscribe(us.door_subject.clone()).await?, door.clone(), term.clone()));
    term.spawn(answer(client.clone(), subscribe(subject.to_owned()).await?, us));
    let storage = Storage::new(JetStream::new(client, &config.broker, term).await?).await?;
    door.set(Role::owner(Broker::open(config, &storage, Some(nats.clone()), term.clone()).await?));
    tracing::info!("owning the logs in NATS");
    Err(term.ended().await)
}

async fn answer(client: Client, mut questions: Subscriber, us: Owner) {
    let answer = bytes::Bytes::from(serde_json::to_vec(&us).expect("it is plain data"));
    while let Some(question) = questions.next().await {
        if let Some(reply) = question.reply {
            let _is_asked_again = client.publish(reply, answer.clone()).await;
        }
    }
}

async fn connect(config: &cdc_config::Broker) -> Result<Nats> {
    cdc_link::use_ring();
    let servers: Result<Vec<ServerAddr>, _> = config.nats.iter().map(|url| url.expose().parse()).collect();
    let servers = servers.map_err(|_| Fault::reconfigure("`nats` holds a URL that cannot be used", "correct it"))?;
    let mut options = ConnectOptions::new()
        .name("eromanga")
        .ping_interval(ANSWER_WITHIN * 2)
        .reconnect_delay_callback(|tries| if tries > 1 { RECONNECT_AFTER } else { Duration::ZERO });
    let complaints = broadcast::Sender::new(COMPLAINTS_KEPT);
    let told = complaints.clone();
    options = options.event_callback(move |event| {
        if let Event::ServerError(error) = event {
            let _no_one_may_listen = told.send(error.to_string());
        }
        std::future::ready(())
    });
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    options = match servers.iter().find_map(|server| Some((server.username()?, server.password()))) {
        Some((user, Some(password))) => options.user_and_password(decode(user), decode(password)),
        Some((token, None)) => options.token(decode(token)),
        None => options,
    };
    if let Some(ca) = &config.nats_tls_ca {
        cdc_link::certificates(ca)?;
        options = options.add_root_certificates(ca.clone()).require_tls(true);
    }
    options.connect(servers).await.map(|client| Nats { client, complaints }).map_err(|error| match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => Fault::reconfigure(
            "NATS refuses the broker's sign-in",
            "correct the user and password, or the token, in `nats`",
        ),
        _ => unreachable(error),
    })
}

pub fn unreachable(error: impl std::fmt::Display) -> Fault {
    Fault::retry(
        format!("cannot reach NATS: {error}"),
        "start nats-server with JetStream, or correct `nats` in [broker]",
    )
}
