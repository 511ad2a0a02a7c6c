//! Runs DDL on the target as the source ran it.

use cdc_change::{Charset, DdlSettings, TableName};
use cdc_config::{MysqlUrl, Renames};
use cdc_mysql::{Connection, quote, quote_table, quote_text};
use cdc_program::{Recovery, Result};

use super::marks::Marks;

/// The modes that change how a statement is read, and that have the same bits on every server: REAL_AS_FLOAT,
/// PIPES_AS_CONCAT, ANSI_QUOTES, IGNORE_SPACE, and NO_AUTO_VALUE_ON_ZERO to ERROR_FOR_DIVISION_BY_ZERO.
const PORTABLE_MODES: u64 = 0b1111 | 0xff << 19;
const UTF8MB4_GENERAL_CI: u16 = 45;

/// A connection apart for logged statements, whose settings stay on it. It holds the link's lock until it is closed.
pub struct DdlConnection(pub Connection);

impl DdlConnection {
    pub async fn open(url: &MysqlUrl, marks: &Marks) -> Result<Self> {
        let mut connection = super::connect(url).await?;
        marks.lock(&mut connection).await?;
        Ok(Self(connection))
    }

    pub async fn close(self) {
        // The server frees the lock whichever way the connection ends.
        let _ = self.0.driver.disconnect().await;
    }

    pub async fn ensure_database(&mut self, name: &str) -> Result<()> {
        ensure_database(&mut self.0, name).await
    }

    pub async fn make_transactional(&mut self, name: &TableName) -> Result<()> {
        make_transactional(&mut self.0, name).await
    }

    /// Runs a logged statement, with `database` as the default one if the target has it.
    pub async fn run_logged(&mut self, sql: &[u8], database: &str, settings: &DdlSettings) -> Result<()> {
        if !database.is_empty() && self.0.create_database_sql(database).await.is_ok_and(|create| create.is_some()) {
            self.0.execute(format!("USE {}", quote(database))).await?;
        }
        let assignments = self.assignments(settings).await?;
        self.0.execute(format!("SET {}", assignments.join(", "))).await?;
        run_then_reset(&mut self.0, sql).await
    }

    async fn assignments(&mut self, settings: &DdlSettings) -> Result<Vec<String>> {
        let server = self.0.server.clone();
        let is_alike = settings.mariadb == server.mariadb
            && (server.mariadb || (settings.server_version >= 80000) == (server.version >= 80000));
        let (seconds, micros) = (settings.time_us / 1_000_000, settings.time_us % 1_000_000);
        let mut assignments = vec![
            format!("sql_mode = {}", if is_alike { settings.sql_mode } else { settings.sql_mode & PORTABLE_MODES }),
            format!("timestamp = {seconds}.{micros:06}"),
            format!("lc_time_names = {}", settings.locale),
        ];
        if let Some(collations) = settings.collations {
            for (variable, id) in
                ["character_set_client", "collation_connection", "collation_server"].into_iter().zip(collations)
            {
                let known = format!("SELECT 1 FROM information_schema.collations WHERE id = {id}");
                // The servers share their first numbers. A collation that the target lacks gives way to its default.
                let is_known = is_alike || (id < 256 && self.0.first::<u8>(known).await?.is_some());
                let charset = Charset::from_collation_id(id).unwrap_or(Charset::Utf8mb4).name();
                assignments.push(match is_known && variable != "character_set_client" {
                    true => format!("{variable} = {id}"),
                    false => format!("{} = {charset}", variable.replace("collation", "character_set")),
                });
            }
        }
        if server.mariadb && server.version >= 100304 {
            // The source has let the statement pass.
            assignments.push("system_versioning_alter_history = KEEP".to_owned());
        }
        let (increment, offset) = settings.auto_increment.unwrap_or((1, 1));
        assignments.push(format!("auto_increment_increment = {increment}, auto_increment_offset = {offset}"));

        // These two can need a privilege, so they are set only if they differ.
        if let Some(explicit) = settings.explicit_defaults_for_timestamp
            && self.0.one::<bool>("SELECT @@explicit_defaults_for_timestamp").await? != explicit
        {
            assignments.push(format!("explicit_defaults_for_timestamp = {}", u8::from(explicit)));
        }
        if server.is_mysql_from(80011) {
            let wanted = settings.default_collation_for_utf8mb4.unwrap_or(UTF8MB4_GENERAL_CI);
            let current =
                "SELECT id FROM information_schema.collations WHERE collation_name = @@default_collation_for_utf8mb4";
            if self.0.one::<u16>(current).await? != wanted {
                assignments.push(format!("default_collation_for_utf8mb4 = {wanted}"));
            }
        }

        if let Some(zone) = &settings.time_zone {
            let own: String = self.0.one("SELECT @@system_time_zone").await?;
            let zone = match &settings.system_zone {
                Some((name, seconds)) if *name != own => {
                    format!(
                        "{}{:02}:{:02}",
                        if *seconds < 0 { '-' } else { '+' },
                        seconds.abs() / 3600,
                        seconds.abs() / 60 % 60
                    )
                }
                _ => zone.clone(),
            };
            assignments.push(format!("time_zone = {}", quote_text(&zone)));
        }
        Ok(assignments)
    }

    /// Changes if a statement on these tables has any effect that running it again would not repeat harmlessly.
    pub async fn fingerprint(&mut self, tables: &[TableName], swaps_rows: bool) -> Result<u32> {
        let mut creates = Vec::new();
        for table in tables {
            creates.push(self.0.create_table_sql(table).await?.map(|create| without_counter(&create)));
        }
        // Tables can trade rows with no change to any definition.
        let mut sums = Vec::new();
        if swaps_rows {
            for (table, _) in tables.iter().zip(&creates).filter(|(_, create)| create.is_some()) {
                sums.push(
                    self.0.one::<(String, Option<u64>)>(format!("CHECKSUM TABLE {}", quote_table(table))).await?.1,
                );
            }
        }
        Ok(crc32fast::hash(&serde_json::to_vec(&(creates, sums)).expect("it is plain data")))
    }
}

/// Frees the lock that [`Marks::lock`] took on a connection which stays open.
pub async fn unlock(connection: &mut Connection) -> Result<()> {
    connection.execute("DO RELEASE_ALL_LOCKS()").await.map(drop)
}

/// For a table that `rename` sends to a database which has no counterpart at the source.
pub async fn ensure_database(connection: &mut Connection, name: &str) -> Result<()> {
    if connection.create_database_sql(name).await?.is_none() {
        connection.execute(format!("CREATE DATABASE IF NOT EXISTS {}", quote(name))).await?;
    }
    Ok(())
}

/// Creates a database as SHOW CREATE printed it. One that exists as the source's counterpart gets its default
/// collation, which a logged CREATE TABLE relies on.
pub async fn provide_database(
    connection: &mut Connection,
    name: &str,
    create: &str,
    is_counterpart: bool,
) -> Result<()> {
    fn collation(create: &str) -> Option<&str> {
        let (_, rest) = create.split_once(" COLLATE ").or_else(|| create.split_once(" CHARACTER SET "))?;
        rest.split(' ').next()
    }
    match connection.create_database_sql(name).await? {
        None => run_printed(connection, create.as_bytes()).await,
        Some(there) if is_counterpart && collation(&there) != collation(create) => {
            run_printed(connection, create.replacen("CREATE", "ALTER", 1).as_bytes()).await.or_else(|fault| {
                // A target of another make may lack the collation, and then its user has chosen the nearest.
                tracing::warn!("database `{name}` keeps another default collation than the source's: {}", fault.error);
                if fault.recovery == Recovery::Retry { Err(fault) } else { Ok(()) }
            })
        }
        Some(_) => Ok(()),
    }
}

/// Runs a statement that SHOW CREATE printed, which strict mode may refuse though the source holds it.
pub async fn run_printed(connection: &mut Connection, sql: &[u8]) -> Result<()> {
    connection.execute("SET sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'").await?;
    run_then_reset(connection, sql).await
}

async fn run_then_reset(connection: &mut Connection, sql: &[u8]) -> Result<()> {
    // The source may hold a table that only this allows. Where it takes a privilege that otter lacks, such a table is
    // refused by name.
    let _ = connection.execute("SET innodb_strict_mode = OFF").await;
    let outcome = connection.execute(sql).await;
    let reset = connection.execute(Connection::settings()).await;
    outcome.and(reset).map(drop)
}

/// Exactly-once apply needs transactions, so a table that otter makes is InnoDB's whatever it is at the source.
pub async fn make_transactional(connection: &mut Connection, name: &TableName) -> Result<()> {
    let Some(create) = connection.create_table_sql(name).await? else { return Ok(()) };
    let table = connection.parse_table(name, &create)?;
    if !table.lacks_transactions() || table.sequence {
        return Ok(());
    }
    let mut alter = format!("ALTER TABLE {} ENGINE = InnoDB, ROW_FORMAT = DEFAULT", quote_table(name));
    // MyISAM counts within each group of a key's earlier columns. InnoDB cannot, and otter gives every value itself.
    let leads_a_key = |column: &&String| table.indexes.iter().any(|index| index.columns[0].as_ref() == Some(column));
    let counter = table.auto_increment_column().map(|column| &table.columns[column].name);
    if let Some(counter) = counter.filter(|column| !leads_a_key(column)) {
        let create = String::from_utf8_lossy(&create);
        let line = create.lines().map(str::trim_start).find_map(|line| line.strip_prefix(&quote(counter)));
        let definition = line.unwrap_or_default().trim_end_matches(',').replacen(" AUTO_INCREMENT", "", 1);
        alter += &format!(", MODIFY {}{definition}", quote(counter));
    }
    if table.system_versioned {
        // MariaDB changes no such table's engine.
        let versioning = |verb| format!("ALTER TABLE {} {verb} SYSTEM VERSIONING", quote_table(name));
        alter = [versioning("DROP"), alter, versioning("ADD")].join("; ");
    }
    run_printed(connection, alter.as_bytes()).await
}

/// A restart of the server can change the next AUTO_INCREMENT value.
fn without_counter(create: &[u8]) -> String {
    let create = String::from_utf8_lossy(create);
    let (before, after) = create.rsplit_once(" AUTO_INCREMENT=").unwrap_or((&create, ""));
    format!("{before}{}", after.trim_start_matches(|c: char| c.is_ascii_digit()))
}

/// A statement with the target's names in it.
pub fn rewrite(sql: &[u8], parsed: &cdc_ddl::Ddl, renames: &Renames) -> Vec<u8> {
    let new_name = |name: &TableName| match name.table.is_empty() {
        true => quote(&renames.database(&name.database)),
        false => quote_table(&renames.table(name)),
    };
    let mut sql = sql.to_vec();
    // MySQL logs this after the CREATE of a CREATE TABLE … SELECT, and takes it only from a replica.
    parsed.start_transaction.clone().into_iter().for_each(|range| sql[range].fill(b' '));
    if renames.is_empty() { sql } else { parsed.respell(&sql, new_name) }
}
