//! The limit on connections. One that has shown no token yet gives way to a newcomer, so that idle sockets cannot lock
//! out erosa.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
};

use tokio::sync::Notify;

pub struct Seats {
    pub most: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    taken: usize,
    last_number: u64,
    strangers: BTreeMap<u64, Arc<Notify>>,
}

/// Held for as long as a connection lasts.
pub struct Seat {
    seats: Arc<Seats>,
    number: u64,
    eviction: Arc<Notify>,
    is_kept: AtomicBool,
}

impl Seats {
    pub fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, state: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>) -> Option<Arc<Seat>> {
        let mut state = self.state();
        if state.taken >= self.most {
            state.strangers.pop_first()?.1.notify_one();
        }
        (state.taken, state.last_number) = (state.taken + 1, state.last_number + 1);
        let seat =
            Seat { seats: self.clone(), number: state.last_number, eviction: Arc::default(), is_kept: false.into() };
        state.strangers.insert(seat.number, seat.eviction.clone());
        Some(Arc::new(seat))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }
}

impl Seat {
    /// Its connection has been admitted.
    pub fn keep(&self) {
        if !self.is_kept.swap(true, Ordering::Relaxed) {
            self.seats.state().strangers.remove(&self.number);
        }
    }

    pub fn is_kept(&self) -> bool {
        self.is_kept.load(Ordering::Relaxed)
    }

    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.keep();
        self.seats.state().taken -= 1;
    }
}
