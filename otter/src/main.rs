use std::process::ExitCode;

use cdc_config::ConfigOption;
use clap::{Parser, Subcommand};
use otter::commands::SyncCommand;

/// Applies change events to MySQL servers, exactly once.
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
    #[command(flatten)]
    Sync(SyncCommand),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    cdc_program::main(async {
        match cli.command {
            Command::Sync(command) => command.run(&cli.config.load()?).await,
        }
    })
}
