//! A topic as one reader's events.

use std::sync::Arc;

use cdc_change::{Batch, Cursor, Damage};
use cdc_format::Renderer;
use cdc_program::{Fault, Result};

use crate::log::{Log, Reader};

const SMALL_BATCH_BYTES: usize = 32 << 10;
/// How much is rendered at once where memory is not short.
pub const STEP_BYTES: usize = 1 << 20;

pub struct Feed {
    pub renderer: Renderer,
    reader: Reader,
    /// It is rendered only in part.
    begun: Option<Batch>,
    step_bytes: usize,
}

impl Feed {
    pub fn new(log: &Arc<Log>, renderer: Renderer, from: Cursor) -> Self {
        Self { renderer, reader: Reader::new(log, from), begun: None, step_bytes: STEP_BYTES }
    }

    /// Keeps it to about this much memory besides one batch.
    pub fn limit(&mut self, bytes: usize) {
        (self.step_bytes, self.reader.reads_early) = (bytes.min(STEP_BYTES), bytes >= STEP_BYTES);
    }

    /// `fetch` waits until the topic holds this offset.
    pub fn awaits(&self) -> u64 {
        self.begun.as_ref().map_or(self.reader.offset(), |batch| batch.header().start.offset)
    }

    pub fn is_at_end(&self) -> bool {
        self.begun.is_none() && self.reader.is_at_end()
    }

    /// The batch to render next. Before a large one, other work gets its turn.
    pub async fn fetch(&mut self) -> Result<Batch> {
        let batch = match self.begun.take() {
            Some(batch) => batch,
            None => self.reader.next().await?,
        };
        if batch.bytes().len() > SMALL_BATCH_BYTES {
            tokio::task::yield_now().await;
        }
        Ok(batch)
    }

    pub fn render(&mut self, batch: Batch) -> Result<()> {
        self.begun = render_some(&mut self.renderer, batch, self.step_bytes)?;
        Ok(())
    }
}

/// Gives the batch back if some of it is left.
pub fn render_some(renderer: &mut Renderer, batch: Batch, bytes: usize) -> Result<Option<Batch>> {
    let is_whole = renderer.feed_some(&batch, bytes).map_err(|damage| {
        let error = format!("offset {}: {damage}", batch.header().start.offset);
        let fix = match damage {
            Damage::JsonEdits => "seek to `latest` and take a snapshot",
            _ => "run the same release of erosa and eromanga",
        };
        Fault::stop(error, fix)
    })?;
    Ok((!is_whole).then_some(batch))
}
