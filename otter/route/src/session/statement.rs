//! Takes one statement to its end: through a switch if need be, and with what the next may ask about it.

use std::{
    mem::take,
    time::{Duration, Instant},
};

use mysql_common::constants::StatusFlags;

use super::{Session, prepared::Bound};
use crate::{
    failure::{Code, Failure, Result, refuse},
    protocol::{Done, Outcome, Row},
    sql::{Mode, Sql},
};

const REWRITES_MAX: usize = 64;
const HOLD_MAX: Duration = Duration::from_secs(30);
/// Of syntax, and of unknown tables and columns.
const OWN_ERRORS: [u16; 3] = [1064, 1146, 1054];

/// A warning about the statement's text, which every shard gives.
const DEPRECATED: &[u8] = b"1287";

/// What later statements can learn of earlier ones.
#[derive(Default)]
pub struct Last {
    pub insert_id: u64,
    pub row_count: i64,
    pub found_rows: u64,
    pub warnings: Warnings,
    /// Of the statement that is running.
    pub new_warnings: Warnings,
    pub new_found_rows: Option<u64>,
    /// Its time, if it has stopped the clock.
    pub time: Option<String>,
    /// It only shows the warnings.
    pub keeps_warnings: bool,
}

#[derive(Default, Clone)]
pub struct Warnings {
    pub count: u16,
    /// As SHOW WARNINGS has them.
    pub rows: Vec<Row>,
}

impl Warnings {
    pub fn errors(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row[0].as_deref() == Some(b"Error"))
    }
}

pub const DONE: Result<Outcome> = Ok(Outcome::Done(Done::NOTHING));

impl Session {
    pub(super) fn status(&self, has_more: bool) -> StatusFlags {
        let mut status = StatusFlags::empty();
        status.set(StatusFlags::SERVER_STATUS_AUTOCOMMIT, self.settings.autocommits);
        status.set(StatusFlags::SERVER_STATUS_IN_TRANS, self.is_in_transaction());
        status.set(StatusFlags::SERVER_MORE_RESULTS_EXISTS, has_more);
        status
            .set(StatusFlags::SERVER_STATUS_NO_BACKSLASH_ESCAPES, self.settings.dialect.has(Mode::NoBackslashEscapes));
        status
    }

    pub(super) async fn answer(&mut self, sql: &Sql<'_>, bound: Option<&Bound>, has_more: bool) -> Result<()> {
        let (has_begun, mut held_since) = (self.transaction.has_begun(), None);
        self.client.status = self.status(has_more);
        let outcome = loop {
            self.follow_map()?;
            (self.last.new_warnings, self.last.new_found_rows) = Default::default();
            match self.run(sql, bound).await {
                Ok(outcome) => break outcome,
                Err(failure) => Box::pin(self.try_again(sql, failure, has_begun, &mut held_since)).await?,
            }
        };
        self.end_statement().await;
        self.client.status = self.status(has_more);
        let warnings = self.last.new_warnings.count;
        if !take(&mut self.last.keeps_warnings) {
            self.last.warnings = take(&mut self.last.new_warnings);
        }
        match outcome {
            Outcome::Done(done) => {
                self.last.row_count = done.affected as i64;
                self.client.ok(&Done { warnings, ..done });
            }
            Outcome::Rows => {
                (self.last.row_count, self.last.found_rows) =
                    (-1, self.last.new_found_rows.unwrap_or(self.client.rows_sent));
                self.client.eof(warnings);
            }
        }
        Ok(())
    }

    pub(super) async fn run(&mut self, sql: &Sql<'_>, bound: Option<&Bound>) -> Result<Outcome> {
        if uses_rows(sql) { self.use_rows(sql, bound).await } else { Box::pin(self.run_rare(sql)).await }
    }

    /// Runs a statement that the router has made of the client's.
    pub(super) async fn run_instead(&mut self, text: &[u8]) -> Result<Outcome> {
        if self.rewrites == REWRITES_MAX {
            return Err(refuse("it takes too many steps", "split it"));
        }
        self.check_parameters_fit()?;
        let sql = Sql::of(text, self.settings.dialect)?;
        self.rewrites += 1;
        let outcome = Box::pin(self.run(&sql, None)).await;
        self.rewrites -= 1;
        outcome
    }

    async fn run_rare(&mut self, sql: &Sql<'_>) -> Result<Outcome> {
        match &*sql.token(0).to_ascii_lowercase() {
            b"" => self.run_anywhere(sql.bytes).await,
            b"begin" | b"start" | b"commit" | b"rollback" | b"savepoint" | b"release" => {
                self.control_transaction(sql).await
            }
            b"set" => self.set(sql).await,
            b"use" if sql.len() == 2 => self.router().door.check_database(sql.name(1).as_bytes()).and(DONE),
            b"show" => self.show(sql).await,
            b"describe" | b"desc" | b"explain" => self.explain(sql).await,
            b"prepare" | b"execute" | b"deallocate" => self.run_named(sql).await,
            b"drop" if sql.is(1, "prepare") => self.run_named(sql).await,
            b"create" | b"alter" | b"drop" | b"rename" | b"truncate" => self.change_schema(sql).await,
            b"analyze" | b"optimize" | b"check" | b"repair" => self.maintain(sql).await,
            b"lock" | b"unlock" => self.lock_tables(sql).await,
            b"kill" => self.run_kill(sql).await,
            _ => Err(not_served(sql)),
        }
    }

    pub(super) async fn run_anywhere(&mut self, text: &[u8]) -> Result<Outcome> {
        let link = self.any_link().await?;
        self.links[link].backend.run(text).await?;
        self.keep_warnings(link).await.map(Outcome::Done)
    }

    /// Returns the end of the link's last reply. Its warnings are fetched at once, as the router's next word there would
    /// clear them.
    pub async fn keep_warnings(&mut self, link: usize) -> Result<Done> {
        let (backend, kept) = (&mut self.links[link].backend, &mut self.last.new_warnings);
        let done = backend.done.clone();
        if done.warnings > 0 {
            let mut rows = Box::pin(backend.query("SHOW WARNINGS")).await?.rows;
            let is_repeated = |row: &mut Row| row[1].as_deref() == Some(DEPRECATED) && kept.rows.contains(row);
            let repeated = rows.extract_if(.., is_repeated).count() as u16;
            kept.count = kept.count.saturating_add(done.warnings.saturating_sub(repeated));
            kept.rows.extend(rows);
        }
        Ok(done)
    }

    /// Returns when it is time for the next attempt, or with the failure that the client is to get.
    async fn try_again(
        &mut self,
        sql: &Sql<'_>,
        failure: Failure,
        has_begun: bool,
        held_since: &mut Option<Instant>,
    ) -> Result<()> {
        if matches!(failure, Failure::Client(_)) {
            return Err(failure);
        }
        self.drain_links().await;
        if !matches!(failure, Failure::Outdated | Failure::Moved) {
            return Err(self.prefer_own_error(sql.bytes, failure).await);
        }
        let is_lost = has_begun && matches!(failure, Failure::Moved);
        if is_lost || !self.client.rewind() {
            let message = "The shard of this transaction has moved, so it is rolled back; try restarting transaction";
            return Err(Code::DEADLOCK.failure(message));
        }
        if !has_begun {
            self.leave_shards().await;
        }
        let (held, cluster) = (held_since.get_or_insert_with(Instant::now).elapsed(), &self.worker.router.cluster);
        self.check_not_interrupted()?;
        if held > HOLD_MAX {
            let message = format!("otter route: no shard takes this key; see `otter reshard status {}`", cluster.name);
            return Err(Code::LOCK_WAIT_TIMEOUT.failure(message));
        }
        cluster.await_switch(&self.view, held).await;
        Ok(())
    }

    pub fn check_not_interrupted(&self) -> Result<()> {
        if self.presence.is_interrupted() {
            Err(Code::INTERRUPTED.failure("Query execution was interrupted"))
        } else {
            Ok(())
        }
    }

    /// A statement that is refused may simply be wrong, which a server can tell without running it.
    pub(super) async fn prefer_own_error(&mut self, text: &[u8], failure: Failure) -> Failure {
        if !failure.is(Code::REFUSED) {
            return failure;
        }
        let check = async {
            let link = self.any_link().await?;
            let id = self.links[link].backend.prepare(text).await?.id;
            self.links[link].backend.close_statement(id).await
        };
        check.await.err().filter(|own| own.code().is_some_and(|code| OWN_ERRORS.contains(&code))).unwrap_or(failure)
    }

    /// Tells the client of a failure. Fails if the session cannot go on.
    pub(super) async fn recover(&mut self, failure: Failure) -> Result<()> {
        let error = match failure {
            Failure::Client(_) => return Err(failure),
            Failure::Sql(error) => *error,
            Failure::Lost(why) => Code::SHARD_UNREACHABLE
                .error(format_args!("otter route: {why}; a write or a commit may or may not have taken effect")),
            moved => Code::DEADLOCK.error(moved),
        };
        self.drain_links().await;
        self.client.rewind();
        // As with one server, the client must not go on as if its transaction or its locks were still there.
        if self.links.iter().any(|link| link.backend.is_broken() && self.depends_on(link)) {
            self.note_writes();
            return self.part(error.into()).await;
        }
        self.settle_transaction(error.code).await;
        self.end_statement().await;
        let row = [b"Error".to_vec(), error.code.to_string().into(), error.message.clone()];
        (self.last.warnings, self.last.row_count) = (Warnings { count: 1, rows: vec![row.map(Some).into()] }, -1);
        self.client.error(&error);
        Ok(())
    }
}

pub fn uses_rows(sql: &Sql) -> bool {
    sql.is_any(0, &["select", "insert", "update", "delete", "replace", "with", "(", "do"])
}

pub fn not_served(sql: &Sql) -> Failure {
    refuse(
        format_args!("`{}` has no meaning for a whole cluster", sql.show(0..sql.len().min(3))),
        "run it on the shards' servers",
    )
}
