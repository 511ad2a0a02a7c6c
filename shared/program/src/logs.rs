//! The log on standard error: text for people, or JSON for a collector.

use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::Fault;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// The option that chooses the format, on any subcommand.
#[derive(Clone, Copy, clap::Args)]
pub struct LogOption {
    /// The format of the log on standard error
    #[arg(long, global = true, value_name = "FORMAT", env = "CDC_LOG_FORMAT", default_value = "text")]
    log_format: Format,
}

impl LogOption {
    pub(crate) fn begin(self) {
        let level = std::env::var("CDC_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
        let ours = ["erosa", "eromanga", "otter", "cdc_"].map(|target| (target, level));
        let text = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
        let lines = if self.log_format == Format::Json {
            text.with_target(true).json().flatten_event(true).boxed()
        } else {
            text.boxed()
        };
        tracing_subscriber::registry().with(lines).with(Targets::new().with_targets(ours)).init();
    }

    pub(crate) fn last_words(self, fault: &Fault) {
        match self.log_format {
            Format::Text => eprintln!("error: {fault}"),
            Format::Json => tracing::error!("{fault}"),
        }
    }
}
