//! Runs groups on several connections and commits them in their order.
//!
//! A group commits only after the one before it has, and fails if that one does. So the target always holds a prefix
//! of the groups, each of which ends between source transactions, and the highest mark says how long the prefix is.

use std::{collections::VecDeque, sync::Arc};

use cdc_change::{Cursor, Damage};
use cdc_config::MysqlUrl;
use cdc_mysql::{Connection, ErrorCode};
use cdc_program::{Fault, Result};
use mysql_async::prelude::Queryable;
use tokio::{sync::oneshot, task::JoinHandle};

use super::{
    Expect, Group, Statement,
    group::{Footprint, Script},
};
use crate::target::{self, CLASH_GUARD, marks::Marks};

/// Small statements travel together, up to this size.
const PACKET_BYTES: usize = 256 << 10;

pub struct Failure {
    pub fault: Fault,
    /// The event at fault, if it is known.
    pub offset: Option<u64>,
    /// Where the group ends, if one failed.
    pub group_end: Option<u64>,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, offset: None, group_end: None }
    }
}

impl From<Damage> for Failure {
    fn from(damage: Damage) -> Self {
        Fault::stop(damage.to_string(), "run the same release of erosa and otter").into()
    }
}

struct Lane {
    number: usize,
    connection: Option<Connection>,
}

struct Flight {
    task: JoinHandle<Result<Lane, Failure>>,
    footprint: Arc<Footprint>,
    /// `None` if it leaves its transaction open for the next part.
    commits: Option<Cursor>,
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub struct Lanes {
    url: MysqlUrl,
    marks: Marks,
    /// The one used last is on top, so that light traffic needs only one connection.
    idle: Vec<Lane>,
    flights: VecDeque<Flight>,
    last_commit: Option<oneshot::Receiver<()>>,
    /// A source transaction is too large for one group, and its target transaction is open.
    is_open: bool,
    /// The end of the newest group that is known to have committed.
    committed: Option<Cursor>,
}

impl Lanes {
    pub fn new(url: MysqlUrl, marks: Marks, count: usize) -> Self {
        let idle = (0..count).rev().map(|number| Lane { number, connection: None }).collect();
        Self { url, marks, idle, flights: VecDeque::new(), last_commit: None, is_open: false, committed: None }
    }

    pub fn is_idle(&self) -> bool {
        self.flights.is_empty() && !self.is_open
    }

    pub fn has_room(&self) -> bool {
        !self.idle.is_empty()
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn take_committed(&mut self) -> Option<Cursor> {
        self.committed.take()
    }

    /// Waits for the oldest group, or for ever if there is none. Dropping the future loses nothing.
    pub async fn land(&mut self) -> Result<(), Failure> {
        let Some(flight) = self.flights.front_mut() else { return std::future::pending().await };
        let landed = (&mut flight.task).await.expect("a lane does not panic");
        self.committed = self.flights.pop_front().and_then(|flight| flight.commits).or(self.committed);
        self.idle.push(landed?);
        Ok(())
    }

    pub async fn land_all(&mut self) -> Result<(), Failure> {
        while !self.flights.is_empty() {
            self.land().await?;
        }
        Ok(())
    }

    /// Drops every connection, and with them all that is not committed. Nothing can be submitted afterwards.
    pub fn abandon(&mut self) {
        self.flights.clear();
        self.idle.clear();
    }

    /// Closes the connections that are not in use, before the server does.
    pub fn rest(&mut self) {
        if !self.is_open {
            self.idle.iter_mut().for_each(|lane| lane.connection = None);
        }
    }

    /// Starts a group that ends at `end`. Unless it `commits`, the next one goes on in its transaction.
    pub async fn submit(&mut self, group: Group<'_>, end: Cursor, commits: bool) -> Result<(), Failure> {
        let earlier: Vec<_> = self.flights.iter().map(|flight| flight.footprint.clone()).collect();
        let Script { mut early, late, footprint } = group.into_script(&earlier)?;
        let continues = std::mem::replace(&mut self.is_open, !commits);
        // The open transaction's lane lands last, so it is then on top.
        while self.idle.is_empty() || (continues && !self.flights.is_empty()) {
            self.land().await?;
        }
        let mut lane = self.idle.pop().expect("one has landed");
        let opening = (!continues).then(|| "BEGIN".into());
        early.splice(..0, opening.into_iter().chain([self.marks.mark(lane.number, commits.then_some(end))]));

        let (has_committed, last_commit) = oneshot::channel();
        let (url, before) = (self.url.clone(), self.last_commit.replace(last_commit));
        let run = async move {
            if lane.connection.is_none() {
                let connection = lane.connection.insert(target::connect(&url).await?);
                // The text is still taken as UTF-8, but the server's lexer no longer decodes each character of it.
                connection.execute("SET character_set_client = binary").await?;
            }
            let connection = lane.connection.as_mut().expect("it was just opened");
            run_statements(connection, early).await?;
            if let Some(before) = before {
                before.await.map_err(|_| Fault::retry("an earlier group failed", "none"))?;
            }
            run_statements(connection, late).await?;
            if commits {
                connection.execute("COMMIT").await?;
            }
            let _ = has_committed.send(());
            Ok(lane)
        };
        let task =
            tokio::spawn(
                async move { run.await.map_err(|failure| Failure { group_end: Some(end.offset), ..failure }) },
            );
        let footprint = Arc::new(if continues || !commits { Footprint::everything() } else { footprint });
        self.flights.push_back(Flight { task, footprint, commits: commits.then_some(end) });
        Ok(())
    }
}

/// Runs statements in a transaction of their own, after a mark of the first lane, which must be idle.
pub async fn run_transaction(
    connection: &mut Connection,
    marks: &Marks,
    end: Option<Cursor>,
    statements: Vec<Statement>,
) -> Result<(), Failure> {
    run_statements(connection, ["BEGIN".into(), marks.mark(0, end)].into_iter().chain(statements).collect()).await?;
    Ok(connection.execute("COMMIT").await.map(drop)?)
}

async fn run_statements(connection: &mut Connection, statements: Vec<Statement>) -> Result<(), Failure> {
    let mut rest = &statements[..];
    while !rest.is_empty() {
        let mut bytes = 0;
        let fits = |statement: &&Statement| {
            bytes += statement.sql.len() + 1;
            bytes <= PACKET_BYTES
        };
        let packet = rest.split_off(..rest.iter().take_while(fits).count().max(1)).expect("it has that many");
        let mut done = 0;
        let outcome = run_packet(connection, packet, &mut done).await;
        let has_guard = |statement: &Statement| String::from_utf8_lossy(&statement.sql).contains(CLASH_GUARD);
        let explain = |error| match ErrorCode::of(&error) {
            Some(ErrorCode::OVERFLOW) if packet.get(done).is_some_and(has_guard) => Fault::stop(
                "it clashes with another row on a unique key of the target",
                "remove that row there, or make the key as the source has it",
            ),
            _ => connection.fault(&error),
        };
        if let Some(fault) = outcome.unwrap_or_else(|error| Some(explain(error))) {
            return Err(match packet.get(done).and_then(|statement| statement.change.as_ref()) {
                Some((offset, change)) => Failure { offset: Some(*offset), ..fault.about(change).into() },
                None => fault.into(),
            });
        }
    }
    Ok(())
}

/// Counts in `done` the statements that went well. The server stops at the first that it refuses.
async fn run_packet(
    connection: &mut Connection,
    packet: &[Statement],
    done: &mut usize,
) -> mysql_async::Result<Option<Fault>> {
    let joined;
    let sql = match packet {
        [one] => &one.sql,
        _ => {
            joined = packet.iter().map(|statement| &statement.sql[..]).collect::<Vec<_>>().join(&b';');
            &joined
        }
    };
    let mut results = connection.driver.query_iter(&sql[..]).await?;
    for statement in packet {
        // The driver holds a statement's error back until its result is passed.
        let (found, warnings) = (results.affected_rows(), results.warnings());
        results.next().await?;
        match (statement.expect, found) {
            _ if statement.may_cut_text && warnings > 0 => {
                return Ok(Some(Fault::stop(
                    "the target would cut a value",
                    "give the column the source's type there",
                )));
            }
            (Expect::SameComputed, 0) => {
                let error = "a stored generated column depends on the writer's time zone, and comes out otherwise on the target";
                return Ok(Some(Fault::stop(error, "make it a plain column there with ALTER TABLE … MODIFY")));
            }
            (Expect::Mark, 0) => return Ok(Some(Marks::fenced())),
            (Expect::ItsRow, 0) => {
                return Ok(Some(Fault::stop("the target does not have that row", "put the row back as it was")));
            }
            (Expect::NoOverwrite(rows), found) if found > rows => {
                let fix = "give each source table keys of its own, or a target table of its own";
                return Ok(Some(Fault::stop("another source table has a row with that key", fix)));
            }
            _ => *done += 1,
        }
    }
    Ok(None)
}
