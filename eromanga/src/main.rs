use std::process::ExitCode;

use cdc_config::ConfigOption;
use cdc_link::TailQuery;
use clap::{Parser, Subcommand};

/// The broker: keeps change events durably and serves them to subscribers.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    config: ConfigOption,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve,
    /// Print a topic's events as JSON lines
    Tail {
        /// The name of a server that has `capture`
        topic: String,
        /// `latest`, `earliest`, an offset, or a time such as 2027-01-02T08:00:00Z
        #[arg(long, default_value = "latest")]
        from: String,
        /// native, debezium, canal or maxwell
        #[arg(long)]
        format: Option<String>,
        /// Only these tables, such as 'shop.order*,shop.item'
        #[arg(long)]
        tables: Vec<String>,
        /// Exit after this many row events
        #[arg(long, value_name = "N")]
        count: Option<u64>,
    },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    cdc_program::main(cdc_program::until_signal(async {
        let config = cli.config.load()?;
        match cli.command {
            Command::Serve => eromanga::serve(&config).await,
            Command::Tail { topic, from, format, tables, count } => {
                let tables = (!tables.is_empty()).then(|| tables.join(","));
                eromanga::tail(&config, &topic, TailQuery { from: Some(from), tables, format, count, cursors: true })
                    .await
            }
        }
    }))
}
