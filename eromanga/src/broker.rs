//! The data folder: its topics and subscriptions.

use std::{
    collections::BTreeMap,
    fs::File,
    sync::{Arc, Mutex},
};

use cdc_change::Cursor;
use cdc_config::Config;
use cdc_program::{Fault, Result};

use crate::{
    record,
    subscription::{Definition, Store, Subscription},
    topic::Topic,
};

pub struct Broker {
    pub topics: BTreeMap<String, Arc<Topic>>,
    subscriptions: Mutex<BTreeMap<String, Arc<Subscription>>>,
    store: Arc<Store>,
    _lock: File,
}

impl Broker {
    pub fn open(config: &Config) -> Result<Self> {
        let folder = &config.broker.data_dir;
        record::create_folder(folder)?;
        let lock = File::create(folder.join("lock")).map_err(record::disk_fault(folder))?;
        lock.try_lock().map_err(|error| {
            let fix = "stop the other eromanga, or give this one another `data_dir`";
            Fault::reconfigure(format!("{} is in use: {error}", folder.display()), fix)
        })?;

        record::create_folder(&folder.join("topics"))?;
        let mut topics = BTreeMap::new();
        for name in config.topics().filter(|name| config.broker_url(name).is_same_as(&config.broker.url)) {
            topics.insert(name.clone(), Arc::new(Topic::open(name, &folder.join("topics").join(name))?));
        }
        let store = Arc::new(Store::open(folder)?);
        let mut subscriptions = BTreeMap::new();
        for (name, stored) in store.load()? {
            match topics.get(&stored.definition.topic) {
                Some(topic) => {
                    drop(subscriptions.insert(name.clone(), Subscription::new(name, stored, topic, &store)?))
                }
                None => tracing::warn!("subscription `{name}` waits for its topic `{}`", stored.definition.topic),
            }
        }
        Ok(Self { topics, subscriptions: Mutex::new(subscriptions), store, _lock: lock })
    }

    pub fn subscription(&self, name: &str) -> Option<Arc<Subscription>> {
        self.subscriptions.lock().expect("no holder panics").get(name).cloned()
    }

    pub fn subscriptions(&self) -> Vec<Arc<Subscription>> {
        self.subscriptions.lock().expect("no holder panics").values().cloned().collect()
    }

    /// Creates a subscription at `from`, or returns the one of this name as it is. True if it is new.
    pub fn subscribe(&self, name: &str, definition: Definition, from: Cursor) -> Result<(Arc<Subscription>, bool)> {
        cdc_config::check_name(name)?;
        let mut subscriptions = self.subscriptions.lock().expect("no holder panics");
        if let Some(existing) = subscriptions.get(name) {
            return Ok((existing.clone(), false));
        }
        let topic = &self.topics[&definition.topic];
        let stored = self.store.create(name, definition, from)?;
        let subscription = Subscription::new(name.to_owned(), stored, topic, &self.store)?;
        subscriptions.insert(name.to_owned(), subscription.clone());
        Ok((subscription, true))
    }

    pub fn unsubscribe(&self, name: &str) -> Result<()> {
        let mut subscriptions = self.subscriptions.lock().expect("no holder panics");
        if let Some(subscription) = subscriptions.get(name) {
            subscription.delete()?;
            subscriptions.remove(name);
        }
        Ok(())
    }
}
