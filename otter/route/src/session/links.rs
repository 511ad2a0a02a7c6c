//! A session's connections to the shards, and the pool that they come from.
//!
//! A connection serves one session at a time, and the server resets it before it goes back to the pool.

use std::{
    cell::RefCell,
    sync::Arc,
    time::{Duration, Instant},
};

use cdc_shard::Shard;
use foldhash::HashMap;
use mysql_common::constants::{CapabilityFlags, Command};

use super::Session;
use crate::{
    cluster::Seat,
    failure::{Code, Failure, Result},
    protocol::{Answer, Backend},
};

const POOLED_MAX: usize = 16;
const POOLED_FOR: Duration = Duration::from_mins(1);

pub struct Link {
    pub backend: Backend,
    pub seat: Arc<Seat>,
    candidate: usize,
    thread_id: u64,
    has_database: bool,
    /// The server's own `auto_increment_increment` and `auto_increment_offset`.
    own_numbering: (u64, u64),
    pub(super) state: LinkState,
}

/// What a session has done on a connection.
#[derive(Default)]
pub struct LinkState {
    /// The number of the last setting that it has.
    pub synced: u64,
    pub numbering: Option<(u64, u64)>,
    pub insert_id: u64,
    /// The server's id for each of the client's prepared statements.
    pub statements: HashMap<u32, u32>,
    /// Its clock stands still.
    pub is_timed: bool,
    pub is_joined: bool,
    pub has_written: bool,
    /// It holds named locks or temporary tables.
    pub is_bound: bool,
}

/// By shard, and by whether they count found rows.
#[derive(Default)]
pub struct Pool(RefCell<HashMap<(Shard, bool), Vec<Pooled>>>);

/// With the time since when.
type Pooled = (Link, Instant);

impl Pool {
    fn take(&self, seat: &Seat, counts_found_rows: bool) -> Option<Link> {
        let mut pool = self.0.borrow_mut();
        let links = pool.get_mut(&(seat.shard.clone(), counts_found_rows))?;
        std::iter::from_fn(|| links.pop()).find_map(|(mut link, _)| link.serves(seat).then_some(link))
    }

    async fn give_back(&self, mut link: Link, counts_found_rows: bool) {
        link.state = LinkState::default();
        if link.backend.command(Command::COM_RESET_CONNECTION, &[]).await.is_err() {
            return;
        }
        let key = (link.seat.shard.clone(), counts_found_rows);
        if self.0.borrow().get(&key).is_some_and(|links| links.len() == POOLED_MAX) {
            return link.backend.quit().await;
        }
        self.0.borrow_mut().entry(key).or_default().push((link, Instant::now()));
    }

    pub async fn sweep(&self) {
        let is_old = |(_, since): &mut (Link, Instant)| since.elapsed() > POOLED_FOR;
        let old: Vec<_> = self.0.borrow_mut().values_mut().flat_map(|links| links.extract_if(.., is_old)).collect();
        for (link, _) in old {
            link.backend.quit().await;
        }
    }
}

impl Link {
    async fn open(seat: &Arc<Seat>, counts_found_rows: bool) -> Result<Self> {
        if seat.has_candidates() {
            seat.recorded_list().await?;
        }
        let candidate = seat.candidate();
        let opened = Backend::open(seat.url(candidate), seat.shard.to_string(), counts_found_rows).await;
        seat.set_down(opened.is_err());
        let mut backend = opened?;
        let facts = backend
            .query("SELECT CONNECTION_ID(), @@auto_increment_increment, @@auto_increment_offset LIMIT 1")
            .await?;
        let [thread_id, increment, offset] = [0, 1, 2].map(|column| facts.parse(column).unwrap_or(1));
        let (seat, state) = (seat.clone(), LinkState::default());
        Ok(Self { backend, seat, candidate, thread_id, has_database: false, own_numbering: (increment, offset), state })
    }

    fn serves(&mut self, seat: &Seat) -> bool {
        if self.candidate != seat.candidate() {
            self.backend.lose("another server has become the primary");
        }
        self.backend.is_usable()
    }

    /// Unless the server is set up to share numbers with others, it hands out only those that its shard owns.
    pub fn numbering(&self) -> (u64, u64) {
        let (count, index) = (self.seat.place.count.into(), self.seat.place.index.into());
        if self.own_numbering.0 > 1 { self.own_numbering } else { (count, if index == 0 { count } else { index }) }
    }

    pub fn numbers_by_itself(&self) -> bool {
        self.own_numbering.0 > 1
    }

    async fn bring_up_to_date(&mut self, settings: &super::Settings) -> Result<()> {
        if !self.has_database {
            match self.backend.command(Command::COM_INIT_DB, self.seat.database.as_bytes()).await {
                // A client may be about to create it.
                Err(failure) if failure.is(Code::UNKNOWN_DATABASE) => {}
                outcome => self.has_database = outcome.map(|()| true)?,
            }
        }
        let numbering @ (increment, offset) = self.numbering();
        if self.state.numbering.unwrap_or(self.own_numbering) != numbering {
            self.backend
                .run(format!("SET auto_increment_increment = {increment}, auto_increment_offset = {offset}"))
                .await?;
        }
        self.state.numbering = Some(numbering);
        for (number, statement) in settings.since(self.state.synced) {
            self.backend.run(statement).await?;
            self.state.synced = number;
        }
        Ok(())
    }
}

impl Session {
    fn counts_found_rows(&self) -> bool {
        self.visitor.capabilities.contains(CapabilityFlags::CLIENT_FOUND_ROWS)
    }

    /// Whether the session would lose something with it.
    pub(super) fn depends_on(&self, link: &Link) -> bool {
        link.state.is_bound || self.locks_tables || link.state.is_joined && self.is_in_transaction()
    }

    /// Takes up the newest map.
    pub(super) fn follow_map(&mut self) -> Result<()> {
        let view = self.worker.router.cluster.view();
        if std::sync::Arc::ptr_eq(&view, &self.view) {
            return Ok(());
        }
        self.view = view;
        let seats = &self.view.seats;
        if let Some(link) = self.links.iter_mut().find(|link| link.state.is_bound && link.seat.shard != seats[0].shard)
        {
            return Err(link.backend.lose("it is no longer the first shard, which has the locks and temporary tables"));
        }
        let is_in_use = |shard: &Shard| {
            seats.iter().flat_map(|seat| seat.standby.iter().chain([seat])).any(|seat| seat.shard == *shard)
        };
        self.links.retain(|link| link.state.is_joined || is_in_use(&link.seat.shard));
        Ok(())
    }

    /// The index of a connection that has the session's settings. It holds until the statement ends.
    pub(super) async fn link(&mut self, seat: &Arc<Seat>) -> Result<usize> {
        let known = self.links.iter().position(|link| Arc::ptr_eq(&link.seat, seat) || link.seat.shard == seat.shard);
        let index = match known.map(|index| (index, self.links[index].serves(seat))) {
            Some((index, true)) => index,
            Some((index, false)) if self.depends_on(&self.links[index]) => {
                return Err(self.links[index].backend.lose("its server has closed it"));
            }
            _ => Box::pin(self.add_link(seat, known)).await?,
        };
        let link = &mut self.links[index];
        if !Arc::ptr_eq(&link.seat, seat) {
            link.seat = seat.clone();
        }
        if link.state.synced != self.settings.newest()
            || link.state.numbering != Some(link.numbering())
            || !link.has_database
        {
            Box::pin(link.bring_up_to_date(&self.settings)).await?;
        }
        if let Some(time) = self.last.time.as_ref().filter(|_| !link.state.is_timed) {
            Box::pin(link.backend.run(format!("SET timestamp = {time}"))).await?;
            link.state.is_timed = true;
        }
        Ok(index)
    }

    async fn add_link(&mut self, seat: &Arc<Seat>, in_place_of: Option<usize>) -> Result<usize> {
        let link = match self.worker.pool.take(seat, self.counts_found_rows()) {
            Some(link) => link,
            None => Link::open(seat, self.counts_found_rows()).await?,
        };
        let index = in_place_of.unwrap_or(self.links.len());
        if index < self.links.len() {
            self.links[index] = link
        } else {
            self.links.push(link)
        }
        self.presence.set_threads(self.links.iter().map(|link| (link.seat.clone(), link.thread_id)).collect());
        Ok(index)
    }

    /// The shards in the order in which to try them for what any can do: those that the session is using come first.
    pub(super) fn seats_by_use(&self) -> Vec<usize> {
        let rank = |index: &usize| {
            let seat = &self.view.seats[*index];
            let link = self.links.iter().find(|link| link.seat.shard == seat.shard && !link.backend.is_broken());
            std::cmp::Reverse((!seat.is_down(), link.map(|link| (link.state.has_written, link.state.is_joined))))
        };
        let mut seats: Vec<_> = (0..self.view.seats.len()).collect();
        seats.sort_by_cached_key(rank);
        seats
    }

    /// For what uses no table's rows.
    pub(super) async fn any_link(&mut self) -> Result<usize> {
        let (view, mut first_failure) = (self.view.clone(), None);
        for index in self.seats_by_use() {
            match self.link(&view.seats[index]).await {
                Err(failure) if failure.is(Code::SHARD_UNREACHABLE) => first_failure = first_failure.or(Some(failure)),
                outcome => return outcome,
            }
        }
        Err(first_failure.expect("a map has a shard"))
    }

    /// For reading or writing a shard's rows: it has its place, and is in the session's transaction.
    pub async fn shard_link(&mut self, index: usize) -> Result<usize> {
        let seat = self.view.seats[index].clone();
        if !seat.has_lease(crate::cluster::now_us()) {
            Box::pin(seat.confirm(self.view.has_job)).await?;
        }
        let link = self.link(&seat).await?;
        self.join(link).await.map(|()| link)
    }

    /// Confirms them side by side.
    pub(super) async fn confirm(&self, seats: &[usize]) -> Result<()> {
        let looks = seats.iter().map(|index| self.view.seats[*index].confirm(self.view.has_job));
        futures_util::future::join_all(looks).await.into_iter().collect::<Result<(), Failure>>()
    }

    pub async fn shard_links(&mut self, seats: &[usize]) -> Result<Vec<usize>> {
        self.confirm(seats).await?;
        let (view, mut links) = (self.view.clone(), Vec::new());
        for index in seats {
            let link = self.link(&view.seats[*index]).await?;
            self.join(link).await?;
            links.push(link);
        }
        Ok(links)
    }

    /// Gives every shard one time for the rest of the statement.
    pub(super) async fn stop_clock(&mut self) -> Result<()> {
        if self.last.time.is_none() && !self.settings.has("timestamp") {
            let link = self.any_link().await?;
            self.last.time = self.links[link].backend.query("SELECT @@timestamp LIMIT 1").await?.parse(0);
        }
        Ok(())
    }

    pub(super) async fn start_clock(&mut self) {
        self.last.time = None;
        for link in &mut self.links {
            if std::mem::take(&mut link.state.is_timed)
                && let Err(failure) = link.backend.run("SET timestamp = DEFAULT").await
            {
                link.backend.lose(failure);
            }
        }
    }

    /// Asks on a connection of its own, which sees what is committed now, whatever the transaction's snapshot.
    pub(super) async fn ask_afresh(&self, shard: usize, question: &[u8]) -> Result<Answer> {
        let (seat, pool) = (&self.view.seats[shard], &self.worker.pool);
        let mut link = match pool.take(seat, false) {
            Some(link) => link,
            None => Link::open(seat, false).await?,
        };
        link.bring_up_to_date(&self.settings).await?;
        let answer = link.backend.query(question).await?;
        pool.give_back(link, false).await;
        Ok(answer)
    }

    /// After a failure, other shards may still be answering.
    pub(super) async fn drain_links(&mut self) {
        for link in &mut self.links {
            let _ = link.backend.drain().await;
        }
    }

    pub(super) async fn release_links(&mut self) {
        // A KILL that is on its way must not hit the connection's next client.
        let is_safe = self.presence.clear_threads();
        for link in std::mem::take(&mut self.links) {
            if is_safe {
                self.worker.pool.give_back(link, self.counts_found_rows()).await
            } else {
                link.backend.quit().await
            }
        }
    }
}
