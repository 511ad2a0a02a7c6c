//! Both ways to install give programs that do the main job outside the checkout.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use integration::{Folder, from_system, run};
use tokio::sync::Mutex;

use crate::{
    guides::{Reader, assert_follows, readme, two_servers},
    manual::assert_links_lead_somewhere,
};

const BUILD_WITHIN: Duration = Duration::from_hours(2);

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

/// Runs a script in the checkout. It has a target folder of its own, as other tests are running the programs in ours.
async fn build(script: &str) -> String {
    // `cargo install` moves the programs out of that folder.
    static TURNS: Mutex<()> = Mutex::const_new(());
    let _turn = TURNS.lock().await;
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(checkout());
    // Build scripts watch what cargo sets for a test, and would run again for the next build.
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        shell.env_remove(name);
    }
    shell.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("installs"));
    shell.env("PROFILE", env::var("PROFILE").unwrap_or("dev".into())).env_remove("MAKEFLAGS");
    run(shell, b"", BUILD_WITHIN).await.success()
}

#[tokio::test]
#[ignore = "builds the programs again"]
async fn the_programs_from_cargo_install_copy_a_database() {
    let root = Folder::create();
    let install = include_str!("../../../README.md").lines().find(|line| line.starts_with("cargo install")).unwrap();
    build(&format!("{install} --profile $PROFILE --root '{}'", root.path().display())).await;

    let mut reader = readme();
    reader.programs = root.join("bin");
    reader
        .type_in(&format!(
            "for name in erosa eromanga otter; do test \"$(command -v $name)\" = '{}'/$name; done",
            reader.programs.display()
        ))
        .await;
    let servers = two_servers(&mut reader).await;
    reader.follow("Copy a database").await;
    assert_follows(&mut reader, &servers).await;
}

#[tokio::test]
#[ignore = "builds the programs again"]
async fn the_units_in_the_archive_copy_a_database_by_its_sample_configuration() {
    let (prefix, mut reader) = (Folder::create(), Reader::of(""));
    let archive = build("make --silent dist").await;
    let unpack = format!("tar -xzf '{}' -C '{}' --strip-components=1", archive.trim(), prefix.path().display());
    reader.type_in(&unpack).await;
    assert_links_lead_somewhere(&prefix.join("share/doc/cdc"));
    let read = |path: &str| fs::read_to_string(prefix.join(path)).unwrap();
    for completion in
        ["bash-completion/completions/otter", "zsh/site-functions/_otter", "fish/vendor_completions.d/otter.fish"]
    {
        assert!(read(&format!("share/{completion}")).contains("reshard"), "{completion}");
    }

    let mut daemons = String::new();
    for name in ["eromanga.service", "erosa.service", "otter.service", "otter-route@.service"] {
        let unit = read(&format!("lib/systemd/system/{name}")).replace("/usr/local", prefix.path().to_str().unwrap());
        fs::write(reader.folder.join(name), &unit).unwrap();
        let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
        daemons.extend((!name.contains('@')).then(|| format!("{start} &\n")));
    }
    // It only warns of a key that it does not know.
    let analyze = from_system("systemd-analyze", "systemd");
    reader.type_in(&format!("{} verify ./*.service 2>&1 | tee said\ntest ! -s said", analyze.display())).await;

    reader.programs = prefix.join("bin");
    reader.replace("/etc/cdc/", "");
    reader.replace("/var/lib/cdc", "data");
    reader.add_to_files(&read("share/doc/cdc/cdc.toml"));
    let servers = two_servers(&mut reader).await;
    reader.type_in(&format!("{daemons}otter wait copy")).await;
    assert_follows(&mut reader, &servers).await;
}
