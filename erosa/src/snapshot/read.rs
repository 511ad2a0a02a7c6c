//! The reads of a snapshot, on a connection of their own.

use std::{collections::BTreeSet, sync::Arc};

use cdc_change::{Patterns, TableName};
use cdc_config::MysqlUrl;
use cdc_ddl::Table;
use cdc_mysql::{Connection, ErrorCode, list_tables, quote_table};
use cdc_program::Result;
use mysql_async::prelude::Queryable;

use super::select::{Chunk, Selection};
use crate::{
    binlog::Position,
    schema::{Captured, Scope},
    source::{Seen, Source},
};

pub enum Read {
    Listing {
        tables: Patterns,
        scope: Scope,
        known: BTreeSet<TableName>,
    },
    Definition(TableName),
    Chunk {
        captured: Arc<Captured>,
        table: Box<Table>,
        filter: String,
        after: Option<Vec<u8>>,
        rows: u32,
    },
    /// Opens a read view of these tables, each with its filter, to be read whole while the stream waits.
    View(Vec<(Captured, Table, String)>),
}

pub struct Viewed {
    pub captured: Captured,
    pub create: Vec<u8>,
    filter: String,
}

pub enum Found {
    Listing {
        databases: Vec<(String, String)>,
        tables: Vec<TableName>,
        definitions: Vec<(TableName, Table)>,
    },
    /// `None` if the table is gone.
    Definition(TableName, Option<(Vec<u8>, Box<Table>)>),
    Chunk(Arc<Captured>, Chunk),
    View(Vec<Viewed>),
    /// The server's table is not the one that the read was meant for.
    Redefined(TableName),
    /// The lock for pinning was not to be had.
    Busy,
}

pub struct Outcome {
    pub found: Result<Found>,
    /// The end of the window.
    pub high: Position,
}

impl Read {
    /// `None` for all of them.
    pub fn tables(&self) -> Option<Vec<TableName>> {
        match self {
            Self::Listing { .. } => None,
            Self::Definition(name) => Some(vec![name.clone()]),
            Self::Chunk { captured, .. } => Some(vec![captured.schema.name.clone()]),
            Self::View(tables) => Some(tables.iter().map(|(captured, ..)| captured.schema.name.clone()).collect()),
        }
    }

    pub fn can_be_pinned(&self) -> bool {
        matches!(self, Self::Chunk { .. } | Self::View(_))
    }

    /// Other engines have no read views, so their tables stay locked while they are read, as any SELECT has it.
    pub fn must_be_pinned(&self) -> bool {
        matches!(self, Self::View(tables) if tables.iter().any(|(_, table, _)| table.sequence || !matches!(table.engine.as_str(), "innodb" | "")))
    }
}

pub struct Reader {
    url: MysqlUrl,
    source: Option<Source>,
}

impl Reader {
    pub fn new(url: MysqlUrl) -> Self {
        Self { url, source: None }
    }

    pub fn disconnect(&mut self) {
        self.source = None;
    }

    /// `pinned` lists the tables that can cascade to those of the read.
    pub async fn run(&mut self, read: Read, seen: &Seen, pinned: Option<Vec<TableName>>) -> Result<Outcome> {
        if self.source.is_none() {
            let source = self.source.insert(Source::open(&self.url).await?);
            source.connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
        }
        let source = self.source.as_mut().expect("it was just opened");
        let Some(ancestors) = pinned else {
            source.wait_until_visible(seen).await?;
            if matches!(read, Read::View(_)) {
                source.connection.execute(OPEN_VIEW).await?;
            }
            let found = perform(&mut source.connection, read, false).await;
            return Ok(Outcome { found, high: source.end().await? });
        };
        let Some(high) = pin(source, &read, ancestors, seen).await? else {
            return Ok(Outcome { found: Ok(Found::Busy), high: Position::default() });
        };
        let is_chunk = matches!(read, Read::Chunk { .. });
        let found = perform(&mut source.connection, read, true).await;
        if is_chunk {
            source.connection.execute(CLOSE_VIEW).await?;
        }
        Ok(Outcome { found, high })
    }

    pub async fn read_whole<'a>(&'a mut self, table: &'a Viewed) -> Result<Selection<'a>> {
        let connection = &mut self.source.as_mut().expect("a view is open").connection;
        Selection::begin(connection, &table.captured.schema, format!(" WHERE {}", table.filter).as_bytes()).await
    }

    pub async fn close_view(&mut self) -> Result<()> {
        let Some(source) = &mut self.source else { return Ok(()) };
        source.connection.execute(CLOSE_VIEW).await.map(drop)
    }
}

const OPEN_VIEW: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT";
const CLOSE_VIEW: &str = "UNLOCK TABLES; COMMIT";

/// Makes the connection see the tables exactly as they are at the position that it returns.
async fn pin(source: &mut Source, read: &Read, ancestors: Vec<TableName>, seen: &Seen) -> Result<Option<Position>> {
    let tables: BTreeSet<_> = read.tables().into_iter().flatten().chain(ancestors).collect();
    if read.must_be_pinned() {
        return if lock(&mut source.connection, &tables).await? { source.end().await.map(Some) } else { Ok(None) };
    }
    if source.is_mariadb() {
        source.wait_until_visible(seen).await?;
        source.connection.execute(OPEN_VIEW).await?;
        return source.committed_position().await.map(Some);
    }
    let mut locker = Connection::open(source.url()).await?;
    if !lock(&mut locker, &tables).await? {
        return Ok(None);
    }
    let position = source.end().await?;
    source.connection.execute(OPEN_VIEW).await?;
    locker.execute("UNLOCK TABLES").await?;
    Ok(Some(position))
}

/// Writers queue behind a lock that waits, so it waits only a second.
async fn lock(connection: &mut Connection, tables: &BTreeSet<TableName>) -> Result<bool> {
    let locks: Vec<_> = tables.iter().map(|table| format!("{} READ", quote_table(table))).collect();
    connection.execute("SET lock_wait_timeout = 1").await?;
    let locked = connection.driver.query_drop(format!("LOCK TABLES {}", locks.join(", "))).await;
    connection.execute("SET lock_wait_timeout = DEFAULT").await?;
    match locked {
        Ok(()) => Ok(true),
        Err(error)
            if matches!(ErrorCode::of(&error), Some(ErrorCode::LOCK_WAIT_TIMEOUT | ErrorCode::UNKNOWN_TABLE)) =>
        {
            Ok(false)
        }
        Err(error) => Err(connection.fault(&error).about("a snapshot needs LOCK TABLES for a moment")),
    }
}

async fn perform(connection: &mut Connection, read: Read, is_pinned: bool) -> Result<Found> {
    match read {
        Read::Listing { tables, scope, known } => {
            let mut databases = Vec::new();
            for name in connection.rows::<String>("SHOW DATABASES").await? {
                if tables.covers_database(&name) && scope.covers_database(&name) {
                    databases.extend(connection.create_database_sql(&name).await?.map(|create| (name, create)));
                }
            }
            let tables = list_tables(connection, |name| tables.covers(name) && scope.covers(name)).await?;
            let mut definitions = Vec::new();
            for name in tables.iter().filter(|name| !known.contains(name)) {
                definitions.extend(connection.table(name).await?.map(|table| (name.clone(), table)));
            }
            Ok(Found::Listing { databases, tables, definitions })
        }
        Read::Definition(name) => {
            let create = connection.create_table_sql(&name).await?;
            let defined =
                create.map(|create| connection.parse_table(&name, &create).map(|table| (create, table.into())));
            Ok(Found::Definition(name, defined.transpose()?))
        }
        Read::Chunk { captured, table, filter, after, rows } => {
            let name = &captured.schema.name;
            if is_pinned && hold_definition(connection, name, &table).await?.is_none() {
                return Ok(Found::Redefined(name.clone()));
            }
            let descending = table.key_index().map(|index| index.descending()).unwrap_or_default();
            let chunk =
                Selection::chunk(connection, &captured.schema, &filter, &descending, after.as_deref(), rows).await?;
            Ok(Found::Chunk(captured, chunk))
        }
        Read::View(tables) => {
            let mut viewed = Vec::new();
            for (captured, table, filter) in tables {
                let Some(create) = hold_definition(connection, &captured.schema.name, &table).await? else {
                    return Ok(Found::Redefined(captured.schema.name));
                };
                viewed.push(Viewed { captured, create, filter });
            }
            Ok(Found::View(viewed))
        }
    }
}

/// Keeps DDL off a table until the view closes, and returns its CREATE statement if its columns are as expected.
async fn hold_definition(connection: &mut Connection, name: &TableName, expected: &Table) -> Result<Option<Vec<u8>>> {
    let Some(_) = connection.create_table_sql(name).await? else { return Ok(None) };
    connection.execute(format!("SELECT 1 FROM {} LIMIT 0", quote_table(name))).await?;
    let create = connection.create_table_sql(name).await?.unwrap_or_default();
    Ok(same_columns(&connection.parse_table(name, &create)?, expected).then_some(create))
}

/// Labels are left out, as SHOW CREATE TABLE cannot spell all of them.
pub fn same_columns(a: &Table, b: &Table) -> bool {
    use cdc_change::ColumnKind::{Enum, Set};
    let same = |(a, b): (&cdc_change::Column, &cdc_change::Column)| match (&a.kind, &b.kind) {
        _ if a.name != b.name => false,
        (Enum { labels: a }, Enum { labels: b }) | (Set { labels: a }, Set { labels: b }) => a.len() == b.len(),
        (a, b) => a == b,
    };
    a.columns.len() == b.columns.len() && a.columns.iter().zip(&b.columns).all(same)
}
