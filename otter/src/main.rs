use std::process::ExitCode;

use cdc_config::ConfigOption;
use clap::{Parser, Subcommand};
use otter::{check::CheckCommand, commands::SyncCommand, migrate::MigrateCommand, route::RouteCommand};

/// Applies change events to MySQL servers, exactly once.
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
    #[command(flatten)]
    Sync(SyncCommand),
    /// Compare a sync's tables under live writes, and name the rows that differ
    Check(CheckCommand),
    /// Change or move a table while clients use it; needs no broker or configuration
    #[command(subcommand)]
    Migrate(MigrateCommand),
    /// Serve a cluster as one MySQL database
    Route(RouteCommand),
}

fn main() -> ExitCode {
    let cli: Cli = cdc_program::command_line(include_str!("examples.txt"));
    cdc_program::main(cli.logs, async {
        match cli.command {
            Command::Sync(command) => command.run(&cli.config.load()?).await,
            Command::Check(command) => command.run(&cli.config.load()?).await,
            Command::Migrate(command) => command.run().await,
            Command::Route(command) => command.run(&cli.config.load()?).await,
        }
    })
}
