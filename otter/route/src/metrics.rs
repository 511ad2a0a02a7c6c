//! What a router tells Prometheus.

use std::sync::Arc;

use cdc_monitor::{Counter, Sheet};

use crate::Router;

pub struct Counters {
    pub commands: Counter,
    pub errors: Counter,
}

impl Counters {
    pub fn new(cluster: &str) -> Self {
        let counter = |name, help| cdc_monitor::lasting().counter(name, help, &[("cluster", cluster)]);
        Self {
            commands: counter("cdc_router_commands", "Queries and other commands from clients"),
            errors: counter("cdc_router_errors", "Commands that were answered with an error"),
        }
    }
}

pub fn observe(router: &Arc<Router>) {
    let router = Arc::downgrade(router);
    cdc_monitor::observe(move |sheet| router.upgrade().into_iter().for_each(|router| describe(&router, sheet)));
}

fn describe(Router { cluster, presences, .. }: &Router, sheet: &mut Sheet) {
    let (view, label) = (cluster.view(), ("cluster", cluster.name.as_str()));
    for (name, help, value) in [
        ("cdc_router_sessions", "Clients that have signed in", presences.count() as f64),
        ("cdc_router_sessions_max", "The limit on them", cluster.settings.router.max_connections as f64),
        ("cdc_router_map_version", "The version of the shard map that it routes by", view.map.version as f64),
    ] {
        sheet.gauge(name, help, &[label]).set(value);
    }
    for seat in &view.seats {
        let labels = [label, ("shard", &seat.shard.to_string())];
        sheet
            .gauge("cdc_router_shard_down", "1 if the shard did not answer last time", &labels)
            .set(seat.is_down().into());
    }
}
