//! The events that several consumers are working through.
//!
//! The guarantee: an event is dealt only if every earlier event with one of its keys is acknowledged, or is in the
//! same page. An update that changes the key has both keys. An event without keys, such as DDL, has them all. That
//! rule alone keeps the order, so which consumer a key belongs to may change at any moment.
//!
//! The cursor passes an event once it and all before it are acknowledged. After a restart, each key's events from the
//! cursor on come again in order.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use cdc_change::Cursor;
use cdc_program::{Fault, Result};
use foldhash::HashSet;
use tokio::time::Instant;

const CONSUMERS_MAX: usize = 256;
/// An acknowledgement whose reply was lost may be sent again.
const ACKNOWLEDGEMENTS_REMEMBERED: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Dealt { page: u64 },
    Acknowledged,
}

pub struct Slot {
    text: Box<[u8]>,
    after: Cursor,
    keys: Option<[u64; 2]>,
    state: State,
}

impl Slot {
    pub fn new(text: &[u8], after: Cursor, keys: Option<[u64; 2]>) -> Self {
        Self { text: text.into(), after, keys, state: State::Waiting }
    }
}

pub struct Window {
    pub end: Cursor,
    pub bytes: usize,
    pub settled: Cursor,
    slots: VecDeque<Slot>,
    timeout: Duration,
    /// When each was last heard of.
    consumers: BTreeMap<String, Instant>,
    /// Each page that is out, with its consumer and the time when it was dealt.
    pages: BTreeMap<u64, (String, Instant)>,
    acknowledged_pages: VecDeque<u64>,
}

impl Window {
    pub fn new(start: Cursor, timeout: Duration) -> Self {
        let (slots, consumers, pages, acknowledged_pages) = Default::default();
        Self { end: start, bytes: 0, settled: start, slots, timeout, consumers, pages, acknowledged_pages }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn consumers(&mut self, now: Instant) -> Vec<String> {
        self.expire(now);
        self.consumers.keys().cloned().collect()
    }

    /// Returns the cursor before which all is acknowledged.
    pub fn extend(&mut self, slots: Vec<Slot>, end: Cursor) -> Cursor {
        self.bytes += slots.iter().map(|slot| slot.text.len()).sum::<usize>();
        self.slots.extend(slots);
        self.end = end;
        self.settle()
    }

    pub fn join(&mut self, consumer: &str, now: Instant) -> Result<()> {
        self.expire(now);
        if self.consumers.len() >= CONSUMERS_MAX && !self.consumers.contains_key(consumer) {
            let error = format!("the subscription has {CONSUMERS_MAX} consumers");
            return Err(Fault::reconfigure(error, "have each consumer keep one name for all its pulls"));
        }
        self.consumers.insert(consumer.to_owned(), now);
        Ok(())
    }

    /// Appends a page for a consumer that has joined, and returns its number. `None` if nothing can be dealt to it.
    pub fn deal(&mut self, consumer: &str, most: u64, now: Instant, out: &mut Vec<u8>) -> Option<u64> {
        let (rank, ranks) =
            (self.consumers.keys().position(|name| name == consumer)? as u64, self.consumers.len() as u64);
        let (page, mut count, mut busy) = (fastrand::u64(..), 0, HashSet::default());
        let unsettled = self.slots.iter_mut().filter(|slot| slot.state != State::Acknowledged);
        for (index, slot) in unsettled.enumerate() {
            let is_free = |keys: [u64; 2]| keys[1] % ranks == rank && !keys.iter().any(|key| busy.contains(key));
            if slot.state == State::Waiting && slot.keys.map_or(index == 0, is_free) {
                out.extend_from_slice(&slot.text);
                (slot.state, count) = (State::Dealt { page }, count + 1);
            } else {
                busy.extend(slot.keys.into_iter().flatten());
            }
            if slot.keys.is_none() || count == most {
                break;
            }
        }
        (count > 0).then(|| self.pages.insert(page, (consumer.to_owned(), now))).map(|_| page)
    }

    /// Returns the cursor before which all is acknowledged, or `None` if the page was taken back.
    pub fn acknowledge(&mut self, page: u64, now: Instant) -> Option<Cursor> {
        if let Some((consumer, _)) = self.pages.remove(&page) {
            self.consumers.entry(consumer).and_modify(|heard| *heard = now);
            self.mark(page, State::Acknowledged);
            self.acknowledged_pages.truncate(ACKNOWLEDGEMENTS_REMEMBERED);
            self.acknowledged_pages.push_front(page);
        }
        self.acknowledged_pages.contains(&page).then(|| self.settle())
    }

    fn expire(&mut self, now: Instant) {
        let timeout = self.timeout;
        self.consumers.retain(|_, heard| now < *heard + timeout);
        let late: Vec<_> = self.pages.extract_if(.., |_, (_, dealt)| now >= *dealt + timeout).collect();
        late.into_iter().for_each(|(page, _)| self.mark(page, State::Waiting));
    }

    fn mark(&mut self, page: u64, state: State) {
        self.slots.iter_mut().filter(|slot| slot.state == State::Dealt { page }).for_each(|slot| slot.state = state);
    }

    fn settle(&mut self) -> Cursor {
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.state == State::Acknowledged) {
            (self.settled, self.bytes) = (slot.after, self.bytes - slot.text.len());
        }
        if self.slots.is_empty() {
            self.settled = self.end;
        }
        self.settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVENTS: u8 = 120;
    const TIMEOUT: Duration = Duration::from_secs(10);

    fn at(offset: u8) -> Cursor {
        Cursor { offset: offset.into(), batch: 0 }
    }

    fn collide(a: Option<[u64; 2]>, b: Option<[u64; 2]>) -> bool {
        a.zip(b).is_none_or(|(a, b)| a.iter().any(|key| b.contains(key)))
    }

    /// Consumers come, go, lose replies and acknowledge late. An event's text is its number.
    #[test]
    fn no_event_is_dealt_before_those_of_its_keys_are_acknowledged() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut draw = |_| match (rng.u8(..20), rng.u64(..12)) {
                (0, _) => None,
                (1..4, key) => Some([key, rng.u64(..12)]),
                (_, key) => Some([key, key]),
            };
            let keys: Vec<_> = (0..EVENTS).map(&mut draw).collect();
            let mut window = Window::new(at(0), TIMEOUT);
            window.extend((0..EVENTS).map(|n| Slot::new(&[n], at(n + 1), keys[n as usize])).collect(), at(EVENTS));

            let (mut now, mut out, mut is_done) = (Instant::now(), Vec::new(), [false; EVENTS as usize]);
            let mut steps = 0..100_000;
            while !window.is_empty() {
                steps.next().unwrap_or_else(|| panic!("seed {seed} makes no progress"));
                now += Duration::from_millis(rng.u64(..3000));
                let (consumer, mut events) = (["a", "b", "c"][rng.usize(..3)], Vec::new());
                window.join(consumer, now).unwrap();
                let page = window.deal(consumer, rng.u64(1..9), now, &mut events);
                for (index, &event) in events.iter().enumerate() {
                    let is_safe = |earlier: u8| is_done[earlier as usize] || events[..index].contains(&earlier);
                    let mut colliding =
                        (0..event).filter(|&earlier| collide(keys[earlier as usize], keys[event as usize]));
                    assert!(colliding.all(is_safe) && !is_done[event as usize], "seed {seed}, event {event}");
                }
                out.extend(page.filter(|_| rng.u8(..10) > 0).map(|page| (page, events)));
                if !out.is_empty() && rng.bool() {
                    let (page, events) = out.swap_remove(rng.usize(..out.len()));
                    if let Some(cursor) = window.acknowledge(page, now) {
                        events.iter().for_each(|&event| is_done[event as usize] = true);
                        assert_eq!(cursor.offset as usize, is_done.iter().take_while(|done| **done).count());
                    }
                }
            }
        }
    }
}
