//! A reshard or a migration as an operator sees it.

use std::{fmt, time::Duration};

use cdc_program::Fault;
use serde::{Deserialize, Serialize};

const BAR_CHARS: u64 = 24;

#[derive(Serialize, Deserialize)]
pub struct JobStatus {
    /// An order to switch names it, so that it cannot reach a later job.
    pub id: String,
    /// The table or the cluster.
    pub subject: String,
    pub change: String,
    pub step: String,
    /// The step in words.
    pub advice: String,
    /// Of a step that counts rows.
    pub progress: Option<Progress>,
    pub running: bool,
    /// It holds, and waits only for the order to switch.
    pub may_switch: bool,
    pub fault: Option<Fault>,
    /// What to do if no otter runs it. `None` once it needs none.
    pub way_on: Option<String>,
}

impl JobStatus {
    /// Completes what is stored of a job with whether an otter runs it now.
    #[must_use]
    pub fn with_runner(self, running: bool) -> Self {
        let abandoned = self.way_on.as_ref().filter(|_| !running).map(|way_on| match &self.fault {
            Some(fault) => Fault::stop(&fault.error, format!("{}; no otter is running it, so {way_on}", fault.fix)),
            None => Fault::stop("no otter is running it", way_on),
        });
        Self { running, may_switch: self.may_switch && running, fault: abandoned.or(self.fault), ..self }
    }
}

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
