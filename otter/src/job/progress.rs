//! How far a step is, as a bar on a terminal and as a line now and then in a log.

use std::{
    fmt,
    io::{IsTerminal, stderr},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

const BAR_CHARS: u64 = 24;
const LOG_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    pub rows: u64,
    /// The server's estimate.
    pub total_rows: u64,
    pub rows_per_second: u64,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows, rows_per_second, .. } = *self;
        let total = self.total_rows.max(rows).max(1);
        let bar = "#".repeat((rows * BAR_CHARS / total) as usize);
        write!(f, "[{bar:-<width$}] {}% of about {total} rows", rows * 100 / total, width = BAR_CHARS as usize)?;
        let Some(seconds) = (total - rows).checked_div(rows_per_second) else { return Ok(()) };
        write!(f, ", {rows_per_second} rows/s, {} left", humantime::format_duration(Duration::from_secs(seconds)))
    }
}

pub struct Meter {
    pub progress: Progress,
    step: &'static str,
    began: (Instant, u64),
    logged: Instant,
}

impl Meter {
    pub fn new(step: &'static str, progress: Progress) -> Self {
        Self { progress, step, began: (Instant::now(), progress.rows), logged: Instant::now() }
    }

    pub fn add(&mut self, rows: u64) {
        let progress = &mut self.progress;
        progress.rows += rows;
        progress.rows_per_second =
            ((progress.rows - self.began.1) as f64 / self.began.0.elapsed().as_secs_f64()) as u64;
        if stderr().is_terminal() {
            // The cursor goes back, so that a line of the log replaces the bar.
            eprint!("\x1b[K{} {progress}\r", self.step);
        } else if self.logged.elapsed() >= LOG_EVERY {
            self.logged = Instant::now();
            tracing::info!("{} {progress}", self.step);
        }
    }

    pub fn finish(self) {
        if stderr().is_terminal() {
            eprint!("\x1b[K");
        }
        let Progress { rows, rows_per_second, .. } = self.progress;
        tracing::info!("{} is done: {rows} rows, {rows_per_second} rows/s", self.step);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_that_was_too_low_fills_the_bar() {
        let half = Progress { rows: 500, total_rows: 1000, rows_per_second: 5 };
        assert_eq!(half.to_string(), "[############------------] 50% of about 1000 rows, 5 rows/s, 1m 40s left");
        assert!(Progress { rows: 1200, ..half }.to_string().contains("#] 100% of about 1200 rows"));
    }
}
