//! Runs groups on several connections and commits them in their order.
//!
//! A group commits only after the one before it has, and fails if that one does. So the target always holds a prefix
//! of the groups, each of which ends between source transactions, and the highest mark says how long the prefix is.

use std::{collections::VecDeque, sync::Arc};

use cdc_change::Cursor;
use cdc_config::MysqlUrl;
use cdc_mysql::Connection;
use cdc_program::{Fault, Result};
use futures_util::future::BoxFuture;
use tokio::{sync::oneshot, task::JoinHandle};

use super::{
    Failure, Group,
    group::{Footprint, Script},
    run_statements,
};
use crate::target::{self, brief, marks::Marks};

/// Has the last word on a group, once its rows are written and locked.
pub type Gate = BoxFuture<'static, Result<(), Failure>>;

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
    is_brief: bool,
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
        Self {
            url,
            marks,
            is_brief: false,
            idle,
            flights: VecDeque::new(),
            last_commit: None,
            is_open: false,
            committed: None,
        }
    }

    /// For a target whose users write the same rows: see [`brief`].
    pub fn brief(self) -> Self {
        Self { is_brief: true, ..self }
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
        self.submit_gated(group, end, commits, None).await
    }

    pub async fn submit_gated(
        &mut self,
        group: Group<'_>,
        end: Cursor,
        commits: bool,
        gate: Option<Gate>,
    ) -> Result<(), Failure> {
        let origin = group.origin;
        let earlier: Vec<_> = self.flights.iter().map(|flight| flight.footprint.clone()).collect();
        let Script { mut early, mut late, checks, footprint, locks_gaps } = group.into_script(&earlier)?;
        let continues = std::mem::replace(&mut self.is_open, !commits);
        // The open transaction's lane lands last, so it is then on top.
        while self.idle.is_empty() || (continues && !self.flights.is_empty()) {
            self.land().await?;
        }
        let mut lane = self.idle.pop().expect("one has landed");
        let is_brief = self.is_brief;
        let opening = match (continues, is_brief) {
            (true, _) => Vec::new(),
            (false, true) => brief::begin(locks_gaps || !commits),
            (false, false) => vec!["BEGIN".into()],
        };
        early.splice(
            ..0,
            opening.into_iter().chain([self.marks.mark_from(lane.number, commits.then_some(end), origin)]),
        );

        // A gate takes as long as a commit, so it should not wait for the commits before it.
        let (early_gate, gate) = if late.is_empty() { (gate, None) } else { (None, gate) };
        late.extend(checks);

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
            if let Some(gate) = early_gate {
                gate.await?;
            }
            if let Some(before) = before {
                before.await.map_err(|_| Fault::retry("an earlier group failed", "none"))?;
            }
            run_statements(connection, late).await?;
            if let Some(gate) = gate {
                gate.await?;
            }
            if commits {
                connection.execute(if is_brief { brief::COMMIT } else { "COMMIT" }).await?;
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
