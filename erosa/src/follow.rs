//! Drives bytes through events to transactions, for a file and for a server alike.

use cdc_change::TableName;
use cdc_program::{Fault, Result};

use crate::{
    binlog::stream::{EventStream, Next},
    schema::{Exposure, Unbound},
    source::{Place, Source},
    transaction::{Assembler, Obstacle},
};

pub struct Follower {
    pub events: EventStream,
    pub assembler: Assembler,
    /// The server's name in the configuration, if its topic is being written. Fixes name commands with it.
    pub topic: Option<String>,
}

pub enum Step {
    /// Pack the assembler's current transaction, then close it.
    Committed,
    NeedsBytes,
    /// Look this table up, then step again.
    NeedsTable(TableName),
    /// Read again from the oldest binlog to find this XA transaction's rows.
    NeedsPrepare(Fault),
    /// The server sent this packet in place of an event.
    Ended(Vec<u8>),
}

impl Follower {
    #[inline]
    pub fn step(&mut self) -> Result<Step> {
        loop {
            let fed = match self.events.peek() {
                Ok(Next::Event(event)) => self.assembler.feed(&event),
                Ok(Next::Packet(packet)) => return Ok(Step::Ended(packet.to_vec())),
                Ok(Next::NeedsBytes) => return Ok(Step::NeedsBytes),
                Err(why) => Err(why.into()),
            };
            match fed.and_then(|ends| Ok(self.events.consume().map(|()| ends)?)) {
                Ok(true) => return Ok(Step::Committed),
                Ok(false) => self.assembler.note_position(self.events.position()),
                Err(Obstacle::Unbound(Unbound::Ask(table))) => return Ok(Step::NeedsTable(table)),
                Err(obstacle @ Obstacle::MissingPrepare(_)) => return Ok(Step::NeedsPrepare(self.fault(obstacle))),
                Err(obstacle) => return Err(self.fault(obstacle)),
            }
        }
    }

    #[inline]
    pub fn close_transaction(&mut self) {
        self.assembler.close();
        self.assembler.note_position(self.events.position());
    }

    pub fn place(&self) -> Place {
        self.assembler.place(self.events.position())
    }

    /// Answers [`Step::NeedsTable`].
    pub async fn look_up(&mut self, table: &TableName, source: &mut Source) -> Result<()> {
        let place = self.place();
        self.assembler.history.look_up(table, Some(source), &place).await
    }

    /// The last resort of every fix.
    pub fn way_on(&self) -> String {
        way_on(self.topic.as_deref())
    }

    pub fn fault(&self, obstacle: Obstacle) -> Fault {
        let way_on = self.way_on();
        let fault = match obstacle {
            Obstacle::Unbound(unbound) => unbound_fault(unbound, self.topic.as_deref()),
            Obstacle::Spool(error) => Fault::retry(
                format!("cannot keep a large transaction in {}: {error}", std::env::temp_dir().display()),
                "make room there, or set TMPDIR to a folder with room for the largest transaction",
            ),
            Obstacle::Statement { tables, why } => {
                let tables: Vec<_> = tables.iter().map(TableName::to_string).collect();
                let tables = if tables.is_empty() { "some table".to_owned() } else { tables.join(", ") };
                let fix = format!("keep every connection at `binlog_format = ROW`, and {way_on}");
                Fault::stop(format!("{why}, so the changes to {tables} are not known"), fix)
            }
            Obstacle::UnreadableStatement(why) => Fault::stop(format!("a statement cannot be read: {why}"), way_on),
            Obstacle::Exposure(exposure) => {
                let Exposure { excluded, published } = *exposure;
                Fault::stop(
                    format!("a statement would let the excluded column {excluded} be published as {published}"),
                    format!("add \"{published}\" to `exclude_columns`, or else take {excluded} out of it"),
                )
            }
            Obstacle::MissingPrepare(xid) => Fault::stop(
                format!("XA transaction {xid} commits, and its rows are in no binlog that was read"),
                way_on,
            ),
            Obstacle::Incident => Fault::stop("the server says that it failed to log some changes", way_on),
            Obstacle::OtherBinlog => {
                Fault::stop("this is not the binlog that the topic was read from: it was reset or replaced", way_on)
            }
        };
        fault.about(self.events.position())
    }
}

pub fn way_on(topic: Option<&str>) -> String {
    match topic {
        Some(topic) => format!("run `erosa skip {topic}` to go on from now, and copy the tables again"),
        None => "read another copy of this binlog, or read from a later place".to_owned(),
    }
}

pub fn unbound_fault(unbound: Unbound, topic: Option<&str>) -> Fault {
    let (way_on, topic) = (way_on(topic), topic.unwrap_or("SERVER"));
    match unbound {
        Unbound::Unreadable(why) => Fault::stop(why.to_string(), way_on),
        Unbound::Ask(table) => Fault::stop(format!("the columns of {table} are not known"), way_on),
        Unbound::Unknown(table, why) => Fault::stop(
            format!(
                "the columns of {table} at this place cannot be known: {why}, and the server has changed the table since"
            ),
            format!(
                "run `erosa assume {topic} {table}` if its columns were as they are now, or add `--create \"CREATE TABLE …\"` \
                 with what they were; or {way_on}"
            ),
        ),
        Unbound::Reaches(table, why) => Fault::stop(
            format!("a write to {table} was logged as a statement, and may have changed a captured table: {why}"),
            format!(
                "if no trigger, view or function carries such writes on, run `erosa assume {topic} {table} --isolated`; \
                 or keep every connection at `binlog_format = ROW`, and {way_on}"
            ),
        ),
        Unbound::LacksShardKey(table, column) => Fault::stop(
            format!("{table} has no column `{column}`, which is to be its shard key"),
            "correct the cluster's `tables`",
        ),
        Unbound::Refused(table, why) => Fault::stop(
            format!("{table} cannot be captured: {why}"),
            format!("change [servers.{topic}] to leave it out"),
        ),
    }
}
