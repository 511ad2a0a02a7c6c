//! A private NATS server or cluster, with JetStream.

use std::{collections::BTreeMap, process::Command};

use async_nats::{Client, ConnectOptions};
use serde_json::Value;

use crate::{Folder, Port, Process, install, until};

pub struct Nats {
    // Declared first, so that they die before their folder is removed.
    running: BTreeMap<usize, Process>,
    /// Each node's, for clients and for the other nodes.
    ports: Vec<(Port, Port)>,
    folder: Folder,
    settings: String,
}

impl Nats {
    /// It does not wait, as the broker does that. `settings` are more lines for each node's configuration.
    pub fn start(nodes: usize, settings: &str) -> Self {
        let ports = (0..nodes).map(|_| (Port::reserve(), Port::reserve())).collect();
        let mut nats =
            Self { running: BTreeMap::new(), ports, folder: Folder::create(), settings: settings.to_owned() };
        (0..nodes).for_each(|node| nats.restart(node));
        nats
    }

    /// Starts a node with the data that it had, after killing it if it runs.
    pub fn restart(&mut self, node: usize) {
        self.kill(node);
        let (clients, peers) = (self.ports[node].0.address(), self.ports[node].1.address());
        let mut text = format!("server_name: n{node}\nlisten: {clients}\n{}\n", self.settings);
        if self.ports.len() > 1 {
            let routes: Vec<_> = self.ports.iter().map(|(_, port)| format!("nats://{}", port.address())).collect();
            text += &format!("cluster {{ name: lab, listen: {peers}, routes: {routes:?} }}\n");
        }
        let [config, data, log] = ["conf", "data", "log"].map(|kind| self.folder.join(format!("n{node}.{kind}")));
        std::fs::write(&config, text).expect("write a NATS configuration");
        let mut command = Command::new(install::from_system("nats-server", "nats-server"));
        command.arg("--config").arg(config).arg("--jetstream").arg("--store_dir").arg(data);
        self.running.insert(node, Process::spawn(&mut command, &log));
    }

    pub fn kill(&mut self, node: usize) {
        self.running.remove(&node);
    }

    pub fn urls(&self) -> Vec<String> {
        self.ports.iter().map(|(port, _)| format!("nats://{}", port.address())).collect()
    }

    /// The line for `[broker]`.
    pub fn key(&self) -> String {
        format!("nats = {:?}\n", self.urls())
    }

    pub async fn client(&self) -> Client {
        let mut client = None;
        until("NATS takes a connection", async || {
            client = ConnectOptions::new().subscription_capacity(1 << 20).connect(self.urls()).await.ok();
            client.is_some()
        })
        .await;
        client.expect("it has connected")
    }

    /// A request to JetStream's API, such as `STREAM.DELETE.NAME`. Null if nothing answers.
    pub async fn ask(&self, request: &str) -> Value {
        let answer = self.client().await.request(format!("$JS.API.{request}"), "".into()).await;
        answer.map_or(Value::Null, |answer| serde_json::from_slice(&answer.payload).expect("JetStream answers in JSON"))
    }

    pub async fn leader_of(&self, stream: &str) -> usize {
        let mut leader = None;
        until("the stream has a leader", async || {
            let info = self.ask(&format!("STREAM.INFO.{stream}")).await;
            leader = info["cluster"]["leader"].as_str().and_then(|name| name.strip_prefix('n')?.parse().ok());
            leader.is_some()
        })
        .await;
        leader.expect("it has one")
    }
}
