//! Any bytes as statements, one to a line, that are parsed and followed under any server's settings.

#![no_main]

use cdc_change::Charset;
use cdc_ddl::{Catalog, Session, Statement};

const SERVERS: [(bool, u32); 4] = [(false, 50744), (false, 80402), (false, 90600), (true, 101111)];
const CHARSETS: [&str; 4] = ["utf8mb4", "latin1", "gbk", "sjis"];
/// Gives an ALTER something to work on from the first input.
const TABLE: &[u8] = b"CREATE TABLE t (a INT PRIMARY KEY, b VARCHAR(9), c ENUM('x'), d INT AS (a), UNIQUE k (b(3)))";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[choices, a, b, c], script)) = input.split_first_chunk() else { return };
    let (mariadb, server_version) = SERVERS[usize::from(choices & 3)];
    let session = Session {
        database: "d",
        sql_mode: u32::from_le_bytes([a, b, c, 0]).into(),
        charset: Charset::from_name(CHARSETS[usize::from(choices >> 2 & 3)]).expect("it is a character set"),
        server_charset: Charset::Utf8mb4,
        mariadb,
        server_version,
        lower_case_names: choices & 16 != 0,
        explicit_defaults_for_timestamp: choices & 32 != 0,
    };
    let mut catalog = Catalog::default();
    for sql in [b"CREATE DATABASE d", TABLE].into_iter().chain(script.split(|&byte| byte == b'\n')) {
        if let Statement::Ddl(ddl) = cdc_ddl::parse(sql, &session) {
            catalog.apply(&ddl);
        }
    }
    for (name, table) in &catalog.tables {
        table.schema(name);
    }
});
