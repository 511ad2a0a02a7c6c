//! The MySQL protocol, on both sides of the router.
//!
//! Both sides use one dialect of it, with EOF packets and without session tracking. So a shard's rows reach a client as
//! they are, and only the packet that ends a reply is written anew.

mod backend;
mod binary;
mod client;
mod login;
mod packets;
mod reply;

pub use backend::{Answer, Backend, Described, Head};
pub use binary::{Parameters, fits};
pub use client::{Capture, Client, Outcome};
pub use login::{Door, Visitor};
pub use reply::{Cell, Column, Done, Row, cells, put_cell};
