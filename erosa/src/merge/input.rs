//! The link to one shard's topic.

use std::sync::Arc;

use cdc_change::{Batch, Cursor, Patterns, SchemaCache, TableName};
use cdc_config::Config;
use cdc_link::{BrokerClient, Frame, FromConsumer, Link, ToConsumer};
use cdc_program::{Fault, Recovery, Result};
use cdc_shard::Shard;

use super::{merge_subscription, way_on};

pub enum Beginning {
    Earliest,
    At(Cursor),
    End,
}

/// A table of the cluster, under the cluster's database.
pub struct Renamed {
    pub name: TableName,
    pub encoded: Arc<[u8]>,
    pub is_everywhere: bool,
}

/// Why the entry at a shard's cursor must wait.
#[derive(PartialEq)]
pub enum Hold {
    /// For these shards' releases.
    Grant(Vec<Shard>),
    /// For every shard to reach the statement that this describes.
    Statement(String),
    /// For every shard to begin the snapshot's table.
    TableBegin,
}

pub struct Input {
    pub broker: BrokerClient,
    pub link: Link<ToConsumer, FromConsumer>,
    pub database: String,
    pub tables: Patterns,
    /// The one that holds the cursor, if it has come.
    pub batch: Option<Batch>,
    pub hold: Option<Hold>,
    /// The hold is over, and the entry is to be read again without it.
    pub may_pass: bool,
    pub schemas: SchemaCache<Option<Renamed>>,
    cluster: String,
    pub shard: Shard,
}

impl Input {
    /// Also returns where it begins.
    pub async fn open(config: &Config, cluster: &str, shard: &Shard, beginning: Beginning) -> Result<(Self, Cursor)> {
        let layout = config.cluster(cluster)?;
        config.check_captured(layout, std::slice::from_ref(shard))?;
        let broker = BrokerClient::new(config, &shard.server);
        let link = broker.consume(&merge_subscription(cluster, shard)).await?;
        link.send(&match beginning {
            Beginning::Earliest => FromConsumer::StartAtEarliest,
            Beginning::At(cursor) => FromConsumer::Start(Some(cursor)),
            Beginning::End => FromConsumer::Start(None),
        });
        let mut input = Self {
            broker,
            link,
            database: layout.database_of(shard).to_owned(),
            tables: layout.tables_of(shard),
            batch: None,
            hold: None,
            may_pass: false,
            schemas: SchemaCache::default(),
            cluster: cluster.to_owned(),
            shard: shard.clone(),
        };
        loop {
            let frame = input.link.receive().await?;
            if let Some(start) = input.take(frame)? {
                return Ok((input, start));
            }
        }
    }

    /// Waits for a batch. Dropping the future loses nothing.
    pub async fn fill(&mut self) -> Result<()> {
        while self.batch.is_none() {
            let frame = self.link.receive().await?;
            self.take(frame)?;
        }
        Ok(())
    }

    /// Takes a batch if one has already come.
    pub fn try_fill(&mut self) -> Result<()> {
        while self.batch.is_none()
            && let Some(frame) = self.link.try_receive()?
        {
            self.take(frame)?;
        }
        Ok(())
    }

    pub fn end_hold(&mut self) {
        self.may_pass = self.hold.take().is_some();
    }

    fn take(&mut self, frame: Frame<ToConsumer>) -> Result<Option<Cursor>> {
        match frame {
            Frame::Batch(batch) => self.batch = Some(batch),
            Frame::Message(ToConsumer::Started(start)) => return Ok(Some(start)),
            Frame::Message(ToConsumer::Opened(_)) => {}
            Frame::Message(ToConsumer::Failed(fault)) => {
                let fix = if fault.recovery == Recovery::Stop { way_on(&self.cluster) } else { fault.fix.clone() };
                return Err(Fault { fix, ..fault }.about(format_args!("shard `{}`", self.shard)));
            }
        }
        Ok(None)
    }
}
