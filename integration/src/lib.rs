//! The lab: real database servers and the three programs, on loopback, in folders that go away afterwards.
//!
//! Whatever the lab cannot do, it reports by panicking, which fails the test that asked.

mod compare;
mod flavor;
mod install;
mod process;
mod scratch;
mod server;
mod wait;

pub use compare::{assert_same_database, difference};
pub use flavor::Flavor;
pub use process::{Output, Process, run};
pub use scratch::{Folder, Port};
pub use server::{Position, Server, connect, quote};
pub use wait::{PATIENCE, until, until_within, within};
