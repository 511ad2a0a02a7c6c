//! Prints a topic's rows and then its changes. Usage: `cargo run -p example-pull -- http://127.0.0.1:7400 TOPIC`

use std::{env, error::Error, time::Duration};

use reqwest::{Client, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (broker, topic) = env::args().nth(1).zip(env::args().nth(2)).ok_or("give the broker's URL and a topic")?;
    #[expect(deprecated, reason = "with its default features, reqwest needs no such line")]
    let _ = tokio_rustls::rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder().timeout(Duration::from_secs(30)).build()?;
    let call = |method, path: &str| {
        let url = format!("{broker}/v1/subscriptions/example-rust{path}");
        client.request(method, url).bearer_auth(env::var("CDC_TOKEN").unwrap_or_default())
    };

    call(Method::PUT, "").json(&json!({"topic": topic, "snapshot": true})).send().await?.error_for_status()?;
    loop {
        if let Err(error) = handle_page(call).await {
            // After a seek or while the broker is away, what was not acknowledged comes again.
            if !matches!(error.status(), None | Some(StatusCode::CONFLICT | StatusCode::SERVICE_UNAVAILABLE)) {
                return Err(error.into());
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

async fn handle_page(call: impl Fn(Method, &str) -> RequestBuilder) -> reqwest::Result<()> {
    let page: Value = call(Method::GET, "/events?wait=10s").send().await?.error_for_status()?.json().await?;
    for event in page["events"].as_array().into_iter().flatten() {
        println!("{event}");
    }
    call(Method::POST, "/ack").json(&json!({"ack": page["ack"]})).send().await?.error_for_status().map(drop)
}
