//! A client's transaction, which a shard joins when a statement first goes there.
//!
//! It may read from any shards, and writes to one, so its commit is that shard's. Only a client that has allowed it gets
//! several commits.

use std::sync::Arc;

use cdc_shard::Shard;

use super::{
    Session,
    statement::{DONE, not_served},
};
use crate::{
    cluster::View,
    failure::{Code, Failure, Result, refuse},
    protocol::Outcome,
    sql::{Sql, text},
};

const NOTED_KEYS_MAX: usize = 10_000;
const OPENING_WORDS: [&str; 7] = ["read", "only", "write", "with", "consistent", "snapshot", ","];

#[derive(Default)]
pub struct Transaction {
    /// The statement that began it, unless autocommit is off and none did.
    opening: Option<Vec<u8>>,
    /// Each SET TRANSACTION that holds for it alone.
    pub characteristics: Vec<Vec<u8>>,
    /// Each with its statement, and the shards that had been written to.
    savepoints: Vec<(String, Vec<u8>, Vec<Shard>)>,
    /// The one under which it first used a shard.
    view: Option<Arc<View>>,
    written_keys: Vec<i128>,
    has_written_any_key: bool,
}

impl Transaction {
    pub fn has_begun(&self) -> bool {
        self.view.is_some()
    }
}

impl Session {
    pub fn is_in_transaction(&self) -> bool {
        self.transaction.opening.is_some() || !self.settings.autocommits && self.transaction.has_begun()
    }

    /// Whether each statement stands by itself.
    pub(super) fn is_autocommitting(&self) -> bool {
        self.settings.autocommits && self.transaction.opening.is_none()
    }

    pub(super) async fn join(&mut self, index: usize) -> Result<()> {
        if self.is_autocommitting() && self.transaction.characteristics.is_empty() {
            return Ok(());
        }
        let (transaction, link) = (&mut self.transaction, &mut self.links[index]);
        let began = transaction.view.get_or_insert_with(|| self.view.clone());
        if began.map.shards != self.view.map.shards {
            // Its snapshot there would lack the rows that the shard has been given since.
            let old_place = link.seat.shard.place_in(&began.map.shards);
            if !link.state.is_joined || !old_place.is_some_and(|old| link.seat.place.is_within(old)) {
                return Err(Failure::Moved);
            }
        }
        if !link.state.is_joined {
            let savepoints = transaction.savepoints.iter().map(|(_, statement, _)| statement);
            for statement in transaction.characteristics.iter().chain(&transaction.opening).chain(savepoints) {
                link.backend.run(statement).await?;
            }
            link.state.is_joined = true;
        }
        Ok(())
    }

    /// Makes the next reads of each link see one state, and returns false if the session rules that out.
    pub async fn hold_snapshots(&mut self, links: &[usize]) -> Result<bool> {
        if self.locks_tables || !self.transaction.characteristics.is_empty() {
            return Ok(false);
        }
        if !self.is_autocommitting() {
            let server = &self.router().facts.server;
            let name = if server.version < if server.mariadb { 110100 } else { 50720 } {
                "tx_isolation"
            } else {
                "transaction_isolation"
            };
            let level = self.links[links[0]].backend.query(format!("SELECT @@{name} LIMIT 1")).await?;
            return Ok(level.cell(0).is_some_and(|level| !level.ends_with(b"COMMITTED")));
        }
        for link in links {
            let link = &mut self.links[*link];
            link.backend.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
            link.backend.run("START TRANSACTION READ ONLY").await?;
            link.state.is_joined = true;
        }
        Ok(true)
    }

    /// `numbers` are the keys that a statement may write, if they are known.
    pub(super) fn will_write(&mut self, numbers: Option<&[i128]>) {
        let transaction = &mut self.transaction;
        match numbers.filter(|numbers| transaction.written_keys.len() + numbers.len() < NOTED_KEYS_MAX) {
            Some(numbers) => transaction.written_keys.extend(numbers),
            None => transaction.has_written_any_key = true,
        }
    }

    /// Call it once the writes are committed, and before the client hears of that.
    pub(super) fn note_writes(&mut self) {
        let Transaction { written_keys, has_written_any_key, .. } = &mut self.transaction;
        if *has_written_any_key || !written_keys.is_empty() {
            self.worker.router.cluster.writes.note((!*has_written_any_key).then_some(&written_keys[..]));
            (*written_keys, *has_written_any_key) = Default::default();
        }
    }

    pub(super) async fn end_statement(&mut self) {
        if self.last.time.is_some() {
            Box::pin(self.start_clock()).await;
        }
        if self.is_in_transaction() {
            return;
        }
        self.note_writes();
        if self.transaction.has_begun() || self.links.iter().any(|link| link.state.is_joined) {
            let _ = Box::pin(self.end_transaction(false)).await;
        }
    }

    /// After an error with which one shard may have rolled back.
    pub(super) async fn settle_transaction(&mut self, code: u16) {
        let mut is_gone = code == Code::DEADLOCK.0;
        for link in self.links.iter_mut().filter(|link| link.state.is_joined && code == Code::LOCK_WAIT_TIMEOUT.0) {
            let was_open = link.backend.is_in_transaction();
            is_gone |= link.backend.run("DO 0").await.is_err() || was_open && !link.backend.is_in_transaction();
        }
        if is_gone {
            let _ = self.end_transaction(false).await;
        }
    }

    /// Rolls back on the shards. The client's transaction stays open, and is as it was before its first statement.
    pub(super) async fn leave_shards(&mut self) {
        for link in &mut self.links {
            let is_open = std::mem::take(&mut link.state.is_joined) || link.backend.is_in_transaction();
            link.state.has_written = false;
            if is_open && let Err(failure) = link.backend.run("ROLLBACK").await {
                link.backend.lose(failure);
            }
        }
        self.transaction.view = None;
    }

    pub(super) async fn end_transaction(&mut self, commits: bool) -> Result<()> {
        let writers: Vec<_> =
            (0..self.links.len()).filter(|index| commits && self.links[*index].state.has_written).collect();
        let mut outcome = self.commit_each(&writers).await;
        // Statements that found no rows may have had triggers.
        for link in
            self.links.iter_mut().filter(|link| commits && (link.state.is_joined || link.backend.is_in_transaction()))
        {
            if outcome.is_ok() && link.backend.is_usable() {
                outcome = link
                    .backend
                    .run("COMMIT")
                    .await
                    .or_else(|failure| if link.state.is_bound { Err(failure) } else { Ok(()) });
                link.state.is_joined = false;
            }
        }
        self.note_writes();
        self.leave_shards().await;
        self.transaction = Transaction::default();
        outcome
    }

    /// Stops at the first that fails.
    pub(super) async fn commit_each(&mut self, links: &[usize]) -> Result<()> {
        if let Some(gone) = links.iter().copied().find(|index| !self.links[*index].backend.is_usable()) {
            let message = format!(
                "otter route: the connection to shard `{}` is lost, so nothing is committed",
                self.links[gone].seat.shard
            );
            return Err(Code::SHARD_UNREACHABLE.failure(message));
        }
        for (position, index) in links.iter().enumerate() {
            match self.links[*index].backend.run("COMMIT").await {
                Ok(()) => (self.links[*index].state.is_joined, self.links[*index].state.has_written) = (false, false),
                Err(failure) if position == 0 => return Err(failure),
                Err(failure) => {
                    let done: Vec<_> =
                        links[..position].iter().map(|index| self.links[*index].seat.shard.to_string()).collect();
                    let message = format!(
                        "otter route: committed only on {}, and not on the other shards: {failure}",
                        done.join(", ")
                    );
                    tracing::error!("{message}");
                    return Err(Code::OTHER.failure(message));
                }
            }
        }
        Ok(())
    }

    /// Refuses a write to this shard if the transaction has written to another.
    pub(super) fn check_one_writer(&self, index: usize) -> Result<()> {
        let shard = &self.view.seats[index].shard;
        match self.links.iter().any(|link| link.state.has_written && link.seat.shard != *shard) {
            true => self.check_may_spread("this transaction has written to another shard"),
            false => Ok(()),
        }
    }

    pub(super) fn check_may_spread(&self, reason: &str) -> Result<()> {
        let fix = "write one shard at a time, or allow separate commits with `SET @otter_cross_shard_writes = 1`";
        if self.settings.spreads_writes {
            Ok(())
        } else {
            Err(refuse(format_args!("{reason}, so it would not be atomic"), fix))
        }
    }

    pub(super) async fn control_transaction(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        let words: Vec<_> =
            sql.all().filter(|at| *at != 1 || !sql.is(1, "work")).map(|at| sql.lower_name(at)).collect();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        match words[..] {
            ["begin"] => self.begin(b"BEGIN".to_vec()).await?,
            ["start", "transaction", ref rest @ ..] if rest.iter().all(|word| OPENING_WORDS.contains(word)) => {
                self.begin(sql.copy(sql.all())).await?;
                if rest.contains(&"snapshot") {
                    self.shard_links(&Vec::from_iter(0..self.view.seats.len())).await?;
                }
            }
            [verb @ ("commit" | "rollback")] | [verb @ ("commit" | "rollback"), "and", "no", "chain"] => {
                self.end_transaction(verb == "commit").await?
            }
            [verb @ ("commit" | "rollback"), "and", "chain"] => {
                let Transaction { opening, characteristics, .. } = &self.transaction;
                let (opening, characteristics) = (opening.clone().or(Some(b"BEGIN".to_vec())), characteristics.clone());
                self.end_transaction(verb == "commit").await?;
                self.transaction = Transaction { opening, characteristics, ..Transaction::default() };
            }
            ["savepoint", name] if !self.is_autocommitting() => {
                self.on_joined(sql).await?;
                self.transaction.savepoints.retain(|(other, ..)| other != name);
                let written = self
                    .links
                    .iter()
                    .filter(|link| link.state.has_written)
                    .map(|link| link.seat.shard.clone())
                    .collect();
                self.transaction.savepoints.push((name.to_owned(), text!("SAVEPOINT ", sql.token(1)), written));
            }
            ["savepoint", _] => {}
            [verb @ "release", "savepoint", name]
            | [verb @ "rollback", "to", name]
            | [verb @ "rollback", "to", "savepoint", name] => {
                let unknown = || Code::UNKNOWN_SAVEPOINT.failure(format_args!("SAVEPOINT {name} does not exist"));
                let position =
                    self.transaction.savepoints.iter().position(|(other, ..)| other == name).ok_or_else(unknown)?;
                self.on_joined(sql).await?;
                for link in self.links.iter_mut().filter(|_| verb == "rollback") {
                    link.state.has_written &= self.transaction.savepoints[position].2.contains(&link.seat.shard);
                }
                self.transaction.savepoints.truncate(position + usize::from(verb == "rollback"));
            }
            _ => return Err(not_served(sql)),
        }
        DONE
    }

    async fn begin(&mut self, opening: Vec<u8>) -> Result<()> {
        let characteristics =
            if self.is_in_transaction() { Vec::new() } else { self.transaction.characteristics.clone() };
        self.end_transaction(true).await?;
        self.unlock_tables().await?;
        self.transaction = Transaction { opening: Some(opening), characteristics, ..Transaction::default() };
        Ok(())
    }

    async fn on_joined(&mut self, sql: &Sql<'_>) -> Result<()> {
        for link in self.links.iter_mut().filter(|link| link.state.is_joined) {
            link.backend.run(sql.bytes).await?;
        }
        Ok(())
    }
}
