//! Small named values that never expire: subscriptions, their cursors, and whatever else the broker must remember.
//!
//! They are the state of one more log, whose batches hold only state changes. So they are as durable as the topics,
//! on either back end, and a process that has lost its term cannot change them.
//!
//! A key is `kind/version/name`. To pass over a version that is unknown would be to forget a subscriber, so it is refused.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use cdc_change::{BatchBuilder, StateChange};
use cdc_program::{Fault, Result, now_us};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{sync::watch, time::Instant};

use crate::{
    backend::{Durability, LogName, Storage, WriteError},
    log::Log,
    term::to_the_end,
};

const VERSION: &str = "1";
const SEGMENT_BYTES: u64 = 512 << 10;
const UPKEEP_EVERY: Duration = Duration::from_secs(1);
/// Less than a standby waits for a silent owner.
const CONFIRMED_FOR: Duration = Duration::from_secs(3);

pub struct Records {
    log: Arc<Log>,
    noted: Mutex<BTreeMap<String, Option<String>>>,
    writing: tokio::sync::Mutex<()>,
    confirmed_at: watch::Sender<Instant>,
    swaps: watch::Sender<()>,
}

fn encode(value: Option<&impl Serialize>) -> Option<String> {
    value.map(|value| serde_json::to_string(value).expect("a record is plain data"))
}

fn unreadable(key: &str, why: impl std::fmt::Display) -> Fault {
    Fault::stop(format!("the record `{key}` cannot be read: {why}"), "run the release that wrote it, or a newer one")
}

impl Records {
    pub async fn open(storage: &Arc<Storage>) -> Result<Arc<Self>> {
        let log = Log::open(storage, LogName::Records, SEGMENT_BYTES, 0).await?;
        if let Some(key) = log.summary().state.keys().find(|key| key.split('/').nth(1) != Some(VERSION)) {
            return Err(unreadable(key, "it is of another version"));
        }
        let confirmed_at = watch::Sender::new(Instant::now());
        Ok(Arc::new(Self {
            log,
            noted: Mutex::default(),
            writing: Default::default(),
            confirmed_at,
            swaps: Default::default(),
        }))
    }

    /// The value as it was last written.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.log
            .summary()
            .state
            .get(key)
            .map(|text| serde_json::from_str(text))
            .transpose()
            .map_err(|error| unreadable(key, error))
    }

    /// What follows the prefix in each key that has it.
    pub fn names(&self, prefix: &str) -> Vec<String> {
        self.log.summary().state.keys().filter_map(|key| key.strip_prefix(prefix)).map(String::from).collect()
    }

    /// Compare-and-set, synced. `None` is no record. Returns false, and changes nothing, if the record is not `old`.
    pub async fn swap<T>(self: &Arc<Self>, key: String, old: Option<T>, new: Option<&T>) -> Result<bool>
    where
        T: Serialize + DeserializeOwned + PartialEq + Send + 'static,
    {
        let (records, new) = (self.clone(), encode(new));
        to_the_end(async move {
            let _writing = records.writing.lock().await;
            if records.get::<T>(&key)? != old {
                return Ok(false);
            }
            records.write(Some((key, new)), Durability::Synced).await?;
            records.swaps.send_replace(());
            Ok(true)
        })
        .await
    }

    /// Changes with each swap of any record.
    pub fn swaps(&self) -> watch::Receiver<()> {
        self.swaps.subscribe()
    }

    /// Sets a value that changes often. It is written within a second, or by the next flush or swap.
    pub fn note(&self, key: String, value: Option<&impl Serialize>) {
        self.noted.lock().expect("no holder panics").insert(key, encode(value));
    }

    /// Writes all that was noted. Callers that wait together share one write.
    pub async fn flush(self: &Arc<Self>, durability: Durability) -> Result<(), WriteError> {
        let records = self.clone();
        to_the_end(async move {
            let _writing = records.writing.lock().await;
            records.write(None, durability).await
        })
        .await
    }

    async fn write(&self, change: Option<StateChange>, durability: Durability) -> Result<(), WriteError> {
        let noted = std::mem::take(&mut *self.noted.lock().expect("no holder panics"));
        let changes: Vec<_> = noted.clone().into_iter().chain(change).collect();
        if changes.is_empty() && durability == Durability::Written {
            return Ok(());
        }
        let batch = BatchBuilder::new(self.log.end()).finish(fastrand::u64(..), now_us(), &changes);
        self.log.append(&mut vec![batch], durability).await.inspect_err(|_| {
            let mut newer = self.noted.lock().expect("no holder panics");
            *newer = noted.into_iter().chain(std::mem::take(&mut *newer)).collect();
        })?;
        let (start, last) = {
            let summary = self.log.summary();
            (summary.start(), summary.last_segment().start)
        };
        if start != last
            && let Err(fault) = self.log.trim(last.offset).await
        {
            tracing::warn!("{fault}");
        }
        Ok(())
    }

    /// Waits until this process is known to have owned the logs a moment ago. No fence guards what it sends elsewhere.
    pub async fn assure(&self) {
        self.confirmed_at.subscribe().wait_for(|at| at.elapsed() < CONFIRMED_FOR).await.expect("we hold the sender");
    }

    /// Writes what was noted, and finds out whether another process has taken over.
    pub async fn keep_up(self: Arc<Self>) {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            if let Err(error) = self.flush(Durability::Written).await {
                tracing::warn!("cannot store cursors: {}", Fault::from(error));
            }
            let asked_at = Instant::now();
            if self.log.confirm().await.is_ok() {
                self.confirmed_at.send_replace(asked_at);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Embedded;

    #[tokio::test(flavor = "multi_thread")]
    async fn a_record_of_another_version_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::new(Embedded::at(folder.path()).unwrap()).await.unwrap();
        Records::open(&storage).await.unwrap().swap("cursor/1/a".into(), None, Some(&1)).await.unwrap();
        Records::open(&storage).await.unwrap().swap("cursor/2/a".into(), None, Some(&1)).await.unwrap();
        let fault = Records::open(&storage).await.err().unwrap();
        assert_eq!(fault.error, "the record `cursor/2/a` cannot be read: it is of another version");
    }
}
