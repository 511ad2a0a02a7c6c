//! The load: clients that know what their rows must hold, through any error.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use fastrand::Rng;
use integration::connect;
use mysql_async::{Conn, Error, prelude::Queryable};
use tokio::{sync::RwLock, task::JoinSet, time::sleep};

/// Of each table that [`Clients::keep`] writes.
pub const COLUMNS: &str = "(id BIGINT PRIMARY KEY, n BIGINT NOT NULL, note VARCHAR(40) NOT NULL, KEY (n))";
const ROWS_PER_CLIENT: usize = 400;
const PAUSE: Duration = Duration::from_millis(20);
const DUPLICATE_KEY: u16 = 1062;

/// The `n` of each `id`. The `note` follows from it.
pub type Rows = BTreeMap<i64, i64>;
pub type SharedRows = Arc<Mutex<Rows>>;

pub fn note(n: i64) -> String {
    format!("水獭 🦦 {n}")
}

/// A URL. Whoever locks it for writing has its clients paused, with no write in doubt.
pub type Door = Arc<RwLock<String>>;

pub struct Clients {
    pub tasks: JoinSet<()>,
    dice: Rng,
    writes: Arc<AtomicU64>,
}

impl Clients {
    pub fn new(seed: u64) -> Self {
        Self { tasks: JoinSet::new(), dice: Rng::with_seed(seed), writes: Arc::default() }
    }

    pub fn writes(&self) -> u64 {
        self.writes.load(Relaxed)
    }

    /// Starts a client with rows of its own, and keeps `rows` as they must be. No `id` or `n` is used twice, so a
    /// write can be repeated until it is known to be made, and cannot hide the loss of an earlier one.
    pub fn keep(&mut self, door: &Door, table: &'static str, rows: &SharedRows) {
        let (door, rows, writes, mut dice) = (door.clone(), rows.clone(), self.writes.clone(), self.dice.fork());
        let first = self.tasks.len() as i64 * 1_000_000_000;
        self.tasks.spawn(async move {
            let (mut line, mut own) = (Line::default(), VecDeque::<(i64, i64)>::new());
            for n in first..i64::MAX {
                let (id, after, statement) = if own.len() > ROWS_PER_CLIENT {
                    let (id, old) = own.pop_front().expect("there are many");
                    (id, None, format!("DELETE FROM {table} WHERE id = {id} AND n = {old}"))
                } else if own.is_empty() || dice.u8(..3) == 0 {
                    own.push_back((n, n));
                    (n, Some(n), format!("INSERT INTO {table} (id, n, note) VALUES ({n}, {n}, '{}')", note(n)))
                } else {
                    let among = if dice.bool() { own.len() } else { own.len().min(5) };
                    let (id, old) = dice.choice(own.iter_mut().rev().take(among)).expect("there are some");
                    let (old, note) = (std::mem::replace(old, n), note(n));
                    (*id, Some(n), format!("UPDATE {table} SET n = {n}, note = '{note}' WHERE id = {id} AND n = {old}"))
                };
                let url = door.read().await;
                line.write(&url, &statement, &format!("SELECT n FROM {table} WHERE id = {id}"), after).await;
                match after {
                    Some(n) => rows.lock().expect("no holder panics").insert(id, n),
                    None => rows.lock().expect("no holder panics").remove(&id),
                };
                drop(url);
                writes.fetch_add(1, Relaxed);
                sleep(PAUSE).await;
            }
        });
    }

    /// Starts a client whose transactions may fail. Its server is the only record of them.
    pub fn stir(&mut self, door: &Door, transaction: fn(&mut Rng) -> String) {
        let (door, writes, mut dice) = (door.clone(), self.writes.clone(), self.dice.fork());
        self.tasks.spawn(async move {
            let mut line = Line::default();
            loop {
                let statements = format!("BEGIN; {}; COMMIT", transaction(&mut dice));
                if line.run(&door.read().await, &statements).await.is_ok() {
                    writes.fetch_add(1, Relaxed);
                }
                sleep(2 * PAUSE).await;
            }
        });
    }
}

/// A connection that is opened anew after any error, and when its URL changes.
#[derive(Default)]
struct Line(Option<(String, Conn)>);

impl Line {
    /// The number of rows changed, and the first value found.
    async fn run(&mut self, url: &str, sql: &str) -> mysql_async::Result<(u64, Option<i64>)> {
        let mut connection = match self.0.take() {
            Some((its_url, connection)) if its_url == url => connection,
            _ => connect(url).await?,
        };
        let found = connection.query_first(sql).await?;
        let changed = connection.affected_rows();
        self.0 = Some((url.to_owned(), connection));
        Ok((changed, found))
    }

    /// Returns once the statement has been made, which `query` shows by finding `after`.
    async fn write(&mut self, url: &str, statement: &str, query: &str, after: Option<i64>) {
        for is_repeated in std::iter::once(false).chain(std::iter::repeat(true)) {
            let has_missed = match self.run(url, statement).await {
                Ok((1, _)) => return,
                Ok(_) => true,
                Err(error) => matches!(error, Error::Server(error) if error.code == DUPLICATE_KEY),
            };
            assert!(is_repeated || !has_missed, "a write is lost before: {statement}");
            if has_missed && let Ok((_, found)) = self.run(url, query).await {
                return assert_eq!(found, after, "a write is lost before: {statement}");
            }
            sleep(PAUSE).await;
        }
    }
}
