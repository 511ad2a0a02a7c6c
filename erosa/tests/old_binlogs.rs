//! Files of MySQL 5.5 and 5.6, built here since no such server is to be had. They open transactions without a GTID
//! event, and have the old layouts of times. Those of 5.5 also have the first kind of row events and no checksums.

use std::{fs, process::Command};

use integration::{Flavor, Folder, PATIENCE, json_lines, run};
use serde_json::{Value, json};

struct Binlog {
    bytes: Vec<u8>,
    is_5_6: bool,
}

impl Binlog {
    fn new(version: &str) -> Self {
        let mut binlog = Self { bytes: b"\xfebin".to_vec(), is_5_6: version.starts_with("5.6") };
        let mut header_lengths =
            vec![56, 13, 0, 8, 0, 18, 0, 4, 4, 4, 4, 18, 0, 0, 84, 0, 4, 26, 8, 0, 0, 0, 8, 8, 8, 2, 0];
        if binlog.is_5_6 {
            const CRC32: u8 = 1;
            header_lengths[14] = 92;
            header_lengths.extend([0, 0, 10, 10, 10, 25, 25, 0, CRC32]);
        }
        binlog.event(15, &[&[4, 0], format!("{version:\0<50}").as_bytes(), &[0, 0, 0, 0, 19], &header_lengths]);
        binlog
    }

    fn event(&mut self, kind: u8, body: &[&[u8]]) {
        let (start, body) = (self.bytes.len(), body.concat());
        let size = 19 + body.len() + if self.is_5_6 { 4 } else { 0 };
        let [time, server_id, size, end] = [1_400_000_000, 1, size, start + size].map(|n| (n as u32).to_le_bytes());
        self.bytes.extend([&time[..], &[kind], &server_id, &size, &end, &[0, 0], &body].concat());
        if self.is_5_6 {
            self.bytes.extend(crc32fast::hash(&self.bytes[start..]).to_le_bytes());
        }
    }

    fn query(&mut self, sql: &str) {
        let latin1 = [4, 8, 0, 8, 0, 8, 0];
        self.event(2, &[&[7, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 7, 0], &latin1, b"shop\0", sql.as_bytes()]);
    }

    /// `kind` is the event's type in 5.5.
    fn transaction(&mut self, kind: u8, images: &[&[u8]]) {
        const TABLE_AND_FLAGS: &[u8] = &[33, 0, 0, 0, 0, 0, 1, 0];
        self.query("BEGIN");
        self.event(19, &[TABLE_AND_FLAGS, b"\x04shop\0\x01t\0", &[5, 3, 11, 12, 7, 15], &[2, 9, 0], &[0b11110]]);
        let (extra, all_columns): (&[u8], _) = (if self.is_5_6 { &[2, 0] } else { &[] }, vec![31; images.len()]);
        self.event(
            kind + if self.is_5_6 { 7 } else { 0 },
            &[TABLE_AND_FLAGS, extra, &[5], &all_columns, &images.concat()],
        );
        self.event(16, &[&[0; 8]]);
    }
}

fn row(time: i32, datetime: u64, timestamp: u32) -> Vec<u8> {
    [&[0, 255, 255, 255, 255], &time.to_le_bytes()[..3], &datetime.to_le_bytes(), &timestamp.to_le_bytes(), b"\x01\xe9"]
        .concat()
}

#[tokio::test]
async fn files_of_mysql_5_5_and_5_6_read() {
    for version in ["5.5.62-log", "5.6.51-log"] {
        let mut binlog = Binlog::new(version);
        binlog.query("CREATE TABLE t (id INT UNSIGNED PRIMARY KEY, t TIME, d DATETIME, s TIMESTAMP NULL, v VARCHAR(9)) CHARSET latin1");
        let (old, new) = (row(-8_385_959, 20_140_513_165_320, 1_400_000_000), row(10_203, 0, 0));
        binlog.transaction(23, &[&old]);
        binlog.transaction(24, &[&old, &new]);
        binlog.transaction(25, &[&new]);
        let folder = Folder::create();
        fs::write(folder.join("binlog"), &binlog.bytes).unwrap();
        let print = async |mut command: Command, options: &[&str]| {
            command.args(options).arg(folder.join("binlog"));
            run(command, b"", PATIENCE).await.success()
        };

        // The servers' own readers vouch for the file. MySQL 8.4 gave up the first kind of row events.
        let can_read = |flavor: &Flavor| binlog.is_5_6 || !matches!(flavor, Flavor::Mysql84 | Flavor::Mysql96);
        for flavor in Flavor::under_test().into_iter().filter(can_read) {
            let printed = print(Command::new(flavor.program("mysqlbinlog")), &["--no-defaults", "-v"]).await;
            let values = ["2014-05-13 16:53:20", "@4=1400000000", "@2='01:02:03'"];
            assert!(values.iter().all(|value| printed.contains(value)), "{printed}");
        }

        let events = json_lines(&print(Command::new(env!("CARGO_BIN_EXE_erosa")), &["dump"]).await);
        let brief = |event: &Value| json!([event["op"], event["before"], event["after"]]);
        let old = json!({"id": u32::MAX, "t": "-838:59:59", "d": "2014-05-13 16:53:20", "s": "2014-05-13T16:53:20Z", "v": "é"});
        let new =
            json!({"id": u32::MAX, "t": "01:02:03", "d": "0000-00-00 00:00:00", "s": "0000-00-00T00:00:00Z", "v": "é"});
        let expected = json!([["ddl", null, null], ["insert", null, old], ["update", old, new], ["delete", new, null]]);
        assert_eq!(Value::from_iter(events.iter().map(brief)), expected, "{version}");
    }
}
