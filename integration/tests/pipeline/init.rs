//! `erosa init`. The guides' tests run what it writes.

use std::{fs, os::unix::fs::PermissionsExt};

use integration::{Folder, Output, PATIENCE, Program, run};

use crate::{flavors, shop};

async fn init(folder: &Folder, arguments: &[&str]) -> Output {
    let mut command = Program::Erosa.command(&[&["init"], arguments].concat());
    command.current_dir(folder.path());
    run(command, b"", PATIENCE).await
}

fn files(folder: &Folder) -> usize {
    fs::read_dir(folder.path()).unwrap().count()
}

#[tokio::test]
async fn init_writes_what_it_sees_lists_what_is_wrong_and_replaces_nothing() {
    for flavor in flavors() {
        let (server, folder) = (shop(flavor, &["--binlog-format=MIXED"]).await, Folder::create());
        let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
        server.sql("CREATE DATABASE `a.b \"${c}`; CREATE USER cdc@localhost IDENTIFIED BY 'hu@sh/#'").await;
        let url = format!("mysql://cdc:hu@sh/#@{}", server.address());
        let refuses = async |arguments: &[&str], words: &str| {
            let (before, output) = (files(&folder), init(&folder, arguments).await);
            assert!(output.code == Some(2) && output.stderr.contains(words), "{output:?}");
            assert!(files(&folder) == before && !output.stderr.contains("sh/#"), "{output:?}");
        };
        refuses(&["--url", &url.replace("hu@", "")], "Access denied").await;
        refuses(&["--url", &format!("{url}/shop")], "GRANT SELECT").await;
        refuses(&["--url", &url, "--to", &server.url()], "is the server of --url").await;
        refuses(&["--url", &server.url(), "--start", "binlog.000001:99999999"], "has no place").await;
        refuses(&["--url", &server.url(), "--tables", "shop.%"], "holds a `%`").await;
        refuses(&["--url", &server.url(), "-c", "absent/cdc.toml"], "cannot write absent/cdc.toml").await;

        server.sql("DROP DATABASE IF EXISTS test; GRANT SELECT, REPLICATION CLIENT ON *.* TO cdc@localhost").await;
        let output = init(&folder, &["--url", &url]).await;
        assert_eq!(output.code, Some(1), "{output:?}");
        assert!(
            output.stdout.contains("binlog_format") && output.stdout.contains("GRANT REPLICATION SLAVE"),
            "{output:?}"
        );
        let written = read("cdc.toml");
        assert!(written.contains(r#"capture = ['a?b?"$${c}.*', "shop.*"]"#) && !written.contains("hu@"), "{written}");
        assert_eq!(read("cdc.main.password"), "hu@sh/#\n");
        assert_eq!(fs::metadata(folder.join("cdc.main.password")).unwrap().permissions().mode() & 0o777, 0o600);

        refuses(&["--url", &server.url()], "cdc.toml exists").await;
        assert_eq!(read("cdc.toml"), written);
        fs::remove_file(folder.join("cdc.toml")).unwrap();
        refuses(&["--url", &url], "cdc.main.password exists").await;

        server.sql("SET GLOBAL binlog_format = 'ROW'; FLUSH BINARY LOGS").await;
        let end = server.position().await;
        for (name, start) in [("first.toml", format!("{}:4", end.file)), ("end.toml", end.to_string())] {
            init(&folder, &["--url", &format!("{}/shop", server.url()), "--start", &start, "-c", name]).await.success();
            assert!(read(name).ends_with(&format!("capture = [\"shop.*\"]\nstart = \"{start}\"\n")), "{}", read(name));
        }
    }
}
