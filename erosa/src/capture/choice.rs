//! Which of a server's URLs to read from.

use std::time::Duration;

use cdc_config::{MysqlUrl, Server};
use cdc_program::{Fault, Result};
use tokio::time::{sleep, timeout};

use crate::{
    follow::way_on,
    source::{Place, Source, preflight},
};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const LOOK_WITHIN: Duration = Duration::from_secs(5);

/// The first of a server's URLs that is fit to read from and has all that is published. One that takes writes comes
/// first, as an old primary that is still up may never get another change.
pub async fn choose_source(server: &Server, published: Option<&Place>, topic: &str) -> Result<Source> {
    let (mut read_only, mut faults) = (None, Vec::new());
    for url in &server.urls {
        let check = async {
            let mut source = open_fit(url, server, published, topic).await?;
            Ok::<_, Fault>((!source.connection.is_read_only().await?, source))
        };
        match check.await {
            Ok((true, source)) => return Ok(source),
            Ok((false, source)) => drop(read_only.get_or_insert(source)),
            Err(fault) => faults.push(fault),
        }
    }
    read_only.ok_or_else(|| Fault::of_candidates(faults))
}

pub async fn open_fit(url: &MysqlUrl, server: &Server, published: Option<&Place>, topic: &str) -> Result<Source> {
    let mut source = Source::open(url).await?;
    Fault::combine(preflight::problems(&mut source, &server.capture).await?)?;
    if let Some(place) = published {
        source.require_history(place, &way_on(Some(topic))).await?;
    }
    Ok(source)
}

/// Ends once the server that is being read is read-only, and another has taken a write that it lacks. Such a switchover
/// leaves the connection up. A replica that merely allows writes is no successor.
pub async fn await_successor(urls: Vec<MysqlUrl>, current: MysqlUrl) -> MysqlUrl {
    let mut others = Vec::from_iter(urls.into_iter().filter(|url| *url != current).map(|url| (url, None)));
    if others.is_empty() {
        return std::future::pending().await;
    }
    let mut ours = None;
    loop {
        sleep(LOOK_INTERVAL).await;
        for (url, theirs) in &mut others {
            let look = async {
                let old = kept(&mut ours, &current).await?;
                if !old.connection.is_read_only().await? {
                    return Ok(false);
                }
                let new = kept(theirs, url).await?;
                Ok::<_, Fault>(
                    new.has_gtids
                        && !new.connection.is_read_only().await?
                        && !old.has_all(&new.executed().await?).await?,
                )
            };
            match timeout(LOOK_WITHIN, look).await {
                Ok(Ok(true)) => return url.clone(),
                Ok(Ok(false)) => {}
                // A server that is down is for the stream to notice.
                _ => (ours, *theirs) = (None, None),
            }
        }
    }
}

async fn kept<'a>(source: &'a mut Option<Source>, url: &MysqlUrl) -> Result<&'a mut Source> {
    match source {
        Some(source) => Ok(source),
        None => Ok(source.insert(Source::open(url).await?)),
    }
}
