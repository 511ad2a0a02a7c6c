//! The lab: real database servers and the three programs, on loopback, in folders that go away afterwards.
//!
//! Whatever the lab cannot do, it reports by panicking, which fails the test that asked.

mod browser;
mod compare;
mod destinations;
mod flavor;
mod install;
mod load;
mod nats;
mod pipeline;
mod process;
mod proxy;
mod publisher;
pub mod replication;
mod router;
mod scratch;
mod server;
mod shards;
mod sites;
mod suite;
mod wait;
mod webhook;

pub use browser::Browser;
pub use compare::{assert_same_database, difference};
pub use destinations::{OpenSearch, Redis, S3, duckdb};
pub use flavor::Flavor;
pub use install::{debezium_jars, from_system, promtool, python_with_canal};
pub use load::{Load, inserts};
pub use nats::Nats;
pub use pipeline::{DATABASE, Pipeline, SYNC};
pub use process::{Output, Process, run};
pub use proxy::{Proxy, Side};
pub use publisher::{Publisher, link_client};
pub use router::{Router, python_with_pymysql, sysbench};
pub use scratch::{Folder, Port};
pub use server::{Position, Server, connect, quote};
pub use shards::{CLUSTER, Clients, Shards};
pub use sites::{SITE_NAMES, Sites};
pub use suite::{Backend, Background, Broker, EventStream, Page, Program, Suite, TOPIC, config, json_lines};
pub use wait::{PATIENCE, until, until_within, within};
pub use webhook::{Delivery, Webhook};
