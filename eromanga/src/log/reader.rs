//! Finding a place in a log, and reading on from it.

use std::{collections::VecDeque, str::FromStr, sync::Arc};

use cdc_change::{Batch, Cursor, Damage, Entry};
use cdc_program::{Fault, Result};
use tokio::{sync::watch, task::spawn_blocking};

use super::{
    Log,
    segment::{ReadError, Scan},
};

const READ_AHEAD_BYTES: u64 = 256 << 10;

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

/// A segment, and the start of a batch in it.
type FilePlace = (u64, u64);

impl Log {
    /// Refuses a cursor that was not read from this very log.
    pub async fn find(self: &Arc<Self>, place: Place) -> Result<Cursor> {
        let log = self.clone();
        spawn_blocking(move || log.find_blocking(place)).await.expect("it does not panic")
    }

    fn find_blocking(&self, place: Place) -> Result<Cursor> {
        let (first, end) = (self.segment_holding(0), self.end());
        let at = |offset: u64| match offset == end.offset {
            true => Ok(end),
            false => Ok(self.read(offset, None)?.0[0].header().cursor_at(offset)),
        };
        let holds = |offset| (first..=end.offset).contains(&offset);
        match place {
            Place::Latest => Ok(end),
            Place::Earliest => at(first),
            Place::Offset(offset) if holds(offset) => at(offset),
            Place::Offset(offset) => Err(Fault::reconfigure(
                format!("the topic has no offset {offset}"),
                format!("give one from {first} to {}", end.offset),
            )),
            Place::Time(time) => at(self.first_offset_since(time.as_microsecond(), end.offset)?),
            Place::Cursor(cursor) if holds(cursor.offset) && at(cursor.offset)? == cursor => Ok(cursor),
            Place::Cursor(cursor) => Err(Fault::stop(
                format!(
                    "offset {} was read from a topic that the broker no longer has: its data folder was lost, cut or replaced",
                    cursor.offset
                ),
                "restore the broker's data folder, or start this reader anew with a snapshot",
            )),
        }
    }

    fn first_offset_since(&self, time_us: i64, end: u64) -> Result<u64> {
        let segments = self.segments.lock().expect("no holder panics").clone();
        // Commit times need not rise, as a backlog is published later than an idle position; so look at every header.
        for segment in segments {
            let mut scan = Scan::open(&self.folder, segment, 0)?;
            let ends_search = |header: &cdc_change::Header| header.time_us >= time_us || header.end().offset >= end;
            while scan.skip_to(ends_search).map_err(|error| scan.fault(error))? {
                let batch = scan.next().map_err(|error| scan.fault(error))?;
                for entry in batch.entries() {
                    let (offset, entry) = entry.map_err(|damage| scan.fault(ReadError::Damage(damage)))?;
                    if matches!(entry, Entry::Begin(transaction) if transaction.time_us >= time_us) {
                        return Ok(offset.min(end));
                    }
                }
                if batch.header().end().offset >= end {
                    return Ok(end);
                }
            }
        }
        Ok(end)
    }

    /// Some durable batches, of which the first holds `offset`, and the place after them.
    fn read(&self, offset: u64, hint: Option<FilePlace>) -> Result<(Vec<Batch>, FilePlace)> {
        let (end, segment) = (self.end().offset, self.segment_holding(offset));
        let start = hint.filter(|(hinted, _)| *hinted == segment).map_or(0, |(_, position)| position);
        let mut scan = Scan::open(&self.folder, segment, start)?;
        scan.skip_to(|header| header.end().offset > offset).map_err(|error| scan.fault(error))?;
        let (stop, mut batches, mut next) = (scan.position + READ_AHEAD_BYTES, Vec::new(), offset);
        while batches.is_empty() || (next < end && scan.position < stop && !scan.at_end()) {
            let batch = match scan.next() {
                Ok(batch) if batch.header().start.offset <= next => batch,
                // Whatever precedes damage is served first.
                _ if !batches.is_empty() => return Ok((batches, (segment, start))),
                Ok(_) => return Err(scan.fault(ReadError::Damage(Damage::Malformed("first offset")))),
                Err(error) => return Err(scan.fault(error)),
            };
            next = batch.header().end().offset;
            batches.push(batch);
        }
        Ok((batches, (segment, scan.position)))
    }
}

/// Follows a log from an offset that [`Log::find`] gave.
pub struct Reader {
    log: Arc<Log>,
    end: watch::Receiver<Cursor>,
    offset: u64,
    ahead: VecDeque<Batch>,
    hint: Option<FilePlace>,
}

impl Reader {
    pub fn new(log: &Arc<Log>, from: Cursor) -> Self {
        Self { log: log.clone(), end: log.end.subscribe(), offset: from.offset, ahead: VecDeque::new(), hint: None }
    }

    /// Whether `next` would wait for the publisher.
    pub fn is_at_end(&self) -> bool {
        self.end.borrow().offset <= self.offset
    }

    /// The batch that holds the next offset. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Batch> {
        if self.ahead.is_empty() {
            let (offset, hint) = (self.offset, self.hint);
            self.end.wait_for(|end| end.offset > offset).await.expect("the log is held");
            if let Some(batch) = self.log.recent_holding(offset) {
                self.ahead.push_back(batch);
            } else {
                let log = self.log.clone();
                let (batches, place) =
                    spawn_blocking(move || log.read(offset, hint)).await.expect("it does not panic")?;
                (self.ahead, self.hint) = (batches.into(), Some(place));
            }
        }
        let batch = self.ahead.pop_front().expect("a read gives at least one");
        self.offset = batch.header().end().offset;
        Ok(batch)
    }
}
