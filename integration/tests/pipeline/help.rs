//! Every command's help has examples that it accepts, and shells can complete it.

use std::{collections::BTreeSet, path::Path, process::Command};

use integration::{Folder, Output, PATIENCE, Program, run};

/// Runs where there is no configuration.
async fn bash(program: Program, script: &str) -> Output {
    let (folder, mut bash) = (Folder::create(), Command::new("/bin/bash"));
    bash.args(["-c", script]).current_dir(folder.path());
    bash.env("PATH", Path::new(program.command(&[]).get_program()).parent().unwrap());
    run(bash, b"", PATIENCE).await
}

#[tokio::test]
async fn every_command_has_examples_and_each_is_understood() {
    for program in Program::ALL {
        let (mut commands, mut examples) = (vec![String::new()], BTreeSet::new());
        while let Some(words) = commands.pop() {
            let help = program.run(&Vec::from_iter(words.split_whitespace().chain(["--help"]))).await.success();
            let section =
                |title: &str| help.split_once(title).map_or("", |(_, rest)| rest.split("\n\n").next().unwrap());
            let subcommands = section("\nCommands:\n").lines().filter_map(|line| line.split_whitespace().next());
            commands.extend(subcommands.filter(|name| *name != "help").map(|name| format!("{words} {name}")));
            let shown = Vec::from_iter(section("\nExamples:").split("\n  #").skip(1));
            assert!(!shown.is_empty(), "{} {words} has no example", program.name());
            examples.extend(shown.iter().map(|example| example.split_once('\n').unwrap().1.trim().to_owned()));
        }
        for example in examples {
            // With no such scheme, no file and no configuration, a command ends right after it has read its arguments.
            let Output { code, stderr, .. } = bash(program, &example.replace("mysql://", "none://")).await;
            let is_understood = ["cannot read", "not a server's URL"].iter().any(|words| stderr.contains(words));
            assert!(is_understood || code == Some(0), "{example}\n{stderr}");
        }
    }
}

#[tokio::test]
async fn bash_completes_subcommands_and_options() {
    let cases = [
        (Program::Erosa, "ini", "init"),
        (Program::Eromanga, "subscription create --sn", "--snapshot"),
        (Program::Otter, "migrate run --dr", "--dry-run"),
    ];
    for (program, typed, completed) in cases {
        let name = program.name();
        let script = format!(
            "source <({name} completions bash); COMP_WORDS=({name} {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _{name} {name} ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        assert_eq!(bash(program, &script).await.success().trim(), completed);
    }
}
