//! Stands in for erosa, where a test or a benchmark of the broker needs no database server.

use std::{ops::Range, sync::Arc};

use cdc_change::{
    BatchBuilder, Charset, Column, ColumnKind, Entry, Op, RowWriter, Rows, SnapshotStep, TableName, TableSchema,
    Transaction,
};
use cdc_config::BrokerUrl;
use cdc_link::{BrokerClient, Frame, FromPublisher, Link, ToPublisher};

use crate::{PATIENCE, TOPIC, until, within};

/// As erosa closes its batches.
const BATCH_BYTES: usize = 256 << 10;
const TRANSACTION_ROWS: u64 = 1000;
const NEXT_ID_KEY: &str = "next id";

/// Inserts rows of `shop.item`, which has sysbench's columns.
pub struct Publisher {
    link: Link<ToPublisher, FromPublisher>,
    batch: BatchBuilder,
    schema: Arc<[u8]>,
    text: Vec<u8>,
    /// The length of the column `c`.
    pub width: usize,
    /// The id after the last row in the topic.
    pub next_id: u64,
}

/// A client of the suite's own protocol, for [`TOPIC`].
pub fn link_client(broker_url: &str) -> BrokerClient {
    BrokerClient::at(&BrokerUrl::parse(&[broker_url.to_owned()]).expect("it is a broker's URL"), TOPIC)
}

impl Publisher {
    pub async fn connect(broker_url: &str) -> Self {
        let mut opened = None;
        until("the broker takes a publisher", async || {
            if let Ok(mut link) = link_client(broker_url).publish().await
                && let Ok(Frame::Message(ToPublisher::Opened { end, state })) = link.receive().await
            {
                opened = Some((link, end, state));
            }
            opened.is_some()
        })
        .await;
        let (link, end, state) = opened.expect("it has opened");
        let column = |name: &str, declared: &str, kind| Column {
            name: name.into(),
            kind,
            declared: declared.into(),
            nullable: false,
            generated: false,
        };
        let integer = |name| column(name, "int", ColumnKind::Integer { bytes: 4, unsigned: false });
        let text = |name| column(name, "char(120)", ColumnKind::Text { charset: Charset::Utf8mb4 });
        let columns = vec![integer("id"), integer("k"), text("c"), text("pad")];
        let schema = TableSchema { name: TableName::new("shop", "item"), columns, key: vec![0] }.encode().into();
        let mut rng = fastrand::Rng::with_seed(1);
        let text = (0..1 << 22).map(|index| if index % 12 == 11 { b'-' } else { rng.u8(b'0'..=b'9') }).collect();
        let next_id = state.get(NEXT_ID_KEY).map_or(0, |id| id.parse().expect("it is a number"));
        Self { link, batch: BatchBuilder::new(end), schema, text, width: 119, next_id }
    }

    /// Publishes rows in transactions of 1,000, and waits until they are durable.
    pub async fn insert(&mut self, count: u64) {
        let end = self.next_id + count;
        while self.next_id < end {
            self.transaction(self.next_id..end.min(self.next_id + TRANSACTION_ROWS)).await;
        }
        self.finish().await;
    }

    /// As [`Self::insert`], in one transaction.
    pub async fn insert_at_once(&mut self, count: u64) {
        self.transaction(self.next_id..self.next_id + count).await;
        self.finish().await;
    }

    /// Waits until a snapshot is asked for, and sends one of no tables.
    pub async fn answer_snapshot(&mut self) {
        let id = within(PATIENCE, "a snapshot is asked for", async {
            loop {
                if let Frame::Message(ToPublisher::Snapshots(jobs)) = self.link.receive().await.expect("the link holds")
                    && let Some(job) = jobs.first()
                {
                    break job.request.id;
                }
            }
        });
        let (id, plan) =
            (id.await, SnapshotStep::Plan { server: String::new(), databases: Vec::new(), tables: Vec::new() });
        [plan, SnapshotStep::End].into_iter().for_each(|step| self.batch.push(&Entry::Snapshot(id, step)));
        self.finish().await;
        self.link.send(&FromPublisher::SnapshotFinished(id));
    }

    async fn transaction(&mut self, ids: Range<u64>) {
        let now = std::time::UNIX_EPOCH.elapsed().expect("it is after 1970").as_micros() as i64;
        let gtid = format!("3e11fa47-71ca-11e1-9e33-c80aa9429562:{}", ids.start + 1);
        let begin = Entry::Begin(Transaction { gtid: &gtid, time_us: now, origin: TOPIC, ..Transaction::default() });
        while self.next_id < ids.end {
            if self.batch.size_bytes() >= BATCH_BYTES {
                self.send().await;
            }
            let (mut bytes, mut count) = (Vec::new(), 0);
            while self.next_id < ids.end && self.batch.size_bytes() + bytes.len() < BATCH_BYTES {
                let (mut row, id) = (RowWriter::new(&mut bytes), self.next_id.to_string());
                let text = &self.text[self.next_id as usize * 180 % (self.text.len() - self.width - 59)..];
                for cell in [id.as_bytes(), id.as_bytes(), &text[..self.width], &text[self.width..][..59]] {
                    row.value(cell);
                }
                (self.next_id, count) = (self.next_id + 1, count + 1);
            }
            self.batch.push(&begin);
            let schema = self.batch.schema(&self.schema);
            self.batch.push(&Entry::Rows(Rows { schema, op: Op::Insert, cascades: false, count, bytes: &bytes }));
        }
        self.batch.push(&Entry::Commit);
    }

    async fn send(&mut self) {
        let state = [(NEXT_ID_KEY.to_owned(), Some(self.next_id.to_string()))];
        self.link.batch_sender().send(&self.batch.finish(fastrand::u64(..), 0, &state)).await;
    }

    async fn finish(&mut self) {
        self.send().await;
        within(PATIENCE, "the broker has stored the rows", async {
            loop {
                match self.link.receive().await.expect("the link holds") {
                    Frame::Message(ToPublisher::Durable(end)) if end == self.batch.next_offset() => break,
                    Frame::Message(ToPublisher::Failed(fault)) => panic!("{fault}"),
                    _ => {}
                }
            }
        })
        .await;
    }
}
