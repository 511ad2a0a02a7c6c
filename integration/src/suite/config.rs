//! Sections of `cdc.toml`. Keys appended to a result land in its last section.

use crate::TOPIC;

/// A server whose `databases` (a name or a pattern) are published to [`TOPIC`].
pub fn source(url: &str, databases: &str) -> String {
    format!("[servers.{TOPIC}]\nurl = \"{url}\"\ncapture = [\"{databases}.*\"]\n")
}

/// [`TOPIC`] for a [`crate::Publisher`]. No program that would connect to its server is started.
pub fn topic_alone() -> String {
    source("mysql://nobody@127.0.0.1", "shop")
}

/// A source, a target and a sync between them.
pub fn one_way(sync: &str, source_url: &str, target_url: &str, databases: &str) -> String {
    let source = source(source_url, databases);
    format!(
        "{source}\n[servers.target]\nurl = \"{target_url}\"\n\n\
         [syncs.{sync}]\nfrom = \"{TOPIC}\"\nto = \"target\"\ntables = [\"{databases}.*\"]\n"
    )
}

/// A captured server whose topic is on the broker at `broker_url`.
///
/// For two brokers, make two suites and give each a section for both servers. A suite's eromanga serves the topics
/// that name its own `broker.url()`; the other suite may reach it through a [`crate::Proxy`].
pub fn site(name: &str, url: &str, databases: &str, broker_url: &str) -> String {
    format!("[servers.{name}]\nurl = \"{url}\"\ncapture = [\"{databases}.*\"]\nbroker = \"{broker_url}\"\n")
}
