//! The overview as Prometheus metrics.

use cdc_monitor::Sheet;

use crate::overview::{Cluster, Overview, Reader, Source};

type Figure = (&'static str, &'static str, Option<f64>);

pub fn text(overview: &Overview) -> String {
    let mut sheet = Sheet::default();
    overview.topics.iter().for_each(|topic| describe_topic(topic, &mut sheet));
    overview.readers.iter().for_each(|reader| describe_reader(reader, &mut sheet));
    overview.clusters.iter().for_each(|cluster| describe_cluster(cluster, &mut sheet));
    cdc_monitor::scrape(sheet)
}

fn describe_topic(Source { status: topic, .. }: &Source, sheet: &mut Sheet) {
    let labels = [("topic", topic.topic.as_str())];
    sheet.counter("cdc_topic_events", "Offsets published", &labels).inc_by(topic.end);
    let figures = [
        ("cdc_topic_lag_seconds", "How far the topic is behind its source", Some(topic.lag_seconds)),
        ("cdc_topic_bytes", "The size of what it holds", Some(topic.bytes as f64)),
        ("cdc_topic_capturing", "1 while an erosa is connected", Some(topic.capturing.into())),
        ("cdc_topic_faulty", "1 while an error or a lack of room holds up capture", Some(topic.fault.is_some().into())),
    ];
    set(sheet, &labels, figures);
}

fn describe_reader(reader: &Reader, sheet: &mut Sheet) {
    let Reader { kind, name, subscription, topic, state, sink, .. } = reader;
    let labels = [("kind", *kind), ("name", name), ("subscription", subscription), ("topic", topic)];
    let with_state = [labels.as_slice(), &[("state", state)]].concat();
    sheet.gauge("cdc_reader_state", "1 for the state that it is in", &with_state).set(1.0);
    let figures = [
        ("cdc_reader_offset", "It has acknowledged all before this", Some(reader.acknowledged as f64)),
        ("cdc_reader_lag_seconds", "How far it is behind the source", reader.lag_seconds),
        ("cdc_reader_backlog_events", "Offsets that it has not acknowledged", Some(reader.lag_events as f64)),
        (
            "cdc_sink_dead_letters",
            "Rows that its destination has refused",
            sink.as_ref().map(|sink| sink.dead_letters as f64),
        ),
        (
            "cdc_sink_stale_tables",
            "Tables that it is yet to read again",
            sink.as_ref().map(|sink| sink.stale_tables as f64),
        ),
    ];
    set(sheet, &labels, figures);
}

fn describe_cluster(Cluster { name, map, job, .. }: &Cluster, sheet: &mut Sheet) {
    let progress = job.as_ref().and_then(|job| job.progress);
    let figures = [
        ("cdc_cluster_map_version", "The version of its shard map", Some(map.version as f64)),
        ("cdc_cluster_shards", "The shards in that map", Some(map.shards.len() as f64)),
        (
            "cdc_reshard_faulty",
            "1 while its job has an error or no otter",
            job.as_ref().map(|job| job.fault.is_some().into()),
        ),
        ("cdc_reshard_copied_rows", "Rows that its job has copied", progress.map(|progress| progress.rows as f64)),
        ("cdc_reshard_estimated_rows", "Rows that it has to copy", progress.map(|progress| progress.total_rows as f64)),
    ];
    set(sheet, &[("cluster", name)], figures);
}

/// A figure that is not known has no series, so that it cannot pass for zero.
fn set(sheet: &mut Sheet, labels: &[(&'static str, &str)], figures: impl IntoIterator<Item = Figure>) {
    for (name, help, value) in figures {
        if let Some(value) = value {
            sheet.gauge(name, help, labels).set(value);
        }
    }
}
