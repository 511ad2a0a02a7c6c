//! Real clients, with passwords and TLS.

use std::process::Command;

use integration::{CLUSTER, Flavor, PATIENCE, Program, Router, Shards, connect, python_with_pymysql, run, sysbench};
use mysql_async::prelude::Queryable;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{LAYOUT, SHARDS, error_of, value};
use crate::sources::assert_mentions;

const USERS: &str = r#"users = { root = { password = "" }, shop = { password = "s3cret" }, report = { password = "r", read_only = true } }"#;

pub async fn all_work(lab: &Shards) {
    lab.configure(&SHARDS, &format!("{LAYOUT}\n{USERS}\nrouter = {{ cross_shard_writes = true }}"));
    let router = Router::start(lab).await;
    let (port, url) = (router.port(), |login: &str| router.url().replace("root", login));
    let mysql = async |arguments: &[&str], script: &str| {
        let mut client = lab.servers[0].client("mysql");
        client
            .args([&format!("--port={port}"), "--user=shop", "--skip-column-names", "--loose-commands"])
            .args(arguments);
        run(client, script.as_bytes(), PATIENCE).await
    };
    let (tls, cipher) = match lab.servers[0].flavor() {
        Flavor::Mariadb => ("--ssl", "Cipher in use"),
        // The lab's client of that version has no TLS 1.2.
        Flavor::Mysql57 => ("--ssl-mode=DISABLED", "Not in use"),
        _ => ("--ssl-mode=REQUIRED", "Cipher in use"),
    };
    let script = "USE app\nstatus\nSHOW TABLES; DESCRIBE post; SHOW DATABASES; EXPLAIN SELECT * FROM user WHERE uid = 2; SELECT MAX(id) FROM post;";
    let printed = mysql(&["--password=s3cret", tls], script).await.success();
    assert_mentions(
        &printed,
        &[cipher, "shop@127.0.0.1", "ticket", "decimal(6,2)", "\napp\n", "\ninformation_schema\n"],
    );
    assert!(!printed.contains("app_2"), "{printed}");
    assert_mentions(&mysql(&["--password=wrong", tls], "").await.stderr, &["ERROR 1045"]);
    assert_mentions(&mysql(&["--password=s3cret", tls, "mysql"], "").await.stderr, &["ERROR 1049"]);

    let mut python = Command::new(python_with_pymysql());
    python.args(["-c", include_str!("client.py"), &port.to_string(), "s3cret"]);
    run(python, b"", PATIENCE).await.success();

    for step in ["prepare", "--events=20 run", "--events=20 --db-ps-mode=disable run"] {
        let report = run(
            sysbench(port, &format!("--table-size=300 --auto-inc=off --time=0 oltp_read_write {step}")),
            b"",
            PATIENCE,
        )
        .await;
        assert!(report.code == Some(0) && !report.stdout.contains("FATAL"), "{report:?}");
    }
    // By default it would go over to the socket that its server names.
    let mut reader = mysql_async::Conn::from_url(router.url()).await.unwrap();
    assert_eq!(value::<u64>(&mut reader, "SELECT COUNT(*) FROM sbtest1").await, 300);
    reader = connect(&url("report:r")).await.unwrap();
    assert_eq!(value::<u64>(&mut reader, "SELECT COUNT(DISTINCT id) FROM sbtest1").await, 300);
    for sql in ["DELETE FROM sbtest1 WHERE id = 1", "DROP TABLE sbtest1"] {
        assert_mentions(&error_of(&mut reader, sql).await.1, &["may only read"]);
    }
    assert!(connect(&url("report")).await.is_err() && connect(&url("nobody")).await.is_err());

    garbage_ends_only_its_connection(port).await;
    reader.ping().await.unwrap();
    let exposed = lab.suite.run(Program::Otter, &["route", CLUSTER, "--listen", "0.0.0.0:0"]).await;
    assert!(exposed.code == Some(2) && exposed.stderr.contains("`root` has no password"), "{exposed:?}");
}

/// Random packets, in the place of a sign-in and after one.
async fn garbage_ends_only_its_connection(port: u16) {
    let mut dice = fastrand::Rng::with_seed(3);
    let sign_in = [&[0, 0x82, 0, 0, 0, 0, 0, 1, 45][..], &[0; 23], b"root\0\0"].concat();
    let prepare = b"\x16SELECT ? FROM user WHERE uid = ?".to_vec();
    for round in 0..60 {
        let noise = |dice: &mut fastrand::Rng| {
            Vec::from_iter((0..dice.usize(..60)).map(|_| dice.choice([0, 1, 8, 10, 11, 0xfb, 0xfd, 0xff]).unwrap()))
        };
        let mut packets = if round < 20 {
            vec![[&[0x0d, 0x82, 0x28][..], &noise(&mut dice)].concat()]
        } else {
            vec![sign_in.clone(), prepare.clone()]
        };
        packets.extend((0..8).map(|_| {
            [&[dice.choice([0x17, 0x17, 0x18, 0x1a, 0x04, 0x1c]).unwrap(), 1, 0, 0, 0][..], &noise(&mut dice)].concat()
        }));
        let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let framed = packets.iter().flat_map(|packet| [&[packet.len() as u8, 0, 0, 0][..], packet].concat());
        socket.write_all(&Vec::from_iter(framed)).await.unwrap();
        let _ = socket.shutdown().await;
        let _ = socket.read_to_end(&mut Vec::new()).await;
    }
}
