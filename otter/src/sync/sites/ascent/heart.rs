//! Writes the heartbeats by which an upward hop learns all that the high site has committed.

use std::{sync::Arc, time::Duration};

use cdc_change::TableName;
use cdc_config::MysqlUrl;
use cdc_mysql::Connection;
use cdc_program::{Fault, Result};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    sync::sites::watch::Knowledge,
    target::{self, marks::Marks},
};

#[derive(Clone)]
pub struct Heart {
    /// With the time at which its last heartbeat that came back was begun.
    connection: Arc<Mutex<(Connection, Option<Instant>)>>,
    marks: Marks,
    pub knowledge: Arc<Knowledge>,
}

impl Heart {
    pub async fn connect(url: &MysqlUrl, marks: &Marks, knowledge: &Arc<Knowledge>) -> Result<Self> {
        let connection = Arc::new(Mutex::new((target::connect(url).await?, None)));
        Ok(Self { connection, marks: marks.clone(), knowledge: knowledge.clone() })
    }

    /// Fails if the high site has run DDL on one of these tables. Callers that wait together share one heartbeat.
    pub async fn beat(&self, epochs: &[(TableName, u64)], limit: Duration) -> Result<()> {
        let asked = Instant::now();
        let (connection, last_begun) = &mut *self.connection.lock().await;
        if *last_begun <= Some(asked) {
            let begun = Instant::now();
            self.knowledge.catch_up(connection, &self.marks, limit.saturating_sub(begun - asked)).await?;
            *last_begun = Some(begun);
        }
        let unseen = self.knowledge.unseen();
        let changed = epochs.iter().find(|(name, epoch)| unseen.epoch(name) != *epoch);
        changed.map_or(Ok(()), |(name, _)| {
            Err(Fault::retry(format!("{name} has just been altered or copied"), "stop altering it"))
        })
    }

    pub async fn keep_open(&self) -> Result<()> {
        self.connection.lock().await.0.execute("DO 0").await.map(drop)
    }
}
