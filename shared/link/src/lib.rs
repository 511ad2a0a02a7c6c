//! The protocol between the broker and the other programs, and its client.
//!
//! Erosa and otter each hold a [`Link`]: an HTTP request upgraded to a two-way stream of batches and small JSON
//! messages. Commands use plain HTTP.

mod client;
mod desk;
mod job;
mod link;
mod messages;
mod state;
mod tls;

pub use client::BrokerClient;
pub use desk::{FromDesk, Matter, Question};
pub use job::{JobStatus, Progress};
pub use link::{BatchSender, COMPRESSION_HEADER, Frame, Link, PROTOCOL};
pub use messages::*;
pub use state::State;
pub use tls::{cause, certificates, http_client, tls_acceptor, use_ring};

/// In a topic's state: the patterns that erosa captures. The broker reads this to describe the topic's tables.
pub const CAPTURE_KEY: &str = "capture";
/// Begins the key of each table's definition there, which the broker reads too.
pub const TABLE_KEY: &str = "table/";
