//! The log on standard error: text for people, or JSON for a collector.

use std::fmt;

use tracing::{Event, Level};
use tracing_subscriber::{
    Registry,
    filter::Targets,
    fmt::{
        FmtContext, FormatEvent, FormatFields,
        format::{DefaultFields, Writer},
        time::{FormatTime, SystemTime},
    },
    prelude::*,
};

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
        let lines = if self.log_format == Format::Json { text.event_format(JsonLine).boxed() } else { text.boxed() };
        tracing_subscriber::registry().with(lines).with(Targets::new().with_targets(ours)).init();
    }

    pub(crate) fn last_words(self, fault: &Fault) {
        match self.log_format {
            Format::Text => eprintln!("error: {fault}"),
            Format::Json => tracing::error!("{fault}"),
        }
    }
}

struct JsonLine;

impl FormatEvent<Registry, DefaultFields> for JsonLine {
    fn format_event(
        &self,
        context: &FmtContext<'_, Registry, DefaultFields>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let (mut time, mut message, about) = (String::new(), String::new(), event.metadata());
        SystemTime.format_time(&mut Writer::new(&mut time))?;
        context.format_fields(Writer::new(&mut message), event)?;
        let (level, target) = (about.level().as_str(), about.target());
        writeln!(out, "{}", serde_json::json!({"time": time, "level": level, "target": target, "message": message}))
    }
}
