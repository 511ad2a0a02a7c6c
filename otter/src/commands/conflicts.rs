//! `otter conflicts`: reads the log on each site that has a lower one.

use std::{collections::VecDeque, time::Duration};

use cdc_change::{Patterns, TableName};
use cdc_config::{Config, Hop, Role};
use cdc_format::describe_row;
use cdc_mysql::{Connection, quote_text};
use cdc_program::{Fault, Result, print, print_line};
use jiff::Timestamp;
use mysql_async::Row;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{
    apply::restoring_sql,
    sync::conflicts::{TABLE, Versions, table_name},
    target::{self, Cascades, Mapping, TargetTable},
};

const PAGE_ROWS: usize = 100;
const NEWEST_MAX: usize = 50;
/// Of a conflict's packed rows, for the web page.
const SHOWN_BYTES_MAX: usize = 128 << 10;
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
pub struct Conflict {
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

/// One loss as the log has it.
struct Entry {
    number: u64,
    /// The site, the transaction, its time, the database, the table, the operation and the reason.
    texts: [String; 7],
    detail: Option<String>,
    versions: Vec<u8>,
}

/// Reads the log in pages, and joins the parts of each loss.
struct Entries<'a> {
    connection: &'a mut Connection,
    conditions: String,
    page: VecDeque<Row>,
    after: u64,
}

impl Entries<'_> {
    async fn peek(&mut self) -> Result<Option<&Row>> {
        const COLUMNS: &str =
            "id, part, versions, detail, site, txn, DATE_FORMAT(written_at, '%Y-%m-%dT%T.%fZ'), db, tbl, op, reason";
        if self.page.is_empty() {
            let Self { conditions, after, .. } = self;
            let sql = format!(
                "SELECT {COLUMNS} FROM {TABLE} WHERE id > {after} AND {conditions} ORDER BY id LIMIT {PAGE_ROWS}"
            );
            self.page = self.connection.rows(sql).await?.into();
            self.after = self.page.back().and_then(|row| row.get(0)).unwrap_or(self.after);
        }
        Ok(self.page.front())
    }

    async fn next(&mut self) -> Result<Option<Entry>> {
        let mut entry = None::<Entry>;
        while let Some(row) = self.peek().await? {
            let (part, versions): (u32, Vec<u8>) = (row.get(1).unwrap_or_default(), row.get(2).unwrap_or_default());
            match (&mut entry, part) {
                (Some(_), 0) => break,
                (Some(entry), _) => entry.versions.extend(versions),
                (None, 0) => {
                    let texts = std::array::from_fn(|column| row.get(4 + column).unwrap_or_default());
                    entry = Some(Entry {
                        number: row.get(0).unwrap_or_default(),
                        texts,
                        detail: row.get(3).flatten(),
                        versions,
                    });
                }
                // Its first part is pruned.
                (None, _) => {}
            }
            self.page.pop_front();
        }
        Ok(entry)
    }
}

impl Entry {
    fn versions(&self) -> Result<Versions> {
        let unreadable = |damage| {
            Fault::stop(format!("conflict {} cannot be read: {damage}", self.number), "upgrade otter, or prune it")
        };
        Versions::decode(&self.versions).map_err(unreadable)
    }
}

impl Conflict {
    fn read(entry: Entry, kept_at: &str) -> Result<Self> {
        let (versions, json) = (entry.versions()?, |text: Option<String>| RawValue::from_string(text?).ok());
        let row = versions.change().and_then(|change| change.before().or(change.after()));
        let key = json(row.map(|row| describe_row(&versions.schema, row, true)));
        let ([before, lost, kept], [site, txn, ts, db, table, op, reason]) =
            (versions.described().map(json), entry.texts);
        Ok(Self {
            id: format!("{kept_at}:{}", entry.number),
            site,
            txn,
            ts,
            db,
            table,
            op,
            reason,
            detail: entry.detail,
            key,
            before,
            lost,
            kept,
        })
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
        let mut entries = Entries { connection, conditions: conditions.join(" AND "), page: VecDeque::new(), after: 0 };
        while let Some(entry) = entries.next().await? {
            if self
                .tables
                .as_ref()
                .is_some_and(|tables| !tables.covers(&TableName::new(&entry.texts[3], &entry.texts[4])))
            {
                continue;
            }
            let conflict = Conflict::read(entry, &hop.to)?;
            let line =
                if self.json { serde_json::to_string(&conflict).expect("it is plain data") } else { conflict.line() };
            if !print((line + "\n").as_bytes())? {
                break;
            }
        }
        Ok(())
    }
}

/// For the web page: the last entries of the log at one site, the newest first.
pub async fn newest_conflicts(config: &Config, sync: &str, site: &str) -> Result<Vec<Conflict>> {
    let mut conflicts = Vec::new();
    for hop in config.hops(sync)?.iter().filter(|hop| hop.role == Role::Up && hop.to == site) {
        let Some(mut connection) = open_log(config, hop).await? else { continue };
        let conditions = format!("link = {}", quote_text(&hop.name));
        let older =
            format!("SELECT id FROM {TABLE} WHERE {conditions} AND part = 0 ORDER BY id DESC LIMIT {NEWEST_MAX}, 1");
        let after = connection.first(older).await?.unwrap_or(0);
        let mut entries = Entries { connection: &mut connection, conditions, page: VecDeque::new(), after };
        while conflicts.len() < NEWEST_MAX
            && let Some(entry) = entries.next().await?
        {
            let (is_large, mut conflict) = (entry.versions.len() > SHOWN_BYTES_MAX, Conflict::read(entry, site)?);
            if is_large {
                (conflict.before, conflict.lost, conflict.kept) = (None, None, None);
            }
            conflicts.insert(0, conflict);
        }
    }
    Ok(conflicts)
}

/// `None` if the hop has never run.
async fn open_log(config: &Config, hop: &Hop) -> Result<Option<Connection>> {
    let mut connection = target::connect_to_primary(&config.server(&hop.to)?.urls).await?;
    Ok(connection.create_table_sql(&table_name()).await?.map(|_| connection))
}

async fn prune(connection: &mut Connection, hop: &Hop, age: Duration) -> Result<()> {
    let (link, seconds) = (quote_text(&hop.name), age.as_secs());
    let old = format!("link = {link} AND lost_at <= NOW() - INTERVAL {seconds} SECOND");
    let total: u64 = connection.one(format!("SELECT COUNT(*) FROM {TABLE} WHERE {old} AND part = 0")).await?;
    while connection.execute(format!("DELETE FROM {TABLE} WHERE {old} ORDER BY id LIMIT {PRUNE_ROWS}")).await?
        == PRUNE_ROWS
    {}
    print_line(format!("pruned {total} at {}", hop.to))
}

async fn print_restore(config: &Config, hops: &[Hop], id: &str) -> Result<()> {
    let unknown =
        || Fault::stop(format!("there is no conflict `{id}`"), "give an id as `otter conflicts` lists it: SITE:NUMBER");
    let (site, number) =
        id.rsplit_once(':').and_then(|(site, number)| Some((site, number.parse::<u64>().ok()?))).ok_or_else(unknown)?;
    let hop = hops.iter().find(|hop| hop.to == site).ok_or_else(unknown)?;
    let mut connection = open_log(config, hop).await?.ok_or_else(unknown)?;
    let (conditions, after) = (format!("link = {}", quote_text(&hop.name)), number.saturating_sub(1));
    let entry = Entries { connection: &mut connection, conditions, page: VecDeque::new(), after }.next().await?;
    let versions = entry.filter(|entry| entry.number == number).ok_or_else(unknown)?.versions()?;
    let (name, by_hand) = (&versions.schema.name, "write the SQL from the row that `--json` shows");
    let table = connection.table(name).await?.ok_or_else(|| Fault::stop(format!("{name} is gone"), by_hand))?;
    let mapping = Mapping { name: name.clone(), is_excluded: &|_| false, is_shared: false };
    let target =
        TargetTable::new(versions.schema.clone(), mapping, (&table, &[]), &Cascades::default(), &connection.server);
    let target = target.map_err(|fault| Fault::stop(fault.error, by_hand))?;
    let restore = restoring_sql(&target, versions.change().ok_or_else(unknown)?)
        .map_err(|damage| Fault::stop(damage.to_string(), by_hand))?;
    print_line(format!("{};\nBEGIN;\n{restore}COMMIT;", Connection::settings()))
}
