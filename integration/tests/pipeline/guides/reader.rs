//! Follows a page of the manual as its reader would, in a folder of its own. docs/development.md has the conventions.

use std::{
    collections::VecDeque,
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use integration::{Folder, Output, PATIENCE, Port, Process, Program, Server, from_system, run, until};
use wildmatch::WildMatch;

pub const PASSWORD: &str = r#"p@ss:w/#?%41 '"\${x}"#;
const BROKER: &str = "127.0.0.1:7400";

struct Block {
    heading: String,
    language: String,
    text: String,
}

pub struct Reader {
    // Declared first, so that they die before their folder is removed.
    daemons: Vec<Process>,
    blocks: VecDeque<Block>,
    /// What the page says, and what the lab has in its place.
    replacements: Vec<(String, String)>,
    ports: Vec<Port>,
    pub programs: PathBuf,
    pub folder: Folder,
}

impl Reader {
    pub fn of(page: &str) -> Self {
        let (mut blocks, mut heading) = (VecDeque::new(), "");
        for [prose, code] in Vec::from_iter(page.split("```")).as_chunks().0 {
            heading = prose.lines().rev().find_map(|line| line.strip_prefix("## ")).unwrap_or(heading);
            let (language, text) = code.split_once('\n').unwrap();
            blocks.push_back(Block { heading: heading.into(), language: language.into(), text: text.into() });
        }
        let programs = Path::new(Program::Erosa.command(&[]).get_program()).parent().unwrap().to_owned();
        let folder = Folder::create();
        let mut reader = Self { daemons: vec![], blocks, replacements: vec![], ports: vec![], programs, folder };
        reader.port(BROKER);
        for tool in ["curl", "jq", "openssl"] {
            from_system(tool, tool);
        }
        reader
    }

    pub fn replace(&mut self, written: &str, actual: impl ToString) {
        self.replacements.push((written.to_owned(), actual.to_string()));
    }

    /// Stands a free port in for an address at which the page has a program listen.
    pub fn port(&mut self, address: &str) -> u16 {
        let port = Port::reserve();
        self.replace(address, port.address());
        self.ports.push_mut(port).number()
    }

    /// Stands a server in for a host, and gives it the account `cdc`.
    pub async fn server(&mut self, host: &str, server: &Server) {
        let password = PASSWORD.replace('\\', r"\\").replace('\'', "''");
        let account =
            format!("CREATE USER cdc@localhost IDENTIFIED BY '{password}'; GRANT ALL ON *.* TO cdc@localhost");
        server.sql(&format!("SET sql_log_bin = 0; {account}")).await;
        self.replace(&format!("{host}:3306"), server.address());
        self.replace(&format!("-h {host}"), format!("-h 127.0.0.1 -P {}", server.port()));

        let (client, wrapper) = (server.flavor().program("mysql"), self.folder.join("mysql"));
        fs::write(&wrapper, format!("#!/bin/sh\nexec '{}' --no-defaults \"$@\"\n", client.display())).unwrap();
        fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Follows the next section, which must have this heading.
    pub async fn follow(&mut self, heading: &str) {
        assert_eq!(self.blocks.front().map(|block| block.heading.as_str()), Some(heading));
        while let Some(block) = self.blocks.pop_front_if(|block| block.heading == heading) {
            match block.language.as_str() {
                "toml" => self.add_to_files(&block.text),
                "sh" => self.type_in(&block.text).await,
                "console" => self.look(&block.text).await,
                other => panic!("nobody can follow a block of `{other}`"),
            }
        }
    }

    /// Adds to the files that the first line names, or else to `cdc.toml`.
    pub fn add_to_files(&self, text: &str) {
        let mut names = Vec::from_iter(text.lines().next().unwrap().split(' ').filter(|word| word.ends_with(".toml")));
        names.extend(names.is_empty().then_some("cdc.toml"));
        for path in names.iter().map(|name| self.folder.join(name)) {
            fs::write(&path, fs::read_to_string(&path).unwrap_or_default() + text).unwrap();
        }
    }

    /// Runs commands, each of which must succeed. One that ends in `&` must go on running.
    pub async fn type_in(&mut self, text: &str) {
        let lines = Vec::from_iter(text.lines());
        for lines in lines.chunk_by(|a, b| !a.ends_with('&') && !b.ends_with('&')) {
            match lines[0].strip_suffix('&') {
                Some(daemon) => {
                    let log = self.folder.join(format!("{}.log", self.daemons.len()));
                    self.daemons.push(Process::spawn(&mut self.shell(&format!("exec {daemon}")), &log));
                }
                None => {
                    let output = self.output_of(&lines.join("\n")).await;
                    assert_eq!(output.code, Some(0), "{lines:#?}\n{}{}", output.stdout, output.stderr);
                }
            }
        }
    }

    async fn look(&mut self, text: &str) {
        for session in format!("\n{}", text.trim_end()).split("\n$ ").skip(1) {
            let (command, shown) = session.split_once('\n').unwrap();
            let (pattern, mut last) = (WildMatch::new(&format!("{}*", shown.replace('…', "*"))), String::new());
            until(&format!("`{command}` prints\n{shown}"), async || {
                let Output { stdout, stderr, .. } = self.output_of(command).await;
                if last != stdout {
                    eprintln!("$ {command}\n{stdout}{stderr}");
                    last = stdout;
                }
                pattern.matches(&last)
            })
            .await;
        }
    }

    async fn output_of(&mut self, script: &str) -> Output {
        let output = run(self.shell(script), b"", PATIENCE).await;
        self.daemons.iter_mut().for_each(Process::assert_running);
        output
    }

    fn shell(&self, script: &str) -> Command {
        // Each time, as the command before may have written one.
        for path in self.files("toml") {
            let text = fs::read_to_string(&path).unwrap();
            assert!(text.contains("[broker]\n"), "{path:?} would use the default port, which is not the lab's");
            if self.localized(&text) != text {
                fs::write(&path, self.localized(&text)).unwrap();
            }
        }
        let path =
            format!("{}:{}:{}", self.programs.display(), self.folder.path().display(), env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", &self.localized(script)]).current_dir(self.folder.path());
        bash.env("PATH", path).env("HOME", self.folder.path()).env("no_proxy", "127.0.0.1");
        bash.env("MYSQL_PWD", PASSWORD).env("CDC_TOKEN", "hush");
        bash
    }

    fn localized(&self, text: &str) -> String {
        let text = self.replacements.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to));
        assert!(!text.contains(".example"), "the lab has nothing in the place of a host in\n{text}");
        text
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let all = fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap().path());
        all.filter(|path| path.extension().is_some_and(|its| its == extension)).collect()
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if thread::panicking() {
            for log in self.files("log") {
                eprintln!("---- {} ----\n{}", log.display(), fs::read_to_string(&log).unwrap_or_default());
            }
        } else if let Some(block) = self.blocks.front() {
            panic!("nobody has followed the section `{}`", block.heading);
        }
    }
}
