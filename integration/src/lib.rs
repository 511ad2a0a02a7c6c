//! The lab: real database servers and the three programs, on loopback, in folders that go away afterwards.
//!
//! Whatever the lab cannot do, it reports by panicking, which fails the test that asked.

mod compare;
mod flavor;
mod install;
mod load;
mod pipeline;
mod process;
mod proxy;
mod scratch;
mod server;
mod sites;
mod suite;
mod wait;

pub use compare::{assert_same_database, difference};
pub use flavor::Flavor;
pub use load::{Load, inserts};
pub use pipeline::{DATABASE, Pipeline, SYNC};
pub use process::{Output, Process, run};
pub use proxy::Proxy;
pub use scratch::{Folder, Port};
pub use server::{Position, Server, connect, quote};
pub use sites::{SITE_NAMES, Sites};
pub use suite::{Background, Broker, Page, Program, Suite, TOPIC, config, json_lines};
pub use wait::{PATIENCE, until, until_within, within};
