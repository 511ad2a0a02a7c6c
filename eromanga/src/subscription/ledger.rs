//! The pages that a subscriber has been sent and has not acknowledged.
//!
//! The cursor passes a page only when that page and all before it are acknowledged. So a subscriber that works
//! on several pages at once may finish them in any order.

use std::collections::VecDeque;

use cdc_change::Cursor;
use tokio::time::Instant;

pub struct Ledger {
    acknowledged: Cursor,
    /// In order and without gaps, from `acknowledged` on.
    sent: VecDeque<Sent>,
}

struct Sent {
    end: Cursor,
    /// `None` once it is acknowledged.
    due: Option<Instant>,
}

impl Ledger {
    pub fn new(acknowledged: Cursor) -> Self {
        Self { acknowledged, sent: VecDeque::new() }
    }

    pub fn acknowledged(&self) -> Cursor {
        self.acknowledged
    }

    /// Where the next page starts.
    pub fn sent_end(&self) -> Cursor {
        self.sent.back().map_or(self.acknowledged, |page| page.end)
    }

    /// When the oldest page is to be sent again.
    pub fn due(&self) -> Option<Instant> {
        self.sent.front().and_then(|page| page.due)
    }

    pub fn pages_out(&self) -> usize {
        self.sent.len()
    }

    pub fn has_sent(&self, end: Cursor) -> bool {
        self.sent.iter().any(|page| page.end == end)
    }

    pub fn rewind(&mut self) {
        self.sent.clear();
    }

    /// Takes back the pages that end after this offset.
    pub fn rewind_to(&mut self, offset: u64) {
        self.sent.retain(|page| page.end.offset <= offset);
    }

    /// Notes a page. A stretch with no events for this subscriber has no `due`, and needs no acknowledgement.
    pub fn send(&mut self, end: Cursor, due: Option<Instant>) {
        self.sent.pop_back_if(|last| last.due.is_none() && due.is_none());
        self.sent.push_back(Sent { end, due });
        self.advance();
    }

    /// The page may be from before a rewind or a restart, when pages had other bounds.
    pub fn acknowledge(&mut self, start: u64, end: Cursor) {
        let mut page_start = self.acknowledged.offset;
        if start <= page_start && page_start < end.offset {
            self.acknowledged = end;
        }
        for page in &mut self.sent {
            if start <= page_start && page.end.offset <= end.offset {
                page.due = None;
            }
            page_start = page.end.offset;
        }
        self.advance();
    }

    fn advance(&mut self) {
        while let Some(page) = self.sent.pop_front_if(|page| page.due.is_none()) {
            if page.end.offset > self.acknowledged.offset {
                self.acknowledged = page.end;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64) -> Cursor {
        Cursor { offset, batch: 0 }
    }

    #[test]
    fn the_cursor_waits_for_the_oldest_page() {
        let mut ledger = Ledger::new(at(0));
        ledger.send(at(10), Some(Instant::now()));
        ledger.send(at(20), Some(Instant::now()));
        ledger.send(at(25), None);
        ledger.acknowledge(10, at(20));
        assert_eq!(ledger.acknowledged(), at(0));
        ledger.acknowledge(0, at(10));
        assert_eq!(ledger.acknowledged(), at(25));
    }

    #[test]
    fn a_page_from_before_a_restart_counts_only_if_it_leaves_no_gap() {
        let mut ledger = Ledger::new(at(5));
        ledger.acknowledge(10, at(20));
        assert_eq!(ledger.acknowledged(), at(5));
        ledger.acknowledge(5, at(10));
        assert_eq!(ledger.sent_end(), at(10));
    }
}
