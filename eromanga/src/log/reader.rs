//! Finding a place in a log, and reading on from it.

use std::{collections::VecDeque, str::FromStr, sync::Arc};

use cdc_change::{Batch, Cursor, Entry};
use cdc_program::{Fault, Recovery, Result, now_us};
use tokio::task::JoinHandle;

use super::Log;
use crate::backend::{Hint, Wanted};

const CLOCK_SKEW_MAX_US: i64 = 60_000_000;

type Fetched = (Vec<Batch>, Option<Hint>);

/// A place in a topic, as a user names it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    Earliest,
    Latest,
    Offset(u64),
    /// Before the first transaction that committed at or after this time.
    Time(jiff::Timestamp),
    Cursor(Cursor),
}

impl FromStr for Place {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self> {
        let named =
            [("earliest", Self::Earliest), ("latest", Self::Latest)].into_iter().find(|(name, _)| *name == text);
        (named.map(|(_, place)| place))
            .or_else(|| text.parse().ok().map(Self::Offset))
            .or_else(|| text.parse().ok().map(Self::Time))
            .or_else(|| text.parse().ok().map(Self::Cursor))
            .ok_or_else(|| {
                let fix = "write `earliest`, `latest`, an offset, or a time with its zone such as 2027-01-02T08:00:00Z";
                Fault::reconfigure(format!("`{text}` is not a place in a topic"), fix)
            })
    }
}

fn expired(what: impl std::fmt::Display, start: Cursor) -> Fault {
    Fault::stop(
        format!("{what} has expired: retention has deleted the topic up to offset {}", start.offset),
        "seek to `latest` and take a snapshot, or seek to `earliest` and do without the events between",
    )
}

impl Log {
    /// Refuses a place that has expired, and a cursor that was not read from this very log.
    pub async fn find(self: &Arc<Self>, place: Place) -> Result<Cursor> {
        let (start, end) = (self.summary().start(), self.end());
        match place {
            Place::Latest => Ok(end),
            Place::Earliest => Ok(start),
            Place::Offset(offset) if offset <= end.offset => self.cursor_at(offset).await,
            Place::Offset(offset) => Err(Fault::reconfigure(
                format!("the topic has no offset {offset}"),
                format!("give one from {} to {}", start.offset, end.offset),
            )),
            Place::Time(time) if time.as_microsecond() > now_us() + CLOCK_SKEW_MAX_US => {
                Err(Fault::reconfigure(format!("{time} is yet to come"), "check its time zone, or write `latest`"))
            }
            Place::Time(time) => self.first_since(time, end).await,
            Place::Cursor(cursor) if cursor.offset <= end.offset && self.cursor_at(cursor.offset).await? == cursor => {
                Ok(cursor)
            }
            Place::Cursor(cursor) => Err(Fault::stop(
                format!(
                    "offset {} was read from a topic that the broker no longer has: its data was lost, cut or replaced",
                    cursor.offset
                ),
                "restore the broker's data, or seek to `latest` and take a snapshot",
            )),
        }
    }

    /// The commit time of the event at an offset before the end. One that is in no transaction has its batch's.
    pub async fn time_us_at(&self, offset: u64) -> Result<i64> {
        let batch = &self.read(offset, None).await?.0[0];
        let begun =
            batch.entries().flatten().take_while(|(at, _)| *at <= offset).filter_map(|(_, entry)| match entry {
                Entry::Begin(transaction) => Some(transaction.time_us),
                _ => None,
            });
        Ok(begun.last().unwrap_or(batch.header().time_us))
    }

    async fn cursor_at(&self, offset: u64) -> Result<Cursor> {
        // A reader may start after damage without reading it.
        let known = {
            let summary = self.summary();
            summary.segments.iter().map(|segment| segment.start).chain([summary.end]).find(|at| at.offset == offset)
        };
        match known {
            Some(cursor) => Ok(cursor),
            None => Ok(self.read(offset, None).await?.0[0].header().cursor_at(offset)),
        }
    }

    /// Commit times need not rise, as a backlog is published later than an idle position; so this is no bisection.
    async fn first_since(self: &Arc<Self>, time: jiff::Timestamp, end: Cursor) -> Result<Cursor> {
        let time_us = time.as_microsecond();
        let stretches: Vec<_> = {
            let summary = self.summary();
            if summary.expired_us >= Some(time_us) {
                return Err(expired(time, summary.start()));
            }
            let ends = summary.segments.iter().skip(1).map(|next| next.start).chain([end]);
            let may_hold = summary.segments.iter().zip(ends).filter(|(segment, _)| segment.newest_us >= time_us);
            may_hold.map(|(segment, end)| (segment.start, end.offset)).collect()
        };
        for (start, stretch_end) in stretches {
            let mut reader = Reader::new(self, start);
            while reader.offset() < stretch_end {
                let batch = reader.next().await?;
                let entries = batch.entries().take_while(|_| batch.header().time_us >= time_us);
                for (offset, entry) in entries.flatten() {
                    if matches!(entry, Entry::Begin(transaction) if transaction.time_us >= time_us) {
                        return Ok(batch.header().cursor_at(offset));
                    }
                }
            }
        }
        Ok(end)
    }

    /// Some durable batches, of which the first holds `offset`.
    async fn read(&self, offset: u64, hint: Option<Hint>) -> Result<Fetched> {
        let bounds = || {
            let summary = self.summary();
            let after = summary.segments.partition_point(|segment| segment.start.offset <= offset);
            let index =
                after.checked_sub(1).ok_or_else(|| expired(format_args!("offset {offset}"), summary.start()))?;
            let next = summary.segments.get(after).map_or(summary.end, |next| next.start).offset;
            Ok::<_, Fault>((
                Wanted { segment: summary.segments[index].start.offset, offset, end: summary.end.offset },
                next,
            ))
        };
        let (wanted, next_segment) = bounds()?;
        if let Some(batch) = self.recent_holding(offset) {
            return Ok((vec![batch], None));
        }
        self.store.read(wanted, hint).await.or_else(|mut fault| {
            // Retention may have overtaken the read.
            bounds()?;
            if fault.recovery == Recovery::Stop {
                fault.fix += &format!("; or seek to offset {next_segment}, past the damage, and take a snapshot");
            }
            Err(fault)
        })
    }
}

/// Follows a log from a cursor that [`Log::find`] gave.
pub struct Reader {
    log: Arc<Log>,
    at: Cursor,
    ahead: VecDeque<Batch>,
    hint: Option<Hint>,
    /// Whether it reads what follows `ahead` at once, so that the disk or NATS works while its caller does.
    pub reads_early: bool,
    fetching: Option<JoinHandle<Result<Fetched>>>,
}

impl Reader {
    pub fn new(log: &Arc<Log>, from: Cursor) -> Self {
        Self { log: log.clone(), at: from, ahead: VecDeque::new(), hint: None, reads_early: true, fetching: None }
    }

    /// The first offset that it has not given.
    pub fn offset(&self) -> u64 {
        self.at.offset
    }

    /// Whether `next` would wait for the publisher.
    pub fn is_at_end(&self) -> bool {
        self.log.end().offset <= self.at.offset
    }

    /// The batch that holds the next offset. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Batch> {
        if self.ahead.is_empty() {
            self.fetch().await?;
        }
        let header = *self.ahead[0].header();
        if header.start.offset > self.at.offset || header.cursor_at(self.at.offset) != self.at {
            let error = format!("the batch at offset {} does not follow the one before it", self.at.offset);
            return Err(Fault::stop(error, "restore the broker's data, or seek to `latest` and take a snapshot"));
        }
        self.at = header.end();
        Ok(self.ahead.pop_front().expect("a read gives at least one"))
    }

    async fn fetch(&mut self) -> Result<()> {
        self.log.holds(self.at.offset).await;
        let early = match &mut self.fetching {
            Some(fetching) => fetching.await.ok().and_then(Result::ok),
            None => None,
        };
        self.fetching = None;
        let (batches, hint) = match early {
            Some(fetched) => fetched,
            // A read that failed early may succeed by now.
            None => self.log.read(self.at.offset, self.hint).await?,
        };
        let (log, next) = (self.log.clone(), batches.last().expect("a read gives at least one").header().end().offset);
        if self.reads_early && next < log.end().offset && log.recent_holding(next).is_none() {
            self.fetching = Some(tokio::spawn(async move { log.read(next, hint).await }));
        }
        (self.ahead, self.hint) = (batches.into(), hint);
        Ok(())
    }
}
