//! Talking to a server.

use std::fmt;

use mysql_async::{
    Conn, Opts, OptsBuilder, Row, Value,
    prelude::{FromValue, Queryable},
};

use crate::{Flavor, PATIENCE, Server, run};

const PACKET_BYTES_MAX: usize = 1 << 30;

/// A place in one server's binlog. Prints as `FILE:OFFSET`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub file: String,
    pub offset: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.file, self.offset)
    }
}

/// A TCP connection that speaks utf8mb4.
pub async fn connect(url: &str) -> mysql_async::Result<Conn> {
    let options = OptsBuilder::from_opts(Opts::from_url(url)?)
        .prefer_socket(false)
        .max_allowed_packet(Some(PACKET_BYTES_MAX))
        .init(vec!["SET NAMES utf8mb4"]);
    Conn::new(options).await
}

pub fn quote(identifier: &str) -> String {
    format!("`{}`", identifier.replace('`', "``"))
}

impl Server {
    pub async fn connect(&self) -> Conn {
        connect(&self.url()).await.unwrap_or_else(|error| panic!("cannot connect to {}: {error}", self.flavor()))
    }

    /// Runs statements, separated by `;`, on one new connection. Returns the last one's rows as text, NULL as `NULL`.
    pub async fn sql(&self, statements: &str) -> Vec<Vec<String>> {
        let text = |value| match value {
            Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            other => other.as_sql(true),
        };
        self.last_rows(statements).await.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect()
    }

    /// The first column of the first row.
    pub async fn value<T: FromValue>(&self, query: &str) -> T {
        let rows = self.last_rows(query).await;
        rows.first().and_then(|row| row.get(0)).unwrap_or_else(|| panic!("no row from {query}"))
    }

    /// Pipes a script through the server's own command-line client, comments included, and returns what that prints.
    pub async fn script(&self, database: &str, script: impl AsRef<[u8]>) -> String {
        let mut client = self.client("mysql");
        client.args(["--comments", "--default-character-set=utf8mb4", database]);
        run(client, script.as_ref(), PATIENCE).await.success()
    }

    /// Where the binlog ends.
    pub async fn position(&self) -> Position {
        let renamed = matches!(self.flavor(), Flavor::Mysql84 | Flavor::Mysql96);
        let status = self.sql(if renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }).await.remove(0);
        Position { file: status[0].clone(), offset: status[1].parse().expect("a binlog offset") }
    }

    /// Runs `work` into a binlog file of its own, and returns that file's name within [`Self::data_folder`].
    pub async fn binlog_of(&self, work: impl Future<Output = impl Sized>) -> String {
        self.sql("FLUSH BINARY LOGS").await;
        let file = self.position().await.file;
        work.await;
        assert_eq!(self.position().await.file, file, "the work fits one binlog file");
        self.sql("FLUSH BINARY LOGS").await;
        file
    }

    async fn last_rows(&self, statements: &str) -> Vec<Row> {
        let mut connection = self.connect().await;
        let rows = last_result(&mut connection, statements).await;
        let _ = connection.disconnect().await;
        rows.unwrap_or_else(|error| panic!("{} answers {error}\nto: {statements:.2000}", self.flavor()))
    }
}

async fn last_result(connection: &mut Conn, statements: &str) -> mysql_async::Result<Vec<Row>> {
    let mut results = connection.query_iter(statements).await?;
    let mut rows = results.collect().await?;
    while !results.is_empty() {
        rows = results.collect().await?;
    }
    // A failed statement's error waits behind the last result.
    results.drop_result().await?;
    Ok(rows)
}
