//! The user's table: what it is like, and what about it stands in the way.

use cdc_change::TableName;
use cdc_ddl::Statement;
use cdc_mysql::{Connection, quote, quote_table, quote_text};
use cdc_program::{Fault, Result};

use super::spec::{Mode, Spec};
use crate::{
    target::{marks::NoteLane, may_see_triggers},
    verify::Definition,
};

pub async fn read(connection: &mut Connection, name: &TableName) -> Result<Definition> {
    let missing = Fault::reconfigure(format!("{} has no table {name}", connection.url), "correct --table");
    Definition::read(connection, name).await?.ok_or(missing)
}

/// A table's definition without its next AUTO_INCREMENT value, and that value. It works under LOCK TABLES.
pub async fn printed(connection: &mut Connection, name: &TableName) -> Result<(String, u64)> {
    let (_, create): (Vec<u8>, Vec<u8>) = connection.one(format!("SHOW CREATE TABLE {}", quote_table(name))).await?;
    let create = String::from_utf8_lossy(&create);
    let (columns, options) = create.split_at(create.find("\n)").unwrap_or_default());
    let Some((before, after)) = options.split_once(" AUTO_INCREMENT=").filter(|(before, _)| !before.contains('\''))
    else {
        return Ok((create.into_owned(), 1));
    };
    let (digits, rest) = after.split_at(after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len()));
    Ok((format!("{columns}{before}{rest}"), digits.parse().unwrap_or(1)))
}

#[derive(Default)]
pub struct Size {
    pub rows: u64,
    pub data_bytes: u64,
    pub index_bytes: u64,
}

/// As the server estimates it.
pub async fn size(connection: &mut Connection, name: &TableName) -> Result<Size> {
    if connection.server.is_mysql_from(80003) {
        connection.execute("SET information_schema_stats_expiry = 0").await?;
    }
    let sql = format!(
        "SELECT IFNULL(table_rows, 0), IFNULL(data_length, 0), IFNULL(index_length, 0) FROM information_schema.tables \
         WHERE table_schema = {} AND table_name = {}",
        quote_text(&name.database),
        quote_text(&name.table)
    );
    let (rows, data_bytes, index_bytes) = connection.first(sql).await?.unwrap_or_default();
    Ok(Size { rows, data_bytes, index_bytes })
}

/// For each of the table's columns, its name after the ALTER, or `None` if that drops it.
pub fn heirs(connection: &Connection, old: &Definition, spec: &Spec) -> Result<Vec<Option<String>>> {
    let Some(alter) = &spec.alter else {
        return Ok(old.table.columns.iter().map(|column| Some(column.name.clone())).collect());
    };
    let sql = format!("ALTER TABLE {} {alter}", quote_table(&old.name));
    let unreadable = |why: &str| {
        Fault::reconfigure(
            format!("--alter cannot be read: {why}"),
            "give what would follow ALTER TABLE and the table's name",
        )
    };
    let ddl = match cdc_ddl::parse(sql.as_bytes(), &connection.server.session(&old.name.database)) {
        Statement::Ddl(ddl) => ddl,
        Statement::Unreadable(why) => return Err(unreadable(&why)),
        _ => return Err(unreadable("it is no ALTER TABLE")),
    };
    if ddl.effect.tables().len() > 1 || ddl.discards_rows || ddl.swaps_tablespace {
        let error = "--alter renames the table or moves rows in or out of it, and a migration keeps every row";
        return Err(Fault::reconfigure(error, "run that clause as a plain ALTER TABLE, which copies nothing"));
    }
    ddl.heirs(&old.table).map_err(|why| unreadable(&why))
}

/// The tables whose foreign keys point at this one. They would follow it through a rename.
pub async fn refuse_children(connection: &mut Connection, name: &TableName) -> Result<()> {
    let (database, table) = (quote_text(&name.database), quote_text(&name.table));
    // InnoDB's own list has the tables that the account may not see too.
    let in_innodb = match connection.server.is_mysql_from(80003) {
        true => format!(
            "SELECT id, for_name FROM information_schema.innodb_foreign WHERE ref_name = CONCAT({database}, '/', {table})"
        ),
        false => {
            // There a name is spelt as its file's, with `@` and a code for each unusual character.
            let spell =
                |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "@%").replace('_', "\\_");
            let pattern = quote_text(&format!("{}/{}", spell(&name.database), spell(&name.table)));
            format!("SELECT id, for_name FROM information_schema.innodb_sys_foreign WHERE ref_name LIKE {pattern}")
        }
    };
    let visible = format!(
        "SELECT constraint_name, CONCAT(table_schema, '.', table_name) FROM information_schema.key_column_usage \
         WHERE referenced_table_schema = {database} AND referenced_table_name = {table}"
    );
    let grants = connection.grants().await?;
    let has_global = |privilege: &str| {
        let global = |grant: &String| Some(grant.split_once(" ON *.* ")?.0.to_owned());
        grants.iter().filter_map(global).any(|list| list.contains(privilege) || list.contains("ALL PRIVILEGES"))
    };
    let sql = match (has_global("REFERENCES"), has_global("PROCESS")) {
        (true, _) => visible,
        (_, true) => in_innodb,
        _ => {
            let error = format!(
                "{} may not see whether a table in another database has a foreign key to {name}",
                connection.url
            );
            return Err(Fault::reconfigure(error, format!("GRANT PROCESS ON *.* TO {}", connection.url.user)));
        }
    };
    let Some((key, child)) = connection.first::<(String, String)>(sql).await? else { return Ok(()) };
    Err(Fault::stop(
        format!("foreign key {} of {child} points at {name}, and would stay with the old table", quote(&key)),
        "drop that key, migrate, and add it again with `foreign_key_checks = 0`",
    ))
}

/// A sync copies a table again after the switch, and the other sites' writes to it would lose meanwhile.
pub async fn refuse_site(connection: &mut Connection, name: &TableName) -> Result<()> {
    let (database, named) =
        (TableName::OTTER_DATABASE, quote_text(&serde_json::to_string(name).expect("it is plain data")));
    if !connection.has_table(&TableName::new(database, "marks")).await?
        || !connection.has_table(&TableName::new(database, "state")).await?
    {
        return Ok(());
    }
    let sql = format!(
        "SELECT link FROM {database}.marks JOIN {database}.state USING (link) WHERE lane = {} \
         AND (INSTR(name, {named}) OR INSTR(value, {named})) LIMIT 1",
        NoteLane::Heartbeat as u8
    );
    let Some(link) = connection.first::<String>(sql).await? else { return Ok(()) };
    let error =
        format!("{name} is written at several sites, as `{link}` shows, and their writes would lose during the switch");
    Err(Fault::stop(error, "run a plain ALTER TABLE at the first site"))
}

pub async fn refuse_read_only(connection: &mut Connection) -> Result<()> {
    match connection.is_read_only().await? {
        true => Err(Fault::reconfigure(
            format!("{} is read-only", connection.url),
            "name the primary; its replicas follow it",
        )),
        false => Ok(()),
    }
}

/// Everything that keeps the table from being copied, all at once.
pub async fn refuse_unfit(connection: &mut Connection, old: &Definition, spec: &Spec) -> Result<()> {
    let (name, table, mut problems) = (&old.name, &old.table, Vec::new());
    let mut refuse = |is_refused: bool, error: &str, fix: &str| {
        problems.extend(is_refused.then(|| Fault::stop(format!("{name} {error}"), fix)));
    };
    let plainly = "use a plain ALTER TABLE";
    let has_no_key = table.schema(name).key.is_empty();
    refuse(
        has_no_key,
        "has no primary key, and no unique key without NULLs, to follow its rows by",
        "add one with a plain ALTER TABLE",
    );
    refuse(
        table.system_versioned || table.sequence,
        "is a sequence or keeps a history, which a copy would lose",
        plainly,
    );
    let is_placed = String::from_utf8_lossy(&old.create)
        .lines()
        .any(|line| line.starts_with(')') && line.contains(" DATA DIRECTORY="));
    refuse(is_placed, "has a DATA DIRECTORY, which a copy would lose", plainly);
    refuse(
        table.lacks_transactions() && spec.mode == Mode::DoubleWrite,
        "has no transactions for a double write to share",
        "use --mode chase",
    );
    for key in &table.foreign_keys {
        let error = format!("has foreign key {}, which cannot be on two tables at once", quote(&key.name));
        refuse(true, &error, "drop that key, migrate, and add it again with `foreign_key_checks = 0`");
    }
    problems.extend(refuse_children(connection, name).await.err());

    if !may_see_triggers(connection, name).await? {
        let fix = format!("GRANT TRIGGER ON {}.* TO {}", quote(&name.database), connection.url.user);
        problems.push(Fault::reconfigure(format!("{} may not see whether {name} has triggers", connection.url), fix));
    }
    if !spec.is_mirrored() {
        let unreadable = erosa::Watch::problems(&connection.url, name).await?;
        let or_mirror = if spec.to.is_none() { "; or use --mode double-write, which reads no binlog" } else { "" };
        problems
            .extend(unreadable.into_iter().map(|fault| Fault { fix: format!("{}{or_mirror}", fault.fix), ..fault }));
    } else if connection.one("SELECT @@log_bin AND @@GLOBAL.binlog_format = 'STATEMENT'").await? {
        let error =
            format!("{} has binlog_format = STATEMENT, under which replicas would get other rows", connection.url);
        problems.push(Fault::reconfigure(error, "set it to ROW or MIXED"));
    }
    Fault::combine(problems)
}
