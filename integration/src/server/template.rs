//! An initialised data folder per server build, kept in the cache because copying is much quicker than initialising.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Flavor, Folder, install, process::succeed};

/// The options that initialising and running share. `--no-defaults` must come first.
pub fn base_options(flavor: Flavor, folder: &Folder) -> Vec<String> {
    let redo_log = if flavor.is_mysql_8_or_later() { "redo-log-capacity=32M" } else { "log-file-size=16M" };
    let mut options = vec![
        "--no-defaults".to_owned(),
        format!("--datadir={}", folder.join("data").display()),
        // A starting server deletes the temporary tables that it finds, whoever made them.
        format!("--tmpdir={}", folder.path().display()),
        "--innodb-buffer-pool-size=64M".to_owned(),
        format!("--innodb-{redo_log}"),
    ];
    if rustix::process::geteuid().is_root() {
        options.push("--user=root".to_owned());
    }
    options
}

pub fn copy_to(flavor: Flavor, data: &Path) {
    copy_tree(&template(flavor), data);
}

fn template(flavor: Flavor) -> PathBuf {
    let version_line = install::version_line(&flavor.program("mysqld"));
    let version = version_line.split_whitespace().skip_while(|word| *word != "Ver").nth(1);
    let name = format!("data-{}", version.expect("mysqld names its version"));
    let template = install::cache_folder().join(&name);
    let _lock = install::lock_cache_entry(&name);
    if !template.exists() {
        let unfinished = install::cache_folder().join(format!("{name}.unfinished"));
        let _ = fs::remove_dir_all(&unfinished);
        copy_tree(&initialise(flavor).join("data"), &unfinished);
        fs::rename(&unfinished, &template).expect("put the template in place");
    }
    template
}

fn initialise(flavor: Flavor) -> Folder {
    let folder = Folder::create();
    let base = base_options(flavor, &folder);
    if flavor.is_mariadb() {
        let options = ["--auth-root-authentication-method=normal", "--skip-test-db", "--force"];
        succeed(Command::new(flavor.program("mysql_install_db")).args(base).args(options));
    } else {
        succeed(Command::new(flavor.program("mysqld")).args(base).arg("--initialize-insecure"));
        // Without this file each copy draws its own server UUID.
        fs::remove_file(folder.join("data/auto.cnf")).expect("remove auto.cnf");
    }
    folder
}

/// Most of a new server's files is zeros.
fn copy_tree(from: &Path, to: &Path) {
    succeed(Command::new("cp").args(["-R", "--sparse=always"]).arg(from).arg(to));
}
