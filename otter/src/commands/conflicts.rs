//! `otter conflicts`: reads the log on each site that has a lower one.

use std::time::Duration;

use cdc_change::{Patterns, TableName};
use cdc_config::{Config, Hop, Role};
use cdc_mysql::{Connection, quote_text};
use cdc_program::{Fault, Result, print};
use jiff::Timestamp;
use mysql_async::Row;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{
    sync::conflicts::{TABLE, table_name},
    target,
};

const PAGE_ROWS: usize = 200;
const PRUNE_ROWS: u64 = 5000;

#[derive(clap::Args)]
pub struct Options {
    sync: String,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
    /// Only these tables, such as 'shop.order*,shop.item'
    #[arg(long)]
    tables: Option<Patterns>,
    /// Only writes that were made at this site
    #[arg(long)]
    site: Option<String>,
    /// Only writes that were made since a time, such as 2027-01-02T08:00:00Z, or within an age, such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Print the SQL that would restore the write with this id
    #[arg(long, value_name = "ID", conflicts_with_all = ["json", "tables", "site", "since", "prune"])]
    sql: Option<String>,
    /// Delete the conflicts that were logged longer ago than this, such as 30d
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration, conflicts_with_all = ["json", "tables", "site", "since"])]
    prune: Option<Duration>,
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    text.parse()
        .ok()
        .or_else(ago)
        .ok_or("write a time with its zone, such as 2027-01-02T08:00:00Z, or an age, such as 2h")
}

#[derive(Serialize)]
struct Conflict {
    id: String,
    site: String,
    txn: String,
    ts: String,
    db: String,
    table: String,
    op: String,
    reason: String,
    detail: Option<String>,
    key: Option<Box<RawValue>>,
    before: Option<Box<RawValue>>,
    lost: Option<Box<RawValue>>,
    kept: Option<Box<RawValue>>,
}

impl Conflict {
    const COLUMNS: &str = "id, site, txn, DATE_FORMAT(written_at, '%Y-%m-%dT%T.%fZ'), db, tbl, op, reason, detail, \
                           row_key, row_before, row_lost, row_kept";

    fn read(row: &Row, kept_at: &str) -> Self {
        let optional = |column| row.get_opt::<String, _>(column).and_then(Result::ok);
        let [id, site, txn, ts, db, table, op, reason] =
            std::array::from_fn(|column| optional(column).unwrap_or_default());
        let [key, before, lost, kept] = [9, 10, 11, 12].map(|column| RawValue::from_string(optional(column)?).ok());
        Self {
            id: format!("{kept_at}:{id}"),
            site,
            txn,
            ts,
            db,
            table,
            op,
            reason,
            detail: optional(8),
            key,
            before,
            lost,
            kept,
        }
    }

    fn line(&self) -> String {
        let Self { id, site, ts, db, table, op, reason, .. } = self;
        let [key, lost, kept] =
            [&self.key, &self.lost, &self.kept].map(|row| row.as_deref().map_or("no row", RawValue::get));
        format!("{id} {ts} {op} of {db}.{table} {key} at {site} ({reason}): lost {lost}, kept {kept}")
    }
}

impl Options {
    pub async fn run(self, config: &Config) -> Result<()> {
        let mut hops = config.hops(&self.sync)?;
        hops.retain(|hop| hop.role == Role::Up);
        let Some(sites) = hops.first().map(|hop| &hop.sites) else {
            let error = format!("sync `{}` goes one way, so it has no conflicts", self.sync);
            return Err(Fault::reconfigure(error, "name a sync that has `sites`"));
        };
        if let Some(site) = self.site.as_ref().filter(|site| !sites.contains(site)) {
            return Err(Fault::reconfigure(
                format!("`{site}` is no site of this sync"),
                format!("name one of {}", sites.join(", ")),
            ));
        }
        if let Some(id) = &self.sql {
            return print_restore(config, &hops, id).await;
        }
        for hop in hops.iter().rev() {
            let Some(mut connection) = open_log(config, hop).await? else { continue };
            match self.prune {
                Some(age) => prune(&mut connection, hop, age).await?,
                None => self.list(&mut connection, hop).await?,
            }
        }
        Ok(())
    }

    async fn list(&self, connection: &mut Connection, hop: &Hop) -> Result<()> {
        let mut conditions = vec![format!("link = {}", quote_text(&hop.name))];
        conditions.extend(self.site.iter().map(|site| format!("site = {}", quote_text(site))));
        conditions.extend(self.since.map(|since| format!("written_at >= '{}'", since.strftime("%F %T%.6f"))));
        let (columns, conditions, mut after) = (Conflict::COLUMNS, conditions.join(" AND "), 0);
        loop {
            let sql = format!(
                "SELECT {columns} FROM {TABLE} WHERE id > {after} AND {conditions} ORDER BY id LIMIT {PAGE_ROWS}"
            );
            let rows: Vec<Row> = connection.rows(sql).await?;
            let is_wanted = |conflict: &Conflict| {
                self.tables.as_ref().is_none_or(|tables| tables.covers(&TableName::new(&conflict.db, &conflict.table)))
            };
            let line = |conflict: Conflict| match self.json {
                true => serde_json::to_string(&conflict).expect("it is plain data") + "\n",
                false => conflict.line() + "\n",
            };
            let lines: String =
                rows.iter().map(|row| Conflict::read(row, &hop.to)).filter(is_wanted).map(line).collect();
            match rows.last().and_then(|row| row.get::<u64, _>(0)) {
                Some(last) if print(lines.as_bytes())? => after = last,
                _ => return Ok(()),
            }
        }
    }
}

/// `None` if the hop has never run.
async fn open_log(config: &Config, hop: &Hop) -> Result<Option<Connection>> {
    let mut connection = target::connect_to_primary(&config.server(&hop.to)?.urls).await?;
    Ok(connection.create_table_sql(&table_name()).await?.map(|_| connection))
}

async fn prune(connection: &mut Connection, hop: &Hop, age: Duration) -> Result<()> {
    let (link, seconds) = (quote_text(&hop.name), age.as_secs());
    let sql = format!(
        "DELETE FROM {TABLE} WHERE link = {link} AND lost_at <= NOW() - INTERVAL {seconds} SECOND ORDER BY id LIMIT {PRUNE_ROWS}"
    );
    let mut total = 0;
    loop {
        let deleted = connection.execute(&*sql).await?;
        total += deleted;
        if deleted < PRUNE_ROWS {
            return print(format!("pruned {total} at {}\n", hop.to).as_bytes()).map(drop);
        }
    }
}

async fn print_restore(config: &Config, hops: &[Hop], id: &str) -> Result<()> {
    let unknown =
        || Fault::stop(format!("there is no conflict `{id}`"), "give an id as `otter conflicts` lists it: SITE:NUMBER");
    let (site, number) =
        id.rsplit_once(':').and_then(|(site, number)| Some((site, number.parse::<u64>().ok()?))).ok_or_else(unknown)?;
    let hop = hops.iter().find(|hop| hop.to == site).ok_or_else(unknown)?;
    let mut connection = open_log(config, hop).await?.ok_or_else(unknown)?;
    let sql = format!("SELECT restore_sql FROM {TABLE} WHERE id = {number} AND link = {}", quote_text(&hop.name));
    let restore = connection.first::<Option<String>>(sql).await?.ok_or_else(unknown)?.ok_or_else(|| {
        Fault::stop(
            "its table was gone, or no longer took its columns",
            "write the SQL from the row that `--json` shows",
        )
    })?;
    print(format!("{};\nBEGIN;\n{restore}COMMIT;\n", Connection::settings()).as_bytes()).map(drop)
}
