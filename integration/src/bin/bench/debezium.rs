//! Debezium's embedded engine, which turns changes into JSON and stores nothing.

use std::{fs, process::Command, time::Duration};

use integration::{Folder, Process, Server, debezium_jars, from_system, inserts, until_within};
use rustix::process::Signal;

use crate::measure::{STEP_LIMIT, timed};

const WARMING_ROWS: usize = 100_000;

/// It is connected and warm, and stands still except while it is timed.
pub struct Debezium {
    process: Process,
    changes: usize,
    folder: Folder,
}

impl Debezium {
    /// It reads all of `shop` on a MySQL server, but for the table `probe`.
    pub async fn start(source: &Server) -> Self {
        let (folder, port) = (Folder::create(), source.port());
        let settings = format!(
            "name=bench
             connector.class=io.debezium.connector.mysql.MySqlConnector
             topic.prefix=bench
             database.hostname=127.0.0.1
             database.port={port}
             database.user=root
             database.password=
             database.server.id=1
             database.ssl.mode=disabled
             database.connectionTimeZone=UTC
             database.include.list=shop
             table.exclude.list=shop.probe
             snapshot.mode=no_data
             include.schema.changes=false
             tombstones.on.delete=false
             converter.schemas.enable=false
             poll.interval.ms=1
             connect.keep.alive=false
             offset.storage=org.apache.kafka.connect.storage.MemoryOffsetBackingStore
             schema.history.internal=io.debezium.relational.history.MemorySchemaHistory"
        );
        fs::write(folder.join("settings"), settings).expect("write the settings");
        fs::write(folder.join("Debezium.java"), include_str!("Debezium.java")).expect("write the program");
        let tables =
            "CREATE TABLE shop.warming (n INT PRIMARY KEY AUTO_INCREMENT, c TEXT); CREATE TABLE shop.warm (n INT)";
        source.sql(&format!("SET GLOBAL net_write_timeout = {}; {tables}", STEP_LIMIT.as_secs())).await;
        let mut java = Command::new(from_system("java", "default-jdk-headless"));
        java.current_dir(folder.path()).arg("-cp").arg(debezium_jars().join("*")).args(["Debezium.java", "settings"]);
        let process = Process::spawn(&mut java, &folder.join("output"));
        let mut debezium = Self { process, changes: 0, folder };
        until_within(STEP_LIMIT, "Debezium streams", async || {
            source.sql("INSERT INTO shop.warming VALUES (NULL, '')").await;
            debezium.count().is_some()
        })
        .await;
        source.sql(&inserts("shop.warming", WARMING_ROWS, "NULL, SHA2(n, 512)")).await;
        debezium.catch_up(source).await;
        debezium
    }

    /// Lets it read what is not to be timed: DDL, and the rows that warm it.
    pub async fn catch_up(&mut self, source: &Server) {
        source.sql("INSERT INTO shop.warm VALUES (1)").await;
        self.time(1).await;
    }

    /// Lets it read this many more row changes.
    pub async fn time(&mut self, changes: usize) -> Duration {
        self.changes += changes;
        self.process.signal(Signal::CONT);
        let elapsed =
            timed(until_within(STEP_LIMIT, "Debezium has read all", async || self.count() >= Some(self.changes))).await;
        self.process.freeze();
        assert_eq!(self.count(), Some(self.changes), "Debezium gives each change once");
        elapsed
    }

    fn count(&mut self) -> Option<usize> {
        self.process.assert_running();
        let output = fs::read_to_string(self.folder.join("output")).expect("read Debezium's output");
        output.lines().rev().find_map(|line| line.strip_suffix(" changes")?.parse().ok())
    }
}
