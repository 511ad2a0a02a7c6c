//! Sections of `cdc.toml`. Keys appended to a result land in its last section.

use crate::TOPIC;

/// A server whose `databases` (a name or a pattern) are published to [`TOPIC`].
pub fn source(url: &str, databases: &str) -> String {
    format!("[servers.{TOPIC}]\nurl = \"{url}\"\ncapture = [\"{databases}.*\"]\n")
}

/// A source, a target and a sync between them.
pub fn one_way(sync: &str, source_url: &str, target_url: &str, databases: &str) -> String {
    let source = source(source_url, databases);
    format!(
        "{source}\n[servers.target]\nurl = \"{target_url}\"\n\n\
         [syncs.{sync}]\nfrom = \"{TOPIC}\"\nto = \"target\"\ntables = [\"{databases}.*\"]\n"
    )
}
