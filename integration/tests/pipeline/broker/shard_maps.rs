//! The record of a cluster.

use cdc_config::BrokerUrl;
use cdc_link::BrokerClient;
use integration::Program::Eromanga;
use reqwest::Method;
use serde_json::{Value, json};

use super::{assert_says, backends, serving};

const CLUSTERS: &str = r#"
[clusters.users]
database = "shop"
shards = ["source"]
tables = { item = "id" }
[clusters.quiet]
database = "uncaptured"
shards = ["source"]
tables = { item = "id" }
"#;

#[tokio::test]
async fn one_of_two_writers_stores_a_map_and_a_watcher_is_woken() {
    for backend in backends() {
        let mut suite = serving(backend, CLUSTERS).await;
        let broker = suite.broker.clone();
        let client = BrokerClient::at(&BrokerUrl::parse(&[broker.url().to_owned()]).unwrap(), "users");
        assert_eq!(broker.get("/v1/clusters/users").await, json!({"version": 1, "shards": ["source"]}));
        let mut next = client.cluster(None).await.unwrap();
        (next.revision, next.map.version) = (1, 2);
        let watch = broker.get("/v1/clusters/users?after=1&wait=60s");
        let (map, first, second) = tokio::join!(watch, client.swap_cluster(&next), client.swap_cluster(&next));
        assert_eq!((&map["version"], first.unwrap() ^ second.unwrap()), (&json!(2), true));

        suite.restart(Eromanga).await;
        assert_eq!(client.cluster(Some(0)).await.unwrap(), next);
        (next.revision, next.map.version) = (2, 1);
        assert!(client.swap_cluster(&next).await.unwrap_err().error.contains("cannot go back"));
        assert_eq!(broker.call(Method::GET, "/v1/clusters/absent", Value::Null).await.0, 404);

        broker.subscribe("s", json!({"cluster": "users"})).await;
        let (status, refusal) = broker.call(Method::PUT, "/v1/subscriptions/t", json!({"cluster": "quiet"})).await;
        assert_eq!(status, 404);
        assert_says(&refusal, "every shard's server a `capture`");
        for _ in 0..2 {
            client.unsubscribe("s").await.unwrap();
        }
    }
}
