//! The files that `erosa init` writes. Each password gets its own, so that the configuration can be shown and shared.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use cdc_change::Patterns;
use cdc_config::{MysqlUrl, Start};
use cdc_program::{Fault, Result};

pub const SOURCE: &str = "main";
pub const SYNC: &str = "copy";
const TARGET: &str = "target";

pub struct Draft {
    pub source: MysqlUrl,
    pub target: Option<MysqlUrl>,
    pub tables: Patterns,
    pub start: Start,
    pub broker: String,
    pub data_dir: PathBuf,
}

struct NewFile {
    path: PathBuf,
    text: String,
    mode: u32,
}

impl Draft {
    /// Writes all of the files or none, and returns their paths.
    pub fn save(&self, path: &Path) -> Result<Vec<PathBuf>> {
        let mut created = Vec::new();
        for file in self.files(path) {
            let opened = File::options().write(true).create_new(true).mode(file.mode).open(&file.path);
            created.extend(opened.is_ok().then(|| file.path.clone()));
            if let Err(error) = opened.and_then(|mut opened| opened.write_all(file.text.as_bytes())) {
                created.iter().for_each(|path| drop(fs::remove_file(path)));
                return Err(unwritable(&file.path, &error));
            }
        }
        Ok(created)
    }

    fn files(&self, path: &Path) -> Vec<NewFile> {
        let mut passwords = Vec::new();
        let mut server = |name: &str, url: &MysqlUrl| {
            let mut section = format!("\n[servers.{name}]\nurl = {}\n", quoted(&url.without_password()));
            if let Some(password) = url.password.as_ref().filter(|password| !password.expose().is_empty()) {
                let file = path.with_extension(format!("{name}.password"));
                section +=
                    &format!("password_file = {}\n", quoted(&file.file_name().unwrap_or_default().to_string_lossy()));
                passwords.push(NewFile { path: file, text: format!("{}\n", password.expose()), mode: 0o600 });
            }
            section
        };
        let tables = Vec::from_iter(self.tables.0.iter().map(|pattern| quoted(&pattern.to_string()))).join(", ");
        let mut text = format!(
            "# Read by erosa, eromanga and otter. docs/configuration.md lists every key.\n\n\
             [broker]\nurl = {}\ndata_dir = {}\n{}capture = [{tables}]\n",
            quoted(&self.broker),
            quoted(&self.data_dir.to_string_lossy()),
            server(SOURCE, &self.source),
        );
        if self.start != Start::Now {
            text += &format!("start = {}\n", quoted(&self.start.to_string()));
        }
        if let Some(target) = &self.target {
            text += &server(TARGET, target);
            text += &format!("\n[syncs.{SYNC}]\nfrom = \"{SOURCE}\"\nto = \"{TARGET}\"\ntables = [{tables}]\n");
        }
        [NewFile { path: path.to_owned(), text, mode: 0o666 }].into_iter().chain(passwords).collect()
    }
}

/// A TOML string in which nothing reads the environment.
fn quoted(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}

fn unwritable(path: &Path, error: &io::Error) -> Fault {
    let path = path.display();
    match error.kind() {
        ErrorKind::AlreadyExists => {
            Fault::reconfigure(format!("{path} exists"), "move it away, or name a new configuration with -c")
        }
        _ => Fault::reconfigure(format!("cannot write {path}: {error}"), "name a file in a folder of yours with -c"),
    }
}
