//! `eromanga tail`. It takes the topic's batches, which are half the size of their JSON, and renders them itself.
//!
//! It prints whole events only and keeps the cursor after them, so it goes on after a break with no gap and no repeat.

use cdc_config::Config;
use cdc_format::{Limit, Renderer, Selection, Style};
use cdc_link::{BrokerClient, Frame, ToConsumer};
use cdc_program::{Fault, Result, Retries};

use crate::feed::{self, STEP_BYTES};

#[derive(clap::Args)]
pub struct Tail {
    /// The name of a server that has `capture`, or of a cluster
    topic: String,
    /// `latest`, `earliest`, an offset, or a time such as 2027-01-02T08:00:00Z
    #[arg(long, default_value = "latest")]
    from: String,
    /// native, debezium, canal or maxwell
    #[arg(long, default_value = "native")]
    format: cdc_format::Format,
    /// Only these tables, such as 'shop.order*,shop.item'
    #[arg(long)]
    tables: Vec<String>,
    /// Exit after this many row events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

impl Tail {
    pub async fn run(mut self, config: &Config) -> Result<()> {
        let (broker, mut retries) = (super::client(config, &self.topic)?, Retries::default());
        let tables =
            (!self.tables.is_empty()).then(|| self.tables.join(",").parse::<cdc_change::Patterns>()).transpose();
        let tables = tables.map_err(|error| Fault::reconfigure(error, "correct --tables"))?;
        while let Err(fault) = self.print(&broker, Selection { tables: tables.clone(), ..Selection::default() }).await {
            retries.after(fault).await?;
        }
        Ok(())
    }

    async fn print(&mut self, broker: &BrokerClient, selection: Selection) -> Result<()> {
        let mut link = broker.read(&self.from).await?;
        let from = match link.receive().await? {
            Frame::Message(ToConsumer::Started(from)) => from,
            other => return Err(unexpected(other)),
        };
        self.from = from.to_string();
        let mut renderer =
            Renderer::new(Style { format: self.format, lines: true, ..Style::default() }, selection, from);
        let mut begun = None;
        while self.count != Some(0) {
            let batch = match begun.take() {
                Some(batch) => batch,
                None => match link.receive().await? {
                    Frame::Batch(batch) => batch,
                    other => return Err(unexpected(other)),
                },
            };
            begun = feed::render_some(&mut renderer, batch, STEP_BYTES)?;
            let page = renderer.take(Limit::Rows(self.count.unwrap_or(u64::MAX)));
            if !cdc_program::print(page.json)? {
                break;
            }
            self.from = page.end.to_string();
            self.count = self.count.map(|count| count - page.count);
        }
        Ok(())
    }
}

fn unexpected(frame: Frame<ToConsumer>) -> Fault {
    match frame {
        Frame::Message(ToConsumer::Failed(fault)) => fault,
        _ => Fault::stop("the broker does not send the topic's batches", "run one release of eromanga on both sides"),
    }
}
