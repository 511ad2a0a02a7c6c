//! The sessions as other sessions see them: KILL and SHOW PROCESSLIST.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
};

use cdc_mysql::Connection;
use tokio::task::AbortHandle;

use super::{
    Session,
    statement::{DONE, not_served},
};
use crate::{
    Router,
    cluster::Seat,
    failure::{Code, Result},
    protocol::{Answer, Column, Outcome, Visitor},
    sql::Sql,
};

#[derive(Default)]
pub struct Presences {
    last_id: AtomicU32,
    all: Mutex<BTreeMap<u32, Arc<Presence>>>,
    signed_in: AtomicUsize,
}

#[derive(Default)]
pub struct Presence {
    pub id: u32,
    task: OnceLock<AbortHandle>,
    is_interrupted: AtomicBool,
    details: Mutex<Details>,
}

#[derive(Default, Clone)]
struct Details {
    /// The user and the host.
    account: Option<(String, String)>,
    /// Each connection to a shard, by the id that its server gave it.
    threads: Vec<(Arc<Seat>, u64)>,
    was_killed: bool,
}

/// Keeps a session listed.
pub struct Entry {
    router: Arc<Router>,
    pub presence: Arc<Presence>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl Presences {
    pub fn enter(router: &Arc<Router>) -> Entry {
        let (presences, mut all) = (&router.presences, locked(&router.presences.all));
        let ids = std::iter::repeat_with(|| presences.last_id.fetch_add(1, Relaxed).wrapping_add(1));
        let id = ids.into_iter().find(|id| *id != 0 && !all.contains_key(id)).expect("they have no end");
        let presence = Arc::new(Presence { id, ..Presence::default() });
        all.insert(id, presence.clone());
        Entry { router: router.clone(), presence }
    }

    /// Of those that have signed in.
    pub fn count(&self) -> usize {
        self.signed_in.load(Relaxed)
    }

    pub fn sign_in(&self, presence: &Presence, visitor: &Visitor) {
        let old = locked(&presence.details).account.replace((visitor.user.clone(), visitor.host.clone()));
        self.signed_in.fetch_add(old.is_none().into(), Relaxed);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        locked(&self.router.presences.all).remove(&self.presence.id);
        self.router.presences.signed_in.fetch_sub(locked(&self.presence.details).account.is_some().into(), Relaxed);
    }
}

impl Presence {
    pub fn set_task(&self, task: AbortHandle) {
        self.task.get_or_init(|| task);
    }

    pub fn set_threads(&self, threads: Vec<(Arc<Seat>, u64)>) {
        locked(&self.details).threads = threads;
    }

    /// False if a KILL may know of them.
    pub fn clear_threads(&self) -> bool {
        let mut details = locked(&self.details);
        details.threads.clear();
        !std::mem::take(&mut details.was_killed)
    }

    pub fn resume(&self) {
        self.is_interrupted.store(false, Relaxed);
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Relaxed)
    }
}

impl Session {
    pub(super) async fn run_kill(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        let at = 1 + usize::from(sql.is_any(1, &["query", "connection"]));
        let own = sql.is(at, "connection_id").then_some(self.presence.id.into());
        let id = sql.count(at..sql.len()).or(own).ok_or_else(|| not_served(sql))?;
        self.kill(id, !sql.is(1, "query")).await.and(DONE)
    }

    pub(super) async fn kill(&self, id: u64, ends_session: bool) -> Result<()> {
        let other = u32::try_from(id).ok().and_then(|id| locked(&self.router().presences.all).get(&id).cloned());
        let other = other.ok_or_else(|| Code::UNKNOWN_THREAD.failure(format_args!("Unknown thread id: {id}")))?;
        let threads = {
            let mut details = locked(&other.details);
            if details.account.as_ref().is_none_or(|(user, _)| *user != self.visitor.user) {
                return Err(Code::NOT_THREAD_OWNER.failure(format_args!("You are not owner of thread {id}")));
            }
            details.was_killed = true;
            details.threads.clone()
        };
        other.is_interrupted.store(true, Relaxed);
        for (seat, thread) in threads {
            // The thread may have ended, and a shard that is down runs nothing.
            let kill = format!("KILL {} {thread}", if ends_session { "CONNECTION" } else { "QUERY" });
            let _ = seat.ask(async |connection: &mut Connection| connection.execute(&kill).await).await;
        }
        other.task.get().filter(|_| ends_session).inspect(|task| task.abort());
        self.check_not_interrupted()
    }

    /// The user's own sessions, each with what it is running on some shard.
    pub(super) async fn show_sessions(&mut self) -> Result<Outcome> {
        let all: Vec<_> = locked(&self.router().presences.all)
            .values()
            .map(|other| (other.id, locked(&other.details).clone()))
            .collect();
        let mut running = Vec::new();
        for seat in &self.view.seats {
            let sql = "SELECT id, time, state, info FROM information_schema.processlist WHERE info IS NOT NULL";
            let rows =
                seat.ask(async |connection| connection.rows::<(u64, u64, Option<Vec<u8>>, Vec<u8>)>(sql).await).await;
            running.extend(rows.into_iter().flatten().map(|row| (&seat.shard, row)));
        }
        let row = |(id, Details { account, threads, .. }): (u32, Details)| {
            let (user, host) = account.filter(|(user, _)| *user == self.visitor.user)?;
            let is_its = |shard, thread| threads.iter().any(|(seat, own)| seat.shard == shard && *own == thread);
            let work = running
                .iter()
                .find(|(shard, (thread, ..))| is_its((*shard).clone(), *thread))
                .map(|(_, work)| work.clone());
            let command = if work.is_some() || id == self.presence.id { "Query" } else { "Sleep" };
            let (seconds, state, info) =
                work.map_or((0, None, None), |(_, seconds, state, info)| (seconds, state, Some(info)));
            let texts =
                [id.to_string(), user, host, self.database().to_owned(), command.to_owned(), seconds.to_string()];
            Some(texts.into_iter().map(|text| Some(text.into())).chain([state, info]).collect())
        };
        let names = ["Id", "User", "Host", "db", "Command", "Time", "State", "Info"];
        let columns = names.iter().map(|name| Column::new(name, ["Id", "Time"].contains(name))).collect();
        let answer = Answer { columns, rows: all.into_iter().filter_map(row).collect() };
        self.client.answer(answer, "").await
    }
}
