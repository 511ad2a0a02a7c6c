//! The server that a sync writes to, and what its tables are like.

pub mod brief;
pub mod ddl;
pub mod marks;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use cdc_change::{Pattern, TableName};
use cdc_config::MysqlUrl;
use cdc_ddl::{ForeignKey, Table};
use cdc_mysql::{Connection, quote, quote_table, quote_text};
use cdc_program::{Fault, Result};
pub use table::{CLASH_GUARD, Mapping, TargetColumn, TargetTable, blank};

use crate::apply::{Expect, Statement};

/// Otter reorders rows within a transaction, so foreign keys are checked only where a cascade must run. The source
/// has checked them all. The timeouts free the locks of an otter that is frozen, and end a wait between two of its own
/// connections, which the server cannot see as a deadlock.
const SETTINGS: &str = "SET @otter_apply = 1, foreign_key_checks = 0, innodb_lock_wait_timeout = 3, lock_wait_timeout = 60, \
                        wait_timeout = 300 /*!50709 , range_optimizer_max_mem_size = 0 */";

pub async fn connect(url: &MysqlUrl) -> Result<Connection> {
    let mut connection = Connection::open(url).await?;
    connection.execute(SETTINGS).await?;
    // It takes no gap locks. A server that logs statements cannot run InnoDB writes at that level.
    if connection.one("SELECT @@binlog_format <> 'STATEMENT' OR NOT @@log_bin").await? {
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
pub struct Cascades(BTreeMap<TableName, Vec<ForeignKey>>);

pub fn cascading_keys(table: &Table) -> impl Iterator<Item = &ForeignKey> {
    table.foreign_keys.iter().filter(|key| key.acts_on_delete || key.acts_on_update)
}

impl Cascades {
    pub async fn load(connection: &mut Connection) -> Result<Self> {
        let children: BTreeSet<_> =
            foreign_keys(connection, "TRUE").await?.into_iter().map(|(_, child, _)| child).collect();
        let mut cascades = Self(BTreeMap::new());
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

    pub fn to_children_of<'a>(&'a self, parent: &'a TableName) -> impl Iterator<Item = &'a ForeignKey> {
        self.0.values().flatten().filter(move |key| key.parent == *parent)
    }
}

/// Without the privilege a server lists no triggers, and gives no error.
pub async fn may_see_triggers(connection: &mut Connection, name: &TableName) -> Result<bool> {
    let covers = |grant: &String| {
        let (privileges, rest) = grant.split_once(" ON ")?;
        let object = rest.rsplit_once(" TO ")?.0;
        let pattern = object.replace(['`', '\\'], "").replace('%', "*").parse::<Pattern>();
        let is_covered =
            object == "*.*" || object == quote_table(name) || pattern.is_ok_and(|pattern| pattern.covers(name));
        Some(is_covered && (privileges.contains("TRIGGER") || privileges.contains("ALL PRIVILEGES")))
    };
    let grants: Vec<Vec<u8>> = connection.rows("SHOW GRANTS").await?;
    Ok(grants.iter().any(|grant| covers(&String::from_utf8_lossy(grant).into_owned()) == Some(true)))
}

/// The end of a query for a table's triggers that do not test `@otter_apply`.
pub fn unaware_triggers(name: &TableName) -> String {
    format!(
        "FROM information_schema.triggers WHERE event_object_schema = {} AND event_object_table = {} \
         AND LOWER(action_statement) NOT LIKE '%@otter\\_apply%'",
        quote_text(&name.database),
        quote_text(&name.table)
    )
}

/// No event announces a trigger. After a write to the table, none can be created until the transaction ends.
pub fn check_no_trigger(name: &TableName) -> Statement {
    Statement {
        expect: Expect::NoTrigger,
        ..format!("SELECT 1 INTO @otter_found {} LIMIT 1", unaware_triggers(name)).into()
    }
}

/// Refuses a table on which a change would not have exactly the source's effect.
pub async fn check_writable(connection: &mut Connection, name: &TableName, table: &Table) -> Result<()> {
    if table.lacks_transactions() && !table.sequence {
        let error =
            format!("{name} on {} is a {} table, in which a crash would double rows", connection.url, table.engine);
        return Err(Fault::stop(error, format!("run `ALTER TABLE {name} ENGINE = InnoDB` there")));
    }
    if !may_see_triggers(connection, name).await? {
        let fix = format!("GRANT TRIGGER ON {}.* TO {}", quote(&name.database), connection.url.user);
        return Err(Fault::stop(
            format!("{} may not see whether {name} has triggers that would change rows", connection.url),
            fix,
        ));
    }
    let sql = format!("SELECT trigger_name {}", unaware_triggers(name));
    let Some(trigger) = connection.first::<String>(sql).await? else { return Ok(()) };
    Err(Fault::stop(
        format!(
            "trigger `{trigger}` on {name} at {} would fire for rows that the source's triggers have already handled",
            connection.url
        ),
        "drop it there, or wrap its body in `IF @otter_apply IS NULL THEN … END IF`",
    ))
}
