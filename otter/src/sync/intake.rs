//! The batches that have arrived and are not yet applied.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use cdc_change::{Batch, Cursor, Damage, Entry, SnapshotStep, TableName};
use cdc_config::{Hop, Role};
use cdc_link::Frame;
use tokio::time::Instant;

use super::{BrokerLink, Note, expect_frame, lost_place_fix, overflow::Overflow};
use crate::apply::{Failure, Lanes};

/// Merging gains little past this, and a group is held in memory once for each connection.
const GROUP_BYTES: usize = 4 << 20;
/// At a site, users wait for the rows of a group.
const SITE_GROUP_BYTES: usize = 1 << 20;
/// A smaller row counts as this much, for what it takes to merge and to judge it.
const EVENT_BYTES_MIN: usize = 64;
const TICK: Duration = Duration::from_secs(1);
/// Far more than a mark adds to a topic, or two sites would answer each other's marks for ever.
const UNMARKED_BYTES_MAX: usize = 64 << 10;
/// Well within the `wait_timeout` of otter's connections.
const REST_AFTER: Duration = Duration::from_mins(1);

pub struct Intake {
    fix_if_lost: String,
    batches: VecDeque<Batch>,
    bytes: usize,
    group_bytes: usize,
    /// At a site, a large transaction waits here until all of it has come, so that no row is locked meanwhile.
    overflow: Option<Overflow>,
    /// The next event to apply.
    pub next: Cursor,
    /// The last gap between transactions among the batches, and the first since there was none to take.
    gap: Cursor,
    first_gap: Cursor,
    is_in_transaction: bool,
    /// `next` is inside a transaction.
    has_given_part: bool,
    bytes_since_mark: usize,
    tick_at: Instant,
    rest_at: Instant,
}

pub enum Turn {
    Apply(Stretch),
    /// A batch has come, or a group has landed.
    Look,
    /// A second has passed, and nothing is under way. If much was read, the mark should move even with nothing to
    /// apply, as the broker keeps the topic from there.
    Idle {
        has_read_much: bool,
    },
    /// It is time to use the connections that must stay open, and to look again for triggers, which no event announces.
    Upkeep,
}

/// A stretch of the topic to apply.
pub struct Stretch {
    pub batches: Vec<Batch>,
    pub start: u64,
    pub end: Cursor,
    /// False if one transaction fills it and goes on.
    pub ends_in_gap: bool,
}

impl Stretch {
    /// A batch's entries that are in the stretch, after the schemas and the `Begin` that they need.
    #[inline]
    pub fn entries<'a>(&self, batch: &'a Batch) -> impl Iterator<Item = Result<(u64, Entry<'a>), Damage>> + use<'a> {
        let (start, end) = (self.start, self.end.offset);
        batch.entries().filter(move |entry| match entry {
            Err(_) | Ok((_, Entry::Schema(_))) => true,
            Ok((offset, Entry::Begin(_))) => *offset < end,
            Ok((offset, Entry::Commit)) => (start + 1..=end).contains(offset),
            Ok((offset, entry)) => offset + entry.offsets() > start && *offset < end,
        })
    }

    /// Pieces of about so many events each. `anywhere` lets one end inside a transaction, as if that ended there.
    pub fn cut(&self, events: u64, anywhere: bool) -> Result<Vec<Self>, Damage> {
        let (mut pieces, mut start) = (Vec::new(), self.start);
        let mut add = |start: &mut u64, end: Cursor, ends_in_gap| {
            let overlaps =
                |batch: &&Batch| batch.header().end().offset > *start && batch.header().start.offset < end.offset;
            let batches = self.batches.iter().filter(overlaps).cloned().collect();
            pieces.push(Self { batches, start: std::mem::replace(start, end.offset), end, ends_in_gap });
        };
        for batch in &self.batches {
            for entry in self.entries(batch) {
                let (offset, entry) = entry?;
                let may_cut = match entry {
                    Entry::Commit => true,
                    Entry::Mark { note, .. } => matches!(Note::decode(note)?, Some(Note::Begins(_))),
                    Entry::Rows(_) => anywhere,
                    _ => false,
                };
                if may_cut && (start + events..self.end.offset).contains(&offset) {
                    add(&mut start, batch.header().cursor_at(offset), true);
                }
            }
        }
        add(&mut start, self.end, self.ends_in_gap);
        Ok(pieces)
    }

    /// The tables whose snapshot ends in it, so that little of them can be left.
    pub fn tables_ending(&self) -> BTreeSet<TableName> {
        let ending = |(_, entry)| {
            if let Entry::Snapshot(_, SnapshotStep::TableEnd { table }) = entry { Some(table) } else { None }
        };
        self.batches.iter().flat_map(|batch| batch.entries().flatten().filter_map(ending)).collect()
    }
}

fn weight(batch: &Batch) -> usize {
    let events = batch.header().end().offset - batch.header().start.offset;
    batch.bytes().len().max(events as usize * EVENT_BYTES_MIN)
}

impl Intake {
    pub fn new(hop: &Hop, next: Cursor) -> Self {
        let is_site = hop.role != Role::OneWay;
        Self {
            fix_if_lost: lost_place_fix(hop),
            batches: VecDeque::new(),
            bytes: 0,
            group_bytes: if is_site { SITE_GROUP_BYTES } else { GROUP_BYTES },
            overflow: is_site.then(Overflow::default),
            next,
            gap: next,
            first_gap: next,
            is_in_transaction: false,
            has_given_part: false,
            bytes_since_mark: 0,
            tick_at: Instant::now() + TICK,
            rest_at: Instant::now() + REST_AFTER,
        }
    }

    /// Waits until there is something to do.
    pub async fn turn(&mut self, link: &mut BrokerLink, lanes: &mut Lanes) -> Result<Turn, Failure> {
        let (now, is_idle) = (Instant::now(), lanes.is_idle() && !self.has_given_part);
        if now >= self.rest_at {
            self.rest_at = now + REST_AFTER;
            lanes.rest();
            return Ok(Turn::Upkeep);
        }
        if now >= self.tick_at && is_idle {
            let has_read_much = self.bytes_since_mark >= UNMARKED_BYTES_MAX;
            self.bytes_since_mark *= usize::from(!has_read_much);
            self.tick_at = now + TICK;
            return Ok(Turn::Idle { has_read_much });
        }
        while !self.is_full()
            && let Some(frame) = link.try_receive()?
        {
            self.add(frame)?;
        }
        // While every lane is busy, the next group grows.
        if self.is_ready() && (lanes.has_room() || lanes.is_open()) {
            return self.take().map(Turn::Apply);
        }
        tokio::select! {
            biased;
            landed = lanes.land() => landed?,
            frame = link.receive(), if !self.is_full() => self.add(frame?)?,
            () = tokio::time::sleep_until(if is_idle { self.tick_at } else { self.rest_at }) => {}
        }
        Ok(Turn::Look)
    }

    fn is_full(&self) -> bool {
        self.bytes >= self.group_bytes && self.is_ready()
    }

    fn is_ready(&self) -> bool {
        self.gap.offset > self.next.offset || (self.bytes >= self.group_bytes && self.overflow.is_none())
    }

    fn add(&mut self, frame: Frame<cdc_link::ToConsumer>) -> Result<(), Failure> {
        let Frame::Batch(batch) = expect_frame(frame, &self.fix_if_lost)? else { return Ok(()) };
        for entry in batch.entries() {
            match entry? {
                (offset, Entry::Begin(_)) if !self.is_in_transaction => {
                    self.note_gap(batch.header().cursor_at(offset));
                    self.is_in_transaction = true;
                }
                (offset, Entry::Mark { note, .. }) if matches!(Note::decode(note)?, Some(Note::Begins(_))) => {
                    self.note_gap(batch.header().cursor_at(offset));
                }
                (_, Entry::Commit | Entry::Gap(_)) => self.is_in_transaction = false,
                _ => {}
            }
        }
        if !self.is_in_transaction {
            self.note_gap(batch.header().end());
        }
        match &mut self.overflow {
            Some(overflow) if self.bytes >= self.group_bytes => overflow.push(&batch)?,
            _ => self.hold(batch),
        }
        Ok(())
    }

    fn hold(&mut self, batch: Batch) {
        self.bytes += weight(&batch);
        self.batches.push_back(batch);
    }

    #[inline]
    fn note_gap(&mut self, gap: Cursor) {
        if self.gap.offset <= self.next.offset {
            self.first_gap = gap;
        }
        self.gap = gap;
    }

    /// Takes all whole transactions, or else all there is of one. It must be ready.
    fn take(&mut self) -> Result<Stretch, Failure> {
        let held = self.batches.back().expect("it is ready").header().end();
        let gap = if self.has_given_part { self.first_gap } else { self.gap };
        let ends_in_gap = (self.next.offset + 1..=held.offset).contains(&gap.offset);
        let end = if ends_in_gap { gap } else { held };
        let batches =
            self.batches.iter().take_while(|batch| batch.header().start.offset < end.offset).cloned().collect();
        while let Some(done) = self.batches.pop_front_if(|batch| batch.header().end().offset <= end.offset) {
            self.bytes -= weight(&done);
            self.bytes_since_mark += done.bytes().len();
        }
        while self.bytes < self.group_bytes
            && let Some(batch) = self.overflow.as_mut().map(Overflow::pop).transpose()?.flatten()
        {
            self.hold(batch);
        }
        self.has_given_part = !ends_in_gap;
        Ok(Stretch { batches, start: std::mem::replace(&mut self.next, end).offset, end, ends_in_gap })
    }
}
