//! A program's command line, with examples in its help and completions for the shells.

use clap::{Arg, Command, Parser, value_parser};
use clap_complete::Shell;

const COMPLETIONS: &str = "completions";
const EXAMPLES_SHOWN_MAX: usize = 5;

/// Reads the arguments, or answers and exits if they are wrong or ask for help or completions.
///
/// `examples` has paragraphs of a comment and a command. Each subcommand's help shows the first ones that use it.
pub fn command_line<Cli: Parser>(examples: &str) -> Cli {
    let shell = Arg::new("shell").value_name("SHELL").required(true).value_parser(value_parser!(Shell));
    let completions =
        Command::new(COMPLETIONS).about("Print the script by which a shell completes commands").arg(shell);
    let command = Cli::command().subcommand(completions);
    let name = command.get_name().to_owned();
    let mut command = with_examples(command, &name, &Vec::from_iter(examples.trim().split("\n\n")));

    let matches = command.get_matches_mut();
    if let Some((COMPLETIONS, matches)) = matches.subcommand() {
        let mut script = Vec::new();
        clap_complete::generate(
            *matches.get_one::<Shell>("shell").expect("it is required"),
            &mut command,
            name,
            &mut script,
        );
        std::process::exit(crate::print(&script).inspect_err(|fault| eprintln!("error: {fault}")).is_err().into());
    }
    Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

fn with_examples(command: Command, words: &str, examples: &[&str]) -> Command {
    let uses_it = |example: &&str| {
        example.lines().filter_map(|line| line.strip_prefix(words)).any(|rest| rest.is_empty() || rest.starts_with(' '))
    };
    let examples = Vec::from_iter(examples.iter().copied().filter(uses_it));
    let shown = examples[..examples.len().min(EXAMPLES_SHOWN_MAX)].join("\n").replace('\n', "\n  ");
    command.after_help(format!("Examples:\n  {shown}")).mut_subcommands(|subcommand| {
        let words = format!("{words} {}", subcommand.get_name());
        with_examples(subcommand, &words, &examples)
    })
}
