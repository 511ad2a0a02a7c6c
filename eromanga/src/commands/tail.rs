//! `eromanga tail`: prints whole pages only, so that it can go on after a break with no gap and no repeat.

use bytes::Bytes;
use cdc_config::Config;
use cdc_link::{BrokerClient, Tail, TailQuery};
use cdc_program::{Fault, Result, Retries};

pub async fn tail(config: &Config, topic: &str, mut query: TailQuery) -> Result<()> {
    let (broker, mut retries) = (super::client(config, topic)?, Retries::default());
    while let Err(fault) = print_pages(&broker, &mut query).await {
        retries.after(fault).await?;
    }
    Ok(())
}

async fn print_pages(broker: &BrokerClient, query: &mut TailQuery) -> Result<()> {
    let mut body = Body { chunks: broker.tail(query).await?, rest: Bytes::new() };
    while query.count != Some(0) {
        let head = body.line().await?;
        let parse = || {
            let mut words = head.split_whitespace();
            Some((words.next()?, words.next()?.parse::<u64>().ok()?, words.next()?.parse::<usize>().ok()?))
        };
        let (cursor, rows, mut bytes_left) =
            parse().ok_or_else(|| serde_json::from_str(&head).unwrap_or_else(|_| broken()))?;
        let mut page = Vec::new();
        while bytes_left > 0 {
            let part = body.take(|rest| rest.len().min(bytes_left)).await?;
            bytes_left -= part.len();
            page.push(part);
        }
        for part in page {
            if !cdc_program::print(&part)? {
                return Ok(());
            }
        }
        query.from = Some(cursor.to_owned());
        query.count = query.count.map(|count| count.saturating_sub(rows));
    }
    Ok(())
}

fn broken() -> Fault {
    Fault::retry("the broker ended the stream", "check that eromanga runs")
}

struct Body {
    chunks: Tail,
    rest: Bytes,
}

impl Body {
    async fn take(&mut self, length: impl Fn(&[u8]) -> usize) -> Result<Bytes> {
        if self.rest.is_empty() {
            self.rest = self.chunks.next().await?.ok_or_else(broken)?;
        }
        Ok(self.rest.split_to(length(&self.rest)))
    }

    async fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            line.extend(
                self.take(|rest| rest.iter().position(|&byte| byte == b'\n').map_or(rest.len(), |end| end + 1)).await?,
            );
        }
        Ok(String::from_utf8_lossy(&line).into_owned())
    }
}
