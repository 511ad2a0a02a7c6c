//! What a downward hop does besides what any sync does.

use std::time::Duration;

use cdc_change::{Cursor, Damage, Ddl, DdlEffect, Header, Rows, SnapshotId, TableName, TableSchema};
use cdc_config::{Config, Hop, Role};
use cdc_ddl::Table;
use cdc_link::BrokerClient;
use cdc_program::{Fault, Recovery, Result};
use indexmap::IndexMap;
use tokio::time::{Instant, sleep};

use super::{
    Note, Standing,
    ascent::Memory,
    note::{Question, Versions},
    preflight,
    site_table::{SiteTable, have_same_columns, pieces, write_key},
};
use crate::{
    apply::{Failure, run_statements},
    sync::{
        rows::{Run, Source, keyed_rows},
        session::Session,
        state::{Claim, LINK_KEY, LinkState, Phase},
    },
    target::{self, TargetTable, brief, marks},
};

/// The other links of a sync start at the same moment, so a short wait is no fault.
const QUIET_WAIT: Duration = Duration::from_secs(3);
const POLL_EVERY: Duration = Duration::from_millis(20);

/// An id by which the reverse hop can tell this hop's snapshots from those of other subscribers.
pub fn snapshot_id(hop: &Hop) -> SnapshotId {
    u64::from(crc32fast::hash(hop.name.as_bytes())) << 32 | u64::from(fastrand::u32(..))
}

pub fn is_own_snapshot(up: &Hop, id: SnapshotId) -> bool {
    up.reverse().is_some_and(|down| snapshot_id(&down) >> 32 == id >> 32)
}

/// Writes to a table that the running erosa leaves out would pass unseen.
pub async fn check_capture(config: &Config, hop: &Hop, site: &str) -> Result<()> {
    let captured = BrokerClient::new(config, site).topic_status().await?.tables;
    let Some(lacking) = captured.and_then(|captured| cdc_config::uncovered(&hop.tables, &captured)) else {
        return Ok(());
    };
    Err(Fault::retry(format!("the erosa of `{site}` does not capture `{lacking}`"), "restart `erosa run`"))
}

/// Returns once a downward hop may write. `anew` is the order to start it anew, if it has one to carry out.
pub async fn clear_descent(config: &Config, hop: &Hop, state: &LinkState, anew: Option<u64>) -> Result<()> {
    if state.has_planned && anew.is_none() && state.tables == hop.tables {
        return Ok(());
    }
    let mut high = target::connect_to_primary(&config.server(&hop.from)?.urls).await?;
    let up = hop.reverse().expect("it is a hop between sites");
    let above = config.hops(&hop.sync)?.into_iter().find(|other| other.role == Role::Down && other.to == hop.from);
    let has_obeyed = |last_recopy| anew.is_none_or(|id| last_recopy == Some(id));
    let deadline = Instant::now() + QUIET_WAIT;
    // The high site must have its own copy first, and no write at the low site may come before the upward hop's start.
    for awaited in above.iter().chain([&up]) {
        loop {
            let saved = marks::peek_state(&mut high, &awaited.name, LINK_KEY).await?.unwrap_or_default();
            let is_ready = match awaited.role {
                Role::Up => serde_json::from_str(&saved).is_ok_and(|memory: Memory| has_obeyed(memory.last_recopy)),
                _ => serde_json::from_str(&saved).is_ok_and(|link: LinkState| {
                    link.has_planned
                        && link.snapshot.is_none()
                        && link.tables == hop.tables
                        && has_obeyed(link.last_recopy)
                }),
            };
            if is_ready {
                break;
            } else if Instant::now() > deadline {
                let error = format!("it waits for the link from {} to {} to be ready", awaited.from, awaited.to);
                return Err(Fault::retry(error, "see `otter status`"));
            }
            sleep(POLL_EVERY).await;
        }
    }
    check_capture(config, hop, &hop.to).await?;
    Fault::combine(preflight::obstacles(config, hop).await?)
}

/// The notes that name every key of these changes.
pub fn touches<'a>(changes: impl Iterator<Item = (&'a TargetTable, Rows<'a>)>) -> Result<Vec<Vec<u8>>, Damage> {
    let mut tables = IndexMap::<&TableName, (&TableSchema, Vec<u8>)>::new();
    for (table, rows) in changes {
        let (schema, keys) = tables.entry(&table.name).or_insert((&table.source, Vec::new()));
        for change in rows.changes() {
            keyed_rows(change?, &schema.key).for_each(|row| write_key(schema, &table.source, row, keys));
        }
    }
    let notes = tables.values().flat_map(|(schema, keys)| {
        let schema = schema.encode();
        pieces(keys).map(move |absent| Note::Touches(Versions { schema: &schema, absent, present: &[] }).encode())
    });
    Ok(notes.collect())
}

impl Session<'_> {
    /// Acts on a note in the high site's topic.
    pub(in crate::sync) async fn heed<'a>(
        &mut self,
        note: &'a [u8],
        run: &mut Run<'a>,
        header: &Header,
        offset: u64,
    ) -> Result<(), Failure> {
        match Note::decode(note)? {
            Some(Note::Touches(keys)) if self.sync.onward().is_some() => {
                let schema = self.schemas.get(keys.schema, |schema| schema)?;
                run.relayed.extend(self.sync.tables.covers(&schema.name).then_some(note));
            }
            _ if !self.is_echo => {}
            Some(Note::Realigns(versions)) => {
                let schema = self.schemas.get(versions.schema, |schema| schema)?;
                for rows in versions.as_changes().into_iter().filter(|rows| rows.count > 0) {
                    self.add_rows(run, &schema, rows, offset, Source::Note).await?;
                }
            }
            Some(Note::Asks(question)) => {
                self.drain(run, header.cursor_at(offset)).await?;
                self.answer(question, header.cursor_at(offset + 1)).await?;
            }
            Some(Note::WantsCopy(name))
                if self.state.table(&name).is_some_and(|table| table.phase != Phase::Wanted) =>
            {
                self.drain(run, header.cursor_at(offset)).await?;
                self.replace(&name);
                self.commit(header.cursor_at(offset + 1), Vec::new()).await?;
            }
            _ => {}
        }
        Ok(())
    }

    /// A table that is to be copied has no answer, so those changes stay in the conflict log.
    async fn answer(&mut self, question: Question<'_>, end: Cursor) -> Result<(), Failure> {
        let schema = self.schemas.get(question.schema, |schema| schema)?;
        if !self.state.is_live(&schema.name) {
            return Ok(());
        }
        let table = SiteTable::describe(&mut self.connection, &schema.name).await?;
        let table = table.filter(|table| table.takes_rows_of(&schema)).ok_or_else(|| self.unlike(&schema.name))?;
        let mut opening = brief::begin(true);
        opening.push(self.marks.mark(0, Some(end)));
        run_statements(&mut self.connection, opening).await?;
        let present = table.read(&mut self.connection, question.keys).await?;
        let absent = table.absent(question.keys, &present);
        let versions = Versions { schema: question.schema, absent: &absent, present: &present };
        run_statements(&mut self.connection, vec![Note::Answers(question, versions).statement(&self.marks)]).await?;
        self.connection.execute(brief::COMMIT).await?;
        self.marked = end.offset;
        Ok(())
    }

    fn unlike(&self, name: &TableName) -> Fault {
        let (from, to) = (&self.sync.from, &self.sync.to);
        let fix = format!("make it the same there, or run `otter recopy {} --tables {name}`", self.name);
        Fault::stop(format!("{name} has other columns at `{to}` than at `{from}`"), fix)
    }

    /// Stops before DDL that would keep the sites from converging. True if its tables must be copied instead: it
    /// discards rows and may have run before a crash, and running it again would discard what was written since.
    pub(in crate::sync) async fn admit_ddl(
        &mut self,
        ddl: &Ddl,
        parsed: &cdc_ddl::Ddl,
        offset: u64,
    ) -> Result<bool, Failure> {
        let (first, sync) = (&self.sync.sites[0], self.name);
        match &ddl.effect {
            DdlEffect::CreateDatabase(database) if self.connection.create_database_sql(database).await?.is_some() => {
                let mut high = target::connect_to_primary(&self.config.server(&self.sync.from)?.urls).await?;
                Fault::combine(preflight::unlike_databases(self.sync, &mut high, &mut self.connection).await?)?;
            }
            DdlEffect::CreateTable { like: None, .. } | DdlEffect::AlterTable { .. }
                if parsed.names.len() > ddl.effect.tables().len() =>
            {
                let fix = format!(
                    "drop the key at `{first}`; run `otter skip {sync}` for both statements, or `otter recopy {sync} --tables` \
                     if they did more; and then `otter check {sync} --repair`"
                );
                return Err(Fault::stop(
                    "it adds a foreign key, and one site could delete a parent while another adds a child",
                    fix,
                )
                .into());
            }
            DdlEffect::TruncateTable(_) | DdlEffect::AlterTable { .. } if parsed.discards_rows => {
                if self.state.link.ddl.replace((offset, 0)).is_some_and(|(begun, _)| begun == offset) {
                    return Ok(true);
                }
                self.save(None, Vec::new()).await?;
            }
            _ => {}
        }
        Ok(false)
    }

    /// DDL can bring a table that the start would have refused.
    pub(in crate::sync) async fn check_site_table(&mut self, schema: &TableSchema, table: &Table) -> Result<()> {
        let then = format!("; and run `otter recopy {} --tables {}`", self.name, schema.name);
        let checked = preflight::check_table(&mut self.connection, &schema.name, table).await;
        checked.map_err(|fault| {
            if fault.recovery == Recovery::Stop { Fault { fix: fault.fix + &then, ..fault } } else { fault }
        })?;
        if !have_same_columns(schema, &table.schema(&schema.name)) {
            return Err(self.unlike(&schema.name));
        }
        if table.has_auto_increment() && !self.has_checked_counters {
            preflight::check_counters(self.config, self.sync, &schema.name).await?;
            self.has_checked_counters = true;
        }
        Ok(())
    }

    pub(in crate::sync) async fn tell_standing(&mut self, name: &TableName, standing: Option<Standing>) -> Result<()> {
        if self.marks.carries_notes {
            let note = Note::Stands(name.clone(), standing).statement(&self.marks);
            run_statements(&mut self.connection, vec![note]).await.map_err(|failure| failure.fault)?;
        }
        Ok(())
    }

    /// A write that came up while its table was being read would be in neither the copy nor the changes that go down.
    /// So before a table is copied again, the upward hop must know of it whenever it commits.
    pub(in crate::sync) async fn announce_copies(&mut self) -> Result<(), Failure> {
        let tables = self.state.names(|_, table| !table.is_live() && table.claim != Claim::None);
        if tables.is_empty() {
            return Ok(());
        }
        let up = self.sync.reverse().expect("it is a hop between sites").name;
        let mut statements = brief::begin(false);
        statements.extend([marks::hold_back(&up), marks::guest_note(&up, &Note::WillCopy(tables).encode())]);
        let mut high = target::connect_to_primary(&self.config.server(&self.sync.from)?.urls).await?;
        run_statements(&mut high, statements).await?;
        Ok(high.execute(brief::COMMIT).await.map(drop)?)
    }
}
