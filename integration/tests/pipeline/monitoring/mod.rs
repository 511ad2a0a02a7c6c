//! Lag, metrics, health, logs and the web page.

mod daemons;
mod lag;
mod page;

use std::net::SocketAddr;

use integration::{PATIENCE, until};

/// The status and the body, or status 0 while nothing listens.
async fn get(address: SocketAddr, path: &str) -> (u16, String) {
    let client = cdc_link::http_client(false, None).unwrap().timeout(PATIENCE).build().unwrap();
    match client.get(format!("http://{address}{path}")).send().await {
        Ok(answer) => (answer.status().as_u16(), answer.text().await.unwrap()),
        Err(error) => (0, error.to_string()),
    }
}

/// The value of the first series that begins so.
async fn metric(address: SocketAddr, series: &str) -> Option<f64> {
    let (_, text) = get(address, "/metrics").await;
    text.lines().find(|line| line.starts_with(series)).map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

async fn await_metric(address: SocketAddr, series: &str, holds: impl Fn(f64) -> bool) {
    until(&format!("{series} is as expected"), async || metric(address, series).await.is_some_and(&holds)).await;
}
