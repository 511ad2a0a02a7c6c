//! Pulls of several consumers from one subscription.

mod window;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use cdc_format::Event;
use cdc_program::Result;
use tokio::{sync::watch, time::Instant};
use window::{Slot, Window};

use super::{Encoding, Stored, Subscription, Tap, Token};

const WINDOW_EVENTS_MAX: usize = 20_000;
/// A consumer that waits shows that it is alive this many times within `ack_timeout`, and looks for dead ones.
const LOOKS_PER_TIMEOUT: u32 = 8;

pub struct Shares {
    /// Held while the window is filled.
    tap: tokio::sync::Mutex<Tap>,
    /// With the settings that its events were written for.
    window: Mutex<Option<(Window, Arc<Stored>)>>,
    acknowledgements: watch::Sender<()>,
}

impl Default for Shares {
    fn default() -> Self {
        Self {
            tap: Tap::new(Encoding::RoutedArray).into(),
            window: Mutex::default(),
            acknowledgements: watch::Sender::default(),
        }
    }
}

impl Shares {
    pub fn consumers(&self) -> Vec<String> {
        self.window().as_mut().map(|(window, _)| window.consumers(Instant::now())).unwrap_or_default()
    }

    fn window(&self) -> MutexGuard<'_, Option<(Window, Arc<Stored>)>> {
        self.window.lock().expect("no holder panics")
    }
}

impl Subscription {
    pub(super) async fn fill_share(
        &self,
        consumer: &str,
        body: &mut Vec<u8>,
        most: u64,
        deadline: Instant,
    ) -> Result<Option<Token>> {
        let mut acknowledgements = self.shares.acknowledgements.subscribe();
        loop {
            let mut tap = self.shares.tap.lock().await;
            let stored = self.current()?;
            let (timeout, mut awaits) = (Duration::from_millis(stored.definition.ack_timeout_ms), None);
            if !stored.controls.paused {
                let filled = self.fill_window(&mut tap, &stored).await;
                let mut guard = self.shares.window();
                let (window, _) = guard.as_mut().expect("it was just filled");
                window.join(consumer, Instant::now())?;
                if let Some(page) = window.deal(consumer, most, Instant::now(), body) {
                    return Ok(Some(Token::Share(page)));
                }
                // A fault concerns the events after those that are left in the window.
                awaits = filled.or_else(|fault| if window.is_empty() { Err(fault) } else { Ok(None) })?;
            }
            drop(tap);
            if Instant::now() >= deadline {
                return Ok(None);
            }
            tokio::select! {
                _ = acknowledgements.changed() => {}
                () = self.wait(&stored, awaits, deadline.min(Instant::now() + timeout / LOOKS_PER_TIMEOUT)) => {}
            }
        }
    }

    /// Returns the offset to wait for, unless the window is full.
    async fn fill_window(&self, tap: &mut Tap, stored: &Arc<Stored>) -> Result<Option<u64>> {
        let (from, room) = {
            let mut guard = self.shares.window();
            let is_passed = |window: &Window| window.settled.offset < self.acknowledged().offset;
            guard.take_if(|(window, made_for)| {
                made_for.epoch != stored.epoch || made_for.definition != stored.definition || is_passed(window)
            });
            let timeout = Duration::from_millis(stored.definition.ack_timeout_ms);
            let (window, _) = guard.get_or_insert_with(|| (Window::new(self.acknowledged(), timeout), stored.clone()));
            (window.end, if window.bytes < self.roster.page_bytes() { WINDOW_EVENTS_MAX - window.len() } else { 0 })
        };
        if room == 0 {
            return Ok(None);
        }
        let mut slots = Vec::new();
        let keep = |event: Event<'_>| slots.push(Slot::new(event.text, event.after, event.route.keys));
        let read = tap.read(self, stored, from, room as u64, keep).await?;
        let settled =
            self.shares.window().as_mut().expect("only the holder of the tap replaces it").0.extend(slots, read.end);
        self.advance(stored.epoch, settled);
        Ok(Some(read.awaits))
    }

    pub(super) fn acknowledge_share(&self, page: u64) -> bool {
        let acknowledge = |(window, made_for): &mut (Window, Arc<Stored>)| {
            Some((made_for.epoch, window.acknowledge(page, Instant::now())?))
        };
        let settled = self.shares.window().as_mut().and_then(acknowledge);
        self.shares.acknowledgements.send_replace(());
        settled.is_some_and(|(epoch, settled)| self.advance(epoch, settled))
    }
}
