//! Transactions on a server whose users write the same rows.
//!
//! The server itself ends such a transaction after a second of waiting, for a lock or for otter. So neither a frozen
//! otter nor a cut network keeps the users' rows locked for longer.

use crate::apply::Statement;

pub const COMMIT: &str = "COMMIT; SET wait_timeout = 300";
pub const ROLLBACK: &str = "ROLLBACK; SET wait_timeout = 300";

/// With `locks_gaps`, a statement that finds no row still keeps others from inserting it.
pub fn begin(locks_gaps: bool) -> Vec<Statement> {
    let limits = "SET wait_timeout = 1, net_read_timeout = 1, net_write_timeout = 1, innodb_lock_wait_timeout = 1, \
                  lock_wait_timeout = 1";
    let isolation = locks_gaps.then_some("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ");
    [limits].into_iter().chain(isolation).chain(["BEGIN"]).map(Statement::from).collect()
}
