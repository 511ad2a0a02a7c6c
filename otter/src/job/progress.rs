//! How far a step is, as a bar on a terminal and as a line now and then in a log.

use std::{
    io::{IsTerminal, stderr},
    time::{Duration, Instant},
};

use cdc_link::Progress;

const LOG_EVERY: Duration = Duration::from_secs(5);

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
        tracing::info!("{} is done: {}, {rows_per_second} rows/s", self.step, crate::counted(rows, "row"));
    }
}
