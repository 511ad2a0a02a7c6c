//! A server and a catalog that are given the same statements.

use std::collections::BTreeSet;

use cdc_change::{Charset, TableName};
use cdc_ddl::{Catalog, Session, Statement, Table, parse};
use integration::{Server, quote};
use mysql_async::{Conn, prelude::Queryable};

use crate::facts;

const MODE_BITS: [(&str, u32); 6] = [
    ("REAL_AS_FLOAT", 0),
    ("ANSI_QUOTES", 2),
    ("ORACLE", 9),
    ("MSSQL", 10),
    ("MAXDB", 12),
    ("NO_BACKSLASH_ESCAPES", 20),
];

pub struct Pair {
    pub catalog: Catalog,
    writer: Conn,
    /// Keeps its settings, whatever the writer's become.
    reader: Conn,
    session: Session<'static>,
}

impl Pair {
    pub async fn new(server: &Server) -> Self {
        let mut reader = server.connect().await;
        reader.query_drop("SET sql_mode=''").await.unwrap();
        let (version, charset): (String, String) =
            reader.query_first("SELECT @@version, @@character_set_server").await.unwrap().unwrap();
        let numbers = version.split(['.', '-']).take(3).map(|number| number.parse::<u32>().unwrap());
        let session = Session {
            database: "d",
            sql_mode: 0,
            charset: Charset::Utf8mb4,
            server_charset: Charset::from_name(&charset).unwrap(),
            mariadb: server.flavor().is_mariadb(),
            server_version: numbers.fold(0, |version, number| version * 100 + number),
            lower_case_names: false,
            explicit_defaults_for_timestamp: true,
        };
        Self { catalog: Catalog::default(), writer: server.connect().await, reader, session }
    }

    pub fn session(&self) -> Session<'static> {
        self.session
    }

    /// Leaves the empty databases `d` and `e`.
    pub async fn reset(&mut self) {
        self.set_names(Charset::Utf8mb4).await;
        self.catalog = Catalog::default();
        let drops = "SET foreign_key_checks=0; DROP DATABASE IF EXISTS d; DROP DATABASE IF EXISTS e";
        self.writer.query_drop(drops).await.unwrap();
        for sql in [
            "SET sql_mode='STRICT_ALL_TABLES', explicit_defaults_for_timestamp=1, foreign_key_checks=1",
            "CREATE DATABASE d",
            "CREATE DATABASE e CHARSET latin2",
        ] {
            self.must_run(sql.as_bytes()).await.unwrap();
        }
        self.writer.query_drop("USE d").await.unwrap();
    }

    pub async fn set_names(&mut self, charset: Charset) {
        self.writer.query_drop(format!("SET NAMES {}", charset.name())).await.unwrap();
        self.session.charset = charset;
    }

    pub async fn must_run(&mut self, sql: &[u8]) -> Result<(), String> {
        self.run(sql).await?.map_err(|error| format!("{}\nwas refused: {error}", String::from_utf8_lossy(sql)))
    }

    /// The outer error is a difference between the two, and the inner one is the server's refusal.
    pub async fn run(&mut self, sql: &[u8]) -> Result<mysql_async::Result<()>, String> {
        match self.writer.query_drop(sql).await {
            Err(refusal @ mysql_async::Error::Server(_)) => return Ok(Err(refusal)),
            outcome => outcome.unwrap_or_else(|error| panic!("{}: {error}", String::from_utf8_lossy(sql))),
        }
        if sql.starts_with(b"SET ") && !sql.starts_with(b"SET STATEMENT") {
            self.read_settings().await;
            return Ok(Ok(()));
        }
        let before = self.catalog.clone();
        match self.follow(sql, &before).await {
            Ok(()) => Ok(Ok(())),
            Err(difference) => Err(format!("{}\n{difference}", String::from_utf8_lossy(sql))),
        }
    }

    pub async fn show_create(&mut self, table: &str) -> String {
        let row: (String, String) =
            self.reader.query_first(format!("SHOW CREATE TABLE {table}")).await.unwrap().unwrap();
        row.1
    }

    async fn read_settings(&mut self) {
        let (modes, explicit): (String, bool) =
            self.writer.query_first("SELECT @@sql_mode, @@explicit_defaults_for_timestamp").await.unwrap().unwrap();
        let bits = MODE_BITS.iter().filter(|(name, _)| modes.split(',').any(|mode| mode == *name));
        self.session.sql_mode = bits.map(|(_, bit)| 1 << bit).sum();
        self.session.explicit_defaults_for_timestamp = explicit;
    }

    async fn follow(&mut self, sql: &[u8], before: &Catalog) -> Result<(), String> {
        let applied = match parse(sql, &self.session) {
            Statement::Ddl(ddl) => self.catalog.apply(&ddl),
            Statement::Other => Default::default(),
            other => return Err(format!("was read as {other:?}")),
        };
        let names: BTreeSet<_> = before.tables.keys().chain(self.catalog.tables.keys()).cloned().collect();
        let unreported = |name: &&TableName| {
            before.tables.get(name) != self.catalog.tables.get(name) && !applied.tables.contains(name)
        };
        if let Some(name) = names.iter().find(unreported) {
            return Err(format!("changed {name} without saying so"));
        }
        let on_server = facts::table_names(&mut self.reader).await;
        if !applied.lost.is_empty() || !on_server.iter().eq(self.catalog.tables.keys()) {
            let was = applied.lost.iter().filter_map(|(name, _)| before.tables.get(name)).map(facts::of_table);
            return Err(format!(
                "lost {:?}\nthe server has {on_server:?}\nbefore: {:#?}",
                applied.lost,
                Vec::from_iter(was)
            ));
        }
        for name in &on_server {
            let was = || before.tables.get(name).map(facts::of_table).unwrap_or_default().join("\n  ");
            self.compare(name).await.map_err(|difference| format!("{name}: {difference}\nbefore:\n  {}", was()))?;
        }
        Ok(())
    }

    async fn compare(&mut self, name: &TableName) -> Result<(), String> {
        let expected = facts::on_server(&mut self.reader, name).await;
        let printed = self.show_create(&format!("{}.{}", quote(&name.database), quote(&name.table))).await;
        let session = Session { database: &name.database, sql_mode: 0, charset: Charset::Utf8mb4, ..self.session };
        let read =
            Table::from_create(printed.as_bytes(), &session).map_err(|reason| format!("{reason} in {printed}"))?;
        let followed = &self.catalog.tables[name];
        same("followed", &facts::of_table(followed), &expected)?;
        same("read from SHOW CREATE TABLE", &facts::of_table(&read), &expected)?;
        same("followed", &facts::only_printed(followed, session.mariadb), &facts::only_printed(&read, session.mariadb))
    }
}

fn same(how: &str, ours: &[String], servers: &[String]) -> Result<(), String> {
    if ours == servers {
        return Ok(());
    }
    let only = |a: &[String], b: &[String]| Vec::from_iter(a.iter().filter(|fact| !b.contains(fact)).cloned());
    Err(format!("{how}: {:#?}\non the server: {:#?}", only(ours, servers), only(servers, ours)))
}
