use std::process::ExitCode;

use cdc_config::ConfigOption;
use clap::{Parser, Subcommand};
use eromanga::commands;

/// The broker: keeps change events durably and serves them to subscribers.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    config: ConfigOption,
    #[command(flatten)]
    logs: cdc_program::LogOption,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the broker
    Serve {
        /// Listen here, whatever the configuration says
        #[arg(long, value_name = "HOST:PORT")]
        listen: Option<String>,
    },
    /// List the topics, with the size and any error of each
    Topics {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Print the columns and the key of each table in a topic, as JSON lines
    Schema {
        /// The name of a server that has `capture`, or of a cluster
        topic: String,
        /// Only these tables, such as 'shop.order*,shop.item'
        #[arg(long)]
        tables: Vec<String>,
    },
    /// Create, list and steer subscriptions
    #[command(visible_alias = "subscriptions")]
    Subscription(commands::SubscriptionCommand),
    /// Show and steer the sinks of the configuration
    #[command(visible_alias = "sinks")]
    Sink(commands::SinkCommand),
    /// Print a topic's events as JSON lines
    Tail(commands::Tail),
}

fn main() -> ExitCode {
    let cli: Cli = cdc_program::command_line(include_str!("examples.txt"));
    let work = async {
        let mut config = cli.config.load()?;
        let joined = |tables: Vec<String>| (!tables.is_empty()).then(|| tables.join(","));
        match cli.command {
            Command::Serve { listen } => {
                config.broker.listen = listen.or(config.broker.listen);
                eromanga::serve(config).await
            }
            Command::Topics { json } => commands::topics(&config, json).await,
            Command::Schema { topic, tables } => commands::schema(&config, &topic, joined(tables)).await,
            Command::Subscription(command) => command.run(&config).await,
            Command::Sink(command) => command.run(&config).await,
            Command::Tail(tail) => tail.run(&config).await,
        }
    };
    cdc_program::main(cli.logs, cdc_program::until_signal(work))
}
