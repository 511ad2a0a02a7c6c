//! `erosa init`: a first configuration, from a look at the server. It only reads there, and replaces no file.

mod draft;

use std::{collections::BTreeSet, path::PathBuf};

use cdc_change::{Pattern, Patterns};
use cdc_config::{BrokerUrl, ConfigOption, MysqlUrl, Start};
use cdc_mysql::Connection;
use cdc_program::{Fault, Result, print_findings, print_line};
use draft::{Draft, SOURCE, SYNC};

use crate::{binlog::Position, doctor, source::Source};

#[derive(clap::Args)]
pub struct Init {
    /// The server to capture, as mysql://USER@HOST:PORT; the password may be in MYSQL_PWD
    #[arg(long)]
    url: String,
    /// Such as 'shop.order*,shop.item'; by default the database in the URL's path, or else all that the account sees
    #[arg(long)]
    tables: Option<Patterns>,
    /// Add a sync that keeps a copy of those tables on this server
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// Where capture begins: `now`, `earliest`, FILE:POSITION, a GTID set or a time
    #[arg(long, value_name = "PLACE", default_value = "now")]
    start: Start,
    /// Where eromanga is to listen
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:7400", value_parser = broker_url)]
    broker: String,
    /// Where eromanga is to keep its log; a relative path starts at the configuration's folder
    #[arg(long, value_name = "FOLDER", default_value = "data")]
    data_dir: PathBuf,
}

fn broker_url(text: &str) -> Result<String, &'static str> {
    BrokerUrl::parse(&[text.to_owned()]).map(|_| text.to_owned())
}

impl Init {
    pub async fn run(self, file: &ConfigOption) -> Result<()> {
        let url = MysqlUrl::from_argument(&self.url)?;
        let target = self.to.as_deref().map(MysqlUrl::from_argument).transpose()?;
        let mut source = Source::open(&url).await?;
        if let Some(target) = &target
            && Connection::open(target).await?.server.fingerprint == source.connection.server.fingerprint
        {
            let fix = "name another server with --to; for a copy on the same one, write a sync with `rename`";
            return Err(Fault::reconfigure(format!("{target} is the server of --url"), fix));
        }
        let tables = match self.tables {
            Some(tables) => tables,
            None => visible_databases(&mut source, MysqlUrl::database_in(&self.url)).await?,
        };
        let start = checked_start(&mut source, self.start).await?;

        let draft = Draft { source: url, target, tables, start, broker: self.broker, data_dir: self.data_dir };
        let written = draft.save(file.path())?;
        // A file that is refused would stand in the way of the corrected command.
        let config = file.load().inspect_err(|_| written.iter().for_each(|path| drop(std::fs::remove_file(path))))?;
        let written = Vec::from_iter(written.iter().map(|path| path.display().to_string()));
        print_line(format!("wrote {}\nit captures {}", written.join(", "), draft.tables))?;

        let problems = doctor::server_problems(SOURCE, config.source(SOURCE)?).await;
        print_findings(&[(format!("server `{SOURCE}`"), problems)], false).map_err(|fault| Fault {
            fix: "mend each as it says above and keep the configuration; `erosa doctor` looks again".to_owned(),
            ..fault
        })?;
        let next = match draft.target {
            Some(_) => format!(
                "check the target with `otter doctor`; start `eromanga serve`, `erosa run` and `otter run`, then `otter wait {SYNC}`"
            ),
            None => format!("start `eromanga serve` and `erosa run`, then `eromanga tail {SOURCE}`"),
        };
        print_line(format!("next: {next}"))
    }
}

/// A pattern for each database of the user's, or for the one that is `wanted`.
async fn visible_databases(source: &mut Source, wanted: Option<String>) -> Result<Patterns> {
    let mut names = BTreeSet::from_iter(source.connection.rows::<String>("SHOW DATABASES").await?);
    names.retain(|name| wanted.as_ref().map_or(Patterns::all().covers_database(name), |wanted| wanted == name));
    if names.is_empty() {
        let (url, which) = (source.url(), wanted.map_or("to capture".to_owned(), |name| format!("`{name}`")));
        return Err(Fault::reconfigure(
            format!("{url} sees no database {which}"),
            format!("GRANT SELECT on it to {}, or name tables that are yet to come with --tables", url.user),
        ));
    }
    Ok(Patterns(names.iter().map(|name| Pattern::of_database(name)).collect()))
}

async fn checked_start(source: &mut Source, start: Start) -> Result<Start> {
    match start {
        // What these need is among the doctor's checks.
        Start::Now | Start::Earliest => Ok(start),
        Start::After(_) | Start::Time(_) => {
            let place = source.place(&start).await?;
            source.require_history(&place, "correct --start").await.map(|()| start)
        }
        // Canal and Debezium keep positions inside a transaction. To begin with that transaction loses nothing.
        Start::Position { file, offset } => {
            let given = Position { file, offset };
            let gap = source.gap_before(&given).await?;
            if gap != given {
                print_line(format!("{given} is inside a transaction, so capture begins with it, at {gap}"))?;
            }
            Ok(Start::Position { file: gap.file, offset: gap.offset })
        }
    }
}
