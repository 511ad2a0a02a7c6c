//! Folders and ports that are ours for a while, and the clean-up that outlives us.

use std::{
    ffi::OsStr,
    net::{Ipv4Addr, SocketAddr},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;
use tokio::net::TcpSocket;

/// Runs a shell command if this process ends without dropping it: on Ctrl-C, on a kill, or from a static.
pub(crate) struct LastWill(Child);

impl LastWill {
    /// `command` finds `argument` in `$1`.
    pub(crate) fn new(command: &str, argument: impl AsRef<OsStr>) -> Self {
        // `read` returns when our end of the pipe closes. A group of its own keeps Ctrl-C from the shell.
        let shell = Command::new("sh")
            .args(["-c", &format!("read _; {command}"), "sh"])
            .arg(argument)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        Self(shell.expect("start sh"))
    }
}

impl Drop for LastWill {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A temporary folder.
pub struct Folder {
    folder: TempDir,
    _removal: LastWill,
}

impl Folder {
    pub fn create() -> Self {
        let folder = TempDir::with_prefix("cdc-lab-").expect("create a temporary folder");
        // The pause lets the processes that write here die first.
        let _removal = LastWill::new(r#"sleep 1; rm -rf -- "$1""#, folder.path());
        Self { folder, _removal }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }
}

/// A loopback port that the kernel gives to no one else, even while its server is down.
/// A server that sets `SO_REUSEADDR` can listen on it.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().expect("open a socket");
        socket.set_reuseaddr(true).expect("set SO_REUSEADDR");
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).expect("bind a loopback port");
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().expect("the socket is bound")
    }

    pub fn number(&self) -> u16 {
        self.address().port()
    }
}
