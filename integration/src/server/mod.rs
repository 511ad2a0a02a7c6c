//! A private database server.

mod sql;
mod template;

use std::{
    net::SocketAddr,
    path::PathBuf,
    process::Command,
    sync::{Mutex, MutexGuard, PoisonError},
};

use rustix::process::Signal;
pub use sql::{Position, connect, quote};
use tokio::{task::spawn_blocking, time::sleep};

use crate::{Flavor, Folder, PATIENCE, Port, Process, process::read_log, wait::POLL_INTERVAL, within};

/// These halve what a server costs to start and to write to. A killed process still loses nothing: only a dead
/// machine would. Benchmarks, which are release builds, do without them.
const THRIFTY_OPTIONS: [&str; 7] = [
    "--performance-schema=OFF",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=OFF",
    "--innodb-use-native-aio=OFF",
    "--innodb-log-buffer-size=4M",
    "--loose-innodb-log-writer-threads=OFF",
    "--loose-aria-pagecache-buffer-size=8M",
];

/// Has default settings but for a row binlog, small buffers and no GTIDs. `root` has no password.
///
/// It is tied to no runtime, so tests may share one in a static. It is killed on drop, or when this process ends.
pub struct Server {
    // Declared first, so that it dies before its folder is removed.
    process: Mutex<Option<Process>>,
    flavor: Flavor,
    mysqld: PathBuf,
    options: Vec<String>,
    port: Port,
    folder: Folder,
}

impl Server {
    /// `extra_options` go to `mysqld` and override the lab's.
    pub async fn start(flavor: Flavor, extra_options: &[&str]) -> Self {
        let (folder, port) = (Folder::create(), Port::reserve());
        let data = folder.join("data");
        let prepare = spawn_blocking(move || {
            template::copy_to(flavor, &data);
            flavor.program("mysqld")
        });
        let mysqld = prepare.await.expect("prepare a data folder");

        let mut options = template::base_options(flavor, &folder);
        options.extend([
            format!("--port={}", port.number()),
            format!("--server-id={}", port.number()),
            format!("--socket={}", folder.join("socket").display()),
        ]);
        options.extend(["--bind-address=127.0.0.1", "--log-bin=binlog", "--binlog-format=ROW"].map(String::from));
        if !flavor.is_mariadb() {
            // The X plugin would take a fixed port, and MySQL 9.6 has GTIDs by default.
            options
                .extend(["--loose-mysqlx=OFF", "--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"].map(String::from));
        }
        if flavor == Flavor::Mysql57 {
            // conda-forge's build does not find its error messages by itself.
            options.push(format!("--lc-messages-dir={}", mysqld.with_file_name("../share/mysql").display()));
        }
        if cfg!(debug_assertions) {
            options.extend(THRIFTY_OPTIONS.map(String::from));
        }
        options.extend(extra_options.iter().map(|option| option.to_string()));

        let server = Self { process: Mutex::new(None), flavor, mysqld, options, port, folder };
        server.restart().await;
        server
    }

    /// Kills the server with SIGKILL and leaves it down.
    pub fn kill(&self) {
        *self.process() = None;
    }

    /// Kills the server with SIGKILL if it runs, starts it on the same port and data, and waits until it serves.
    pub async fn restart(&self) {
        self.kill();
        *self.process() = Some(Process::spawn(Command::new(&self.mysqld).args(&self.options), &self.log_path()));
        // Not `until`: an async closure would keep this future from being `Send`.
        within(PATIENCE, "the database server serves", async {
            while connect(&self.url()).await.is_err() {
                self.process().as_mut().expect("the server was started").assert_running();
                sleep(POLL_INTERVAL).await;
            }
        })
        .await;
    }

    /// Stops the process, which then takes no CPU and answers nothing until [`Self::thaw`].
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("mysql://root@{}", self.address())
    }

    /// Holds the binlog files, and on MySQL 8 the TLS certificates.
    pub fn data_folder(&self) -> PathBuf {
        self.folder.join("data")
    }

    pub fn log(&self) -> String {
        read_log(&self.log_path())
    }

    /// `mysql`, `mysqldump` or `mysqlbinlog`, signed in to this server.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(self.flavor.program(program));
        command.args(["--no-defaults", "--host=127.0.0.1", &format!("--port={}", self.port()), "--user=root"]);
        // Otherwise the client would also read the user's own credentials.
        command.env("MYSQL_TEST_LOGIN_FILE", self.folder.join("no-login-file")).env_remove("MYSQL_PWD");
        command
    }

    fn log_path(&self) -> PathBuf {
        self.folder.join("server.log")
    }

    fn signal(&self, signal: Signal) {
        self.process().as_mut().expect("the server runs").signal(signal);
    }

    fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
