//! One table's changes, read on demand by another program, with no broker.
//!
//! A change is handed over only once a SELECT can see it. So a reader that copies a row after hearing of its change
//! copies that version or a later one.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use cdc_change::{Ddl, Patterns, Rows, TableName};
use cdc_config::{MysqlUrl, Start};
use cdc_ddl::Table;
use cdc_program::{Fault, Result};
use serde::{Deserialize, Serialize};

use crate::{
    follow::{Follower, Step},
    schema::{History, Scope},
    source::{Dump, Seen, Source, Until, preflight},
    transaction::{Assembler, Current, Piece, Resume},
};

/// Of transactions that are read and not yet handed over. A larger one is in a file.
const QUEUE_BYTES_MAX: u64 = 8 << 20;
const POLL_EVERY: Duration = Duration::from_millis(1);
const WAY_ON: &str = "start again";

/// A place to go on from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bookmark(Resume);

pub enum Change<'a> {
    Rows(Rows<'a>),
    Ddl(&'a Ddl),
}

pub struct Watch {
    name: TableName,
    table: Table,
    source: Source,
    dump: Dump,
    follower: Follower,
    transactions: Arc<AtomicU64>,
    queue: VecDeque<Current>,
    bookmark: Bookmark,
    searches_for_prepare: bool,
}

/// A pattern cannot spell every name, so it may cover a few more tables.
fn pattern_of(name: &TableName) -> Patterns {
    let spell = |part: &str| part.replace(|c: char| "*.,`\\".contains(c) || c.is_whitespace(), "?");
    format!("{}.{}", spell(&name.database), spell(&name.table)).parse().expect("it has only plain characters")
}

impl Watch {
    /// All that would keep a table's changes from being read.
    pub async fn problems(url: &MysqlUrl, name: &TableName) -> Result<Vec<Fault>> {
        preflight::problems(&mut Source::open(url).await?, &pattern_of(name)).await
    }

    /// `table` is its definition at `from`, which by default is now.
    pub async fn open(url: &MysqlUrl, name: &TableName, table: &Table, from: Option<Bookmark>) -> Result<Self> {
        let mut source = Source::open(url).await?;
        let resume = match from {
            Some(Bookmark(resume)) => resume,
            None => Resume { place: source.place(&Start::Now).await?, ..Resume::default() },
        };
        source.require_history(&resume.place, WAY_ON).await?;
        let (dump, follower) = follow(&mut source, name, table, resume.clone()).await?;
        let mut watch = Self {
            name: name.clone(),
            table: table.clone(),
            transactions: Arc::default(),
            queue: VecDeque::new(),
            bookmark: Bookmark(resume),
            searches_for_prepare: false,
            source,
            dump,
            follower,
        };
        watch.wait_until_visible().await.map(|()| watch)
    }

    /// Every change before it has been handed over.
    pub fn bookmark(&self) -> &Bookmark {
        &self.bookmark
    }

    /// Hands over changes for as long as `take` wants more, and reads for at most `time`. True if that was all that
    /// had been committed before the call.
    pub async fn read(&mut self, time: Duration, mut take: impl FnMut(Change<'_>) -> Result<bool>) -> Result<bool> {
        let is_at_end = self.fetch(QUEUE_BYTES_MAX, time).await?;
        let (ready, resume) = (self.queue.len(), self.follower.assembler.resume(self.follower.events.position()));
        if ready > 0 {
            self.wait_until_visible().await?;
        }
        for _ in 0..ready {
            while !self.queue[0].spool.is_read() {
                let unreadable =
                    |error| Fault::retry(format!("cannot read a large transaction back: {error}"), "check TMPDIR");
                let wants_more = match self.queue[0].spool.read().map_err(unreadable)? {
                    Piece::Rows(table, rows) if table.schema.name == self.name => take(Change::Rows(rows))?,
                    Piece::Ddl(ddl) if ddl.effect.touches(&self.name) => take(Change::Ddl(ddl))?,
                    _ => true,
                };
                if !wants_more {
                    return Ok(false);
                }
            }
            self.queue.pop_front();
        }
        self.bookmark = Bookmark(resume);
        Ok(is_at_end)
    }

    /// Without GTIDs the proof needs later transactions, so it reads on meanwhile.
    async fn wait_until_visible(&mut self) -> Result<()> {
        let seen = Seen::new(self.follower.place(), &self.transactions);
        while !self.source.is_visible(&seen).await? {
            tokio::time::sleep(POLL_EVERY).await;
            self.fetch(u64::MAX, POLL_EVERY).await?;
        }
        Ok(())
    }

    /// Queues transactions. True once it has passed the binlog's present end.
    async fn fetch(&mut self, bytes_max: u64, time: Duration) -> Result<bool> {
        let weight = |queued: &Current| queued.spool.length() + size_of::<Current>() as u64;
        let (end, began) = (self.source.end().await?, Instant::now());
        let mut bytes: u64 = self.queue.iter().map(weight).sum();
        loop {
            let follower = &mut self.follower;
            match follower.step()? {
                Step::Committed => {
                    if follower.assembler.current.spool.length() > 0 {
                        let mut queued = Current::default();
                        std::mem::swap(&mut queued.spool, &mut follower.assembler.current.spool);
                        bytes += weight(&queued);
                        self.queue.push_back(queued);
                    }
                    follower.close_transaction();
                    self.transactions.fetch_add(1, Ordering::Release);
                }
                Step::NeedsBytes if follower.assembler.has_reached(follower.events.position(), &end) => {
                    return Ok(true);
                }
                Step::NeedsBytes if bytes >= bytes_max || began.elapsed() > time => return Ok(false),
                Step::NeedsBytes => self.dump.fill(&mut follower.events).await?,
                Step::NeedsTable(table) => follower.look_up(&table, &mut self.source).await?,
                Step::NeedsPrepare(fault) if self.searches_for_prepare => return Err(fault),
                Step::NeedsPrepare(_) => {
                    let resume = follower.assembler.resume(follower.events.position());
                    let resume = Resume { replay_from: Some(self.source.oldest_place().await?), ..resume };
                    (self.dump, self.follower) = follow(&mut self.source, &self.name, &self.table, resume).await?;
                    self.searches_for_prepare = true;
                }
                Step::Ended(packet) => self.dump.ending(&packet, WAY_ON)?,
            }
        }
    }
}

async fn follow(source: &mut Source, name: &TableName, table: &Table, resume: Resume) -> Result<(Dump, Follower)> {
    let lower_case_names = source.connection.server.lower_case_names;
    let mut history = History::new(Scope { tables: Some(pattern_of(name)), lower_case_names, ..Scope::default() });
    history.define(name, Some(table.clone()));
    let end = source.end().await?;
    let (dump, events) = source.dump(resume.replay_from.as_ref().unwrap_or(&resume.place), Until::Forever).await?;
    Ok((
        dump,
        Follower { events, assembler: Assembler::new(history, resume, source.identity.clone(), end), topic: None },
    ))
}
