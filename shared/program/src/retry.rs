//! Backoff between attempts, with one log line for each distinct fault.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::{Fault, Recovery, Result};

const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_secs(1))
    .with_factor(1.5)
    .with_jitter()
    .without_max_times();
/// An attempt that lasted this long had worked, so its fault starts a new series.
const HEALTHY_AFTER: Duration = Duration::from_secs(2);
const REPEAT_LOG_AFTER: Duration = Duration::from_mins(1);

pub struct Retries {
    delays: ExponentialBackoff,
    attempt_began: Instant,
    logged: Option<(String, Instant)>,
}

impl Default for Retries {
    fn default() -> Self {
        Self { delays: BACKOFF.build(), attempt_began: Instant::now(), logged: None }
    }
}

impl Retries {
    /// Waits before the next attempt, or returns the fault if no attempt can help.
    pub async fn after(&mut self, fault: Fault) -> Result<()> {
        if fault.recovery != Recovery::Retry {
            return Err(fault);
        }
        if self.attempt_began.elapsed() > HEALTHY_AFTER {
            self.delays = BACKOFF.build();
        }
        if !self.logged.as_ref().is_some_and(|(error, at)| *error == fault.error && at.elapsed() < REPEAT_LOG_AFTER) {
            tracing::warn!("{}; trying again\n  fix, if it lasts: {}", fault.error, fault.fix);
            self.logged = Some((fault.error, Instant::now()));
        }
        tokio::time::sleep(self.delays.next().expect("the backoff has no end")).await;
        self.attempt_began = Instant::now();
        Ok(())
    }
}
