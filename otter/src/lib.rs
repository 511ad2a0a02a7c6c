//! Applies change events to MySQL servers.
//!
//! `apply` is the engine, which turns changes into exactly-once transactions; `target` is what it knows of the server
//! that it writes to; `sync` composes them into a lasting copy; `commands` are the operator's, and `desk` answers
//! the broker's web page. `verify` compares tables, for `check`, `migrate` and `reshard`; the last two also use
//! what `job` has for any long job on live tables.

mod apply;
pub mod check;
pub mod commands;
mod desk;
mod job;
pub mod migrate;
mod reshard;
pub mod route;
mod sync;
mod target;
mod verify;

/// `1 row`, or `2 rows`.
fn counted(count: impl ToString, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// The broker's name for a sync's cursor.
fn subscription_name(sync: &str) -> String {
    format!("{}{sync}", cdc_link::OTTER_PREFIX)
}
