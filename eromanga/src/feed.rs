//! A topic as one reader's events.

use std::sync::Arc;

use cdc_change::{Batch, Cursor};
use cdc_format::Renderer;
use cdc_program::{Fault, Result};

use crate::log::{Log, Reader};

const SMALL_BATCH_BYTES: usize = 32 << 10;

pub struct Feed {
    pub reader: Reader,
    pub renderer: Renderer,
}

impl Feed {
    pub fn new(log: &Arc<Log>, renderer: Renderer, from: Cursor) -> Self {
        Self { reader: Reader::new(log, from), renderer }
    }

    /// Waits for the next batch. Before a large one is rendered, other work gets its turn.
    pub async fn fetch(&mut self) -> Result<Batch> {
        let batch = self.reader.next().await?;
        if batch.bytes().len() > SMALL_BATCH_BYTES {
            tokio::task::yield_now().await;
        }
        Ok(batch)
    }

    pub fn render(&mut self, batch: &Batch) -> Result<()> {
        self.renderer.feed(batch).map_err(|damage| {
            let error = format!("offset {}: {damage}", batch.header().start.offset);
            Fault::stop(error, "run the same release of erosa and eromanga")
        })
    }
}
