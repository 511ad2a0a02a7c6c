//! Applies change events to MySQL servers.
//!
//! `apply` is the engine, which turns changes into exactly-once transactions; `target` is what it knows of the server
//! that it writes to; `sync` composes them into a one-way copy; `commands` are the operator's.

mod apply;
pub mod commands;
mod sync;
mod target;

/// The broker's name for a sync's cursor.
fn subscription_name(sync: &str) -> String {
    format!("otter.{sync}")
}
