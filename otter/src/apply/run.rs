//! Runs statements on one connection, and checks what each has found.

use cdc_change::{Cursor, Damage};
use cdc_mysql::{Connection, ErrorCode};
use cdc_program::{Fault, Result};
use mysql_async::prelude::Queryable;

use super::{Expect, Statement};
use crate::target::{CLASH_GUARD, marks::Marks};

const DUPLICATE_KEY: u16 = 1062;
/// A failed CHECK on MySQL and on MariaDB, and a row that fits no partition.
const OTHER_CONSTRAINTS: [u16; 3] = [3819, 4025, 1526];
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
            (Err(_), Some(Statement { sql, displaces: Some(length), .. })) if clashes => {
                done += 1;
                connection.execute([b"REPLACE", &sql["INSERT".len()..*length]].concat()).await.err()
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
