//! Evicts the Redis keys of each changed row, twice.
//!
//! A client may read a row, lose the processor or have read it from a replica that lags, and put the old value in the
//! cache after its eviction. The second eviction removes that. The cursor passes a page only after its second, so a
//! restart does both again. Where the rows are not known, all keys that fit a template go, and the book holds that
//! template until they have gone twice.

mod keys;
mod server;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use cdc_change::Cursor;
use cdc_program::Result;
use keys::{Evictions, Templates};
use server::Server;
use tokio::{
    task::{AbortHandle, JoinHandle, JoinSet},
    time::{Instant, sleep, sleep_until},
};

use super::{
    Destination, Letter, Needs, Sink,
    book::Book,
    page::{Cause, Page},
};
use crate::term::outcome;

const NEEDS: Needs =
    Needs { page_bytes: 2 << 20, linger: Duration::ZERO, stores_rows: false, keys: false, same_pages: false };
/// With this much awaiting its second eviction, further pages wait.
const WAITING_BYTES_MAX: usize = 96 << 20;
/// Under a backlog, so that Redis never waits for the next.
const WRITES_AT_ONCE: usize = 4;
const LOOK_AT_SWEEPS_EVERY: Duration = Duration::from_millis(50);

struct Cache {
    sink: Sink,
    server: Server,
    templates: Templates,
    /// Pages that have had their first eviction, or are having it.
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    /// Writes under way, each with the number of `waiting` that it finishes.
    sending: VecDeque<(JoinHandle<Result<()>>, usize)>,
    sweeping: JoinSet<Result<()>>,
    /// By template.
    sweeps: BTreeMap<String, AbortHandle>,
}

struct Waiting {
    start: Cursor,
    due: Instant,
    evictions: Arc<Evictions>,
}

pub(super) async fn open(sink: &Sink) -> Result<(Needs, Box<dyn Destination>)> {
    let (server, templates) = (Server::connect(sink.settings()).await?, Templates::new(sink));
    let (waiting, sending, sweeping, sweeps) = Default::default();
    let cache = Cache { sink: sink.clone(), server, templates, waiting, waiting_bytes: 0, sending, sweeping, sweeps };
    Ok((NEEDS, Box::new(cache)))
}

impl Cache {
    /// Waits until only so many writes are under way.
    async fn confirm(&mut self, left: usize) -> Result<()> {
        while self.sending.len() > left {
            let (write, finished) = self.sending.pop_front().expect("there is one");
            outcome(write).await?;
            self.waiting_bytes -= self.waiting.drain(..finished).map(|page| page.evictions.bytes).sum::<usize>();
        }
        Ok(())
    }

    async fn evict(&mut self, start: Cursor, evictions: Evictions) -> Result<()> {
        self.confirm(WRITES_AT_ONCE - 1).await?;
        let mut excess = (self.waiting_bytes + evictions.bytes).saturating_sub(WAITING_BYTES_MAX);
        for page in &self.waiting {
            if excess == 0 {
                break;
            }
            sleep_until(page.due).await;
            excess = excess.saturating_sub(page.evictions.bytes);
        }
        let (now, evictions) = (Instant::now(), Arc::new(evictions));
        let unsent = self.waiting.iter().skip(self.sending.iter().map(|(_, finished)| finished).sum());
        let due = unsent.take_while(|page| page.due <= now).map(|page| page.evictions.clone());
        let all: Vec<_> = [evictions.clone()].into_iter().chain(due).collect();
        if evictions.bytes > 0 {
            self.waiting_bytes += evictions.bytes;
            self.waiting.push_back(Waiting { start, due: now + self.sink.settings().evict_again_after(), evictions });
        }
        let (server, finished) = (self.server.clone(), all.len() - 1);
        self.sending.push_back((tokio::spawn(async move { server.evict(&all).await }), finished));
        Ok(())
    }

    /// A sweep takes long on a large cache, so it runs beside the pages.
    fn sweep(&mut self, page: &Page, book: &mut Book) -> Result<()> {
        let (settings, wanted) = (self.sink.settings(), &mut book.memory.sweeps);
        let finished: Vec<_> = std::iter::from_fn(|| self.sweeping.try_join_next_with_id()).flatten().collect();
        for (id, outcome) in finished {
            outcome?;
            for (template, _) in self.sweeps.extract_if(.., |_, sweep| sweep.id() == id) {
                wanted.remove(&template);
            }
        }
        for cleared in page.cleared().filter(|cleared| cleared.cause != Cause::Snapshot) {
            for (_, template) in settings.evictions.iter().filter(|(tables, _)| tables.covers(&cleared.table)) {
                self.sweeps.remove(&template.text).inspect(AbortHandle::abort);
                wanted.insert(template.text.clone());
            }
        }
        wanted.retain(|text| settings.evictions.iter().any(|(_, template)| template.text == *text));
        for (_, template) in &settings.evictions {
            if wanted.contains(&template.text) && !self.sweeps.contains_key(&template.text) {
                let (server, sieve, delay) =
                    (self.server.clone(), self.templates.sieve(template)?, settings.evict_again_after());
                let sweep = self.sweeping.spawn(async move {
                    server.sweep(&sieve).await?;
                    sleep(delay).await;
                    server.sweep(&sieve).await
                });
                self.sweeps.insert(template.text.clone(), sweep);
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Destination for Cache {
    async fn write(&mut self, page: &Page, book: &mut Book) -> Result<Vec<Letter>> {
        let (mut evictions, mut rejected) = (Evictions::default(), Vec::new());
        page.rows().try_for_each(|rows| self.templates.add(rows, &mut evictions, &mut rejected))?;
        self.evict(page.start, evictions).await?;
        if !page.is_full || !rejected.is_empty() {
            self.confirm(0).await?;
        }
        self.sweep(page, book).map(|()| rejected)
    }

    fn unfinished(&self) -> Option<Cursor> {
        self.waiting.front().map(|page| page.start)
    }

    fn due(&self) -> Option<Instant> {
        let now = Instant::now();
        let (sent, swept) =
            ((!self.sending.is_empty()).then_some(now), (!self.sweeps.is_empty()).then(|| now + LOOK_AT_SWEEPS_EVERY));
        [sent, swept, self.waiting.front().map(|page| page.due)].into_iter().flatten().min()
    }
}
