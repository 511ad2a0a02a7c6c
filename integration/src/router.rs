//! `otter route` before a cluster, and the clients that it is tried with.

use std::{path::PathBuf, process::Command};

use mysql_async::Conn;

use crate::{CLUSTER, Folder, Port, Process, Program, Shards, connect, from_system, install, until};

/// It is killed on drop.
pub struct Router {
    pub process: Process,
    port: Port,
    _folder: Folder,
}

impl Router {
    /// Reads the cluster's configuration as it is now, and returns once it listens.
    pub async fn start(lab: &Shards) -> Self {
        let (port, folder) = (Port::reserve(), Folder::create());
        let mut command =
            lab.suite.command(Program::Otter, &["route", CLUSTER, "--listen", &port.address().to_string()]);
        let mut process = Process::spawn(&mut command, &folder.join("log"));
        until("the router listens", async || {
            process.assert_running();
            tokio::net::TcpStream::connect(port.address()).await.is_ok()
        })
        .await;
        Self { process, port, _folder: folder }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("mysql://root@{}/app", self.port.address())
    }

    pub async fn connect(&self) -> Conn {
        connect(&self.url()).await.expect("connect to the router")
    }
}

pub fn python_with_pymysql() -> PathBuf {
    install::python_with("python-pymysql", &["pymysql==1.2.4"])
}

/// As `root`, on the database `app`.
pub fn sysbench(port: u16, arguments: &str) -> Command {
    let mut command = Command::new(from_system("sysbench", "sysbench"));
    command.args(["--mysql-host=127.0.0.1", &format!("--mysql-port={port}"), "--mysql-user=root", "--mysql-db=app"]);
    command.args(arguments.split(' '));
    command
}
