//! An operator's ways on when capture has stopped. Each writes one batch to the topic.

use cdc_change::{Entry, TableName};
use cdc_config::{Config, Start};
use cdc_ddl::{Catalog, Session, Statement, Table};
use cdc_link::{BrokerClient, FromPublisher};
use cdc_program::{Fault, Result};

use super::{Outlet, checkpoint, choice::choose_source};
use crate::{schema::History, source::Source, transaction::Resume};

struct Amendment {
    outlet: Outlet,
    source: Source,
    history: History,
    resume: Resume,
}

impl Amendment {
    async fn open(config: &Config, topic: &str) -> Result<Self> {
        let server = config.source(topic)?;
        let (outlet, state) = Outlet::open(&BrokerClient::new(config, topic)).await.map_err(|fault| Fault {
            fix: format!("stop `erosa run` for `{topic}` first, and keep eromanga running"),
            ..fault
        })?;
        let not_begun =
            || Fault::reconfigure(format!("topic `{topic}` has not begun"), "set `start`, and run `erosa run`");
        let (resume, capture) = checkpoint::decode(&state)?.ok_or_else(not_begun)?;
        let source = choose_source(server, None, topic).await?;
        let history = History::restore(checkpoint::scope(server, &source, &capture), &state)
            .map_err(checkpoint::unreadable_state)?;
        Ok(Self { outlet, source, history, resume })
    }

    async fn publish(mut self) -> Result<()> {
        self.outlet.save(self.history.take_changes());
        self.outlet.send(&FromPublisher::Health(None));
        self.outlet.flush(self.resume).await;
        self.outlet.wait_until_durable().await
    }
}

/// Moves a topic's place, and tells its readers of the gap. Returns what it told them.
pub async fn skip(config: &Config, topic: &str, to: &Start) -> Result<String> {
    let is_healthy = BrokerClient::new(config, topic).topic_status().await?.fault.is_none();
    let mut amendment = Amendment::open(config, topic).await?;
    let resume = checkpoint::begin_at(to, &mut amendment.source, &mut amendment.history).await?;
    let old = std::mem::replace(&mut amendment.resume, resume);
    // A binlog that was reset may end at the same position by chance, but then capture has stopped.
    let new = &amendment.resume.place;
    if is_healthy && !new.server.is_empty() && (&old.place.server, &old.place.position) == (&new.server, &new.position)
    {
        let error = format!("topic `{topic}` is at {} already, so there is nothing to skip", old.place);
        return Err(Fault::stop(error, "start `erosa run`"));
    }
    let gap = format!("the changes of `{topic}` between {} and {} were left out", old.place, amendment.resume.place);
    amendment.outlet.batch.push(&Entry::Gap(gap.clone()));
    amendment.publish().await.map(|()| gap)
}

/// Takes a table's definition at the topic's place to be `create`, or else the one that the server has now. With
/// `isolated`, takes its writes to reach no captured table instead.
pub async fn assume(
    config: &Config,
    topic: &str,
    name: &TableName,
    create: Option<String>,
    isolated: bool,
) -> Result<()> {
    let mut amendment = Amendment::open(config, topic).await?;
    if isolated {
        amendment.history.isolate(name);
        return amendment.publish().await;
    }
    let connection = &mut amendment.source.connection;
    let table = match create {
        Some(create) => {
            Some(created_table(&create, &connection.server.session(&name.database), &amendment.history.catalog)?)
        }
        None => connection.table(name).await?,
    };
    let missing = || Fault::reconfigure(format!("the server has no table {name}"), "give its definition with --create");
    amendment.history.define(name, Some(table.ok_or_else(missing)?));
    amendment.publish().await
}

/// Unlike a server, a person leaves out what the database's defaults supply.
fn created_table(create: &str, session: &Session, known: &Catalog) -> Result<Table> {
    let mut catalog = Catalog { databases: known.databases.clone(), ..Catalog::default() };
    let lost = match cdc_ddl::parse(create.as_bytes(), session) {
        Statement::Ddl(ddl) => catalog.apply(&ddl).lost.pop().map(|(_, why)| why),
        _ => None,
    };
    catalog.tables.into_values().next().ok_or_else(|| {
        let why = lost.unwrap_or_else(|| "it is no CREATE TABLE".to_owned());
        Fault::reconfigure(format!("--create cannot be read: {why}"), "give one CREATE TABLE with all of its columns")
    })
}
