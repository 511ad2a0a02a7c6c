//! Runs statements on one connection, and checks what each has found.

use cdc_change::{Cursor, Damage};
use cdc_mysql::{Connection, ErrorCode};
use cdc_program::{Fault, Result};
use mysql_async::{QueryResult, TextProtocol, prelude::Queryable};

use super::{Expect, Statement};
use crate::target::{CLASH_GUARD, marks::Marks};

const DUPLICATE_KEY: u16 = 1062;
/// A failed CHECK on MySQL and on MariaDB, and a row that fits no partition.
const OTHER_CONSTRAINTS: [u16; 3] = [3819, 4025, 1526];
/// Warnings that say nothing of a value: a deprecated character set, and a statement that is unsafe to log as text.
const HARMLESS_WARNINGS: [u16; 2] = [1287, 1592];
/// Small statements travel together, up to this size.
const PACKET_BYTES: usize = 256 << 10;

pub struct Failure {
    pub fault: Fault,
    /// The event at fault, if it is known.
    pub offset: Option<u64>,
    /// Where the group ends, if one failed.
    pub group_end: Option<u64>,
    /// Other rows stand in the way of the write, and nothing else does.
    pub is_conflict: bool,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, offset: None, group_end: None, is_conflict: false }
    }
}

impl From<Damage> for Failure {
    fn from(damage: Damage) -> Self {
        Fault::stop(damage.to_string(), "run the same release of erosa and otter").into()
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

pub async fn run_statements(connection: &mut Connection, statements: Vec<Statement>) -> Result<(), Failure> {
    let mut rest = &statements[..];
    while !rest.is_empty() {
        let mut bytes = 0;
        let fits = |statement: &&Statement| {
            bytes += statement.sql.len() + 1;
            bytes <= PACKET_BYTES
        };
        let packet = &rest[..rest.iter().take_while(fits).count().max(1)];
        if packet[0].sql.len() >= connection.server.packet_bytes_max {
            let error = format!("a statement of {} bytes is too large for {}", packet[0].sql.len(), connection.url);
            return Err(Fault::stop(error, "raise `max_allowed_packet` on that server").into());
        }
        let mut done = 0;
        let outcome = run_packet(connection, packet, &mut done).await;
        let failed = packet.get(done);
        let has_guard = |statement: &Statement| String::from_utf8_lossy(&statement.sql).contains(CLASH_GUARD);
        let code = outcome.as_ref().err().and_then(ErrorCode::of);
        let is_guard = code == Some(ErrorCode::OVERFLOW) && failed.is_some_and(has_guard);
        let clashes = is_guard || code == Some(DUPLICATE_KEY);
        let fault = match (outcome, failed) {
            (Ok(None), _) => None,
            (Err(_), Some(&Statement { ref sql, displaces: Some(length), may_cut_text, .. })) if clashes => {
                done += 1;
                let replace = Statement { may_cut_text, ..[b"REPLACE", &sql["INSERT".len()..length]].concat().into() };
                run_packet(connection, &[replace], &mut 0).await.unwrap_or_else(|error| Some(connection.fault(&error)))
            }
            (Err(_), _) if is_guard => Some(Fault::stop(
                "it clashes with another row on a unique key of the target",
                "remove that row there, or make the key as the source has it",
            )),
            (Err(error), _) => Some(connection.fault(&error)),
            (Ok(fault), _) => fault,
        };
        if let Some(fault) = fault {
            let is_conflict = clashes || code.is_some_and(|code| OTHER_CONSTRAINTS.contains(&code));
            return Err(match failed.and_then(|statement| statement.change.as_ref()) {
                Some((offset, change)) => Failure { offset: Some(*offset), is_conflict, ..fault.about(change).into() },
                None => Failure { is_conflict, ..fault.into() },
            });
        }
        rest = &rest[done..];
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
        [one] if !one.may_cut_text => &one.sql,
        _ => {
            let texts = packet.iter().flat_map(|statement| {
                [&statement.sql[..]].into_iter().chain(statement.may_cut_text.then_some(&b"SHOW WARNINGS"[..]))
            });
            joined = texts.collect::<Vec<_>>().join(&b';');
            &joined
        }
    };
    let mut results = connection.driver.query_iter(&sql[..]).await?;
    for statement in packet {
        // The driver holds a statement's error back until its result is passed.
        let (found, warnings) = (results.affected_rows(), results.warnings());
        results.next().await?;
        let cuts = statement.may_cut_text && harmless_warnings(&mut results).await? < warnings.into();
        match (statement.expect, found) {
            _ if cuts => {
                return Ok(Some(Fault::stop(
                    "the target would cut a value",
                    "give the column the source's type there",
                )));
            }
            (Expect::SameComputed, 0) => {
                let error = "a stored generated column depends on the writer's time zone, and comes out otherwise on the target";
                return Ok(Some(Fault::stop(error, "make it a plain column there with ALTER TABLE … MODIFY")));
            }
            (Expect::NoTrigger, 1..) => {
                return Ok(Some(Fault::retry("a trigger has been created on a synced table", "see the next message")));
            }
            (Expect::Mark, 0) => return Ok(Some(Marks::fenced())),
            (Expect::ItsRow, 0) => {
                return Ok(Some(Fault::stop("the target does not have that row", "put the row back as it was")));
            }
            (Expect::TheirRows(rows), found) if found != rows => {
                return Ok(Some(Fault::stop("the target does not have those rows", "put them back as they were")));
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

/// Reads the result of a SHOW WARNINGS. Those that the server leaves off its list may be anything.
async fn harmless_warnings(results: &mut QueryResult<'_, '_, TextProtocol>) -> mysql_async::Result<usize> {
    let listed = results.collect::<(Vec<u8>, u16, Vec<u8>)>().await?;
    Ok(listed.iter().filter(|(_, code, _)| HARMLESS_WARNINGS.contains(code)).count())
}
