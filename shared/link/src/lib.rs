//! The protocol between the broker and the other programs, and its client.
//!
//! Erosa and otter each hold a [`Link`]: an HTTP request upgraded to a two-way stream of batches and small JSON
//! messages. Commands use plain HTTP.

mod client;
mod link;
mod messages;
mod tls;

pub use client::BrokerClient;
pub use link::{BatchSender, COMPRESSION_HEADER, Frame, Link, PROTOCOL};
pub use messages::*;
pub use tls::{cause, certificates, http_client, use_ring};
