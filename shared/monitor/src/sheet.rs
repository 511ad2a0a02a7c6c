//! A set of metrics, each of which is registered by its first use.

use std::{collections::BTreeMap, fmt::Debug, sync::atomic::AtomicU64};

use prometheus_client::{
    encoding::{EncodeMetric, prometheus_text},
    metrics::{TypedMetric, family::Family},
    registry::Registry,
};

pub type Counter = prometheus_client::metrics::counter::Counter;
pub type Gauge = prometheus_client::metrics::gauge::Gauge<f64, AtomicU64>;

type Labels<'a> = &'a [(&'static str, &'a str)];
type Families<M> = BTreeMap<&'static str, Family<Vec<(&'static str, String)>, M>>;

#[derive(Default)]
pub struct Sheet {
    registry: Registry,
    counters: Families<Counter>,
    gauges: Families<Gauge>,
}

impl Sheet {
    /// Its name gets the ending `_total`.
    pub fn counter(&mut self, name: &'static str, help: &str, labels: Labels<'_>) -> Counter {
        series(&mut self.registry, &mut self.counters, name, help, labels)
    }

    pub fn gauge(&mut self, name: &'static str, help: &str, labels: Labels<'_>) -> Gauge {
        series(&mut self.registry, &mut self.gauges, name, help, labels)
    }

    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).expect("a string takes any text");
        text
    }
}

fn series<M>(registry: &mut Registry, all: &mut Families<M>, name: &'static str, help: &str, labels: Labels<'_>) -> M
where
    M: EncodeMetric + TypedMetric + Clone + Default + Debug + Send + Sync + 'static,
{
    let family = all.entry(name).or_insert_with(|| {
        let family = Family::default();
        registry.register(name, help, family.clone());
        family
    });
    family.get_or_create_owned(&labels.iter().map(|(label, value)| (*label, (*value).to_owned())).collect())
}
