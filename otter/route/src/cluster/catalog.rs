//! The tables and functions of the cluster, as whichever shard answers has them.
//!
//! DDL may come through another router or none, so what is known has an age, and is compared again when it is too old.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use cdc_change::{ColumnKind, TableName};
use cdc_ddl::Index;
use cdc_mysql::{Connection, quote_table, quote_text};
use cdc_program::{Fault, Result};
use cdc_shard::{Layout, ShardKey, Spread};
use mysql_async::Row;

use super::{View, now_us};

pub const TABLE_AGE_MAX: Duration = Duration::from_secs(1);

pub struct Catalog {
    layout: Layout,
    tables: Mutex<HashMap<String, Arc<Table>>>,
    /// With the time at which they were read.
    defaults: Mutex<(u64, Arc<Defaults>)>,
}

#[derive(Default)]
pub struct Defaults {
    pub sql_mode: String,
    /// In lower case: the stored functions that may use a sharded table, and so would see one shard's rows.
    pub blind_functions: Vec<String>,
}

/// What does not change while the servers run.
pub struct Facts {
    pub server: cdc_mysql::Server,
    pub version: String,
    /// Each number's character set and collation. 0 has the server's own.
    pub collations: HashMap<u16, (String, String)>,
}

pub struct Table {
    pub name: String,
    pub columns: Vec<TableColumn>,
    pub indexes: Vec<Index>,
    pub has_transactions: bool,
    /// `None` for a table that is everywhere.
    pub rule: Option<ShardKey>,
    /// The columns that tell a row's shard: its key, then any id that embeds that.
    pub locators: Vec<usize>,
    clear_shards: Mutex<Vec<(u64, u32)>>,
    definition: Vec<u8>,
    checked_us: AtomicU64,
}

pub struct TableColumn {
    pub name: String,
    pub lower_name: String,
    pub kind: ColumnKind,
    pub declared: String,
    pub collation: String,
    pub default: Option<String>,
    pub is_visible: bool,
    pub is_automatic: bool,
    pub is_generated: bool,
}

/// Which values of a column equal a given one.
#[derive(Clone, Copy, PartialEq)]
pub enum Matching {
    /// Only those that share its shard.
    Exact,
    /// Also those with more spaces at the end.
    Padded,
    /// Also those in another case or the like, which may be on any shard.
    Loose,
}

impl Table {
    pub fn is_younger(&self, age: Duration, now_us: u64) -> bool {
        now_us < self.checked_us.load(Relaxed) + age.as_micros() as u64
    }

    /// By a map's version and an index: the shards whose next AUTO_INCREMENT numbers no other was found to have.
    pub fn clear_shards(&self) -> MutexGuard<'_, Vec<(u64, u32)>> {
        self.clear_shards.lock().expect("no holder panics")
    }

    pub fn column(&self, lower_name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.lower_name == lower_name)
    }

    pub fn matching(&self, column: usize) -> Matching {
        let TableColumn { kind, collation, .. } = &self.columns[column];
        match kind {
            _ if self.rule.as_ref().is_some_and(|rule| rule.by_collation) => Matching::Exact,
            ColumnKind::Text { .. } if !collation.ends_with("_bin") => Matching::Loose,
            ColumnKind::Text { .. } if !collation.contains("nopad") && !collation.contains("0900") => Matching::Padded,
            _ => Matching::Exact,
        }
    }

    /// Each index's columns, as far as it has whole ones.
    pub fn index_columns(&self, index: &Index) -> Vec<usize> {
        let columns = index.columns.iter().filter(|_| !index.has_prefix);
        columns.map_while(|name| self.column(&name.as_ref()?.to_lowercase())).collect()
    }

    pub fn is_unique(&self, column: usize) -> bool {
        self.indexes
            .iter()
            .any(|index| index.unique && index.columns.len() == 1 && self.index_columns(index) == [column])
    }
}

async fn ask_any<T>(view: &View, question: impl AsyncFn(&mut Connection, &str) -> Result<T>) -> Result<T> {
    let mut faults = Vec::new();
    for seat in view.by_health().map(|index| &view.seats[index]) {
        match seat.ask(async |connection| question(connection, &seat.database).await).await {
            Ok(answer) => return Ok(answer),
            Err(fault) => faults.push(fault),
        }
    }
    Err(faults.swap_remove(0))
}

impl Facts {
    pub async fn read(view: &View) -> Result<Self> {
        let sql = "SELECT id, character_set_name, collation_name FROM information_schema.collations WHERE id IS NOT NULL \
                   UNION ALL SELECT 0, @@global.character_set_server, @@global.collation_server";
        let read = async |connection: &mut Connection, _: &str| {
            let rows = connection.rows::<(u16, String, String)>(sql).await?.into_iter();
            let collations = rows.map(|(id, charset, collation)| (id, (charset, collation))).collect();
            Ok(Self {
                server: connection.server.clone(),
                version: connection.one("SELECT @@version").await?,
                collations,
            })
        };
        ask_any(view, read).await
    }
}

impl Catalog {
    pub fn new(cluster: &cdc_config::Cluster) -> Self {
        Self { layout: cluster.layout.clone(), tables: Mutex::default(), defaults: Mutex::default() }
    }

    /// After DDL.
    pub fn forget(&self) {
        self.tables.lock().expect("no holder panics").drain().for_each(|(_, table)| table.checked_us.store(0, Relaxed));
        self.defaults.lock().expect("no holder panics").0 = 0;
    }

    /// `None` if it is no table of the cluster's.
    pub async fn table(&self, view: &View, name: &str, age_max: Duration) -> Result<Option<Arc<Table>>> {
        let Some(spread) = self.layout.spread(name) else { return Ok(None) };
        let (known, began_us) = (self.tables.lock().expect("no holder panics").get(name).cloned(), now_us());
        if known.as_ref().is_some_and(|table| table.is_younger(age_max, began_us)) {
            return Ok(known);
        }
        let read = async |connection: &mut Connection, database: &str| {
            let name = TableName::new(database, name);
            let Some(mut definition) = connection.create_table_sql(&name).await? else { return Ok(None) };
            let table = connection.parse_table(&name, &definition)?;
            // The options hold the next AUTO_INCREMENT number.
            definition.truncate(definition.windows(2).rposition(|pair| pair == b"\n)").unwrap_or(definition.len()));
            if let Some(known) = known.as_ref().filter(|known| known.definition == definition) {
                return Ok(Some(known.clone()));
            }
            let shown = connection.rows(format!("SHOW FULL COLUMNS FROM {}", quote_table(&name))).await?;
            describe(name.table, table, shown, spread, definition).map(|table| Some(Arc::new(table)))
        };
        let table = ask_any(view, read).await?;
        let mut tables = self.tables.lock().expect("no holder panics");
        tables.remove(name);
        tables.extend(table.clone().map(|table| (name.to_owned(), table)));
        Ok(table.inspect(|table| table.checked_us.store(began_us, Relaxed)))
    }

    pub async fn defaults(&self, view: &View) -> Result<Arc<Defaults>> {
        let ((read_us, known), began_us) = (self.defaults.lock().expect("no holder panics").clone(), now_us());
        if began_us < read_us + TABLE_AGE_MAX.as_micros() as u64 {
            return Ok(known);
        }
        let read = async |connection: &mut Connection, database: &str| {
            let sql = format!(
                "SELECT LOWER(routine_name), routine_definition, routine_type = 'FUNCTION' \
                 FROM information_schema.routines WHERE routine_schema = {}",
                quote_text(database)
            );
            let routines: Vec<(String, Option<Vec<u8>>, bool)> = connection.rows(sql).await?;
            let may_use_table = |body: &Vec<u8>| {
                let body = String::from_utf8_lossy(body);
                let mut words = body.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '$');
                let is_routine = |word: &str| routines.iter().any(|(name, ..)| name.eq_ignore_ascii_case(word));
                words.any(|word| self.layout.spread(word).is_some() || is_routine(word))
            };
            let blind = routines
                .iter()
                .filter(|(_, body, is_function)| *is_function && body.as_ref().is_none_or(may_use_table));
            let blind_functions = blind.map(|(name, ..)| name.clone()).collect();
            Ok(Arc::new(Defaults { sql_mode: connection.one("SELECT @@global.sql_mode").await?, blind_functions }))
        };
        let defaults = ask_any(view, read).await?;
        *self.defaults.lock().expect("no holder panics") = (began_us, defaults.clone());
        Ok(defaults)
    }
}

fn describe(
    name: String,
    table: cdc_ddl::Table,
    shown: Vec<Row>,
    spread: &Spread,
    definition: Vec<u8>,
) -> Result<Table> {
    let column = |column: &cdc_change::Column| {
        let field = |row: &Row, name: &str| row.get_opt::<String, _>(name).and_then(Result::ok);
        let row = shown.iter().find(|row| field(row, "Field").as_ref() == Some(&column.name));
        let field = |name| row.and_then(|row| field(row, name));
        let extra = field("Extra").unwrap_or_default().to_lowercase();
        TableColumn {
            name: column.name.clone(),
            lower_name: column.name.to_lowercase(),
            kind: column.kind.clone(),
            declared: column.declared.clone(),
            collation: field("Collation").unwrap_or_default(),
            default: field("Default"),
            is_visible: !extra.contains("invisible"),
            is_automatic: extra.contains("auto_increment"),
            is_generated: column.generated,
        }
    };
    let rule = if let Spread::ByKey(key) = spread { Some(key.clone()) } else { None };
    let locator = |column: &String| {
        let position = table.column(column).filter(|position| ShardKey::suits(&table.columns[*position].kind));
        let error = format!("`{name}` has no column `{column}` that is an integer, a string or a date");
        position.ok_or_else(|| Fault::reconfigure(error, "correct `tables` of the cluster"))
    };
    let names = rule.iter().flat_map(|rule| [&rule.column].into_iter().chain(&rule.id_column));
    let locators = names.map(locator).collect::<Result<_>>()?;
    let (columns, has_transactions) = (table.columns.iter().map(column).collect(), !table.lacks_transactions());
    let (clear_shards, checked_us) = Default::default();
    Ok(Table {
        name,
        columns,
        indexes: table.indexes,
        has_transactions,
        rule,
        locators,
        clear_shards,
        definition,
        checked_us,
    })
}
