//! Events that are written and not yet taken.
//!
//! `commit` must be true on the last event of a transaction that this subscriber gets, and that is not known until
//! its next event or the transaction's end, perhaps batches later. So the newest event of an open transaction is
//! written but held back, and the cursor does not pass it.

use std::collections::VecDeque;

use cdc_change::{Cursor, Damage, Header};

use crate::Route;

const SPARE_BYTES_MAX: usize = 4 << 20;

#[derive(Debug, Clone, Copy)]
pub enum Limit {
    Events(u64),
    /// Counts row events only.
    Rows(u64),
}

#[derive(Debug)]
pub struct Page<'a> {
    /// JSON documents, each followed by a newline or a comma.
    pub json: &'a [u8],
    /// How much of the limit it used.
    pub count: u64,
    /// Where a reader that has this page goes on.
    pub end: Cursor,
}

pub struct Event<'a> {
    /// One or more documents, as in a [`Page`].
    pub text: &'a [u8],
    pub after: Cursor,
    pub is_row: bool,
    pub route: Route,
}

impl Event<'_> {
    /// Its documents, if they were written as lines.
    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', self.text).map(move |end| &self.text[std::mem::replace(&mut start, end + 1)..end])
    }
}

pub(crate) struct Facts {
    pub offset: u64,
    pub is_row: bool,
    pub in_transaction: bool,
    pub route: Option<Box<Route>>,
}

struct Written {
    text_end: usize,
    after: Cursor,
    is_row: bool,
    route: Option<Box<Route>>,
}

pub(crate) struct Backlog {
    text: Vec<u8>,
    text_taken: usize,
    full_at: usize,
    events: VecDeque<Written>,
    /// The place before the newest event, if its transaction is still open.
    held: Option<Cursor>,
    /// The end of what has been read.
    pub scanned: Cursor,
    /// A place before the first event that is not taken.
    taken: Cursor,
}

impl Backlog {
    pub fn new(from: Cursor) -> Self {
        Self {
            text: Vec::new(),
            text_taken: 0,
            full_at: 0,
            events: VecDeque::new(),
            held: None,
            scanned: from,
            taken: from,
        }
    }

    /// Runs `write`, and counts what it wrote, if anything, as an event.
    #[inline]
    pub fn add(
        &mut self,
        header: &Header,
        Facts { offset, is_row, in_transaction, route }: Facts,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Damage>,
    ) -> Result<(), Damage> {
        let start = self.text.len();
        write(&mut self.text).inspect_err(|_| self.text.truncate(start))?;
        if self.text.len() > start {
            self.events.push_back(Written {
                text_end: self.text.len(),
                after: header.cursor_at(offset + 1),
                is_row,
                route,
            });
            self.held = in_transaction.then(|| header.cursor_at(offset));
        }
        Ok(())
    }

    /// Lets `finish` change the end of the event that is held, and lets that event go.
    #[inline]
    pub fn release(&mut self, finish: impl FnOnce(&mut Vec<u8>)) {
        if self.held.take().is_some() {
            finish(&mut self.text);
            self.events.back_mut().expect("one is held").text_end = self.text.len();
        }
    }

    /// Gets ready for the events of a batch of this size, and to be full after `most_bytes` of them.
    pub fn make_room(&mut self, batch_bytes: usize, most_bytes: usize) {
        self.forget_taken();
        self.full_at = self.text.len().saturating_add(most_bytes);
        self.text.shrink_to(SPARE_BYTES_MAX);
        self.text.reserve((batch_bytes * 3).min(most_bytes.min(SPARE_BYTES_MAX / 2) * 9 / 8));
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.text.len() > self.full_at
    }

    pub fn shrink(&mut self) {
        // Moving the rest for every small page would cost more than writing it did.
        if self.text_taken >= self.text.len() / 4 {
            self.forget_taken();
            self.events.shrink_to_fit();
        }
        self.text.shrink_to_fit();
    }

    fn forget_taken(&mut self) {
        self.taken = self.cursor();
        self.text.drain(..self.text_taken);
        self.events.iter_mut().for_each(|event| event.text_end -= self.text_taken);
        self.text_taken = 0;
    }

    pub fn cursor(&self) -> Cursor {
        match (self.events.len(), self.held) {
            (0, _) => self.scanned,
            (1, Some(held)) => held,
            _ => self.taken,
        }
    }

    #[inline]
    pub fn next_event(&mut self) -> Option<Event<'_>> {
        let is_ready = self.events.len() > usize::from(self.held.is_some());
        let Written { text_end, after, is_row, route } = self.events.pop_front_if(|_| is_ready)?;
        let start = std::mem::replace(&mut self.text_taken, text_end);
        self.taken = after;
        Some(Event {
            text: &self.text[start..text_end],
            after,
            is_row,
            route: route.map(|route| *route).unwrap_or_default(),
        })
    }

    pub fn take(&mut self, limit: Limit) -> Page<'_> {
        let (start, mut count) = (self.text_taken, 0);
        let (Limit::Events(most) | Limit::Rows(most)) = limit;
        while count < most
            && let Some(event) = self.next_event()
        {
            count += u64::from(event.is_row || matches!(limit, Limit::Events(_)));
        }
        Page { json: &self.text[start..self.text_taken], count, end: self.cursor() }
    }
}
