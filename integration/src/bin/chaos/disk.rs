//! A small disk of the broker's own, which can be filled, and damage to the logs on it.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::Command,
};

use fastrand::Rng;
use integration::{Folder, Process, until};

/// A tmpfs in a user namespace, which needs no root. Other processes reach it through the one that holds it.
pub struct Disk {
    holder: Process,
    _folder: Folder,
}

impl Disk {
    pub async fn mount() -> Self {
        let folder = Folder::create();
        let script =
            "mkdir disk && mount -t tmpfs -o size=32m none disk && cd disk && touch mounted && exec sleep infinity";
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).current_dir(folder.path());
        let mut disk = Self { holder: Process::spawn(&mut command, &folder.join("log")), _folder: folder };
        until("the disk is mounted", async || {
            disk.holder.assert_running();
            disk.join("mounted").exists()
        })
        .await;
        disk
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.holder.proc_folder().join("cwd").join(name)
    }

    pub fn fill(&self) {
        let mut ballast = File::create(self.join("ballast")).expect("create the ballast");
        let error = io::copy(&mut io::repeat(0), &mut ballast).expect_err("zeros have no end");
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }

    pub fn empty(&self) {
        fs::remove_file(self.join("ballast")).expect("remove the ballast");
    }

    /// The last segment of one of the logs of a broker that is down.
    pub fn any_segment(&self, dice: &mut Rng) -> Segment {
        let logs = [entries(&self.join("data/topics")), vec![self.join("data/records")]].concat();
        let folder = dice.choice(logs).expect("there are logs");
        let path = entries(&folder).into_iter().rfind(|path| path.extension().is_some_and(|kind| kind == "log"));
        let path = path.expect("a log has a segment");
        let note = fs::read(folder.join("synced")).expect("read the synced length");
        let [first_offset, length] = [0, 1].map(|index| u64::from_le_bytes(note.as_chunks().0[index]));
        let synced_bytes = if path.ends_with(format!("{first_offset:020}.log")) { length } else { 0 };
        Segment { file: File::options().read(true).write(true).open(path).expect("open a segment"), synced_bytes }
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).expect("list").map(|entry| entry.expect("list").path()).collect();
    paths.sort();
    paths
}

pub struct Segment {
    file: File,
    /// Damage past this passes for a write that was cut short.
    pub synced_bytes: u64,
}

impl Segment {
    /// Appends the beginning of a batch, as a power cut might leave it.
    pub fn tear(&self, dice: &mut Rng) {
        let (length, mut torn) = (self.file.metadata().expect("ask for a length").len(), vec![0; dice.usize(1..60)]);
        self.file.read_at(&mut torn, 0).expect("read a segment");
        self.file.write_all_at(&torn, length).expect("tear a segment");
    }

    /// A second call undoes it.
    pub fn flip(&self, bit: u64) {
        let mut byte = [0];
        self.file.read_exact_at(&mut byte, bit / 8).expect("read a segment");
        self.file.write_all_at(&[byte[0] ^ 1 << (bit % 8)], bit / 8).expect("damage a segment");
    }
}
