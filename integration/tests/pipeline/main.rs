//! End-to-end tests, in one binary so that they link once. `make test` builds the programs that they run.

mod bank;
mod broker;
mod cases;
mod checks;
mod crashes;
mod dump;
mod first_copy;
mod guides;
mod help;
mod init;
mod installs;
mod lab;
mod lifecycle;
mod logins;
mod manual;
mod migrations;
mod mistakes;
mod monitoring;
mod occupied_target;
mod reshards;
mod routes;
mod sinks;
mod sites;
mod sources;
mod status;
mod streams;
mod subscriptions;
mod syncs;
mod tail;
mod values;

use integration::{DATABASE, Flavor, Server, Suite};
use serde_json::Value;

/// The flavors under test, each named in a failing test's output as its turn comes.
fn flavors() -> impl Iterator<Item = Flavor> {
    Flavor::under_test().into_iter().inspect(|flavor| eprintln!("on {flavor}"))
}

/// For a slow test that depends little on the server: one flavor, unless `CDC_FLAVORS` names more.
fn named_flavors() -> impl Iterator<Item = Flavor> {
    let are_named = std::env::var_os("CDC_FLAVORS").is_some();
    Flavor::under_test().into_iter().filter(move |flavor| are_named || *flavor == Flavor::preferred())
}

/// A server with an empty table `shop.item`.
async fn shop(flavor: Flavor, options: &[&str]) -> Server {
    let server = Server::start(flavor, options).await;
    server.sql("CREATE DATABASE shop; CREATE TABLE shop.item (id INT PRIMARY KEY, price DECIMAL(8,2))").await;
    server
}

/// A [`shop`] whose changes are being published.
async fn captured_shop(flavor: Flavor) -> (Server, Suite) {
    let server = shop(flavor, &[]).await;
    let suite = Suite::capturing(&server, DATABASE).await;
    (server, suite)
}

/// The `id` of each event that has a new row with one.
fn ids(events: &[Value]) -> Vec<u64> {
    events.iter().filter_map(|event| event["after"]["id"].as_u64()).collect()
}

fn has_id(id: u64) -> impl Fn(&Value) -> bool {
    move |event| event["after"]["id"] == id
}
