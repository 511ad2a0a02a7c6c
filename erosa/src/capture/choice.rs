//! Which of a server's URLs to read from.

use std::time::Duration;

use cdc_config::{MysqlUrl, Server};
use cdc_mysql::Connection;
use cdc_program::{Fault, Result};

use crate::{
    follow::way_on,
    source::{Place, Source, preflight},
};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// The first of a server's URLs that is fit to read from and has all that is published. One that takes writes comes
/// first, as an old primary that is still up may never get another change.
pub async fn choose_source(server: &Server, published: Option<&Place>, topic: &str) -> Result<Source> {
    let (mut read_only, mut faults) = (None, Vec::new());
    for url in &server.urls {
        let check = async {
            let mut source = Source::open(url).await?;
            Fault::combine(preflight::problems(&mut source, &server.capture).await?)?;
            if let Some(place) = published {
                source.require_history(place, &way_on(Some(topic))).await?;
            }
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

/// Ends once the server that is being read is read-only, and another takes the writes. A switchover leaves the connection up.
pub async fn await_successor(server: Server, current: MysqlUrl, published: Place, topic: String) -> Fault {
    if server.urls.len() == 1 {
        return std::future::pending().await;
    }
    let mut watch = None;
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let look = async {
            let mut connection = match watch.take() {
                Some(connection) => connection,
                None => Connection::open(&current).await?,
            };
            let is_read_only = connection.is_read_only().await?;
            watch = Some(connection);
            if !is_read_only {
                return Ok(None);
            }
            let mut best = choose_source(&server, Some(&published), &topic).await?;
            Ok::<_, Fault>((!best.connection.is_read_only().await?).then(|| best.url().clone()))
        };
        // A server that is down is for the stream to notice.
        if let Ok(Some(successor)) = look.await
            && successor != current
        {
            return Fault::retry(format!("{successor} takes the writes in place of {current}"), "none");
        }
    }
}
