//! The broker's side of otter's desks. It holds no account on a database, so it asks a running otter for the conflict
//! logs and the jobs, and keeps nothing of the answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use cdc_link::{Frame, FromDesk, Link, Matter, Question};
use cdc_program::{Fault, Result};
use serde_json::value::RawValue;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::access::Grant;

/// A little longer than otter waits for a server.
const ANSWER_WITHIN: Duration = Duration::from_secs(7);
const WAITING_QUESTIONS_MAX: usize = 64;

type Reply = oneshot::Sender<Result<Box<RawValue>>>;

struct Desk {
    matters: BTreeSet<Matter>,
    questions: mpsc::Sender<(Question, Reply)>,
}

#[derive(Default)]
pub struct Desks(Mutex<Vec<Desk>>);

impl Desks {
    /// Passes questions to an otter until it goes away. It is heard only on what its token has a role for.
    pub async fn serve(&self, grant: &Grant, mut link: Link<FromDesk, Question>) {
        let Ok(Frame::Message(FromDesk::Offer(mut matters))) = link.receive().await else { return };
        let needs_role = |matter: &Matter| !matches!(matter, Matter::Reshard { .. }) && !grant.speaks_as_otter();
        if matters.extract_if(.., needs_role).count() > 0 {
            let name = grant.name.as_deref().unwrap_or_default();
            tracing::warn!("token `{name}` lacks `otter = true`, so the page shows no conflict or migration from it");
        }
        matters.retain(|matter| match matter {
            Matter::Conflicts { from: topic, .. } | Matter::Migrations { server: topic } => grant.may_subscribe(topic),
            Matter::Reshard { cluster } => grant.may_publish(cluster),
        });
        let ((questions, mut asked), mut open) = (mpsc::channel(WAITING_QUESTIONS_MAX), BTreeMap::<u64, Reply>::new());
        self.connected().push(Desk { matters, questions });
        loop {
            tokio::select! {
                Some((question, reply)) = asked.recv() => {
                    open.retain(|_, reply| !reply.is_closed());
                    open.insert(question.number, reply);
                    link.send(&question);
                }
                frame = link.receive() => {
                    let Ok(Frame::Message(FromDesk::Answer(number, answer))) = frame else { return };
                    let _the_page_has_gone = open.remove(&number).map(|reply| reply.send(answer));
                }
            }
        }
    }

    /// All that some otter answers for now.
    pub fn matters(&self) -> BTreeSet<Matter> {
        self.connected().iter().flat_map(|desk| desk.matters.iter().cloned()).collect()
    }

    /// Asks the newest otter that answers for the matter, as an older one may be gone without a word.
    pub async fn ask(&self, matter: &Matter, switch: Option<String>) -> Result<Box<RawValue>> {
        let desk =
            self.connected().iter().rfind(|desk| desk.matters.contains(matter)).map(|desk| desk.questions.clone());
        let fix = "start it, with a token that has its roles; or use its commands";
        let absent = || Fault::retry(format!("no running otter answers for {matter}"), fix);
        let (desk, (reply, answer)) = (desk.ok_or_else(absent)?, oneshot::channel());
        let exchange = async {
            desk.send((Question { number: fastrand::u64(..), matter: matter.clone(), switch }, reply)).await.ok()?;
            answer.await.ok()
        };
        let silent = || Fault::retry(format!("otter does not answer for {matter}"), "see its log, and look again");
        timeout(ANSWER_WITHIN, exchange).await.ok().flatten().ok_or_else(silent)?
    }

    fn connected(&self) -> MutexGuard<'_, Vec<Desk>> {
        let mut desks = self.0.lock().expect("no holder panics");
        desks.retain(|desk| !desk.questions.is_closed());
        desks
    }
}
