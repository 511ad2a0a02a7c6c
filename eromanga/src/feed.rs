//! A topic as one subscriber's JSON.

use std::sync::Arc;

use cdc_change::Cursor;
use cdc_format::{Renderer, Selection, Style};
use cdc_program::{Fault, Result};

use crate::log::{Log, Reader};

pub struct Feed {
    reader: Reader,
    pub renderer: Renderer,
}

impl Feed {
    pub fn new(log: &Arc<Log>, style: Style, selection: Selection, from: Cursor) -> Self {
        Self { reader: Reader::new(log, from), renderer: Renderer::new(style, selection, from) }
    }

    pub fn is_at_end(&self) -> bool {
        self.reader.is_at_end()
    }

    /// Waits for the next batch and renders it. Dropping the future loses nothing.
    pub async fn advance(&mut self) -> Result<()> {
        let batch = self.reader.next().await?;
        self.renderer.feed(&batch).map_err(|damage| {
            let error = format!("offset {}: {damage}", batch.header().start.offset);
            Fault::stop(error, "run the same release of erosa and eromanga")
        })
    }
}
