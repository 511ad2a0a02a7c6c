//! Each script in `cases/` leaves the target equal to the source. `CDC_CASES=WORD` picks those whose names have it.
//!
//! `-- needs: mysql8`, `mysql9` or `mariadb` limits a script to those servers.
//! `-- may-refuse: WORD` lets the sync stop instead, with a message that has the word.

use std::{env, fs, path::Path, time::Duration};

use integration::{Flavor, Program, Server, Suite, config, difference};

use crate::{flavors, named_flavors};

const CASE_PATIENCE: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Binlog,
    FirstCopy,
}

pub struct Case {
    pub name: String,
    /// Not always UTF-8.
    pub script: Vec<u8>,
}

impl Case {
    pub fn all() -> Vec<Self> {
        let read = |path: &Path| Self {
            name: path.file_stem().unwrap().to_str().unwrap().to_owned(),
            script: fs::read(path).unwrap(),
        };
        let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("cases")).unwrap();
        let mut cases: Vec<_> = entries.map(|entry| read(&entry.unwrap().path())).collect();
        cases.retain(|case| case.name.contains(&env::var("CDC_CASES").unwrap_or_default()));
        cases.sort_by(|a, b| a.name.cmp(&b.name));
        assert!(!cases.is_empty(), "no case matches");
        cases
    }

    pub fn note(&self, key: &str) -> Option<String> {
        let prefix = format!("-- {key}: ");
        String::from_utf8_lossy(&self.script).lines().find_map(|line| Some(line.strip_prefix(&prefix)?.to_owned()))
    }

    pub fn runs_on(&self, flavor: Flavor) -> bool {
        match self.note("needs").as_deref() {
            None => true,
            Some("mysql8") => flavor.is_mysql_8_or_later(),
            Some("mysql9") => flavor == Flavor::Mysql96,
            Some("mariadb") => flavor.is_mariadb(),
            Some(other) => panic!("{} needs `{other}`, which is unknown", self.name),
        }
    }

    /// Has a database, a sync and a broker of its own, so that its failure spoils no other case.
    async fn check(&self, route: Route, source: &Server, target: &Server) -> Result<(), String> {
        let database = self.name.replace('-', "_");
        let mut suite = Suite::new(&config::one_way(&database, &source.url(), &target.url(), &database));
        suite.patience = CASE_PATIENCE;
        if route == Route::Binlog {
            suite.start_all().await;
            suite.wait(&database).await;
        }
        source.sql(&format!("CREATE DATABASE {database} CHARSET utf8mb4")).await;
        source.script(&database, &self.script).await;
        if route == Route::FirstCopy {
            suite.start_all().await;
        }

        let failure = match suite.try_wait(&database).await {
            Ok(()) => difference(source, target, &database).await,
            Err(_) if self.is_excused(&suite, &database) => None,
            Err(reason) => Some(reason),
        };
        failure.map_or(Ok(()), |failure| Err(format!("{failure}\n{}", suite.log_tails())))
    }

    fn is_excused(&self, suite: &Suite, database: &str) -> bool {
        // The database is named after the case, and so may hold the word by itself.
        let said = Program::ALL.map(|program| suite.log(program)).concat().to_lowercase().replace(database, "");
        self.note("may-refuse").is_some_and(|word| said.contains("fix:") && said.contains(&word))
    }
}

async fn assert_cases_hold(route: Route, flavors: impl Iterator<Item = Flavor>) {
    let mut failed = Vec::new();
    for flavor in flavors {
        let source_options = [flavor.gtid_options(), &["--max-allowed-packet=64M"]].concat();
        let target = Server::start(flavor, &["--max-allowed-packet=64M", "--default-time-zone=+08:00"]);
        let (source, target) = tokio::join!(Server::start(flavor, &source_options), target);
        for case in Case::all().iter().filter(|case| case.runs_on(flavor)) {
            if let Err(failure) = case.check(route, &source, &target).await {
                eprintln!("==== {} on {flavor}: {failure}", case.name);
                failed.push(format!("{} on {flavor}", case.name));
            }
        }
    }
    assert!(failed.is_empty(), "these cases fail: {}", failed.join(", "));
}

#[tokio::test]
async fn every_case_arrives_through_the_binlog() {
    assert_cases_hold(Route::Binlog, flavors()).await;
}

#[tokio::test]
async fn every_case_arrives_through_the_first_copy() {
    assert_cases_hold(Route::FirstCopy, named_flavors()).await;
}
