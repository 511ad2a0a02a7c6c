//! The server that a sync writes to, and what its tables are like.

pub mod brief;
pub mod ddl;
pub mod marks;
mod outlines;
mod table;
mod writable;

use std::collections::{BTreeMap, BTreeSet};

use cdc_change::TableName;
use cdc_config::MysqlUrl;
use cdc_ddl::{ForeignKey, Table};
use cdc_mysql::Connection;
use cdc_program::{Fault, Result};
pub use outlines::Outlines;
pub use table::{CLASH_GUARD, Mapping, Reference, TargetColumn, TargetTable, blank};
pub use writable::{Screening, check_no_trigger, check_writable, may_see_triggers, unaware_triggers};

/// Otter reorders rows within a transaction, so foreign keys are checked only where a cascade must run. The source
/// has checked them all. The timeouts free the locks of an otter that is frozen, and end a wait between two of its own
/// connections, which the server cannot see as a deadlock. Only a note tells of trailing spaces that are cut.
const SETTINGS: &str = "SET @otter_apply = 1, foreign_key_checks = 0, innodb_lock_wait_timeout = 3, lock_wait_timeout = 60, \
                        wait_timeout = 300, sql_notes = 1 /*!50709 , range_optimizer_max_mem_size = 0 */";

pub async fn connect(url: &MysqlUrl) -> Result<Connection> {
    let mut connection = Connection::open(url).await?;
    connection.execute(SETTINGS).await?;
    // It takes no gap locks.
    if !connection.server.logs_statements {
        connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED").await?;
    }
    Ok(connection)
}

/// The first of a server's URLs that takes writes.
pub async fn connect_to_primary(urls: &[MysqlUrl]) -> Result<Connection> {
    let mut faults = Vec::new();
    for url in urls {
        let open = async {
            let mut connection = connect(url).await?;
            // With one URL there is no choice, and a privileged account may write despite `read_only`.
            if urls.len() > 1 && connection.is_read_only().await? {
                return Err(Fault::retry(
                    format!("{url} is read-only"),
                    "make one of the servers in that `url` list the primary",
                ));
            }
            Ok(connection)
        };
        match open.await {
            Ok(connection) => return Ok(connection),
            Err(fault) => faults.push(fault),
        }
    }
    Err(Fault::of_candidates(faults))
}

/// The name, the child and the parent of each foreign key that meets a condition on `key_column_usage`.
pub async fn foreign_keys(connection: &mut Connection, condition: &str) -> Result<Vec<(String, TableName, TableName)>> {
    let sql = format!(
        "SELECT DISTINCT constraint_name, table_schema, table_name, referenced_table_schema, referenced_table_name \
         FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL AND {condition}"
    );
    let rows = connection.rows::<(String, String, String, String, String)>(sql).await?;
    Ok(rows.into_iter().map(|(key, a, b, c, d)| (key, TableName::new(a, b), TableName::new(c, d))).collect())
}

/// The foreign keys on the target that change a child's rows, by child.
#[derive(Default)]
pub struct Cascades(BTreeMap<TableName, Vec<ForeignKey>>);

pub fn cascading_keys(table: &Table) -> impl Iterator<Item = &ForeignKey> {
    table.foreign_keys.iter().filter(|key| key.acts_on_delete || key.acts_on_update)
}

impl Cascades {
    pub async fn load(connection: &mut Connection) -> Result<Self> {
        let children: BTreeSet<_> =
            foreign_keys(connection, "TRUE").await?.into_iter().map(|(_, child, _)| child).collect();
        let mut cascades = Self::default();
        cascades.refresh(connection, children.into_iter().collect()).await?;
        Ok(cascades)
    }

    /// Reads these tables again, and their children, which follow a parent's renaming. Returns the parents that
    /// they had or have.
    pub async fn refresh(&mut self, connection: &mut Connection, mut names: Vec<TableName>) -> Result<Vec<TableName>> {
        let children = self.0.iter().filter(|(_, keys)| keys.iter().any(|key| names.contains(&key.parent)));
        names.extend(children.map(|(child, _)| child.clone()).collect::<Vec<_>>());
        let mut parents = Vec::new();
        for name in names {
            let keys: Vec<_> = connection.table(&name).await?.iter().flat_map(cascading_keys).cloned().collect();
            parents.extend(self.0.remove(&name).iter().flatten().chain(&keys).map(|key| key.parent.clone()));
            self.0.extend((!keys.is_empty()).then_some((name, keys)));
        }
        Ok(parents)
    }

    pub fn of(&self, child: &TableName) -> impl Iterator<Item = &ForeignKey> {
        self.0.get(child).into_iter().flatten()
    }

    pub fn descendants_of(&self, root: &TableName) -> BTreeSet<TableName> {
        let (mut found, mut unvisited) = (BTreeSet::new(), vec![root]);
        while let Some(parent) = unvisited.pop() {
            let children = self.0.iter().filter(|(_, keys)| keys.iter().any(|key| key.parent == *parent));
            unvisited.extend(children.map(|(child, _)| child).filter(|&child| found.insert(child.clone())));
        }
        found
    }

    pub fn to_children_of<'a>(&'a self, parent: &'a TableName) -> impl Iterator<Item = &'a ForeignKey> {
        self.0.values().flatten().filter(move |key| key.parent == *parent)
    }
}
